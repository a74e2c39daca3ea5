"""Tests, in the order of the module. Cut both files at one heading, and what is left passes.

They import tokenize_ref, so give the cut module that name.
"""

# Part I. The specification ========================================================================

import doctest
import json
import math
import os
import py_compile
import re
import shutil
import subprocess
import sys
import unicodedata
import zipfile
from collections import Counter
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest

import tokenize_ref as tr

pytestmark = pytest.mark.filterwarnings("error")
each = pytest.mark.parametrize

ROOT = Path(__file__).resolve().parent
MODULE = ROOT / "tokenize_ref.py"
PART_ONE = re.split(r"^# Part II\.", MODULE.read_text("utf-8"), flags=re.M)[0]
CORPUS = (ROOT / "corpus.txt").read_text(encoding="utf-8")
TOY = {"low": 5, "lower": 2, "newest": 6, "widest": 3}
HUG = {"hug": 10, "pug": 5, "pun": 12, "bun": 4, "hugs": 5}
LOOKALIKES = "a▁b|a ##b|##b|### b|</w>b|a@@ b|<0x41>|<0xab>|<unk>|a</s>".split("|")
SPACING = [" a", "a", "a  b", "a .b", "\ta\t", "a\r\nb", "\0", "a\u2028b", "", " ", "\ufffd"]


# Round trips and known merges ---------------------------------------------------------------------


def test_every_text_comes_back_from_its_ids():
    for segment, vocab, prefix in tr.train_all(Counter(tr.split_words(CORPUS[:3000])), 60).values():
        for text in ["The ferry", "\ufeffcafé 猫 👍🏽", *LOOKALIKES, *SPACING, *random_texts(200)]:
            ids = tr.encode_text(text, segment, vocab, prefix)
            assert tr.decode_ids(ids, vocab, prefix) == text
        assert len(tr.encode_text(" the", segment, vocab, prefix)) == 1


def test_every_sample_comes_back_from_its_ids():
    words, rng = Counter(tr.split_words(CORPUS[:3000])), Random(0)
    ranks, scores = ranked(tr.train_bpe(words, 60)), tr.train_unigram(words, 60)
    vocab = tr.build_vocab([*scores, *map("".join, ranks)])
    dropout = partial(tr.sample_bpe, ranks=ranks, dropout=0.3, rng=rng)
    for sample in dropout, partial(tr.sample_unigram, scores=scores, alpha=0.3, rng=rng):
        for text in [*LOOKALIKES, *SPACING, *random_texts(200)]:
            assert tr.decode_ids(tr.encode_text(text, sample, vocab), vocab) == text


def test_bpe_merges_the_most_frequent_pair_and_on_a_tie_the_smallest():
    assert tr.train_bpe(HUG, 3) == pairs("u g, u n, h ug")
    assert tr.train_bpe(TOY, 7) == pairs("e s, es t, l o, lo w, e w, ew est, n ewest")
    assert tr.train_bpe({"ba": 1, "ad": 1, "ac": 1}, 9) == pairs("a c, a d, b a")


def test_wordpiece_merges_by_likelihood_or_by_ratio():
    assert tr.train_wordpiece(HUG, 3) == ["##ug", "##un", "hug"]
    assert tr.train_wordpiece(HUG, 3, "ratio") == ["##gs", "##ug", "##ugs"]
    assert tr.pair_score("likelihood", 100, 4, 5, 10) == pytest.approx(4 * math.log(8))
    assert tr.pair_score("ratio", 100, 4, 5, 10) == 0.08


def test_unigram_learns_the_scores_of_the_toy_corpus_in_the_order_of_their_ids():
    # It ends at low, low e r, newest and w i d est, which are 29 tokens.
    uses = {"d": 3, "e": 2, "i": 3, "l": 0, "n": 0, "o": 0, "r": 2, "s": 0, "t": 0, "w": 3}
    uses |= {"low": 7, "newest": 6, "est": 3}
    scores = tr.train_unigram(TOY, 3)
    assert list(scores) == list(uses)
    assert scores == {piece: round(math.log(n / 29 or 1e-15), 12) for piece, n in uses.items()}
    assert list(tr.id_order({"ba": -1, "b": -1, "ab": -1, "a": -2})) == ["a", "b", "ab", "ba"]


# Helpers ------------------------------------------------------------------------------------------


def random_word(rng, letters="abc", longest=9):
    return "".join(rng.choices(letters, k=rng.randint(1, longest)))


def random_texts(count):
    """Strings over all of Unicode, with enough of the corpus in them to meet learned pieces."""
    rng = Random(0)

    def stretch():
        start, code = rng.randrange(len(CORPUS)), rng.randrange(rng.choice([128, 0x3100, 0x110000]))
        anything = "" if 0xD800 <= code <= 0xDFFF else chr(code)
        return rng.choice([anything, anything, CORPUS[start : start + 6], rng.choice(SPACING)])

    return ["".join(stretch() for _ in range(rng.randrange(10))) for _ in range(count)]


def run(*arguments, stdin=b"", cwd=None, script=MODULE, **environment):
    command = [sys.executable, script, *map(str, arguments)]
    env = os.environ | environment
    return subprocess.run(command, input=stdin, capture_output=True, cwd=cwd, env=env)


class OutOfDraws(Exception):
    pass


class Draws(Random):
    """A generator that gives these numbers, and fails if more are drawn."""

    def __init__(self, *numbers):
        super().__init__()
        self.left = list(numbers)

    def random(self):
        if not self.left:
            raise OutOfDraws
        return self.left.pop(0)


def pairs(text):
    return [tuple(pair.split()) for pair in text.split(",")]


def ranked(merges):
    return {pair: merges.index(pair) for pair in merges}


def logs(**probabilities):
    return {piece: math.log(probability) for piece, probability in probabilities.items()}


# The numbers in the lessons -----------------------------------------------------------------------


def says(*phrases):
    """Does Part I have these phrases, apart from comment signs and spacing?"""
    prose = " ".join(re.sub("^#", "", PART_ONE, flags=re.M).split())
    return all(" ".join(phrase.split()) in prose for phrase in phrases)


def test_the_bpe_lesson_shows_the_toy_words_after_each_merge():
    corpus = [(list(word), count) for word, count in TOY.items()]
    assert tr.count_pairs(corpus)["e", "s"] == tr.count_pairs(corpus)["s", "t"] == 9
    rows = [f"{word} ({count})" for word, count in TOY.items()] + list("".join(TOY))
    for pair in tr.train_bpe(TOY, 4):
        rows += [*pair, str(tr.count_pairs(corpus)[pair])]
        tr.merge_everywhere(corpus, pair, "".join(pair))
        rows += [symbol for symbols, _ in corpus for symbol in symbols]
    assert says(" ".join(rows))


def test_the_wordpiece_lesson_scores_two_pairs_of_one_count():
    corpus = [(tr.first_symbols(word, "##"), count) for word, count in TOY.items()]
    counts = Counter(symbol for symbols, count in corpus for symbol in symbols * count)
    total, both = counts.total(), tr.count_pairs(corpus, "##")
    for left, right in pairs("##s ##t, ##e ##s"):
        n, a, b = both[left, right], counts[left], counts[right]
        gain = f"{(n / total) / (a / total * b / total):.2f}"
        score = tr.pair_score("likelihood", total, n, a, b)
        drawn = f"{a}/{total} * {b}/{total} {n}/{total}"
        assert says(f"{left} {right} {drawn} {gain} {n} * log({gain}) = {score:.2f}")
    assert says(f"has {total} characters", f"##e occurs {counts['##e']} times")
    assert tr.train_wordpiece(TOY, 1, "ratio") == ["##id"]
    assert says(f"start with ##i ##d, seen {both['##i', '##d']} times")


def test_the_lattice_lesson_walks_the_lattice_that_it_draws():
    drawn = re.findall(r"─ (\w+) \((-\d)\) ─", PART_ONE)
    scores = {piece: int(score) for piece, score in drawn}

    def best(word):
        return sum(map(scores.get, tr.segment_unigram(word, scores)))

    for point in range(1, 5):
        word = "west"[:point]
        ways = [
            f"by {word[start:]}: {best(word[:start])} - {-score} = {best(word[:start]) + score}"
            for start, end, score in tr.find_edges(word, scores)
            if end == point
        ]
        assert says(f"{point} {' '.join(ways)} {best(word)} {tr.segment_unigram(word, scores)[-1]}")
    assert says(f"spelling is {' + '.join(tr.segment_unigram('west', scores))}.")
    assert says(f"we + s + t, which scores {scores['we'] + scores['s'] + scores['t']}.")


def test_the_em_lesson_does_one_step():
    before = logs(a=1 / 3, b=1 / 3, ab=1 / 3)
    counts = tr.expect({"ab": 1}, before)
    after = tr.maximize(counts)
    a, b, ab = (f"{4 * counts[piece]:g}/4" for piece in ("a", "b", "ab"))
    assert says(f"{ab} for ab, {a} for a and {b} for b, which makes {4 * sum(counts.values()):g}/4")
    shares = [math.exp(after[piece]) for piece in ("ab", "a", "b")]
    assert says("are {:g}, {:g} and {:g}.".format(*shares))
    old, new = (math.exp(s["ab"]) + math.exp(s["a"] + s["b"]) for s in (before, after))
    assert says(f"1/3 + 1/9 = {9 * old:g}/9", f"divided by {9 * old:g}/9, or {a}")
    assert says("from {:g}/9 to {:g} + {:g} * {:g} = {:g}".format(9 * old, *shares, new))


def test_the_pruning_lesson_gives_the_loss_of_low():
    low, lo, w = map(int, re.search(r"(\d+) are low, (\d+) are lo and (\d+)", PART_ONE).groups())
    loss = tr.loss("low", logs(low=low / 100, lo=lo / 100, w=w / 100, l=0.01, o=0.01))
    total = 100 + low
    without = (lo + low) / total * (w + low) / total
    worse = f"{low / 100 / without:.2f}"
    assert says(f"{total} tokens, of which {lo + low} are lo and {w + low} are w")
    assert says(
        f"{low}/100 = {low / 100}", f"{lo + low}/{total} * {w + low}/{total} = {without:.4f}"
    )
    assert says(f"{low} uses becomes {worse} times less probable, which costs {low} * log({worse})")
    assert says(f"{low}/100 * log({worse}) = {loss:.2f}", f"{total / 100}, as 100 became {total}")
    assert says(f"q was {lo + low}/{total}, or ({lo} + {low}) / {total}.")
    assert says(f"Divide {lo}, {low} and {total} each by 100")
    assert says(f"({lo / 100} + {low / 100}) / {total / 100}.")


def test_the_seed_lesson_measures_newest_and_est():
    seeds = tr.find_seeds(TOY, 9)
    newest, est = (
        f"{seeds[s] - 1} * {len(s)} = {(seeds[s] - 1) * len(s)}" for s in ("newest", "est")
    )
    assert next(iter(seeds)) == "newest" and says(f"newest leads with {newest}, and est has {est}.")


def test_the_exercise_has_these_answers(capsys):
    exercise = PART_ONE[PART_ONE.index("# An exercise") : PART_ONE.index("# Notes for porters")]
    names = {name: getattr(tr, name) for name in tr.__all__}
    exec("\n".join(re.findall("^#   (.*)", exercise, re.M)), names)
    assert capsys.readouterr().out.splitlines() == [
        "[('p', 'a'), ('o', 'h'), ('pa', 't'), ('a', 'p')] ['t', 'a', 'pat']",
        "['oh']",
        "['pa', 'pat']",
    ]
    corpus = [(tr.first_symbols(word, "##"), count) for word, count in names["words"].items()]
    counts = Counter(symbol for symbols, count in corpus for symbol in symbols * count)
    both = tr.count_pairs(corpus, "##")
    gains = {n * counts.total() / (counts[a] * counts[b]) for (a, b), n in both.items()}
    assert gains == {2, 4, 8} and says(f"corpus of {counts.total()} characters")


def test_merging_never_makes_a_piece_twice():
    for rng in map(Random, range(200)):
        words = Counter(random_word(rng, "aab##") for _ in range(8))
        for made in tr.train_wordpiece(words, 99), list(map("".join, tr.train_bpe(words, 99))):
            assert len(set(made)) == len(made)


# Words --------------------------------------------------------------------------------------------


@each(
    "text, expected",
    [
        ("a  b 12345 ?!\n\nc", "a| | b| 123|45| ?!|\n\n|c"),
        ("किताब ಭಾಷೆ می\u200cروم", "किताब| ಭಾಷೆ| می\u200cروم"),
        ("a\t b\xa0c\x1c\x85 ", "a|\t| b|\xa0|c|\x1c|\x85 "),
        ("x❤\ufe0f\u200d🔥 ²", "x|❤\ufe0f\u200d🔥| ²"),
    ],
)
def test_words_are_letters_three_digits_punctuation_or_whitespace(text, expected):
    assert tr.split_words(text) == expected.split("|")


# BPE ----------------------------------------------------------------------------------------------


def test_overlapping_pairs_all_count_and_merge_from_the_left():
    assert tr.train_bpe({"ccc": 2, "ab": 3}, 9) == pairs("c c, a b, cc c")


def test_bpe_applies_the_lowest_rank_at_its_leftmost_place():
    assert tr.segment_bpe("abc", ranked(pairs("b c, a b"))) == ["a", "bc"]
    assert tr.segment_bpe("aaa", ranked(pairs("a a"))) == ["aa", "a"]
    assert tr.segment_bpe("abab", ranked(pairs("ab a, a b"))) == ["aba", "b"]


@each(
    "draws, expected",
    [
        ([0.4, 0.4], "a b c d"),  # both places are dropped, which ends it
        ([0.5, 0.4], "ab c d"),  # a draw that equals dropout survives, and ends the step
        ([0.4, 0.9, 0.4], "a b cd"),  # the first place gets a second chance
        ([0.4, 0.9, 0.9], "ab cd"),
    ],
)
def test_dropout_draws_for_each_place_up_to_the_first_survivor(draws, expected):
    merges = pairs("a b, c d")
    rng = Draws(*draws)
    assert tr.sample_bpe("abcd", ranked(merges), 0.5, rng) == expected.split()
    assert rng.left == []


# WordPiece ----------------------------------------------------------------------------------------


def test_an_unknown_score_is_refused_even_where_there_is_nothing_to_score():
    for words in TOY, {}:
        with pytest.raises(ValueError, match="not 'Ratio'"):
            tr.train_wordpiece(words, 4, "Ratio")


def test_a_wordpiece_tie_goes_to_the_smallest_pair_and_the_total_counts_every_character():
    assert tr.train_wordpiece({"cd": 1, "ab": 1}, 9) == ["ab", "cd"]
    # ab scores 2 log(N / 2) and cd scores 3 log(N / 12), so cd wins from N = 433 on.
    corpus = {"ab": 2, "cd": 3, "c": 9}
    assert tr.train_wordpiece(corpus | {"z": 412}, 1) == ["ab"]
    assert tr.train_wordpiece(corpus | {"z": 414}, 1) == ["cd"]


def test_wordpiece_takes_the_longest_match_or_one_character():
    pieces = {"a", "ab", "abc", "##d", "##de", "##cdef"}
    assert tr.segment_wordpiece("abcdef", pieces) == ["abc", "##de", "##f"]
    assert tr.segment_wordpiece("dab", pieces) == ["d", "##a", "##b"]


def test_a_first_piece_never_starts_with_the_prefix():
    assert tr.segment_wordpiece("##b", {"#", "###", "##b"}) == ["#", "###", "##b"]
    assert tr.train_wordpiece({"##b": 1}, 9) == ["###b"]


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


def test_viterbi_equals_enumeration_and_the_longest_last_piece_wins_a_tie():
    assert tr.segment_unigram("aaa", {"a": -1, "aa": -1.5}) == ["a", "aa"]
    for rng in map(Random, range(200)):
        scores, word = random_scores(rng), random_word(rng, "ab")
        best = max(spellings(scores, word), key=lambda spelling: sum(map(scores.get, spelling)))
        assert tr.segment_unigram(word, scores) == list(best)


def test_an_unknown_character_scores_seven_times_the_worst_piece_less_ten():
    assert tr.find_edges("xa", {"a": -2.5, "xa": -1}) == [(0, 1, -28), (0, 2, -1), (1, 2, -2.5)]
    assert tr.unknown_score({"a": -0.1}) == tr.unknown_score({}) == -17


@each("alpha", [0, 0.5, 2])
def test_samples_come_in_proportion_to_probability_raised_to_alpha(alpha):
    scores, rng = {"a": -1, "b": -2, "ab": -2, "ba": -1.5, "aba": -4}, Random(0)
    weights = {s: math.exp(alpha * sum(map(scores.get, s))) for s in spellings(scores, "abab")}
    draws = Counter(tuple(tr.sample_unigram("abab", scores, alpha, rng)) for _ in range(4000))
    for spelling, weight in weights.items():
        assert draws[spelling] / 4000 == pytest.approx(weight / sum(weights.values()), abs=0.025)


@each("draw, expected", [(0.49, "a b x"), (0.5, "ab x")])
def test_each_edge_takes_one_draw_and_wins_if_that_is_below_its_share(draw, expected):
    rng = Draws(0.9, 0.9, draw, 0.9)  # for a, ab, b and the unknown x; at alpha 0, b has half
    assert tr.sample_unigram("abx", {"a": -1, "b": -2, "ab": -9}, 0, rng) == expected.split()
    assert rng.left == []


@each("score, expected", [(-9_900, "ab"), (-10_100, "a b")])
def test_in_a_sample_an_unknown_character_has_a_further_penalty_of_ten_thousand(score, expected):
    edges = [(0, 1, 0.0), (0, 2, score), (1, 2, 0.0)]
    assert tr.random_path("ab", edges, {"a", "ab"}, 1, Random(0)) == expected.split()


def test_the_scores_after_a_step_of_em_are_rounded_to_twelve_decimals():
    assert tr.train_unigram({"ab": 1}, 1) == {
        "a": -1.609437912434,  # log 0.2, to twelve decimals
        "b": -1.609437912434,
        "ab": -0.510825623766,  # log 0.6
    }


def test_expected_counts_equal_enumeration():
    for rng in map(Random, range(40)):
        scores, word = random_scores(rng), random_word(rng, "ab", 12)
        weights = {s: math.exp(sum(map(scores.get, s))) for s in spellings(scores, word)}
        for piece, count in tr.expect({word: 3}, scores).items():
            uses = sum(spelling.count(piece) * weight for spelling, weight in weights.items())
            assert count == pytest.approx(3 * uses / sum(weights.values()))


def test_the_order_of_the_words_changes_no_bit_of_the_expected_counts():
    counts = Counter(tr.split_words(CORPUS[:3000]))
    backwards = dict(reversed(counts.items()))
    scores = tr.maximize(tr.count_substrings(counts, 1) | tr.find_seeds(counts, 99))
    assert tr.expect(counts, scores) == tr.expect(backwards, scores)


def test_em_never_lowers_the_likelihood():
    def likelihood(word):
        return math.log(sum(math.exp(sum(map(scores.get, s))) for s in spellings(scores, word)))

    for rng in map(Random, range(10)):
        scores = tr.maximize({piece: rng.random() for piece in random_scores(rng)})
        corpus, history = Counter(random_word(rng, "ab") for _ in range(20)), []
        for _ in range(10):
            history.append(sum(map(likelihood, corpus.elements())))
            scores = tr.maximize(tr.expect(corpus, scores))
        assert all(b >= a - 1e-9 for a, b in pairwise(history)) and history[-1] > history[0]


def test_seeds_cover_most_text_after_their_first_use_and_have_up_to_16_characters():
    seeds = tr.find_seeds({"xyz": 3, "cd": 4, "ab": 4, "longword": 1}, 6)
    assert seeds == {"ab": 4, "cd": 4, "xyz": 3, "xy": 3, "yz": 3, "gw": 1}
    assert list(seeds) == ["ab", "cd", "xyz", "xy", "yz", "gw"]
    assert list(tr.find_seeds({"a" * 20: 9}, 99)).count("a" * 16) == 1
    assert max(map(len, tr.find_seeds({"a" * 20: 9}, 99))) == 16


def test_the_loss_passes_a_pieces_uses_to_its_best_other_spelling():
    scores = logs(a=0.1, b=0.2, c=0.3, bc=0.01, abc=0.25)  # a b c beats a bc
    q = [0.35 / 1.5, 0.45 / 1.5, 0.55 / 1.5]
    assert tr.loss("abc", scores) == pytest.approx(0.25 * math.log(0.25 / math.prod(q)))


def test_pruning_keeps_three_quarters_by_loss_and_on_a_tie_what_sorts_first():
    scores = dict.fromkeys("abcdefghijk", -3.0) | {"z" + char: -3.0 for char in "kjihgfedcba"}
    scores |= {"z": -3.0, "za": -9.0}
    assert tr.pieces_to_prune(scores, 1) == ["zj", "zk", "za"]  # 3/4 of 11, rounded down, is 8
    assert tr.pieces_to_prune(scores, 10) == ["za"]
    assert tr.pieces_to_prune(scores, 11) == []
    # "ab" is more frequent than "xyzw", but a and b are so common alone that it saves little.
    assert list(tr.train_unigram({"ab": 30, "a": 200, "b": 200, "xyzw": 20}, 1))[6:] == ["xyzw"]


def test_training_starts_with_five_seeds_a_piece(monkeypatch):
    def expect(words, scores, original=tr.expect):
        sizes.append(sum(len(piece) > 1 for piece in scores))
        totals.append(sum(map(math.exp, scores.values())))
        return original(words, scores)

    sizes, totals = [], []
    monkeypatch.setattr(tr, "expect", expect)
    tr.train_unigram(TOY, 4)
    assert sizes == [20, 15, 11, 8, 6, 4]
    assert totals[0] == pytest.approx(1) and totals[1] < 0.999  # not scaled back after pruning


# Ids ----------------------------------------------------------------------------------------------


def test_ids_are_the_unknown_token_the_bytes_and_the_pieces():
    vocab = tr.build_vocab(["a", "##b", "a"])
    assert (vocab["<unk>"], vocab["<0x00>"], vocab["<0xFF>"], vocab["##b"]) == (0, 1, 256, 258)
    ids = tr.encode_text("abé", partial(tr.segment_wordpiece, pieces=vocab), vocab, "##")
    assert ids == [257, 258, 1 + 0xC3, 1 + 0xA9]
    assert tr.decode_ids(ids, vocab, "##") == "abé"
    assert tr.decode_ids([1 + 0xC3, 1 + 0xA9, 1 + 0xE2, 257], vocab) == "é\ufffda"


def test_no_trainer_learns_a_reserved_piece():
    corpus = {"<unk>": 9, "<0x41>": 9, "a<0x+b>": 9, "a<unk>": 1}
    learned = {left + right for left, right in tr.train_bpe(corpus, 99)}
    for found in learned, set(tr.train_wordpiece(corpus, 99)), set(tr.train_unigram(corpus, 99)):
        assert "a<unk>" in found and not found & {"<unk>", "<0x41>", "a<0x+b>"}


# Known answers for a port -------------------------------------------------------------------------

VECTORS = r"""
{"about": [
  "Under each of the twelve functions, a case is its arguments and then the right result.",
  "ranks is the list of merges, by rank. rng is the list of its draws, and all must be used.",
  "A set is a list. vocab is build_vocab's argument. segment is a name and its second argument.",
  "build_vocab's result omits most byte pieces. train_unigram's is [piece, score] pairs, in order.",
  "A score may be off by the tolerance. All else must match exactly."],
 "tolerance": 1e-9,
 "split_words": [
  ["Don't  pay  12345?+$^\n\nx  ", ["Don", "'", "t", " ", " pay", " ", " 123", "45", "?+$^", "\n\n", "x", "  "]],
  ["a\u001c\t\u0085\u00a0\u2028 \ufeffb", ["a", "\u001c", "\t\u0085\u00a0\u2028", " \ufeff", "b"]],
  ["\u0915\u093f\u200c\u0924 !\u200d\u0301a\u200d", ["\u0915\u093f\u200c\u0924", " !\u200d\u0301", "a\u200d"]],
  ["a\ud835\udc00\ud835\udfce\u00b2\u21677", ["a\ud835\udc00", "\ud835\udfce\u00b2\u2167", "7"]],
  ["\u000b!\f!\r  \n!x\u00a01\r  ", ["\u000b", "!", "\f", "!", "\r  \n", "!", "x", "\u00a0", "1", "\r  "]],
  ["\u2029\u20e3a\u20e3_\u0000\u001f\u3000", ["\u2029", "\u20e3a\u20e3", "_\u0000\u001f", "\u3000"]],
  ["e\u0301\u01c5\u02b0\u6c341\u0301", ["e\u0301\u01c5\u02b0\u6c34", "1", "\u0301"]],
  ["", []]],
 "train_bpe": [
  [{"low": 5, "lower": 2, "newest": 6, "widest": 3}, 3, [["e", "s"], ["es", "t"], ["l", "o"]]],
  [{"abc": 1, "ab": 2, "az": 1, "ay": 1}, 9, [["a", "b"], ["a", "y"], ["a", "z"], ["ab", "c"]]],
  [{"ccc": 5, "ab": 9, "": 99}, 9, [["c", "c"], ["a", "b"], ["cc", "c"]]],
  [{"aaa": 1, "b\u0301": 3}, 1, [["b", "\u0301"]]],
  [{"   bab": 2}, 2, [[" ", " "], [" ", "b"]]],
  [{",,,|\u0000\n": 1}, 9, [[",", ","], ["\u0000", "\n"], [",", "|"], [",,", ",|"], [",,,|", "\u0000\n"]]],
  [{"\ud835\udc00a": 1, "\uff21a": 1, "a\ud835\udc00": 1, "a\uff21": 1, "Ba": 1}, 9, [["B", "a"], ["a", "\uff21"],
   ["a", "\ud835\udc00"], ["\uff21", "a"], ["\ud835\udc00", "a"]]],
  [{"!<0x+a>": 1}, 9, [["!", "<"], ["!<", "0"], ["!<0", "x"], ["!<0x", "+"], ["!<0x+", "a"]]],
  [{"<unk>": 1, "<unk##>": 1}, 9, [["<", "u"], ["<u", "n"], ["<un", "k"], ["#", "#"], ["##", ">"], ["<unk", "##>"]]]],
 "segment_bpe": [
  ["abc", [["b", "c"], ["a", "b"]], ["a", "bc"]],
  ["abc", [["a", "b"], ["a", "bc"]], ["ab", "c"]],
  ["bbbbbb\u0301\nbaaa\ud835\udc00", [["a", "a"]],
   ["b", "b", "b", "b", "b", "b", "\u0301", "\n", "b", "aa", "a", "\ud835\udc00"]],
  ["-------------------------------------", [["-", "-"], ["--", "--"]],
   ["----", "----", "----", "----", "----", "----", "----", "----", "----", "-"]],
  ["abab", [["ab", "a"], ["a", "b"]], ["aba", "b"]],
  ["abc   ,,,|||", [[" ", " "], [" ", "  "], ["b", "c"], [",", ","], [",", ",,"], ["|", "|"], ["|", "||"], ["x", "x"],
   ["y", "y"], ["z", "z"], ["a", "b"]], ["a", "bc", "  ", " ", ",,", ",", "||", "|"]]],
 "sample_bpe": [
  ["abcd", [["a", "b"], ["c", "d"]], 0.5, [0.4, 0.4], ["a", "b", "c", "d"]],
  ["abcd", [["c", "d"], ["a", "b"]], 0.5, [0.5, 0.4], ["a", "b", "cd"]],
  ["abcd", [["a", "b"], ["c", "d"]], 0.5, [0.4, 0.9, 0.9], ["ab", "cd"]],
  ["abab", [["a", "b"]], 0.5, [0.4, 0.9, 0.4], ["a", "b", "ab"]],
  ["aaab", [["a", "b"], ["a", "a"]], 0.5, [0.4, 0.9, 0.4], ["aa", "a", "b"]],
  ["aaa\ud835\udc00", [["a", "a"]], 0, [0], ["aa", "a", "\ud835\udc00"]]],
 "train_wordpiece": [
  [{"hug": 10, "pug": 5, "pun": 12, "bun": 4, "hugs": 5}, 3, "likelihood", ["##ug", "##un", "hug"]],
  [{"hug": 100000, "pug": 50000, "pun": 120000, "bun": 40000, "hugs": 50000}, 3, "ratio", ["##gs", "##ug", "##ugs"]],
  [{"ab": 20000, "cd": 30000, "c": 90000, "z": 4120000}, 1, "likelihood", ["ab"]],
  [{"ab": 20000, "cd": 30000, "c": 90000, "z": 4140000}, 1, "likelihood", ["cd"]],
  [{"\ud835\udc00a": 1, "\uff21a": 1, "a\ud835\udc00": 1, "a\uff21": 1}, 9, "ratio", ["a\uff21", "a\ud835\udc00",
   "\uff21a", "\ud835\udc00a"]],
  [{" ,": 1, "  ,|\n": 1, "|,": 1}, 9, "likelihood", ["##|\n", "  ", " ,", "  ,", "  ,|\n", "|,"]],
  [{"a<unk>": 1}, 9, "ratio", ["##<u", "##<un", "##<unk", "##<unk>", "a<unk>"]],
  [{"bb": 2, "ba": 3, "cdd": 9}, 9, "ratio", ["ba", "bb", "cd", "cdd"]],
  [{"abbab": 3, "#aaab#": 3, "#": 1, "a": 1}, 2, "likelihood", ["##b#", "##ab#"]],
  [{"a\u0301\u0301": 2, "a": 2}, 1, "likelihood", ["##\u0301\u0301"]],
  [{"###": 1, "": 9}, 9, "likelihood", ["####"]],
  [{"###": 1, "aaaaaa": 3}, 2, "likelihood", ["####", "##aa"]],
  [{"#a#a##": 9}, 9, "likelihood", ["##a#", "#a#", "##a##", "#a#a##"]],
  [{"a###": 9, "#": 9}, 9, "likelihood", ["a#", "a##", "a###"]],
  [{"\ud835\udc00aaaaa": 1}, 1, "likelihood", ["\ud835\udc00a"]],
  [{"<0x0F>": 1, "<0x9a>": 1, "<0xAf>": 1, "<0xF0>": 1, "<0xa9>": 1, "<0xfA>": 1, "<0x41>": 1, "<0xBb>": 1,
   "<0xbB>": 1, "0x41>": 1}, 99, "likelihood", ["<0", "<0x", "##41", "0x", "##41>", "0x41>", "##0F", "##F0", "##9a",
   "##a9", "##Af", "##fA", "##Bb", "##bB", "##0F>", "##9a>", "##Af>", "##Bb>", "##F0>", "##a9>", "##bB>", "##fA>"]],
  [{"<0x/0>": 1, "<0x:0>": 1, "<0x@0>": 1, "<0xG0>": 1, "<0x`0>": 1, "<0xg0>": 1, "<0x0/>": 1, "<0x0:>": 1, "<0x0@>": 1,
   "<0x0G>": 1, "<0x0`>": 1, "<0x0g>": 1, "<0x0+>": 1, "<0X00>": 1}, 99, "likelihood", ["<0", "<0x", "<0x0", "##0>",
   "##X0", "<0X0", "##+>", "<0X00>", "<0x0+>", "##/0>", "##/>", "<0x/0>", "<0x0/>", "##:0>", "##:>", "<0x:0>", "<0x0:>",
   "##@0>", "##@>", "<0x@0>", "<0x0@>", "##G0>", "##G>", "<0xG0>", "<0x0G>", "##`0>", "##`>", "##g0>", "##g>", "<0x`0>",
   "<0xg0>", "<0x0`>", "<0x0g>"]]],
 "segment_wordpiece": [
  ["abcdef", ["a", "ab", "abc", "##d", "##de", "##cdef"], ["abc", "##de", "##f"]],
  [" abcdefghijklmnop", [" abcdefghijklmnop"], [" abcdefghijklmnop"]],
  ["valueOf\u0301\n", ["value"], ["value", "##O", "##f", "##\u0301", "##\n"]],
  ["##b\ud835\udc00", ["#", "##", "###", "##b"], ["#", "###", "##b", "##\ud835\udc00"]],
  ["#a##", ["###", "#a#"], ["#a#", "###"]]],
 "train_unigram": [
  [{"ab": 1}, 1, [["a", -1.6094379124], ["b", -1.6094379124], ["ab", -0.5108256238]]],
  [{"aaaa": 3, "ab": 3, "abb": 1}, 1, [["a", -0.6529312949], ["b", -1.152133272], ["aaa", -1.8108185305]]],
  [{"aaaaaaaaaaaaaaaa\ud835\udc00": 3}, 4, [["a", -0.6193923367], ["\ud835\udc00", -27.8972547997],
   ["aaaaaaaaaaaaaaa\ud835\udc00", -0.9273422418], ["aaaaaaaaaaaaaa\ud835\udc00", -2.7921643002],
   ["aaaaaaaaaaaa\ud835\udc00", -5.4989074926], ["aaaaaaaaaaa\ud835\udc00", -7.2018873637]]],
  [{"\ud835\udc00a": 2, "\uff21a": 2}, 2, [["a", -1.6094379124], ["\uff21", -2.302585093],
   ["\ud835\udc00", -2.302585093], ["\uff21a", -1.2039728043], ["\ud835\udc00a", -1.2039728043]]],
  [{"\ud835\udc00a": 2, "\uff21a": 2}, 1, [["a", -1.0586069541], ["\uff21", -3.8918202981],
   ["\ud835\udc00", -1.1192315759], ["\uff21a", -1.183770097]]],
  [{"\ud835\udc00\ud835\udc00\uff21\ud835\udc00": 1, "\uff21\uff21": 3}, 1, [["\uff21", -0.302467439],
   ["\ud835\udc00", -1.8107828261], ["\ud835\udc00\uff21\ud835\udc00", -2.3280939391]]],
  [{"Ba": 2, "aB\ud835\udc00B": 2}, 1, [["B", -1.0986122887], ["a", -1.0986122887], ["\ud835\udc00", -32.3790814976],
   ["aB\ud835\udc00B", -1.0986122887]]],
  [{"Ba  ": 3, "aBa": 3}, 2, [[" ", -34.5387763949], ["B", -34.5387763949], ["a", -34.5387763949],
   ["Ba  ", -0.6931471806], ["aBa", -0.6931471806]]],
  [{}, 1, []],
  [{"BBaa": 1}, 1, [["B", -2.7636190991], ["a", -0.6931471806], ["BBa", -0.8279665409]]],
  [{"BaBBBaBB": 2}, 1, [["B", -25.9446792168], ["a", -27.0432915054], ["BaBB", 0.0]]],
  [{"abbcb": 1, "bbb": 1}, 3, [["a", -34.5387763949], ["b", -0.283988083], ["c", -34.5387763949],
   ["abbcb", -1.4434069858], ["abbc", -4.5005884077], ["cb", -34.5387763949]]],
  [{"\n\nb\nbc": 2, "c": 9}, 3, [["\n", -34.5387763949], ["b", -34.5387763949], ["c", -0.1972466018],
   ["\n\nb\nbc", -1.810471346], ["\n\nb\nb", -4.1711285348], ["\n\nb", -34.5387763949]]],
  [{"<unk>": 3, "<u": 9}, 1, [["<", -12.6711647159], [">", -1.9459132894], ["k", -1.9459132894], ["n", -1.9459132894],
   ["u", -12.6711647159], ["<u", -0.559624424]]],
  [{" <0x41>": 3}, 1, [[" ", -34.5387763949], ["0", -34.5387763949], ["1", -34.5387763949], ["4", -34.5387763949],
   ["<", -34.5387763949], [">", -0.6931471806], ["x", -34.5387763949], [" <0x41", -0.6931471806]]],
  [{"valueOf": 2}, 1, [["O", -34.5387763949], ["a", -34.5387763949], ["e", -34.5387763949], ["f", -34.5387763949],
   ["l", -34.5387763949], ["u", -34.5387763949], ["v", -34.5387763949], ["valueOf", 0.0]]],
  [{"probabilities": 2}, 12, [["a", -34.5387763949], ["b", -34.5387763949], ["e", -34.5387763949],
   ["i", -34.5387763949], ["l", -34.5387763949], ["o", -34.5387763949], ["p", -34.5387763949], ["r", -34.5387763949],
   ["s", -34.5387763949], ["t", -34.5387763949], ["probabilities", 0.0], ["abi", -34.5387763949],
   ["abil", -34.5387763949], ["abilit", -34.5387763949], ["abilities", -34.5387763949], ["bil", -34.5387763949],
   ["ies", -34.5387763949], ["ili", -34.5387763949], ["ilities", -34.5387763949], ["itie", -34.5387763949],
   ["prob", -34.5387763949], ["roba", -34.5387763949]]],
  [{"a": 1000000000, "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb": 1}, 0, [["a", -6.5e-08],
   ["b", -16.5488786321]]]],
 "segment_unigram": [
  ["aaa", {"a": -1, "aa": -1.5}, ["a", "aa"]],
  ["ab", {"a": 0, "b": -1, "ab": -1.0000000001}, ["a", "b"]],
  ["abcdefghijklmnopq", {"abcdefghijklmnopq": -1}, ["abcdefghijklmnopq"]],
  ["abcd", {"a": -1, "b": -1, "c": -1, "d": -1, "ab": -2, "bc": -2}, ["a", "bc", "d"]],
  ["x\u0301\n\ud835\udc00a", {"a": -1e9}, ["x", "\u0301", "\n", "\ud835\udc00", "a"]],
  ["xab", {"xa": -0.5, "b": -0.5, "ab": 15.9}, ["xa", "b"]],
  ["xab", {"xa": -0.5, "b": -0.5, "ab": 16.1}, ["x", "ab"]],
  ["xab", {"xa": -2.2, "b": -1, "ab": 22.7}, ["xa", "b"]],
  ["xab", {"xa": -2.2, "b": -1, "ab": 22.9}, ["x", "ab"]]],
 "sample_unigram": [
  ["abx", {"a": -1, "b": -2, "ab": -9}, 0, [0.9, 0.9, 0.49, 0.9], ["a", "b", "x"]],
  ["abx", {"a": -1, "b": -2, "ab": -9}, 0, [0.9, 0.9, 0.51, 0.9], ["ab", "x"]],
  ["ab", {"a": -1, "b": -2, "ab": -1}, 0.5, [0.9, 0.9, 0.26], ["a", "b"]],
  ["ab", {"a": -1, "b": -2, "ab": -1}, 0.5, [0.9, 0.9, 0.28], ["ab"]],
  ["abc", {"a": -1, "b": -1, "c": -1, "ab": -1, "bc": -1, "abc": -1}, 0, [0.1, 0.1, 0.1, 0.6, 0.1, 0.1], ["ab", "c"]],
  ["\ud835\udc00a", {"a": 0, "\ud835\udc00a": 0}, 0, [0.1, 0.1, 0], ["\ud835\udc00a"]],
  ["xab", {"xa": -1, "b": -1, "ab": 5015}, 2, [0.9, 0.9, 0.9, 0.9, 0.49], ["xa", "b"]],
  ["xab", {"xa": -1, "b": -1, "ab": 5015}, 2, [0.9, 0.9, 0.9, 0.9, 0.51], ["x", "ab"]]],
 "build_vocab": [
  [["b", "##a", "b", "<0x41>", "a", "1", "<unk>", "valueOf"],
   {"<unk>": 0, "<0x00>": 1, "<0x41>": 66, "<0xFF>": 256, "b": 257, "##a": 258, "a": 259, "1": 260, "valueOf": 261}]],
 "encode_text": [
  ["ab \u00e9", ["segment_bpe", [["b", " "], ["a", "b"]]], ["a", "b", "ab"], "", [259, 33, 196, 170]],
  ["ab\u00e9 a!ab", ["segment_wordpiece", ["a", "##b"]], ["a", "##b"], "##", [257, 258, 196, 170, 33, 98, 34, 257, 258]],
  ["### !##", ["segment_wordpiece", ["####", " !##"]], [], "##", [36, 36, 36, 33, 34, 36, 36]],
  ["##\n\n", ["segment_bpe", [["#", "#"], ["\n", "\n"]]], ["\n\n"], "", [36, 36, 257]],
  ["\ufeffvalueOf\u0000a\u0301\ud835\udc00 ", ["segment_unigram", {"a": -1, "valueOf": -1}],
   ["a"], "", [240, 188, 192, 119, 98, 109, 118, 102, 80, 103, 1, 257, 205, 130, 241, 158, 145, 129, 33]]],
 "decode_ids": [
  [[257, 258, 259, 0], ["#", "###", "##b##"], "##", "##b##<unk>"],
  [[257, 258, 259, 260], ["##b", "a##", "####", "##<0x41>"], "##", "ba####<0x41>"],
  [[240, 188, 192, 257, 258], ["##a", "<0x4a>"], "", "\ufeff##a<0x4a>"],
  [[241, 158, 145, 129, 225, 165, 150, 238, 150, 189, 257], ["\n\ud835\udc00"], "", "\ud835\udc00\u0915\ud57c\n\ud835\udc00"],
  [[196, 170, 227, 131, 257, 129, 238, 161], ["a"], "", "\u00e9\ufffda\ufffd\ufffd\ufffd"],
  [[33, 1, 257, 193, 129, 225, 129, 245, 145], ["\u2581"], "", " \u0000\u2581\ufffd\ufffd\ufffd\ufffd\ufffd\ufffd"]]}
"""  # noqa: E501


