"""The `quality` filter: what each check measures, and where its bounds lie."""

import gzip
import random
import re
import subprocess
import sys
from collections import Counter
from itertools import product

import numpy as np
import pytest
from harness import ROOT

from prep_cli.stages.registry import convert_options, parameters
from preprocessors.block import Block
from preprocessors.breaks import FIELD_BREAK, encode_line
from preprocessors.builtins.filters.hashing import count_words
from preprocessors.builtins.filters.quality import Quality
from preprocessors.errors import UsageError

PROSE = """\
The harbour was quiet when the first boats came back with their catch.
Most of the crews had been out since midnight, and few wanted to talk.
A buyer from the city walked along the quay, writing prices in a notebook.
By noon every crate was sold, so that only gulls remained on the stones.
Nobody could remember a better start to any season."""

TRANSLATIONS = {
    "Danish": """\
Havnen var stille, da de første både kom tilbage med deres fangst.
De fleste af fiskerne havde været ude siden midnat, og kun få havde lyst til at tale.
En opkøber fra byen gik langs kajen og skrev priser i en notesbog.
Ved middagstid var alle kasser solgt, så der kun var måger tilbage på stenene.
Ingen kunne huske en bedre start på en sæson.""",
    "Finnish": """\
Satama oli hiljainen, kun ensimmäiset veneet palasivat saaliineen ja aurinko nousi.
Useimmat miehistöt olivat olleet merellä keskiyöstä asti, ja harva halusi puhua.
Kaupungista saapunut ostaja käveli laiturilla ja kirjoitti hintoja muistikirjaansa.
Puoleenpäivään mennessä jokainen laatikko oli myyty, ja kiville jäi pelkkiä lokkeja.
Kukaan ei muistanut parempaa kauden alkua, vaikka kevät oli ollut kylmä ja tuulinen.""",
    "Hindi": """\
जब पहली नावें मछलियाँ लेकर लौटीं, तब बंदरगाह में सन्नाटा था।
ज़्यादातर मछुआरे आधी रात से समुद्र में थे और बात करने के मूड में नहीं थे।
शहर से आया एक व्यापारी घाट पर घूमकर अपनी कॉपी में दाम लिख रहा था।
दोपहर तक सारी पेटियाँ बिक गईं और पत्थरों पर केवल पक्षी रह गए।
किसी को भी मौसम की इससे बेहतर शुरुआत याद नहीं थी।""",
    "Chinese": """\
第一批渔船带着收获回来的时候，港口十分安静。
大多数船员从半夜起就在海上，几乎没有人愿意说话。
一位城里来的买主沿着码头走动，把价格记在本子上。
到了中午，所有的鱼都卖完了，石头上只剩下海鸥。
谁也想不起哪一年的开局比今年更好。""",
    "Japanese": """\
最初の船が魚を積んで戻ってきたとき、港は静かだった。
乗組員の多くは真夜中から海に出ていて、話したがる者は少なかった。
町から来た仲買人が岸壁を歩き、手帳に値段を書きつけた。
昼までに箱はすべて売れ、石の上にはカモメだけが残った。
「これほど良い初日は覚えがない」""",
    "Thai": """\
ท่าเรือเงียบสงบในตอนที่เรือลำแรกกลับมาพร้อมกับปลาที่จับได้
ลูกเรือส่วนใหญ่ออกทะเลตั้งแต่เที่ยงคืนและแทบไม่มีใครอยากพูดคุย
พ่อค้าจากในเมืองเดินไปตามท่าและจดราคาลงในสมุดของเขา
พอถึงเที่ยงวันปลาทุกลังก็ขายหมด เหลือเพียงนกนางนวลบนก้อนหิน
ไม่มีใครจำได้ว่าเคยมีฤดูกาลที่เริ่มต้นดีกว่านี้""",
}

ALL_OFF = dict.fromkeys(Quality.thresholds, "off")


def score(*texts):
    return Quality().score_block(Block(b"".join(encode_line(text) + b"\n" for text in texts)), np)


def measures(row):
    return {name: check.values[0] for name, check in Quality().check_block(row[None]).items()}


def failures(text, **options):
    checks = Quality(**options).check_block(score(text))
    return [name for name, check in checks.items() if not check.passes[0]]


def test_prose_passes():
    assert failures(PROSE) == []


@pytest.mark.parametrize("joint", ["\n", " "])
@pytest.mark.parametrize("language", TRANSLATIONS)
def test_prose_passes_in_other_languages(language, joint):
    assert failures(TRANSLATIONS[language].replace("\n", joint)) == []


