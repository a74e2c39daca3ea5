# tokenize_ref. Copyright (c) 2026 the tokenize_ref developers. SPDX-License-Identifier: MIT
"""Subword tokenization in one file: BPE, WordPiece and Unigram, trained, applied and undone.

    >>> tok = train("low lower newest widest newest", "bpe", vocab_size=272)
    >>> [token.piece for token in tok.tokenize("lowest café")]
    ['l', 'o', 'w', 'est', ' ', '<0x63>', '<0x61>', '<0x66>', '<0xC3>', '<0xA9>']
    >>> tok.decode(tok.encode("lowest café"))
    'lowest café'

Terms. *Normalization* rewrites a text, and *pre-tokenization* cuts it into *words*. A *model*
spells each word in *pieces*. The *vocabulary* gives each piece an *id*; its *alphabet* is the
pieces of one character. A *token* is one use of a piece, and its *span* says where in the text
it came from. A character is a code point, and strings are ordered by code point.

Guarantees.

1. Round trip. With default options, decode(encode(s)) == s for any s without lone surrogates.
2. Determinism. The same words and counts give the same tokenizer, whatever their order, the
   hash seed or the Python version, as far as the versions agree on Unicode and the platforms on
   math.log. The same `rng` state gives the same sample.
3. Spans index the caller's string, through any normalization.
4. Text stays text. No input yields a special id, other than the unknown token's, unless
   allow_special=True.
5. No silent approximation. An option that does not apply, or a part of a file that is not
   supported, is a TokenizerError that names it.

Contents. A section uses only those above it, and Part I works without Part II.

    Part I, the specification: 1 patterns, 2 normalization, 3 pre-tokenization, 4 bytes,
        5 BPE, 6 WordPiece, 7 Unigram, 8 Tokenizer, 9 training
    Part II, the outside world: 10 loading, 11 saving, 12 command line, 13 demo

If you came for the algorithms, start at section 5. Only the names in `__all__` are promised.
"""

import argparse
import binascii
import codecs
import copy
import hashlib
import heapq
import io
import json
import math
import operator
import os
import re
import reprlib
import shutil
import struct
import sys
import unicodedata
import warnings
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial, reduce
from itertools import chain, filterfalse, groupby, islice, pairwise, repeat, starmap, takewhile
from pathlib import Path
from random import Random
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, NoReturn, Self, TypeVar, cast

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable

__version__ = "1.0.0"
__all__ = ["BPE", "Split", "Step", "Token", "Tokenizer", "TokenizerError", "Unigram", "WordPiece"]
__all__ += ["balance", "count_words", "pre_tokenize", "train"]

# ==================================================================================================
# Part I. The specification
# ==================================================================================================

_T = TypeVar("_T")
_Pair = tuple[str, str]
_Span = tuple[int, int]
_Part = tuple[str | int, list[_Span]]  # some text or a special token's id, with its spans
_Corpus = str | Iterable[str] | Mapping[str, int]


class TokenizerError(ValueError):
    """A text, id, option or file that cannot be used. The message names the cause."""


def _require(condition: object, message: str) -> None:
    if not condition:
        raise TokenizerError(message)


def _require_count(name: str, value: object, least: int) -> None:
    if type(value) is not int or value < least:
        raise TokenizerError(f"{name} must be an integer of at least {least}, not {value!r}")


