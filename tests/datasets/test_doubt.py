"""Labels are read rightly, or the error names a layout under which they are."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reidsdk.datasets import read_dataset
from reidsdk.errors import DatasetError, UnlabelledError


def folder(root, names):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def table(root, text):
    (root / "site.csv").write_text(text.replace(" ", "\n"))
    return root / "site.csv"


def labels(data):
    """As "ann@gate bob | queries | gallery"."""
    splits = [
        " ".join(crop.person + (f"@{crop.camera}" if crop.camera else "") for crop in crops)
        for crops in (data.train, data.query, data.gallery)
    ]
    return " | ".join(splits).rstrip(" |")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            "image_train/0002_c002_00030600_0.jpg image_query/0005_c001_00030600_0.jpg "
            "image_test/0005_c003_00030600_0.jpg",
            "0002@2 | 0005@1 | 0005@3",
        ),
        ("ann/cam1_7.jpg ann/7-Camera02.jpg bob/webcam3.jpg", "ann@2 ann@1 bob"),
        ("0001/0001C1T0001F001.jpg 0002/0002C6T0003F001.jpg", "0001@1 0002@6"),
        ("april/a.jpg bob/a.jpg cyd/a.jpg", "april bob cyd"),
        ("0001_c1_frame7.jpg 0002_c2_frame9.jpg", "0001@1 0002@2"),
        ("0000_c1s1_7.jpg 0001_c2s1_7.jpg", "0000@1 0001@2"),
        ("0001_c1s1_000151_01.jpg 0002_c2_f0046182.jpg", "0001@1 0002@2"),
        (
            "bounding_box_train/0000_c1s1_7.jpg query/3_c1_f7.jpg bounding_box_test/3_c9_f7.jpg",
            "0000@1 | 3@1 | 3@9",
        ),
        ("ann/cam1/a.jpg ann/cam2/a.jpg bob/cam1/a.jpg", "ann@cam1 ann@cam2 bob@cam1"),
        ("ann/2026-05-01/a.jpg bob/monday/a.jpg", "ann bob"),
        ("1/x/0001_c1_a.jpg 2/y/0002_c2_a.jpg", "1@1 2@2"),
        ("Train/ann/a.jpg val/bob/a.jpg runs/log.txt", "ann"),
        ("crops/ann/a.jpg crops/bob/a.jpg runs/log.txt", "ann bob"),
        ("query/Zoe\u0308/a.jpg gallery/Zo\u00eb/a.jpg", " | Zo\u00eb | Zo\u00eb"),
    ],
)
def test_certain_folders_are_read_under_their_own_name(tmp_path, names, expected):
    data = read_dataset(folder(tmp_path / "own", names))
    assert labels(data) == expected
    assert data.name in ("own", "crops")


@pytest.mark.parametrize(
    ("names", "layout", "expected"),
    [
        ("mask_train_v2/0001/a.jpg mask_test_v2/0002/a.jpg", "{split}/{person}/", "0001 |  | 0002"),
        ("trainset/ann/a.jpg valset/bob/a.jpg", "{split}/{person}/", "ann"),
        ("train/a/1.jpg my_query/b/1.jpg my_gallery/b/2.jpg", "{split}/{person}/", "a | b | b"),
        ("my_train/a/1.jpg query/b/1.jpg gallery/b/2.jpg", "{split}/{person}/", "a | b | b"),
        ("cam1/ann/a.jpg cam2/ann/a.jpg", "{camera}/{person}/", "ann@cam1 ann@cam2"),
        ("north/ann/a.jpg south/bob/a.jpg", "{camera}/{person}/", "ann@north bob@south"),
        ("ann/north/a.jpg bob/south/a.jpg", "{person}/{camera}/", "ann@north bob@south"),
        ("one/archive/a.jpg two/archive/a.jpg", "{person}/", "one two"),
        ("site/n/ann/a.jpg site/s/bob/a.jpg", "*/{camera}/{person}/", "ann@n bob@s"),
        ("2026-05-01/ann/a.jpg 2026-05-02/ann/a.jpg", "*/{person}/", "ann ann"),
        ("a/1_c1_x.jpg a/2_c1_x.jpg b/1_c2_x.jpg", "*/{person}_", "1@1 2@1 1@2"),
        ("cam1/1_c1_x.jpg cam2/1_c2_x.jpg", "*/{person}_", "1@1 1@2"),
        ("male/ann_1.jpg female/bea_1.jpg", "{person}/", "female male"),
        ("jan/ann_1.jpg february/bea_1.jpg", "{person}/", "february jan"),
        ("ann/1.jpg bob/1.jpg thumbnails/1.jpg", "{person}/", "ann bob thumbnails"),
        ("cam1/ann_1.jpg cam2/ann_1.jpg", "{camera}/{person}_", "ann@cam1 ann@cam2"),
        ("train/0001_00.jpg val/0002_00.jpg", "{split}/{person}_", "0001"),
        (
            "ann/a.jpg bob/a.jpg staff/carl/a.jpg staff/dan/a.jpg",
            "{person}/",
            "ann bob staff staff",
        ),
        ("ann/a.jpg bob/a.jpg unknown/a.jpg", "{person}/", "ann bob unknown"),
        ("0000_c1s1_000151_01.jpg", "{person}_", "0000@1"),
    ],
)
def test_doubtful_folders_name_the_layout_that_reads_them(tmp_path, names, layout, expected):
    with pytest.raises(DatasetError) as refusal:
        read_dataset(folder(tmp_path, names))
    assert f"--layout '{layout}'" in str(refusal.value)
    assert labels(read_dataset(tmp_path, layout=layout)) == expected


@pytest.mark.parametrize(
    "names",
    [
        "a.jpg b.jpg",
        "0000001.png 0000002.png 0000003.png 0000004.png",
        "20260501_c1_0001.jpg 20260502_c2_0001.jpg",
        "archive/0001.png archive/0002.png",
        "cam1/a.jpg Camera_2/a.jpg",
        "camA/a.jpg camB/a.jpg",
        "north/a.jpg south/a.jpg",
        "front_door/a.jpg lobby/a.jpg",
        "2026-05-01/a.jpg 2026-05-02/a.jpg",
        "cam1/2026-05-01/a.jpg cam2/2026-05-01/a.jpg",
        "train/a.jpg test/a.jpg",
    ],
)
def test_pictures_with_no_labels_have_an_error_of_their_own(tmp_path, names):
    with pytest.raises(UnlabelledError):
        read_dataset(folder(tmp_path, names))


def test_partly_labelled_pictures_are_not_called_unlabelled(tmp_path):
    with pytest.raises(UnlabelledError):
        read_dataset(table(tmp_path, "path,camera a.jpg,1"))
    for data in (folder(tmp_path, "ann/a.jpg loose.jpg"), table(tmp_path, "path,who a.jpg,x")):
        with pytest.raises(DatasetError) as refusal:
            read_dataset(data)
        assert refusal.type is DatasetError


def test_a_camera_is_spelt_alike_in_every_folder(tmp_path):
    for name in ("ann/Cam1/a.jpg", "bob/cam1/a.jpg"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    with pytest.raises(DatasetError, match="'cam1' differs from the earlier 'Cam1'"):
        read_dataset(tmp_path)


def test_a_person_is_spelt_alike_in_every_split(tmp_path):
    with pytest.raises(DatasetError, match="'ann' differs from the earlier 'Ann'"):
        read_dataset(folder(tmp_path, "query/Ann/a.jpg gallery/ann/a.jpg"))


NAMES = st.text("abc 0.é", min_size=1, max_size=4).map(lambda text: f"p{text}x")


@given(NAMES.filter(lambda name: "  " not in name), NAMES, st.sampled_from("/_-"), st.booleans())
def test_a_layout_gives_back_what_was_written_in_it(tmp_path_factory, person, camera, gap, first):
    root = tmp_path_factory.mktemp("set")
    layout = gap.join(["{person}", "{camera}"][:: 1 if first else -1]) + gap
    path = root / (layout.format(person=person, camera=camera) + "1_2-3.jpg")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    (crop,) = read_dataset(root, layout=layout).train
    assert (crop.path, crop.person, crop.camera) == (path, person, camera)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("person=who", "for a folder"),
        ("{camera}/", "for a folder"),
        ("{person}/{day}/", "for a folder"),
        ("{person}_c{camera}", "where {camera} ends"),
        ("{person}/", "does not fit"),
        ("{split:4}{person:4}", "its split is '0001'"),
    ],
)
def test_a_wrong_layout_is_refused(tmp_path, layout, message):
    folder(tmp_path, "000100020005.png")
    assert labels(read_dataset(tmp_path, layout="{person:4}{camera:4}")) == "0001@0002"
    with pytest.raises(DatasetError, match=message):
        read_dataset(tmp_path, layout=layout)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("path,person,camera_no 1.jpg,a,1 2.jpg,a,2", "a@1 a@2"),
        ("id,path,subject 1,1.jpg,a 2,2.jpg,a", "a a"),
        (",path,pid,label 0,1.jpg,a,person 1,2.jpg,b,person", "a b"),
        ("path,person,set 1.jpg,a,train 2.jpg,b,Query 3.jpg,b,test", "a | b | b"),
        ("path,person,teil 1.jpg,a,train 2.jpg,b,probe 3.jpg,b,gallery", "a | b | b"),
        ("path,person,camera 1.jpg,7.0,1.0 2.jpg,7,1 3.jpg,-1.0,1 4.jpg,7.5,NaN", "7@1 7@1 7.5"),
        ("path;person 1.jpg;7,0 2.jpg;7,00 3.jpg;7.000000", "7 7 7"),
        ("path,id,width 1.jpg,a,64 2.jpg,a,32 3.jpg,b,64 4.jpg,b,32", "a a b b"),
        ("path,person,team 1.jpg,a,x 2.jpg,a,x 3.jpg,b,y 4.jpg,b,y", "a a b b"),
    ],
)
def test_certain_columns_are_read(tmp_path, text, expected):
    assert labels(read_dataset(table(tmp_path, text))) == expected


@pytest.mark.parametrize(
    ("text", "named", "layout", "expected"),
    [
        ("id,path,who 1,1.jpg,a 2,2.jpg,a", "person=id", "person=who", "a a"),
        ("path,label,who 1.jpg,person,a 2.jpg,person,b", "person=label", "person=WHO", "a b"),
        (
            "path,id,who 1.jpg,1,a 2.jpg,1,a 3.jpg,2,b 4.jpg,3,b",
            "person=id",
            "person=who",
            "a a b b",
        ),
        ("path,person,Kamera 1.jpg,a,1 2.jpg,a,2", "camera=Kamera", "camera=Kamera", "a@1 a@2"),
        ("path,person,view_id 1.jpg,a,1 2.jpg,a,2", "camera=", "camera=", "a a"),
        (
            "path,person,ort 1.jpg,a,n 2.jpg,a,s 3.jpg,b,n 4.jpg,b,s",
            "camera=ort",
            "camera=3",
            "a@n a@s b@n b@s",
        ),
        ("path,person,is_train 1.jpg,a,1 2.jpg,b,0", "split=", "split=", "a b"),
        ("path,person,fold 1.jpg,a,1 2.jpg,b,2", "split=", "split=", "a b"),
        ("1.jpg,a,train 2.jpg,b,query", "split=", "split=3", "a | b"),
        ("bild,wer 1.jpg,a", "path=", "path=bild,person=wer", "a"),
    ],
)
def test_doubtful_columns_name_the_option_that_settles_them(
    tmp_path, text, named, layout, expected
):
    with pytest.raises(DatasetError, match=f"--layout {named}"):
        read_dataset(table(tmp_path, text))
    assert labels(read_dataset(tmp_path / "site.csv", layout=layout)) == expected


@pytest.mark.parametrize(
    ("person", "message"),
    [
        *((word, "no person is given") for word in ("NaN", "#N/A", "NULL", "?", "Unknown")),
        ("1.23457E+11", "lost digits"),
        ("7.", "only in letter case or punctuation"),
        ("7.000", "only in letter case or punctuation"),
    ],
)
def test_what_is_not_one_person_is_refused(tmp_path, person, message):
    with pytest.raises(DatasetError, match=f"line 3: .*{message}"):
        read_dataset(table(tmp_path, f"path,person 1.jpg,7 2.jpg,{person}"))


@pytest.mark.parametrize("layout", ["{person}/", "who=person", "person=absent", "person=9"])
def test_a_wrong_layout_of_columns_is_refused(tmp_path, layout):
    with pytest.raises(DatasetError, match="the layout"):
        read_dataset(table(tmp_path, "path,person 1.jpg,a"), layout=layout)
