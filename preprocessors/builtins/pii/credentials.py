"""Patterns for SECRET and USER, and for the code that stands where they might.

A *strong* name, such as DB_PASSWORD, makes any literal a secret. After a *weak* one, such as
`token`, the value must look random too. A value without quotes may be code instead.

A rule without a label, and each pattern named NO_..., is a look-alike: what it matches stays. It
also shields whatever starts inside it, so none here reaches past names and punctuation.

A lookbehind sees two characters, and a cue that starts inside a word costs fewer states. That is
why some words are cut in two, as in `(?<=se) cret`.
"""

from preprocessors.builtins.pii import words
from preprocessors.builtins.rules.patterns.common import (
    END,
    SPACED,
    START,
    UNSPACED,
    Cue,
    Rule,
    any_of,
)
from preprocessors.builtins.rules.patterns.contacts import MAILBOX

# Secrets that are known by their form

TOKEN_PREFIX = r"""(?-i:
    gh[pousr]_ | github_pat_ | npm_ | pypi- | dckr_[op]at_ | GR1348941 | sbp_ | sb_secret_ | ntn_
  | gl (?: pat | dt | rtr? | ptt | cbt | oas | agent | ft | imt | soat | ffct | wt ) - | gl(?:sa|c)_
  | [sr]k_ (?: live | test ) _ | whsec_ | sq0 (?: atp | csp ) - | shp (?: at | ca | pa | ss ) _
  | sk- (?: proj | ant | or | svcacct | admin ) - | hf_ | gsk_ | xai- | pplx- | r8_ | SG\. | ATATT
  | (?: xoxe\. )? (?: xox[a-z] | xapp ) - | AIza | GOCSPX- | ya29\. | 1//0 | hv[sbr]\. | lin_api_
  | do[opr]_v1_ | tskey- | sntry[su]_ | AGE-SECRET-KEY- | eyJ
)"""
TOKEN_START = (
    rf"{START} (?: (?: {TOKEN_PREFIX} | sk- | key- | dapi | (?-i: A[KS]IA ) ) [\w-]+ | \$ \w+ \$ )"
)
TOKEN = rf"""(?:
    (?-i: xoxd- ) [\w+/%=-]{{20,}}                         # Slack's cookie, in Base64
  | (?! (?: npm | hf | pypi | xai ) [_-] [a-z]{{1,12}} [_-] )    # not npm_config_user_agent
    {TOKEN_PREFIX} [\w-]{{20,}} (?: \.[\w+/-]+ )* =* | eyJ [\w-]+ (?: \.[\w-]{{10,}} ){{2}}
  | (?: sk- | key- | dapi ) [a-z0-9]{{32,}}                # OpenAI, Mailgun, Databricks
  | (?-i: A[KS]IA [A-Z0-9]{{16}} ) {END}                   # AWS
  | \$ (?: [156y] | 2[abxy] | apr1 | argon2i?d? ) \$ [\w./$=,+]{{22,}} (?<!,)    # a password's hash
)"""
AZURE_SECRET = r"(?-i:Q) ~ [\w~.-]{31,}"

# A key in Base64 has both cases and a digit, unlike a hash, a word or most paths.
BASE64 = r"[a-zA-Z0-9+/]"
MIXED_CASE = r"(?-i: (?! [^A-Z]{20} | [^a-z]{20} | /[a-zA-Z][a-z]{2,4}/ | 0x[0-9A-F]{8} ) )"
BASE64_KEY = rf"(?<![\w+/.:\#-]) {MIXED_CASE} {BASE64}{{40,}} =* (?![\w+/-]) (?!\.\w)"
LAST_KEY_LINE = rf"""
    (?<!.) (?: {MIXED_CASE} {BASE64}{{20,}} | {BASE64}{{2,}} == | {BASE64}{{3,}} = ) (?![^\r])
"""
CLASS_NAME = r"(?-i: [A-Z] [a-z]{5,} [A-Z] [a-zA-Z\d]* [a-z]{4} ) (?![\w+/=])"
MIXED_KEYS = [
    Rule(None, CLASS_NAME),
    Rule("SECRET", BASE64_KEY),
    Rule("SECRET", LAST_KEY_LINE),
    Rule("SECRET", rf"[\w~.-]{{3}} \d {AZURE_SECRET}"),
]
KEY_HEADER = r"(?-i: PRIVATE[ ]KEY (?: [ ]BLOCK )? ) ----- \s*"
KEY_BODY = rf"{BASE64}{{16}} (?: \s* [a-z0-9+/=] )*"