def call(functions, name, arguments):
    """Call a function on the arguments of a vector, in the forms that VECTORS describes."""
    rng = Draws()
    match name, arguments:
        case "segment_bpe", [word, merges]:
            arguments = word, ranked(list(map(tuple, merges)))
        case "sample_bpe", [word, merges, dropout, draws]:
            rng = Draws(*draws)
            arguments = word, ranked(list(map(tuple, merges))), dropout, rng
        case "sample_unigram", [word, scores, alpha, draws]:
            rng = Draws(*draws)
            arguments = word, scores, alpha, rng
        case "encode_text", [text, [segment, model], pieces, prefix]:
            vocab = functions["build_vocab"](pieces)
            arguments = text, lambda word: call(functions, segment, [word, model]), vocab, prefix
        case "decode_ids", [ids, pieces, prefix]:
            arguments = ids, functions["build_vocab"](pieces), prefix
    try:
        result = functions[name](*arguments)
    except OutOfDraws:
        return "too many draws"
    return f"{rng.left} were not drawn" if rng.left else result


def failures(functions):
    """Return the names of the functions that get a vector wrong."""
    vectors, wrong = json.loads(VECTORS), set()
    for name in vectors.keys() - {"about", "tolerance"}:
        for *arguments, expected in vectors[name]:
            result = call(functions, name, arguments)
            if name == "train_bpe":
                result = list(map(list, result))
            elif name == "train_unigram":
                close = partial(pytest.approx, abs=vectors["tolerance"], rel=0)
                result = [[piece, close(score)] for piece, score in result.items()]
            elif name == "build_vocab":
                left_out = set(tr.BYTE_PIECES) - expected.keys()
                result = {piece: id for piece, id in result.items() if piece not in left_out}
            if result != expected:
                wrong.add(name)
    return wrong


def executed(source):
    names = {"__name__": "copy"}
    exec(source, names)
    return names


def test_the_vectors_hold_for_all_twelve_functions():
    *twelve, helper = executed(PART_ONE)["__all__"]
    assert list(json.loads(VECTORS)) == ["about", "tolerance", *twelve] and helper == "kind_of"
    assert failures(vars(tr)) == set()


def test_the_vectors_are_short_and_mean_the_same_in_every_unicode_version():
    assert VECTORS.isascii() and VECTORS.count("\n") <= 150
    for char in json.dumps(json.loads(VECTORS), ensure_ascii=False):
        assert unicodedata.category(char) == unicodedata.ucd_3_2_0.category(char)


@each("seed", range(5))
def test_the_vectors_hold_under_another_maths_library(seed):
    def inexact(function, x):
        return function(x) * (1 + Random(hash((seed, x))).uniform(-1e-12, 1e-12))

    others = {name: partial(inexact, getattr(math, name)) for name in ("log", "log1p", "exp")}
    port = executed(PART_ONE)
    port["math"] = SimpleNamespace(**vars(math) | others | {"fsum": sum})
    assert failures(port) == set()


def by_selection(ranked):
    """Sort by rank alone, swapping each least one to the front, which is not stable."""
    for i in range(len(ranked)):
        least = min(range(i, len(ranked)), key=lambda j: ranked[j][0])
        ranked[i], ranked[least] = ranked[least], ranked[i]
    return ranked


def unstable(items, key):
    """Sort by `key` alone. Like Rust's sort_unstable, keep ties in order only up to 20 items."""
    return sorted(items if len(items) <= 20 else items[::-1], key=key)


HABITS = {
    "utf16": lambda text: text.encode("utf-16-be"),
    "units": lambda text: re.sub("[\U00010000-\U0010ffff]", "\ud835\udc00", text),
    "signed_bytes": lambda text: [(byte ^ 128) - 128 for byte in text.encode()],
    "lines": lambda text: text.splitlines(keepends=True),
    "fits": lambda piece: len(piece.encode()) <= 16,
    "no_number": lambda key: not key.isdigit(),  # an object lists keys such as "1" first
    "by_selection": by_selection,
    "unstable": unstable,
    "by_end": lambda *given: sorted(tr.find_edges(*given), key=lambda edge: edge[1]),
}
GLUED = (  # look a pair up by its two halves, with some text between them
    "join = {!r}.join; "
    "ranks = {{p: ranks[q] for p in pairwise(symbols) for q in ranks if join(p) == join(q)}}"
)


@each(
    "name, right, wrong",
    [
        ("split_words", 'category == "Z"', "char.isspace()"),
        ("split_words", r'"\u200c\u200d"', r'"\u200c"'),
        ("split_words", r'"\u200c\u200d"', r'"\u200d"'),
        ("train_bpe", "-pairs[pair], pair", '-pairs[pair], "".join(pair)'),
        ("train_bpe", "-pairs[pair], pair", "-pairs[pair], pair[0]"),
        ("train_bpe", "-pairs[pair], pair", "-pairs[pair], utf16(pair[0]), pair"),
        ("segment_bpe", "sorted(ranked)]", "sorted(ranked, key=lambda r: (r[0], -r[1]))]"),
        ("sample_bpe", ">= dropout", "> dropout"),
        ("train_wordpiece", "-scores[pair], pair", "-scores[pair], utf16(pair[0]), pair"),
        ("train_wordpiece", " and piece.startswith(prefix) == left.startswith(prefix)", ""),
        ("segment_wordpiece", 'word.startswith("##")', "False"),
        ("segment_unigram", "score > best[end]", "score >= best[end]"),
        ("segment_unigram", "min([-1.0, ", "min([0.0, "),
        ("segment_unigram", "math.floor(7 * worst)", "7 * worst"),
        ("train_bpe", "re.search(BYTE_NAME", "re.match(BYTE_NAME"),
        ("train_wordpiece", "piece in names", '"<unk>" in piece'),
        ("sample_unigram", "weight -= 10_000", "pass"),
        ("train_unigram", "LONGEST_SEED = 16", "LONGEST_SEED = 15"),
        ("train_unigram", "* length, length, piece", "* length, 0, piece"),
        ("train_unigram", "* length, length, piece", "* length, (length, utf16(piece)), piece"),
        ("train_unigram", "scores), piece)", "scores), utf16(piece))"),
        ("train_unigram", "len(piece) == 1)", "len(piece) == 1); characters.sort(key=utf16)"),
        ("train_unigram", "in longer]", "in sorted(longer, key=lambda x: (x[0], utf16(x[1])))]"),
        ("decode_ids", 'decode(errors="replace")', 'decode("utf-8-sig", "replace")'),
        ("decode_ids", "data[vocab[piece]]", "data[vocab.get(piece.lower(), vocab[piece])]"),
        ("segment_unigram", "1, len(word) + 1)", "1, min(len(word), start + LONGEST_SEED) + 1)"),
        (
            "decode_ids",
            "id: piece.removeprefix(prefix)",
            "id: piece.removeprefix(prefix).removeprefix(prefix)",
        ),
        (
            "decode_ids",
            '    return b"".join(data',
            "    data[ids[0]] = data[ids[0]] if ids[0] < 257 else list(vocab)[ids[0]].encode()\n"
            '    return b"".join(data',
        ),
        ("encode_text", "in piece.removeprefix(prefix)", "in piece.lstrip(prefix)"),
        ("train_bpe", "counts[pair] += count", "counts[pair] += 1"),
        (
            "train_wordpiece",
            "(score, total, both, counts",
            "(score, sum(counts.values()), both, counts",
        ),
        (
            "train_wordpiece",
            "  pieces.append(best",
            "  if scores[best] <= 0: break\n        pieces.append(best",
        ),
        ("train_wordpiece", "return both / (left * right)", "return both / left / right"),
        ("train_wordpiece", "return both / (left * right)", "return both / right"),
        (
            "train_wordpiece",
            "log(both * total / (left * right))",
            "log(both / total / (left / total * (right / total)))",
        ),
        ("sample_unigram", "weight -= 10_000", "weight -= 1000"),
        ("train_unigram", "pruned = pieces_to_prune(scores", "pruned = pieces_to_prune(unrounded"),
        ("train_unigram", "-loss(piece, scores)", "-round(loss(piece, scores), DECIMALS)"),
        ("train_unigram", "-loss(piece, scores)", "-max(0, loss(piece, scores))"),
        ("train_unigram", "scores[heir]) + p", "scores[heir]) + p * heirs.count(heir)"),
        ("train_unigram", "-(count - 1) * length", "-count * length"),
        # A pair, a rank or a place is kept as text.
        *(
            (name, "], pair))", f"], pair)); best = tuple({glue!r}.join(best).split({glue!r}, 1))")
            for name, glue in product(["train_bpe", "train_wordpiece"], " ,|")
        ),
        ("train_bpe", "-pairs[pair], pair", '-pairs[pair], " ".join(pair)'),
        ("train_wordpiece", "-scores[pair], pair", '-scores[pair], " ".join(pair)'),
        *(
            ("segment_bpe", "    ranked = [(ranks[", f"    {GLUED.format(glue)}; ranked = [(ranks[")
            for glue in ["", " ", ",", "|"]
        ),
        ("segment_bpe", "sorted(ranked)]", "sorted(ranked, key=lambda r: (r[0], str(r[1])))]"),
        ("segment_bpe", "sorted(ranked)]", "sorted(ranked, key=lambda r: (str(r[0]), r[1]))]"),
        # A rule is applied too widely, or too narrowly.
        ("decode_ids", "id: piece.removeprefix(prefix)", 'id: piece.replace(prefix, "", 1)'),
        ("encode_text", "in piece.removeprefix(prefix)", 'in piece.replace(prefix, "", 1)'),
        (
            "decode_ids",
            "data[vocab[piece]]",
            "data[vocab.get(prefix + piece)] = data[vocab[piece]]",
        ),
        ("train_unigram", "not is_reserved(piece):", 'piece != "<unk>":'),
        (
            "train_unigram",
            "not is_reserved(piece):",
            'not is_reserved(piece) and " " not in piece:',
        ),
        ("train_wordpiece", 'BYTE_NAME = "', 'BYTE_NAME = "(?i)'),
        ("segment_wordpiece", "else len(word)  #", "else min(len(word), start + 16)  #"),
        ("encode_text", "for word in split_words(text):", "for word in [text]:"),
        ("encode_text", "in split_words(text):", "in split_words(text.strip()):"),
        ("split_words", 'category == "Z"', r'category == "Z" and char != "\u2029"'),
        *(
            ("split_words", "category(char)[0]", f'category(char).replace("{kind}", "P")[0]')
            for kind in "Lm Lo Lt Mc Me Mn Nl No Zl Zp".split()
        ),
        ("split_words", 'category in "LMN" else', 'category in "LMN" else "L" if char == "_" else'),
        ("split_words", 'category in "LMN" else', 'category in "LMNS" else'),
        ("split_words", "(?= [^ W])", "(?= [LMP])"),
        ("encode_text", "in split_words(text):", r"in sum(map(split_words, lines(text)), []):"),
        # The draws are taken otherwise.
        ("sample_bpe", "  break", '  merge_everywhere([(symbols, 1)], ("a", "b"), "ab"); break'),
        ("sample_unigram", "(word, find_edges(word, scores), ", "(word, by_end(word, scores), "),
        ("sample_unigram", "    return random_path", "    word = units(word); return random_path"),
        ("sample_bpe", "list(word)\n    while True", "list(units(word))\n    while True"),
        ("sample_bpe", "if rng.random() >=", "if not dropout or rng.random() >="),
        ("sample_bpe", "sorted(ranked)]", "by_selection(ranked)]"),
        # One cache of spelled words serves every call.
        (
            "encode_text",
            "in segment(word):",
            "in vars(encode_text).setdefault(word, segment(word)):",
        ),
        # JavaScript: UTF-16, localeCompare, a false 0, objects as maps, /./g, and graphemes.
        ("train_bpe", "-pairs[pair], pair", "-pairs[pair], pair[0], utf16(pair[1])"),
        ("train_wordpiece", "-scores[pair], pair", "-scores[pair], pair[0], utf16(pair[1])"),
        ("train_unigram", "-(count - 1) * length", "-(count - 1) * len(units(piece))"),
        ("train_bpe", "-pairs[pair], pair", "-pairs[pair], pair[0].lower(), pair"),
        ("train_unigram", "scores), piece)", "scores), piece.lower())"),
        ("sample_unigram", "if word[start:end] in scores:", "if scores.get(word[start:end]):"),
        ("build_vocab", "*BYTE_PIECES, *pieces]", "*BYTE_PIECES, *sorted(pieces, key=no_number)]"),
        ("segment_wordpiece", "not in pieces:", 'not in [*pieces, "valueOf"]:'),
        (
            "train_unigram",
            "not is_reserved(piece):",
            'not is_reserved(piece, ["<unk>", "valueOf"]):',
        ),
        ("train_unigram", "* length, length,", "* len(units(piece)), len(units(piece)),"),
        *(
            (name, "list(word)", f"re.findall({character!r}, word)")
            for name, character in product(["train_bpe", "segment_bpe"], [".", "(?s).\u0301*"])
        ),
        # Rust: a sort by the first key alone, which is stable only on short lists.
        ("segment_bpe", "sorted(ranked)]", "unstable(ranked, lambda place: place[0])]"),
        (
            "train_unigram",
            "longer.sort(key=lambda piece: (-loss(piece, scores), piece))",
            "longer = unstable(sorted(longer), lambda piece: -loss(piece, scores))",
        ),
        # C and Go: bytes, integers, and strings that end at NUL.
        ("train_unigram", "not is_reserved(piece):", "not is_reserved(piece) and fits(piece):"),
        ("train_bpe", "-pairs[pair], pair", "-pairs[pair], list(map(signed_bytes, pair))"),
        ("train_wordpiece", "both * total /", "both * total % 2**32 /"),
        ("train_wordpiece", "return both / (left * right)", "return both // (left * right)"),
        ("segment_unigram", "score > best[end]", "score > best[end] + 1e-9"),
        ("split_words", "for char in text)", r'for char in text.split("\0")[0])'),
        ("decode_ids", "bytes([byte])", r'bytes([byte]).strip(b"\0")'),
        ("decode_ids", "in ids).decode(", r'in ids).replace(b"\xc0\x80", b"\0").decode('),
    ],
)
def test_the_vectors_catch_what_a_port_gets_wrong(name, right, wrong):
    port = executed(PART_ONE.replace(right, wrong))
    port.update(HABITS)
    assert name in failures(port)


# Part I as a whole, and its demo ------------------------------------------------------------------


def test_part_one_is_under_850_lines_of_plain_functions():
    assert PART_ONE.count("\n") < 850 and not re.search(r"^class |\b_[a-zA-Z]", PART_ONE, re.M)


def test_docstring_examples_hold():
    result = doctest.testmod(tr, optionflags=doctest.NORMALIZE_WHITESPACE)
    assert result.attempted and not result.failed


def lifted(number):
    """Run the imports, one section, and the names that the notes say to take. Nothing else."""
    sections = re.split(r"^# \d\. .*", PART_ONE, flags=re.M)
    notes = re.findall(rf"^# (?:Lifting a section out|Section {number} also).*", PART_ONE, re.M)
    source = sections[0]
    for name in re.findall(r"`(\w+)`", " ".join(notes)):
        source += re.search(rf"^(def {name}\(|{name} = ).*\n(( .*)?\n)*", PART_ONE, re.M)[0]
    return SimpleNamespace(**executed(source + sections[number]))


def test_bpe_can_be_lifted_out():
    bpe = lifted(2)
    ranks = ranked(bpe.train_bpe(TOY, 4))
    assert bpe.segment_bpe("slowest", ranks) == ["s", "low", "est"]
    assert bpe.sample_bpe("low", ranks, 0.5, Draws(0.9, 0.1)) == ["lo", "w"]


def test_wordpiece_can_be_lifted_out():
    wordpiece = lifted(3)
    pieces = wordpiece.train_wordpiece(TOY, 4)
    assert wordpiece.segment_wordpiece("lowest", pieces) == ["lo", "##w", "##est"]


def test_unigram_can_be_lifted_out():
    unigram = lifted(4)
    scores = unigram.train_unigram(TOY, 3)
    assert unigram.segment_unigram("lowestx", scores) == ["low", "est", "x"]
    assert unigram.sample_unigram("low", scores, 0, Draws(0.1, 0.1, 0.1, 0.1)) == ["l", "o", "w"]


@pytest.fixture
def alone(tmp_path):
    """A copy of Part I, in a folder of its own."""
    (tmp_path / "subwords.py").write_text(PART_ONE, "utf-8")
    return tmp_path / "subwords.py"


def test_part_one_prints_the_demo_on_any_console_but_not_when_it_is_imported(alone):
    shutil.copy(ROOT / "corpus.txt", alone.parent)
    result = run(script=alone, PYTHONIOENCODING="ascii")
    assert (result.returncode, result.stderr) == (0, b"")
    output = result.stdout.decode()
    assert "from the start of corpus.txt" in output and "</w>" not in output
    assert re.search(r"BPE +n <0xC3> <0xA9> e +\[261, 196, 170, 258] +n\\xe9e", output)
    imported = run("import subwords", script="-c", cwd=alone.parent)
    assert (imported.returncode, imported.stdout) == (0, b"")


def printed(function, capsys):
    """Return the rows that a function of the demo prints, with single spaces."""
    function()
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_the_demo_spells_with_the_pieces_that_it_says_were_learned(capsys):
    rows = printed(tr.demo_toy, capsys)
    assert "BPE e + s, es + t, l + o" in rows and "BPE lo w est [269, 266, 268] lowest" in rows
    assert "WordPiece ##st, lo, ##est" in rows
    assert "WordPiece lo ##w ##est [269, 264, 270] lowest" in rows
    assert any(row.endswith("low 0.241, newest 0.207, est 0.103") for row in rows)
    assert "Unigram low est [267, 269] lowest" in rows


def test_the_demo_gives_a_baseline_and_shows_pieces_then_letters_then_bytes(capsys):
    rows = printed(tr.demo_corpus, capsys)
    assert "vocabulary the passage, of 1755 characters" in rows and "BPE 729 ids 979 tokens" in rows
    assert rows[-5:] == [
        "' the' 4 1 the",
        "'water' 5 3 w|at|er",
        "'Wasser' 6 5 W|a|s|s|er",
        "'вода' 4 4 в|о|д|а",
        "'νερό' 4 8 <0xCE>|<0xBD>|<0xCE>|<0xB5>|<0xCF>|<0x81>|<0xCF>|<0x8C>",
    ]


@pytest.fixture
def beside(tmp_path, monkeypatch):
    """Have the demo take a new folder for its own. Return the path of the corpus there."""
    monkeypatch.setattr(tr, "THIS_FILE", Path(shutil.copy(MODULE, tmp_path)))
    return tmp_path / "corpus.txt"


@each(
    "corpus, reason",
    [
        (None, "No such file or directory"),
        (b"", "it must have 1,000 words or more, not 0"),
        (b"a" * 2000, "it must have 1,000 words or more, not 100"),
        (b" word" * 500, "it must have 1,000 words or more, not 500"),
        (" café".encode("latin-1") * 2000, "it is not UTF-8 text"),
        ((" word" * 2000).encode("utf-16"), "it is not UTF-8 text"),
    ],
    ids=["none", "empty", "one word", "short", "Latin-1", "UTF-16"],
)
def test_the_demo_says_why_it_passes_over_a_corpus(beside, capsys, corpus, reason):
    if corpus is not None:
        beside.write_bytes(corpus)
    source, words = tr.demo_words()
    assert source == "this file" and " tokenization" in words
    assert re.fullmatch(f"Passing over .*corpus.txt: {reason}.\n", capsys.readouterr().out)


@each(
    "corpus",
    ["น้ำใสไหลเย็นเห็นตัวปลา" * 2500, "水" * 1000, "Donaudampfschifffahrtsgesellschaft " * 1000],
    ids=["Thai", "1,000 Chinese words", "1,000 long words"],
)
def test_the_demo_cuts_long_words_so_that_a_thousand_are_enough_in_any_script(
    beside, capsys, monkeypatch, corpus
):
    def find_edges(word, scores, original=tr.find_edges):
        assert len(word) <= 20  # joined again, the held-back words would take minutes
        return original(word, scores)

    monkeypatch.setattr(tr, "find_edges", find_edges)
    beside.write_text(corpus, "utf-8")
    source, words = tr.demo_words()
    assert (source, "".join(words), max(map(len, words))) == ("corpus.txt", corpus[:23_000], 20)
    assert printed(tr.demo_corpus, capsys)[-1].startswith("'νερό' 4 8")


@each("mark, line_end", [("\ufeff", "\r\n"), ("", "\r")])
def test_the_demo_reads_the_same_words_however_its_corpus_was_saved(beside, mark, line_end):
    beside.write_bytes((mark + CORPUS.replace("\n", line_end)).encode())
    assert tr.demo_words() == ("corpus.txt", tr.first_words(ROOT / "corpus.txt"))


@each("word, count", [(" a", 34_000), (" 水", 30_000)])
def test_a_bad_byte_far_past_what_the_demo_reads_is_no_error(beside, word, count):
    beside.write_bytes(word.encode() * count + b"\xff")
    assert tr.demo_words() == ("corpus.txt", [word] * 11_500)


@each(
    "corpus, rare, common",
    [
        (" ------- вода корабль вода" * 400, " корабль", " вода"),
        ("a" * 9000 + " ab" * 4000, " ab", " ab"),
        (" 12" * 1000, " 12", " 12"),
    ],
    ids=["letters first", "one long word", "no letters"],
)
def test_the_demo_spells_words_of_anybodys_corpus(beside, capsys, corpus, rare, common):
    beside.write_text(corpus, "utf-8")
    rows = printed(tr.demo_corpus, capsys)
    assert rows[1].startswith("4. Each learns up to 100 pieces from the start of corpus.txt")
    assert f"5. Two of those spell {rare!r} at random, 100 times each." in rows
    assert rows[-5] == f"{common!r} {len(common)} 1{common}"


def run_with_no_file(way, folder, *arguments):
    """Run the module where it can read neither itself nor a corpus.txt."""
    if way == "piped":
        return run(*arguments, script="-", stdin=MODULE.read_bytes(), cwd=folder)
    if way == "exec":
        return run(
            "exec(open(0, 'rb').read())",
            *arguments,
            script="-c",
            stdin=MODULE.read_bytes(),
            cwd=folder,
        )
    if way == "compiled":
        return run(*arguments, script=py_compile.compile(MODULE, folder / "app.pyc"))
    with zipfile.ZipFile(folder / "app.zip", "w") as archive:
        archive.write(MODULE, "__main__.py")
    return run(*arguments, script=folder / "app.zip")


@each("way", ["piped", "exec", "compiled", "zipped"])
def test_with_no_text_the_demo_does_the_toy_steps_and_says_what_is_missing(tmp_path, way):
    result = run_with_no_file(way, tmp_path)
    assert (result.returncode, result.stderr) == (0, b"")
    assert re.search(rb"(?s)\n3\. .*\nSteps 4 to 6 need text.*corpus.txt", result.stdout)


# Part II. The library =============================================================================

# ruff: noqa: E402 (each Part has its own imports)
import base64
import copy
import enum
import importlib.util
import numbers
import pickle
import struct
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import cache
from itertools import chain, permutations

