"""A corpus's validation or test sources, ready to be scored."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

import numpy as np

from mtda_sb.data.checks import event_durations
from mtda_sb.data.corpus import Corpus
from mtda_sb.data.targets import RecordingTargets
from mtda_sb.decoding.decoder import Decoder
from mtda_sb.evaluation.metrics import MAIN_METRIC, Scorer, Scores, evaluate
from mtda_sb.evaluation.reference import Reference
from mtda_sb.evaluation.tuning import candidate_decoders, decode_all


class HeldOut:
    """The sources of one split that have something to score. Methods take raw scores, by source."""

    def __init__(self, corpus: Corpus, split: str, frame_seconds: float) -> None:
        self.corpus, self.split, self.frame_seconds = corpus, split, frame_seconds
        references = {source.name: Reference.from_source(source, corpus.aliases) for source in getattr(corpus, split)}
        self.references = {name: reference for name, reference in references.items() if reference.classes}
        self.sources = {source.name: source for source in getattr(corpus, split) if source.name in self.references}
        self.recordings = {name: {r.name: r.audio for r in source.recordings} for name, source in self.sources.items()}
        self._durations = event_durations(corpus.train)
        (self.default_decoder,) = self.decoders("adaptive_median").values()

    def decoders(self, family: str) -> dict[str, Decoder]:
        return candidate_decoders(family, self.corpus.classes, self.frame_seconds, self._durations)

    def _main(self, decoder: Decoder, scores: Scores, reference: Reference) -> dict[str, float | None]:
        """The main metric, by its name."""
        scorer = Scorer(decode_all(decoder, scores), self.corpus.classes, reference)
        return {MAIN_METRIC[reference.kind]: scorer.main().overall}

    def _references_for(self, scores: Mapping[str, Scores]) -> dict[str, Reference]:
        """Of the recordings that have scores, which in a debug run are not all."""
        references = {name: reference.only(scores.get(name, {})) for name, reference in self.references.items()}
        return {name: reference for name, reference in references.items() if reference.classes}

    def validate(self, scores: Mapping[str, Scores]) -> dict[str, float]:
        """Each source's main metric after the adaptive median filter, their mean, and the loss."""
        references = self._references_for(scores)
        values = {
            f"{name} {metric}": value
            for name, reference in references.items()
            for metric, value in self._main(self.default_decoder, scores[name], reference).items()
            if value is not None
        }
        losses = [self._loss(name, scores[name]) for name in references]
        return {"objective": fmean(values.values() or [0]), "loss": fmean(losses or [0]), **values}

    def _loss(self, name: str, scores: Scores) -> float:
        """Cross-entropy on the annotated classes: per frame, or on each recording's peak for clip tags."""
        source = self.sources[name]
        own = {label: index for index, label in enumerate(source.annotated)}
        columns = [self.corpus.classes.index(label) for label in own]
        total, count = 0.0, 0
        for recording in (
            recording.aliased(self.corpus.aliases) for recording in source.recordings if recording.name in scores
        ):
            values = scores[recording.name].values[:, columns].astype(float).clip(1e-7, 1 - 1e-7)
            own_targets, edges = RecordingTargets(recording, own), scores[recording.name].edges
            known = own_targets.known(edges)
            if source.kind == "weak":
                values, targets = values.max(0), np.array([label in recording.tags for label in own], float)
                known = known.all(0) | (targets > 0)
            else:
                targets = own_targets.frames(edges)
            total -= float(np.sum(known * (targets * np.log(values) + (1 - targets) * np.log1p(-values))))
            count += int(known.sum())
        return total / max(count, 1)

    def measure(self, scores: Mapping[str, Scores], decoder: Decoder) -> dict[str, Any]:
        """Every metric after the decoder, and under "raw" before it; the main one after two untuned decoders."""
        thresholds = dict(zip(decoder.classes, decoder.thresholds, strict=True))
        boxes = next(iter(self.decoders("boxes").values()))
        return {
            name: evaluate(decode_all(decoder, scores[name]), decoder.classes, reference, thresholds)
            | {
                "coverage": self.sources[name].coverage,
                "raw": evaluate(scores[name], decoder.classes, reference, thresholds),
                "median": self._main(self.default_decoder, scores[name], reference),
                "boxes": self._main(boxes, scores[name], reference),
            }
            for name, reference in self._references_for(scores).items()
        }
