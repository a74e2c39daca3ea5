"""Hold tokenize_ref against its releases and the libraries that are pinned in .ci/run.

    python .ci/peers.py [all | NAME...]

With no argument it runs the USUAL checks, and with `all` the OTHERS too. Any mismatch is a failure.
The vocabularies in HUB are downloaded from Hugging Face, and the releases are read from git
history. Other text and vocabularies are not downloaded. They come from ../shared/data, or from the
folder in TOKENIZE_REF_DATA. What needs a file that is missing there is left out and named. These
are the files, and their sources. A name with a slash is a GitHub repository.

    vocab/
      cl100k_base.tiktoken, o200k_base.tiktoken   OpenAI's, in zurawiki/tiktoken-rs
      falcon.json, phi3.json                      test data of microsoft/onnxruntime-extensions
      kimi_pre_tokenizer.json                     the pre_tokenizer of Kimi K2's tokenizer.json, and
      trinity_pre_tokenizer.json                  of Trinity Large's, in 1cyberlangke1/tokkit
    text/
      english.txt                                 17 books from Project Gutenberg, through GITenberg
      english_heldout.txt                         three by other authors, from the same source
      chinese.txt                                 Journey to the West, Project Gutenberg 23962
      japanese.txt                                I Am a Cat: Aozora Bunko, in google/sentencepiece
    udhr/
      eng.txt, kan.txt and 48 more                the United Nations' translations of the Universal
                                                  Declaration of Human Rights, in eric-muller/udhr
    expected/
      ggml-vocab-NAME.gguf.inp and .out           llama.cpp's tests, in ikawrakow/ik_llama.cpp, for
                                                  gpt-2, bert-bge, llama-spm and falcon
      corpus.en, bpe.ref, corpus.bpe.ref.en       the tests of rsennrich/subword-nmt
"""

import argparse
import base64
import gc
import importlib.metadata
import inspect
import io
import json
import multiprocessing
import os
import pickle
import random
import re
import shutil
import statistics
import string
import subprocess
import sys
import tempfile
import time
import unicodedata
import warnings
import zipfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, suppress
from functools import cache, partial
from itertools import islice, product
from pathlib import Path
from unittest import mock

import sentencepiece
import tiktoken
import tiktoken.load
import tokenizers as hf
from huggingface_hub import hf_hub_download
from nltk.tokenize import TreebankWordTokenizer
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from subword_nmt import apply_bpe
from tiktoken_ext import openai_public

import tokenize_ref as tr
from test_tokenize_ref import DEMO_AND_TESTS, README, examples_in, recipe

os.environ.update(RAYON_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false", TIKTOKEN_CACHE_DIR="")
ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("TOKENIZE_REF_DATA", ROOT.parent / "shared" / "data"))
CORPUS = (ROOT / "corpus.txt").read_text(encoding="utf-8")
SCRATCH = tempfile.TemporaryDirectory()
sys.path.append(SCRATCH.name)
ALGORITHMS = "bpe", "wordpiece", "unigram"
HUB = {
    "gpt2": "openai-community/gpt2",
    "roberta": "FacebookAI/roberta-base",
    "bert-cased": "google-bert/bert-base-cased",
    "bert-uncased": "google-bert/bert-base-uncased",
    "t5": "google-t5/t5-small",
    "xlm-r": "FacebookAI/xlm-roberta-base",
    "whisper": "openai/whisper-tiny",
}
RANK_FILES = "cl100k_base", "o200k_base"
RELEASES = {"1.0.0": "16a90ae", "1.1.0": "dc616ac", "1.2.0": "7d2a8b1", "1.3.0": "d828199"}
RELEASES |= {"1.4.0": "67de29a", "2.0.0": "bb535cf", "2.1.0": "4dd8858", "2.2.0": "17a05a3"}
RELEASES |= {"2.3.0": "9a132a0", "2.4.0": "082521e", "2.5.0": "36a079d", "2.6.0": "d29be07"}
LAST_RELEASE = [*RELEASES][-1]  # calls are compared with this one, and saved files with all
warnings.filterwarnings("ignore", "other libraries ignore|some .* no id|the vocabulary has")
warnings.filterwarnings("ignore", "tokenizer.json has no byte fallback")

# Texts, vocabularies and peers --------------------------------------------------------------------


class NoData(Exception):
    """Its message is the name of the file that is missing."""


def data(name):
    if not (DATA / name).is_file():
        raise NoData(name)
    return DATA / name


def data_files(pattern):
    if files := sorted(DATA.glob(pattern)):
        return files
    raise NoData(pattern)


@cache
def read(name):
    return data(name).read_bytes().decode()


def lines(name):
    return io.StringIO(read(name), newline="\n").readlines()


def documents(text, size=4000):
    return [text[i : i + size] for i in range(0, len(text), size)]


def source_code():
    return "".join(map(inspect.getsource, [argparse, inspect, pickle, statistics, subprocess]))


def random_texts(count, extra=(), seed=0):
    rng = random.Random(seed)
    kinds = [
        " " * 12 + "\t\n\r\v\f\x1c\x85\xa0\u1680\u2003\u2028\u202f\u3000",
        [*map(chr, range(0x300, 0x370)), *"\u093f\u094d\u0cbe\u0e31\u0e33\u3099\uff9e\u20e3"],
        "0123456789" * 3 + "²½٣५Ⅷ①",
        [*"😀👍🏽❤\ufe0f\u200d\u200c🇮🇳𝐀𠀀", "👨\u200d👩\u200d👧"],
        [*map(chr, range(0x20)), *"\x7f\x80\x9f\xad\u200b\u2060\ufeff\ufffd\ue000"],
        "abcdeIstST" * 4 + "üéİıſßΣςǅﬁ中文カｶ한\u1112\u1161\u11abकಭжع",
        [*".,!?'\"-_$+<>@^`|~/’“。▁Ġ", "'s", "'LL", "n't", " the", "Hello", " do not", *extra],
    ]
    return [
        "".join(rng.choice(rng.choice(kinds)) for _ in range(rng.randrange(24)))
        for _ in range(count)
    ]


@cache
def texts():
    prose = CORPUS.splitlines(keepends=True)
    with suppress(NoData):
        prose += [line for path in data_files("udhr/*.txt") for line in lines(path)]
    with suppress(NoData):
        prose += documents(read("text/english_heldout.txt"))[:60]
    for name in "text/chinese.txt", "text/japanese.txt":
        with suppress(NoData):
            prose += lines(name)[:30]
    prose += [char * n for char in "-.=_0a" for n in range(1, 30)]  # where Unigram has ties
    prose += ["<b> </b> <i>  </i>"]  # where Gemma has a piece across a space
    return prose + documents(source_code())[:40] + random_texts(4000)


def like_gemma():
    """Phi-3's file with Gemma 3's oddities: a Split that never cuts, a piece with ▁ inside, and
    a merge of another script's digits."""
    file = json.loads(read("vocab/phi3.json"))
    file["normalizer"] = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    split = {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious"}
    file["pre_tokenizer"] = split | {"invert": False}
    vocab = file["model"]["vocab"]
    vocab |= {token["content"]: token["id"] for token in file["added_tokens"]}
    for piece in ">▁</", "೧", "೦", "೧೦":
        vocab[piece] = len(vocab)
    file["model"]["merges"] += ["> ▁</", "೧ ೦"]
    return file


def with_metaspace_first():
    """Phi-3's file in the shape of Mistral's."""
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    return json.loads(read("vocab/phi3.json")) | {"normalizer": None, "pre_tokenizer": metaspace}


def with_added_words():
    """GPT-2's file with 20,000 added words of 10 letters, some of which real text has."""
    rng = random.Random(0)
    words = sorted(set(re.findall(r"\b[a-z]{10}\b", read("text/english_heldout.txt"))))
    while len(words) < 20_000:
        words.append("".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=10)))
    peer = hf.Tokenizer.from_file(path_of("gpt2"))
    peer.add_tokens(words)
    return json.loads(peer.to_str())


def with_prefix_space():
    file = json.loads(Path(path_of("roberta")).read_bytes())
    file["pre_tokenizer"]["add_prefix_space"] = True
    return file


def with_pre_tokenizer(name):
    """GPT-2's file with another model's pre-tokenizer, which fits any byte-level vocabulary."""
    pre_tokenizer = json.loads(read(f"vocab/{name}_pre_tokenizer.json"))
    return json.loads(Path(path_of("gpt2")).read_bytes()) | {"pre_tokenizer": pre_tokenizer}


MADE = {"gemma": like_gemma, "metaspace-first": with_metaspace_first, "added": with_added_words}
MADE["prefix-space"] = with_prefix_space
MADE |= {name: partial(with_pre_tokenizer, name) for name in ("kimi", "trinity")}


@cache
def path_of(name):
    if name in MADE:
        path = Path(SCRATCH.name, f"{name}.json")
        path.write_text(json.dumps(MADE[name]()))
        return str(path)
    if name in HUB:
        return hf_hub_download(HUB[name], "tokenizer.json")
    return str(data(f"vocab/{name}.tiktoken" if name in RANK_FILES else f"vocab/{name}.json"))


@cache
def release(version=LAST_RELEASE):
    commit = RELEASES[version]
    source = subprocess.check_output(["git", "show", f"{commit}:tokenize_ref.py"], cwd=ROOT)
    Path(SCRATCH.name, f"release_{commit}.py").write_bytes(source)
    importlib.invalidate_caches()
    return importlib.import_module(f"release_{commit}")


@cache
def python_with(*requirements):
    """Return the interpreter of a new environment, for a peer that cannot share ours."""
    python = Path(tempfile.mkdtemp(dir=SCRATCH.name), "bin", "python")
    subprocess.run([sys.executable, "-m", "venv", python.parent.parent], check=True)
    subprocess.run([python, "-m", "pip", "install", *requirements], check=True, capture_output=True)
    return python


tokenizers_1 = partial(python_with, "--no-deps", "tokenizers==1.0.1")


@cache
def maxtext_wheel():
    download = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary", ":all:"]
    download += ["--python-version", "3.12", "--dest", SCRATCH.name, "maxtext==0.2.7"]
    subprocess.run(download, check=True, capture_output=True)
    [wheel] = Path(SCRATCH.name).glob("maxtext-*.whl")
    return wheel


@cache
def gemma_model(name="tokenizer_gemma4.model"):
    """Return the path of one of Gemma's own files, which Google ships in its wheel of MaxText."""
    with zipfile.ZipFile(maxtext_wheel()) as archive:
        return archive.extract(f"maxtext/assets/tokenizers/{name}", SCRATCH.name)


def load_tiktoken(name):
    def local(*_, **__):
        return tiktoken.load.load_tiktoken_bpe(path_of(name))

    with mock.patch.object(openai_public, "load_tiktoken_bpe", local):
        return tiktoken.Encoding(**getattr(openai_public, name)())


def saved(tok, module=tr):
    path = Path(SCRATCH.name, "saved.json")
    module.save(tok, path)
    return str(path)


def forms_of(tok):
    """Return a tokenizer as it is loaded, saved, pickled, and extended by what no text has."""
    larger = tok.extend(special_tokens=["<new>"])
    if isinstance(tok.model, tr.BPE):
        larger = larger.extend("\U0010fffc\U0010fffd", new_pieces=3)
    forms = {"loaded": tok, "saved": tr.load(saved(tok))}
    return forms | {"pickled": pickle.loads(pickle.dumps(tok)), "extended": tr.load(saved(larger))}


def pieces(tok, text):
    return [token.piece for token in tok.tokenize(text, add_special_tokens=False)]


