"""Patterns for PHONE, CREDIT_CARD and IBAN."""

from preprocessors.builtins.rules.patterns.common import (
    DIGITS_END,
    DIGITS_START,
    DOTTED_GROUPS,
    END,
    SPACED,
    START,
    Rule,
    any_of,
    cue,
    listed,
)

GAP = r"(?: [ +] | [ ]? [/–-] [ ]? )"  # a URL's query has + for a space
BRACKET_GAP = rf"(?: {GAP} | [ +]?\( | \)[ +-]? | \)[ ]?\( )"
EXTENSION = r"(?: [ ]? (?: x | ext\.? ) [ ]? \d{1,5} )"
PHONE_END = rf"{EXTENSION}? {DIGITS_END} (?![:-]\d) (?!%)"
# Where a number is long enough to be whole, this starts the next: 020 7946, 01 99, 202 555, (202)
NOT_ANOTHER = r"(?! [ ] (?: 0\d [ ]?\d | \d{3} [ ]\d | \( ) )"
# 081109 204106 is a log's date and time.
NOT_A_STAMP = r"""(?!
    \d\d (?: 0[1-9] | 1[0-2] ) [0-3]\d [ -] [0-2]\d [0-5]\d [0-5]\d
)"""

# +1 202 555 0142, +33.1.99.00.12.34, +44 (0)20 7946 0958, 0044 20 7946 0958
INTERNATIONAL = rf"""
    (?<![\d+]) (?:
        \+1 [ .-]? (?: \(\d{{3}}\) | \d{{3}} ) [ .-]? \d{{3}} [ .-]? \d{{4}}    # of known length
      | \+ [1-9]\d{{0,2}} (?: [ .]\d{{1,4}} ) (?: \.\d{{2,4}} ){{2,4}}
      | (?: \+ [1-9] | \(\+ [1-9]\d{{0,2}} \) ) (?:
            (?: {BRACKET_GAP}? \d ){{10}} (?: {NOT_ANOTHER} {BRACKET_GAP}? \d ){{0,6}}
          | (?: {BRACKET_GAP}? \d ){{6,9}}
        )
      | {DIGITS_START} (?<!\d[:,-]) {NOT_A_STAMP} (?: 00[ ]? [1-9] | \(00 [1-9]\d{{0,2}} \) )
        (?: {BRACKET_GAP}? \d ){{8,10}} (?: {NOT_ANOTHER} {BRACKET_GAP}? \d ){{0,3}}
    ) {PHONE_END}
"""
# 202-555-0142, 1.800.555.0199
NORTH_AMERICAN = rf"""
    {DIGITS_START} (?<!\d-) (?:
        (?: 1[ .-]? )? \d{{3}} [ ./–-] \d{{3}} [ .–-] \d{{4}}
      | (?<==) [2-9]\d\d \+ (?!\d00) [2-9]\d\d \+ \d{{4}}    # in a query, but not a sum
      | [2-9]\d\d - (?!\d\d00) \d{{4}}    # 555-0142, but not the range 500-1000
    ) {PHONE_END}
"""
# (202) 555-0142, (020) 7946 0958, (030) 12 34 56 78, and in Japan 03(1234)5678
AREA_IN_BRACKETS = rf"""
    (?: (?: {START} 1[ -]? )? \( (?: 0\d{{1,4}} | \d{{2,3}} ) \) [ +-]?
        \d{{3}} (?: [.-]\d{{4}} | (?: [ .+-]? \d ){{3,6}} )
      | \( 0\d{{1,4}} \) [ ]? \d\d? (?: [ .-]\d\d ){{2,3}}
      | {DIGITS_START} 0\d{{1,3}} \( \d{{2,4}} \) \d{{4}}
    ) {PHONE_END}
"""
# Most countries dial a 0 before the area code, and no amount starts with one.
TRUNK_PREFIX = rf"""
    {DIGITS_START} (?<!\d[:/-]) (?:
        0[1-9] (?: \.\d\d ){{4}}
      | 0[1-9]\d{{0,2}} [ /] \d{{2,3}} (?: \.\d\d ){{2}}
      | {NOT_A_STAMP}
        (?! \d\d [ /-] \d\d? [/-] \d\d (?: \d\d | [ ] ) )    # not a date and a number
        (?! \d{{3}} - \d\d - \d{{4}} )                         # nor a social security number
        0[1-9] (?: {GAP}? \d ){{6,8}} (?: {NOT_ANOTHER} {GAP}? \d )? \d
    ) {PHONE_END}
"""
# Any other run of digits is a number, unless the words before it say otherwise.
PHONE_CUE = cue("""
    phone telephone tel telefon téléphone tél mobile cell fax whatsapp sms
    call calling ring dial contact contacting reach reached
    my_number your_number his_number her_number our_number their_number
""")
ANY_LANGUAGE_PHONE_CUE = rf"""
    (?<![{SPACED}\d._@-]) {listed("phone_cues")} (?: [ ] (?: al | op | para ) )? [ .:]{{0,3}}
  | (?: 电话 | 電話 | 手机 ) :? [ ]?
"""
WHATSAPP_LINK = r"(?<=a\.) me/"  # wa.me/442079460958
DOTTED_PHONE = rf"{DOTTED_GROUPS} | \d{{2,4}} [ -] \d{{2,3}} (?: \.\d\d ){{2,3}}"
ANY_PHONE = rf"(?: \d (?: [ +-]? \d ){{6,14}} | {DOTTED_PHONE} ) {PHONE_END}"
PHONE_IN_PATH = rf"(?<=\d/) 0[1-9]\d{{8,10}} {PHONE_END}"  # /v1/07700900123
MENTIONED_PHONE = rf"(?<=@) (?<!\w@) \d{{10,15}} {PHONE_END}"  # as chat apps write it

