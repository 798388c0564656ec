import shutil

import pytest

from reidsdk.datasets import SAMPLES, read_dataset
from reidsdk.errors import DatasetError, ImageError
from reidsdk.folders import find_images


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def labels(crops):
    return [(crop.person, crop.camera) for crop in crops]


def test_scan_keeps_pictures_and_passes_over_clutter(tmp_path):
    kept = ["a.JPG", "b.jpg.jpg", "sub/é 人.png", "z.webp"]
    touch(tmp_path, *kept, "Thumbs.db", "._a.JPG", ".cache/c.jpg", "__MACOSX/d.jpg", "notes.txt")
    assert find_images(tmp_path) == [tmp_path / name for name in kept]


def test_scan_follows_links_but_not_in_a_circle(tmp_path):
    touch(tmp_path, "root/a.jpg", "elsewhere/b.jpg")
    (tmp_path / "root/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "root/loop").symlink_to(tmp_path / "root")
    assert [path.name for path in find_images(tmp_path / "root")] == ["a.jpg", "b.jpg"]


def test_scan_names_a_missing_folder(tmp_path):
    with pytest.raises(ImageError, match="absent: no such folder"):
        find_images(tmp_path / "absent")


@pytest.mark.parametrize("given", ["", "Market-1501-v15.09.15"])
def test_market_drops_junk_and_keeps_distractors(tmp_path, given):
    touch(
        tmp_path / "Market-1501-v15.09.15",
        "bounding_box_train/0002_c1s1_000451_03.jpg",
        "bounding_box_train/Thumbs.db",
        "query/0001_c2s1_000301_00.jpg.jpg",
        "bounding_box_test/-1_c1s1_000401_03.jpg",
        "bounding_box_test/0000_c6s1_000151_01.jpg",
        "bounding_box_test/0001_c3s1_000551_01.jpg",
        "gt_bbox/0001_c1s1_001051_00.jpg",
    )
    data = read_dataset(tmp_path / given)
    assert data.name == "Market-1501"
    assert labels(data.train) == [("0002", "1")]
    assert labels(data.query) == [("0001", "2")]
    assert labels(data.gallery) == [("0000", "6"), ("0001", "3")]


def test_distractors_are_never_a_person_to_train_on(tmp_path):
    names = ["0000_c6s1_000151_01.jpg", "0001_c3s1_000551_01.jpg"]
    touch(tmp_path / "bounding_box_test", *names)
    with pytest.raises(DatasetError, match="0000 marks distractors"):
        read_dataset(tmp_path / "bounding_box_test")
    touch(tmp_path, "bounding_box_train/Thumbs.db", "query/Thumbs.db")
    data = read_dataset(tmp_path / "bounding_box_test")
    assert (data.name, labels(data.train)) == ("Market-1501", [("0001", "3")])


def test_market_sorted_into_folders_keeps_its_cameras(tmp_path):
    touch(
        tmp_path,
        "query/0001/0001_c2s1_000301_00.jpg",
        "gallery/-1/-1_c1s1_000401_03.jpg",
        "gallery/0001/0001_c3s1_000551_01.jpg",
    )
    data = read_dataset(tmp_path)
    assert (labels(data.query), labels(data.gallery)) == ([("0001", "2")], [("0001", "3")])


def test_duke(tmp_path):
    touch(
        tmp_path,
        "bounding_box_train/0001_c2_f0046182.jpg",
        "query/0005_c2_f0046985.jpg",
        "bounding_box_test/0005_c8_f0051341.jpg",
    )
    data = read_dataset(tmp_path)
    assert data.name == "DukeMTMC-reID"
    assert labels(data.train + data.query + data.gallery) == [
        ("0001", "2"),
        ("0005", "2"),
        ("0005", "8"),
    ]


@pytest.mark.parametrize("halves", [("train", "test"), ("mask_train_v2", "mask_test_v2")])
def test_msmt17_keeps_the_two_halves_people_apart(tmp_path, halves):
    root = tmp_path / "MSMT17_V1"
    for listing, half, camera in [("train", 0, "01"), ("query", 1, "14"), ("gallery", 1, "07")]:
        name = f"0000/0000_000_{camera}_0303morning_0015_0.jpg"
        touch(root / halves[half], name)
        (root / f"list_{listing}.txt").write_text(f"{name} 0\r\n\r\n")
    data = read_dataset(tmp_path)
    crops = data.train + data.query + data.gallery
    assert labels(crops) == [("train-0000", "1"), ("test-0000", "14"), ("test-0000", "7")]
    assert all(crop.path.is_file() for crop in crops)

    (root / "list_query.txt").write_text("nonsense\n")
    with pytest.raises(DatasetError, match=r"list_query\.txt, line 1"):
        read_dataset(root)


def test_cuhk01_tests_100_people_across_its_two_cameras(tmp_path):
    touch(tmp_path / "campus", *(f"{p:04}00{n}.png" for p in range(1, 121) for n in range(1, 5)))
    data = read_dataset(tmp_path)
    tested = {crop.person for crop in data.query}
    assert (len(tested), len(data.query), len(data.gallery), len(data.train)) == (100, 200, 200, 80)
    assert {crop.path.stem[-1] for crop in data.query} == {"1", "2"}
    assert {crop.path.stem[-1] for crop in data.gallery} == {"3", "4"}
    assert tested == {crop.person for crop in data.gallery}
    assert not tested & {crop.person for crop in data.train}
    assert read_dataset(tmp_path / "campus") == data
    assert {crop.person for crop in read_dataset(tmp_path, seed=1).query} != tested


def test_a_folder_per_person_has_text_names(tmp_path):
    touch(tmp_path, "007/a.jpg", "7/a.jpg", "7/monday/b.png", "test/a.jpg")
    data = read_dataset(tmp_path)
    assert [crop.person for crop in data.train] == ["007", "7", "7", "test"]
    assert data.query == data.gallery == ()


def test_a_single_person_is_not_taken_for_an_archive_folder(tmp_path):
    assert labels(read_dataset(touch(tmp_path, "ann/a.jpg")).train) == [("ann", None)]


def test_a_picture_of_nobody_is_named(tmp_path):
    with pytest.raises(DatasetError, match=r"loose\.jpg: cannot tell whose"):
        read_dataset(touch(tmp_path, "ann/a.jpg", "loose.jpg"))


def test_nothing_to_read(tmp_path):
    with pytest.raises(DatasetError, match="holds no pictures"):
        read_dataset(tmp_path)
    with pytest.raises(DatasetError, match="no such folder"):
        read_dataset(tmp_path / "absent")


def test_the_samples_are_a_small_data_set(tmp_path):
    data = read_dataset(shutil.copytree(SAMPLES, tmp_path / "copy"))
    assert (len(data.query), len(data.gallery)) == (10, 50)
    assert {crop.person for crop in data.query} == {crop.person for crop in data.gallery}
    assert sum(path.stat().st_size for path in find_images(SAMPLES)) < 300_000


def test_a_stray_picture_in_cuhk01_is_the_one_named(tmp_path):
    touch(tmp_path, "matches.png", *(f"{p:04}00{n}.png" for p in range(100) for n in range(1, 5)))
    with pytest.raises(DatasetError, match=r"matches\.png: the other pictures are CUHK01's"):
        read_dataset(tmp_path)
