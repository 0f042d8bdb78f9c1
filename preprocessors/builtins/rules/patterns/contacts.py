"""Patterns for URL, EMAIL, IP, MENTION and HASHTAG, and for PHONE, CREDIT_CARD and IBAN."""

from preprocessors.builtins.rules.patterns.common import (
    AFTER_COLOUR,
    ALNUM,
    DIGITS_END,
    DIGITS_START,
    DOTTED_GROUPS,
    END,
    LATIN,
    SPACED,
    START,
    UNSPACED,
    WORD,
    Rule,
    any_of,
    cue,
    listed,
)
from preprocessors.helpers.alphabet import JOINER, LETTER

# URL, EMAIL, IP, MENTION and HASHTAG

OCTET = r"(?: 25[0-5] | 2[0-4]\d | [01]?\d?\d )"
IPV4 = rf"{OCTET} (?: \.{OCTET} ){{3}}"
HEXTET = r"[0-9a-f]{1,4}"
# The counts leave room for one group too many, as the 12 of 12:2001:db8::1 looks like a group.
IPV6 = rf"""(?:
    (?: {HEXTET}: ){{6,7}} {IPV4}
  | {HEXTET} (?: :{HEXTET} ){{7}} (?: : \d{{0,3}} [a-f] [0-9a-f]{{0,3}} )?    # but no port
  | (?: {HEXTET}: ){{1,8}} : (?: (?: {HEXTET}: ){{0,6}} (?: {IPV4} | {HEXTET} ) )?
  | :: (?: {HEXTET}: ){{0,6}} (?: {IPV4} | {HEXTET} )
)"""
# As tcpdump writes it. The address takes it along, as no lookahead reaches far enough to tell
# 192.0.2.1.443 from the version 1.2.3.4.5.
DOTTED_PORT = r"(?: \.[1-9]\d{1,4} )"
IPV4_ADDRESS = rf"(?: (?!0) {IPV4} {DOTTED_PORT} | {IPV4} ) {DIGITS_END}"
IPV6_ADDRESS = rf"""
    (?: {START} | {AFTER_COLOUR} )
    (?: (?<![\w\])]\[) | (?! \d{{0,3}} :: \d{{0,3}} \] ) )    # not the slice in a[1::2]
    (?: (?<! [ ]- | :: ) | (?! \w:: ) )                  # nor -d::300, or the tail of a::1::2
    (?! \d::[:-] )                                       # nor 1::-1, or a line of /etc/shadow
    {IPV6} {DOTTED_PORT}? {DIGITS_END} (?!::)
"""

NAME = rf"[\d{SPACED}]+ (?: -+ [\d{SPACED}]+ )*"  # one part of a host name
MACHINE = rf"{NAME} (?: _+ {NAME} )*"
ENDING = rf"(?: xn--[a-z0-9]+ | [a-z]{{2,}} | [{LETTER}]{{2,}} )"
HOST = rf"(?: {MACHINE} \. )* {NAME} \. {ENDING}"
PORT = r"(?: :\d{1,5} )"

# A path ends before closing punctuation, an unmatched bracket or the --> of a comment.
PATH_LAST = rf"(?: (?!-->) [\d{SPACED}_/=\#+&%$-] )"
PATH_INNER = rf"(?: (?!-->) [\d{SPACED}_/=\#+&%~$.,;:!?@*'|^–-] )"
JSON_INNER = rf'(?: {PATH_INNER} | ["\\{UNSPACED}] )'
UNSPACED_WORD = rf"[{UNSPACED}] [\d{UNSPACED}{JOINER}]*"
PATH_GROUP = rf"""(?:
    \( {PATH_INNER}* \)
  | \[ (?! /[a-z]+\] ) {JSON_INNER}* \]    # not the [/url] of BBCode
  | \{{ (?: {JSON_INNER} | [\[\]] | \{{ {JSON_INNER}* \}} )* \}}
  | (?<==) " [\d{SPACED}] {PATH_INNER}* "
    # A script without spaces may start a part of the path. Elsewhere it is the text going on.
  | (?<=[/=\#_+]) {UNSPACED_WORD}
  | (?<=_) \( {UNSPACED_WORD} \)
)"""
PATH_REST = rf"(?: {PATH_GROUP} | {PATH_INNER} )* (?: {PATH_GROUP} | {PATH_LAST} )"
PATH = rf"(?: [/?\#] {PATH_REST} | / )"