@pytest.mark.parametrize("language", TRANSLATIONS)
def test_junk_fails_in_other_languages(language):
    text = TRANSLATIONS[language]
    assert "duplicate_lines" in failures(f"{text}\n{text}")
    assert "sentences" in failures("\n".join(re.findall(r"[^\s.।。」]{1,8}", text)))
    assert "alphabetic_words" in failures(text + "\n12 3,5 678 90" * 10)


@pytest.mark.parametrize(
    "keywords",
    [
        "billige sko køb støvler tilbud gratis fragt udsalg børnetøj jakker rabat på nu",
        "дешёвые билеты купить отели скидки туры онлайн визы пляж акции на юг",
        "便宜 机票 酒店 预订 优惠 旅游 签证 海滩 折扣 免费 攻略 门票",
        "저렴한 항공권 호텔 예약 할인 여행 비자 해변 특가 무료 후기 추천",
        "ตั๋ว ถูก โรงแรม จอง ส่วนลด ทัวร์ วีซ่า ชายหาด ฟรี รีวิว",
    ],
    ids=["Danish", "Russian", "Chinese", "Korean", "Thai"],
)
def test_keywords_set_out_as_sentences_have_no_stop_words(keywords):
    rng = random.Random(0)
    lines = [" ".join(rng.choices(keywords.split(), k=10)) + " end." for _ in range(12)]
    assert "stop_words" in failures("\n".join(lines))


@pytest.mark.parametrize("letters", ["abcdefghijklmnopqrstuvwxyz", "абвгдежзиклмнопрстуфхцчшыэюя"])
def test_random_letters_have_no_stop_words(letters):
    rng = random.Random(0)
    lines = ["".join(rng.choices(letters + " " * 5, k=90)) + "." for _ in range(12)]
    assert failures("\n".join(lines)) == ["stop_words"]


def test_english_needs_the_english_stop_words():
    assert failures(PROSE.upper()) == ["stop_words"]
    assert failures(re.sub(r"\b(the|to|of|and|that|with)\b", "a", PROSE)) == ["stop_words"]


def test_english_is_not_judged_by_the_rules_of_other_scripts():
    found = measures(score(PROSE.replace(".", "。") + " 港口很安静")[0])
    assert (found["words"], found["sentences"]) == (len(PROSE.split()) + 1, 0)


@pytest.mark.parametrize("text", [*TRANSLATIONS.values(), "港口ท่าเรือ3艘船 ship 항구에서"], ids=len)
def test_words_are_those_of_the_length_filter(text):
    assert [measures(score(text)[0])["words"]] == count_words(Block(encode_line(text) + b"\n"))


def test_a_record_scores_the_same_in_any_block():
    rng = random.Random(0)
    source = "\n".join([PROSE, *TRANSLATIONS.values()]) + "»\xa0“ [1] 항구에서 e\u0301 . "
    texts = [
        "".join(source[start:][: rng.choice([0, 1, 2, 9, 200])] for start in starts)
        for starts in (rng.choices(range(-40, len(source)), k=3) for _ in range(300))
    ]
    assert score(*texts).tolist() == [score(text)[0].tolist() for text in texts]


def kept(texts):
    checks = Quality().check_block(score(*texts))
    return np.all([check.passes for check in checks.values()], axis=0).mean()


def test_news_passes_in_every_language(shared_data):
    paths = sorted((shared_data / "world").glob("*.txt.gz"))
    assert paths
    for path in paths:
        lines = gzip.decompress(path.read_bytes()).decode().split("\n")[:-1]
        for size, joint in product([8, 12, 20], "\n "):
            starts = range(0, len(lines) - size + 1, size)
            documents = [joint.join(lines[start : start + size]) for start in starts]
            assert kept(documents) >= 0.8, (path.name, size, joint)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "words"),
        ("The harbour was quiet when the first boats came back.", "words"),
        ("港口很安静，第一批渔船带着收获回来了。", "words"),
        (PROSE + " a b c" * 50, "mean_word_length"),
        (PROSE + " #fish #sea #boat #quay #gull #dawn #nets #salt", "hashes_per_word"),
        (PROSE + " 1 22 333 4444 55555" * 4, "alphabetic_words"),
        ("Утром лодки вернулись в гавань. " * 10, "stop_words"),
        (PROSE + "\nRead more" * 5, "duplicate_lines"),
        (PROSE + " cheap fish" * 10, "top_2gram"),
        (PROSE + " Lorem Ipsum dolor.", "lorem_ipsum"),
        (PROSE + "\nif (sold) {", "curly_brackets"),
        (PROSE.replace(".", ""), "sentences"),
    ],
    ids=lambda value: value[-16:],
)
def test_junk_is_dropped_for_the_first_check_it_fails(text, reason):
    assert failures(text)[0] == reason
    assert failures(text, **ALL_OFF) == []


