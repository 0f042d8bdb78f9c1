"""The patterns of `pii`, and their table: `python -m preprocessors.builtins.pii.patterns`.

The match that starts first wins, then the longest, then the earliest in `RULES`. After a change,
raise `Pii.version`, and record the new digest in `tests/pii/test_pii_table.py`.

Rules that can match from the same character multiply the table's states, so put a new form behind
a `Cue` where you can: its value is matched from a start state of its own.
"""

from preprocessors.builtins.pii import credentials, words
from preprocessors.builtins.rules.build import write_table
from preprocessors.builtins.rules.patterns import KEY_FINGERPRINT, UUID, contacts, quantities
from preprocessors.builtins.rules.patterns.common import (
    DIGITS_END,
    DIGITS_START,
    END,
    LATIN,
    SPACED,
    START,
    UNSPACED,
    Cue,
    Rule,
    any_of,
)
from preprocessors.helpers import alphabet
from preprocessors.helpers.alphabet import CURRENCY, LETTER, OTHER

# ID and MAC, and what `pii` adds to PHONE, CREDIT_CARD and IBAN

UPPER = r"(?-i:[A-Z])"
PUNCTUATION = rf"""(?: [ "']{{0,2}} [:=] \s* ["'\#]? | [ .:=\#|"'\\_(){OTHER}-]{{1,4}} )"""
FILLER = rf"(?: [ _] (?! {UPPER}{{1,3}} [ -] ) [{SPACED}]{{1,10}} | (?-i: Id | No | Number ) )"


def cue(choices: str) -> str:
    """Return a pattern for one of these words, perhaps one more word, and punctuation.

    A word that ends in * may have any ending. A word in capitals must be in capitals.
    """
    choices = " ".join(f"(?-i:{word})" if word.isupper() else word for word in choices.split())
    return rf"""(?<![\d{SPACED}]) {any_of(choices).replace("*", f"[{SPACED}]{{0,5}}")} (?:
        {FILLER} (?!-) {PUNCTUATION} | {PUNCTUATION} | [{UNSPACED}]{{0,3}} (?<=[{UNSPACED}]) [: ]*
    )"""


ID_WORDS = f"{words.DOCUMENT_WORDS} {words.HOLDER_WORDS} id ids identifier serial registration"
NUMBER_WORDS = """
    number no nr num numer* número nummer numara* nomor číslo szám* số номер* αριθμ* رقم شماره מספר
    संख्या नंबर 号 번호 เลข
"""
# What a log counts or measures.
MEASURE = any_of("""
    size length count total bytes packets blocks? sectors? offset inode time timestamp ts date
    created updated expires exp iat epoch duration elapsed ms amount price sum balance limit max
    pid port line version build seq memory free used population views isbn iso bug
""")
UNIT = any_of("""
    usd eur gbp chf pln rub inr euros? dollars? zł руб 元 円 원 bytes? bits? [kmg]i?b [kmg]?hz
    [mnu]s seconds minutes hours days years km kg m/s met(?:er|re)s miles tons (?-i:[cmn]?m)
    sectors blocks files rows lines tokens words parameters steps times people views
""")