ALGORITHMS = ["bpe", "wordpiece", "unigram"]
PLAIN = {"split": "whitespace", "byte_fallback": False}
BEFORE_SPACES = tr.Split(" +", "merged_with_next")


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


def placed(tok, text, **options):
    return [(token.piece, token.start, token.end) for token in tok.tokenize(text, **options)]


def words(text, split):
    return [word for word, _, _ in tr.pre_tokenize(text, split)]


# The library equals Part I ------------------------------------------------------------------------


def specified(algorithm, words, size):
    """Train by Part I alone. Return the pieces, the functions that spell a word, and the prefix."""
    prefix = "##" if algorithm == "wordpiece" else ""
    alphabet = sorted({symbol for word in words for symbol in tr.first_symbols(word, prefix)})
    if algorithm == "bpe":
        merges = tr.train_bpe(words, size)
        ranks = ranked(merges)
        spell = partial(tr.segment_bpe, ranks=ranks), partial(tr.sample_bpe, ranks=ranks)
        return alphabet + [left + right for left, right in merges], *spell, prefix
    if algorithm == "wordpiece":
        pieces = alphabet + tr.train_wordpiece(words, size)
        spell = partial(tr.segment_wordpiece, pieces=set(pieces))
        return pieces, spell, None, prefix
    scores = tr.train_unigram(words, size)
    spell = partial(tr.segment_unigram, scores=scores), partial(tr.sample_unigram, scores=scores)
    return list(scores), *spell, prefix


@each("algorithm", ALGORITHMS)
def test_with_default_options_the_library_gives_the_ids_and_samples_of_part_one(algorithm):
    corpus = CORPUS[::5][:1500] + CORPUS[:4000] + " ".join(LOOKALIKES * 3)
    pieces, segment, sample, prefix = specified(algorithm, Counter(tr.split_words(corpus)), 150)
    vocab = tr.build_vocab(pieces)
    tok = tr.train(corpus, algorithm, vocab_size=len(vocab))
    assert list(tok.vocab.items()) == list(vocab.items())
    how = {"dropout": 0.3} if algorithm == "bpe" else {"alpha": 0.3}
    for text in [CORPUS[4000:6000], *LOOKALIKES, *SPACING, *random_texts(150)]:
        ids = tr.encode_text(text, segment, vocab, prefix)
        assert tok.encode(text) == ids and tr.decode_ids(ids, vocab, prefix) == text
        assert tok.decode(ids[1::2]) == tr.decode_ids(ids[1::2], vocab, prefix)
        if sample:
            ids = tr.encode_text(text, partial(sample, rng=Random(0), **how), vocab)
            assert tok.encode(text, rng=Random(0), **how) == ids


def test_the_rule_words_equals_split_words():
    for text in [CORPUS, *random_texts(500)]:
        assert words(text, "words") == tr.split_words(text)


def random_counts(rng, letters="aabc", longest=12):
    size = rng.randint(1, 25)
    return {random_word(rng, letters, longest): rng.randint(1, 4) for _ in range(size)}


def test_updating_counts_equals_recounting():
    for rng in map(Random, range(40)):
        counts = random_counts(rng, "aab#") | {"<unk>": 2, "<0x41>": 2}
        assert list(exhaust(counts)[0].model.merges) == tr.train_bpe(counts, 999)
        for score in "likelihood", "ratio":
            steps = exhaust(counts, "wordpiece", score=score)[1]
            learned = [left + right[2:] for _, _, (left, right), _ in steps]
            assert learned == tr.train_wordpiece(counts, 999, score)


def test_seeds_taken_length_by_length_equal_find_seeds():
    for rng in map(Random, range(100)):
        counts, limit = random_counts(rng, "aaab", 20), rng.choice([1, 3, 10, 30, 999])
        assert tr._seeds(counts, limit, ()) == tr.find_seeds(counts, limit)


def assert_unigram_is_as_specified(counts, size):
    scores = tr.train_unigram(counts, size)
    model = tr.train(counts, "unigram", vocab_size=len(scores) + 257).model
    assert list(model.scores) == list(scores)
    assert dict(model.scores) == pytest.approx(scores, abs=2e-12)


def test_multiplying_probabilities_equals_adding_logs():
    for rng in map(Random, range(30)):
        assert_unigram_is_as_specified(random_counts(rng, "aabcdefg"), rng.randint(0, 12))


def test_rescaling_equals_adding_logs_for_a_word_whose_probability_is_too_small_for_a_float():
    word = "".join(Random(0).choices("abcdefgh", k=600))  # about 1e-540
    assert_unigram_is_as_specified({word: 2, "abab": 3}, 4)


def test_the_order_of_the_words_changes_no_bit_of_unigrams_likelihood():
    counts = Counter(tr.split_words(CORPUS[:3000]))
    backwards = dict(reversed(counts.items()))
    steps, backward_steps = [], []
    tr.train(counts, "unigram", vocab_size=400, progress=steps.append)
    tr.train(backwards, "unigram", vocab_size=400, progress=backward_steps.append)
    assert steps == backward_steps


def test_the_bpe_model_draws_as_often_as_part_one():
    rng = Draws(0.4, 0.5, 0.4)
    assert tr.BPE(pairs("a b, c d")).segment("abcd", dropout=0.5, rng=rng) == ["a", "b", "cd"]
    assert rng.left == []


def test_the_bpe_model_equals_part_one_for_merges_in_any_order():
    for seed in range(60):
        rng = Random(seed)
        merges = [(random_word(rng, "ab", 2), random_word(rng, "ab", 2)) for _ in range(12)]
        model = tr.BPE(merges)
        for word in "", random_word(rng, "ab"), random_word(rng, "aab", 150):
            assert model.segment(word) == tr.segment_bpe(word, ranked(merges))
            sampled = model.segment(word, dropout=0.3, rng=Random(seed))
            assert sampled == tr.sample_bpe(word, ranked(merges), 0.3, Random(seed))


def test_the_wordpiece_model_equals_part_one():
    for rng in map(Random, range(300)):
        vocab = [rng.choice(["", "##"]) + random_word(rng, "ab#", 3) for _ in range(25)]
        word = random_word(rng, "ab##c", 15)
        assert tr.WordPiece(vocab).segment(word) == tr.segment_wordpiece(word, vocab)


def test_a_set_or_a_mapping_gives_pieces_and_merges_their_order():
    assert tr.WordPiece(set("hgfedcba")).pieces == tuple("abcdefgh")
    assert tr.WordPiece({"b": 7, "a": 0}).pieces == ("a", "b")
    assert tr.BPE({("a", "b"): 1, ("b", "c"): 0}).segment("abc") == ["a", "bc"]
    assert list(tr.BPE({("b", "c"): 1, ("a", "b"): 2}).merges) == pairs("b c, a b")
    assert tr.BPE({}).merges == tr.WordPiece({}).pieces == ()
    assert tr.WordPiece({"a": 7}).pieces == ("a",)


@each(
    "kind, numbers",
    [(dict, numbers) for numbers in ([2, 1], [5, 9, 2], [2, 1, 3], [9, 9, 7], [1, 1], [0, 1, 1])]
    + [(Counter, [0, 1])],
)
def test_a_mapping_that_could_hold_counts_is_refused(kind, numbers):
    for model, keys in (tr.BPE, pairs("a b, b c, c d")), (tr.WordPiece, "abc"):
        with refused("could be counts: pass a list"):
            model(kind(dict(zip(keys, numbers, strict=False))))


def test_both_models_take_numbers_that_hold_a_zero_or_already_rise_and_no_others():
    for model, keys in (tr.BPE, pairs("a b, b c, c d")), (tr.WordPiece, "abc"):
        taken = []
        for values in product(range(4), repeat=3):
            with suppress(tr.TokenizerError):
                model(dict(zip(keys, values, strict=True)))
                taken.append(values)
        assert taken == [p for p in permutations(range(4), 3) if 0 in p or p == (1, 2, 3)]


def test_equal_mappings_never_give_two_models():
    for ranks in product(range(4), repeat=3):
        orders = set()
        for items in permutations(zip(pairs("a b, b c, c d"), ranks, strict=True)):
            with suppress(tr.TokenizerError):
                orders.add(tr.BPE(dict(items)).merges)
        assert len(orders) == (1 if len(set(ranks)) == 3 else 0)


def test_the_unigram_model_equals_part_one_but_joins_unknown_characters():
    for seed in range(200):
        rng = Random(seed)
        scores = random_scores(rng) | {"xa": -1.0}
        word = random_word(rng, "aabbx").replace("xx", "xb")
        model = tr.Unigram(scores)
        assert model.segment(word) == tr.segment_unigram(word, scores)
        sampled = model.segment(word, alpha=0.5, rng=Random(seed))
        assert sampled == tr.sample_unigram(word, scores, 0.5, Random(seed))
    assert tr.Unigram({"a": -1}).segment("xyaz") == ["xy", "a", "z"]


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
            ids = tok.encode(text, rng=Random(0), **how)
            tokens = tok.tokenize(text, rng=Random(0), **how)
            assert tok.decode(ids) == "".join(tok.decode_stream(ids)) == text
            assert [token.id for token in tokens] == ids
            assert {i for t in tokens for i in range(t.start, t.end)} == set(range(len(text)))


