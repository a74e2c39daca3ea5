# tokenize_ref. Copyright (c) 2026 the tokenize_ref developers. SPDX-License-Identifier: MIT
"""Subword tokenization in one file: BPE, WordPiece and Unigram, trained, applied and undone.

A language model reads numbers. So text is cut into *pieces*, and a *vocabulary* gives each piece
a number, its *id*. One use of a piece is a *token*. Whole words make poor pieces, because there
is always a word that the vocabulary lacks, and single characters make every text long. Subwords
lie between: a common word is one piece, and a rare one is *spelled* in several, as low + est.

A larger vocabulary buys shorter texts, which cost a model less to read. But each id takes up the
model's memory, and the rarer pieces are seen too seldom to be learned well. Among well-known
models, BERT has 30,522 ids, GPT-2 has 50,257, and GPT-4o has about 200,000. A model sees the ids
and not the letters in them, which is one reason why it is bad at counting a word's letters.

The pieces are learned from a sample of text, the *corpus*. Here is the whole job, on a toy corpus
of four words with their counts. It learns to join four pairs, and then spells a word that is new.

>>> merges = train_bpe({"low": 5, "lower": 2, "newest": 6, "widest": 3}, 4)
>>> merges
[('e', 's'), ('es', 't'), ('l', 'o'), ('lo', 'w')]
>>> ranks = {pair: rank for rank, pair in enumerate(merges)}  # 0 for the first, and so on
>>> segment_bpe("slowest", ranks)
['s', 'low', 'est']
>>> vocab = build_vocab([*"deilnorstw", "es", "est", "lo", "low"])  # 257 other ids come first
>>> encode_text("slowest", lambda word: segment_bpe(word, ranks), vocab)
[264, 270, 268]
>>> decode_ids([264, 270, 268], vocab)
'slowest'

That was BPE. There are three algorithms in common use:

                 BPE                    WordPiece                   Unigram
    starts with  characters             characters                  too many pieces
    and then     joins frequent pairs   joins closely linked pairs  drops the least useful
    keeps        the joins, in order    the pieces                  pieces with probabilities
    spells by    replaying the joins    the longest match           the most probable spelling
    is used by   GPT and Llama          BERT, in part               T5

BERT takes the longest match, but its pieces were not made by joining, as section 3 explains.
If in doubt, choose BPE. Choose WordPiece to fit tools that were built for BERT. Choose Unigram if
you want to know how probable each spelling is.

Part I is the specification: 1 words, 2 BPE, 3 WordPiece, 4 Unigram, 5 ids, 6 a demo. It runs alone.
Part II is an optional library, `train` and `Tokenizer`: the same results quickly, and with options.
Part III is its command line. Only the names in `__all__` are promised.
"""

# Part I. The specification ========================================================================

import io
import math
import re
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from random import Random

__all__ = ["split_words", "train_bpe", "segment_bpe", "sample_bpe", "train_wordpiece"]
__all__ += ["segment_wordpiece", "train_unigram", "segment_unigram", "sample_unigram"]
__all__ += ["build_vocab", "encode_text", "decode_ids", "kind_of"]

# 1. Words -----------------------------------------------------------------------------------------
# Text is first cut into *words*, and no piece crosses from one word to the next. That keeps "dog."
# and "dog!" from using up ids. It also means that a trainer needs only the corpus's distinct words
# and their counts. A space goes with the word after it, so nothing is lost. T5 and Llama 2 show
# that space as ▁, which is why their vocabularies are full of pieces such as ▁the. Other tokenizers
# drop the spaces, and some first *normalize* the text: they lowercase it, for example.


def split_words(text: str) -> list[str]:
    """Cut `text` where the kind of character changes. Joined, the words are the text again.

    >>> split_words("Don't  pay 2500")
    ['Don', "'", 't', ' ', ' pay', ' 250', '0']
    """
    kinds = "".join(kind_of(char) for char in text)  # that example's are "LLLPL  LLL NNNN"
    return [text[match.start() : match.end()] for match in WORD.finditer(kinds)]


def kind_of(char: str) -> str:
    """Return L for a letter, M for a *mark* such as an accent, and N for a number. A space stays a
    space, and other whitespace is W. Punctuation and all else is P."""
    category = unicodedata.category(char)[0]
    if char in "\t\n\v\f\r\x85" or category == "Z":
        return " " if char == " " else "W"
    if char in "\u200c\u200d":  # invisible joiners, which stand inside words and emoji
        return "M"
    return category if category in "LMN" else "P"


WORD = re.compile(  # run over the kinds, not the text; the first alternative that matches wins
    " ?[LM]+"  # letters with their accents
    "| ?N{1,3}"  # up to three digits, so that no long number gets an id of its own
    "| ?[PM]+"  # punctuation and symbols; the marks keep most emoji whole
    "|[ W]+(?= [^ W])"  # whitespace, but leave the last space for the next word
    "|[ W]+"  # other whitespace
)


# 2. BPE -------------------------------------------------------------------------------------------
# Which pieces would make the corpus shortest? Byte-pair encoding (Gage 1994, adapted to words by
# Sennrich, Haddow and Birch 2016) answers greedily. Each word starts as a list of *symbols*, one
# for each character. A *merge* joins two neighbouring symbols, and so saves a token wherever that
# pair occurs. So merge the most frequent pair, count again, and repeat. In the toy corpus, e s
# occurs in 6 newest and 3 widest, which makes 9:
#
#   merge   count     low (5)   lower (2)   newest (6)    widest (3)
#                     l o w     l o w e r   n e w e s t   w i d e s t
#   e s     9         l o w     l o w e r   n e w es t    w i d es t
#   es t    9         l o w     l o w e r   n e w est     w i d est
#   l o     7         lo w      lo w e r    n e w est     w i d est
#   lo w    7         low       low e r     n e w est     w i d est
#
# Each merge makes one new piece. Its *rank* is its place in this order, from 0. To spell any word,
# replay the merges by rank: slowest gets es, then est, lo and low, and ends as s + low + est.

Pair = tuple[str, str]
Corpus = list[tuple[list[str], int]]  # each distinct word as symbols, with its count


def train_bpe(words: Mapping[str, int], size: int) -> list[Pair]:
    """Return `size` merges, from a mapping of word to count, or fewer if no pair is left.

    A tie goes to the pair that sorts first, by its left symbol and then its right. That is why e s
    came before s t, which also occurs 9 times.
    """
    corpus = [(list(word), count) for word, count in words.items()]
    merges: list[Pair] = []
    while len(merges) < size and (pairs := count_pairs(corpus)):
        best = min(pairs, key=lambda pair: (-pairs[pair], pair))
        merge_everywhere(corpus, best, best[0] + best[1])
        merges.append(best)
    return merges


def count_pairs(corpus: Corpus, prefix: str = "") -> dict[Pair, int]:
    """Count each pair as often as its word occurs. Overlaps count: a a a holds a a twice.

    Pass over `prefix` and `may_merge` for now. They rule out a few odd pieces, in section 5.
    """
    counts: defaultdict[Pair, int] = defaultdict(int)
    for symbols, count in corpus:
        for pair in pairwise(symbols):
            counts[pair] += count
    return {pair: count for pair, count in counts.items() if may_merge(*pair, prefix)}


def merge_everywhere(corpus: Corpus, pair: Pair, merged: str) -> None:
    """Replace `pair` with `merged`, from left to right: a a a becomes aa a."""
    for symbols, _ in corpus:
        if pair[0] not in symbols:
            continue
        i = 0
        while i + 1 < len(symbols):
            if (symbols[i], symbols[i + 1]) == pair:
                symbols[i : i + 2] = [merged]
            i += 1


def segment_bpe(word: str, ranks: Mapping[Pair, int]) -> list[str]:
    """Spell `word`: apply the merge of lowest rank, at its leftmost place, until none applies.

    >>> segment_bpe("abc", {("b", "c"): 0, ("a", "b"): 1})
    ['a', 'bc']
    """
    symbols = list(word)
    while places := merge_places(symbols, ranks):
        i = places[0]
        symbols[i : i + 2] = [symbols[i] + symbols[i + 1]]
    return symbols


def merge_places(symbols: list[str], ranks: Mapping[Pair, int]) -> list[int]:
    """Return each i at which symbols i and i + 1 have a merge: by rank, and then from the left."""
    ranked = [(ranks[pair], i) for i, pair in enumerate(pairwise(symbols)) if pair in ranks]
    return [i for _, i in sorted(ranked)]


def sample_bpe(word: str, ranks: Mapping[Pair, int], dropout: float, rng: Random) -> list[str]:
    """Spell `word` at random, by BPE-dropout (Provilkov, Emelianenko and Voita 2020).

    A language model that always sees low as one id never learns what is in it, and is lost when a
    typo breaks it up. So while that model is trained, low is now and then spelled lo + w.

    This works like `segment_bpe`, but a place is skipped with the probability `dropout`, typically
    0.1. Merge at the first place that is not skipped. Then start again, with all places back in
    play. Stop when they are all skipped, or there are none.
    """
    symbols = list(word)
    while True:
        for i in merge_places(symbols, ranks):
            if rng.random() >= dropout:
                symbols[i : i + 2] = [symbols[i] + symbols[i + 1]]
                break
        else:  # nothing was merged
            return symbols


# 3. WordPiece -------------------------------------------------------------------------------------
# A pair may be frequent just because its symbols are. WordPiece (Schuster and Nakajima 2012) merges
# as BPE does, but prefers symbols that belong together. BERT made the name famous, but its
# vocabulary was made with no merges. Frequent words were kept whole, and rare words were broken up
# until the parts were frequent. Here we learn the pieces by merging, and spell as BERT does.
#
# BERT puts the *prefix* ## on every symbol that continues a word. So low starts as l ##o ##w, and w
# and ##w are two symbols. A merge drops the right symbol's prefix: l and ##o make lo.
#
# Imagine drawing symbols at random, each with its share of the corpus as its probability. The
# chance of drawing exactly the corpus is a product, with one factor for each draw. That is its
# *likelihood*, and it measures how well the symbols fit the text. A merge replaces two factors
# with one. The likelihood rises if the new factor is larger than the product of the old two.
# WordPiece looks for the merge that raises it most.
#
# The toy corpus has 79 characters. The pairs ##s ##t and ##e ##s both occur 9 times, so BPE would
# see a tie. But ##s and ##t never occur apart, while ##e occurs 17 times, often with no ##s:
#
#   pair      drawn as two   drawn as one   gain   score
#   ##s ##t   9/79 * 9/79    9/79           8.78   9 * log(8.78) = 19.55
#   ##e ##s   17/79 * 9/79   9/79           4.65   9 * log(4.65) = 13.83
#
# The *gain* is "drawn as one" divided by "drawn as two". Merging multiplies the likelihood by the
# gain at each of the pair's 9 uses. In logs that adds 9 * log(gain), which is the pair's *score*.
# So ##s ##t wins. The score is an estimate, since a merge changes other probabilities too. All logs
# here are natural.


def pair_score(score: str, total: int, both: int, left: int, right: int) -> float:
    """Score a pair that occurs `both` times, of symbols that occur `left` and `right` times.

    The argument `score` chooses between two formulas. "likelihood" is the one above: the pair's
    count times the log of its gain. "ratio" is the one in many textbooks. It ranks pairs by their
    gain alone, and so favours rare ones: it would start with ##i ##d, seen 3 times.
    """
    if score == "ratio":
        return both / (left * right)
    return both * math.log(both * total / (left * right))


def train_wordpiece(words: Mapping[str, int], size: int, score: str = "likelihood") -> list[str]:
    """Merge the pair of highest score `size` times, or until none is left. Return the new pieces.

    Pairs and symbols are counted again after each merge. For simplicity, the `total` that they are
    divided by, 79 above, never changes. Ties go as in BPE, and a # sorts before any letter.

    >>> train_wordpiece({"low": 5, "lower": 2, "newest": 6, "widest": 3}, 4)
    ['##st', 'lo', '##est', 'ne']
    """
    if score not in ("likelihood", "ratio"):
        raise ValueError(f'score must be "likelihood" or "ratio", not {score!r}')
    corpus = [(first_symbols(word, "##"), count) for word, count in words.items()]
    total = sum(len(word) * count for word, count in words.items())
    pieces: list[str] = []
    while len(pieces) < size and (pairs := count_pairs(corpus, "##")):
        counts: defaultdict[str, int] = defaultdict(int)
        for symbols, count in corpus:
            for symbol in symbols:
                counts[symbol] += count
        scores = {}
        for (left, right), both in pairs.items():
            scores[left, right] = pair_score(score, total, both, counts[left], counts[right])
        best = min(scores, key=lambda pair: (-scores[pair], pair))
        pieces.append(best[0] + best[1].removeprefix("##"))
        merge_everywhere(corpus, best, pieces[-1])
    return pieces


def first_symbols(word: str, prefix: str) -> list[str]:
    """Return the characters of `word`, with `prefix` on all but the first."""
    return [char if i == 0 else prefix + char for i, char in enumerate(word)]


def segment_wordpiece(word: str, pieces: Container[str]) -> list[str]:
    """Take the longest piece that matches, or else one character, and go on from its end.

    Only the word's first piece has no prefix. No choice is undone, so this misses hug + ##ster:

    >>> segment_wordpiece("hugster", {"hug", "hugs", "##ster"})
    ['hugs', '##t', '##e', '##r']
    """
    spelling = []
    start = 0
    while start < len(word):
        prefix = "##" if start > 0 else ""
        end = 1 if start == 0 and word.startswith("##") else len(word)  # an oddity: section 5
        while end > start + 1 and prefix + word[start:end] not in pieces:
            end -= 1
        spelling.append(prefix + word[start:end])
        start = end
    return spelling


# 4. Unigram ---------------------------------------------------------------------------------------
# The longest match can miss the best spelling. Unigram (Kudo 2018) weighs them all. It gives each
# piece a probability, which does not depend on the piece's neighbours. Hence the name: a unigram is
# one token taken alone, as a bigram is two. A spelling's probability is then a product, with one
# factor for each token. Products get too small for floats, so we add logs instead. In this section
# a *score* is the log of a probability. It is at most 0, and higher is better.
#
# Suppose for now that the scores are given. Draw the positions in a word as points, and each piece
# that fits as an *edge* from its start to its end. In this *lattice* for west, a spelling is a path
# from point 0 to point 4:
#
#     ┌────────── we (-4) ──────────┐
#     0 ── w (-3) ── 1 ── e (-2) ── 2 ── s (-3) ── 3 ── t (-3) ── 4
#                    └───────────────── est (-5) ─────────────────┘
#
# A long word has too many paths to list. But the best path to a point is the best path to some
# earlier point, and one more edge. So Viterbi's algorithm settles the points from left to right:
#
#   point   the ways to it                                      best   its last edge
#   1       by w:  0 - 3 = -3                                   -3     w
#   2       by we: 0 - 4 = -4       by e: -3 - 2 = -5           -4     we
#   3       by s: -4 - 3 = -7                                   -7     s
#   4       by est: -3 - 5 = -8     by t: -7 - 3 = -10          -8     est
#
# Then it traces the last edges back: est leads from 4 to 1, and w from 1 to 0. The spelling is
# w + est. The longest match would have taken we + s + t, which scores -10.

Edge = tuple[int, int, float]  # start, end, score


def segment_unigram(word: str, scores: Mapping[str, float]) -> list[str]:
    """Return the spelling of highest score. On a tie at any point, the longer last edge wins.

    >>> segment_unigram("aaa", {"a": -1.0, "aa": -1.5})
    ['a', 'aa']
    """
    return best_path(word, find_edges(word, scores))


def find_edges(word: str, scores: Mapping[str, float]) -> list[Edge]:
    """List the edges, sorted by start and then by end. A character that is not in `scores` is
    *unknown*. It gets an edge all the same, so that every word has a path."""
    edges = []
    for start in range(len(word)):
        if word[start] not in scores:
            edges.append((start, start + 1, unknown_score(scores)))
        for end in range(start + 1, len(word) + 1):
            if word[start:end] in scores:
                edges.append((start, end, scores[word[start:end]]))
    return edges


def unknown_score(scores: Mapping[str, float]) -> float:
    """Return a score far below any piece's. The exact formula is not part of the lesson."""
    worst = min([-1.0, *scores.values()])
    return math.floor(7 * worst) - 10.0


def best_path(word: str, edges: Iterable[Edge]) -> list[str]:
    """Viterbi's algorithm. The edges are sorted by their start, so `best[start]` is final by the
    time that it is read."""
    best = [0.0] + [-math.inf] * len(word)  # the score of the best path to each point
    came_from = [0] * (len(word) + 1)  # the start of that path's last edge
    for start, end, score in edges:
        if best[start] + score > best[end]:
            best[end] = best[start] + score
            came_from[end] = start
    return trace_back(word, came_from)


def trace_back(word: str, came_from: list[int]) -> list[str]:
    pieces = []
    end = len(word)
    while end > 0:
        pieces.append(word[came_from[end] : end])
        end = came_from[end]
    return pieces[::-1]


# Training looks for the pieces and the probabilities that give the corpus the highest likelihood.
# Take the probabilities first, and suppose that the pieces are given.
#
# The probabilities would be easy if we knew how each word is spelled: count the pieces. And the
# spellings would be easy if we knew the probabilities. Expectation-maximization (EM) goes round
# this circle. No step of it lowers the likelihood, though we leave out the proof (Dempster, Laird
# and Rubin 1977). Let the corpus be "ab", and let a, b and ab each have the probability 1/3.
#
# The word has two spellings: ab with the probability 1/3, and a + b with 1/3 * 1/3 = 1/9. Its own
# probability is their sum, 1/3 + 1/9 = 4/9.
#
#   Expect:   of that 4/9, the spelling ab has a share of 3/4, and a + b has 1/4. So the
#             *expected counts* are 3/4 for ab, 1/4 for a and 1/4 for b, which makes 5/4.
#   Maximize: divide each count by 5/4. The new probabilities are 0.6, 0.2 and 0.2.
#
# The word's probability has risen from 4/9 to 0.6 + 0.2 * 0.2 = 0.64.

LEAST_PROBABILITY = 1e-15  # EM drives an unused piece towards 0, yet it may be needed again


def expect(words: Mapping[str, int], scores: Mapping[str, float]) -> dict[str, float]:
    """Return the expected counts without listing the spellings, by the forward-backward algorithm.

    Walk the lattice as Viterbi does, but add up the ways to a point instead of taking the best.
    That gives `forward[i]`, the probability of the text before point i. The same walk from right to
    left gives `backward[i]`, the probability of the text after point i.

    Say that an edge has the probability p. Then all paths through it together have the probability
    forward[start] * p * backward[end]. In "ab" above, take the edge "a". No text comes before it,
    and "b" comes after it, which makes 1 * 1/3 * 1/3 = 1/9. So the edge's share of the word is 1/9
    divided by 4/9, or 1/4, as before.
    """
    counts = dict.fromkeys(scores, 0.0)
    for word, count in sorted(words.items()):
        edges = find_edges(word, scores)
        forward = [0.0] + [-math.inf] * len(word)  # these are log(1) and log(0)
        for start, end, score in edges:
            forward[end] = log_add(forward[end], forward[start] + score)
        backward = [-math.inf] * len(word) + [0.0]
        for start, end, score in reversed(edges):
            backward[start] = log_add(backward[start], score + backward[end])
        for start, end, score in edges:
            share = math.exp(forward[start] + score + backward[end] - forward[-1])
            counts[word[start:end]] += count * share
    return counts


def log_add(a: float, b: float) -> float:
    """Add two probabilities that are held as logs: log(exp(a) + exp(b)), without underflow."""
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))


def maximize(counts: Mapping[str, float]) -> dict[str, float]:
    """Return the scores that make these counts most probable: the logs of their shares."""
    total = math.fsum(counts.values())
    return {piece: math.log(max(n / total, LEAST_PROBABILITY)) for piece, n in counts.items()}


# Now the pieces. Start with the characters and too many longer pieces, the *seeds*, and then
# *prune* those that the corpus would miss least. Characters stay, so every word keeps a spelling.
#
# The corpus misses a piece more if it is used often, and if it has no good replacement. Say that of
# 100 tokens, 20 are low, 5 are lo and 10 are w. Without low, those 20 take its next best spelling,
# lo + w. Then there are 120 tokens, of which 25 are lo and 30 are w:
#
#   with low, a use has the probability      20/100            = 0.2
#   without it, a use has the probability    25/120 * 30/120   = 0.0521
#
# So each of the 20 uses becomes 3.84 times less probable, which costs 20 * log(3.84). We only want
# to put the pieces in order, and dividing every cost by 100 keeps that order. So the probability
# 20/100 can stand in for the count 20, which the code does not have. That gives the *loss* of
# pruning low: 20/100 * log(3.84) = 0.27. The pieces of least loss are pruned first.

LONGEST_SEED = 16  # longer pieces are seldom used again
SEEDS_PER_PIECE = 5  # enough to leave pruning a choice, and each costs time
KEPT_SHARE = 3 / 4  # prune in steps, because a piece's loss depends on which others are left
DECIMALS = 12  # scores are rounded to these places, which hides most float noise and suits JSON


def train_unigram(words: Mapping[str, int], size: int) -> dict[str, float]:
    """Return the scores of the characters and of up to `size` longer pieces, in `id_order`.

    1. Find SEEDS_PER_PIECE * size seeds. As a rough start, count how often each seed and each
       character occurs in the corpus, and `maximize` on those counts.
    2. Do one step of EM.
    3. If at most `size` longer pieces are left, stop. Otherwise prune some, and go back to 2.
       Pruning does not change the scores of the pieces that remain.

    >>> list(train_unigram({"low": 5, "lower": 2, "newest": 6, "widest": 3}, 3))[-3:]
    ['low', 'newest', 'est']
    """
    seeds = find_seeds(words, SEEDS_PER_PIECE * size)
    unrounded = maximize(count_substrings(words, 1) | seeds)
    while True:
        unrounded = maximize(expect(words, unrounded))
        scores = {piece: round(score, DECIMALS) for piece, score in unrounded.items()}
        pruned = pieces_to_prune(scores, size)
        if not pruned:
            return id_order(scores)
        for piece in pruned:
            del unrounded[piece]


def find_seeds(words: Mapping[str, int], limit: int) -> dict[str, int]:
    """Return the `limit` best substrings of 2 to LONGEST_SEED characters, with their counts.

    A good seed covers much text: its count times its length. But a substring that occurs only once
    is no pattern, however long it is. So only the repeats are counted: (count - 1) * length. In the
    toy corpus, newest leads with 5 * 6 = 30, and est has 8 * 3 = 24. A tie goes to the shorter
    seed, and then to the one that sorts first.
    """
    ranked = []
    for length in range(2, LONGEST_SEED + 1):
        for piece, count in count_substrings(words, length).items():
            if not is_reserved(piece):  # as in `count_pairs`, this waits for section 5
                ranked.append((-(count - 1) * length, length, piece, count))
    return {piece: count for _, _, piece, count in sorted(ranked)[:limit]}


def count_substrings(words: Mapping[str, int], length: int) -> dict[str, int]:
    """Count each substring as often as its word occurs. Overlaps count, as in `count_pairs`."""
    counts: defaultdict[str, int] = defaultdict(int)
    for word, count in words.items():
        for start in range(len(word) - length + 1):
            counts[word[start : start + length]] += count
    return counts


def pieces_to_prune(scores: Mapping[str, float], size: int) -> list[str]:
    """Return the longer pieces of least `loss`: a quarter of them, rounded up, but never so many
    that fewer than `size` are left. On a tie, the piece that sorts last is dropped first.
    """
    longer = [piece for piece in scores if len(piece) > 1]
    longer.sort(key=lambda piece: (-loss(piece, scores), piece))
    return longer[max(size, math.floor(KEPT_SHARE * len(longer))) :]


def loss(piece: str, scores: Mapping[str, float]) -> float:
    """Return the loss of pruning `piece`, as we found it for low above, but from probabilities.

    The pieces of its next best spelling are its *heirs*, such as lo and w. Call the piece's
    probability p, and an heir's new probability q. For lo, q was 25/120, or (5 + 20) / 120. Divide
    5, 20 and 120 each by 100, to have probabilities, and that is (0.05 + 0.2) / 1.2.
    """
    shorter = [edge for edge in find_edges(piece, scores) if edge[:2] != (0, len(piece))]
    heirs = best_path(piece, shorter)
    p = math.exp(scores[piece])
    growth = 1 + (len(heirs) - 1) * p  # the tokens grow by this: 1.2, as 100 became 120
    q = [(math.exp(scores[heir]) + p) / growth for heir in heirs]
    return p * (math.log(p) - math.fsum(map(math.log, q)))


def id_order(scores: Mapping[str, float]) -> dict[str, float]:
    """Put the characters first, sorted, then the longer pieces by falling score, then by text."""
    characters = sorted(piece for piece in scores if len(piece) == 1)
    longer = sorted((-scores[piece], piece) for piece in scores if len(piece) > 1)
    return {piece: scores[piece] for piece in characters + [piece for _, piece in longer]}


def sample_unigram(word: str, scores: Mapping[str, float], alpha: float, rng: Random) -> list[str]:
    """Spell `word` at random, for the same reason as `sample_bpe`.

    Each spelling has a *weight*: its probability to the power alpha. Twice the weight means that it
    is drawn twice as often. At alpha 0 all weights are equal. A higher alpha favours the best.
    """
    return random_path(word, find_edges(word, scores), scores, alpha, rng)


def random_path(
    word: str, edges: Iterable[Edge], known: Container[str], alpha: float, rng: Random
) -> list[str]:
    """Add up the paths as `forward` does in `expect`, and let chance pick each point's last edge.

    Say that three edges reach a point, and that their paths weigh 3, 1 and 4. We keep the first for
    now. We switch to the second with the probability 1/4, its share of the weight so far. Then we
    switch to the third with the probability 4/8. So their chances end as 3/8, 1/8 and 4/8.
    Tracing back starts with the last edge, which was picked by the weight of all the paths that end
    in it. The edge before it was picked likewise, and so on. So whole spellings get the right odds.
    """
    total = [0.0] + [-math.inf] * len(word)  # the log of the weight of all paths to each point
    came_from = [0] * (len(word) + 1)
    for start, end, score in edges:
        weight = alpha * score
        if word[start:end] not in known:  # an unknown character is a last resort, even at alpha 0
            weight -= 10_000
        total[end] = log_add(total[end], total[start] + weight)
        if rng.random() < math.exp(total[start] + weight - total[end]):
            came_from[end] = start
    return trace_back(word, came_from)


# 5. Ids and byte fallback -------------------------------------------------------------------------
# No corpus has every character. Writing <unk>, "unknown", for a new one would lose it. But UTF-8,
# the usual way to store text, writes every character as one to four bytes. So *byte fallback* adds
# a piece for each of the 256 bytes, and writes a new character with those: é is <0xC3> <0xA9>.
#
# Other tools expect an <unk>, so we give it the id 0, though we never use it. The bytes have 1 to
# 256. Then comes the *alphabet*: the corpus's characters, sorted. For WordPiece, w and ##w are two
# entries. Last come the learned pieces, in order. Real vocabularies add *special tokens*, which
# are signals to the language model, such as <s> for "a text starts".
#
# GPT-2 has another way, called *byte level*: BPE starts from a word's bytes, not its characters.
# The alphabet is then just 256 symbols, none is ever unknown, and merges can join the bytes of any
# script. It shows each byte as a printable character, which is why its " é" reads "ĠÃ©".

BYTE_PIECES = [f"<0x{byte:02X}>" for byte in range(256)]


def build_vocab(pieces: Iterable[str]) -> dict[str, int]:
    """Give ids to <unk>, the bytes, and `pieces`: the alphabet and then the learned ones."""
    distinct = dict.fromkeys(["<unk>", *BYTE_PIECES, *pieces])
    return {piece: id for id, piece in enumerate(distinct)}


def encode_text(
    text: str, segment: Callable[[str], list[str]], vocab: Mapping[str, int], prefix: str = ""
) -> list[int]:
    """Return the ids of `text`. `segment` spells each word, and `prefix` is "##" for WordPiece.
    A piece that has no id falls back to its bytes, without the prefix.

    >>> encode_text("abé", lambda word: ["ab", "é"], build_vocab(["a", "b", "ab"]))
    [259, 196, 170]
    """
    ids = []
    for word in split_words(text):
        for piece in segment(word):
            if piece in vocab:
                ids.append(vocab[piece])
            else:
                ids += [vocab[BYTE_PIECES[byte]] for byte in piece.removeprefix(prefix).encode()]
    return ids


def decode_ids(ids: Iterable[int], vocab: Mapping[str, int], prefix: str = "") -> str:
    """Return the text: join the pieces' bytes, each without its prefix, and read them as UTF-8."""
    data = {id: piece.removeprefix(prefix).encode() for piece, id in vocab.items()}
    for byte, piece in enumerate(BYTE_PIECES):
        data[vocab[piece]] = bytes([byte])
    return b"".join(data[id] for id in ids).decode(errors="replace")


# One danger is left. A corpus can hold the very text "<0x41>", and a piece learned from it would
# decode as the byte 0x41, which is A. So pieces that could be misread are never learned.

BYTE_NAME = "<0x[0-9A-Fa-f+][0-9A-Fa-f]>"


def is_reserved(piece: str, names: Container[str] = ("<unk>",)) -> bool:
    """Is this piece one of `names`, or does it hold what looks like a byte piece?"""
    return piece in names or re.search(BYTE_NAME, piece) is not None


def may_merge(left: str, right: str, prefix: str, names: Container[str] = ("<unk>",)) -> bool:
    """Forbid a merge whose result would be misread, such as a reserved piece.

    WordPiece has one more case. A word can start with two real hash signs. If they were joined,
    decoding would take them for the prefix, and drop them. So they are never merged, and
    `segment_wordpiece` keeps them apart too.
    """
    piece = left + right.removeprefix(prefix)
    return not is_reserved(piece, names) and piece.startswith(prefix) == left.startswith(prefix)


# 6. The demo --------------------------------------------------------------------------------------

TOY = {"low": 5, "lower": 2, "newest": 6, "widest": 3}
THIS_FILE = Path(globals().get("__file__", ""))
Trained = tuple[Callable[[str], list[str]], dict[str, int], str]  # segment, vocab, prefix


def train_all(words: Mapping[str, int], size: int) -> dict[str, Trained]:
    merges = train_bpe(words, size)
    return put_together(words, merges, train_wordpiece(words, size), train_unigram(words, size))


def put_together(
    words: Iterable[str], merges: list[Pair], learned: list[str], scores: dict[str, float]
) -> dict[str, Trained]:
    """Turn what the three trainers return into what `encode_text` takes."""
    ranks = {pair: rank for rank, pair in enumerate(merges)}
    bpe = sorted(set("".join(words))) + [left + right for left, right in merges]
    pieces = sorted({symbol for word in words for symbol in first_symbols(word, "##")}) + learned
    return {
        "BPE": (lambda word: segment_bpe(word, ranks), build_vocab(bpe), ""),
        "WordPiece": (lambda word: segment_wordpiece(word, pieces), build_vocab(pieces), "##"),
        "Unigram": (lambda word: segment_unigram(word, scores), build_vocab(scores), ""),
    }


def demo_toy() -> None:
    print("1. Text is cut into words. A space goes with the word after it.\n")
    print(*split_words('Don\'t pay $3,500, "she" said.'), sep="|")

    print(f"\n2. Each algorithm learns 3 pieces from {TOY}.")
    print("Unigram gives probabilities too, also to letters. Those near 0 are not shown.\n")
    print("BPE       ", ", ".join(f"{left} + {right}" for left, right in train_bpe(TOY, 3)))
    print("WordPiece ", ", ".join(train_wordpiece(TOY, 3)))
    shares = {piece: math.exp(score) for piece, score in train_unigram(TOY, 3).items()}
    print("Unigram   ", ", ".join(f"{piece} {p:.3f}" for piece, p in shares.items() if p > 0.001))

    print("\n3. With those pieces they spell a known word, a new word, and a new letter.\n")
    print(f"{'':11}{'pieces':22}{'ids':23}decoded")
    trained = train_all(TOY, 3)
    for word in "newest", "lowest", "née":
        for name, (segment, vocab, prefix) in trained.items():
            ids = encode_text(word, segment, vocab, prefix)
            pieces = " ".join(list(vocab)[id] for id in ids)
            print(f"{name:11}{pieces:22}{ids!s:23}{decode_ids(ids, vocab, prefix)}")


def first_words(path: Path) -> list[str]:
    """Return the words at the start of a file, or raise an error that says why they will not do."""
    with path.open(encoding="utf-8-sig") as file:
        text = file.read(23_000)
    words = []
    for word in split_words(text):  # long words are slow, so they are cut into short ones
        words += [word[start : start + 20] for start in range(0, len(word), 20)]
    # Thai and Chinese put no spaces between words, but 1,000 of theirs take at least 3,000 bytes.
    if len(words) < 1000 and len(text.encode()) < 3000:
        raise ValueError(f"it must have 1,000 words or more, not {len(words)}")
    return words


def demo_words() -> tuple[str, list[str]]:
    """Return a text's name and its first words: of corpus.txt, or else of this file, or none."""
    try:
        return "corpus.txt", first_words(THIS_FILE.parent / "corpus.txt")
    except OSError as error:
        print(f"Passing over {error.filename}: {error.strerror}.")
    except UnicodeError:
        print("Passing over corpus.txt: it is not UTF-8 text.")
    except ValueError as error:
        print(f"Passing over corpus.txt: {error}.")
    with suppress(OSError, ValueError):  # this file may be compiled, zipped or piped
        return "this file", first_words(THIS_FILE)
    return "", []