# Code, and other text that stands in for a value

LETTERS = r"(?-i: [a-z]* (?: [A-Z] [A-Z\d]* [a-z]{2,} )+ [A-Z]* | [a-z]+ | [A-Z]+ )"
"""A word in any style. Random letters hardly ever have only such long runs of small ones."""
NOTHING = any_of("null none nil undefined true false yes no")
CODE_WORD = any_of("""
    required optional str string bytes int bool boolean
    number any object dict await new not lambda if value val arg text data input name user username
    login uid pass passwd password pwd pw passphrase secret token key apikey auth credentials?
    continue return raise break the an your this is must should expected invalid missing please
""")
JOINT = r"(?: \d{0,5} [._]+ | :: | -> | \d\d | \d{1,5} (?-i: (?=[A-Z][a-z][a-z]) ) )"
CALL = rf"(?: _* {LETTERS} (?: {JOINT} {LETTERS} )* \d{{0,3}} [(\[] )"
CLOSED = r"(?: [,;:)}\]] | (?![^\s`]) )"
VARIABLE = rf"(?: _* {LETTERS} (?: (?: \d{{0,5}} \. | \d? _+ | \._ ) {LETTERS} )+ | _+ {LETTERS} )"
CLASS = r"(?-i: [A-Z] [A-Z\d]* [a-z]* (?: [A-Z] [a-z]{2,} )+ )"
STAND_IN = r"""(?:
    < [a-z_ /|-]+ > | < [a-z_]+ _ [\da-f]+ > | \[ [a-z]+ \] | [$\#%]? \{+ [a-z_ .|]* \}+ | [$%] [({]
  | \$ (?-i: [A-Z_]+ | [a-z_]+ ) (?![\w@$!%\#&*]) | %[sv] (?!\w) | [!-/:-@\[{|]+ (?![^\s"'])
)"""
# It starts at the sign, before any value does, and so goes for every name.
ASSIGNED_CODE = rf"""[:=] >? [ ]* (?:
    [*&!-]? {CALL} | (?-i: [a-z]+ _ [a-z\d_]+ \( )
  | (?-i: [a-z_]+ (?: \.[a-z_]+ )* \. [A-Z]{{2}} | {CLASS} \. [A-Z]{{3}} )    # a constant
  | (?: self | this | os | process | args | var ) \.
  | [rbf]{{1,2}} ["'] ["'{{] | ["']? {STAND_IN}
  | [(\[{{] (?: (?![^\r]) | (?-i: (?=["'\]}})a-z_]) ) )
  | (?-i: (?: Get | Read | New ) - [A-Z] )                                  # PowerShell
  | (?-i: (?: Option | Secret | Vec | Promise | List ) < ) | {CLASS} (?: [,)] | [ ] \| )    # a type
  | (?: {NOTHING} | (?-i: (?<![A-Z]=) ) {CODE_WORD}                         # but DB_PASS=secret
      | {CLASS} (?<=ey | tr | pe | es ) | _ [a-z]+                          # SecretStr, AnyKey
      | [a-z_.]+ [._] {any_of("user username name uid id login owner")}
    ) {CLOSED}
  | {LETTERS} (?: [ ] [=^] [ ] | (?<=ey | en ) , (?![^\r]) )                # authkey, mytoken
)"""
INDENTED = r"(?<!.) (?: [ ]{2} | \t ) [^=:]{0,42}"
"""An assignment after this is a program's, so even a plain word in it is a variable."""
# The name of a variable, a prompt, or a rule such as required|min:8
NAME_IN_QUOTES = r"""
    (?: (?-i: [A-Z]+ (?: _ [A-Z]+ )+ | Password : [ ]? ) | required (?: \| [a-z|:\d]+ )? ) (?=["'])
"""
PROMPT_IN_QUOTES = r"""(?: [a-z]+ [ ] )* password (?=["'])"""

