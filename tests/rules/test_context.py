"""What only looks like an entity, and entities that compete for the same characters."""

import re

import pytest

from preprocessors.builtins.rules import LABELS, Rules
from preprocessors.contract import Span

MARKED = re.compile(r"⟦(\w+) (.*?)⟧")


def check(marked, **options):
    """Assert that a line has the entities marked in it as ⟦LABEL text⟧, and no others."""
    line = found = MARKED.sub(r"\2", marked)
    for span in reversed(Rules(**options).extract(line)):
        entity = f"⟦{span.label} {line[span.start : span.end]}⟧"
        found = found[: span.start] + entity + found[span.end :]
    assert found == marked


@pytest.mark.parametrize(
    "line",
    [
        "open build.py and call json.loads",
        "run setup.sh, read README.md, link libz.so, load model.pt and main.rs",
        "that is done.it works.No doubt.In short",
        "import java.io.File and os.path",
        "job 7c1e02aa-91bd-4f30-8212-5550142abcde",
        "the adapter is 00:16:32:45:07:19",
        "upgrade from 2.6.15 to v3.1 or 1.2.3.4.5",
        "it needs version 4.2.0.17 or kernel 5.4.0.26",
        "not an address: 192.0.2.256",
        "Face::add and std::dec",
        "a 180ml glass, a 1,800ml jug, 1.5GB, the 21st, mp3, user_42",
        "C# and page#top and &#x41;",
        "ana@laptop:~$ ls",
        "you may march in May",
        "im 12. Stock, zum 3. Mal, an ihrem 80. Geburtstag. Die 2. Liga",
        "<NUMBER_1> <CREDIT_CARD_12> < number _ 1 > <DATE_ 2> NUMBER1X",
        "DE89370400440532013001",
        "x_1, _2, 3_x, x_5% and job_7c1e02aa-91bd-4f30-8212-5550142abcde",
        "logger.info(x), self.audit.info(x), log.info, java.io and System.Net",
        "it &#91; works &#93; &#x5B;so&#x5D; it&#8217;s &amp;#39; &#0; &#99999999; &sup2; &frac;",
        r"caf\u00e9 \ud83d\ude00 \U00FFFFFF \x00 \033[31m a%20b %ED%A0%AA",
        "logo@2x.png icon@3x.webp a@1.5x.JPG logo@2x-dark.svg logo@2x.min.jpeg hero@dark.avif",
        "package@1.2.3.tgz a@1.2.3.tar.gz a@1.2.3-beta.zip a@18.2.0.min.js a@2x.mp4 a@2x.mov",
        "font@2x.woff2 data@v2.json page@2x.html scan@2x.tiff a@2x.icns a@2x.svgz",
        "5.15.0.1034 and 10.0.19041 and version 120.0.6099.109",
        "blk_4111111111111111110 blk_-4111111111111111110 blk_-411111111111111111",
        "message_4111111111111111110",
        "MD5:" + ":".join(["0a", "12", "34", "b5"] * 4),
        "std::vec::add and x :: Int",
    ],
)
def test_no_entity(line):
    check(line)


