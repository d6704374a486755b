"""The detector on users' audio, from Python and from the command line."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import HEADER, TRUTH, cli, scene, start, write, write_audio
from speechbrain.inference.interfaces import Pretrained
from speechbrain.utils.fetching import FetchConfig, LocalStrategy

from mtda_sb import SoundEventDetector
from mtda_sb.inference.model_folder import load_model
from mtda_sb.inference.pipeline import Pipeline
from mtda_sb.inference.torch_pipeline import torch_pipeline
from mtda_sb.labels.dialects import ReadingSettings
from mtda_sb.labels.reading import read_labels
from mtda_sb.utils.errors import UserError

HOME = ["low", "<b>x</b>"]


def with_decoder(run, setting):
    stored = load_model(run / "model")
    stored.decoder = replace(stored.decoder, settings=[setting] * 4, thresholds=[0.5] * 4)
    return SoundEventDetector(stored, {"device": "cpu"})


@pytest.fixture(scope="module")
def steady(run):
    return with_decoder(run, {"kind": "median", "seconds": 0.45})


def assert_events(found, expected, tolerance):
    assert found.event_label.tolist() == [event[2] for event in expected]
    np.testing.assert_allclose(found[["onset", "offset"]], [list(event[:2]) for event in expected], atol=tolerance)


def test_an_event_across_a_window_boundary_is_one_event(steady, recording):
    found = steady.detect_file(recording, HOME)
    assert list(found.columns) == ["onset", "offset", "event_label", "confidence"] and isinstance(steady, Pretrained)
    assert_events(found, TRUTH, 0.13)


@pytest.mark.parametrize(
    ("rate", "channels", "suffix", "subtype"),
    [
        (22050, 1, "wav", "PCM_U8"),
        (44100, 2, "wav", "PCM_24"),
        (48000, 2, "wav", "FLOAT"),
        (48000, 1, "FLAC", "PCM_16"),
        (44100, 2, "ogg", "VORBIS"),
        (44100, 1, "mp3", "MPEG_LAYER_III"),
    ],
)
def test_any_format_gives_the_same_events(steady, recording, rate, channels, suffix, subtype):
    samples = np.stack([scene(TRUTH, 8, rate)] * channels, 1)
    other = write_audio(recording.with_name(f"b.{suffix}"), samples, rate, subtype=subtype)
    assert_events(steady.detect_file(other, HOME), steady.detect_file(recording, HOME).values, 0.0641)


def test_a_short_clip_scores_the_same_among_longer_ones(detector):
    short, long = torch.from_numpy(scene([(0.4, 1.3, "low")], 1.3)), torch.from_numpy(scene(TRUTH, 8))
    wavs, lengths = torch.stack([long, torch.cat([short, long[len(short) :]])]), torch.tensor([1, 1.3 / 8])
    together = detector.score_batch(wavs, lengths, decoded=False)
    torch.testing.assert_close(together[1, :21], detector.score_batch(short, decoded=False)[0], atol=1e-5, rtol=0)
    assert together.shape == (2, 125, 4) and not together[1, 21:].any()
    assert detector.detect_batch(wavs, lengths, threshold=0)[1].offset.max() <= 1.3
    with pytest.raises(UserError, match="relative length"):
        detector.detect_batch(wavs, torch.tensor([128000, 20800]))


@pytest.mark.parametrize(
    "samples", [np.full(1, 0.1), np.full(800, 0.1), np.zeros(50000)], ids=["1 sample", "50 ms", "silence"]
)
def test_odd_audio_gives_finite_scores(detector, tmp_path, samples):
    scores = detector.score_file(write_audio(tmp_path / "a.wav", samples))
    assert np.isfinite(scores.values).all() and scores.offset.iloc[-1] == pytest.approx(len(samples) / 16000, abs=1e-6)


def test_audio_that_cannot_be_scored_gets_a_message(detector, tmp_path):
    cases = {
        write(tmp_path / "empty.wav", ""): "it is empty",
        write_audio(tmp_path / "none.wav", np.zeros(0)): "no samples",
        write_audio(tmp_path / "nan.wav", np.array([0, np.nan] * 999), subtype="FLOAT"): "NaN",
        write(tmp_path / "text.wav", "words"): "Cannot read",
        tmp_path / "gone.wav": "not a file",
    }
    for path, message in cases.items():
        with pytest.raises(UserError, match=f"{path.name}.*{message}|{message}.*{path.name}"):
            detector.detect_file(path)


def test_scores_tags_embeddings_and_overrides(steady, recording):
    wav = steady.load_audio(recording)
    assert steady.encode_file(recording).shape == (125, 32)
    torch.testing.assert_close(steady.encode_batch(wav[None])[0], steady.encode_file(recording))
    np.testing.assert_allclose(steady(wav[None])[0], steady.score_file(recording)[steady.classes])
    tags = steady.tag_file(recording).set_index("event_label")
    assert tags.present[HOME].all() and not tags.present["high"]
    np.testing.assert_allclose(steady.tag_batch(wav[None])[0], tags.confidence[steady.classes])
    assert steady.detect_file(recording, HOME, {"<b>x</b>": 1}).event_label.tolist() == ["low"]
    with pytest.raises(UserError, match="Did you mean low"):
        steady.detect_file(recording, ["Low"])


@pytest.mark.parametrize("rate", [16000, 44100])
@pytest.mark.parametrize(
    "setting",
    [
        {"kind": "none"},
        {"kind": "median", "seconds": 0.9},
        {"kind": "boxes", "seconds": 0.512, "relative": 2.0, "patience": 2},
    ],
    ids=lambda setting: setting["kind"],
)
def test_a_stream_gives_the_files_events_within_its_latency(run, tmp_path, setting, rate):
    detector = with_decoder(run, setting)
    samples = scene(
        [(onset + shift, offset + shift, label) for shift in (0, 8, 17.3) for onset, offset, label in TRUTH], 23.9, rate
    )
    expected = detector.detect_file(write_audio(tmp_path / "a.wav", samples, rate, subtype="FLOAT"))
    live, found, heard = detector.stream(rate), [], 0
    for chunk in np.split(samples, np.sort([0, 1, 2, *np.random.default_rng(rate).integers(len(samples), size=300)])):
        events = live.push(chunk)
        assert all(heard / rate <= event.offset + live.latency for event in events)
        found, heard = found + events, heard + len(chunk)
    last = live.finish()
    assert len(found) >= 6 and all(event.offset + live.latency >= 23.9 for event in last)
    pd.testing.assert_frame_equal(pd.DataFrame(sorted(found + last), columns=expected.columns), expected, atol=1e-5)
    with pytest.raises(UserError, match="has finished"):
        live.push(samples)


def test_raw_pcm_prints_events_before_the_input_ends(run, detector, tmp_path):
    pcm = (scene(TRUTH, 30) * 32768).astype("<i2")
    process = start("detect", run / "model", "-", "--classes", *HOME, stdin=subprocess.PIPE, text=False)
    process.stdin.write(pcm.tobytes()[:-1])
    process.stdin.flush()
    early = process.stdout.readline() + process.stdout.readline()
    process.stdin.write(pcm.tobytes()[-1:])
    process.stdin.close()
    found = pd.read_csv(io.BytesIO(early + process.stdout.read()), sep="\t").sort_values("onset")
    assert process.wait() == 0
    assert_events(found, detector.detect_file(write_audio(tmp_path / "a.wav", pcm), HOME).values, 1e-6)


def test_a_long_file_is_read_as_it_is_scored(detector, tmp_path):
    seen = []
    pipeline = torch_pipeline(
        lambda wav: seen.append(len(wav)) or torch.zeros(len(wav), 32, 1), detector.mods.model, "cpu"
    )
    next(pipeline.pieces({"a": write_audio(tmp_path / "a.wav", seconds=300)}))
    assert seen == [pipeline.batch_size]
    pipeline.score({str(index): write_audio(tmp_path / f"{index}.wav") for index in range(5)})
    assert seen[1:] == [5]  # one batch across files


def test_a_folder_with_a_bad_file_and_equal_names(run, recording, tmp_path, capsys):
    folder = recording.parent
    for name in ("x/a.wav", "y/a.wav", "y/a.flac"):
        write_audio(folder / name, scene(TRUTH, 8))
    write(folder / "broken.wav", "words")
    assert cli("detect", run / "model", folder, "--scores", tmp_path / "scores") == 1
    output, errors = capsys.readouterr()
    assert set(pd.read_csv(io.StringIO(output), sep="\t").filename) == {"a.wav", "x/a.wav", "y/a.wav", "y/a.flac"}
    assert "broken.wav" in errors and "1 of 5" in errors and len(list(tmp_path.rglob("scores/**/*.tsv"))) == 4
    assert cli("detect", run / "model", folder / "x/a.wav", folder / "y/a.wav") == 0
    assert set(pd.read_csv(io.StringIO(capsys.readouterr().out), sep="\t").filename) == {"x/a.wav", "y/a.wav"}


def test_a_rerun_skips_what_is_finished_and_unchanged(run, recording, tmp_path, monkeypatch):
    scored, pieces = [], Pipeline.pieces
    monkeypatch.setattr(Pipeline, "pieces", lambda self, todo: scored.append(list(todo)) or pieces(self, todo))
    words = ["detect", run / "model", recording.parent, "--output", tmp_path / "events.tsv"]
    write_audio(recording.with_name("b.wav"), scene([], 3))
    assert cli(*words) == 0
    for name in ("b.wav", "c.wav"):
        write_audio(recording.with_name(name), scene(TRUTH[:1], 2))
    assert cli(*words, "--skip_finished") == 0
    resumed = pd.read_csv(tmp_path / "events.tsv", sep="\t")
    assert cli(*words, "--skip_finished", "--threshold", 0.9) == 0 and cli(*words) == 0
    assert scored == [["a.wav", "b.wav"], ["b.wav", "c.wav"], *[["a.wav", "b.wav", "c.wav"]] * 2]
    pd.testing.assert_frame_equal(resumed, pd.read_csv(tmp_path / "events.tsv", sep="\t"), atol=1e-3)


def test_label_files_are_never_overwritten_unasked(run, recording):
    mine = write(recording.with_suffix(".txt"), "0\t1\tmine\n")
    words = ["detect", run / "model", recording.parent, "--format", "audacity", "--output", recording.parent]
    assert (cli(*words), cli(*words, "--skip_finished"), mine.read_text()) == (1, 0, "0\t1\tmine\n")
    assert cli(*words, "--overwrite") == 0 and "low" in mine.read_text()
    table = write(recording.with_suffix(".tsv"), "onset\toffset\tevent_label\n0\t1\tmine\n")
    assert (cli(*words[:3], "--output", table), cli(*words[:3], "--scores", table.parent)) == (1, 1)
    assert "mine" in table.read_text()


def test_continuing_a_table_with_another_folder_keeps_its_rows(run, tmp_path):
    statuses = []
    for name in ("monday/a.wav", "tuesday/b.wav", "wednesday/a.wav"):
        folder = write_audio(tmp_path / name, scene(TRUTH[:1], 2)).parent
        statuses.append(cli("detect", run / "model", folder, "--output", tmp_path / "all.tsv", "--skip_finished"))
    assert statuses == [0, 0, 1] and set(pd.read_csv(tmp_path / "all.tsv", sep="\t").filename) == {"a.wav", "b.wav"}


def test_other_formats_and_undecodable_names_are_reported(run, recording, capfd):
    for name in ("a.m4a", "phone.m4a", os.fsdecode(b"caf\xe9.wav")):  # a.m4a has been converted
        write(recording.with_name(name), "not audio")
    assert cli("detect", run / "model", recording.parent) == 1
    output, errors = capfd.readouterr()
    assert "a.wav\t" in output and "phone.m4a" in errors and "Rename the file" in errors and "2 of 3" in errors


@pytest.mark.parametrize("form", ["tsv", "csv", "xlsx", "json", "audacity", "raven", "jams"])
def test_what_is_written_is_read_back(run, detector, recording, tmp_path, form):
    model, awkward = shutil.copytree(run / "model", tmp_path / "model"), '=Öl, "a/b"'
    text = (model / "hyperparams.yaml").read_text()
    write(model / "hyperparams.yaml", text.replace("name: low", f"name: '{awkward}'"))
    write_audio(recording.with_name("-quiet.wav"), scene([], 3))
    output = tmp_path / (f"events.{form}" if form in ("tsv", "csv", "xlsx", "json") else "events")
    assert (
        cli("detect", model, recording.parent, "--format", form, "--output", output, "--classes", awkward, HOME[1]) == 0
    )
    labels = read_labels(output, ReadingSettings({"ignore": ["confidence"]}))
    found = {name.removesuffix(".wav"): annotation.events for name, annotation in labels.recordings.items()}
    expected = detector.detect_file(recording, HOME).replace("low", awkward)
    assert not labels.problems and found.keys() == {"a", "-quiet"} and not found["-quiet"]
    assert_events(pd.DataFrame(found["a"], columns=expected.columns), expected.values, 1e-6)
    assert form != "csv" or not re.search(r'(^|,)"?[-=]', output.read_text(), re.MULTILINE)


def test_a_copied_model_needs_nothing_else(run, corpus, detector, recording, tmp_path, monkeypatch):
    copy = shutil.copytree(run / "model", tmp_path / "elsewhere")
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("the network was used"))
    pd.testing.assert_frame_equal(
        SoundEventDetector.from_hparams(str(copy)).detect_file(recording), detector.detect_file(recording)
    )
    text = (copy / "hyperparams.yaml").read_text() + (copy / "README.md").read_text()
    assert str(corpus.parent) not in text and str(run) not in text
    assert "| &lt;b&gt;x&lt;/b&gt; |" in text and "| test/home |" in text and "## Limits" in text


def test_from_hparams_takes_a_stock_interfaces_arguments(run, detector, tmp_path, monkeypatch):
    asked = []

    def download(repo_id, filename, token, revision, **_):
        asked.append((token, revision))
        return str(run / "model" / filename)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    load = partial(
        SoundEventDetector.from_hparams, "someone/sounds", fetch_config=FetchConfig(token=True, revision="v2")
    )
    assert load(savedir=tmp_path / "copy", local_strategy=LocalStrategy.COPY, download_only=True) is None
    assert set(asked) == {(True, "v2")} and not (tmp_path / "copy/model.safetensors").is_symlink()
    assert SoundEventDetector.from_hparams(tmp_path / "copy").classes == detector.classes
    assert load(savedir=tmp_path / "link").classes and (tmp_path / "link/model.safetensors").is_symlink()
    for overrides in ({"model": {"window_seconds": 4.096}}, "model: {window_seconds: 4.096}"):
        assert load(overrides=overrides).mods.model.frames == 64
    with pytest.raises(UserError, match="no 'modle' to override"):
        load(overrides={"modle": 1})
    with pytest.raises(UserError, match="trust"):
        load(overrides=f"model: !apply:os.mkdir [{tmp_path}/ran]")
    assert not (tmp_path / "ran").exists()


def test_hub_ids_and_mistyped_folders(run, detector, monkeypatch):
    asked = []

    def download(repo_id, filename, **_):
        asked.append(repo_id)
        if repo_id != "someone/sounds":
            raise ConnectionError
        return str(run / "model" / filename)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert SoundEventDetector.from_hparams("someone/sounds").classes == detector.classes
    with pytest.raises(UserError, match="download the files from https://huggingface.co/someone/gone"):
        SoundEventDetector.from_hparams("someone/gone")
    asked.clear()
    for source in ("results/demo/modle", "tests/modle", str(run / "modle")):
        with pytest.raises(UserError, match="does not exist"):
            SoundEventDetector.from_hparams(source)
    assert not asked


@pytest.mark.parametrize(
    "line",
    [
        "x: !apply:os.system ['touch MARK']",
        "x: !applyref:os.system ['touch MARK']",
        "x: !new:subprocess.Popen {args: [touch, MARK]}",
        "x: !!python/object/apply:os.system ['touch MARK']",
        "x: !new:mtda_sb.nnet.pretrained.Path {}",
        "x: !name:mtda_sb.nnet.pretrained.torch.load {}",
        "x: !name:planted.Layer {}",
        "x: !include:other.yaml",
    ],
)
def test_a_model_that_names_other_code_is_refused_and_nothing_runs(run, tmp_path, monkeypatch, line):
    copy = shutil.copytree(run / "model", tmp_path / "model")
    write(tmp_path / "planted.py", "open('MARK', 'w')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    write(copy / "hyperparams.yaml", line + "\n" + (copy / "hyperparams.yaml").read_text())
    with pytest.raises(UserError, match="not opened"):
        SoundEventDetector.from_hparams(copy)
    assert not (tmp_path / "MARK").exists()


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("model.safetensors", lambda content: content[:-100], "cut short"),
        ("hyperparams.yaml", lambda content: content.replace(b"hidden: 16", b"hidden: 8"), "does not fit.*has head"),
        (
            "hyperparams.yaml",
            lambda content: content.replace(b"layers: 1", b"layers: 2"),
            "does not fit.*lacks head.gru",
        ),
        ("hyperparams.yaml", lambda content: content.replace(b"format_version: 2", b"format_version: 9"), "Upgrade"),
        ("hyperparams.yaml", lambda content: content[:60], "working model|YAML"),
    ],
)
def test_a_damaged_model_gets_a_clear_error(run, tmp_path, file, change, message):
    path = shutil.copytree(run / "model", tmp_path / "model") / file
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(UserError, match=message):
        SoundEventDetector.from_hparams(path.parent)


ONNX_ALONE = """
import json, sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
wav = numpy.load(sys.argv[2])
scores = [session.run(["scores"], {"waveform": wav[:size]})[0].tolist() for size in (1, 3)]
assert "torch" not in sys.modules
print(json.dumps([scores, session.get_modelmeta().custom_metadata_map]))
"""


def test_onnx_matches_pytorch(run, detector, tmp_path):
    assert cli("export", run / "model", "--output", tmp_path / "model.onnx") == 0
    length = detector.mods.model.window_samples
    wav = np.stack([scene(TRUTH[:1], 2.048), scene(TRUTH, 8)[-length:], np.pad(scene([], 1), (0, length - 16000))])
    np.save(tmp_path / "wav.npy", wav)
    words = [sys.executable, "-c", ONNX_ALONE, tmp_path / "model.onnx", tmp_path / "wav.npy"]
    scores, metadata = json.loads(subprocess.run(words, capture_output=True, check=True).stdout)
    for each in scores:
        np.testing.assert_allclose(
            each, detector.mods.model(torch.from_numpy(wav[: len(each)])).frames, atol=1e-4, rtol=0
        )
    assert json.loads(metadata["classes"]) == detector.classes
    assert json.loads(metadata["decoders"]) == detector.decoder.settings
    assert os.fsencode(sys.prefix) not in (tmp_path / "model.onnx").read_bytes()


def test_plots_show_the_labels_when_given(run, recording, tmp_path):
    from matplotlib.image import imread

    recording = recording.rename(recording.with_name("a $_{$.wav"))
    labels = write(tmp_path / "labels.tsv", HEADER + f"{recording.name}\t3\t5\tlow\n")
    green = []
    for folder, words in (("bare", []), ("labelled", ["--labels", labels])):
        assert cli("detect", run / "model", recording, "--plot", tmp_path / folder, *words) == 0
        pixels = imread(tmp_path / folder / f"{recording.stem}.png")[..., :3] * 255
        green.append((np.abs(pixels - [0x1B, 0x7F, 0x3B]).max(-1) < 2).sum())
    assert green[0] == 0 and green[1] > 500


def test_the_report_is_self_contained_and_keeps_text_as_text(run):
    page = (run / "report.html").read_text()
    assert "&lt;b&gt;x&lt;/b&gt;" in page and "<b>" not in page and "<script" not in page
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"]*)"', page)} == {"data:"}
    for part in ("Learning curves", "PSD-ROC", "Worst misses", "Worst false alarms", "M3A in the last block", "DBMF"):
        assert part in page


def test_the_worst_mistakes_come_first():
    from mtda_sb.decoding.scores import FrameScores
    from mtda_sb.evaluation.mistakes import worst_mistakes
    from mtda_sb.evaluation.reference import Reference
    from mtda_sb.labels.records import Event

    scores = FrameScores(np.array([[0.9, 0, 0.3, 0, 0.1, 0, 0.6, 0, 0.8]]).T, np.arange(10.0))
    reference = Reference.from_events("strong", ["x"], {"a": [Event(t, t + 1, "x") for t in (0, 2, 4)]}, {"a": 9})
    detected = {"a": [Event(0, 1, "x", 0.9), Event(6, 7, "x", 0.6), Event(8, 9, "x", 0.8)]}
    misses, alarms = worst_mistakes({"a": scores}, detected, ["x"], reference, 5)
    assert ([each.event.onset for each in misses], [each.event.onset for each in alarms]) == ([4, 2], [8, 6])