def demo_corpus() -> None:
    print()
    source, words = demo_words()
    if not words:
        print("Steps 4 to 6 need text. Save this file in a folder, beside a corpus.txt.")
        return
    held_back = min(400, len(words) // 2)
    counts = Counter(words[:-held_back])
    passage = words[-held_back:]
    print(f"4. Each learns up to 100 pieces from the start of {source}, and spells a new passage.")
    print("Fewer tokens cost a model less. Which of the three needs fewest depends on the text.")
    print("Each character that was seen has an id too. WordPiece may give it two, as a and ##a.\n")
    merges = train_bpe(counts, 100)
    scores = train_unigram(counts, 100)
    trained = put_together(counts, merges, train_wordpiece(counts, 100), scores)
    print(f"{'':11}vocabulary   the passage, of {sum(map(len, passage))} characters")
    for name, (segment, vocab, prefix) in trained.items():
        ids = [id for word in passage for id in encode_text(word, segment, vocab, prefix)]
        print(f"{name:11}{len(vocab):6} ids{len(ids):7} tokens")

    lettered = [word for word in counts if kind_of(word[-1]) in "LM"] or list(counts)
    rare = min(lettered, key=lambda word: (abs(len(word) - 8), counts[word]))  # and fairly long
    common = max(lettered, key=lambda word: counts[word] * len(word))
    demo_samples(rare, merges, scores)
    demo_languages(common, trained["BPE"])


def demo_samples(word: str, merges: list[Pair], scores: dict[str, float]) -> None:
    print(f"\n5. Two of those spell {word!r} at random, 100 times each.\n")
    rng = Random(0)
    ranks = {pair: rank for rank, pair in enumerate(merges)}
    dropped = Counter("|".join(sample_bpe(word, ranks, 0.1, rng)) for _ in range(100))
    drawn = Counter("|".join(sample_unigram(word, scores, 0.5, rng)) for _ in range(100))
    print(f"{'':20}times  commonest spellings")
    for name, samples in ("BPE, dropout 0.1", dropped), ("Unigram, alpha 0.5", drawn):
        for spelling, count in samples.most_common(3):
            print(f"{name:20}{count:5}  {spelling!r}")


def demo_languages(word: str, bpe: Trained) -> None:
    print("\n6. That BPE spells a word from its corpus, and then water in four languages.")
    print("Only letters that it has seen together get long pieces. A new letter goes as bytes.\n")
    segment, vocab, _ = bpe
    print("text       characters  tokens  pieces")
    for text in word, "water", "Wasser", "вода", "νερό":
        pieces = [list(vocab)[id] for id in encode_text(text, segment, vocab)]
        print(f"{text!r:11}{len(text):10}{len(pieces):8}  {'|'.join(pieces)}")


if __name__ == "__main__" and not sys.argv[1:]:  # arguments are for Part III
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every console has these letters
    with suppress(BrokenPipeError):
        demo_toy()
        demo_corpus()

# An exercise --------------------------------------------------------------------------------------
# Here is a new corpus of 40 characters. Each question takes about five minutes on paper.
#
#   words = {"pat": 4, "papa": 2, "tap": 2, "oh": 5, "a": 4}
#
# BPE. What are the first four merges? How do they spell the new word tapat?
#
# WordPiece. Which pair is merged first, and why is it not BPE's first? You need no calculator,
# because every gain is a power of 2, and log(4) is 2 * log(2).
#
# Unigram. Draw the lattice for papat, with the scores below. Which spelling is best?
#
#   scores = {"a": -2, "p": -3, "t": -4, "ap": -2, "pa": -4, "pat": -5, "papa": -6}
#
# To check your answers, import this file's functions, define `words` and `scores`, and run:
#
#   merges = train_bpe(words, 4)
#   print(merges, segment_bpe("tapat", {pair: rank for rank, pair in enumerate(merges)}))
#   print(train_wordpiece(words, 1))
#   print(segment_unigram("papat", scores))

# Notes for porters --------------------------------------------------------------------------------
# A learner can stop here. These are the details that only exact agreement needs.
#
# Input. It is not checked. An empty word has no pieces, and an empty corpus teaches none. A word or
# a given piece may be of any length, and a given score may be above 0. A character is a code point,
# and strings sort by code point. L, M and N are Unicode's general categories, as the running Python
# has them. U+200C and U+200D count as M, but U+200B is P. Whitespace is category Z, U+0009 to
# U+000D, and U+0085, but not U+001C to U+001F.
#
# Training. No threshold applies: a pair or a seed may have been seen once, and may score 0 or less.
# Reserved seeds go before the limit is applied. A BYTE_NAME is all that Hugging Face decodes as a
# byte, even <0x+A>. <unk> is reserved, but ##<unk> is not. Merging cannot make a piece twice.
# In WordPiece, no first piece starts with ##. If a word does, its first piece is a lone #.
# With k heirs, q is (the heir's probability + p) / (1 + (k - 1) * p), and the loss is
# p * log(p / the product of the q's). It can be below 0. An heir that stands twice in a spelling
# gains p only once, but has two q's.
#
# Draws. A draw is `rng.random()`. A step of dropout draws for each place in turn, skips it if the
# draw is below `dropout`, and stops drawing at the first that it keeps. In `random_path` each edge
# takes one draw, in order, even if it has no rival, and is picked if that is below its chance.
# `encode_text` spells each use of a word anew, so two uses can get two samples.
#
# Unknown characters. One gets its edge even if a longer piece covers it. It scores
# floor(7 * worst) - 10, where worst is the least of -1 and all the scores. That is 10 below Part
# II's byte pieces, which score less than any six known characters so that the text "<0x41>" is
# spelled out. In a sample, its weight's log is alpha * score - 10,000.
#
# Floats. To keep ties exact, divide once: WordPiece's gain is (both * total) / (left * right), and
# its ratio is both / (left * right). `expect` takes the words in sorted order, and for `backward`
# the edges in reverse. `maximize` takes log(max(count / total, LEAST_PROBABILITY)), and does not
# scale the others down to make room. Its total is an exact sum, by `math.fsum`, as is the sum of
# the log q that `loss` takes from log p. A plain sum can change what is learned. Pruning and the
# result use the rounded scores, and EM goes on from the unrounded. A loss is never rounded.
#
# Another maths library, formula or order of sums may round otherwise, and so turn a near-tie. The
# test file's vectors hold none, but elsewhere a port may learn other pieces or another order. It
# must still give the same ids from the same vocabulary. So share one, and do not train it again.
#
# Ids. WordPiece's alphabet has only the forms that occur, so it may have ##w and lack w.
# A repeated piece gets no new id. Only the 256 BYTE_PIECES decode as bytes; <unk> and <0x4a> are
# their own text. A leading U+FEFF is kept. A cut-off character becomes one U+FFFD, and so does
# each other bad byte, as the WHATWG Encoding Standard requires. GPT-2 shows the bytes 0x21-0x7E,
# 0xA1-0xAC and 0xAE-0xFF as their Latin-1 characters, and the other 68, in order, as U+0100 and up.
#
# Other libraries. subword-nmt is the code of BPE's paper, SentencePiece that of Unigram's, and
# Hugging Face's `tokenizers` runs most published models. They and GPT-2 cut words in other ways.
# - BPE. subword-nmt drops spaces, and ends each word with </w>. A tie goes to the greatest pair
#   there, and to the oldest symbols in Hugging Face. Our dropout is that of its paper's code.
#   Hugging Face also draws for pairs that a merge broke up, and subword-nmt merges all the kept
#   places of the best pair in one step.
# - WordPiece. Hugging Face's trainer runs BPE. TensorFlow Text's guide describes how BERT's worked.
#   Where no piece matches, BERT makes the whole word [UNK]. Its first piece may start with ##.
# - Unigram. LONGEST_SEED and KEPT_SHARE are SentencePiece's defaults. It and Hugging Face discount
#   rare pieces in EM. Both score an unknown character 10 below the lowest piece (for Hugging Face,
#   byte pieces included) with no further penalty, so near alpha 0 SentencePiece samples it freely.
#
# Lifting a section out. Take the imports, and with section 2, 3 or 4 `BYTE_NAME` and `is_reserved`.
# Section 2 also needs `may_merge`.
# Section 3 also needs `may_merge`, `Pair`, `Corpus`, `count_pairs` and `merge_everywhere`.


# Part II. The library =============================================================================
# What people call comes first: 7 Tokenizer, 8 training, 9 models, 10 split rules, 11 files.
#
# A Tokenizer holds a *pipeline* (12). `encode` passes text through its stages, which normalize (13)
# and split it, keeping track of spans (14). Each word is looked up in a cache (15). Only a new one
# goes on to the model for its pieces, and to the vocabulary for their ids. `decode` goes back (16).
#
# `train` learns a model (21) and writes a *description* of the whole tokenizer (17). `load` reads a
# description, or makes one from another format (18). Both then build a pipeline from it (19, 20),
# as `extend` does (22). All of these rest on the checks (23) and the patterns (24).
#
# With default options the library gives the merges, pieces, ids and seeded samples of Part I, but:
# - its EM multiplies where Part I adds logs, so a Unigram score can differ in its twelfth decimal.
#   Rarely that turns a near-tie, and so changes which pieces are learned, or their order;
# - no piece is learned that would pass 1,000 characters;
# - a counted line, such as the key "a cat", is split into words: see `count_words`;
# - a dropout of 0 takes no draws;
# - Unigram.segment returns a run of unknown characters as one piece, which changes no id.
#
# For speed, the library repeats some of Part I's rules. So an edit to `WORD`, or to the rule for
# ties between merges, has no effect on `train`, while one to `pair_score`, `loss` or Unigram's
# constants has. To experiment with a rule, call Part I's own functions, such as `train_bpe`.

# ruff: noqa: E402, F811 (each Part has its own imports)
import binascii
import codecs
import hashlib
import heapq
import json
import operator
import os
import reprlib
import shutil
import struct
import warnings
from array import array
from collections import ChainMap, deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache, partial, reduce
from itertools import accumulate, chain, dropwhile, groupby, islice, repeat, starmap
from numbers import Integral, Real
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Final, Generic, NamedTuple, NoReturn, Self, TypeVar, Union

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable

__version__ = "2.7.0"
__all__ += ["Tokenizer", "Token", "TokenizerError", "train", "Step", "count_words", "balance"]
__all__ += ["BPE", "WordPiece", "Unigram", "pre_tokenize", "Split", "load", "save", "Measurement"]

_T = TypeVar("_T")
_Json = dict[str, Any]
_Span = tuple[int, int]
_Ids = Collection[int]
_Placed = tuple[int, int, int]  # an id, with its start and end
_Texts = str | Iterable[str] | Mapping[str, int]


# 7. Tokenizer -------------------------------------------------------------------------------------


class TokenizerError(ValueError):
    """A text, id, option or file that cannot be used. The message names the cause."""


class Token(NamedTuple):
    r"""A piece in use. Its *span* says where it came from: text[start:end] of the caller's string.

    The byte pieces of one character share its span. Text that is inserted, such as a leading ▁,
    has an empty span. Neither starts nor ends ever go back, except at a template's tokens, which
    have (0, 0) even after the text. Text that normalization deletes may lie in no span: uncased
    BERT's for "Jose\u0301" is (0, 4).
    """

    id: int
    piece: str
    start: int
    end: int


class Measurement(NamedTuple):
    """What a text costs, from `Tokenizer.measure`.

        tokens      the number of its tokens
        words       the number of its words, as whitespace separates them, whatever the split rule
        bytes       its length in UTF-8
        unknown     how many of the tokens are the unknown token
        fallback    how many of the tokens are byte pieces; at byte level there are none
        fertility   tokens divided by words, or 0 if there are no words

    Fertility compares tokenizers on one language, and lower is better. It misleads between
    languages: Chinese puts no spaces between its words, so a whole paragraph can count as one. To
    compare languages, measure translations of one text, and compare their `tokens`.

    A file that has no unknown token may leave out text that it cannot write. Such text costs no
    token and does not count as `unknown`, so Russian can look cheaper than English.
    """

    tokens: int
    words: int
    bytes: int
    unknown: int
    fallback: int
    fertility: float


class Tokenizer:
    """A model with all that surrounds it. It never changes; it pickles, and threads can share it.

    A *model* spells words: it is a BPE, a WordPiece or a Unigram. *Special tokens*, such as <s>,
    are signals to a language model, and a *template* puts them around each text. Encoding finds
    the special tokens (if allowed), normalizes and splits the text between them, has the model
    spell each word, looks up the pieces, and adds the template. `train` describes the options.

    >>> tok = Tokenizer(BPE([("l", "o")]), special_tokens=["<s>"], template="<s> $A")
    >>> [(token.id, token.piece) for token in tok.tokenize("low")]
    [(0, '<s>'), (260, 'lo'), (121, '<0x77>')]

    Ids run: `special_tokens`, the unknown token (unless it is one of them), the 256 byte pieces,
    and then `model.pieces`, less the reserved ones. Under `byte_level`, the 256 spelled bytes,
    sorted, replace the unknown token and the byte pieces. So another tokenizer's model gets new ids
    here; `extend` keeps them.

    Only the pieces, merges and scores of `model` are used, with its `end_of_word` and the pieces
    that `restrict` made rare. If it is of your own subclass, its `segment` is not called. If it
    came from a file, that file's options stay behind: its ties between merges, its ignore_merges,
    its limit on the length of a word, and its way with a word that starts with "##".

    A pickle is for another process of this version, and `save` is for keeps. Load a tokenizer once
    in each worker process: `pool.map(tok.encode, texts)` pickles it for every batch, which is slow.
    """

    def __init__(
        self,
        model: "_Model",
        *,
        split: "_Rules" = "words",
        normalize: str | Sequence[str] = (),
        special_tokens: Sequence[str] = (),
        template: str | None = None,
        byte_fallback: bool = True,
        byte_level: bool = False,
        unknown_token: str = "<unk>",
    ) -> None:
        _require(isinstance(model, _Model), "the model must be a BPE, a WordPiece or a Unigram")
        _require(isinstance(unknown_token, str), "unknown_token must be a str")
        _flags(byte_fallback=byte_fallback, byte_level=byte_level)
        options = _Options(
            splits=_splits(split),
            normalizers=_normalizers(normalize),
            specials=_special_tokens(special_tokens),
            template=template,
            unknown=unknown_token,
            byte_fallback=bool(byte_fallback and not byte_level),
            byte_level=bool(byte_level),
        )
        options.check(model)
        names = {*options.specials, unknown_token}
        model = model._without({piece for piece in model.pieces if is_reserved(piece, names)})
        self._pipeline = _build(options.describe(model, options.vocab(model)), model)

    @classmethod
    def _of(cls, pipeline: "_Pipeline") -> Self:
        """The other constructor, for a pipeline that is ready."""
        self = cls.__new__(cls)
        self._pipeline = pipeline
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {"_pipeline": self._pipeline}  # all else is a cache

    def __repr__(self) -> str:
        return f"<Tokenizer of {len(self._pipeline.vocabulary.pieces):,} ids>"

    @property
    def model(self) -> "_Model":
        """The BPE, WordPiece or Unigram. It takes a word as the stages leave it: Ġlow in GPT-2."""
        return self._pipeline.model

    @property
    def vocab(self) -> Mapping[str, int]:
        """A read-only mapping of every piece to its id. A file may skip ids, as cl100k_base does,
        so an embedding table needs max(tok.vocab.values()) + 1 rows."""
        return MappingProxyType(self._pipeline.vocabulary.ids)

    @property
    def special_tokens(self) -> Mapping[str, int]:
        """A read-only mapping of each special token to its id, in the order of `vocab`. These are
        the tokens that `skip_special_tokens` skips. The unknown token need not be one of them.

        >>> dict(Tokenizer(BPE([]), special_tokens=["<s>", "</s>"]).special_tokens)
        {'<s>': 0, '</s>': 1}
        """
        return MappingProxyType(self._pipeline.vocabulary.special_tokens)

    def encode(
        self,
        text: str,
        *,
        add_special_tokens: bool = True,
        allow_special: bool | Collection[str] = False,
        max_length: int | None = None,
        dropout: float = 0.0,
        alpha: float | None = None,
        rng: Random | None = None,
    ) -> list[int]:
        """Return the ids of `text`.

        `add_special_tokens` applies the template. `allow_special` lets the text spell special
        tokens: all of them (True or "all"), or those in a collection, such as `special_tokens` or
        a part of it. Otherwise "</s>" is four ordinary characters. `max_length` cuts the text's
        tokens from the end, even inside a character, and keeps the template's. `dropout` (BPE) and
        `alpha` (Unigram) spell each word at random, drawing from `rng`: see `sample_bpe` and
        `sample_unigram`. Our dropout is its paper's, and that of Hugging Face's `tokenizers` 0.23
        is milder: at 0.1, ours adds about twice as many tokens to GPT-2's English.

        A token that a file adds but does not call special, as Phi-3's "</s>", is always found.

        Text can also give a special token that stands for one character of the model's vocab (one
        byte, at byte level), as GigaChat's "[" does. Such a token may carry the model's prefix or
        suffix, as "##b", "###" and "b</w>" do. But text never gives one whose character byte
        fallback can write, nor a .model's control piece.
        """
        before, after, room = self._frame(add_special_tokens, max_length)
        encoder = self._encoder(dropout, alpha, rng)
        ids: list[int] = []
        for chunk in self._chunks(text, allow_special):
            ids += encoder.ids(chunk.text) if chunk.id is None else [chunk.id]
        if self._pipeline.vocabulary.refusal and _NO_ID in ids:
            # Go over the text again with spans, so that the error can name the caller's character.
            ids = [id for id, _, _ in self._placed(text, allow_special, encoder)]
        return [*before, *ids[:room], *after]

    def tokenize(
        self,
        text: str,
        *,
        add_special_tokens: bool = True,
        allow_special: bool | Collection[str] = False,
        max_length: int | None = None,
        dropout: float = 0.0,
        alpha: float | None = None,
        rng: Random | None = None,
    ) -> list[Token]:
        """Return the tokens whose ids `encode` returns, with their pieces and spans."""
        before, after, room = self._frame(add_special_tokens, max_length)
        encoder = self._encoder(dropout, alpha, rng)
        placed = self._placed(text, allow_special, encoder)
        if self._pipeline.trim_spans:
            placed = _trimmed(placed, text, self._pipeline.added_ids)
        pieces = self._pipeline.vocabulary.pieces
        tokens = _tokens(placed, pieces)
        opening = [Token(id, pieces[id], 0, 0) for id in before]
        closing = [Token(id, pieces[id], 0, 0) for id in after]
        return opening + tokens[:room] + closing

    def _frame(
        self, add_special_tokens: bool, max_length: int | None
    ) -> tuple[Sequence[int], Sequence[int], int | None]:
        """Return the ids that go before and after the text, and the room left between them."""
        _flags(add_special_tokens=add_special_tokens)
        before, after = self._pipeline.template if add_special_tokens else ((), ())
        if max_length is None:
            return before, after, None
        least = len(before) + len(after)
        max_length = _integer("max_length, which counts the template,", max_length, least)
        return before, after, max_length - least

    def _placed(
        self, text: str, allow_special: bool | Collection[str], encoder: "_Encoder"
    ) -> Iterable[_Placed]:
        """Return the text's ids with their spans, or raise an error if a character has no id."""
        placed = chain.from_iterable(map(encoder.placed, self._chunks(text, allow_special)))
        refusal = self._pipeline.vocabulary.refusal
        return _checked_ids(placed, text, refusal) if refusal else placed

    def _chunks(self, text: str, allow_special: bool | Collection[str]) -> "Iterable[_Chunk]":
        """Run the early stages. What they leave is for an `_Encoder`."""
        allowed = self._allowed_ids(allow_special)
        return _run(self._pipeline.early_stages, _as_chunk(_checked_text(text)), allowed)

    def _allowed_ids(self, allow_special: bool | Collection[str]) -> _Ids:
        special_ids = self._pipeline.vocabulary.special_ids
        if isinstance(allow_special, str):
            meaning = 'True, False, "all" or a collection of special tokens'
            _require(allow_special == "all", f"allow_special must be {meaning}")
            return special_ids
        if isinstance(allow_special, bool) or not isinstance(allow_special, Iterable):
            _flags(allow_special=allow_special)
            return special_ids if allow_special else ()
        ids = list(map(self._added_id, allow_special))
        if isinstance(allow_special, Mapping):
            values = list(allow_special.values())
            are_ints = set(map(type, values)) <= {int}  # False and True would pass for 0 and 1
            meaning = "special tokens to their ids: any other values would be lost"
            _require(are_ints and values == ids, f"a mapping for allow_special must map {meaning}")
        return set(ids)

    def _added_id(self, name: str) -> int:
        id = self._pipeline.vocabulary.ids.get(_checked_text(name))
        if id is None or id not in self._pipeline.added_ids:
            raise TokenizerError(f"allow_special names {_quoted(name)}, which is no special token")
        return id

    def _encoder(self, dropout: float, alpha: float | None, rng: Random | None) -> "_Encoder":
        model = self.model
        dropout = _number("dropout", dropout, 0, 1)
        if rng is not None or dropout or alpha is not None:
            rng = _generator(rng)
        _require(isinstance(model, BPE) or not dropout, "dropout applies only to BPE")
        _require(isinstance(model, Unigram) or alpha is None, "alpha applies only to Unigram")
        if isinstance(model, BPE) and dropout:
            sample = partial(model.segment, dropout=dropout, rng=rng)
        elif isinstance(model, Unigram) and alpha is not None:
            sample = partial(model.segment, alpha=_checked_alpha(alpha), rng=rng)
        else:
            return self._cached_encoder
        return _Encoder(self._pipeline, self._pipeline.late_stages, sample)

    @cached_property
    def _cached_encoder(self) -> "_Encoder":
        pipeline = self._pipeline
        seams = pipeline.model._seams if isinstance(pipeline.model, BPE) else None
        if seams is None:
            return _Encoder(pipeline, pipeline.late_stages)
        return _Encoder(pipeline, [*pipeline.late_stages, _Cut(seams, pipeline.vocabulary)])

    def decode(self, ids: Iterable[int], *, skip_special_tokens: bool = False) -> str:
        """Return the text of `ids`, as `decode_ids` does.

        If the split rule drops whitespace, a space stands for `end_of_word`, or goes before each
        WordPiece without "##", but not at either end of the text. A model that has neither cannot
        put whitespace back. An id that has no piece is an error, though Hugging Face skips it.
        """
        _flags(skip_special_tokens=skip_special_tokens)
        pieces = self._pipeline.vocabulary.pieces_of(list(_id_iterator(ids)), skip_special_tokens)
        return "".join(self._pipeline.decoder.read([pieces]))

    def decode_stream(
        self, ids: Iterable[int], *, skip_special_tokens: bool = False
    ) -> Iterator[str]:
        """Yield the text of `decode` as the ids arrive, holding back only what may yet change.
        To continue a prompt, stream its ids first, or Llama loses the space after it.

        >>> tok = Tokenizer(BPE([]))
        >>> list(tok.decode_stream(tok.encode("né")))
        ['n', 'é']
        """
        _flags(skip_special_tokens=skip_special_tokens)
        vocabulary = self._pipeline.vocabulary
        batches = (vocabulary.pieces_of([id], skip_special_tokens) for id in _id_iterator(ids))
        return filter(None, self._pipeline.decoder.read(batches))

    def measure(self, corpus: _Texts) -> Measurement:
        """Count what `corpus` costs, without the template. A string is text, and never a file's
        name. A mapping is words or lines with their counts: see `count_words`."""
        vocabulary = self._pipeline.vocabulary
        usage, words, size = self._usage(corpus)
        tokens = usage.total()
        unknown = 0 if vocabulary.unknown is None else usage[vocabulary.unknown]
        fallback = sum(usage[id] for id in vocabulary.byte_ids.values())
        return Measurement(tokens, words, size, unknown, fallback, tokens / words if words else 0.0)

    def _usage(self, corpus: _Texts) -> tuple[Counter[int], int, int]:
        """Count each id in `corpus`, its whitespace-separated words, and its bytes."""
        usage: Counter[int] = Counter()
        words = size = 0
        reader = self._reader(corpus)
        for text, count in _counted_texts(corpus):
            ids = reader.encode(text, add_special_tokens=False)
            usage.update(ids if count == 1 else {id: n * count for id, n in Counter(ids).items()})
            words += count * len(text.split())
            size += count * len(text.encode())
        return usage, words, size

    def _reader(self, corpus: _Texts) -> "Tokenizer":
        """Return the tokenizer that is to read the strings of `corpus`."""
        return self._of(_DropLead.added_to(self._pipeline)) if _has_spaced_words(corpus) else self

    def restrict(self, corpus: _Texts, min_frequency: int) -> "Tokenizer":
        """Return a BPE tokenizer with the same ids that avoids the pieces rare in `corpus`.

        This is subword-nmt's vocabulary threshold, for one BPE shared by two languages. A merged
        piece is rare if encoding `corpus` uses it fewer than `min_frequency` times. After merging,
        a rare piece is replaced by the two halves of the first merge that makes it, recursively.
        `corpus` is read as in `measure`.

        The command's --joiner prints the line's own text, cut into symbols. So for translation,
        train with split="whitespace", an `end_of_word` and no normalization. Only then does each
        symbol stand for one piece, so that the threshold holds for the symbols too. A symbol is
        still several pieces if it holds a no-break space, a tab, or a letter not seen in training.

        With the prefix ##, the Markdown heading ### can merge into the piece ###, which also stands
        for one # inside a word. With the suffix </w>, the text "x</w>" can merge into the piece
        that also ends "box". Such a piece stays whole, since no split is right for both. So does
        "x</w>y", if its left half would be "x</w>" and so seem to end a word.

        >>> tok = Tokenizer(BPE([("l", "o"), ("lo", "w")])).restrict(["lo", "lo", "low"], 2)
        >>> [token.piece for token in tok.tokenize("low")]
        ['lo', 'w']
        """
        model = self.model
        if not isinstance(model, BPE):
            raise TokenizerError("restrict applies only to BPE")
        min_frequency = _integer("min_frequency", min_frequency, 1)
        usage, _, _ = self._usage(corpus)
        _require(usage, "the corpus is empty")
        merged = set(map(model._affixes.join, model.merges))
        rare = [piece for piece in merged if usage[self.vocab[piece]] < min_frequency]
        restricted = model._avoiding(rare)
        file = self._pipeline.describe()
        file["model"] = _with_our_keys(file["model"], rare=sorted(restricted._rare))
        return self._of(replace(self._pipeline, model=restricted, describe=file.copy))

    def extend(
        self,
        corpus: _Texts | None = None,
        *,
        new_pieces: int = 0,
        special_tokens: Sequence[str] = (),
    ) -> "Tokenizer":
        """Return a larger tokenizer in which every old id keeps its piece.

        New ids follow the highest old one: those `special_tokens` that are new, and then, for BPE,
        up to `new_pieces` pieces learned from `corpus`. An old piece that no merge makes or uses,
        such as BERT's [unused3], can become special too, and keeps its id. Each of `special_tokens`
        must have two characters or more, and must not carry the model's prefix or suffix.

        Learning is continued training (Purason et al. 2025): the corpus is spelled by this
        tokenizer, and merging goes on from there, so each new piece can be reached. A character
        that the vocabulary lacks comes first if it would be unknown. If it is written as bytes, it
        competes with the merges by the tokens that it saves. One byte saves none, so such a
        character is added only for a merge, and a control character such as LF never. If a
        vocabulary with ▁ for spaces keeps the digits 0-9 and ０-９ alone, as Llama's does, it goes
        on doing so.

        New pieces apply to all text, so old text can get new ids too. No merge crosses a cut of the
        split rule, which is why GPT-2 soon runs out of Kannada pieces. A file without a rule is cut
        as its merges suggest: Llama's at spaces and around letters. `keep_marks` is not applied.
        Every new merge makes a new piece. So an old piece that no merge reaches stays out of reach,
        and ▁his can go on being spelled ▁ + his. Pieces that `restrict` made rare stay rare.

        `corpus` is normalized and split. It is text, or a mapping of words or lines to their
        counts: see `count_words`.

        >>> tok = Tokenizer(BPE([("l", "o")])).extend("low", new_pieces=2, special_tokens=["<s>"])
        >>> list(tok.vocab.items())[-4:]
        [('lo', 259), ('<s>', 260), ('w', 261), ('low', 262)]
        """
        new_pieces = _integer("new_pieces", new_pieces, 0)
        _require(bool(new_pieces) == (corpus is not None), "corpus and new_pieces go together")
        _require(isinstance(self.model, BPE) or not new_pieces, "new_pieces applies only to BPE")
        specials = _special_tokens(special_tokens)
        tok = self._of(_with_specials(self._pipeline, specials)) if specials else self
        if corpus is None:
            return tok
        words = _model_words(tok._reader(corpus)._pipeline, corpus)
        pieces, merges = _learn_more(tok._pipeline, words, new_pieces)
        larger = self._of(_with_pieces(tok._pipeline, pieces, merges))
        rules = ". Digits and one-byte characters may be left out too: see help(Tokenizer.extend)"
        _warn_if_short(larger, len(tok.vocab) + new_pieces, words, rules)
        return larger


# 8. Training --------------------------------------------------------------------------------------


class Step(NamedTuple):
    """The progress of training: a merge, or a round of Unigram's pruning."""

    done: int
    total: int  # merging stops short of this if the corpus runs out of pairs
    pair: Pair | None
    score: float  # the pair's count or WordPiece score, or the corpus's log-likelihood


def train(
    corpus: _Texts,
    algorithm: str = "bpe",
    *,
    vocab_size: int | None = None,
    merges: int | None = None,
    split: "_Rules" = "words",
    normalize: str | Sequence[str] = (),
    byte_fallback: bool = True,
    coverage: float = 1.0,
    special_tokens: Sequence[str] = (),
    template: str | None = None,
    progress: Callable[[Step], object] | None = None,
    byte_level: bool = False,
    end_of_word: str | None = None,
    keep_marks: bool = False,
    score: str = "likelihood",
    unknown_token: str = "<unk>",
) -> Tokenizer:
    """Train a "bpe", "wordpiece" or "unigram" tokenizer of `vocab_size` ids in all.

    `corpus` is a string, which is text and never a file's name; an iterable of strings, which is
    read once; or a mapping of words or lines to their counts: see `count_words`. If the corpus is
    too small to fill the vocabulary, the result is smaller and there is a warning.

    Pass whole texts. No word crosses two strings, so from an open file, which is read as lines, a
    blank line or a line end with its indent is never learned. Source code then costs more tokens.

        merges          BPE and WordPiece: this many merges, in place of `vocab_size`
        split           how text is cut into words: see `pre_tokenize`
        normalize       any of "nfc", "nfd", "nfkc", "nfkd", "lowercase" and "strip_accents" (NFD,
                        then no nonspacing marks, which damages Indic text), in order
        byte_fallback   write a character outside the vocabulary as bytes, and not as unknown
        unknown_token   its spelling; if it is one of `special_tokens`, it has that id
        coverage        the share of the corpus's characters that the alphabet must cover
        special_tokens  strings of two characters or more that get the first ids
        template        special tokens around the text, which is $A: "[CLS] $A [SEP]"
        progress        a function that is called with each `Step`
        byte_level      BPE: start from the 256 bytes instead of characters
        end_of_word     BPE: a suffix such as "</w>", for a split rule that drops whitespace
        keep_marks      BPE: merge every letter with its combining marks before any other merge
        score           WordPiece: "likelihood" or "ratio"

    No piece holds a character outside the alphabet, spells a special token, or holds the text of
    `end_of_word`. No word is cut, however long, but a piece has at most 1,000 characters.

    >>> hug = {"hug": 10, "pug": 5, "pun": 12, "bun": 4, "hugs": 5}
    >>> for algorithm in "bpe", "wordpiece", "unigram":
    ...     print(train(hug, algorithm, vocab_size=11, byte_fallback=False).model.pieces[-3:])
    ('ug', 'un', 'hug')
    ('##ug', '##un', 'hug')
    ('hug', 'pun', 'pug')
    """
    # Every option is checked before the corpus is read, which may be slow, and possible only once.
    split = _splits(split)
    normalize = _listed("normalize", normalize)
    special_tokens = _special_tokens(special_tokens)
    trainer = _Trainer(
        algorithm, vocab_size, merges, coverage, byte_level, end_of_word, keep_marks, score
    )
    trainer.check(split)
    _require(progress is None or callable(progress), "progress must be a function")
    tokenizer_of = partial(
        Tokenizer,
        split=split,
        normalize=normalize,
        special_tokens=special_tokens,
        template=template,
        byte_fallback=byte_fallback,
        byte_level=byte_level,
        unknown_token=unknown_token,
    )
    reserved = set(tokenizer_of(trainer.blank_model).vocab)

    words = count_words(corpus, split=split, normalize=normalize, special_tokens=special_tokens)
    _require(words, "the corpus is empty: it has no words")
    if byte_level:
        words = Counter({_spell_bytes(word): count for word, count in words.items()})
    alphabet = trainer.alphabet(words)
    least = len(reserved | alphabet)
    room = trainer.room(least, byte_fallback)
    report = progress or (lambda step: None)
    names = reserved | {unknown_token}
    tok = tokenizer_of(trainer.learn(words, alphabet, names, least, room, report))
    _warn_if_short(tok, least + room, words)
    return tok


def _warn_if_short(tok: Tokenizer, size: int, words: Mapping[str, int], more: str = "") -> None:
    if len(tok.vocab) < size:
        unit = "bytes" if _TO_BYTE_LEVEL in tok._pipeline.stages else "characters"
        warnings.warn(
            f"the vocabulary has {len(tok.vocab):,} ids, not {size:,}: the corpus has only "
            f"{_length(words):,} {unit} in {sum(words.values()):,} words, as the split rule "
            f"cuts them, and no piece can cross a cut{more}",
            stacklevel=3,
        )


def count_words(
    corpus: _Texts,
    *,
    split: "_Rules" = "words",
    normalize: str | Sequence[str] = (),
    special_tokens: Sequence[str] = (),
) -> Counter[str]:
    r"""Count the words of a corpus, reading one string at a time.

    Special tokens are cut out, and the text between them is normalized and split. Counts are all
    that training needs, and those of a corpus's shards add up, so several processes can make them.

    >>> count_words(["to be or", "not to be"], split="whitespace")
    Counter({'to': 2, 'be': 2, 'or': 1, 'not': 1})

    Counted words work wherever a corpus does. So do counted lines, best with their line ends.
    - This function and `train` normalize and split a line, but take a word as it is. So count words
      with the options that you will give to `train`.
    - For `measure`, `restrict` and `extend`, count the words of whole texts, with
      split=Split(" +", "merged_with_next"). That cuts the least: only before each run of spaces.
      Llama 2 puts ▁ before a line, but not before a word: " cat" is "▁cat", and "cat" is "cat".

    >>> count_words({"to be\n": 3, "not to be\n": 1}, split="whitespace")
    Counter({'to': 4, 'be': 4, 'not': 1})

    Is a key a line? Yes, if it has a space after other text, as "a cat" has. Yes too, if it has no
    space in front, and whitespace anywhere after a letter or digit, as "cat.\n" has.

    `measure`, `restrict` and `extend` read all keys in one way, so do not mix words with lines. The
    keys that hold whitespace vote with their counts, and the words must win by over a thousandth of
    all counts. To have every key read as a line in any call, pass Counter(mapping).elements().

    Counts give only about what their text gives:
    - Some lines look like words: "  pass\n", and most Chinese lines without their ends. `train`
      does not split those.
    - `train` learns no spaces from Counter(text.split()).
    - Words with almost no whitespace lose the vote, so Llama 2 gives each a ▁. That suits those of
      text.split(), but it adds up to a fifth to the words of Chinese without line ends.
    - Words that win the vote get no ▁ added. In a text a word gets one if it comes first, or after
      a line end that T5 reads as a space. A few tokenizers add one at every cut, as before a comma.
    - No token crosses a cut between two keys. In a text, some of Gemma's Tibetan pieces do, and so
      do Python's indents, and T5's one token for a whole run of unknown characters.
    - `measure` takes the keys "cat" and "," for two words, which lowers its fertility.
    """
    specials = _special_tokens(special_tokens)
    normalizers = _build_normalizers(_normalizers(normalize))
    splits = _splits(split)
    finder = _Finder({token: _Added(id) for id, token in enumerate(specials)})
    run = partial(_run, [finder, *normalizers], allowed=range(len(specials)))

    def words_of(texts: Iterable[str]) -> Iterable[str]:
        if specials or normalizers:
            chunks = chain.from_iterable(map(run, map(_as_chunk, texts)))
            texts = (chunk.text for chunk in chunks if chunk.id is None)
        return _split_all(splits, texts)

    if not isinstance(corpus, Mapping):
        return Counter(words_of(text for text, _ in _counted_texts(corpus)))
    counts: Counter[str] = Counter()
    for key, count in _counted_texts(corpus):
        if _is_line(key):
            for word in words_of([key]):
                counts[word] += count
        elif key:
            counts[key] += count
    return counts


def balance(
    counts_by_language: Mapping[Any, Mapping[str, int]], temperature: float
) -> Counter[str]:
    """Mix languages so that the share of one with n characters goes as n ** (1 / temperature).

    This is temperature sampling (NLLB Team 2022) with weights in place of random draws: 1 keeps
    the shares as they are, and higher values even them out. Each language's counts are multiplied
    by a weight, the least of which is 1, and rounded, halves to even. Some papers give the exponent
    α instead, and the temperature is 1 / α: for XLM-R's α of 0.3, pass 3.33.

    The keys stay as they are, even if they are lines. A language is sized by its characters because
    its number of words depends on the split rule: a Chinese text without spaces can be one word.

    >>> balance({"large": {"a": 1000}, "small": {"b": 100}}, temperature=5)
    Counter({'a': 1000, 'b': 631})
    """
    temperature = _number("temperature", temperature, 0, math.inf)
    _require(temperature > 0, "temperature must be above 0")
    _require(isinstance(counts_by_language, Mapping), "balance takes a mapping of word counts")
    _require(counts_by_language, "there are no languages to balance")
    languages = []
    for name, counts in counts_by_language.items():
        shown = _quoted(name)
        _require(isinstance(counts, Mapping), f"{shown} needs word counts, as from count_words")
        languages.append({word: count for word, count in _counted_texts(counts) if word})
        _require(languages[-1], f"{shown} has no words")
    sizes = list(map(_length, languages))
    exponent = 1 / temperature - 1
    lightest = min(sizes) if exponent > 0 else max(sizes)
    mixed: Counter[str] = Counter()
    for counts, size in zip(languages, sizes, strict=True):
        fits = exponent * math.log10(size / lightest) < 100
        _require(fits, f"temperature {temperature} is so low that a weight passes 1e100")
        weight = (size / lightest) ** exponent
        mixed.update({word: round(count * weight) for word, count in counts.items()})
    return mixed


@dataclass(frozen=True)
class _Trainer:
    """The options of `train` that decide what is learned, and the steps that use them."""

    algorithm: str
    vocab_size: int | None
    merges: int | None
    coverage: float
    byte_level: bool
    end_of_word: str | None
    keep_marks: bool
    score: str

    def check(self, splits: "Sequence[Split]") -> None:
        _choice("algorithm", self.algorithm, ["bpe", "wordpiece", "unigram"])
        _flags(byte_level=self.byte_level, keep_marks=self.keep_marks)
        _choice("score", self.score, ["likelihood", "ratio"])
        _require(_number("coverage", self.coverage, 0, 1) > 0, "coverage must be above 0")
        if self.merges is None:
            _require(self.vocab_size is not None, "give either vocab_size or merges")
            _integer("vocab_size", self.vocab_size, 1)
        else:
            _require(self.vocab_size is None, "give either vocab_size or merges, not both")
            _require(self.algorithm != "unigram", "merges applies only to BPE and WordPiece")
            _integer("merges", self.merges, 0)
        if self.algorithm != "bpe":
            _require(self.end_of_word is None, "end_of_word applies only to BPE")
            _require(not self.keep_marks, "keep_marks applies only to BPE")
        if self.algorithm != "wordpiece":
            _require(self.score == "likelihood", "score applies only to WordPiece")
        if self.byte_level:
            _require(self.coverage == 1, "coverage does not apply to byte_level")
        if self.keep_marks:
            clash = self.byte_level or self.end_of_word or self.coverage < 1
            _require(not clash, "keep_marks does not go with byte_level, end_of_word or coverage")
            whole = len(list(_split_all(splits, ["ಭಾ"]))) <= 1
            _require(whole, "keep_marks needs a split rule that keeps marks, such as words")

    @cached_property
    def blank_model(self) -> "_Model":
        """A model that has learned nothing, but has its affixes."""
        if self.algorithm == "bpe":
            return BPE([], end_of_word=self.end_of_word)
        return WordPiece([]) if self.algorithm == "wordpiece" else Unigram({})

    def alphabet(self, words: Mapping[str, int]) -> set[str]:
        """Take characters, by falling count and then by code point, until they reach `coverage`.

        Return them in each form that occurs: "s", "##s" and "s</w>" are three symbols.
        """
        affixes = self.blank_model._affixes
        symbols = set(chain.from_iterable(map(affixes.symbols, words)))
        if self.coverage < 1:
            counts = count_substrings(words, 1)
            total = _length(words)
            covered = 0
            for char in sorted(counts, key=lambda char: (-counts[char], char)):
                if covered / total >= self.coverage:
                    symbols -= {char, affixes.prefix + char, char + affixes.suffix}
                covered += counts[char]
        return symbols

    def room(self, least: int, byte_fallback: bool) -> int:
        """Return how many pieces to learn, if the alphabet and the reserved ones take `least`."""
        if self.vocab_size is None:
            return int(self.merges or 0)
        size = int(self.vocab_size)
        ways_out = "" if self.byte_level or self.keep_marks else ", or lower coverage"
        if byte_fallback and not self.byte_level:
            ways_out += f". With byte_fallback=False they need {least - 256}"
        needs = f"the alphabet and the reserved pieces need {least}. Raise it{ways_out}"
        _require(size >= least, f"vocab_size {size} is too small: {needs}")
        return size - least

    def learn(
        self,
        words: Mapping[str, int],
        alphabet: set[str],
        names: set[str],
        least: int,
        room: int,
        report: Callable[[Step], object],
    ) -> "_Model":
        """Learn pieces, other than `names`, to fill the `room`."""
        if self.algorithm == "unigram":
            runs = _covered_runs(words, alphabet) if self.coverage < 1 else words
            return Unigram(_learn_unigram(runs, room, names, report))

        affixes = self.blank_model._affixes
        tally = _Tally(words, affixes.symbols, alphabet, affixes.prefix)
        allowed = partial(_may_learn, affixes, names)
        clusters = []
        if self.keep_marks:
            clusters = list(_learn_merges(tally, lambda pair: _joins_mark(pair) and allowed(pair)))
            needed = least + len(clusters)
            advice = f"keep_marks needs a vocab_size of {needed}, or {len(clusters)} merges"
            _require(len(clusters) <= room, advice)
        total = _length(words)  # with even the characters that `coverage` leaves out
        score = partial(pair_score, self.score, total)
        others = _learn_merges(tally, allowed, score if self.algorithm == "wordpiece" else None)
        merges = []
        for pair, value in islice(chain(clusters, others), min(room, sys.maxsize)):
            merges.append(pair)
            report(Step(len(merges), room, pair, value))
        if self.algorithm == "bpe":
            return BPE(merges, alphabet=alphabet, end_of_word=self.end_of_word)
        return WordPiece(sorted(alphabet) + [affixes.join(pair) for pair in merges])


def _length(words: Mapping[str, int]) -> int:
    return sum(len(word) * count for word, count in words.items())


def _covered_runs(words: Mapping[str, int], alphabet: Container[str]) -> Counter[str]:
    """Cut the characters that are outside the alphabet out of the words."""
    runs: Counter[str] = Counter()
    for word, count in words.items():
        for covered, run in groupby(word, alphabet.__contains__):
            if covered:
                runs["".join(run)] += count
    return runs


def _may_learn(affixes: "_Affixes", names: Container[str], pair: Pair) -> bool:
    """Add to `may_merge`: no piece is too long, and no piece's own text holds `end_of_word`."""
    left, right = pair
    piece = affixes.join(pair)
    text = piece.removesuffix(affixes.suffix) if affixes.ends(right) else piece
    if affixes.suffix and affixes.suffix in text:
        return False
    return len(piece) <= 1000 and may_merge(left, right, affixes.prefix, names)


def _joins_mark(pair: Pair) -> bool:
    """Is this a letter (or a joiner, which carries marks in Indic scripts) and one of its marks?"""
    left, right = pair
    is_letter = left[0].isalpha() or left[0] in "\u200c\u200d"
    return is_letter and unicodedata.category(right[0]).startswith("M")


# 9. Models ----------------------------------------------------------------------------------------
# A model has `pieces` and `segment(word)`, for a word as the stages leave it: "Ġlow" in GPT-2. It
# knows nothing of ids or bytes: what it cannot spell it returns as a piece all the same.
#
# Names and keywords that start with an underscore are not promised. Other sections use these:
#   every model   `_affixes` and `_without`, which makes a copy that lacks some pieces
#   BPE           `_rare`, `_avoiding`, `_seams`, `_whole_words` and `_merge_by_heap`
#   WordPiece     `_longest_word`
#   Unigram       `_edges`

_NEVER = 2**29  # the rank of a pair that has no merge
_NO_LIMIT = 2**31 - 1  # on the length of a word


class _Affixes(NamedTuple):
    prefix: str = ""  # on a piece that continues a word
    suffix: str = ""  # on a piece that ends a word

    def symbols(self, word: str) -> list[str]:
        """Return the symbols that `word` starts as."""
        symbols = first_symbols(word, self.prefix) if self.prefix else list(word)
        if self.suffix and word:
            symbols[-1] += self.suffix
        return symbols

    def join(self, pair: Pair) -> str:
        return pair[0] + pair[1].removeprefix(self.prefix)

    def strip(self, piece: str) -> str:
        return piece.removeprefix(self.prefix).removesuffix(self.suffix)

    def continues(self, piece: str) -> bool:
        """Does a piece look like one that continues a word: the prefix, and then some text?"""
        return piece.startswith(self.prefix) and piece != self.prefix

    def ends(self, piece: str) -> bool:
        """Does a piece look like one that ends a word: some text, and then the suffix?"""
        return bool(self.suffix) and piece.endswith(self.suffix) and piece != self.suffix

    def can_undo(self, pair: Pair) -> bool:
        """Do the halves of a merge stand for the text of its piece, wherever that piece is?

        In a word that starts with three hash signs, ## and ### make ###. But inside a word that
        piece is one hash sign. Splitting it would give it again, and so never end.

        In text that spells the suffix, x and </w> make x</w>. But that piece also ends the word
        "box", where its halves would add four characters. And a left half such as x</w> would end
        a word that goes on.
        """
        left, right = pair
        piece = self.join(pair)
        starts_alike = self.continues(right) and self.continues(left) == self.continues(piece)
        ends_alike = self.ends(right.removeprefix(self.prefix)) == self.ends(piece)
        return starts_alike and ends_alike and not self.ends(left)

    def character(self, piece: str) -> str:
        """Return the one character that a piece stands for, as b, ##b and b</w> do, or else ""."""
        texts = piece, piece.removeprefix(self.prefix), piece.removesuffix(self.suffix)
        for text in *texts, self.strip(piece):  # an affix may itself be one character
            if len(text) == 1:
                return text
        return ""


class _Extras(NamedTuple):
    """What a file, or `restrict`, adds to a BPE."""

    prefix: str = ""
    whole_words: Container[str] = ()  # words that stay whole, whatever the merges say
    ranks: Mapping[Any, int] | None = None  # in place of `merges`, and checked already
    by_piece: bool = False  # true if those are tiktoken's: a pair ranks as the piece it makes
    rare: Collection[str] = ()  # pieces to split again: see Tokenizer.restrict


class _Remnant(str):
    """What `_LeaveOut` leaves of a word. It is merged, even if it spells one of `whole_words`."""


class BPE:
    """The model of `segment_bpe`. `merges` lists the pairs by rank.

    >>> BPE([("e", "s"), ("es", "t"), ("l", "o"), ("lo", "w")]).segment("lowest")
    ['low', 'est']

    `end_of_word`, such as "</w>", is attached to a word's last character before merging starts.
    `alphabet` names symbols that belong in the vocabulary even if no merge mentions them.

    `merges` may also map each pair to its rank. So that counts are not taken for ranks, the numbers
    must be distinct, and must either include 0 or come in rising order. A Counter is refused.
    """

    def __init__(
        self,
        merges: Iterable[Pair],
        *,
        alphabet: Iterable[str] = (),
        end_of_word: str | None = None,
        _extras: _Extras | None = None,
    ) -> None:
        extras = self._extras = _extras or _Extras()
        self._alphabet = _checked_pieces(alphabet)
        suffix = "" if end_of_word is None else _checked_pieces([end_of_word])[0]
        self._affixes = _Affixes(extras.prefix, suffix)
        self._whole_words = extras.whole_words
        self._ranks: Mapping[Any, int] = extras.ranks or _merge_ranks(merges)
        self._key: Callable[[Pair], Any] = "".join if extras.by_piece else tuple  # in _ranks
        _require(all(p in self._halves for p in extras.rare), "a rare piece has no merge to undo")
        self._rare = frozenset(p for p in extras.rare if self._affixes.can_undo(self._halves[p]))

    def __repr__(self) -> str:
        return f"<BPE of {len(self.merges):,} merges>"

    @property
    def merges(self) -> tuple[Pair, ...]:
        """The merges, by rank."""
        return self._merges

    @property
    def pieces(self) -> tuple[str, ...]:
        """The symbols that no merge makes, sorted, and then those that merges make, by rank."""
        return self._pieces

    @cached_property
    def _merges(self) -> tuple[Pair, ...]:
        ranks = self._ranks
        if not self._extras.by_piece:
            return tuple(sorted(ranks, key=ranks.__getitem__))
        pairs = _all_merges(ranks, halves=ranks)
        return tuple(sorted(pairs, key=lambda pair: (ranks[pair[0] + pair[1]], ranks[pair[0]])))

    @cached_property
    def _pieces(self) -> tuple[str, ...]:
        given = set(chain(self._alphabet, *self.merges))
        return (*sorted(given - self._halves.keys()), *self._halves)

    @cached_property
    def _halves(self) -> dict[str, Pair]:
        """For each merged piece, the first merge that makes it."""
        halves: dict[str, Pair] = {}
        for pair in self.merges:
            halves.setdefault(self._affixes.join(pair), pair)
        return halves

    def segment(self, word: str, *, dropout: float = 0.0, rng: Random | None = None) -> list[str]:
        """Return the pieces of `segment_bpe`, or with `dropout` those of `sample_bpe`."""
        if dropout:
            dropout = _number("dropout", dropout, 0, 1)
        is_whole = word in self._whole_words and not isinstance(word, _Remnant)
        if dropout and not (is_whole and self._has_no_merge(word)):
            pieces = self._merge_by_heap(word, dropout, _generator(rng))
        elif is_whole:
            pieces = [word]
        elif len(word) > 64:
            pieces = self._merge_by_heap(word)
        else:
            pieces = self._merge_by_list(word)
        return self._split_rare(pieces) if self._rare else pieces

    def _has_no_merge(self, word: str) -> bool:
        """Has this whole word no merge to drop, like SentencePiece's user-defined pieces?"""
        is_plain = not (self._extras.by_piece or any(self._affixes))
        return is_plain and word not in self._halves

    def _merge_by_list(self, word: str) -> list[str]:
        """Equals `segment_bpe`, because ranks[i] is always the rank of symbols i and i + 1."""
        rank_of, key, prefix = self._ranks.get, self._key, self._affixes.prefix
        symbols = self._affixes.symbols(word)
        ranks = list(map(rank_of, map(key, pairwise(symbols)), repeat(_NEVER)))
        while ranks and (best := min(ranks)) < _NEVER:
            i = ranks.index(best)
            symbols[i] += symbols.pop(i + 1).removeprefix(prefix)
            del ranks[i]
            if i > 0:
                ranks[i - 1] = rank_of(key((symbols[i - 1], symbols[i])), _NEVER)
            if i < len(ranks):
                ranks[i] = rank_of(key((symbols[i], symbols[i + 1])), _NEVER)
        return symbols

    def _merge_by_heap(
        self,
        word: str,
        dropout: float = 0.0,
        rng: Random | None = None,
        watch: Callable[[int, Iterable[str]], object] | None = None,
    ) -> list[str]:
        """Equals `sample_bpe`, or with no `rng` `segment_bpe`, but takes O(n log n).

        The heap has (rank, index, left, right) for each of the `merge_places`, and so gives them in
        order. It also has outdated entries, whose symbols are no longer at that index. A symbol
        stays at the index of its first character, linked to its neighbours; other indexes hold "".
        For `explain`, `watch` is called with the rank and the result of each merge.
        """
        prefix = self._affixes.prefix
        symbols = [*self._affixes.symbols(word), ""]  # that last one neighbours both ends
        before = list(range(-1, len(symbols) - 1))
        after = [*range(1, len(symbols)), 0]
        heap: list[tuple[int, int, str, str]] = []
        dropped = []

        def offer(i: int) -> None:
            left, right = symbols[i], symbols[after[i]]
            if left and right and (rank := self._ranks.get(self._key((left, right)))) is not None:
                heapq.heappush(heap, (rank, i, left, right))

        for i in range(len(symbols)):
            offer(i)
        while heap:
            entry = heapq.heappop(heap)
            rank, i, left, right = entry
            j = after[i]
            if symbols[i] != left or symbols[j] != right:
                continue
            if rng and rng.random() < dropout:
                dropped.append(entry)
                continue
            symbols[i] = left + right.removeprefix(prefix)
            symbols[j] = ""
            after[i] = after[j]
            before[after[j]] = i
            offer(before[i])
            offer(i)
            while dropped:
                heapq.heappush(heap, dropped.pop())
            if watch:
                watch(rank, filter(None, symbols))
        return [symbol for symbol in symbols if symbol]

    def _split_rare(self, pieces: list[str]) -> list[str]:
        kept = []
        stack = pieces[::-1]
        while stack:
            piece = stack.pop()
            if piece in self._rare:
                stack += reversed(self._halves[piece])
            else:
                kept.append(piece)
        return kept

    def _avoiding(self, rare: Collection[str]) -> "BPE":
        """Return a copy with other rare pieces, for `restrict` and `extend`."""
        extras = self._extras._replace(ranks=self._ranks, rare=rare)
        suffix = self._affixes.suffix or None
        return BPE([], alphabet=self._alphabet, end_of_word=suffix, _extras=extras)

    def _without(self, banned: set[str]) -> "BPE":
        join = self._affixes.join
        merges = [pair for pair in self.merges if banned.isdisjoint([*pair, join(pair)])]
        return BPE(
            merges,
            alphabet=set(self.pieces) - banned,
            end_of_word=self._affixes.suffix or None,
            _extras=_Extras(rare=self._rare.intersection(map(join, merges))),
        )

    @cached_property
    def _seams(self) -> set[Pair] | None:
        """The two characters that meet in each merge. A cut between any others changes no piece.

        It is None where that fails, because it matters where a word starts and ends. A `_Remnant`
        relies on this: with whole words no later stage cuts it, which would make it a plain str.
        """
        if any(self._affixes) or self._whole_words:
            return None
        return {(left[-1], right[0]) for left, right in self._ranks}


class WordPiece:
    """The model of `segment_wordpiece`. `pieces` lists them in order, or maps each to its id.
    A mapping is checked as in `BPE`, and gives only the order: `Tokenizer` numbers pieces afresh.

    >>> WordPiece(["hug", "hugs", "##s"]).segment("hugss")
    ['hugs', '##s']

    The model of another library's file differs in one rule, as that library does: the first piece
    of a word may start with "##". So there the word "###" can be the one piece "###".
    """

    def __init__(
        self,
        pieces: Iterable[str],
        *,
        _prefix: str = "##",
        _any_first: bool = False,  # true if even a piece with the prefix may start a word
        _longest_word: int = _NO_LIMIT,
        _too_long: str = "",  # the piece for any longer word
    ) -> None:
        _require(not isinstance(pieces, str), "pieces must be several strings, not one")
        is_set = isinstance(pieces, set | frozenset)
        ordered = sorted(_checked_pieces(pieces)) if is_set else _by_rank("pieces", pieces)
        self._pieces = tuple(dict.fromkeys(_checked_pieces(ordered)))
        self._affixes = _Affixes(_prefix)
        self._any_first = _any_first
        self._longest_word = _longest_word
        self._too_long = _too_long

    def __repr__(self) -> str:
        return f"<WordPiece of {len(self.pieces):,} pieces>"

    @property
    def pieces(self) -> tuple[str, ...]:
        """The pieces, in the order given."""
        return self._pieces

    @cached_property
    def _first_pieces(self) -> "_Trie[str]":
        if self._any_first:
            return _Trie(self.pieces, str)
        return _Trie([p for p in self.pieces if not p.startswith(self._affixes.prefix)], str)

    @cached_property
    def _later_pieces(self) -> "_Trie[str]":
        prefix = self._affixes.prefix
        texts = [p.removeprefix(prefix) for p in self.pieces if p.startswith(prefix)]
        return _Trie([text for text in texts if text], partial(operator.add, prefix))

    def segment(self, word: str) -> list[str]:
        """Return the pieces of `segment_wordpiece`."""
        if len(word) > self._longest_word:
            return [self._too_long]
        pieces = []
        start, prefix, trie = 0, "", self._first_pieces
        while start < len(word):
            matches = trie.matches(word, start)
            length, piece = matches[-1] if matches else (1, prefix + word[start])
            pieces.append(piece)
            start, prefix, trie = start + length, self._affixes.prefix, self._later_pieces
        return pieces

    def _without(self, banned: set[str]) -> "WordPiece":
        return WordPiece(piece for piece in self.pieces if piece not in banned)


class Unigram:
    """The model of `segment_unigram`. `scores` maps pieces to log-probabilities.

    >>> Unigram({"a": -1.0, "aa": -1.5}).segment("aaaxy")
    ['a', 'aa', 'xy']

    If some score is above 0, another must be below 0. Otherwise the numbers are refused, since they
    look like ids, counts or plain probabilities.
    """

    def __init__(
        self,
        scores: Mapping[str, float],
        *,
        _unknown_score: float | None = None,
        _read: Callable[[float], float] = float,  # what a score is taken for when it is added up
        _any_sign: bool = False,  # true for the scores of a file or of another model
    ) -> None:
        _require(isinstance(scores, Mapping), "scores must map pieces to log-probabilities")
        self._pieces = _checked_pieces(scores)
        self._scores = dict(zip(self._pieces, _checked_scores(scores.values()), strict=True))
        if not _any_sign:
            _check_logarithms(self._scores.values())
        self._affixes = _Affixes()
        if _unknown_score is None:
            _unknown_score = unknown_score(self._scores)
        self._unknown_score = _unknown_score
        self._read = _read

    def __repr__(self) -> str:
        return f"<Unigram of {len(self.pieces):,} pieces>"

    @property
    def scores(self) -> Mapping[str, float]:
        """The log-probability of each piece."""
        return MappingProxyType(self._scores)

    @property
    def pieces(self) -> tuple[str, ...]:
        """The pieces, in the order given."""
        return self._pieces

    @cached_property
    def _trie(self) -> "_Trie[float]":
        return _Trie(self._scores, self._read_score)

    def _read_score(self, piece: str) -> float:
        return self._read(self._scores[piece])

    def segment(
        self, word: str, *, alpha: float | None = None, rng: Random | None = None
    ) -> list[str]:
        """Return the pieces of `segment_unigram`, or with `alpha` those of `sample_unigram`."""
        if alpha is None:
            pieces = best_path(word, self._edges(word))
        else:
            alpha = _checked_alpha(alpha)
            pieces = random_path(word, self._edges(word), self._scores, alpha, _generator(rng))
        if all(map(self._scores.__contains__, pieces)):
            return pieces
        fused: list[str] = []
        for known, run in groupby(pieces, self._scores.__contains__):
            group = list(run)
            fused += group if known else ["".join(group)]
        return fused

    def _edges(self, word: str) -> Iterator[Edge]:
        """Equals `find_edges`, but stops looking where no piece goes on. `explain` draws these.

        The inner loop is `_Trie.matches`, written out because a call for each character is slow.
        """
        trie = self._trie
        size = len(word)
        for start, char in enumerate(word):
            if char not in self._scores:
                yield start, start + 1, self._unknown_score
            node, i = trie.root, start
            while i < size and (child := node.get(word[i])):
                if type(child) is list:
                    child = node[word[i]] = trie.node(child, i + 1 - start, node[""])
                node = child
                i += 1
            for length, score in node[""]:
                yield start, start + length, score

    def _without(self, banned: set[str]) -> "Unigram":
        scores = {piece: self._scores[piece] for piece in self.pieces if piece not in banned}
        return Unigram(scores, _any_sign=True)


_Model = BPE | WordPiece | Unigram


def _all_merges(pieces: Iterable[str], halves: Container[str]) -> list[Pair]:
    """List every way to make one of the pieces from two of the halves."""
    merges = []
    for piece in pieces:
        for i in range(1, len(piece)):
            if piece[:i] in halves and piece[i:] in halves:
                merges.append((piece[:i], piece[i:]))
    return merges


class _Trie(Generic[_T]):
    """Finds the pieces that start at a place in a text, with a `value` for each.

    A node maps each next character to a node, and "" to the (length, value) of each piece on the
    way from the root, shortest first. Until it is first visited, a node is just the list of the
    pieces that pass through it, so that a large vocabulary is ready at once.
    """

    def __init__(self, pieces: Collection[str], value: Callable[[str], _T]) -> None:
        self.pieces = pieces
        self.value = value
        self.root = self.node(pieces, 0, [])

    def __reduce__(self) -> tuple[Any, ...]:
        return _Trie, (self.pieces, self.value)  # the nodes would tell what text has been seen

    def node(self, pieces: Iterable[str], depth: int, found: list[Any]) -> dict[str, Any]:
        node: dict[str, Any] = {"": found}
        for piece in pieces:
            if len(piece) == depth:
                node[""] = [*found, (depth, self.value(piece))]
            else:
                node.setdefault(piece[depth], []).append(piece)
        return node

    def matches(self, text: str, start: int) -> list[tuple[int, _T]]:
        node = self.root
        for i in range(start, len(text)):
            child = node.get(text[i])
            if child is None:
                break
            if type(child) is list:
                child = node[text[i]] = self.node(child, i + 1 - start, node[""])
            node = child
        return node[""]  # type: ignore[no-any-return]


# 10. Split rules ----------------------------------------------------------------------------------
# *Pre-tokenization* cuts text into words. The rule decides what a vocabulary can hold.


def pre_tokenize(text: str, split: "_Rules" = "words") -> list[tuple[str, int, int]]:
    """Cut `text` into (word, start, end), where word == text[start:end].

    `split` is a rule's name, a `Split`, or a sequence of them, each cutting the words of the one
    before. "words", "gpt2", "gpt4" and "none" lose nothing. "whitespace", "bert" and "treebank"
    drop whitespace. Three are made to follow another rule: "digits" and "han" set each digit or
    Han character alone, and "script" cuts between letters of two scripts, as in "iPhone手机". It
    knows 27, counts Han, hiragana and katakana as one, and never cuts beside any other letter.

    >>> pre_tokenize("to pay 25", ["whitespace", "digits"])
    [('to', 0, 2), ('pay', 3, 6), ('2', 7, 8), ('5', 8, 9)]
    >>> [word for word, _, _ in pre_tokenize("Mr. Li can't pay $3,000.", "treebank")]
    ['Mr.', 'Li', 'ca', "n't", 'pay', '$', '3,000', '.']

    "treebank" expects one sentence, so it splits off only the final period. It differs from
    NLTK's TreebankWordTokenizer in that it keeps ", which NLTK rewrites as `` or '', treats ’ “ ” ‘
    as quotes too, splits a clitic before any whitespace or closing quote, and splits "cannot",
    "gonna" and their like only at the start of a word.
    """
    words = _run(_splits(split), _as_chunk(_checked_text(text)))
    return [(word.text, *word.origin.span(0, len(word.text))) for word in words]


_BEHAVIORS = {  # the neighbours that make one word: (is the left a match, is the right a match)
    "isolated": [],
    "removed": [],
    "merged_with_previous": [(False, True)],
    "merged_with_next": [(True, False)],
    "contiguous": [(True, True), (False, False)],
}


@dataclass(frozen=True)
class Split:
    r"""A rule that cuts text into the matches of `pattern` and the gaps between them.

    `invert` swaps the roles of match and gap. `behavior` says what becomes of a match:

        "isolated"              it is a word, as each gap is
        "removed"               it is dropped
        "merged_with_previous"  it joins the gap just before it, if there is one
        "merged_with_next"      it joins the gap just after it, if there is one
        "contiguous"            neighbouring matches make one word

    >>> [word for word, _, _ in pre_tokenize("a--b", Split("-", "merged_with_next"))]
    ['a', '-', '-b']
    >>> [word for word, _, _ in pre_tokenize("a--b", Split("[a-z]", "removed", invert=True))]
    ['a', 'b']

    A pattern is a regular expression, and means what it does in tokenizer.json. It may use

        characters   literals, escaped punctuation, \t \n \v \f \r \x7f \uffff \x{10ffff}
        sets         . \d \s \w \D \S \W, \p{..} and \P{..} with a general category such as L
                     or Lu or with Han, and classes, which may be negated or nested. In a class,
                     && keeps what is on both of its sides, as in [a-z&&[^aeiou]]
        groups       | (...) (?:...) (?>...) (?=...) (?!...), (?<=...) and (?<!...) of one length
                     and with no lookahead or \z inside, and (?i:...) around ASCII without
                     \p{..}, &&, ss, st, ff, fi or fl
        repeats      ? * + (also lazy or possessive), {n}, and {n,} {,m} {n,m} (also lazy), up
                     to 9999; {n,m}+ repeats the repeat
        anchors      \A \z \b \B, ^ $ for each line, and \G, where the last match ended, but only
                     at the start of an alternative that is in no group

    In a class, write a dash after a set as \-. We accept [\w-.] too, but Hugging Face cannot open a
    file that has it.

    A pattern has at most 5,000 characters, and 1,000 sets of over 1,000 members. A \b counts as
    four such sets. Its groups may have to repeat 9999 times in all: (?:(?:ab){3}c){5} counts as 15.
    """

    pattern: str
    behavior: str = "isolated"
    invert: bool = False

    def __post_init__(self) -> None:
        _choice("behavior", self.behavior, _BEHAVIORS)
        _flags(invert=self.invert)
        _compile(_checked_text(self.pattern))

    def _spans(self, text: str) -> Iterator[_Span]:
        words = self._words_by_findall(text)
        if words is None:
            return self._spans_by_behavior(text)
        if self.behavior == "isolated":  # then they lie side by side
            return pairwise(accumulate(map(len, words), initial=0))
        return map(re.Match.span, _regex(self.pattern, text).finditer(text))

    def _words(self, text: str) -> list[str]:
        words = self._words_by_findall(text)
        if words is None:
            return [text[start:end] for start, end in self._spans_by_behavior(text)]
        return words

    def _words_by_findall(self, text: str) -> list[str] | None:
        """Under most rules the words are simply the matches. Return None if here they are not."""
        if not self._may_use_findall:
            return None
        by_whitespace = self._drops_gaps and self.pattern == r"\S+"
        if by_whitespace and not any(char in text for char in "\x1c\x1d\x1e\x1f"):
            return text.split()  # those four are whitespace only to Python
        matches = _regex(self.pattern, text).findall(text)
        if all(matches) and (self._drops_gaps or len("".join(matches)) == len(text)):
            return matches
        return None

    @cached_property
    def _drops_gaps(self) -> bool:
        return self.behavior == "removed" and self.invert

    @cached_property
    def _may_use_findall(self) -> bool:
        """Is each match a word, and can `re` find the matches on its own?"""
        return (self._drops_gaps or self.behavior == "isolated") and not _has_g(self.pattern)

    def _spans_by_behavior(self, text: str) -> Iterator[_Span]:
        joining = _BEHAVIORS[self.behavior]
        word_start = word_end = 0  # the word that may yet grow
        previous = None
        for start, end, is_match in self._stretches(text):
            if (previous, is_match) in joining:
                word_end = end
            elif not (is_match and self.behavior == "removed"):
                if word_start < word_end:
                    yield word_start, word_end
                word_start, word_end = start, end
            previous = is_match
        if word_start < word_end:
            yield word_start, word_end

    def _stretches(self, text: str) -> Iterator[tuple[int, int, bool]]:
        """Yield the start and end of each match and each gap, and whether it counts as a match."""
        done = 0
        for start, end in _find(self.pattern, text):
            if done < start:
                yield done, start, bool(self.invert)
            yield start, end, not self.invert
            done = end
        if done < len(text):
            yield done, len(text), bool(self.invert)


_Rules = str | Split | Sequence[str | Split]


def _either(*alternatives: str) -> str:
    return "(?:" + "|".join(alternatives) + ")"


_WORDS = _either(  # Part I's WORD, with each kind written out as a set of characters
    r" ?[\p{L}\p{M}\u200c\u200d]+",
    r" ?\p{N}{1,3}",
    r" ?[^\s\p{L}\p{N}]+",
    r"\s+(?= \S)",
    r"\s+",
)
_GPT2 = _either(
    r"'(?:[sdmt]|ll|ve|re)",  # an English clitic, in lower case
    r" ?\p{L}+",  # letters; a mark ends the run, which cuts up Indic words
    r" ?\p{N}+",  # digits
    r" ?[^\s\p{L}\p{N}]+",  # anything else that is visible
    r"\s+(?!\S)",  # whitespace, less its last character if a word follows
    r"\s+",  # that character, unless it was a space and went with the word
)
_GPT4 = _either(
    r"'(?i:[sdmt]|ll|ve|re)",  # a clitic, in either case
    r"[^\r\n\p{L}\p{N}]?+\p{L}++",  # letters, after at most one space or punctuation sign
    r"\p{N}{1,3}",  # up to three digits, with no space
    r" ?[^\s\p{L}\p{N}]++[\r\n]*+",  # punctuation, with the line ends after it
    r"\s++\z",  # whitespace that ends the text
    r"\s*[\r\n]",  # whitespace up to its last line end
    r"\s+(?!\S)",  # the rest as in GPT-2
    r"\s",
)
_PUNCTUATION = r"\p{P}!-/:-@\[-`{-~"  # to BERT, every ASCII symbol is punctuation
_HAN = (  # radicals, 々, 〇, numerals, and the ideographs of planes 0, 2 and 3
    r"[\u2e80-\u2fd5\u3005\u3007\u3021-\u3029\u3038-\u303b\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    r"\x{20000}-\x{3ffff}]"
)
_TREEBANK_SIGN = _either(
    r"\.\.\.|--|``|''",  # an ellipsis, a dash, a typewriter's quotes
    r"""["“”;@#$%&?!()\[\]{}<>]""",  # signs that always stand alone
    r"(?<!\w)‘",  # an opening quote, but not the letter in Hawai‘i
    r"[:,](?!\d)",  # but not in 3,000 or 12:30
    r"""(?<!\.)\.(?=[\])}>"'”’]*\s*\z)""",  # the sentence's final period
)
_TREEBANK_END = rf"(?=\s|\z|{_TREEBANK_SIGN})"
_TREEBANK_ALONE = _either(
    _TREEBANK_SIGN,
    rf"(?i:n['’]t|['’](?:[smd]|ll|re|ve))(?=['’]?{_TREEBANK_END})",  # a clitic: Do|n't, she|'ll
    rf"['’]{_TREEBANK_END}",  # a closing quote, or a plural's possessive
)
_TREEBANK = _either(
    _TREEBANK_ALONE,
    r"(?i:can(?=not\b)|(?:gim|lem)(?=me\b)|gon(?=na\b)|got(?=ta\b))",  # can|not, gim|me, gon|na
    rf"(?i:wan)(?=(?i:na)(?:['’]|{_TREEBANK_END}))",  # wan|na, but not in wanna-be
    r"(?i:d(?=['’]ye\b)|more(?=['’]n\b)|['’]t(?=is\b|was\b))",  # d|'ye, more|'n, 't|is
    r"(?i:(?<=can)not|(?<=gim|lem)me|(?<=gon|wan)na|(?<=got)ta)",  # the second halves of those
    r"(?i:(?<=d)['’]ye|(?<=more)['’]n|(?<=['’]t)(?:is|was))",  # and of those
    rf"\S(?:(?!{_TREEBANK_ALONE})\S)*",  # anything else, up to one of the tokens that stand alone
)
_SCRIPTS = [  # the usual letters of each script; Greek's hold some Coptic, and Latin's lack a few
    r"A-\u00aa\u00ba-\u02b8\u1e00-\u1eff\u2c60-\u2c7f\ua722-\ua7ff\ufb00-\ufb06Ａ-ｚ",  # Latin
    r"\u0370-\u03ff\u1f00-\u1fff",  # Greek
    r"\u0400-\u052f\u1c80-\u1c8f\ua640-\ua69f",  # Cyrillic
    r"\u0530-\u058f\ufb13-\ufb17",  # Armenian
    r"\u0590-\u05ff\ufb1d-\ufb4f",  # Hebrew
    r"\u0600-\u06ff\u0750-\u077f\u0870-\u08ff\ufb50-\ufdff\ufe70-\ufefc",  # Arabic
    r"\u0780-\u07bf",  # Thaana
    # From Devanagari to Lao, each of the twelve scripts has a block of 128.
    *(rf"\u{start:04x}-\u{start + 127:04x}" for start in range(0x900, 0xF00, 128)),
    r"\u0f00-\u0fff",  # Tibetan
    r"\u1000-\u109f\ua9e0-\ua9ff\uaa60-\uaa7f",  # Myanmar
    r"\u10a0-\u10ff\u1c90-\u1cbf\u2d00-\u2d2f",  # Georgian
    r"\u1100-\u11ff\u3131-\u318e\ua960-\ua97f\uac00-\ud7ff\uffa0-\uffdc",  # Hangul
    r"\u1200-\u139f\u2d80-\u2ddf\uab00-\uab2f",  # Ethiopic
    r"\u13a0-\u13ff\uab70-\uabbf",  # Cherokee
    r"\u1780-\u17ff",  # Khmer
    r"\u3005-\u30ff\u31f0-\u9fff\uf900-\ufaff\uff66-\uff9f\x{20000}-\x{3ffff}",  # Han and kana
]
_MARKS = r"[\p{M}\u200c\u200d\u02b9-\u02ff]*+"  # with joiners, and modifiers such as ʼ
_SCRIPT_END = (
    r"(?=\p{L})"  # a letter
    + _either(*(f"[{script}](?!{_MARKS}[{script}])" for script in _SCRIPTS))  # that ends a script,
    + _MARKS  # with its marks and joiners,
    + rf"(?=\p{{L}})(?=[{''.join(_SCRIPTS)}])"  # before a letter of another
)
_RULES: dict[str, tuple[Any, ...]] = {  # the arguments of each named rule's Split
    "words": (_WORDS,),
    "gpt2": (_GPT2,),
    "gpt4": (_GPT4,),
    "digits": (r"\p{N}",),
    "han": (_HAN,),
    "script": (_SCRIPT_END, "merged_with_previous"),
    "none": (r"[\s\S]+",),
    "whitespace": (r"\S+", "removed", True),
    "bert": (rf"[^\s{_PUNCTUATION}]+|[{_PUNCTUATION}]", "removed", True),
    "treebank": (_TREEBANK, "removed", True),
}


