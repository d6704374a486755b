"""From the labels that people wrote to the classes to learn: `rename`, `unsure` and `classes`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from mtda_sb.labels.names import nfc
from mtda_sb.labels.records import ALL, Annotation, Event, Labels, add_line, counts_as, yaml_text
from mtda_sb.utils.errors import first_few, suggest

DOUBTFUL = re.compile(r".*\?.*|unk|unknown|unsure|uncertain|unidentified|no_?id", re.IGNORECASE)
SILENCE = re.compile(r"[<\[(]?(sil|silence|silent|pause|nothing|no[ _]?call)[>\])]?", re.IGNORECASE)
TOP = "the top of the corpus file"


@cache
def _pattern(text: str) -> re.Pattern[str]:
    """Only * is a wildcard, because ? is a common label."""
    return re.compile("(.*)".join(map(re.escape, nfc(text).split("*"))), re.DOTALL)


def _matches(label: str, patterns: Iterable[str]) -> bool:
    return any(_pattern(pattern).fullmatch(nfc(label)) for pattern in patterns)


@dataclass
class Vocabulary:
    """The top-level settings of a corpus file. docs/corpus.md describes each."""

    aliases: dict[str, str] = field(default_factory=dict)
    rename: Mapping[str, str] = field(default_factory=dict)
    unsure: Sequence[str] = ()
    classes: Sequence[str] | None = None
    _spellings: dict[str, str] = field(default_factory=dict)

    def apply(self, all_labels: Sequence[Labels], spelt_as: Sequence[str] = ()) -> tuple[list[str], list[str]]:
        """Change the labels in place, and return the problems and the warnings.

        `spelt_as` are a model's classes, which settle Unicode forms and need no question.
        """
        written = {name for labels in all_labels for name in labels.names()}
        renamed = {name: self._renamed(name) for name in written}
        self._choose_spellings(renamed.values(), spelt_as)
        meanings = {name: self._meaning(name, self._spelt(renamed[name])) for name in written}
        if any(name != meaning for name, meaning in meanings.items()):
            for labels in all_labels:
                for annotation in labels.recordings.values():
                    _translate(annotation, meanings)
        kept = sorted({meaning for meaning in meanings.values() if meaning})
        problems, warnings = self._ask_about([name for name in kept if name not in spelt_as]), []
        for labels in all_labels:
            problems += _check_points(labels, meanings)
        reachable = {name for each in kept for name in counts_as(each, self.aliases)}
        for key, patterns, names in (
            ("rename", self.rename, written),
            ("unsure", self.unsure, written | set(renamed.values())),
            ("classes", self.classes or (), reachable),
        ):
            for pattern in patterns:
                if not any(_matches(name, [pattern]) for name in names):
                    warnings.append(f"`{key}` has {pattern!r}, which matches no label. {suggest(pattern, written)}")
        if dropped := sorted(name for name in written if meanings[name] is None and DOUBTFUL.fullmatch(name)):
            warnings.append(
                f"{first_few(map(repr, dropped), 10)} count as background. If they mark doubt, list them in `unsure`."
            )
        return problems, warnings

    def _renamed(self, label: str) -> str:
        """An exact rule comes before a wildcard. A * in the new name stands for what the * matched."""
        for old in sorted(self.rename, key=lambda old: "*" in old):
            if match := _pattern(old).fullmatch(nfc(label)):
                return self.rename[old].replace("*", match[1], 1) if match.groups() else self.rename[old]
        return label

    def _choose_spellings(self, names: Iterable[str], spelt_as: Iterable[str]) -> None:
        """A name that is written in one Unicode form throughout keeps it."""
        forms = defaultdict(set)
        for name in names:
            forms[nfc(name)].add(name)
        self._spellings = {name: own.pop() if len(own) == 1 else name for name, own in forms.items()}
        self._spellings |= {nfc(name): name for name in spelt_as}
        self.aliases = {self._spelt(label): self._spelt(name) for label, name in self.aliases.items()}

    def _spelt(self, name: str) -> str:
        return self._spellings.get(nfc(name), name)

    def _meaning(self, written: str, name: str) -> str | None:
        """A class, `ALL` for doubt about every class, or None for background."""
        if _matches(written, self.unsure) or _matches(name, self.unsure):
            return ALL
        if self.classes is None:
            return name
        return next((each for each in counts_as(name, self.aliases) if _matches(each, self.classes)), None)

    def _ask_about(self, kept: Sequence[str]) -> list[str]:
        if self.classes is not None:
            return []
        doubtful, silent = ([name for name in kept if kind.fullmatch(name)] for kind in (DOUBTFUL, SILENCE))
        keeping = "`classes: ['*']` learns every label as a class."
        problems = []
        if doubtful:
            line = f"unsure: {yaml_text([*self.unsure, *doubtful])}"
            problems.append(
                f"{first_few(map(repr, doubtful), 20)} may mark doubt. {keeping} To count these spans neither for nor "
                f"against any class: {add_line(line, TOP)}"
            )
        if silent:
            line = f"classes: {yaml_text([name for name in kept if name not in silent + doubtful])}"
            problems.append(
                f"{first_few(map(repr, silent))} may mark the gaps between sounds. {keeping} To learn only the others: "
                + add_line(line, TOP)
            )
        return problems


def _translate(annotation: Annotation, meanings: Mapping[str, str | None]) -> None:
    unsure = [
        span._replace(label=meaning) for span in annotation.unsure if (meaning := meanings[span.label]) is not None
    ]
    events, lines = [], []
    for event, line in zip(annotation.events, annotation.lines, strict=True):
        if (meaning := meanings[event.label]) == ALL:
            unsure.append(event._replace(label=ALL))
        elif meaning is not None:
            events.append(event._replace(label=meaning))
            lines.append(line)
        else:
            annotation.background.append(event)
    tags = dict.fromkeys(meanings[tag] for tag in annotation.tags)
    if ALL in tags:
        unsure.append(Event(0.0, float("inf"), ALL))
    annotation.events, annotation.lines, annotation.unsure = events, lines, unsure
    annotation.tags = [tag for tag in tags if tag]
    annotation.judged = {
        hit._replace(label=meaning): sounds
        for hit, sounds in annotation.judged.items()
        if (meaning := meanings[hit.label])
    }


def _check_points(labels: Labels, meanings: Mapping[str, str | None]) -> list[str]:
    """A point among a class's spans is a slip of the hand. A class that has only points needs a length."""
    if not labels.points:
        return []
    with_length = {event.label for annotation in labels.recordings.values() for event in annotation.events}
    problems = []
    for label, places in labels.points.items():
        if meanings[label] in with_length:
            labels.warnings += [
                f"{place}: {label!r} is a point label and is skipped. Give it a length." for place in places
            ]
        elif meanings[label]:
            doubt = f"{label!r} is marked only by points in time. Say how long it lasts, or leave it out of `classes`."
            problems.append(f"{places[0]}: {doubt} {add_line('point_seconds: 0.1')}")
    return problems
