"""List the rules of `pii`, and build their table: `python -m preprocessors.builtins.pii.build`.

The match that starts first wins, then the longest, then the earliest in `RULES`. After a change,
raise `Pii.version`, and record the new digest in `tests/pii/test_pii_table.py`.

Rules that can match from the same character multiply the table's states, so put a new form behind
a `Cue` where you can: its value is matched from a start state of its own.
"""

from preprocessors.builtins.pii import addresses, credentials, identifiers
from preprocessors.builtins.rules.build import write_table
from preprocessors.builtins.rules.patterns import web
from preprocessors.builtins.rules.patterns.common import START, Cue, Rule

# Up to where a word first has both a letter and a digit, or else up to its padding.
MIXED_WORD = rf"{START} (?: [a-z+/]+ (?: -? (?=\d) | ==? (?![^\r]) ) | \d+ (?=[a-z+/=]) )"

RULES: list[Rule | Cue] = [
    *credentials.SECRETS,
    *web.EMAIL_RULES,
    *web.IP_RULES,
    *credentials.USERS,
    *identifiers.CUED,
    *addresses.ADDRESSES,
    *identifiers.BY_FORM,
    addresses.STREET_NAMES,
    Cue(MIXED_WORD, [*identifiers.CODES, *credentials.BASE64_KEYS], included=True),
]

# Text is scanned only near a digit, an @, an inner dot, a long word or one of these. Every match,
# with its cue, must have one within REACH symbols of its start. `?` is any symbol, so `-??-` is in
# a MAC address; `ssw` is in password, `ckey` in publickey, and `akia` starts an AWS key.
ANCHORS = [b"=", b":", b"/", b"\\", b"-??-", b"user", b"ssw", b"ckey", b"akia", b"asia"]
REACH = 48

if __name__ == "__main__":
    write_table("pii", RULES, ANCHORS, REACH)
