"""A pipe that is fed slowly."""

import select
import subprocess
import time

import pytest
from harness import spawn

pytestmark = pytest.mark.usefixtures("folder")


def test_steady_lines_come_out_while_more_keep_coming():
    with spawn("stream", "-", "-q", stdin=subprocess.PIPE, encoding=None) as process:
        for _ in range(3000):  # It never falls silent for long.
            process.stdin.write(b"Pay $5\n")
            process.stdin.flush()
            if has_answered := select.select([process.stdout], [], [], 0.01)[0]:
                break
        assert has_answered
        assert process.communicate()[0].startswith(b"Pay <MONEY_1>\n")


def test_a_header_below_a_title_is_found_however_slowly_it_comes():
    with spawn(
        "stream", "-", "--from", "csv", "-p", "pii", stdin=subprocess.PIPE, encoding=None
    ) as process:
        for line in "Report", "by me", "", "id,password", "1,hunter2xy":
            process.stdin.write(f"{line}\n".encode())
            process.stdin.flush()
            time.sleep(0.3)
        assert process.communicate()[0].endswith(b"id,password\n1,<SECRET_1>\n")