YEAR = quantities.CENTURY_YEAR
DATE = rf"""(?:
    {YEAR} [./-] \d\d? [./-] \d\d? (?: [t_-] \d\d (?: [._-]? \d\d ){{0,2}} (?: \.\d+ )? z? )?
  | {quantities.DAY} [./-] {quantities.DAY} [./-] {YEAR} | {YEAR} [/-] {YEAR}
)"""
DATES = rf"{DIGITS_START} {DATE} (?: [/-] {DATE} )? {END}"
STAMP = (
    rf"{YEAR} {quantities.PADDED_MONTH} [0-3]\d (?: [t_-]? [0-2]\d [0-5]\d [0-5]\d z? )? (?!-\d)"
)
FIGURE = r"(?: \d{1,3} (?: [ .]\d{3} )+ | \d+ )"
AMOUNT = rf"""
    {FIGURE} (?: ,\d\d (?!,) | [ ]? (?: [%{CURRENCY}] | {UNIT} ) )
  | (?: \d+ \.\d+ | \d+ 0000 | \d{{1,3}} (?: [ .]\d{{3}} )* [ .]000 ) (?![./-]\d)
"""
POWER_OF_TWO = any_of(" ".join(str(2**n) for n in range(5, 14)))
LIMITS = " ".join(str(2**n - less) for n in (24, 30, 31, 32, 63, 64) for less in (0, 1))
LIMITS += f" {10 << 20} {100 << 20} {365 * 24 * 3600}"
# What makes the next number a quantity. - / and & are left out, as they also join phone numbers.
BEFORE_QUANTITY = rf"""(?:
    (?<=[\w)\] ]) [ ] (?: (?: [*%^×] | \*\* | // | << | >> | [<>] ) =? | [=!+]= ) [ ]
  | (?<=[\d)]) (?: [*×^] | [ ]\+[ ] )
  | (?-i: (?<=[A-Z\d)]) ) [ ]+ =[ ]                                     # a constant, or a result
  | (?: \t | (?<=[ ][ ]) [ ] ) [a-z_] [\w.\[\]]{{0,40}} [ ]=[ ]         # an indented assignment
  | {START} (?: return [ ] | (?: int | long ) [ ] (?: \w+[ ] )? =[ ] )
  | {START} {any_of("range int long seed max min abs timedelta")} \(
) -?"""
QUANTITY = rf"""(?:
    [1-9]\d* (?:
        [ ] (?: [*×+^%] | << | >> | // ) (?=[ ][\d(]) | [ ]/[ ] \d\d? {DIGITS_END} (?![ -]\d)
      | [*×] \d+ (?: =\d+ )?
    )
  | (?: {any_of(LIMITS)} | 9{{8,}} | {POWER_OF_TWO} (?: [ ] {POWER_OF_TWO} )+ ) {DIGITS_END}
)"""
SERIES = any_of(
    "sizes lengths counts values scores dims dimensions shape widths steps weights totals"
)
LOG_TIME = rf"""(?<![^\[]) (?:
    \d\d {quantities.PADDED_MONTH} [0-3]\d [ ] [0-2]\d [0-5]\d [0-5]\d
    (?: [ ] \d{{1,7}} )? {DIGITS_END}
  | {YEAR} {quantities.PADDED_MONTH} [0-3]\d - \d\d? :
  | 1\d{{9}} (?: \d{{3}} )? \]? [ ] (?-i: INFO | WARN | ERROR | DEBUG )
) | {START} 1\d{{9}} [ ] {YEAR} [.-] \d\d [.-] \d\d {END}"""
LOOK_ALIKES: list[Rule | Cue] = [
    Rule(None, LOG_TIME),
    Rule(None, rf"{DIGITS_START} {QUANTITY}"),
    Cue(BEFORE_QUANTITY, [Rule(None, rf"[1-9]\d* {DIGITS_END}")]),
    Cue(r"(?<=[a-z]) =", [Rule(None, r"[1-9]\d* (?=\))")]),  # a keyword argument
    Cue(rf"{START} {SERIES} (?: [ ][a-z]{{1,8}} )? : [ ]", [Rule(None, r"\d+ (?: [ ]\d+ )*")]),
    Rule(None, UUID),
    Rule(None, KEY_FINGERPRINT),
    Rule(None, DATES),
    Rule(None, rf"{DIGITS_START} (?: {STAMP} | {AMOUNT} | {YEAR} (?: [ ]{YEAR} )+ ) {END}"),
    Cue(
        rf"{START} (?: {MEASURE} | (?<=_) at ) {PUNCTUATION}",
        [Rule(None, r"\d+ (?: -[\dx]+ ){3,4} | \d+ x?")],
    ),
    Cue(rf"[${CURRENCY}] [ ]?", [Rule(None, rf"{FIGURE} (?!\d)")]),
    Cue(r'(?<=\d) "[ ]', [Rule(None, r"\d{3} [ ] \d+")]),  # an access log's status and size
]