@pytest.mark.parametrize(
    "line",
    [
        "epoch ⟦NUMBER 1712345678⟧ or ⟦NUMBER 1712345678901⟧",
        "between ⟦NUMBER 500⟧-⟦NUMBER 1000⟧ people in ⟦NUMBER 1914⟧-⟦NUMBER 1918⟧",
        "in ⟦NUMBER 2001⟧ ⟦NUMBER 2002⟧ ⟦NUMBER 2003⟧ ⟦NUMBER 2000⟧",
        "drwx ⟦NUMBER 4096⟧ ⟦DATE 2031-02-19⟧ ⟦TIME 07:47⟧ notes",
        "⟦DATE 01-02-2031⟧ ⟦NUMBER 15⟧ items",
        "ISBN ⟦NUMBER 0123456789⟧",
        "account number ⟦NUMBER 79460958⟧",
        "SSN ⟦NUMBER 078⟧-⟦NUMBER 05⟧-⟦NUMBER 1120⟧",
        "step ⟦NUMBER 2⟧ may fail",
        "open ⟦NUMBER 24/7⟧ with a ⟦NUMBER 4⟧:⟦NUMBER 3⟧ screen",
        "lspci -d::⟦NUMBER 300⟧",
        "items[⟦NUMBER 1⟧::⟦NUMBER 2⟧]",
        "bus #⟦NUMBER 16⟧ and the B-⟦NUMBER 52⟧",
        "type <NUMBER_1> then ⟦NUMBER 8⟧",
        "You may ⟦NUMBER 5⟧ times",
        '"GET / HTTP/⟦NUMBER 1.1⟧" ⟦NUMBER 200⟧ ⟦NUMBER 512⟧ "-"',
        "a score of ⟦NUMBER 4½⟧-⟦NUMBER 3½⟧",
        "Es waren ⟦NUMBER 12⟧. Dann kam die ⟦NUMBER 7⟧.",
        "I am ⟦NUMBER 21⟧. She is not",
        "im Jahr ⟦NUMBER 2031⟧. Seit der ⟦NUMBER 2032⟧. Ausgabe",
        "en mars ⟦NUMBER 12⟧ navires",
        "sold @⟦NUMBER 0.55⟧",
        "⟦NUMBER 081109⟧ ⟦NUMBER 204106⟧ ⟦NUMBER 148⟧ INFO",
        "[⟦NUMBER 001231⟧-⟦NUMBER 235959⟧]",
        "INC-⟦NUMBER 2019⟧-⟦NUMBER 123⟧, invoice ⟦NUMBER 2024⟧-⟦NUMBER 001⟧",
        "the ⟦NUMBER 2008⟧-⟦NUMBER 09⟧ season",
        "x=⟦NUMBER 100⟧+⟦NUMBER 200⟧+⟦NUMBER 3000⟧ y=⟦NUMBER 250⟧+⟦NUMBER 300⟧+⟦NUMBER 4000⟧",
        "ana:!:⟦NUMBER 15486⟧:⟦NUMBER 7⟧:::",
        "fe06::⟦NUMBER 1⟧::⟦NUMBER 2⟧",
        "SSN ⟦NUMBER 078.05.1120⟧. ssn_⟦NUMBER 078.05.1120⟧",
        "contact ⟦NUMBER 3.14159265⟧",
        "%1$s and %2$.2f",
        "oran ⟦PERCENT %20⟧ (⟦PERCENT %43,8⟧), ⟦NUMBER 50⟧%⟦NUMBER 50⟧",
    ],
)
def test_plain_numbers_are_nothing_more(line):
    check(line)


@pytest.mark.parametrize(
    "line",
    [
        "call me on ⟦PHONE 79460958⟧",
        "Tel.: ⟦PHONE 20 7946 0958⟧",
        "Tel.: ⟦PHONE 912.34.56.78⟧ or fax ⟦PHONE 912 34.56.78⟧",
        "contact ⟦IP 192.168.10.20⟧, call on ⟦DATE 09.07.2031⟧",
        "tel_⟦PHONE 02079460958⟧, tel: ⟦PHONE 081109 204106⟧",
        "card_⟦CREDIT_CARD 4111111111111111110⟧ or ⟦CREDIT_CARD 4111111111111111110⟧",
        "phone=⟦PHONE %2B442079460958⟧&tel%3A⟦PHONE 79460958⟧",
        "my number is ⟦PHONE 2025550142⟧",
        '{"phone": "⟦PHONE 2025550142⟧"}',
        "电话：⟦PHONE 138 0013 8000⟧。",
        "我的手机号是⟦PHONE 13800138000⟧",
        "user_phone_number=⟦PHONE 2025550142⟧",
        "@⟦PHONE 2025550142⟧",
        "on ⟦DATE may 5⟧ we left",
        "call on ⟦DATE 2031-07-09⟧",
        "card no. ⟦CREDIT_CARD 501800000009⟧",
        "RT⟦MENTION @ana⟧: hello",
        "à ⟦TIME 8 h⟧, pendant ⟦NUMBER 8⟧ h",
        "vers ⟦TIME 9h⟧ ou vers ⟦TIME 10 h 30⟧",
        "der ⟦DATE 3. Mai⟧ und zum ⟦DATE 4. 5. 2031⟧",
        "im Juni ⟦PERCENT 12 Prozent⟧, im August ⟦PERCENT 3,5 Prozent⟧",
        "from ⟦DATE August 3,2031⟧ to ⟦DATE August 4⟧,⟦NUMBER 5⟧",
        "⟦DATE Friday 7/9⟧ is ⟦NUMBER 7/9⟧ of the way",
    ],
)
def test_the_words_before_can_decide(line):
    check(line)


