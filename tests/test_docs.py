"""Runs the manual's Python and shell blocks, and checks its links, names and options."""

import os
import pkgutil
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from reidsdk.cli import main
from reidsdk.datasets import SAMPLES

ROOT = Path(__file__).parents[1]
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@cache
def text(page):
    return page.read_text(encoding="utf-8")


def name(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, languages=("python", "sh")):
    return [block for block in FENCE.findall(text(page)) if block[0] in languages]


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", text(page)), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchors(target).count(anchor) == 1)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=name)
def test_code_blocks_run(page, tmp_path, monkeypatch, request):
    """A page's blocks run in order, in the folder that the quickstart tells its reader to make."""
    if any("make_videos.py" in code for _, code in blocks(page)):
        request.getfixturevalue("detector_files")
        shutil.copytree(ROOT / "examples", tmp_path / "examples")
    if page.name != "quickstart.md":
        shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
        shutil.copy(min((tmp_path / "queries").rglob("*.jpg")), tmp_path / "query.jpg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {"__name__": "__main__"}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, name(page), "exec"), names)
        else:
            subprocess.run(["bash", "-eo", "pipefail", "-c", code], check=True)


def test_links_and_their_anchors_lead_somewhere():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", FENCE.sub("", text(page)))
    ]
    assert links
    assert not [(name(page), link) for page, link in links if not leads_somewhere(page, link)]


def test_the_source_names_only_pages_that_exist():
    sources = [
        path
        for folder in ("python", "csrc", "benchmarks", "examples", "tools")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".pyi", ".h", ".cpp", ".cu", ".cuh", ".sh")
    ]
    links = {link for path in sources for link in re.findall(r"docs/\S+?\.md[#\w-]*", text(path))}
    assert links
    assert not [link for link in links if not leads_somewhere(ROOT / "README.md", link)]


def test_the_readme_lists_every_page():
    assert not [name(page) for page in MANUAL if name(page) not in text(ROOT / "README.md")]


def test_the_python_names_in_the_prose_exist():
    names = {each for page in MANUAL for each in re.findall(r"`(reidsdk(?:\.\w+)+)", text(page))}
    assert names
    for each in names - {"reidsdk.card", "reidsdk.onnxruntime", "reidsdk.tensorrt"}:  # Not Python.
        pkgutil.resolve_name(each)


def test_the_commands_that_are_shown_and_not_run_have_their_options(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    shown = [
        line
        for page in PAGES
        for _, code in blocks(page, ["console"])
        for line in re.findall(r"^\$ reidsdk ((?:gallery )?\S+)(.*)", code, re.MULTILINE)
    ]
    assert shown
    for command, arguments in shown:
        with pytest.raises(SystemExit, match=r"^0$"):
            main([*command.split(), "--help"])
        known = re.findall(r"--[\w-]+", capsys.readouterr().out)
        assert set(re.findall(r"--[\w-]+", arguments)) <= set(known), command
