#!/usr/bin/env python3
"""Time each feature, cold and with its output, beside a short script on the fastest library.

    features.py TEXT [--only NAME,NAME] [--no-peers] [--tokenizers FOLDER]

FOLDER has tokenizers 1.0, from `pip install --target`, as prep needs an older one. Speeds are MB of
TEXT for each CPU second of the whole process. The peers keep no cache, spans or numbers.
"""

import argparse
import csv
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import MB, PREP

PLUGIN = """
from prep_cli import Extractor, Span
class Bang(Extractor):
    def extract(self, text):
        return [Span(at, at + 1, "BANG")] if (at := text.find("!")) >= 0 else []
"""
PRELUDE = f"""
import json, re, sys
sys.path.append({str(Path(__file__).parent)!r})
def lines(name="lines.txt"): return open(name, encoding="utf-8", newline="\\n")
def documents(): return (json.loads(row)["text"] for row in lines("docs.jsonl"))
def save(texts): open("out", "w", encoding="utf-8").writelines(texts)
"""
POLARS = "import polars as pl; from peers import polars_mask as mask\n"
TO_TEXT = ".sink_csv('out', include_header=False, quote_style='never')"
CLD2 = """import pycld2
def is_english(text):
    try: return pycld2.detect(text, isPlainText=True, bestEffort=True)[2][0][1] == "en"
    except pycld2.error: return False
"""
RESTORE = """import pickle
values = pickle.load(open("values", "rb")); sub = re.compile(r"<[A-Z_]+\\d+>").sub
save(sub(lambda m: values[n].get(m[0], m[0]), line) if n in values else line
     for n, line in enumerate(lines("edited.txt"), 1))
"""
VALUES = """import pickle; from prep_cli import Corpus
found = {r.line: {e["placeholder"]: e["text"] for e in r.entities} for r in Corpus("lines.txt") if r.entities}
pickle.dump(found, open("values", "wb"))
"""  # noqa: E501
TOKENS = """sys.path.insert(0, sys.argv[1])
import array, tokenizers; from huggingface_hub import hf_hub_download
model = tokenizers.Tokenizer.from_file(hf_hub_download("openai-community/gpt2", "tokenizer.json"))
with open("out", "wb") as file:
    for found in map(model.compile().encode, documents()): array.array("H", found.ids).tofile(file)
"""
EDIT = "prep stream lines.txt -q | sed 's/ the / die /' > edited.txt"
DOCS, SIDES = "docs.jsonl --field text", "pairs.tsv --field 1 --field 2 --aligned"


def python(script: str) -> str:
    return f"python -c {shlex.quote(PRELUDE + script)}"