@pytest.mark.parametrize(
    "line",
    [
        "⟦NUMBER 4111111111111112⟧",
        "card ⟦NUMBER 4111111111111112⟧ of ⟦EMAIL k@example.org⟧",
        "⟦NUMBER 4111⟧ ⟦NUMBER 1111⟧ ⟦NUMBER 1111⟧ ⟦NUMBER 1112⟧",
        "⟦NUMBER 5000⟧ ⟦CREDIT_CARD 4111 1111 1111 1111⟧ ⟦NUMBER 123⟧",
        "⟦NUMBER 4111.1111.1111.1112⟧",
        "NO12 paid ⟦PHONE 555-0142⟧",
        "⟦IBAN BE68 5390 0754 7034⟧ BANK",
    ],
)
def test_a_failed_checksum_hides_nothing(line):
    check(line)


@pytest.mark.parametrize(
    "line",
    [
        "⟦EMAIL k@example.org⟧ ⟦EMAIL m@example.org⟧",
        "⟦EMAIL k@example.org⟧,⟦EMAIL m@example.org⟧;⟦EMAIL n@example.org⟧.",
        "⟦NUMBER 14⟧ ⟦EMAIL june@example.org⟧",
        "⟦NUMBER 14⟧ ⟦EMAIL jan.novak@example.org⟧",
        "⟦NUMBER 7⟧,⟦EMAIL 123@example.org⟧",
        "mailto:⟦EMAIL k@example.org⟧?subject=hi",
        "⟦URL https://example.org/?to=k@example.org&n=5#top⟧",
        "left ⟦DATE 2031-07-09T06:05:00+05:30⟧.",
        "⟦DATE March 14⟧ ⟦TIME 5:30 pm⟧, or in March ⟦TIME 5:30⟧",
        "⟦TIME 9:00⟧-⟦TIME 17:00⟧ on ⟦DATE 7/9/2031⟧-⟦DATE 7/12/2031⟧",
        "report_⟦DATE 2031-07-09⟧.csv",
        "⟦NUMBER 1⟧,⟦NUMBER 2⟧,⟦NUMBER 3⟧",
        "⟦NUMBER 7⟧,⟦DATE 2031-07-09⟧,⟦IP 192.0.2.1⟧,⟦PHONE 07700900123⟧",
        "⟦NUMBER 7⟧,⟦CREDIT_CARD 4111111111111111⟧",
        "⟦NUMBER 7⟧,⟦PHONE 202-555-0142⟧",
        "⟦NUMBER 1,000⟧-⟦NUMBER 2,000⟧ or ⟦NUMBER 1,5⟧-⟦NUMBER 2,5⟧",
        "room ⟦NUMBER 5⟧ ⟦PHONE 202 555 0142⟧",
        "-⟦PHONE 202-555-0142⟧ -⟦DATE 2031-07-09⟧ -⟦PHONE 07700900123⟧",
        "-⟦CREDIT_CARD 4111111111111111⟧",
        "⟦PHONE +1 202 555 0142⟧ ⟦NUMBER 10⟧ times",
        "⟦PHONE 202-555-0142⟧ ⟦PHONE 202-555-0143⟧",
        "⟦PHONE 020 7946 0958⟧ ⟦PHONE 020 7946 0959⟧",
        "⟦NUMBER 7⟧,⟦DATE 14 March⟧ -⟦DATE 15 March⟧ -⟦TIME 8 pm⟧",
        "⟦IP 192.0.2.1⟧:⟦NUMBER 8080⟧ in ⟦IP 192.0.2.0⟧/⟦NUMBER 24⟧",
        "in ⟦NUMBER 2031⟧ ⟦MONEY $ 5⟧ and ⟦NUMBER 2032⟧ ⟦MONEY €6⟧",
        "⟦PERCENT 5%⟧-⟦PERCENT 10%⟧ or ⟦MONEY 5€⟧-⟦MONEY 10€⟧",
        "⟦URL http://t.co/a1B2⟧'s author",
        "see⟦URL http://example.org/a⟧ or jdbc:⟦URL mysql://db/a⟧ or x509⟦URL ://ana:secret@db⟧",
        '{"a":"⟦URL https://example.org/{id}⟧","b":"⟦URL https://example.org/?q=⟧","c":"d"}',
        "from=⟦EMAIL ana@example.org⟧ to=⟦EMAIL ana@example.org⟧",
        "email=⟦EMAIL ana%40example.org⟧&a=b",
        "⟦EMAIL 王伟@example.org⟧ ⟦EMAIL 山田.太郎@example.org⟧ 请⟦MENTION @ana⟧看",
        "⟦MENTION @ana.lee⟧. ⟦MENTION @ana⟧-⟦URL http://example.org⟧",
        "⟦CREDIT_CARD 4111111111111111⟧,⟦NUMBER 123⟧",
        "⟦PHONE 07700900123⟧,⟦NUMBER 5⟧",
        "@⟦PHONE 202-555-0142⟧ @⟦IP 203.0.113.7⟧",
        "⟦MONEY $5⟧ ⟦PHONE 202-555-0142⟧, ⟦MONEY $5⟧ ⟦PHONE 202 555 0142⟧",
        "⟦MONEY $5⟧ ⟦IP 203.0.113.7⟧, ⟦MONEY €1 000⟧-⟦NUMBER 2 000⟧",
        "⟦PHONE +44 20 7946 0958⟧ ⟦PHONE 020 7946 0959⟧",
        "⟦PHONE 0044 20 7946 0958⟧ ⟦PHONE (202) 555-0142⟧",
        "⟦PHONE +44 20 7946 0958⟧ ⟦PHONE 202 555 0142⟧",
        "⟦PHONE +33 1 99 00 12 34⟧ ⟦PHONE 01 99 00 12 35⟧ ⟦PHONE 01 99 00 12 36⟧",
    ],
)
def test_neighbours_do_not_eat_into_each_other(line):
    check(line)