# One number in ten passes the checksum, so without a cue it must also look like a major issuer's.
ISSUED_CARD = rf"""
    {DIGITS_START} (?<!\d-) (?:
        (?: [3-6]\d | 2[2-7] ) \d\d
        (?: \d{{12}} | (?: [ ]\d{{4}} ){{3}} | (?: -\d{{4}} ){{3}} | (?: [.+]\d{{4}} ){{3}} )
      | 3[046-8] \d\d (?: \d{{10,11}} | [ .+-]\d{{6}} [ .+-]\d{{4,5}} )    # Amex and Diners
      | 4\d{{12}} | [46]\d{{18}}
    ) {DIGITS_END} (?!-\d)
"""
CARD_CUE = cue("card creditcard cc pan visa mastercard maestro amex karte kreditkarte carte")
ANY_CARD = rf"""
    \d{{4}} (?: [ -]? \d{{4}} ){{2}} (?: [ -]? \d{{1,4}} (?: [ -]? \d{{3}} )? )?  # 12 to 19 digits
    {DIGITS_END}
"""

# Knowing the length keeps the next word out of a spaced IBAN.
IBAN_COUNTRIES_BY_LENGTH = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
IBAN_FORMS = "|".join(
    rf"{any_of(countries)} \d\d (?: [ +-]? [a-z0-9] ){{{length - 4}}}"
    for length, countries in IBAN_COUNTRIES_BY_LENGTH.items()
)
IBAN = rf"{START} (?: {IBAN_FORMS} ) {END}"

# What logs put before a 64-bit id, which could pass for a card number.
ID_PREFIX = rf"{START} {any_of('block msg message job task trace span')} _-?"

ACCOUNT_RULES = [
    Rule(None, rf"\d{{17,19}} {DIGITS_END}", cue=rf"{START} blk_-?"),
    Rule(None, rf"\d{{19}} {DIGITS_END}", cue=ID_PREFIX),
    Rule("IBAN", IBAN, checksum="mod 97"),
    Rule("CREDIT_CARD", ISSUED_CARD, checksum="Luhn"),
    Rule("CREDIT_CARD", ANY_CARD, cue=CARD_CUE, checksum="Luhn"),
    Rule("NUMBER", rf"\d{{10}} {DIGITS_END}", cue=cue("isbn")),  # often starts with a 0
    Rule("PHONE", INTERNATIONAL),
    Rule("PHONE", NORTH_AMERICAN),
    Rule("PHONE", AREA_IN_BRACKETS),
    Rule("PHONE", TRUNK_PREFIX),
    Rule("PHONE", PHONE_IN_PATH),
    Rule("PHONE", MENTIONED_PHONE),
    Rule("PHONE", ANY_PHONE, cue=f"{PHONE_CUE} | {ANY_LANGUAGE_PHONE_CUE} | {WHATSAPP_LINK}"),
]