# Secrets that are known by their name

QUOTE = r"""(?: \\{0,3} ["'`] )"""  # JSON inside JSON has backslashes
EQUALS = r"(?: [ \t]{0,24} (?: => | <- | [:?]= | \|\|= | [=:] ) [ \t]* )"
ASSIGNED = rf"(?: {QUOTE}? \]? {EQUALS} )"
NAME_START = r"(?-i: (?<![a-z]) | (?![a-z]) )"  # also inside DB_PASSWORD and dbPassword

PASSWORD_WORD = any_of(words.PASSWORD_WORDS)
STRONG_WORD = rf"""(?:
    {NAME_START} (?<!no) (?:
        {PASSWORD_WORD} | {any_of(words.KEY_KINDS)} [_.-]? key
      | {any_of("api access auth bearer bot refresh")} [_.-]? token
    )
  | (?<=ss) word | (?<=\w[_.-]) (?: pass | pwd | pw | secret ) | (?<=db | re | ey ) pass
  | (?<=[;?&"$]) (?: pass | pwd | secret ) | {START} psk
  | {START} (?-i: SECRET | TOKEN | PASS | [Pp]wd )
  | (?-i: (?<=[a-z]) (?: Secret | Pass | Pwd ) | (?<=ER) PWD )
)"""
QUALIFIER = any_of("""
    prod production dev development test staging stage live local default base old new hash value
    admin root replica primary confirm confirmation \\d
""")
STRONG = rf"{STRONG_WORD} (?: [_.-]? {QUALIFIER} )?"
NO_SECRET_ENDING = any_of("""
    id file path dir ur[il] name type len exp ttl time max min count header field env pattern regex
""")
WEAK = rf"""(?:
    (?: {STRONG_WORD} | {NAME_START} (?: token | secret )
      | (?<=\w[_-]) key | (?-i: (?<=[a-z]) Key )
    )
    (?: (?: [_.-] | (?-i: (?=[A-Z]) ) ) (?! {NO_SECRET_ENDING} ) [a-z]+ )*
)"""

