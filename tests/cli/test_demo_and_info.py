import subprocess
import sys
from importlib import metadata
from pathlib import Path

from PIL import Image

import reidsdk
from reidsdk import Embedder, Gallery


def test_the_demo_finds_people_with_the_starter_and_without_torch(tmp_path):
    program = (
        "import sys; sys.modules['torch'] = None; from reidsdk.cli import main; main(['demo'])"
    )
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    rows = [line.split() for line in result.stdout.splitlines()[1:11]]
    first = sum(row[0] == row[1] for row in rows)
    assert first >= 8 and f"first for {first} of 10" in result.stdout
    assert result.stderr == ""
    with Image.open(tmp_path / "reidsdk-demo.png") as sheet:
        assert min(sheet.size) > 1000


def test_the_demo_marks_wrong_matches(run):
    for result in run("demo -m small.onnx --json").json()["results"]:
        for match in result["matches"]:
            same = Path(match["key"]).parent.name == Path(result["query"]).parent.name
            assert match["correct"] == same


def test_info_on_the_installation_names_the_starters_terms(run):
    facts = run("info --json").json()
    assert facts["model"]["fingerprint"] == Embedder().card.fingerprint
    assert "numpy" in facts["versions"] and facts["machine"]["vector_instructions"]
    assert "research" in run("info").out.lower()


def test_info_on_files(run):
    embedder = Embedder("small.onnx")
    with Gallery("site.db", embedder) as gallery:
        gallery.add(["a"], embedder.embed("queries/person-03/frame-775.jpg"), camera="gate")
    assert run("info site.db --json").json()["gallery"]["cameras"] == ["gate"]
    assert embedder.card.fingerprint in run("info small.onnx").out
    assert "pictures 50, people 10" in run("info .").out
    assert "absent: no such file" in run("info absent").error()
    assert "README.md" in run("info README.md").error()


def test_info_reads_a_stated_layout(run):
    facts = run("info gallery --json --layout {camera}/frame-{person:1}").json()["dataset"]
    people = {path.name[6] for path in Path("gallery").rglob("*.jpg")}
    assert facts["train"] == {"pictures": 50, "people": len(people), "cameras": 10}


def test_the_version_is_the_installed_one(run):
    assert reidsdk.__version__ == metadata.version("reidsdk")
    assert run("--version").out == f"reidsdk {reidsdk.__version__}\n"
