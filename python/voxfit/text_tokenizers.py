"""A language model's tokenizer, as the tokenizer.json that the `tokenizers` library runs and Transformers
loads."""

import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from voxfit import hubs, tokens
from voxfit.peers.documents import read_json, read_text

_END = "<|endoftext|>"
_UNKNOWN = "<unk>"
_MOST_WORDS = 100_000
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
# Close enough to the byte-level splitting to learn merges from.
_RUN = re.compile(r" ?[^\W\d_]{1,32}| ?\d{1,32}| ?[^\s\w]{1,32}|\s{1,32}")


def write(setting: str, text: Path, file: Path) -> None:
    """`setting` is char, word or bpe:N, to learn from `text`; or a file, a folder or a hub id. Raises
    ValueError."""
    if setting in ("char", "word") or setting.startswith("bpe:"):
        content = _learn(setting, text)
    else:
        source = hubs.tokenizer(setting) if hubs.is_id(setting) else Path(setting)
        if not source.exists():
            raise ValueError(
                f'tokens is "{setting}", but must be char, word, bpe:N, a hub id, or a path that exists.'
            )
        content = _assemble(file_in(source) or source if source.is_dir() else source)
    file.write_text(json.dumps(content, ensure_ascii=False), encoding="utf-8")


def file_in(folder: Path) -> Path | None:
    return next(
        filter(Path.exists, (folder / name for name in ("tokenizer.json", "vocab.json", "vocab.txt"))), None
    )


def _assemble(file: Path) -> dict[str, Any]:
    if file.is_dir() or file.suffix.lower() not in (".json", ".txt"):
        raise ValueError(
            f"{file}: a language model needs a tokenizer.json, a vocab.json with merges.txt, or a vocab.txt."
        )
    if file.suffix.lower() == ".txt":
        return _with_added_tokens(_word_piece(file), file.parent)
    content = read_json(file)
    if isinstance(content.get("model"), dict):
        return content
    merges = [line.split() for line in read_text(file.with_name("merges.txt")).split("\n")]
    pairs = [pair for pair in merges if len(pair) == 2 and pair[0] != "#version:"]
    return _with_added_tokens(_byte_pairs(content, pairs), file.parent)


def _with_added_tokens(tokenizer: dict[str, Any], folder: Path) -> dict[str, Any]:
    if (folder / "added_tokens.json").exists():
        known = {token["content"] for token in tokenizer["added_tokens"]}
        added = sorted((number, token) for token, number in read_json(folder / "added_tokens.json").items())
        tokenizer["added_tokens"] += [
            _added(token, number, False) for number, token in added if token not in known
        ]
    return tokenizer


def _added(token: str, number: int, special: bool) -> dict[str, Any]:
    manner = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": number, "content": token, **manner, "special": special}


def _tokenizer(model: dict[str, Any], special: Iterable[str], **parts: Any) -> dict[str, Any]:
    added = [_added(token, model["vocab"][token], True) for token in special if token in model["vocab"]]
    absent = dict.fromkeys(
        ["truncation", "padding", "normalizer", "pre_tokenizer", "post_processor", "decoder"]
    )
    return {"version": "1.0", "added_tokens": added, **absent, **parts, "model": model}


def _byte_pairs(vocabulary: dict[str, int], merges: list[list[str]]) -> dict[str, Any]:
    model = {"type": "BPE", "vocab": vocabulary, "merges": merges}
    return _tokenizer(model, [_END], pre_tokenizer=_BYTE_LEVEL, decoder=_BYTE_LEVEL)


