"""report.html: one file, with its pictures and audio inside, that needs no network."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import soundfile
from matplotlib.figure import Figure

from mtda_sb.data.audio.audit import facts_of
from mtda_sb.data.audio.reading import AudioFile, read_excerpt
from mtda_sb.decoding.decoder import Decoder
from mtda_sb.evaluation.held_out import HeldOut
from mtda_sb.evaluation.metrics import Scorer, Scores
from mtda_sb.evaluation.mistakes import Mistake, worst_mistakes
from mtda_sb.evaluation.tables import class_rows, remarks, summary_rows
from mtda_sb.evaluation.tuning import decode_all
from mtda_sb.labels.records import Event
from mtda_sb.report import plots
from mtda_sb.report.templates import render
from mtda_sb.utils.files import write_text

MISTAKES = 3  # of each kind, per source
LONGEST_EXCERPT = 8.0
EXCERPT_RATE = 16000


def _inline(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _picture(figure: Figure) -> str:
    return _inline("image/png", plots.png(figure))


def _example(
    mistake: Mistake, file: AudioFile, scores: Scores, column: int, detected: Sequence[Event], labelled: Sequence[Event]
) -> dict[str, Any]:
    event, own = mistake.event, scores[mistake.recording]
    margin = min(1.5, max(0.4, event.offset - event.onset))
    start = max(float(own.edges[0]), event.onset - margin)
    span = start, min(own.duration, event.offset + margin, start + LONGEST_EXCERPT)
    audio = io.BytesIO()
    samples = read_excerpt(file, facts_of(file).layout, EXCERPT_RATE, *span)
    soundfile.write(audio, samples.clip(-1, 1), EXCERPT_RATE, "PCM_16", format="WAV")
    figure = plots.recording_figure(file, mistake.recording, own, {event.label: column}, detected, labelled, span)
    return {"mistake": mistake, "picture": _picture(figure), "audio": _inline("audio/wav", audio.getvalue())}


def _section(name: str, held_out: HeldOut, raw: Scores, decoder: Decoder, values: Mapping[str, Any]) -> dict[str, Any]:
    reference, classes = held_out.references[name], decoder.classes
    section = {
        "title": f"{held_out.split}/{name}",
        "table": class_rows(values),
        "remarks": remarks(values),
    }
    if reference.kind == "weak":
        return section
    scorer = Scorer(decode_all(decoder, raw), classes, reference)
    detected = {recording: decoder.events(scores) for recording, scores in raw.items()}
    worst = worst_mistakes(raw, detected, classes, reference, MISTAKES)
    files = {recording.name: recording.file for recording in held_out.sources[name].recordings}
    examples = {
        title: [
            _example(
                mistake,
                files[mistake.recording],
                raw,
                classes.index(mistake.event.label),
                detected[mistake.recording],
                reference.events[mistake.recording],
            )
            for mistake in mistakes
        ]
        for title, mistakes in zip(("Worst misses", "Worst false alarms"), worst, strict=True)
    }
    curves = plots.curves_figure(scorer.psds().curves, scorer.mpauc().curves)
    return section | {"curves": _picture(curves), "examples": examples}


def write_report(
    path: Path,
    results: Mapping[str, Any],
    held_out: HeldOut,
    raw: Mapping[str, Scores],
    decoder: Decoder,
    inside: Mapping[str, Figure],
) -> None:
    """`raw` are the scores on `held_out`, by source. `inside` are pictures of the model, by title."""
    page = render(
        "page.html",
        run=path.resolve().parent.name,
        summary=summary_rows(results),
        learning=_picture(plots.learning_figure(results["history"])) if results.get("history") else None,
        sections=[_section(name, held_out, raw[name], decoder, results[held_out.split][name]) for name in raw],
        inside={title: _picture(figure) for title, figure in inside.items()},
        note=results["data"].get("note"),
        warnings=results["data"]["warnings"],
    )
    write_text(path, page)