# By name: what to do first, prep's command, the peer, and its script.
CASES = {
    "rules": ("", "prep run lines.txt -o out", "polars",
        f"{POLARS}pl.scan_lines('lines.txt').select(mask('line')){TO_TEXT}"),
    "CSV": ("", "prep run rows.csv --field text -o out", "polars",
        f"{POLARS}pl.scan_csv('rows.csv').with_columns(mask('text')).sink_csv('out')"),
    "JSON Lines": ("", "prep run rows.jsonl --field text -o out", "polars",
        f"{POLARS}pl.scan_ndjson('rows.jsonl').with_columns(mask('text')).sink_ndjson('out')"),
    "chats": ("", "prep run chats.jsonl --field messages.content -o out", "polars",
        f"{POLARS}turn = pl.element().struct.with_fields(mask(pl.field('content')))\n"
        "pl.scan_ndjson('chats.jsonl').with_columns(pl.col('messages').list.eval(turn))"
        ".sink_ndjson('out')"),
    "where": ("", "prep run rows.jsonl --field text -p 'where field=id min=9' -o out", "polars",
        f"{POLARS}pl.scan_ndjson('rows.jsonl').filter(pl.col('id') >= 9).sink_ndjson('out')"),
    "regex": ("", r"prep run lines.txt -p 'regex label=N pattern=\d+' -o out", "polars",
        rf"{POLARS}pl.scan_lines('lines.txt').select(pl.all().str.replace_all(r'\d+', '<N>'))"
        + TO_TEXT),
    "plugin": ("", "prep run lines.txt -p bang.py:Bang -o out", "a loop",
        "save(line.replace('!', '<BANG>', 1) for line in lines())"),
    "language, documents": ("", f"prep run {DOCS} -p 'language is=en'", "pycld2",
        f"{CLD2}save(filter(is_english, documents()))"),
    "language, lines": ("", "prep run lines.txt -p 'language is=en'", "pycld2",
        f"{CLD2}save(filter(is_english, lines()))"),
    "tokens": ("", f"prep export {DOCS} -p 'tokenizer model=openai-community/gpt2' -o out.bin",
        "tokenizers 1.0", TOKENS),
    "restore": (f"{EDIT}; {python(VALUES)}", "prep restore lines.txt edited.txt -o out",
        "re and a dict", RESTORE),
    "mask, one string": ("", python("from prep_cli import Pipeline; mask = Pipeline('rules').mask\n"
        "for line in lines(): mask(line[:-1])"), "re",
        "import recipe; found = recipe.compiled(True)\n"
        "for line in lines(): recipe.preprocess(found, line)"),
    "aligned": ("", f"prep run {SIDES} -o out", "", ""),
    "pairs": ("", f"prep run {SIDES} -p 'pairs languages=en,en'", "", ""),
    "show": ("prep run lines.txt", "prep show lines.txt > out", "", ""),
    "redact": ("", "prep redact rows.csv -p 'names any_script=true' -o out", "", ""),
    "restore by id": ("prep run rows.jsonl --field text -o a.jsonl; tac a.jsonl > b.jsonl",
        "prep restore rows.jsonl b.jsonl --id id -o out", "", ""),
}  # fmt: skip


def write_inputs(folder: Path, lines: list[str]) -> None:
    def write(name: str, rows: list) -> None:
        spelt = (r if isinstance(r, str) else json.dumps(r, ensure_ascii=False) for r in rows)
        (folder / name).write_text("".join(f"{row}\n" for row in spelt), encoding="utf-8")

    def groups(size: int) -> list[list[str]]:
        return [lines[at : at + size] for at in range(0, len(lines) - size, size)]

    def turns(texts: list[str]) -> list[dict]:
        return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]

    rows = [{"id": n, "queue": f"q{n % 977}", "text": line} for n, line in enumerate(lines)]
    write("lines.txt", lines)
    write("rows.jsonl", rows)
    write("docs.jsonl", [{"text": "\n".join(group)} for group in groups(30)])
    write("chats.jsonl", [{"messages": turns(group)} for group in groups(6)])
    write("pairs.tsv", ["\t".join(t.replace("\t", " ") for t in pair) for pair in groups(2)])
    write("bang.py", [PLUGIN])
    with (folder / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])


def cpu_seconds(command: str, folder: str) -> float:
    path = os.pathsep.join([os.path.dirname(PREP), os.environ["PATH"]])
    before, changed = os.times(), {"PATH": path, "PREP_KEY": "only for this benchmark"}
    done = subprocess.run(command, shell=True, cwd=folder, env=os.environ | changed, stderr=-1)
    if done.returncode:
        sys.exit(done.stderr.decode())
    return sum(os.times()[2:4]) - sum(before[2:4])


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--only", type=lambda names: names.split(","), default=[""])
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--tokenizers", type=os.path.abspath, default="")
    options = parser.parse_args()
    size = options.text.stat().st_size / MB
    with tempfile.TemporaryDirectory() as inputs:
        write_inputs(Path(inputs), options.text.read_text("utf-8").split("\n")[:-1])
        for name, (first, command, peer, script) in CASES.items():
            if not name.startswith(tuple(options.only)):
                continue
            with tempfile.TemporaryDirectory() as folder:
                for path in Path(inputs).iterdir():
                    os.link(path, Path(folder, path.name))
                cpu_seconds(first, folder)
                row = [name, f"{size / cpu_seconds(command, folder):.1f}"]
                if peer and not options.no_peers and (script != TOKENS or options.tokenizers):
                    theirs = f"{python(script)} {shlex.quote(options.tokenizers)}"
                    row += [peer, f"{size / cpu_seconds(theirs, folder):.1f}"]
            print(*row, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