def _word_piece(file: Path) -> dict[str, Any]:
    # Only a line feed ends a line: BERT's vocabularies have tokens that other ways of splitting take for
    # breaks.
    lines = read_text(file).rstrip("\n").split("\n")
    vocabulary = {line.rstrip(" \t"): number for number, line in enumerate(lines)}
    if "" in vocabulary or not vocabulary.keys() >= {"[UNK]", "[CLS]", "[SEP]"}:
        raise ValueError(
            f"{file}: is not BERT's vocab.txt, which has a token on every line, [UNK], [CLS] and [SEP] among "
            "them."
        )
    beside = file.with_name("tokenizer_config.json")
    options = read_json(beside) if beside.exists() else {}
    return _tokenizer(
        {
            "type": "WordPiece",
            "vocab": vocabulary,
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
        ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"],
        normalizer={
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": options.get("tokenize_chinese_chars", True),
            "strip_accents": options.get("strip_accents"),
            "lowercase": options.get("do_lower_case", True),
        },
        pre_tokenizer={"type": "BertPreTokenizer"},
        post_processor={
            "type": "BertProcessing",
            **{kind: [f"[{kind.upper()}]", vocabulary[f"[{kind.upper()}]"]] for kind in ("sep", "cls")},
        },
        decoder={"type": "WordPiece", "prefix": "##", "cleanup": True},
    )


def _lines_of(text: Path) -> Iterator[str]:
    with text.open(encoding="utf-8", newline="\n") as stream:
        while lines := stream.readline(1 << 16):
            yield lines


def _numbered(pieces: Iterable[str]) -> dict[str, int]:
    return {piece: number for number, piece in enumerate(dict.fromkeys(pieces))}


def _learn(setting: str, text: Path) -> dict[str, Any]:
    if text.stat().st_size == 0:
        raise ValueError(
            f"tokens={setting} is learned from the training text, but data.train has none. Each line of a "
            'JSON file must be one object, such as {"text": "..."}. For ready ids, name a tokenizer.'
        )
    if setting == "char":
        characters: set[str] = set()
        for line in _lines_of(text):
            characters.update(line)
        model = {
            "type": "BPE",
            "vocab": _numbered([_UNKNOWN, *sorted(characters)]),
            "merges": [],
            "unk_token": _UNKNOWN,
        }
        return _tokenizer(model, [], decoder={"type": "Fuse"})
    if setting == "word":
        words: Counter[str] = Counter()
        for line in _lines_of(text):
            words.update(line.split())
            if len(words) > 4 * _MOST_WORDS:
                words = Counter(dict(words.most_common(_MOST_WORDS)))
        vocabulary = _numbered([_UNKNOWN, *(word for word, _ in words.most_common(_MOST_WORDS))])
        model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": _UNKNOWN}
        return _tokenizer(model, [], pre_tokenizer={"type": "WhitespaceSplit"})
    return _learn_byte_pairs(int(float(setting.removeprefix("bpe:"))), text)


def _byte_letters() -> list[str]:
    """GPT-2 writes each byte as a visible letter: itself if it is one in Latin-1, else the next from
    U+0100 on."""
    hidden = [byte for byte in range(256) if not (chr(byte).isprintable() and byte != ord(" "))]
    return [chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in range(256)]


def _learn_byte_pairs(size: int, text: Path) -> dict[str, Any]:
    """SentencePiece learns the merges, from runs of text that are spelled in those letters."""
    letters = _byte_letters()
    if size <= len(letters) + 1:
        raise ValueError(
            f"tokens is bpe:{size}, but the bytes and the end of a text alone are {len(letters) + 1} tokens."
        )
    with tempfile.TemporaryDirectory(dir=text.parent) as scratch:
        spelled, model = Path(scratch, "runs"), Path(scratch, "model")
        with spelled.open("w", encoding="utf-8") as runs:
            for line in _lines_of(text):
                print(
                    *(run.encode().decode("latin-1").translate(letters) for run in _RUN.findall(line)),
                    file=runs,
                )
        pieces = tokens.learn_merged_pieces(spelled, size, model)
    vocabulary = _numbered([*list(_numbered([*letters, *pieces]))[: size - 1], _END])
    halves = (
        [piece[:cut], piece[cut:]] for piece in vocabulary if piece != _END for cut in range(1, len(piece))
    )
    return _byte_pairs(vocabulary, [pair for pair in halves if all(half in vocabulary for half in pair)])
