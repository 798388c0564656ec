"""The resizer under the sanitizers, and on ARM through an emulator."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest

CORE = Path(__file__).parents[2] / "csrc"
SOURCES = ["cpu/simd.cpp", "cpu/threads.cpp", "core/interrupt.cpp", "cpu/resize.cpp"]


def check(folder, compiler, kernel, flags, emulator=()):
    if platform.machine() != "x86_64" or not all(map(shutil.which, [compiler, *emulator])):
        pytest.skip(f"needs x86-64 with {' and '.join([compiler, *emulator])}")
    # One translation unit parses the standard headers once.
    names = [*SOURCES, kernel, Path(__file__).with_name("resize_check.cpp")]
    source = "".join(f'#include "{name}"\n' for name in names)
    program = folder / "check"
    command = [compiler, "-std=c++20", f"-I{CORE}", f"-I{CORE}/include", *flags, "-o", program]
    subprocess.run([*command, "-xc++", "-"], input=source, text=True, check=True)
    return subprocess.check_output([*emulator, program], text=True).split()


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    flags = ["-DREIDSDK_X86", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    return check(tmp_path_factory.mktemp("native"), "g++", "cpu/resize_avx2.cpp", flags)


def test_no_byte_outside_the_picture_is_touched(native):
    assert int(native[1]) > 0


def test_neon_gives_the_same_bytes(native, tmp_path):
    flags = ["-DREIDSDK_ARM", "-static", "-Wall", "-Wextra", "-Werror"]
    arm = check(tmp_path, "aarch64-linux-gnu-g++", "cpu/resize_neon.cpp", flags, ["qemu-aarch64"])
    assert arm == ["neon", native[1]]