def _splits(split: _Rules) -> list[Split]:
    splits = []
    for rule in _listed("split", split) or ["none"]:
        if not isinstance(rule, Split):
            rule = Split(*_RULES[_choice("split rule", rule, _RULES)])
        splits.append(rule)
    return splits


def _split_all(splits: Iterable[Split], texts: Iterable[str]) -> Iterable[str]:
    for split in splits:
        texts = chain.from_iterable(map(split._words, texts))
    return texts


# 11. Files ----------------------------------------------------------------------------------------

_LARGEST_FILE = 256 * 2**20  # real files are up to a few tens of megabytes
_MOST_STAGES = 100
_ADVICE = (
    "For most models, transformers writes a tokenizer.json with "
    "AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER). Some models, such as Marian, "
    "M2M100 and wav2vec2, have no such file, and need their own library"
)
_WHAT_LOADS = (
    "What loads is a tokenizer.json in Hugging Face's format, SentencePiece's .model, BERT's "
    f"vocab.txt, and tiktoken's cl100k_base and o200k_base. {_ADVICE}"
)
_SENTENCEPIECE_START = (  # the fields of a .model may come in any order
    rb"[\x12\x1a]"  # its settings
    rb"|\n..?\n.{,200}[\x15\x18]"  # a piece, and then its score or kind
    rb'|(?:\n[^\0]|["*]).*?\x18\x02'  # a field that opens as text could, and later the unknown kind
)