# AB 12 34 56 C, 12.345.678-K, WVW0 0000 04RZ PEJE V
CUED_ID = rf"""
    (?: {UPPER}{{1,4}} [ -] (?: {UPPER}{{1,2}} [ -] )? | [a-z]{{1,3}}-
      | [{LETTER}{UNSPACED}]{{1,2}}
    )? [a-z]{{0,6}} \d
    (?: [a-z\d{LETTER}] | [./_] \d | - [a-z\d]
      | [ ] (?-i: [A-Z]{{0,3}} \d [A-Z\d]* | [A-Z]{{1,4}} ) {END} (?![:,]\d)
    )* {END}
"""
# After a cue, these are still no identifier: a date, an amount, mp3s, anything short.
NO_ID = rf"""(?:
    {DATES} | \d{{1,3}} (?: [ .]\d{{3}} | \.\d\d? | 000 ) | \d+ [ ]? {UNIT} | {YEAR} [/-] \d\d
  | (?-i: [a-z]+ \d\d? [a-z]+ ) | [\w.]{{1,4}}
) {END}"""
ID_VALUES = [Rule(None, NO_ID), Rule("ID", f"{UUID} | {CUED_ID}")]
# Any word with a colon, or an abbreviation in capitals, is taken for the name of a number.
NUMBER_CUE = rf"""
    {START} {UPPER}{{3,6}} [ ] (?=\d)
  | (?<=[{SPACED}{UNSPACED}.]) : [ ]* (?=\d) | {START} n [{LETTER}{OTHER}] [ .]*
"""
CUED_NUMBER = rf"(?! \d{{1,4}}/ ) \d (?: [/-]? \d ){{5,}} {DIGITS_END} (?!,\d)"

MAC = rf"""{START} (?:
    [0-9a-f]{{2}} (?: (?: :[0-9a-f]{{2}} ){{5}} | (?: -[0-9a-f]{{2}} ){{5}} )
  | [0-9a-f]{{4}} (?: \.[0-9a-f]{{4}} ){{2}}
) {DIGITS_END}"""
MISTYPED_IBAN = rf"""{START} (?-i:
    {any_of(" ".join(contacts.IBAN_COUNTRIES_BY_LENGTH.values()))} \d\d (?:
        [A-Z\d]{{4}} \d [A-Z\d]{{6,}}
      | [ -] [A-Z\d]{{4}} (?: [ -] \d [A-Z\d]{{3}} ){{2,}} (?: [ -] \d [A-Z\d]{{0,2}} )?
    )
) {END}"""
MISTYPED_CARD = rf"{DIGITS_START} [3-6]\d{{3}} (?: [ -]\d{{4}} ){{3}} {DIGITS_END} (?!-\d)"

