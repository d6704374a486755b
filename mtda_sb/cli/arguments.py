"""The command line's grammar. Nothing heavy is imported here."""

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

TRAIN_HELP = """\
Train a detector, or continue a run that stopped.

  mtda-sb train demo                               generated data, a few minutes
  mtda-sb train quick --corpus my/corpus.yaml      your recordings, on a CPU
  mtda-sb train mtda --data_folder DIR             the paper, on DCASE 2024
  mtda-sb train small mona --corpus FILE --lr 0.002 --adapter.hidden 32

A recipe is a YAML file or the name of a shipped one. Later files override earlier ones, and
--key value overrides any key of hparams/mtda.yaml. The usual ones:

  --output_folder DIR   --corpus FILE        --seed N          --number_of_epochs N
  --window_seconds S    --frame_seconds S    --skip_test       --device cpu|cuda:0
"""
DECODERS = ["auto", "none", "median", "adaptive_median", "boxes"]
MODEL_HELP = "a model folder, a hub ID, an exported .onnx file, or a ready-made one: audioset, audioset-beats"
CLOCK_HELP = "read each recording's start from its name, as in %%Y%%m%%d_%%H%%M%%S"
Parser = argparse.ArgumentParser


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _within(kind: Callable[[str], Any], low: float, high: float = math.inf) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not low <= (value := kind(text)) <= high or math.isinf(value):
            raise argparse.ArgumentTypeError(
                f"must be at least {low:g}" + (f" and at most {high:g}" * (high < math.inf))
            )
        return value

    return number


def _threshold(text: str) -> tuple[str | None, float]:
    """0.4, or dog=0.4 for one class."""
    label, named, value = text.rpartition("=")
    return label if named else None, _within(float, 0, 1)(value)


def _shard(text: str) -> tuple[int, int]:
    number, _, parts = text.partition("/")
    if not (number.isdecimal() and parts.isdecimal() and 1 <= int(number) <= int(parts)):
        raise argparse.ArgumentTypeError("must be K/N with K from 1 to N, such as 2/8")
    return int(number), int(parts)


def _threshold_option(parser: Parser, default: str) -> None:
    summary = f"for all classes, or as CLASS=T for one; may be repeated (default: {default})"
    parser.add_argument("--threshold", type=_threshold, action="append", default=[], metavar="T", help=summary)


def _setting_option(parser: Parser, name: str, summary: str) -> None:
    parser.add_argument(name, action="append", default=[], metavar="LINE", help=summary)


def _listening_options(parser: Parser) -> None:
    parser.add_argument("--classes", nargs="+", metavar="CLASS", help="report only these")
    _threshold_option(parser, "the model's")
    parser.add_argument("--channel", type=_within(int, 1), help="hear only this one, counted from 1 (default: a mix)")
    parser.add_argument("--allow_truncated", action="store_true", help="score files that are cut short")
    step = "the share of a window between the starts of two: 1 is fastest (default: the model's)"
    parser.add_argument("--window_step", type=_within(float, 0.01, 1), metavar="SHARE", help=step)
    parser.add_argument("--batch_size", type=_within(int, 1, 4096), metavar="N", help="windows that are scored at once")
    _model_options(parser)


def _model_options(parser: Parser) -> None:
    parser.add_argument("--device", help="such as cpu or cuda:0 (default: a GPU if there is one)")
    parser.add_argument("--trust", action="store_true", help="let the model import and run code from other packages")


def _choice_options(parser: Parser) -> None:
    parser.add_argument("--decoder", choices=DECODERS, default="auto", help="the kind to choose from (default: all)")
    goal = parser.add_argument_group("a goal for each class's threshold (default: the best F1)")
    goal.add_argument("--min_precision", type=_within(float, 0, 1), metavar="P", help="the share of hits that are real")
    goal.add_argument("--max_false_alarms_per_hour", type=_within(float, 0), metavar="N")
    parser.add_argument("--corpus", type=_path, help="the corpus file, if it has moved")
    parser.add_argument("--data_folder", type=_path, help="the folder that its paths start from")
    parser.add_argument("--skip_test", action="store_true", help="score on validation only")
    parser.add_argument("--allow_incomplete_test", action="store_true", help="score a test set that lacks recordings")
    _model_options(parser)


def _train(parser: Parser) -> None:
    parser.description, parser.formatter_class = TRAIN_HELP, argparse.RawDescriptionHelpFormatter
    parser.usage = "mtda-sb train RECIPE... [--key value]..."


def _check(parser: Parser) -> None:
    parser.add_argument("corpus", help="a corpus file")
    parser.add_argument("--data_folder", help="the folder that its paths start from (default: its own)")
    parser.add_argument("--frame_seconds", type=_within(float, 1e-4), default=0.064, help="the resolution to check for")
    parser.add_argument("--allow_incomplete_test", action="store_true", help="missing test recordings only warn")
    parser.add_argument("--json", action="store_true")