LOGIN = rf"""(?: [\d{SPACED}_.%+~@-]* (?: : [^\s/"<>{UNSPACED}]* )? @ )"""
# The host has an ending, or is a machine on the local network.
WEB_URL = rf"""
    https?://t\.co/[a-z0-9]+ (?: \? {PATH_REST} )?    # tweets run text on after their short links
  | https?:// {LOGIN}? (?:
        (?: {HOST} | {IPV4} | \[ [0-9a-f:.]+ (?: %\w+ )? \] | localhost ) {END} {PORT}? {PATH}?
      | {MACHINE} (?![{WORD}{LETTER}]) (?![.-][{WORD}{UNSPACED}]) {PORT}? {PATH}?
      | {NAME} \. [{UNSPACED}]+ {PATH}
    )
"""
SCHEME_WORD = r"[a-z]+ (?: \d [a-z]* )?"  # more digits would cost thousands of states
SCHEME = rf"""
    {START} (?! [a-z0-9-]* https?: )    # a word that runs into a web address is not a scheme
    {SCHEME_WORD} (?: [+-] {SCHEME_WORD} )*
"""
# Other schemes put all sorts of things after the slashes: no host, several, or ;password=x.
OTHER_URL = rf"(?: {SCHEME} | (?<=\d) ) :// {LOGIN}? {PATH_REST}"

# Without a scheme, only the ending tells example.de from build.py or "done.it works". So these
# lists leave out top-level domains that are also common words or file extensions.
GENERIC_DOMAIN = any_of("com org net edu gov")
OTHER_DOMAIN = any_of("""
    info biz mil io co tv fm ly gg eu xyz aero asia mobi museum travel academy
    ae ar au bg br ca ch cl cn cz de dk ee es fi fr gr hk hr hu ie il ir jp ke kr kz lt lu lv
    mx ng nl nz ph pk ro ru se sg si sk th tr tw ua uk vn za
""")
BARE_URL = rf"""
    (?<![{WORD}{LETTER}@$]) (?<![{WORD}][.-])
    (?:
        www\d?\. {HOST}
      | (?: {NAME} \. )+ (?:
            (?: {GENERIC_DOMAIN} | co | ac ) \. (?-i: [a-z]{{2}} )
          | {GENERIC_DOMAIN}
          | (?-i: {OTHER_DOMAIN} ) (?!\()    # not the call self.log.info(
        )
    )
    (?![{WORD}@]) (?![.-][{ALNUM}]) {PORT}? {PATH}?
"""
CODE_NAME = rf"""
    {START} (?: (?: java | scala | system ) \. (?: io | net ) | (?: log | logger ) \.info ) {END}
"""
# A path makes more endings credible.
AMBIGUOUS_DOMAIN = any_of("ai am app at be cc dev gd gl im in is it me ms no pl pt st to us")
SHORT_LINK = rf"""
    (?<![{WORD}@$/]) (?<![{WORD}][.-]) (?: {NAME} \. )+
    (?-i: {AMBIGUOUS_DOMAIN} ) / {PATH_REST}
"""