@pytest.mark.parametrize(
    "line",
    [
        r'"Regards,\n⟦EMAIL kim@example.org⟧"',
        r'"⟦URL https:\/\/example.org\/a⟧" and ⟦EMAIL ana\_lee@example.org⟧',
        "⟦EMAIL post\xadmaster@exam\xadple.org⟧",
        "⟦URL https://exam\xadple.org/a%0Ab%20c⟧ next=⟦URL https%3A%2F%2Fexample.org%2Fa⟧",
        "⟦MENTION @ana⟧&amp;⟦MENTION @bob⟧ &amp;⟦HASHTAG #tag⟧",
        "⟦EMAIL k@example.org⟧\0⟦EMAIL m@example.org⟧\x01⟦NUMBER 5⟧",
        "⟦EMAIL k@example.org⟧.pdf",
        "⟦DATE 2031-07-09T06:05:00⟧,⟦NUMBER 42⟧,ok ⟦DATE 2031-07-09T06:05⟧,⟦PHONE 202-555-0142⟧",
        "⟦DATE 2031-07-09T06:05⟧,⟦IP 192.0.2.1⟧ ⟦DATE 2031-07-09T06:05⟧,⟦PHONE 202 555 0142⟧",
        "⟦DATE 2031-07-09T06:05:00⟧,⟦EMAIL 12345@example.org⟧",
        "⟦DATE 2031-07-09T06:05:00⟧,⟦EMAIL 12.ana@example.org⟧",
        r"\\⟦URL nas01.example.com⟧\share and " + r'"\\\\⟦URL test.example.com⟧"',
        r'"Regards,\\n⟦EMAIL kim.lee@example.org⟧" "\\n⟦IP 192.0.2.1⟧"',
        "⟦TIME 09:00:00⟧-⟦TIME 17:00:00⟧",
        "peer ⟦IP 2001:db8:1::a3:b4⟧:⟦NUMBER 51234⟧ or ⟦IP 2001:db8:0:0:0:0:a3:b4⟧:⟦NUMBER 443⟧",
        "⟦IP 12:2001:db8:0:0:0:0:a3:b4⟧",
    ],
)
def test_an_entity_ends_where_it_should(line):
    check(line)


