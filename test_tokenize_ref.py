"""Tests, in the order of the module. A function named slow_* is the plain twin of a fast one."""

import base64
import doctest
import json
import math
import os
import pickle
import re
import shutil
import struct
import subprocess
import sys
import unicodedata
import warnings
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from pathlib import Path
from random import Random

import pytest

import tokenize_ref as tr

pytestmark = pytest.mark.filterwarnings("error")
each = pytest.mark.parametrize

ROOT = Path(__file__).resolve().parent
MODULE = ROOT / "tokenize_ref.py"
CORPUS = (ROOT / "corpus.txt").read_text(encoding="utf-8")
ALGORITHMS = ["bpe", "wordpiece", "unigram"]
TOY = {"low": 5, "lower": 2, "newest": 6, "widest": 3}
HUG = {"hug": 10, "pug": 5, "pun": 12, "bun": 4, "hugs": 5}
PLAIN = {"split": "whitespace", "byte_fallback": False}
LOOKALIKES = [
    "a▁b",
    "a ##b",
    "##b",
    "### b",
    "</w>b",
    "a@@ b",
    "<0x41>",
    "<0xab>",
    "<unk>",
    "a</s>",
]
SPACING = [" a", "a", "a  b", "a .b", "\ta\t", "a\r\nb", "\0", "a\u2028b", "", " ", "\ufffd"]


@cache
def trained(algorithm, **options):
    return tr.train(CORPUS, algorithm, vocab_size=1000, **options)


@contextmanager
def quiet():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        yield


def exhaust(corpus, algorithm="bpe", **options):
    """Train until there is nothing left to learn, and return the tokenizer and the steps."""
    steps = []
    with pytest.warns(UserWarning, match="the corpus has only"):
        return tr.train(corpus, algorithm, vocab_size=9999, progress=steps.append, **options), steps


def refused(cause):
    return pytest.raises(tr.TokenizerError, match=cause)


def pieces(tok, text, **options):
    return [token.piece for token in tok.tokenize(text, **options)]


def spans(tok, text, **options):
    return [(token.start, token.end) for token in tok.tokenize(text, **options)]


def words(text, split):
    return [word for word, _, _ in tr.pre_tokenize(text, split)]


def random_word(rng, letters="abc", longest=9):
    return "".join(rng.choices(letters, k=rng.randint(1, longest)))


def random_texts(count):
    """Strings over all of Unicode, with enough of the corpus in them to meet learned pieces."""
    rng = Random(0)

    def part():
        start, code = rng.randrange(len(CORPUS)), rng.randrange(rng.choice([128, 0x3100, 0x110000]))
        anything = "" if 0xD800 <= code <= 0xDFFF else chr(code)
        return rng.choice([anything, anything, CORPUS[start : start + 6], rng.choice(SPACING)])

    return ["".join(part() for _ in range(rng.randrange(10))) for _ in range(count)]


def run(*arguments, stdin=b"", cwd=None, script=MODULE, **environment):
    command = [sys.executable, script, *map(str, arguments)]
    env = os.environ | environment
    return subprocess.run(command, input=stdin, capture_output=True, cwd=cwd, env=env)


# The file as a whole ------------------------------------------------------------------------------


def test_docstring_examples_hold():
    result = doctest.testmod(tr, optionflags=doctest.NORMALIZE_WHITESPACE)
    assert result.attempted and not result.failed


def test_readme_examples_hold(tmp_path, monkeypatch):
    shutil.copy(ROOT / "corpus.txt", tmp_path)
    monkeypatch.chdir(tmp_path)
    blocks = re.findall("```pycon\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    test = doctest.DocTestParser().get_doctest("\n".join(blocks), {}, "README", None, 0)
    result = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test)
    assert result.attempted and not result.failed


def test_part_one_works_alone_and_importing_builds_no_tables(tmp_path):
    script = tmp_path / "part_one.py"
    check = f"""
assert not any(f.cache_info().currsize for f in (_categories, _compile, _byte_alphabet))
assert all(name in globals() for name in __all__)
for algorithm in {ALGORITHMS}:
    tok = train("low lower lowest", algorithm, vocab_size=272)
    print(tok.decode(tok.encode("slower!")))
"""
    script.write_text(MODULE.read_text("utf-8").split("\n# Part II.")[0] + check, "utf-8")
    assert run(script=script).stdout.split() == [b"slower!"] * 3


# Patterns -----------------------------------------------------------------------------------------


@each(
    "pattern, text, matches",
    [
        (r"\p{Lu}\P{L}", "A1 b2 𝐀!", ["A1", "𝐀!"]),
        (r"\s", "\x1c\x85", ["\x85"]),
        (r"\w+", "e\u0301² -", ["e\u0301²"]),
        (r"[\w]+", "a²", ["a"]),
        (r"(?i:i|'s|[j-k])", "İıI'ſ\u212a", ["I", "'ſ", "\u212a"]),
        (r"^.|.$", "abc\ndef\n", ["a", "c", "d", "f"]),
        (r"\A.|.\z", "ab\ncd", ["a", "d"]),
        (r"\d{1,3}+", "12345", ["12345"]),
        (r"a++a|b{2}?c", "aa c", ["c"]),
        (r"[^(\s|[.,])]+", "a.b (c)", ["a", "b", "c"]),
        (r"\bb\B.", "ab bc", ["bc"]),
        (r"(a)(?>b|c)(?<=c)", "ab ac", ["ac"]),
        (r"[\x41\u0042\x{1f600}-\x{1f601}-]", "AB😁-C", ["A", "B", "😁", "-"]),
        (r"|a", "aa", []),
    ],
)
def test_patterns_mean_what_they_do_in_tokenizer_json(pattern, text, matches):
    assert words(text, tr.Split(pattern, "removed", invert=True)) == matches


@each(
    "pattern",
    r"\p{Han} (a)\1 [[:alpha:]] [a&&b] (?i)a (?P<n>a) (?i:é) (?i:ss) \xff \ud800 \R ( ) [a *a a\ "
    r"[z-a] (?<=a+) a{2,1} a{99999} (?=a)* (?<!\za)".split()
    + ["(" * 2000, "a" * 5001],
    ids=lambda pattern: pattern[:12],
)
def test_other_pattern_syntax_is_refused(pattern):
    with refused("pattern"):
        tr.Split(pattern)


# Normalization ------------------------------------------------------------------------------------


@each("form", ["nfc", "nfd", "nfkc", "nfkd"])
def test_normal_forms_equal_unicodedata_with_and_without_spans(form):
    rng, tok = Random(1), tr.Tokenizer(tr.BPE([]), normalize=form)
    marks = "\u0301\u0316\u0327\u0344\u0f73\u0f71\u09be\uff9e"
    letters = "ae <éﬁ½\u1112\u1161\u11ab하ㄱㅏｶ\u09c7\u0338\u212b" + marks
    for text in [random_word(rng, letters) for _ in range(400)] + [
        "a" + "".join(rng.choices(marks, k=200))
    ]:
        assert tok.decode(tok.encode(text)) == unicodedata.normalize(form.upper(), text)
        assert [token.id for token in tok.tokenize(text)] == tok.encode(text)


@each(
    "normalize, text, expected",
    [
        ("nfc", "e\u0301x", [("é", 0, 2), ("x", 2, 3)]),
        ("nfkc", "ﬁx", [("f", 0, 1), ("i", 0, 1), ("x", 1, 2)]),
        ("lowercase", "ΟΣ", [("ο", 0, 1), ("σ", 1, 2)]),
        (["lowercase", "strip_accents"], "İÉx", [("i", 0, 1), ("e", 1, 2), ("x", 2, 3)]),
    ],
)
def test_spans_index_the_callers_string_through_normalization(normalize, text, expected):
    tok = tr.Tokenizer(tr.BPE([], alphabet="éefixοσ"), normalize=normalize)
    assert [token[1:] for token in tok.tokenize(text)] == expected
    assert tok.decode(tok.encode(text)) == "".join(piece for piece, _, _ in expected)