def load(path: "str | os.PathLike[str] | Traversable") -> Tokenizer:
    r"""Read a `Tokenizer` from a file of at most 256 MiB. It may come from importlib.resources.

        tokenizer.json   Hugging Face's, of version 1.0 or 2.0; or the folder that has it
        .model           SentencePiece's Unigram or BPE. Its control pieces are special tokens, and
                         its user-defined ones, such as Gemma's <start_of_turn>, always match. It
                         has no template. The unknown token decodes as unk_surface, usually " ⁇ "
        vocab.txt        BERT's, with its tokenizer_config.json beside it; or their folder
        .tiktoken        cl100k_base or o200k_base

    The file's padding, truncation, template for pairs of texts and clean_up_tokenization_spaces
    are not applied. So join a pair yourself: BERT's form is [CLS] A [SEP] B [SEP], and RoBERTa
    puts two </s> between the texts. A key that Hugging Face ignores gets a warning.

    Text can hold a character that neither a piece nor byte fallback can write, while the model has
    no unknown token. A BPE whose unk_token is null then leaves the character out, with a warning,
    and merges across the gap. If the model's unk_token is not in its vocab, or its unk_id is null,
    `encode` raises an error that names the character.

    A tokenizer.json is refused if it has:
    - the WordLevel model, the UnicodeScripts pre-tokenizer, the CTC decoder, or a stored dropout;
    - an empty vocab, two pieces with one id, or a template id that is not in the vocab;
    - a WordPiece whose unk_token is not in its vocab;
    - a Precompiled normalizer whose table, precompiled_charsmap, is null, empty or missing;
    - a BPE with both byte fallback and a subword prefix or suffix;
    - a decoder other than Strip after the pieces have been fused;
    - over 100 steps that normalize and split, over 100 decoders, or a piece over 10,000 characters;
    - a pattern that `Split` does not allow, or a Replace whose content passes 1,000 characters;
    - an empty String to replace, or an empty delimiter or BPEDecoder suffix;
    - a decoder Strip whose content is not one character;
    - over 6 pre-tokenizing steps that put a space in front or spell bytes (ByteLevel can be two);
    - steps that grow a text over 100-fold. It may load, and be refused by `encode` or `decode`;
    - in version 2.0, a Metaspace that prepends "first" after a normalizer that can delete text;
    - in version 2.0, a pattern with \G in which an alternative needs no character to match;
    - in version 2.0, a fancy_regex pattern that Oniguruma reads otherwise, such as \w, \b or ^.

    A .model is refused if it has:
    - a word or character model, unused pieces, or a denormalizer;
    - treat_whitespace_as_suffix on, or escape_whitespaces off;
    - over about 45 user-defined pieces that its normalization would change, such as ①;
    - even one such piece with a space at an end, while it removes extra whitespace;
    - a BPE whose user-defined pieces pass 5,000 characters as a regex, or that has both such pieces
      and a piece that no merges reach. Neither matters if, like Gemma's, the file adds no dummy
      prefix, keeps extra whitespace, and has no normalization table.

    A vocab.txt is refused if the files beside it:
    - lack a tokenizer_config.json that sets do_lower_case;
    - name a tokenizer_class unlike BERT's (Electra's is like it), or turn do_basic_tokenize off;
    - name no class, but a model_type that is known to tokenize otherwise, such as mpnet;
    - list a token other than [PAD], [UNK], [CLS], [SEP] and [MASK], or give one of those five
      another role or id.
    It is also refused as cut off if it lacks its last line end and is shorter than config.json
    says. Any other cut that comes after the five special tokens goes unnoticed.

    In encoding, we differ from Hugging Face in these corners:
    - SentencePiece's normalization works as in SentencePiece. Hugging Face looks up whole graphemes
      instead. So it loses some combining marks, leaves half-width ｶﾞ and Bengali U+09C7 U+09BE
      uncomposed, reads CRLF as one character, and misses rules of several letters, such as ae to ä.
    - Our BPE never merges the <unk> or the byte pieces that it writes for a character. Hugging Face
      does, if the file has such a merge.
    - If a BPE has only some byte pieces, Hugging Face's version 0.23 can put <unk> after the bytes
      that follow it. Its version 1.0.1 refuses such a file.
    - A Unigram whose unk_id is null raises its error only if the best spelling would lose text.
      Hugging Face can raise it even where byte fallback or a longer piece writes the character.
    - A special token that is also a piece, and stands for several characters as "the" and "##ing"
      do, is taken out of the model, with the merges that need it, even under `allow_special`.

    In decoding, we differ from it in these:
    - BPEDecoder can differ by a space in the last piece.
    - Metaspace turns the inner ▁ of a first piece, such as ▁a▁b, into a space.
    - In a run of byte pieces, only the broken bytes become U+FFFD.
    - An added token of a byte-level file is plain text, unless the model can spell it too.
    - skip_special_tokens also skips a special token that normalization changes.

    SentencePiece itself differs from us in these corners:
    - It adds scores in 32 bits, so it can settle a Unigram tie, as in "-------", another way. Late
      in a long line, it can turn a near-tie too.
    - With byte fallback, its version 0.2.3 never uses a piece that is U+0000, as InternLM has one.
      We use that piece, as its version 0.2.1 does.
    - It never joins an accent to the end of a user-defined piece. User-defined pieces that overlap
      at spaces can also match otherwise.
    - It decodes a control piece as nothing, and each byte of a cut-off character as one U+FFFD.
    - If it removes extra whitespace, its decoding drops every ▁ piece at the start, not just one.
    - It checks the whole normalization table on loading. We find damage only when text meets it.
    """
    file: Any = Path(path) if isinstance(path, str | os.PathLike) else path
    _require(hasattr(file, "is_dir"), f"load needs a path, not {type(path).__name__}")
    with _about(path):
        if file.is_dir():
            file = _file_in(file)
        data = _read(file)
        if re.match(rb"[A-Za-z0-9+/=]+ \d+\s", data):  # a piece in base64, and its rank
            return Tokenizer._of(_load_tiktoken(data))
        if re.match(_SENTENCEPIECE_START, data, re.DOTALL):
            description = _from_sentencepiece(data)
        elif str(file).endswith("vocab.txt") and not re.match(rb"\s*\{", data):
            _require(hasattr(file, "parent"), "a vocab.txt needs the files of its folder")
            description = _from_bert(data, file.parent)
        else:
            description = _from_json(data)
        _check_stages(description)
        return Tokenizer._of(_build(description))


def _file_in(folder: "Traversable") -> "Traversable":
    for name in "tokenizer.json", "vocab.txt":
        if (folder / name).is_file():
            return folder / name
    names = sorted(file.name for file in folder.iterdir() if file.name.endswith((".model", ".spm")))
    advice = (
        f"You can load {' or '.join(names)} by its own path, but some models, such as XLM-R, NLLB "
        "and Marian, renumber that file's ids"
    )
    raise TokenizerError(f"it has no tokenizer.json. {advice if names else _WHAT_LOADS}")


def _read(file: "Traversable") -> bytes:
    content = io.BytesIO()
    with file.open("rb") as stream:
        while block := stream.read(2**20):  # one read of the limit would reserve all of it
            content.write(block)
            _require(content.tell() <= _LARGEST_FILE, "it is larger than the limit of 256 MiB")
    data = content.getvalue().removeprefix(codecs.BOM_UTF8)
    _require(data.strip(), "it is empty")
    return data


def _parse_json(data: bytes, advice: str = "") -> _Json:
    try:
        file = json.loads(data)
    except ValueError as error:
        raise TokenizerError(f"it is not whole, valid JSON ({error}){advice}") from None
    _require(isinstance(file, dict), f"it is not a JSON object{advice}")
    _checked_text(json.dumps(file | {"model": None}, ensure_ascii=False))
    return dict(file)


def _from_json(data: bytes) -> _Json:
    file = _parse_json(data, f", nor of another known format. {_WHAT_LOADS}")
    _require(isinstance(file.get("model"), dict), f"it is in another format. {_WHAT_LOADS}")
    version = file.get("version")
    known = version in (None, "1.0", "2.0")
    _require(known, f"its version is {_quoted(version)}, and only 1.0 and 2.0 are supported")
    return _from_version_2(file) if version == "2.0" else file


def _check_stages(file: _Json) -> None:
    """Refuse too many components before any time is spent on them."""
    for slots in ["normalizer", "pre_tokenizer"], ["post_processor"], ["decoder"]:
        count = sum(len(_components(file, slot)) for slot in slots)
        _require(count <= _MOST_STAGES, f"it has over {_MOST_STAGES} stages in {slots}")


@contextmanager
def _about(name: object) -> Iterator[None]:
    """Put a file's name in front of whatever goes wrong with it."""
    if len(str(name)) > 500:  # it is likely a file's content, given in place of its name
        name = _quoted(str(name))
    try:
        yield
    except BrokenPipeError:
        raise
    except (TokenizerError, OSError) as error:
        raise TokenizerError(f"{name}: {getattr(error, 'strerror', None) or error}") from error
    except RecursionError:
        raise TokenizerError(f"{name}: it is nested too deeply") from None


def save(tok: Tokenizer, path: str | os.PathLike[str]) -> None:
    """Write a tokenizer.json. An existing file is replaced only once the new one is whole.

    It is of version 1.0. A loaded file of that version keeps its components as they were. A file of
    either version keeps its padding and truncation, which `tokenizers` applies and we do not. The
    role_to_token of a version 2.0 file has no place in 1.0, and is not kept.

    What the format cannot express goes under the key "tokenize_ref" in its model, which other
    libraries ignore. Except for exact_scores, a warning then says which words they will encode
    differently.

        byte_fallback   true for byte fallback in WordPiece or with end_of_word
        boundary_byte   true if <0x20> then stands for a word's boundary
        rare            the pieces that `restrict` splits
        ties            lists of pieces whose merges share one rank, as in some .model files
        extra_merges    [rank, left, right] for each merge of a character that has no piece, by rank
        reserved        special tokens of one character that text must not give, as in a .model
        exact_scores    true if Unigram's scores must be read to the last bit, or ties could swap

    Other libraries also differ, with no warning, in the corners that `load` lists and in these:
    - In a WordPiece that was made here, they take a word that starts with "##" for a piece that
      continues a word. We know such a file by its decoder, so leave that as it is.
    - Even if told not to look for special tokens, they can take the text "</s>", "<unk>" or
      "<0x41>" for that piece, if the split rule leaves it in one word. This happens in WordPiece
      and Unigram, and in a BPE with ignore_merges, such as our copy of Mistral's v7 .model.
    """
    _require(isinstance(tok, Tokenizer), f"save needs a Tokenizer first, not {type(tok).__name__}")
    _require(isinstance(path, str | os.PathLike), "save needs a path")
    file = tok._pipeline.describe()
    _check_stages(file)  # what is saved must load
    data = json.dumps(file, ensure_ascii=False, indent=1).encode() + b"\n"
    _require(len(data) <= _LARGEST_FILE, "the file would be larger than the limit of 256 MiB")
    ours = file["model"].get("tokenize_ref") or {}
    for key, warning in _IGNORED_ELSEWHERE.items():
        if ours.get(key):
            warnings.warn(warning, stacklevel=2)
    _write(path, data)


_IGNORED_ELSEWHERE = {
    "byte_fallback": "tokenizer.json has no byte fallback for WordPiece or with end_of_word: other "
    "libraries will give other ids for any word that needs a byte piece. To fit them, train with "
    "byte_fallback=False (--no-byte-fallback), and give a WordPiece the split rule bert too",
    "rare": "other libraries ignore restrict: they will give other ids for any word in which it "
    "splits one of the rare pieces",
    "ties": "other libraries ignore ties between scores: they can give other ids for any word in "
    "which two tied merges compete",
    "extra_merges": "other libraries ignore merges of a character that has no piece: they can give "
    "other ids for any word that holds such a character",
    "reserved": "other libraries ignore that text must not give a special token of one character: "
    "they can give its id for any word that holds that character",
}


def _write(path: str | os.PathLike[str], data: bytes) -> None:
    if (descriptor := _descriptor(path)) is not None:
        with _about(path), open(descriptor, "wb", closefd=False) as stream:
            stream.write(data)
        return
    with _draft(path) as (draft, target):
        with draft.open("wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def _descriptor(path: str | os.PathLike[str]) -> int | None:
    """If a path names a stream that is open, return its number. The file behind it is not ours."""
    file = Path(path)
    if match := re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]{1,9})", file.as_posix()):
        return int(match[1])
    if os.path.islink(file) and os.path.exists(file):
        return _descriptor(file.parent / file.readlink())
    return {"/dev/stdout": 1, "/dev/stderr": 2}.get(file.as_posix())


@contextmanager
def _draft(path: str | os.PathLike[str]) -> Iterator[tuple[Path, Path]]:
    """Make an empty file beside the target, yield both, and remove the draft if it is left."""
    with _about(path):
        _require(os.path.basename(path) not in ("", "."), "it names a folder, not a file")
        target = Path(os.path.realpath(path))
        _require(target.is_file() or not target.exists(), "it is not a regular file")
        _require(os.access(target, os.W_OK) or not target.exists(), "it is read-only")
        draft = target.with_name(f".{os.urandom(8).hex()}.tmp")
        draft.touch(exist_ok=False)
        try:
            yield draft, target
        finally:
            draft.unlink(missing_ok=True)


# 12. The pipeline ---------------------------------------------------------------------------------
# Uncased BERT's pipeline takes the text "Zoë, slowest" through these steps:
#
#   normalizers      zoe, slowest                           section 13
#   pre-tokenizers   zoe | , | slowest                      section 10
#   model            zoe | , | slow ##est                   section 9
#   vocabulary       11199 1010 4030 4355                   here
#   template         101 11199 1010 4030 4355 102           here
#   decoder          [CLS] zoe, slowest [SEP]               section 16


@dataclass(frozen=True)
class _Pipeline:
    """All that a tokenizer is, in the order in which text meets it."""

    normalizers: Sequence["_Stage"]  # the first one finds the special tokens
    pre_tokenizers: Sequence["_Splitter | _Rewrite"]
    model: _Model
    vocabulary: Final["_Vocabulary"]  # a bare string would break an import by the file's path
    template: tuple[Sequence[int], Sequence[int]]  # the ids before the text, and after it
    decoder: Final["_Decoder"]
    describe: Callable[[], _Json]  # returns its description; only the top level may be changed
    trim_spans: bool = False  # true if spans leave out the spaces at their ends

    @cached_property
    def stages(self) -> "Sequence[_Stage]":
        return [*self.normalizers, *self.pre_tokenizers]

    @cached_property
    def added_ids(self) -> set[int]:
        finders = [stage for stage in self.normalizers if isinstance(stage, _Finder)]
        return {token.id for finder in finders for token in finder.tokens.values()}

    @cached_property
    def early_stages(self) -> "Sequence[_Stage]":
        """The stages that see the text as a whole."""
        return self.stages[: len(self.stages) - len(self.late_stages)]

    @cached_property
    def late_stages(self) -> "Sequence[_Splitter | _Rewrite]":
        """The rest. They treat a word alike wherever it stands, so their results can be cached."""
        late: list[_Splitter | _Rewrite] = []
        for stage in self.pre_tokenizers:
            late.append(stage)
            if isinstance(stage, _Rewrite) and stage.only_at_start:
                late = []
        return late


_NO_ID = -1  # stands for text that must be refused, until its place in the caller's string is known


@dataclass(frozen=True)
class _Vocabulary:
    """The ids, and what to write for a piece that has none."""

    pieces: Mapping[int, str]  # all of them, by id
    ordinary: Mapping[str, int]  # the ids of the pieces that text can spell
    special_ids: frozenset[int]
    affixes: _Affixes = _Affixes()
    unknown: int | None = None
    refusal: str = ""  # why a character that has no piece is an error, or "" if it is none
    byte_ids: Mapping[int, int] = field(default_factory=dict)  # by byte, if it has byte fallback
    boundary_byte: bool = False  # true if <0x20> is a word's boundary: see `look_up`
    fuse_unknown: bool = False  # true if neighbouring unknown characters make one token
    whole_unknown: bool = False  # true if one piece without an id makes its whole word unknown

    @cached_property
    def ids(self) -> dict[str, int]:
        return {piece: id for id, piece in sorted(self.pieces.items())}

    @cached_property
    def special_tokens(self) -> dict[str, int]:
        return {self.pieces[id]: id for id in sorted(self.special_ids)}

    def look_up(self, word: str, pieces: list[str]) -> list[_Placed]:
        """Give each piece of a word its id and its place in the word, as `encode_text` does.

        Byte pieces cannot carry "##" or `end_of_word`. So if the split rule drops whitespace,
        <0x20> goes before those that start a WordPiece word, and after those that end a BPE word.
        Without byte fallback, the unknown token stands for a character (BPE), for a run of them
        (Unigram), or for the whole word (WordPiece). A file that has neither gets _NO_ID if it has
        a `refusal`, and otherwise leaves the piece out, with a warning.
        """
        placed: list[_Placed] = []
        end = 0
        for piece in pieces:
            start = end
            size = len(piece) if start == 0 else len(piece) - len(self.affixes.prefix)
            end = min(start + size, len(word))  # a suffix takes up no place
            if piece in self.ordinary:
                placed.append((self.ordinary[piece], start, end))
            elif _bytes_can_write(word[start:end], self.byte_ids):
                if self.boundary_byte and self.affixes.prefix and start == 0:
                    placed.append((self.byte_ids[0x20], start, start))
                for i in range(start, end):
                    placed += [(self.byte_ids[byte], i, i + 1) for byte in word[i].encode()]
                if self.boundary_byte and self.affixes.suffix and end == len(word):
                    placed.append((self.byte_ids[0x20], end, end))
            elif self.refusal:
                placed.append((_NO_ID, start, end))
            elif self.unknown is None:
                _warn_of_left_out_text()
            elif self.whole_unknown:
                return [(self.unknown, 0, len(word))]
            elif self.fuse_unknown and placed and placed[-1][0] == self.unknown:
                placed[-1] = self.unknown, placed[-1][1], end
            else:
                placed.append((self.unknown, start, end))
        return placed

    def pieces_of(self, ids: list[int], skip_special: bool) -> list[str]:
        try:
            numbers: Iterable[int] = map(operator.index, ids)
            if skip_special:
                numbers = [id for id in numbers if id not in self.special_ids]
            return list(map(self.pieces.__getitem__, numbers))
        except KeyError as error:
            id = error.args[0]
            last = max(self.pieces)
            cause = "the vocabulary skips it" if 0 <= id < last else f"ids run from 0 to {last}"
            raise TokenizerError(f"no piece has the id {id}: {cause}") from None
        except TypeError as error:
            raise TokenizerError(f"ids must be a sequence of integers: {error}") from None


def _warn_of_left_out_text() -> None:
    """Logs keep a warning, so it quotes no text."""
    warnings.warn("some text has no id in this file, and is left out", stacklevel=1)


def _bytes_can_write(text: str, byte_ids: Collection[int]) -> bool:
    """Is there byte fallback, with a piece for each byte of `text`?"""
    return bool(byte_ids) and all(byte in byte_ids for byte in text.encode())


# 13. Normalization --------------------------------------------------------------------------------
# *Normalization* rewrites text before it is split, so that what should read alike is alike.

_Edit = tuple[int, int, str]  # a start, an end, and what replaces the text between them


class _Rewrite:
    """A stage that changes text. Its `edits` define it, and `apply` may be any quicker way."""

    only_at_start = False  # true if it applies only where the caller's string starts

    def edits(self, text: str) -> Iterable[_Edit]:
        """Return the changes, from left to right and without overlap."""
        raise NotImplementedError

    def apply(self, text: str) -> str:
        output = []
        done = 0
        for start, end, new in self.edits(text):
            output += [text[done:start], new]
            done = end
        return "".join(output) + text[done:]


@dataclass(frozen=True)
class _Replace(_Rewrite):
    """Replace each match of `pattern` with `new`."""

    pattern: str
    new: str
    only_at_start: bool = False

    def edits(self, text: str) -> Iterable[_Edit]:
        if not text:  # a decoder can get an empty piece, in which Hugging Face finds no match
            return []
        return ((start, end, self.new) for start, end in _find(self.pattern, text))


@dataclass(frozen=True)
class _Literal(_Rewrite):
    old: str
    new: str

    def edits(self, text: str) -> Iterable[_Edit]:
        return ((*match.span(), self.new) for match in re.finditer(re.escape(self.old), text))

    def apply(self, text: str) -> str:
        return text.replace(self.old, self.new)


@dataclass(frozen=True)
class _Prepend(_Rewrite):
    opening: str
    unless: tuple[str, ...] = ()  # a text that starts with one of these gets nothing
    only_at_start: bool = False

    def edits(self, text: str) -> Iterable[_Edit]:
        return [] if text.startswith(self.unless) else [(0, 0, self.opening)]


@dataclass(frozen=True)
class _Convert(_Rewrite):
    """Pass text through `function`, which changes only the matches of `pattern`, each on its own.

    If converting a match character by character gives the same, each character is its own edit.
    Otherwise they share a span, as marks that a normal form reorders do with their letter. Hugging
    Face gives each its own, so a Metaspace "first" after a split differs if such marks come first.
    """

    pattern: str
    function: Callable[[str], str]

    def edits(self, text: str) -> Iterable[_Edit]:
        for start, end in _find(self.pattern, text):
            whole = self.function(text[start:end])
            singly = list(map(self.function, text[start:end])) if end - start > 1 else [whole]
            if whole == "".join(singly):
                for i, new in enumerate(singly, start):
                    yield i, i + 1, new
            else:
                yield start, end, whole

    def apply(self, text: str) -> str:
        return self.function(text)


def _lowercase(text: str) -> str:
    """Lowercase character by character: str.lower alone gives a word's last sigma its own form."""
    return text.replace("Σ", "σ").lower()


def _normal_form(form: Any, text: str) -> str:
    """Return unicodedata.normalize(form, text), which is quadratic in a long unsorted run of marks.

    Every form begins by decomposing and sorting the marks, so doing that first changes nothing.
    """

    def sort(run: re.Match[str]) -> str:
        marks = "".join(unicodedata.normalize(form.replace("C", "D"), mark) for mark in run[0])
        groups = groupby(marks, lambda mark: unicodedata.combining(mark) > 0)
        return "".join("".join(sorted(group, key=unicodedata.combining)) for _, group in groups)

    if text.isascii():
        return text
    return unicodedata.normalize(form, _regex(r"[\p{M}\uff9e\uff9f]{32,}", text).sub(sort, text))


# A normal form treats each cluster on its own: a character and what can combine with it, which is
# marks, Hangul jamo (also in their compatibility and half-width forms) and Kirat Rai's vowels.
_COMBINING = r"[\p{M}\u1160-\u11ff\u3131-\u318e\uff9e-\uffdc\x{16d67}\x{16d68}]"
_CLUSTER = rf"[^\x00-\x7f]{_COMBINING}*|[\x00-\x7f]{_COMBINING}+"
_FORMS = "NFC", "NFD", "NFKC", "NFKD"


@cache
def _byte_alphabet() -> str:
    """Return the characters that spell the 256 bytes at byte level: see the notes for porters."""
    spare = map(chr, range(0x100, 0x200))
    visible = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    return "".join(chr(byte) if byte in visible else next(spare) for byte in range(256))


def _spell_bytes(text: str) -> str:
    return text.encode().decode("latin-1").translate(_byte_alphabet())


_TO_BYTE_LEVEL = _Convert("[^!-~]", _spell_bytes)


class _Charsmap(_Rewrite):
    """SentencePiece's normalization, "Precompiled": at each place, replace the longest key.

    The table is a 32-bit length, a double-array trie (darts-clone) of that length whose keys are
    UTF-8, and the NUL-ended replacements. A unit of the trie holds its byte in bits 0 to 7, "a key
    ends here" in bit 8, and from bit 10 an offset, times 256 if bit 9 is set. Its child is at index
    XOR offset XOR byte. The child for byte 0 is a *value*: bit 31, and the replacement's position.
    """

    IS_VALUE = 0x80000000  # bit 31
    LABEL = IS_VALUE | 0xFF  # under this mask a unit is its byte, unless it is a value
    ENDS_KEY = 0x100

    def __init__(self, encoded: str) -> None:
        with self.damage():
            table = binascii.a2b_base64(encoded, strict_mode=True)
            [size] = struct.unpack_from("<I", table)
            self.units = struct.unpack_from(f"<{size // 4}I", table, 4)
            self.replacements = table[4 + size :]
            offsets = [unit >> 10 << (8 if unit & 0x200 else 0) for unit in self.units]
            self.children = [index ^ offset for index, offset in enumerate(offsets)]
            last = max(0, max(self.units) - self.IS_VALUE)
            _require(0 in self.replacements[last:], "its replacements are cut off")
            quiet = self.quiet_characters()
        loud = f"[^{re.escape(quiet)}]" if quiet else r"[\s\S]"
        self.loud_runs = re.compile(f"{loud}{loud}*")  # `re` finds this faster than with +
        self.run_edits = _Cache(self.scan)

    def quiet_characters(self) -> str:
        """Return the ASCII characters that are no keys, and stand in keys only at their start."""
        inner = set()  # the `children` of every node but the root
        for index, unit in enumerate(self.units):
            if index > 0 and unit < self.IS_VALUE and self.children[index] != index:
                inner.add(self.children[index])
        labels = [unit & self.LABEL for unit in self.units]
        later = {label for index, label in enumerate(labels) if index ^ label in inner}
        first_only = [chr(byte) for byte in range(128) if byte not in later]
        return "".join(char for char in first_only if not self.longest_key(char, 0))

    @contextmanager
    def damage(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, IndexError, struct.error) as error:
            raise TokenizerError(f"the Precompiled table is damaged: {error}") from None

    def longest_key(self, text: str, start: int) -> tuple[int, int] | None:
        """Return where the longest key at `start` ends, and where its replacement is."""
        index = 0
        found = None
        for i in range(start, len(text)):
            for byte in text[i].encode():
                index = self.children[index] ^ byte
                if self.units[index] & self.LABEL != byte or not byte:
                    return found
            if self.units[index] & self.ENDS_KEY:
                found = i + 1, self.units[self.children[index]] & ~self.IS_VALUE
        return found

    def scan(self, text: str) -> list[_Edit]:
        edits = []
        done = 0
        with self.damage():
            for start in range(len(text)):
                if start >= done and (found := self.longest_key(text, start)):
                    done, at = found
                    new = self.replacements[at : self.replacements.index(0, at)]
                    edits.append((start, done, new.decode()))
        return edits

    def edits(self, text: str) -> Iterable[_Edit]:
        """Scan only the runs that are not quiet, each with the character before it."""
        for run in self.loud_runs.finditer(text):
            offset = max(run.start() - 1, 0)
            for start, end, new in self.run_edits[text[offset : run.end()]]:
                yield offset + start, offset + end, new


# 14. Stages and spans -----------------------------------------------------------------------------
# On its way to the model, text passes through *stages*. A `_Finder` takes tokens out of it, a
# `_Rewrite` changes it, and a `_Splitter` cuts it. Each works on every *chunk* that the one before
# left. A chunk can say where it came from, but works that out only when it is asked.
#
# A splitter has `_spans(text)`, where the words are; none is empty. It also has `_words(text)`, a
# quicker way to those words, or to others that give the same ids.

_Splitter = Union[Split, "_Cut"]


class _Added(NamedTuple):
    """A token that is found in text before the model sees it. Only files add any but special."""

    id: int
    special: bool = True  # true if it is found only when it is allowed
    single_word: bool = False  # true if it is found only between non-word characters
    lstrip: bool = False  # true if it swallows the whitespace before it
    rstrip: bool = False  # and after it


_WORD_CHARACTER = r"[\w\u200c\u200d]"  # outside its patterns, Hugging Face counts the joiners too