def train_hf(algorithm, corpus, vocab_size=8000, letters=""):
    model, trainer, options = {
        "bpe": (hf.models.BPE(unk_token="<unk>"), hf.trainers.BpeTrainer, {}),
        "wordpiece": (hf.models.WordPiece(unk_token="<unk>"), hf.trainers.WordPieceTrainer, {}),
        "unigram": (hf.models.Unigram(), hf.trainers.UnigramTrainer, {"unk_token": "<unk>"}),
    }[algorithm]
    peer = hf.Tokenizer(model)
    peer.pre_tokenizer = hf.pre_tokenizers.Split(hf.Regex(tr._WORDS), "isolated")
    options |= {"vocab_size": vocab_size, "special_tokens": ["<unk>", *letters]}
    peer.train_from_iterator(corpus, trainer(show_progress=False, **options))
    return peer


# Comparisons. Each yields (title, cases), and a case is (input, ours, theirs). --------------------


def against_hf(tok, peer, inputs, allow_special=False):
    peer.encode_special_tokens = not allow_special
    for text in inputs:
        for template in True, False:
            ids = tok.encode(text, add_special_tokens=template, allow_special=allow_special)
            theirs = peer.encode(text, add_special_tokens=template).ids
            ours = ids, tok.decode(ids, skip_special_tokens=template)
            yield text, ours, (theirs, peer.decode(theirs, skip_special_tokens=template))


def table_readers(peer):
    """Return SentencePiece's and Hugging Face's normalizer for a Precompiled table, if any."""
    found = re.search('"precompiled_charsmap": ?"(.*?)"', peer.to_str())
    if not found:
        return None, None
    table = base64.b64decode(found[1])
    spec = NO_SPACE_RULES | {"precompiled_charsmap": table, "escape_whitespaces": False}
    model = ModelProto(normalizer_spec=spec).SerializeToString()
    makers = sentencepiece.SentencePieceNormalizer(model_proto=model).normalize
    return makers, hf.normalizers.Precompiled(table).normalize_str


def normalized_alike(path, inputs):
    """Leave out the texts for which Hugging Face reads a Precompiled table unlike its makers."""
    peer = hf.Tokenizer.from_file(path)
    makers, theirs = table_readers(peer)
    if not makers:
        return inputs
    added = "|".join(re.escape(token.content) for token in peer.get_added_tokens_decoder().values())
    return [t for t in inputs if all(makers(s) == theirs(s) for s in [t, *re.split(added, t)])]


def published():
    for name in [*HUB, "falcon", "phi3", "gemma", "metaspace-first", "added"]:
        tok, peer = tr.load(path_of(name)), hf.Tokenizer.from_file(path_of(name))
        added = [token.content for token in peer.get_added_tokens_decoder().values()]
        inputs, special = texts(), random_texts(1000, added[:3] + added[-3:], seed=1)
        if normalize := table_readers(peer)[0]:
            inputs, special = (normalized_alike(path_of(name), each) for each in (inputs, special))
            bare = hf.Tokenizer.from_file(path_of(name))
            bare.normalizer = None
            others = set(texts()).difference(inputs)
            cases = ((t, tok.encode(t), bare.encode(normalize(t)).ids) for t in others)
            yield f"{name}: where SentencePiece normalizes otherwise", cases
        yield f"{name}: ids and text", against_hf(tok, peer, inputs)
        yield f"{name}: special tokens", against_hf(tok, peer, special, allow_special=True)
        if name == "roberta":
            inputs = inputs + [f"a{space}<mask>{space}b" for space in " \n\t\xa0"]
        if name in ("gpt2", "roberta", "bert-cased", "bert-uncased"):
            peer.encode_special_tokens = False
            yield f"{name}: spans", spans(tok, peer, inputs)
        yield from in_saved_form(name, tok, inputs[::20])


def in_saved_form(name, tok, inputs):
    path = saved(tok)
    yield f"{name}: saved, in tokenizers", against_hf(tok, hf.Tokenizer.from_file(path), inputs)
    again = tr.load(path)
    yield f"{name}: saved, loaded", ((t, again.tokenize(t), tok.tokenize(t)) for t in inputs)


def spans(tok, peer, inputs):
    clean = hf.normalizers.BertNormalizer(strip_accents=False, lowercase=False).normalize_str
    nfd = partial(unicodedata.normalize, "NFD")
    for text in inputs:
        # Spans are not promised where uncased BERT's NFD reorders marks.
        reordered = nfd(clean(text)) != "".join(map(nfd, clean(text)))
        if not (reordered and peer.normalizer and peer.normalizer.lowercase):
            ours = [(t.id, (t.start, t.end)) for t in tok.tokenize(text, allow_special=True)]
            theirs = peer.encode(text)
            yield text, ours, list(zip(theirs.ids, theirs.offsets, strict=True))


def with_specials(peer, tokens):
    peer.add_special_tokens(list(tokens))
    peer.save(path := str(Path(SCRATCH.name, "specials.json")))
    return path


def files_with_letters():
    """Yield a name, a file and its special tokens of one character."""
    for name, letters in ("gpt2", "![]§"), ("bert-uncased", "$#"), ("t5", "0123456789"):
        yield name, with_specials(hf.Tokenizer.from_file(path_of(name)), letters), letters
    for algorithm in ALGORITHMS:
        tok = tr.train([CORPUS, "0123456789"], algorithm, vocab_size=1000, byte_fallback=False)
        yield algorithm, with_specials(hf.Tokenizer.from_file(saved(tok)), "e.12"), "e.12"


def special_letters():
    """A special token of one character is an ordinary piece too, whatever is done with the file."""
    for name, path, letters in files_with_letters():
        tok, peer, old = tr.load(path), hf.Tokenizer.from_file(path), release().load(path)
        inputs = texts()[::20] + random_texts(300, [*letters, "大", "!!", "a[0]"] * 3, seed=9)
        inputs = normalized_alike(path, [text for text in inputs if "##" not in text])
        forms = forms_of(tok) | {f"saved by {LAST_RELEASE}": tr.load(saved(old, release()))}
        for form, each in forms.items():
            cases = [*against_hf(each, peer, inputs), *against_hf(each, peer, inputs, True)]
            yield f"{name} with {letters} special: {form}", cases
        cases = ((text, tok.encode(text), old.encode(text)) for text in inputs)
        yield f"{name} with {letters} special: as in {LAST_RELEASE}", cases


def known_letters():
    rows = [
        ("gpt2", "!", "Hi! Yes!!", [17250, 0, 3363, 3228]),
        ("gpt2", "§", "大", [32014]),
        ("bert-uncased", "$#", "pay $5 #1", [3477, 1002, 1019, 1001, 1015]),
    ]
    cases = []
    for name, letters, text, ids in rows:
        tok = tr.load(with_specials(hf.Tokenizer.from_file(path_of(name)), letters))
        cases.append((text, tok.encode(text, add_special_tokens=False), ids))
    for algorithm in "bpe", "unigram":
        peer = train_hf(algorithm, [CORPUS], 1000, "0123456789")
        tok = tr.load(with_specials(peer, []))
        peer.encode_special_tokens = True
        ours = tok.encode("a 12"), "".join(pieces(tok, "a 12"))
        cases.append((algorithm, ours, (peer.encode("a 12").ids, "a 12")))
    yield "special tokens of one character: known answers", cases


def trained_by_hf(model, trainer, pre_tokenizer=None, corpus=CORPUS, **options):
    """Return the content of a small file that `tokenizers` trains."""
    peer = hf.Tokenizer(model)
    peer.pre_tokenizer = pre_tokenizer
    options = {"vocab_size": 900, "special_tokens": ["[SEP]"], "show_progress": False} | options
    peer.train_from_iterator(corpus.splitlines(), trainer(**options))
    return json.loads(peer.to_str())


def bpes_without_unknown():
    """Yield BPEs whose unk_token is null, and others whose unk_token is not in their vocab."""
    pre = hf.pre_tokenizers
    rules = [None, pre.Whitespace(), pre.BertPreTokenizer(), pre.Metaspace(), pre.ByteLevel()]
    rules += [pre.Metaspace(split=False), pre.Sequence([pre.ByteLevel(), pre.Metaspace()])]
    for rule, prefix, suffix, whole in product(rules, ["", "##"], ["", "</w>"], [False, True]):
        affixes = {"continuing_subword_prefix": prefix, "end_of_word_suffix": suffix}
        for unknown in {}, {"unk_token": "[UNK]"}:
            model = hf.models.BPE(ignore_merges=whole, **affixes, **unknown)
            yield trained_by_hf(model, hf.trainers.BpeTrainer, rule, **affixes)


def bpe_of_many_characters():
    han = "".join(map(chr, range(0x4E00, 0x9000, 2)))
    corpus = CORPUS + "\n".join(documents(han, 20) + ["一丂"] * 500)
    yield trained_by_hf(hf.models.BPE(), hf.trainers.BpeTrainer, corpus=corpus, vocab_size=9000)


def unigrams_without_unknown():
    usual = hf.SentencePieceUnigramTokenizer()
    usual.train_from_iterator(CORPUS.splitlines(), 900, show_progress=False)
    yield json.loads(usual.to_str())
    for rule in hf.pre_tokenizers.Whitespace(), hf.pre_tokenizers.ByteLevel():
        yield trained_by_hf(hf.models.Unigram(), hf.trainers.UnigramTrainer, rule)


def with_special_affixed_characters():
    words = hf.pre_tokenizers.Whitespace()
    model = hf.models.WordPiece(unk_token="[UNK]")
    specials = ["[UNK]", "[SEP]", *(f"##{char}" for char in string.ascii_lowercase)]
    yield trained_by_hf(model, hf.trainers.WordPieceTrainer, words, special_tokens=specials)
    for prefix, suffix in ("", "</w>"), ("##", ""), ("##", "</w>"):
        affixes = {"continuing_subword_prefix": prefix, "end_of_word_suffix": suffix}
        specials = ["[UNK]", "[SEP]", *(prefix + char + suffix for char in string.ascii_lowercase)]
        model = hf.models.BPE(unk_token="[UNK]", **affixes)
        trainer = partial(hf.trainers.BpeTrainer, **affixes)
        yield trained_by_hf(model, trainer, words, special_tokens=specials)