# As Python, Rust, Go, SQL, C and C# declare one.
TYPE = r"""(?:
    : [ ]? (?: & (?: 'static[ ] )? )? [\w.]* (?: [\[<] [\w\[\]<>,.| ]* [\]>] )? \??
    (?: [ ]\|[ ] \w+ )?
  | [ ] (?: as[ ] )? [a-z]+ (?: \(\d+\) )? (?=[ ]) | \[ \w* \] | [ ]\{ [a-z; ]* \}
)"""
# []byte(, String::from(, Field(default=
WRAPPER = rf"""(?:
    (?: new[ ] )? [\w.:\[\]]* {any_of("bytes? from of new some str string secret field decode")}
    \( (?: default= )?
)"""
LITERAL = rf"""(?: [bnru@]? (?: "\\" | {QUOTE} ) )"""
# What leads from a name to a value in quotes: an assignment, or an attribute.
TO_LITERAL = rf"""(?:
    (?: {TYPE} [ ]?=[ ]? | [ ]? ===? [ ]? | {ASSIGNED} ) {WRAPPER}?
  | {QUOTE}? (?: ,? [ ] | :? [ ]? \{{ [ ]? ) {QUOTE}? (?: value | default ) {ASSIGNED}
) {LITERAL}"""
FALLBACK = rf"""(?:
    {QUOTE}? [)\]]?
    (?: [ ] (?: \|\| | \?[?:] | or ) [ ] | \. (?: unwrap_or\w* | orelse ) \( [|_ ]* ) {LITERAL}
)"""
KEY_WORD = r"(?: password | passwd | secret | token | (?: api | secret | access ) [_.-]? key )"
ARGUMENT = rf"(?: {QUOTE}? , [ ]? {LITERAL} )"
SETTER = rf"(?: {START} (?: set | with ) | \. (?! get | read | load | fetch | ask | prompt ) )"
STRONG_LITERAL = rf"""
    {STRONG} {TO_LITERAL} | (?<=ER) (?-i:PWD) {ARGUMENT} | _pass {FALLBACK}
  | {NAME_START} (?! token [ ]+ ["'] ) {KEY_WORD}
    (?: {FALLBACK} | [ ]+ (?!`) {LITERAL} (?![,}}]) )
  | {START} (?: pass | pw | secret ) {TO_LITERAL}
  | (?-i: (?<=[Dd][ ]) BY ) [ ] ' | {START} identified [ ] by [ ] '
  | (?<=to) -securestring [ ] (?: -string[ ] )? {LITERAL}
"""
# setPassword(, getenv("API_KEY", and login("ana",
STRONG_CALL = rf"""
    {SETTER} [a-z_]* {KEY_WORD} \( {LITERAL}
  | (?<=\w) \( ["'] [\w.\#-]* {KEY_WORD} (?! _ {NO_SECRET_ENDING} ) \w* ["'] , [ ]? {LITERAL}
  | {NAME_START} (?: credentials? | auth (?: [ ]?=[ ]? )? | login )
    \( ["'] [\w.@-]+ ["'] , [ ]? {WRAPPER}? {LITERAL}
"""
# DB_PASSWORD=, --password= and ;Pwd= are no program's syntax, so their value is never a variable.
SETTING = rf"""
    {STRONG} (?-i: (?<=[A-Z][A-Z]) ) (?: = | :[ ] ) (?![ ])
  | (?<=[;?&-]) (?: password | pwd ) = (?![ ])
"""
STRONG_WITHOUT_QUOTES = rf"""
    {STRONG} {ASSIGNED} (?: base64: )?
  | (?<=-) password [ ] (?![-"'])
  | [ ] -{{1,2}} (?: passphrase | storepass | keypass ) [ ] (?![-"'])
  | (?<=[ ]) pass: (?![ ])
  | {START} (?-i:ENV) [ ] \w* {KEY_WORD} [ ]
"""
IN_MARKUP = rf"""{STRONG} (?: "? > (?: <!\[CDATA\[ )? | </key> [ ]? <string> ) (?! [ ,] )"""
PASSWORD_FLAG = rf"""{START} (?:
    (?: mysql [a-z]{{0,5}} | mariadb | 7z ) (?: [ ] [a-z_]{{1,8}} )? (?=[ ]-) .* [ ] (?-i:-p)
  | ldap [a-z]{{0,6}} (?=[ ]-) .* [ ] (?-i:-w) [ ] | smbclient (?=[ ][/-]) .* [ ] -u [ ] \w+ %
  | (?: sshpass | login | bcp | zip | mongo [a-z]{{0,7}} | sqlcmd ) (?=[ ]-) .* [ ]-p [ ]
  | redis-cli (?=[ ]-) .* [ ]-a [ ]
) {QUOTE}?"""