MAIL_LETTER = rf"[\d{SPACED}_]"
MAIL_JOINT = r"(?: \.\.? | ['%] | -+ )"
MAILBOX = rf"""(?<!{MAIL_LETTER}) (?:
    {MAIL_LETTER}+ (?: {MAIL_JOINT} {MAIL_LETTER}+ )*
    (?: \+ (?: {MAIL_LETTER} | [.+=-] )* | \. | -* )    # = only in a tag: in to=ana it ends a key
  | (?<![{UNSPACED}]) [{UNSPACED}]+ (?: [._] [{UNSPACED}]+ )*
)"""
# None of these is a top-level domain, so logo@2x.png is not an address.
FILE_EXTENSION = any_of(r"""
    png apng jpe?g gif webp avif hei[cf] svgz? bmp ico icns tiff? psd eps pdf jxl tga dds ktx
    mp\d m\d[av] webm avi mkv ogg wav woff ttf otf eot s?css m?js json html? xml txt wasm min
    tgz tar gz bz\d xz zst rar jar whl gem deb rpm dmg exe
""")
# What only starts like an extension, as .gift does. The exceptions are extensions in turn.
LONGER_ENDING = rf"(?! avif | svgz | tiff | json | html ) {FILE_EXTENSION} [a-z]+"
MAIL_HOST = rf"""
    (?: {MACHINE} \. )* {NAME} \. (?: (?! {FILE_EXTENSION} ) {ENDING} | {LONGER_ENDING} )
"""
EMAIL = rf"{MAILBOX} {JOINER}* @ {JOINER}* {MAIL_HOST}"
# These two extensions are domains too, so it takes a version or a scale to tell: a@1.2.3.zip
VERSIONED_FILE = rf"""
    {MAILBOX} @ (?: \d+\.\d+\.\d+ (?: -[a-z]+ )? | \d (?: \.\d+ )? x ) \. (?: zip | mov )
"""

# Digits alone are a phone number, an IP address or a price.
HANDLE = rf"@ \d* [{LATIN}_] [{WORD}]* (?: [.-] (?!https?:) [{WORD}]+ )* (?![{WORD}@])"

TAG_LETTER = rf"[{SPACED}{UNSPACED}]"
HASHTAG = rf"""
    (?<![\d{SPACED}_&])    # not C#, page#top or &#x41
    \# [\d_]* {TAG_LETTER} (?: {TAG_LETTER} | [\d_{JOINER}] )*
"""

EMAIL_RULES = [Rule(None, VERSIONED_FILE), Rule("EMAIL", EMAIL)]
IP_RULES = [
    Rule(None, rf"{START} [a-f]{{0,4}} :: [a-f]{{0,4}} {END}"),  # Face::add is code
    Rule(None, IPV4_ADDRESS, cue=cue("version kernel chrome edg opr")),
    Rule("IP", rf"{DIGITS_START} {IPV4_ADDRESS}"),
    Rule("IP", IPV6_ADDRESS),
]
WEB_RULES = [
    *EMAIL_RULES,
    Rule("URL", WEB_URL),
    Rule("URL", OTHER_URL),
    Rule(None, CODE_NAME),
    Rule("URL", BARE_URL),
    Rule("URL", SHORT_LINK),
    *IP_RULES,
    Rule("MENTION", rf"(?<![{WORD}!@\#$%&*]) {HANDLE}"),
    Rule("MENTION", HANDLE, cue=rf"{START} rt"),  # a retweet: RT@ana
    Rule("HASHTAG", HASHTAG),
]

# PHONE, CREDIT_CARD and IBAN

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
PHONE_RULES = [
    Rule("PHONE", form) for form in (INTERNATIONAL, NORTH_AMERICAN, AREA_IN_BRACKETS, TRUNK_PREFIX)
]
# Any other run of digits is a number, unless the words before it say otherwise.
PHONE_CUE = cue("""
    phone telephone tel telefon téléphone tél mobile cell fax whatsapp sms
    call calling ring dial contact contacting reach reached
    my_number your_number his_number her_number our_number their_number
""")
ANY_LANGUAGE_PHONE_CUE = rf"""
    (?<![{SPACED}\d._@-]) {listed("phone_cues")} (?: [ ] (?: al | op | para ) )? [ .:]{{0,3}}
  | (?: 电话 | 電話 | 手机 ) [{UNSPACED}]{{0,3}} :? [ ]?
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
    *PHONE_RULES,
    Rule("PHONE", PHONE_IN_PATH),
    Rule("PHONE", MENTIONED_PHONE),
    Rule("PHONE", ANY_PHONE, cue=f"{PHONE_CUE} | {ANY_LANGUAGE_PHONE_CUE} | {WHATSAPP_LINK}"),
]