def wordpieces_with_headings():
    options = {"corpus": CORPUS + "\n# A\n## B\n### C #1" * 9, "special_tokens": ["[UNK]", "[SEP]"]}
    for rule in hf.pre_tokenizers.Whitespace(), hf.pre_tokenizers.WhitespaceSplit():
        model = hf.models.WordPiece(unk_token="[UNK]")
        file = trained_by_hf(model, hf.trainers.WordPieceTrainer, rule, **options)
        yield file
        yield file | {"decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True}}


def split_at_the_empty_string():
    for behavior in tr._BEHAVIORS:
        rule = hf.pre_tokenizers.Split("", behavior)
        yield trained_by_hf(hf.models.BPE(), hf.trainers.BpeTrainer, rule)


def with_a_decoder_of_type_bpe():
    words, suffix = hf.pre_tokenizers.Whitespace(), {"end_of_word_suffix": "</w>"}
    file = trained_by_hf(hf.models.BPE(**suffix), hf.trainers.BpeTrainer, words, **suffix)
    yield file | {"decoder": {"type": "BPE", "suffix": "</w>"}}


def with_new_characters(count):
    """Return stretches of the corpus, most of them with something put in that it lacks."""
    rng, found = random.Random(13), []
    extras = [*"€ñ龘丁😀\4", "€€", "一丁丂", " ## ", " ### ", " ##s", "#", "b</w>"]
    for _ in range(count):
        start = rng.randrange(len(CORPUS))
        characters = list(CORPUS[start : start + rng.choice([3, 8, 40])])
        for extra in rng.sample(extras, rng.randrange(3)):
            characters.insert(rng.randrange(len(characters) + 1), extra)
        found.append("".join(characters))
    return found


def or_refused(encode, text, error, cause):
    try:
        return encode(text)
    except error as raised:
        return "refused" if re.search(cause, str(raised)) else str(raised)


def ids_or_refusals(tok, peer, inputs):
    """Compare `encode` and `tokenize`, with and without special tokens. Where the peer raises an
    error for a character, we must."""

    def encode(text):
        ids = tok.encode(text, allow_special=allowed)
        return ids, tok.decode(ids)

    def tokenize(text):
        ids = [token.id for token in tok.tokenize(text, allow_special=allowed)]
        return ids, tok.decode(ids)

    def theirs(text):
        ids = peer.encode(text).ids
        return ids, peer.decode(ids, skip_special_tokens=False) if ids else ""  # it can panic

    for allowed in False, True:
        peer.encode_special_tokens = not allowed
        for text in inputs + [f"{text}[SEP]{text}" for text in inputs[:20] if allowed]:
            ours = [or_refused(f, text, tr.TokenizerError, "no piece") for f in (encode, tokenize)]
            yield (text, allowed), ours, [or_refused(theirs, text, Exception, "Unk |unk_id")] * 2


def own_file_cases(file, inputs):
    path = Path(SCRATCH.name, "own.json")
    path.write_text(json.dumps(file))
    tok, peer = tr.load(path), hf.Tokenizer.from_file(str(path))
    yield "special_tokens", tok.special_tokens, special_tokens_of(peer)
    yield from ids_or_refusals(tok, peer, inputs)
    for name, form in forms_of(tok).items():
        reader = hf.Tokenizer.from_file(saved(form)) if name == "extended" else peer
        yield from ids_or_refusals(form, reader, inputs[:30])
    if old := made_by(release(), path):
        copy = tr.load(saved(old, release()))
        yield "a copy has each piece's id", dict(copy.vocab), dict(old.vocab)
        yield from ids_or_refusals(copy, peer, inputs[:30])


def special_tokens_of(peer):
    return {t.content: id for id, t in peer.get_added_tokens_decoder().items() if t.special}


def own_files():
    """Files that people train themselves, mostly with the defaults of `tokenizers`. Its trainers'
    results differ from run to run, so a mismatch may not come again."""
    kinds = [bpes_without_unknown, bpe_of_many_characters, unigrams_without_unknown]
    kinds += [with_special_affixed_characters, wordpieces_with_headings]
    kinds += [split_at_the_empty_string, with_a_decoder_of_type_bpe]
    inputs = with_new_characters(300)
    for kind in kinds:
        cases = []
        for number, file in enumerate(kind()):
            cases += [((number, text), *both) for text, *both in own_file_cases(file, inputs)]
        refused = sum(theirs == ["refused"] * 2 for _, _, theirs in cases)
        yield f"own files: {kind.__name__.replace('_', ' ')} ({refused:,} refused)", cases


def word_cases(name, inputs):
    """Compare the words, since GPT-2's merges would hide most cuts between Han characters."""
    stages = tr.load(path_of(name))._pipeline.stages
    cut = hf.Tokenizer.from_file(path_of(name)).pre_tokenizer.pre_tokenize_str
    for text in inputs:
        ours = [chunk.text for chunk in tr._run(stages, tr._as_chunk(text))]
        yield text, ours, [word for word, _ in cut(text)]


def kimi_and_trinity():
    sizes = [*range(12), 509, 510, 511, 512, 1020, 1021, 1531]
    numbers = [f"a{(digits * size)[:size]}\n1234" for digits in ("1234", "٣५") for size in sizes]
    inputs = texts()[::4] + numbers + random_texts(500, [*"々〆ー〇⺀", "漢字A", "1234"], seed=10)
    for name in "kimi", "trinity":
        tok, peer = tr.load(path_of(name)), hf.Tokenizer.from_file(path_of(name))
        yield f"{name}: words", word_cases(name, inputs)
        yield f"{name}: ids and text", against_hf(tok, peer, inputs)
        few = inputs[::20] + numbers
        yield f"{name}: once saved", once_saved(tok, few)
        converted, results = in_tokenizers_1(path_of(name), few)
        yield f"{name}: as version 2.0", against_tokenizers_1(tr.load(converted), few, results)


def rank_files():
    for name in RANK_FILES:
        tok, peer = tr.load(path_of(name)), load_tiktoken(name)
        special = random_texts(1000, sorted(peer.special_tokens_set), seed=1)
        encoded = [(text, tok.encode(text)) for text in texts() + special]
        yield f"{name}: ids", ((text, ids, peer.encode_ordinary(text)) for text, ids in encoded)
        cases = ((t, tok.decode(ids[1:]), peer.decode(ids[1:])) for t, ids in encoded)
        yield f"{name}: text", cases
        allowed = partial(peer.encode, allowed_special="all")
        cases = ((t, tok.encode(t, allow_special=True), allowed(t)) for t in special)
        yield f"{name}: special tokens", cases
        yield from in_saved_form(name, tok, texts()[::5])


def trained():
    plain = {"byte_fallback": False}
    bert = {"special_tokens": ["[CLS]", "[SEP]"], "template": "[CLS] $A [SEP]", "split": "bert"}
    settings = [
        ("bpe", {}),
        ("bpe", {"byte_level": True, "split": "gpt4", "normalize": "nfc"}),
        ("bpe", {"keep_marks": True, "split": ["words", "digits", "han"]}),
        ("bpe", {"end_of_word": "</w>", "split": "treebank", **plain}),
        ("bpe", {"split": "none", "coverage": 0.99, "normalize": "nfkd"}),
        ("wordpiece", plain),
        ("wordpiece", {"unknown_token": "[UNK]", "split": ["words", "script"], **plain}),
        ("wordpiece", {"normalize": ["lowercase", "strip_accents"], **bert, **plain}),
        ("unigram", {}),
        ("unigram", {"split": "whitespace", "normalize": "nfkc", **plain}),
        ("unigram", {"split": tr.Split(r"\s", "merged_with_next")}),
    ]
    inputs = texts()[::5] + random_texts(500, ["<0x41>", "<unk>", "</w>", "a##b"], seed=2)
    for algorithm, options in settings:
        tok = tr.train(CORPUS, algorithm, vocab_size=2000, **options)
        peer = hf.Tokenizer.from_file(saved(tok))
        title = f"trained {algorithm}: {', '.join(options) or 'defaults'}"
        yield title[:68], against_hf(tok, peer, inputs)


def random_model(words, rng):
    """Return a model of `tokenizers` for these words. We train it, since their trainers' results
    differ from run to run, and a mismatch could not be repeated."""
    algorithm = rng.choice(ALGORITHMS)
    if algorithm == "unigram":
        scores = tr.train(words, "unigram", vocab_size=600, byte_fallback=False).model.scores
        long_scores = [(piece, score * 1.1) for piece, score in scores.items()]  # of 17 digits
        return hf.models.Unigram([("<unk>", 0.0), *long_scores], unk_id=0)
    prefix = rng.choice(["", "##"]) if algorithm == "bpe" else "##"
    suffix = rng.choice(["", "</w>"]) if algorithm == "bpe" else ""
    affixes = tr._Affixes(prefix, suffix)
    alphabet = sorted({symbol for word in words for symbol in affixes.symbols(word)})
    tally = tr._Tally(words, affixes.symbols, alphabet, prefix)
    learned = tr._learn_merges(tally, partial(tr._may_learn, affixes, ["<unk>"]))
    merges = [pair for pair, _ in islice(learned, rng.choice([5, 300]))]
    pieces = dict.fromkeys(["<unk>", *alphabet, *map(affixes.join, merges)])
    vocab = {piece: id for id, piece in enumerate(pieces)}
    if algorithm == "wordpiece":
        return hf.models.WordPiece(vocab, unk_token="<unk>", max_input_chars_per_word=9)
    options = {"continuing_subword_prefix": prefix, "end_of_word_suffix": suffix}
    options |= {flag: rng.random() < 0.5 for flag in ("fuse_unk", "ignore_merges")}
    return hf.models.BPE(vocab, merges, unk_token="<unk>", **options)


def random_pipelines():
    """Yield seeded files that `tokenizers` makes of every component that we support, and texts."""
    rng = random.Random(3)
    normal, pre, dec = hf.normalizers, hf.pre_tokenizers, hf.decoders
    behaviors = list(tr._BEHAVIORS)

    def flip():
        return rng.random() < 0.5

    def pattern():
        regexes = [r"\s+", r"\w+", r"\d{1,2}+", r"^.|.$", r"\b", r"a*", r"[^(\s|[.,!])]+", r"|s"]
        regexes += [r"(?i:[a-i]'|s)", r"\p{Lu}\P{L}?", r"(?<=\d)\D{2}?", r"[\x{1f600}-\x{1f64f}-]"]
        return hf.Regex(rng.choice(regexes)) if flip() else rng.choice([" ", "e", ".", "'s"])

    def scheme():
        return {"prepend_scheme": rng.choice(["always", "first", "never"]), "split": flip()}

    normalizers = [normal.NFC, normal.NFD, normal.NFKC, normal.NFKD, normal.Lowercase, normal.Nmt]
    normalizers += [normal.StripAccents, normal.ByteLevel, lambda: normal.Prepend("▁")]
    normalizers += [
        lambda: normal.BertNormalizer(flip(), flip(), rng.choice([None, flip()]), flip())
    ]
    normalizers += [
        lambda: normal.Strip(flip(), flip()),
        lambda: normal.Replace(hf.Regex(" {2,}"), " "),
    ]
    splitters = [pre.BertPreTokenizer, pre.Whitespace, pre.WhitespaceSplit]
    splitters += [lambda: pre.Digits(flip()), lambda: pre.Punctuation(rng.choice(behaviors))]
    splitters += [lambda: pre.CharDelimiterSplit("e"), lambda: pre.FixedLength(3)]
    splitters += [lambda: pre.ByteLevel(add_prefix_space=flip(), use_regex=flip())]
    splitters += [lambda: pre.Split(pattern(), rng.choice(behaviors), flip())] * 4
    decoders = [lambda: dec.WordPiece(cleanup=flip()), lambda: dec.Replace(pattern(), "_")]
    decoders += [dec.ByteLevel, dec.Fuse, lambda: dec.Metaspace(prepend_scheme="never")]
    decoders += [lambda: dec.Sequence([dec.ByteFallback(), dec.Fuse(), dec.Strip(" ", 2, 0)])]
    corpus = random_texts(100, seed=4)

    for seed in range(300):
        peer = hf.Tokenizer(hf.models.BPE())
        peer.normalizer = normal.Sequence([f() for f in rng.sample(normalizers, rng.randrange(3))])
        stages = [f() for f in rng.sample(splitters, rng.randrange(3))]
        peer.pre_tokenizer = pre.Sequence(stages + [pre.Metaspace(**scheme())] * flip())
        peer.decoder = rng.choice(decoders)() if rng.random() < 0.9 else None
        words = Counter(["some"])
        for text in corpus:
            found = peer.pre_tokenizer.pre_tokenize_str(peer.normalizer.normalize_str(text))
            words.update(word for word, _ in found if word)
        peer.model = random_model(words, rng)
        peer.add_special_tokens(["<unk>"])
        flags = "single_word", "lstrip", "rstrip", "normalized"
        added = ["<Q>", "<Q>x", "Qq"]
        peer.add_tokens([hf.AddedToken(t, **{f: flip() for f in flags}) for t in added])
        path = str(Path(SCRATCH.name, "random.json"))
        peer.save(path)
        yield path, random_texts(20, added * 3, seed) + rng.sample(corpus, 10)


def components():
    cases = []
    for number, (path, inputs) in enumerate(random_pipelines()):
        tok = tr.load(path)
        found = [*against_hf(tok, hf.Tokenizer.from_file(path), inputs)]
        found += against_release(tok, release().load(path), inputs)
        cases += [((number, text), *results) for text, *results in found]
    yield f"random pipelines, against tokenizers and {LAST_RELEASE}", cases


def letters_in_random_pipelines():
    rng, cases = random.Random(12), []
    for number, (path, inputs) in enumerate(random_pipelines()):
        peer = hf.Tokenizer.from_file(path)
        alphabet = sorted(piece for piece in peer.get_vocab() if len(piece) == 1)
        letters = rng.sample(alphabet, min(len(alphabet), 20))
        tok = tr.load(with_specials(peer, letters))
        for text, allowed in product(inputs, [False, True]):
            peer.encode_special_tokens = not allowed
            ids = tok.encode(text, allow_special=allowed)
            cases.append(((number, text, allowed), ids, peer.encode(text).ids))
    yield "random pipelines with special tokens of one character", cases


def random_class(rng, depth=0):
    members = r"a b a-c A-Z 1 é ² à-ÿ 中 𠀀 \& \p{Han} \P{Han} \p{L} \P{Lu} \d \S".split()

    def member():
        nested = depth < 2 and rng.random() < 0.25
        return random_class(rng, depth + 1) if nested else rng.choice(members)

    sides = ["".join(member() for _ in range(rng.randint(1, 3))) for _ in range(rng.randint(1, 3))]
    return rng.choice(["[", "[^"]) + "&&".join(sides) + "]"


def random_pattern(rng):
    r"""Return a pattern of the kind that has \G, \p{Han} or &&. Many can match empty text."""

    def item():
        atom = rng.choice([random_class(rng), *r"a b . \d \| \\ G \p{Han} \P{Han}".split()])
        forms = ["{}", "{}", "{}", "{}+", "{}*", "{}?", "{}+?", "{}{{2}}", "(?:{}|1)", "(?>{}+)"]
        forms += ["(?={})", "(?!{})", "(?<={})", "(?<!{})", r"\A{}", r"{}\z"]
        return rng.choice(forms).format(atom)

    def alternative():
        return rng.choice(["", r"\G"]) + "".join(item() for _ in range(rng.choice([0, 1, 1, 2, 2])))

    return "|".join(alternative() for _ in range(rng.randint(1, 3)))


def pattern_files(count):
    """Yield files with a random pattern in each place where one can stand, and texts for them.
    Their ids show every character and every cut."""
    rng, letters = random.Random(11), "abcA1 \n&|\\Gé²ÿ中々か𠀀😀_"
    vocab = {p: id for id, p in enumerate(["<unk>", *letters, *("##" + char for char in letters)])}
    for number in range(count):
        pattern = random_pattern(rng)
        peer = hf.Tokenizer(hf.models.WordPiece(vocab, unk_token="<unk>"))
        if number % 4 == 0:
            peer.normalizer = hf.normalizers.Replace(hf.Regex(pattern), "_")
        elif number % 4 == 1:
            peer.decoder = hf.decoders.Replace(hf.Regex(pattern), "_")
        else:
            behavior, invert = rng.choice(list(tr._BEHAVIORS)), rng.random() < 0.5
            peer.pre_tokenizer = hf.pre_tokenizers.Split(hf.Regex(pattern), behavior, invert)
        peer.save(path := str(Path(SCRATCH.name, "pattern.json")))
        inputs = ["".join(rng.choices("aabb11" + letters, k=rng.randrange(12))) for _ in range(12)]
        yield pattern, path, inputs


def random_patterns():
    cases = []
    for pattern, path, inputs in pattern_files(600):
        tok, peer = tr.load(path), hf.Tokenizer.from_file(path)
        cases += [((pattern, text), *results) for text, *results in against_hf(tok, peer, inputs)]
        cases += [((pattern, t), pieces(tok, t), peer.encode(t).tokens) for t in inputs]
    yield r"random patterns with \G, \p{Han} and &&", cases
    characters = map(chr, range(0x110000))
    text = "".join(char for char in characters if unicodedata.category(char) not in ("Cn", "Cs"))
    ours = tr.pre_tokenize(text, tr.Split(r"\p{Han}+", "removed", True))
    cut = hf.pre_tokenizers.Split(hf.Regex(r"\p{Han}+"), "removed", True).pre_tokenize_str
    case = "runs", [word[1:] for word in ours], [span for _, span in cut(text)]
    yield r"\p{Han} on every character that Python knows", [case]


IN_TOKENIZERS_1 = """
import json, sys, tokenizers
path, converted, texts = json.load(sys.stdin)
tokenizers.Tokenizer.from_file(path).save(converted)
tok = tokenizers.Tokenizer.from_file(converted).compile()
encoded = [tok.encode(text).ids for text in texts]
json.dump([(ids, tok.decode(ids, skip_special_tokens=True)) for ids in encoded], sys.stdout)
"""


def in_tokenizers_1(path, inputs, **options):
    """Have `tokenizers` 1.0 save a file as 2.0. Return that, and each input's ids and text."""
    converted = str(Path(SCRATCH.name, "converted.json"))
    command, job = [tokenizers_1(), "-c", IN_TOKENIZERS_1], json.dumps([path, converted, inputs])
    return converted, json.loads(subprocess.check_output(command, input=job, text=True, **options))


def against_tokenizers_1(tok, inputs, results):
    for text, theirs in zip(inputs, results, strict=True):
        ids = tok.encode(text, allow_special=True)
        yield text, [ids, tok.decode(ids, skip_special_tokens=True)], theirs


def once_saved(tok, inputs):
    """Save a tokenizer, and hold it against ourselves and both versions of `tokenizers`."""
    path = saved(tok)
    again, peer = tr.load(path), hf.Tokenizer.from_file(path)
    peer.encode_special_tokens = False
    results = in_tokenizers_1(path, inputs)[1]
    for text, (newer_ids, newer_text) in zip(inputs, results, strict=True):
        ids = tok.encode(text, allow_special=True)
        theirs = again.encode(text, allow_special=True), peer.encode(text).ids, newer_ids
        yield text, (ids,) * 3, theirs
        theirs = again.decode(ids, skip_special_tokens=True), peer.decode(ids), newer_text
        yield text, (tok.decode(ids, skip_special_tokens=True),) * 3, theirs


def version_2():
    for name in [*HUB, "prefix-space", "falcon", "phi3", "gemma", "metaspace-first"]:
        path = path_of(name)
        special = [f"a{token} b {token}" for token in ("<s>", "</s>", "[SEP]", "<|endoftext|>")]
        inputs = normalized_alike(path, texts()[::8] + special)
        converted, results = in_tokenizers_1(path, inputs)
        tok = tr.load(converted)
        yield f"tokenizer.json 2.0: {name}", against_tokenizers_1(tok, inputs, results)
        yield f"tokenizer.json 2.0: {name}, once saved", once_saved(tok, inputs[::10])


def random_version_2():
    def cases():
        for number, (path, inputs) in enumerate(random_pipelines()):
            try:
                converted, results = in_tokenizers_1(path, inputs, stderr=subprocess.DEVNULL)
            except subprocess.CalledProcessError:  # it cannot convert every pipeline
                continue
            file = json.loads(Path(converted).read_bytes())
            is_first = (file.get("piece_normalizer") or {}).get("prepend") == "first"
            if is_first and file["normalizer"]["normalizers"]:  # we may refuse it
                continue
            tok = tr.load(converted)
            peer = hf.Tokenizer.from_file(saved(tok))
            for text, ours, theirs in against_tokenizers_1(tok, inputs, results):
                yield (number, text), [ours[0]] * 2, [theirs[0], peer.encode(text).ids]
                if "{2}?" not in str(file["decoder"]):  # there 1.0.1 does not follow Oniguruma
                    yield (number, text), ours[1], theirs[1]

    yield "tokenizer.json 2.0: random pipelines", cases()


def patterns_in_version_2():
    r"""There \G means something else after an empty match, so we refuse what could have one."""
    cases, refused = [], 0
    for pattern, path, inputs in pattern_files(400):
        converted, results = in_tokenizers_1(path, inputs)
        try:
            found = against_tokenizers_1(tr.load(converted), inputs, results)
            cases += [((pattern, text), *both) for text, *both in found]
        except tr.TokenizerError as error:
            cases.append((pattern, "must not match empty text" in str(error), True))
            refused += 1
    yield f"tokenizer.json 2.0: random patterns ({refused} of 400 refused)", cases


def bert_files():
    """The oracle is BERT's own tokenizer.json, which is also right for the two that have none."""
    oracles = {HUB[name]: name for name in ("bert-cased", "bert-uncased")}
    oracles["dslim/bert-base-NER"] = "bert-cased"
    oracles["distilbert/distilbert-base-uncased-finetuned-sst-2-english"] = "bert-uncased"
    inputs = texts()[::8] + random_texts(200, ["[SEP]", "[MASK]", "[UNK]", "[unused3]"], seed=1)
    for model, oracle in oracles.items():
        hf_hub_download(model, "tokenizer_config.json")
        tok = tr.load(hf_hub_download(model, "vocab.txt"))
        peer = hf.Tokenizer.from_file(path_of(oracle))
        title = f"vocab.txt: {model.split('/')[1][:40]}"
        yield title, [("vocab", tok.vocab, peer.get_vocab()), *against_hf(tok, peer, inputs, True)]
        yield f"{title}, once saved", once_saved(tok, inputs[::20])


def bert_flags():
    """Give [MASK] each mixture of flags, in a vocab.txt's folder and in BERT's tokenizer.json."""
    folder = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    inputs = random_texts(100, ["[MASK]", " [MASK] ", "[mask]", "a[MASK]"] * 5)

    def cases(name, lowercase):
        shutil.copyfile(hf_hub_download(HUB[name], "vocab.txt"), folder / "vocab.txt")
        file = json.loads(Path(path_of(name)).read_bytes())
        mask = file["added_tokens"][-1]
        for values in product([False, True], repeat=4):
            mask.update(zip(["lstrip", "rstrip", "normalized", "single_word"], values, strict=True))
            config = {"do_lower_case": lowercase, "mask_token": mask}
            (folder / "tokenizer_config.json").write_text(json.dumps(config))
            tok, peer = tr.load(folder), hf.Tokenizer.from_str(json.dumps(file))
            for text in inputs:  # with nothing skipped, for the peer fails to skip "[mask]"
                ids, theirs = tok.encode(text, allow_special=True), peer.encode(text).ids
                yield text, (ids, tok.decode(ids)), (theirs, peer.decode(theirs, False))

    yield "vocab.txt: the flags of a special token, cased", cases("bert-cased", False)
    yield "vocab.txt: the flags of a special token, uncased", cases("bert-uncased", True)


def mistral(name):
    package = importlib.metadata.distribution("mistral-common")
    return str(package.locate_file(f"mistral_common/data/{name}"))


def proto(path):
    return ModelProto.FromString(Path(path).read_bytes())


def written(model):
    path = Path(tempfile.mkdtemp(dir=SCRATCH.name), "made.model")
    path.write_bytes(model.SerializeToString())
    return str(path)


def train_sentencepiece(text, algorithm, **options):
    prefix = str(Path(tempfile.mkdtemp(dir=SCRATCH.name), "trained"))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text.splitlines()),
        model_prefix=prefix,
        model_type=algorithm,
        minloglevel=2,
        **options,
    )
    return f"{prefix}.model"