# Pre-tokenization ---------------------------------------------------------------------------------


@each(
    "split, text, expected",
    [
        ("words", "a  b 12345 ?!\n\nc", "a| | b| 123|45| ?!|\n\n|c"),
        ("words", "किताब ಭಾಷೆ می\u200cروم", "किताब| ಭಾಷೆ| می\u200cروم"),
        ("gpt2", "I'll pay  12345\n\nx", "I|'ll| pay| | 12345|\n|\n|x"),
        ("gpt4", "I'LL (pay 12345.\n x ", "I|'LL| (|pay| |123|45|.\n| x| "),
        (["whitespace", "digits", "han"], "a12 中文b", "a|1|2|中|文|b"),
        ("none", " a\nb", " a\nb"),
        ("whitespace", " a\x1cb\u3000c", "a\x1cb|c"),
        ("bert", "a$b, “c”€", "a|$|b|,|“|c|”|€"),
        (
            "treebank",
            "Don’t say cannot... Mr. A's dogs' (1,000)--",
            "Do|n’t|say|can|not|...|Mr.|A|'s|dogs|'|(|1,000|)|--",
        ),
        (tr.Split("-"), "a--b", "a|-|-|b"),
        (tr.Split("-", "removed"), "a--b", "a|b"),
        (tr.Split("-", "merged_with_previous"), "a--b", "a-|-|b"),
        (tr.Split("-", "merged_with_next", invert=True), "a--b", "a-|-|b"),
        (tr.Split("-", "contiguous"), "a--b", "a|--|b"),
    ],
)
def test_each_rule_cuts_as_stated(split, text, expected):
    assert words(text, split) == expected.split("|")
    assert tr.count_words(text, split=split) == Counter(expected.split("|"))


def test_treebank_cuts_and_never_rewrites():
    found = tr.pre_tokenize('Don\'t stop, "she" said.', "treebank")
    assert [word for word, _, _ in found] == [
        "Do",
        "n't",
        "stop",
        ",",
        '"',
        "she",
        '"',
        "said",
        ".",
    ]
    assert [start for _, start, _ in found] == [0, 2, 6, 10, 12, 13, 16, 18, 22]


@each("split", tr._RULES)
def test_a_rule_loses_nothing_but_whitespace_and_its_shortcut_agrees(split):
    for text in random_texts(150):
        found = tr.pre_tokenize(text, split)
        assert all(word == text[start:end] for word, start, end in found)
        assert tr.count_words(text, split=split) == Counter(word for word, _, _ in found)
        drops = split in ("whitespace", "bert", "treebank")
        kept = re.sub(r"[^\S\x1c-\x1f]", "", text) if drops else text
        assert "".join(word for word, _, _ in found) == kept


# Bytes --------------------------------------------------------------------------------------------


def test_byte_pieces_share_the_span_of_their_character():
    tok = tr.Tokenizer(tr.BPE([], alphabet="a"))
    assert [t[1:] for t in tok.tokenize("aé")] == [("a", 0, 1), ("<0xC3>", 1, 2), ("<0xA9>", 1, 2)]


def test_256_byte_level_ids_are_the_plain_byte_tokenizer():
    tok = tr.train("anything", vocab_size=256, byte_level=True, split="none")
    assert [t[1:] for t in tok.tokenize(" é\n")] == [
        ("Ġ", 0, 1),
        ("Ã", 1, 2),
        ("©", 1, 2),
        ("Ċ", 2, 3),
    ]
    assert len(tok.vocab) == 256 and tok.vocab["!"] == 0


def test_a_space_byte_carries_the_word_boundary_where_whitespace_is_dropped():
    bpe = tr.train(TOY, vocab_size=280, split="whitespace", end_of_word="</w>")
    assert [t[1:] for t in bpe.tokenize("x low")] == [
        ("<0x78>", 0, 1),
        ("<0x20>", 1, 1),
        ("low</w>", 2, 5),
    ]
    wordpiece = tr.Tokenizer(tr.WordPiece(["low"]), split="whitespace")
    assert [t[1:] for t in wordpiece.tokenize("low x")] == [
        ("low", 0, 3),
        ("<0x20>", 4, 4),
        ("<0x78>", 4, 5),
    ]
    for tok in bpe, wordpiece:
        assert tok.decode(tok.encode(" café  low é ")) == "café low é"


# BPE ----------------------------------------------------------------------------------------------


def slow_bpe(merges, word, dropout=0.0, rng=None):
    symbols = list(word)
    while True:
        places = sorted(
            (merges.index(p), i) for i, p in enumerate(pairwise(symbols)) if p in merges
        )
        i = next((i for _, i in places if not (dropout and rng.random() < dropout)), None)
        if i is None:
            return symbols
        symbols[i : i + 2] = [symbols[i] + symbols[i + 1]]


def slow_merges(counts, score, prefix="", suffix=""):
    """Count everything again before each merge."""
    corpus = {
        w: [prefix * (i > 0) + c + suffix * (i == len(w) - 1) for i, c in enumerate(w)]
        for w in counts
    }
    total = sum(len(word) * count for word, count in counts.items())
    while True:
        n = Counter()
        for word, symbols in corpus.items():
            for item in [*symbols, *pairwise(symbols)]:
                n[item] += counts[word]
        scores = {p: score(n[p], n[p[0]], n[p[1]], total) for p in n if isinstance(p, tuple)}
        if not scores:
            return
        best = min(scores, key=lambda pair: (-scores[pair], pair))
        yield best, scores[best]
        for symbols in corpus.values():
            for i in range(len(symbols)):
                if tuple(symbols[i : i + 2]) == best:
                    symbols[i : i + 2] = [best[0] + best[1].removeprefix(prefix)]


def test_bpe_learns_the_merges_of_the_toy_corpus():
    tok = tr.train(TOY, vocab_size=24, end_of_word="</w>", **PLAIN)
    expected = "e s,es t</w>,l o,e w,ew est</w>,n ewest</w>,lo w</w>,d est</w>,i dest</w>,"
    expected += "w idest</w>,e r</w>,lo w"
    assert list(map(" ".join, tok.model.merges)) == expected.split(",")
    assert list(tok.vocab)[:13] == "<unk> d e i l n o r</w> s t</w> w w</w> es".split()
    assert pieces(tok, "newest lowest café") == ["newest</w>", "low", "est</w>"] + ["<unk>"] * 4


@each(
    "options, marks, score",
    [
        ({}, ("", ""), lambda ab, a, b, n: ab),
        ({"end_of_word": "_"}, ("", "_"), lambda ab, a, b, n: ab),
        (
            {"algorithm": "wordpiece"},
            ("##", ""),
            lambda ab, a, b, n: ab * math.log(ab * n / (a * b)),
        ),
        (
            {"algorithm": "wordpiece", "score": "ratio"},
            ("##", ""),
            lambda ab, a, b, n: ab / (a * b),
        ),
    ],
)
def test_updating_counts_equals_recounting(options, marks, score):
    for rng in map(Random, range(40)):
        counts = {
            random_word(rng, "aabc", 12): rng.randint(1, 4) for _ in range(rng.randint(1, 25))
        }
        _, steps = exhaust(counts, **options, **PLAIN)
        assert [step[2:] for step in steps] == list(slow_merges(counts, score, *marks))


def test_bpe_encoding_and_dropout_equal_the_definition_for_merges_in_any_order():
    for seed in range(60):
        rng = Random(seed)
        merges = [(random_word(rng, "ab", 2), random_word(rng, "ab", 2)) for _ in range(12)]
        model = tr.BPE(merges)
        for word in random_word(rng, "ab"), random_word(rng, "aab", 150):
            assert model.segment(word) == slow_bpe(merges, word)
            sampled = model.segment(word, dropout=0.3, rng=Random(seed))
            assert sampled == slow_bpe(merges, word, 0.3, Random(seed))


