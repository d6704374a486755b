"""One function per command. Each imports only what it needs, so `check` and `evaluate` never load torch."""

import json
import re
import shlex
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from mtda_sb.evaluation.tables import remarks, short_of_goal, summary_rows
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.text_tables import plain_table


def _show(results: dict[str, Any], model: Path) -> None:
    from mtda_sb.evaluation.diagnosis import diagnose

    print(plain_table(*summary_rows(results)))
    for split in ("valid", "test"):
        for name, values in results.get(split, {}).items():
            for sentence in remarks(values):
                print(f"{split}/{name}: {sentence}")
    if note := results["data"].get("note"):
        print(note)
    if "goal" in results:
        print(short_of_goal(results))
    if not model.exists():  # --debug keeps nothing
        return
    if fault := diagnose(results):
        print(f"\n{fault}\n\nThe model is in {model}.")
        return
    audio = next(iter((results["data"]["test"] or results["data"]["valid"]).values()))["example"]
    print(f"\nThe model is in {model}. Try it:\n  {shlex.join(['mtda-sb', 'detect', str(model), audio])}")


def train(arguments: Namespace) -> None:
    from mtda_sb.config.overrides import read_command

    recipe = read_command(arguments.words)

    import torch.distributed
    from speechbrain.utils.distributed import if_main_process

    from mtda_sb.runs import run

    folder, results = run.train(recipe)
    if if_main_process() and results:
        _show(results, folder / "model")
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def check(arguments: Namespace) -> int:
    from mtda_sb.config.datasets import locate_corpus
    from mtda_sb.data.checks import check_corpus
    from mtda_sb.data.corpus import read_corpus
    from mtda_sb.data.summary import describe, summarise

    is_dataset = arguments.corpus in ("dcase2024", "dcase2024_public") and not Path(arguments.corpus).exists()
    corpus = read_corpus(
        *locate_corpus(None if is_dataset else arguments.corpus, arguments.corpus, arguments.data_folder, None)
    )
    check_corpus(corpus, arguments.frame_seconds, arguments.allow_incomplete_test)
    summary = summarise(corpus)
    print(json.dumps(summary, indent=2) if arguments.json else describe(summary))
    for problem in corpus.findings.problems:
        print(f"Error: {problem}", file=sys.stderr)
    return bool(corpus.findings.problems)


def detect(arguments: Namespace) -> None:
    from mtda_sb.cli.detect import detect

    detect(arguments)


def classes(arguments: Namespace) -> None:
    from mtda_sb.cli.models import open_detector
    from mtda_sb.inference.ready_made import audioset_classes, is_ready_made

    print("\n".join(audioset_classes() if is_ready_made(arguments.model) else open_detector(arguments).classes))


def evaluate(arguments: Namespace) -> None:
    from mtda_sb.cli.evaluate import evaluate

    evaluate(arguments)


def review(arguments: Namespace) -> None:
    from mtda_sb.cli.review import review

    review(arguments)


def count(arguments: Namespace) -> None:
    from mtda_sb.cli.count import count

    count(arguments)


def tune(arguments: Namespace) -> None:
    from mtda_sb.runs import after

    _show(after.tune(arguments.run, vars(arguments)), arguments.run / "model")


def ensemble(arguments: Namespace) -> None:
    from mtda_sb.runs import after

    _show(after.ensemble(arguments.runs, arguments.output, arguments.rule, vars(arguments)), arguments.output)


def study(arguments: Namespace) -> None:
    from mtda_sb.runs.study import run_study

    print(run_study(arguments.words[0], arguments.words[1:], arguments.output_folder, arguments.seeds))


def synthesize(arguments: Namespace) -> None:
    from mtda_sb.synthesis import sound_folders
    from mtda_sb.synthesis.mixing import Mixing

    if arguments.events[0] > arguments.events[1] or arguments.snr[0] > arguments.snr[1]:
        raise UserError("--events and --snr take the lower value first.")
    try:
        re.compile(arguments.origin or "")
    except re.error as error:
        raise UserError(f"--origin is not a regular expression: {error}.") from None
    mixing = Mixing(arguments.seconds, tuple(arguments.events), snr_db=tuple(arguments.snr))
    scenes = {split: getattr(arguments, split) for split in ("train", "valid", "test")}
    corpus = sound_folders.synthesize(
        arguments.sounds, arguments.output, arguments.backgrounds, scenes, mixing, arguments.origin, arguments.seed
    )
    print(f"Train on it with:\n  {shlex.join(['mtda-sb', 'train', 'small', '--corpus', str(corpus)])}")


def download(arguments: Namespace) -> None:
    from mtda_sb.config.datasets import dataset_script
    from mtda_sb.utils import downloads

    if arguments.what == "beats":
        print(downloads.fetch_beats(arguments.data_folder))
        return
    script, folder = dataset_script(arguments.what), arguments.data_folder or Path("data", arguments.what)
    downloads.download(script["DOWNLOADS"], folder)
    print(script["AFTER_DOWNLOAD"].format(folder=shlex.quote(str(folder))))


def export(arguments: Namespace) -> None:
    from mtda_sb.cli.models import keep_export, open_in_pytorch
    from mtda_sb.inference.export import export_onnx

    export_onnx(open_in_pytorch(arguments, "cpu"), arguments.output)
    keep_export(arguments, arguments.output)
    print(arguments.output)


def submit(arguments: Namespace) -> None:
    from mtda_sb.cli.submission import write_submission

    write_submission(
        arguments.runs, arguments.audio, arguments.output, arguments.energy, arguments.trust, arguments.device
    )
    print(arguments.output)
