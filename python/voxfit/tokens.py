"""SentencePiece and Hugging Face tokenizers, imported only when a run uses one."""

import array
import itertools
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

# SentencePiece's memory grows with the distinct text it gets; this much keeps it below any plan's bound.
_MOST_CHARACTERS = 300_000
_WORD = re.compile(r"\S{1,100}")


@dataclass(frozen=True)
class Tokenizer:
    size: int
    encode: Callable[[str], list[int]]
    decode: Callable[[list[int]], str]
    encode_documents: Callable[[list[str]], bytes] | None = None  # all their ids, as int32


def open_tokenizer(file: Path) -> Tokenizer:
    """A SentencePiece `.model`, or a `tokenizer.json`. Raises ValueError."""
    try:
        if file.suffix.lower() == ".model":
            import sentencepiece

            pieces = sentencepiece.SentencePieceProcessor(model_proto=file.read_bytes())
            return Tokenizer(pieces.get_piece_size(), pieces.encode, pieces.decode)
        import tokenizers

        loaded = tokenizers.Tokenizer.from_file(str(file))
        if hasattr(loaded, "compile"):  # from version 1.0
            loaded.truncation = loaded.padding = None
            loaded = loaded.compile()
        else:
            loaded.no_truncation()
            loaded.no_padding()
    except Exception as error:  # both libraries raise bare exceptions
        raise ValueError(f"{file}: cannot be read as a tokenizer: {error}") from error

    def encode_documents(texts: list[str]) -> bytes:
        ids = array.array("i")
        for encoding in loaded.encode_batch(texts):
            ids.fromlist(encoding.ids)
        return ids.tobytes()

    return Tokenizer(
        max(loaded.get_vocab().values(), default=-1) + 1,
        lambda text: loaded.encode(text, add_special_tokens=False).ids,
        loaded.decode,
        encode_documents,
    )


def learn_bpe(text: Path, pieces: int, model: Path, plain: bool = False) -> None:
    """In a process of its own, which gives all of the trainer's memory back. Raises ValueError."""
    command = [sys.executable, "-m", __name__, str(text), str(pieces), str(model), "plain" if plain else ""]
    finished = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if finished.returncode != 0:
        reason = finished.stderr.strip().rpartition("\n")[2].rpartition("] ")[2]
        raise ValueError(
            f"tokens=bpe:{pieces} cannot be learned from this text. SentencePiece says: {reason}"
        )


def learn_merged_pieces(text: Path, pieces: int, model: Path) -> list[str]:
    """In the order of their merges. Any letters of a word may join, and no piece marks a word's start."""
    import sentencepiece

    learn_bpe(text, pieces, model, plain=True)
    learned = sentencepiece.SentencePieceProcessor(model_proto=model.read_bytes())
    return [
        learned.id_to_piece(piece)
        for piece in range(learned.get_piece_size())
        if not learned.is_unknown(piece)
    ]


def _count_words(text: Path) -> Counter[str]:
    """The commonest words, and every character. BPE never joins words, so it needs only their counts."""
    words: Counter[str] = Counter()
    characters: set[str] = set()
    held = 0

    def commonest() -> Counter[str]:
        ranked = words.most_common()
        lengths = itertools.accumulate(len(word) for word, _ in ranked)
        return Counter(
            {
                word: count
                for (word, count), total in zip(ranked, lengths, strict=True)
                if total <= _MOST_CHARACTERS
            }
        )

    with text.open(encoding="utf-8") as sentences:
        for sentence in sentences:
            for word in _WORD.findall(sentence):
                if word not in words:
                    characters.update(word)
                    held += len(word)
                words[word] += 1
            if held > 4 * _MOST_CHARACTERS:
                words, held = commonest(), _MOST_CHARACTERS
    words = commonest()
    words.update(sorted(characters.difference(*words)))
    return words


def _train(text: Path, pieces: int, model: Path, plain: bool) -> None:
    import sentencepiece

    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as counts, model.open("wb") as writer:
        counts.writelines(f"{word}\t{count}\n" for word, count in _count_words(text).items())
        counts.flush()
        sentencepiece.SentencePieceTrainer.train(
            input=counts.name,
            input_format="tsv",
            model_writer=writer,
            model_type="bpe",
            vocab_size=pieces,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            add_dummy_prefix=not plain,
            split_by_unicode_script=not plain,
            split_by_number=not plain,
            bos_id=-1,
            eos_id=-1,
            minloglevel=2,
        )


if __name__ == "__main__":
    _train(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]), bool(sys.argv[4]))
