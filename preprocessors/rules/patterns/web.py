"""URL, EMAIL, IP, MENTION and HASHTAG."""

from preprocessors.rules.alphabet import INVISIBLE, JOINER, LETTER
from preprocessors.rules.patterns.common import (
    AFTER_ESCAPE,
    ALNUM,
    DIGITS_END,
    DIGITS_START,
    END,
    LATIN,
    SPACED,
    START,
    UNSPACED,
    WORD,
    Rule,
    any_of,
    cue,
)

OCTET = r"(?: 25[0-5] | 2[0-4]\d | [01]?\d?\d )"
IPV4 = rf"{OCTET} (?: \.{OCTET} ){{3}}"
HEXTET = r"[0-9a-f]{1,4}"
IPV6 = rf"""(?:
    ::(?: ffff: )? {IPV4}
  | {HEXTET} (?: :{HEXTET} ){{7}}
  | (?: {HEXTET}: ){{1,6}} : (?: {HEXTET} (?: :{HEXTET} ){{0,5}} )?    # zeros left out
  | : (?: :{HEXTET} ){{1,6}}
)"""
# As tcpdump writes it. The address takes it along, as no lookahead reaches far enough to tell
# 192.0.2.1.443 from the version 1.2.3.4.5.
DOTTED_PORT = r"(?: \.[1-9]\d{1,4} )"
IPV4_ADDRESS = rf"(?: (?!0) {IPV4} {DOTTED_PORT} | {IPV4} ) {DIGITS_END}"
# Not the tail of a longer run of colons, the slice in a[1::2] or the option -d::300.
IPV6_ADDRESS = rf"""
    (?: {START} | {AFTER_ESCAPE} ) (?<![0-9a-f:]:) (?<!\w\[) (?<![ ]-)
    {IPV6} {DOTTED_PORT}? {DIGITS_END} (?!:[0-9a-f:])
"""

NAME = rf"[\d{SPACED}]+ (?: -+ [\d{SPACED}]+ )*"  # one part of a host name
MACHINE = rf"{NAME} (?: _+ {NAME} )*"
ENDING = rf"(?: xn--[a-z0-9]+ | [a-z]{{2,}} | {LETTER}{{2,}} )"
HOST = rf"(?: {MACHINE} \. )* {NAME} \. {ENDING}"
PORT = r"(?: :\d{1,5} )"

# A path ends before closing punctuation or an unmatched bracket.
PATH_LAST = rf"[\d{SPACED}_/=\#+&%~$-]"
PATH_INNER = rf"[\d{SPACED}_/=\#+&%~$.,;:!?@*'|^–-]"
JSON_INNER = rf'(?: {PATH_INNER} | ["\\{UNSPACED}] )'
UNSPACED_WORD = rf"[{UNSPACED}] [\d{UNSPACED}{JOINER}]*"
PATH_GROUP = rf"""(?:
    \( {PATH_INNER}* \)
  | \[ {JSON_INNER}* \]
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
        (?: {HOST} | {IPV4} | \[ [0-9a-f:.]+ \] | localhost ) {END} {PORT}? {PATH}?
      | {MACHINE} (?![{WORD}{LETTER}]) (?![.-][{WORD}{UNSPACED}]) {PORT}? {PATH}?
      | {NAME} \. [{UNSPACED}]+ {PATH}
    )
"""
SCHEME_WORD = r"[a-z]+ (?: \d [a-z]* )?"  # more digits would cost thousands of states
SCHEME = rf"""
    {START} (?! [a-z0-9-]* https?: )    # a word that runs into a web address is no scheme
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
HIDDEN = rf"[{INVISIBLE}{JOINER}]"
MAIL_JOINT = rf"(?: \.\.? | ' | %(?!40) | [{INVISIBLE}-]+ )"
MAILBOX = rf"""(?<!{MAIL_LETTER}) (?:
    {MAIL_LETTER}+ (?: {MAIL_JOINT} {MAIL_LETTER}+ )*
    (?: \+ (?: {MAIL_LETTER} | [.+=-] )* | \. | -* )    # = only in a tag: in to=ana it ends a key
  | (?<![{UNSPACED}]) [{UNSPACED}]+ (?: [._] [{UNSPACED}]+ )*
)"""
EMAIL = rf"{MAILBOX} {HIDDEN}* (?: @ | %40 ) {HIDDEN}* {HOST}"

# Digits alone are a phone number, an IP address or a price.
HANDLE = rf"@ \d* [{LATIN}_] [{WORD}]* (?: [.-] (?!https?:) [{WORD}]+ )* (?![{WORD}@])"

TAG_LETTER = rf"[{SPACED}{UNSPACED}]"
HASHTAG = rf"""
    (?<![\d{SPACED}_&])    # not C#, page#top or &#x41;
    \# [\d_]* {TAG_LETTER} (?: {TAG_LETTER} | [\d_{JOINER}] )*
"""

RULES = [
    Rule("EMAIL", EMAIL),
    Rule("URL", WEB_URL),
    Rule("URL", OTHER_URL),
    Rule(None, CODE_NAME),
    Rule("URL", BARE_URL),
    Rule("URL", SHORT_LINK),
    Rule(None, rf"{START} [a-f]{{0,4}} :: [a-f]{{0,4}} {END}"),  # Face::add is code
    Rule(None, IPV4_ADDRESS, cue=cue("version kernel")),
    Rule("IP", rf"{DIGITS_START} {IPV4_ADDRESS}"),
    Rule("IP", IPV6_ADDRESS),
    Rule("MENTION", rf"(?<![{WORD}!@\#$%&*]) {HANDLE}"),
    Rule("MENTION", HANDLE, cue=rf"{START} rt"),  # a retweet: RT@ana
    Rule("HASHTAG", HASHTAG),
]