def _detect(parser: Parser) -> None:
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument("audio", nargs="+", help="files and folders, or - for raw PCM on standard input")
    parser.add_argument("--output", type=_path, help="a file, or a folder for one file per recording")
    parser.add_argument("--format", type=str.lower, choices=["tsv", "csv", "xlsx", "json", "audacity", "raven", "jams"])
    parser.add_argument("--scores", type=_path, metavar="DIR", help="also write frame scores for sed_scores_eval")
    parser.add_argument("--plot", type=_path, nargs="?", const=Path("plots"), metavar="DIR", help="also draw pictures")
    parser.add_argument("--labels", type=_path, help="reference labels to draw in the pictures")
    parser.add_argument("--clock", metavar="FORMAT", help=CLOCK_HELP)
    parser.add_argument("--shard", type=_shard, metavar="K/N", help="take only the K-th of N parts of the recordings")
    _listening_options(parser)
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument("--skip_finished", action="store_true", help="continue an earlier command with this --output")
    existing.add_argument("--overwrite", action="store_true", help="replace files that may hold labels")
    live = parser.add_argument_group("raw PCM")
    live.add_argument("--sample_rate", type=_within(int, 1000), help="default: the model's, usually 16000")
    live.add_argument("--channels", type=_within(int, 1, 64), help="default: 1")
    live.add_argument("--pcm", choices=["s16le", "s32le", "f32le", "u8"], help="default: s16le")
    live.add_argument("--report_starts", action="store_true", help="also print a row with no offset as an event begins")


def _classes(parser: Parser) -> None:
    parser.add_argument("model", help=MODEL_HELP)
    _model_options(parser)


def _evaluate(parser: Parser) -> None:
    parser.add_argument("--labels", type=_path, required=True, help="a label table, or a folder of label files")
    scored = parser.add_mutually_exclusive_group(required=True)
    scored.add_argument("--scores", type=_path, metavar="DIR", help="one score file per recording")
    scored.add_argument("--events", type=_path, metavar="TABLE", help="any tool's events, in any label format")
    scored.add_argument("--model", help="a model to run on --audio")
    lengths = parser.add_mutually_exclusive_group(required=True)
    lengths.add_argument("--durations", type=_path, help="a table with the columns filename and duration")
    lengths.add_argument("--audio", type=_path, metavar="DIR", help="the recordings, to read their durations from")
    parser.add_argument("--classes", nargs="+", metavar="CLASS", help="score only these")
    _threshold_option(parser, "0.5 for scores, 0 for events, and a model's own")
    alias: dict[str, Any] = {"nargs": 2, "action": "append", "default": [], "metavar": ("LABEL", "CLASS")}
    parser.add_argument("--alias", help="the label also counts as the class, as in a corpus file", **alias)
    parser.add_argument(
        "--annotated", help="a table of the spans that were listened to, a label that marks them, or all"
    )
    _setting_option(parser, "--setting", "a line of a corpus file, such as 'time_unit: samples'")
    _setting_option(parser, "--events_setting", "the same for the table of --events")
    parser.add_argument("--label_column", help="the column that holds the class, if several could")
    parser.add_argument("--allow_incomplete_test", action="store_true", help="score the recordings that have scores")
    parser.add_argument("--json", action="store_true")
    _model_options(parser)


def _review(parser: Parser) -> None:
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument("audio", nargs="+", help="files and folders")
    parser.add_argument("--output", type=_path, required=True, metavar="DIR", help="for the page, and your verdicts")
    parser.add_argument("--count", type=_within(int, 1, 10_000), default=100, help="how many hits (default: 100)")
    parser.add_argument(
        "--reviewed", type=_path, nargs="+", default=[], metavar="TABLE", help="further hits to leave out"
    )
    _listening_options(parser)


def _count(parser: Parser) -> None:
    parser.add_argument("table", type=_path, help="events from detect, or in any label format")
    parser.add_argument("--by", type=str.lower, choices=["hour", "day", "recording"], default="recording")
    parser.add_argument("--clock", metavar="FORMAT", help=f"{CLOCK_HELP}, if the table lacks it")
    parser.add_argument("--audio", type=_path, metavar="DIR", help="the recordings, if the table lacks their lengths")
    parser.add_argument("--output", type=_path, help="a .tsv or .csv file (default: standard output)")
    plot: dict[str, Any] = {"nargs": "?", "const": Path("activity.png"), "metavar": "FILE"}
    parser.add_argument("--plot", type=_path, help="draw activity by day and hour (default: activity.png)", **plot)
    parser.add_argument("--overwrite", action="store_true", help="replace existing files")
    _setting_option(parser, "--setting", "a line of a corpus file, such as 'time_unit: samples'")


