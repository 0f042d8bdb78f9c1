"""The list of all rules.

The match that starts first wins, then the longest, then the earliest in `RULES`.
The one exception: a NUMBER stops short of any other entity that it runs into.

Patterns are verbose, ignore case, and see text folded to `alphabet.SYMBOLS`. They reach the scanner
only through its table: after a change, run `python -m preprocessors.rules.build`.
"""

from preprocessors.rules.patterns import accounts, amounts, dates, web
from preprocessors.rules.patterns.common import END, START, Rule

UUID = rf"{START} [0-9a-f]{{8}} (?: -[0-9a-f]{{4}} ){{3}} -[0-9a-f]{{12}} {END}"
KEY_FINGERPRINT = rf"{START} [0-9a-f]{{2}} (?: :[0-9a-f]{{2}} ){{8,}} {END}"

# Their digits mean nothing on their own.
LOOK_ALIKES = [
    Rule(None, r"< [ ]? [a-z] [a-z_]{0,23} [ ]? _ [ ]? \d{1,4} [ ]? >"),  # < number _ 1 >
    Rule(None, UUID),
    Rule(None, rf"{START} [0-9a-f]{{2}} (?: :[0-9a-f]{{2}} ){{5}} {END}"),  # hardware address
    Rule(None, KEY_FINGERPRINT),
]

RULES = [*web.RULES, *dates.RULES, *accounts.RULES, *amounts.RULES, *LOOK_ALIKES]
