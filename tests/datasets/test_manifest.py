import pytest

from reidsdk.datasets import Crop, read_dataset
from reidsdk.datasets.columns import HEADINGS
from reidsdk.datasets.table import read_records
from reidsdk.errors import DatasetError

CLEAN = "path,person,camera\na/1.jpg,007,gate\na/2.jpg,7,\n"


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "site.csv").write_bytes(text.encode(encoding))
    return read_dataset(tmp_path / "site.csv")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("\n", ",,\n,,,,\n\n"),
        CLEAN.replace("007", '"=""007"""'),
        CLEAN.replace("007", "'007"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        'Crops, "May"\n\n' + CLEAN,
        CLEAN + CLEAN,
        CLEAN + "junk.jpg,-1,gate",
        CLEAN.partition("\n")[2],
        'Camera ID,Notes,File name,PID\ngate,"two\nlines, here",a/1.jpg,007\n,,a/2.jpg,7',
        "id,path,person,camera\n1,a/1.jpg,007,gate\n2,a/2.jpg,7\n",
    ],
)
def test_reads_the_same_however_it_was_saved(tmp_path, text):
    expected = (Crop(tmp_path / "a/1.jpg", "007", "gate"), Crop(tmp_path / "a/2.jpg", "7", None))
    assert read(tmp_path, text).train == expected


@pytest.mark.parametrize(
    "text",
    ["Export\n\nCAM;File\n007;a.jpg\n;b.jpg", "a.jpg\t007\nb.jpg", "cam|path\n007|a.jpg\n|b.jpg"],
)
def test_a_table_that_needs_only_paths_loses_no_row(tmp_path, text):
    (tmp_path / "list.csv").write_text(text)
    headings = {name: HEADINGS[name] for name in ("path", "camera")}
    rows = [cells for _, cells in read_records(tmp_path / "list.csv", headings, ["path"])]
    assert rows == [{"path": "a.jpg", "camera": "007"}, {"path": "b.jpg", "camera": ""}]


def test_splits_and_absolute_paths(tmp_path):
    data = read(tmp_path, "path,person,split\n/x/1.jpg,a,Train\n2.jpg,b,QUERY\n3.jpg,b,gallery\n")
    assert [[str(c.path) for c in split] for split in (data.train, data.query, data.gallery)] == [
        ["/x/1.jpg"],
        [str(tmp_path / "2.jpg")],
        [str(tmp_path / "3.jpg")],
    ]


def test_a_name_is_one_person_in_either_unicode_form(tmp_path):
    data = read(tmp_path, "path,person\n1.jpg,Zo\u00eb M\n2.jpg,Zoe\u0308\u00a0 M\n")
    assert {crop.person for crop in data.train} == {"Zo\u00eb M"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a CSV file"),
        ("path,person\n", "lists no pictures"),
        ("1.jpg\n2.jpg;b\n", "line 1: no person"),
        ("path,person\n1.jpg,\n", "line 2: no person"),
        ("path,person\n1.jpg,a\nTotal,1\n", "line 3: 'Total' is not the path of a picture"),
        ("path,person\n1.jpg,Doe, J\n", "line 2: more cells"),
        ('path,person\n1.jpg,"a\n2.jpg,b\n', "check its quotes"),
        ("path,person\n1.jpg,a\n1.jpg,b\n", "line 3: 1.jpg is already listed"),
        ("path,person,split\n1.jpg,a,val\n", "line 2: the split is 'val'"),
        ("path,person\n1.jpg,Ann\n2.jpg,ann\n", "line 3: 'ann' differs from the earlier 'Ann'"),
        ("path,id,name\n1.jpg,1,a\n", "'id' and 'name' could both be the person"),
        ("photo,where,who\n1.jpg,gate,a\n", "'photo,where,who' is known to be the person"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(DatasetError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_with_the_remedy(tmp_path, encoding):
    with pytest.raises(DatasetError, match="save it as 'CSV UTF-8'"):
        read(tmp_path, "path,person\n1.jpg,Zo\u00eb\n", encoding)