def sentencepiece_models():
    """Yield the names and paths of published models, and of some that the peer trains."""
    yield "T5", hf_hub_download(HUB["t5"], "spiece.model")
    yield "XLM-R", hf_hub_download(HUB["xlm-r"], "sentencepiece.bpe.model")
    yield "Mistral 1", mistral("tokenizer.model.v1")
    yield "Mistral 7", mistral("mistral_instruct_tokenizer_241114.model.v7")
    settings = [
        {},
        {"byte_fallback": True, "split_digits": True, "normalization_rule_name": "identity"},
        {"user_defined_symbols": USER_DEFINED, "control_symbols": ["<c>"], "pad_id": 3},
        {"add_dummy_prefix": False, "normalization_rule_name": "nmt_nfkc_cf", "unk_surface": "?"},
        {"remove_extra_whitespaces": False, "allow_whitespace_only_pieces": True},
        {"split_by_whitespace": False, **NO_SPACE_RULES},
    ]
    text = CORPUS + source_code()[:50_000]
    for algorithm in "unigram", "bpe":
        for options in settings:
            path = train_sentencepiece(text, algorithm, vocab_size=1500, **options)
            yield f"{algorithm}, {next(iter(options), 'defaults')}", path
    options = LIKE_GEMMA | {"user_defined_symbols": USER_DEFINED}
    yield "bpe, like Gemma's", train_sentencepiece(text, "bpe", vocab_size=1500, **options)