NOT_A_VERSION = rf"(?! \d{{1,3}} \.\d [.-]\d | \d \.\d\d [.-]\d | {contacts.IPV4} )"
# 078-05-1120, 12.345.678/0001-95, 12.345.678-K, but no path that starts with a date
PUNCTUATED = rf"""
    (?<!\d[,:/-]) {NOT_A_VERSION} (?! \d{{1,4}} / \d\d / )
    \d (?: [./-]? \d ){{8,}} (?: -? {UPPER} )?
  | (?: \d\d? \.\d{{3}} \.\d{{3}} | \d{{7,}} ) - (?: \d | {UPPER} ) | \d{{8,}}
"""
# 943 476 5919, 1 85 07 75 123 456 78, but not a row of small numbers
SPACED_DIGITS = r"""
    (?<!\d[,:/-]) (?! \d{9} | (?: \d\d [ ] ){4} | (?: \d [ ] ){3} )
    \d (?: [ ]?\d ){8,} (?: -\d\d? )? (?![,:/-]\d)
"""
# Number plates, and other codes with spaces or with few digits.
PLATE = r"""(?-i:
    (?! ID | N[OR] | IN | OF | TO ) [A-Z]{2} \d? [ ] \d{5,} (?: [A-Z] | [ ][B-D] )?
  | [A-Z]{2} (?: [ ]\d\d ){3} [ ][A-D] | [A-Z]{2} \d{2,4} (?: [ ]\d{2,4} ){2,}
  | [A-Z]{2} [ -]? \d\d? [ -]? [A-Z]{1,3} [ -]? \d{4} | [A-Z]{2} \d\d [ ]? [A-Z]{3}
  | [A-Z]{2,3} [ -]? \d{3} [ -]? (?![GMT]B) [A-Z]{2} | [A-Z]{1,3} - \d{2,4} - [A-Z]{1,3}
  | [A-Z]{1,3} - [A-Z]{1,2} [ -] \d{3,4} [EH]?
  | \d\d (?: - [A-Z]{1,3} - | [ ] (?! [AP]M | TO | OF | IN | X ) [A-Z]{1,3} [ ] )
    (?! 19 | 20 ) \d{3,5}
)"""
# AB123456, RSSMRA85T10A562S, INC-0012345, ABCDE1234F
CAPITALS_AND_DIGITS = r"""(?-i:
    (?: [A-Z]{1,5} - )? (?: [A-Z]{0,6} \d ){5} (?: -? [A-Z\d] )*
  | [A-Z]{5} \d{4} [A-Z] | \d{4} [B-DF-HJ-NP-TV-Z]{3}
)"""
# In small letters it takes more, as they are also names of files and products.
LETTERS_AND_DIGITS = r"""
    (?: [a-z]{1,5} \d{6} | \d{7,} [a-z] | [a-z]{1,2} (?: \d{3} [a-z] \d{3} | \d{5} [a-z] ) )
    [a-z\d]*
"""
WALLET = r"""
    0x [0-9a-f]{40} | (?: bc | ltc ) 1 [a-z\d]{25,}
  | (?-i: [13] (?! [^A-Z]{20} | [^a-z]{20} ) [a-zA-Z\d]{25,34} )
"""
# A plain number, a hash, an address in memory, a screen's size, a vulnerability, a cipher
NO_CODE = r"""
    0x [0-9a-f]{1,16} | \d{3,4} x \d{3,4} | cve-\d+-\d+
  | (?: ed | x | curve ) 25519 \w*
  | (?-i: \d* [a-f]+ \d+ [a-f] [0-9a-f]* ) | \d+
"""


def by_form(*patterns: str) -> list[Rule]:
    return [Rule("ID", rf"{DIGITS_START} (?: {pattern} ) {DIGITS_END}") for pattern in patterns]


CUED: list[Rule | Cue] = [
    Rule("MAC", MAC),
    Rule("IBAN", contacts.IBAN, checksum="mod 97"),
    Rule("IBAN", MISTYPED_IBAN),
    Rule("CREDIT_CARD", contacts.ISSUED_CARD, checksum="Luhn"),
    Rule("CREDIT_CARD", MISTYPED_CARD),
    Cue(contacts.CARD_CUE, [Rule("CREDIT_CARD", contacts.ANY_CARD), *ID_VALUES]),
    Cue(
        rf"{contacts.PHONE_CUE} | {cue(words.PHONE_WORDS)}",
        [Rule(None, DATES), Rule("PHONE", contacts.ANY_PHONE)],
    ),
    # A request_id is a program's, and identifies nobody.
    Cue(rf"(?: (?<!_) | (?!id) ) {cue(ID_WORDS)}", ID_VALUES),
    Cue(cue(NUMBER_WORDS), [Rule(None, rf"{DATES} | \d+ 0000 {END}"), Rule("ID", CUED_NUMBER)]),
]
BY_FORM: list[Rule | Cue] = [
    *LOOK_ALIKES,
    *contacts.PHONE_RULES,
    Cue(NUMBER_CUE, [Rule("ID", CUED_NUMBER)]),
    *by_form(PUNCTUATED, SPACED_DIGITS, PLATE),
]
CODES = [Rule(None, NO_CODE), *by_form(CAPITALS_AND_DIGITS, LETTERS_AND_DIGITS, WALLET)]

