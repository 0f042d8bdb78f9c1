"""Compiling the kernel. The build hook runs this file alone, so it imports nothing of prep."""

import os
import zlib

FOLDER = os.path.dirname(os.path.abspath(__file__))


def sources(*suffixes: str) -> list[str]:
    return [
        os.path.join(FOLDER, name) for name in sorted(os.listdir(FOLDER)) if name.endswith(suffixes)
    ]


def library_path() -> str:
    """Return the library's path. It has a checksum of the C, so an old one is never loaded."""
    checksum = 0
    for path in sources(".c", ".h"):
        with open(path, "rb") as file:
            checksum = zlib.crc32(file.read(), checksum)
    return os.path.join(FOLDER, f"kernel-{checksum:08x}.so")


def compile_kernel() -> str:
    """Compile the library with $CC and $CFLAGS, and return its path, or raise OSError."""
    import platform
    import shlex
    import subprocess

    path, compiler = library_path(), shlex.split(os.environ.get("CC") or "cc")
    flags = ["-std=gnu11", "-O3", "-shared", "-fPIC", "-fvisibility=hidden"]
    if platform.machine() == "x86_64":
        flags.append("-mssse3")
    flags += shlex.split(os.environ.get("CFLAGS", ""))
    # A running prep may have the library mapped, so it is never written in place.
    temporary = f"{path}.{os.getpid()}.tmp"
    if status := subprocess.call([*compiler, *flags, "-o", temporary, *sources(".c")]):
        raise OSError(f"{compiler[0]} ended with exit status {status}")
    for old in sources(".so"):
        os.unlink(old)
    os.replace(temporary, path)
    return path