class _Finder:
    """The stage that finds added tokens: the leftmost, and the longest that starts there."""

    def __init__(self, tokens: Mapping[str, _Added]) -> None:
        self.tokens = tokens
        self.only_special = all(token.special for token in tokens.values())
        self.trie = _Trie(_checked_pieces(tokens), tokens.__getitem__)
        # A pattern finds where to ask the trie. For <s> and <pad> it is [<](?=[ps][>a]).
        columns = islice(zip(*tokens, strict=False), 16)
        sets = [f"[{re.escape(''.join(sorted(set(column))))}]" for column in columns]
        self.openings = re.compile("".join([*sets[:1], "(?=", *sets[1:], ")"]))

    def find(self, text: str, allowed: _Ids) -> Iterator[_Placed]:
        if not self.tokens or (self.only_special and not allowed):
            return
        is_space = _compile(r"\s").match
        done = 0
        for token, start, end in self.matches(text, allowed):
            if token.special and token.id not in allowed:
                continue
            neighbours = text[start - 1 : start] + text[end : end + 1]
            if token.single_word and any(_find(_WORD_CHARACTER, neighbours)):
                continue
            while token.lstrip and start > done and is_space(text, start - 1):
                start -= 1
            while token.rstrip and is_space(text, end):
                end += 1
            yield token.id, start, end
            done = end

    def matches(self, text: str, allowed: _Ids) -> Iterator[tuple[_Added, int, int]]:
        """Yield the tokens; each hides any that start inside it. With `allowed` empty, special ones
        still hide others, as in Hugging Face's code. Otherwise those not in it are ignored."""
        end = 0
        for opening in self.openings.finditer(text):
            start = opening.start()
            if start >= end:
                for length, token in reversed(self.trie.matches(text, start)):
                    is_ignored = allowed and token.special and token.id not in allowed
                    if not is_ignored:
                        end = start + length
                        yield token, start, end
                        break


_ADD_LEAD = _Replace(r"\A(?=\s)", "\uffff", only_at_start=True)  # a noncharacter, not for text


class _DropLead:
    """The stage that lets a counted word be read as if it stood inside a text.

    A file can treat the start of a text specially: it puts ▁ there, or strips whitespace. So a word
    that starts with whitespace gets one character in front, the *lead*. This stage drops the lead
    and the file's ▁, which are just the characters whose origin ends at 0. In Llama 2, with ? for
    the lead, " cat" becomes "? cat", then "▁?▁cat", and then "▁cat".
    """

    @classmethod
    def added_to(cls, pipeline: _Pipeline) -> _Pipeline:
        """Put the stage right after the rewrites, so that no added token or split rule meets the
        lead. If a pre-tokenizer puts ▁ in front, put the stage after that too."""
        first_finder, *rest = pipeline.normalizers
        rewrites = [stage for stage in rest if isinstance(stage, _Rewrite)]
        finders = [stage for stage in rest if isinstance(stage, _Finder)]
        rules = pipeline.pre_tokenizers
        ends = [i + 1 for i, rule in enumerate(rules) if isinstance(rule, _Prepend)]
        place = max(ends, default=0)
        early: list[_Stage] = [first_finder, _ADD_LEAD, *rewrites, cls(), *finders]
        if place:
            early += [*rules[:place], cls()]
        return replace(pipeline, normalizers=early, pre_tokenizers=rules[place:])


_Stage = _Finder | _Rewrite | _Splitter | _DropLead


class _Origin(NamedTuple):
    """Character i of a chunk came from starts[i] to ends[i] in the caller's string."""

    starts: Sequence[int]
    ends: Sequence[int]

    def span(self, start: int, end: int) -> _Span:
        """Return where the chunk's text[start:end] came from. What is empty stays empty."""
        if start < end:
            return self.starts[start], self.ends[end - 1]
        point = self.starts[start] if start < len(self.starts) else self.ends[-1]
        return point, point

    def slice(self, start: int, end: int) -> "_Origin":
        return _Origin(self.starts[start:end], self.ends[start:end])

    def edited(self, edits: Iterable[_Edit]) -> "_Origin":
        """Each character that an edit writes comes from all that the edit replaces."""
        starts = array("I")
        ends = array("I")
        done = 0
        for start, end, new in edits:
            if len(new) == 1 and end - start == 1:
                continue  # one character for another moves nothing
            first, last = self.span(start, end)
            starts.extend(self.starts[done:start])
            starts.extend([first] * len(new))
            ends.extend(self.ends[done:start])
            ends.extend([last] * len(new))
            done = end
        starts.extend(self.starts[done:])
        ends.extend(self.ends[done:])
        return _Origin(starts, ends)


@dataclass
class _Chunk:
    text: str
    trace: Callable[[], _Origin]
    first_size: int  # its length before any rewrites
    id: int | None = None  # set if the text is an added token, which later stages leave alone

    @cached_property
    def origin(self) -> _Origin:
        return self.trace()

    def slice(self, start: int, end: int, id: int | None = None) -> "_Chunk":
        return _Chunk(self.text[start:end], lambda: self.origin.slice(start, end), end - start, id)

    def rewritten(self, rewrite: _Rewrite) -> "_Chunk":
        text = _bounded(rewrite.apply(self.text), self.first_size)
        return _Chunk(text, lambda: self.origin.edited(rewrite.edits(self.text)), self.first_size)


def _as_chunk(text: str) -> _Chunk:
    return _Chunk(text, lambda: _Origin(range(len(text)), range(1, len(text) + 1)), len(text))


def _bounded(text: str, first_size: int) -> str:
    if len(text) > 100 * first_size + 1000:
        raise TokenizerError("rewrites may grow a text to at most 100 times its length, plus 1,000")
    return text


def _rewritten(rewrites: Iterable[_Rewrite], text: str) -> str:
    """Return the text that `_run` would leave, quickly."""
    first_size = len(text)
    for rewrite in rewrites:
        if text:
            text = _bounded(rewrite.apply(text), first_size)
    return text


def _run(stages: Iterable[_Stage], chunk: _Chunk, allowed: _Ids = ()) -> Iterator[_Chunk]:
    """Yield the chunks that the stages make of one. `allowed` has the special ids to be found."""
    chunks: Iterable[_Chunk] = [chunk]
    for stage in stages:
        chunks = _run_stage(stage, chunks, allowed)
    return (chunk for chunk in chunks if chunk.text)


def _run_stage(stage: _Stage, chunks: Iterable[_Chunk], allowed: _Ids) -> Iterator[_Chunk]:
    for chunk in chunks:
        if chunk.id is not None or not chunk.text:
            yield chunk
        elif isinstance(stage, _Finder):
            done = 0
            for id, start, end in stage.find(chunk.text, allowed):
                yield chunk.slice(done, start)
                yield chunk.slice(start, end, id)
                done = end
            yield chunk.slice(done, len(chunk.text)) if done else chunk
        elif isinstance(stage, _DropLead):
            yield chunk.slice(chunk.origin.ends.count(0), len(chunk.text))
        elif not isinstance(stage, _Rewrite):
            yield from starmap(chunk.slice, stage._spans(chunk.text))
        elif stage.only_at_start and chunk.origin.starts[0] > 0:
            yield chunk
        else:
            yield chunk.rewritten(stage)


def _trimmed(placed: Iterable[_Placed], text: str, added: Container[int]) -> Iterator[_Placed]:
    """Leave the spaces at their ends out of the spans, and of an added token's all whitespace."""
    for id, start, end in placed:
        blank = None if id in added else " "
        start = end - len(text[start:end].lstrip(blank))
        yield id, start, start + len(text[start:end].rstrip(blank))


def _tokens(placed: Iterable[_Placed], pieces: Mapping[int, str]) -> list[Token]:
    """Make the tokens. Where one character became several words, an empty span between two of them
    would make spans go back. It is widened to the whole character."""
    tokens: list[Token] = []
    make = partial(tuple.__new__, Token)  # as Token._make, in half the time
    last_start = last_end = 0
    for id, start, end in placed:
        if start < last_start:
            tokens[-1] = tokens[-1]._replace(start=start)
        if end > last_end:
            last_end = end
        last_start = start
        tokens.append(make((id, pieces[id], start, last_end)))
    return tokens


# 15. Fast encoding --------------------------------------------------------------------------------


class _Encoder:
    """Equals running `stages`, having the model spell each word, and `_Vocabulary.look_up`.

    An encoder does the rewrites up to the first split, and that split. It leaves each word to an
    inner encoder for the remaining stages, and caches the answer. Most words have been seen before,
    so most of encoding is one search and one lookup a word. With `sample` in place of the model's
    own spelling, nothing is cached.
    """

    def __init__(
        self,
        pipeline: _Pipeline,
        stages: Sequence[_Splitter | _Rewrite],
        sample: Callable[[str], list[str]] | None = None,
        is_inner: bool = False,
    ) -> None:
        self.vocabulary = pipeline.vocabulary
        self.segment = sample or pipeline.model.segment
        self.is_inner = is_inner
        self.rewrites: list[_Rewrite] = []
        self.split: _Splitter | None = None
        for i, stage in enumerate(stages):
            if not isinstance(stage, _Rewrite):
                self.split = stage
                inner = self.inner = _Encoder(pipeline, stages[i + 1 :], sample, is_inner=True)
                self.word_ids = inner.ids if sample else _Cache(inner.ids).__getitem__
                self.word_placed = inner.in_word if sample else _Cache(inner.in_word).__getitem__
                break
            self.rewrites.append(stage)

    def ids(self, text: str) -> Sequence[int]:
        if self.rewrites:
            text = _rewritten(self.rewrites, text)
        if self.split:
            words = self.split._words(text)
            if len(words) == 1 and self.is_inner:  # the outer encoder caches this answer already
                return self.inner.ids(words[0])
            return tuple(reduce(operator.iadd, map(self.word_ids, words), []))  # a quick join
        pieces = self.segment(text)
        try:
            return tuple(map(self.vocabulary.ordinary.__getitem__, pieces))
        except KeyError:
            return tuple(id for id, _, _ in self.vocabulary.look_up(text, pieces))

    def placed(self, chunk: _Chunk) -> Iterator[_Placed]:
        """Yield the same ids, with their spans in the caller's string."""
        if chunk.id is not None:
            yield chunk.id, *chunk.origin.span(0, len(chunk.text))
            return
        for rewrite in self.rewrites:
            if chunk.text:
                chunk = chunk.rewritten(rewrite)
        text, origin = chunk.text, chunk.origin
        if self.split is None:
            for id, start, end in self.vocabulary.look_up(text, self.segment(text)):
                yield id, *origin.span(start, end)
            return
        starts, ends = origin
        for word_start, word_end in self.split._spans(text):
            for id, start, end in self.word_placed(text[word_start:word_end]):
                if start < end:  # the usual case of the lines below, written out for speed
                    yield id, starts[word_start + start], ends[word_start + end - 1]
                else:
                    yield id, *origin.slice(word_start, word_end).span(start, end)

    def in_word(self, word: str) -> Sequence[_Placed]:
        """Return the ids with their spans in the word, which hold wherever it stands."""
        return tuple(self.placed(_as_chunk(word)))


class _Cut:
    """Cuts a BPE word between characters that no merge joins, which changes no id.

    Chinese has no spaces, so its words seldom repeat, and a cache is of no use. But the chunks
    between these cuts do repeat.
    """

    def __init__(self, seams: Container[Pair], vocabulary: _Vocabulary) -> None:
        self.seams = seams
        self.known = vocabulary.ordinary
        self.may_fuse = vocabulary.fuse_unknown and len(vocabulary.byte_ids) < 256

    def _spans(self, text: str) -> Iterable[_Span]:
        cuts = [i for i, pair in enumerate(pairwise(text), 1) if pair not in self.seams]
        if self.may_fuse:  # then unknown characters must stay together, to make one token
            cuts = [i for i in cuts if text[i] in self.known]
        return pairwise([0, *cuts, len(text)]) if text else []

    def _words(self, text: str) -> list[str]:
        if len(text) <= 32 and text[-1:].isascii():
            return [text]  # it is likely English, where the cuts would cost more than they save
        return [text[start:end] for start, end in self._spans(text)]


class _Cache(dict[str, _T]):
    """The results of a function of words, for at most 200,000 words of at most 32 characters.

    Threads can share it: at worst a result is computed twice.
    """

    def __init__(self, function: Callable[[str], _T]) -> None:
        self.function = function

    def __reduce__(self) -> tuple[Any, ...]:
        return _Cache, (self.function,)  # a pickle must not hold anybody's text

    def __missing__(self, word: str) -> _T:
        result = self.function(word)
        if len(word) <= 32:
            if len(self) >= 200_000:
                self.clear()
            self[word] = result
        return result


# 16. Decoding -------------------------------------------------------------------------------------
# Rewrites turn each piece into what it stands for. That may be half a character, so here a str
# carries a byte above 127 as a lone surrogate, which is Python's "surrogateescape".


@dataclass(frozen=True)
class _Decoder:
    first: Sequence[_Rewrite]  # for the first piece
    rest: Sequence[_Rewrite]  # for each later one
    blank: str = " "  # a character that is then stripped from the whole text:
    leading: int = 0  # up to this many at its start
    trailing: int = 0  # and this many at its end
    respelled: Mapping[str, str] = field(default_factory=dict)  # what the rewrites are to see

    def read(self, batches: Iterable[list[str]]) -> Iterator[str]:
        """Yield the text that each batch of pieces settles, and in the end the rest."""
        leading = self.leading  # those still to strip
        held = ""  # blanks that are stripped unless more text comes
        for text in codecs.iterdecode(self.data(batches), "utf-8", "replace"):
            at_start = min(leading, len(text) - len(text.lstrip(self.blank)))
            leading = leading - at_start if at_start == len(text) else 0
            text = held + text[at_start:]
            at_end = min(self.trailing, len(text) - len(text.rstrip(self.blank)))
            held = self.blank * at_end
            yield text.removesuffix(held)

    def data(self, batches: Iterable[list[str]]) -> Iterator[bytes]:
        started = False
        for pieces in batches:
            data = list(map(self.later_bytes.__getitem__, pieces))
            if pieces and not started:
                data[0] = self.bytes_of(self.first, pieces[0])
                started = True
            yield b"".join(data)

    @cached_property
    def later_bytes(self) -> _Cache[bytes]:
        return _Cache(partial(self.bytes_of, self.rest))

    def bytes_of(self, rewrites: Sequence[_Rewrite], piece: str) -> bytes:
        text = self.respelled.get(piece, piece)
        for rewrite in rewrites:  # unlike a text, a piece is rewritten even if it is empty
            text = _bounded(rewrite.apply(text), len(piece))
        return text.encode(errors="surrogateescape")


def _read_byte_piece(piece: str) -> str:
    if re.fullmatch(BYTE_NAME, piece):
        return bytes([int(piece[3:5], 16)]).decode(errors="surrogateescape")
    return piece


def _read_spelled_bytes(piece: str) -> str:
    values = list(map(_byte_alphabet().find, piece))
    return piece if -1 in values else bytes(values).decode(errors="surrogateescape")


_FROM_BYTE_PIECE = _Convert(r"[\s\S]+", _read_byte_piece)
_FROM_BYTE_LEVEL = _Convert(r"[\s\S]+", _read_spelled_bytes)


# 17. Writing a description ------------------------------------------------------------------------
# A *description* is the content of a tokenizer.json 1.0, as plain data. Every tokenizer but those
# of tiktoken is built from one, and `save` stores it. Options become one, and `extend` adds to one.


@dataclass(frozen=True)
class _Options:
    """The options of a `Tokenizer`, and the description that they stand for."""

    splits: Sequence[Split]
    specials: Sequence[str]
    normalizers: Sequence[_Json] = ()
    template: str | None = None
    unknown: str = "<unk>"
    byte_fallback: bool = False
    byte_level: bool = False
    ignore_merges: bool = False

    @cached_property
    def drops_whitespace(self) -> bool:
        return not any(" " in word for word in _split_all(self.splits, ["a b"]))

    def check(self, model: _Model) -> None:
        """Make sure that decoding can tell what each "##" and `end_of_word` means."""
        prefix, suffix = model._affixes
        usual = "##" if isinstance(model, WordPiece) else ""
        _require(prefix == usual, f"the prefix {_quoted(prefix)} works only in its own file")
        if suffix:
            _require(self.drops_whitespace, "end_of_word needs a split rule that drops whitespace")
        names = {*self.specials, *_special_tokens([self.unknown])}
        _check_no_affixes(model._affixes, names - {"<unk>"})

    def vocab(self, model: _Model) -> dict[str, int]:
        if self.byte_level:
            _require(self.unknown == "<unk>", "unknown_token does not apply to byte_level")
            plain_bpe = isinstance(model, BPE) and not model._affixes.suffix
            _require(plain_bpe, "byte_level applies only to BPE without end_of_word")
            spelled = set("".join(model.pieces)) <= set(_byte_alphabet())
            _require(spelled, "byte_level pieces are spelled in GPT-2's alphabet, with Ġ for space")
            reserved = sorted(_byte_alphabet())
        else:
            reserved = [self.unknown, *BYTE_PIECES] if self.byte_fallback else [self.unknown]
        distinct = dict.fromkeys([*self.specials, *reserved, *model.pieces])
        return {piece: id for id, piece in enumerate(distinct)}

    def describe(self, model: _Model, vocab: Mapping[str, int]) -> _Json:
        pre_tokenizers = list(map(_describe_split, self.splits))
        if self.byte_level:
            pre_tokenizers.append(_BYTE_LEVEL)
        file = _description(
            [_describe_special(token, vocab[token]) for token in self.specials],
            self.describe_model(model, dict(vocab)),
            normalizer=self.normalizers,
            pre_tokenizer=pre_tokenizers,
            post_processor=self.describe_template(vocab),
            decoder=list(self.describe_decoders(model._affixes)),
        )
        return dict(json.loads(json.dumps(file)))  # with no tuple, and no subclass of str

    def describe_template(self, vocab: Mapping[str, int]) -> list[_Json]:
        names = ["$A"] if self.template is None else str(self.template).split()
        once = f"the template {_quoted(self.template)} must hold $A once, for the text"
        _require(names.count("$A") == 1, once)
        for name in names:
            is_known = name == "$A" or name in self.specials
            _require(is_known, f"the template's {_quoted(name)} is no special token")

        def item(name: str, text: str, type_id: int) -> _Json:
            if name == "$A":
                return {"Sequence": {"id": text, "type_id": type_id}}
            return {"SpecialToken": {"id": name, "type_id": type_id}}

        # For other libraries: as in BERT, a pair's second text and what closes it have the type 1.
        single = [item(name, "A", 0) for name in names]
        pair = single + [item(name, "B", 1) for name in names[names.index("$A") :]]
        ids = {name: vocab[name] for name in self.specials}
        return [_describe_template(single, pair, ids)] if len(names) > 1 else []

    def describe_decoders(self, affixes: _Affixes) -> Iterator[_Json]:
        """Take the affixes off the pieces and, if whitespace was dropped, put a space back."""
        if affixes.prefix and self.drops_whitespace:
            yield _describe_replace(rf"\A(?!##|{BYTE_NAME}\z)", " ")
        if affixes.prefix:
            yield _DROP_PREFIX
        if affixes.suffix:
            ending = rf"(?<=[\s\S]){re.escape(affixes.suffix)}\z"
            if any(piece.endswith(affixes.suffix) for piece in [self.unknown, *BYTE_PIECES]):  # ">"
                ending += rf"(?<!\A{re.escape(self.unknown)})(?<!{BYTE_NAME})"
            yield _describe_replace(ending, " ")
        if self.byte_fallback:
            yield {"type": "ByteFallback"}
        if self.byte_level:
            yield _BYTE_LEVEL
        yield {"type": "Fuse"}
        if affixes.prefix and self.drops_whitespace:
            yield {"type": "Strip", "content": " ", "start": 1, "stop": 0}
        if affixes.suffix:
            yield _TRIM_END

    def describe_model(self, model: _Model, vocab: dict[str, int]) -> _Json:
        keys: _Json = {"byte_fallback": self.byte_fallback}
        if isinstance(model, Unigram):
            scores = model.scores
            reserved_score = unknown_score(scores) + 10
            keys["vocab"] = [[piece, scores.get(piece, reserved_score)] for piece in vocab]
            is_exact = any(score != _rounded_twice(score) for score in scores.values())  # hand-made
            keys = {"type": "Unigram", "unk_id": vocab[self.unknown], **keys}
            return _with_our_keys(keys, exact_scores=is_exact)
        keys["unk_token"] = None if self.byte_level else self.unknown
        ours: _Json = {}
        if self.byte_fallback and any(model._affixes):
            ours = {"byte_fallback": True, "boundary_byte": self.drops_whitespace}
        if isinstance(model, WordPiece):
            keys |= {"continuing_subword_prefix": "##", "max_input_chars_per_word": _NO_LIMIT}
            return _with_our_keys({"type": "WordPiece", **keys, "vocab": vocab}, **ours)
        keys["end_of_word_suffix"] = model._affixes.suffix or None
        keys |= {"ignore_merges": self.ignore_merges, "vocab": vocab, "merges": model.merges}
        return _with_our_keys({"type": "BPE", **keys}, **ours, rare=sorted(model._rare))


def _check_no_affixes(affixes: _Affixes, names: Iterable[str]) -> None:
    for name in names:
        if name != affixes.strip(name):
            raise TokenizerError(f"the special token {_quoted(name)} has a marker such as ##")


def _with_our_keys(model: _Json, **keys: Any) -> _Json:
    """Set keys under a model's "tokenize_ref", which is left out if it says nothing."""
    theirs = dict(model)
    ours = (theirs.pop("tokenize_ref", None) or {}) | keys
    return theirs | {"tokenize_ref": ours} if any(ours.values()) else theirs


def _description(added_tokens: list[_Json], model: _Json, **slots: Sequence[_Json]) -> _Json:
    file = _HEADER | {"added_tokens": added_tokens}
    for slot, key in _MEMBERS.items():
        components = list(slots.get(slot, []))
        if len(components) > 1:
            file[slot] = {"type": "Sequence", key: components}
        else:
            file[slot] = components[0] if components else None
    return file | {"model": model}


def _describe_special(token: str, id: int) -> _Json:
    return {"id": id, "content": token, **_ADDED_FLAGS, "special": True}


def _describe_split(split: Split) -> _Json:
    behavior = split.behavior.title().replace("_", "")
    options = {"pattern": {"Regex": split.pattern}, "behavior": behavior}
    return {"type": "Split", **options, "invert": bool(split.invert)}


def _describe_replace(pattern: str, content: str, kind: str = "Regex") -> _Json:
    return {"type": "Replace", "pattern": {kind: pattern}, "content": content}


def _describe_metaspace(space: str, scheme: str, split: bool) -> _Json:
    return {"type": "Metaspace", "replacement": space, "prepend_scheme": scheme, "split": split}


def _describe_template(single: list[Any], pair: list[Any], ids: Mapping[str, int]) -> _Json:
    named = {name: {"id": name, "ids": [id], "tokens": [name]} for name, id in ids.items()}
    return {"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": named}


_HEADER: _Json = {"version": "1.0", "truncation": None, "padding": None}
_BYTE_LEVEL_KEYS = {"add_prefix_space": True, "trim_offsets": True, "use_regex": True}
_BYTE_LEVEL = {"type": "ByteLevel", **dict.fromkeys(_BYTE_LEVEL_KEYS, False)}
# This drops a last space. Strip would too, but in Hugging Face's code it fails on an empty text.
_TRIM_END = _describe_replace(r" \z", "")
# Every WordPiece that we have ever saved has this decoder, and `_build_model` knows ours by it.
_DROP_PREFIX = _describe_replace(r"\A##", "")
_NORMALIZERS: dict[str, list[_Json]] = {
    **{form.lower(): [{"type": form}] for form in _FORMS},
    "lowercase": [{"type": "Lowercase"}],
    "strip_accents": [{"type": "NFD"}, _describe_replace(r"\p{Mn}", "")],  # Indic vowel signs too
}


def _normalizers(normalize: str | Sequence[str]) -> list[_Json]:
    components = []
    for name in _listed("normalize", normalize):
        components += _NORMALIZERS[_choice("normalization", name, _NORMALIZERS)]
    return components


# 18. Other formats --------------------------------------------------------------------------------
# Each but tiktoken's is read into a description, which gives the ids and text of its own library.


def _from_version_2(file: _Json) -> _Json:
    """Read what Hugging Face's tokenizers 1.0 writes. It has taken two pre-tokenizers apart: what
    they put in front of a text is the "piece_normalizer", and the model says if it reads bytes."""
    slots = dict.fromkeys([*_MEMBERS, "piece_normalizer", "role_to_token", "padding", "truncation"])
    file = _only_keys(file, version=str, added_tokens=[], model=dict, **slots)
    listed = {slot: [_as_version_1(c, slot) for c in _components(file, slot)] for slot in _MEMBERS}
    _add_piece_normalizer(file["piece_normalizer"], listed["normalizer"], listed["pre_tokenizer"])
    model = dict(file["model"])
    byte_level = model.pop("byte_level", None)
    _require(byte_level in (True, False, None), "byte_level must be true or false")
    if byte_level:
        listed["pre_tokenizer"].append(_BYTE_LEVEL)
        listed["decoder"] = [_BYTE_LEVEL]
    if model.get("max_input_chars_per_word", 0) is None:
        model["max_input_chars_per_word"] = _NO_LIMIT
    tokens = [_keys(token, **_ADDED_TOKEN, control=False) for token in file["added_tokens"]]
    for token in tokens:
        del token["control"]  # it changes neither ids nor text
    names = {token["id"]: token["content"] for token in tokens}
    listed["post_processor"] = [_from_template_2(each, names) for each in listed["post_processor"]]
    settings = {key: file[key] for key in ("truncation", "padding")}  # both versions spell them so
    return _description(tokens, model, **listed) | settings


def _as_version_1(component: _Json, slot: str) -> _Json:
    match component:
        case {"pattern": {"Regex": {"pattern": str(pattern), "syntax": syntax}}}:
            if _choice("syntax", syntax, ["oniguruma", "fancy_regex"]) == "fancy_regex":
                _check_fancy(pattern)
            if _has_g(pattern):  # after an empty match it has another meaning
                _require(not _may_be_empty(pattern), r"a pattern with \G must not match empty text")
            component = component | {"pattern": {"Regex": pattern}}
        case {"type": "ByteLevel"} if slot == "decoder":
            return _BYTE_LEVEL
    defaults: dict[str, _Json] = {
        "Split": {"behavior": "Isolated", "invert": False},
        "Digits": {"individual_digits": False},
    }
    return defaults.get(component["type"], {}) | component


def _check_fancy(pattern: str) -> None:
    """Refuse what fancy-regex, the other dialect of version 2.0, reads unlike Oniguruma."""
    unescaped = re.sub(r"\\[pPx]\{\w+}|\\[^wWbB<>]", "_", pattern)
    unlike = _either(
        r"\\.",  # an escape that is left: the two disagree on what a word is
        r"\[[^]]*(?:--|~~)",  # an operation on sets
    )
    outside_classes = _either(
        "[$^]",  # an end of the text, and not of each line
        r"\{,|[?*+}]\{|}\+|\{\d+}\?",  # a repeat with no least number, or a repeat of a repeat
    )
    found = re.search(unlike, unescaped)
    found = found or re.search(outside_classes, re.sub(r"\[[^]]*]", "_", unescaped))
    if found:
        raise TokenizerError(f"{_quoted(found[0])} is not supported in the syntax fancy_regex")


def _from_template_2(component: _Json, names: Mapping[int, str]) -> _Json:
    """It lists ids where 1.0 has names. One that is no added token is named by its number."""
    kind = component["type"]
    _require(kind == "TemplateProcessing", f"unsupported post-processor {_quoted(kind)}")
    template = _keys(component, single=list, pair=list)
    items: dict[str, list[Any]] = {"single": [], "pair": []}
    ids = {}
    for key, listed in items.items():
        for item in template[key]:
            item = _only_keys(item, seq="", ids=[], type_id=0)
            if item["seq"]:
                listed.append({"Sequence": {"id": item["seq"], "type_id": item["type_id"]}})
            for id in item["ids"]:
                name = names.get(_integer("a template's id", id, 0), str(id))
                ids[name] = id
                listed.append({"SpecialToken": {"id": name, "type_id": item["type_id"]}})
    return _describe_template(items["single"], items["pair"], ids)


def _add_piece_normalizer(component: Any, normalizers: list[_Json], rules: list[_Json]) -> None:
    match component:
        case {"type": "PrefixSpace"}:
            rules.insert(0, _describe_metaspace(" ", "always", split=False))
        case {"type": "Metaspace", "replacement": space, "prepend": scheme}:
            cut = {"type": "Split", "pattern": {"String": space}, "behavior": "MergedWithNext"}
            split = rules[:1] == [cut | {"invert": False}]
            if split:
                del rules[0]
            rules.insert(0, _describe_metaspace(space, scheme, split))
            spaces = component.get("whitespace_match")
            if spaces != "only_space":
                usual = spaces == "any_unicode" and split and scheme == "always"
                shown = _quoted(spaces)
                _require(usual, f"whitespace_match {shown} is supported only as T5 has it")
                rules.insert(0, {"type": "WhitespaceSplit"})
            if scheme == "first":
                _check_start_stays(normalizers)
        case _:
            _require(component is None, f"unsupported piece_normalizer {_quoted(component)}")


def _check_start_stays(normalizers: list[_Json]) -> None:
    """In version 1.0, unlike 2.0, a text that loses its first character is no longer "first"."""
    for component in normalizers:
        is_replace = component["type"] == "Replace" and component.get("content")  # by something
        stays = is_replace or component["type"] in [*_FORMS, "Lowercase", "Prepend"]
        _require(stays, f"unsupported prepend 'first' after {component['type']}")


_BERT_SPECIALS = {f"{role}_token": f"[{role.upper()}]" for role in "pad unk cls sep mask".split()}
_BERT_CLASSES = "(Conv|Distil|Mobile|Squeeze)?BertTokenizer(Fast)?|ElectraTokenizer(Fast)?"
# These types of model have a vocab.txt, but transformers gives them a tokenizer unlike BERT's.
_NOT_BERT = (
    "bert-japanese bertweet cpmant ernie_m esm funnel gpt_neox_japanese gptsan-japanese layoutlmv2 "
    "mpnet phobert roc_bert roformer splinter tapas transfo-xl"
)


def _from_bert(data: bytes, folder: "Traversable") -> _Json:
    """Read a vocab.txt, which has a piece on each line. The files beside it say the rest."""

    def beside(name: str) -> _Json:
        with _about(name):
            return _parse_json(_read(folder / name)) if (folder / name).is_file() else {}

    settings = beside("tokenizer_config.json")
    config = settings | beside("special_tokens_map.json")
    if not config.get("tokenizer_class"):
        model_config = beside("config.json")
        config["tokenizer_class"] = model_config.get("tokenizer_class")
        config["model_type"] = model_config.get("model_type")
    lowercase = config.get("do_lower_case")
    needs = "a vocab.txt needs a tokenizer_config.json beside it, with do_lower_case true or false"
    _require(isinstance(lowercase, bool), needs)
    vocab = {_utf8(line.rstrip()): id for id, line in enumerate(data.rstrip().splitlines())}
    _check_bert(config, vocab)
    _bert_tokens(settings, {}, vocab)  # a check of the lists that the second file hides
    tokens = _bert_tokens(config, beside("added_tokens.json"), vocab)
    if not data.endswith((b"\n", b"\r")):  # a short file alone shows nothing: models pad their size
        size = _as_float(beside("config.json").get("vocab_size"))
        _require(not size > len(data.splitlines()), "it is cut off: config.json has more pieces")
    normalizer = {"type": "BertNormalizer", "clean_text": True, "lowercase": lowercase}
    normalizer["strip_accents"] = config.get("strip_accents")
    normalizer["handle_chinese_chars"] = config.get("tokenize_chinese_chars", True)
    ends = {"cls": ["[CLS]", vocab["[CLS]"]], "sep": ["[SEP]", vocab["[SEP]"]]}
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    return _description(
        tokens,
        model | {"max_input_chars_per_word": 100, "vocab": vocab},
        normalizer=[normalizer],
        pre_tokenizer=[{"type": "BertPreTokenizer"}],
        post_processor=[{"type": "BertProcessing", **ends}],
        decoder=[{"type": "WordPiece", "prefix": "##", "cleanup": True}],
    )


def _check_bert(config: _Json, vocab: Mapping[str, int]) -> None:
    """Refuse a configuration that asks for more than BERT's own pipeline."""
    if kind := config["tokenizer_class"]:
        _require(re.fullmatch(_BERT_CLASSES, str(kind)), f"{kind} is not supported. {_ADVICE}")
    elif config["model_type"] in _NOT_BERT.split():
        raise TokenizerError(f"the model_type {config['model_type']} is not supported. {_ADVICE}")
    _require(config.get("do_basic_tokenize") is not False, "do_basic_tokenize must be true")
    for token in _BERT_SPECIALS.values():
        _require(token in vocab, f"it has no {token}, so it is cut off or is not BERT's")


def _bert_tokens(config: _Json, added: _Json, vocab: Mapping[str, int]) -> list[_Json]:
    """Describe BERT's five special tokens. Refuse any other, and one in another role or at another
    id. As in transformers, the flags in added_tokens_decoder win over those of a role."""
    by_id = config.get("added_tokens_decoder") or {}
    _require(isinstance(by_id, dict), "added_tokens_decoder must be an object")
    stated = [*by_id.items(), *((str(id), token) for token, id in added.items())]
    for key, value in config.items():
        if value and re.search("_tokens?$|never_split|tokenizer_type", key):
            stated += [(key, each) for each in (value if isinstance(value, list) else [value])]
    flags: dict[str, dict[str, bool]] = {}
    for key, value in stated:
        token: Any = value.get("content", value) if isinstance(value, dict) else value
        has = f"its configuration has {key}: {_quoted(token)}"
        is_usual = token in _BERT_SPECIALS.values() and token == _BERT_SPECIALS.get(key, token)
        _require(is_usual, f"{has}, which would be lost. {_ADVICE}")
        ids = f"{token} has the id {vocab[token]} here, and {key} in its configuration"
        _require(not key.isdecimal() or key == str(vocab[token]), f"the files disagree: {ids}")
        if isinstance(value, dict) and token not in flags:
            flags[token] = {flag: bool(value.get(flag)) for flag in _ADDED_FLAGS}
            flags[token]["special"] = True
    five = sorted(_BERT_SPECIALS.values(), key=vocab.__getitem__)
    return [_describe_special(token, vocab[token]) | flags.get(token, {}) for token in five]


_KINDS = {1: "normal", 2: "unknown", 3: "control", 4: "user-defined", 6: "byte"}  # of a piece
_INSTEAD = f"Encode with SentencePiece itself, or load a tokenizer.json. {_ADVICE}"


