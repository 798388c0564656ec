"""Runs every Python and shell block of the docs, a page's blocks in order, and checks the links."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from reidsdk.datasets import SAMPLES

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page):
    pattern = r"^```(python|sh)\n(.*?)^```"
    return re.findall(pattern, page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name
)
def test_code_blocks_run(page, tmp_path, monkeypatch, request):
    if any("make_videos.py" in code for _, code in blocks(page)):
        request.getfixturevalue("detector_files")
        shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
    shutil.copy(min((tmp_path / "queries").rglob("*.jpg")), tmp_path / "query.jpg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {"__name__": "__main__"}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            subprocess.run(["bash", "-eo", "pipefail", "-c", code], check=True)


def test_links_lead_somewhere():
    links = [
        (page.name, page.parent / target)
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    ]
    assert links
    assert not [link for link in links if not link[1].exists()]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert not [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme]