def test_dropout_draws_again_at_each_step_and_is_never_cached():
    tok, rng = tr.Tokenizer(tr.BPE([("a", "b"), ("c", "d")])), Random(0)
    whole = sum(len(tok.encode("abcd", dropout=0.5, rng=rng)) == 2 for _ in range(4000))
    assert whole / 4000 == pytest.approx(0.375, abs=0.025)
    assert pieces(tok, "abcd", dropout=1) == list("abcd")
    assert pieces(tok, "abcd", dropout=0) == ["ab", "cd"] and len(tok.encode("abcd")) == 2


def test_keep_marks_joins_clusters_before_any_other_merge():
    corpus = "the the the the ಭಾಷೆ"
    tok = tr.train(corpus, vocab_size=11, keep_marks=True, byte_fallback=False)
    assert pieces(tok, "ಷೆಭಾ") == ["ಷೆ", "ಭಾ"]
    with refused("keep_marks needs a vocab_size of 11"):
        tr.train(corpus, vocab_size=10, keep_marks=True, byte_fallback=False)


# WordPiece ----------------------------------------------------------------------------------------


def slow_wordpiece(vocab, word, prefix=""):
    if not word:
        return []
    size = max((n for n in range(1, len(word) + 1) if prefix + word[:n] in vocab), default=1)
    return [prefix + word[:size], *slow_wordpiece(vocab, word[size:], "##")]


def test_the_scores_learn_the_known_merges_of_the_hug_corpus():
    def first(**options):
        return [(" ".join(step.pair), step.score) for step in exhaust(HUG, **options)[1][:3]]

    assert first() == [("u g", 20), ("u n", 16), ("h ug", 15)]
    ratio = first(algorithm="wordpiece", score="ratio")
    assert ratio == [("##g ##s", 1 / 20), ("##u ##g", 1 / 36), ("##u ##gs", 1 / 21)]
    assert [pair for pair, _ in first(algorithm="wordpiece")] == ["##u ##g", "##u ##n", "h ##ug"]


def test_wordpiece_takes_the_longest_match():
    for rng in map(Random, range(100)):
        vocab = [rng.choice(["", "##"]) + random_word(rng, "ab", 4) for _ in range(15)]
        word = random_word(rng, "aabbc", 15)
        assert tr.WordPiece(vocab).segment(word) == slow_wordpiece(vocab, word)


def test_a_first_piece_never_starts_with_the_prefix():
    assert tr.WordPiece(["#", "###", "##b"]).segment("##b") == ["#", "###", "##b"]


# Unigram ------------------------------------------------------------------------------------------


def spellings(vocab, word):
    """Enumerate them all, with the longest last piece first."""
    if not word:
        yield ()
    for start in range(len(word)):
        if word[start:] in vocab:
            yield from ((*front, word[start:]) for front in spellings(vocab, word[:start]))


def random_scores(rng):
    vocab = ["a", "b", *(random_word(rng, "ab", 3) for _ in range(8))]
    return {piece: -rng.randint(1, 6) / 2 for piece in vocab}  # halves add exactly, and often tie


def lattice(candidates, word):
    trie = tr._Trie(candidates, candidates.get)
    return [trie.matches(word, start) for start in range(len(word))]


def test_viterbi_equals_enumeration_and_the_longest_last_piece_wins_a_tie():
    assert tr.Unigram({"a": -1, "aa": -1.5}).segment("aaa") == ["a", "aa"]
    for rng in map(Random, range(200)):
        scores, word = random_scores(rng), random_word(rng, "ab")
        best = max(spellings(scores, word), key=lambda spelling: sum(map(scores.get, spelling)))
        assert tr.Unigram(scores).segment(word) == list(best)


@each("alpha", [0, 0.5, 2])
def test_samples_come_in_proportion_to_probability_raised_to_alpha(alpha):
    scores, rng = {"a": -1, "b": -2, "ab": -2, "ba": -1.5, "aba": -4}, Random(0)
    weights = {s: math.exp(alpha * sum(map(scores.get, s))) for s in spellings(scores, "abab")}
    model = tr.Unigram(scores)
    draws = Counter(tuple(model.segment("abab", alpha=alpha, rng=rng)) for _ in range(4000))
    for spelling, weight in weights.items():
        assert draws[spelling] / 4000 == pytest.approx(weight / sum(weights.values()), abs=0.025)


def test_a_sample_uses_no_unknown_character_without_need():
    model, rng = tr.Unigram({"ab": -1}), Random(0)
    assert {tuple(model.segment("abxab", alpha=0, rng=rng)) for _ in range(50)} == {
        ("ab", "x", "ab")
    }


@each("scale", [1, 1e-12], ids=["plain", "rescaled"])
def test_expected_counts_equal_enumeration(scale):
    for rng in map(Random, range(40)):
        p = {k: math.exp(score) * scale ** len(k) for k, score in random_scores(rng).items()}
        word, candidates = random_word(rng, "ab", 12), {k: tr._Candidate(0, p[k]) for k in p}
        likelihood = tr._expect(lattice(candidates, word), 3)
        weights = {s: math.prod(map(p.get, s)) for s in spellings(p, word)}
        total = sum(weights.values())
        assert likelihood == pytest.approx(3 * math.log(total))
        for piece, candidate in candidates.items():
            expected = sum(3 * s.count(piece) * weight / total for s, weight in weights.items())
            assert candidate.count == pytest.approx(expected)


def test_em_never_lowers_the_likelihood():
    for rng in map(Random, range(10)):
        candidates = {piece: tr._Candidate(rng.random()) for piece in random_scores(rng)}
        corpus, history = [lattice(candidates, random_word(rng, "ab")) for _ in range(20)], []
        for _ in range(15):
            tr._maximize(candidates.values())
            history.append(sum(tr._expect(word, 1) for word in corpus))
        assert all(b >= a - 1e-9 for a, b in pairwise(history)) and history[-1] > history[0]


def test_seeds_equal_a_ranking_of_all_substrings():
    for rng in map(Random, range(20)):
        corpus, n = {random_word(rng, "ab", 20): rng.randint(1, 3) for _ in range(6)}, Counter()
        for word, count in corpus.items():
            for i in range(len(word)):
                for j in range(i + 2, min(i + 16, len(word)) + 1):
                    n[word[i:j]] += count
        ranked = sorted(n, key=lambda piece: ((1 - n[piece]) * len(piece), len(piece), piece))
        assert tr._seeds(corpus, 30, bool) == {piece: n[piece] for piece in ranked[:30]}


def test_pruning_goes_by_loss_and_keeps_every_character():
    # "ab" is more frequent than "xyzw", but a and b are so common alone that it saves little.
    corpus = {"ab": 30, "a": 200, "b": 200, "xyzw": 20}
    tok = tr.train(corpus, "unigram", vocab_size=8, byte_fallback=False)
    assert list(tok.vocab) == ["<unk>", *"abwxyz", "xyzw"]


def test_unigram_scores_are_a_distribution_even_for_one_long_word():
    for model in (
        tr.train({"abc" * 1500: 1}, "unigram", vocab_size=270).model,
        trained("unigram").model,
    ):
        assert sum(map(math.exp, model.scores.values())) == pytest.approx(1)
        learned = [(-score, piece) for piece, score in model.scores.items() if len(piece) > 1]
        assert learned == sorted(learned) and all(map(math.isfinite, model.scores.values()))


# Tokenizer ----------------------------------------------------------------------------------------

LOSSLESS = [(algorithm, {}) for algorithm in ALGORITHMS]
LOSSLESS += [(algorithm, {"coverage": 0.9}) for algorithm in ALGORITHMS]
LOSSLESS += [("bpe", {"byte_level": True, "split": "gpt4"}), ("bpe", {"keep_marks": True})]


