"""Stitching and decoders, against whole-array oracles."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import median_filter

from mtda_sb.decoding.boxes import Boxes
from mtda_sb.decoding.decoder import Decoder, EventStream
from mtda_sb.decoding.filters import Median
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.decoding.stitching import Stitcher, Windower
from mtda_sb.evaluation.inputs import Truth, from_score_files
from mtda_sb.evaluation.metrics import Scorer
from mtda_sb.evaluation.tuning import candidate_decoders, decode_all
from mtda_sb.labels.records import Event

quick = settings(max_examples=150, derandomize=True, deadline=None)
curves = st.lists(st.integers(0, 16), min_size=1, max_size=80).map(lambda values: np.array(values, np.float32) / 16)
cuts = st.lists(st.integers(0, 200), max_size=8).map(sorted)
SETTINGS = [
    {"kind": "none"},
    {"kind": "median", "seconds": 0.5},
    {"kind": "boxes", "seconds": 0.4, "relative": 2.0, "patience": 0.6},
    {"kind": "boxes", "seconds": 0.2, "absolute": 0.7, "patience": 0.3},
]


@quick
@given(st.integers(1, 200), st.integers(2, 9), st.integers(1, 4), cuts)
def test_every_frame_comes_back_once_at_its_own_time(length, frames, frame_samples, at):
    samples = np.arange(1, length + 1, dtype=np.float32)
    windower = Windower(frames, frame_samples)
    windows = [window for chunk in np.split(samples, at) for window in windower.push(chunk)]
    windows += windower.push(samples[:0], last=True)
    stitcher = Stitcher(frames, windower.hop)
    stitched = [stitcher.push(window, window.samples[::frame_samples, None]) for window in windows]
    np.testing.assert_allclose(np.concatenate([*stitched, stitcher.finish()])[:, 0], samples[::frame_samples])
    assert len(windows) == 1 or all(window.frames == frames for window in windows)


@quick
@given(curves, st.sampled_from([1, 3, 7, 21]), cuts)
def test_the_median_is_scipys(scores, size, at):
    median = Median(0.1, size * 0.1)
    parts = [*(median.push(chunk) for chunk in np.split(scores, at)), median.push(scores[:0], last=True)]
    expected = median_filter(scores[:, None], (size, 1), mode="nearest")  # its 1-D path errs on short input in 1.15
    np.testing.assert_array_equal(np.concatenate(parts), expected[:, 0])


def boxes_of_the_whole(scores, half, shallow):
    """The published algorithm, with the whole recording at hand."""
    padded = np.pad(scores.astype(float), half)
    change = [padded[t + half : t + 2 * half].sum() - padded[t : t + half].sum() for t in range(len(scores) + 1)]
    events, onset, top = [], None, 0
    for t in range(1, len(change)):
        if change[t] > change[t - 1]:
            events += [] if onset is None else [(onset, t - 1)]
            onset, top = None, t
        elif change[t] < change[t - 1] and onset is None:
            onset = top
    events += [] if onset is None else [(onset, len(scores))]
    boxes = [list(event) for event in events[:1]]
    for before, after in zip(events, events[1:], strict=False):
        gap = float(scores[before[1] : after[0]].min()) + 1e-3
        if all(shallow(float(scores[slice(*event)].max()) + 1e-3, gap) for event in (before, after)):
            boxes[-1][1] = after[1]
        else:
            boxes.append(list(after))
    out = np.zeros(len(scores))
    for start, stop in boxes:
        out[start:stop] = scores[start:stop].mean()
    return out


@quick
@given(curves, st.integers(1, 4))
def test_boxes_computed_on_the_fly_are_those_of_the_whole_recording(scores, half):
    for rule, shallow in (({"absolute": 0.3}, lambda p, g: p - g < 0.3), ({"relative": 2.0}, lambda p, g: p / g < 2)):
        ours = Boxes(0.1, 0.2 * half, **rule).push(scores, last=True)
        np.testing.assert_allclose(ours, boxes_of_the_whole(scores, half, shallow), atol=1e-6)


@quick
@given(curves, st.sampled_from(SETTINGS), cuts)
def test_chunks_give_the_events_of_the_whole_within_the_look_ahead(scores, setting, at):
    decoder, values = Decoder(["x"], 0.1, [setting], [0.4]), scores[:, None]
    whole = decoder.events(FrameScores.regular(values, 0.1, len(values) / 10))
    stream = EventStream(decoder)
    found = [event for chunk in np.split(values, at) for event in stream.push(chunk)]
    assert found + stream.push(values[:0], len(values) / 10) == whole
    stream, arrivals = EventStream(decoder), {}
    for frame in range(len(values)):
        arrivals |= dict.fromkeys(stream.push(values[frame : frame + 1]), (frame + 1) / 10)
    for event in whole:
        assert arrivals.get(event, len(values) / 10) <= event.offset + decoder.lookahead_seconds + 0.1 + 1e-6


def test_events_end_with_the_recording():
    scores = FrameScores.regular(np.array([[0.1], [0.75], [0.5], [0.625], [1.0]], np.float32), 0.5, 2.2)
    assert Decoder(["x"], 0.5, SETTINGS[:1], [0.5]).events(scores) == [
        Event(0.5, 1, "x", 0.75),
        Event(1.5, 2.2, "x", 1),
    ]


def test_the_adaptive_median_is_a_seventh_of_the_typical_event():
    (decoder,) = candidate_decoders(
        "adaptive_median", ["long", "short"], 0.064, {"long": [1, 4.9, 9], "short": [0.3]}
    ).values()
    assert [2 * each.lookahead + 1 for _, each in decoder.filters()] == [11, 1]


@pytest.mark.parametrize(
    ("setting", "psds1", "boxes"),
    [({"seconds": 0.512, "absolute": 0.2}, 0.24241, 108), ({"seconds": 0.384, "relative": 2}, 0.29602, 101)],
)
def test_boxes_reproduce_their_authors_figures(real_data, setting, psds1, boxes):
    folder = real_data / "baseline_scores"
    scores, classes, reference, *_ = from_score_files(
        Truth(folder / "labels.tsv", folder / "durations.tsv"), folder / "scores"
    )
    assert Scorer(scores, classes, reference).psds().overall == pytest.approx(0.26974, abs=1e-4)
    decoder = Decoder(classes, 0.064, [{"kind": "boxes", **setting}] * 10, [0.5] * 10)
    assert Scorer(decode_all(decoder, scores), classes, reference).psds().overall == pytest.approx(psds1, abs=0.01)
    assert sum(len(decoder.events(each)) for each in scores.values()) == pytest.approx(boxes, abs=2)
