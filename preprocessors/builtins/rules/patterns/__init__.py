"""The list of all rules.

The match that starts first wins, then the longest, then the earliest in `RULES`.
The one exception: a NUMBER stops short of any other entity that it runs into.

Patterns are Python's, verbose, ignore case, and see text folded to `alphabet.SYMBOLS`.

- They have no backreference, lazy repeat or word boundary. A positive lookahead holds only
  characters and classes. Lookarounds reach at most two characters beyond the match: for more left
  context, give the rule a `cue`.
- A sign or Latin letter outside ASCII must be listed in `alphabet.py`, or go through `any_of`.
- Within its first 32 characters, a match has an anchor (`matching.is_anchor`) or no space.

After a change, run `python -m preprocessors.builtins.rules.build`, which takes the fold from that
Python's Unicode version. Raise `Rules.version`, and record the new digest in
`tests/rules/test_rules.py`. If `pii` shares the pattern, do the same for it.
"""

from preprocessors.builtins.rules.patterns import contacts, quantities
from preprocessors.builtins.rules.patterns.common import END, START, Rule

UUID = rf"{START} [0-9a-f]{{8}} (?: -[0-9a-f]{{4}} ){{3}} -[0-9a-f]{{12}} {END}"
KEY_FINGERPRINT = rf"{START} [0-9a-f]{{2}} (?: :[0-9a-f]{{2}} ){{8,}} {END}"

# Their digits mean nothing on their own.
LOOK_ALIKES = [
    Rule(None, r"< [ ]? [a-z] [a-z_]{0,23} [ ]? _ [ ]? \d{1,4} [ ]? >"),  # < number _ 1 >
    Rule(None, UUID),
    Rule(None, rf"{START} [0-9a-f]{{2}} (?: :[0-9a-f]{{2}} ){{5}} {END}"),  # hardware address
    Rule(None, KEY_FINGERPRINT),
]

RULES = [
    *contacts.WEB_RULES,
    *quantities.DATE_RULES,
    *contacts.ACCOUNT_RULES,
    *quantities.AMOUNT_RULES,
    *LOOK_ALIKES,
]
