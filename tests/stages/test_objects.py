"""Objects from scripts and notebooks on several cores, and a user's own `preprocessors.py`."""

import os
import subprocess
import sys
import threading

import pytest
from harness import PREP, TICKETS, prep, sentences, worker_ids, write, write_lines

from prep_cli import Corpus, Rewriter, UsageError

pytestmark = pytest.mark.usefixtures("folder")

USE = """
from prep_cli import Corpus
corpus = Corpus("c.txt", [Tickets(pause=0.04)], jobs=2)
print(sum("<TICKET_1>" in record.text for record in corpus), corpus.run().processed)
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, encoding="utf-8")


@pytest.mark.parametrize("home", ["script", "cell", "module edited since it was imported"])
def test_a_slow_object_spreads_to_workers_without_a_main_guard(home):
    write_lines("c.txt", lines := sentences(70))
    write("t.py", TICKETS)
    edit = "from t import Tickets\nwith open('t.py', 'w') as f: f.write('raise SystemExit')\n"
    write("script.py", TICKETS + USE)
    code = {"script": ["script.py"], "cell": ["-c", TICKETS + USE]}.get(home, ["-c", edit + USE])
    result = python(*code)
    assert (result.stdout, result.stderr) == (f"{sum('OPS' in line for line in lines)} 0\n", "")
    assert len(worker_ids()) == 3


def test_an_object_that_cannot_travel_stays_on_one_core():
    write_lines("c.txt", sentences(30))
    refusal = """
import os
HOME = os.getpid()
class Tickets(Tickets):
    def load(self):
        assert os.getpid() == HOME
"""
    result = python("-c", TICKETS + refusal + USE)
    assert "stays on one core" in result.stderr
    assert result.stdout.endswith(" 0\n")
    assert len(worker_ids()) == 1


@pytest.mark.parametrize("path", ["preprocessors.py", "preprocessors/__init__.py"])
def test_a_users_own_preprocessors_module_gets_a_clear_message(path, folder):
    write(path, "class Mine: ...")
    write("c.txt", "a\n")
    message = f"{folder / path} hides prep's own package"
    for imports in "from prep_cli import Corpus", "import preprocessors; from prep_cli import Span":
        assert message in python("-c", imports).stderr
    command = subprocess.run([*PREP, "run", "c.txt"], capture_output=True, encoding="utf-8")
    assert command.stderr.startswith(f"prep: {message}")
    assert "hides yours" in prep("run", "c.txt", "-p", "preprocessors:Mine", status=2).stderr
    write("p.py", "from preprocessors import Mine")
    assert "hides yours" in prep("run", "c.txt", "-p", "p.py:Mine", status=1).stderr
    assert not os.path.exists("c.txt_preprocessed.msgpack")


@pytest.mark.parametrize("in_memory", [False, True])
def test_an_object_without_identity_is_never_served_from_memory_either(in_memory):
    class Suffix(Rewriter):
        def __len__(self):
            return 0

        def rewrite(self, text):
            return text + self.ending

    write("c.txt", "x\n")
    suffix = Suffix()
    suffix.lock = threading.Lock()
    corpus = Corpus("c.txt", [suffix], in_memory=in_memory)
    for suffix.ending in "ab":
        assert [corpus[0].text, *(record.text for record in corpus)] == [f"x{suffix.ending}"] * 2
    with pytest.raises(UsageError, match=r"record\.restore"):
        corpus.restore(["x"])