@each("algorithm, options", LOSSLESS)
def test_round_trip_with_spans_that_cover_the_text(algorithm, options):
    tok = trained(algorithm, **options)
    sampling = {"bpe": {"dropout": 0.2}, "unigram": {"alpha": 0.2}}.get(algorithm, {})
    assert sorted(tok.vocab.values()) == list(range(1000))
    for text in LOOKALIKES + SPACING + random_texts(200):
        for how in {}, sampling:
            ids, tokens = (
                tok.encode(text, rng=Random(0), **how),
                tok.tokenize(text, rng=Random(0), **how),
            )
            assert tok.decode(ids) == "".join(tok.decode_stream(ids)) == text
            assert [token.id for token in tokens] == ids
            assert {i for t in tokens for i in range(t.start, t.end)} == set(range(len(text)))


@each(
    "options",
    [{"algorithm": a, "split": s} for a in ALGORITHMS for s in ("none", "words")]
    + [{"algorithm": "wordpiece", "split": "whitespace"}]
    + [{"end_of_word": mark, "split": "whitespace"} for mark in ("</w>", "@@", "b")],
)
def test_a_corpus_full_of_reserved_spellings_teaches_none(options, tmp_path):
    tok, _ = exhaust(LOOKALIKES * 5, special_tokens=["</s>"], **options)
    assert not {"</s>", "<unk>", "<0x41>"} & set(tok.model.pieces)
    for text in LOOKALIKES:
        assert tok.decode(tok.encode(text)) == text and min(tok.encode(text)) > 1
    assert_same(tok, reloaded(tok, tmp_path), LOOKALIKES)


@each("model", [tr.BPE([("<", "s"), ("<s", ">")]), tr.WordPiece(["<s>"]), tr.Unigram({"<s>": -1})])
def test_text_spells_a_special_token_only_when_allowed(model):
    tok = tr.Tokenizer(model, split="none", special_tokens=["<s>", "<s>>"])
    assert 0 not in tok.encode("<s>") and tok.decode(tok.encode("<s>")) == "<s>"
    assert tok.tokenize("a<s>><s>", allow_special=True)[1:] == [(1, "<s>>", 1, 5), (0, "<s>", 5, 8)]


@each(
    "model, expected",
    [
        (tr.BPE([("a", "b")]), ["a", "<unk>", "<unk>", "b"]),
        (tr.WordPiece(["a", "ab", "##b"]), ["<unk>"]),
        (tr.Unigram({"a": -2, "b": -2, "ab": -1}), ["a", "<unk>", "b"]),
    ],
)
def test_an_unknown_character_is_never_skipped(model, expected):
    assert pieces(tr.Tokenizer(model, byte_fallback=False), "aXXb") == expected


def test_max_length_keeps_the_template():
    tok = tr.Tokenizer(
        tr.BPE([], alphabet="ab"), special_tokens=["[C]", "[S]"], template="[C] $A [S]"
    )
    assert [t[1:] for t in tok.tokenize("ab", max_length=3)] == [
        ("[C]", 0, 0),
        ("a", 0, 1),
        ("[S]", 0, 0),
    ]
    assert tok.decode(tok.encode("ab", max_length=3)) == "[C]a[S]"
    assert tok.decode(tok.encode("ab"), skip_special_tokens=True) == "ab"
    assert tok.encode("ab", add_special_tokens=False, max_length=0) == []
    with refused("max_length"):
        tok.encode("ab", max_length=1)


def test_broken_bytes_decode_as_utf8_does_streamed_or_not():
    tok, rng = tr.Tokenizer(tr.BPE([])), Random(0)
    assert list(tok.decode_stream(byte + 1 for byte in b"\xc3\xa9\xe2a")) == ["é", "\ufffda"]
    for _ in range(300):
        data = bytes(rng.choices(b"a \xc3\xa9\xe2\x82\xed\xa0\xf0\x9f\xff", k=6))
        ids = [byte + 1 for byte in data]
        assert tok.decode(ids) == "".join(tok.decode_stream(ids)) == data.decode(errors="replace")


def test_the_stream_does_not_hold_back_a_real_replacement_character():
    tok = tr.Tokenizer(tr.BPE([]))
    ids = iter(tok.encode("\ufffda"))
    assert next(tok.decode_stream(ids)) == "\ufffd" and list(ids) == tok.encode("a")


@each("algorithm", ALGORITHMS)
def test_a_very_long_word_round_trips(algorithm):
    tok = trained(algorithm)
    for text in "ther" * 5000, " " * 20_000 + "x":
        assert tok.decode(tok.encode(text)) == text


def test_the_cache_is_bounded_in_entries_and_in_their_length():
    lengths = tr._Cache(len)
    assert lengths["a" * 33] == 33 and not lengths
    assert all(lengths[str(n)] for n in range(200_010)) and 0 < len(lengths) <= 200_000


@each("algorithm", ALGORITHMS)
def test_tokenizers_pickle_and_threads_share_them(algorithm):
    tok, texts = trained(algorithm), CORPUS.splitlines()
    expected = list(map(tok.encode, texts))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(pickle.loads(pickle.dumps(tok)).encode, texts)) == expected
    with pytest.raises(TypeError):
        tok.vocab["new"] = 0


def test_a_model_with_a_very_long_piece_pickles_after_use():
    tok = tr.Tokenizer(tr.WordPiece(["a" * 5000]))
    assert tok.encode("a" * 5000) == pickle.loads(pickle.dumps(tok)).encode("a" * 5000) == [257]


def test_measure_counts_what_a_text_costs():
    model = tr.BPE([("a", "b")], alphabet=" ")
    assert tr.Tokenizer(model).measure(["ab é", "a"]) == (5, 3, 6, 0, 2, 5 / 3)
    assert tr.Tokenizer(model, byte_fallback=False).measure({"é": 2}) == (2, 2, 4, 2, 0, 1)


def test_restrict_undoes_the_first_merge_of_a_rare_piece_recursively(tmp_path):
    tok = tr.Tokenizer(tr.BPE([("a", "b"), ("b", "c"), ("ab", "c"), ("a", "bc"), ("abc", "d")]))
    narrow = tok.restrict(["ab", "ab", "abcd", "bc", "bc"], 2)
    assert [t[1:] for t in narrow.tokenize("abcd")] == [("ab", 0, 2), ("c", 2, 3), ("d", 3, 4)]
    assert narrow.vocab == tok.vocab and pieces(tok, "abcd") == ["abcd"]
    assert pieces(tr.Tokenizer(narrow.model, special_tokens=["bc"]), "abcd") == ["ab", "c", "d"]
    with pytest.warns(UserWarning, match="other libraries ignore restrict"):
        tr.save(narrow, tmp_path / "narrow.json")
    assert_same(narrow, tr.load(tmp_path / "narrow.json"), ["abcd abc bc"])


@each(
    "call, cause",
    [
        (lambda: trained("bpe").encode("a\ud800"), r"lone surrogate.*U\+D800 at index 1"),
        (lambda: trained("bpe").tokenize(b"a"), "expected a str, not bytes"),
        (lambda: trained("bpe").encode("a", dropout=1.5), "dropout"),
        (lambda: trained("bpe").encode("a", alpha=1), "alpha applies only"),
        (lambda: trained("bpe").encode("a", rng=7), "rng"),
        (lambda: trained("unigram").encode("a", dropout=0.1), "dropout applies only"),
        (lambda: trained("unigram").encode("a", alpha=math.nan), "alpha"),
        (lambda: trained("unigram").restrict("a", 1), "only to BPE"),
        (lambda: trained("bpe").restrict([], 1), "empty"),
        (lambda: trained("bpe").decode([1000]), "id 1000"),
        (lambda: list(trained("bpe").decode_stream([-1])), "id -1"),
        (lambda: trained("bpe").decode([1.0]), "integers"),
        (lambda: tr.BPE(["ab"]), "pair"),
        (lambda: tr.BPE({("a", "b")}), "order"),
        (lambda: tr.WordPiece(["a", ""]), "non-empty"),
        (lambda: tr.Unigram({"a": math.nan}), "finite"),
        (lambda: tr.Split("a", "glued"), "behavior"),
        (lambda: tr.Tokenizer(tr.BPE([(" ", "a")]), byte_level=True), "GPT-2's alphabet"),
    ],
)
def test_a_bad_call_names_its_cause(call, cause):
    with refused(cause):
        call()