def _tune(parser: Parser) -> None:
    parser.add_argument("run", type=_path, help="the output folder of a finished run")
    _choice_options(parser)


def _ensemble(parser: Parser) -> None:
    parser.add_argument("runs", type=_path, nargs="+", help="the output folders of finished runs")
    parser.add_argument("--output", type=_path, required=True, help="the model folder to write")
    parser.add_argument(
        "--rule", choices=["auto", "mean_score", "mean_logit", "best_member", "per_domain"], default="auto"
    )
    _choice_options(parser)


def _study(parser: Parser) -> None:
    parser.usage = "mtda-sb study FILE [RECIPE...] [--output_folder DIR] [--seeds N...] [--key value]..."
    parser.epilog = "Further recipes and overrides apply to every run: mtda-sb study table1 demo"
    parser.add_argument("--output_folder", type=_path, help="default: results/<name of the study>")
    parser.add_argument("--seeds", type=_within(int, 0), nargs="+", help="default: those in the file")


def _synthesize(parser: Parser) -> None:
    parser.add_argument("sounds", type=_path, help="isolated sounds, one subfolder per class")
    parser.add_argument("--output", type=_path, required=True, metavar="DIR")
    parser.add_argument("--backgrounds", type=_path, metavar="DIR", help="default: generated noise")
    for split, count in (("train", 500), ("valid", 100), ("test", 100)):
        parser.add_argument(
            f"--{split}", type=_within(int, 1, 100_000), default=count, help=f"scenes (default: {count})"
        )
    parser.add_argument("--seconds", type=_within(float, 0.5, 600), default=10.0, help="per scene (default: 10)")
    pair: dict[str, Any] = {"nargs": 2, "metavar": ("LEAST", "MOST")}
    parser.add_argument("--events", type=_within(int, 0, 1000), default=[1, 4], help="per scene (default: 1 4)", **pair)
    parser.add_argument("--snr", type=_within(float, -40, 60), default=[6, 30], help="in dB (default: 6 30)", **pair)
    parser.add_argument("--origin", metavar="REGEX", help="finds, in a file's name, the recording that it was cut from")
    parser.add_argument("--seed", type=_within(int, 0), default=0)


def _download(parser: Parser) -> None:
    parser.add_argument("what", choices=["dcase2024", "esc10", "beats"])
    parser.add_argument("--data_folder", type=_path, help="default: data/<name>, or the Hugging Face cache for beats")


def _export(parser: Parser) -> None:
    parser.add_argument("model", help="a model folder, a hub ID, audioset or audioset-beats")
    parser.add_argument("--output", type=_path, default=Path("model.onnx"), help="default: model.onnx")
    parser.add_argument("--trust", action="store_true", help="let the model import and run code from other packages")


def _submit(parser: Parser) -> None:
    parser.add_argument("runs", type=_path, nargs=3, metavar="RUN", help="three runs of one system")
    parser.add_argument("--audio", type=_path, required=True, metavar="DIR", help="the evaluation clips")
    parser.add_argument("--output", type=_path, required=True, metavar="DIR")
    parser.add_argument("--energy", action="store_true", help="measure the energy used, with CodeCarbon")
    _model_options(parser)


COMMANDS = {
    _train: "train a detector from a recipe",
    _check: "describe a corpus, and list what is wrong with it",
    _detect: "find events in recordings or in live audio",
    _classes: "list a model's classes, one a line",
    _evaluate: "score a model, a table of events or score files against labels",
    _review: "write a page on which to listen to hits, and say which are real",
    _count: "count events per hour, day or recording",
    _tune: "choose a finished run's decoders and thresholds again",
    _ensemble: "combine finished runs into one model",
    _study: "train systems times seeds, and tabulate the results",
    _synthesize: "mix isolated sounds into a labelled corpus",
    _download: "fetch public data or weights",
    _export: "write a model as ONNX",
    _submit: "write the score folders of a DCASE 2024 submission",
}


def parse(words: Sequence[str]) -> argparse.Namespace:
    """For train and study, `words` on the result holds the recipes and their overrides."""
    parser = Parser(prog="mtda-sb", description="Sound event detection: audio in, events with times out.")
    choices = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for define, summary in COMMANDS.items():
        define(choices.add_parser(define.__name__[1:], help=summary, description=summary, allow_abbrev=False))
    if not words or words[0] not in ("train", "study"):
        return parser.parse_args(words)
    arguments, rest = parser.parse_known_args(words)
    if not rest or rest[0].startswith("--"):
        choices.choices[words[0]].error("name a YAML file first; --help shows examples")
    arguments.words = rest
    return arguments