@each(
    "options",
    [{"algorithm": a, "split": s} for a in ALGORITHMS for s in ("none", "words")]
    + [{"algorithm": "wordpiece", "split": "whitespace"}]
    + [{"end_of_word": suffix, "split": "whitespace"} for suffix in ("</w>", "@@", "b")],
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


def test_only_the_special_tokens_that_are_named_are_allowed():
    tok = tr.Tokenizer(tr.BPE([], alphabet="<>st"), special_tokens=["<s>", "<t>", "<s>>"])
    assert pieces(tok, "<t><s>", allow_special={"<s>"}) == ["<", "t", ">", "<s>"]
    assert pieces(tok, "<s>>", allow_special=["<s>"]) == ["<s>", ">"]
    assert tok.encode("<t><s>", allow_special="all") == [1, 0]
    assert tok.encode("<t><s>", allow_special=set()) == tok.encode("<t><s>")


def test_allow_special_takes_the_mapping_of_special_tokens_or_a_part_of_it():
    tok = tr.Tokenizer(tr.BPE([], alphabet="<>st"), special_tokens=["<s>", "<t>"])
    assert tok.encode("<t><s>", allow_special=tok.special_tokens) == [1, 0]
    assert pieces(tok, "<t><s>", allow_special={"<s>": 0}) == ["<", "t", ">", "<s>"]
    plain = tr.Tokenizer(tok.model)
    assert pieces(plain, "<s>", allow_special=plain.special_tokens) == ["<", "s", ">"]


@each("mapping", [{"<s>": False}, {"<t>": True}, {"<t>": 0}, {"<s>": None}, {"<s>": 1, "<t>": 0}])
def test_allow_special_refuses_a_mapping_to_anything_but_the_tokens_ids(mapping):
    tok = tr.Tokenizer(tr.BPE([]), special_tokens=["<s>", "<t>"])
    with refused("must map special tokens to their ids"):
        tok.encode("<s><t>", allow_special=mapping)


@each("name", ["<S>", "<|reserved_special_token_2500|>"])
def test_allow_special_names_a_mistyped_token_in_a_mapping_as_in_a_list(name):
    tok = tr.Tokenizer(tr.BPE([]), special_tokens=["<s>"])
    for allowed in [name], {name: 0}, {"<s>": 0, name: 1}:
        with refused(re.escape(f"allow_special names '{name}', which is no special token")):
            tok.encode("a", allow_special=allowed)


def test_special_tokens_is_a_read_only_mapping_in_the_order_of_the_ids():
    tok = tr.Tokenizer(tr.BPE([]), special_tokens=["<t>", "<s>"])
    assert list(tok.special_tokens.items()) == [("<t>", 0), ("<s>", 1)]
    assert tok.encode("<s><t>", allow_special=tok.special_tokens.keys()) == [1, 0]
    assert tr.Tokenizer(tr.BPE([])).special_tokens == {}
    with pytest.raises(TypeError):
        tok.special_tokens["<u>"] = 2
    with pytest.raises(AttributeError):
        tok.special_tokens = {}


def test_byte_pieces_share_the_span_of_their_character():
    tok = tr.Tokenizer(tr.BPE([], alphabet="a"))
    assert placed(tok, "aé") == [("a", 0, 1), ("<0xC3>", 1, 2), ("<0xA9>", 1, 2)]


def test_256_byte_level_ids_are_the_plain_byte_tokenizer():
    tok = tr.train("anything", vocab_size=256, byte_level=True, split="none")
    assert placed(tok, " é\n") == [("Ġ", 0, 1), ("Ã", 1, 2), ("©", 1, 2), ("Ċ", 2, 3)]
    assert len(tok.vocab) == 256 and tok.vocab["!"] == 0


def test_a_space_byte_carries_the_word_boundary_where_whitespace_is_dropped():
    bpe = tr.train(TOY, vocab_size=280, split="whitespace", end_of_word="</w>")
    assert placed(bpe, "x low") == [("<0x78>", 0, 1), ("<0x20>", 1, 1), ("low</w>", 2, 5)]
    wordpiece = tr.Tokenizer(tr.WordPiece(["low"]), split="whitespace")
    assert placed(wordpiece, "low x") == [("low", 0, 3), ("<0x20>", 4, 4), ("<0x78>", 4, 5)]
    for tok in bpe, wordpiece:
        assert tok.decode(tok.encode(" café  low é ")) == "café low é"


@each("suffix", [">", "A>", "k>"])
def test_end_of_word_is_not_taken_off_a_reserved_piece_that_ends_like_it(suffix, tmp_path):
    model = tr.BPE([("a", "b" + suffix)], end_of_word=suffix)
    for byte_fallback, expected in (True, "z ab"), (False, "<unk>ab"):
        tok = tr.Tokenizer(model, split="whitespace", byte_fallback=byte_fallback)
        ids = tok.encode("z ab")
        assert tok.decode(ids) == reloaded(tok, tmp_path).decode(ids) == expected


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
    assert placed(tok, "ab", max_length=3) == [("[C]", 0, 0), ("a", 0, 1), ("[S]", 0, 0)]
    assert tok.decode(tok.encode("ab", max_length=3)) == "[C]a[S]"
    assert tok.decode(tok.encode("ab"), skip_special_tokens=True) == "ab"
    assert tok.encode("ab", add_special_tokens=False, max_length=0) == []
    with refused("max_length"):
        tok.encode("ab", max_length=1)


def test_dropout_draws_again_at_each_step_and_is_never_cached():
    tok, rng = tr.Tokenizer(tr.BPE([("a", "b"), ("c", "d")])), Random(0)
    whole = sum(len(tok.encode("abcd", dropout=0.5, rng=rng)) == 2 for _ in range(4000))
    assert whole / 4000 == pytest.approx(0.375, abs=0.025)
    assert pieces(tok, "abcd", dropout=1) == list("abcd")
    assert pieces(tok, "abcd", dropout=0) == ["ab", "cd"] and len(tok.encode("abcd")) == 2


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


@each(
    "model, name",
    [(tr.BPE([]), "merges"), (tr.Unigram({}), "scores")]
    + [(model, "pieces") for model in (tr.BPE([]), tr.WordPiece([]), tr.Unigram({}))],
)
def test_what_a_model_has_learned_is_in_its_help_and_cannot_be_assigned(model, name):
    assert getattr(type(model), name).__doc__.startswith("The ")
    with pytest.raises(AttributeError):
        setattr(model, name, ())


class Named(tr.Tokenizer):
    def __getstate__(self):
        return super().__getstate__() | {"name": self.name}


def test_a_subclass_can_add_to_what_is_pickled():
    tok = Named(tr.BPE([]))
    tok.name = "mine"
    assert copy.deepcopy(tok).name == "mine" and copy.deepcopy(tok).encode("a") == [98]


def test_a_tokenizer_uses_only_the_pieces_of_a_subclass():
    class Reversed(tr.WordPiece):
        def segment(self, word):
            return super().segment(word[::-1])

    assert pieces(tr.Tokenizer(Reversed(["ab"])), "ab") == ["ab"]


def test_any_kind_of_str_will_do():
    special = enum.StrEnum("Special", {"START": "<s>"})
    tok = tr.train("a<s>", merges=0, special_tokens=list(special), template="<s> $A")
    assert tok.encode("a<s>", allow_special=[special.START]) == [0, 258, 0]


def test_a_model_with_a_very_long_piece_pickles_after_use():
    tok = tr.Tokenizer(tr.WordPiece(["a" * 5000]))
    assert tok.encode("a" * 5000) == pickle.loads(pickle.dumps(tok)).encode("a" * 5000) == [257]


@numbers.Integral.register
class Whole:
    """An integer that is no int, as NumPy's are."""

    def __init__(self, value):
        self.value = value

    def __int__(self):
        return self.value


def test_any_kind_of_integer_or_real_number_will_do():
    counts = {word: Whole(count) for word, count in TOY.items()}
    tok = tr.train(counts, vocab_size=Whole(270), coverage=Fraction(1))
    assert tok.vocab == tr.train(TOY, vocab_size=270).vocab
    assert tok.encode("low", dropout=Fraction(1), max_length=Whole(2)) == [260, 262]
    assert tr.Unigram({"a": Fraction(-1)}).segment("aa", alpha=Fraction(1, 2)) == ["a", "a"]


@each("error", [KeyError, TypeError])
def test_an_error_that_the_callers_iterator_raises_is_its_own(error):
    def ids():
        yield 1
        raise error("mine")

    with pytest.raises(error, match="mine"):
        trained("bpe").decode(ids())
    with pytest.raises(error, match="mine"):
        list(trained("bpe").decode_stream(ids()))


@each("scores", [{"a": 0, "b": 1}, Counter("banana"), {"a": 3.0}, {"a": 0.75, "b": 0.25}])
def test_unigram_refuses_ids_counts_and_probabilities(scores):
    with refused("could be ids, counts or probabilities, since none is below 0"):
        tr.Unigram(scores)


@each("scores", [{"a": 0}, {"a": -1, "b": -2}, {"a": -1, "<sep>": 0.4}, {"<unk>": -1, "a": 1}])
def test_unigram_takes_scores_of_which_one_is_below_0_or_none_is_above(scores):
    assert pieces(tr.Tokenizer(tr.Unigram(scores)), "a") == ["a"]


def test_a_file_whose_scores_look_like_counts_loads_and_its_model_can_be_used(load, tmp_path):
    tok = load(model=component("Unigram", vocab=[["<unk>", 0], ["a", 1], ["aa", 3]], unk_id=0))
    for form in *in_every_form(tok, tmp_path), tr.Tokenizer(tok.model):
        assert pieces(form, "aa") == ["aa"]


def test_measure_counts_what_a_text_costs():
    model = tr.BPE([("a", "b")], alphabet=" ")
    assert "Measurement" in tr.__all__
    assert tr.Tokenizer(model).measure(["ab é", "a"]) == (5, 3, 6, 0, 2, 5 / 3)
    assert tr.Tokenizer(model, byte_fallback=False).measure({"é": 2}) == (2, 2, 4, 2, 0, 1)


def test_restrict_undoes_the_first_merge_of_a_rare_piece_recursively(tmp_path):
    tok = tr.Tokenizer(tr.BPE([("a", "b"), ("b", "c"), ("ab", "c"), ("a", "bc"), ("abc", "d")]))
    narrow = tok.restrict(["ab", "ab", "abcd", "bc", "bc"], 2)
    assert placed(narrow, "abcd") == [("ab", 0, 2), ("c", 2, 3), ("d", 3, 4)]
    assert pieces(narrow, "bcabcdab") == ["bc", "ab", "c", "d", "ab"]
    assert narrow.model.segment("bcabcdab") == ["bc", "ab", "c", "d", "ab"]
    assert narrow.vocab == tok.vocab and pieces(tok, "abcd") == ["abcd"]
    assert pieces(tr.Tokenizer(narrow.model, special_tokens=["bc"]), "abcd") == ["ab", "c", "d"]
    with pytest.warns(UserWarning, match="other libraries ignore restrict"):
        tr.save(narrow, tmp_path / "narrow.json")
    assert_same(narrow, tr.load(tmp_path / "narrow.json"), ["abcd abc bc"])


HASHES = ["#", "###", "##", "a", "##a", "##b", "ab", "##ab", "###a"]


@each(
    "merges, text, expected",
    [
        (["# ###", "## ###"], "###", "###"),
        (["# ###", "## ###"], "a#", "a ###"),
        (["# ###", "## ###"], "##", "# ###"),
        (["### ##a", "# ###a"], "##a", "##a"),
        (["### ##a", "# ###a"], "a#a", "a ### ##a"),
        (["a ##b"], "ab", "a ##b"),  # the piece is shorter than one of its halves
        (["##a ##b"], "aab", "a ##a ##b"),
        (["a ##"], "a", "a"),
    ],
)
def test_restrict_undoes_no_merge_whose_piece_only_looks_as_if_it_continued_a_word(
    load, tmp_path, merges, text, expected
):
    narrow = load(model=bpe(HASHES, merges, **PREFIX)).restrict("#", 1)
    assert pieces(narrow, text) == pieces(reloaded(narrow, tmp_path), text) == expected.split()


def test_restrict_invents_no_hash_sign_where_text_spells_the_suffix(load):
    vocab = "a # ###<> ##<> ##< ##> ##b<>".split()
    tok = load(model=bpe(vocab, ["# ###<>", "##< ##>"], **PREFIX, end_of_word_suffix="<>"))
    assert pieces(tok.restrict("ab", 1), "a<>b") == ["a", "##<>", "##b<>"]


SPELLED_SUFFIX = "< /, </ w, </w >, x </w>"


@each("merges", [SPELLED_SUFFIX, "x <, x< /, x</ w, x</w >", "w >, / w>, x <, x< /w>"])
def test_restrict_keeps_a_words_end_whole_if_a_merge_spells_it(merges):
    model = tr.BPE(pairs(f"{merges}, b o"), alphabet=["a</w>"], end_of_word="</w>")
    narrow = tr.Tokenizer(model, split="whitespace").restrict("a", 1)
    assert pieces(narrow, "box a") == ["b", "o", "x</w>", "a</w>"]
    assert narrow.decode(narrow.encode("box a")) == "box a"
    assert pieces(narrow, "</w>a") == ["<", "/", "w", ">", "a</w>"]  # these halves are right


def test_restrict_lets_no_left_half_end_a_word():
    model = tr.BPE(pairs(f"{SPELLED_SUFFIX}, x</w> a</w>"), end_of_word="</w>")
    narrow = tr.Tokenizer(model, split="whitespace").restrict("a", 1)
    assert narrow.decode(narrow.encode("x</w>a")) == "x</w>a"


def test_restrict_sees_a_spelled_suffix_behind_the_prefix(load):
    tok = load(model=bpe("a x ##<> x<>".split(), ["x ##<>"], **PREFIX, end_of_word_suffix="<>"))
    assert pieces(tok.restrict("x", 2), "x") == ["x<>"]


def test_restrict_changes_no_text_whatever_the_merges_make_of_the_suffix():
    for rng in map(Random, range(150)):
        suffix = rng.choice(["_", "<>", "__"])
        parts = ["a", "b", suffix]
        corpus = ["".join(rng.choices(parts, k=rng.randint(1, 4))) for _ in range(12)]
        alphabet = [char + end for char in "".join(parts) for end in ("", suffix)]
        model = tr.BPE([], alphabet=alphabet, end_of_word=suffix)
        for word in corpus * 2:  # any pair may merge, as in other libraries' trainers
            if found := list(pairwise(model.segment(word))):
                merges = [*model.merges, rng.choice(found)]
                model = tr.BPE(merges, alphabet=alphabet, end_of_word=suffix)
        tok = tr.Tokenizer(model, **PLAIN)
        narrow = tok.restrict(corpus[:3], 2)
        for text in corpus:
            assert narrow.decode(narrow.encode(text)) in (text, tok.decode(tok.encode(text)))


def test_a_file_that_lists_a_words_end_as_rare_keeps_it_whole(load):
    vocab = "b o x < / w > </ </w </w> x</w>".split()
    rare = {"rare": ["</", "</w", "</w>", "x</w>"]}
    tok = load(model=bpe(vocab, pairs(SPELLED_SUFFIX), **SUFFIX, tokenize_ref=rare))
    assert pieces(tok, "box") == ["b", "o", "x</w>"]


def test_save_lists_as_rare_only_the_pieces_that_are_split(load, tmp_path):
    narrow = load(model=bpe(HASHES, ["# ###", "## ###"], **PREFIX)).restrict("#", 1)
    reloaded(narrow, tmp_path)
    file = json.loads((tmp_path / "saved.json").read_bytes())
    assert file["model"]["tokenize_ref"] == {"rare": ["##"]}


def test_a_file_loads_that_lists_a_piece_as_rare_which_cannot_be_split(load):
    model = bpe(HASHES, ["# ###", "## ###"], **PREFIX, tokenize_ref={"rare": ["##", "###"]})
    assert load(model=model).encode("###") == [1] and load(model=model).encode("##") == [0, 1]


@each(
    "call, cause",
    [
        (lambda: trained("bpe").encode("a\ud800"), r"lone surrogate.*U\+D800 at index 1"),
        (lambda: trained("bpe").tokenize(b"a"), "expected a str, not bytes"),
        (lambda: trained("bpe").encode("a", dropout=1.5), "dropout"),
        (lambda: trained("bpe").encode("a", dropout=CORPUS), "from 0 to 1, not .{,40}$"),
        (lambda: tr.BPE([]).segment("a", dropout=1.5), "dropout must be a number from 0 to 1,"),
        (lambda: trained("bpe").encode("a", alpha=1), "alpha applies only"),
        (lambda: trained("bpe").encode("a", rng=7), "rng"),
        (lambda: trained("unigram").encode("a", dropout=0.1), "dropout applies only"),
        (lambda: trained("unigram").encode("a", alpha=math.nan), "alpha"),
        (lambda: trained("unigram").encode("", alpha=-1), "alpha must be a number from 0 to"),
        (lambda: trained("unigram").restrict("a", 1), "only to BPE"),
        (lambda: trained("bpe").restrict([], 1), "empty"),
        (lambda: trained("bpe").decode([1000]), "id 1000"),
        (lambda: list(trained("bpe").decode_stream([-1])), "id -1"),
        (lambda: trained("bpe").decode([1.0]), "integers"),
        (lambda: trained("bpe").decode(None), "integers, not None"),
        (lambda: trained("bpe").decode_stream(5), "integers, not 5"),
        (lambda: trained("bpe").decode([], skip_special_tokens="no"), "True or False"),
        (lambda: trained("bpe").encode("a", add_special_tokens="no"), "True or False"),
        (lambda: trained("bpe").encode("a", add_special_tokens=None), "True or False, not None"),
        (lambda: trained("bpe").encode("a", allow_special="none"), "allow_special must be"),
        (lambda: trained("bpe").encode("a", allow_special=["a"]), "'a', which is no special"),
        (lambda: trained("bpe").encode("a", allow_special={"<s>": False}), "names '<s>'"),
        (lambda: tr.Split("a", invert="false"), "invert must be True or False"),
        (lambda: tr.WordPiece({"the": 50, "a": 20, "b": 30}), "pieces could be counts"),
        (lambda: tr.WordPiece({"a": "first"}), "pieces takes a list, or .* not 'first'"),
        (lambda: tr.save(trained("bpe"), None), "save needs a path"),
        (lambda: tr.BPE(["ab"]), "pair"),
        (lambda: tr.BPE({("a", "b"): "ab"}), "merges takes a list, or .* not 'ab'"),
        (lambda: tr.BPE({("a", "b")}), "order"),
        (lambda: tr.WordPiece(["a", ""]), "non-empty"),
        (lambda: tr.WordPiece({"a", 1}), "non-empty str"),
        (lambda: tr.Unigram({"a": math.nan}), "finite"),
        (lambda: tr.Split("a", "glued"), "behavior"),
        (lambda: tr.Tokenizer(tr.BPE([(" ", "a")]), byte_level=True), "GPT-2's alphabet"),
    ],
)
def test_a_bad_call_names_its_cause(call, cause):
    with refused(cause):
        call()


@each(
    "call, cause",
    [
        (lambda: trained("bpe").encode("a", rng=CORPUS), "rng must be"),
        (lambda: trained("bpe").encode("a", allow_special=[CORPUS]), "no special token"),
        (lambda: trained("bpe").encode("a", allow_special={CORPUS: 0}), "no special token"),
        (lambda: trained("wordpiece").extend(special_tokens="##" + CORPUS), "has a marker"),
        (lambda: tr.Tokenizer(tr.BPE([]), template=CORPUS), "must hold"),
        (lambda: tr.Tokenizer(tr.BPE([]), template="$A " + "x" * 999), "no special token"),
        (lambda: tr.Tokenizer(tr.BPE([]), special_tokens=CORPUS + "<0x41>"), "is reserved"),
        (lambda: tr.balance({CORPUS: 1}, 5), "needs word counts"),
        (lambda: tr.balance({CORPUS: {}}, 5), "has no words"),
        (lambda: tr.load(CORPUS), "^'The Ferry"),
        (lambda: tr.save(trained("bpe"), CORPUS), "^'The Ferry"),
    ],
)
def test_no_message_quotes_a_long_value_whole(call, cause):
    with refused(cause) as raised:
        call()
    assert len(str(raised.value)) < 120


# Training -----------------------------------------------------------------------------------------


def test_bpe_learns_the_merges_of_the_toy_corpus():
    tok = tr.train(TOY, vocab_size=24, end_of_word="</w>", **PLAIN)
    expected = "e s,es t</w>,l o,e w,ew est</w>,n ewest</w>,lo w</w>,d est</w>,i dest</w>,"
    expected += "w idest</w>,e r</w>,lo w"
    assert list(map(" ".join, tok.model.merges)) == expected.split(",")
    assert list(tok.vocab)[:13] == "<unk> d e i l n o r</w> s t</w> w w</w> es".split()
    assert pieces(tok, "newest lowest café") == ["newest</w>", "low", "est</w>"] + ["<unk>"] * 4


def test_the_scores_learn_the_known_merges_of_the_hug_corpus():
    def first(**options):
        return [(" ".join(step.pair), step.score) for step in exhaust(HUG, **options)[1][:3]]

    assert first() == [("u g", 20), ("u n", 16), ("h ug", 15)]
    ratio = first(algorithm="wordpiece", score="ratio")
    assert ratio == [("##g ##s", 1 / 20), ("##u ##g", 1 / 36), ("##u ##gs", 1 / 21)]
    assert [pair for pair, _ in first(algorithm="wordpiece")] == ["##u ##g", "##u ##n", "h ##ug"]


def test_merges_can_stand_in_for_the_size_and_a_model_says_how_large_it_is():
    assert list(tr.train(TOY, merges=4).model.merges) == tr.train_bpe(TOY, 4)
    assert repr(tr.train(TOY, merges=0).model) == "<BPE of 0 merges>"
    assert repr(tr.train(TOY, "wordpiece", merges=2).model) == "<WordPiece of 13 pieces>"
    assert repr(tr.Unigram({"a": -1, "b": -1})) == "<Unigram of 2 pieces>"


@each("algorithm", ALGORITHMS)
def test_the_unknown_token_has_its_spelling_and_is_never_learned(algorithm):
    options = {"unknown_token": "[UNK]", "special_tokens": ["[PAD]", "[UNK]"], **PLAIN}
    tok, _ = exhaust({"[UNK]": 5, "<unk>": 5}, algorithm, **options)
    assert tok.tokenize("é") == [(1, "[UNK]", 0, 1)] and 1 not in tok.encode("[UNK]")
    assert pieces(tok, "<unk>") == ["<unk>"] and tok.measure("<unk> é").unknown == 1


@each("algorithm", ALGORITHMS)
def test_a_special_tokens_text_in_the_counts_uses_up_no_id(algorithm):
    options = {"special_tokens": ["<>"], "vocab_size": 7, "byte_fallback": False}
    assert list(tr.train({"<>": 9, "ab": 2, "a": 1}, algorithm, **options).vocab)[6:] == ["ab"]


def test_keep_marks_joins_clusters_before_any_other_merge():
    corpus = "the the the the ಭಾಷೆ"
    tok = tr.train(corpus, vocab_size=11, keep_marks=True, byte_fallback=False)
    assert pieces(tok, "ಷೆಭಾ") == ["ಷೆ", "ಭಾ"]
    with refused("keep_marks needs a vocab_size of 11"):
        tr.train(corpus, vocab_size=10, keep_marks=True, byte_fallback=False)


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


@each("keepends", [False, True])
@each("algorithm", ALGORITHMS)
def test_counted_lines_train_as_the_lines_do(algorithm, keepends):
    lines = 3 * "The cat<s>sat.\n\nThe mat sat.\nThe cat<s>sat.\n".splitlines(keepends)
    options = {"special_tokens": ["<s>"], "normalize": "lowercase"}
    counted, listed = (exhaust(corpus, algorithm, **options) for corpus in (Counter(lines), lines))
    assert counted[0].vocab == listed[0].vocab and counted[1] == listed[1]


@each(
    "key, words",
    [
        ("A cat", ["a", " cat"]),  # lines: a space after other text,
        ("  A cat", [" ", " a", " cat"]),
        (", ", [",", " "]),
        ("Cat\n", ["cat", "\n"]),  # or no space first, and whitespace after a letter or digit
        ("猫。\n", ["猫", "。", "\n"]),
        ("\t7\tA", ["\t", "7", "\t", "a"]),
        ("A#b", ["A#b"]),  # words, even where the rule would cut them
        (" Cat\nThe", [" Cat\nThe"]),
        ("_.\n", ["_.\n"]),
        ("\tCat", ["\tCat"]),
        ("\n  ", ["\n  "]),
        ("", []),
    ],
)
def test_only_a_key_that_is_a_line_is_normalized_and_split(key, words):
    assert tr.count_words({key: 3}, normalize="lowercase") == Counter(3 * words)


@each("split", [*tr._RULES, BEFORE_SPACES])
def test_counts_of_words_stay_as_they_are(split):
    options = {"split": split, "normalize": ["nfkc", "lowercase"], "special_tokens": ["<s>"]}
    counts = tr.count_words([CORPUS, *SPACING, *random_texts(200)], **options)
    assert tr.count_words(counts, **options) == counts


@each("algorithm", ALGORITHMS)
def test_coverage_leaves_the_rarest_characters_out_of_every_piece(algorithm):
    tok, _ = exhaust({"aabb": 4, "azbz": 1}, algorithm, coverage=0.9)
    assert not any("z" in piece for piece in tok.model.pieces)
    assert pieces(tok, "az") == ["a", "<0x7A>"]


def test_wordpieces_total_counts_the_characters_that_coverage_leaves_out():
    _, [step] = exhaust({"ab": 9, "z": 1}, "wordpiece", coverage=0.9)
    assert step.score == pytest.approx(9 * math.log(19 / 9))


def test_unigram_reports_the_log_likelihood_of_each_round():
    _, [step] = exhaust({"ab": 2}, "unigram")
    assert step == (1, 1, None, pytest.approx(2 * math.log(4 / 9)))


def test_unigram_scores_are_a_distribution_even_for_one_long_word():
    long = tr.train({"abc" * 1500: 1}, "unigram", vocab_size=270)
    for model in long.model, trained("unigram").model:
        assert sum(map(math.exp, model.scores.values())) == pytest.approx(1)
        learned = [(-score, piece) for piece, score in model.scores.items() if len(piece) > 1]
        assert learned == sorted(learned) and all(map(math.isfinite, model.scores.values()))


def test_no_piece_passes_a_thousand_characters():
    assert max(map(len, exhaust("a" * 5000)[0].vocab)) in range(512, 1001)


def test_a_tiny_corpus_warns_how_little_text_there_was():
    with pytest.warns(UserWarning, match="only 10 characters"):
        assert len(tr.train("corpus.txt", vocab_size=1000).vocab) < 1000


@each(
    "temperature, large, small",
    [(5, 1000, 631), (1, 1000, 100), (0.5, 10_000, 100), (math.inf, 1000, 1000)],
)
def test_balance_gives_shares_by_a_power_of_the_size(temperature, large, small):
    assert tr.balance({"x": {"a": 1000}, "y": {"b": 100}}, temperature) == {"a": large, "b": small}


@each("split", ["words", "gpt4", "none", BEFORE_SPACES])
def test_balance_sizes_a_language_by_its_characters_whatever_the_split(split):
    """English has four times the characters, so at temperature 2 Chinese gets the weight 2."""
    english = tr.count_words("the cat sat on the old mats." * 1000, split=split)
    chinese = tr.count_words("猫坐在垫子上。" * 1000, split=split)
    assert tr.balance({"en": english, "zh": chinese}, 2) == english + chinese + chinese


def test_balance_keeps_its_keys_as_they_are():
    lines = {"x": {"a cat\n": 4, "": 9}, "y": {"a bat\n": 1}}
    assert tr.balance(lines, 2) == {"a cat\n": 4, "a bat\n": 2}


@each(
    "counts, temperature, cause",
    [
        ({"x": {"a": 1}}, 0, "temperature must be above 0"),
        ({"x": {}}, 5, "'x' has no words"),
        ({"x": {"": 1}}, 5, "'x' has no words"),
        ({"x": {"a": 0}}, 5, "the count of 'a' must be an integer of at least 1"),
        ({"x": "text"}, 5, "'x' needs word counts"),
        ({}, 5, "no languages"),
    ],
)
def test_balance_refuses_what_it_cannot_weigh(counts, temperature, cause):
    with refused(cause):
        tr.balance(counts, temperature)


@each(
    "options, cause",
    [
        ({"vocab_size": 5}, "need 263.*coverage. With byte_fallback=False they need 7$"),
        ({"vocab_size": 5, "byte_fallback": False}, "need 7. Raise it, or lower coverage$"),
        ({"vocab_size": 5, "byte_level": True}, "need 256. Raise it$"),
        ({"vocab_size": 5, "keep_marks": True}, "Raise it. With byte_fallback"),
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
        ({"merges": 5}, "either vocab_size or merges"),
        ({"vocab_size": None}, "either vocab_size or merges"),
        ({"vocab_size": None, "merges": -1}, "merges must be an integer"),
        ({"vocab_size": None, "merges": 5, "algorithm": "unigram"}, "merges applies only"),
        ({"unknown_token": "?"}, "two characters"),
        ({"unknown_token": None}, "unknown_token must be a str"),
        ({"unknown_token": "[UNK]", "byte_level": True}, "unknown_token does not apply"),
        ({"byte_level": "false"}, "byte_level must be True or False"),
        ({"byte_fallback": "false"}, "byte_fallback must be True or False"),
        ({"keep_marks": "false"}, "keep_marks must be True or False"),
        ({"byte_fallback": None}, "byte_fallback must be True or False"),
        ({"special_tokens": {"<pad>": 0, "<s>": 1}}, "special_tokens takes a list"),
        ({"normalize": {"lowercase": True}}, "normalize takes a list"),
        ({"special_tokens": {}}, "special_tokens takes a list, not a mapping"),
        ({"split": {}}, "split takes a list, not a mapping"),
        ({"special_tokens": ["x"]}, "two characters"),
        ({"special_tokens": ["<s>", "<s>"]}, "twice"),
        ({"special_tokens": {"<s>"}}, "order"),
        ({"special_tokens": ["<0x41>"]}, "reserved"),
        ({"special_tokens": ["##x"], "algorithm": "wordpiece"}, "marker such as ##"),
        ({"template": "<s> $A"}, "no special token"),
        ({"template": "$A $A"}, "once"),
    ],
)
def test_a_bad_training_option_names_its_cause(options, cause):
    with refused(cause):
        tr.train(**{"corpus": "abcdef", "vocab_size": 300} | options)


# Split rules, normalization and patterns ----------------------------------------------------------


@each(
    "split, text, expected",
    [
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
        ("treebank", "a wanna-be star, wanna?", "a|wanna-be|star|,|wan|na|?"),
        ("treebank", "cannot/will gonna-be d'ye-", "can|not|/will|gon|na|-be|d|'ye|-"),
        ("treebank", "You cannot. Go 'tis-so", "You|can|not|.|Go|'t|is|-so"),
        ("treebank", "‘maybe’ Hawai‘i notable", "‘|maybe|’|Hawai‘i|notable"),
        ("script", "iPhone手机abcмир", "iPhone|手机|abc|мир"),
        (
            ["words", "script"],
            "Tiếng コーヒーを飲む мʼя e\u0301\u200dकि한",
            "Tiếng| コーヒーを飲む| мʼя| e\u0301\u200d|कि|한",
        ),
        ("script", "a1б, a।कಕ", "a1б, a।क|ಕ"),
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
    assert [word for word, _, _ in found] == 'Do n\'t stop , " she " said .'.split()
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


@each("form", ["nfc", "nfd", "nfkc", "nfkd"])
def test_normal_forms_equal_unicodedata_with_and_without_spans(form):
    rng, tok = Random(1), tr.Tokenizer(tr.BPE([]), normalize=form)
    marks = "\u0301\u0316\u0327\u0344\u0f73\u0f71\u09be\uff9e"
    letters = "ae <éﬁ½\u1112\u1161\u11ab하ㄱㅏｶ\u09c7\u0338\u212b" + marks
    texts = [random_word(rng, letters) for _ in range(400)]
    texts.append("a" + "".join(rng.choices(marks, k=200)))
    for text in texts:
        assert tok.decode(tok.encode(text)) == unicodedata.normalize(form.upper(), text)
        assert [token.id for token in tok.tokenize(text)] == tok.encode(text)


@each(
    "normalize, text, expected",
    [
        ("nfc", "e\u0301x", [("é", 0, 2), ("x", 2, 3)]),
        ("nfkc", "ﬁx", [("f", 0, 1), ("i", 0, 1), ("x", 1, 2)]),
        ("strip_accents", "xe\u0301", [("x", 0, 1), ("e", 1, 2)]),  # the accent is in no span
        ("lowercase", "ΟΣ", [("ο", 0, 1), ("σ", 1, 2)]),
        (["lowercase", "strip_accents"], "İÉx", [("i", 0, 1), ("e", 1, 2), ("x", 2, 3)]),
    ],
)
def test_spans_index_the_callers_string_through_normalization(normalize, text, expected):
    tok = tr.Tokenizer(tr.BPE([], alphabet="éefixοσ"), normalize=normalize)
    assert placed(tok, text) == expected
    assert tok.decode(tok.encode(text)) == "".join(piece for piece, _, _ in expected)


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
        (r"(ab){100}|(a){100}|(b){2}", "abb", ["bb"]),  # only nested repeats multiply
        ("|".join(rf"\b{n}\b" for n in range(26)), "25 26", ["25"]),
        (r"\p{Han}+", "日本語かな々ー〆", ["日本語", "々"]),
        (r"\p{Han}", "𠀀\u2e9a\U00016fe2\U00016ff1", [*"𠀀\U00016fe2\U00016ff1"]),  # 2E9A is unused
        (r"\P{Han}+", "a中か😀𠀀", ["a", "か😀"]),
        (r"[a-z&&[^aeiou]]+", "strange", ["str", "ng"]),
        (r"[^a-z&&[^aeiou]]+", "strange!", ["a", "e!"]),
        (r"[\p{Lu}\p{Lo}&&[^\p{Han}]]+", "A中か𠀀𝐀", ["A", "か", "𝐀"]),
        (r"[ab-e&&cd-f&&a-d]+|[x[1-3&&3-5]]", "abcdef2345x", ["cd", "3", "x"]),
        (r"(?<=[a&&b]|c).", "abcd", ["d"]),  # a set with no member is still one character wide
        (r"[a\&&b]+|1&&", "a&b1&&", ["a&b", "1&&"]),
        (r"\A\d{3}|\G\d{3}", "123456x789012", ["123", "456"]),
        (r"\G\d|x|\Gy", "12a3x4y5ay", ["1", "2", "x", "4", "y", "5"]),
        (r"\Gb|(?=b)", "abb", ["b", "b"]),  # an empty match ends somewhere too
        (r"\Ga*", "aabaa", ["aa", "aa"]),  # where it cannot count, the search moves on
        (r"\\G|\Ga", "a \\Gaa a", ["a", "\\G", "a", "a"]),
    ],
)
def test_patterns_mean_what_they_do_in_tokenizer_json(pattern, text, matches):
    rule = tr.Split(pattern, "removed", invert=True)
    assert words(text, rule) == matches
    assert tr.count_words(text, split=rule) == Counter(matches)


def test_the_rule_han_is_not_the_script_han():
    assert words("a\u2e9ab\U00016fe2c", "han") == ["a", "\u2e9a", "b\U00016fe2c"]


@each(
    "pattern",
    r"(a)\1 [[:alpha:]] (?i)a (?P<n>a) (?i:é) (?i:ss) \xff \ud800 \R ( ) a)b [a *a a\ "
    r"[z-a] (?<=a+) a{2,1} a{99999} (?=a)* (?<!\za) \p{Greek} \p{Hani} \p{d} (?i:\p{Han}) "
    r"[&&a] [a&&] [a&&]] [a&&&&b] (?i:[a&&A]) "
    r"a\G ^\G \|\G \G\G \G* [\G] (\Ga) (?:a|\Gb) (?=\G)".split()
    + [
        "(" * 2000,
        "a" * 5001,
        r"\b" * 500,
        r"\b" * 250 + r"\w",
        "(?:){9999}{9999}{9999}",
        "((){100}){100}",
    ],
    ids=lambda pattern: pattern[:12],
)
def test_other_pattern_syntax_is_refused(pattern):
    with refused("pattern"):
        tr.Split(pattern)


# Loading ------------------------------------------------------------------------------------------


def component(kind, **options):
    return {"type": kind, **options}


def bpe(vocab, merges=(), **options):
    return component("BPE", vocab={p: id for id, p in enumerate(vocab)}, merges=merges, **options)


def numbered(vocab):
    return {piece: id for id, piece in enumerate(vocab.split())}


def wordpiece(vocab, **options):
    return component("WordPiece", vocab=numbered(vocab), unk_token="<unk>", **options)


def added(content, **flags):
    return {"id": 0, "content": content, "normalized": False, "special": False} | flags


SUFFIX = {"end_of_word_suffix": "</w>"}
PREFIX = {"continuing_subword_prefix": "##"}
AB = bpe(["a", "b", "ab"], ["a b"])
AB_WITH_SUFFIX = bpe(["a", "b", "ab", "b</w>", "ab</w>"], ["a b</w>", "a b"], **SUFFIX)
AB_WITH_PREFIX = bpe(["a", "##a", "##b", "ab", "##ab"], ["a ##b", "##a ##b"], **PREFIX)
SPACES = component("Replace", pattern={"String": " "}, content="▁")
TENFOLD = component("Replace", pattern={"String": "a"}, content="a" * 10)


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
    """Load a file made of these components. Its model, unless given, knows nothing but bytes."""

    def load(**components):
        model = bpe([f"<0x{byte:02X}>" for byte in range(256)], byte_fallback=True)
        path = tmp_path / "made.json"
        path.write_text(json.dumps({"version": "1.0", "model": model} | components))
        return tr.load(path)

    return load


@each(
    "normalizer, text, expected",
    [
        (component("NFKC"), "ﬁe\u0301", "fié"),
        (component("Lowercase"), "ΟΔΟΣ", "οδοσ"),
        (component("StripAccents"), "ée\u0301कि", "éeक"),
        (component("BertNormalizer"), "Ü\0\u200b\n中", "u  中 "),
        (component("BertNormalizer", strip_accents=False, lowercase=True), "Über", "über"),
        (component("BertNormalizer", lowercase=False, clean_text=False), "Ü\n", "Ü\n"),
        (component("Strip", strip_left=False, strip_right=True), " a b \n", " a b"),
        (component("Replace", pattern={"String": "."}, content="\\1"), "a.", "a\\1"),
        (component("Replace", pattern={"Regex": ""}, content="-"), "ab", "-a-b-"),
        (component("Replace", pattern={"Regex": "b*"}, content="-"), "abc", "-a-c-"),
        (component("Replace", pattern={"Regex": r"\G0"}, content="-"), "0010", "--10"),
        (
            component(
                "Sequence", normalizers=[component("Prepend", prepend=" "), component("ByteLevel")]
            ),
            "é",
            "ĠÃ©",
        ),
        (component("Nmt"), "a\x01\u200bb", "a b"),
        (
            component(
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
        ([component("BertPreTokenizer")], "a, b", "a|,|b"),
        ([component("Whitespace")], "a_1?! b", "a_1|?!|b"),
        (
            [component("WhitespaceSplit"), component("Digits", individual_digits=True)],
            "a12 b",
            "a|1|2|b",
        ),
        ([component("Punctuation", behavior="Contiguous")], "a?!b", "a|?!|b"),
        ([component("Punctuation")], "a?!", "a|?|!"),
        (
            [component("CharDelimiterSplit", delimiter="."), component("FixedLength", length=2)],
            "abc.d",
            "ab|c|d",
        ),
        ([component("Split", pattern={"String": "."}, behavior="MergedWithNext")], "a.b", "a|.b"),
        (
            [
                component("Digits"),
                component("Split", pattern={"Regex": r"\G\d{3}"}, behavior="Isolated"),
            ],
            "1234567x8901",
            "123|456|7|x|890|1",
        ),
        ([component("ByteLevel", add_prefix_space=True)], "it's", "Ġit|'s"),
        ([component("ByteLevel", add_prefix_space=False), component("Digits")], "ü", "Ã|¼"),
        ([component("Metaspace", replacement="▁", add_prefix_space=True)], "a  b", "▁a|▁|▁b"),
        (
            [component("Metaspace", replacement="▁", prepend_scheme="never", split=False)],
            "a b",
            "a▁b",
        ),
        (
            [component("Digits"), component("Metaspace", replacement="▁", prepend_scheme="first")],
            "a1",
            "▁a|1",
        ),
    ],
)
def test_each_pre_tokenizer_of_a_file(load, stages, text, expected):
    vocab = list(dict.fromkeys(expected.split("|")))
    model = bpe(vocab, ignore_merges=True)  # a word that is not one of these gets no id
    tok = load(pre_tokenizer=component("Sequence", pretokenizers=stages), model=model)
    assert pieces(tok, text) == expected.split("|")
    assert tok.encode(text) == list(map(vocab.index, expected.split("|")))


@each("behavior", ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"])
@each("invert", [False, True])
@each("kind", ["String", "Regex"])
def test_a_split_at_the_empty_string_cuts_between_characters(
    load, tmp_path, behavior, invert, kind
):
    split = component("Split", pattern={kind: ""}, behavior=behavior, invert=invert)
    expected = [] if behavior == "Removed" and invert else [("a", 0, 1), ("b", 1, 2)]
    loaded = load(model=AB, pre_tokenizer=split)
    for tok in loaded, reloaded(loaded, tmp_path):
        assert placed(tok, "ab") == expected and len(tok.encode("ab")) == len(expected)


@each(
    "decoders, vocab, expected",
    [
        (None, ["a", "b"], "a b"),
        ([component("WordPiece")], ["##a", "##b", "c", ".", "n't"], "##ab c.n't"),
        ([component("WordPiece", prefix="@", cleanup=False)], ["a", "@b", "."], "ab ."),
        ([component("WordPiece")], ["a", "", "b"], "a  b"),
        ([component("WordPiece", prefix="")], ["a", "b"], "ab"),
        ([component("BPEDecoder")], ["a", "b</w>", "c</w>"], "ab c"),
        ([component("BPE", suffix="</w>")], ["a", "b</w>", "c</w>"], "ab c"),
        ([component("Replace", pattern={"Regex": ""}, content="_")], ["ab", "", "c"], "_a_b__c_"),
        ([component("Metaspace", replacement="▁")], ["▁a▁b", "▁c"], "a b c"),
        ([component("Metaspace", replacement="▁", prepend_scheme="never")], ["▁a"], " a"),
        ([component("ByteLevel")], ["ĠÃ", "©", "中"], " é中"),
        ([component("Strip", content="_", start=1, stop=2)], ["__a___", "_b"], "_a_b"),
        ([component("Replace", pattern={"Regex": r"\G_"}, content=" ")], ["__a_", "_b"], "  a_ b"),
        (
            [
                component("ByteFallback"),
                component("Fuse"),
                component("Strip", content=" ", start=2, stop=1),
            ],
            [" ", "  ", "<0xC3>", "<0xA9>", "<0xE2>", "a ", "b  "],
            " é\ufffda b ",
        ),
    ],
)
def test_each_decoder_of_a_file(load, decoders, vocab, expected):
    tok = load(model=bpe(vocab), decoder=decoders and component("Sequence", decoders=decoders))
    ids = range(len(vocab))
    assert tok.decode(ids) == "".join(tok.decode_stream(ids)) == expected


@each(
    "model, text, expected",
    [
        (bpe(["a", "b", "c", "ab", "abc"], ["a b"], ignore_merges=True), "abc", "abc"),
        (bpe(["a", "b", "c", "ab", "abc"], [["a", "b"]]), "abc", "ab c"),
        (bpe(["a", "b", "c", "ab", "bc"], ["a b", "b c", "a b"]), "abc", "a bc"),
        (bpe(["?", "a"], unk_token="?", fuse_unk=True), "xxax", "? a ?"),
        (bpe(["?", "a", "a?"], ["a ?"], unk_token="?"), "ax", "a ?"),  # Hugging Face has a?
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
        (
            component(
                "WordPiece", vocab={"?": 0, "a": 1}, unk_token="?", max_input_chars_per_word=1
            ),
            "a",
            "a",
        ),
        ({"vocab": [["?", 0], ["a", -1], ["aa", -1.5]], "unk_id": 0}, "aaaxx", "a aa ?"),
    ],
)
def test_each_model_option_of_a_file(load, model, text, expected):
    tok = load(model=model)
    assert pieces(tok, text) == expected.split()
    assert tok.encode(text) == [tok.vocab[piece] for piece in expected.split()]


@each("decoder", [None, component("WordPiece")])
@each(
    "text, expected",
    [
        ("###", [("###", 0, 3)]),
        ("a #####", [("a", 0, 1), ("###", 2, 5), ("###", 5, 6), ("###", 6, 7)]),
        ("##", [("#", 0, 1), ("###", 1, 2)]),
        ("##aa", [("##a", 0, 3), ("##a", 3, 4)]),
    ],
)
def test_in_another_librarys_wordpiece_a_first_piece_may_start_with_the_prefix(
    load, tmp_path, decoder, text, expected
):
    model = wordpiece("<unk> # ### a ##a")
    loaded = load(model=model, pre_tokenizer=component("WhitespaceSplit"), decoder=decoder)
    for tok in in_every_form(loaded, tmp_path):
        assert placed(tok, text) == expected
        assert tok.encode(text) == [tok.vocab[piece] for piece, _, _ in expected]
    assert "tokenize_ref" not in (tmp_path / "saved.json").read_text("utf-8")


@each("split", ["words", "whitespace", "none"])
@each("byte_fallback", [True, False])
def test_our_own_wordpiece_keeps_a_words_hash_signs_as_text(load, tmp_path, split, byte_fallback):
    for model in tr.WordPiece(["#", "###"]), load(model=wordpiece("<unk> # ###")).model:
        ours = tr.Tokenizer(model, split=split, byte_fallback=byte_fallback)
        for tok in in_every_form(ours, tmp_path):
            assert pieces(tok, "###") == ["#", "###", "###"]
            assert tok.decode(tok.encode("###")) == "###"


def test_a_merge_that_a_file_repeats_has_its_last_rank(load):
    tok = load(model=bpe(["a", "b", "ab", "ba"], ["a b", "b a", "a b"]))
    assert list(tok.model.merges) == pairs("b a, a b")


def test_a_files_scores_are_read_as_hugging_face_reads_them(load):
    score = -2.0122928619384766  # one of T5's
    assert tr._rounded_twice(score) == -2.012292861938477
    tied = component("Unigram", vocab=[["a", -2.0], ["b", score + 2], ["ab", score]])
    assert pieces(load(model=tied), "ab") == ["a", "b"]
    assert pieces(load(model=tied | {"tokenize_ref": {"exact_scores": True}}), "ab") == ["ab"]
    for score in trained("unigram").model.scores.values():
        assert tr._rounded_twice(score) == score


@each("fuse", [False, True])
def test_cutting_a_word_where_no_merge_joins_changes_no_id(load, fuse):
    for rng in map(Random, range(30)):
        merges = tr.train_bpe(random_counts(rng, "▁▁aб."), rng.randint(1, 12))
        vocab = ["?", *"▁aб.", *(left + right for left, right in merges)]
        model = bpe(vocab, merges, unk_token="?", fuse_unk=fuse)
        tok = load(model=model, normalizer=SPACES)
        for text in (random_word(rng, "  aaбб.x1", 50) for _ in range(20)):
            whole = " ".join(tr.segment_bpe(text.replace(" ", "▁"), ranked(merges)))
            expected = re.sub("[x1]( [x1])*" if fuse else "[x1]", "?", whole).split()
            assert pieces(tok, text) == expected == [vocab[id] for id in tok.encode(text)]


def plain_loop(tok, text):
    """Run every stage, then the model, then the vocabulary: no cache, and no quicker way."""
    pipeline = tok._pipeline
    for chunk in tr._run(pipeline.stages, tr._as_chunk(text)):
        if chunk.id is not None:
            yield chunk.id, *chunk.origin.span(0, len(chunk.text))
        else:
            spelling = tok.model.segment(chunk.text)
            for id, start, end in pipeline.vocabulary.look_up(chunk.text, spelling):
                yield id, *chunk.origin.span(start, end)


def random_file(rng):
    """Return the components of a small file, of any model and a few stages."""
    normalizers = [component("NFKC"), component("Lowercase"), component("Prepend", prepend="▁")]
    normalizers.append(SPACES)
    stages = [component(kind) for kind in ("WhitespaceSplit", "Digits", "Punctuation", "ByteLevel")]
    for scheme in "always", "first":
        stages.append(component("Metaspace", replacement="▁", prepend_scheme=scheme))
    words = random_counts(rng, "▁▁aaб.1Ġ", 6)
    merges = tr.train_bpe(words, 15)
    learned = ["?", *tr.BYTE_PIECES[: rng.choice([0, 256])], *"▁aб.1Ġ", *map("".join, merges)]
    unigram = [[piece, -rng.randint(1, 9)] for piece in learned]
    wordpiece = {piece: id for id, piece in enumerate(learned + ["##" + p for p in learned])}
    models = [
        bpe(learned, merges, unk_token="?", byte_fallback=True, fuse_unk=rng.random() < 0.5),
        bpe(learned, merges, unk_token="?", ignore_merges=True),
        component("Unigram", vocab=unigram, unk_id=0, byte_fallback=True),
        component("WordPiece", vocab=wordpiece, unk_token="?"),
    ]
    return {
        "normalizer": component("Sequence", normalizers=rng.sample(normalizers, rng.randrange(3))),
        "pre_tokenizer": component("Sequence", pretokenizers=rng.sample(stages, rng.randrange(4))),
        "model": rng.choice(models),
        "added_tokens": [added("1.1")],
    }


def test_the_encoder_equals_running_the_stages_and_then_the_model(load):
    for rng in map(Random, range(120)):
        tok = load(**random_file(rng))
        for text in [random_word(rng, "   aaaAббx.1ﬁ\n", 60) for _ in range(6)] * 2:  # then cached
            expected = tr._tokens(plain_loop(tok, text), tok._pipeline.vocabulary.pieces)
            assert tok.tokenize(text) == expected
            assert tok.encode(text) == [token.id for token in expected]


def test_dropout_goes_word_by_word_where_a_file_leaves_a_text_whole(load):
    model = bpe(["▁", "a", ">", "▁a", ">▁"], ["> ▁", "▁ a"])
    never = component(
        "Split", pattern={"String": " "}, behavior="MergedWithPrevious"
    )  # as in Gemma
    tok = load(model=model, normalizer=SPACES, pre_tokenizer=never)
    assert pieces(tok, " a a", dropout=0.5, rng=Draws(0.1, 0.9)) == ["▁", "a", "▁a"]
    assert pieces(tok, "> a") == pieces(tok, "> a", dropout=0.5, rng=Draws(0.9)) == [">▁", "a"]
    tok = load(
        model=model, normalizer=SPACES, pre_tokenizer=component("Digits")
    )  # it has its own words
    assert pieces(tok, " a a", dropout=0.5, rng=Draws(0.1, 0.9, 0.9)) == ["▁a", "▁a"]


@each(
    "byte_fallback, merges, expected",
    [
        (True, ["▁ a"], "▁a . ▁▁a ▁"),
        (True, ["a ."], "▁a. ▁▁a ▁"),
        (False, ["▁ a"], "▁a. ▁▁a ▁"),
        (True, [". ▁"], "▁a.▁▁a ▁"),
    ],
)
def test_llama_words_are_the_finest_that_change_no_id(load, byte_fallback, merges, expected):
    vocab = [*tr.BYTE_PIECES, "?", "▁", "a", ".", "▁a", "a.", ".▁"]
    model = bpe(vocab, merges, byte_fallback=byte_fallback, unk_token="?")
    [rule] = load(model=model)._pipeline.pre_tokenizers
    assert words("▁a.▁▁a▁", rule) == expected.split()


def test_a_file_that_joins_thousands_of_characters_to_a_space_still_loads(load):
    letters = [chr(0x4E00 + i) for i in range(6000)]
    merges = [[letter, "▁"] for letter in letters]
    tok = load(model=bpe(["▁", *letters, *map("".join, merges)], merges))
    assert pieces(tok, "一▁▁丁") == ["一▁", "▁", "丁"]


def test_an_id_that_a_vocabulary_skips_is_not_called_out_of_range(load):
    tok = load(model=component("BPE", vocab={"a": 0, "b": 2}, merges=[]))
    with refused("id 1: the vocabulary skips it$"):
        tok.decode([1])
    with refused("id 3: ids run from 0 to 2$"):
        tok.decode([3])


def test_an_empty_piece_keeps_its_id_and_decodes_to_nothing(load):
    for model in bpe(["a", ""]), component("Unigram", vocab=[["a", -1], ["", -1]]):
        tok = load(model=model, decoder=component("Fuse"))
        assert tok.vocab[""] == 1 and tok.encode("aa") == [0, 0] and tok.decode([0, 1, 0]) == "aa"


def test_a_key_that_hugging_face_ignores_gets_a_warning(load):
    single = [{"Sequence": {"id": "A"}}]
    template = component("TemplateProcessing", single=single, use_regex=True, trim_offsets=True)
    with pytest.warns(UserWarning, match="TemplateProcessing.*'trim_offsets', 'use_regex'"):
        tok = load(post_processor=template)
    assert spans(tok, " ") == [(0, 1)]


def test_growth_that_loading_cannot_foresee_is_refused_as_it_happens(load):
    doubling = component("Sequence", normalizers=[component("ByteLevel")] * 50)
    with refused("100 times its length"):
        load(normalizer=doubling).encode("é")
    steps = [TENFOLD | {"content": "b" * 11}]
    steps.append(component("Replace", pattern={"String": "b"}, content="c" * 11))
    encoder = load(normalizer=component("Sequence", normalizers=steps))
    decoder = load(decoder=component("Sequence", decoders=steps), model=bpe(["a" * 100]))
    with refused("100 times its length"):
        encoder.encode("a" * 100)
    with refused("100 times its length"):
        decoder.decode([0])
    padding = [component("Replace", pattern={"String": c}, content=f" {c} ") for c in "!?.,;:()[]"]
    assert load(normalizer=component("Sequence", normalizers=padding)).encode("!") == list(b" ! ")


def test_a_pickle_tells_nothing_of_the_text_that_was_encoded(load):
    def used(tok, text):
        tok = copy.deepcopy(tok)
        tok.decode([token.id for token in tok.tokenize(text)] + tok.encode(text))
        return pickle.dumps(tok)

    table = component("Precompiled", precompiled_charsmap=charsmap({"é": "e"}))
    for tok in load(normalizer=table, added_tokens=[added("Иван")]), *map(trained, ALGORITHMS):
        assert used(tok, "The ferry, Иванов") == used(tok, "Of water, Петров")


@each("space", " \n\t\xa0")
def test_a_trimmed_span_leaves_out_the_whitespace_that_a_token_swallowed(load, space):
    tok = load(added_tokens=[added("<mask>", lstrip=True)], post_processor=component("ByteLevel"))
    assert spans(tok, f"a{space}<mask>") == [(0, 1), (2, 8)]


def test_spans_never_go_back_where_a_character_becomes_several_words(load):
    stages = [component("WhitespaceSplit"), component("Metaspace", replacement="_")]
    prefixed = load(
        normalizer=component("NFKC"), pre_tokenizer=component("Sequence", pretokenizers=stages)
    )
    ended = tr.Tokenizer(tr.BPE([], end_of_word="_"), split="whitespace", normalize="nfkc")
    assert list(dict.fromkeys(spans(prefixed, "\ufdfa"))) == [(0, 0), (0, 1)]
    for tok in prefixed, ended:
        starts, ends = zip(*spans(tok, "a\ufdfab"), strict=True)
        assert list(starts) == sorted(starts) and list(ends) == sorted(ends)


def test_a_loaded_model_in_a_new_tokenizer_leaves_the_files_options_behind(load):
    model = component(
        "WordPiece", vocab={"?": 0, "a": 1}, unk_token="?", max_input_chars_per_word=2
    )
    tok = tr.Tokenizer(load(model=model).model)
    assert tok.decode(tok.encode("aaaa")) == "aaaa"
    with refused("prefix"):
        tr.Tokenizer(load(model=model | {"continuing_subword_prefix": "+"}).model)


def test_added_tokens_follow_their_flags(load):
    tokens = [added("<s>", special=True), added("<m>", lstrip=True, rstrip=True)]
    tokens += [added("ID", single_word=True), added("Low", normalized=True)]
    tok = load(added_tokens=tokens, normalizer=component("Lowercase"))
    assert tok.encode("<s>") == list(b"<s>") and tok.encode("<s>", allow_special=True) == [256]
    assert tok.tokenize("a <m> b")[1] == (257, "<m>", 1, 6)
    assert tok.encode("ID.IDs LOW") == [258, *b".ids ", 259]


def test_of_many_added_tokens_the_leftmost_and_longest_is_found(load):
    for rng in map(Random, range(30)):
        tokens = sorted({random_word(rng, "a]^", 4) + "a" for _ in range(6)}, key=len, reverse=True)
        tok, text = load(added_tokens=list(map(added, tokens))), random_word(rng, "aa]^b", 60)
        expected = [match.span() for match in re.finditer("|".join(map(re.escape, tokens)), text)]
        assert [token[2:] for token in tok.tokenize(text) if token.id >= 256] == expected


def test_a_longer_special_token_leaves_the_model_with_the_merges_that_need_it(load):
    model = bpe(["a", "b", "c", "ab", "abc"], ["a b", "ab c"])
    tok = load(model=model, added_tokens=specials("ab"), normalizer=component("Lowercase"))
    assert pieces(tok, "abc") == pieces(tok, "ABC", allow_special=True) == ["a", "b", "c"]


def test_a_files_model_never_spells_a_special_token(load):
    unigram = component("Unigram", vocab=[["<s>", 0], ["<", -9], ["s>", -9], ["s", -9], [">", -9]])
    for model in bpe(["<s>", "<", "s>", "s", ">"], ["s >", "< s>"], ignore_merges=True), unigram:
        assert load(model=model, added_tokens=[added("<s>", special=True)]).encode("<s>") == [1, 2]


def specials(*tokens):
    return [added(token, special=True) for token in tokens]


def in_every_form(tok, folder):
    """Return a tokenizer as it is, saved, pickled, extended, and saved after that."""
    learning = {"corpus": "zz", "new_pieces": 1} if isinstance(tok.model, tr.BPE) else {}
    larger = tok.extend(special_tokens=["<new>"], **learning)
    pickled = pickle.loads(pickle.dumps(tok))
    return tok, reloaded(tok, folder), pickled, larger, reloaded(larger, folder)


def even_unigram(vocab, **options):
    return component("Unigram", vocab=[[piece, -1] for piece in vocab.split()], unk_id=0, **options)


@each(
    "model, expected, allowed",
    [
        (bpe("<unk> a [ ] [] [a [a]".split(), ["[ ]", "[ a", "[a ]"]), "[a ] []", "[a] [ ]"),
        (bpe("a [ ] [a]".split(), ignore_merges=True), "[ a ] [ ]", "[a] [ ]"),
        (bpe("a [ ] <0x41>".split(), byte_fallback=True), "[ a ] [ ]", "[a] [ ]"),  # lacks bytes
        (
            component("WordPiece", vocab=numbered("<unk> [ ] [a] ##a ##] ##[]"), unk_token="<unk>"),
            "[ ##a ##] ##[]",
            "[a] [ ]",
        ),
        (even_unigram("<unk> a [ ] [a]"), "[ a ] [ ]", "[a] [ ]"),
    ],
)
def test_a_special_token_of_one_character_is_an_ordinary_piece_too(
    load, tmp_path, model, expected, allowed
):
    loaded = load(model=model, added_tokens=specials("[", "]", "[a]"))
    for tok in in_every_form(loaded, tmp_path):
        assert pieces(tok, "[a][]") == expected.split()
        assert tok.encode("[a][]") == [tok.vocab[piece] for piece in expected.split()]
        assert pieces(tok, "[a][]", allow_special=True) == allowed.split()
    assert "tokenize_ref" not in (tmp_path / "saved.json").read_text("utf-8")


@each(
    "model, special, text, expected",
    [
        (wordpiece("<unk> a ##b"), "##b", "ab", "a ##b"),
        (wordpiece("<unk> a ###"), "###", "a#", "a ###"),
        (wordpiece("<unk> a +b", continuing_subword_prefix="+"), "+b", "ab", "a +b"),
        (bpe(["<unk>", "a", "b</w>"], unk_token="<unk>", **SUFFIX), "b</w>", "ab", "a b</w>"),
        (AB_WITH_SUFFIX, "b</w>", "ab", "ab</w>"),  # its merges stay too
        (bpe(["a", "##b</w>"], **PREFIX, **SUFFIX), "##b</w>", "ab", "a ##b</w>"),
        (bpe(["a", "_", "a_"], end_of_word_suffix="_"), "_", "_a", "_ a_"),
    ],
)
def test_a_special_token_of_one_character_may_carry_the_models_prefix_or_suffix(
    load, tmp_path, model, special, text, expected
):
    for tok in in_every_form(load(model=model, added_tokens=specials(special)), tmp_path):
        assert tok.encode(text) == [tok.vocab[piece] for piece in expected.split()]
        assert pieces(tok, special, allow_special=True) == [special]
        assert special in text or pieces(tok, text, allow_special=True) == expected.split()
    assert "tokenize_ref" not in (tmp_path / "saved.json").read_text("utf-8")


OUR_BYTES = {"tokenize_ref": {"byte_fallback": True}}
GAP = {"vocab": {"<unk>": 0, "a": 9}}  # here even new special tokens move into the vocab


@each(
    "model, special, expected",
    [
        (wordpiece("<unk> a ##b ##bb"), "##bb", "a ##b ##b"),  # it is longer
        (wordpiece("<unk> a ##b <0x62>", **OUR_BYTES), "##b", "a <0x62> <0x62>"),
        (wordpiece("<unk> a"), "##b", "<unk>"),  # the model lacks it
        (wordpiece("<unk> a") | GAP, "##b", "<unk>"),
        (bpe(["<unk>", "a", "b"], unk_token="<unk>", **SUFFIX), "b</w>", "a b <unk>"),
        (bpe(["<unk>", "a"], unk_token="<unk>", **PREFIX), "##b", "a <unk> <unk>"),
    ],
)
def test_text_gives_no_other_special_token_with_a_prefix_or_suffix(
    load, tmp_path, model, special, expected
):
    for normalizer in None, component("ByteLevel"):
        loaded = load(model=model, normalizer=normalizer, added_tokens=specials(special))
        for tok in in_every_form(loaded, tmp_path):
            assert pieces(tok, "abb") == expected.split()


def test_special_tokens_holds_exactly_what_skip_special_tokens_skips(load, tmp_path):
    tokens = [*specials("<s>", "a"), added("<x>"), added("", special=True)]
    loaded = load(model=bpe(["<unk>", "a", "b"], unk_token="<unk>"), added_tokens=tokens)
    assert list(loaded.special_tokens.items()) == [("a", 1), ("<s>", 3)]
    for tok in in_every_form(loaded, tmp_path):
        decode = partial(tok.decode, skip_special_tokens=True)
        assert tok.special_tokens == {p: id for p, id in tok.vocab.items() if not decode([id])}


def test_a_special_token_of_one_character_is_cut_out_only_if_it_is_allowed(load):
    tok = load(
        model=bpe(["!", "?", "!!", "??"], ["! !", "? ?"]),
        added_tokens=specials("!", "?"),
        decoder=component("Fuse"),
    )
    assert pieces(tok, "!!!??") == ["!!", "!", "??"]
    assert pieces(tok, "!!!??", allow_special={"?"}) == ["!!", "!", "?", "?"]
    assert pieces(tok, "!!", dropout=1) == ["!", "!"]
    assert tok.decode([2, 0]) == "!!!" and tok.decode([2, 0], skip_special_tokens=True) == "!!"


@each("suffix, decoded", [("", "大a"), ("</w>", "大a</w>")])
def test_a_special_token_that_also_spells_a_byte_breaks_no_character(
    load, tmp_path, suffix, decoded
):
    level = component("ByteLevel", add_prefix_space=False)
    model = bpe([*"å¤§", "a" + suffix], end_of_word_suffix=suffix)
    loaded = load(model=model, added_tokens=specials("§"), pre_tokenizer=level, decoder=level)
    for tok in in_every_form(loaded, tmp_path):
        assert tok.encode("大a") == tok.encode("大a", allow_special=True) == [0, 1, 2, 3]
        assert tok.decode([0, 1, 2, 3]) == decoded


@each(
    "model, text, expected",
    [
        (bpe(["?", "a", "a?"], ["a ?"], unk_token="?"), "a?", "a?"),
        (component("WordPiece", vocab=numbered("? ##a"), unk_token="?"), "?a", "? ##a"),
        (even_unigram("? a"), "a?x?a", "a ? a"),  # as in Hugging Face, a run makes one token
    ],
)
def test_a_special_token_of_one_character_may_be_the_unknown_token(load, model, text, expected):
    assert pieces(load(model=model, added_tokens=specials("?")), text) == expected.split()


@each(
    "model",
    [
        bpe(["$", "<0x24>"], byte_fallback=True),
        even_unigram("<unk> $ <0x24>", byte_fallback=True),
        component(
            "WordPiece",
            vocab=numbered("<unk> $ <0x24>"),
            unk_token="<unk>",
            tokenize_ref={"byte_fallback": True},
        ),
    ],
)
def test_text_never_gives_a_special_token_that_bytes_can_write(load, tmp_path, model):
    for tok in in_every_form(load(model=model, added_tokens=specials("$")), tmp_path):
        assert pieces(tok, "$") == ["<0x24>"] and pieces(tok, "$", allow_special=True) == ["$"]


def test_an_added_token_of_a_byte_level_file_is_plain_text(load):
    tok = load(
        model=bpe(["Ġ"]), added_tokens=[added("café"), added("Ġ")], decoder=component("ByteLevel")
    )
    assert tok.decode([1, 0]) == "café "
    model = bpe(["Ġ", "h", "Ġh"], ignore_merges=True)  # unless the model itself can write it
    tok = load(model=model, added_tokens=[added("Ġh")], decoder=component("ByteLevel"))
    assert tok.decode([2]) == " h"


@each("scheme, expected", [("always", "▁ a <s> ▁ b"), ("first", "▁ a <s> b")])
def test_metaspace_prepends_after_a_special_token_only_if_always(load, scheme, expected):
    metaspace = component("Metaspace", replacement="▁", prepend_scheme=scheme)
    tok = load(model=bpe("▁ab"), pre_tokenizer=metaspace, added_tokens=[added("<s>", special=True)])
    assert tok.encode("a<s>b", allow_special=True) == [tok.vocab[p] for p in expected.split()]


@each("content", ["", "ab"])
@each("before", [[], [component("Fuse")]], ids=["each piece", "the whole text"])
def test_strip_needs_one_character_wherever_it_stands(load, content, before):
    strip = component("Strip", content=content, start=1, stop=0)
    with refused("Strip needs a content of one character"):
        load(decoder=component("Sequence", decoders=[*before, strip]))


def test_a_files_template_applies_and_its_padding_and_truncation_do_not(load):
    single = [{"SpecialToken": {"id": "s"}}, {"Sequence": {"id": "A"}}]
    template = component("TemplateProcessing", single=single, special_tokens={"s": {"ids": [1, 2]}})
    tok = load(post_processor=template, truncation={"max_length": 1}, padding={"pad_id": 0})
    assert tok.encode("ab") == [1, 2, *b"ab"]
    roberta = component("RobertaProcessing", cls=["a", 1], sep=["a", 1], trim_offsets=True)
    tok = load(model=bpe([" ", "a", " a"], [[" ", "a"]]), post_processor=roberta)
    assert spans(tok, "a a") == [(0, 0), (0, 1), (2, 3), (0, 0)]


def test_a_known_rank_file_merges_by_the_rank_of_the_result(tmp_path, monkeypatch):
    ranks = [bytes([byte]) for byte in range(256)] + [b"bc", b"ab", b"abc", b" xyz"]
    data = b"".join(b"%s %d\n" % (base64.b64encode(p), rank) for rank, p in enumerate(ranks))
    path = tmp_path / "ranks.model"  # its content decides how it is read, and not its name
    path.write_bytes(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"))
    with refused("ranks.model.*cl100k_base"):
        tr.load(path)
    monkeypatch.setitem(tr._TIKTOKEN, tr.hashlib.sha256(data).hexdigest(), (tr._GPT4, {300: "end"}))
    tok = tr.load(path)
    assert tok.encode("abcd xyz<|end|>", allow_special=True) == [258, ord("d"), 259, 300]
    assert list(tok.model.merges) == pairs("b c, a b, a bc, ab c")
    larger = tok.extend("abcd", new_pieces=1, special_tokens=["<t>"])
    assert larger.encode("abcd<|end|><t>", allow_special=True) == [302, 300, 301]
    assert_same(tok, reloaded(tok, tmp_path), ["abcd xyz<|end|>", "abc" * 30])
    assert_same(tok, reloaded(pickle.loads(pickle.dumps(tok)), tmp_path), ["abcd xyz<|end|>"])


def test_merges_that_make_one_piece_of_a_rank_file_go_by_the_rank_of_their_left_side():
    ranks = {piece: rank for rank, piece in enumerate("a b c d bc abc ab cd abcd".split())}
    assert list(tr.BPE([], _extras=tr._Extras(ranks=ranks, by_piece=True)).merges[-2:]) == pairs(
        "abc d, ab cd"
    )


@each(
    "components, cause",
    [
        ({"version": "3.0", "newer": 1}, "its version is '3.0'"),
        ({"surprise": 1}, "surprise"),
        ({"model": component("WordLevel", vocab={})}, "WordLevel"),
        ({"model": bpe("ab", ["a c"])}, "'a' and 'c'"),
        ({"model": bpe("ab", ["a b c"])}, "pair"),
        ({"model": bpe("a", dropout=0.1)}, "dropout"),
        ({"model": component("WordPiece", vocab={"a": 0}, unk_token="?")}, "unk_token"),
        ({"model": bpe(["\ud800"])}, "surrogate"),
        ({"model": bpe("a", unk_token="\ud800")}, "surrogate"),
        ({"model": bpe("a", unk_token=0)}, "unk_token must be a str or null"),
        ({"model": bpe("a", byte_fallback=True, end_of_word_suffix="_")}, "byte_fallback"),
        ({"model": bpe("a", tokenize_ref={"rare": ["a"]})}, "rare"),
        ({"model": bpe("a", tokenize_ref={"ties": [7]})}, "expected pieces"),
        ({"model": bpe("a", tokenize_ref={"reserved": [[]]})}, "non-empty str"),
        ({"model": bpe(["a", "ab"], ["a b"])}, "'a' and 'b'"),
        ({"model": bpe(["ab"], tokenize_ref={"extra_merges": [["a", "b"]]})}, "a rank and a pair"),
        ({"model": bpe(["ab"], tokenize_ref={"extra_merges": [[1, "a", "b"]]})}, "a rank and"),
        ({"model": bpe(["ab"], tokenize_ref={"extra_merges": [[0, "", "ab"]]})}, "'' and 'ab'"),
        ({"model": bpe(["ab"], tokenize_ref={"extra_merges": [[0, "a", "c"]]})}, "'a' and 'c'"),
        (
            {"model": component("Unigram", vocab=[["a", 0]], tokenize_ref={"ties": [["a"]]})},
            "only BPE",
        ),
        ({"model": component("BPE", vocab={"a": 0, "b": 0}, merges=[])}, "same id"),
        ({"model": component("BPE", vocab={"a": "0"}, merges=[])}, "integer"),
        ({"model": component("Unigram", vocab=[["a", None]])}, "score"),
        ({"model": component("Unigram", vocab=[["a", 0]], unk_id=1)}, "unk_id"),
        ({"normalizer": component("Rot13")}, "Rot13"),
        ({"model": bpe("a", tokenize_ref={"newer": True})}, "newer"),
        ({"model": component("Unigram", vocab=[["a" * 100_000, 0]])}, "10,000 characters"),
        ({"added_tokens": [added("a" * 100_000)]}, "10,000 characters"),
        ({"decoder": component("Sequence", decoders=[component("Fuse")] * 5000)}, "100 stages"),
        ({"normalizer": component("Sequence", normalizers=[TENFOLD] * 12)}, "100 times its length"),
        ({"decoder": component("Sequence", decoders=[TENFOLD] * 12)}, "100 times its length"),
        ({"normalizer": TENFOLD | {"content": "b" * 1001}}, "1,000 characters"),
        (
            {"pre_tokenizer": component("Sequence", pretokenizers=[component("ByteLevel")] * 9)},
            "lengthen",
        ),
        ({"normalizer": component("Prepend", prepend=1)}, "prepend"),
        ({"normalizer": component("Precompiled", precompiled_charsmap="AAAB")}, "Precompiled"),
        ({"normalizer": component("Sequence", normalizers=[component("NFC")] * 101)}, "stages"),
        (
            {
                "normalizer": component(
                    "Precompiled", precompiled_charsmap=charsmap({"a": "bcdef"})[:-4]
                )
            },
            "cut off",
        ),
        ({"pre_tokenizer": component("UnicodeScripts")}, "UnicodeScripts"),
        (
            {"pre_tokenizer": component("Split", pattern={"Regex": r"\X"}, behavior="Isolated")},
            "pattern",
        ),
        ({"pre_tokenizer": component("Metaspace", replacement="▁", prepend_scheme="odd")}, "odd"),
        ({"decoder": component("CTC")}, "CTC"),
        ({"normalizer": TENFOLD | {"pattern": {"String": ""}}}, "String that is not empty"),
        ({"decoder": TENFOLD | {"pattern": {"String": ""}}}, "String that is not empty"),
        ({"pre_tokenizer": component("CharDelimiterSplit", delimiter="")}, "needs a delimiter"),
        ({"pre_tokenizer": component("Metaspace", replacement="")}, "one character"),
        ({"decoder": component("BPE", suffix="")}, "needs a suffix"),
        (
            {
                "decoder": component(
                    "Sequence", decoders=[component("Fuse"), component("WordPiece")]
                )
            },
            "WordPiece",
        ),
        ({"post_processor": component("BertProcessing", cls=["a", 999], sep=["a", 0])}, "template"),
    ],
)
def test_an_unsupported_component_is_refused_by_name(load, components, cause):
    with refused(f"made.json: .*{cause}"):
        load(**components)


@each("version", ["1.0", "2.0"])
@each("table", [{"precompiled_charsmap": None}, {"precompiled_charsmap": ""}, {}])
def test_a_normalizer_that_has_lost_its_table_is_refused(load, version, table):
    lost = component("Precompiled", **table)
    for normalizer in lost, component("Sequence", normalizers=[component("NFC"), lost]):
        with refused("made.json: the Precompiled normalizer has lost its table.*or delete this"):
            load(version=version, normalizer=normalizer)


@each(
    "data, cause",
    [(None, "No such file"), (b" ", "empty"), (b'{"model": {', "JSON"), (b"\x80\0\xff", "JSON")]
    + [(b"[" * 10**5, "nested"), (b"[1]", "not a JSON object"), (b"0" * 10**6, "larger than")],
    ids=lambda value: repr(value)[:20],
)
def test_a_bad_file_is_refused_by_name(tmp_path, monkeypatch, data, cause):
    monkeypatch.setattr(tr, "_LARGEST_FILE", 10**6 - 1)
    if data:
        (tmp_path / "bad.json").write_bytes(data)
    with refused(f"bad.json: .*{cause}"):
        tr.load(tmp_path / "bad.json")


def peak_memory(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_loading_takes_memory_in_step_with_the_file(tmp_path):
    tr.save(trained("bpe"), tmp_path / "tok.json")
    assert peak_memory(lambda: tr.load(tmp_path / "tok.json")) < 10 * 2**20


def test_the_limit_holds_for_a_stream_with_no_end_and_for_a_member_of_an_archive(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(tr, "_LARGEST_FILE", 3 * 10**6)
    with zipfile.ZipFile(tmp_path / "package.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("at", b" " * 3 * 10**6)
        archive.writestr("past", b" " * (3 * 10**6 + 1))
        for path in "/dev/zero", zipfile.Path(archive, "past"):
            with refused("larger than the limit"):
                tr.load(path)
        with refused("it is empty"):
            tr.load(zipfile.Path(archive, "at"))


@each(
    "data",
    [b'{"a": 0, "model": 1}', b"[PAD]\n[UNK]\n", b"#version: 0.2\na b\n"]
    + [b'{"model_max_length": 1024}', b"a 1\n"],
)
def test_a_models_other_files_are_refused_with_the_way_to_one_that_loads(tmp_path, data):
    (tmp_path / "other").write_bytes(data)
    with refused("What loads is a tokenizer.json in Hugging Face's format.*save_pretrained"):
        tr.load(tmp_path / "other")
    with refused("has no tokenizer.json.*wav2vec2, have no such file"):
        tr.load(tmp_path)


@each("slot", ["normalizer", "pre_tokenizer", "post_processor", "decoder", "model"])
def test_no_message_quotes_a_long_value_of_a_file_whole(load, slot):
    with refused("unsupported [a-z-]+ 'The Ferry.{,40}$"):
        load(**{slot: component(CORPUS)})


# Files that have no unknown token -----------------------------------------------------------------


@each(
    "model, text, expected",
    [
        (AB, "aéb", [("ab", 0, 3)]),
        (AB, "éaééaébé", [("a", 1, 2), ("ab", 4, 7)]),
        (AB, "ééé", []),
        (AB_WITH_SUFFIX, "aéb", [("ab</w>", 0, 3)]),
        (AB_WITH_SUFFIX, "abé", [("ab", 0, 2)]),  # the suffix goes with the dropped character
        (AB_WITH_SUFFIX, "aéba", [("ab", 0, 3)]),  # a has no piece at a word's end
        (AB_WITH_PREFIX, "aéb", [("ab", 0, 3)]),
        (AB_WITH_PREFIX, "éaéb", [("##ab", 1, 4)]),  # a still continues the word
        (bpe(["a", "b", "ab"], ignore_merges=True), "aéb", [("a", 0, 1), ("b", 2, 3)]),
        (AB_WITH_SUFFIX | {"ignore_merges": True}, "aéb", [("ab</w>", 0, 3)]),
        (bpe(["a", "▁", "a▁"], ["a ▁"]), "aé▁a", [("a▁", 0, 3), ("a", 3, 4)]),
        (
            bpe(["a", "b", "ab", "<0x78>"], ["a b"], byte_fallback=True),
            "aébaxb",  # bytes can write x, but not é
            [("ab", 0, 3), ("a", 3, 4), ("<0x78>", 4, 5), ("b", 5, 6)],
        ),
    ],
)
def test_a_bpe_whose_unk_token_is_null_drops_a_character_and_merges_across_the_gap(
    load, tmp_path, model, text, expected
):
    for tok in in_every_form(load(model=model), tmp_path):
        with pytest.warns(UserWarning, match="is left out"):
            assert placed(tok, text) == expected
        with pytest.warns(UserWarning, match="is left out"):
            assert tok.encode(text) == [tok.vocab[piece] for piece, _, _ in expected]


def test_a_whole_word_loses_no_character_even_if_that_has_no_piece(load):
    assert placed(load(model=bpe(["a", "aéa"], ignore_merges=True)), "aéa") == [("aéa", 0, 3)]


def test_a_bpe_drops_characters_with_an_alphabet_of_any_size(load):
    tok = load(model=bpe([*map(chr, range(0x4E00, 0x9000, 2)), "一丂"], ["一 丂"]))
    with quiet():
        assert placed(tok, "一丁丂") == [("一丂", 0, 3)]


def test_a_byte_level_bpe_drops_what_it_lacks_and_has_no_stage_for_that_if_it_lacks_nothing(load):
    level = component("ByteLevel")
    whole = bpe([*tr._byte_alphabet(), "ab"], ["a b"])
    spaces = component("Replace", pattern={"String": "Ġ"}, content="▁")
    rewritten = component("Sequence", normalizers=[level, spaces])
    with quiet():
        assert placed(load(model=AB, normalizer=level), "a\4b") == [("ab", 0, 3)]  # as in Falcon
        assert placed(load(model=whole, normalizer=rewritten), "a b") == [("ab", 0, 3)]
    assert load(model=whole, normalizer=level)._pipeline.pre_tokenizers == []


def test_dropping_characters_equals_giving_affixes_then_dropping_then_merging(load):
    def spelled(word):
        if options["ignore_merges"] and word in vocab:
            return [word]
        corpus = [([symbol for symbol in affixes.symbols(word) if symbol in vocab], 1)]
        for pair in merges:
            tr.merge_everywhere(corpus, pair, affixes.join(pair))
        return corpus[0][0]

    for rng in map(Random, range(100)):
        affixes = tr._Affixes(rng.choice(["", "##"]), rng.choice(["", "</w>"]))
        counts = random_counts(rng, "aab▁", 3)
        alphabet = sorted({symbol for word in counts for symbol in affixes.symbols(word)})
        tally = tr._Tally(counts, affixes.symbols, alphabet, affixes.prefix)
        merges = [pair for pair, _ in tr._learn_merges(tally, any)][:9]
        vocab = list(dict.fromkeys([*alphabet, *map(affixes.join, merges), "aba", "aéb"]))
        options = dict(zip([*PREFIX, *SUFFIX], affixes, strict=True))
        options["ignore_merges"] = rng.random() < 0.5
        tok = load(model=bpe(vocab, merges, **options), pre_tokenizer=component("WhitespaceSplit"))
        for text in (random_word(rng, "aab▁éé ", 20) for _ in range(20)):
            expected = [piece for word in text.split() for piece in spelled(word)]
            with quiet():
                assert pieces(tok, text) == expected == [vocab[id] for id in tok.encode(text)]


def test_the_warning_for_dropped_text_comes_once_and_quotes_none_of_it(load):
    tok = load(model=bpe("a"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        assert tok.encode("aXaYZ") == [0, 0] and pieces(tok, "秘a") == ["a"]
    [warning] = caught
    assert str(warning.message) == "some text has no id in this file, and is left out"


WITHOUT_UNK_ID = component("Unigram", vocab=[["a", -1], ["b", -1], ["ab", -1]], unk_id=None)


@each(
    "components, cause",
    [
        ({"model": AB | {"unk_token": "<unk>"}}, "unk_token '<unk>' is not in its model's vocab"),
        ({"model": AB | {"unk_token": ""}}, "unk_token '' is not in its model's vocab"),
        (
            {"model": AB | {"unk_token": "<u>", "byte_fallback": True}},
            "'<u>' is not in its model's vocab",
        ),
        (
            {"model": AB | {"unk_token": "<unk>"}, "normalizer": component("ByteLevel")},
            "unk_token '<unk>' is not in its model's vocab",
        ),
        ({"model": WITHOUT_UNK_ID}, "its unk_id is null"),
        (
            {"model": component("WordPiece", vocab=numbered("a b ab"), unk_token="")},
            "unk_token '' is not in its model's vocab",
        ),
    ],
)
def test_a_character_is_refused_by_name_where_the_files_own_library_refuses_it(
    load, tmp_path, components, cause
):
    for tok in in_every_form(load(**components), tmp_path):
        assert tok.encode("ab") == [2] and placed(tok, "ab") == [("ab", 0, 2)]
        for call in tok.encode, tok.tokenize, tok.measure, partial(tok.encode, max_length=1):
            with refused(f"^no piece fits '€', at index 1 of the text, and .*{cause}$"):
                call("a€£b")


def test_a_sample_refuses_a_character_too(load):
    with refused("'€', at index 2"):
        load(model=AB | {"unk_token": "<unk>"}).encode("ab€", dropout=0.5)
    with refused("'€', at index 2"):
        load(model=WITHOUT_UNK_ID).encode("ab€", alpha=0.5)


def test_the_callers_character_is_not_blamed_for_what_the_file_inserts(load):
    tok = load(model=WITHOUT_UNK_ID, pre_tokenizer=component("Metaspace", replacement="▁"))
    with refused("no piece fits what the file inserts, such as ▁, at index 0"):
        tok.encode("ab")


def test_an_unknown_token_that_is_only_added_is_none_of_the_models(load):
    tok = load(model=AB | {"unk_token": "<unk>"}, added_tokens=specials("<unk>"))
    with refused("'€', at index 6"):
        tok.encode("<unk>a€", allow_special=True)


def test_a_word_that_is_too_long_is_refused_if_there_is_no_unknown_token(load):
    model = component("WordPiece", vocab={"aa": 0}, unk_token="", max_input_chars_per_word=1)
    with refused("at index 0 .* unk_token '' is not in"):
        load(model=model).encode("aa")


def test_an_empty_piece_can_be_the_unknown_token(load):
    assert load(model=bpe(["a", ""], unk_token="")).encode("a€") == [0, 1]


def test_a_unigram_without_an_unknown_token_encodes_all_that_it_can_write(load):
    model = component("Unigram", vocab=[["€b", -1], ["<0x61>", -1]], byte_fallback=True)
    assert pieces(load(model=model), "a€b") == ["<0x61>", "€b"]


def test_the_steps_for_upgrading_a_file_that_refuses_a_character(load):
    strict = AB | {"unk_token": "<unk>"}
    with pytest.warns(UserWarning, match="is left out"):
        assert pieces(load(model=strict | {"unk_token": None}), "a€b") == ["ab"]
    assert pieces(load(model=strict).extend("€", new_pieces=1), "a€b") == ["a", "€", "b"]
    vocab = [*WITHOUT_UNK_ID["vocab"], ["<unk>", 0]]
    assert load(model=WITHOUT_UNK_ID | {"vocab": vocab, "unk_id": 3}).encode("a€b") == [0, 3, 1]


# Other formats ------------------------------------------------------------------------------------


def works_like_any_other(tok, folder, texts):
    assert_same(tok, reloaded(tok, folder), texts)
    assert json.loads((folder / "saved.json").read_bytes())["version"] == "1.0"
    assert_same(tok, pickle.loads(pickle.dumps(tok)), texts)
    larger = tok.extend(special_tokens=["<new>"])
    assert larger.vocab == {**tok.vocab, "<new>": len(tok.vocab)}
    assert list(map(larger.encode, texts)) == list(map(tok.encode, texts))


def regex(pattern, syntax="fancy_regex"):
    return component("Split", pattern={"Regex": {"pattern": pattern, "syntax": syntax}})


def metaspace(prepend="always", spaces="only_space"):
    return component("Metaspace", replacement="▁", prepend=prepend, whitespace_match=spaces)


AT_SPACES = component("Split", pattern={"String": "▁"}, behavior="MergedWithNext", invert=False)


@each(
    "piece_normalizer, pre_tokenizer, byte_level, text, expected",
    [
        (metaspace(), AT_SPACES, False, "a  b\tc", "▁a|▁|▁b\tc"),
        (metaspace("never"), None, False, "a b", "a▁b"),
        (metaspace("first"), AT_SPACES, False, "a<x>b", "▁a|<x>|b"),
        (metaspace(spaces="any_unicode"), AT_SPACES, False, " a \t b\n", "▁a|▁b"),
        (component("PrefixSpace"), regex(r" ?\p{L}+"), True, "é1<x>é", "ĠÃ©|1|<x>|ĠÃ©"),
        (None, regex(r"[$^]|\\w|\p{N}{2}"), False, "123$\\w", "12|3|$|\\w"),
        (None, regex(r"\d{2}+", "oniguruma"), False, "12345", "1234|5"),
        (None, regex(r"\G\d{2}|(?=a)[\p{L}&&\P{Han}]"), False, "123a45中", "12|3|a|45|中"),
        (None, regex(r"\\G|(?=a)"), False, "b\\Gba", "b|\\G|b|a"),  # that is no anchor
    ],
)
def test_version_2_has_its_own_way_to_say_each_stage(
    load, tmp_path, piece_normalizer, pre_tokenizer, byte_level, text, expected
):
    vocab = dict.fromkeys([*expected.split("|"), *"ĠÃ©"])
    tok = load(
        version="2.0",
        role_to_token={"eos_token": "<x>"},
        added_tokens=[added("<x>", control=False)],
        piece_normalizer=piece_normalizer,
        pre_tokenizer=pre_tokenizer,
        model=bpe(vocab, ignore_merges=True, byte_level=byte_level),
    )
    if byte_level:
        assert tok.decode(tok.encode(text)) == " é1<x> é"
    assert pieces(tok, text) == expected.split("|")
    works_like_any_other(tok, tmp_path, [text])


def test_a_flag_that_is_null_in_a_file_is_absent(load):
    for version, flag in ("2.0", "byte_level"), ("1.0", "ignore_merges"):
        assert load(version=version, model=bpe("é", **{flag: None})).encode("é") == [0]


def test_a_template_of_version_2_lists_ids_and_a_word_may_have_any_length(load, tmp_path):
    single = [{"ids": [2, 2]}, {"seq": "A"}]
    template = component(
        "TemplateProcessing", single=single, pair=[*single, {"seq": "B", "type_id": 1}]
    )
    vocab = {"a": 0, "##a": 1, "?": 2}
    model = component("WordPiece", vocab=vocab, unk_token="?", max_input_chars_per_word=None)
    tok = load(version="2.0", post_processor=template, model=model, added_tokens=[added("?", id=2)])
    assert tok.encode("a" * 101) == [2, 2, 0] + [1] * 100
    works_like_any_other(tok, tmp_path, ["aa"])
    pair = json.loads((tmp_path / "saved.json").read_bytes())["post_processor"]["pair"]
    assert pair[0] == {"SpecialToken": {"id": "?", "type_id": 0}}
    assert pair[-1] == {"Sequence": {"id": "B", "type_id": 1}}


@each(
    "components, cause",
    [
        ({"pre_tokenizer": regex(pattern)}, "fancy_regex")
        for pattern in r"\w [\W] a\b \<a ^a a$ a{1,3}+ a{2}? a+{2} a{,2} [a-z--b]".split()
    ]
    + [
        ({"pre_tokenizer": regex(pattern, syntax)}, "must not match empty text")
        for pattern in (r"\Ga*", r"\Ga|", r"\Gb|(?=b)", r"\Ga|(?<=a)(?!b)")
        for syntax in ("oniguruma", "fancy_regex")
    ]
    + [
        ({"pre_tokenizer": regex("a", "perl")}, "syntax 'perl'"),
        ({"piece_normalizer": component("Suffix")}, "piece_normalizer.*Suffix"),
        ({"piece_normalizer": metaspace("odd")}, "odd"),
        ({"piece_normalizer": metaspace(spaces="any_unicode")}, "whitespace_match"),
        (
            {"piece_normalizer": metaspace("first"), "normalizer": component("Nmt")},
            "'first' after Nmt",
        ),
        ({"post_processor": component("TemplateProcessing", single=[7], pair=[])}, "object, not 7"),
        ({"post_processor": component("TemplateProcessing", single=[], pair=[])}, "text once"),
        ({"model": bpe("a", byte_level="no")}, "byte_level"),
        ({"newer": 1}, "newer"),
    ],
)
def test_what_version_1_cannot_say_is_refused_by_name(load, components, cause):
    with refused(cause):
        load(version="2.0", **components)


def message(*fields):
    """Write a protocol buffer of (number, value) fields."""

    def integer(n):
        return bytes([n]) if n < 128 else bytes([n % 128 + 128]) + integer(n // 128)

    data = b""
    for number, value in fields:
        if isinstance(value, int):
            data += integer(8 * number) + integer(value)
        elif isinstance(value, float):
            data += integer(8 * number + 5) + struct.pack("<f", value)
        else:
            value = value.encode() if isinstance(value, str) else value
            data += integer(8 * number + 2) + integer(len(value)) + value
    return data


def sentencepiece(trainer=(), spec=(), more=(), last=()):
    """A tiny .model, in which each piece scores less than the one before."""
    kinds = [("<unk>", 2), ("<s>", 3), *((p, 1) for p in "bc ab ▁ab ▁ a b c".split()), *more]
    listed = [message((1, p), (2, -float(id)), (3, kind)) for id, (p, kind) in enumerate(kinds)]
    table = base64.b64decode(charsmap({"A": "a", "\t": " ", "\1": ""}))
    settings = (2, message(*trainer)), (3, message((2, table), *spec))
    return message(*((1, piece) for piece in listed), *settings, *last)


IS_BPE = [(3, 2)]
WITH_BYTES = {"trainer": [(35, 1)], "more": [(piece, 6) for piece in tr.BYTE_PIECES]}


@pytest.fixture
def load_model(tmp_path):
    def load_model(data):
        (tmp_path / "tiny.model").write_bytes(data)
        return tr.load(tmp_path / "tiny.model")

    return load_model


@each(
    "options, text, expected, decoded",
    [
        ({}, " Abc\t\1 b ", "▁ab c ▁ b", "abc b"),
        ({"trainer": IS_BPE}, "abc ab", "▁ a bc ▁ab", "abc ab"),
        ({}, "xya<s>", "▁ <unk> a <unk>", " ⁇ a ⁇ "),
        ({"trainer": [*IS_BPE, (44, "?")]}, "xya", "▁ <unk> a", "?a"),
        (WITH_BYTES, "é", "▁ <0xC3> <0xA9>", "é"),
        ({"spec": [(2, b"")]}, "Ab", "▁ <unk> b", " ⁇ b"),  # with no table, A stays as it is
        ({"spec": [(3, 0)]}, " ab ab", "ab ▁ab", "ab ab"),
        ({"spec": [(4, 0)]}, " a  ", "▁ ▁ a ▁ ▁", " a  "),
        ({"spec": [(3, 0), (4, 0)]}, " ab", "▁ab", " ab"),
        ({"more": [("c▁", 1)]}, "c c", "▁ c▁ c", "c c"),
        ({}, " \1 ", "", ""),
    ],
)
def test_a_sentencepiece_model_follows_its_settings(
    load_model, tmp_path, options, text, expected, decoded
):
    tok = load_model(sentencepiece(**options))
    assert tok.encode(text) == [tok.vocab[piece] for piece in expected.split()]
    assert tok.decode([1, *tok.encode(text)], skip_special_tokens=True) == decoded
    assert tok.encode("<s>", allow_special=True) == [1]
    works_like_any_other(tok, tmp_path, [text])


@each("trainer, sampling", [([], {}), (IS_BPE, {"dropout": 1})], ids=["unigram", "bpe"])
def test_a_user_defined_piece_always_matches_and_leaves_the_spaces_alone(
    load_model, tmp_path, trainer, sampling
):
    tok = load_model(sentencepiece(trainer, more=[("<A", 4), ("<A>", 4), ("ca", 4)]))
    assert pieces(tok, "<A>", **sampling) == ["▁", "<A>"]
    assert pieces(tok, "A <A> a<Ab", **sampling) == "▁ a ▁ <A> ▁ a <A b".split()
    assert pieces(tok, "cab") == ["▁", "ca", "b"]
    works_like_any_other(tok, tmp_path, ["a <A>b"])


@each("trainer", [[], IS_BPE], ids=["unigram", "bpe"])
def test_text_never_gives_a_control_piece_of_one_character(load_model, tmp_path, trainer):
    loaded = load_model(sentencepiece(trainer, more=[("$", 3)]))
    for tok in in_every_form(loaded, tmp_path):
        assert pieces(tok, "a$") == ["▁", "a", "<unk>"]
        assert pieces(tok, "a$", allow_special=True) == ["▁", "a", "$"]
    with pytest.warns(UserWarning, match="must not give.*any word that holds that character"):
        tr.save(loaded, tmp_path / "saved.json")
    saved = json.loads((tmp_path / "saved.json").read_bytes())
    assert saved["model"]["tokenize_ref"]["reserved"] == ["$"]


def test_a_model_whose_control_pieces_need_no_key_of_ours_is_saved_without_one(
    load_model, tmp_path
):
    with_bytes = WITH_BYTES | {"more": [*WITH_BYTES["more"], ("$", 3)]}
    for options, expected in ({}, "<unk>"), (with_bytes, "<0x24>"):
        tr.save(load_model(sentencepiece(**options)), tmp_path / "saved.json")
        assert "tokenize_ref" not in (tmp_path / "saved.json").read_text("utf-8")
        assert pieces(tr.load(tmp_path / "saved.json"), "$") == ["▁", expected]


def scored(scores, own=(), spec=()):
    """A BPE .model with these scores. Like Gemma's, it leaves spaces as they are."""
    listed = [message((1, "<unk>"), (3, 2)), *(message((1, piece), (3, 4)) for piece in own)]
    listed += [message((1, piece), (2, float(score))) for piece, score in scores.items()]
    settings = (2, message(*IS_BPE)), (3, message((3, 0), (4, 0), *spec))
    return message(*((1, piece) for piece in listed), *settings)


@each(
    "text, expected",
    [
        ("abc<sep>", "a|b|c|<sep>"),  # no merge reaches abc
        ("abc", "a|b|c"),
        (" <sep> a<sep><sep>x\n\n\n", "▁|<sep>|▁a|<sep>|<sep>x|\n\n|\n"),
        ("a   a    a▁ ", "a|▁▁|▁a|▁▁|▁▁|a|▁▁"),
        ("c c", "c|▁|c"),  # normalized text has no real space for the piece "c c" to match
    ],
)
def test_a_model_like_gemmas_loads_with_a_piece_that_no_merge_reaches(
    load_model, tmp_path, text, expected
):
    scores = dict.fromkeys(["a", "b", "c", "▁", "abc"], -1) | {"▁a": 0}
    tok = load_model(scored(scores, own=["<sep>", "<sep>x", "\n", "\n\n", "▁▁", "c c"]))
    larger = reloaded(tok.extend("bb<sep>", new_pieces=1), tmp_path)
    assert pieces(tok, text) == pieces(larger, text) == expected.split("|")
    assert tok.decode(tok.encode(text), skip_special_tokens=True) == text.replace("▁", " ")
    works_like_any_other(tok, tmp_path, [text])


def test_a_model_like_yis_loads_with_thousands_of_user_defined_pieces(load_model, tmp_path):
    tok = load_model(scored({"a": 0, "▁": -1}, own=[chr(0x4E00 + i) for i in range(2600)]))
    assert placed(tok, "丁a 一") == [("丁", 0, 1), ("a", 1, 2), ("▁", 2, 3), ("一", 3, 4)]
    works_like_any_other(tok, tmp_path, ["丁a 一"])


def test_both_ways_to_find_user_defined_pieces_give_the_same_tokens_and_samples(load_model):
    idle_table = [(2, base64.b64decode(charsmap({"é": "e"})))]  # with a table it takes a split rule
    for rng in map(Random, range(40)):
        made = ["▁a", "▁b", "aa", "ab", "▁ab", "▁", "a", "b"]
        scores = {piece: -i for i, piece in enumerate(made)}
        own = sorted({random_word(rng, "ab<", 3) for _ in range(5)} - scores.keys() | {"▁▁"})
        as_tokens = load_model(scored(scores, own))
        by_rule = load_model(scored(scores, own, idle_table))
        for text in (random_word(rng, "aab<  ▁", 30) for _ in range(10)):
            assert_same(as_tokens, by_rule, [text])
            ours, theirs = (
                t.encode(text, dropout=0.5, rng=Random(0)) for t in (as_tokens, by_rule)
            )
            assert ours == theirs


def test_the_fields_of_a_model_may_come_in_any_order(load_model):
    kinds = [("a", 1), ("▁", 1), ("<unk>", 2)]
    groups = [
        [(1, message((3, kind), (2, -1.0), (1, piece))) for piece, kind in kinds],
        [(2, message(*IS_BPE, (4, 3)))],
        [(3, message((3, 0))), (3, message((4, 0)))],  # a repeated field adds to the one before
        [(4, message((1, message((1, "a" * 300)))))],
        [(5, b"")],
    ]
    for order in permutations(groups):
        assert load_model(message(*chain(*order))).encode("a  x") == [0, 1, 1, 2]


def test_a_model_whose_pieces_come_last_is_not_whole_with_fewer_than_it_promises(load_model):
    settings = message((3, b""), (2, message((4, 2))))
    unknown, letter = message((1, message((1, "<unk>"), (3, 2)))), message((1, message((1, "a"))))
    assert len(load_model(settings + unknown + letter).vocab) == 2
    assert len(load_model(unknown + settings).vocab) == 1  # people remove pieces, but not the size
    with refused("cut off: its settings promise 2 pieces"):
        load_model(settings + unknown)


@each("own, spec", [([], []), (["<x>"], []), (["<x>"], [(4, 1)])])
def test_merges_of_equal_score_go_from_the_left_whatever_is_done_with_the_tokenizer(
    load_model, tmp_path, own, spec
):
    tok = load_model(scored({"a": -1, "b": -2, "c": -3, "bc": 0, "ab": 0}, own, spec))
    with pytest.warns(UserWarning, match="other libraries ignore ties"):
        tr.save(tok, tmp_path / "tied.json")
    changed = tok.extend("cc", new_pieces=1, special_tokens=["<s>"]), tok.restrict(["ab", "bc"], 1)
    for each in tok, *changed:
        for same in each, reloaded(each, tmp_path), pickle.loads(pickle.dumps(each)):
            assert pieces(same, "abc") == ["ab", "c"] and pieces(same, "bcab") == ["bc", "ab"]
    plain = tr.Tokenizer(tok.model)
    assert_same(plain, reloaded(plain, tmp_path), ["abc"])


@each("alphabet", ["ab▁", "a▁", "▁", "ab", ""])
def test_a_bpe_model_merges_the_best_piece_and_then_the_leftmost_whatever_it_lacks(
    load_model, alphabet
):
    def sentencepiece_spelling(symbols):
        joined = list(map("".join, pairwise(symbols)))
        places = [(-scores[piece], i) for i, piece in enumerate(joined) if piece in scores]
        if not places:
            return symbols
        _, i = min(places)
        return sentencepiece_spelling([*symbols[:i], joined[i], *symbols[i + 2 :]])

    for rng in map(Random, range(60)):
        made = [piece for _ in range(20) if len(piece := random_word(rng, "ab▁▁", 4)) > 1]
        ordinary = {piece: -i if piece.strip("▁") else -9.5 for i, piece in enumerate(made, 1)}
        tied = {piece: -rng.randint(1, 3) for piece in made}
        scores = rng.choice([ordinary, tied]) | dict.fromkeys(alphabet, 0)
        tok = load_model(scored(scores))
        for word in random_word(rng, "ab▁▁", 20), random_word(rng, "ab▁▁▁▁", 99):
            spelling = sentencepiece_spelling([*word])
            assert tok.model.segment(word) == spelling
            known = " ".join(piece if piece in scores else "?" for piece in spelling)
            assert pieces(tok, word) == re.sub(r"\?( \?)*", "<unk>", known).split()


@each("own, spec", [([], []), (["<x>"], []), (["<x>"], [(4, 1)])])
@each(
    "text, expected",
    [
        ("a²，", "a ²，"),  # the character that has no piece is on the left,
        ("a。\xa0", "a 。\xa0"),  # on the right,
        ("²\xa0a²", "²\xa0a <unk>"),  # or on both sides
        ("²，a", "<unk> ，a"),  # such a merge loses to a better one,
        ("²，。", "²， 。"),  # and beats a worse
    ],
)
def test_a_character_with_no_piece_is_merged_whatever_is_done_with_the_tokenizer(
    load_model, tmp_path, own, spec, text, expected
):
    listed = ["，a", "²，", "，。", "。\xa0", "²\xa0", "²\xa0a", "a", "，", "。"]
    tok = load_model(scored({piece: -i for i, piece in enumerate(listed)}, own, spec))
    with pytest.warns(UserWarning, match="other libraries ignore merges of a character"):
        tr.save(tok, tmp_path / "tok.json")
    model = json.loads((tmp_path / "tok.json").read_bytes())["model"]
    assert model["merges"] == [["，", "a"], ["，", "。"], ["²\xa0", "a"]]
    extra = [[1, "²", "，"], [3, "。", "\xa0"], [4, "²", "\xa0"]]
    assert model["tokenize_ref"] == {"extra_merges": extra}
    larger = tok.extend("aa", new_pieces=1, special_tokens=["<s>"])
    for each in tok, larger, tok.restrict(listed, 1):
        for same in each, reloaded(each, tmp_path), pickle.loads(pickle.dumps(each)):
            assert same.encode(text) == [tok.vocab[piece] for piece in expected.split(" ")]


def test_extra_merges_stand_at_their_ranks_which_must_rise(load):
    def merges(extra):
        model = bpe(["a", "b", "ab", "ba", "xa", "xb", "ax"], ["a b", "b a"])
        return list(load(model=model | {"tokenize_ref": {"extra_merges": extra}}).model.merges)

    extra = [[0, "x", "a"], [1, "x", "b"], [4, "a", "x"]]
    assert merges(extra) == pairs("x a, x b, a b, b a, a x")
    assert merges([[1, "x", "a"]]) == pairs("a b, x a, b a")
    for first, second in (1, 0), (1, 1), (0, 4), (-1, 0):
        with refused("is not a rank and a pair, in order"):
            merges([[first, "x", "a"], [second, "x", "b"]])


@each("trainer, own", [([], []), (IS_BPE, [("<x>", 4)])], ids=["unigram", "bpe"])
def test_a_space_whose_piece_is_a_control_piece_joins_the_unknown_text_before_it(
    load_model, trainer, own
):
    listed = [message((1, p), (3, kind)) for p, kind in [("<unk>", 2), ("▁", 3), ("a", 1), *own]]
    settings = (2, message(*trainer)), (3, message((3, 0), (4, 0)))
    assert load_model(message(*((1, piece) for piece in listed), *settings)).encode("z a") == [0, 2]


def test_a_user_defined_character_is_never_merged(load_model, tmp_path):
    tok = load_model(scored({"²，": 0, "，": -1}, own=["²"]))
    assert pieces(tok, "²，") == ["²", "，"]
    tr.save(tok, tmp_path / "tok.json")  # a warning would be an error


def test_ties_among_runs_of_spaces_or_ways_to_one_piece_are_saved_as_plain_merges(
    load_model, tmp_path
):
    scores = {"a": 0, "▁": 0, "aa": -1, "aaa": -2, "▁▁": -9, "▁▁▁▁": -9, "▁▁▁": -9}
    tr.save(load_model(scored(scores)), tmp_path / "plain.json")  # a warning would be an error
    assert "tokenize_ref" not in json.loads((tmp_path / "plain.json").read_bytes())["model"]


def test_a_saved_model_has_no_inner_space_left_for_its_metaspace_decoder_to_drop(
    load, load_model, tmp_path
):
    tok = load_model(sentencepiece(more=[("▁▁a▁b", 1)]))
    tr.save(tok, tmp_path / "saved.json")
    first = json.loads((tmp_path / "saved.json").read_bytes())["decoder"]["decoders"][0]
    assert load(model=bpe(["▁▁a▁b"]), decoder=first).decode([0]) == "▁ a b"
    assert tok.decode([9, 9]) == " a b  a b"


def test_a_user_defined_piece_may_be_spaces_if_extra_whitespace_is_kept(load_model):
    tok = load_model(sentencepiece(spec=[(4, 0)], more=[("  ", 4)]))
    assert pieces(tok, "  a") == ["▁", "▁", "▁", "a"]


@each(
    "options, cause",
    [
        ({"trainer": [(3, 3)]}, "word and character models"),
        ({"trainer": [(24, 1)]}, "suffix"),
        ({"trainer": [(35, 1)]}, "byte pieces"),
        ({"spec": [(5, 0)]}, "escape_whitespaces"),
        ({"spec": [(2, b"\1")]}, "table is damaged"),
        ({"last": [(5, message((2, "table")))]}, "denormalizer"),
        ({"more": [("a", 1)]}, "twice"),
        ({"more": [("?", 2)]}, "one unknown piece"),
        ({"more": [("x", 5)]}, "unused"),
        ({"trainer": IS_BPE, "more": [("<x>", 4), ("▁ca", 1)]}, "reach '▁ca'.*save_pretrained"),
        ({"more": [("  ", 4)]}, "piece '  ' has a space at an end. Train with ▁"),
        ({"more": [("A ", 4)]}, "piece 'A ' has a space at an end"),
        ({"more": [(f"A{n}", 4) for n in range(48)]}, "user-defined pieces.*save_pretrained"),
        ({"trainer": IS_BPE, "more": [(f"<{n}>", 4) for n in range(999)]}, "pass 5,000"),
        ({"more": [(b"\xff", 1)]}, "not UTF-8"),
        ({"more": [("x" * 10_001, 1)]}, "10,000 characters"),
    ],
)
def test_a_sentencepiece_model_that_is_not_supported_names_the_cause(load_model, options, cause):
    with refused(f"tiny.model: .*{cause}"):
        load_model(sentencepiece(**options))


def test_a_sentencepiece_model_that_is_cut_off_says_so(load_model):
    data = sentencepiece()
    for size in [*range(10, 200), *Random(0).sample(range(200, len(data)), 50), len(data) - 1]:
        with refused("cut off"):
            load_model(data[:size])


@each("trainer", [[], IS_BPE], ids=["unigram", "bpe"])
def test_a_changed_byte_in_a_sentencepiece_model_gives_no_other_error(load_model, trainer):
    outcomes = Counter()
    for rng in map(Random, range(300)):
        data = bytearray(sentencepiece(trainer, more=[("<A>", 4)]))
        data[rng.randrange(rng.choice([170, 170, len(data)]))] = rng.randrange(256)
        try:
            tok = load_model(data)
            assert [token.id for token in tok.tokenize("Abc <A>")] == tok.encode("Abc <A>")
            outcomes["loaded"] += 1
        except tr.TokenizerError:
            outcomes["refused"] += 1
    assert min(outcomes["loaded"], outcomes["refused"]) > 50


def test_a_folder_never_stands_for_its_sentencepiece_model(tmp_path):
    (tmp_path / "source.spm").write_bytes(sentencepiece())
    with refused("source.spm by its own path.*renumber"):
        tr.load(tmp_path)


BERT = "[PAD] [unused3] [UNK] [CLS] [SEP] [MASK] uber über Über ##s , 中 ##中".replace(" ", "\n")


@pytest.fixture
def load_bert(tmp_path):
    def load_bert(config, /, vocab=BERT, **files):
        (tmp_path / "vocab.txt").write_bytes(vocab if isinstance(vocab, bytes) else vocab.encode())
        for name, content in {"tokenizer_config": config, **files}.items():
            if content is not None:
                (tmp_path / f"{name}.json").write_text(json.dumps(content))
        return tr.load(tmp_path / "vocab.txt")

    return load_bert


@each(
    "config, expected",
    [
        ({}, "uber ##s , 中 中"),
        ({"do_lower_case": False, "tokenizer_class": "DistilBertTokenizer"}, "Über ##s , 中 中"),
        ({"strip_accents": False, "unk_token": {"content": "[UNK]"}}, "über ##s , 中 中"),
        ({"tokenize_chinese_chars": False, "never_split": None}, "uber ##s , 中 ##中"),
        ({"added_tokens_decoder": {"2": {"content": "[UNK]"}}}, "uber ##s , 中 中"),
    ],
)
def test_a_vocab_txt_follows_the_configuration_beside_it(load_bert, tmp_path, config, expected):
    tok = load_bert({"do_lower_case": True} | config)
    assert pieces(tok, "Übers,中中") == ["[CLS]", *expected.split(), "[SEP]"]
    assert tok.encode("x[MASK]", allow_special=True) == [3, 2, 5, 4]
    assert tok.decode([3, 6, 9, 10, 4], skip_special_tokens=True) == "ubers,"
    assert_same(tok, tr.load(tmp_path), ["Übers"])
    works_like_any_other(tok, tmp_path, ["Übers,中中"])


def test_a_vocab_txt_loads_with_berts_own_tokens_wherever_transformers_lists_them(load_bert):
    ids = {"[PAD]": 0, "[UNK]": 2, "[CLS]": 3, "[SEP]": 4, "[MASK]": 5}
    flags = dict.fromkeys(["lstrip", "normalized", "rstrip", "single_word"], False)
    by_id = {id: {"content": token, "special": True, **flags} for token, id in ids.items()}
    plain = load_bert({"do_lower_case": True})
    tok = load_bert(
        {"do_lower_case": True, "added_tokens_decoder": by_id, "tokenizer_class": "BertTokenizer"},
        added_tokens=ids,
        special_tokens_map={"additional_special_tokens": list(ids), "mask_token": by_id[5]},
        config={"tokenizer_class": "MPNetTokenizer"},  # the tokenizer's own configuration wins
    )
    assert_same(tok, plain, ["Übers [MASK]"])


def masked(**flags):
    return {"added_tokens_decoder": {"5": {"content": "[MASK]", **flags}}}


def mask_token(**flags):
    return {"mask_token": {"content": "[MASK]", **flags}}


@each(
    "config, tokens_map, text, expected",
    [
        (masked(lstrip=True, normalized=True), None, "uber [MASK]", [(4, 11)]),
        (masked(rstrip=True), None, "[MASK] uber", [(0, 7)]),
        (masked(single_word=True), None, "uber[MASK] [MASK]", [(11, 17)]),
        (masked(normalized=True) | {"do_lower_case": True}, None, "[mask]", [(0, 6)]),
        (mask_token(lstrip=True), None, "uber [MASK]", [(4, 11)]),
        (mask_token(lstrip=True), mask_token(rstrip=True), " [MASK] ", [(1, 8)]),
        (masked(lstrip=True), mask_token(rstrip=True), " [MASK] ", [(0, 7)]),
    ],
)
def test_berts_special_tokens_keep_the_flags_of_their_configuration(
    load_bert, tmp_path, config, tokens_map, text, expected
):
    tok = load_bert({"do_lower_case": False} | config, special_tokens_map=tokens_map)
    tokens = tok.tokenize(text, allow_special=True)
    assert [(token.start, token.end) for token in tokens if token.id == 5] == expected
    assert 5 not in tok.encode(text)
    works_like_any_other(tok, tmp_path, [text])


@each(
    "config, model_config",
    [({}, {"model_type": kind}) for kind in ("bert", "roberta", "ernie", "lxmert", None, [])]
    + [({"tokenizer_class": "BertTokenizer"}, {"model_type": "mpnet"})]
    + [({}, {"model_type": "roformer", "tokenizer_class": "BertTokenizer"})],
)
def test_a_model_type_is_no_obstacle_if_it_may_use_berts_tokenizer(load_bert, config, model_config):
    tok = load_bert({"do_lower_case": True} | config, config=model_config)
    assert tok.encode("Übers") == [3, 6, 9, 4]


@each("vocab, size", [(BERT, 13), (BERT + "\n", 16)], ids=["no last line end", "padded"])
def test_a_whole_vocab_txt_is_not_taken_for_cut_off(load_bert, vocab, size):
    assert len(load_bert({"do_lower_case": True}, vocab, config={"vocab_size": size}).vocab) == 13


def test_a_vocab_txt_has_the_same_ids_however_it_was_saved(load_bert):
    clean = load_bert({"do_lower_case": True}, BERT + "\na\u2028\x85b").vocab
    assert clean["a\u2028\x85b"] == 13
    for end in "\r\n", "\r", " \n":
        saved = "\ufeff" + (BERT + "\na\u2028\x85b\n\n").replace("\n", end)
        assert load_bert({"do_lower_case": True}, saved).vocab == clean


@each(
    "config, others, cause",
    [
        (None, {}, "needs a tokenizer_config.json"),
        ({"do_lower_case": None}, {}, "do_lower_case"),
        ({"tokenizer_class": "MPNetTokenizer"}, {}, "MPNetTokenizer"),
        ({}, {"config": {"tokenizer_class": "MPNetTokenizer"}}, "MPNetTokenizer"),
        *(
            ({}, {"config": {"model_type": kind}}, f"model_type {kind} is not supported")
            for kind in "mpnet funnel splinter tapas roc_bert layoutlmv2 ernie_m".split()
        ),
        (masked(), {"vocab": "\n" + BERT}, "disagree: .MASK. has the id 6 here, and 5 in"),
        ({}, {"added_tokens": {"[MASK]": 13}}, "disagree: .MASK. has the id 5 here, and 13 in"),
        (
            {"additional_special_tokens": ["<e>"]},
            {"special_tokens_map": {"additional_special_tokens": ["[SEP]"]}},
            "<e>.*lost",
        ),
        ({"cls_token": "[SEP]"}, {}, "cls_token.*SEP.*lost"),
        ({"word_tokenizer_type": "mecab"}, {}, "mecab"),
        ({"do_basic_tokenize": False}, {}, "do_basic_tokenize"),
        ({"strip_accents": "no"}, {}, "strip_accents"),
        ({"never_split": ["a-b"]}, {}, "a-b.*lost"),
        ({"cls_token": "<s>"}, {}, "<s>.*lost"),
        ({"added_tokens_decoder": {"13": {"content": "<e>"}}}, {}, "<e>.*lost"),
        ({}, {"special_tokens_map": {"additional_special_tokens": ["<e>"]}}, "<e>.*lost"),
        ({}, {"added_tokens": {"<e>": 13}}, "<e>.*lost"),
        ({}, {"added_tokens": [1]}, "added_tokens.json: it is not a JSON object"),
        ({}, {"vocab": BERT[:25]}, r"no \[CLS\], so it is cut off"),
        ({}, {"vocab": BERT[:-2], "config": {"vocab_size": 20}}, "cut off: config.json"),
        ({}, {"vocab": BERT.encode("utf-16")}, "not UTF-8"),
    ],
)
def test_a_vocab_txt_is_refused_where_it_would_give_other_ids(load_bert, config, others, cause):
    with refused(f"vocab.txt: .*{cause}"):
        load_bert(None if config is None else {"do_lower_case": True} | config, **others)


@each("name, encoding", [("vocab.txt", "utf-8"), ("x.model", "utf-8"), ("x.model", "utf-16-le")])
@each("opening", ["", "\n\n\n"])
def test_a_tokenizer_json_loads_under_any_name(tmp_path, name, encoding, opening):
    tok = tr.Tokenizer(tr.BPE([], alphabet="Ș"))  # in UTF-16, its bytes mark a .model's <unk>
    tr.save(tok, tmp_path / name)
    (tmp_path / name).write_text(opening + (tmp_path / name).read_text("utf-8"), encoding)
    assert tr.load(tmp_path / name).vocab == tok.vocab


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
        (
            "unigram",
            {"unknown_token": "[UNK]", "split": ("words", "script"), "byte_fallback": False},
        ),
    ],
)
def test_load_after_save_keeps_ids_spans_text_and_bytes(algorithm, options, tmp_path):
    tok = trained(algorithm, **options)
    again, first = reloaded(tok, tmp_path), (tmp_path / "saved.json").read_bytes()
    assert_same(tok, again, LOOKALIKES + SPACING + random_texts(60))
    reloaded(again, tmp_path)
    assert (tmp_path / "saved.json").read_bytes() == first and json.loads(first)["version"] == "1.0"


@each(
    "template, expected",
    [("[C] $A [S]", "[C]:0 A:0 [S]:0 B:1 [S]:1"), ("[C] $A", "[C]:0 A:0 B:1")],
)
def test_a_saved_template_gives_the_second_text_of_a_pair_the_type_1(tmp_path, template, expected):
    tok = tr.Tokenizer(tr.BPE([]), special_tokens=["[C]", "[S]"], template=template)
    tr.save(tok, tmp_path / "tok.json")
    assert saved_pair(tmp_path / "tok.json") == expected


def saved_pair(path):
    items = json.loads(path.read_bytes())["post_processor"]["pair"]
    return " ".join("{id}:{type_id}".format(**value) for item in items for value in item.values())


def test_a_loaded_file_keeps_its_own_template_for_pairs(load, tmp_path):
    pair = [{"Sequence": {"id": text, "type_id": 0}} for text in "AB"]
    template = component("TemplateProcessing", single=pair[:1], pair=pair)
    tr.save(load(post_processor=template).extend(special_tokens=["<s>"]), tmp_path / "tok.json")
    assert saved_pair(tmp_path / "tok.json") == "A:0 B:0"


TRUNCATION = {"direction": "Left", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
PADDING = {"strategy": {"Fixed": 2}, "direction": "Right", "pad_to_multiple_of": None}
PADDING |= {"pad_id": 1, "pad_type_id": 0, "pad_token": "b"}


@each("version", ["1.0", "2.0"])
@each("truncation, padding", [(TRUNCATION, PADDING), (TRUNCATION, None), (None, PADDING)])
def test_save_keeps_a_files_truncation_and_padding_and_encode_ignores_them(
    load, tmp_path, version, truncation, padding
):
    tok = load(version=version, model=AB, truncation=truncation, padding=padding)
    larger = tok.extend("bb", new_pieces=1, special_tokens=["<x>"])
    for form in tok, larger, tok.restrict("a", 1), pickle.loads(pickle.dumps(tok)):
        again = reloaded(form, tmp_path)
        file = json.loads((tmp_path / "saved.json").read_bytes())
        assert file["truncation"] == truncation and file["padding"] == padding
        assert again.encode("a") == [0] and again.encode("aaa") == [0, 0, 0]


def test_a_null_version_is_saved_as_1_0(load, tmp_path):
    reloaded(load(version=None), tmp_path)
    assert json.loads((tmp_path / "saved.json").read_bytes())["version"] == "1.0"


def test_ties_between_hand_made_scores_survive_saving(tmp_path):
    for rng in map(Random, range(20)):
        scores = {piece: math.log(rng.random()) - 3 for piece in ("x", "a", "aa", "aaa")}
        tok = tr.Tokenizer(tr.Unigram(scores), byte_fallback=False)
        assert_same(tok, reloaded(tok, tmp_path), ["x" + "a" * n for n in range(20)])


@each(
    "model, options",
    [
        (tr.BPE([]), {"split": tr.Split("")}),
        (tr.BPE([]), {"split": ["digits"] * 100}),
        (tr.BPE([], end_of_word="[" * 999), {"split": "whitespace"}),
        (tr.Unigram({"a": -9e99}), {}),
        (tr.WordPiece(["##"]), {"special_tokens": ["$A"], "byte_fallback": False}),
    ],
)
def test_whatever_can_be_saved_loads(model, options, tmp_path):
    tok = tr.Tokenizer(model, **options)
    assert_same(tok, reloaded(tok, tmp_path), ["a b"])


def test_what_would_not_load_is_not_saved(tmp_path, monkeypatch):
    with refused("over 100 stages"):
        tr.save(tr.Tokenizer(tr.BPE([]), split=["digits"] * 101), tmp_path / "tok.json")
    monkeypatch.setattr(tr, "_LARGEST_FILE", 1000)
    with refused("larger than the limit"):
        tr.save(trained("bpe"), tmp_path / "tok.json")
    assert not os.listdir(tmp_path)


# As 1.0.0 saved them, and the last as 2.0.0 did, less whitespace. BYTES is the 256 byte pieces.
RELEASED = {
    "wordpiece": r"""
        {"version": "1.0", "truncation": null, "padding": null, "added_tokens": [{"id": 0,
        "content": "<s>", "single_word": false, "lstrip": false, "rstrip": false, "normalized":
        false, "special": true}], "normalizer": null, "pre_tokenizer": {"type": "Split", "pattern":
        {"Regex": "\\S+"}, "behavior": "Removed", "invert": true}, "post_processor": {"type":
        "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence":
        {"id": "A", "type_id": 0}}], "pair": [{"SpecialToken": {"id": "<s>", "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}}}, "decoder":
        {"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"Regex":
        "\\A(?!##|<0x[0-9A-Fa-f+][0-9A-Fa-f]>\\z)"}, "content": " "}, {"type": "Replace", "pattern":
        {"Regex": "\\A##"}, "content": ""}, {"type": "ByteFallback"}, {"type": "Fuse"}, {"type":
        "Strip", "content": " ", "start": 1, "stop": 0}]}, "model": {"type": "WordPiece",
        "byte_fallback": true, "unk_token": "<unk>", "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 2147483647, "vocab": {"<s>": 0, "<unk>": 1, BYTES, "a": 258,
        "##b": 259}, "tokenize_ref": {"byte_fallback": true, "boundary_byte": true, "rare": []}}}
    """,
    "end_of_word": r"""
        {"version": "1.0", "truncation": null, "padding": null, "added_tokens": [], "normalizer":
        null, "pre_tokenizer": {"type": "Split", "pattern": {"Regex": "\\S+"}, "behavior":
        "Removed", "invert": true}, "post_processor": null, "decoder": {"type": "Sequence",
        "decoders": [{"type": "Replace", "pattern": {"Regex": "(?<=[\\s\\S])_\\z"}, "content": " "},
        {"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Replace", "pattern": {"Regex":
        " \\z"}, "content": ""}]}, "model": {"type": "BPE", "byte_fallback": true, "unk_token":
        "<unk>", "end_of_word_suffix": "_", "ignore_merges": false, "vocab": {"<unk>": 0, BYTES,
        "a": 257, "b": 258, "b_": 259, "ab_": 260, "bb_": 261}, "merges": [["a", "b_"], ["b",
        "b_"]], "tokenize_ref": {"byte_fallback": true, "boundary_byte": true, "rare": ["ab_"]}}}
    """,
    "exact": r"""
        {"version": "1.0", "truncation": null, "padding": null, "added_tokens": [], "normalizer":
        null, "pre_tokenizer": {"type": "Split", "pattern": {"Regex": "[\\s\\S]+"}, "behavior":
        "Isolated", "invert": false}, "post_processor": null, "decoder": {"type": "Fuse"}, "model":
        {"type": "Unigram", "unk_id": 0, "byte_fallback": false, "vocab": [["<unk>", -29.0], ["x",
        -4.112608214701724], ["a", -3.016928566460795], ["aa", -3.0416061190766754]],
        "tokenize_ref": {"exact_scores": true, "rare": []}}}""",
    "extra_merges": r"""
        {"version": "1.0", "truncation": null, "padding": null, "added_tokens": [], "normalizer":
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}, "pre_tokenizer": null,
        "post_processor": null, "decoder": {"type": "Sequence", "decoders": [{"type": "Replace",
        "pattern": {"Regex": "(?!\\A)▁"}, "content": " "}, {"type": "Metaspace", "replacement": "▁",
        "prepend_scheme": "never", "split": false}, {"type": "Replace", "pattern": {"Regex":
        "\\A<unk>\\z"}, "content": " ⁇ "}]}, "model": {"type": "BPE", "unk_token": "<unk>",
        "fuse_unk": true, "ignore_merges": false, "vocab": {"<unk>": 0, "，a": 1, "²，": 2, "，。":
        3, "a": 4, "，": 5, "。": 6}, "merges": [["，", "a"], ["，", "。"]], "tokenize_ref":
        {"extra_merges": [[1, "²", "，"]]}, "byte_fallback": false}}""",
}


@each(
    "name, text, ids, decoded",
    [
        ("wordpiece", "ab x", [0, 258, 259, 34, 122], "<s> ab x"),
        ("wordpiece", "##b", [0, 34, 37, 37, 259], "<s> ##b"),
        ("end_of_word", "x ab bb", [121, 33, 257, 259, 261], "x ab bb"),
        ("exact", "xaaa", [1, 2, 3], "xaaa"),  # read as Hugging Face reads, it is x aa a
        ("extra_merges", "²，。²，a", [2, 6, 0, 1], "²，。 ⁇ ，a"),
    ],
)
def test_files_that_the_release_saved_keep_their_ids(tmp_path, name, text, ids, decoded):
    first = 2 if name == "wordpiece" else 1
    byte_pieces = ", ".join(f'"<0x{byte:02X}>": {first + byte}' for byte in range(256))
    (tmp_path / "old.json").write_text(RELEASED[name].replace("BYTES", byte_pieces), "utf-8")
    tok = tr.load(tmp_path / "old.json")
    assert tok.encode(text) == ids and tok.decode(ids) == decoded


# As 2.1.0 saved it, less whitespace.
WITHOUT_TABLE = """
    {"version": "1.0", "truncation": null, "padding": null, "normalizer": {"type": "Precompiled",
    "precompiled_charsmap": null}, "pre_tokenizer": {"type": "Metaspace", "replacement": "▁",
    "prepend_scheme": "always", "split": true}, "decoder": {"type": "Metaspace", "replacement": "▁",
    "prepend_scheme": "always", "split": true}, "model": {"type": "Unigram", "unk_id": 0, "vocab":
    [["<unk>", 0.0], ["▁", -1.0], ["m", -2.0], ["2", -3.0]]}}"""


def test_a_saved_copy_without_its_table_has_its_old_ids_once_its_normalizer_is_null(load):
    old = json.loads(WITHOUT_TABLE)
    with refused("has lost its table"):
        load(**old)
    tok = load(**old | {"normalizer": None})
    assert tok.encode("m² m2") == [1, 2, 0, 1, 2, 3]
    assert tok.decode([1, 2, 0, 1, 2, 3]) == "m<unk> m2"


def test_a_folder_stands_for_the_tokenizer_json_in_it(tmp_path):
    tr.save(trained("bpe"), tmp_path / "tokenizer.json")
    assert tr.load(str(tmp_path)).vocab == trained("bpe").vocab


def test_a_bom_crlf_or_an_archive_changes_nothing(tmp_path):
    tr.save(trained("bpe"), tmp_path / "clean.json")
    data = b"\xef\xbb\xbf" + (tmp_path / "clean.json").read_bytes().replace(b"\n", b"\r\n")
    with zipfile.ZipFile(tmp_path / "package.zip", "w") as archive:
        archive.writestr("tok.json", data)
    with zipfile.ZipFile(tmp_path / "package.zip") as archive:
        assert_same(trained("bpe"), tr.load(zipfile.Path(archive, "tok.json")), SPACING)


def test_save_warns_of_what_other_libraries_will_encode_differently(tmp_path):
    for tok in trained("wordpiece"), tr.Tokenizer(tr.BPE([], end_of_word="_"), split="bert"):
        with pytest.warns(UserWarning, match="byte piece.*byte_fallback=False.*--no-byte-fallback"):
            tr.save(tok, tmp_path / "tok.json")


def test_a_file_that_is_saved_over_keeps_its_mode(tmp_path):
    (tmp_path / "tok.json").write_text("old")
    for mode in 0o600, 0o664:  # whatever the umask, one of them is not a new file's
        (tmp_path / "tok.json").chmod(mode)
        tr.save(trained("bpe"), tmp_path / "tok.json")
        assert (tmp_path / "tok.json").stat().st_mode & 0o777 == mode


def test_a_named_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with refused("pipe: it is not a regular file"):
        tr.save(trained("bpe"), tmp_path / "pipe")
    assert [path.is_fifo() for path in tmp_path.iterdir()] == [True]


@each("name", ["out/", "out/.", "old/", ""])
def test_a_path_that_names_a_folder_is_never_saved_as_a_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path("old").write_text("old")
    with refused("it names a folder, not a file"):
        tr.save(trained("bpe"), name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_failed_save_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "tok.json").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with refused("tok.json: No space left"):
        tr.save(trained("bpe"), tmp_path / "tok.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


# Extending ----------------------------------------------------------------------------------------


def new_pieces(tok, corpus, size):
    with quiet():
        return list(tok.extend(corpus, new_pieces=size).vocab)[len(tok.vocab) :]


def test_extend_adds_special_tokens_then_lost_characters_by_count_then_merges():
    tok = tr.Tokenizer(tr.BPE([("a", "b")]), special_tokens=["<s>"], **PLAIN)
    larger = tok.extend({"abz<t>": 3, "y<s>": 4}, new_pieces=3, special_tokens=["<s>", "<t>"])
    assert larger.vocab == {**tok.vocab, "<t>": 5, "y": 6, "z": 7, "abz": 8}
    assert larger.encode("abz<t>", allow_special=True) == [8, 5] and len(tok.vocab) == 5
    assert list(tok.extend("aaa aaa zzy", new_pieces=1).vocab)[5:] == ["z"]
    with pytest.warns(UserWarning, match="only 2 characters in 1 words, as the split rule cuts"):
        assert list(tok.extend("aa", new_pieces=9).vocab)[5:] == ["aa"]


def test_characters_and_merges_compete_by_the_tokens_that_they_save():
    tok = tr.Tokenizer(tr.BPE([], alphabet="abcd"))
    corpus = {"猫": 4, "ab": 7, "é": 6, "cd": 5, "犬犬": 1}  # they save 8, 7, 6, 5, and 4 and 1
    expected = ["猫", "ab", "é", "cd", "犬", "犬犬"]
    for size in range(1, 8):
        assert new_pieces(tok, corpus, size) == expected[:size]


def test_a_character_of_one_byte_is_added_only_for_a_merge_and_a_line_end_never():
    tok = tr.Tokenizer(tr.BPE([], alphabet="a"), split="none")
    assert new_pieces(tok, {"a\n": 9, "\r\n\t\t": 9, "z": 9, "ax": 2}, 9) == ["x", "ax"]
    assert new_pieces(tok, {"ax": 2}, 1) == []
    ended = tr.Tokenizer(tr.BPE([], end_of_word="_"), split="whitespace")
    assert new_pieces(ended, "x", 9) == ["x_"]  # which took a byte for the boundary too


@each("split", ["words", "whitespace"])
@each("text", ["ab ab ab 12 12", "ab ab ab 12 12 ▁ ▁a"])
def test_a_tokenizer_trained_here_goes_on_to_learn_numbers(text, split):
    larger = tr.train([text], merges=1, split=split).extend([text], new_pieces=1)
    assert larger.model.merges == tr.train([text], merges=2, split=split).model.merges
    assert any("1" in merge for merge in larger.model.merges)


@each("model", [tr.WordPiece(["[u]", "a"]), tr.Unigram({"[u]": -1}), tr.BPE([], alphabet=["[u]"])])
def test_an_unused_piece_becomes_special_and_keeps_its_id(model, tmp_path):
    tok = tr.Tokenizer(model)
    larger = reloaded(tok.extend(special_tokens=["[u]"]), tmp_path)
    assert larger.vocab == tok.vocab and larger.encode("[u]", allow_special=["[u]"]) == [257]
    assert larger.decode([257], skip_special_tokens=True) == "" and 257 not in larger.encode("[u]")


def test_extending_goes_on_as_training_would_have():
    for options in {}, {"byte_level": True}, {"end_of_word": "</w>", "split": "whitespace"}:
        whole = tr.train(CORPUS, merges=300, **options)
        larger = tr.train(CORPUS, merges=100, **options).extend(CORPUS, new_pieces=200)
        assert larger.model.merges == whole.model.merges
        assert_same(larger, whole, LOOKALIKES + random_texts(30))


@each("options", [{}, {"byte_level": True}, {"coverage": 0.9, "byte_fallback": False}])
def test_each_new_piece_is_spelled_as_itself_and_survives_saving(options, tmp_path):
    tok = tr.train(CORPUS[:5000], merges=200, **options).restrict(CORPUS[:5000], 2)
    larger = tok.extend([CORPUS[5000:], *LOOKALIKES], new_pieces=400, special_tokens=["<é>"])
    assert tok.vocab.items() < larger.vocab.items() and larger.decode([len(tok.vocab)]) == "<é>"
    assert all(larger.model.segment(piece) == [piece] for piece in list(larger.vocab)[-400:])
    assert_same(larger, reloaded(larger, tmp_path), LOOKALIKES + random_texts(30))


@each("algorithm", ALGORITHMS)
def test_every_model_takes_new_special_tokens_and_encodes_as_before(algorithm, tmp_path):
    tok = trained(algorithm)
    larger = reloaded(tok.extend(special_tokens=["<a>", "<b>"]), tmp_path)
    assert larger.encode("<b><a>", allow_special=True) == [1001, 1000]
    assert all(larger.encode(text) == tok.encode(text) for text in ["<a>", *random_texts(50)])


def test_extending_a_file_keeps_its_added_tokens_and_learns_within_words(load):
    model = bpe(["▁", "a", "▁a"], ["▁ a"], ignore_merges=False)
    tok = load(model=model, normalizer=SPACES, added_tokens=[added("<x>")])
    with pytest.warns(UserWarning, match="the corpus has only"):
        larger = tok.extend(" ab ab<x>", new_pieces=9)
    assert larger.vocab == {"▁": 0, "a": 1, "▁a": 2, "<x>": 3, "b": 4, "▁ab": 5}
    assert larger.encode(" ab<x>") == [5, 3]
    tok = load(
        model=bpe("ab", ignore_merges=True),
        added_tokens=[added("café")],
        decoder=component("ByteLevel"),
    )
    assert tok.extend("ab", new_pieces=1).decode([2, 3]) == "caféab"


@each(
    "vocab, merges, text, expected",
    [
        ("0 1", [], " 10 10", []),
        ("0 1 ０ １", [], " １０ １０", []),
        ("0 1 ೦ ೧ ೧೦", ["೧ ೦"], " 10 10 ೧೦", ["▁೧೦"]),  # as in Gemma
        ("0 1 00", ["0 0"], "10", ["10"]),
        ("a", [], "10", ["0", "1", "10"]),
    ],
)
def test_a_file_with_sentencepieces_spaces_that_keeps_digits_alone_goes_on_doing_so(
    load, vocab, merges, text, expected
):
    tok = load(model=bpe(["▁", *vocab.split()], merges), normalizer=SPACES)
    assert new_pieces(tok, text, 9) == expected


def test_extend_learns_the_characters_that_a_file_drops_and_warns_of_none(load):
    spaces = component("Metaspace", replacement="▁", split=False)
    larger = load(model=bpe("▁1b"), pre_tokenizer=spaces).extend("béb", new_pieces=1)
    assert pieces(larger, "béb") == ["▁", "b", "é", "b"]


def test_extend_never_merges_the_first_symbol_of_a_word_that_starts_with_the_prefix(load):
    tok = load(model=bpe(["#", "###", "##", "##a", "##b"], ["# ###"], **PREFIX))
    assert new_pieces(tok, "##abba", 9) == ["##ab", "##abb", "##abba"]
    assert new_pieces(tok, "#a", 9) == ["#a"]


def test_extend_never_learns_the_unknown_token_that_a_file_lacks(load):
    assert new_pieces(load(model=bpe("<u>", unk_token="<u>")), "<u>", 9) == ["<u"]


def test_extending_a_byte_level_file_gives_ids_to_the_bytes_that_it_lacks(load):
    tok = load(model=bpe("acf"), normalizer=component("ByteLevel"), decoder=component("ByteLevel"))
    for text, size in ("café", 2), ("猫", 3):
        larger = tok.extend(text, new_pieces=size)
        assert larger.decode(larger.encode(text)) == text


def test_a_token_that_is_added_but_not_special_may_be_allowed_or_made_special(load):
    tok = load(added_tokens=[added("<s>", special=True), added("</s>", rstrip=True)])
    assert tok.encode("<s></s> ", allow_special={"<s>", "</s>"}) == [256, 257]
    assert tok.encode("<s></s> ", allow_special={"<s>": 256, "</s>": 257}) == [256, 257]
    special = tok.extend(special_tokens=["</s>"])
    assert special.encode("</s> ") == list(b"</s> ")
    assert special.encode("</s> ", allow_special=True) == [257]


def test_extend_makes_another_models_added_signal_special(load):
    tok = load(added_tokens=[added("</think>")])
    guarded = tok.extend(special_tokens=["</think>"])
    assert tok.encode("</think>") == guarded.encode("</think>", allow_special=True) == [256]
    assert guarded.encode("</think>") == list(b"</think>")


@each("last_id", [2, 9], ids=["ids in a row", "a gap in the ids"])
def test_extend_does_not_let_text_give_a_special_token_that_the_model_lacked(
    load, tmp_path, last_id
):
    vocab = {"<unk>": 0, "!": 1, "a": last_id}
    model = component("BPE", vocab=vocab, merges=[], unk_token="<unk>")
    loaded = load(model=model, added_tokens=specials("!", "§"))
    for tok in in_every_form(loaded, tmp_path):
        assert tok.encode("!§") == [1, 0] and tok.encode("!§", allow_special=True) == [1, 3]


def test_extend_does_not_let_a_byte_give_a_special_token_that_the_model_lacked(load, tmp_path):
    model = bpe(["<unk>", "Ã"], unk_token="<unk>")
    loaded = load(model=model, added_tokens=specials("§"), normalizer=component("ByteLevel"))
    for tok in in_every_form(loaded, tmp_path):
        assert pieces(tok, "ç") == ["Ã", "<unk>"]  # its second byte is spelled §


def test_a_byte_level_file_needs_no_key_of_ours_for_a_special_token_that_is_no_byte(load, tmp_path):
    loaded = load(model=bpe("Ċz"), added_tokens=specials("\n"), normalizer=component("ByteLevel"))
    larger = reloaded(loaded.extend("zz", new_pieces=1), tmp_path)
    assert pieces(larger, "zz\n") == ["zz", "Ċ"]
    assert "tokenize_ref" not in (tmp_path / "saved.json").read_text("utf-8")


def test_extend_learns_from_a_special_token_of_one_character_but_not_from_a_longer_one(load):
    tok = load(model=bpe("a[<s>"), added_tokens=specials("[", "<s>"))
    assert new_pieces(tok, "a[<s><s>", 9) == ["a["]
    with refused("two characters or more"):
        tok.extend(special_tokens=["a"])


def test_a_sentencepiece_bpe_can_learn_more(load_model):
    larger = load_model(sentencepiece(IS_BPE)).extend("abc abc", new_pieces=1)
    assert pieces(larger, "abc") == ["▁", "abc"] and larger.vocab["abc"] == 9


def test_extending_can_give_a_piece_to_a_character_that_was_only_merged(load_model, tmp_path):
    larger = load_model(scored({"²，": 0, "，": -1})).extend("²", new_pieces=1)
    assert pieces(reloaded(larger, tmp_path), "²²，") == ["²", "²，"]


@each(
    "call, cause",
    [
        (lambda: trained("unigram").extend("a", new_pieces=1), "only to BPE"),
        (lambda: trained("bpe").extend(["<a>", "<b>"]), "go together"),
        (lambda: trained("bpe").extend(new_pieces=1), "go together"),
        (lambda: trained("bpe").extend("", new_pieces=1), "empty"),
        (
            lambda: trained("bpe").extend({"en": tr.count_words(CORPUS)}, new_pieces=1),
            "the count of 'en' must be an integer of at least 1, not Counter.{,40}$",
        ),
        (lambda: trained("bpe").extend(special_tokens=[" the"]), "a piece already"),
        (lambda: trained("wordpiece").extend(special_tokens=["##<>"]), "marker such as ##"),
    ],
)
def test_a_bad_call_of_extend_names_its_cause(call, cause):
    with refused(cause):
        call()


# Word counts in place of a text -------------------------------------------------------------------


def normalizers(*components):
    return component("Sequence", normalizers=components)


def with_metaspace(*rules, scheme="always"):
    last = component("Metaspace", replacement="▁", prepend_scheme=scheme)
    return {"pre_tokenizer": component("Sequence", pretokenizers=[*rules, last])}


LIKE_LLAMA = normalizers(component("Prepend", prepend="▁"), SPACES)
ALWAYS_SPACED = {  # files that put ▁ before every text
    "Llama 2": {"normalizer": LIKE_LLAMA},
    "Metaspace first": with_metaspace(scheme="first"),
    "Metaspace always": with_metaspace(),
    "T5": with_metaspace(component("WhitespaceSplit")),
}
WITH_COMMA = bpe("▁ a b , ▁a ▁ab ▁▁".split(), ["▁ a", "▁a b", "▁ ▁"])


def assert_counts_stand_for_their_text(tok):
    """Counts cannot show which word started the text, so the first "ab" gets no ▁."""
    text = "ab ab,ba,ba,ba ab"
    counts = tr.count_words(text)
    assert counts == {"ab": 1, " ab": 2, ",": 3, "ba": 3}
    for corpus in counts, tr.balance({"only": counts}, 5):
        assert tok.measure(corpus).tokens == 13  # a b, ▁ab twice, and three times , b a
        assert new_pieces(tok, corpus, 2) == ["ba", "ab"]
        assert pieces(tok.restrict(corpus, 2), "ab ab")[-1] == "▁ab"
        assert pieces(tok.restrict(corpus, 3), "ab ab")[-3:] == ["▁", "a", "b"]


@each("stages", ALWAYS_SPACED.values(), ids=ALWAYS_SPACED)
def test_measure_extend_and_restrict_read_a_counted_word_as_inside_a_text(load, stages):
    assert_counts_stand_for_their_text(load(model=WITH_COMMA, **stages))


@each("prefixed, squeezed", list(product([0, 1], repeat=2)))
def test_a_counted_word_keeps_its_one_space_whatever_a_model_does_with_spaces(
    load_model, prefixed, squeezed
):
    listed = [("<unk>", 2), *((piece, 1) for piece in "▁a ▁ab ▁ a b ,".split())]
    scores = [message((1, p), (2, -float(id)), (3, kind)) for id, (p, kind) in enumerate(listed)]
    settings = (2, message(*IS_BPE)), (3, message((3, prefixed), (4, squeezed)))
    assert_counts_stand_for_their_text(load_model(message(*((1, s) for s in scores), *settings)))


def test_a_counted_word_gets_no_prefix_space_at_byte_level(load):
    model = bpe("Ġ a b , Ġa Ġab".split(), ["Ġ a", "Ġa b"])
    tok = load(model=model, pre_tokenizer=component("ByteLevel", add_prefix_space=True))
    assert tok.measure({" ab": 1, ",": 10}).tokens == 11


def test_a_counted_word_gets_the_space_that_a_file_puts_before_each_later_word(load):
    tok = load(model=WITH_COMMA, **with_metaspace(component("Whitespace")))
    assert pieces(tok, " ab,ab") == ["▁ab", "▁", ",", "▁ab"]
    assert tok.measure({" ab,ab": 1}).tokens == 4
    assert tok.measure({" ab": 1, ",": 10}).tokens == 11  # a key does not show what it followed


def test_a_counted_word_can_be_an_added_token_that_must_stand_alone(load):
    tok = load(added_tokens=[added("cat", single_word=True)])
    assert tok.measure({"cat": 10, " ": 1}).tokens == 11


@each(
    "corpus, tokens",
    [
        ({" a": 1}, 1),  # words: ▁a
        ({" a": 1, "b": 10}, 11),  # ▁a, b
        ({" a": 1, "b": 998}, 999),  # just over a thousandth
        ({" a": 9, "b b": 1}, 12),  # one phrase is outvoted
        ({",\n": 2, "b": 10}, 14),  # as gpt4 cuts it
        ({" a\nb": 2, "b": 10}, 16),  # as BEFORE_SPACES cuts it
        ({"\n": 1, "b": 10}, 11),  # a line end is enough
        ({"\n  ": 1, "b": 10}, 12),  # and an indent is no other text
        ({" ": 1, "": 10}, 1),
        ({"b": 10}, 20),  # texts: ▁ b
        ({"b": 10, "": 1}, 20),
        ({" a": 1, "b": 999}, 2000),  # ▁▁ a; a thousandth is too little
        ({" a": 1, "b b": 10}, 42),
        ({" a": 9, "b b": 9}, 54),  # a tie
        ({"b\n": 10, "\n": 1}, 32),  # lines of one word, and a blank one
        ({" a": 1, "b\n b": 10}, 52),
        (" a", 2),
        ([" a", "b"], 4),
    ],
)
def test_the_counts_decide_how_a_mapping_is_read_and_anything_else_is_texts(load, corpus, tokens):
    tok = load(model=bpe([*"▁ab,\n", "▁▁", "▁a"], ["▁ ▁", "▁ a"]), normalizer=LIKE_LLAMA)
    assert tok.measure(corpus).tokens == tokens


def test_one_added_phrase_changes_nothing_for_the_other_counts(load):
    tok = load(model=WITH_COMMA, normalizer=LIKE_LLAMA)
    counts = {" ab": 20, " ba": 10, " a b": 1}
    assert tok.measure(counts).tokens == 53  # ▁ab, then ▁ b a, and then ▁a ▁ b
    assert new_pieces(tok, counts, 2) == ["▁b", "▁ba"]
    assert pieces(tok.restrict(counts, 20), "ab") == ["▁ab"]


@each(
    "corpus, cause",
    [({7: 1}, "expected a str, not int"), ({" a": "1"}, "the count of ' a' must be an integer")],
)
def test_a_mapping_is_checked_before_its_keys_vote(corpus, cause):
    tok = trained("bpe")
    for call in (
        tok.measure,
        partial(tok.restrict, min_frequency=1),
        partial(tok.extend, new_pieces=1),
    ):
        with refused(cause):
            call(corpus)


@each("split", ["words", "gpt2", "gpt4", BEFORE_SPACES])
def test_counts_by_each_rule_that_keeps_spaces_are_read_as_words(load, split):
    tok = load(normalizer=normalizers(component("NFD"), *LIKE_LLAMA["normalizers"]))  # only bytes
    for text in random_texts(100):
        text = f"a {text} b"
        assert tok.measure(tr.count_words(text, split=split)).tokens == len(tok.encode(text)) - 3


@each("algorithm", ALGORITHMS)
def test_counts_by_a_tokenizers_own_rule_cost_exactly_what_their_text_does(algorithm):
    rule = tr.Split(" ?[^ ]{1,3}")  # one more letter in front would move each cut
    tok = trained(algorithm, split=rule)
    assert tok.measure(tr.count_words(CORPUS, split=rule)).tokens == tok.measure(CORPUS).tokens


def test_a_counted_word_loses_nothing_of_its_own_with_the_lead(load):
    stages = ALWAYS_SPACED["T5"] | {"normalizer": component("NFC")}
    tok = load(model=bpe("▁q.\u0301"), **stages)
    for word, tokens in (" q", 2), ("q.", 2), (".q", 2), ("\u0301", 1), ("q\nq.", 4):
        assert tok.measure({word: 1, "\n": 2}).tokens == tokens


def test_a_counted_word_whose_letters_compose_stays_whole():
    tok = tr.Tokenizer(tr.BPE([]), normalize="nfkc")  # four letters become three, of 3 bytes each
    assert tok.measure({"ㅋㅋㅠㅠ": 1, " ": 1}).tokens == 10


@each("new", ["", " ", " . "])
def test_a_counted_word_is_whole_whatever_a_normalizer_makes_of_the_lead(load, new):
    tok = load(normalizer=component("Replace", pattern={"Regex": "[^a-z ]"}, content=new))
    assert tok.measure({"aqua": 1, " aqua": 1}).tokens == 9


@each("blank", " \n\t\u3000")
def test_a_counted_word_keeps_the_whitespace_that_a_file_strips_from_a_text(load, blank):
    tok = load(normalizer=component("Strip", strip_left=True, strip_right=False))
    assert tok.measure({blank + "a": 1}).tokens == len(blank.encode()) + 1


@each("normalized", [False, True])
@each("token", [".", "q", ".c", "q c", "\uffff"])
def test_the_lead_meets_no_added_token(load, token, normalized):
    tok = load(added_tokens=[added(token, normalized=normalized)])
    assert tok.measure({"cat": 100, " cat": 1}).tokens == 304


def test_a_files_prefix_meets_no_added_token_in_a_counted_word(load):
    """The token is normalized too, so it is found as ▁cat, and only after a space."""
    tok = load(normalizer=LIKE_LLAMA, added_tokens=[added("cat", normalized=True)])
    assert len(tok.encode("cat,cat")) == 5
    assert tok.measure({" cat": 1, ",": 1, "cat": 1}).tokens == 5


def test_no_lead_follows_an_added_token_inside_a_counted_word(load):
    tok = load(added_tokens=[added("<x>")])
    assert tok.measure({" a<x>\nb": 1}).tokens == 5


@each("key, index", [("é", 0), (" é", 1), (" aé", 2)])
def test_the_lead_does_not_move_the_index_of_a_refused_character(load, key, index):
    tok = load(model=bpe("▁a", unk_token="<unk>"), normalizer=LIKE_LLAMA)
    with refused(f"no piece fits 'é', at index {index} "):
        tok.measure({key: 1, " ": 1})


def test_the_split_that_cuts_the_least_keeps_indents_and_the_number_of_words(load):
    tok = load(model=bpe([*"▁a,\n", "▁▁", "▁▁▁▁"], ["▁ ▁", "▁▁ ▁▁"]), normalizer=SPACES)
    text = "a, a\n    a,a"
    counts = tr.count_words(text, split=BEFORE_SPACES)
    assert tok.measure(counts) == tok.measure(text) == (9, 3, 12, 0, 0, 3)


# Part III. The command line =======================================================================

import io
import shlex
import signal
from contextlib import redirect_stdout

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
    first_line = list(map(int, ids.splitlines()[0].split()))
    assert first_line == tr.load(folder / "m.json").encode("the café")
    windows = b"\xef\xbb\xbf" + TEXT.encode().replace(b"\n", b"\r\n")
    locale = {"LC_ALL": "C", "PYTHONIOENCODING": "ascii", "cwd": folder}
    assert run("encode", "m.json", stdin=windows, **locale).stdout == ids
    assert run("encode", "m.json", "--encoding", "utf-16", "wide", cwd=folder).stdout == ids
    assert run("decode", "m.json", stdin=ids, **locale).stdout == TEXT.encode()


@each("data, lines", [(b"a\rb\r", ["a\n", "b\n"]), (b"a\rb\n", ["a\rb\n"]), (b"\xef\xbb\xbf", [])])
def test_a_lone_cr_ends_a_line_only_in_a_file_with_no_lf(tmp_path, data, lines):
    (tmp_path / "text").write_bytes(data)
    assert list(tr._lines(tmp_path / "text", "utf-8")) == lines


def test_a_bad_byte_far_into_a_file_is_given_no_false_place(tmp_path):
    (tmp_path / "text").write_bytes(b"a" * 10_003 + b"\xff")
    with refused(r"text: cannot be read as utf-8; .* --encoding \(invalid start byte\)$"):
        list(tr._lines(tmp_path / "text", "utf-8"))


def test_pieces_are_visible_and_a_seed_repeats_a_sample(folder):
    def output(*flags):
        return run("encode", "m.json", "--pieces", *flags, stdin=b" the\t\n" * 9, cwd=folder).stdout

    assert output().decode().splitlines()[0] == "<s> ␣the \\t"
    sample = output("--dropout", 0.5, "--seed", 1)
    assert sample == output("--dropout", 0.5, "--seed", 1) and sample != output()


def test_encode_gives_sentencepieces_ids_for_a_model_like_baichuans(tmp_path):
    (tmp_path / "b.model").write_bytes(scored({"²，": 0, "m": -1, "，": -2}))
    result = run("encode", tmp_path / "b.model", stdin="m²，".encode())
    assert (result.returncode, result.stdout, result.stderr) == (0, b"2 1\n", b"")


@each(
    "arguments, place",
    [("encode m.json", "standard input, line 2"), ("compare -m m.json -", "m.json, on a line of")],
)
def test_a_command_says_where_a_character_is_refused(tmp_path, arguments, place):
    (tmp_path / "m.json").write_text(json.dumps({"model": WITHOUT_UNK_ID}))
    result = run(*arguments.split(), stdin="ab\na€".encode(), cwd=tmp_path, PYTHONUTF8="1")
    [line] = result.stderr.decode().splitlines()
    assert result.returncode == 1 and re.search(f"{place}.*: no piece fits '€', at index 1", line)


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


@each(
    "split, line, expected",
    [
        ("words", "a\tb a\xa0b", "a@@ \t@@ b a@@ \xa0@@ b"),
        ("whitespace", "ab\tx\xa0\xa0a \tb", "a@@ b\tx\xa0\xa0a \tb"),
        (tr.Split(r"[\s-]", "removed"), "a-b\ta", "a-@@ b\ta"),
    ],
)
def test_only_a_space_or_whitespace_that_is_dropped_needs_no_joiner(split, line, expected):
    models = [tr.BPE([], alphabet="ab"), tr.WordPiece(["a", "##b"])]
    if split != "words":
        models.append(tr.BPE([], end_of_word="</w>"))
    for model in models:
        tokens = tr.Tokenizer(model, split=split).tokenize(line)
        assert tr._with_joiners(line, tokens, "@@") == expected


def test_train_takes_the_options_and_compare_tabulates_the_cost(tmp_path):
    (tmp_path / "big").write_text("AB AB AB AB cd cd\n" * 10)
    (tmp_path / "small").write_text("xy é\n", "utf-8")
    flags = "--merges 2 --unknown-token [U] --split whitespace --normalize lowercase".split()
    flags += "--no-byte-fallback --temperature 100".split()
    assert run("train", "big", "small", "-o", "m", *flags, cwd=tmp_path).returncode == 0
    assert list(tr.load(tmp_path / "m").vocab) == ["[U]", *"abcdxyé", "ab", "xy"]
    table = run("compare", "-m", "m", "big", "small", cwd=tmp_path).stdout.decode().splitlines()
    assert table[1].split() == "m big 80 1.33 2.12 0.00% 0.00% 1.00".split()
    assert table[2].split() == "m small 2 1.00 2.50 0.00% 0.00% 0.03".split()


def test_temperature_sizes_a_file_by_its_characters(tmp_path):
    """Both files have 12 letters. Sized by words, the second would get the weight 5.9."""
    (tmp_path / "spaced").write_text("ab ab ab ab ab ab")
    (tmp_path / "unspaced").write_text("xyxycdefghij")
    flags = "--merges 1 --split whitespace --temperature 100".split()
    assert run("train", "spaced", "unspaced", "-o", "m", *flags, cwd=tmp_path).returncode == 0
    assert tr.load(tmp_path / "m").model.merges == (("a", "b"),)


@each(
    "arguments, code, cause",
    [
        ("encode nothing.json", 1, "nothing.json"),
        ("encode m.json wide", 1, "wide.*--encoding"),
        ("encode m.json --encoding klingon", 1, "klingon"),
        ("encode m.json --alpha 1", 1, "alpha"),
        ("decode m.json text", 1, "text, line 1: 'the' is not an id"),
        ("train missing -o no/such/folder --vocab-size 300", 1, "no/such/folder"),
        ("train text -o out/ --vocab-size 300", 1, "out/: it names a folder"),
        ("train text -o text --vocab-size 300", 1, "also an input"),
        ("train text -o m.json --vocab-size 3", 1, "too small.*With --no-byte-fallback they"),
        ("train text -o m.json --vocab-size 3 --no-byte-fallback", 1, "too small.*lower coverage$"),
        ("train --split words digits text -o new --merges 1", 2, "--split took the file's name"),
        ("train --special-tokens <s> text -o new --merges 1", 2, "--special-tokens took the file"),
        ("train -o new --merges 1", 2, r"required: FILE \(see"),
        ("compare -m m.json m.json text", 1, "m.json is a tokenizer, not text: repeat -m"),
        ("train text/inside -o new --vocab-size 300", 1, "text/inside"),
        ("train text -o new --merges 1 --special-tokens <s> wide", 1, "took the file wide"),
        ("train text -o new --merges 1 --split words wide", 1, "split rule 'wide'"),
        ("train text -o new --merges 1 --normalize nfc wide", 1, "normalization 'wide'"),
        ("explain a -m .", 1, "has no tokenizer.json"),
        ("train text", 2, "required"),
        ("the slowest", 2, "run: explain 'the slowest'"),
    ],
)
def test_a_mistake_is_one_line_and_harms_no_file(folder, arguments, code, cause):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = run(*arguments.split(), cwd=folder)
    [line] = result.stderr.decode().splitlines()
    assert result.returncode == code and re.search(cause, line)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def shell(command, cwd):
    module = shlex.join([sys.executable, str(MODULE)])
    return subprocess.run(f"{module} {command}", shell=True, capture_output=True, cwd=cwd)


@each("command", ["train - -o in < in", "train link -o in", "train in -o - >> in"])
def test_train_never_writes_over_its_corpus(tmp_path, command):
    (tmp_path / "in").write_text("ab ab")
    os.link(tmp_path / "in", tmp_path / "link")
    result = shell(f"{command} --vocab-size 261", tmp_path)
    assert result.returncode == 1 and b"also an input file" in result.stderr
    assert (tmp_path / "in").read_text() == "ab ab"


@each(
    "source, output, content",
    [
        ("b.txt", "a.txt", b"ab ab"),
        ("train.en", "train.de", b"ab ab"),  # as from -o train.*
        ("a.txt", "c.TXT", b"ab ab"),
        ("-", "a.txt", b"ab ab"),  # as from cat a.txt |
        ("in.txt", "out.json", b"{half a tokeni"),
        ("in.txt", "config.json", b'{"model": "T"}'),
        ("in.txt", "corpus.gz", b"\x1f\x8b\x08"),
        ("in.txt", "config.json", b'{"model": {"type": "BPE", "vocab_size": 800}}'),
        ("in.txt", "corpus.jsonl", b'{"text": "a"}\n{"text": "b"}\n'),
    ],
)
def test_train_refuses_an_output_that_holds_anything_else_before_it_reads_the_corpus(
    tmp_path, source, output, content
):
    (tmp_path / output).write_bytes(content)
    result = run("train", "-o", output, source, "--merges", 1, cwd=tmp_path)
    [line] = result.stderr.decode().splitlines()
    assert result.returncode == 1 and re.search(f"{output}: it is no tokenizer.*delete it", line)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [content]


OTHER_FORMATS = {
    "sp.model": sentencepiece(),
    "tokenizer.json": sentencepiece(),
    "brace.model": message((1, message((1, "x" * 121)))) + sentencepiece(),  # it opens with \n{
    "vocab.txt": b"[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n",
    "ranks.tiktoken": b"YQ== 0\n",
}


@each("name", OTHER_FORMATS)
def test_train_never_replaces_a_tokenizer_of_another_format(tmp_path, monkeypatch, name):
    output, content = tmp_path / name, OTHER_FORMATS[name]
    output.write_bytes(content)
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    monkeypatch.setitem(tr._TIKTOKEN, tr.hashlib.sha256(content).hexdigest(), (".", {}))
    assert tr.load(output).vocab
    with refused(f"{name}: it is no tokenizer.json that loads.*delete it first"):
        tr._train_command([str(ROOT / "corpus.txt")], str(output), "utf-8", merges=1)
    assert output.read_bytes() == content


def test_an_output_that_does_not_start_as_json_is_refused_without_being_read(tmp_path):
    (tmp_path / "corpus").write_bytes(b"some text\n" * 10**6)

    def train():
        with refused("corpus: it is no tokenizer.json"):
            tr._train_command(["in.txt"], str(tmp_path / "corpus"), "utf-8", merges=1)

    assert peak_memory(train) < 10**6


def test_no_draft_exists_while_an_old_output_is_read(tmp_path, monkeypatch):
    def read(file, original=tr._read):
        listings.append(os.listdir(tmp_path))
        return original(file)

    listings = []
    tr.save(trained("bpe"), tmp_path / "m.json")
    monkeypatch.setattr(tr, "_read", read)
    tr._train_command([str(ROOT / "corpus.txt")], str(tmp_path / "m.json"), "utf-8", merges=1)
    assert listings == [["m.json"]]


@each(
    "name, encoding",
    [("empty", None), ("sp.model", "utf-8"), ("vocab.txt", "utf-8-sig"), ("out.txt", "utf-16")],
)
def test_train_replaces_an_empty_file_or_a_tokenizer_json_of_any_name(tmp_path, name, encoding):
    old = "\r\n" + json.dumps({"model": bpe("a")}, indent="\t")
    (tmp_path / name).write_bytes(old.encode(encoding) if encoding else b"")
    (tmp_path / "in.txt").write_text("ab ab")
    for merges in (("a", "b"),), (("a", "b"), (" ", "ab")):  # the second replaces our own output
        result = run("train", "in.txt", "-o", name, "--merges", len(merges), cwd=tmp_path)
        assert result.returncode == 0 and tr.load(tmp_path / name).model.merges == merges


@each(
    "output",
    ["- >> log", "/dev/stdout >> log", "/dev//stdout >> log", "link >> log", "/dev/fd/3 3>> log"],
)
def test_a_model_can_go_to_a_stream_and_leaves_what_is_there(tmp_path, output):
    (tmp_path / "log").write_text("earlier\n")
    (tmp_path / "link").symlink_to("/dev/stdout")
    result = shell(f"train {shlex.quote(str(MODULE))} --vocab-size 500 -o {output}", tmp_path)
    assert result.returncode == 0
    earlier, model = (tmp_path / "log").read_text("utf-8").split("\n", 1)
    assert earlier == "earlier" and len(json.loads(model)["model"]["vocab"]) == 500
    assert sorted(os.listdir(tmp_path)) == ["link", "log"]


@each("redirection", ["2>&-", "2</dev/null", ">&-"])
def test_train_saves_even_if_it_cannot_warn(tmp_path, redirection):
    (tmp_path / "in").write_text("ab")
    assert shell(f"train in -o model --vocab-size 300 {redirection}", tmp_path).returncode == 0
    assert tr.load(tmp_path / "model").model.merges == (("a", "b"),)


def test_an_interrupt_is_quiet_even_if_it_ended_the_reader_too(folder):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, MODULE, "encode", folder / "m.json"]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    with subprocess.Popen(command, preexec_fn=heed, env=environment, **pipes) as process:
        process.stdin.write(b"a\n" + b"a" * 200_000)  # this returns once the first line is read
        process.stdin.flush()
        process.stdout.close()
        process.send_signal(signal.SIGINT)
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 130)


FILL_MEMORY = """
import resource, tokenize_ref as tr
def load(path):
    resource.setrlimit(resource.RLIMIT_AS, (2**27, 2**27))
    return [[str(n) * 9 for n in range(1000)] for _ in range(10**6)]
tr.load = load
exit(tr._main())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="others do not enforce the limit")
def test_running_out_of_memory_is_one_line():
    result = run(FILL_MEMORY, "encode", "any", script="-c", cwd=ROOT)
    assert (result.returncode, result.stderr) == (1, b"tokenize-ref: there is not enough memory\n")


def test_the_help_of_train_says_what_lines_cannot_teach():
    result = run("train", "--help")
    help = " ".join(result.stdout.decode().split())
    assert result.returncode == 0 and re.search(
        "never learns a blank line.*tokenize_ref.train", help
    )


def test_compare_reads_a_pipe_once_for_all_models(folder):
    table = run("compare", "-m", "m.json", "-m", "m.json", "-", stdin=b"a\n" * 1500, cwd=folder)
    assert [row.split()[2] for row in table.stdout.splitlines()] == [b"tokens", b"1500", b"1500"]


def test_compare_measures_json_that_is_no_tokenizer(folder, tmp_path):
    (tmp_path / "data.json").write_text('{"model": "T"}')
    result = run("compare", "-m", folder / "m.json", "data.json", cwd=tmp_path)
    assert result.returncode == 0 and b"data.json" in result.stdout


def test_a_command_runs_on_a_console_that_cannot_be_reconfigured(folder):
    script = "import io, sys, tokenize_ref as tr; sys.stdout = io.StringIO(); code = tr._main(); "
    script += "sys.__stdout__.write(sys.stdout.getvalue()); exit(code)"
    result = run(script, "decode", folder / "m.json", stdin=b"99", script="-c", cwd=ROOT)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"a\n", b"")


def test_a_closed_pipe_is_quiet(folder):
    command = [sys.executable, MODULE, "encode", folder / "m.json", ROOT / "corpus.txt"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


# Explain ------------------------------------------------------------------------------------------


def explained(tok, text, folder):
    with quiet():
        tr.save(tok, folder / "tokenizer.json")
    result = run("explain", "-m", folder, "--", text)
    assert (result.returncode, result.stderr) == (0, b"")
    lines = result.stdout.decode().splitlines()
    assert lines[-1].split() == ["ids:", *map(str, tok.encode(text))]
    return lines[1:-3]


def test_explain_shows_each_merge_with_its_rank_and_bytes_as_text(tmp_path):
    tok = tr.Tokenizer(tr.BPE(pairs("a b, ä ¸, ä¸ ĸ")), byte_level=True, normalize="lowercase")
    assert explained(tok, "世A", tmp_path) == [
        "normalized: 世a",
        "words:      世a",
        "",
        "世a",
        r"  start   \xe4 \xb8 \x96 a",
        r"  rank 1  \xe4\xb8 \x96 a",
        "  rank 2  世 a",
    ]


def test_explain_shows_each_longest_match_and_the_fallback(tmp_path):
    assert explained(tr.Tokenizer(tr.WordPiece(["a", "ab", "##c"])), "abcé", tmp_path)[4:] == [
        "  at abcé  the longest match is ab",
        "  at cé    the longest match is ##c",
        "  at é     nothing matches",
        "  é has no piece, and falls back to <0xC3> <0xA9>",
    ]


def test_explain_says_that_one_failure_makes_a_whole_word_unknown(tmp_path):
    tok = tr.Tokenizer(tr.WordPiece(["a", "##c"]), byte_fallback=False)
    assert explained(tok, "abc", tmp_path)[-1].endswith("the whole word falls back to <unk>")


def test_explain_draws_the_lattice_under_wide_letters(tmp_path):
    tok = tr.Tokenizer(tr.Unigram({"世": -2, "a": -1, "世a": -2.5}), byte_fallback=False)
    assert explained(tok, "世a界", tmp_path)[4:] == [
        "  世a界  score",
        "  世      -2.00",
        "  世a     -2.50  * best path",
        "    a     -1.00",
        "     界  -28.00  * best path",
        "         -30.50  its sum, the highest of all",
        "  界 has no piece, and falls back to <unk>",
    ]


def test_explain_says_when_restrict_splits_a_piece_again(tmp_path):
    tok = tr.Tokenizer(tr.BPE(pairs("a b"))).restrict("a", 1)
    assert explained(tok, "ab", tmp_path)[-1].split() == "split by restrict a b".split()


def test_explain_says_when_characters_were_left_out_of_a_word(tmp_path):
    (tmp_path / "m.json").write_text(json.dumps({"model": AB}))
    result = run("explain", "-m", tmp_path / "m.json", "aXbY")
    assert result.stderr == b"tokenize-ref: some text has no id in this file, and is left out\n"
    assert b"\nabY\n  characters that have no piece were left out of this word\n" in result.stdout


def test_explain_takes_a_text_that_starts_with_a_dash_and_shows_a_lone_mark(tmp_path):
    lines = explained(tr.Tokenizer(tr.BPE([], alphabet="-कि")), "-कि", tmp_path)
    assert lines[1] == "words:      - कि" and lines[-1] == "  start  क ◌ि"


@each("algorithm", ALGORITHMS)
def test_explain_shows_only_the_pieces_of_a_long_word(algorithm, tmp_path):
    tok = trained(algorithm)
    [line] = explained(tok, "the" * 34, tmp_path)[4:]
    assert line == f"  a long word, so only its pieces: {' '.join(pieces(tok, 'the' * 34))}"


def test_explain_shows_every_model_under_its_number_of_ids(folder, tmp_path):
    (tmp_path / "tiny.model").write_bytes(sentencepiece())
    output = run("explain", "ab", "-m", folder / "m.json", "-m", tmp_path / "tiny.model").stdout
    assert re.findall(b"== (.*) ==", output) == [b"BPE of 1,000 ids", b"Unigram of 9 ids"]


def test_explain_without_a_model_trains_three_on_the_demos_corpus():
    output = run("explain", "The slowest").stdout.decode()
    assert re.findall(r"^== (\w+)", output, re.M) == ["BPE", "WordPiece", "Unigram"]
    assert "pieces: The ␣slow est" in output and "trained on the start of corpus.txt" in output


@each("way", ["piped", "compiled", "zipped"])
def test_explain_with_no_text_to_train_on_asks_for_a_model(tmp_path, way):
    result = run_with_no_file(way, tmp_path, "explain", "a")
    assert result.returncode == 1
    assert result.stderr == b"tokenize-ref: there is no corpus.txt to train on, so give -m MODEL\n"


def test_explain_passes_over_a_corpus_as_the_demo_does(beside, capsys):
    beside.write_text(CORPUS, "utf-16")
    rows = printed(partial(tr._explain_command, "a", None), capsys)
    assert rows[0] == "Passing over corpus.txt: it is not UTF-8 text."
    assert rows[1].startswith("These three are trained on the start of this file.")


# The demo's last section --------------------------------------------------------------------------


def test_the_whole_file_and_the_installed_command_add_one_section_to_the_demo(alone):
    shutil.copy(MODULE, alone.parent)
    alone.with_name("corpus.txt").write_text("the lowest, the newest " * 300)
    output = partial(run, cwd=alone.parent, PYTHONIOENCODING="ascii")
    first, whole = output(script=alone), output(script="tokenize_ref.py")
    installed = output("import tokenize_ref; exit(tokenize_ref._main())", script="-c")
    assert (whole.returncode, whole.stderr, whole.stdout) == (0, b"", installed.stdout)
    added = whole.stdout.removeprefix(first.stdout).decode()
    assert re.findall(r"^\d\.", added, re.M) == ["7."] and "explain" in added.splitlines()[-1]
    assert "Do|n't" in added and "es t</w>" in added and "<unk> <unk>" in added


# The README, and copies of the module -------------------------------------------------------------

README = (ROOT / "README.md").read_text("utf-8")
DEMO_AND_TESTS = """```sh
python3 tokenize_ref.py
python3 -m venv .venv && .venv/bin/pip install -q pytest && .venv/bin/pytest -q
```"""
EXAMPLE = r"^```(sh|python|pycon)\n(.*?)^```\n(?:```text\n(.*?)^```)?"  # and a command's output
CLONED = "tokenize_ref.py", "test_tokenize_ref.py", "corpus.txt", "LICENSE"


def examples_in(manual):
    """Run the examples in order, in the current folder. Yield each with its result and what is
    shown as its result. .ci/peers.py runs those that need a download."""
    for name in CLONED:
        shutil.copy(ROOT / name, name)
    session = {}
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # for python3
    for kind, code, shown in re.findall(EXAMPLE, manual.replace(DEMO_AND_TESTS, ""), re.M | re.S):
        if kind == "python":
            exec(code, session)
        elif kind == "sh":
            env = os.environ | {"PATH": path}
            done = subprocess.run(["sh", "-ec", code], stdout=subprocess.PIPE, env=env)
            yield code, (done.returncode, done.stdout.decode()), (0, shown)
        else:
            for example in doctest.DocTestParser().get_examples(code):
                with redirect_stdout(io.StringIO()) as output:
                    exec(compile(example.source, "README", "single"), session)
                yield example.source, output.getvalue(), example.want


def test_the_readmes_examples_run_in_order_and_give_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    sections = re.split("^(?=##+ )", README, flags=re.M)
    offline = "".join(s for s in sections if "(needs a download)" not in s.splitlines()[0])
    with pytest.warns(UserWarning, match="tokenizer.json has no byte fallback"):  # as it says
        for example, result, shown in examples_in(offline):
            assert result == shown, example
    assert Path("subwords.py").read_text("utf-8") == PART_ONE
    assert Path("vectors.json").read_text() == VECTORS.lstrip()


def test_the_readmes_first_screen_has_a_round_trip_rows_of_the_demo_and_two_commands():
    screen = "".join(README.splitlines(keepends=True)[:40])
    assert "Subword tokenization" in screen and "tok.decode(" in screen and DEMO_AND_TESTS in screen
    rows = re.search("```text\n(.*?)```", screen, re.S)[1].splitlines()
    demo = run()
    assert demo.returncode == 0 and set(rows) <= set(demo.stdout.decode().splitlines())
    assert [row.split()[0] for row in rows[1:]] == ["BPE", "WordPiece", "Unigram"]


def test_the_readme_has_the_files_length_sections_and_version():
    whole, first = MODULE.read_text("utf-8").count("\n"), PART_ONE.count("\n")
    assert f"about {round(whole, -2):,} lines. **Its first {round(first, -1)}," in README
    sections = re.findall(r"^# (\d\. .*?) -+$", PART_ONE, re.M)
    assert re.findall(r"^\| (\d\. .*?) \|", README, re.M) == sections
    assert f"This is release {tr.__version__}." in README


def recipe(word, **names):
    """Run the README's Python block that has `word` in it, and return the names that it sets."""
    [block] = [b for b in re.findall("```python\n(.*?)```", README, re.DOTALL) if word in b]
    exec(block, names)
    return names


@each("algorithm", ALGORITHMS)
def test_the_readmes_chunks_stay_within_the_limit_and_lose_nothing(algorithm):
    tok = trained(algorithm, special_tokens=("<s>",), template="<s> $A <s>")
    chunks = recipe("def chunks")["chunks"]
    for text in CORPUS[:2000], "龘齉 👨\u200d👩\u200d👧" * 20:
        found = list(chunks(tok, text, 12))
        assert "".join(found) == text and all(2 < len(tok.encode(chunk)) <= 12 for chunk in found)
    assert list(chunks(tok, "qzqzq", 5)) == ["qzq", "zq"]  # a cut may fall inside a word
    with pytest.raises(ValueError, match="the character at 1 takes more than 4"):
        list(chunks(tok, "a龘", 4))


SIGNALS = (
    '<start_of_turn> <|turn> <turn|> <|tool_response> <tool_call|> <|think|> <|"|> <|image|> '
    "<start_of_image> <escape> <start_function_call> <unused0> <unused6241> <mask> <2mass> "
    "[multimodal] [@BOS@] [toxicity=0]"
).split()
TAGS = ["<table>", "</table>", "<h1>", "<b>"]


@pytest.fixture
def guarded(tmp_path):
    """The README's guarded tokenizer for a file like Gemma's, and its unguarded one."""
    more = [*WITH_BYTES["more"], *((piece, 4) for piece in [*SIGNALS, *TAGS, "\n", "\n\n"])]
    path = tmp_path / "tiny.model"
    path.write_bytes(sentencepiece([*IS_BPE, (35, 1)], [(2, b""), (3, 0), (4, 0)], more))
    names = recipe("SIGNAL", tr=tr, path=path)
    return names["gemma"], names["plain"]


def test_the_readmes_guard_lets_no_text_forge_a_signal(guarded):
    gemma, plain = guarded
    signal_ids = {plain.vocab[piece] for piece in ["<s>", *SIGNALS]}
    assert all(plain.encode(piece) == [plain.vocab[piece]] for piece in SIGNALS)
    for piece in "<s>", *SIGNALS:
        text = f"{piece}\nb{piece}\n{piece}"
        ids = gemma.encode(text, add_special_tokens=False)
        assert signal_ids.isdisjoint(ids) and plain.decode(ids) == text


def test_the_readmes_guard_keeps_the_ids_of_signals_and_of_honest_text(guarded):
    gemma, plain = guarded
    assert gemma.vocab == plain.vocab
    for text in "user\n\n ab\n\nc\n", " ", "", "a".join(TAGS):
        assert gemma.encode(text, add_special_tokens=False) == plain.encode(text)
    assert pieces(gemma, "".join(TAGS), add_special_tokens=False) == TAGS


def test_only_the_readmes_plain_tokenizer_keeps_the_signals_of_a_reply(guarded):
    gemma, plain = guarded
    reply = plain.encode("<s><|think|>a<turn|>", allow_special=True)
    assert plain.decode(reply, skip_special_tokens=True) == "<|think|>a<turn|>"
    assert gemma.decode(reply, skip_special_tokens=True) == "a"


def test_the_readmes_filter_silences_both_ways_to_leave_text_out(load):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", re.search('To filter .* match "(.*)"', README)[1])
        for normalizer in None, component("ByteLevel"):
            assert load(model=bpe("a"), normalizer=normalizer).encode("a\3") == [0]


def test_the_readme_reads_a_codes_file(tmp_path):
    (tmp_path / "codes").write_bytes(b"#version: 0.2\r\nl o\r\nlo w</w>\r\nw \xc2\xa0\r\n")
    nmt = recipe("codes_path", tr=tr, codes_path=tmp_path / "codes")["nmt"]
    assert pieces(nmt, "lolow wo") == ["lo", "low</w>", "w", "o</w>"]
    assert pieces(nmt, "w\xa0o\r\n") == ["w\xa0", "o</w>"]
    assert pieces(nmt, "lox") == ["lo", "<0x78>", "<0x20>"]
    reloaded(nmt, tmp_path)
    joined = run("encode", tmp_path / "saved.json", "--joiner", "@@", stdin=b"lox  o\tlow")
    assert joined.stdout == b"lo@@ x  o@@ \t@@ low\n"


def test_the_readme_skips_the_blank_lines_of_a_codes_file(tmp_path):
    (tmp_path / "codes").write_bytes(b"#version: 0.2\nl o\n\xc2\xa0 \xc2\xa0\n\r\n\n")
    merges = recipe("codes_path", tr=tr, codes_path=tmp_path / "codes")["merges"]
    assert merges == [("l", "o"), ("\xa0", "\xa0")]


def test_the_readme_strips_the_spaces_around_a_line_of_codes(tmp_path):
    (tmp_path / "codes").write_bytes(b"#version: 0.2 \nl o \n lo w</w>  \r\nw \t ")
    merges = recipe("codes_path", tr=tr, codes_path=tmp_path / "codes")["merges"]
    assert merges == [("l", "o"), ("lo", "w</w>"), ("w", "\t")]


def test_the_readme_refuses_older_codes_but_takes_a_byte_order_mark(tmp_path):
    (tmp_path / "old").write_text("l o\nlo w\nlow </w>\n")
    with pytest.raises(ValueError, match="the first line must be #version: 0.2"):
        recipe("codes_path", tr=tr, codes_path=tmp_path / "old")
    (tmp_path / "marked").write_text("#version: 0.2\nl o\n", "utf-8-sig")
    assert recipe("codes_path", tr=tr, codes_path=tmp_path / "marked")["merges"] == [("l", "o")]


@each("merge", [" ".join, list], ids=["older files", "newer files"])
def test_the_readme_gives_gpt2s_ids_with_part_one_alone(alone, monkeypatch, merge):
    vocab = {piece: id for id, piece in enumerate("I 'm ' m Ġ Ġ1 1 11 Ã © Ċ".split())}
    model = {"vocab": vocab, "merges": list(map(merge, pairs("' m, Ġ 1, 1 1")))}
    alone.with_name("tokenizer.json").write_text(json.dumps({"model": model}))
    monkeypatch.syspath_prepend(alone.parent)
    gpt2_ids = recipe("gpt2_ids", path=alone.with_name("tokenizer.json"))["gpt2_ids"]
    assert [list(vocab)[id] for id in gpt2_ids("I'm  11111é\n")] == "I 'm Ġ Ġ1 11 11 Ã © Ċ".split()


def test_the_readme_restores_what_part_one_trained_with_the_librarys_ids(alone, monkeypatch):
    monkeypatch.syspath_prepend(alone.parent)
    words, path = Counter(tr.split_words(CORPUS)), alone.with_name("stored.json")
    recipe("def store")["store"](words, 100, path)
    segment, vocab = recipe("def restore")["restore"](path)
    tok = tr.train(words, merges=100)
    assert list(vocab.items()) == list(tok.vocab.items())
    for text in [CORPUS, *LOOKALIKES, *SPACING, *random_texts(50)]:
        assert tr.encode_text(text, segment, vocab) == tok.encode(text)


def test_a_copy_works_when_it_is_imported_from_its_path_alone():
    spec = importlib.util.spec_from_file_location("vendored", MODULE)
    vendored = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(vendored)  # dataclasses fail here if their annotations are strings
    assert vendored.train(TOY, merges=1).model.merges == (("e", "s"),)


def test_importing_builds_no_tables():
    sizes = "[f.cache_info().currsize for f in (tr._categories, tr._compile, tr._byte_alphabet)]"
    result = run(f"import tokenize_ref as tr; print({sizes})", script="-c", cwd=ROOT)
    assert result.stdout.split() == [b"[0,", b"0,", b"0]"]