@pytest.mark.parametrize(
    ("check", "text", "expected"),
    [
        ("words", " one\ttwo,\xa0three\u3000-\nfive ", 5),
        ("mean_word_length", "Zoë 😀", 2),
        ("mean_word_length", "港口 안녕하세요", 7),
        ("mean_word_length", "हिंदी", 4),
        ("sentences", "Él dijo «ya están aquí.» Después añadió «mañana más»", 2),
        ("sentences", "船回来了。鱼卖完了吗？卖完了！", 3),
        ("sentences", "هل عادت القوارب؟ نعم، عادت كلها.", 2),
        ("hashes_per_word", "## C#", 3 / 2),
        ("ellipses_per_word", "so.. well.... yes… no......", 4 / 4),
        ("bullet_lines", "• a\n\n  - b\n* c\nd - e", 3 / 4),
        ("ellipsis_lines", "a... \r\nb…\n... c\nd..", 2 / 4),
        ("alphabetic_words", "4th 42 я —", 2 / 4),
        ("stop_words", "the the other with", 2),
        ("duplicate_lines", "a b\nb a\n\n\n a  b\r\nab", 1 / 4),
        ("duplicate_line_characters", "abc\nd\nabc\nabc", 6 / 10),
        ("duplicate_paragraphs", "a\nb\n\nb\na\n \r\na\nb", 1 / 3),
        ("duplicate_paragraph_characters", "a\nb\n\nc\n\na\nb", 2 / 5),
        ("top_2gram", "no pair occurs twice", 0),
        ("top_2gram", "a b a b a b long one long one", 6 / 20),
        ("top_2gram", "a b a b long one long one", 14 / 18),
        ("top_2gram", "ha ha ha ha", 1),
        ("duplicate_5grams", "a b c d e f x a b c\nd e f", 6 / 13),
        ("duplicate_7grams", "a b c d e f x a b c\nd e f", 0),
        ("sentences", 'It rained. "Did it snow?" It did not!\nShe said “it will be dry”', 4),
        (
            "sentences",
            "Too short. Much so.\nThis has no end. Not yet\nThis one just trails off...",
            0,
        ),
        ("sentences", "Please turn on JavaScript now.\nRead our Privacy Policy here.", 0),
        ("sentences", "The town is very old.[12] It has walls.[citation needed]", 2),
    ],
)
def test_what_a_check_measures(check, text, expected):
    assert measures(score(text)[0])[check] == expected


def test_a_value_at_its_bound_passes():
    three_of_ten = "a...\nb...\nc...\nd\ne\nf\ng\nh\ni\nj"
    assert "ellipsis_lines" not in failures(three_of_ten)
    assert "ellipsis_lines" in failures(three_of_ten, max_ellipsis_lines=0.29999999)
    assert "words" not in failures(three_of_ten, min_words=10, max_words=10)
    assert "words" in failures(three_of_ten, min_words=0, max_words=9)


def test_every_option_is_a_threshold_of_one_check():
    assert Quality.thresholds == tuple(parameters(Quality))
    checks = Quality().check_block(score(PROSE))
    assert list(dict.fromkeys(option[4:] for option in Quality.thresholds)) == list(checks)