# The quote after a name may end the string that has it, as in prompt='Password: ', stream=None.
IN_QUOTES = r"""(?! [,;:)\]}] [ )] | [ ] [+%] [ ] | \.fo ) (?:
    (?<=\\") [^"]* [^"\\] | (?<=") (?: [^"\\] | \\. )+ | (?<=') [^']+ | (?<=`) [^`]+
)"""
# & and ; are part of a password, unless another setting follows them.
UNQUOTED = r"""
    [^\s&;"'`=] (?: (?!</) [^\s&;"] )* (?: [&;] [^\s&;"=]* (?![^\s&;"]) )* (?<![,;'`\\}])
"""
NO_LITERAL = Rule(None, f"{NAME_IN_QUOTES} | {STAND_IN}")
NO_SETTING = Rule(
    None,
    rf"(?: [a-z]{{1,2}} | \d ) {CLOSED} \)* | (?: {VARIABLE} | {LETTERS} ) [)}}]+ | {STAND_IN}",
)
NO_LISTED_VARIABLE = Rule(None, rf"{VARIABLE} [,:\]]")
# Without a comma or bracket after it, db_password is taken for a variable, and blue_whale is not.
SPEAKS_OF_SECRET = any_of("pass pw secret token key cred auth conf setting opt")
NO_VARIABLE = Rule(
    None,
    rf"""{VARIABLE} [;`] | (?:
        [a-z\d_.]* [_.] [a-z]* {SPEAKS_OF_SECRET} [a-z_.]* | {SPEAKS_OF_SECRET} [a-z]* [_.] [a-z_.]+
    ) (?!\S)""",
)
WEAK_CUE = rf"""
    {WEAK} (?: {TO_LITERAL} | {ASSIGNED} | "?> )
  | {NAME_START} {KEY_WORD} {ARGUMENT} | (?<=[_-]) {KEY_WORD} [ ] {QUOTE}?
"""
# The first string that is not a name or a path, later on a line that speaks of a secret. It starts
# inside the word, since of the cues that start at one place, only the longest counts.
LATER_LITERAL = r"""(?:
    (?<=a) ssw | (?<=se) cret | (?<=t) oken | (?<=[_pi]) key
  | (?: (?<=[ao]) (?: uth | nnect (?:ion)? ) | (?<=lo) gin | (?<=nt) ials? ) \(
  | (?: (?<=\.) sign | (?<=hm) ac | (?<=pd) o ) \(
) (?: [^"'] | (?<=\w) ["'] | ["'] [,)\]:; ] | ["'] (?-i: [A-Z_]+ | [A-Z]? [a-z_.:/=;@% -]* ) ["'] )*
(?<!\w) ["']
"""
SYMBOL = r"""[^\s"'`<>,;()\[{\\&]"""
# Eight symbols, with digits between letters or at the end, signs, or capitals at random.
RANDOM = rf"""(?-i:
    (?= {SYMBOL * 8} ) (?! [/.$%*-] | [a-z]{{2,6}}:/ ) {SYMBOL}*
    (?: \d [a-zA-SU-Z]+ \d | [a-zA-Z] \d\d+ (?![\w.-]) | \w [!@\#$^*?] | [a-z] [%_+] \d\d
      | [a-z] \d+ [a-z]{{2}} | [a-z] [A-Z]+ [a-z]? [A-Z] [a-z]? [A-Z\d]
    )
    (?: {SYMBOL} | & \d )* (?! {SYMBOL} )
)"""

# After a mere word, it takes a digit to tell a secret from the next word.
PASSWORD_IN_PROSE = rf"""
    {START} password [ ]for (?: [ ]the | [ ]my )? [ ][a-z]+ [ ]is[ ] {QUOTE}?
  | {START} {PASSWORD_WORD} (?: [ ] {any_of("is was to ist es est")} :? )? [ ] {QUOTE}?
  | {START} (?: (?: pass | pw | secret ) : | requirepass ) [ ] {QUOTE}?
"""
WITH_DIGIT = r"""[^\s\d"'(]{0,16} (?: \( \d{3} )? \d [^\s"']* (?<![.,])"""
TOO_SHORT = " | ".join(rf"\S{{{n}}} \d \S{{0,{4 - n}}} (?<![.,])" for n in range(5))
# It ends the clause, and does not end as expired, failing, incorrect or invalid do.
LAST_WORD = r"[a-z]{6,} (?<! ed | ng | ly | ct | id | le | re | en | et ) (?! [ ]?[\w'] )"

