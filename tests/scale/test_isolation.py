"""The guard on these tests, tried on a test that starts nothing."""

import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def test_no_test_runs_beside_another_interface(tmp_path):
    shutil.copy(HERE / "conftest.py", tmp_path)
    (tmp_path / "test_any.py").write_text(
        "import psutil, types\n"
        "up = types.SimpleNamespace(isup=True)\n"
        "psutil.net_if_stats = lambda: {'lo': up, 'eth0': up}\n"
        "def test_any(): open('ran', 'w').close()\n"
    )
    run = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True)
    assert run.returncode == 1 and b"not loopback alone" in run.stdout
    assert not (tmp_path / "ran").exists()


def test_the_wrapper_runs_nothing_without_a_namespace(tmp_path):
    (tmp_path / "unshare").symlink_to(shutil.which("false"))
    command = [HERE / "loopback-only", shutil.which("touch"), tmp_path / "ran"]
    assert subprocess.run(command, env={"PATH": str(tmp_path)}).returncode == 1
    assert not (tmp_path / "ran").exists()
    subprocess.run(command, check=True)
    assert (tmp_path / "ran").exists()