USER_DEFINED = ["<sep>", "<sep>x", "ing", "①", "\n", "▁▁", "[REF]"]
NO_SPACE_RULES = {"add_dummy_prefix": False, "remove_extra_whitespaces": False}
LIKE_GEMMA = NO_SPACE_RULES | {"normalization_rule_name": "identity", "byte_fallback": True}


def sentencepiece_files():
    inputs = texts()[::5] + [f"{a}{b}{a}" for a in ("", " ", "a", "a ") for b in USER_DEFINED]
    inputs += random_texts(500, [f"{piece}{after}" for piece in USER_DEFINED for after in " a"])
    inputs += ["<s> a </s>", "<c>", "<unk>", "<0x41>"]
    for name, path in sentencepiece_models():
        tok, peer = tr.load(path), sentencepiece.SentencePieceProcessor(path)
        cases, ties = [], 0
        for text in inputs:
            ours, theirs = tok.encode(text), peer.encode(text)
            gap = sum(map(peer.get_score, ours)) - sum(map(peer.get_score, theirs))
            if ours != theirs and isinstance(tok.model, tr.Unigram) and abs(gap) < 1e-3:  # a tie
                ties += 1
            else:
                cases.append((text, ours, theirs))
            if not text.lstrip(" ").startswith("▁"):  # of which SentencePiece may drop several
                cases.append((text, tok.decode(ours), peer.decode(theirs)))
        cases.append(("at most 1% are ties", ties <= len(inputs) / 100, True))
        yield f".model: {name} ({ties} ties)", cases
        plain = CORPUS.splitlines() + source_code().splitlines()[::50] + ["<sep> a<sep>b [REF]"]
        plain = normalized_alike(saved(tok), plain + ["    return x", "of the"])
        yield f".model: {name}, once saved", once_saved(tok, plain)
        cases = against_release(tok, release().load(path), inputs[::30] + plain[-3:])
        yield f".model: {name}, as in {LAST_RELEASE}", cases


def in_every_form(title, path, inputs):
    """Hold a .model against SentencePiece as it is loaded, saved, pickled and extended."""
    tok, peer = tr.load(path), sentencepiece.SentencePieceProcessor(path)
    expected = [(text, ids := peer.encode(text), peer.decode(ids)) for text in inputs]

    def cases(form):
        for text, ids, decoded in expected:
            yield text, (form.encode(text), form.decode(ids)), (ids, decoded)

    for name, form in forms_of(tok).items():
        yield f"{title}: {name}", cases(form)
    return tok


def user_defined_texts(path):
    """Code, prose, and a model's user-defined pieces beside spaces, letters and each other."""
    own = [piece.piece for piece in proto(path).pieces if piece.type == piece.USER_DEFINED]
    rng = random.Random(0)
    made = []
    for piece in own:
        parts = [piece, piece[1:], piece[:-1], rng.choice(own), rng.choice(own[:250])]
        parts += [" ", " ", "   ", "▁", "a", "the", "\n", "<unk>", "<0x41>"]
        made.append(piece + "".join(rng.choices(parts, k=6)))
    return texts() + made


def like_gemma_in_full(title, path):
    inputs = user_defined_texts(path)
    tok = yield from in_every_form(title, path, inputs)
    peer = hf.Tokenizer.from_file(saved(tok))
    yield f"{title}: in tokenizers", against_hf(tok, peer, inputs)
    larger = tok.extend(inputs[::10], new_pieces=100)
    peer = hf.Tokenizer.from_file(saved(larger))
    yield f"{title}: extended, in tokenizers", against_hf(larger, peer, inputs[::5])
    yield f"{title}: in both versions of tokenizers", once_saved(tok, inputs[::10])


def by_command(path, text):
    command = [sys.executable, tr.__file__, "encode", path]
    ids = list(map(int, subprocess.check_output(command, input=text.encode()).split()))
    yield text, ids, sentencepiece.SentencePieceProcessor(path).encode(text)


def real_gemma():
    yield from like_gemma_in_full("Gemma 4's .model", gemma_model())
    yield "Gemma 4's .model: the command", by_command(gemma_model(), "<b>The   slowest</b>")


def like_yi():
    """A stand-in: Mistral's pieces, some that no merge reaches, and thousands of user-defined."""
    model = proto(mistral("tokenizer.model.v1"))
    model.normalizer_spec.add_dummy_prefix = False
    known = {piece.piece for piece in model.pieces}
    for piece in [*map(chr, range(0x4E00, 0x5A00)), "\n", "<|im_start|>", "<h1>", "a b"]:
        if piece not in known:
            model.pieces.add(piece=piece, type=ModelProto.SentencePiece.USER_DEFINED)
    for rank, piece in enumerate(["▁YYYY", "qzqzq"]):
        model.pieces.add(piece=piece, score=-50_000 - rank)
    return like_gemma_in_full(".model like Yi's", written(model))


ODD_PIECES = ["²，", "。\xa0", "²\xa0", "²²", "²e\xa0", "e\xa0", "▁²", "²the", "a²", "a²，", "²²²"]
WITHOUT_ODD = re.sub("[²\xa0]", "", CORPUS) + "，。" * 50


def baichuan_models():
    """Yield models with pieces that hold a character which has no piece: left, right, or both."""
    rng = random.Random(0)
    settings = [{"normalization_rule_name": "identity"}, LIKE_GEMMA]
    settings.append(LIKE_GEMMA | {"user_defined_symbols": ["ed"]})
    for options in settings:
        model = proto(train_sentencepiece(WITHOUT_ODD, "bpe", vocab_size=900, **options))
        for piece in ODD_PIECES:
            model.pieces.add(piece=piece, score=-rng.uniform(0, 700))
        yield written(model)


def odd_texts(count):
    rng, parts = random.Random(0), [*ODD_PIECES, *"²\xa0，。 aet", "the", "ed"]
    return ["a" + "".join(rng.choices(parts, k=8)) for _ in range(count)]


def like_baichuan():
    for number, path in enumerate(baichuan_models()):
        title = f".model like Baichuan's, {number}"
        tok = yield from in_every_form(title, path, odd_texts(2000) + CORPUS.splitlines())
        plain = WITHOUT_ODD.splitlines()[:50]
        yield f"{title}: in both versions of tokenizers", once_saved(tok, plain)
        yield f"{title}: the command", by_command(path, "面积是120m²，很大。")


def with_ties():
    """Add Chinese as people add it to Llama: append another model's pieces, with the score 0."""
    options = {"vocab_size": 6000, "hard_vocab_limit": False, "character_coverage": 1}
    other = proto(train_sentencepiece("\n".join(documents(chinese(), 500)), "bpe", **options))
    model = proto(mistral("tokenizer.model.v1"))
    known = {piece.piece for piece in model.pieces}
    for piece in other.pieces:
        if piece.piece not in known:
            model.pieces.add(piece=piece.piece, score=0)
    return written(model)


def chinese():
    with suppress(NoData):
        return read("text/chinese.txt")[:200_000]
    return CORPUS


def control_space():
    """If ▁ is a control piece, a space is unknown text."""
    inputs = list(map("".join, product("az ", repeat=4)))
    for algorithm in "UNIGRAM", "BPE":
        model = ModelProto(trainer_spec={"model_type": algorithm}, normalizer_spec=NO_SPACE_RULES)
        for piece, kind in ("<unk>", 2), ("▁", 3), ("<x>", 4), ("a", 1), ("▁a", 1):
            model.pieces.add(piece=piece, type=kind)
        path = written(model)
        tok, peer = tr.load(path), sentencepiece.SentencePieceProcessor(path)
        cases = ((text, tok.encode(text), peer.encode(text)) for text in inputs)
        yield f".model whose space is a control piece: {algorithm}", cases


def control_letters():
    """Text never gives a control piece of one character. Nor does a copy, once it is saved anew."""
    inputs = random_texts(300, ["$", "$$", "a$", " $ "] * 3) + CORPUS.splitlines()[:50]
    inputs = [text for text in inputs if not text.lstrip(" ").startswith("▁")]
    for algorithm, byte_fallback in product(["unigram", "bpe"], [False, True]):
        options = {"control_symbols": ["$"], "normalization_rule_name": "identity"}
        options |= {"vocab_size": 900, "byte_fallback": byte_fallback}
        path = train_sentencepiece(CORPUS, algorithm, **options)
        title = f".model with $ as control: {algorithm}{', bytes' if byte_fallback else ''}"
        yield from in_every_form(title, path, inputs)
        old = release().load(path)
        yield f"{title}: saved by {LAST_RELEASE}", saved_by(release(), old, path, inputs)


def tied_scores():
    path, inputs = with_ties(), documents(chinese(), 100)[::4] + texts()[::20]
    tok = yield from in_every_form(".model with ties", path, inputs)
    peer = sentencepiece.SentencePieceProcessor(path)
    without = hf.Tokenizer.from_file(saved(tok))
    wrong = sum(without.encode(text).ids != peer.encode(text) for text in inputs)
    yield f".model with ties: they decide {wrong} texts", [("some", wrong > 0, True)]


def llama_cpp():
    suites = {"gpt-2": "gpt2", "bert-bge": "bert-uncased", "llama-spm": "phi3", "falcon": "falcon"}
    for suite, name in suites.items():
        encode = partial(tr.load(path_of(name)).encode, add_special_tokens=False)
        yield f"llama.cpp: {suite}", llama_cpp_cases(suite, encode)


def llama_cpp_cases(suite, encode):
    name = f"expected/ggml-vocab-{suite}.gguf"
    inputs = read(f"{name}.inp").split("\n__ggml_vocab_test__\n")[:-1]
    outputs = [list(map(int, line.split())) for line in lines(f"{name}.out")]
    return zip(inputs, map(encode, inputs), outputs, strict=True)


def subword_nmt():
    codes, corpus = lines("expected/bpe.ref"), lines("expected/corpus.en")
    tok = recipe("codes_path", tr=tr, codes_path=data("expected/bpe.ref"))["nmt"]

    def cases(tok, inputs, expected):
        for line, theirs in zip(inputs, expected, strict=True):
            yield line, tr._with_joiners(line, tok.tokenize(line), "@@"), theirs

    yield "subword-nmt: bpe.ref", cases(tok, corpus, lines("expected/corpus.bpe.ref.en"))
    own, plain = corpus[:300], apply_bpe.BPE(io.StringIO("".join(codes)))
    spaced = [line.replace(" ", gap, 3) for line in own for gap in ("\t", "\xa0", " \t")]
    yield (
        "subword-nmt: beside other whitespace",
        cases(tok, spaced, map(plain.process_line, spaced)),
    )
    counts = Counter(piece for line in own for piece in plain.process_line(line).split())
    for threshold in 1, 5, 50:
        frequent = {piece for piece, count in counts.items() if count >= threshold}
        peer = apply_bpe.BPE(io.StringIO("".join(codes)), vocab=frequent)
        found = cases(tok.restrict(own, threshold), corpus, map(peer.process_line, corpus))
        yield f"subword-nmt: threshold {threshold}", found