# ADDRESS: a street with its number, and postcodes

CAPITAL = rf"(?-i: [A-Z{alphabet.LATIN}äé] )"  # the fold loses the case of other letters
AT_CAPITAL = rf"(?-i: (?=[A-Z{alphabet.LATIN}{alphabet.LETTER}äé]) )"
NAME = rf"{CAPITAL} [{LATIN}'-]*"

US_STATE = """(?:
    A[KLRZ] | C[AOT] | D[CE] | FL | GA | HI | I[ALN] | K[SY] | LA | M[ADEINOST] | N[CDEHJMVY]
  | O[HKR] | PA | RI | S[CD] | T[NX] | UT | V[AT] | W[AIVY]
)"""
# The United States, Brazil, the United Kingdom and Canada
POSTCODE = rf"""(?-i:
    {US_STATE} [ ] \d{{5}} (?: -\d{{4}} )? | \d{{5}} - \d{{3,4}}
  | [A-PR-UWYZ] [A-HK-Y]? \d [A-Z\d]? [ ] \d (?! [GMT]B | ST | ND | RD | TH ) [ABD-HJLNP-UW-Z]{{2}}
  | [ABCEGHJ-NPRSTVXY] \d [A-Z] [ ]? \d [A-Z] \d
) {DIGITS_END} (?!-\d)"""
# Other postcodes look like any number, so they need a town, and a street or comma before them.
TOWN = rf"""(?:
    (?: \d{{4,5}} | \d\d-\d{{3}} | \d{{3}}[ ]\d\d | \d{{4}} (?: -\d{{3}} | [ ]? (?-i: [A-Z]{{2}} ) )
    ) [ ] {CAPITAL} (?-i: [{LATIN}] ) [{LATIN}-]*
)"""
LISTED_TOWN = rf"(?! \d{{4}} [ ] . (?-i: [^A-Z] ) | \d\d000 ) {TOWN}"  # not a year or an amount
AND_TOWN = rf"(?: ,? [ ] {TOWN} )?"
HOUSE = r"(?! (?: 19 | 20 ) \d\d ) \d{1,4} [a-z]? (?: [/-] \d{1,4} [a-z]? )?"  # not a year
HOUSE_LAST = rf"{HOUSE} {END} (?! [.,:]\d | % ) {AND_TOWN}"