@pytest.mark.parametrize(
    "frame",
    [
        *("<{}|the guide>", "[{}|guide]", "[[{}|guide]]", "[guide|{}]", "[{} guide]", "|{}|a|"),
        *("{{{{cite|url={}|title=Guide}}}}", "[guide]({})", '[guide]({} "title")', "**{}**"),
        *("~~{}~~", "`{}`", "<a href='{}'>guide</a>", "{}<br>", "&lt;{}&gt;", "<!--{}-->"),
        *("[url]{}[/url]", "[url={}]guide[/url]", "['{}','b']", "&quot;{}&quot;"),
    ],
)
def test_markup_is_no_part_of_a_url(frame):
    for url in ["https://example.org", "https://example.org/a", "https://example.org/?a=b"]:
        check(frame.format(f"⟦URL {url}⟧"))
    check(frame.format("⟦URL www.example.org/a⟧") + " " + frame.format("⟦URL ftp://box/a⟧"))


@pytest.mark.parametrize(
    "line",
    [
        "⟦URL https://example.org/?id=a|b||c&key=d⟧ ⟦URL db://box;password=a|b⟧",
        "level=info url=⟦URL https://example.org/cb?state=a|b&code=SECRETCODE⟧",
        "GET ⟦URL https://example.org/users/auth0|5f7c8ec7c33c/profile?token=SECRET⟧",
        "⟦URL maps.example.com/staticmap?markers=color:red|Baker+Street&key=SECRET⟧",
        "⟦URL https://example.org/a?x='1','2'&token=SECRET⟧",
        "⟦URL https://example.org/a?x=[/home/ana]&token=SECRET⟧",
        "<⟦URL https://example.org/a%7Cb⟧|⟦EMAIL ana@example.org⟧> ⟦URL example.org/a⟧| b",
    ],
)
def test_a_url_that_no_markup_opened_goes_on(line):
    check(line)


@pytest.mark.parametrize(
    "line",
    [
        "card LIKE '%⟦CREDIT_CARD 4111111111111111⟧%' OR ip LIKE '%⟦IP 54.23.11.9⟧%'",
        "tel LIKE '%⟦NUMBER 447700900123⟧' OR '%⟦CREDIT_CARD 5500005555555559⟧'",
        "name%⟦CREDIT_CARD 4111111111111111⟧%⟦DATE 12/31⟧ '%⟦DATE 1985-03-04⟧%'",
        "a%⟦NUMBER 2025550142⟧ %⟦CREDIT_CARD 4012888888881881⟧ '%⟦DATE 2031-07-09⟧%'",
        "a%⟦IP 20.1.2.3⟧ x%⟦IP 24.1.2.3⟧ a%⟦IP 2001:db8::1⟧ a%⟦PHONE 202-555-0142⟧",
        "a%20⟦IP 192.0.2.1⟧%20⟦CREDIT_CARD 4111111111111111⟧%22%3A%22⟦EMAIL k@example.org⟧%22",
    ],
)
def test_a_percent_sign_before_digits_may_be_no_escape(line):
    check(line)