def _from_sentencepiece(data: bytes) -> _Json:
    """Read a .model. The numbers of the fields are those of sentencepiece_model.proto."""
    messages, trainer, spec = _sentencepiece_fields(data)
    scores, kinds = _sentencepiece_pieces(messages)
    byte_pieces = BYTE_PIECES if trainer.get((35, int)) else []  # byte_fallback
    _require(sorted(kinds["byte"]) == byte_pieces, "its byte pieces do not fit its byte_fallback")
    is_bpe = trainer.get((3, int)) == 2
    prefixed = spec.get((3, int), True)  # add_dummy_prefix
    squeezed = spec.get((4, int), True)  # remove_extra_whitespaces
    table = spec.get((2, bytes), b"")  # precompiled_charsmap

    ids = {piece: id for id, piece in enumerate(scores)}
    model, rules = _sentencepiece_model(is_bpe, scores, ids, kinds)
    tokens = [_describe_special(token, ids[token]) for token in kinds["control"]]
    own = kinds["user-defined"]
    if is_bpe and own:
        if prefixed or squeezed or table:
            rules.insert(0, _user_defined_rule(model, kinds))
            model["ignore_merges"] = True
        else:
            tokens += _user_defined_tokens(own, ids)

    normalizers = _sentencepiece_normalizers(table, prefixed, squeezed, own)
    too_many = f"too many of its user-defined pieces must be kept from normalization. {_INSTEAD}"
    _require(len(normalizers) + len(rules) <= _MOST_STAGES, too_many)
    surface = _utf8(trainer.get((44, bytes), " ⁇ ".encode()))  # unk_surface
    decoders = [
        _describe_replace(r"(?!\A)▁", " "),  # Hugging Face would drop these from a first piece
        _describe_metaspace("▁", "always" if prefixed or squeezed else "never", split=False),
        _describe_replace(rf"\A{re.escape(kinds['unknown'][0])}\z", surface),
    ]
    return _description(
        tokens,
        model | {"byte_fallback": bool(byte_pieces)},
        normalizer=normalizers,
        pre_tokenizer=list(map(_describe_split, rules)),
        decoder=[*decoders, {"type": "ByteFallback"}] if byte_pieces else decoders,
    )


def _sentencepiece_fields(data: bytes) -> tuple[list[bytes], dict[Any, Any], dict[Any, Any]]:
    """Return the pieces, still unread, and the settings of the trainer and of the normalizer."""
    fields = list(_read_fields(data))
    file = defaultdict(list)
    for key, value in fields:
        file[key].append(value)
    _require((2, bytes) in file and (3, bytes) in file, "it is cut off before its settings")
    settings = (b"".join(file[number, bytes]) for number in (2, 3, 5))  # repeats are read as one
    trainer, spec, denormalizer = (dict(_read_fields(each)) for each in settings)
    pieces = file[1, bytes]
    if fields[0][0] != (1, bytes) and fields[-1][0] == (1, bytes):  # the pieces come last
        size = trainer.get((4, int), 0)  # vocab_size
        _require(len(pieces) >= size, f"it is cut off: its settings promise {size:,} pieces")
    algorithm = trainer.get((3, int), 1)  # 1 is Unigram, and 2 BPE
    _require(algorithm in (1, 2), "SentencePiece's word and character models are not supported")
    _require(not trainer.get((24, int)), "treat_whitespace_as_suffix is not supported")
    _require(spec.get((5, int), True), "only models with escape_whitespaces are supported")
    _require(not denormalizer.get((2, bytes)), "a denormalizer is not supported")
    return pieces, trainer, spec


def _sentencepiece_pieces(messages: list[bytes]) -> tuple[dict[str, float], dict[str, list[str]]]:
    """Return the score of each piece, in the order of their ids, and the pieces of each kind."""
    scores = {}
    kinds = defaultdict(list)
    for message in messages:
        fields = dict(_read_fields(message))
        piece = _utf8(fields.get((1, bytes), b""))
        kind = fields.get((3, int), 1)
        _require(kind in _KINDS, "it has an unused piece, or one of an unknown kind")
        scores[piece] = fields.get((2, float), 0.0)
        kinds[_KINDS[kind]].append(piece)
    _require(len(_checked_pieces(scores)) == len(messages), "it has a piece twice")
    _require(len(kinds["unknown"]) == 1, "it must have exactly one unknown piece")
    _checked_scores(scores.values())
    kinds["user-defined"].sort(key=len, reverse=True)  # the longest is tried first
    return scores, kinds


def _sentencepiece_model(
    is_bpe: bool, scores: dict[str, float], ids: dict[str, int], kinds: dict[str, list[str]]
) -> tuple[_Json, list[Split]]:
    """Return the model and its split rules. As in SentencePiece, a Unigram scores its user-defined
    pieces above all others. A BPE needs one of the next two functions for them."""
    [unknown], own = kinds["unknown"], kinds["user-defined"]
    crosses = any("▁" in piece.lstrip("▁") for piece in kinds["normal"] + own)
    words = [Split("▁+[^▁]*")] if "▁" in kinds["normal"] and not crosses else []  # same ids, cached
    byte_values = range(256) if kinds["byte"] else ()
    withheld = _essential_specials(kinds["control"], _Affixes(), byte_values)
    ours = {"reserved": withheld} if withheld else {}
    if not is_bpe:
        scores = scores | {piece: 0.1 * (len(piece.encode()) - 1) for piece in own}
        vocab = [[piece, score] for piece, score in scores.items()]
        model = {"type": "Unigram", "unk_id": ids[unknown], "vocab": vocab}
        return _with_our_keys(model, **ours), words
    normal = {piece: scores[piece] for piece in kinds["normal"]}
    lacking = set("".join(normal)).difference(normal, own)  # Baichuan has "²，", but no "²"
    merges, ties = _sentencepiece_merges(normal, lacking)
    usual = [list(pair) for pair in merges if lacking.isdisjoint(pair)]
    model = {"type": "BPE", "unk_token": unknown, "fuse_unk": True, "ignore_merges": False}
    model = _with_our_keys(model | {"vocab": ids, "merges": usual}, ties=ties, **ours)
    if len(usual) < len(merges):  # Hugging Face refuses a merge whose half has no id
        extra = [[rank, *pair] for rank, pair in enumerate(merges) if not lacking.isdisjoint(pair)]
        model = _with_our_keys(model, extra_merges=extra)
    return model, words if own else []  # without a rule, `_implied_stages` finds words


def _user_defined_tokens(own: list[str], ids: Mapping[str, int]) -> list[_Json]:
    """Make each piece an added token that is found after normalization, as suits Gemma and Yi.

    Such a token is itself normalized first, so the file must do no more than write ▁ for a space.
    Normalized text has no real space, so a piece that holds one is never found.
    """
    flags = {"normalized": True, "special": False}
    found = sorted((piece for piece in own if " " not in piece), key=ids.__getitem__)
    return [_describe_special(piece, ids[piece]) | flags for piece in found]


def _user_defined_rule(model: _Json, kinds: dict[str, list[str]]) -> Split:
    """Return a rule that sets each piece alone, for a model that then looks it up as a whole word.

    This suits a file such as Mistral's, whose dummy prefix would turn an added [REF] into ▁[REF].
    But every word is then looked up whole, so that must give the same as merging.
    """
    pattern = "|".join(map(re.escape, kinds["user-defined"]))
    too_long = f"its user-defined pieces pass 5,000 characters as a regex. {_INSTEAD}"
    _require(len(pattern) <= _LONGEST_PATTERN, too_long)
    segment = _build_model(_model_keys(model), model["vocab"], decoders=[]).segment
    for piece in kinds["normal"]:
        if segment(piece) != [piece]:
            unreached = f"with user-defined pieces, merges must reach {_quoted(piece)}"
            raise TokenizerError(f"{unreached}. {_INSTEAD}")
    return Split(pattern)


def _sentencepiece_merges(
    scores: dict[str, float], lacking: Iterable[str]
) -> tuple[list[Pair], list[list[str]]]:
    """SentencePiece merges the pair whose piece scores highest, and on a tie the leftmost pair.
    It also merges the `lacking` characters, which have no piece of their own.

    No order of merges can state a tie, so ties go under our own key. The usual one, of all the runs
    of ▁, needs none: in a run, the leftmost pair is the one whose left side is longest.
    """
    merges = _all_merges(scores, halves={*scores, *lacking})
    # As in SentencePiece 0.2.3, 0.0 scores higher than -0.0.
    order = {piece: (-score, -math.copysign(1, score)) for piece, score in scores.items()}
    merges.sort(key=lambda pair: (order[pair[0] + pair[1]], -len(pair[0])))
    made = dict.fromkeys(left + right for left, right in merges)
    runs = {piece for piece in made if not piece.strip("▁")}
    groups = [list(group) for _, group in groupby(made, order.__getitem__)]
    return merges, [group for group in groups if len(group) > 1 and set(group) != runs]


def _sentencepiece_normalizers(
    table: bytes, prefixed: bool, squeezed: bool, own: list[str]
) -> list[_Json]:
    """Normalization must not change a user-defined piece. So such a piece is first swapped for a
    stand-in, a number between two noncharacters, and is swapped back afterwards."""
    components = []
    if table:
        encoded = binascii.b2a_base64(table, newline=False).decode()
        components.append({"type": "Precompiled", "precompiled_charsmap": encoded})
    if squeezed:
        components.append(_describe_replace("(?<= ) +" if prefixed else r"\A +|(?<= ) +", ""))
    rewrites = _build_normalizers(components) if own else []
    changed = [piece for piece in own if _rewritten(rewrites, piece) != piece]
    if squeezed and (spaced := [piece for piece in changed if piece != piece.strip(" ")]):
        shown = _quoted(spaced[0])
        cause = f"the user-defined piece {shown} has a space at an end"  # a stand-in hides it
        raise TokenizerError(f"{cause}. Train with ▁ there, or encode with SentencePiece")
    hidden = {piece: f"\ufdd0{i}\ufdd1" for i, piece in enumerate(changed)}
    before = [_describe_replace(piece, stand_in, "String") for piece, stand_in in hidden.items()]
    after = [_describe_replace(stand_in, piece, "String") for piece, stand_in in hidden.items()]
    if prefixed:
        before.append({"type": "Prepend", "prepend": " "})
    after.append(_describe_replace(" ", "▁", "String"))
    if squeezed:
        after.append(_describe_replace(r"(?<!▁)▁++\z", ""))
    return before + components + after


def _read_fields(data: bytes) -> Iterator[tuple[tuple[int, type], Any]]:
    """Yield the fields of a protocol buffer, each under its number and its type.

    A field opens with 8 times its number, plus its form: 0 for an integer, 5 or 1 for a float of
    4 or 8 bytes, and 2 for a length and so many bytes, which are a text or more fields.
    """
    at = 0
    while at < len(data):
        opening, at = _read_integer(data, at)
        number, form = divmod(opening, 8)
        if number == 0 or form not in (0, 1, 2, 5):
            raise TokenizerError("it is damaged: a field has no valid form")
        if form == 0:
            value, at = _read_integer(data, at)
            yield (number, int), value
            continue
        if form == 2:
            size, at = _read_integer(data, at)
        else:
            size = 4 if form == 5 else 8
        content = data[at : at + size]
        at += size
        if at > len(data):
            raise TokenizerError("it is cut off or damaged inside a field")
        if form == 2:
            yield (number, bytes), content
        else:
            yield (number, float), struct.unpack("<f" if form == 5 else "<d", content)[0]


def _read_integer(data: bytes, at: int) -> tuple[int, int]:
    """Return an integer and its end. Each byte has seven bits of it, the lowest first, and the
    eighth says that more follow."""
    value = shift = 0
    while at < len(data) and shift < 64:
        byte = data[at]
        at += 1
        if byte < 128:
            return value + (byte << shift), at
        value += (byte - 128) << shift
        shift += 7
    raise TokenizerError("it is cut off or damaged inside a number")


