"""URL, EMAIL, IP, MENTION and HASHTAG."""

from preprocessors.rules.alphabet import JOINER, LETTER
from preprocessors.rules.patterns.common import (
    ALNUM,
    DIGITS_END,
    DIGITS_START,
    END,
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

NAME = rf"[\d{SPACED}]+ (?: -+ [\d{SPACED}]+ )*"  # one part of a host name
HOST = rf"""
    (?: {NAME} (?: _+ {NAME} )* \. )* {NAME} \.
    (?: xn--[a-z0-9]+ | [a-z]{{2,}} | {LETTER}{{2,}} )
"""
PORT = r"(?: :\d{1,5} )"

# A path ends before closing punctuation, an unmatched bracket, or a script without spaces.
PATH_LAST = rf"[\d{SPACED}_/=\#+&%~$-]"
PATH_INNER = rf"[\d{SPACED}_/=\#+&%~$.,;:!?@*'|–-]"
BRACKETED = rf"(?: \( {PATH_INNER}* \) | \[ {PATH_INNER}* \] )"
PATH_REST = rf"(?: {PATH_INNER} | {BRACKETED} )* (?: {PATH_LAST} | {BRACKETED} )"
PATH = rf"(?: [/?\#] {PATH_REST} | / )"

OTHER_SCHEME = any_of("ftps? sftp ssh git svn irc smb rsync wss? s3 postgres(?:ql)? mysql redis")
SCHEME = rf"(?: https? | {START} {OTHER_SCHEME} )://"
FULL_URL = rf"""
    https?://t\.co/[a-z0-9]+ (?: \? {PATH_REST} )?    # tweets run text on after their short links
  | {SCHEME} (?: [\w.%+:~-]+ @ )? (?:
        (?: {HOST} | {IPV4} | \[ [0-9a-f:.]+ \] | localhost ) {END} {PORT}? {PATH}?
      | {NAME} (?: {PORT} {PATH}? | / {PATH_REST} )    # a machine on the local network
      | {NAME} \. [{UNSPACED}]+ {PATH}
    )
"""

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
          | (?-i: {OTHER_DOMAIN} )
        )
    )
    (?![{WORD}@]) (?![.-][{ALNUM}]) {PORT}? {PATH}?
"""
# A path makes more endings credible.
AMBIGUOUS_DOMAIN = any_of("ai am app at be cc dev gd gl im in is it me ms no pl pt st to us")
SHORT_LINK = rf"""
    (?<![{WORD}@$/]) (?<![{WORD}][.-]) (?: {NAME} \. )+
    (?-i: {AMBIGUOUS_DOMAIN} ) / {PATH_REST}
"""

MAILBOX = rf"[\d{SPACED}_]+ (?: (?: [.'] | [+%=-]+ ) [\d{SPACED}_]+ )* [+-]*"
EMAIL = rf"(?<![\d{SPACED}_]) {MAILBOX} @ {HOST}"

HANDLE = rf"@ [{WORD}]+ (?![{WORD}@])"

TAG_LETTER = rf"[{SPACED}{UNSPACED}]"
HASHTAG = rf"""
    (?<![\d{SPACED}_&])    # not C#, page#top or &#x41;
    \# [\d_]* {TAG_LETTER} (?: {TAG_LETTER} | [\d_{JOINER}] )*
"""

RULES = [
    Rule("EMAIL", EMAIL),
    Rule("URL", FULL_URL),
    Rule("URL", BARE_URL),
    Rule("URL", SHORT_LINK),
    Rule(None, rf"{START} [a-f]{{0,4}} :: [a-f]{{0,4}} {END}"),  # Face::add is code
    Rule(None, rf"{IPV4} {DIGITS_END}", cue=cue("version kernel")),
    Rule("IP", rf"{DIGITS_START} {IPV4} {DIGITS_END}"),
    # Not the tail of a longer run of colons, the slice in a[1::2] or the option -d::300.
    Rule("IP", rf"{START} (?<![0-9a-f:]:) (?<!\w\[) (?<![ ]-) {IPV6} {DIGITS_END} (?!:[0-9a-f:])"),
    Rule("MENTION", rf"(?<![{WORD}!@\#$%&*]) {HANDLE}"),
    Rule("MENTION", HANDLE, cue=rf"{START} rt"),  # a retweet: RT@ana
    Rule("HASHTAG", HASHTAG),
]