ENGLISH_KIND = any_of("""
    street st avenue ave road rd boulevard blvd lane ln drive dr court ct place pl terrace way
    square crescent close parkway pkwy highway hwy circle trail gardens mews
""")
FLAT = rf"(?: \.? ,? [ ] {any_of('apt apartment suite ste unit flat')} \.? [ ] \#? \w{{1,4}} )"
# 221B Baker Street, 350 W 5th Ave., Suite 12
ENGLISH = rf"""
    (?: \d\d?/ )? \d{{1,5}} [a-z]? [ ] (?! (?: hard | google | flash | usb ) [ ]drive ) (?:
        (?: (?: {NAME} | [NSEW]\. | \d{{1,3}} (?: st | nd | rd | th ) ) [ ] ){{1,3}}
        {AT_CAPITAL} {ENGLISH_KIND}
      | (?! way | for | the | and | more ) [a-z]{{3,}} [ ] (?: street | avenue )
    ) (?: [ ] (?-i: [NS][EW] ) )? {FLAT}? {END}
"""
FRENCH = rf"""
    \d{{1,4}} (?: [ ]? (?: bis | ter ) )? ,? [ ]
    {any_of("rue avenue boulevard bd allée impasse chemin quai")} [ ]
    (?: (?: de | du | des | la ) [ ] | [dl]' )* (?: g[ée]n[ée]ral[ ] | docteur[ ] )?
    {NAME} (?: [ ] {NAME} )? {AND_TOWN}
"""
LEADING_KIND = any_of("""
    c/ avenida avda[.]? av[.] paseo plaza carrer carretera ctra[.]? camino rua praça travessa via
    viale piazza corso ulica aleja strada jalan jl[.]
""")
# Calle de Alcalá 42, ul. Długa 5/7
KIND_FIRST = rf"""
    (?<![\d{SPACED}]) (?: {AT_CAPITAL} {LEADING_KIND} | {any_of("calle ul[.] ул[.] улица вул[.]")} )
    [ ] (?: (?: d[aeio][ls]? | della ) [ ] )? (?: l[ao]s? [ ] )?
    {AT_CAPITAL} (?: [{SPACED}'.-] | [ ] (?: {AT_CAPITAL} | (?=[dl][aeio]) ) ){{2,20}}
    ,? [ ] (?: (?: n[o{alphabet.LETTER}{alphabet.OTHER}] | д ) \.? [ ]? )? {HOUSE_LAST}
"""
TRAILING_KIND = any_of("""
    straße strasse str[.] weg platz gasse allee straat laan gracht plein gatan vägen gade vej veien
    katu
""")
# Hauptstraße 5, Berliner Str. 12a
WORD_AND_NUMBER = (
    rf"{START} {CAPITAL} [{LATIN}-]+ (?: (?<=er) [ ] [{LATIN}]{{3,7}} )? \.? [ ] (?=\d)"
)
KIND_LAST = rf"[{LATIN}-]{{2,}} [ ]? {TRAILING_KIND} [ ] {HOUSE_LAST}"
EAST_ASIAN = rf"""
    [{UNSPACED}]{{2}} (?: 路 | 街 ) \d{{1,4}} 号
  | {START} \d\d? 丁目 \d{{1,3}} (?: (?: 番 | - ) \d{{1,3}} )* (?: 番 | 号 )?
"""
POSTCODE_WORD = any_of(f"{words.POSTCODE_WORDS} c[.]p").replace("[ ]", ".")
ADDRESS_WORD = any_of(words.ADDRESS_WORDS)
WORDS = rf"[{SPACED}] [{SPACED}'./-]* (?: ,? [ ] [{SPACED}] [{SPACED}'./-]* ){{0,4}}"
# After such a word, a street may be of any kind.
ANY_STREET = rf"""
    {HOUSE} ,? (?: [ ] {AT_CAPITAL} [{SPACED}'-]+ ){{1,4}}
  | {AT_CAPITAL} {WORDS} ,? [ ] {HOUSE_LAST}
"""

ADDRESSES: list[Rule | Cue] = [
    Rule("ADDRESS", rf"{DIGITS_START} (?<!\d[,:/-]) (?: {ENGLISH} | {FRENCH} | {POSTCODE} )"),
    Rule("ADDRESS", KIND_FIRST),
    Rule("ADDRESS", rf"{START} (?: p\.?[ ]?o\.?[ ]?box | postfach ) [ ] \d+"),
    Rule("ADDRESS", EAST_ASIAN),
    Cue(rf'{START} {ADDRESS_WORD} "? : \s* "?', [Rule("ADDRESS", ANY_STREET)]),
    Cue(r", [ ] (?=\d\d)", [Rule("ADDRESS", LISTED_TOWN)]),
    Cue(
        rf"""(?<![\d.{SPACED}]) {POSTCODE_WORD} (?: [ ]is )? [ .:="']{{1,4}}""",
        [Rule("ADDRESS", rf"(?: \d{{4,8}} | \d{{2,5}} [ -] \d{{2,4}} ) {DIGITS_END}")],
    ),
]
STREET_NAMES = Cue(WORD_AND_NUMBER, [Rule("ADDRESS", KIND_LAST)], included=True)