def known_answers():
    names = "gpt2", "bert-cased", "t5", "xlm-r", "falcon", "phi3", "cl100k_base"
    gpt2, bert, t5, xlmr, falcon, llama, gpt4 = (tr.load(path_of(name)) for name in names)
    framed = tr.Tokenizer(tr.BPE([]), special_tokens=["[CLS]", "[SEP]"], template="[CLS] $A [SEP]")
    paired = hf.Tokenizer.from_file(saved(framed))
    puzzle = bert.tokenize("My first tokenizer puzzle", add_special_tokens=False)
    joined = pieces(bert, "Myfirsttokenizerpuzzle")
    rows = [
        (gpt2.encode("Let's understand tokens"), [5756, 338, 1833, 16326]),
        (len(gpt2.encode("    ")), 4),
        (joined, "My ##fi ##rst ##tok ##eni ##zer ##pu ##zzle".split()),
        ([token.piece for token in puzzle], ["My", "first", "token", "##izer", "puzzle"]),
        ([token[2:] for token in puzzle], [(0, 2), (3, 8), (9, 14), (14, 18), (19, 25)]),
        (pieces(t5, "410 411 490"), ["▁", "410", "▁4", "11", "▁4", "90"]),
        ([n for n in range(1000) if len(falcon.encode(str(n))) > 1], [957]),
        (pieces(llama, "2023"), list("▁2023")),
        (paired.encode("a", "b").type_ids, [0, 0, 0, 1, 1]),
        (llama.encode("<s></s>", allow_special={"<s>", "</s>"}), [1, 2]),
        ([n for n in range(1000) if len(gpt4.encode(str(n))) > 1], []),
        ({token[2:] for token in t5.tokenize("\ufdfa", add_special_tokens=False)[1:]}, {(0, 1)}),
        ("Иванов".encode() in pickle.dumps([t5.encode("Иванов"), t5]), False),
        (tr.load(path_of("bert-uncased")).tokenize("Jose\u0301")[1][1:], ("jose", 0, 4)),
        (t5.encode("e\u0302\u0301"), t5.encode("\u1ebf")),
        (xlmr.decode(xlmr.encode("e\u0302\u0301"), skip_special_tokens=True), "\u1ebf"),
    ]
    yield "known answers", ((number, *row) for number, row in enumerate(rows))


def treebank():
    peer = TreebankWordTokenizer()
    inputs = [line.rstrip("\n") for line in lines("text/english_heldout.txt") if line.isascii()]
    ours = {line: [word[1:] for word in tr.pre_tokenize(line, "treebank")] for line in inputs}
    differing = [line for line in inputs if ours[line] != list(peer.span_tokenize(line))]
    share = 1 - len(differing) / len(inputs)
    title = f"NLTK's treebank: {share:.2%} of {len(inputs):,} lines, at least 99%"
    yield title, [(differing[:5], share >= 0.99, True)]
    halves = "cannot gimme lemme gonna gotta wanna d'ye more'n 'tis 'twas".split()
    texts = [
        f"so {word}{after} it" for word in halves for after in ("", ".", "-be", "/x", ",", "s")
    ]
    cases = (
        (t, [w for w, _, _ in tr.pre_tokenize(t, "treebank")], peer.tokenize(t)) for t in texts
    )
    yield "NLTK's treebank: words of two halves", cases


def quality():
    corpus, held_out = lines("text/english.txt"), read("text/english_heldout.txt")
    files = data_files("text/*.txt") + data_files("udhr/*.txt")
    for algorithm, limit in zip(ALGORITHMS, (1.005, 1.015, 0.92), strict=True):
        tok, peer = tr.train(corpus, algorithm, vocab_size=8256), train_hf(algorithm, corpus)
        ours, theirs = len(tok.encode(held_out)), len(peer.encode(held_out).ids)
        title = f"{algorithm}: {ours:,} / {theirs:,} tokens = {ours / theirs:.3f}, at most {limit}"
        yield title, [(algorithm, ours / theirs <= limit, True)]
        cases = ((file, tok.decode(tok.encode(read(file))) == read(file), True) for file in files)
        yield f"{algorithm}: gives back every file", cases
        for name in "text/chinese.txt", "text/japanese.txt":
            tok = tr.train(lines(name), algorithm, vocab_size=8000)
            ids = tok.encode(read(name))
            result = len(tok.vocab), tok.decode(ids) == read(name), len(ids) < 0.9 * len(read(name))
            yield f"{algorithm}: trains on {name}", [(name, result, (8000, True, True))]


def languages():
    udhr = {name: lines(f"udhr/{name}.txt") for name in ("kan", "hin", "tel", "tam")}
    counts = {name: tr.count_words(udhr[name][::2]) for name in ("kan", "hin")}
    counts["eng"] = tr.count_words(lines("text/english.txt"))
    toks = [tr.train(tr.balance(counts, temperature), vocab_size=8000) for temperature in (1, 5)]
    for name, held_out in ("kan", udhr["kan"][1::2]), ("hin", udhr["hin"][1::2]):
        before, after = (tok.measure(held_out).tokens for tok in toks)
        title = f"T = 5 takes {name} from {before:,} to {after:,} tokens"
        yield title, [(name, after < before, True)]

    def clusters(text):
        return tr.pre_tokenize(text, tr.Split(r"\p{L}\p{M}+", "removed", invert=True))

    corpus = [line for text in udhr.values() for line in text[::2]]
    seen = {cluster for line in corpus for cluster, _, _ in clusters(line)}
    tok = tr.train(corpus, vocab_size=1500, keep_marks=True)

    def cases():
        for line in (line for text in udhr.values() for line in text[1::2]):
            starts = {token.start for token in tok.tokenize(line)}
            for cluster, start, end in clusters(line):
                if cluster in seen:
                    yield cluster, starts.intersection(range(start + 1, end)), set()

    yield "keep_marks: held-out clusters stay whole", cases()


def scripts():
    rule = ["words", "script"]
    files = data_files("udhr/*.txt")
    own = {file.stem: Counter(tr.count_words(read(file))) for file in files}
    cases = (
        (name, tr.count_words(list(words), split=rule), Counter(list(words)))
        for name, words in own.items()
    )
    yield "script: cuts no language's own words", cases

    def script(word):
        name = unicodedata.name(word[0]).split()[0]
        return "CJK" if name in ("HIRAGANA", "KATAKANA") else name

    def commonest(words):
        return next(word.strip() for word, _ in words.most_common() if word.strip()[:1].isalpha())

    samples = list(map(commonest, own.values()))
    joined = [
        (a + b, [a + b] if script(a) == script(b) else [a, b]) for a in samples for b in samples
    ]
    ours = tr.Split(*tr._RULES["script"])
    theirs = hf.pre_tokenizers.Split(hf.Regex(ours.pattern), ours.behavior)
    cuts = {"ours": partial(tr.pre_tokenize, split=ours), "tokenizers": theirs.pre_tokenize_str}
    for who, cut in cuts.items():
        cases = ((text, [word[0] for word in cut(text)], words) for text, words in joined)
        yield f"script: cuts between any two, in {who}", cases


def extended():
    kannada = lines("udhr/kan.txt")
    held_out = "".join(kannada[1::2]).removesuffix("\n")
    most = 3915
    english = documents(read("text/english_heldout.txt"))[:50]
    inputs = texts()[::20] + kannada + random_texts(300, ["<|new|>", "<|endoftext|>"], seed=8)
    for name in "gpt2", "phi3", "cl100k_base", "whisper":
        old = tr.load(path_of(name))
        tok = old.extend(kannada[::2], new_pieces=395, special_tokens=["<|new|>"])
        before, after = (len(t.encode(held_out, add_special_tokens=False)) for t in (old, tok))
        title = f"extend {name}: Kannada {before:,} to {after:,} tokens, at most {most:,}"
        yield title, [(name, after <= most, True)]
        new = list(tok.vocab)[len(old.vocab) + 1 :]
        cases = [(piece, tok.model.segment(piece), [piece]) for piece in new]
        cases += [(piece, tok.vocab[piece], id) for piece, id in old.vocab.items()]
        cases += [(text, tok.encode(text), old.encode(text)) for text in english]
        yield f"extend {name}: new pieces, old ids, English", cases
        peer = hf.Tokenizer.from_file(saved(tok))
        yield f"extend {name}: in tokenizers", against_hf(tok, peer, inputs, allow_special=True)
    for name in "bert-uncased", "t5":
        tok = tr.load(path_of(name)).extend(special_tokens=["<|new|>"])
        peer = hf.Tokenizer.from_file(saved(tok))
        inputs = [f"{text[:99]}<|new|>{text[-9:]}" for text in english]
        yield f"extend {name}: in tokenizers", against_hf(tok, peer, inputs, allow_special=True)


def extended_llama():
    llama, chinese = tr.load(path_of("phi3")), read("text/chinese.txt")
    numbers = llama.extend("10 10 10", new_pieces=2)
    gemma = tr.load(path_of("gemma")).extend("in 2024", new_pieces=4)
    kannada = llama.extend(lines("udhr/kan.txt"), new_pieces=500)
    bert = tr.load(path_of("bert-uncased")).extend(special_tokens=["[unused3]"])
    rows = [
        ("digits", pieces(numbers, "in 100"), ["▁in", "▁", "1", "0", "0"]),
        ("Gemma's digits", pieces(gemma, "in 2024"), ["in", "▁", *"2024"]),
        ("line ends", kannada.encode("a.\nb"), llama.encode("a.\nb")),
        ("[unused3]", bert.encode("[unused3]", allow_special=True), [101, 4, 102]),
    ]
    yield "extend: Llama's digits and line ends, and BERT's unused pieces", rows
    tokens = len(llama.extend(chinese[:400_000], new_pieces=3000).encode(chinese[400_000:500_000]))
    title = f"extend phi3: Chinese to {tokens:,} tokens, at most 85,000"
    yield title, [("phi3", tokens <= 85_000, True)]


def word_counts():
    """`measure`, `extend` and `restrict` make about as much of word counts as of their text."""

    def tokens(tok, verb, corpus, text):
        if verb == "measure":
            return tok.measure(corpus).tokens
        made = tok.extend(corpus, new_pieces=300) if verb == "extend" else tok.restrict(corpus, 2)
        return made.measure(text).tokens

    def ratios(tok, verbs, split, inputs, added=()):
        for (language, text), verb in product(inputs.items(), verbs):
            corpora = tr.count_words(text, split=split) + Counter(added), text
            by_counts, by_text = (tokens(tok, verb, corpus, text) for corpus in corpora)
            yield (verb, language), by_counts / by_text

    def within_2_percent(title, found):
        found = dict(found)
        cases = [((case, ratio), abs(ratio - 1) <= 0.02, True) for case, ratio in found.items()]
        return f"{title}: {min(found.values()):.3f} to {max(found.values()):.3f} of the text", cases

    inputs = {name: read(f"udhr/{name}.txt") for name in ("bod", "amh", "cmn_hans", "kan")}
    inputs["English"] = CORPUS
    paths = {name: path_of(name) for name in ("phi3", "metaspace-first")}
    paths["Mistral's .model"] = mistral("tokenizer.model.v1")
    verbs = "measure", "extend", "restrict"
    for name, path in paths.items():
        yield within_2_percent(f"counts, {name}", ratios(tr.load(path), verbs, "words", inputs))
    found = ratios(tr.load(paths["phi3"]), verbs, "words", inputs, added=[" New York"])
    yield within_2_percent("counts and one phrase, phi3", found)
    inputs["Python"], least = source_code()[:40_000], tr.Split(" +", "merged_with_next")
    jobs = {"phi3": verbs, "prefix-space": ["measure"], "t5": ["measure"], "xlm-r": ["measure"]}
    for name, calls in jobs.items():
        found = ratios(tr.load(path_of(name)), calls, least, inputs)
        yield within_2_percent(f"counts cut only at spaces, {name}", found)


def counted_lines():
    """Counted lines stand for the lines, in a language without spaces too, and with blank ones."""
    llama = tr.load(path_of("phi3"))
    names = "eng", "cmn_hans", "jpn", "kan"
    inputs = {name: [*lines(f"udhr/{name}.txt"), "\n"] for name in names}
    for call in tr.count_words, llama.measure:
        cases = [(name, call(Counter(given)), call(given)) for name, given in inputs.items()]
        yield f"counted lines, in {call.__name__}", cases