TOKEN_NAME = any_of(
    "csrftoken key auth credential sig signature j?session(?:id)? (?:php)?sessid sid"
)
TOKEN_CUE = rf"""
    {START} {TOKEN_NAME} {ASSIGNED} {QUOTE}?
  | {START} (?: bearer | token | api[ ]key ) [ ] (?: is[ ] )?
  | \.com/ (?: services | workflows | triggers ) / (?-i: (?=[TE][A-Z\d]) )    # Slack's webhooks
  | (?<=i/) webhooks/ | (?<=s/) catch/    # Discord's and Zapier's
"""
ANY_TOKEN = r"""
    (?-i: (?! [a-zA-Z/_][a-z_./-]{11} | [A-Z_]{12} | [A-Z][a-z]{7} | [a-z]{2,6}\d\.[a-z]{3} ) )
    (?: [\w+/.~-]{23,} | (?!\D{12}) [\w+/.~-]{11,} ) [\w+/~-] =*
"""
URL_LOGIN = r"""[^\s/:"<>]* : (?! \d{1,5}/ | \$?\{ | %s ) [^\s"<>]+ (?=@)"""
TOKEN_AS_LOGIN = r"[\w-]{20} [\w.-]* (?=@)"
LOGIN_NAME = r"[a-z] [\w.-]* (?=@)"
AUTHORIZATION = rf"""
    {START} authorization (?: {ASSIGNED} {QUOTE}? | {ARGUMENT} ) (?: basic | bearer | token ) [ ]
"""
PIN_CUE = (
    rf"{START} {any_of(words.PIN_WORDS)} (?: {ASSIGNED} {QUOTE}? | [ ]is[ ] | (?<=v[vc]) [ ] )"
)
CURL_USER = rf"(?<=[ ]-) (?: u | -user ) [ ] {QUOTE}?"
CHPASSWD = r"""echo [ ] ["']? [a-z]+ : (?![ /])"""
NAME = rf"(?: {VARIABLE} | {LETTERS} )"


def _secret(cue: str, value: str, *look_alikes: Rule) -> Cue:
    return Cue(cue, [*look_alikes, Rule("SECRET", value)])


# Of two matches or cues with the same start and length, the earlier one here wins.
SECRETS: list[Rule | Cue] = [
    Cue(TOKEN_START, [Rule("SECRET", TOKEN)], included=True),
    _secret(r"(?<=\d) : (?-i: (?=AA) )", r"[\w-]{35,}"),  # Telegram
    Rule(None, ASSIGNED_CODE),
    Rule(None, r": (?: param | type ) [ ] \w+ : [ ] [a-z]+ (?=[ ])"),  # a docstring
    Cue(rf"{INDENTED} [ ]=[ ]", [Rule(None, f"{NAME} {CLOSED}")]),
    Cue(rf"{INDENTED} (?: = | :[ ] )", [Rule(None, rf"{NAME} [,;] (?![^\r])")]),
    Rule("SECRET", rf"(?<=\d) {AZURE_SECRET}"),  # if it starts with a sign, only its rest
    Cue("://", [Rule("SECRET", rf"{URL_LOGIN} | {TOKEN_AS_LOGIN}"), Rule("USER", LOGIN_NAME)]),
    _secret(r"""["`] \w+ : (?!/)""", r"""[^\s"@]+ (?=@t)"""),  # Go's "ana:password@tcp(db)/"
    _secret(r"(?<=m/) webhookb2/", r"[\w@/-]+"),  # Teams
    _secret(KEY_HEADER, KEY_BODY),
    _secret(r"(?<=ss) phrase [ ]? [:=] [ ]?", r"(?-i: [a-z]+ (?: [ ][a-z]+ ){2,} ) (?![^\r])"),
    _secret(CHPASSWD, r"""[^\s"'$]+ (?: (?=["'][ ]) | (?=[ ]\|) )"""),
    _secret(rf"\$\{{ [\w.]* {KEY_WORD} \w* : [-=]?", r"[^\s{}$?] [^\s}]* (?=\})"),  # a default
    _secret(STRONG_LITERAL, IN_QUOTES, NO_LITERAL),
    _secret(STRONG_CALL, IN_QUOTES, NO_LITERAL, Rule(None, PROMPT_IN_QUOTES)),
    _secret(SETTING, UNQUOTED, NO_SETTING, NO_LISTED_VARIABLE),
    _secret(STRONG_WITHOUT_QUOTES, UNQUOTED, NO_SETTING, NO_LISTED_VARIABLE, NO_VARIABLE),
    _secret(IN_MARKUP, r"[^<\s] [^<\]]* (?: (?=</) | (?=\]\]) )", NO_LITERAL),
    _secret(PASSWORD_FLAG, f"{IN_QUOTES} | (?!-) {UNQUOTED}", Rule(None, STAND_IN)),
    _secret(f"{WEAK_CUE} | {LATER_LITERAL}", RANDOM),
    _secret(PASSWORD_IN_PROSE, WITH_DIGIT, Rule(None, TOO_SHORT)),
    _secret(rf"{START} my [ ]password [ ]is [ ]", LAST_WORD),
    _secret(TOKEN_CUE, ANY_TOKEN),
    _secret(AUTHORIZATION, r"[\w+/.~=-]{8,}"),
    _secret(CURL_USER, r"""[a-z][\w.@-]{0,30} : (?!\$) [^\s"']*"""),
    _secret(PIN_CUE, rf"\d{{3,}} {END}"),
]

