import os
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from harness import PREP, ROOT, prep, write, write_extractor

pytestmark = pytest.mark.usefixtures("folder")


def make(*arguments):
    environment = {name: value for name, value in os.environ.items() if "MAKE" not in name}
    command = ["make", f"PREP={shlex.join(PREP)}", *arguments]
    return subprocess.run(command, env=environment, capture_output=True).returncode


def touch(path):
    time.sleep(0.02)  # Past the tick of the file system's clock.
    Path(path).touch()


def modified(path):
    return os.stat(path).st_mtime_ns


def test_the_example_pipeline(folder):
    ignored = shutil.ignore_patterns("*_preprocessed.*", "out")
    shutil.copytree(ROOT / "sample_data", folder / "data", ignore=ignored)
    os.chdir("data/pipeline")
    assert make("-j") == make("-q") == 0
    assert "<PROJECT_1>" in Path("out/notes.masked.txt").read_text()

    touch("notes.txt")
    assert (make("-q"), make("-j"), make("-q")) == (1, 0, 0)

    time.sleep(0.02)
    write("projects.txt", "Nothing\n")
    assert (make("-q"), make("-j"), make("-q")) == (1, 0, 0)
    assert "<PROJECT_1>" not in Path("out/notes.masked.txt").read_text()


def test_the_side_file_is_touched_only_if_it_is_older_than_an_input(format):
    write("c.txt", "1\n")
    side_file = f"c.txt_preprocessed.{format}"
    prep("run", "c.txt", "--format", format)
    before = os.stat(side_file)
    time.sleep(0.02)
    prep("run", "c.txt")
    assert (modified(side_file), os.stat(side_file).st_ctime_ns) == (
        before.st_mtime_ns,
        before.st_ctime_ns,
    )
    for ahead in 0, 3600:
        os.utime("c.txt", (time.time() + ahead,) * 2)
        prep("run", "c.txt")
        assert modified(side_file) >= modified("c.txt")


def test_the_output_is_written_even_on_a_cache_hit():
    write("c.txt", "1\n")
    for _ in range(2):
        write("out.txt", "old")
        prep("run", "c.txt", "-o", "out.txt")
        assert Path("out.txt").read_text() == "<NUMBER_1>\n"


def test_a_failed_run_leaves_the_old_output():
    Path("c.txt").write_bytes(b"fine\n" * 9000 + b"\xff\n")
    write("out.txt", "old")
    prep("stream", "c.txt", "-o", "out.txt", status=1)
    assert Path("out.txt").read_text() == "old"
    assert sorted(os.listdir()) == ["c.txt", "out.txt"]


@pytest.mark.parametrize(
    "name",
    [
        "a b",
        "a#b",
        "a:b",
        "$(shell touch ran).txt",
        "a%b",
        "a;touch ran",
        "a=b",
        "a\nb",
        "a[1]",
        "a\\",
    ],
)
def test_a_depfile_names_any_file_as_a_file(name):
    write("c.txt", "1\n")
    write(name, "data")
    write_extractor("p.py", "return []", f"import contextlib\nopen({name!r}).close()")
    recipe = "$(PREP) run c.txt -p p.py:Plugin -o out --depfile out.d"
    write("Makefile", f"out: c.txt\n\t{recipe}\n-include out.d\n")
    assert make() == make("-q") == 0
    touch(name)
    assert (make("-q"), make(), make("-q")) == (1, 0, 0)
    os.unlink(name)
    assert make("-q") == 1  # Not 2: Make knows what to do without it.
    assert not os.path.exists("ran")