def _require_text(text: str) -> str:
    if not isinstance(text, str):
        raise TokenizerError(f"expected a str, not {type(text).__name__}: {reprlib.repr(text)}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        where = f"U+{ord(text[error.start]):04X} at index {error.start}"
        raise TokenizerError(f"a lone surrogate is not text: {where}") from None
    return text


def _listed(name: str, value: Any) -> list[Any]:
    """Read an option that is one item or several. A set is refused, since it has no order."""
    _require(not isinstance(value, set | frozenset), f"{name} needs an order, and a set has none")
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


# 1. Patterns --------------------------------------------------------------------------------------
#
# The rules of sections 2 and 3 are regular expressions in the dialect of tokenizer.json, which is
# Oniguruma's; `Split` states the subset. Python's `re` has no \p{..} and means something else by
# \s, \w, ^ and (?i:), so patterns are translated. On the way, a set of characters is an int with
# one bit for each code point: | is union, and ~ is complement.

_SHORTHANDS = {
    "d": r"\p{Nd}",
    "s": r"[\t-\r\u0085\p{Z}]",
    "w": r"[\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}Ⓐ-ⓩ🄰-🅉🅐-🅩🅰-🆉]",  # circled and squared letters count
}
_ANCHORS = {"^": r"(?:\A|(?<=\n)(?!\Z))", "$": r"(?=\n|\Z)", r"\A": r"\A", r"\z": r"\Z"}


@cache
def _categories(size: int) -> dict[str, int]:
    """Map each general category, such as L or Lu, to its members among `size` code points."""
    members: defaultdict[str, int] = defaultdict(int)
    start = 0
    for category, run in groupby(map(unicodedata.category, map(chr, range(size)))):
        end = start + len(list(run))
        for name in category, category[0]:
            members[name] |= (1 << end) - (1 << start)
        start = end
    return dict(members)


class _Translator:
    """A recursive-descent parser: each method reads from the front of `rest`."""

    def __init__(self, pattern: str, size: int) -> None:
        self.rest, self.size = pattern, size

    def take(self, expected: str) -> str:
        match = re.match(expected, self.rest, re.DOTALL)
        self.rest = self.rest[match.end() :] if match else self.rest
        return match[0] if match else ""

    def refuse(self) -> NoReturn:
        raise re.error(f"at {self.rest[:12]!r}" if self.rest else "it ends too early")

    def alternatives(self, fold: bool = False) -> str:
        """Translate up to the next unmatched ")". `fold` is true inside (?i:...)."""
        output = ""
        while self.rest and self.rest[0] != ")":
            if mark := self.take(r"[|^$]|\\[Az]"):
                output += _ANCHORS.get(mark, mark)
            elif mark := self.take(r"\\[bB]"):
                w = _Translator(r"\w", self.size).alternatives()
                edge = f"(?<={w})(?!{w})|(?<!{w})(?={w})"
                output += f"(?={edge})" if mark == r"\b" else f"(?!{edge})"
            elif mark := self.take(r"\(\?<?[=!]"):
                start, output = self.rest, output + mark + self.group(fold)
                if "<" in mark and re.search(r"\\z|\(\?[=!]", start.removesuffix(self.rest)):
                    raise re.error("a lookbehind cannot look ahead")
            else:
                atom = self.atom(fold)
                while times := self.take(r"[?*+][?+]?|\{\d{1,4}}|\{(?!,})\d{,4},\d{,4}}\??"):
                    atom = f"(?:{atom}){times}"
                output += atom
        return output

    def group(self, fold: bool) -> str:
        return self.alternatives(fold) + (self.take(r"\)") or self.refuse())

    def atom(self, fold: bool) -> str:
        if mark := self.take(r"\((\?:|\?i:|\?>|(?!\?))"):
            return ("(?>" if mark == "(?>" else "(?:") + self.group(fold or mark == "(?i:")
        if re.match(r"[(?*+]|\{,?\d", self.rest):
            self.refuse()
        if fold and re.match("(?i)s[st]|f[fil]", self.rest):  # these would match ß or a ligature
            self.refuse()
        members = ~(1 << ord("\n")) if self.take(r"\.") else self.members(fold)
        negated = members < 0
        bits = f"{~members if negated else members:b}"[::-1]
        runs = [(chr(run.start()), chr(run.end() - 1)) for run in re.finditer("1+", bits)]
        ranges = "".join(f"{re.escape(first)}-{re.escape(last)}" for first, last in runs)
        return f"[{'^' * negated}{ranges}]" if ranges else "(?s:.)" if negated else "(?!)"

    def members(self, fold: bool, in_class: bool = False) -> int:
        """Read a class, a named set, a character or (in a class) a range of characters."""
        if mark := self.take(r"\[(?!:\^?\w+:])\^?"):
            members = self.members(fold, in_class=True)
            while not self.take("]"):
                members |= self.members(fold, in_class=True)
            return ~members if mark == "[^" else members
        if mark := self.take(r"\\[dswDSW]"):
            members = _Translator(_SHORTHANDS[mark[1].lower()], self.size).members(False)
            if mark in (r"\w", r"\W") and not in_class:  # Oniguruma's own exception
                members |= sum(1 << ord(char) for char in "²³¹¼½¾")
            return ~members if mark.isupper() else members
        name = re.match(r"\\([pP])\{(\w+)}", self.rest)
        if name and name[2] in _categories(self.size) and not fold:
            self.take(".*?}")
            members = _categories(self.size)[name[2]]
            return ~members if name[1] == "P" else members
        if self.rest.startswith("&&" if in_class else "["):
            self.refuse()
        first = self.code_point()
        last = self.code_point() if in_class and self.take("-(?!]|&&)") else first
        if last < first or (fold and last > 127 and (first < last or chr(last).isalpha())):
            self.refuse()
        members = (2 << last) - (1 << first)
        for cases in map(_both_cases, range(26 * fold)):
            members |= cases if members & cases else 0
        return members

    def code_point(self) -> int:
        if mark := self.take(r"\\(x[0-7][\da-fA-F]|u[\da-fA-F]{4}|x\{(10|0)?[\da-fA-F]{1,5}})"):
            code = int(mark[2:].strip("{}"), 16)
            return code if code < 0xD800 or 0xDFFF < code <= sys.maxunicode else self.refuse()
        if mark := self.take(r"\\[tnvfr]"):
            return ord("\t") + "tnvfr".index(mark[1])
        return ord((self.take(r"\\[^0-9A-Za-z]|[^\\\[]") or self.refuse())[-1])


def _both_cases(letter: int) -> int:
    char = chr(ord("a") + letter)
    lookalike = {"k": "\N{KELVIN SIGN}", "s": "\N{LATIN SMALL LETTER LONG S}"}.get(char, "")
    return sum(1 << ord(case) for case in char + char.upper() + lookalike)


@lru_cache(maxsize=256)
def _compile(pattern: str, size: int = 0x10000) -> re.Pattern[str]:
    """Compile a pattern for texts whose code points are all below `size`."""
    _require(len(pattern) <= 5000, "a pattern may have at most 5,000 characters")
    parser = _Translator(pattern, size)
    try:
        translated = parser.alternatives()
        return parser.refuse() if parser.rest else re.compile(translated)
    except (re.error, RecursionError, OverflowError) as error:
        shown = reprlib.repr(pattern)
        raise TokenizerError(f"unsupported syntax in the pattern {shown}: {error}") from None


def _regex(pattern: str, text: str) -> re.Pattern[str]:
    """Compile `pattern` for `text`. Ranges above U+FFFF slow `re`, and few texts need them."""
    if text.isascii() or len(text.encode("utf-16-le", "surrogatepass")) == 2 * len(text):
        return _compile(pattern)
    return _compile(pattern, 0x110000)


def _find(pattern: str, text: str) -> Iterator[_Span]:
    """Yield the spans of the matches. An empty match counts unless it touches the one before."""
    search = _regex(pattern, text).search
    position, previous_end = 0, -1
    while position <= len(text) and (match := search(text, position)):
        start, end = match.span()
        if end > previous_end:
            yield start, end
        position, previous_end = end + (start == end), end


# 2. Normalization ---------------------------------------------------------------------------------
#
# A text passes through *stages*: rewrites (here) and splits (section 3). With it goes a list that
# holds, for each of its characters, the span in the caller's string that the character came from.
# When nobody will ask for spans the list is empty, and a stage takes a shortcut.


@dataclass(frozen=True)
class _Rewrite:
    """Replace each match of `pattern` with `new`: a string, or a function of the matched text.

    A function must change nothing outside the matches and treat each match on its own, so that
    it can also be given the text whole. New characters get the span of the whole match, or, if
    the function gives the same result character by character, that of their own character.
    What is inserted at an empty match gets an empty span.
    """

    pattern: str
    new: str | Callable[[str], str]
    name: str = "Replace"  # its type in tokenizer.json

    def _edits(self, text: str) -> Iterator[tuple[int, int, str]]:
        for start, end in _find(self.pattern, text):
            if isinstance(self.new, str):
                yield start, end, self.new
                continue
            whole, parts = self.new(text[start:end]), list(map(self.new, text[start:end]))
            if whole == "".join(parts):
                yield from zip(range(start, end), range(start + 1, end + 1), parts, strict=True)
            else:
                yield start, end, whole

    def _apply(self, text: str) -> str:
        return self.new(text) if callable(self.new) else self._splice(text, [])[0]

    def _cut(self, text: str, spans: list[_Span]) -> list[tuple[str, list[_Span]]]:
        return [self._splice(text, spans) if spans else (self._apply(text), spans)]

    def _splice(self, text: str, spans: list[_Span]) -> tuple[str, list[_Span]]:
        parts, new_spans, done = [], list[_Span](), 0
        for start, end, new in self._edits(text):
            parts += [text[done:start], new]
            if spans:
                new_spans += spans[done:start] + [_cover(spans, start, end)] * len(new)
            done = end
        return "".join([*parts, text[done:]]), new_spans + spans[done:]


def _cover(spans: Sequence[_Span], start: int, end: int) -> _Span:
    """Return the span, in the caller's string, of text[start:end]."""
    if start < end:
        return spans[start][0], spans[end - 1][1]
    point = spans[start][0] if start < len(spans) else spans[-1][1]
    return point, point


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
_FORMS = {
    form.lower(): [_Rewrite(_CLUSTER, partial(_normal_form, form), form)]
    for form in ("NFC", "NFD", "NFKC", "NFKD")
}
_NORMALIZERS = _FORMS | {
    "lowercase": [_Rewrite(r"[A-Z[^\x00-\x7f]]", _lowercase, "Lowercase")],
    "strip_accents": [*_FORMS["nfd"], _Rewrite(r"\p{Mn}", "")],  # Indic vowel signs go too
}


def _normalizers(normalize: str | Sequence[str]) -> list[_Rewrite]:
    names = _listed("normalize", normalize)
    for name in names:
        known = isinstance(name, str) and name in _NORMALIZERS
        _require(known, f"unknown normalization {name!r}: choose from {', '.join(_NORMALIZERS)}")
    return [rewrite for name in names for rewrite in _NORMALIZERS[name]]


# 3. Pre-tokenization ------------------------------------------------------------------------------
#
# No piece crosses a word boundary, so the split rule decides what a vocabulary can hold.

_BEHAVIORS = ("isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous")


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

    A pattern has at most 5,000 characters and means what it does in tokenizer.json. It may use

        characters   literals, escaped punctuation, \t \n \v \f \r \x7f \uffff \x{10ffff}
        sets         . \d \s \w \D \S \W, \p{..} and \P{..} with a general category such as L
                     or Lu, and classes, which may be negated or nested
        groups       | (...) (?:...) (?>...) (?=...) (?!...), (?<=...) and (?<!...) of one length
                     and with no lookahead or \z inside, and (?i:...) around ASCII without
                     \p{..}, ss, st, ff, fi or fl
        repeats      ? * + (also lazy or possessive), {n}, and {n,} {,m} {n,m} (also lazy), up
                     to 9999; {n,m}+ repeats the repeat
        anchors      \A \z \b \B, and ^ $ for each line
    """

    pattern: str
    behavior: str = "isolated"
    invert: bool = False

    def __post_init__(self) -> None:
        known = self.behavior in _BEHAVIORS
        _require(known, f"unknown behavior {self.behavior!r}: choose from {', '.join(_BEHAVIORS)}")
        _compile(_require_text(self.pattern))

    def _spans(self, text: str) -> list[_Span]:
        parts, done = [], 0
        for start, end in _find(self.pattern, text):
            parts += [(done, start, bool(self.invert))] * (done < start)
            parts.append((start, end, not self.invert))
            done = end
        parts += [(done, len(text), bool(self.invert))] * (done < len(text))
        joining = {  # which neighbours make one word: (the left is a match, the right is a match)
            "merged_with_previous": [(False, True)],
            "merged_with_next": [(True, False)],
            "contiguous": [(True, True), (False, False)],
        }.get(self.behavior, [])
        words: list[_Span] = []
        previous = None
        for start, end, matched in parts:
            if (previous, matched) in joining:
                words[-1] = words[-1][0], end
            elif not (matched and self.behavior == "removed"):
                words.append((start, end))
            previous = matched
        return [(start, end) for start, end in words if start < end]

    def _words(self, text: str) -> list[str]:
        """Return the words at `_spans`. Under most rules they are simply the matches."""
        keeps_only_matches = self.behavior == "removed" and self.invert
        by_whitespace = keeps_only_matches and self.pattern == r"\S+"
        if by_whitespace and not any(char in text for char in "\x1c\x1d\x1e\x1f"):
            return text.split()  # those four are whitespace only to Python
        if keeps_only_matches or self.behavior == "isolated":
            found = _regex(self.pattern, text).findall(text)
            if all(found) and (keeps_only_matches or len("".join(found)) == len(text)):
                return found
        return [text[start:end] for start, end in self._spans(text)]

    def _cut(self, text: str, spans: list[_Span]) -> list[tuple[str, list[_Span]]]:
        if not spans:
            return [(word, spans) for word in self._words(text)]
        return [(text[start:end], spans[start:end]) for start, end in self._spans(text)]


def _either(*alternatives: str) -> str:
    return "(?:" + "|".join(alternatives) + ")"


_WORDS = _either(
    r" ?[\p{L}\p{M}\u200c\u200d]+",  # letters, with the marks and joiners that belong to them
    r" ?\p{N}{1,3}",  # up to three digits
    r" ?[^\s\p{L}\p{N}]+",  # punctuation and symbols; marks and joiners keep an emoji whole
    r"\s+(?= \S)",  # whitespace, less a last space that goes with the next word
    r"\s+",  # other whitespace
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
    r"[^\r\n\p{L}\p{N}]?+\p{L}++",  # letters, after at most one space or punctuation mark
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
_TREEBANK_MARK = _either(
    r"\.\.\.|--|``|''",  # an ellipsis, a dash, a typewriter's quotes
    r"""["“”;@#$%&?!()\[\]{}<>]""",  # marks that always stand alone
    r"[:,](?!\d)",  # but not in 3,000 or 12:30
    r"""(?<!\.)\.(?=[\])}>"'”’]*\s*\z)""",  # the sentence's final period
)
_TREEBANK_END = rf"(?=\s|\z|{_TREEBANK_MARK})"
_TREEBANK_ALONE = _either(
    _TREEBANK_MARK,
    rf"(?i:n['’]t|['’](?:[smd]|ll|re|ve))(?=['’]?{_TREEBANK_END})",  # a clitic: Do|n't, she|'ll
    rf"['’]{_TREEBANK_END}",  # a closing quote, or a plural's possessive
)
_TREEBANK = _either(
    _TREEBANK_ALONE,
    r"(?i:can(?=not\b)|(?:gim|lem)(?=me\b)|(?:gon|wan)(?=na\b)|got(?=ta\b))",  # can|not, gon|na
    r"(?i:d(?=['’]ye\b)|more(?=['’]n\b)|['’]t(?=is\b|was\b))",  # d|'ye, more|'n, 't|is
    rf"\S(?:(?!{_TREEBANK_ALONE})\S)*",  # anything else, up to one of the tokens that stand alone
)
_RULES: dict[str, tuple[Any, ...]] = {  # the arguments of each named rule's Split
    "words": (_WORDS,),
    "gpt2": (_GPT2,),
    "gpt4": (_GPT4,),
    "digits": (r"\p{N}",),
    "han": (_HAN,),
    "none": (r"[\s\S]+",),
    "whitespace": (r"\S+", "removed", True),
    "bert": (rf"[^\s{_PUNCTUATION}]+|[{_PUNCTUATION}]", "removed", True),
    "treebank": (_TREEBANK, "removed", True),
}
_Rules = str | Split | Sequence[str | Split]


def _splits(split: _Rules) -> list[Split]:
    rules: list[str | Split] = _listed("split", split) or ["none"]
    for rule in rules:
        known = isinstance(rule, Split) or (isinstance(rule, str) and rule in _RULES)
        _require(known, f"unknown split rule {rule!r}: give a Split or one of {', '.join(_RULES)}")
    return [rule if isinstance(rule, Split) else Split(*_RULES[rule]) for rule in rules]


class _Specials:
    """The stage that finds special tokens: the leftmost, and the longest that starts there."""

    def __init__(self, ids: Mapping[str, int]) -> None:
        self.ids = ids
        self.regex = re.compile("|".join(map(re.escape, sorted(ids, key=len, reverse=True))))

    def _find(self, text: str, allowed: bool) -> Iterator[tuple[int, int, int]]:
        for match in self.regex.finditer(text) if allowed and self.ids else ():
            yield self.ids[match[0]], *match.span()

    def _cut(self, text: str, spans: list[_Span], allowed: bool) -> Iterator[_Part]:
        done = 0
        for id, start, end in self._find(text, allowed):
            yield text[done:start], spans[done:start]
            yield id, spans[start:end]
            done = end
        yield text[done:], spans[done:]


_Stage = _Specials | _Rewrite | Split


def _cut(
    stages: Iterable[_Stage], text: str, spans: list[_Span], allow_special: bool = False
) -> list[_Part]:
    """Run the stages, each on every stretch of text that the one before it left."""
    parts: list[_Part] = [(text, spans)]
    for stage in stages:
        earlier, parts = parts, []
        for part, at in earlier:
            if isinstance(part, int):
                parts.append((part, at))
            elif part and isinstance(stage, _Specials):
                parts += stage._cut(part, at, allow_special)
            elif part and not isinstance(stage, _Specials):
                parts += stage._cut(part, at)
    return parts


def _own_spans(text: str) -> list[_Span]:
    return list(pairwise(range(len(text) + 1)))


def pre_tokenize(text: str, split: _Rules = "words") -> list[tuple[str, int, int]]:
    """Cut `text` into (word, start, end), where word == text[start:end].

    `split` is a rule's name, a `Split`, or a sequence of them, each cutting the words of the one
    before. "words", "gpt2" and "gpt4" lose nothing. Nor do "digits" and "han", which set each
    digit or Han character alone, nor "none". "whitespace", "bert" and "treebank" drop whitespace.

    >>> pre_tokenize("Don't  pay 2500")
    [('Don', 0, 3), ("'", 3, 4), ('t', 4, 5), (' ', 5, 6), (' pay', 6, 10), (' 250', 10, 14),
     ('0', 14, 15)]
    >>> [word for word, _, _ in pre_tokenize("Mr. Li can't pay $3,000.", "treebank")]
    ['Mr.', 'Li', 'ca', "n't", 'pay', '$', '3,000', '.']

    "treebank" expects one sentence, so it splits off only the final period. It differs from
    NLTK's TreebankWordTokenizer in that it treats ’ “ ” as it does ' and ", splits a clitic
    before any whitespace or closing quote, and splits "cannot", "gonna" and their like only at
    the start of a word.
    """
    _require_text(text)
    words = _cut(_splits(split), text, _own_spans(text))
    return [(str(word), spans[0][0], spans[-1][1]) for word, spans in words]


# 4. Bytes -----------------------------------------------------------------------------------------
#
# No vocabulary holds every character. There are two ways never to lose one, and both rest on UTF-8:
#
# - Byte fallback (SentencePiece): the model works on characters, and one that is outside the
#   vocabulary is written as its bytes, in 256 pieces reserved for that: é is <0xC3> <0xA9>.
# - Byte level (GPT-2): the model works on bytes. Each is spelled as a printable character, so that
#   pieces are still strings: " é" is "ĠÃ©".
#
# On the way back, a str carries a byte above 127 as a lone surrogate (Python's "surrogateescape").

_UNKNOWN = "<unk>"
_BYTE_PIECE = "<0x[0-9A-Fa-f+][0-9A-Fa-f]>"  # all that tokenizer.json's decoder takes for a byte


def _byte_piece(byte: int) -> str:
    return f"<0x{byte:02X}>"


def _read_byte_piece(piece: str) -> str:
    if re.fullmatch(_BYTE_PIECE, piece):
        return bytes([int(piece[3:5], 16)]).decode(errors="surrogateescape")
    return piece


@cache
def _byte_alphabet() -> str:
    """Spell the 256 bytes: a visible Latin-1 character as itself, the rest from U+0100 upwards."""
    spare = map(chr, range(0x100, 0x200))
    visible = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    return "".join(chr(byte) if byte in visible else next(spare) for byte in range(256))


def _spell_bytes(text: str) -> str:
    return text.encode().decode("latin-1").translate(_byte_alphabet())


def _read_spelled_bytes(piece: str) -> str:
    values = list(map(_byte_alphabet().find, piece))
    return piece if -1 in values else bytes(values).decode(errors="surrogateescape")


_TO_BYTE_LEVEL = _Rewrite("[^!-~]", _spell_bytes, "ByteLevel")
_FROM_BYTE_LEVEL = _Rewrite(r"[\s\S]+", _read_spelled_bytes, "ByteLevel")
_FROM_BYTE_PIECE = _Rewrite(r"[\s\S]+", _read_byte_piece, "ByteFallback")


# 5. BPE -------------------------------------------------------------------------------------------
#
# Each of the three models has `pieces` and `segment(word)`. A model knows nothing of ids or bytes:
# what it cannot spell it returns as a piece all the same, and the Tokenizer deals with it.

_NEVER = 2**29  # the rank of a pair that has no merge


def _symbols(word: str, prefix: str, suffix: str) -> list[str]:
    """Return a word's characters, with `prefix` on all but the first and `suffix` on the last."""
    symbols = [word[0], *(prefix + char for char in word[1:])] if prefix else list(word)
    symbols[-1] += suffix
    return symbols


def _checked_pieces(pieces: Iterable[str]) -> tuple[str, ...]:
    pieces = tuple(pieces)
    _require(set(map(type, pieces)) <= {str} and all(pieces), "a piece must be a non-empty str")
    _require_text("".join(pieces))
    return pieces


class BPE:
    """Byte-pair encoding (Sennrich, Haddow and Birch 2016): a word is built up by merges.

    A word starts as its characters, which are called symbols as they grow. `merges` are pairs of
    symbols, and a merge's rank is its first place in that list. Of the merges that apply, apply
    the one of lowest rank, at its leftmost place. Repeat until none applies.

    >>> model = BPE([("e", "s"), ("es", "t"), ("l", "o"), ("lo", "w")])
    >>> model.segment("lowest"), model.segment("slow")
    (['low', 'est'], ['s', 'low'])

    Rank decides, not length or position:

    >>> BPE([("b", "c"), ("a", "b")]).segment("abc")
    ['a', 'bc']

    `end_of_word`, such as "</w>", is attached to a word's last character before merging starts.
    `alphabet` names symbols that belong in the vocabulary even if no merge mentions them.
    """

    _prefix = ""  # what marks a piece that continues a word
    _gap = "\ud800"  # `_ranks` has a pair as one string, joined by this, which no text holds
    _rare: frozenset[str] = frozenset()  # pieces to split again: see Tokenizer.restrict

    def __init__(
        self,
        merges: Iterable[_Pair],
        *,
        alphabet: Iterable[str] = (),
        end_of_word: str | None = None,
    ) -> None:
        listed = _listed("merges", merges)
        paired = set(map(type, listed)) <= {tuple, list} and set(map(len, listed)) <= {2}
        _require(paired, "each merge must be a pair of pieces, such as ('e', 's')")
        _checked_pieces(chain.from_iterable(listed))
        self._ranks = {pair: i for i, pair in enumerate(dict.fromkeys(map(self._gap.join, listed)))}
        self._alphabet = _checked_pieces(alphabet)
        self._suffix = "" if end_of_word is None else _checked_pieces([end_of_word])[0]

    @cached_property
    def merges(self) -> tuple[_Pair, ...]:
        """The merges, by rank."""
        ranked = sorted(self._ranks, key=self._ranks.__getitem__)
        return tuple(pair.partition(self._gap)[::2] for pair in ranked)

    @cached_property
    def pieces(self) -> tuple[str, ...]:
        """The symbols that no merge makes, sorted, and then those that merges make, by rank."""
        given = set(chain(self._alphabet, *self.merges))
        return (*sorted(given - self._parts.keys()), *self._parts)

    @cached_property
    def _parts(self) -> dict[str, _Pair]:
        """For each merged piece, the first merge that makes it."""
        parts: dict[str, _Pair] = {}
        for left, right in self.merges:
            parts.setdefault(left + right.removeprefix(self._prefix), (left, right))
        return parts

    def segment(self, word: str, *, dropout: float = 0.0, rng: Random | None = None) -> list[str]:
        """Return the pieces of `word`, or with `dropout` a random spelling (Provilkov et al. 2020).

        At each step go through the places where a merge applies, best first, and drop each if
        rng.random() < dropout. Apply the first survivor; stop when none survives. A place that
        was dropped is a candidate again at the next step.
        """
        if dropout:
            _require_sampling(dropout, None, rng)
            rng = rng or Random()
        pieces = self._merge(word, dropout, rng) if word else []
        if not self._rare:
            return pieces
        kept, stack = [], pieces[::-1]
        while stack:
            piece = stack.pop()
            if piece in self._rare:
                stack += self._parts[piece][::-1]
            else:
                kept.append(piece)
        return kept

    def _merge(self, word: str, dropout: float, rng: Random | None) -> list[str]:
        """Follow the definition. ranks[i] is always the rank of the pair at i and i + 1."""
        symbols = _symbols(word, self._prefix, self._suffix)
        if dropout or len(symbols) > 64:
            return self._merge_by_heap(symbols, dropout, rng)
        rank_of, gap = self._ranks.get, self._gap
        ranks = list(map(rank_of, map(gap.join, pairwise(symbols)), repeat(_NEVER)))
        while ranks and (best := min(ranks)) < _NEVER:
            i = ranks.index(best)
            symbols[i] += symbols.pop(i + 1).removeprefix(self._prefix)
            del ranks[i]
            if i > 0:
                ranks[i - 1] = rank_of(f"{symbols[i - 1]}{gap}{symbols[i]}", _NEVER)
            if i < len(ranks):
                ranks[i] = rank_of(f"{symbols[i]}{gap}{symbols[i + 1]}", _NEVER)
        return symbols

    def _merge_by_heap(self, symbols: list[str], dropout: float, rng: Random | None) -> list[str]:
        """Do the same in O(n log n), and with dropout.

        A symbol stays at the index of its first character, linked to its neighbours; every other
        index holds "". The heap has (rank, index, left, right) for every place where a merge
        applies, and also outdated entries, whose symbols are no longer at that place.
        """
        symbols.append("")  # it neighbours both ends
        before, after = [*range(-1, len(symbols) - 1)], [*range(1, len(symbols)), 0]
        heap, dropped = list[tuple[int, int, str, str]](), []

        def offer(i: int) -> None:
            left, right = symbols[i], symbols[after[i]]
            if left and right and (rank := self._ranks.get(left + self._gap + right)) is not None:
                heapq.heappush(heap, (rank, i, left, right))

        for i in range(len(symbols)):
            offer(i)
        while heap:
            _, i, left, right = candidate = heapq.heappop(heap)
            j = after[i]
            if symbols[i] != left or symbols[j] != right:
                continue
            if dropout and rng and rng.random() < dropout:
                dropped.append(candidate)
                continue
            symbols[i], symbols[j] = left + right.removeprefix(self._prefix), ""
            after[i], before[after[j]] = after[j], i
            offer(before[i])
            offer(i)
            while dropped:
                heapq.heappush(heap, dropped.pop())
        return list(filter(None, symbols))

    def _without(self, banned: set[str]) -> "BPE":
        merges = [pair for pair in self.merges if banned.isdisjoint([*pair, "".join(pair)])]
        model = BPE(merges, alphabet={*self.pieces} - banned, end_of_word=self._suffix or None)
        model._rare = self._rare.intersection(model._parts)
        return model


def _require_sampling(dropout: float, alpha: float | None, rng: Random | None) -> None:
    if not (isinstance(dropout, int | float) and 0 <= dropout <= 1):
        raise TokenizerError(f"dropout must be between 0 and 1, not {dropout!r}")
    if not (alpha is None or (isinstance(alpha, int | float) and 0 <= alpha <= 1e6)):
        raise TokenizerError(f"alpha must be between 0 and a million, not {alpha!r}")
    if not (rng is None or isinstance(rng, Random)):
        raise TokenizerError(f"rng must be a random.Random, not {rng!r}")


class Step(NamedTuple):
    """The progress of training: a merge, or a round of Unigram's pruning."""

    done: int
    total: int  # merging stops short of this if the corpus runs out of pairs
    pair: _Pair | None
    score: float  # the pair's count or WordPiece score, or the corpus's log-likelihood


_Progress = Callable[[Step], object]


class _Tally:
    """A corpus as symbols, with counts that are kept exact through merges and never redone.

    Each distinct word is stored once, in one linked list like that of `_merge_by_heap`, and weighs
    as much as its count. "" stands between words and for a symbol outside the alphabet.
    Overlapping pairs all count: "aaa" holds (a, a) twice.
    """

    def __init__(
        self, words: Mapping[str, int], alphabet: Iterable[str], prefix: str = "", suffix: str = ""
    ) -> None:
        self.prefix, self.weights, spelled = prefix, [0], [""]
        for word, count in sorted(words.items()):  # like words side by side are merged faster
            spelled += [*_symbols(word, prefix, suffix), ""]
            self.weights += [count] * (len(word) + 1)
        known = defaultdict(str, {symbol: symbol for symbol in alphabet})
        self.symbols = list(map(known.__getitem__, spelled))
        self.before = array("i", range(-1, len(self.symbols)))
        self.after = array("i", range(1, len(self.symbols) + 1))
        # In order, every index at which a pair starts, and some at which it no longer does.
        self.places: defaultdict[_Pair, list[int]] = defaultdict(list)
        for i, pair in enumerate(pairwise(self.symbols)):
            self.places[pair].append(i)
        self.symbol_counts: defaultdict[str, int] = defaultdict(int)
        self.pair_counts: dict[_Pair, int] = {}
        for pair, places in self.places.items():
            count = sum(map(self.weights.__getitem__, places))
            self.symbol_counts[pair[0]] += count
            if all(pair):
                self.pair_counts[pair] = count

    def merge(self, left: str, right: str) -> set[_Pair]:
        """Merge a pair everywhere, from left to right, and return the pairs whose counts changed.

        Only the neighbours are affected: merging (b, c) in "abcd" turns (a, b) into (a, bc) and
        (c, d) into (bc, d).
        """
        symbols, before, after, weights = self.symbols, self.before, self.after, self.weights
        merged, total = left + right.removeprefix(self.prefix), 0
        preceding, following = defaultdict(list), defaultdict(list)  # places, by neighbour
        for i in self.places.pop((left, right)):
            if symbols[i] == left and symbols[j := after[i]] == right:
                h, k = before[i], after[j]
                preceding[symbols[h]].append(h)
                following[symbols[k]].append(i)
                symbols[i], symbols[j], after[i], before[k] = merged, "", k, i
                total += weights[i]
        moves = [((right, s), (merged, s), places) for s, places in following.items() if s]
        moves += [((s, left), (s, merged), places) for s, places in preceding.items() if s]
        changed = {(left, right)}  # `merged` is new, since a text can be merged in only one way
        for old, new, places in moves:
            self.places[new] = places
            self.pair_counts[new] = sum(map(weights.__getitem__, places))
            self.pair_counts[old] -= self.pair_counts[new]
            changed.update((old, new))
        self.pair_counts[left, right] -= total
        for symbol, change in (left, -total), (right, -total), (merged, total):
            self.symbol_counts[symbol] += change
        return changed


def _learn_merges(
    tally: _Tally,
    allowed: Callable[[str, str], bool],
    score: Callable[[int, int, int], float] | None = None,
) -> Iterator[tuple[_Pair, float]]:
    """Merge the best allowed pair, again and again, and yield each with its score.

    To BPE the best pair is the most frequent. WordPiece gives a `score` of the counts n(ab), n(a)
    and n(b). A tie goes to the smallest (left, right). In this corpus (e, s) and (s, t) tie:

    >>> toy = {"low": 5, "lower": 2, "newest": 6, "widest": 3}
    >>> tally = _Tally(toy, alphabet="deilnorstw")
    >>> list(islice(_learn_merges(tally, lambda left, right: True), 3))
    [(('e', 's'), 9), (('es', 't'), 9), (('l', 'o'), 7)]

    subword-nmt gives a tie to the greatest pair, and Hugging Face to the pair of smallest ids.

    The heap has an entry with the current score of every pair that is as good as `bar`, so the
    first current entry to come out is the best. When none is left, the bar is lowered.
    """
    pairs, symbols = tally.pair_counts, tally.symbol_counts
    banned: set[_Pair] = set()
    partners: defaultdict[str, set[_Pair]] = defaultdict(set)  # the pairs that hold each symbol

    def entries(some: Iterable[_Pair]) -> list[tuple[float, _Pair]]:
        if score is None:
            return [(-n, pair) for pair in some if (n := pairs[pair])]
        return [(-score(n, symbols[p[0]], symbols[p[1]]), p) for p in some if (n := pairs[p])]

    def update_partners(some: Iterable[_Pair]) -> None:
        for pair in some:
            for symbol in pair:
                (partners[symbol].add if pairs[pair] else partners[symbol].discard)(pair)

    update_partners(pairs)
    while heap := entries(pairs.keys() - banned):
        bar = sorted(negated for negated, _ in heap)[len(heap) // 4]
        heap = sorted(entry for entry in heap if entry[0] <= bar)
        while heap:
            negated, best = heapq.heappop(heap)
            if entries([best]) != [(negated, best)]:
                continue
            if not allowed(*best):
                banned.add(best)
                continue
            yield best, -negated
            changed = tally.merge(*best)
            if score:  # n(a) and n(b) fell, which moves the score of each pair that holds a or b
                update_partners(changed)
                changed.update(partners[best[0]], partners[best[1]])
            for entry in entries(changed):
                if entry[0] <= bar:
                    heapq.heappush(heap, entry)


def _joins_mark(left: str, right: str) -> bool:
    """Is this a letter (or a joiner, which carries marks in Indic scripts) and one of its marks?"""
    is_letter = left[0].isalpha() or left[0] in "\u200c\u200d"
    return is_letter and unicodedata.category(right[0]).startswith("M")


# 6. WordPiece -------------------------------------------------------------------------------------


class _Trie(Generic[_T]):
    """Finds the pieces that begin at a place in a word.

    A node maps each next character to a node, and "" to the (size, value) of each piece on the way
    from the root, shortest first. Until it is first visited, a node is just the list of the pieces
    that pass through it, so a large vocabulary is ready at once.
    """

    def __init__(self, pieces: Collection[str], value: Callable[[str], _T]) -> None:
        self.pieces, self.value = pieces, value
        self.root = self._node(pieces, 0, [])

    def __reduce__(self) -> tuple[Any, ...]:
        return _Trie, (self.pieces, self.value)  # the nodes can be too deep to pickle

    def _node(self, pieces: Iterable[str], depth: int, found: list[Any]) -> dict[str, Any]:
        node: dict[str, Any] = {"": found}
        for piece in pieces:
            if len(piece) == depth:
                node[""] = [*found, (depth, self.value(piece))]
            else:
                node.setdefault(piece[depth], []).append(piece)
        return node

    def matches(self, word: str, start: int) -> list[tuple[int, _T]]:
        node = self.root
        for i in range(start, len(word)):
            if (child := node.get(word[i])) is None:
                break
            if type(child) is list:
                child = node[word[i]] = self._node(child, i + 1 - start, node[""])
            node = child
        return node[""]  # type: ignore[no-any-return]


class WordPiece:
    """WordPiece (Schuster and Nakajima 2012), as BERT applies it: the longest match first.

    A piece that continues a word is written with "##" in front. From the start of the word, take
    the longest piece that matches, and go on from its end. Where none does, take one character.
    There are no ties, and no going back:

    >>> model = WordPiece(["hug", "hugs", "##s", "##ster"])
    >>> model.segment("hugss"), model.segment("hugster")
    (['hugs', '##s'], ['hugs', '##t', '##e', '##r'])

    A word's first piece never starts with "##", so that the text "##s" is not taken for the
    piece "##s". BERT's own code and Hugging Face do take it for that.
    """

    _prefix, _suffix = "##", ""

    def __init__(self, pieces: Iterable[str]) -> None:
        _require(not isinstance(pieces, str), "pieces must be several strings, not one")
        ordered = sorted(pieces) if isinstance(pieces, set | frozenset) else pieces
        self._pieces = tuple(dict.fromkeys(_checked_pieces(ordered)))

    @property
    def pieces(self) -> tuple[str, ...]:
        """The pieces, in the order given."""
        return self._pieces

    @cached_property
    def _tries(self) -> tuple[_Trie[str], _Trie[str]]:
        """The pieces that start a word, and those that continue one, by their text."""
        prefix = self._prefix
        first = [piece for piece in self._pieces if not (prefix and piece.startswith(prefix))]
        later = [piece.removeprefix(prefix) for piece in self._pieces if piece.startswith(prefix)]
        return _Trie(first, str), _Trie(list(filter(None, later)), prefix.__add__)

    def segment(self, word: str) -> list[str]:
        """Return the pieces of `word`."""
        pieces, start = [], 0
        while start < len(word):
            matches = self._tries[start > 0].matches(word, start)
            size, piece = matches[-1] if matches else (1, self._prefix * (start > 0) + word[start])
            pieces.append(piece)
            start += size
        return pieces

    def _without(self, banned: set[str]) -> "WordPiece":
        return WordPiece(piece for piece in self._pieces if piece not in banned)


# WordPiece is trained by `_learn_merges`, on symbols that carry their "##", with one of two scores.
# Only the merged pieces are kept, not the merges. (Hugging Face's trainer simply runs BPE.)


def _likelihood(total: int, pair: int, left: int, right: int) -> float:
    """Return n(ab) log(n(ab) N / (n(a) n(b))): about what the merge adds to the log-likelihood.

    N is the number of symbols in the corpus before the first merge.
    """
    return pair * math.log(pair * total / (left * right))


def _ratio(pair: int, left: int, right: int) -> float:
    """Return n(ab) / (n(a) n(b)), the textbook score, which spends a vocabulary on rarities."""
    return pair / (left * right)


# 7. Unigram ---------------------------------------------------------------------------------------


class Unigram:
    """The unigram language model (Kudo 2018): a word's most probable spelling.

    `scores` maps pieces to log-probabilities, and a spelling scores the sum over its pieces, added
    from the left. Of the spellings that tie, the one with the longest last piece wins, and so on
    towards the front.

    >>> model = Unigram({"a": -1.0, "aa": -1.5})
    >>> model.segment("aa"), model.segment("aaa")
    (['aa'], ['a', 'aa'])

    A character that is not a piece may stand alone, at a score far below any piece's: with m the
    lowest score (at most -1), floor(7 m) - 10. A run of such characters is returned as one piece.
    """

    _prefix, _suffix = "", ""

    def __init__(self, scores: Mapping[str, float]) -> None:
        _require(isinstance(scores, Mapping), "scores must map pieces to log-probabilities")
        _checked_pieces(scores)
        values = scores.values()
        valid = all(isinstance(score, int | float) and abs(score) < 1e100 for score in values)
        _require(valid, "a score must be a finite number, of a size below 1e100")
        self._scores = dict(zip(scores, map(float, values), strict=True))
        self._unknown_score = math.floor(7 * min(chain(values, [-1]))) - 10.0

    @property
    def scores(self) -> Mapping[str, float]:
        """The log-probability of each piece."""
        return MappingProxyType(self._scores)

    @cached_property
    def pieces(self) -> tuple[str, ...]:
        """The pieces, in the order given."""
        return tuple(self._scores)

    @cached_property
    def _trie(self) -> _Trie[float]:
        return _Trie(self._scores, self._scores.__getitem__)

    def segment(
        self, word: str, *, alpha: float | None = None, rng: Random | None = None
    ) -> list[str]:
        """Return the best pieces for `word`, or with `alpha` a random spelling.

        A spelling is drawn in proportion to its probability raised to `alpha`: at 0 all are
        equally likely, and the higher it is, the more often the best one comes. Each character
        that is not a piece multiplies that by exp(-10000), so that none is used without need.
        """
        if alpha is None:
            pieces = self._viterbi(word)
        else:
            _require_sampling(0.0, alpha, rng)
            pieces = self._sample(word, alpha, rng or Random())
        if all(map(self._scores.__contains__, pieces)):
            return pieces
        runs = groupby(pieces, self._scores.__contains__)
        return [piece for known, run in runs for piece in (run if known else ["".join(run)])]

    def _fits(self, word: str, start: int) -> list[tuple[int, float]]:
        """Return the size and score of each piece that can begin at `start`, shortest first."""
        matches = self._trie.matches(word, start)
        return matches if word[start] in self._scores else [(1, self._unknown_score), *matches]

    def _viterbi(self, word: str, whole: bool = True) -> list[str]:
        """Find the best spelling; unless `whole`, the best that has more than one piece.

        best[i] is the score of the best spelling of word[:i], and its last piece begins at
        begins[i]. Longer last pieces are tried first, and only a higher score replaces them.
        """
        best, begins = [0.0] + [-math.inf] * len(word), [0] * (len(word) + 1)
        for start in range(len(word)):
            for size, score in self._fits(word, start):
                score += best[start]
                if score > best[start + size] and (whole or size < len(word)):
                    best[start + size], begins[start + size] = score, start
        return _trace_back(word, begins)

    def _sample(self, word: str, alpha: float, rng: Random) -> list[str]:
        """Draw a spelling in the same pass, with one call of rng.random for each piece that fits.

        total[i] is the log of the summed weights of the spellings of word[:i] seen so far. A piece
        adds a share to the total at its end, and becomes the last piece there with that share as
        its chance. In the end each was chosen in proportion to all the spellings that it ends.
        """
        total, begins = [0.0] + [-math.inf] * len(word), [0] * (len(word) + 1)
        for start in range(len(word)):
            for size, score in self._fits(word, start):
                weight = -1e4 + alpha * score if score == self._unknown_score else alpha * score
                old, new = total[start + size], total[start] + weight
                total[start + size] = max(old, new) + math.log1p(math.exp(-abs(old - new)))
                if rng.random() < math.exp(new - total[start + size]):
                    begins[start + size] = start
        return _trace_back(word, begins)

    def _without(self, banned: set[str]) -> "Unigram":
        return Unigram({piece: self._scores[piece] for piece in self.pieces if piece not in banned})


def _trace_back(word: str, begins: Sequence[int]) -> list[str]:
    pieces, end = [], len(word)
    while end:
        pieces.append(word[begins[end] : end])
        end = begins[end]
    return pieces[::-1]


_LONGEST_SEED = 16
_SEEDS_PER_PIECE = 5
_SCALE = 1e50
_LEAST_PROBABILITY = 1e-15  # EM drives an unused piece to 0, yet pruning may leave it needed


def _seeds(words: Mapping[str, int], limit: int, allowed: Callable[[str], bool]) -> dict[str, int]:
    """Return, with their counts, the `limit` best allowed substrings of 2 to 16 characters.

    The best cover the most text after their first occurrence: (count - 1) * length. A tie goes to
    the shorter, and then to the smaller.
    """
    best: list[tuple[int, int, str, int]] = []
    for size in range(2, _LONGEST_SEED + 1):
        words = {word: count for word, count in words.items() if len(word) >= size}
        counts: defaultdict[str, int] = defaultdict(int)
        for word, count in words.items():
            for start in range(len(word) - size + 1):
                counts[word[start : start + size]] += count
        cutoff = best[-1][0] if len(best) == limit > 0 else 1
        ranked = (((1 - count) * size, size, piece, count) for piece, count in counts.items())
        best = sorted(best + [seed for seed in ranked if seed[0] < cutoff and allowed(seed[2])])
        del best[limit:]
    return {piece: count for _, _, piece, count in best}


@dataclass(slots=True, eq=False)
class _Candidate:
    """What training knows of a piece."""

    count: float
    probability: float = 0.0


_Lattice = list[list[tuple[int, _Candidate]]]  # the trie's matches at each position of a word


def _expect(lattice: _Lattice, count: int) -> float:
    """Add a word's expected uses to the candidates' counts, and return its log-likelihood.

    Forward-backward: forward[i] is the probability of word[:i], summed over its spellings, and
    backward[i] that of word[i:]. A piece p from i to j is in a share
    forward[i] * P(p) * backward[j] / P(word) of the word's uses. Starting `backward` from
    count / P(word), instead of 1, makes that product the expected count.

    A long word's probability would underflow, so where `forward` gets small the entries still in
    play are scaled up. `backward` is scaled at the same places, and the factors cancel.
    """
    forward, scaled = [1.0] + [0.0] * len(lattice), []
    for start, row in enumerate(lattice):
        if forward[start] < 1 / _SCALE:
            _scale(forward, start)
            scaled.append(start)
        so_far = forward[start]
        for size, piece in row:
            forward[start + size] += so_far * piece.probability
    likelihood = math.log(forward[-1]) - len(scaled) * math.log(_SCALE)
    backward = [0.0] * len(lattice) + [count / forward[-1]]
    for start in reversed(range(len(lattice))):
        so_far, total = forward[start], 0.0
        for size, piece in lattice[start]:
            onward = piece.probability * backward[start + size]
            piece.count += so_far * onward
            total += onward
        backward[start] = total
        if scaled and scaled[-1] == start:
            _scale(backward, scaled.pop())
    return count * likelihood


def _scale(values: list[float], start: int) -> None:
    window = slice(start, start + _LONGEST_SEED)
    values[window] = [value * _SCALE for value in values[window]]


def _maximize(candidates: Collection[_Candidate]) -> None:
    """Make the counts the new probabilities, and start counting again."""
    total = math.fsum(candidate.count for candidate in candidates)
    for candidate in candidates:
        candidate.probability = max(candidate.count / total, _LEAST_PROBABILITY)
        candidate.count = 0.0


def _loss(model: Unigram, piece: str) -> float:
    """Estimate the log-likelihood, for each token of the corpus, that is lost without `piece`.

    Let p be its probability, and let its uses pass to its best other spelling, of k pieces. Each
    of those then has the probability q = (its own + p) / (1 + (k - 1) p), and the loss is
    p (log p - sum of log q).
    """
    parts, p = model._viterbi(piece, whole=False), math.exp(model._scores[piece])
    q = [(math.exp(model._scores[part]) + p) / (1 + (len(parts) - 1) * p) for part in parts]
    return p * (math.log(p) - math.fsum(map(math.log, q)))


def _learn_unigram(
    words: Mapping[str, int], size: int, allowed: Callable[[str], bool], progress: _Progress
) -> Unigram:
    """Learn `size` pieces besides the characters, by starting with too many and pruning.

    1. Take the characters and 5 * size `_seeds`, with probabilities in proportion to their counts.
    2. Do a step of EM: `_expect` and `_maximize`. A score is the log of the new probability (at
       least 1e-15), rounded to 12 decimals so that JSON readers agree on its last bit.
    3. If more than `size` seeds are left, keep the three quarters (rounded down, but at least
       `size`) of greatest `_loss`, on a tie the smaller piece, and go back to 2.

    A character is never pruned, so every word can still be spelled. SentencePiece and Hugging
    Face make the last cut by probability, which keeps frequent pieces that save little, and their
    EM discounts rare pieces. This is plain EM, so a step never lowers the likelihood.
    """
    characters, seeds = _character_counts(words), _seeds(words, _SEEDS_PER_PIECE * size, allowed)
    candidates = {piece: _Candidate(count) for piece, count in (characters | seeds).items()}
    matches = _Trie(candidates, candidates.__getitem__).matches
    # The words are sorted so that floats are always added in the same order.
    corpus = [([matches(w, i) for i in range(len(w))], n) for w, n in sorted(words.items())]
    rows = [matches(piece, 0) for piece in candidates]  # the lists that all lattices share
    sizes = [len(seeds)]
    while sizes[-1] > size:
        sizes.append(max(size, sizes[-1] * 3 // 4))
    _maximize(candidates.values())
    for done, next_size in enumerate([*sizes[1:], None], 1):
        progress(Step(done, len(sizes), None, math.fsum(starmap(_expect, corpus))))
        _maximize(candidates.values())
        model = Unigram({p: round(math.log(c.probability), 12) for p, c in candidates.items()})
        if next_size is not None:
            ranked = sorted((-_loss(model, piece), piece) for piece in candidates if len(piece) > 1)
            pruned = {candidates.pop(piece) for _, piece in ranked[next_size:]}
            for row in rows:
                row[:] = [match for match in row if match[1] not in pruned]
    scores = model.scores
    learned = sorted(scores.keys() - characters.keys(), key=lambda piece: (-scores[piece], piece))
    return Unigram({piece: scores[piece] for piece in sorted(characters) + learned})


def _character_counts(words: Mapping[str, int]) -> dict[str, int]:
    counts: defaultdict[str, int] = defaultdict(int)
    for word, count in words.items():
        for char in word:
            counts[char] += count
    return dict(counts)


# 8. Tokenizer -------------------------------------------------------------------------------------

_Model = BPE | WordPiece | Unigram
_Encoder = Callable[[str], Sequence[int]]
_Placed = tuple[int, int, int]  # an id, and its start and end in a word


class Token(NamedTuple):
    """A piece in use: text[start:end] is what it came from.

    The byte pieces of one character share its span. A template's tokens have (0, 0).
    """

    id: int
    piece: str
    start: int
    end: int


class Measurement(NamedTuple):
    """What a text costs."""

    tokens: int
    words: int  # as whitespace separates them
    bytes: int  # in UTF-8
    unknown: int  # of the tokens, those that are the unknown token
    fallback: int  # and those that are byte pieces
    fertility: float  # tokens for each word; 0 if there are no words


class _Decoder(NamedTuple):
    """How pieces become text."""

    first: Sequence[_Rewrite]  # for the first piece
    rest: Sequence[_Rewrite]  # for each later one
    padding: str = " "  # the character of which the whole text then loses up to
    leading: int = 0  # this many at its start
    trailing: int = 0  # and this many at its end
    respelled: Mapping[str, str] = {}  # pieces that the rewrites are to see as something else


class _Pipeline(NamedTuple):
    """All that a tokenizer is, in the order that text meets it. Only files set the last three."""

    stages: Sequence[_Stage]
    model: _Model
    ordinary: dict[str, int]  # the ids of the pieces that text can spell
    byte_ids: Mapping[int, int]  # by byte; empty without byte fallback
    boundary_byte: bool  # true if <0x20> marks the word boundary that a byte piece cannot
    unknown: int | None
    template: tuple[Sequence[int], Sequence[int]]  # the ids before the text, and after it
    pieces: dict[int, str]  # all of them, by id
    special_ids: Container[int]
    decoder: _Decoder
    fuse_unknown: bool = False  # true if neighbouring unknown characters make one token
    trim_spans: bool = False  # true if spans leave out the spaces at their ends
    source: bytes | None = None  # the tokenizer.json that it was loaded from


class _Cache(dict[str, _T]):
    """The results of a function of words, for at most 200,000 words of at most 32 characters.

    Threads can share it: at worst a result is computed twice.
    """

    def __init__(self, function: Callable[[str], _T]) -> None:
        self.function = function

    def __missing__(self, word: str) -> _T:
        result = self.function(word)
        if len(word) <= 32:
            if len(self) >= 200_000:
                self.clear()
            self[word] = result
        return result


def _cached(stages: Sequence[Any], word_ids: _Encoder) -> _Encoder:
    """Return a function that runs `stages` and then `word_ids`, with a cache after every split.

    Most words have been seen before, so most of encoding is one search and one lookup a word.
    """
    rewrites = [stage._apply for stage in takewhile(lambda s: isinstance(s, _Rewrite), stages)]
    split, *later = stages[len(rewrites) :] or [None]
    lookup = _Cache(_cached(later, word_ids)).__getitem__ if split else word_ids

    def text_ids(text: str) -> Sequence[int]:
        for rewrite in rewrites:
            text = text and rewrite(text)
        if split is None:
            return word_ids(text)
        return tuple(reduce(operator.iadd, map(lookup, split._words(text)), []))

    return text_ids if stages else word_ids


def _special_tokens(special_tokens: str | Sequence[str]) -> dict[str, int]:
    tokens = _listed("special_tokens", special_tokens)
    for token in tokens:
        _require_text(token)
        _require(len(token) > 1, f"the special token {token!r} needs two characters or more")
        _require(not re.search(_BYTE_PIECE, token), f"{token!r} is reserved for byte fallback")
    _require(len(set(tokens)) == len(tokens), "special_tokens lists a token twice")
    return {token: id for id, token in enumerate(tokens)}


def _is_reserved(specials: Container[str], piece: str) -> bool:
    """Could this piece be taken for a special token, the unknown token or a byte piece?"""
    holds_byte = "<0x" in piece and re.search(_BYTE_PIECE, piece)
    return piece in specials or piece == _UNKNOWN or bool(holds_byte)


def _template(template: str | None, specials: Mapping[str, int]) -> tuple[list[int], list[int]]:
    names = ["$A"] if template is None else str(template).split()
    _require(names.count("$A") == 1, f"the template {template!r} must hold $A once, for the text")
    for name in names:
        _require(name in specials or name == "$A", f"the template's {name!r} is no special token")
    ids, text = [specials[name] for name in names if name != "$A"], names.index("$A")
    return ids[:text], ids[text:]


def _unmarking(model: _Model, drops_whitespace: bool) -> Iterator[_Rewrite]:
    """Take the marks off the pieces and, if whitespace was dropped, put one space between words."""
    if model._prefix and drops_whitespace:
        yield _Rewrite(rf"\A(?!##|{_BYTE_PIECE}\z)", " ")
    if model._prefix:
        yield _Rewrite(r"\A##", "")
    if model._suffix:
        yield _Rewrite(rf"(?<=[\s\S]){re.escape(model._suffix)}\z", " ")


def _texts(corpus: _Corpus) -> Iterator[str]:
    """Check and yield each string of a corpus. Of a mapping, those are the keys."""
    _require(isinstance(corpus, Iterable), f"a corpus must be text, not {type(corpus).__name__}")
    for text, count in corpus.items() if isinstance(corpus, Mapping) else ():
        if type(count) is not int or count < 1:
            _require_count(f"the count of {reprlib.repr(text)}", count, 1)
    return map(_require_text, [corpus] if isinstance(corpus, str | bytes) else corpus)


class Tokenizer:
    """A model with all that surrounds it. It never changes; it pickles, and threads can share it.

    Encoding finds the special tokens (if allowed), normalizes and splits the text between them,
    has the model spell each word, looks up the pieces, and adds the template.

    >>> tok = Tokenizer(BPE([("l", "o")]), special_tokens=["<s>"], template="<s> $A")
    >>> [(token.id, token.piece) for token in tok.tokenize("low")]
    [(0, '<s>'), (260, 'lo'), (121, '<0x77>')]

    Ids run: `special_tokens`, "<unk>" (unless it is one of them), the 256 byte pieces, and then
    `model.pieces`, less any that spell one of those or hold a byte piece. Under `byte_level`, the
    256 spelled bytes, sorted, replace "<unk>" and the byte pieces. `train` describes the options.

    A character that the model cannot spell becomes its byte pieces. They cannot carry a word
    boundary, so under a rule that drops whitespace, <0x20> with an empty span goes before those
    that start a WordPiece word, and after those that end a word with `end_of_word`. Without byte
    fallback, "<unk>" stands for the character (BPE), for a run of such characters (Unigram), or
    for the whole word (WordPiece).
    """

    def __init__(
        self,
        model: _Model,
        *,
        split: _Rules = "words",
        normalize: str | Sequence[str] = (),
        special_tokens: Sequence[str] = (),
        template: str | None = None,
        byte_fallback: bool = True,
        byte_level: bool = False,
    ) -> None:
        _require(isinstance(model, _Model), "the model must be a BPE, a WordPiece or a Unigram")
        specials, splits = _special_tokens(special_tokens), _splits(split)
        stages: list[_Stage] = [_Specials(specials), *_normalizers(normalize), *splits]
        drops = not any(" " in str(word) for word, _ in _cut(splits, "a b", []))
        _require(drops or not model._suffix, "end_of_word needs a split rule that drops whitespace")
        for token in specials:
            unmarked = token.removeprefix(model._prefix).removesuffix(model._suffix)
            _require(token == unmarked, f"the special token {token!r} has a piece's mark")
        banned = set(filter(partial(_is_reserved, specials), model.pieces))
        if banned or type(model) not in (BPE, WordPiece, Unigram):  # a file's options stay with it
            usual = model._prefix == ("##" if isinstance(model, WordPiece) else "")
            _require(usual, f"the prefix {model._prefix!r} works only in the model's own file")
            model = model._without(banned)
        reading, ordinary = list(_unmarking(model, drops)), list(model.pieces)
        byte_pieces, respelled = [], {}
        if byte_level:
            plain_bpe = isinstance(model, BPE) and not model._suffix
            _require(plain_bpe, "byte_level applies only to BPE without end_of_word")
            spelled = set("".join(ordinary)) <= set(_byte_alphabet())
            _require(spelled, "byte_level pieces are spelled in GPT-2's alphabet, with Ġ for space")
            stages, reading = [*stages, _TO_BYTE_LEVEL], [_FROM_BYTE_LEVEL]
            ordinary = sorted(_byte_alphabet()) + ordinary
            respelled = {token: _spell_bytes(token) for token in specials}
        elif byte_fallback:
            byte_pieces, reading = list(map(_byte_piece, range(256))), [*reading, _FROM_BYTE_PIECE]
        reserved = [*specials] if byte_level else [*specials, _UNKNOWN, *byte_pieces]
        ids = {piece: id for id, piece in enumerate(dict.fromkeys(reserved + ordinary))}
        leading, trailing = int(drops and bool(model._prefix)), int(bool(model._suffix))
        self._pipeline = _Pipeline(
            stages=stages,
            model=model,
            ordinary={piece: ids[piece] for piece in ordinary},
            byte_ids={byte: ids[piece] for byte, piece in enumerate(byte_pieces)},
            boundary_byte=drops and bool(byte_pieces),
            unknown=None if byte_level else ids[_UNKNOWN],
            template=_template(template, specials),
            pieces=dict(enumerate(ids)),
            special_ids=set(specials.values()),
            decoder=_Decoder(reading, reading, " ", leading, trailing, respelled),
        )

    @classmethod
    def _of(cls, pipeline: _Pipeline) -> Self:
        tokenizer = cls.__new__(cls)
        tokenizer._pipeline = pipeline
        return tokenizer

    def __getstate__(self) -> dict[str, _Pipeline]:
        return {"_pipeline": self._pipeline}  # all else is a cache

    def __repr__(self) -> str:
        return f"<Tokenizer of {len(self._pipeline.pieces):,} ids>"

    @property
    def model(self) -> _Model:
        """The BPE, WordPiece or Unigram model."""
        return self._pipeline.model

    @property
    def vocab(self) -> Mapping[str, int]:
        """A read-only mapping of every piece to its id."""
        return MappingProxyType(self._vocab)

    @cached_property
    def _vocab(self) -> dict[str, int]:
        return {piece: id for id, piece in sorted(self._pipeline.pieces.items())}

    # Encoding

    def encode(
        self,
        text: str,
        *,
        add_special_tokens: bool = True,
        allow_special: bool = False,
        max_length: int | None = None,
        dropout: float = 0.0,
        alpha: float | None = None,
        rng: Random | None = None,
    ) -> list[int]:
        """Return the ids of `text`.

        `add_special_tokens` applies the template. `allow_special` lets the text spell special
        tokens; otherwise "</s>" is four ordinary characters. `max_length` cuts the text's tokens
        from the end, and keeps the template's. `dropout` (BPE) and `alpha` (Unigram) spell each
        word at random, drawing from `rng`: see the model's `segment`.
        """
        _require_text(text)
        before, after, room = self._frame(add_special_tokens, max_length)
        stages, (early, needs_spans, text_ids) = self._pipeline.stages, self._encoder
        if sample := self._sampler(dropout, alpha, rng):  # a sample is never cached
            early, text_ids = len(stages), partial(self._word_ids, sample)
        spans, ids = _own_spans(text) if needs_spans else [], list[int]()
        for part, _ in _cut(stages[:early], text, spans, allow_special):
            ids += [part] if isinstance(part, int) else text_ids(part)
        return [*before, *ids[:room], *after] if before or after or room is not None else ids

    def tokenize(
        self,
        text: str,
        *,
        add_special_tokens: bool = True,
        allow_special: bool = False,
        max_length: int | None = None,
        dropout: float = 0.0,
        alpha: float | None = None,
        rng: Random | None = None,
    ) -> list[Token]:
        """Return the tokens whose ids `encode` returns, with their pieces and spans."""
        _require_text(text)
        before, after, room = self._frame(add_special_tokens, max_length)
        sample, found = self._sampler(dropout, alpha, rng), list[_Placed]()
        for word, spans in _cut(self._pipeline.stages, text, _own_spans(text), allow_special):
            if isinstance(word, int):
                placed = [(word, 0, len(spans))]
            else:
                placed = self._place(word, sample(word)) if sample else self._places[word]
            found += [(id, *_cover(spans, start, end)) for id, start, end in placed]
        if self._pipeline.trim_spans:
            for i, (id, start, end) in enumerate(found):
                start = end - len(text[start:end].lstrip(" "))
                found[i] = id, start, start + len(text[start:end].rstrip(" "))
        found = [(id, 0, 0) for id in before] + found[:room] + [(id, 0, 0) for id in after]
        return [Token(id, self._pipeline.pieces[id], start, end) for id, start, end in found]

    def _frame(
        self, add_special_tokens: bool, max_length: int | None
    ) -> tuple[Sequence[int], Sequence[int], int | None]:
        """Return the ids that go before and after the text, and the room left between them."""
        before, after = self._pipeline.template if add_special_tokens else ((), ())
        if max_length is None:
            return before, after, None
        least = len(before) + len(after)
        _require_count("max_length, which counts the template,", max_length, least)
        return before, after, max_length - least

    def _sampler(
        self, dropout: float, alpha: float | None, rng: Random | None
    ) -> Callable[[str], list[str]] | None:
        """Return the function that spells a word at random, if one is asked for."""
        _require_sampling(dropout, alpha, rng)
        model = self.model
        _require(isinstance(model, BPE) or not dropout, "dropout applies only to BPE")
        _require(isinstance(model, Unigram) or alpha is None, "alpha applies only to Unigram")
        if isinstance(model, BPE) and dropout:
            return partial(model.segment, dropout=dropout, rng=rng or Random())
        if isinstance(model, Unigram) and alpha is not None:
            return partial(model.segment, alpha=alpha, rng=rng or Random())
        return None

    @cached_property
    def _encoder(self) -> tuple[int, bool, _Encoder]:
        """How many stages must run uncached, whether they need spans, and a function for the rest.

        A stage cannot be cached if it depends on `allow_special`, or on its place in the text.
        """
        stages = self._pipeline.stages
        placed = [getattr(stage, "needs_spans", False) for stage in stages]
        early = 1 + max(i for i, s in enumerate(stages) if placed[i] or isinstance(s, _Specials))
        word_ids = partial(self._word_ids, self.model.segment)
        return early, any(placed), _cached(stages[early:], word_ids)

    @cached_property
    def _places(self) -> _Cache[list[_Placed]]:
        return _Cache(lambda word: self._place(word, self.model.segment(word)))

    def _word_ids(self, segment: Callable[[str], list[str]], word: str) -> Sequence[int]:
        """Return the ids of `_place`, which are a plain lookup if the model spelled the word."""
        pieces = segment(word)
        try:
            return tuple(map(self._pipeline.ordinary.__getitem__, pieces))
        except KeyError:
            return tuple(id for id, _, _ in self._place(word, pieces))

    def _place(self, word: str, pieces: list[str]) -> list[_Placed]:
        """Give each piece of a word its id and its place, falling back where it has no id."""
        pipeline, model, placed = self._pipeline, self.model, list[_Placed]()
        byte_ids, unknown, end = pipeline.byte_ids, pipeline.unknown, 0
        for piece in pieces:
            start, end = end, min(len(word), end + len(piece) - (len(model._prefix) if end else 0))
            if piece in pipeline.ordinary:
                placed.append((pipeline.ordinary[piece], start, end))
            elif all(byte in byte_ids for byte in word[start:end].encode()):
                if pipeline.boundary_byte and model._prefix and start == 0:
                    placed.append((byte_ids[0x20], start, start))
                for i in range(start, end):
                    placed += [(byte_ids[byte], i, i + 1) for byte in word[i].encode()]
                if pipeline.boundary_byte and model._suffix and end == len(word):
                    placed.append((byte_ids[0x20], end, end))
            elif unknown is None:  # only a file can lack both ways out
                warnings.warn(f"{piece!r} has no id and is left out", stacklevel=1)
            elif isinstance(model, WordPiece):
                return [(unknown, 0, len(word))]
            elif pipeline.fuse_unknown and placed and placed[-1][0] == unknown:
                placed[-1] = unknown, placed[-1][1], end
            else:
                placed.append((unknown, start, end))
        return placed

    # Decoding

    def decode(self, ids: Iterable[int], *, skip_special_tokens: bool = False) -> str:
        """Return the text of `ids`.

        Each id stands for fixed bytes: its piece without "##", with a space for `end_of_word`, or
        the bytes that it spells. If the split rule drops whitespace, a WordPiece without "##" has
        a space in front, and the space before the first word or after the last is taken off. The
        bytes are read as UTF-8, with U+FFFD for each broken sequence.
        """
        return "".join(self._decode([ids], skip_special_tokens))

    def decode_stream(
        self, ids: Iterable[int], *, skip_special_tokens: bool = False
    ) -> Iterator[str]:
        """Yield the text of `decode` as the ids arrive, holding back only what may yet change.

        >>> tok = Tokenizer(BPE([]))
        >>> list(tok.decode_stream(tok.encode("né")))
        ['n', 'é']
        """
        return filter(None, self._decode(([id] for id in ids), skip_special_tokens))

    def _decode(self, batches: Iterable[Iterable[int]], skip_special: bool) -> Iterator[str]:
        first, _, padding, leading, trailing, _ = self._pipeline.decoder
        utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        started, held = False, ""
        for batch in chain(batches, [None]):  # None is the end
            pieces = self._pieces_of(() if batch is None else batch, skip_special)
            data = list(map(self._piece_bytes.__getitem__, pieces))
            if pieces and not started:
                data[0], started = self._read(first, pieces[0]), True
            text = held + utf8.decode(b"".join(data), final=batch is None)
            skipped = min(leading, len(text) - len(text.lstrip(padding)))
            text = text[skipped:]
            leading = 0 if text else leading - skipped
            ready = max(len(text.rstrip(padding)), len(text) - trailing)
            held = text[ready:]
            yield text[:ready]

    def _pieces_of(self, ids: Iterable[int], skip_special: bool) -> list[str]:
        try:
            ids = map(operator.index, ids)
            if skip_special:
                ids = (id for id in ids if id not in self._pipeline.special_ids)
            return list(map(self._pipeline.pieces.__getitem__, ids))
        except KeyError as error:
            last = max(self._pipeline.pieces)
            raise TokenizerError(f"no piece has the id {error}: ids run from 0 to {last}") from None
        except TypeError as error:
            raise TokenizerError(f"ids must be a sequence of integers: {error}") from None

    @cached_property
    def _piece_bytes(self) -> _Cache[bytes]:
        return _Cache(partial(self._read, self._pipeline.decoder.rest))

    def _read(self, rewrites: Sequence[_Rewrite], piece: str) -> bytes:
        piece = self._pipeline.decoder.respelled.get(piece, piece)
        for rewrite in rewrites:
            piece = rewrite._apply(piece)
        return piece.encode(errors="surrogateescape")

    # Designing a vocabulary

    def _usage(self, corpus: _Corpus) -> tuple[Counter[Any], int, int]:
        """Count each id in `corpus`, its whitespace-separated words, and its bytes."""
        usage, words, size = Counter[int](), 0, 0
        for text in _texts(corpus):
            count = corpus[text] if isinstance(corpus, Mapping) else 1
            ids = self.encode(text, add_special_tokens=False)
            usage.update(ids if count == 1 else {id: n * count for id, n in Counter(ids).items()})
            words, size = words + len(text.split()) * count, size + len(text.encode()) * count
        return usage, words, size

    def measure(self, corpus: _Corpus) -> Measurement:
        """Count what `corpus` costs, without the template. A mapping is texts with their counts."""
        usage, words, size = self._usage(corpus)
        tokens, unknown = usage.total(), usage[self._pipeline.unknown]
        fallback = sum(usage[id] for id in self._pipeline.byte_ids.values())
        return Measurement(tokens, words, size, unknown, fallback, tokens / words if words else 0.0)

    def restrict(self, corpus: _Corpus, min_frequency: int) -> "Tokenizer":
        """Return a BPE tokenizer with the same ids that avoids the pieces rare in `corpus`.

        This is subword-nmt's vocabulary threshold, for one BPE shared by two languages. A merged
        piece is rare if encoding `corpus` uses it fewer than `min_frequency` times. After merging,
        a rare piece is replaced by the two parts of the first merge that makes it, recursively.

        >>> tok = Tokenizer(BPE([("l", "o"), ("lo", "w")])).restrict(["lo", "lo", "low"], 2)
        >>> [token.piece for token in tok.tokenize("low")]
        ['lo', 'w']
        """
        model = copy.copy(self.model)
        if not isinstance(model, BPE):
            raise TokenizerError("restrict applies only to BPE")
        _require_count("min_frequency", min_frequency, 1)
        usage, _, _ = self._usage(corpus)
        _require(usage, "the corpus is empty")
        model._rare = frozenset(p for p in model._parts if usage[self._vocab[p]] < min_frequency)
        return self._of(self._pipeline._replace(model=model))


# 9. Training --------------------------------------------------------------------------------------

_LONGEST_PIECE = 1000  # bounds the work of finding a longest match


def count_words(
    corpus: _Corpus,
    *,
    split: _Rules = "words",
    normalize: str | Sequence[str] = (),
    special_tokens: Sequence[str] = (),
) -> Counter[str]:
    """Count the words of a string, or of an iterable of strings, reading one string at a time.

    Special tokens are cut out, and the text between them is normalized and split. Counts are all
    that training needs, and those of a corpus's shards add up. A mapping is counts already, and
    is only checked.

    >>> count_words(["to be or", "not to be"], split="whitespace")
    Counter({'to': 2, 'be': 2, 'or': 1, 'not': 1})
    """
    specials, (*splits, last) = _special_tokens(special_tokens), _splits(split)
    early: list[_Stage] = [
        *[_Specials(specials)] * bool(specials),
        *_normalizers(normalize),
        *splits,
    ]
    if isinstance(corpus, Mapping):
        return Counter({word: corpus[word] for word in _texts(corpus) if word})
    texts = _texts(corpus)
    if early:
        parts = (part for text in texts for part, _ in _cut(early, text, [], allow_special=True))
        texts = (part for part in parts if isinstance(part, str))
    return Counter(chain.from_iterable(map(last._words, texts)))


def balance(
    counts_by_language: Mapping[Any, Mapping[str, int]], temperature: float
) -> Counter[str]:
    """Mix languages so that the share of one with n words goes as n ** (1 / temperature).

    This is temperature sampling (NLLB Team 2022) with weights in place of random draws: 1 keeps
    the shares as they are, and higher values even them out. Each language's counts are multiplied
    by a weight, the least of which is 1, and rounded, halves to even.

    >>> balance({"large": {"a": 1000}, "small": {"b": 100}}, temperature=5)
    Counter({'a': 1000, 'b': 631})
    """
    positive = isinstance(temperature, int | float) and temperature > 0
    _require(positive, f"temperature must be above 0, not {temperature!r}")
    _require(isinstance(counts_by_language, Mapping), "balance takes a mapping of word counts")
    _require(counts_by_language, "there are no languages to balance")
    languages = []
    for name, counts in counts_by_language.items():
        _require(isinstance(counts, Mapping), f"{name!r} needs word counts, as from count_words")
        languages.append(count_words(counts))
        _require(languages[-1], f"{name!r} has no words")
    totals, exponent = [counts.total() for counts in languages], 1 / temperature - 1
    lightest = min(totals) if exponent > 0 else max(totals)
    mixed: Counter[str] = Counter()
    for counts, total in zip(languages, totals, strict=True):
        fits = exponent * math.log10(total / lightest) < 100
        _require(fits, f"temperature {temperature} is so low that a weight passes 1e100")
        weight = (total / lightest) ** exponent
        mixed.update({word: round(count * weight) for word, count in counts.items()})
    return mixed


def _alphabet(words: Mapping[str, int], coverage: float, prefix: str, suffix: str) -> set[str]:
    """Take characters, by falling count and then by code point, until they cover `coverage` of
    the corpus. Return them in each form that occurs: "s", "##s" and "s</w>" are three symbols."""
    counts = _character_counts(words) if coverage < 1 else {}
    rare, total, covered = set(), sum(counts.values()), 0
    for char in sorted(counts, key=lambda char: (-counts[char], char)):
        if covered / total >= coverage:
            rare.update([char, prefix + char, char + suffix])
        covered += counts[char]
    marked = (_symbols(word, prefix, suffix) for word in words) if prefix or suffix else words
    return set(chain.from_iterable(marked)) - rare


def _covered_runs(words: Mapping[str, int], alphabet: Container[str]) -> Counter[str]:
    """Cut the characters that are outside the alphabet out of the words."""
    runs = Counter[str]()
    for word, count in words.items():
        for covered, run in groupby(word, alphabet.__contains__):
            if covered:
                runs["".join(run)] += count
    return runs


def _may_merge(specials: Container[str], prefix: str, suffix: str, left: str, right: str) -> bool:
    """Forbid a piece that is too long, is reserved, or whose text could be taken for a mark."""
    piece = left + right.removeprefix(prefix)
    ends_word = len(right) > len(suffix) and right.endswith(suffix)
    text = piece.removesuffix(suffix) if ends_word else piece
    false_prefix = piece.startswith(prefix) and not left.startswith(prefix)
    false_suffix = suffix and suffix in text
    too_long = len(piece) > _LONGEST_PIECE
    return not (too_long or false_prefix or false_suffix or _is_reserved(specials, piece))


def train(
    corpus: _Corpus,
    algorithm: str = "bpe",
    *,
    vocab_size: int,
    split: _Rules = "words",
    normalize: str | Sequence[str] = (),
    byte_fallback: bool = True,
    coverage: float = 1.0,
    special_tokens: Sequence[str] = (),
    template: str | None = None,
    progress: _Progress | None = None,
    byte_level: bool = False,
    end_of_word: str | None = None,
    keep_marks: bool = False,
    score: str = "likelihood",
) -> Tokenizer:
    """Train a "bpe", "wordpiece" or "unigram" tokenizer of `vocab_size` ids in all.

    `corpus` is a string, an iterable of strings, which is read once, or a mapping of words to
    counts, which is neither normalized nor split. If it is too small to fill the vocabulary, the
    result is smaller and there is a warning.

        split           how text is cut into words: see `pre_tokenize`
        normalize       any of "nfc", "nfd", "nfkc", "nfkd", "lowercase" and "strip_accents" (NFD,
                        then no nonspacing marks, which damages Indic text), in order
        byte_fallback   write a character outside the vocabulary as bytes, instead of "<unk>"
        coverage        the share of the corpus's characters that the alphabet must cover
        special_tokens  strings of two characters or more that get the first ids
        template        special tokens around the text, which is $A: "[CLS] $A [SEP]"
        progress        a function that is called with each `Step`
        byte_level      BPE: start from the 256 bytes instead of characters
        end_of_word     BPE: a mark such as "</w>", for a split rule that drops whitespace
        keep_marks      BPE: merge every letter with its combining marks before any other merge
        score           WordPiece: "likelihood" or "ratio"

    The model's pieces are the alphabet, sorted ("##a" before "a"), and then the learned pieces: in
    merge order, or for Unigram by falling score and then spelling. No piece holds a character
    outside the alphabet. No word is cut, however long, but a piece is not learned if it would pass
    1,000 characters with its marks, spell a special token or "<unk>", hold a byte piece or the text
    of `end_of_word`, or start a word with "##".

    >>> hug = {"hug": 10, "pug": 5, "pun": 12, "bun": 4, "hugs": 5}
    >>> for algorithm in "bpe", "wordpiece", "unigram":
    ...     print(train(hug, algorithm, vocab_size=11, byte_fallback=False).model.pieces[-3:])
    ('ug', 'un', 'hug')
    ('##ug', '##un', 'hug')
    ('hug', 'pun', 'pug')
    """
    # Check the options before the corpus is read, which may take long and be possible only once.
    known = algorithm in ("bpe", "wordpiece", "unigram")
    _require(known, f"unknown algorithm {algorithm!r}: choose from bpe, wordpiece, unigram")
    _require_count("vocab_size", vocab_size, 1)
    _require(score in ("likelihood", "ratio"), f"score must be likelihood or ratio, not {score!r}")
    _require(score == "likelihood" or algorithm == "wordpiece", "score applies only to WordPiece")
    in_range = isinstance(coverage, int | float) and 0 < coverage <= 1
    _require(in_range, f"coverage must be above 0 and at most 1, not {coverage!r}")
    _require(coverage == 1 or not byte_level, "coverage does not apply to byte_level")
    _require(algorithm == "bpe" or end_of_word is None, "end_of_word applies only to BPE")
    _require(algorithm == "bpe" or not keep_marks, "keep_marks applies only to BPE")
    clash = keep_marks and (byte_level or end_of_word or coverage < 1)
    _require(not clash, "keep_marks does not go with byte_level, end_of_word or coverage below 1")
    _require(progress is None or callable(progress), "progress must be a function")
    splits, specials = _splits(split), list(_special_tokens(special_tokens))
    parts_marks = keep_marks and len(_cut(splits, "ಭಾ", [])) > 1
    _require(not parts_marks, "keep_marks needs a split rule that keeps marks, such as words")
    options: dict[str, Any] = {"split": splits, "special_tokens": specials}
    options["normalize"] = _listed("normalize", normalize)

    def around(model: _Model) -> Tokenizer:
        return Tokenizer(
            model, template=template, byte_fallback=byte_fallback, byte_level=byte_level, **options
        )

    models: dict[str, _Model] = {"bpe": BPE([], end_of_word=end_of_word), "unigram": Unigram({})}
    blank = around(models.get(algorithm, WordPiece([])))
    prefix, suffix = blank.model._prefix, blank.model._suffix

    words: Mapping[str, int] = count_words(corpus, **options)
    _require(words, "the corpus is empty: it has no words")
    if byte_level:
        words = {_spell_bytes(word): count for word, count in words.items()}
    alphabet = _alphabet(words, coverage, prefix, suffix)
    least = len(blank.vocab.keys() | alphabet)
    ways_out = "" if byte_level else ", lower coverage, or set byte_fallback=False"
    needs = f"the alphabet and the reserved pieces need {least}. Raise it{ways_out}"
    _require(vocab_size >= least, f"vocab_size {vocab_size} is too small: {needs}")
    room, progress = vocab_size - least, progress or (lambda step: None)
    total = sum(len(word) * count for word, count in words.items())

    if algorithm == "unigram":
        runs = _covered_runs(words, alphabet) if coverage < 1 else words
        tok = around(_learn_unigram(runs, room, lambda p: not _is_reserved(specials, p), progress))
    else:
        tally = _Tally(words, alphabet, prefix, suffix)
        allowed, first = partial(_may_merge, specials, prefix, suffix), []
        if keep_marks:
            first = list(_learn_merges(tally, lambda *pair: _joins_mark(*pair) and allowed(*pair)))
            _require(len(first) <= room, f"keep_marks needs a vocab_size of {least + len(first)}")
        scoring = _ratio if score == "ratio" else partial(_likelihood, total)
        rest = _learn_merges(tally, allowed, scoring if algorithm == "wordpiece" else None)
        merges = []
        for pair, value in islice(chain(first, rest), min(room, sys.maxsize)):
            merges.append(pair)
            progress(Step(len(merges), room, pair, value))
        if algorithm == "bpe":
            tok = around(BPE(merges, alphabet=alphabet, end_of_word=end_of_word))
        else:
            tok = around(WordPiece(sorted(alphabet) + [a + b[len(prefix) :] for a, b in merges]))
    if len(tok.vocab) < vocab_size:
        size = (
            f"{total:,} {'bytes' if byte_level else 'characters'} in {sum(words.values()):,} words"
        )
        message = f"the vocabulary has {len(tok.vocab):,} ids, not {vocab_size:,}"
        warnings.warn(f"{message}: the corpus has only {size}", stacklevel=2)
    return tok


# ==================================================================================================
# Part II. The outside world
# ==================================================================================================

__all__ += ["load", "save"]

# 10. Loading --------------------------------------------------------------------------------------
#
# Hugging Face's tokenizer.json describes a pipeline as components. Each becomes the stages of
# Part I, with the meaning that it has in version 0.23 of their library.

_LARGEST_FILE = 256 * 2**20  # real files are up to a few tens of megabytes
_MOST_STAGES = 100
_WORD_CHARACTER = r"[\w\u200c\u200d]"  # outside its patterns, that library counts the joiners too
_Json = dict[str, Any]


def _options(part: Any, **expected: Any) -> list[Any]:
    """Return the values of a JSON object's keys, and refuse any other key except "type".

    Each key is given as its type if it is required, and otherwise as its default. A default of
    None leaves the check to the caller. null counts as absent.
    """
    _require(isinstance(part, dict), f"expected a JSON object, not {reprlib.repr(part)}")
    name, values = reprlib.repr(part.get("type", part)), list[Any]()
    for key in part.keys() - expected.keys() - {"type"}:
        raise TokenizerError(f"unsupported option {key!r} in {name}")
    for key, default in expected.items():
        kind = default if isinstance(default, type) else type(default)
        values.append(default if part.get(key) is None else part[key])
        negative = type(values[-1]) is int and values[-1] < 0
        if default is not None and (negative or type(values[-1]) is not kind):
            raise TokenizerError(f"{name} needs a valid {key!r} ({kind.__name__})")
    return values


def _components(part: Any, key: str) -> Iterator[tuple[str, _Json]]:
    """Yield each component with its type. A Sequence lists its members under `key`."""
    if part is not None:
        typed = isinstance(part, dict) and isinstance(part.get("type"), str)
        _require(typed, f"{key}: {reprlib.repr(part)} is not an object with a type")
        if part["type"] != "Sequence":
            yield part["type"], part
        else:
            for member in _options(part, **{key: list})[0]:
                yield from _components(member, key)


def _pattern(pattern: _Json) -> str:
    match list(pattern.items()):
        case [("String", str(text))] if text:
            return re.escape(text)
        case [("Regex", str(text))] if text:
            _compile(text)
            return text
    raise TokenizerError(f"a pattern must be a String or a Regex, not {reprlib.repr(pattern)}")


def _literal(old: str, new: str) -> _Rewrite:
    return _Rewrite(_pattern({"String": old}), operator.methodcaller("replace", old, new))


def _replacement(part: _Json) -> _Rewrite:
    pattern, new = _options(part, pattern=dict, content=str)
    regex = _pattern(pattern)
    return _literal(pattern["String"], new) if "String" in pattern else _Rewrite(regex, new)


def _metaspace(part: _Json) -> tuple[str, str, bool]:
    """Return the mark that stands for a space, when to put one in front, and whether to split."""
    mark, scheme, split, prefixed, _ = _options(
        part, replacement=str, prepend_scheme="", split=True, add_prefix_space=True, str_rep=""
    )
    scheme = scheme or ("always" if prefixed else "never")
    known = scheme in (("always", "first", "never") if prefixed else ("never",))
    _require(known, f"unsupported prepend_scheme {scheme!r} with add_prefix_space {prefixed}")
    _require(len(mark) == 1, "Metaspace needs a replacement of one character")
    return mark, scheme, split


def _byte_level(part: _Json) -> list[bool]:
    return _options(part, add_prefix_space=True, trim_offsets=True, use_regex=True)


class _Prepend(_Rewrite):
    """Put `mark` in front, unless one of the characters `unless` is there already. With `first`,
    do so only where the caller's string begins."""

    def __init__(self, mark: str, unless: str = "", first: bool = False) -> None:
        super().__init__(rf"\A(?![{re.escape(unless)}])" if unless else r"\A", mark)
        self.mark, self.unless, self.needs_spans = mark, tuple(unless), first

    def _apply(self, text: str) -> str:
        return text if text.startswith(self.unless) else self.mark + text

    def _cut(self, text: str, spans: list[_Span]) -> list[tuple[str, list[_Span]]]:
        return [(text, spans)] if self.needs_spans and spans[0][0] else super()._cut(text, spans)


class _Metaspace(Split):
    """Cut before each `mark`. To let "word," reuse what is cached for "word", also cut off the last
    character if it is one of a Unigram's pieces and none of them can join it to the one before."""

    def __init__(self, mark: str) -> None:
        super().__init__("{0}[^{0}]*|[^{0}]+".format(re.escape(mark)))
        self.mark, self.endings = mark, set[str]()

    def _words(self, text: str) -> list[str]:
        words = super()._words(text) if text.rfind(self.mark) > 0 else [text]
        if text[-1:] in self.endings and words[-1][-2:] not in self.endings:
            words[-1:] = words[-1][:-1], text[-1]
        return words


class _Added(_Specials):
    """A file's added tokens. Those that are not special are always found. A `single_word` one is
    found only between non-word characters; `lstrip` and `rstrip` swallow whitespace beside it."""

    def __init__(self, tokens: Mapping[str, _Json]) -> None:
        super().__init__({text: token["id"] for text, token in tokens.items()})
        self.tokens = {token["id"]: token for token in tokens.values()}
        self.always = not all(token["special"] for token in tokens.values())

    def _find(self, text: str, allowed: bool) -> Iterator[tuple[int, int, int]]:
        is_space, done = _compile(r"\s").match, 0
        for id, start, end in super()._find(text, allowed or self.always):
            token, sides = self.tokens[id], text[start - 1 : start] + text[end : end + 1]
            in_word = token["single_word"] and any(_find(_WORD_CHARACTER, sides))
            if (allowed or not token["special"]) and not in_word:
                while token["lstrip"] and start > done and is_space(text, start - 1):
                    start -= 1
                while token["rstrip"] and is_space(text, end):
                    end += 1
                yield id, start, (done := end)


class _Charsmap(_Rewrite):
    """SentencePiece's normalization: at each place, replace the longest key of a table.

    The table is a 32-bit length, a double-array trie (darts-clone) of that length whose keys are
    UTF-8, and the NUL-ended replacements. A unit of the trie holds its byte in bits 0 to 7, "a key
    ends here" in bit 8, and above them an offset. Its child is at index XOR offset XOR byte, and
    the child for byte 0 holds the replacement's position. Hugging Face looks up whole graphemes
    instead, and so loses some combining marks.
    """

    def __init__(self, encoded: str) -> None:
        with self._damage():
            table = binascii.a2b_base64(encoded, strict_mode=True)
            [size] = struct.unpack_from("<I", table)
            units = struct.unpack_from(f"<{size // 4}I", table, 4)
            self.units, self.values, self.seen = units, table[4 + size :], _Cache(self._window)
            self.children = [i ^ (u >> 10 << (8 if u & 0x200 else 0)) for i, u in enumerate(units)]
            last = max((unit - 2**31 for unit in units if unit >= 2**31), default=0)
            _require(0 in self.values[last:], "its replacements are cut off")
            # Most of ASCII is quiet: it is not a key, and stands in keys only as their start.
            inner = {n for i, n in enumerate(self.children) if 0 != i != n and units[i] < 2**31}
            loud = {chr(u & 0xFF) for i, u in enumerate(units) if i ^ (u & 0x800000FF) in inner}
            quiet = [c for c in map(chr, range(128)) if not (c in loud or self._longest_key(c, 0))]
        other = f"[^{re.escape(''.join(quiet))}]" if quiet else r"[\s\S]"
        super().__init__(f"({other}{other}*)", "")  # `re` finds this faster than with +

    @contextmanager
    def _damage(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, IndexError, struct.error) as error:
            raise TokenizerError(f"the Precompiled table is damaged: {error}") from None

    def _longest_key(self, text: str, start: int) -> tuple[int, int] | None:
        """Return where the longest key at `start` ends, and where its replacement is."""
        node, found = self.children[0], None
        for i in range(start, len(text)):
            for byte in text[i].encode():
                unit = self.units[node ^ byte]
                if unit & 0x800000FF != byte or not byte:
                    return found
                node = self.children[node ^ byte]
            if unit & 0x100:
                found = i + 1, self.units[node] & 0x7FFFFFFF
        return found

    def _edits(self, text: str) -> Iterator[tuple[int, int, str]]:
        done = 0
        with self._damage():
            for start in range(len(text)):
                if start >= done and (found := self._longest_key(text, start)):
                    done, at = found
                    yield start, done, self.values[at : self.values.index(0, at)].decode()

    def _apply(self, text: str) -> str:
        """Look only at what is not quiet, with the character before it, and remember the result."""
        parts = re.split(self.pattern, text)
        for i in range(1, len(parts), 2):
            parts[i - 1], parts[i] = parts[i - 1][:-1], self.seen[parts[i - 1][-1:] + parts[i]]
        return "".join(parts)

    def _window(self, text: str) -> str:
        return self._splice(text, [])[0]


_BERT_HAN = (  # the ideographs that BERT pads with spaces, as Hugging Face lists them
    r"[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\x{20000}-\x{2a6df}\x{2a700}-\x{2b81f}"
    r"\x{2b920}-\x{2ceaf}\x{2f800}-\x{2fa1f}]"
)


def _pad_han(text: str) -> str:
    return text if text.isascii() else _regex(_BERT_HAN, text).sub(lambda m: f" {m[0]} ", text)


def _load_normalizer(kind: str, part: _Json) -> list[_Rewrite]:
    match kind:
        case "BertNormalizer":
            clean, han, lower, strip = _options(
                part,
                clean_text=True,
                handle_chinese_chars=True,
                lowercase=True,
                strip_accents=part.get("lowercase") is not False,
            )
            controls = _Rewrite(r"[\p{Cf}\p{Co}\ufffd[^\P{Cc}\t\n\r]]", "")
            rewrites = [controls, _Rewrite(r"[^\S ]", " ")] if clean else []
            rewrites += [_Rewrite(_BERT_HAN, _pad_han)] * han
            return rewrites + _normalizers(["strip_accents"] * strip + ["lowercase"] * lower)
        case "Strip":
            left, right = _options(part, strip_left=bool, strip_right=bool)
            sides = [r"\A\s+"] * left + [r"(?<!\s)\s++\z"] * right
            return [_Rewrite(side, "") for side in sides]
        case "Replace":
            return [_replacement(part)]
        case "Prepend":
            return [_Prepend(*_options(part, prepend=str))]
        case "Precompiled":
            return [_Charsmap(table) for table in _options(part, precompiled_charsmap="") if table]
    plain = {rewrites[0].name: rewrites for rewrites in _FORMS.values()}
    plain["Lowercase"] = _NORMALIZERS["lowercase"]
    plain["StripAccents"] = [_Rewrite(r"\p{M}", "")]
    plain["ByteLevel"] = [_TO_BYTE_LEVEL]
    plain["Nmt"] = [
        _Rewrite(r"[\x01-\x08\x0b\x0e-\x1f\x7f\u008f\u009f]", ""),
        _Rewrite(r"[\t\n\f\r\u1680\u200b-\u200f\u2028\u2029\u2581\ufeff\ufffd]", " "),
    ]
    _require(kind in plain, f"unsupported normalizer {kind!r}")
    return _options(part) or plain[kind]


def _behavior_name(behavior: str) -> str:
    return behavior.title().replace("_", "")


def _load_pre_tokenizer(kind: str, part: _Json) -> Sequence[_Stage]:
    def behavior(name: str) -> str:
        return next((known for known in _BEHAVIORS if _behavior_name(known) == name), name)

    match kind:
        case "Split":
            pattern, how, invert = _options(part, pattern=dict, behavior=str, invert=False)
            return [Split(_pattern(pattern), behavior(how), invert)]
        case "Punctuation":
            how = behavior(*_options(part, behavior="Isolated"))
            runs = Split(f"[{_PUNCTUATION}]+|[^{_PUNCTUATION}]+")  # the same, and quicker
            return [runs if how == "contiguous" else Split(f"[{_PUNCTUATION}]", how)]
        case "Digits":
            [individual] = _options(part, individual_digits=False)
            return [Split(r"\p{N}|\P{N}+" if individual else r"\p{N}+|\P{N}+")]
        case "CharDelimiterSplit":
            return [Split(_pattern({"String": _options(part, delimiter=str)[0]}), "removed")]
        case "FixedLength":
            return [Split(rf"[\s\S]{{1,{_options(part, length=5)[0]}}}")]
        case "ByteLevel":
            prefixed, _, split = _byte_level(part)
            prepend = [_Prepend(" ", unless=" ")] * prefixed
            return [*prepend, *_splits("gpt2") * split, _TO_BYTE_LEVEL]
        case "Metaspace":
            mark, scheme, split = _metaspace(part)
            prepend = [_Prepend(mark, " " + mark, first=scheme == "first")] * (scheme != "never")
            return [*prepend, _literal(" ", mark), *[_Metaspace(mark)] * split]
    plain = {"BertPreTokenizer": _RULES["bert"], "WhitespaceSplit": _RULES["whitespace"]}
    plain["Whitespace"] = rf"{_WORD_CHARACTER}+|[^{_WORD_CHARACTER}\s]+", "removed", True
    _require(kind in plain, f"unsupported pre-tokenizer {kind!r}")
    return _options(part) or [Split(*plain[kind])]


# This drops a last space. Strip would too, but in Hugging Face's code it fails on an empty text.
_TRIM_END = {"type": "Replace", "pattern": {"Regex": r" \z"}, "content": ""}


def _load_decoder(decoder: Any) -> _Decoder:
    """Turn decoders into rewrites of single pieces. Once the pieces are fused, only the ends of
    the text may be stripped."""
    if decoder is None:
        return _Decoder([], [_Prepend(" ")])
    first: list[_Rewrite] = []
    rest: list[_Rewrite] = []
    ends, fused = (" ", 0, 0), False
    for kind, part in _components(decoder, "decoders"):
        both: list[_Rewrite] = []
        if fused and kind == "Strip" and ends[1:] == (0, 0):
            ends = tuple(_options(part, content=str, start=int, stop=int))
        elif fused and part == _TRIM_END and ends[1:] == (0, 0):
            ends = " ", 0, 1
        elif kind == "Fuse":
            fused = not _options(part)
        elif fused or (_FROM_BYTE_PIECE in rest and kind not in ("Metaspace", "Replace")):
            raise TokenizerError(f"unsupported decoder {kind!r} after pieces are joined")
        elif kind == "ByteLevel":
            both, fused = [_FROM_BYTE_LEVEL], bool(_byte_level(part))
        elif kind == "ByteFallback":
            both = _options(part) or [_FROM_BYTE_PIECE]
        elif kind == "Replace":
            both = [_replacement(part)]
        elif kind == "Strip":
            char, start, stop = _options(part, content=str, start=int, stop=int)
            c = _pattern({"String": char})
            both = [_Rewrite(rf"\A{c}{{,{start}}}", ""), _Rewrite(rf"{c}{{,{stop}}}\z", "")]
        elif kind == "BPEDecoder":
            both, ends = [_literal(_options(part, suffix="</w>")[0], " ")], (" ", 0, 1)
        elif kind == "Metaspace":
            mark, scheme, _ = _metaspace(part)
            first += [_Rewrite(rf"\A{re.escape(mark)}", "")] * (scheme != "never")
            both = [_literal(mark, " ")]
        elif kind == "WordPiece":
            prefix, cleanup = _options(part, prefix="##", cleanup=True)
            p = re.escape(prefix)
            rest += [_Rewrite(rf"\A(?!{p})", p and f"{prefix} "), _Rewrite(rf"\A{p}", "")]
            tight = [" .", " ?", " !", " ,", " ' ", " n't", " 'm", " do not", " 's", " 've", " 're"]
            for old in tight if cleanup else ():
                both.append(_literal(old, " don't" if old == " do not" else old.strip()))
        else:
            raise TokenizerError(f"unsupported decoder {kind!r}")
        first += both
        rest += both
    _require(len(ends[0]) == 1, "Strip needs a content of one character")
    return _Decoder(first, rest, *ends)


def _load_template(processor: Any) -> tuple[list[Any], list[Any], bool]:
    """Return the ids before and after a single text, and whether spans are trimmed."""
    sides: list[list[Any]] = [[], []]
    trim = False
    for kind, part in _components(processor, "processors"):
        if kind == "ByteLevel":
            trim |= _byte_level(part)[1]
        elif any(sides):
            raise TokenizerError(f"unsupported post-processor {kind!r} after a template")
        elif kind in ("BertProcessing", "RobertaProcessing"):
            roberta = kind == "RobertaProcessing"
            cls, sep, trims, _ = _options(
                part, cls=list, sep=list, trim_offsets=roberta, add_prefix_space=True
            )
            _require(len(cls) == len(sep) == 2, f"{kind} needs cls and sep as [piece, id]")
            sides, trim = [cls[1:], sep[1:]], trim or trims
        elif kind == "TemplateProcessing":
            items, _, named = _options(part, single=list, pair=None, special_tokens={})
            sides = [[]]
            for item in items:
                match item:
                    case {"Sequence": {"id": "A"}}:
                        sides.append([])
                    case {"SpecialToken": {"id": str(name)}} if name in named:
                        sides[-1] += _options(named[name], ids=list, id=None, tokens=None)[0]
                    case _:
                        raise TokenizerError(f"unsupported template item {reprlib.repr(item)}")
            _require(len(sides) == 2, "the template must hold the text once")
        else:
            raise TokenizerError(f"unsupported post-processor {kind!r}")
    return sides[0], sides[1], trim


class _FileBPE(BPE):
    """BPE with the file's option `ignore_merges`: a word that is a piece stays whole."""

    _whole: Container[str] = ()

    def _merge(self, word: str, dropout: float, rng: Random | None) -> list[str]:
        if word in self._whole and not dropout:
            return [word]
        return super()._merge(word, dropout, rng)


class _FileWordPiece(WordPiece):
    """WordPiece with the file's option `max_input_chars_per_word`: a longer word is unknown."""

    def __init__(self, pieces: Iterable[str], prefix: str, longest: int, unknown: str) -> None:
        super().__init__(pieces)
        self._prefix, self._longest, self._unknown = prefix, longest, unknown

    def segment(self, word: str) -> list[str]:
        return [self._unknown] if len(word) > self._longest else super().segment(word)


def _as_they_read(score: float) -> float:
    """Hugging Face reads a number as its digits over a power of ten, and so rounds twice. The last
    bit can differ from Python's, and decides ties: T5's "-------" has one."""
    digits, _, power = repr(score).partition("e")
    whole, _, fraction = digits.partition(".")
    shift = len(fraction) - int(power or 0)
    return float(whole + fraction) / float(f"1e{shift}") if 0 < shift < 300 else score


class _FileUnigram(Unigram):
    """Unigram that adds up its scores `_as_they_read` them."""

    def _score(self, piece: str) -> float:
        return _as_they_read(self._scores[piece])

    @cached_property
    def _trie(self) -> _Trie[float]:
        return _Trie(self._scores, self._score)


def _load_bpe(part: _Json, ordinary: dict[str, int]) -> _FileBPE:
    merges: list[Any] = [
        merge.split(" ") if type(merge) is str else merge for merge in part["merges"]
    ]
    model = _FileBPE(merges, alphabet=ordinary, end_of_word=part["end_of_word_suffix"] or None)
    model._prefix = prefix = part["continuing_subword_prefix"]
    model._whole = ordinary if part["ignore_merges"] else ()
    if len(model._ranks) < len(merges):  # in a file, a repeated merge has its last rank
        model._ranks = {model._gap.join(pair): rank for rank, pair in enumerate(merges)}
    for left, right in merges:
        pieces = {left, right, left + right.removeprefix(prefix)}
        if not (pieces <= ordinary.keys() and right.startswith(prefix)):
            known = pieces <= part["vocab"].keys() and right.startswith(prefix)
            _require(known, f"the merge of {left!r} and {right!r} uses or makes an unknown piece")
            model._ranks.pop(left + model._gap + right, None)  # it would spell a reserved piece
    return model


def _load_vocab(part: _Json) -> tuple[dict[int, str], dict[str, int], int | None]:
    """Return the pieces by id, the ids by piece, and the id of the unknown token."""
    vocab = part["vocab"]
    _require(vocab, "the vocab is empty")
    if isinstance(vocab, list):
        paired = set(map(type, vocab)) == {list} and set(map(len, vocab)) == {2}
        _require(paired, "a Unigram vocab must list [piece, score] pairs")
        pieces, unknown = dict(enumerate(_checked_pieces(row[0] for row in vocab))), part["unk_id"]
        known = unknown is None or (type(unknown) is int and unknown in pieces)
        _require(known, "unk_id is not in the vocab")
        return pieces, dict(zip(pieces.values(), pieces, strict=True)), unknown
    numbered = set(map(type, vocab.values())) == {int} and min(vocab.values()) >= 0
    _require(numbered, "an id in the vocab is not an integer from 0 up")
    pieces = dict(zip(vocab.values(), _checked_pieces(vocab), strict=True))
    _require(len(pieces) == len(vocab), "two pieces in the vocab have the same id")
    _require(part["unk_token"] in vocab or not part["unk_token"], "unk_token is not in the vocab")
    return pieces, dict(vocab), vocab.get(part["unk_token"])


_MODEL_OPTIONS: dict[str, _Json] = {  # each begins with a key that tells a model without a type
    "BPE": {"merges": list, "vocab": dict, "unk_token": "", "fuse_unk": False, "dropout": None}
    | {"continuing_subword_prefix": "", "end_of_word_suffix": "", "ignore_merges": False},
    "WordPiece": {"max_input_chars_per_word": 100, "vocab": dict, "unk_token": str}
    | {"continuing_subword_prefix": "##"},
    "Unigram": {"unk_id": None, "vocab": list},
}


def _load_model(part: _Json, specials: Collection[str]) -> _Json:
    """Return the fields of a _Pipeline that the file's model settles."""
    guesses = [kind for kind, options in _MODEL_OPTIONS.items() if next(iter(options)) in part]
    kind = part.get("type", guesses[0] if guesses else "WordLevel")
    _require(kind in list(_MODEL_OPTIONS), f"unsupported model {reprlib.repr(kind)}")
    keys = _MODEL_OPTIONS[kind] | {"byte_fallback": False, "tokenize_ref": {}}
    part = dict(zip(keys, _options(part | {"type": kind}, **keys), strict=True))
    our_fallback, boundary_byte, exact_scores, rare = _options(
        part["tokenize_ref"], byte_fallback=False, boundary_byte=False, exact_scores=False, rare=[]
    )
    _require(not part.get("dropout"), "a file's dropout is not supported: pass dropout to encode")
    prefix, suffix = part.get("continuing_subword_prefix", ""), part.get("end_of_word_suffix", "")
    _require_text(prefix)
    fallback = our_fallback or (part["byte_fallback"] and kind != "WordPiece")
    unclear = fallback and (prefix or suffix) and not our_fallback
    _require(not unclear, "byte_fallback with a subword prefix or suffix is not supported")
    pieces, ordinary, unknown = _load_vocab(part)
    byte_pieces = enumerate(map(_byte_piece, range(256 * fallback)))
    byte_ids = {byte: ordinary.pop(piece) for byte, piece in byte_pieces if piece in ordinary}
    _require(not boundary_byte or 0x20 in byte_ids, "boundary_byte needs the piece <0x20>")
    reserved = {*specials, *(pieces[id] for id in [*byte_ids.values(), unknown] if id is not None)}
    for piece in reserved:
        ordinary.pop(piece, None)
    model: _Model
    if kind == "BPE":
        model = _load_bpe(part, ordinary)
        model._rare = frozenset(_checked_pieces(rare))
    elif kind == "WordPiece":
        model = _FileWordPiece(
            ordinary, prefix, part["max_input_chars_per_word"], part["unk_token"]
        )
    else:
        scores = dict(part["vocab"])
        unused = Unigram({piece: scores.pop(piece) for piece in reserved & scores.keys()})
        model = (Unigram if exact_scores else _FileUnigram)(scores)
        lowest = min(chain(model.scores.values(), unused.scores.values()))
        model._unknown_score = _as_they_read(lowest) - 10
    splittable = not rare or (isinstance(model, BPE) and model._rare <= model._parts.keys())
    _require(splittable, "a rare piece has no merge to undo")
    return {"model": model, "pieces": pieces, "ordinary": ordinary, "unknown": unknown} | {
        "byte_ids": byte_ids,
        "boundary_byte": boundary_byte,
        "fuse_unknown": part.get("fuse_unk", False),
    }


def _last_stages(pipeline: _Pipeline) -> Iterator[_Stage]:
    """Yield the stages that a file's model implies, and tell a last Metaspace what it may cut."""
    model, stages, pieces = pipeline.model, pipeline.stages, pipeline.ordinary
    if isinstance(model, Unigram) and isinstance(stages[-1], _Metaspace):
        stages[-1].endings = {piece[-2:] for piece in pieces}
    if not isinstance(model, _FileBPE) or model._prefix or model._suffix or model._whole:
        return
    # Falcon lacks some bytes and has no unknown token. Its ids are those of the text without them.
    missing = "".join(char for char in _byte_alphabet() if char not in pieces)
    if missing and _TO_BYTE_LEVEL in stages and pipeline.unknown is None and not pipeline.byte_ids:
        table = str.maketrans("", "", missing)
        yield _Rewrite(f"[{re.escape(missing)}]", partial(_leave_out, table))
    # Llama leaves a text as one word, too long to cache. A cut that no piece spans changes no id.
    if "▁" in pieces and not any(isinstance(stage, Split) for stage in stages):
        by_letters = r"▁*+(?:[\p{L}\p{M}]+|[^▁\p{L}\p{M}]+)|▁+"
        merged = [pair.replace(model._gap, "") for pair in model._ranks]
        for rule in [by_letters] * (len(pipeline.byte_ids) == 256) + ["▁+[^▁]*|[^▁]+"]:
            if all(map(_regex(rule, "".join(merged)).fullmatch, merged)):
                yield Split(rule)
                return


def _leave_out(table: Mapping[int, int | None], text: str) -> str:
    if (kept := text.translate(table)) != text:
        warnings.warn("some bytes have no id in this vocabulary, and are left out", stacklevel=1)
    return kept


def _load_added(tokens: list[_Json], pieces: dict[int, str]) -> None:
    """Give added tokens their ids, as Hugging Face does: it ignores the id that the file states,
    and takes that of the same piece, or else the next one."""
    contents = {token["content"] for token in tokens}
    ids = {piece: id for id, piece in pieces.items() if piece in contents}
    for token in tokens:
        if (text := token["content"]) not in ids:
            _require(len(pieces) not in pieces, f"the added token {text!r} would take a used id")
            ids[text], pieces[len(pieces)] = len(pieces), text
        token["id"] = ids[text]


def _load_json(data: bytes) -> _Pipeline:
    try:
        file = json.loads(data)
    except ValueError as error:
        raise TokenizerError(f"it is not whole, valid JSON: {error}") from None
    _require(isinstance(file, dict) and "model" in file, "it is not a tokenizer.json: no model")
    _require_text(json.dumps({k: v for k, v in file.items() if k != "model"}, ensure_ascii=False))
    parts = "normalizer", "pre_tokenizer", "post_processor", "decoder", "padding", "truncation"
    version, added, model, normalizer, splitter, processor, decoder, _, _ = _options(
        file, version="1.0", added_tokens=[], model=dict, **dict.fromkeys(parts)
    )
    _require(version == "1.0", f"unsupported version {version!r}")
    flags = dict.fromkeys(["normalized", "special", "single_word", "lstrip", "rstrip"], False)
    keys = {"id": int, "content": str, **flags}
    tokens = [dict(zip(keys, _options(token, **keys), strict=True)) for token in added]
    tokens = [token for token in tokens if token["content"]]
    fields = _load_model(model, [token["content"] for token in tokens if token["special"]])
    _load_added(tokens, fields["pieces"])
    normalizers = [s for c in _components(normalizer, "normalizers") for s in _load_normalizer(*c)]
    rules = [s for c in _components(splitter, "pretokenizers") for s in _load_pre_tokenizer(*c)]
    _require(len(normalizers + rules) <= _MOST_STAGES, f"it has over {_MOST_STAGES} stages")

    # A "normalized" token is looked for after normalization, and decodes as it looks then.
    reading, respelled = _load_decoder(decoder), {}
    found = dict[str, _Json](), dict[str, _Json]()
    for token in tokens:
        piece, normalized = token["content"], token["normalized"]
        text = "".join(str(part) for part, _ in _cut(normalizers * normalized, piece, []))
        found[normalized][text], respelled[piece] = token, text
        is_spelled = piece in fields["ordinary"] and fields["model"].segment(piece) == [piece]
        if _FROM_BYTE_LEVEL in reading.rest and not is_spelled:
            respelled[piece] = _spell_bytes(text)
    found[True].pop("", None)
    late = [_Added(found[True])] if found[True] else []
    stages = [_Added(found[False]), *normalizers, *late, *rules]
    before, after, trim = _load_template(processor)
    known = all(type(id) is int and id in fields["pieces"] for id in before + after)
    _require(known, "the template has an id that is not in the vocab")
    pipeline = _Pipeline(
        **fields,
        stages=stages,
        template=(before, after),
        special_ids={token["id"] for token in tokens if token["special"]},
        decoder=reading._replace(respelled=respelled),
        trim_spans=trim,
        source=data,
    )
    return pipeline._replace(stages=[*stages, *_last_stages(pipeline)])


class _RankedBPE(_FileBPE):
    """tiktoken's BPE lists pieces, not merges: two neighbours merge at the rank of their piece."""

    def __init__(self, ids: dict[str, int]) -> None:
        super().__init__([])
        self._gap, self._ranks, self._whole = "", ids, ids

    @cached_property
    def merges(self) -> tuple[_Pair, ...]:
        """Every way to make a piece from two others, by its id and then its left part's."""
        ids = self._ranks
        cuts = ((piece[:i], piece[i:]) for piece in ids for i in range(len(piece)))
        pairs = [(left, right) for left, right in cuts if left in ids and right in ids]
        return tuple(sorted(pairs, key=lambda pair: (ids[pair[0] + pair[1]], ids[pair[0]])))


_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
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
    """Read lines of a piece in base64 and its rank, which in the known files is its line number."""
    data = data.replace(b"\r\n", b"\n").rstrip() + b"\n"
    digest = hashlib.sha256(data).hexdigest()
    _require(digest in _TIKTOKEN, "of tiktoken files, only whole cl100k_base and o200k_base load")
    pattern, names = _TIKTOKEN[digest]
    raw, alphabet = map(binascii.a2b_base64, data.split()[::2]), _byte_alphabet()
    pieces = dict(enumerate(codecs.charmap_decode(piece, "strict", alphabet)[0] for piece in raw))
    ids = dict(zip(pieces.values(), pieces, strict=True))
    specials = {id: f"<|{name}|>" for id, name in names.items()}
    pipeline = Tokenizer(BPE([]), split=Split(pattern), byte_level=True)._pipeline
    return pipeline._replace(
        stages=[_Specials({name: id for id, name in specials.items()}), *pipeline.stages[1:]],
        model=_RankedBPE(ids),
        ordinary=ids,
        pieces=pieces | specials,
        special_ids=specials,
    )


@contextmanager
def _about(name: object) -> Iterator[None]:
    """Put a file's name in front of whatever goes wrong with it."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (TokenizerError, OSError) as error:
        raise TokenizerError(f"{name}: {getattr(error, 'strerror', None) or error}") from error
    except RecursionError:
        raise TokenizerError(f"{name}: it is nested too deeply") from None


def load(path: "str | os.PathLike[str] | Traversable") -> Tokenizer:
    """Read a tokenizer.json, or tiktoken's cl100k_base or o200k_base, of at most 256 MiB.

    `path` may be a file from importlib.resources. The file's padding, truncation and template for
    pairs of texts are not applied. Whatever else is not supported is an error.
    """
    file = Path(path) if isinstance(path, str | os.PathLike) else path
    _require(hasattr(file, "open"), f"load needs a path, not {type(path).__name__}")
    with _about(path):
        with file.open("rb") as stream:
            data = stream.read(_LARGEST_FILE + 1).removeprefix(codecs.BOM_UTF8)
        _require(len(data) <= _LARGEST_FILE, "it is larger than the limit of 256 MiB")
        _require(data.strip(), "it is empty")
        is_ranks = re.match(rb"[A-Za-z0-9+/=]+ \d+\s", data)
        return Tokenizer._of(_load_tiktoken(data) if is_ranks else _load_json(data))


# 11. Saving ---------------------------------------------------------------------------------------


def _describe(stage: _Rewrite | Split) -> _Json:
    pattern = {"Regex": stage.pattern}
    if isinstance(stage, Split):
        behavior, invert = _behavior_name(stage.behavior), bool(stage.invert)
        return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}
    options: dict[str, _Json] = {
        "Replace": {"pattern": pattern, "content": stage.new},
        "ByteLevel": {"add_prefix_space": False, "trim_offsets": False, "use_regex": False},
    }
    return {"type": stage.name, **options.get(stage.name, {})}


def _describe_model(tok: Tokenizer) -> _Json:
    model, pipeline = tok.model, tok._pipeline
    part: _Json = {"byte_fallback": bool(pipeline.byte_ids)}
    if isinstance(model, Unigram):
        # Reserved pieces score below any spelling of their text, or others would match that text.
        vocab = [[piece, model.scores.get(piece, model._unknown_score + 10)] for piece in tok.vocab]
        if any(score != _as_they_read(score) for score in model.scores.values()):  # hand-made
            part["tokenize_ref"] = {"exact_scores": True}
        return {"type": "Unigram", "unk_id": pipeline.unknown, **part, "vocab": vocab}
    part["unk_token"] = None if pipeline.unknown is None else _UNKNOWN
    if pipeline.byte_ids and (model._prefix or model._suffix):
        part["tokenize_ref"] = {"byte_fallback": True, "boundary_byte": pipeline.boundary_byte}
    if isinstance(model, WordPiece):
        part |= {"continuing_subword_prefix": "##", "max_input_chars_per_word": 2**31 - 1}
        return {"type": "WordPiece", **part, "vocab": tok._vocab}
    part |= {"end_of_word_suffix": model._suffix or None}
    part |= {"ignore_merges": isinstance(model, _RankedBPE)}
    return {"type": "BPE", **part, "vocab": tok._vocab, "merges": model.merges}


def _describe_tokenizer(tok: Tokenizer) -> _Json:
    def sequence(key: str, parts: list[_Json]) -> _Json | None:
        return {"type": "Sequence", key: parts} if len(parts) > 1 else parts[0] if parts else None

    pipeline = tok._pipeline
    before, after = (
        [{"SpecialToken": {"id": pipeline.pieces[id], "type_id": 0}} for id in side]
        for side in pipeline.template
    )
    single = [*before, {"Sequence": {"id": "A", "type_id": 0}}, *after]
    finder, *stages = cast(list[Any], pipeline.stages)
    specials, first_split = finder.ids, [type(stage) for stage in stages].index(Split)
    template = {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, {"Sequence": {"id": "B", "type_id": 0}}, *after],
        "special_tokens": {n: {"id": n, "ids": [id], "tokens": [n]} for n, id in specials.items()},
    }
    decoders = [*map(_describe, pipeline.decoder.rest), {"type": "Fuse"}]
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    decoders += [strip] * pipeline.decoder.leading + [_TRIM_END] * pipeline.decoder.trailing
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [{"id": id, "content": n, **flags, "special": True} for n, id in specials.items()]
    return {
        "added_tokens": added,
        "normalizer": sequence("normalizers", list(map(_describe, stages[:first_split]))),
        "pre_tokenizer": sequence("pretokenizers", list(map(_describe, stages[first_split:]))),
        "post_processor": template if before or after else None,
        "decoder": sequence("decoders", decoders),
        "model": _describe_model(tok),
    }


@contextmanager
def _draft(path: str | os.PathLike[str]) -> Iterator[tuple[Path, Path]]:
    """Make an empty file beside the target, yield both, and remove the draft if it is left."""
    with _about(path):
        target = Path(os.path.realpath(path))
        _require(target.is_file() or not target.exists(), "it is not a regular file")
        _require(os.access(target, os.W_OK) or not target.exists(), "it is read-only")
        draft = target.with_name(f".{os.urandom(8).hex()}.tmp")
        draft.touch(exist_ok=False)
        try:
            yield draft, target
        finally:
            draft.unlink(missing_ok=True)


def save(tok: Tokenizer, path: str | os.PathLike[str]) -> None:
    """Write a tokenizer.json. An existing file is replaced only once the new one is whole.

    What the format cannot express goes under the key "tokenize_ref" in its model, which other
    libraries ignore; a warning says which words they will then encode differently. A loaded file
    keeps its components as they were, but not its padding and truncation.
    """
    _require(isinstance(tok, Tokenizer), f"save needs a Tokenizer first, not {type(tok).__name__}")
    source, model = tok._pipeline.source, tok.model
    file: _Json = {"version": "1.0", "truncation": None, "padding": None}
    file = file | (json.loads(source) if source else _describe_tokenizer(tok)) | file
    kind = next(kind for kind in (BPE, WordPiece, Unigram) if isinstance(model, kind))
    file["model"]["type"] = kind.__name__
    ours = file["model"].pop("tokenize_ref", None) or {}
    ours["rare"] = sorted(model._rare) if isinstance(model, BPE) else []
    if ours.get("byte_fallback"):
        warnings.warn(
            "tokenizer.json has no byte fallback for WordPiece or with end_of_word: other "
            "libraries will give other ids for any word that needs a byte piece",
            stacklevel=2,
        )
    if ours["rare"]:
        warnings.warn(
            "other libraries ignore restrict: they will give other ids for any word in which it "
            f"splits one of the {len(ours['rare']):,} rare pieces",
            stacklevel=2,
        )
    if any(ours.values()):
        file["model"]["tokenize_ref"] = ours
    with _draft(path) as (draft, target):
        with draft.open("wb") as stream:
            stream.write(json.dumps(file, ensure_ascii=False, indent=1).encode() + b"\n")
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


# 12. Command line ---------------------------------------------------------------------------------


def _lines(name: str, encoding: str) -> Iterator[str]:
    """Yield the lines of a file, or for "-" of standard input, with CRLF as LF and no BOM."""
    with _about("standard input" if name == "-" else name):
        try:
            with open(0 if name == "-" else name, encoding=encoding, newline="\n") as stream:
                first = stream.readline().removeprefix("\ufeff")
                # A lone CR is text, which keeps parallel files aligned, unless there is no LF.
                head = [first] if "\n" in first else io.StringIO(first, newline=None)
                for line in chain(head, stream):
                    yield line[:-2] + "\n" if line.endswith("\r\n") else line
        except (UnicodeError, LookupError) as error:
            advice = f"cannot be read as {encoding}; name its encoding with --encoding ({error})"
            raise TokenizerError(advice) from None


def _visible(piece: str) -> str:
    shown = (char if char.isprintable() else ascii(char)[1:-1] for char in piece)
    return "".join(shown).replace(" ", "␣")


def _with_joiners(line: str, tokens: Sequence[Token], joiner: str) -> str:
    """Put `joiner` and a space between tokens that touch. Deleting those restores the line."""
    cuts = {b.start for a, b in pairwise(tokens) if 0 < b.start < len(line) and a.end <= b.start}
    cuts = {i for i in cuts if not (line[i - 1].isspace() or line[i].isspace())}
    # Where the line itself has the joiner before a space, a cut keeps that from being deleted.
    cuts |= {
        m.start() + max(1, len(joiner) - 1) for m in re.finditer(re.escape(joiner + " "), line)
    }
    return f"{joiner} ".join(line[i:j] for i, j in pairwise([0, *sorted(cuts), len(line)]))


def _table(rows: Sequence[Sequence[object]], left: int) -> str:
    """Lay out rows in columns, the first `left` of them flush left and the rest flush right."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    formats = [f"{'<' if i < left else '>'}{width}" for i, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, map(str, row), formats)).rstrip() for row in rows)


def _train_command(files: list[str], output: str, encoding: str, **options: Any) -> None:
    def show(text: str) -> None:
        if sys.stderr.isatty():
            print(f"\r{text:40}\r", end="", file=sys.stderr, flush=True)

    def progress(step: Step) -> None:
        if step.done % (step.total // 100 or 1) == 0:
            show(f"training: {step.done:,} of {step.total:,}")

    def balanced() -> Counter[str]:
        counting = {k: options[k] for k in ("split", "normalize", "special_tokens") if k in options}
        counts = {name: count_words(_lines(name, encoding), **counting) for name in files}
        return balance(counts, temperature)

    with _draft(output) as (_, target):  # fail now, rather than after training
        _require(str(target) not in map(os.path.realpath, files), "it is also an input file")
    temperature = options.pop("temperature", None)
    lines = (line for name in files for line in _lines(name, encoding))
    try:
        show("counting words")
        tok = train(lines if temperature is None else balanced(), progress=progress, **options)
    finally:
        show("")
    save(tok, output)


def _encode_command(model: str, file: str, encoding: str, joiner: str, **options: Any) -> None:
    tok, pieces, options["rng"] = load(model), options.pop("pieces"), Random(options.pop("seed"))
    tok.encode("", **options)  # refuse bad options even if there is no input
    _require(joiner is None or joiner.split() == [joiner], "--joiner must be one visible mark")
    for line in _lines(file, encoding):
        line = line.removesuffix("\n")
        if joiner:
            print(_with_joiners(line, tok.tokenize(line, **options), joiner))
        elif pieces:
            print(" ".join(_visible(token.piece) for token in tok.tokenize(line, **options)))
        else:
            print(" ".join(map(str, tok.encode(line, **options))))


def _decode_command(model: str, file: str, encoding: str) -> None:
    tok, is_id = load(model), re.compile("-?[0-9]{1,20}").fullmatch
    before, after = map(list, tok._pipeline.template)
    for number, line in enumerate(_lines(file, encoding), 1):
        with _about(f"{'standard input' if file == '-' else file}, line {number}"):
            words = line.split()
            for word in filterfalse(is_id, words):
                raise TokenizerError(f"{reprlib.repr(word)} is not an id")
            ids = list(map(int, words))
            inner = ids[len(before) : len(ids) - len(after)]
            text = tok.decode(inner if before + inner + after == ids else ids)
        print(text)


def _compare_command(models: list[str], files: list[str], encoding: str) -> None:
    def ratio(part: int, whole: int, style: str = ".2f") -> str:
        return format(part / whole, style) if whole else "-"

    toks, costs = list(map(load, models)), [[[0] * 5 for _ in files] for _ in models]
    for i, name in enumerate(files):  # each is read once, for it may be a pipe
        lines = (line.removesuffix("\n") for line in _lines(name, encoding))
        while batch := list(islice(lines, 1000)):
            for tok, sums in zip(toks, costs, strict=True):
                sums[i] = list(map(operator.add, sums[i], tok.measure(batch)))
    rows = ["tokenizer file tokens tokens/word bytes/token unknown fallback relative".split()]
    for model, sums in zip(models, costs, strict=True):
        for name, (tokens, words, size, unknown, fallback) in zip(files, sums, strict=True):
            row = [model, name, str(tokens), ratio(tokens, words), ratio(size, tokens)]
            row += [ratio(unknown, tokens, ".2%"), ratio(fallback, tokens, ".2%")]
            rows.append([*row, ratio(tokens, sums[0][0])])
    print(_table(rows, left=2))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def _parse(arguments: list[str]) -> argparse.Namespace:
    about = "Train and apply subword tokenizers. With no command, run a demo."
    parser = _Parser(prog="tokenize-ref", description=about, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=__version__)
    parser.set_defaults(run=_demo)
    commands = parser.add_subparsers(title="commands")

    def command(name: str, run: Callable[..., None], about: str, **more: Any) -> _Parser:
        sub = commands.add_parser(name, help=about, description=about, allow_abbrev=False, **more)
        sub.set_defaults(run=run)
        sub.add_argument("--encoding", default="utf-8", help="of the input (default: utf-8)")
        if name in ("encode", "decode"):
            sub.add_argument("model", metavar="MODEL", help="a tokenizer.json or a tiktoken file")
            sub.add_argument("file", metavar="FILE", nargs="?", default="-", help="default: stdin")
        else:
            sub.add_argument("files", metavar="FILE", nargs="+", help="text; - is standard input")
        return sub

    about = "train a tokenizer and save it"
    add = command("train", _train_command, about, argument_default=argparse.SUPPRESS).add_argument
    add("-o", "--output", metavar="MODEL", required=True, help="the tokenizer.json to write")
    add("--algorithm", choices=["bpe", "wordpiece", "unigram"], help="default: bpe")
    add("--vocab-size", metavar="N", type=int, required=True, help="the number of ids in all")
    several: _Json = {"action": "extend", "nargs": "+"}
    add("--split", metavar="RULE", **several, help=f"{', '.join(_RULES)} (default: words)")
    add("--normalize", metavar="NAME", **several, help=", ".join(_NORMALIZERS))
    add("--special-tokens", metavar="TOKEN", **several, help="these get the first ids")
    add("--template", help="such as '[CLS] $A [SEP]'")
    add("--no-byte-fallback", dest="byte_fallback", action="store_false", help="use <unk> instead")
    add("--coverage", type=float, help="the share of characters that the alphabet covers")
    add("--byte-level", action="store_true", help="BPE: start from the 256 bytes")
    add("--end-of-word", metavar="MARK", help="BPE: such as '</w>', with --split whitespace")
    add("--keep-marks", action="store_true", help="BPE: keep letters with their combining marks")
    add("--score", choices=["likelihood", "ratio"], help="WordPiece (default: likelihood)")
    add("--temperature", metavar="T", type=float, help="balance the files as languages")
    encode = command("encode", _encode_command, "print a line of ids for each line of text")
    add = encode.add_mutually_exclusive_group().add_argument
    add("--pieces", action="store_true", help="print pieces instead, with spaces as ␣")
    add("--joiner", metavar="MARK", help="print the text instead, with a mark such as @@ at cuts")
    add = encode.add_argument
    add("--no-template", dest="add_special_tokens", action="store_false", help="the text alone")
    add("--allow-special", action="store_true", help="let the text spell special tokens")
    add("--dropout", metavar="P", type=float, default=0.0, help="BPE: the chance to drop a merge")
    add("--alpha", type=float, help="Unigram: sample, the more evenly the lower this is")
    add("--seed", type=int, help="makes --dropout and --alpha repeatable")
    command("decode", _decode_command, "print the text of each line of ids, less the template")
    add = command("compare", _compare_command, "tabulate what each file costs").add_argument
    add("-m", "--model", dest="models", metavar="MODEL", action="append", required=True)
    if arguments and arguments[0] in commands.choices:  # flags may stand between MODEL and FILE
        return commands.choices[arguments[0]].parse_intermixed_args(arguments[1:])
    return parser.parse_args(arguments)


def _main() -> int:
    def complain(message: object, *_: object) -> None:
        print("tokenize-ref:", *str(message).splitlines(), file=sys.stderr)

    reconfigure = getattr(sys.stdout, "reconfigure", dict)  # an IDE's console may not have it
    reconfigure(errors="backslashreplace")  # the demo and the help are for any console
    options = vars(_parse(sys.argv[1:]))
    if options["run"] is not _demo:
        reconfigure(encoding="utf-8", errors="backslashreplace")
    warnings.showwarning = complain  # type: ignore[assignment]
    try:
        options.pop("run")(**options)
        print(end="", flush=True)
    except TokenizerError as error:
        complain(error)
        return 1
    except OSError as error:  # standard output has failed; keep Python from flushing it again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 0
        complain(f"standard output: {error.strerror}")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


# 13. Demo -----------------------------------------------------------------------------------------


def _spelling(tok: Tokenizer, text: str, **options: Any) -> str:
    return " ".join(_visible(token.piece) for token in tok.tokenize(text, **options))


def _demo() -> None:
    sentence = 'Don\'t pay $3,500, "she" said.'
    print(f"1. Pre-tokenization cuts text into words (␣ is a space): {sentence}\n")
    rules = {rule: pre_tokenize(sentence, rule) for rule in ("whitespace", "treebank", "words")}
    print(_table([(r, " ".join(_visible(w[0]) for w in words)) for r, words in rules.items()], 2))

    toy, steps = {"low": 5, "lower": 2, "newest": 6, "widest": 3}, list[Step]()
    plain = partial(train, toy, split="whitespace", byte_fallback=False)
    bpe = plain(vocab_size=24, end_of_word="</w>", progress=steps.append)
    print("\n2. BPE merges the most frequent pair, and on a tie the smallest. The corpus:", end=" ")
    print(", ".join(f"{word} x{count}" for word, count in toy.items()), end="\n\n")
    tally = _Tally(toy, bpe.vocab, suffix="</w>")
    rows: list[Sequence[object]] = [("", "merge", "count", "tied with")]
    for done, _, pair, count in steps:
        tied = sorted(" ".join(p) for p, n in tally.pair_counts.items() if n == count and p != pair)
        rows.append((done, " ".join(pair or ()), count, ", ".join(tied)))
        tally.merge(*pair or ())
    print(_table(rows, 4))

    print("\n3. Trained on that corpus, each spells words in its own way. <unk> loses text.\n")
    toks = {
        "BPE": bpe,
        "BPE, byte fallback": Tokenizer(bpe.model, split="whitespace"),
        "WordPiece, textbook ratio": plain("wordpiece", vocab_size=20, score="ratio"),
        "Unigram": plain("unigram", vocab_size=15),
        "plain bytes": train(toy, vocab_size=256, byte_level=True),
    }
    rows = [("word", "tokenizer", "pieces", "count", "decoded")]
    for word in "newest", "lowest", "wider", "café":
        for i, (name, tok) in enumerate(toks.items()):
            ids = tok.encode(word)
            rows.append(("" if i else word, name, _spelling(tok, word), len(ids), tok.decode(ids)))
    print(_table(rows, 5))

    print(
        f"\n4. BPE spells newest as {_spelling(bpe, 'newest')}. With dropout 0.2, 100 draws give:\n"
    )
    rng = Random(0)
    draws = Counter(_spelling(bpe, "newest", dropout=0.2, rng=rng) for _ in range(100))
    print(_table(draws.most_common(), 1))

    _demo_training()


def _demo_training() -> None:
    """Train on corpus.txt, or on the module itself if that is missing or is no demo's corpus."""
    path = Path(__file__).with_name("corpus.txt")
    if not (path.is_file() and 15_000 < path.stat().st_size < 100_000):
        path = Path(__file__)
    lines = path.read_text("utf-8-sig", "replace").splitlines(keepends=True)
    held_out, training = lines[::10], [line for i, line in enumerate(lines) if i % 10]
    size = 800 + 2 * len(set("".join(training)))  # WordPiece's alphabet has two forms of each
    print(f"\n5. Each learns {size:,} ids from {path.name}, with every tenth line held out.\n")
    rows: list[Sequence[object]] = [("algorithm", "held-out tokens", "tokens/word", "byte pieces")]
    for algorithm in "bpe", "wordpiece", "unigram":
        steps: list[Step] = []
        cost = train(training, algorithm, vocab_size=size, progress=steps.append).measure(held_out)
        rows.append((algorithm, cost.tokens, f"{cost.fertility:.2f}", cost.fallback))
    print(_table(rows, 1))
    print("\nUnigram's log-likelihood by round. EM raises it, and pruning a quarter lowers it:")
    print("  ".join(f"{step.score:,.0f}" for step in steps))


if __name__ == "__main__":
    sys.exit(_main())