def test_options_come_from_the_command_line():
    words = {"min_words": "5", "min_sentences": "off", "max_top_2gram": "0.5"}
    options = convert_options(Quality, "quality", words)
    assert failures("the boats came back with fish", **options) == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ({"min_words": "many"}, "min_words=many is not valid\n  Give a whole number."),
        ({"min_words": "-1"}, "min_words=-1 is not valid\n  Give a number of 0 or more, or off."),
        ({"max_bullet_lines": "90"}, "=90.0 is not valid\n  Give a number from 0 to 1, or off."),
        ({"max_hashes_per_word": "nan"}, "max_hashes_per_word=nan is not valid"),
        ({"min_stop_words": "9"}, "Give a number from 0 to 8"),
        ({"max_words": "20"}, "min_words=50 is above max_words=20\n  No record could pass."),
    ],
)
def test_a_senseless_bound_is_refused(words, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        Quality(**convert_options(Quality, "quality", words))


def test_line_ends_and_field_breaks_score_alike():
    fields = Block(PROSE.encode().replace(b"\n", FIELD_BREAK) + b"\n")
    assert (Quality().score_block(fields, np) == score(PROSE)).all()
    assert (score(PROSE.replace("\n", "\r\n")) == score(PROSE)).all()


@pytest.mark.parametrize("texts", [[], [""], ["", " \n ", ""], ["."]])
def test_blocks_with_next_to_no_text_have_a_row_for_each_record(texts):
    scores = score(*texts)
    assert scores.dtype == Quality.score_type
    assert Quality().check_block(scores)["words"].passes.tolist() == [False] * len(texts)


def test_long_words_that_differ_in_one_place_are_different():
    lines = ["x" * place + "y" + "x" * (40 - place) for place in range(41)]
    assert measures(score("\n".join([*lines, "x", "x\0"]))[0])["duplicate_lines"] == 0


def test_making_the_filter_does_not_import_numpy():
    code = (
        "import sys, preprocessors.builtins.filters.quality as q; q.Quality(); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert "numpy" not in modules.split()


def test_the_manual_gives_every_default():
    page = (ROOT / "docs" / "cleaning.md").read_text("utf-8").partition("## `quality`")[2]
    documented = {name: float(value) for name, value in re.findall(r"`(\w+)=([\d.]+)`", page)}
    assert documented == {name: option.default for name, option in parameters(Quality).items()}


def reference(text):
    """Return the measures of one record, computed in the plainest way."""
    words = text.split()
    lines = [" ".join(line.split()) for line in text.split("\n")]
    paragraphs = [each for each in re.split("\n\n+", "\n".join(lines).strip()) if each]
    lines = [line for line in lines if line]

    def size(parts):
        return len("".join("".join(parts).split()))

    def share(count, whole):
        return count / max(whole, 1)

    bullets = sum(line[0] in "•-*" for line in lines)
    ellipses = sum(line.endswith(("...", "…")) for line in lines)
    result = {
        "words": len(words),
        "mean_word_length": share(size(words), len(words)),
        "hashes_per_word": share(text.count("#"), len(words)),
        "ellipses_per_word": share(text.count("...") + text.count("…"), len(words)),
        "bullet_lines": share(bullets, len(lines)),
        "ellipsis_lines": share(ellipses, len(lines)),
        "alphabetic_words": share(sum(any(map(str.isalpha, word)) for word in words), len(words)),
        "stop_words": len({"the", "be", "to", "of", "and", "that", "have", "with"} & set(words)),
        "lorem_ipsum": text.lower().count("lorem ipsum"),
        "curly_brackets": text.count("{"),
        "sentences": sum(map(sentences_in, re.sub(r"\[\d*]", "", text).split("\n"))),
    }
    for unit, parts in ("line", lines), ("paragraph", paragraphs):
        repeats = [part for place, part in enumerate(parts) if part in parts[:place]]
        result[f"duplicate_{unit}s"] = share(len(repeats), len(parts))
        result[f"duplicate_{unit}_characters"] = share(size(repeats), size(words))
    for n in range(2, 11):
        ngrams = [tuple(words[start : start + n]) for start in range(len(words) - n + 1)]
        if n < 5:
            repeated = [(count, size(each)) for each, count in Counter(ngrams).items() if count > 1]
            count, length = max(repeated, default=(0, 0))
            result[f"top_{n}gram"] = min(share(count * length, size(words)), 1)
        else:
            starts = [start for start, each in enumerate(ngrams) if each in ngrams[:start]]
            covered = {start + step for start in starts for step in range(n)}
            result[f"duplicate_{n}grams"] = share(size(words[i] for i in covered), size(words))
    return result


def sentences_in(line):
    words = line.split()
    if len(words) < 5 or "javascript" in line.lower() or words[-1].endswith("..."):
        return 0
    inner = sum(bool(re.search('[.?!]["”]?$', word)) for word in words[:-1])
    return inner + 1 if words[-1][-1] in '.?!"”' else 0


@pytest.mark.parametrize("seed", range(5))
def test_records_in_a_block_score_as_each_does_in_plain_python(seed):
    rng = random.Random(seed)
    pieces = [
        *("the ", "of ", "a ", "b ", "end. ", "eight888", "Zoë", "Да", "😀", "42", "\0"),
        *(" ", "\xa0", "\u2028", "\t", "\n", "\n", "\r\n", "\n\n", "-", "•", "#", "{", "[1]"),
        *(".", "...", "…", "?", '"', "”", "Lorem ipsum", "JavaScript"),
    ]
    texts = []
    for _ in range(100):
        phrases = ["".join(rng.choices(pieces, k=rng.randrange(20))) for _ in range(4)]
        texts += ["".join(rng.choices(phrases, k=rng.randrange(12)))] * rng.choice([1, 1, 2])
    for text, row in zip(texts, score(*texts), strict=True):
        found, expected = measures(row), reference(text)
        # Some of these records are not taken for English, and so have more stop words.
        assert found.pop("stop_words") >= expected.pop("stop_words"), text
        assert found == expected, text
