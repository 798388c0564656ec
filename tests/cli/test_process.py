"""Commands as whole processes: closed pipes, Ctrl-C, and who may read what they leave."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="pipes, signals and modes")

REIDSDK = [sys.executable, "-c", "from reidsdk.cli import main; main()"]
WRITERS = {
    "search queries gallery -k 50 --csv out.csv --sheet out.png": {"out.csv", "out.png"},
    "evaluate . --report out.html --vectors out.npz": {"out.html", "out.npz"},
    "index gallery -o out.db": {"out.db"},
    "embed gallery": {"vectors.npz"},
    "demo": {"reidsdk-demo.png"},
}


@pytest.mark.parametrize("line", WRITERS)
def test_with_no_reader_a_command_still_writes_its_files_for_their_owner_alone(run, line):
    before = set(Path().iterdir())
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-u", *REIDSDK[1:], *line.split(), "-m", "small.onnx"]
    status = subprocess.run(command, stdout=writer, stderr=writer, umask=0).returncode
    os.close(writer)
    modes = {path.name: path.stat().st_mode & 0o777 for path in set(Path().iterdir()) - before}
    assert (status, modes) == (0, dict.fromkeys(WRITERS[line], 0o600))


def test_a_table_may_go_to_standard_output(run):
    line = "search queries gallery -k 2 -m small.onnx --csv /dev/stdout"
    lines = subprocess.check_output([*REIDSDK, *line.split()], encoding="utf-8-sig").splitlines()
    assert lines[0].startswith("query,rank,key") and lines[20].split(",")[1] == "2"


def test_ctrl_c_twice_leaves_the_earlier_file_and_no_other(run):
    for number in range(100):
        Path(f"gallery/copy{number}").symlink_to("../queries")
    Path("vectors.npz").write_text("earlier")
    before = set(Path().iterdir())
    with subprocess.Popen(
        [*REIDSDK, "embed", "gallery", "--threads", "2"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while set(Path().iterdir()) == before and process.poll() is None:
            time.sleep(0.01)
        for pause in (0.2, 0.01):
            time.sleep(pause)
            process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=200)[1].strip() == b""
    assert process.returncode in (130, -signal.SIGINT)
    assert (set(Path().iterdir()), Path("vectors.npz").read_text()) == (before, "earlier")