def _utf8(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise TokenizerError(f"it is damaged, or not UTF-8: {_quoted(data)}") from None


_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CLITIC = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_O200K = _either(
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+{_CLITIC}",  # a word; camelCase makes two
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*{_CLITIC}",  # a word in capitals
    r"\p{N}{1,3}",  # up to three digits
    r" ?[^\s\p{L}\p{N}]+[\r\n/]*",  # punctuation, with the line ends and slashes after it
    r"\s*[\r\n]+|\s+(?!\S)|\s+",  # whitespace, much as in GPT-4
)
_TIKTOKEN = {  # a rank file has no pattern or special tokens, so it is known by its SHA-256
    "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7": (  # cl100k_base
        _GPT4,
        {100257: "endoftext", 100258: "fim_prefix", 100259: "fim_middle", 100260: "fim_suffix"}
        | {100276: "endofprompt"},
    ),
    "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d": (  # o200k_base
        _O200K,
        {199999: "endoftext", 200018: "endofprompt"},
    ),
}


def _load_tiktoken(data: bytes) -> _Pipeline:
    """Read lines of a piece in base64 and its rank, which in the known files is its line number.

    Listing the merges would make this 16 times as slow, so it is described only if that is needed.
    """
    data = data.replace(b"\r\n", b"\n").rstrip() + b"\n"
    digest = hashlib.sha256(data).hexdigest()
    _require(digest in _TIKTOKEN, f"it is not a known tiktoken file, or not whole. {_WHAT_LOADS}")
    pattern, names = _TIKTOKEN[digest]
    alphabet: Any = _byte_alphabet()  # not every type checker knows that a str is a charmap
    raw = map(binascii.a2b_base64, data.split()[::2])
    ids = {codecs.charmap_decode(piece, "strict", alphabet)[0]: id for id, piece in enumerate(raw)}
    specials = {f"<|{name}|>": id for id, name in names.items()}
    pieces = dict(enumerate(ids)) | {id: token for token, id in specials.items()}
    model = BPE([], _extras=_Extras(whole_words=ids, ranks=ids, by_piece=True))
    options = _Options([Split(pattern)], list(specials), byte_level=True, ignore_merges=True)
    vocabulary = _Vocabulary(pieces, ids, frozenset(names))
    return _Pipeline(
        normalizers=[_Finder({token: _Added(id) for token, id in specials.items()})],
        pre_tokenizers=[*options.splits, _TO_BYTE_LEVEL],
        model=model,
        vocabulary=vocabulary,
        template=([], []),
        decoder=_Decoder([_FROM_BYTE_LEVEL], [_FROM_BYTE_LEVEL]),
        describe=partial(options.describe, model, ChainMap(specials, ids)),
    )


# 19. Building from a description ------------------------------------------------------------------


def _build(description: _Json, model: _Model | None = None) -> _Pipeline:
    """Give a description the meaning that it has in version 0.23 of Hugging Face's tokenizers.

    If it was written for a `model` that is at hand, that is used, and its stages have no limit.
    """
    slots = dict.fromkeys([*_MEMBERS, "padding", "truncation"])
    file = _only_keys(description, version="1.0", added_tokens=[], model=dict, **slots)
    tokens = [_keys(token, **_ADDED_TOKEN) for token in file["added_tokens"]]
    tokens = [token for token in tokens if token["content"]]
    options = _model_keys(file["model"])
    vocabulary, added_ids = _build_vocabulary(options, tokens)
    rewrites = _build_normalizers(_components(file, "normalizer"))
    rules = list(chain.from_iterable(map(_build_pre_tokenizer, _components(file, "pre_tokenizer"))))
    decoder = _build_decoder(file)
    template, trim_spans = _build_template(file, vocabulary.pieces)
    if model is None:
        _check_limits(rewrites, rules, decoder)
        model = _build_model(options, vocabulary.ordinary, _components(file, "decoder"))
    description = _HEADER | description | {"version": file["version"]}  # the header comes first
    description["model"] = file["model"] | {"type": options["type"]}
    raw, normalized, respelled = _build_finders(tokens, added_ids, rewrites)
    if _FROM_BYTE_LEVEL in decoder.rest:  # an added token is plain text, unless the model spells it
        for piece, text in respelled.items():
            is_special = added_ids[piece] in vocabulary.special_ids  # if ordinary too, it is a byte
            if not (piece in vocabulary.ordinary and (is_special or _spells_itself(model, piece))):
                respelled[piece] = _spell_bytes(text)
    return _Pipeline(
        normalizers=[raw, *rewrites, normalized],
        pre_tokenizers=[*rules, *_implied_stages(rewrites, rules, model, vocabulary)],
        model=model,
        vocabulary=vocabulary,
        template=template,
        decoder=replace(decoder, respelled=respelled),
        describe=description.copy,
        trim_spans=trim_spans,
    )


def _build_finders(
    tokens: list[_Json], ids: Mapping[str, int], rewrites: list[_Rewrite]
) -> tuple[_Finder, _Finder, dict[str, str]]:
    """Return the finders for before and after normalization, and the text that each token is
    found by, which it also decodes to."""
    raw, normalized, texts = {}, {}, {}
    for token in tokens:
        piece = token["content"]
        added = _Added(ids[piece], **{flag: token[flag] for flag in _FINDER_FLAGS})
        texts[piece] = _rewritten(rewrites, piece) if token["normalized"] else piece
        if not token["normalized"]:
            raw[piece] = added
        elif texts[piece]:
            normalized[texts[piece]] = added
    return _Finder(raw), _Finder(normalized), texts


def _spells_itself(model: _Model, piece: str) -> bool:
    """Can text be encoded as this byte-level piece? Under ignore_merges `segment` says so of any
    piece, but a word is whole characters, and a piece that cuts one needs merges."""
    if isinstance(model, BPE) and re.search("[\udc80-\udcff]", _read_spelled_bytes(piece)):
        return model._merge_by_heap(piece) == [piece]
    return model.segment(piece) == [piece]


def _check_limits(
    rewrites: Sequence[_Rewrite], rules: Sequence[_Splitter | _Rewrite], decoder: _Decoder
) -> None:
    """Bound the growth of a text. A pre-tokenizer's rewrite can double it, so there may be few.
    Other rewrites are checked as they run; giving them their own output shows most trouble now."""
    _require(len(rewrites) + len(rules) <= _MOST_STAGES, f"it has over {_MOST_STAGES} stages")
    doubling = [rule for rule in rules if isinstance(rule, _Prepend) or rule == _TO_BYTE_LEVEL]
    _require(len(doubling) <= 6, "at most 6 pre-tokenizers may lengthen a text")
    for run in rewrites, decoder.rest:
        for new in {rewrite.new for rewrite in run if isinstance(rewrite, _Replace | _Literal)}:
            _rewritten(run, new)


def _keys(given: Any, **expected: Any) -> _Json:
    """Return a JSON object with its defaults filled in. Any other key except "type" gets a warning,
    since Hugging Face ignores it too.

    Each key is given as its type if it is required, and otherwise as its default. A default of
    None leaves the check to the caller. null counts as absent.
    """
    if not isinstance(given, dict):
        raise TokenizerError(f"expected a JSON object, not {_quoted(given)}")
    name = _quoted(given.get("type", given))
    if others := sorted(given.keys() - expected.keys() - {"type"}):
        warnings.warn(f"{name} has options that are ignored: {_quoted(others)}", stacklevel=1)
    options = {}
    for key, default in expected.items():
        value = default if given.get(key) is None else given[key]
        kind = default if isinstance(default, type) else type(default)
        negative = isinstance(value, int) and value < 0
        if default is not None and (type(value) is not kind or negative):
            raise TokenizerError(f"{name} needs a valid {key!r} ({kind.__name__})")
        options[key] = value
    return options


def _only_keys(given: Any, **expected: Any) -> _Json:
    """Do the same where another key could change the meaning, and so is an error."""
    if isinstance(given, dict) and (others := sorted(given.keys() - expected.keys() - {"type"})):
        raise TokenizerError(f"unsupported option {_quoted(others[0])}")
    return _keys(given, **expected)


_FINDER_FLAGS = "special", "single_word", "lstrip", "rstrip"
_ADDED_FLAGS = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
_ADDED_TOKEN = {"id": int, "content": str, **_ADDED_FLAGS}
_MODEL_KEYS: dict[str, _Json] = {  # each begins with a key that tells a model without a type
    "BPE": {"merges": list, "vocab": dict, "unk_token": None, "fuse_unk": False, "dropout": None}
    | {"continuing_subword_prefix": "", "end_of_word_suffix": "", "ignore_merges": False},
    "WordPiece": {"max_input_chars_per_word": 100, "vocab": dict, "unk_token": str}
    | {"continuing_subword_prefix": "##"},
    "Unigram": {"unk_id": None, "vocab": list},
}
_OUR_KEYS: _Json = {"byte_fallback": False, "boundary_byte": False, "exact_scores": False}
_OUR_KEYS |= {"rare": [], "ties": [], "extra_merges": [], "reserved": []}


def _model_keys(model: _Json) -> _Json:
    """Return the model's type, its options, and ours, which are under "tokenize_ref"."""
    guesses = [kind for kind, keys in _MODEL_KEYS.items() if next(iter(keys)) in model]
    kind = model.get("type", guesses[0] if guesses else "WordLevel")
    _require(kind in list(_MODEL_KEYS), f"unsupported model {_quoted(kind)}")
    keys = _MODEL_KEYS[kind] | {"byte_fallback": False, "tokenize_ref": {}}
    theirs = _keys(model | {"type": kind}, **keys)
    ours = _only_keys(theirs["tokenize_ref"], **_OUR_KEYS)
    _require(not theirs.get("dropout"), "a file's dropout is not supported: pass dropout to encode")
    prefix = _checked_text(theirs.get("continuing_subword_prefix", ""))
    if theirs["byte_fallback"] and kind != "WordPiece" and not ours["byte_fallback"]:
        has_affix = prefix or theirs.get("end_of_word_suffix")
        _require(not has_affix, "byte_fallback with a subword prefix or suffix is not supported")
        ours["byte_fallback"] = True
    for key in "rare", "ties", "extra_merges":
        _require(kind == "BPE" or not ours[key], f"only BPE has {key}")
    return theirs | ours | {"type": kind}


def _build_vocabulary(options: _Json, tokens: list[_Json]) -> tuple[_Vocabulary, dict[str, int]]:
    """Return the vocabulary, and the ids of the added tokens."""
    pieces, unknown = _read_pieces(options)
    ordinary = {piece: id for id, piece in pieces.items() if piece}  # Whisper has an empty one
    _checked_pieces(ordinary)
    added_ids = _number_added_tokens(tokens, pieces, ordinary)
    pieces |= {id: text for text, id in added_ids.items()}
    byte_ids = {}
    if options["byte_fallback"]:
        byte_ids = {byte: ordinary[p] for byte, p in enumerate(BYTE_PIECES) if p in ordinary}
    _require(0x20 in byte_ids or not options["boundary_byte"], "boundary_byte needs <0x20>")
    affixes = _Affixes(
        prefix=options.get("continuing_subword_prefix", ""),
        suffix=options.get("end_of_word_suffix", ""),
    )
    specials = {token["content"] for token in tokens if token["special"]}
    withheld = set(_checked_pieces(options["reserved"]))
    if options["type"] == "Unigram" and unknown is not None:
        withheld.add(pieces[unknown])
    kept = set(_essential_specials(specials, affixes, byte_ids)) - withheld
    special_ids = frozenset(added_ids[token] for token in specials)
    for id in [*special_ids, *byte_ids.values(), unknown]:
        if id is not None and pieces[id] not in kept:
            ordinary.pop(pieces[id], None)
    vocabulary = _Vocabulary(
        pieces=pieces,
        ordinary=ordinary,
        special_ids=special_ids,
        affixes=affixes,
        unknown=unknown,
        refusal=_refusal(options) if unknown is None else "",
        byte_ids=byte_ids,
        boundary_byte=options["boundary_byte"],
        fuse_unknown=options.get("fuse_unk", False),
        whole_unknown=options["type"] == "WordPiece",
    )
    return vocabulary, added_ids


def _number_added_tokens(
    tokens: list[_Json], pieces: Mapping[int, str], model_ids: Mapping[str, int]
) -> dict[str, int]:
    """Return the id of each added token. Hugging Face ignores the id that a file states. It takes
    that of the same piece in the model, or else counts on from the number of the model's pieces."""
    ids = {}
    next_id = len(pieces)
    for text in dict.fromkeys(token["content"] for token in tokens):
        if text in model_ids:
            ids[text] = model_ids[text]
        elif next_id in pieces:
            raise TokenizerError(f"the added token {_quoted(text)} takes a used id")
        else:
            ids[text] = next_id
            next_id += 1
    return ids


def _essential_specials(
    specials: Iterable[str], affixes: _Affixes, byte_ids: Collection[int]
) -> list[str]:
    """Return the special tokens that are *essential*, because some text has no other spelling.

    Special tokens are taken out of the model, so that text never gives them. But one may stand for
    a single character, as [, ##b and b</w> do. Unless byte fallback can write that character, it
    would be lost. So an essential token that is in the model's vocab stays an ordinary piece too.

    It does not stay if it is *withheld*. Our key "reserved" lists such tokens: a .model's control
    pieces, and those that are in the vocab only because `extend` put them there. A Unigram's
    unknown token is withheld too, so that it joins a run of unknown characters.
    """
    essential = []
    for token in specials:
        char = affixes.character(token)
        if char and not _bytes_can_write(char, byte_ids):
            essential.append(token)
    return essential


def _read_pieces(options: _Json) -> tuple[dict[int, str], int | None]:
    """Return the model's pieces by id, and the id of the unknown token."""
    vocab = options["vocab"]
    _require(vocab, "the vocab is empty")
    if isinstance(vocab, list):
        paired = set(map(type, vocab)) == {list} and set(map(len, vocab)) == {2}
        _require(paired, "a Unigram vocab must list [piece, score] pairs")
        unknown = options["unk_id"]
        known = unknown is None or (type(unknown) is int and 0 <= unknown < len(vocab))
        _require(known, "unk_id is not in the vocab")
        _require({type(row[0]) for row in vocab} == {str}, "a piece must be a str")
        return dict(enumerate(row[0] for row in vocab)), unknown
    numbered = set(map(type, vocab.values())) == {int} and min(vocab.values()) >= 0
    _require(numbered, "an id in the vocab is not an integer from 0 up")
    pieces = dict(zip(vocab.values(), vocab, strict=True))
    _require(len(pieces) == len(vocab), "two pieces in the vocab have the same id")
    token = options["unk_token"]
    if token is None:
        return pieces, None
    _require(isinstance(token, str), "unk_token must be a str or null")
    unknown = vocab.get(_checked_text(token))
    needed = options["type"] == "WordPiece" and token
    _require(unknown is not None or not needed, "unk_token is not in the vocab")
    return pieces, unknown


def _refusal(options: _Json) -> str:
    """Say why a model without an unknown token refuses a character that has no piece, as it does
    in Hugging Face's code. Return "" if it drops the character instead."""
    if options["type"] == "Unigram":
        return "the file has no unknown token: its unk_id is null"
    if options["unk_token"] is None:
        return ""
    return f"the file's unk_token {_quoted(options['unk_token'])} is not in its model's vocab"


def _build_model(options: _Json, ordinary: Mapping[str, int], decoders: list[_Json]) -> _Model:
    """Build the model from the ordinary pieces alone, so that text can spell no other piece.

    Our own WordPiece decoder drops "##" from any piece, so with it a word's first piece must not
    start with that. A file that has any other decoder is read as Hugging Face reads it.
    """
    if options["type"] == "WordPiece":
        prefix = options["continuing_subword_prefix"]
        is_ours = prefix == "##" and _DROP_PREFIX in decoders
        return WordPiece(
            list(ordinary),
            _prefix=prefix,
            _any_first=not is_ours,
            _longest_word=options["max_input_chars_per_word"],
            _too_long=options["unk_token"],
        )
    if options["type"] == "Unigram":
        scores = dict(options["vocab"])
        lowest = min(_checked_scores(scores.values(), 1e101))  # byte pieces score 7 times as low
        for piece in scores.keys() - ordinary.keys():
            del scores[piece]
        read = float if options["exact_scores"] else _rounded_twice
        for_unknown = _rounded_twice(lowest) - 10
        return Unigram(scores, _unknown_score=for_unknown, _read=read, _any_sign=True)
    extras = _Extras(
        prefix=options["continuing_subword_prefix"],
        whole_words=ordinary if options["ignore_merges"] else (),
        ranks=_read_ranks(options, ordinary),
        rare=_checked_pieces(options["rare"]),
    )
    suffix = options["end_of_word_suffix"] or None
    return BPE([], alphabet=list(ordinary), end_of_word=suffix, _extras=extras)


def _with_extra_merges(options: _Json) -> list[Any]:
    """List a file's merges, with each of our extra ones at its rank. Those ranks must rise."""
    merges: list[Any] = []
    usual = deque(options["merges"])
    for extra in options["extra_merges"]:
        match extra:
            case [int(rank), str(left), str(right)] if 0 <= rank - len(merges) <= len(usual):
                merges += [usual.popleft() for _ in range(rank - len(merges))]
                merges.append([left, right])
            case _:
                raise TokenizerError(f"{_quoted(extra)} is not a rank and a pair, in order")
    return [*merges, *usual]


def _read_ranks(options: _Json, ordinary: Iterable[str]) -> dict[Pair, int]:
    merges = _with_extra_merges(options)
    lacking = [half for _, *pair in options["extra_merges"] for half in pair if len(half) == 1]
    usable = {*ordinary, *lacking}
    prefix = options["continuing_subword_prefix"]
    tie_of = {piece: i for i, tie in enumerate(options["ties"]) for piece in _checked_pieces(tie)}
    tie_ranks: dict[int, int] = {}
    ranks = {}
    for rank, merge in enumerate(merges):
        match _as_list(merge):
            case [left, right] if type(left) is type(right) is str and right.startswith(prefix):
                merged = left + right.removeprefix(prefix)
            case _:
                raise TokenizerError(f"the merge {_quoted(merge)} is not a pair of pieces")
        if merged in tie_of:  # the merges of a tie all have the rank of its first
            rank = tie_ranks.setdefault(tie_of[merged], rank)
        if left in usable and right in usable and merged in usable:
            ranks[left, right] = rank  # a repeated merge has its last rank
        elif not {left, right, merged} <= options["vocab"].keys():
            halves = f"{_quoted(left)} and {_quoted(right)}"
            raise TokenizerError(f"the merge of {halves} needs an unknown piece")
    return ranks


def _as_list(merge: Any) -> Any:
    return merge.split(" ") if isinstance(merge, str) else merge  # older files write "a b"


def _rounded_twice(score: float) -> float:
    """Hugging Face reads a number as its digits over a power of ten, and so rounds twice. The last
    bit can differ from Python's, and decides ties: T5's "-------" has one."""
    digits, _, power = repr(score).partition("e")
    whole, _, fraction = digits.partition(".")
    shift = len(fraction) - int(power or 0)
    return float(whole + fraction) / float(f"1e{shift}") if 0 < shift < 300 else score


def _implied_stages(
    rewrites: Sequence[_Rewrite], rules: Sequence[_Stage], model: _Model, vocabulary: _Vocabulary
) -> Iterator[_Splitter | _Rewrite]:
    """Yield the last stages, which a BPE file does not state but its vocabulary calls for."""
    if not isinstance(model, BPE):
        return
    drops = vocabulary.unknown is None and not vocabulary.refusal
    if drops and _may_lack_a_character([*rewrites, *rules], vocabulary):
        yield _LeaveOut(vocabulary, model._whole_words)
    if model._seams is None:
        return
    patterns = {rule.pattern for rule in rules if isinstance(rule, Split)}
    if " " not in _rewritten(rewrites, "a b"):
        patterns.discard(re.escape(" "))  # Gemma splits at spaces, but only once there are none
    if "▁" in vocabulary.ordinary and not patterns:
        yield from _llama_words(model._seams, vocabulary)


def _may_lack_a_character(stages: Iterable[_Stage], vocabulary: _Vocabulary) -> bool:
    """Can the stages leave a character inside a word that no id can stand for?"""
    if len(vocabulary.byte_ids) == 256:
        return False
    if not _leaves_only_bytes(stages):
        return True
    prefix = vocabulary.affixes.prefix
    return any(prefix + char not in vocabulary.ordinary for char in _byte_alphabet())


def _leaves_only_bytes(stages: Iterable[_Stage]) -> bool:
    """Is spelling bytes the last change to the text? Then the model sees only 256 characters."""
    rewrites = [stage for stage in stages if isinstance(stage, _Rewrite)]
    return rewrites[-1:] == [_TO_BYTE_LEVEL]


class _LeaveOut(_Rewrite):
    """Delete the characters inside a word that no id can stand for, so that merges cross the gap.

    That is what a BPE does whose unk_token is null, such as Falcon. The word's first and last
    characters always stay, or their neighbours would get other affixes. If one of those two has no
    id, `look_up` leaves it out.
    """

    def __init__(self, vocabulary: _Vocabulary, whole_words: Container[str]) -> None:
        prefix = vocabulary.affixes.prefix
        self.known = {piece[-1] for piece in vocabulary.ordinary if piece[:-1] == prefix}
        self.byte_ids = vocabulary.byte_ids
        self.whole_words = whole_words

    def edits(self, text: str) -> list[_Edit]:
        if self.known.issuperset(text) or text in self.whole_words:
            return []
        edits = []
        for i in range(1, len(text) - 1):
            if text[i] not in self.known and not _bytes_can_write(text[i], self.byte_ids):
                edits.append((i, i + 1, ""))
        return edits

    def apply(self, text: str) -> str:
        if not self.edits(text):
            return text
        _warn_of_left_out_text()
        return _Remnant(super().apply(text))


_BY_LETTERS = _either(
    r"▁*+[\p{L}\p{M}]+",  # letters, with the spaces before them
    r"▁*+[^▁\p{L}\p{M}]+",  # anything else, likewise
    "▁+",  # spaces at the end
)


def _llama_words(seams: set[Pair], vocabulary: _Vocabulary) -> list[Split]:
    """Return a rule for a file that leaves a text as one word, with ▁ for its spaces.

    The cache, dropout and `extend` all need words. No id changes if no merge crosses a cut, so
    words begin at ▁ unless a merge joins that to the character before, as in Gemma's ">▁</". If no
    merge and no unknown token prevents it, letters are cut from all else too.
    """
    by_letters = Split(_BY_LETTERS)
    crossed = any(len(by_letters._words(left + right)) > 1 for left, right in seams)
    if len(vocabulary.byte_ids) == 256 and not crossed:
        return [by_letters]
    joined = "".join(sorted(left for left, right in seams if right == "▁"))
    pattern = "(?:▁+[^▁]*|[^▁]+)"  # any spaces, and all up to the next
    pattern += f"(?:(?<=[▁{re.escape(joined)}])▁+[^▁]*)*"  # and again, where a merge joins that
    return [Split(pattern)] if len(pattern) <= _LONGEST_PATTERN else []


# 20. The components of a description --------------------------------------------------------------
# tokenizer.json describes normalizers, pre-tokenizers, decoders and post-processors as objects with
# a "type". Each becomes stages.


_MEMBERS = {  # for each slot of a file, the key under which a Sequence has its members
    "normalizer": "normalizers",
    "pre_tokenizer": "pretokenizers",
    "post_processor": "processors",
    "decoder": "decoders",
}


def _components(file: _Json, slot: str) -> list[_Json]:
    """List the components in one slot of a file. A Sequence stands for its members."""
    component = file.get(slot)
    if component is None:
        return []
    typed = isinstance(component, dict) and isinstance(component.get("type"), str)
    _require(typed, f"{slot}: {_quoted(component)} is not an object with a type")
    if component["type"] != "Sequence":
        return [component]
    members = _keys(component, **{_MEMBERS[slot]: list})[_MEMBERS[slot]]
    return [each for member in members for each in _components({slot: member}, slot)]


def _build_normalizers(components: Iterable[_Json]) -> list[_Rewrite]:
    return [rewrite for component in components for rewrite in _build_normalizer(component)]


def _build_normalizer(component: _Json) -> Sequence[_Rewrite]:
    """Some of Hugging Face's tables stop at Unicode 8 or 9. Under Python 3.11, 505 rare characters
    then differ in BERT's stages, 315 in StripAccents, and 73 in the normal forms."""
    match kind := component["type"]:
        case "BertNormalizer":
            return _build_bert_normalizer(component)
        case "Strip":
            options = _keys(component, strip_left=bool, strip_right=bool)
            sides = {"strip_left": r"\A\s+", "strip_right": r"(?<!\s)\s++\z"}
            return [_Replace(pattern, "") for side, pattern in sides.items() if options[side]]
        case "Replace":
            return [_build_replace(component)]
        case "Prepend":
            return [_Prepend(_keys(component, prepend=str)["prepend"])]
        case "Precompiled":
            table = _keys(component, precompiled_charsmap="")["precompiled_charsmap"]
            cause = "the Precompiled normalizer has lost its table, so some ids would be wrong"
            advice = "Use the model's original tokenizer, or delete this normalizer to accept that"
            _require(table, f"{cause}. {advice}")
            return [_Charsmap(table)]
    _require(kind in _PLAIN_NORMALIZERS, f"unsupported normalizer {_quoted(kind)}")
    _keys(component)
    return _PLAIN_NORMALIZERS[kind]


_PLAIN_NORMALIZERS: dict[str, Sequence[_Rewrite]] = {
    **{form: [_Convert(_CLUSTER, partial(_normal_form, form))] for form in _FORMS},
    "Lowercase": [_Convert(r"[A-Z[^\x00-\x7f]]", _lowercase)],
    "StripAccents": [_Replace(r"\p{M}", "")],
    "ByteLevel": [_TO_BYTE_LEVEL],
    "Nmt": [
        _Replace(r"[\x01-\x08\x0b\x0e-\x1f\x7f\u008f\u009f]", ""),
        _Replace(r"[\t\n\f\r\u1680\u200b-\u200f\u2028\u2029\u2581\ufeff\ufffd]", " "),
    ],
}
_BERT_HAN = (  # the ideographs that BERT pads with spaces, as Hugging Face lists them
    r"[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\x{20000}-\x{2a6df}\x{2a700}-\x{2b81f}"
    r"\x{2b920}-\x{2ceaf}\x{2f800}-\x{2fa1f}]"
)


def _build_bert_normalizer(component: _Json) -> list[_Rewrite]:
    lowercase = component.get("lowercase") is not False
    defaults = {"clean_text": True, "handle_chinese_chars": True, "lowercase": True}
    options = _keys(component, **defaults, strip_accents=lowercase)
    rewrites: list[_Rewrite] = []
    if options["clean_text"]:
        rewrites.append(_Replace(r"[\p{Cf}\p{Co}\ufffd[^\P{Cc}\t\n\r]]", ""))  # invisible ones
        rewrites.append(_Replace(r"[^\S ]", " "))  # whitespace
    if options["handle_chinese_chars"]:
        rewrites.append(_Convert(_BERT_HAN, _pad_han))
    names = [name for name in ("strip_accents", "lowercase") if options[name]]
    return rewrites + _build_normalizers(_normalizers(names))


def _pad_han(text: str) -> str:
    return text if text.isascii() else _regex(_BERT_HAN, text).sub(lambda m: f" {m[0]} ", text)


def _read_pattern(pattern: _Json) -> str:
    match list(pattern.items()):
        case [("String", str(text))]:
            return re.escape(text)
        case [("Regex", str(text))]:
            _compile(text)
            return text
    raise TokenizerError(f"a pattern must be a String or a Regex, not {_quoted(pattern)}")


def _build_replace(component: _Json) -> _Rewrite:
    options = _keys(component, pattern=dict, content=str)
    pattern = options["pattern"]
    new = options["content"]
    _require(len(new) <= 1000, "Replace may have a content of at most 1,000 characters")
    regex = _read_pattern(pattern)
    # An empty String matches everywhere in Hugging Face's version 0.23, and nowhere in 1.0.
    _require(pattern != {"String": ""}, "Replace needs a String that is not empty")
    return _Literal(pattern["String"], new) if "String" in pattern else _Replace(regex, new)


def _build_pre_tokenizer(component: _Json) -> Sequence[_Splitter | _Rewrite]:
    match kind := component["type"]:
        case "Split":
            options = _keys(component, pattern=dict, behavior=str, invert=False)
            pattern = _read_pattern(options["pattern"])
            return [Split(pattern, _read_behavior(options["behavior"]), options["invert"])]
        case "Punctuation":
            name = _keys(component, behavior="Isolated")["behavior"]
            if name == "Contiguous":  # the same, and quicker
                return [Split(f"[{_PUNCTUATION}]+|[^{_PUNCTUATION}]+")]
            return [Split(f"[{_PUNCTUATION}]", _read_behavior(name))]
        case "Digits":
            individual = _keys(component, individual_digits=False)["individual_digits"]
            return [Split(r"\p{N}|\P{N}+" if individual else r"\p{N}+|\P{N}+")]
        case "CharDelimiterSplit":
            delimiter = _keys(component, delimiter=str)["delimiter"]
            _require(delimiter, "CharDelimiterSplit needs a delimiter")
            return [Split(re.escape(delimiter), "removed")]
        case "FixedLength":
            return [Split(rf"[\s\S]{{1,{_keys(component, length=5)['length']}}}")]
        case "ByteLevel":
            return list(_byte_level_stages(component))
        case "Metaspace":
            return list(_metaspace_stages(component))
    _require(kind in _PLAIN_SPLITS, f"unsupported pre-tokenizer {_quoted(kind)}")
    _keys(component)
    return [Split(*_PLAIN_SPLITS[kind])]


def _byte_level_stages(component: _Json) -> Iterator[_Splitter | _Rewrite]:
    options = _keys(component, **_BYTE_LEVEL_KEYS)
    if options["add_prefix_space"]:
        yield _Prepend(" ", unless=(" ",))
    if options["use_regex"]:
        yield Split(_GPT2)
    yield _TO_BYTE_LEVEL


def _metaspace_stages(component: _Json) -> Iterator[_Splitter | _Rewrite]:
    space, scheme, split = _metaspace(component)
    if scheme != "never":
        yield _Prepend(space, unless=(" ", space), only_at_start=scheme == "first")
    yield _Literal(" ", space)
    if split:
        yield Split("{0}[^{0}]*|[^{0}]+".format(re.escape(space)))


def _read_behavior(name: str) -> str:
    return re.sub("(?<=.)[A-Z]", r"_\g<0>", name).lower()  # MergedWithNext is merged_with_next


_PLAIN_SPLITS = {
    "BertPreTokenizer": _RULES["bert"],
    "WhitespaceSplit": _RULES["whitespace"],
    "Whitespace": (rf"{_WORD_CHARACTER}+|[^{_WORD_CHARACTER}\s]+", "removed", True),
}


def _metaspace(component: _Json) -> tuple[str, str, bool]:
    """Return what stands for a space, when to put one in front, and whether to split."""
    options = _keys(
        component, replacement=str, prepend_scheme="", split=True, add_prefix_space=True, str_rep=""
    )
    prefixed = options["add_prefix_space"]
    scheme = options["prepend_scheme"] or ("always" if prefixed else "never")
    known = scheme == "never" or (prefixed and scheme in ("always", "first"))
    shown = _quoted(scheme)
    _require(known, f"unsupported prepend_scheme {shown} with add_prefix_space {prefixed}")
    _require(len(options["replacement"]) == 1, "Metaspace needs a replacement of one character")
    return options["replacement"], scheme, options["split"]


def _build_decoder(file: _Json) -> _Decoder:
    """Turn decoders into rewrites of single pieces. Once the pieces are fused, only the ends of
    the text may be stripped, and only once. `load` says where Hugging Face decodes otherwise.
    """
    if file["decoder"] is None:
        return _Decoder([], [_Prepend(" ")])
    first: list[_Rewrite] = []
    rest: list[_Rewrite] = []
    blank, leading, trailing = " ", 0, 0
    fused = False
    for component in _components(file, "decoder"):
        kind = component["type"]
        may_strip = fused and leading == trailing == 0
        if may_strip and kind == "Strip":
            blank, leading, trailing = _strip_options(component)
        elif may_strip and component == _TRIM_END:
            blank, leading, trailing = " ", 0, 1
        elif kind == "Fuse":
            _keys(component)
            fused = True
        elif fused or (_FROM_BYTE_PIECE in rest and kind not in ("Metaspace", "Replace")):
            raise TokenizerError(f"unsupported decoder {_quoted(kind)} after pieces are joined")
        else:
            for_first, for_rest = _build_piece_decoder(component)
            first += for_first
            rest += for_rest
            fused = kind == "ByteLevel"
            if kind in ("BPEDecoder", "BPE"):
                trailing = 1
    return _Decoder(first, rest, blank, leading, trailing)


def _strip_options(component: _Json) -> tuple[str, int, int]:
    """Return what the decoder Strip strips, and how often from the start and from the end."""
    options = _keys(component, content=str, start=int, stop=int)
    _require(len(options["content"]) == 1, "Strip needs a content of one character")
    return options["content"], options["start"], options["stop"]


def _build_piece_decoder(component: _Json) -> tuple[Sequence[_Rewrite], Sequence[_Rewrite]]:
    """Return the rewrites for the first piece, and those for each later one."""
    both: list[_Rewrite]
    match component["type"]:
        case "ByteLevel":
            _keys(component, **_BYTE_LEVEL_KEYS)
            both = [_FROM_BYTE_LEVEL]
        case "ByteFallback":
            _keys(component)
            both = [_FROM_BYTE_PIECE]
        case "Replace":
            both = [_build_replace(component)]
        case "Strip":
            content, start, stop = _strip_options(component)
            char = re.escape(content)
            both = [_Replace(rf"\A{char}{{,{start}}}", ""), _Replace(rf"{char}{{,{stop}}}\z", "")]
        case "BPEDecoder" | "BPE":
            suffix = _keys(component, suffix="</w>")["suffix"]
            _require(suffix, "BPEDecoder needs a suffix")
            both = [_Literal(suffix, " ")]
        case "Metaspace":
            space, scheme, _ = _metaspace(component)
            both = [_Literal(space, " ")]
            if scheme != "never":
                return [_Replace(rf"\A{re.escape(space)}", ""), *both], both
        case "WordPiece":
            options = _keys(component, prefix="##", cleanup=True)
            prefix = options["prefix"]
            both = list(starmap(_Literal, _CLEANUP.items())) if options["cleanup"] else []
            gap = _Prepend(prefix + " ", unless=(prefix,))
            return both, [gap, _Replace(rf"\A{re.escape(prefix)}", ""), *both]
        case kind:
            raise TokenizerError(f"unsupported decoder {_quoted(kind)}")
    return both, both


_CLEANUP = {" .": ".", " ?": "?", " !": "!", " ,": ",", " ' ": "'", " n't": "n't", " 'm": "'m"}
_CLEANUP |= {" do not": " don't", " 's": "'s", " 've": "'ve", " 're": "'re"}


def _build_template(
    file: _Json, pieces: Container[int]
) -> tuple[tuple[list[int], list[int]], bool]:
    """Return the ids before and after a single text, and whether spans are trimmed."""
    sides: list[list[Any]] = [[], []]
    trim = False
    for component in _components(file, "post_processor"):
        kind = component["type"]
        if kind == "ByteLevel":
            trim |= _keys(component, **_BYTE_LEVEL_KEYS)["trim_offsets"]
        elif any(sides):
            raise TokenizerError(f"unsupported post-processor {_quoted(kind)} after a template")
        elif kind in ("BertProcessing", "RobertaProcessing"):
            roberta = kind == "RobertaProcessing"
            keys = {"cls": list, "sep": list, "trim_offsets": roberta, "add_prefix_space": True}
            options = _keys(component, **keys)
            paired = len(options["cls"]) == len(options["sep"]) == 2
            _require(paired, f"{kind} needs cls and sep as [piece, id]")
            sides = [options["cls"][1:], options["sep"][1:]]
            trim |= options["trim_offsets"]
        elif kind == "TemplateProcessing":
            sides = _template_sides(component)
        else:
            raise TokenizerError(f"unsupported post-processor {_quoted(kind)}")
    before, after = sides
    known = all(type(id) is int and id in pieces for id in before + after)
    _require(known, "the template has an id that is not in the vocab")
    return (before, after), trim


def _template_sides(component: _Json) -> list[list[Any]]:
    options = _keys(component, single=list, pair=None, special_tokens={})
    named = options["special_tokens"]
    sides: list[list[Any]] = [[]]
    for item in options["single"]:
        match item:
            case {"Sequence": {"id": "A"}}:
                sides.append([])
            case {"SpecialToken": {"id": str(name)}} if name in named:
                sides[-1] += _keys(named[name], ids=list, id=None, tokens=None)["ids"]
            case _:
                raise TokenizerError(f"unsupported template item {_quoted(item)}")
    _require(len(sides) == 2, "the template must hold the text once")
    return sides


# 21. Fast training --------------------------------------------------------------------------------


def _learn_merges(
    tally: "_Tally",
    allowed: Callable[[Pair], bool],
    score: Callable[[int, int, int], float] | None = None,
) -> Iterator[tuple[Pair, float]]:
    """Yield the merges of `train_bpe`, or with a `score` of `train_wordpiece`, and their scores.

    The heap has an entry with the current score of every pair that reaches `bar`, so the first
    current entry to come out is the best. When none is left, the bar is lowered to let in the best
    eighth of the pairs. Any share would give the same merges; a small one keeps the heap small.

    A merge makes its two symbols rarer, which raises the `score` of each pair that holds one. But a
    pair of count n scores at most score(n, n, n), so only the `contenders` need a new score.
    """
    pairs, symbols = tally.pair_counts, tally.symbol_counts
    banned: set[Pair] = set()
    contenders: defaultdict[str, set[Pair]] = defaultdict(set)  # by each of their symbols

    def entries(some: Iterable[Pair]) -> list[tuple[float, Pair]]:
        if score is None:
            return [(-n, pair) for pair in some if (n := pairs[pair])]
        return [(-score(n, symbols[p[0]], symbols[p[1]]), p) for p in some if (n := pairs[p])]

    def update_contenders(some: Iterable[Pair], bar: float) -> None:
        if score is None:
            return
        for pair in some:
            n = pairs[pair]
            if n and score(n, n, n) >= bar:
                contenders[pair[0]].add(pair)
                contenders[pair[1]].add(pair)
            else:
                contenders[pair[0]].discard(pair)
                contenders[pair[1]].discard(pair)

    while heap := entries(pairs.keys() - banned):
        bar = -sorted(negated for negated, _ in heap)[len(heap) // 8]
        update_contenders((pair for _, pair in heap), bar)
        heap = sorted(entry for entry in heap if -entry[0] >= bar)
        while heap:
            negated, best = heapq.heappop(heap)
            if entries([best]) != [(negated, best)]:  # the entry is outdated
                continue
            if not allowed(best):
                banned.add(best)
                continue
            yield best, -negated
            changed = tally.merge(*best)
            update_contenders(changed, bar)
            for entry in entries(changed.union(contenders[best[0]], contenders[best[1]])):
                if -entry[0] >= bar:
                    heapq.heappush(heap, entry)


class _Tally:
    """A corpus whose counts equal those of `count_pairs` after each merge, but are never redone.

    Each distinct word is stored once, in one linked list like that of `BPE._merge_by_heap`, and
    weighs as much as its count. "" stands between words and for a symbol outside the alphabet.
    """

    def __init__(
        self,
        words: Mapping[str, int],
        spell: Callable[[str], list[str]],
        alphabet: Iterable[str],
        prefix: str,
    ) -> None:
        self.prefix = prefix
        self.symbols = [""]
        self.weights = [0]
        known = defaultdict(str, {symbol: symbol for symbol in alphabet})
        for word, count in sorted(words.items()):  # like words side by side are merged faster
            symbols = [*map(known.__getitem__, spell(word)), ""]
            self.symbols += symbols
            self.weights += [count] * len(symbols)
        self.before = array("i", range(-1, len(self.symbols)))
        self.after = array("i", range(1, len(self.symbols) + 1))
        # In order, every index at which a pair starts, and some at which it no longer does.
        self.places: defaultdict[Pair, list[int]] = defaultdict(list)
        for i, pair in enumerate(pairwise(self.symbols)):
            self.places[pair].append(i)
        self.symbol_counts: defaultdict[str, int] = defaultdict(int)
        self.pair_counts: dict[Pair, int] = {}
        for pair, places in self.places.items():
            count = sum(map(self.weights.__getitem__, places))
            self.symbol_counts[pair[0]] += count
            if all(pair):
                self.pair_counts[pair] = count

    def merge(self, left: str, right: str) -> set[Pair]:
        """Do `merge_everywhere`, and return the pairs whose counts changed.

        Only the neighbours are affected: merging (b, c) in "abcd" turns (a, b) into (a, bc) and
        (c, d) into (bc, d). Those pairs are new, because bc is: wherever a text ends up as one
        symbol, it has gone through the same merges, so no later merge can make it again.
        """
        symbols, before, after, weights = self.symbols, self.before, self.after, self.weights
        merged = left + right.removeprefix(self.prefix)
        total = 0
        preceding = defaultdict(list)  # the places of the new pairs, by their other symbol
        following = defaultdict(list)
        for i in self.places.pop((left, right)):
            j = after[i]
            if symbols[i] == left and symbols[j] == right:
                h, k = before[i], after[j]
                preceding[symbols[h]].append(h)
                following[symbols[k]].append(i)
                symbols[i], symbols[j] = merged, ""
                after[i], before[k] = k, i
                total += weights[i]
        # Merging (a, b) in "abab" first makes (ab, a) and then (ab, ab), so `following` goes first.
        moves = [((right, s), (merged, s), places) for s, places in following.items() if s]
        moves += [((s, left), (s, merged), places) for s, places in preceding.items() if s]
        changed = {(left, right)}
        for old, new, places in moves:
            self.places[new] = places
            self.pair_counts[new] = sum(map(weights.__getitem__, places))
            self.pair_counts[old] -= self.pair_counts[new]
            changed.update((old, new))
        self.pair_counts[left, right] -= total
        self.symbol_counts[left] -= total
        self.symbol_counts[right] -= total
        self.symbol_counts[merged] += total
        return changed


@dataclass(slots=True, eq=False)
class _Candidate:
    """What training knows of a piece."""

    count: float
    probability: float = 0.0


_Row = list[tuple[int, _Candidate]]  # the length and candidate of each edge from one point
_SCALE = 1e50


def _learn_unigram(
    words: Mapping[str, int], size: int, names: Container[str], report: Callable[[Step], object]
) -> dict[str, float]:
    """Equals `train_unigram`, but finds the edges only once.

    The edges from a point are the pieces that the longest piece there starts with. So there is
    one row of edges for each piece, which all the words share, and pruning shortens those rows.
    """
    seeds = _seeds(words, SEEDS_PER_PIECE * size, names)
    candidates = {piece: _Candidate(n) for piece, n in (count_substrings(words, 1) | seeds).items()}
    matches = _Trie(candidates, candidates.__getitem__).matches
    rows = [matches(piece, 0) for piece in candidates]
    corpus = []
    for word, count in sorted(words.items()):
        corpus.append(([matches(word, start) for start in range(len(word))], count))
    rounds = 1
    left = len(seeds)
    while left > size:
        left = math.floor(KEPT_SHARE * left)
        rounds += 1

    scores: dict[str, float] = {}
    _maximize(candidates.values())
    for done in range(1, rounds + 1):
        report(Step(done, rounds, None, math.fsum(starmap(_expect, corpus))))
        _maximize(candidates.values())
        scores = {p: round(math.log(c.probability), DECIMALS) for p, c in candidates.items()}
        pruned = {candidates.pop(piece) for piece in pieces_to_prune(scores, size)}
        for row in rows:
            row[:] = [edge for edge in row if edge[1] not in pruned]
    return id_order(scores)


def _seeds(words: Mapping[str, int], limit: int, names: Container[str]) -> dict[str, int]:
    """Equals `find_seeds`, but holds the substrings of only one length at a time."""
    best: list[tuple[int, int, str, int]] = []
    for length in range(2, LONGEST_SEED + 1):
        words = {word: count for word, count in words.items() if len(word) >= length}
        to_beat = -best[-1][0] if 0 < len(best) == limit else -1
        for piece, count in count_substrings(words, length).items():
            covered = (count - 1) * length
            if covered > to_beat and not is_reserved(piece, names):
                best.append((-covered, length, piece, count))
        best = sorted(best)[:limit]
    return {piece: count for _, _, piece, count in best}


def _expect(lattice: list[_Row], count: int) -> float:
    """Do `expect` for one word, and return the log-probability of its uses.

    This multiplies probabilities, which is quicker than adding logs. Starting `backward` from
    count / P(word), instead of 1, makes each product an expected count. A long word's probability
    would underflow, so where `forward` gets small the entries still in play are scaled up.
    `backward` is scaled at the same places, and the factors cancel.
    """
    forward = [1.0] + [0.0] * len(lattice)
    scaled = []
    for start, row in enumerate(lattice):
        if forward[start] < 1 / _SCALE:
            _scale(forward, start)
            scaled.append(start)
        so_far = forward[start]
        for length, piece in row:
            forward[start + length] += so_far * piece.probability
    likelihood = math.log(forward[-1]) - len(scaled) * math.log(_SCALE)
    backward = [0.0] * len(lattice) + [count / forward[-1]]
    for start in reversed(range(len(lattice))):
        so_far = forward[start]
        total = 0.0
        for length, piece in lattice[start]:
            onward = piece.probability * backward[start + length]
            piece.count += so_far * onward
            total += onward
        backward[start] = total
        if scaled and scaled[-1] == start:
            _scale(backward, scaled.pop())
    return count * likelihood


def _scale(values: list[float], start: int) -> None:
    window = slice(start, start + LONGEST_SEED)
    values[window] = [value * _SCALE for value in values[window]]


def _maximize(candidates: Collection[_Candidate]) -> None:
    """Do `maximize` without the logs, and start counting again."""
    total = math.fsum(candidate.count for candidate in candidates)
    for candidate in candidates:
        candidate.probability = max(candidate.count / total, LEAST_PROBABILITY)
        candidate.count = 0.0


# 22. Extending ------------------------------------------------------------------------------------
# The steps of `Tokenizer.extend`, in order. New ids go into the description, which is built again.


def _with_specials(pipeline: _Pipeline, tokens: Sequence[str]) -> _Pipeline:
    model, vocabulary = pipeline.model, pipeline.vocabulary
    _check_no_affixes(vocabulary.affixes, tokens)
    merges = model.merges if isinstance(model, BPE) else ()
    merged = set(chain(*merges, map(vocabulary.affixes.join, merges)))
    for token in tokens:
        if token in merged:
            raise TokenizerError(f"{_quoted(token)} is a piece already, and merges depend on it")
    new = [token for token in tokens if token not in vocabulary.ids]
    ids = vocabulary.ids | {token: id for id, token in enumerate(new, max(vocabulary.pieces) + 1)}
    file = pipeline.describe()
    added = {token["content"]: token for token in file.get("added_tokens") or []}
    for token in tokens:
        added[token] = added.get(token, _describe_special(token, ids[token])) | {"special": True}
    file["added_tokens"] = list(added.values())
    if max(vocabulary.pieces) >= len(vocabulary.pieces):  # past a gap, only the vocab keeps an id
        file["model"] = _with_vocab(file["model"], ids, pipeline)
    return _build(file)


def _with_vocab(model: _Json, ids: Mapping[str, int], pipeline: _Pipeline) -> _Json:
    """Added tokens join the model's vocab to keep their ids. That must not let text give them."""
    vocabulary = pipeline.vocabulary
    specials = vocabulary.special_tokens
    essential = _essential_specials(specials, vocabulary.affixes, vocabulary.byte_ids)
    withheld = sorted(token for token in essential if token not in vocabulary.ordinary)
    reachable = set(map(vocabulary.affixes.character, withheld))
    if _leaves_only_bytes(_stages_that_keep_all(pipeline)):
        reachable &= set(_byte_alphabet())
    if reachable:  # otherwise the key would change nothing
        model = _with_our_keys(model, reserved=withheld)
    return model | {"vocab": ids}


def _stages_that_keep_all(pipeline: _Pipeline) -> list[_Stage]:
    """Return the stages that a tokenizer would have if it lacked no character."""
    return [stage for stage in pipeline.stages if not isinstance(stage, _LeaveOut)]


def _model_words(pipeline: _Pipeline, corpus: _Texts) -> Counter[str]:
    """Count the words that a tokenizer's model would see, if it lacked no character."""
    stages = _stages_that_keep_all(pipeline)
    vocabulary = pipeline.vocabulary
    ids_to_cut_out = vocabulary.special_ids.difference(vocabulary.ordinary.values())
    words: Counter[str] = Counter()
    for text, count in _counted_texts(corpus):
        for chunk in _run(stages, _as_chunk(text), ids_to_cut_out):
            if chunk.id is None:
                words[chunk.text] += count
    _require(words, "the corpus is empty: it has no words")
    return words


def _learn_more(
    pipeline: _Pipeline, words: Mapping[str, int], size: int
) -> tuple[list[str], list[Pair]]:
    """Return up to `size` new pieces for `Tokenizer.extend`, and the merges that make them."""
    model, vocabulary = pipeline.model, pipeline.vocabulary
    assert isinstance(model, BPE)
    affixes = vocabulary.affixes
    segment = model._avoiding([]).segment  # what `restrict` splits again is still merged first
    spellings = {word: segment(word) for word in words}
    lacking: Counter[str] = Counter()
    for word, symbols in spellings.items():
        for symbol in symbols:
            if symbol not in vocabulary.ids:
                lacking[symbol] += words[word]
        # `_Tally` needs each piece to be made in one way. But a word that starts with the prefix
        # could make ##ab a second time, from ## and ##ab. So its first symbol takes no part.
        if affixes.prefix and symbols[0].startswith(affixes.prefix):
            symbols[0] = ""
    savings = {symbol: count * _saving(vocabulary, symbol) for symbol, count in lacking.items()}
    ranked = sorted(lacking, key=lambda symbol: (-savings[symbol], -lacking[symbol], symbol))
    waiting = deque(symbol for symbol in ranked if savings[symbol] > 0)
    alphabet = [*vocabulary.ordinary, *waiting, *filter(str.isprintable, lacking)]
    if _keeps_digits_alone(pipeline, model.merges):
        alphabet = [symbol for symbol in alphabet if symbol not in _DIGITS]

    pieces: dict[str, None] = {}  # an ordered set
    merges = []
    tally = _Tally(words, spellings.__getitem__, alphabet, affixes.prefix)
    names = set(vocabulary.ids)
    if vocabulary.refusal:  # a piece that spelled the missing unknown token would become it
        names.add(pipeline.describe()["model"]["unk_token"])
    for pair, count in _learn_merges(tally, partial(_may_learn, affixes, names)):
        while waiting and savings[waiting[0]] >= count:
            pieces[waiting.popleft()] = None
        needed = dict.fromkeys(half for half in pair if half in lacking and half not in pieces)
        if len(pieces) + len(needed) >= size:
            break
        pieces |= needed | {affixes.join(pair): None}
        merges.append(pair)
    return [*pieces, *waiting][:size], merges


def _saving(vocabulary: _Vocabulary, symbol: str) -> float:
    """Return the tokens that an id would save at each use of a symbol: infinite if it is lost."""
    char = vocabulary.affixes.character(symbol)
    if not _bytes_can_write(char, vocabulary.byte_ids):
        return math.inf
    needs_boundary = vocabulary.boundary_byte and len(symbol) > 1
    size = len(char.encode())
    return size if needs_boundary else size - 1


_DIGITS = frozenset("0123456789０１２３４５６７８９")


def _keeps_digits_alone(pipeline: _Pipeline, merges: Iterable[Pair]) -> bool:
    """SentencePiece, which writes ▁ for a space, may have that rule. Only the merges show it."""
    known = pipeline.vocabulary.ordinary
    if "▁" not in known or _DIGITS.isdisjoint(known):
        return False
    chunks = _run(_stages_that_keep_all(pipeline), _as_chunk("a b"))
    writes_spaces = any("▁" in chunk.text for chunk in chunks)
    return writes_spaces and _DIGITS.isdisjoint(chain(*merges))


def _with_pieces(pipeline: _Pipeline, pieces: list[str], merges: list[Pair]) -> _Pipeline:
    vocabulary = pipeline.vocabulary
    new_ids = {piece: id for id, piece in enumerate(pieces, max(vocabulary.pieces) + 1)}
    file = pipeline.describe()
    all_merges = [*map(_as_list, file["model"]["merges"]), *map(list, merges)]
    model = _with_vocab(file["model"], vocabulary.ids | new_ids, pipeline)
    return _build(file | {"model": model | {"merges": all_merges}})


# 23. Checks ---------------------------------------------------------------------------------------
# There is one check for each kind of argument. It returns the value in the form that we work with.


def _require(condition: object, message: str) -> None:
    if not condition:
        raise TokenizerError(message)


def _quoted(value: Any) -> str:
    """Show a value in a message. A token fits whole, but a long text loses its middle."""
    brief = reprlib.Repr()
    brief.maxstring = 40
    return brief.repr(value)


def _integer(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, Integral)) or int(value) < least:
        shown = _quoted(value)
        raise TokenizerError(f"{name} must be an integer of at least {least}, not {shown}")
    return int(value)


def _number(name: str, value: Any, least: float, most: float) -> float:
    number = _as_float(value)
    if not least <= number <= most:
        shown = _quoted(value)
        raise TokenizerError(f"{name} must be a number from {least:,} to {most:,}, not {shown}")
    return number


def _as_float(value: Any) -> float:
    """Take any real number, such as NumPy's. All else is NaN, which lies in no range."""
    try:
        return float(value) if isinstance(value, (float, Real)) else math.nan
    except OverflowError:
        return math.nan


def _flags(**flags: Any) -> None:
    for name, value in flags.items():
        if value not in (True, False):
            raise TokenizerError(f"{name} must be True or False, not {_quoted(value)}")


def _choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not (isinstance(value, str) and value in choices):
        shown = _quoted(value)
        raise TokenizerError(f"unknown {name} {shown}: choose from {', '.join(choices)}")
    return value


def _checked_text(text: str) -> str:
    if not isinstance(text, str):
        raise TokenizerError(f"expected a str, not {type(text).__name__}: {_quoted(text)}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        where = f"U+{ord(text[error.start]):04X} at index {error.start}"
        raise TokenizerError(f"a lone surrogate is not text: {where}") from None
    return text


def _listed(name: str, value: Any) -> list[Any]:
    """Read an option that is one item or several."""
    if isinstance(value, set | frozenset):
        raise TokenizerError(f"{name} needs an order, and a set has none")
    if isinstance(value, Mapping):
        raise TokenizerError(f"{name} takes a list, not a mapping, whose values would be lost")
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [value]
    return list(value)


def _by_rank(name: str, value: Any) -> list[Any]:
    """Do as `_listed`, but sort a mapping's keys by its numbers, unless they could be counts."""
    if not isinstance(value, Mapping):
        return _listed(name, value)
    subject = f"{name} takes a list, or a mapping in which each value"
    ranks = [_integer(subject, rank, 0) for rank in value.values()]
    like_ranks = 0 in ranks or ranks == sorted(ranks)
    if not like_ranks or isinstance(value, Counter) or len(set(ranks)) < len(ranks):
        raise TokenizerError(f"the numbers of {name} could be counts: pass a list, in order")
    return [key for _, key in sorted(zip(ranks, value, strict=True))]


def _special_tokens(special_tokens: str | Sequence[str]) -> list[str]:
    tokens = _listed("special_tokens", special_tokens)
    for token in tokens:
        if len(_checked_text(token)) < 2:
            raise TokenizerError(f"the token {_quoted(token)} needs two characters or more")
        if re.search(BYTE_NAME, token):
            raise TokenizerError(f"{_quoted(token)} is reserved for byte fallback")
    _require(len(set(tokens)) == len(tokens), "special_tokens lists a token twice")
    return ["".join(token) for token in tokens]  # as plain str, if they are of a subclass


def _counted_texts(corpus: _Texts) -> Iterator[tuple[str, int]]:
    """Yield each string of a corpus with its count, which is 1 unless a mapping gives it."""
    _require(isinstance(corpus, Iterable), f"a corpus must be text, not {type(corpus).__name__}")
    if isinstance(corpus, Mapping):
        for text, count in corpus.items():
            yield _checked_text(text), _integer(f"the count of {text[:30]!r}", count, 1)
    else:
        for text in [corpus] if isinstance(corpus, str | bytes) else corpus:
            yield _checked_text(text), 1


def _is_line(key: str) -> bool:
    r"""Is this key of a mapping a line, such as "a cat" or "cat\n", and not a word?

    A word can hold a line end too: the rule gpt4 leaves ".\n", and a cut only before spaces leaves
    " cat\nThe".
    """
    if " " in key.lstrip():
        return True
    rest = dropwhile(lambda char: not char.isalnum(), key)  # from the first letter or digit on
    return not key.startswith(" ") and any(map(str.isspace, rest))


def _has_spaced_words(corpus: _Texts) -> bool:
    """Is this a mapping of words that carry their own spaces? Its keys vote, by their counts.

    A key without whitespace could be either a word or a line, so it has no vote. The words must win
    by a thousandth of all counts, or one stray " " could decide for a million keys without a vote.
    """
    if not isinstance(corpus, Mapping):
        return False
    votes = total = 0
    for key, count in _counted_texts(corpus):
        total += count
        if _is_line(key):
            votes -= count
        elif any(map(str.isspace, key)):
            votes += count
    return 1000 * votes > total


def _checked_pieces(pieces: Iterable[str]) -> tuple[str, ...]:
    """The limit on their length bounds the work of matching at one place in a text."""
    _require(isinstance(pieces, Iterable), f"expected pieces, not {type(pieces).__name__}")
    pieces = tuple(pieces)
    are_text = all(issubclass(kind, str) for kind in set(map(type, pieces)))
    _require(are_text and all(pieces), "a piece must be a non-empty str")
    longest = max(map(len, pieces), default=0)
    _require(longest <= 10_000, f"a piece may have at most 10,000 characters, not {longest:,}")
    _checked_text("".join(pieces))
    return pieces


def _merge_ranks(merges: Iterable[Pair]) -> dict[Pair, int]:
    listed = _by_rank("merges", merges)
    paired = set(map(type, listed)) <= {tuple, list} and set(map(len, listed)) <= {2}
    _require(paired, "each merge must be a pair of pieces, such as ('e', 's')")
    _checked_pieces(chain.from_iterable(listed))
    return {pair: rank for rank, pair in enumerate(dict.fromkeys(map(tuple, listed)))}


def _checked_scores(scores: Iterable[Any], limit: float = 1e100) -> list[float]:
    floats = [score if type(score) is float else _as_float(score) for score in scores]
    _require(all(abs(score) < limit for score in floats), "a score must be finite, and below 1e100")
    return floats


def _check_logarithms(scores: Collection[float]) -> None:
    """One score above 0 shows nothing: `load` gives those to a .model's user-defined pieces."""
    if max(scores, default=0) > 0 and min(scores) >= 0:
        cause = "the scores could be ids, counts or probabilities, since none is below 0"
        raise TokenizerError(f"{cause}: pass log-probabilities, such as math.log(count / total)")


def _checked_ids(placed: Iterable[_Placed], text: str, cause: str) -> Iterator[_Placed]:
    for id, start, end in placed:
        if id == _NO_ID:
            what = repr(text[start]) if start < end else "what the file inserts, such as ▁"
            raise TokenizerError(f"no piece fits {what}, at index {start} of the text, and {cause}")
        yield id, start, end


def _id_iterator(ids: Iterable[int]) -> Iterator[int]:
    try:
        return iter(ids)
    except TypeError:
        shown = _quoted(ids)
        raise TokenizerError(f"ids must be a sequence of integers, not {shown}") from None


def _checked_alpha(alpha: Any) -> float:
    return _number("alpha", alpha, 0, 1_000_000)


def _generator(rng: Any) -> Random:
    if not (rng is None or isinstance(rng, Random)):
        raise TokenizerError(f"rng must be a random.Random, not {_quoted(rng)}")
    return rng or Random()


# 24. Patterns -------------------------------------------------------------------------------------
# Our patterns are in the dialect of tokenizer.json, which is Oniguruma's; `Split` states the
# subset. Python's `re` has no \p{..} and means something else by \s, \w, ^ and (?i:), so they are
# translated. On the way, a set of characters is a sorted list of ranges of code points.

_Ranges = list[tuple[int, int]]  # each from its first code point to just after its last
_BASIC_PLANE = 0x10000
_ALL_PLANES = 0x110000
_LONGEST_PATTERN = 5000
_SHORTHANDS = {
    "d": r"\p{Nd}",
    "s": r"[\t-\r\u0085\p{Z}]",
    "w": r"[\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}Ⓐ-ⓩ🄰-🅉🅐-🅩🅰-🆉]",  # circled and squared letters count
    "Han": r"[\x{16fe2}\x{16fe3}\x{16ff0}\x{16ff1}" + _HAN + r"&&\P{Cn}]",  # Cn is unassigned
}
_ANCHORS = {"^": r"(?:\A|(?<=\n)(?!\Z))", "$": r"(?=\n|\Z)", r"\A": r"\A", r"\z": r"\Z"}
_REPEAT = _either(
    r"[?*+][?+]?",  # perhaps lazy or possessive
    r"\{\d{1,4}}",  # exactly so many
    r"\{(?!,})\d{,4},\d{,4}}\??",  # from and to, perhaps lazy
)


def _find(pattern: str, text: str) -> Iterator[_Span]:
    """Yield the spans of the matches. An empty match counts unless it touches the one before."""
    search = _searcher(pattern, text)
    position = 0
    previous_end = -1
    while position <= len(text) and (match := search(text, position)):
        start, end = match.span()
        if end > previous_end:
            yield start, end
        previous_end = end
        # The next search starts where this match ended, unless this search started there too.
        position = end if end > position else end + 1


def _searcher(pattern: str, text: str) -> Callable[[str, int], re.Match[str] | None]:
    r"""Return a function that finds the first match in `text` from a position on.

    \G is true only at that position. `re` has no such anchor, so `_compile` makes it false. At the
    position itself, we first try the pattern with each \G taken out, which makes it true.
    """
    search_ahead = _regex(pattern, text).search
    if not _has_g(pattern):
        return search_ahead
    match_here = _regex(pattern.removeprefix(r"\G").replace(r"|\G", "|"), text).match

    def search(text: str, position: int) -> re.Match[str] | None:
        return match_here(text, position) or search_ahead(text, position)

    return search


def _has_g(pattern: str) -> bool:
    r"""Does the pattern use \G? It may stand only at the start of an alternative."""
    return pattern.startswith(r"\G") or r"|\G" in pattern


def _may_be_empty(pattern: str) -> bool:
    """Would the pattern match an empty text if each lookaround were true?"""
    lookaround = r"\(\?<?[=!]"  # how one opens
    always_true = "(?>|"  # a group whose first alternative is empty, and which tries no other
    return bool(re.match(re.sub(lookaround, always_true, _compile(pattern).pattern), ""))


def _regex(pattern: str, text: str) -> re.Pattern[str]:
    """Compile `pattern` for `text`. Ranges above U+FFFF slow `re`, and few texts need them."""
    if text.isascii() or len(text.encode("utf-16-le", "surrogatepass")) == 2 * len(text):
        return _compile(pattern)
    return _compile(pattern, _ALL_PLANES)


@lru_cache(maxsize=256)
def _compile(pattern: str, size: int = _BASIC_PLANE) -> re.Pattern[str]:
    """Compile a pattern for texts whose code points are all below `size`."""
    _require(len(pattern) <= _LONGEST_PATTERN, "a pattern may have at most 5,000 characters")
    translator = _Translator(pattern, size)
    try:
        return re.compile(translator.alternatives(fold=False, outermost=True))
    except (re.error, RecursionError, OverflowError) as error:
        shown = _quoted(pattern)
        raise TokenizerError(f"unsupported syntax in the pattern {shown}: {error}") from None


class _Translator:
    """A recursive-descent parser: each method reads from the front of `rest`.

    `fold` is true inside (?i:...), where case is ignored.
    """

    def __init__(self, pattern: str, size: int) -> None:
        self.rest = pattern
        self.size = size
        self.large_sets = 0  # each takes `re` milliseconds to compile
        self.rounds = 0  # of repeated groups; `re` goes through them even where they match nothing

    def take(self, expected: str) -> str:
        match = re.match(expected, self.rest, re.DOTALL)
        if match is None:
            return ""
        self.rest = self.rest[match.end() :]
        return match[0]

    def refuse(self) -> NoReturn:
        raise re.error(f"at {self.rest[:12]!r}" if self.rest else "it ends too early")

    def alternatives(self, fold: bool, outermost: bool = False) -> str:
        """Translate the whole pattern, or up to the ")" that closes a group."""
        output = ""
        while self.rest and (outermost or self.rest[0] != ")"):
            if taken := self.take(r"[|^$]|\\[Az]"):
                output += _ANCHORS.get(taken, taken)
            elif outermost and output[-1:] in ("", "|") and self.take(r"\\G"):
                output += "(?!)"  # false: see `_searcher`
            elif taken := self.take(r"\\[bB]"):
                word = self.write(_shorthand("w", self.size, in_class=False), copies=4)
                edge = f"(?<={word})(?!{word})|(?<!{word})(?={word})"
                output += f"(?={edge})" if taken == r"\b" else f"(?!{edge})"
            elif taken := self.take(r"\(\?<?[=!]"):
                source = self.rest
                output += taken + self.group(fold)
                if "<" in taken and re.search(r"\\z|\(\?[=!]", source.removesuffix(self.rest)):
                    raise re.error("a lookbehind cannot look ahead")
            else:
                output += self.repeated(fold)
        return output

    def repeated(self, fold: bool) -> str:
        """Translate an atom and the repeats that follow it."""
        rounds_before = self.rounds
        self.rounds = 0
        atom = self.atom(fold)
        while times := self.take(_REPEAT):
            if atom.startswith("(") and (least := re.match(r"\{(\d+)", times)):
                self.rounds = max(1, self.rounds) * max(1, int(least[1]))
            atom = f"(?:{atom}){times}"
        self.rounds += rounds_before
        _require(self.rounds <= 9999, "a pattern's repeated groups may require at most 9999 rounds")
        return atom

    def group(self, fold: bool) -> str:
        inside = self.alternatives(fold)
        if not self.take(r"\)"):
            self.refuse()
        return inside + ")"

    def atom(self, fold: bool) -> str:
        if self.take(r"\(\?>"):
            return "(?>" + self.group(fold)
        if self.take(r"\(\?i:"):
            return "(?:" + self.group(fold=True)
        if self.take(r"\(\?:|\((?!\?)"):
            return "(?:" + self.group(fold)
        if re.match(r"[()?*+]|\{,?\d", self.rest):
            self.refuse()
        if fold and re.match("(?i)s[st]|f[fil]", self.rest):  # these would match ß or a ligature
            self.refuse()
        if self.take(r"\."):
            return "."
        return self.write(self.members(fold, in_class=False))

    def write(self, members: _Ranges, copies: int = 1) -> str:
        """Write a set for `re`, or its complement if that is smaller, and so compiles quicker."""
        size = sum(min(end, _BASIC_PLANE) - min(start, _BASIC_PLANE) for start, end in members)
        if 1000 < size < _BASIC_PLANE - 1000:
            self.large_sets += copies
            limit = r"a pattern may have at most 1,000 large sets, and \b counts as four"
            _require(self.large_sets <= 1000, limit)
        negated = size > _BASIC_PLANE // 2
        if negated:
            members = _complement(members)
        if not members:
            return "(?s:.)" if negated else r"[^\s\S]"
        ranges = [f"{re.escape(chr(start))}-{re.escape(chr(end - 1))}" for start, end in members]
        return ("[^" if negated else "[") + "".join(ranges) + "]"

    def members(self, fold: bool, in_class: bool) -> _Ranges:
        """Read a class, a named set, a character or (in a class) a range of characters."""
        if taken := self.take(r"\[(?!:\^?\w+:])\^?"):
            sides = [set(self.members(fold, in_class=True))]  # && keeps what is on all of them
            while not self.take("]"):
                if not fold and self.take("&&(?!])"):
                    sides.append(set())
                sides[-1].update(self.members(fold, in_class=True))
            outside = _union(gap for side in sides for gap in _complement(_union(side)))
            return outside if taken == "[^" else _complement(outside)
        if taken := self.take(r"\\[dswDSW]"):
            named = _shorthand(taken[1].lower(), self.size, in_class)
            return _complement(named) if taken.isupper() else named
        name = re.match(r"\\([pP])\{(\w+)}", self.rest)
        if name and name[2] in ["Han", *_categories(self.size)] and not fold:
            self.take(".*?}")
            named = _categories(self.size).get(name[2]) or _shorthand("Han", self.size, in_class)
            return _complement(named) if name[1] == "P" else named
        if self.rest.startswith("&&" if in_class else "["):
            self.refuse()
        first = self.code_point()
        last = self.code_point() if in_class and self.take("-(?!]|&&)") else first
        if last < first or (fold and last > 127 and (first < last or chr(last).isalpha())):
            self.refuse()
        return _all_cases(first, last) if fold else [(first, last + 1)]

    def code_point(self) -> int:
        if taken := self.take(r"\\(x[0-7][\da-fA-F]|u[\da-fA-F]{4}|x\{(10|0)?[\da-fA-F]{1,5}})"):
            code = int(taken[2:].strip("{}"), 16)
            if 0xD800 <= code <= 0xDFFF or code >= _ALL_PLANES:
                self.refuse()
            return code
        if taken := self.take(r"\\[tnvfr]"):
            return ord("\t") + "tnvfr".index(taken[1])
        if taken := self.take(r"\\[^0-9A-Za-z]|[^\\\[]"):
            return ord(taken[-1])
        self.refuse()


@cache
def _shorthand(name: str, size: int, in_class: bool) -> _Ranges:
    pattern = _SHORTHANDS[name]
    if name == "w" and not in_class:  # Oniguruma's own exception
        pattern = f"[{pattern}²³¹¼½¾]"
    return _Translator(pattern, size).members(fold=False, in_class=False)


@cache
def _categories(size: int) -> dict[str, _Ranges]:
    """Map each general category, such as L or Lu, to its members among `size` code points."""
    members = defaultdict(list)
    start = 0
    for category, run in groupby(map(unicodedata.category, map(chr, range(size)))):
        end = start + len(list(run))
        members[category].append((start, end))
        members[category[0]].append((start, end))
        start = end
    return {name: _union(ranges) for name, ranges in members.items()}


def _union(ranges: Iterable[tuple[int, int]]) -> _Ranges:
    merged: _Ranges = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _complement(ranges: _Ranges) -> _Ranges:
    gaps = pairwise([(0, 0), *ranges, (_ALL_PLANES, _ALL_PLANES)])
    return [(start, end) for (_, start), (end, _) in gaps if start < end]


def _all_cases(first: int, last: int) -> _Ranges:
    """Return a range of characters, with the other cases of its ASCII letters."""
    folded = {chr(code).casefold() for code in range(first, last + 1)}
    candidates = [*range(128), ord("\N{KELVIN SIGN}"), ord("\N{LATIN SMALL LETTER LONG S}")]
    cases = [(code, code + 1) for code in candidates if chr(code).casefold() in folded]
    return _union([(first, last + 1), *cases])


# Part III. The command line =======================================================================
# 25 the commands, 26 explain, 27 the demo's last section.

import argparse

# 25. The commands ---------------------------------------------------------------------------------


def _main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # an IDE's console may be something else
        sys.stdout.reconfigure(errors="backslashreplace")  # the demo and help are for any console
    options = vars(_parse(sys.argv[1:]))
    command = options.pop("run")
    if isinstance(sys.stdout, io.TextIOWrapper) and command is not _demo:
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    warnings.showwarning = _complain  # type: ignore[assignment]
    try:
        with suppress(MemoryError):  # leaving this block frees the memory that a message needs
            command(**options)
            print(end="", flush=True)
            return 0
        raise TokenizerError("there is not enough memory")
    except BrokenPipeError:
        return 0
    except TokenizerError as error:
        _complain(error)
        return 1
    except OSError as error:
        _complain(f"standard output: {error.strerror}")
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        for stream in filter(None, [sys.stdout, sys.stderr]):
            try:
                stream.flush()
            except OSError:  # keep Python from trying again as it exits, and reporting it
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _complain(message: object, *_: object) -> None:
    _say(" ".join(["tokenize-ref:", *str(message).splitlines()]) + "\n")


def _say(text: str) -> None:
    """Write to standard error. If that is closed or full, the work matters more."""
    if sys.stderr:
        with suppress(OSError):
            print(text, end="", file=sys.stderr, flush=True)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        lists = sorted({"--split", "--normalize", "--special-tokens"}.intersection(sys.argv))
        if lists and message.endswith("FILE"):
            message += f". If you gave one, {' or '.join(lists)} took the file's name: put it first"
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser, commands = _parsers()
    if not arguments or arguments[0].startswith("-"):
        return parser.parse_args(arguments)
    name, *rest = arguments
    if name not in commands:
        advice = f"To see how it is cut, run: explain {_quoted(' '.join(arguments))}"
        known = ", ".join(commands)
        parser.error(f"{_quoted(name)} is no command. {advice}. The commands are {known}")
    if name == "explain":  # only here does -- protect a text that starts with a dash
        return commands[name].parse_args(rest)
    return commands[name].parse_intermixed_args(rest)  # flags may stand between MODEL and FILE


def _parsers() -> tuple[_Parser, Mapping[str, _Parser]]:
    """Return the program's parser, and each command's by its name."""
    about = "Train and apply subword tokenizers. With no command, run a demo."
    parser = _Parser(prog="tokenize-ref", description=about, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=__version__)
    parser.set_defaults(run=_demo)
    commands = parser.add_subparsers(title="commands")

    def command(name: str, run: Callable[..., None], about: str, **more: Any) -> _Parser:
        sub = commands.add_parser(name, help=about, description=about, allow_abbrev=False, **more)
        sub.set_defaults(run=run)
        if name != "explain":
            sub.add_argument("--encoding", default="utf-8", help="of the input (default: utf-8)")
        if name in ("encode", "decode"):
            sub.add_argument("model", metavar="MODEL", help="a tokenizer.json, .model or the like")
            sub.add_argument("file", metavar="FILE", nargs="?", default="-", help="default: stdin")
        if name in ("train", "compare"):
            sub.add_argument("files", metavar="FILE", nargs="+", help="text; - is standard input")
        return sub

    about = "train a tokenizer and save it"
    _train_flags(command("train", _train_command, about, argument_default=argparse.SUPPRESS))
    _encode_flags(command("encode", _encode_command, "print a line of ids for each line of text"))
    command("decode", _decode_command, "print the text of each line of ids, less the template")
    about = "tabulate what each file costs"
    notes = (
        "Each line is encoded alone, without its line end, so a whole text can cost more tokens. "
        "The column relative is to the first file's tokens, and fallback is 0 at byte level."
    )
    add = command("compare", _compare_command, about, epilog=notes).add_argument
    models: _Json = {"dest": "models", "metavar": "MODEL", "action": "append"}
    add("-m", "--model", **models, required=True)
    add = command("explain", _explain_command, "show why a text is cut as it is").add_argument
    add("text", metavar="TEXT", help="put -- before one that starts with a dash")
    default = "three, trained on the start of the corpus.txt beside the module, or of the module"
    add("-m", "--model", **models, help=f"default: {default}")
    return parser, commands.choices


def _train_flags(parser: _Parser) -> None:
    parser.epilog = "It reads lines, so it never learns a blank line or an indent after a line end."
    parser.epilog += " For source code, give whole texts to the function tokenize_ref.train."
    add = parser.add_argument
    about = "the tokenizer.json to write, or -. It replaces only such a file or an empty one"
    add("-o", "--output", metavar="MODEL", required=True, help=about)
    add("--algorithm", choices=["bpe", "wordpiece", "unigram"], help="default: bpe")
    size = parser.add_mutually_exclusive_group(required=True).add_argument
    size("--vocab-size", metavar="N", type=int, help="the number of ids in all")
    size("--merges", metavar="N", type=int, help="BPE and WordPiece: the number of merges instead")
    several: _Json = {"action": "extend", "nargs": "+"}
    rules = f"{', '.join(_RULES)}. These replace the default, words: to add one, give: words digits"
    add("--split", metavar="RULE", **several, help=rules)
    add("--normalize", metavar="NAME", **several, help=", ".join(_NORMALIZERS))
    add("--special-tokens", metavar="TOKEN", **several, help="these get the first ids")
    add("--unknown-token", metavar="TOKEN", help="default: <unk>")
    add("--template", help="such as '[CLS] $A [SEP]'")
    add("--no-byte-fallback", dest="byte_fallback", action="store_false", help="use <unk> instead")
    add("--coverage", type=float, help="the share of characters that the alphabet covers")
    add("--byte-level", action="store_true", help="BPE: start from the 256 bytes")
    add("--end-of-word", metavar="SUFFIX", help="BPE: such as '</w>', with --split whitespace")
    add("--keep-marks", action="store_true", help="BPE: keep letters with their combining marks")
    add("--score", choices=["likelihood", "ratio"], help="WordPiece (default: likelihood)")
    about = (
        "balance two or more files as languages: 1 keeps their shares of the characters, and more "
        "evens them out. T is 1 / alpha, so XLM-R's alpha of 0.3 is 3.33. With one file it does "
        "nothing"
    )
    add("--temperature", metavar="T", type=float, help=about)


def _encode_flags(parser: _Parser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--pieces", action="store_true", help="print pieces instead, with spaces as ␣")
    add("--joiner", metavar="TEXT", help="print the text instead, with this, such as @@, at cuts")
    add = parser.add_argument
    add("--no-template", dest="add_special_tokens", action="store_false", help="the text alone")
    add("--allow-special", action="store_true", help="let the text spell special tokens")
    add("--dropout", metavar="P", type=float, default=0.0, help="BPE: the chance to drop a merge")
    add("--alpha", type=float, help="Unigram: sample, the more evenly the lower this is")
    add("--seed", type=int, help="makes --dropout and --alpha repeatable; alone it does nothing")


def _train_command(files: list[str], output: str, encoding: str, **options: Any) -> None:
    def show(text: str) -> None:
        if sys.stderr and sys.stderr.isatty():
            _say(f"\r{text:40}\r")

    def progress(step: Step) -> None:
        if step.done % (step.total // 100 or 1) == 0:
            show(f"training: {step.done:,} of {step.total:,}")

    for token in options.get("special_tokens", []):  # the flag takes all that follows it
        is_file = os.path.exists(token) and not os.path.isdir(token)
        _require(not is_file, f"--special-tokens took the file {token}: put files before the flag")
    output = "/dev/stdout" if output == "-" else output
    _check_output(output, files)
    corpus: _Texts = (line for name in files for line in _lines(name, encoding))
    try:
        show("counting words")
        if "temperature" in options:
            keys = options.keys() & {"split", "normalize", "special_tokens"}
            counting = {key: options[key] for key in keys}
            counts = {name: count_words(_lines(name, encoding), **counting) for name in files}
            corpus = balance(counts, options.pop("temperature"))
        tok = train(corpus, progress=progress, **options)
    except TokenizerError as error:
        message = str(error).replace("With byte_fallback=False", "With --no-byte-fallback")
        raise TokenizerError(message) from None
    finally:
        show("")
    save(tok, output)


def _check_output(output: str, files: list[str]) -> None:
    """Fail now, rather than after training."""
    descriptor = _descriptor(output)
    for name in files:
        source = 0 if name == "-" else name
        with suppress(OSError):  # what does not exist is not the same file
            same = os.path.samefile(source, output if descriptor is None else descriptor)
            _require(not (same and os.path.isfile(source)), f"{output}: it is also an input file")
    if descriptor is not None:
        return
    with _draft(output) as (_, target):  # only a trial, which ends before an old file is read
        if not target.exists() or target.stat().st_size == 0:
            return
    with _about(output), target.open("rb") as stream:
        start = stream.read(1000).translate(None, b" \t\r\n\0\xef\xbb\xbf\xfe\xff")  # blanks, BOMs
        is_ours = start.startswith(b'{"') and _is_tokenizer(str(target))
        advice = "Give -o another name. To replace this file, delete it first"
        _require(is_ours, f"it is no tokenizer.json that loads. {advice}")


def _encode_command(
    model: str, file: str, encoding: str, pieces: bool, joiner: str, seed: int, **options: Any
) -> None:
    tok = load(model)
    options["rng"] = Random(seed)
    tok.encode("", **options)  # refuse bad options even if there is no input
    _require(joiner is None or joiner.split() == [joiner], "--joiner must be text without spaces")
    for number, line in enumerate(_lines(file, encoding), 1):
        line = line.removesuffix("\n")
        with _about(f"{_input_name(file)}, line {number}"):
            if joiner:
                output = _with_joiners(line, tok.tokenize(line, **options), joiner)
            elif pieces:
                output = _spelling(tok, line, **options)
            else:
                output = " ".join(map(str, tok.encode(line, **options)))
        print(output)


def _decode_command(model: str, file: str, encoding: str) -> None:
    tok = load(model)
    before, after = tok._pipeline.template
    is_id = re.compile("-?[0-9]{1,20}").fullmatch
    for number, line in enumerate(_lines(file, encoding), 1):
        with _about(f"{_input_name(file)}, line {number}"):
            words = line.split()
            if others := [word for word in words if not is_id(word)]:
                raise TokenizerError(f"{_quoted(others[0])} is not an id")
            ids = list(map(int, words))
            inner = ids[len(before) : len(ids) - len(after)]
            text = tok.decode(inner if [*before, *inner, *after] == ids else ids)
        print(text)


def _compare_command(models: list[str], files: list[str], encoding: str) -> None:
    def ratio(count: int, whole: int, style: str = ".2f") -> str:
        return format(count / whole, style) if whole else "-"

    for name in files:
        _require(not _is_tokenizer(name), f"{name} is a tokenizer, not text: repeat -m for each")
    toks = {model: load(model) for model in models}
    costs: defaultdict[tuple[str, int], Counter[str]] = defaultdict(Counter)  # by model and file
    for i, name in enumerate(files):  # each is read once, for it may be a pipe
        lines = (line.removesuffix("\n") for line in _lines(name, encoding))
        while batch := list(islice(lines, 1000)):
            for model, tok in toks.items():
                with _about(f"{model}, on a line of {_input_name(name)}"):
                    costs[model, i].update(tok.measure(batch)._asdict())
    rows = []
    for model in models:
        for i, name in enumerate(files):
            cost = costs[model, i]
            tokens = cost["tokens"]
            lengths = ratio(tokens, cost["words"]), ratio(cost["bytes"], tokens)
            shares = ratio(cost["unknown"], tokens, ".2%"), ratio(cost["fallback"], tokens, ".2%")
            relative = ratio(tokens, costs[model, 0]["tokens"])
            rows.append([model, name, str(tokens), *lengths, *shares, relative])
    headings = "tokenizer file tokens tokens/word bytes/token unknown fallback relative".split()
    print(_table([headings, *rows], left=2))


def _is_tokenizer(name: str) -> bool:
    if name != "-" and (os.path.isfile(name) or os.path.isdir(name)):  # a pipe would be used up
        with suppress(TokenizerError), warnings.catch_warnings(action="ignore"):
            return bool(load(name))
    return False


def _input_name(name: str) -> str:
    return "standard input" if name == "-" else name


def _lines(name: str, encoding: str) -> Iterator[str]:
    """Yield the lines of a file ("-" is standard input), with LF for CRLF and no leading U+FEFF."""
    with _about(_input_name(name)):
        try:
            with open(0 if name == "-" else name, encoding=encoding, newline="\n") as stream:
                first = stream.readline().removeprefix("\ufeff")
                # A lone CR is text, which keeps parallel files aligned, unless there is no LF.
                head = [first] if "\n" in first else io.StringIO(first, newline=None)
                for line in chain(head, stream):
                    yield line[:-2] + "\n" if line.endswith("\r\n") else line
        except (UnicodeError, LookupError) as error:
            cause = getattr(error, "reason", error)  # its position counts from a buffer's start
            advice = f"cannot be read as {encoding}; name its encoding with --encoding ({cause})"
            raise TokenizerError(advice) from None


def _visible(piece: str) -> str:
    shown = (char if char.isprintable() else ascii(char)[1:-1] for char in piece)
    return "".join(shown).replace(" ", "␣")


def _spelling(tok: Tokenizer, text: str, **options: Any) -> str:
    return " ".join(_visible(token.piece) for token in tok.tokenize(text, **options))


def _with_joiners(line: str, tokens: Sequence[Token], joiner: str) -> str:
    """Put `joiner` and a space between tokens. Deleting those restores the line.

    As in subword-nmt, a space needs no joiner. Nor does other whitespace, if no token holds it.
    """
    cuts = set()
    for a, b in pairwise(token for token in tokens if token.start < token.end):
        is_dropped = a.end < b.start and line[b.start - 1].isspace()
        if a.end <= b.start and not is_dropped and " " not in (line[b.start - 1], line[b.start]):
            cuts.add(b.start)
    # Where the line itself has the joiner before a space, a cut keeps that from being deleted.
    for match in re.finditer(re.escape(joiner + " "), line):
        cuts.add(match.start() + max(1, len(joiner) - 1))
    return f"{joiner} ".join(line[i:j] for i, j in pairwise([0, *sorted(cuts), len(line)]))


def _table(rows: Sequence[Sequence[object]], left: int) -> str:
    """Lay out rows in columns, the first `left` of them flush left and the rest flush right."""
    widths = [max(_width(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = []
        for i, cell in enumerate(map(str, row)):
            padding = " " * (widths[i] - _width(cell))
            cells.append(cell + padding if i < left else padding + cell)
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)


def _width(text: str) -> int:
    """Count the columns that text takes on a terminal: two for 世, and none for an accent."""
    spacing = [char for char in text if unicodedata.category(char) not in ("Mn", "Me")]
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing)


# 26. Explain --------------------------------------------------------------------------------------

_Show = Callable[[str], str]


def _explain_command(text: str, models: list[str] | None) -> None:
    if models:
        toks = [load(model) for model in models]
    else:
        source, words = demo_words()
        _require(words, "there is no corpus.txt to train on, so give -m MODEL")
        size = 800 + 2 * len(set("".join(words)))  # WordPiece has two forms of each character
        print(f"These three are trained on the start of {source}. For another, give -m MODEL.\n")
        algorithms = "bpe", "wordpiece", "unigram"
        toks = [train(Counter(words), algorithm, vocab_size=size) for algorithm in algorithms]
    for i, tok in enumerate(toks):
        if i > 0:
            print()
        _explain(tok, text)


def _explain(tok: Tokenizer, text: str) -> None:
    pipeline, model = tok._pipeline, tok.model
    show = partial(_as_text, _TO_BYTE_LEVEL in pipeline.stages)
    ids = tok.encode(text)
    normalized = "".join(chunk.text for chunk in _run(pipeline.normalizers, _as_chunk(text)))
    words = list(_run(pipeline.stages, _as_chunk(text)))
    shown = [show(word.text) if word.id is None else _visible(word.text) for word in words]
    print(f"== {type(model).__name__} of {len(tok.vocab):,} ids ==")
    print(f"normalized: {_as_text(_TO_BYTE_LEVEL in pipeline.normalizers, normalized)}")
    print(f"words:      {' '.join(shown)}")
    for word, heading in zip(words, shown, strict=True):
        if word.id is None:
            lines = _explain_word(pipeline, word.text, show)
        else:
            lines = ["an added token, which the model never sees"]
        print(f"\n{heading}", *lines, sep="\n  ")
    pieces = pipeline.vocabulary.pieces
    tokens = [_visible(pieces[id]) if id in pipeline.added_ids else show(pieces[id]) for id in ids]
    print(f"\npieces: {' '.join(tokens)}")
    print(f"ids:    {' '.join(map(str, ids))}")


def _explain_word(pipeline: _Pipeline, word: str, show: _Show) -> list[str]:
    model = pipeline.model
    if isinstance(model, WordPiece) and len(word) > model._longest_word:
        lines = [f"the file allows a word only {model._longest_word} characters"]
    elif len(word) > 100:  # its steps would fill pages
        return [f"a long word, so only its pieces: {' '.join(map(show, model.segment(word)))}"]
    elif isinstance(model, BPE):
        lines = _explain_bpe(model, word, show)
    elif isinstance(model, WordPiece):
        lines = _explain_wordpiece(model, pipeline.vocabulary.ordinary, word, show)
    else:
        lines = _explain_unigram(model, word, show)
    if isinstance(word, _Remnant):
        lines.insert(0, "characters that have no piece were left out of this word")
    return lines + _explain_fallback(pipeline, word, show)


def _as_text(is_byte_level: bool, piece: str) -> str:
    """Show "ä¸ĸ" as 世, a stray byte as \\xe4, and a lone accent on a dotted circle."""
    if is_byte_level:
        data = _read_spelled_bytes(piece).encode(errors="surrogateescape")
        piece = data.decode(errors="backslashreplace")
    shown = _visible(piece)
    return "◌" + shown if shown and kind_of(shown[0]) == "M" else shown


def _explain_bpe(model: BPE, word: str, show: _Show) -> list[str]:
    def add_row(label: str, symbols: Iterable[str]) -> None:
        rows.append((label, " ".join(map(show, symbols))))

    rows: list[tuple[str, str]] = []
    add_row("start", model._affixes.symbols(word))
    merged = model._merge_by_heap(word, watch=lambda rank, now: add_row(f"rank {rank}", now))
    pieces = model.segment(word)
    if pieces != merged:
        add_row("a piece as a whole" if pieces == [word] else "split by restrict", pieces)
    return _table(rows, 2).split("\n")


def _explain_wordpiece(model: WordPiece, ids: Container[str], word: str, show: _Show) -> list[str]:
    rows = []
    rest = word
    for piece in model.segment(word):
        verdict = f"the longest match is {show(piece)}" if piece in ids else "nothing matches"
        rows.append((f"at {show(rest)}", verdict))
        rest = rest[len(piece if rest == word else model._affixes.strip(piece)) :]
    return _table(rows, 2).split("\n")


def _explain_unigram(model: Unigram, word: str, show: _Show) -> list[str]:
    """Draw the lattice: each edge in a row, under its letters."""
    edges = list(model._edges(word))
    scores = {(start, end): score for start, end, score in edges}
    path = best_path(word, edges)
    best = list(pairwise(accumulate(map(len, path), initial=0)))
    letters = [show(char) for char in word]
    rows = [("".join(letters), "score", "")]
    for (start, end), score in scores.items():
        margin = " " * _width("".join(letters[:start]))
        drawn = margin + "".join(letters[start:end])
        rows.append((drawn, f"{score:6.2f}", "* best path" if (start, end) in best else ""))
    rows.append(("", f"{sum(scores[span] for span in best):6.2f}", "its sum, the highest of all"))
    return _table(rows, 3).split("\n")


def _explain_fallback(pipeline: _Pipeline, word: str, show: _Show) -> list[str]:
    vocabulary, model = pipeline.vocabulary, pipeline.model
    stand_ins = defaultdict(list)
    for id, start, end in vocabulary.look_up(word, model.segment(word)):
        if id == vocabulary.unknown and vocabulary.whole_unknown:
            return [f"so no match counts: the whole word falls back to {vocabulary.pieces[id]}"]
        if vocabulary.pieces[id] not in vocabulary.ordinary:
            stand_ins[start, end].append(vocabulary.pieces[id])
    lines = []
    for (start, end), pieces in stand_ins.items():
        subject = show(word[start:end]) or "the word's boundary"
        lines.append(f"{subject} has no piece, and falls back to {' '.join(pieces)}")
    return lines


# 27. The demo's last section ----------------------------------------------------------------------


def _demo() -> None:
    if __name__ != "__main__":  # in a script, Part I has run these already
        demo_toy()
        demo_corpus()
    classic = train(TOY, merges=7, split="whitespace", end_of_word="</w>", byte_fallback=False)
    assert isinstance(classic.model, BPE)
    words = pre_tokenize('Don\'t pay $3,500, "she" said.', "treebank")
    rows = [
        ("Treebank's words", "|".join(word for word, _, _ in words)),
        ("classic merges", ", ".join(map(" ".join, classic.model.merges))),
        ("café, classic", _spelling(classic, "café")),
        ("café, plain bytes", _spelling(train(TOY, merges=0, byte_level=True), "café")),
    ]
    print("\n7. The library adds other ways. Notice that Treebank's rule drops spaces, as does the")
    print("classic BPE, whose </w> ends each word, and that <unk> loses what bytes keep.\n")
    print(_table(rows, 2))
    print("\nThe command explain shows each step of cutting a text of your own. For example:")
    name = THIS_FILE.name if THIS_FILE.is_file() else "tokenize_ref.py"
    print(f'  python {name} explain "The slowest"')


if __name__ == "__main__":
    sys.exit(_main())