@pytest.mark.parametrize(
    "line",
    [
        "job_application_⟦PHONE 07700900123⟧.pdf",
        "task_⟦CREDIT_CARD 4111111111111111⟧ trace_⟦CREDIT_CARD 4111111111111111⟧",
        "cardno_⟦CREDIT_CARD 4111111111111111003⟧ paid-⟦CREDIT_CARD 4111111111111111003⟧",
    ],
)
def test_a_prefix_hides_no_phone_or_card(line):
    check(line)


@pytest.mark.parametrize("gap", ["\x02", "\x1b[0m\x1b[33m", "\u2069\u2068", "\u200b"])
def test_neighbours_with_an_invisible_gap_stay_two(gap):
    check(f"⟦EMAIL ana@example.org⟧{gap}⟦EMAIL bob@example.org⟧")
    check(f"⟦PHONE +44 20 7946 0958⟧{gap}⟦PHONE 020 7946 0959⟧")
    check(f"⟦IP 192.0.2.1⟧{gap}⟦IP 192.0.2.2⟧")
    if gap != "\u200b":  # which is also put inside long words
        check(f"⟦NUMBER 12⟧{gap}⟦NUMBER 34⟧")
        check(f"⟦URL https://example.org/a⟧{gap}⟦URL https://example.org/b⟧")


def test_neither_reading_of_an_invisible_character_leaves_text_readable():
    check("⟦EMAIL ana@exam\xadple.org⟧⟦URL /secret⟧")


@pytest.mark.parametrize(
    "line",
    [
        "https://example.org/u?to=⟦EMAIL ana@example.org⟧&cc=⟦EMAIL b%2Bc%40example.org⟧&n=5",
        "https://example.org/⟦EMAIL ana@example.org⟧/a#⟦EMAIL bob@example.org⟧",
        "example.org/?next=https%3A%2F%2Fexample.org%2F%3Fto%3D⟦EMAIL ana%2540example.org⟧",
        "http://⟦IP 192.0.2.1⟧:80/?via=⟦IP 2001%3Adb8%3A%3A1⟧ http://[⟦IP 2001:db8::1⟧]/",
        "https://example.org/?a=⟦PHONE %2B44%2020%207946%200958⟧&b=⟦PHONE %2B44+20+7946+0958⟧",
        "a.org/?a=⟦PHONE 020+7946+0958⟧&b=⟦PHONE 202+555+0142⟧&c=⟦PHONE %28202%29+555-0142⟧",
        "https://wa.me/⟦PHONE 442079460958⟧ wa.me/⟦PHONE 442079460958⟧?text=hi",
        "https://example.org/?q=%⟦CREDIT_CARD 4012888888881881⟧",
        "https://example.org/phone/⟦PHONE 2025550142⟧/v1/⟦PHONE 07700900123⟧",
        "https://example.org/?a=⟦PHONE +44 20 7946 0958⟧ and ⟦NUMBER 5⟧",
        "ftp://box/⟦CREDIT_CARD 4111111111111111⟧?a=⟦CREDIT_CARD 4111+1111+1111+1111⟧",
        "www.example.org/⟦IBAN DE89370400440532013000⟧?a=⟦IBAN NO93+8601+1117+947⟧",
        "https://example.org/2031-07-09/5/@ana/7c1e02aa-91bd-4f30-8212-055501421234#top",
    ],
)
def test_a_url_that_is_not_chosen_hides_no_address_or_account(line):
    check(line, labels=[label for label in LABELS if label != "URL"])


def test_offsets_count_code_points_even_of_text_that_is_not_valid():
    assert Rules().extract("😀\ud800é 5") == [Span(4, 5, "NUMBER")]