# USER

NAME_LETTER = rf"[\d_{SPACED}{UNSPACED}]"
# ana.lee, CORP\ana, but not the next key of "user= host=a"
USER_NAME = rf"""
    {NAME_LETTER}+ (?: (?: [.@-] | \\{{1,2}} ) {NAME_LETTER}+ )* (?! {NAME_LETTER} | = )
"""
NO_USER = Rule(None, any_of(r"null none true false unknown user username public shared \d{1,4}"))
BEFORE_USER = any_of("""
    invalid illegal authenticating disconnected_from opened_for closed_for failed_for
""")
USER_KEY = rf"""(?:
    {NAME_START} r?user (?: [ _-]? (?: name | id ) )?
  | {START} (?: uid | {any_of(words.USER_WORDS)} )
)"""
USER_CUE = rf"""
    {USER_KEY} (?: : [ ] [\w\[\]]+ [ ]=[ ] (?=["']) | {ASSIGNED} ) {QUOTE}?
  | {START} (?:
        (?: accepted | failed | \[sudo\] ) [ ] (?: password | publickey | keyboard-interactive/pam )
        [ ]for[ ] (?: invalid[ ]user[ ] )?
      | {BEFORE_USER} [ ]user[ ] {QUOTE}?
      | user (?: name )? [ ] \\{{0,3}} ["'] | (?: (?<=--) username | my[ ]username[ ]is ) [ ]
      | session [ ]\d+ [ ]of[ ]user[ ] | e?uid=\d+\( | sudo: [ ]{{2,}}
    )
"""
CHAT_TURN = r"(?: (?<!.) user | (?-i: (?<![\w.]) (?: User | USER ) ) ) : [ ]"
OPENING_WORD = any_of("""
    hi hello hey ok okay thanks sure why what how who when where which help continue please can
    could do does is are i it my the so and but now tell give write show make explain call
""")
SENTENCE = rf"""
    (?-i: (?![a-z]) ) [{SPACED}]+ (?: (?=[ ][\w{SPACED}]) | [,!?'] | \. (?!\w) )
  | {OPENING_WORD} {END} (?![.-]\w) | [{UNSPACED}]{{5,}}
"""
PROMPT = rf"(?<!//) {MAILBOX} @ [a-z] [\w-]* (?: (?=:[~/]) | (?=[ ]~) )"  # a shell's
HOME = r"""
    (?<=/) (?<![mg]/) home/    # not example.com/home/page
  | (?<=[/\\]) (?: (?-i:Users) | (?<=\\) users ) (?: / | \\+ | (?=\t) )
"""
# The \t of C:\Users\tom is read as an escape, so a folder may start with a tab.
FOLDER = rf"""
    \t? {NAME_LETTER}+ (?: [.-] {NAME_LETTER}+ )* (?: (?: [ ] {NAME_LETTER}+ ){{1,2}} (?=\\) )?
"""

USERS: list[Rule | Cue] = [
    Rule(None, f"{CHAT_TURN} (?: {SENTENCE} )"),
    Cue(USER_CUE, [NO_USER, Rule("USER", USER_NAME)]),
    Cue(HOME, [NO_USER, Rule("USER", FOLDER)]),
    Cue(rf"{START} ssh [ ]", [Rule("USER", LOGIN_NAME)]),
    Cue(r"(?<=\.\d | \d\d) [ ]-[ ]", [Rule("USER", r"[a-z] [\w.-]* (?=[ ]\[)")]),  # an access log
    Rule("USER", PROMPT),
]
