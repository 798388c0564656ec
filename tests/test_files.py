import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from reidsdk.errors import InputError
from reidsdk.files import replacing

pytestmark = pytest.mark.skipif(os.name != "posix", reason="modes, links and pipes")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def write(path, **options):
    with replacing(path, **options) as partial:
        partial.write_text("new")
        return mode(partial)


@pytest.mark.parametrize(
    ("old", "personal", "new"),
    [
        (None, True, 0o600),
        (None, False, 0o644),
        (0o644, True, 0o600),
        (0o640, True, 0o640),
        (0o400, True, 0o400),
        (0o600, False, 0o600),
        (0o664, False, 0o664),
    ],
)
def test_modes(old, personal, new):
    if old:
        Path("file").touch()
        Path("file").chmod(old)
    meanwhile = write("file", personal=personal)
    assert (mode("file"), Path("file").read_text()) == (new, "new")
    assert not meanwhile & ~new & 0o077


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_is_written_through(exists):
    Path("elsewhere").mkdir()
    if exists:
        Path("elsewhere/file").write_text("old")
    Path("first").symlink_to("elsewhere/file")
    Path("second").symlink_to("first")
    write("second")
    assert Path("first").is_symlink() and Path("second").is_symlink()
    assert (Path("elsewhere/file").read_text(), mode("second")) == ("new", 0o600)


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failure_leaves_the_old_file_and_no_other(error):
    Path("file").write_text("old")
    with pytest.raises(error), replacing("file") as partial:
        partial.write_text("half")
        raise error
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"file": "old"}


def test_what_cannot_be_replaced_is_named():
    Path("loop").symlink_to("loop")
    with pytest.raises(InputError, match="a folder"):
        write(".")
    with pytest.raises(OSError, match="'loop'"):
        write("loop")
    assert Path("loop").is_symlink()


@pytest.mark.skipif(os.name != "posix" or os.geteuid(), reason="only root may give a file away")
def test_the_owner_and_group_are_kept_or_the_group_loses_its_rights(monkeypatch):
    Path("file").touch(0o640)
    os.chown("file", 1234, 5678)
    write("file")
    status = Path("file").stat()
    assert (status.st_uid, status.st_gid, mode("file")) == (1234, 5678, 0o640)

    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "chown", refuse)
    write("file")
    assert mode("file") == 0o600


def test_a_pipe_is_sent_the_file_and_stays_a_pipe():
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    write("pipe")
    assert (os.read(reader, 9), Path("pipe").is_fifo()) == (b"new", True)
    os.close(reader)


def test_standard_output_is_added_to_whatever_it_is():
    program = (
        "from reidsdk.files import replacing\n"
        "with replacing('/dev/stdout') as partial: partial.write_text('new')"
    )
    assert subprocess.check_output([sys.executable, "-c", program]) == b"new"
    Path("log").write_text("old ")
    with Path("log").open("a") as log:
        subprocess.run([sys.executable, "-c", program], stdout=log, check=True)
    assert Path("log").read_text() == "old new"