def other_corpora():
    """Texts, and mappings of English lines or words, are read as in the last release."""

    def results(tok, corpus):
        merges = tok.extend(corpus, new_pieces=100).model.merges[-100:]
        return tok.measure(corpus), merges, tok.restrict(corpus, 2).encode(code)

    text, code = CORPUS[:8000], source_code()[:20_000]
    corpora = {"text": " " + text, "a list of words": list(tr.count_words(text))}
    corpora["counts of indented lines"] = Counter(code.splitlines())
    corpora["counts without spaces"] = Counter(text.split())
    corpora["word counts"] = tr.count_words(text)
    for name in "phi3", "metaspace-first", "gpt2":
        tok, old = tr.load(path_of(name)), release().load(path_of(name))
        cases = [(kind, results(tok, each), results(old, each)) for kind, each in corpora.items()]
        yield f"{LAST_RELEASE}: other corpora, {name}", cases


def prefix_and_markdown():
    """BpeTrainer learns merges such as ## + ### from headings, and 2.4.0 lists them as rare."""
    markdown = README + "\n## A\n### B\n#### C ##tag" * 20
    prefix = {"continuing_subword_prefix": "##"}
    model, rule = hf.models.BPE(**prefix), hf.pre_tokenizers.WhitespaceSplit()
    file = trained_by_hf(model, hf.trainers.BpeTrainer, rule, markdown, **prefix)
    path = Path(SCRATCH.name, "markdown.json")
    path.write_text(json.dumps(file))
    tok, old = tr.load(path), release("2.4.0").load(path)
    yield "Markdown: has such a merge", [("##", "##" in dict(tok.model.merges), True)]
    forms = {"restricted": tok.restrict("a", 1), "extended": tok.extend(markdown, new_pieces=2000)}
    copy = saved(old.restrict("a", 1), release("2.4.0"))
    rare = json.loads(Path(copy).read_bytes())["model"]["tokenize_ref"]["rare"]
    forms["restricted by 2.4.0"] = tr.load(copy)
    lists_more = set(rare) > forms["restricted by 2.4.0"].model._rare
    yield "Markdown: 2.4.0 lists a piece that must stay whole", [("rare", lists_more, True)]
    for name, form in forms.items():
        cases = []
        for word in sorted(set(markdown.split())):
            first, *rest = pieces(form, word)
            cases.append((word, first + "".join(piece[2:] for piece in rest), word))
        yield f"Markdown: {name}, spells each word", cases


def suffix_in_text():
    """BpeTrainer learns x + </w> from text that spells the suffix, and 2.5.0 undoes that merge."""

    def changed(tok):
        texts = (f"{word} a" for word in words)
        return [text for text in texts if tok.decode(tok.encode(text)) != text]

    corpus, suffix = CORPUS + "\nx</w>a </w>b </w>c" * 99, {"end_of_word_suffix": "</w>"}
    model, rule = hf.models.BPE(**suffix), hf.pre_tokenizers.WhitespaceSplit()
    file = trained_by_hf(model, hf.trainers.BpeTrainer, rule, corpus, **suffix)
    path = Path(SCRATCH.name, "suffix.json")
    path.write_text(json.dumps(file | {"decoder": {"type": "BPEDecoder", "suffix": "</w>"}}))
    words = sorted({*CORPUS.split(), "box"})
    old = release("2.5.0").load(path).restrict("a", 1)
    yield "a spelled suffix: 2.5.0 loses a word's end", [("some", bool(changed(old)), True)]
    forms = {"restricted": tr.load(path).restrict("a", 1)}
    forms["restricted by 2.5.0"] = tr.load(saved(old, release("2.5.0")))
    for name, form in forms.items():
        yield f"a spelled suffix: {name}", [("changed words", changed(form), [])]


def padding_and_truncation():
    """An embedding model's file has both. "Upgrading" says how to turn them off."""

    def batch(peer):
        return [found.ids for found in peer.encode_batch(inputs)]

    inputs = [CORPUS, "a"]
    original = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "tokenizer.json")
    expected = batch(hf.Tokenizer.from_file(original))
    for version, path in ("1.0", original), ("2.0", in_tokenizers_1(original, [])[0]):
        tok = tr.load(path).extend(special_tokens=["<x>"])
        peer = hf.Tokenizer.from_file(copy := saved(tok))
        cases = [("lengths", list(map(len, batch(peer))), [128, 128])]
        cases.append(("0.23.3", batch(peer), expected))
        cases.append(("1.0.1", [ids for ids, _ in in_tokenizers_1(copy, inputs)[1]], expected))
        peer.no_padding()
        peer.no_truncation()
        cases.append(("turned off", batch(peer), list(map(tok.encode, inputs))))
        yield f"padding and truncation: saved from version {version}", cases


def recipes():
    chunks_of = recipe("def chunks")["chunks"]
    emoji = "".join(
        random.Random(9).choices(["👨\u200d👩\u200d👧", "🇮🇳", "👍🏽", "😀", " "], k=3000)
    )
    for name in "cl100k_base", "gpt2", "t5":
        tok = tr.load(path_of(name))
        cases = []
        for text in read("text/chinese.txt")[:30_000], emoji, read("udhr/eng.txt"):
            chunks = list(chunks_of(tok, text, 128))
            cases.append(("whole", "".join(chunks), text))
            cases += [(chunk, len(tok.encode(chunk)) <= 128, True) for chunk in chunks]
        yield f"README: chunks of 128 under {name}", cases


def readme():
    """Every example, with the downloads that the test file leaves out."""
    folder = tempfile.mkdtemp(dir=SCRATCH.name)
    with chdir(folder), mock.patch("sys.path", [folder, *sys.path]):
        cases = list(examples_in(README))
    command = DEMO_AND_TESTS.splitlines()[2]
    cases.append((command, command in (ROOT / ".ci/run").read_text("utf-8"), True))
    yield "README: every example, in order", cases


def signal_cases(path):
    """Hold the recipe against SentencePiece with the .model at `path`."""
    gemma = recipe("SIGNAL", tr=tr, path=path)["gemma"]
    peer = sentencepiece.SentencePieceProcessor(path)
    encode = partial(gemma.encode, add_special_tokens=False)
    # Every piece that is no plain text is a signal, unless it is whitespace or HTML.
    reserved = [p.piece for p in proto(path).pieces if p.type in (p.CONTROL, p.USER_DEFINED)]
    tags = [piece for piece in reserved if f"</{piece.strip('</>')}>" in reserved]
    signals = {peer.piece_to_id(p): p for p in reserved if p.strip("\n\t▁") and p not in tags}

    yield "signals keep their ids", [gemma.vocab[piece] for piece in signals.values()], [*signals]
    for text in [*texts()[::3], "\n\nHi\n", *tags, *random_texts(300, tags)]:
        yield text, encode(text), peer.encode(text)
    named = [signal for signal in signals.values() if "unused" not in signal]
    halves = [half for signal in named if "turn" in signal for half in (signal[:4], signal[4:])]
    for text in [*signals.values(), *random_texts(2000, [*named, *halves] * 3)]:
        yield text, [signals[id] for id in encode(text) if id in signals], []


def signal_recipe():
    for name in "tokenizer_gemma4.model", "tokenizer.gemma3", "tokenizer.gemma":
        yield f"README: signals, {name}", signal_cases(gemma_model(name))


IN_TRANSFORMERS = """
import json, sys, transformers
path, options, texts = json.load(sys.stdin)
tok = transformers.PreTrainedTokenizerFast(tokenizer_file=path, **options)
json.dump(tok(texts).input_ids, sys.stdout)
"""


def in_transformers(tok, inputs, **options):
    command = [python_with("transformers==5.27.1"), "-c", IN_TRANSFORMERS]
    job = json.dumps([saved(tok), options, inputs])
    return json.loads(subprocess.check_output(command, input=job, text=True))


def transformers_recipe():
    wordpiece = tr.train(CORPUS, "wordpiece", vocab_size=2000, split="bert", byte_fallback=False)
    jobs = [("a WordPiece", wordpiece, {}, [])]
    models = [("Mistral's", mistral("tokenizer.model.v1"), "<s>")]
    models.append(("Gemma's", gemma_model(), "<bos>"))
    for name, path, bos in models:
        front = [sentencepiece.SentencePieceProcessor(path).bos_id()]
        options = {"bos_token": bos, "add_bos_token": True}
        jobs.append((f"{name} .model", tr.load(path), options, front))
    inputs = texts()[::9]
    for name, tok, options, front in jobs:
        theirs = in_transformers(tok, inputs, **options)
        ours = [front + tok.encode(text) for text in inputs]
        yield f"README: {name} in transformers", zip(inputs, ours, theirs, strict=True)
    t5 = tr.load(path_of("t5"))
    [theirs] = in_transformers(t5, ["a</s>b"], split_special_tokens=True)
    ends = [ids.count(t5.vocab["</s>"]) for ids in (t5.encode("a</s>b"), theirs)]
    yield "README: in transformers, text still forges a special token", [("T5", ends, [1, 2])]


def part_one_recipe():
    source = (ROOT / "tokenize_ref.py").read_text("utf-8")
    Path(SCRATCH.name, "subwords.py").write_text(source.split("\n# Part II.")[0], "utf-8")
    gpt2_ids = recipe("gpt2_ids", path=path_of("gpt2"))["gpt2_ids"]
    peer = hf.Tokenizer.from_file(path_of("gpt2"))
    cases = ((text, gpt2_ids(text), peer.encode(text).ids) for text in random_texts(2000))
    yield "README: gpt2_ids, on random text", cases
    yield "README: gpt2_ids, on llama.cpp's cases", llama_cpp_cases("gpt-2", gpt2_ids)
    files = [data("text/english_heldout.txt"), *data_files("udhr/*.txt")]
    cases = ((file, gpt2_ids(read(file)), peer.encode(read(file)).ids) for file in files)
    yield "README: gpt2_ids, on a megabyte of English and 50 languages", cases


def outcome(tok, text):
    """All that a tokenizer makes of a text: ids, spans, a seeded sample, and the decoded text."""
    sampling = {"BPE": {"dropout": 0.2}, "Unigram": {"alpha": 0.3}}
    options = sampling.get(type(tok.model).__name__, {}) | {"rng": random.Random(0)}
    ids = tok.encode(text)
    samples = tok.encode(text, **options), tok.tokenize(text, **options)
    decoded = tok.decode(ids), tok.decode(ids[1:], skip_special_tokens=True)
    return ids, tok.tokenize(text, allow_special=True), samples, decoded, tok.measure(text)


def against_release(tok, old, inputs):
    yield "vocab", list(tok.vocab.items()), list(old.vocab.items())
    yield "pieces", tok.model.pieces, old.model.pieces
    for text in inputs:
        yield text, outcome(tok, text), outcome(old, text)


def training_options():
    """Yield each option that every release's `train` has alone, and then seeded mixtures."""
    shared = [{"split": rule} for rule in release("1.0.0")._RULES]
    shared += [{"normalize": name} for name in release("1.0.0")._NORMALIZERS]
    shared += [{"byte_fallback": False}, {"coverage": 0.98}, {"split": ["bert", "digits", "han"]}]
    shared += [{"special_tokens": ["<s>", "<unk>", "th"], "template": "<s> $A th"}]
    own = {
        "bpe": [
            {"byte_level": True},
            {"keep_marks": True},
            {"end_of_word": "</w>", "split": "bert"},
        ],
        "wordpiece": [{"score": "ratio"}],
        "unigram": [],
    }
    rng = random.Random(5)
    for algorithm in ALGORITHMS:
        choices = shared + own[algorithm]
        for options in choices:
            yield {"algorithm": algorithm} | options
        for _ in range(12):
            first, second = rng.sample(shared, 2)
            yield {"algorithm": algorithm} | first | second | rng.choice(own[algorithm] or shared)


