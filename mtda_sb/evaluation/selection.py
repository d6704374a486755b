"""Chooses among candidate scores, class by class, without overfitting a small validation set."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from mtda_sb.evaluation.metrics import Scorer, Scores
from mtda_sb.evaluation.reference import Reference

MIN_EVENTS = 20
MIN_GAIN = 0.01
KIND_ORDER = ("strong", "soft", "weak")

Candidate = Callable[[str], Scores]  # the name of a validation source -> its scores


def deciding_sources(references: Mapping[str, Reference]) -> dict[tuple[str, ...], list[str]]:
    """Groups the classes by the sources that decide for them: those with the most exact labels of the class."""
    present = {source: reference.classes for source, reference in references.items()}
    groups: dict[tuple[str, ...], list[str]] = {}
    for name in sorted(set().union(*present.values())):
        sources = [source for source in references if name in present[source]]
        kind = min((references[source].kind for source in sources), key=KIND_ORDER.index)
        groups.setdefault(tuple(source for source in sources if references[source].kind == kind), []).append(name)
    return groups


def class_scores(candidate: Candidate, classes: Sequence[str], references: Mapping[str, Reference]) -> dict[str, float]:
    """Each class's main metric, averaged over the sources in which it occurs."""
    values: dict[str, list[float]] = {}
    for source, reference in references.items():
        if reference.classes:
            per_class = Scorer(candidate(source), classes, reference).main().per_class
            for name in reference.classes:  # where the metric is undefined, all candidates tie
                values.setdefault(name, []).append(per_class.get(name, 0.0))
    return {name: fmean(found) for name, found in values.items()}


def choose(
    candidates: Mapping[str, Candidate],
    classes: Sequence[str],
    references: Mapping[str, Reference],
    per_class: bool = True,
    guard: bool = True,
) -> dict[str, str]:
    """The name of the candidate for each class. The first is the default, and wins ties.

    The classes of one group share the candidate with the best mean. With `per_class`, a class may take its own
    best. With `guard`, it may only if it has `MIN_EVENTS` events and gains `MIN_GAIN` on each half of the
    recordings; and the shared one must not lose to the default on either half.
    """
    default = next(iter(candidates))
    chosen = dict.fromkeys(classes, default)
    for sources, group in deciding_sources(references).items() if len(candidates) > 1 else ():
        own = {source: references[source].about(group) for source in sources}
        table = {name: class_scores(candidate, classes, own) for name, candidate in candidates.items()}
        halves = _Halves(candidates, classes, own)
        shared = max(table, key=lambda name: fmean(table[name].values()))
        if guard and shared != default and min(halves.gains(shared, default, group)) < 0:
            shared = default
        counts = Counter(e.label for reference in own.values() for events in reference.events.values() for e in events)
        for label in group:
            best = max(table, key=lambda name: table[name][label]) if per_class else shared
            if guard and best != shared:
                gains = halves.gains(best, shared, [label]) if counts[label] >= MIN_EVENTS else []
                best = best if len(gains) == 2 and min(gains) >= MIN_GAIN else shared
            chosen[label] = best
    return chosen


class _Halves:
    """Class scores on the odd and on the even recordings, computed when first needed."""

    def __init__(
        self, candidates: Mapping[str, Candidate], classes: Sequence[str], references: Mapping[str, Reference]
    ) -> None:
        self._candidates, self._classes = candidates, classes
        self._halves = [{s: r.only(list(r.events)[start::2]) for s, r in references.items()} for start in (0, 1)]
        self._known: dict[str, list[dict[str, float]]] = {}

    def _scores(self, name: str) -> list[dict[str, float]]:
        if name not in self._known:
            self._known[name] = [class_scores(self._candidates[name], self._classes, half) for half in self._halves]
        return self._known[name]

    def gains(self, challenger: str, holder: str, labels: Sequence[str]) -> list[float]:
        """The challenger's mean gain on each half in which one of the labels occurs."""
        pairs = zip(self._scores(challenger), self._scores(holder), strict=True)
        gains = [[new[label] - old[label] for label in labels if label in new] for new, old in pairs]
        return [fmean(values) for values in gains if values]
