"""What `mtda-sb check` says about a corpus, as data and as text."""

from collections import Counter
from statistics import median
from typing import Any

from mtda_sb.data.checks import event_durations
from mtda_sb.data.corpus import Corpus
from mtda_sb.data.corpus_file import SPLITS
from mtda_sb.data.recordings import Source
from mtda_sb.utils.text_tables import plain_table


def summarise(corpus: Corpus) -> dict[str, Any]:
    domains = {source.spec.domain: list(source.annotated) for source in corpus.train if source.kind != "unlabeled"}
    return {
        **{split: {source.name: _summarise_source(source) for source in getattr(corpus, split)} for split in SPLITS},
        "classes": list(corpus.classes),
        "domains": domains,
        **corpus.about,
        "absent": corpus.absent,
        "held_out": corpus.held_out,
        "removed": corpus.removed,
        "warnings": corpus.findings.warnings,
        "problems": corpus.findings.problems,
    }


def _summarise_source(source: Source) -> dict[str, Any]:
    counts = Counter(event.label for recording in source.recordings for event in recording.events)
    counts.update(tag for recording in source.recordings for tag in recording.tags)
    per_class: dict[str, dict[str, Any]] = {label: {"events": counts[label]} for label in sorted(counts)}
    for label, lengths in event_durations([source]).items():
        per_class[label] |= {"shortest": min(lengths), "median": median(lengths), "longest": max(lengths)}
    labelled = [] if source.kind == "unlabeled" else source.recordings
    return {
        "kind": source.kind,
        "domain": source.spec.domain,
        "recordings": len(source.recordings),
        "hours": sum(recording.duration for recording in source.recordings) / 3600,
        "annotated_hours": sum(end - start for each in labelled for start, end in each.heard) / 3600,
        "unsure_seconds": sum(recording.unsure_seconds for recording in labelled),
        "events": counts.total(),
        "classes": list(per_class),
        "per_class": per_class,
        "missing": len(source.missing),
        "left_out": source.left_out,
        "coverage": source.coverage,
        "example": str(source.recordings[0].path) if source.recordings else None,
    }


def describe(summary: dict[str, Any]) -> str:
    sources = {f"{split}/{name}": facts for split in SPLITS for name, facts in summary[split].items()}
    columns = ["kind", "domain", "recordings", "hours", "annotated_hours", "events", "missing", "left_out"]
    parts = [plain_table(["source", *columns], [[name, *map(facts.get, columns)] for name, facts in sources.items()])]
    columns = ["events", "shortest", "median", "longest"]
    for name, facts in sources.items():
        if rows := [[label, *map(values.get, columns)] for label, values in facts["per_class"].items()]:
            parts.append(plain_table([name, "events", "shortest (s)", "median (s)", "longest (s)"], rows))
    domains = summary["domains"]
    if rows := [[name, *("yes" if name in own else "-" for own in domains.values())] for name in summary["classes"]]:
        parts.append(plain_table(["annotated in domain", *domains], rows))
    lines = [f"Warning: {text}" for text in summary["warnings"]]
    lines.append(f"Problems: {len(summary['problems'])}. Warnings: {len(summary['warnings'])}.")
    return "\n\n".join([*parts, "\n".join(lines)])