def trained_by(module, options):
    """Return a tokenizer, restricted if it can be, and its steps; or None if that is refused."""
    corpus, steps = CORPUS.splitlines(keepends=True), []
    try:
        tok = module.train(corpus, vocab_size=1700, progress=steps.append, **options)
    except module.TokenizerError:
        return None, "refused"
    return tok.restrict(corpus, 3) if options["algorithm"] == "bpe" else tok, steps


@cache
def few_texts():
    lookalikes = ["<s>", "<unk>", "<0x41>", "</w>", "##", "[SEP]", "<|endoftext|>", *USER_DEFINED]
    return texts()[::200] + random_texts(60, lookalikes, seed=6) + ["### a ##s", "##"]


def released_training():
    counting = {"split", "normalize", "special_tokens"}

    def cases():
        for options in training_options():
            tok, steps = trained_by(tr, options)
            old, old_steps = trained_by(release(), options)
            found = [("steps", steps, old_steps)]
            if tok and old:
                found += against_release(tok, old, few_texts())
                larger = (each.extend(special_tokens=["<new>"]) for each in (tok, old))
                found += against_release(*larger, ["a <new> b"])
            given = {key: options[key] for key in options.keys() & counting}
            counts = release().count_words(CORPUS.splitlines(keepends=True), **given)
            found.append(("counts of words", tr.count_words(counts, **given), counts))
            yield from (((options, subject), *results) for subject, *results in found)

    yield f"{LAST_RELEASE}: training", cases()


RELEASED_FILES = [*HUB, "falcon", "phi3", "gemma", "metaspace-first", *RANK_FILES]


def released_files():
    inputs = texts()[::12] + random_texts(300, ["<s>", "[SEP]", "<|endoftext|>"], seed=7)
    for name in RELEASED_FILES:
        tok, old = tr.load(path_of(name)), release().load(path_of(name))
        yield f"{LAST_RELEASE}: {name}", against_release(tok, old, inputs)


def made_by(module, source):
    """Return what a release makes of train's options or of a file, or None if it refuses them."""
    if isinstance(source, dict):
        return trained_by(module, source)[0]
    with suppress(module.TokenizerError):
        return module.load(source)


def saved_by(module, old, name, inputs):
    return loads_whole(saved(old, module), old, name, inputs)


def loads_whole(path, old, name, inputs):
    """Hold the file at `path` against a release's tokenizer, `old`."""
    tok = tr.load(path)
    yield (name, "content"), tok._pipeline.describe(), json.loads(Path(path).read_bytes())
    yield (name, "vocab"), dict(tok.vocab), dict(old.vocab)
    for text in inputs:
        ids = old.encode(text, allow_special=True)
        ours = tok.encode(text, allow_special=True), tok.decode(ids)
        yield (name, text), ours, (ids, old.decode(ids))


def saved_files(step=None):
    """What a release saved loads whole, with its ids. Usually the releases take turns."""
    sources, missing = list(training_options()), None
    for name in RELEASED_FILES:
        try:
            sources.append(path_of(name))
        except NoData as error:
            missing = error
    sources.append(with_ties())
    sources += [path for _, path in sentencepiece_models()]
    hf_hub_download(HUB["bert-cased"], "tokenizer_config.json")
    sources.append(hf_hub_download(HUB["bert-cased"], "vocab.txt"))
    step = step or len(RELEASES)
    for i, version in enumerate(RELEASES):
        cases, count = [], 0
        for source in sources[i % step :: step]:
            if old := made_by(release(version), source):
                cases += saved_by(release(version), old, source, few_texts())
                count += 1
        yield f"{version}: {count} files that it saves", cases
    if missing:  # the report then says that the rest was left out
        raise missing


def saved_extra_merges():
    """A copy from 2.x has extra_merges. One from 1.x lacks them, and keeps its own ids too."""
    paths = list(baichuan_models())
    for version in RELEASES:
        module, cases = release(version), []
        for path in paths:
            if old := made_by(module, path):
                cases += saved_by(module, old, path, odd_texts(300))
                has_key = "extra_merges" in Path(saved(old, module)).read_text("utf-8")
                cases.append(("extra_merges", has_key, not version.startswith("1.")))
        if cases or version == LAST_RELEASE:  # the first releases read no .model
            yield f"{version}: models like Baichuan's that it saves", cases


def is_refused(path, cause):
    try:
        tr.load(path)
    except tr.TokenizerError as error:
        return cause in str(error)
    return False


def upgraded_without_table(module, normalizer, step):
    """Have a release save T5's file with `normalizer`. Then put `step` in its place."""
    path = Path(SCRATCH.name, "without_table.json")
    file = json.loads(Path(path_of("t5")).read_bytes())
    path.write_text(json.dumps(file | {"normalizer": normalizer}))
    old = module.load(path)
    copy = Path(saved(old, module))
    refusals = [is_refused(each, "has lost its table") for each in (path, copy)]
    yield "both are refused", refusals, [True, True]
    copy.write_text(json.dumps(json.loads(copy.read_bytes()) | {"normalizer": step}))
    yield from loads_whole(copy, old, normalizer["type"], ["…", "m²", *few_texts()])


def saved_without_table():
    """The README's step for a normalizer that has lost its table, alone and in a Sequence."""
    lost, other = {"type": "Precompiled", "precompiled_charsmap": None}, {"type": "Lowercase"}
    both, rest = ({"type": "Sequence", "normalizers": each} for each in ([lost, other], [other]))
    for version in [version for version in RELEASES if version < "2.2"]:  # later ones refuse it
        cases = [*upgraded_without_table(release(version), lost, None)]
        cases += upgraded_without_table(release(version), both, rest)
        yield f"{version}: a copy without its table, after the step for upgrading", cases


def saved_with_a_long_strip():
    """The README's step for a decoder Strip of several characters, which keeps the ids."""
    strip = {"type": "Strip", "content": "ab", "start": 1, "stop": 0}
    file = json.loads(Path(saved(tr.train(CORPUS, merges=50))).read_bytes())
    path = Path(SCRATCH.name, "long_strip.json")
    path.write_text(json.dumps(file | {"decoder": strip}))
    cases = []
    for version in RELEASES:
        if old := made_by(release(version), path):
            copy = Path(saved(old, release(version)))
            cases.append((version, is_refused(copy, "Strip needs"), True))
            step = {"decoder": strip | {"content": "a"}}
            copy.write_text(json.dumps(json.loads(copy.read_bytes()) | step))
            tok = tr.load(copy)
            cases.append((version, dict(tok.vocab), dict(old.vocab)))
            peer = hf.Tokenizer.from_file(str(copy))
            for text in ["a", "ab", "ba", *few_texts()]:
                ids = old.encode(text)
                ours = tok.encode(text), tok.decode(ids)
                cases.append(((version, text), ours, (ids, peer.decode(ids))))
            cases.append((version, tok.decode(old.encode("ab")), "b"))
    yield "copies with a long Strip, after the step for upgrading", cases


def all_saved_files():
    return saved_files(step=1)


def released_commands():
    english, kannada = data("udhr/eng.txt"), data("udhr/kan.txt")
    both = f"{english} {kannada}"
    commands = [
        f"train {both} -o bpe --vocab-size 900 --temperature 1 --keep-marks",
        f"train {both} -o uni --vocab-size 900 --algorithm unigram --normalize nfkc lowercase",
        f"train {both} -o wp --vocab-size 900 --algorithm wordpiece --split bert --score ratio "
        "--special-tokens [C] --template $A --no-byte-fallback --coverage 0.99",
        f"train {english} -o bytes --vocab-size 9000 --byte-level --split gpt2",
        f"train {english} -o nmt --vocab-size 500 --split whitespace --end-of-word </w>",
        f"encode bpe {kannada} --dropout 0.1 --seed 1",
        f"encode uni {english} --alpha 0.5 --seed 2 --pieces",
        f"encode nmt {english} --joiner @@",
        f"encode {path_of('t5')} {english} --allow-special --no-template",
        "decode bpe ids",
        f"decode wp {english}",
        f"compare -m bpe -m wp -m bytes -m {path_of('gpt2')} {both}",
        "encode missing",
        "train",
    ]

    def results(module):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "ids").write_text("300 400 500\n\n600\n")
            for command in commands:
                arguments = [sys.executable, module.__file__, *command.split()]
                done = subprocess.run(arguments, cwd=folder, capture_output=True)
                yield done.returncode, done.stdout, bool(done.stderr), sorted(os.listdir(folder))

    yield f"{LAST_RELEASE}: commands", zip(commands, results(tr), results(release()), strict=True)


USUAL = [published, released_files, released_training, saved_files, rank_files, version_2]
USUAL += [sentencepiece_files, bert_files, part_one_recipe, llama_cpp, known_answers]
USUAL += [released_commands, extended_llama, tied_scores, like_baichuan, saved_extra_merges]
USUAL += [saved_without_table, special_letters, known_letters, control_letters]
USUAL += [kimi_and_trinity, random_patterns, own_files, readme, padding_and_truncation]
USUAL += [word_counts, other_corpora, prefix_and_markdown, suffix_in_text, saved_with_a_long_strip]
USUAL += [counted_lines]
OTHERS = [all_saved_files, quality, random_version_2, real_gemma, extended, components, trained]
OTHERS += [languages, recipes, like_yi, bert_flags, subword_nmt, treebank]
OTHERS += [scripts, control_space, signal_recipe, transformers_recipe, patterns_in_version_2]
OTHERS += [letters_in_random_pipelines]


def report(check):
    """Run a check. Return the lines of its report, whether it failed, and what it left out."""
    gc.set_threshold(200_000)  # fewer scans of large vocabularies save a tenth of the time
    output, failed, start = [], False, time.perf_counter()
    try:
        for title, cases in check():
            cases = list(cases)
            wrong = [case for case in cases if case[1] != case[2]]
            output.append(f"{title:68}{len(cases):8,}{len(wrong):12,}")
            for case in sorted(wrong, key=lambda case: len(repr(case)))[:3]:
                output.append(
                    "    input {!a:.300}\n    ours {!a:.300}\n    theirs {!a:.300}".format(*case)
                )
            failed |= bool(wrong) or not cases
    except NoData as missing:
        part = f"the rest of {check.__name__}" if output else check.__name__
        return output, failed, f"{part}, which needs {missing}"
    return [*output, f"({check.__name__}: {time.perf_counter() - start:.0f} s)"], failed, None


def compare(checks):
    """Run two checks at a time, each process with a scratch folder of its own."""
    print(f"{'comparison':68}{'cases':>8}{'mismatches':>12}", flush=True)
    failures, left_out = [], []
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        for check, (output, failed, omission) in zip(checks, pool.map(report, checks), strict=True):
            for line in output:
                print(line, flush=True)
            if failed:
                failures.append(check.__name__)
            if omission:
                left_out.append(omission)
    for omission in left_out:
        print(f"Left out: {omission} in {DATA}")
    if not any(DATA.glob("text/*.txt")) or not any(DATA.glob("udhr/*.txt")):
        print(f"{DATA} lacks text/ or udhr/, so the other comparisons had less text.")
    return f"Mismatches in {', '.join(failures)}" if failures else 0


def chosen(functions, names):
    """Return the functions that the command line names, or all of them."""
    known = {function.__name__: function for function in functions}
    if unknown := set(names) - known.keys():
        sys.exit(f"unknown {', '.join(unknown)}: choose from {', '.join(known)}")
    return [known[name] for name in names or known]


if __name__ == "__main__":
    names = [] if sys.argv[1:] == ["all"] else sys.argv[1:] or [check.__name__ for check in USUAL]
    sys.exit(compare(chosen(USUAL + OTHERS, names)))
