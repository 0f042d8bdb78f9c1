"""Score `prep -p pii`, detect-secrets and gitleaks on secrets in lines of code and configuration.

    python benchmarks/secret_forms.py
    python benchmarks/secret_forms.py --misses     # also list prep's errors on tuning.txt

Each line of secrets/*.txt is a language, a tab and a form. The forms are model-written, without
sight of prep's rules. A marker such as «password» or «key24» (24 characters) becomes a seeded
random value; a form with no marker is harmless. Tune on tuning.txt, and do not read scoring.txt.

prep must cover every character of the value. A peer, taken from PATH, need only flag the line.
"""

from __future__ import annotations

import argparse
import base64
import json
import random
import re
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path
from string import ascii_letters, digits
from typing import NamedTuple

PREP = [str(Path(sys.executable).with_name("prep")), "stream", "--no-cache", "-q", "--to", "jsonl"]
MARKER = re.compile(r"«(base64[a-z]*|[a-z]+)(\d*)»")

# A language that is not listed is its own suffix.
SUFFIXES = {"python": "py", "javascript": "js", "typescript": "ts", "kotlin": "kt", "csharp": "cs"}
SUFFIXES |= {"ruby": "rb", "rust": "rs", "shell": "sh", "powershell": "ps1", "terraform": "tf"}

WORDS = ["amber", "badger", "cactus", "dragon", "falcon", "ginger", "harbor", "lemon", "maple"]
WORDS += ["meadow", "otter", "pepper", "purple", "rocket", "silver", "summer", "tiger", "winter"]

# The characters and the usual lengths of each kind of random string.
ALPHABETS = {
    "key": (ascii_letters + digits, (20, 24, 32, 40)),
    "token": (ascii_letters + digits + "-_", (32, 40, 48, 64)),
    "hex": ("0123456789abcdef", (32, 40)),
    "hexlong": ("0123456789abcdef", (64,)),
    "letters": (ascii_letters, (16,)),
    "symbols": (ascii_letters + digits + "!@#$%^&*()-_=+", (50,)),
}
BASE64_BYTES = {"base64": 30, "base64pad": 32, "base64long": 64}


class Line(NamedTuple):
    language: str
    text: str
    secret: range
    """The offsets of the value. Empty in a harmless line."""


def make_value(kind: str, length: int, rng: random.Random) -> str:
    first, second = rng.sample(WORDS, 2)
    if kind in ("password", "urlpassword"):
        # A urlpassword needs no quoting in a URL or a shell.
        symbol = rng.choice("!@#$%*_" if kind == "password" else "-_.")
        number = rng.choice([rng.randint(1, 999), rng.randint(1980, 2026)])
        leet = first.translate(str.maketrans("aeio", "4310"))
        noise = "".join(rng.choices(ascii_letters + digits, k=12))
        return rng.choice(
            [
                f"{first.title()}{symbol}{number}",
                f"{first.title()}{second.title()}{number}{symbol}",
                f"{leet}{symbol}{second.title()}",
                f"{first}{second}{number}",
                f"{noise[:5]}{symbol}{noise[5:]}",
            ]
        )
    if kind == "letters" and not length and rng.random() < 0.7:
        return first + rng.choice([second, second.title()])
    if kind == "phrase":
        return " ".join(rng.sample(WORDS, 4))
    if kind == "uuid":
        return str(uuid.UUID(bytes=rng.randbytes(16), version=4))
    if kind == "basic":
        return base64.b64encode(f"{first}:{make_value('password', 0, rng)}".encode()).decode()
    if kind == "jwt":
        claims = json.dumps({"sub": first, "iat": rng.randrange(2**30, 2**31)}).encode()
        parts = [b'{"alg":"HS256","typ":"JWT"}', claims, rng.randbytes(32)]
        return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
    if kind in BASE64_BYTES:
        return base64.b64encode(rng.randbytes(BASE64_BYTES[kind])).decode()
    alphabet, lengths = ALPHABETS[kind]
    return "".join(rng.choices(alphabet, k=length or rng.choice(lengths)))


def read_lines(path: Path, rng: random.Random) -> list[Line]:
    lines = []
    for row in path.read_text(encoding="utf-8").splitlines():
        language, text = row.split("\t", 1)
        secret = range(0)
        if marker := MARKER.search(text):
            value = make_value(marker[1], int(marker[2] or 0), rng)
            secret = range(marker.start(), marker.start() + len(value))
            text = text.replace(marker[0], value)
        lines.append(Line(language, text, secret))
    return lines


def run(command: list[str], folder: str, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, cwd=folder, capture_output=True, encoding="utf-8")
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def run_prep(lines: list[Line], folder: str) -> list[bool]:
    """Return for each line whether its secret is wholly masked or, if it has none, anything is."""
    output = run([*PREP, "-p", "pii", "-"], folder, "".join(f"{line.text}\n" for line in lines))
    hits = []
    for line, record in zip(lines, output.splitlines(), strict=True):
        hidden = {n for e in json.loads(record)["entities"] for n in range(e["start"], e["end"])}
        hits.append(hidden.issuperset(line.secret) if line.secret else bool(hidden))
    return hits


def run_peer(peer: str, lines: list[Line], folder: str) -> list[bool]:
    """Return for each line whether the peer flags a file that holds only that line."""
    names = []
    for index, (language, text, _) in enumerate(lines):
        suffix = "Dockerfile" if language == "dockerfile" else SUFFIXES.get(language, language)
        names.append(f"{index}.{suffix}")
        Path(folder, names[-1]).write_text(f"{text}\n", encoding="utf-8")
    if peer == "detect-secrets":
        # Without --no-verify it sends what it finds to the providers.
        report = run([peer, "scan", "--no-verify", "--all-files"], folder)
        flagged = set(json.loads(report)["results"])
    else:
        report = run([peer, "dir", "--exit-code", "0", "-f", "json", "-r", "-", "."], folder)
        flagged = {Path(finding["File"]).name for finding in json.loads(report)}
    return [name in flagged for name in names]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seed", type=int, default=0, help="of the values")
    parser.add_argument("--misses", action="store_true", help="list prep's errors on tuning.txt")
    options = parser.parse_args()

    tools = ["prep"]
    for peer in ("detect-secrets", "gitleaks"):
        if shutil.which(peer):
            tools.append(peer)
        else:
            print(f"{peer} is not on PATH: skipped", file=sys.stderr)

    for name in ("tuning.txt", "scoring.txt"):
        path = Path(__file__).with_name("secrets") / name
        lines = read_lines(path, random.Random(f"{name} {options.seed}"))
        print(f"{name:16}{'secrets found':>18}{'harmless flagged':>18}")
        errors = []
        for tool in tools:
            with tempfile.TemporaryDirectory() as folder:
                hits = run_prep(lines, folder) if tool == "prep" else run_peer(tool, lines, folder)
            results = list(zip(lines, hits, strict=True))
            found = [hit for line, hit in results if line.secret]
            flagged = [hit for line, hit in results if not line.secret]
            shares = [f"{sum(h)}/{len(h)} {sum(h) / len(h):6.1%}" for h in (found, flagged)]
            print(f"{tool:16}{shares[0]:>18}{shares[1]:>18}", flush=True)
            if tool == "prep":
                errors = [line for line, hit in results if hit != bool(line.secret)]
        if options.misses and name == "tuning.txt":
            for line in sorted(errors, key=lambda line: (not line.secret, line.language)):
                print("missed" if line.secret else "changed", line.language, line.text, sep="\t")
        print()


if __name__ == "__main__":
    main()
