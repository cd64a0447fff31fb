"""SentencePiece and Hugging Face tokenizers, imported only when a run uses one."""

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
    return Tokenizer(
        loaded.get_vocab_size(), lambda text: loaded.encode(text, add_special_tokens=False).ids, loaded.decode
    )


def learn_bpe(text: Path, pieces: int, model: Path) -> None:
    """In a process of its own, which gives all of the trainer's memory back. Raises ValueError."""
    command = [sys.executable, "-m", __name__, str(text), str(pieces), str(model)]
    finished = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if finished.returncode != 0:
        reason = finished.stderr.strip().rpartition("\n")[2].rpartition("] ")[2]
        raise ValueError(
            f"tokens=bpe:{pieces} cannot be learned from this text. SentencePiece says: {reason}"
        )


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


def _train(text: Path, pieces: int, model: Path) -> None:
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
            bos_id=-1,
            eos_id=-1,
            minloglevel=2,
        )


if __name__ == "__main__":
    _train(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
