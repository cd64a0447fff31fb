"""voxfit COMMAND [RECIPE] [key=value ...] [--json]"""

import argparse
import importlib.metadata
import json
import os
import re
import signal
import sys
from pathlib import Path
from typing import NoReturn

from voxfit import demo, engine, recipe_files
from voxfit.console import Console
from voxfit.reply import Reply, refusal
from voxfit.workers import launcher
from voxfit.workers import place as places
from voxfit.workers.place import FOLDER_VARIABLE

# Each command's purpose, and an example of its arguments.
_COMMANDS = {
    "check": ("measure the data and list every fault", "conformer-transducer data.train=train.tsv"),
    "plan": ("show how memory will be spent", "conformer-transducer data.train=train.tsv memory=8GiB"),
    "train": ("check, plan and train, or resume", "conformer-transducer data.train=train.tsv out=run"),
    "eval": ("loss, and WER and CER, perplexity, or EER and minDCF", "run data.valid=test.tsv"),
    "transcribe": ("turn audio files into text", "run a.wav b.flac"),
    "generate": ("continue a text", "openai-community/gpt2 prompt='Once upon a time'"),
    "embed": ("turn audio files into speaker embeddings", "run data.valid=wav.scp out=voices.npy"),
    "export": ("write a folder that FunASR, Transformers or 3D-Speaker loads", "run out=model"),
    "doctor": ("check the machine, and the links between workers", "devices=4 out=run"),
    "report": ("write one HTML page on a run", "run out=report.html"),
    "demo": ("the whole job on synthetic speech", ""),
}
_SETTING = re.compile(r"([\w.+-]+)=(.*)", re.DOTALL)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. `voxfit --help` shows the commands.")


def _parser() -> argparse.ArgumentParser:
    commands = [
        f"  {name:<12}{purpose}\n  {'':<12}  voxfit {name} {example}"
        for name, (purpose, example) in _COMMANDS.items()
    ]
    parser = _Parser(
        prog="voxfit",
        usage=__doc__,
        description="Trains speech and language models inside a memory budget.\n\ncommands:\n"
        + "\n".join(commands),
        epilog="RECIPE is a run's folder, a YAML file, a pretrained model's folder or hub id, or one of:\n  "
        + "\n  ".join(recipe_files.names()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=_COMMANDS, help=argparse.SUPPRESS)
    parser.add_argument("words", nargs="*", default=[], help=argparse.SUPPRESS)
    parser.add_argument("--json", action="store_true", help="print one JSON object on standard output")
    parser.add_argument("--version", action="version", version=importlib.metadata.version("voxfit"))
    return parser


def _run(arguments: list[str], place: places.Place) -> Reply:
    try:
        parsed = _parser().parse_intermixed_args(arguments or ["--help"])
    except ValueError as error:
        return refusal(str(error))
    settings: dict[str, str] = {}
    names = []
    for word in parsed.words:
        if match := _SETTING.fullmatch(word):
            # Not every shell expands a ~ that follows "data.train=".
            settings[match[1]] = str(Path(match[2]).expanduser()) if match[2].startswith("~/") else match[2]
        else:
            names.append(word)

    if parsed.command not in ("train", "doctor") and place.rank > 0:
        return Reply(0, {})
    if parsed.command == "report" and len(names) == 1:
        from voxfit.report import page

        return page.write(Path(names[0]), settings)
    if parsed.command == "demo" and not names:
        return demo.run(settings, Console())
    if parsed.command == "doctor" and not names:
        return engine.run("doctor", "", settings, Console())
    if "model" in (key.lstrip("+") for key in settings if key.startswith("+")):
        names.insert(0, "")
    if parsed.command == "check" and not names:
        names = ["conformer-transducer-tiny"]
    if parsed.command in ("demo", "doctor", "report") or not names:
        example = f"voxfit {parsed.command} {_COMMANDS[parsed.command][1]}".strip()
        problem = "takes no recipe" if names else "needs a recipe or a run"
        problem = "takes one run" if parsed.command == "report" else problem
        return refusal(f"{parsed.command} {problem}, as in `{example}`.")
    return engine.run(parsed.command, names[0], settings, Console(), names[1:])


def _show(reply: Reply, as_json: bool, leads: bool) -> None:
    if leads and as_json:
        print(json.dumps(reply.result))
    elif leads and reply.text:
        sys.stdout.buffer.write(reply.text.encode() + b"\n")
    sys.stdout.flush()
    if "error" in reply.result:
        print(f"voxfit: {reply.result['error']}", file=sys.stderr, flush=True)


def main() -> NoReturn:
    # Python's handler would wait for the native library to return. Training has its own, which saves first.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # OpenMP's threads wait by spinning, by default for milliseconds. On a machine that has other work, that
    # keeps the core from the thread that they wait for.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    arguments = sys.argv[1:]
    if FOLDER_VARIABLE in os.environ:
        launcher.follow_the_launcher()
    try:
        place = places.find(os.environ)
        reply = _run(arguments, place)
    except ValueError as error:
        place, reply = places.Place(), refusal(str(error))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if place.folder:
        launcher.reply_to_the_launcher(place, reply)
    else:
        _show(reply, "--json" in arguments, place.rank == 0)
    if place.size > 1:
        # Taking down process groups waits for the other workers, of which one may be gone.
        os._exit(0 if place.folder else reply.status)
    sys.exit(reply.status)