# IP, and a DATE of birth

NOBODYS_IP = (
    rf"(?: 127 (?: \.\d+ ){{3}} | 0\.0\.0\.0 | 255\.255 (?: \.\d+ ){{2}} | ::1 ) {DIGITS_END}"
)
IP_IN_HOST = rf"""
    (?: (?<=[a-z]) (?<!v) {contacts.IPV4} | (?<=\w-) {contacts.OCTET} (?: -{contacts.OCTET} ){{3}} )
    (?=\.[a-z])
"""
IPS = [Rule(None, rf"{DIGITS_START} {NOBODYS_IP}"), *contacts.IP_RULES, Rule("IP", IP_IN_HOST)]

BIRTH_WORD = any_of(words.BIRTH_WORDS).replace("*", f"[{SPACED}]{{0,5}}")
LINK = any_of("on the is was date am le el il em a op den dne dnia tarihi pada ngày в في ב को तिथि")
BIRTH_CUE = rf"""
    (?<![\d{SPACED}]) {BIRTH_WORD} (?: \.? [ _] {LINK} ){{0,2}} [ .,:="'()/{UNSPACED}]{{0,5}}
"""
MONTH = rf"[{SPACED}]{{3,12}} \.?"
BIRTH_DATE = rf"""(?:
    \d{{1,4}} [./-] [ ]? (?: \d\d? | [a-z]{{3}} ) [./-] [ ]? \d{{1,4}}
  | (?: \d\d? [ ] ){{2}} {YEAR} | \d{{8}}
  | \d\d? [{SPACED}.]{{0,2}} [ ] (?: (?: de | of ) [ ] )? {MONTH}
    (?: [ ]\d\d?[ ]{MONTH} | ,? (?: [ ]de )? ) [ ] {YEAR}
  | {MONTH} [ ] \d\d? [a-z]{{0,2}} ,? [ ] {YEAR}
  | \d{{4}} [年년] [ ]? \d\d? [月월] [ ]? \d\d? [日号일]?
) (?!\d)"""

# All the rules, and what the prefilter looks for

# Up to where a word first has both a letter and a digit, or else up to its padding.
MIXED_WORD = rf"{START} (?: [a-z+/]+ (?: -? (?=\d) | ==? (?![^\r]) ) | \d+ (?=[a-z+/=]) )"

RULES: list[Rule | Cue] = [
    *credentials.SECRETS,
    Rule(None, rf"(?<!//) {contacts.VERSIONED_FILE}"),
    # What is long, before the @ of a URL, is a token and no mailbox.
    Rule("EMAIL", rf"(?<!//) {contacts.EMAIL}"),
    Cue("(?<!:) //", [Rule("EMAIL", contacts.EMAIL)]),
    *IPS,
    *credentials.USERS,
    Cue(BIRTH_CUE, [Rule("DATE", BIRTH_DATE)]),
    *CUED,
    *ADDRESSES,
    *BY_FORM,
    STREET_NAMES,
    Cue(MIXED_WORD, [*CODES, *credentials.MIXED_KEYS], included=True),
]

# Text is scanned only near a digit, an @, an inner dot, a long word or one of these. Every match,
# with its cue, must have one within REACH symbols of its start. `?` is any symbol, so `-??-` is in
# a MAC address; `ssw` is in password, `cret` in secret, and `akia` starts an AWS key.
ANCHORS = [b"=", b":", b"/", b"\\", b"-??-", b"user", b"ssw", b"key", b"akia", b"asia"]
ANCHORS += [b"(", b"_", b"<", b">", b"cret", b"oken", b" -", b"y '", b"-se"]
REACH = 48

if __name__ == "__main__":
    write_table("pii", RULES, ANCHORS, REACH)