# Training -----------------------------------------------------------------------------------------


def test_training_ignores_corpus_order_and_hash_seed(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(f"""
import hashlib, random, sys
sys.path.insert(0, {str(ROOT)!r})
import tokenize_ref as tr
lines = {CORPUS.splitlines()[:40] + ["ab ac ad"]!a}
random.Random(sys.argv[1]).shuffle(lines)
for algorithm in {ALGORITHMS}:
    tr.save(tr.train(lines, algorithm, vocab_size=300, byte_fallback=False), "out.json")
    print(hashlib.sha256(open("out.json", "rb").read()).hexdigest())
""")
    outputs = {run(n, script=script, cwd=tmp_path, PYTHONHASHSEED=n).stdout for n in "123"}
    assert [len(output.split()) for output in outputs] == [3]


def test_ids_run_from_special_tokens_to_learned_pieces_and_shards_add_up():
    options, shards = {"special_tokens": ["<s>"], "normalize": "lowercase"}, ["BA<s>ba", "ba"]
    counts = sum((tr.count_words(shard, **options) for shard in shards), Counter())
    assert counts == {"ba": 3}
    expected = ["<s>", "<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), "a", "b", "ba"]
    for corpus in iter(shards), counts:
        assert list(tr.train(corpus, vocab_size=261, **options).vocab) == expected


@each("algorithm", ALGORITHMS)
def test_coverage_leaves_the_rarest_characters_out_of_every_piece(algorithm):
    tok, _ = exhaust({"aabb": 4, "azbz": 1}, algorithm, coverage=0.9)
    assert not any("z" in piece for piece in tok.model.pieces)
    assert pieces(tok, "az") == ["a", "<0x7A>"]


def test_no_piece_passes_a_thousand_characters():
    assert max(map(len, exhaust("a" * 5000)[0].vocab)) in range(512, 1001)


def test_a_tiny_corpus_warns_how_little_text_there_was():
    with pytest.warns(UserWarning, match="only 10 characters"):
        assert len(tr.train("corpus.txt", vocab_size=1000).vocab) < 1000


@each(
    "temperature, large, small",
    [(5, 1000, 631), (1, 1000, 100), (0.5, 10_000, 100), (math.inf, 1000, 1000)],
)
def test_balance_gives_shares_by_a_power_of_the_word_count(temperature, large, small):
    assert tr.balance({"x": {"a": 1000}, "y": {"b": 100}}, temperature) == {"a": large, "b": small}


@each("counts, temperature", [({"x": {"a": 1}}, 0), ({"x": {}}, 5), ({"x": "text"}, 5), ({}, 5)])
def test_balance_refuses_what_it_cannot_weigh(counts, temperature):
    with refused("temperature|words|counts|languages"):
        tr.balance(counts, temperature)


@each(
    "options, cause",
    [
        ({"vocab_size": 5}, "need 263.*coverage.*byte_fallback=False"),
        ({"corpus": ""}, "empty"),
        ({"corpus": {"a": 0}}, "count of 'a'"),
        ({"corpus": [b"a"]}, "bytes"),
        ({"corpus": Path("corpus.txt")}, "must be text"),
        ({"algorithm": "sentencepiece"}, "unknown algorithm"),
        ({"split": "spaces"}, "unknown split rule"),
        ({"normalize": "upper"}, "unknown normalization"),
        ({"coverage": 0}, "coverage"),
        ({"coverage": 0.5, "byte_level": True}, "coverage"),
        ({"score": "ratio"}, "score applies only"),
        ({"end_of_word": "</w>"}, "drops whitespace"),
        ({"algorithm": "unigram", "byte_level": True}, "byte_level"),
        ({"algorithm": "wordpiece", "end_of_word": "_"}, "end_of_word"),
        ({"algorithm": "unigram", "keep_marks": True}, "keep_marks"),
        ({"keep_marks": True, "coverage": 0.9}, "keep_marks"),
        ({"keep_marks": True, "split": "gpt2"}, "rule that keeps marks"),
        ({"special_tokens": ["x"]}, "two characters"),
        ({"special_tokens": ["<s>", "<s>"]}, "twice"),
        ({"special_tokens": {"<s>"}}, "order"),
        ({"special_tokens": ["<0x41>"]}, "reserved"),
        ({"special_tokens": ["##x"], "algorithm": "wordpiece"}, "mark"),
        ({"template": "<s> $A"}, "no special token"),
        ({"template": "$A $A"}, "once"),
    ],
)
def test_a_bad_training_option_names_its_cause(options, cause):
    with refused(cause):
        tr.train(**{"corpus": "abcdef", "vocab_size": 300} | options)


# Loading ------------------------------------------------------------------------------------------


def part(kind, **options):
    return {"type": kind, **options}


def bpe(vocab, merges=(), **options):
    return part("BPE", vocab={p: id for id, p in enumerate(vocab)}, merges=merges, **options)


def added(content, **flags):
    return {"id": 0, "content": content, "normalized": False, "special": False} | flags


def charsmap(table):
    """Lay out a double-array trie with one block of 256 units for each node."""
    keys = {key.encode(): value.encode() for key, value in table.items()}
    nodes = sorted({key[:i] for key in keys for i in range(len(key) + 1)})
    units, values = [256 << 10] + [0] * (256 * len(nodes) + 255), b""
    for number, node in enumerate(nodes[1:], 2):
        index = 256 * (nodes.index(node[:-1]) + 1) ^ node[-1]
        units[index] = (index ^ 256 * number) << 10 | (node in keys) << 8 | node[-1]
        if node in keys:
            units[256 * number], values = 1 << 31 | len(values), values + keys[node] + b"\0"
    return base64.b64encode(
        struct.pack(f"<I{len(units)}I", 4 * len(units), *units) + values
    ).decode()


@pytest.fixture
def load(tmp_path):
    """Load a file made of the given parts. Its model, unless given, knows nothing but bytes."""

    def load(**parts):
        model = bpe([f"<0x{byte:02X}>" for byte in range(256)], byte_fallback=True)
        path = tmp_path / "made.json"
        path.write_text(json.dumps({"version": "1.0", "model": model} | parts))
        return tr.load(path)

    return load


@each(
    "normalizer, text, expected",
    [
        (part("NFKC"), "ﬁe\u0301", "fié"),
        (part("Lowercase"), "ΟΔΟΣ", "οδοσ"),
        (part("StripAccents"), "ée\u0301कि", "éeक"),
        (part("BertNormalizer"), "Ü\0\u200b\n中", "u  中 "),
        (part("BertNormalizer", strip_accents=False, lowercase=True), "Über", "über"),
        (part("BertNormalizer", lowercase=False, clean_text=False), "Ü\n", "Ü\n"),
        (part("Strip", strip_left=False, strip_right=True), " a b \n", " a b"),
        (part("Replace", pattern={"String": "."}, content="\\1"), "a.", "a\\1"),
        (part("Replace", pattern={"Regex": "b*"}, content="-"), "abc", "-a-c-"),
        (
            part("Sequence", normalizers=[part("Prepend", prepend=" "), part("ByteLevel")]),
            "é",
            "ĠÃ©",
        ),
        (part("Nmt"), "a\x01\u200bb", "a b"),
        (
            part(
                "Precompiled",
                precompiled_charsmap=charsmap(
                    {"e\u0302": "ê", "e\u0302\u0301": "ế", "xy": "", "A": "a"}
                ),
            ),
            "Ae\u0302\u0301 e\u0302 exy x",
            "aế ê e x",
        ),
    ],
)
def test_each_normalizer_of_a_file(load, normalizer, text, expected):
    tok = load(normalizer=normalizer)
    assert bytes(tok.encode(text)).decode() == expected
    assert [token.id for token in tok.tokenize(text)] == tok.encode(text)
    assert pickle.loads(pickle.dumps(tok)).encode(text) == tok.encode(text)


@each(
    "stages, text, expected",
    [
        ([part("BertPreTokenizer")], "a, b", "a|,|b"),
        ([part("Whitespace")], "a_1?! b", "a_1|?!|b"),
        ([part("WhitespaceSplit"), part("Digits", individual_digits=True)], "a12 b", "a|1|2|b"),
        ([part("Punctuation", behavior="Contiguous")], "a?!b", "a|?!|b"),
        ([part("Punctuation")], "a?!", "a|?|!"),
        (
            [part("CharDelimiterSplit", delimiter="."), part("FixedLength", length=2)],
            "abc.d",
            "ab|c|d",
        ),
        ([part("Split", pattern={"String": "."}, behavior="MergedWithNext")], "a.b", "a|.b"),
        ([part("ByteLevel", add_prefix_space=True)], "it's", "Ġit|'s"),
        ([part("ByteLevel", add_prefix_space=False), part("Digits")], "ü", "Ã|¼"),
        ([part("Metaspace", replacement="▁", add_prefix_space=True)], "a  b", "▁a|▁|▁b"),
        ([part("Metaspace", replacement="▁", prepend_scheme="never", split=False)], "a b", "a▁b"),
        (
            [part("Digits"), part("Metaspace", replacement="▁", prepend_scheme="first")],
            "a1",
            "▁a|1",
        ),
    ],
)
def test_each_pre_tokenizer_of_a_file(load, stages, text, expected):
    vocab = list(dict.fromkeys(expected.split("|")))
    model = bpe(vocab, ignore_merges=True)  # a word that is not one of these gets no id
    tok = load(pre_tokenizer=part("Sequence", pretokenizers=stages), model=model)
    assert pieces(tok, text) == expected.split("|")
    assert tok.encode(text) == list(map(vocab.index, expected.split("|")))


@each(
    "decoders, vocab, expected",
    [
        (None, ["a", "b"], "a b"),
        ([part("WordPiece")], ["##a", "##b", "c", ".", "n't"], "##ab c.n't"),
        ([part("WordPiece", prefix="@", cleanup=False)], ["a", "@b", "."], "ab ."),
        ([part("BPEDecoder")], ["a", "b</w>", "c</w>"], "ab c"),
        ([part("Metaspace", replacement="▁")], ["▁a▁b", "▁c"], "a b c"),
        ([part("Metaspace", replacement="▁", prepend_scheme="never")], ["▁a"], " a"),
        ([part("ByteLevel")], ["ĠÃ", "©", "中"], " é中"),
        ([part("Strip", content="_", start=1, stop=2)], ["__a___", "_b"], "_a_b"),
        (
            [part("ByteFallback"), part("Fuse"), part("Strip", content=" ", start=2, stop=1)],
            [" ", "  ", "<0xC3>", "<0xA9>", "<0xE2>", "a ", "b  "],
            " é\ufffda b ",
        ),
    ],
)
def test_each_decoder_of_a_file(load, decoders, vocab, expected):
    tok = load(model=bpe(vocab), decoder=decoders and part("Sequence", decoders=decoders))
    ids = range(len(vocab))
    assert tok.decode(ids) == "".join(tok.decode_stream(ids)) == expected


@each(
    "model, text, expected",
    [
        (bpe(["a", "b", "c", "ab", "abc"], ["a b"], ignore_merges=True), "abc", "abc"),
        (bpe(["a", "b", "c", "ab", "abc"], [["a", "b"]]), "abc", "ab c"),
        (bpe(["a", "b", "c", "ab", "bc"], ["a b", "b c", "a b"]), "abc", "a bc"),
        (bpe(["?", "a"], unk_token="?", fuse_unk=True), "xxax", "? a ?"),
        (bpe(["?", "<0x78>"], unk_token="?", byte_fallback=True), "xy", "<0x78> ?"),
        (
            bpe(
                ["a", "+b", "+b.", "ab"],
                ["a +b"],
                continuing_subword_prefix="+",
                end_of_word_suffix=".",
            ),
            "abb",
            "ab +b.",
        ),
        (bpe(["a", "▁", "a▁", ".", "a."], ["a ▁", "a ."]), "a▁a.", "a▁ a."),
        (bpe(["a", "▁", "▁▁", "▁a"], ["▁ ▁", "▁ a"]), "a▁▁a▁a", "a ▁▁ a ▁a"),
        (
            {"vocab": {"?": 0, "a": 1, "##a": 2}, "unk_token": "?", "max_input_chars_per_word": 2},
            "aaa",
            "?",
        ),
        ({"vocab": [["?", 0], ["a", -1], ["aa", -1.5]], "unk_id": 0}, "aaaxx", "a aa ?"),
    ],
)
def test_each_model_option_of_a_file(load, model, text, expected):
    tok = load(model=model)
    assert pieces(tok, text) == expected.split()
    assert tok.encode(text) == [tok.vocab[piece] for piece in expected.split()]


def test_a_files_scores_are_read_as_hugging_face_reads_them():
    assert tr._as_they_read(-2.0122928619384766) == -2.012292861938477  # as it reads one of T5's
    assert all(
        tr._as_they_read(score) == score for score in trained("unigram").model.scores.values()
    )


def test_cutting_off_a_last_character_for_the_cache_changes_no_id(load):
    for rng in map(Random, range(20)):
        vocab = {random_word(rng, "▁ab.", 3): -rng.random() for _ in range(10)}
        model = part("Unigram", vocab=[["<unk>", 0], *vocab.items()], unk_id=0)
        tok = load(model=model, pre_tokenizer=part("Metaspace", replacement="▁"))
        for text in (random_word(rng, " ab.") for _ in range(30)):
            assert tok.encode(text) == [token.id for token in tok.tokenize(text)]


def test_a_file_with_no_way_to_write_a_character_warns(load):
    model = bpe(["a", "b", "ab"], ["a b"])
    with pytest.warns(UserWarning, match="left out"):
        assert pieces(load(model=model), "aXb") == ["a", "b"]
    with pytest.warns(UserWarning, match="left out"):  # as in Falcon
        assert pieces(load(model=model, normalizer=part("ByteLevel")), "a\4b") == ["ab"]


def test_a_loaded_model_in_a_new_tokenizer_leaves_the_files_options_behind(load):
    model = part("WordPiece", vocab={"?": 0, "a": 1}, unk_token="?", max_input_chars_per_word=2)
    tok = tr.Tokenizer(load(model=model).model)
    assert tok.decode(tok.encode("aaaa")) == "aaaa"
    with refused("prefix"):
        tr.Tokenizer(load(model=model | {"continuing_subword_prefix": "+"}).model)


def test_added_tokens_follow_their_flags(load):
    tokens = [added("<s>", special=True), added("<m>", lstrip=True, rstrip=True)]
    tokens += [added("ID", single_word=True), added("Low", normalized=True)]
    tok = load(added_tokens=tokens, normalizer=part("Lowercase"))
    assert tok.encode("<s>") == list(b"<s>") and tok.encode("<s>", allow_special=True) == [256]
    assert tok.tokenize("a <m> b")[1] == (257, "<m>", 1, 6)
    assert tok.encode("ID.IDs LOW") == [258, *b".ids ", 259]


def test_a_files_model_never_spells_a_special_token(load):
    unigram = part("Unigram", vocab=[["<s>", 0], ["<", -9], ["s>", -9], ["s", -9], [">", -9]])
    for model in bpe(["<s>", "<", "s>", "s", ">"], ["s >", "< s>"], ignore_merges=True), unigram:
        assert load(model=model, added_tokens=[added("<s>", special=True)]).encode("<s>") == [1, 2]


def test_an_added_token_of_a_byte_level_file_is_plain_text(load):
    tok = load(
        model=bpe(["Ġ"]), added_tokens=[added("café"), added("Ġ")], decoder=part("ByteLevel")
    )
    assert tok.decode([1, 0]) == "café "


@each("scheme, expected", [("always", "▁ a <s> ▁ b"), ("first", "▁ a <s> b")])
def test_metaspace_prepends_after_a_special_token_only_if_always(load, scheme, expected):
    metaspace = part("Metaspace", replacement="▁", prepend_scheme=scheme)
    tok = load(model=bpe("▁ab"), pre_tokenizer=metaspace, added_tokens=[added("<s>", special=True)])
    assert tok.encode("a<s>b", allow_special=True) == [tok.vocab[p] for p in expected.split()]


def test_a_files_template_applies_and_its_padding_and_truncation_do_not(load):
    single = [{"SpecialToken": {"id": "s"}}, {"Sequence": {"id": "A"}}]
    template = part("TemplateProcessing", single=single, special_tokens={"s": {"ids": [1, 2]}})
    tok = load(post_processor=template, truncation={"max_length": 1}, padding={"pad_id": 0})
    assert tok.encode("ab") == [1, 2, *b"ab"]
    roberta = part("RobertaProcessing", cls=["a", 1], sep=["a", 1], trim_offsets=True)
    tok = load(model=bpe([" ", "a", " a"], [[" ", "a"]]), post_processor=roberta)
    assert spans(tok, "a a") == [(0, 0), (0, 1), (2, 3), (0, 0)]


def test_a_known_rank_file_merges_by_the_rank_of_the_result(tmp_path, monkeypatch):
    ranks = [bytes([byte]) for byte in range(256)] + [b"bc", b"ab", b"abc", b" xyz"]
    data = b"".join(b"%s %d\n" % (base64.b64encode(p), rank) for rank, p in enumerate(ranks))
    path = tmp_path / "small.tiktoken"
    path.write_bytes(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"))
    with refused("small.tiktoken.*cl100k_base"):
        tr.load(path)
    monkeypatch.setitem(tr._TIKTOKEN, tr.hashlib.sha256(data).hexdigest(), (tr._GPT4, {300: "end"}))
    tok = tr.load(path)
    assert tok.encode("abcd xyz<|end|>", allow_special=True) == [258, ord("d"), 259, 300]
    assert_same(tok, reloaded(tok, tmp_path), ["abcd xyz<|end|>", "abc" * 30])


@each(
    "parts, cause",
    [
        ({"version": "2.0"}, "version"),
        ({"surprise": 1}, "surprise"),
        ({"model": part("WordLevel", vocab={})}, "WordLevel"),
        ({"model": bpe("ab", ["a c"])}, "'a' and 'c'"),
        ({"model": bpe("ab", ["a b c"])}, "pair"),
        ({"model": bpe("a", dropout=0.1)}, "dropout"),
        ({"model": bpe("a", unk_token="?")}, "unk_token"),
        ({"model": bpe(["\ud800"])}, "surrogate"),
        ({"model": bpe("a", byte_fallback=True, end_of_word_suffix="_")}, "byte_fallback"),
        ({"model": bpe("a", tokenize_ref={"rare": ["a"]})}, "rare"),
        ({"model": part("BPE", vocab={"a": 0, "b": 0}, merges=[])}, "same id"),
        ({"model": part("BPE", vocab={"a": "0"}, merges=[])}, "integer"),
        ({"model": part("Unigram", vocab=[["a", None]])}, "score"),
        ({"model": part("Unigram", vocab=[["a", 0]], unk_id=1)}, "unk_id"),
        ({"normalizer": part("Rot13")}, "Rot13"),
        ({"normalizer": part("NFC", quick=True)}, "quick"),
        ({"normalizer": part("Prepend", prepend=1)}, "prepend"),
        ({"normalizer": part("Precompiled", precompiled_charsmap="AAAB")}, "Precompiled"),
        ({"normalizer": part("Sequence", normalizers=[part("NFC")] * 101)}, "stages"),
        (
            {"normalizer": part("Precompiled", precompiled_charsmap=charsmap({"a": "bcdef"})[:-4])},
            "cut off",
        ),
        ({"pre_tokenizer": part("UnicodeScripts")}, "UnicodeScripts"),
        (
            {"pre_tokenizer": part("Split", pattern={"Regex": r"\X"}, behavior="Isolated")},
            "pattern",
        ),
        ({"pre_tokenizer": part("Metaspace", replacement="▁", prepend_scheme="odd")}, "odd"),
        ({"decoder": part("CTC")}, "CTC"),
        ({"decoder": part("Sequence", decoders=[part("Fuse"), part("WordPiece")])}, "WordPiece"),
        ({"post_processor": part("BertProcessing", cls=["a", 999], sep=["a", 0])}, "template"),
    ],
)
def test_an_unsupported_part_is_refused_by_name(load, parts, cause):
    with refused(f"made.json: .*{cause}"):
        load(**parts)


@each(
    "data, cause",
    [(None, "No such file"), (b" ", "empty"), (b'{"model": {', "JSON"), (b"\x80\0\xff", "JSON")]
    + [(b"[" * 10**5, "nested"), (b"[1]", "not a tokenizer.json"), (b"0" * 10**6, "larger than")],
    ids=lambda value: repr(value)[:20],
)
def test_a_bad_file_is_refused_by_name(tmp_path, monkeypatch, data, cause):
    monkeypatch.setattr(tr, "_LARGEST_FILE", 10**6 - 1)
    if data:
        (tmp_path / "bad.json").write_bytes(data)
    with refused(f"bad.json: .*{cause}"):
        tr.load(tmp_path / "bad.json")


# Saving -------------------------------------------------------------------------------------------


def reloaded(tok, folder):
    with quiet():
        tr.save(tok, folder / "saved.json")
    return tr.load(folder / "saved.json")


def assert_same(tok, other, texts):
    assert tok.vocab == other.vocab
    for text in texts:
        assert tok.tokenize(text, allow_special=True) == other.tokenize(text, allow_special=True)
        ids = tok.encode(text)
        assert ids == other.encode(text) and tok.decode(ids) == other.decode(ids)


@each(
    "algorithm, options",
    LOSSLESS
    + [
        ("bpe", {"end_of_word": "</w>", "split": "treebank", "normalize": ("nfkc", "lowercase")}),
        ("bpe", {"byte_level": True, "special_tokens": ("<é>",), "template": "$A <é>"}),
        ("wordpiece", {"split": "bert", "special_tokens": ("[C]",), "template": "[C] $A"}),
        ("wordpiece", {"normalize": "strip_accents", **PLAIN}),
        ("unigram", {"special_tokens": ("<unk>", "</s>"), **PLAIN}),
    ],
)
def test_load_after_save_keeps_ids_spans_text_and_bytes(algorithm, options, tmp_path):
    tok = trained(algorithm, **options)
    again, first = reloaded(tok, tmp_path), (tmp_path / "saved.json").read_bytes()
    assert_same(tok, again, LOOKALIKES + SPACING + random_texts(60))
    reloaded(again, tmp_path)
    assert (tmp_path / "saved.json").read_bytes() == first and json.loads(first)["version"] == "1.0"


def test_ties_between_hand_made_scores_survive_saving(tmp_path):
    for rng in map(Random, range(20)):
        scores = {piece: math.log(rng.random()) - 3 for piece in ("x", "a", "aa", "aaa")}
        tok = tr.Tokenizer(tr.Unigram(scores), byte_fallback=False)
        assert_same(tok, reloaded(tok, tmp_path), ["x" + "a" * n for n in range(20)])


FORMAT_1 = r"""{"version": "1.0",
"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "\\S+"}, "behavior": "Removed",
    "invert": true},
"decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"Regex": "(?<=[\\s\\S])_\\z"}, "content": " "},
    {"type": "ByteFallback"}, {"type": "Fuse"},
    {"type": "Replace", "pattern": {"Regex": " \\z"}, "content": ""}]},
"model": {"type": "BPE", "byte_fallback": true, "end_of_word_suffix": "_", "merges": [["a", "b_"]],
    "vocab": {"<0x20>": 0, "<0x78>": 1, "a": 2, "b_": 3, "ab_": 4},
    "tokenize_ref": {"byte_fallback": true, "boundary_byte": true, "rare": ["ab_"]}}}"""


def test_our_own_keys_in_the_first_format_keep_their_meaning(tmp_path):
    (tmp_path / "old.json").write_text(FORMAT_1)
    tok = tr.load(tmp_path / "old.json")
    assert tok.encode("x ab") == [1, 0, 2, 3] and tok.decode([1, 0, 4]) == "x ab"


def test_a_byte_order_mark_crlf_or_an_archive_changes_nothing(tmp_path):
    tr.save(trained("bpe"), tmp_path / "clean.json")
    data = b"\xef\xbb\xbf" + (tmp_path / "clean.json").read_bytes().replace(b"\n", b"\r\n")
    with zipfile.ZipFile(tmp_path / "package.zip", "w") as archive:
        archive.writestr("tok.json", data)
    with zipfile.ZipFile(tmp_path / "package.zip") as archive:
        assert_same(trained("bpe"), tr.load(zipfile.Path(archive, "tok.json")), SPACING)


def test_save_warns_of_what_other_libraries_will_encode_differently(tmp_path):
    for tok in trained("wordpiece"), tr.Tokenizer(tr.BPE([], end_of_word="_"), split="bert"):
        with pytest.warns(UserWarning, match="any word that needs a byte piece"):
            tr.save(tok, tmp_path / "tok.json")


def test_a_failed_save_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "tok.json").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with refused("tok.json: No space left"):
        tr.save(trained("bpe"), tmp_path / "tok.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


# Command line -------------------------------------------------------------------------------------

TEXT = "the café\n\n 中文 and\ta\u2028b\rc \n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A folder with a model, a text, and the text in UTF-16."""
    path = tmp_path_factory.mktemp("commands")
    tr.save(trained("bpe", special_tokens=("<s>",), template="<s> $A"), path / "m.json")
    (path / "text").write_bytes(TEXT.encode())
    (path / "wide").write_bytes(TEXT.encode("utf-16"))
    return path


def test_encode_then_decode_gives_the_lines_back_however_they_were_saved(folder):
    ids = run("encode", "m.json", "text", cwd=folder).stdout
    assert ids.splitlines()[0].split() == [
        b"%d" % i for i in tr.load(folder / "m.json").encode("the café")
    ]
    windows = b"\xef\xbb\xbf" + TEXT.encode().replace(b"\n", b"\r\n")
    locale = {"LC_ALL": "C", "PYTHONIOENCODING": "ascii", "cwd": folder}
    assert run("encode", "m.json", stdin=windows, **locale).stdout == ids
    assert run("encode", "m.json", "--encoding", "utf-16", "wide", cwd=folder).stdout == ids
    assert run("decode", "m.json", stdin=ids, **locale).stdout == TEXT.encode()


@each("data, lines", [(b"a\rb\r", ["a\n", "b\n"]), (b"a\rb\n", ["a\rb\n"]), (b"\xef\xbb\xbf", [])])
def test_a_lone_cr_ends_a_line_only_in_a_file_with_no_lf(tmp_path, data, lines):
    (tmp_path / "text").write_bytes(data)
    assert list(tr._lines(tmp_path / "text", "utf-8")) == lines


def test_pieces_are_visible_and_a_seed_repeats_a_sample(folder):
    def output(*flags):
        return run("encode", "m.json", "--pieces", *flags, stdin=b" the\t\n" * 9, cwd=folder).stdout

    assert output().decode().splitlines()[0] == "<s> ␣the \\t"
    assert (
        output("--dropout", 0.5, "--seed", 1) == output("--dropout", 0.5, "--seed", 1) != output()
    )


def test_deleting_the_joiners_restores_the_line(folder):
    result = run("encode", "m.json", "--joiner", "@@", stdin="a the 龘龘x".encode(), cwd=folder)
    assert result.stdout.decode() == "a the 龘@@ 龘@@ x\n"
    for tok in (
        trained("wordpiece"),
        trained("bpe", byte_level=True, split="gpt4"),
        exhaust("@@ a")[0],
    ):
        for line in LOOKALIKES + ["@@ @@@  @"] + random_texts(50):
            assert tr._with_joiners(line, tok.tokenize(line), "@@").replace("@@ ", "") == line


def test_train_takes_the_options_and_compare_tabulates_the_cost(tmp_path):
    (tmp_path / "big").write_text("AB AB AB AB cd cd\n" * 10)
    (tmp_path / "small").write_text("xy é\n", "utf-8")
    flags = "--vocab-size 10 --split whitespace --normalize lowercase --no-byte-fallback".split()
    assert (
        run(
            "train", "big", "small", "-o", "m", "--temperature", 100, *flags, cwd=tmp_path
        ).returncode
        == 0
    )
    assert tr.load(tmp_path / "m").model.merges == (("a", "b"), ("x", "y"))
    table = run("compare", "-m", "m", "big", "small", cwd=tmp_path).stdout.decode().splitlines()
    assert table[1].split() == "m big 80 1.33 2.12 0.00% 0.00% 1.00".split()
    assert table[2].split() == "m small 2 1.00 2.50 0.00% 0.00% 0.03".split()


@each(
    "arguments, cause",
    [
        ("encode nothing.json", "nothing.json"),
        ("encode m.json wide", "wide.*--encoding"),
        ("encode m.json --encoding klingon", "klingon"),
        ("encode m.json --alpha 1", "alpha"),
        ("decode m.json text", "text, line 1: 'the' is not an id"),
        ("train missing -o no/such/folder --vocab-size 300", "no/such/folder"),
        ("train text -o text --vocab-size 300", "also an input"),
        ("train text -o m.json --vocab-size 3", "too small"),
        ("train text", "required"),
        ("train text/inside -o new --vocab-size 300", "text/inside"),
    ],
)
def test_a_mistake_is_one_line_and_harms_no_file(folder, arguments, cause):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = run(*arguments.split(), cwd=folder)
    [line] = result.stderr.decode().splitlines()
    assert result.returncode and re.search(cause, line)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_compare_reads_a_pipe_once_for_all_models(folder):
    table = run("compare", "-m", "m.json", "-m", "m.json", "-", stdin=b"a\n" * 1500, cwd=folder)
    assert [row.split()[2] for row in table.stdout.splitlines()] == [b"tokens", b"1500", b"1500"]


def test_a_closed_pipe_is_quiet(folder):
    command = [sys.executable, MODULE, "encode", folder / "m.json", ROOT / "corpus.txt"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


# Demo ---------------------------------------------------------------------------------------------


@each("alone", [False, True])
def test_the_demo_runs_anywhere_on_any_console_with_or_without_its_corpus(tmp_path, alone):
    script = shutil.copy(MODULE, tmp_path) if alone else MODULE
    result = run(script=script, cwd=tmp_path, PYTHONIOENCODING="ascii")
    assert (result.returncode, result.stderr) == (0, b"")
    assert re.search(rb"e s +9 +s t</w>", result.stdout) and b"log-likelihood" in result.stdout
    assert (b"corpus.txt" in result.stdout) != alone
