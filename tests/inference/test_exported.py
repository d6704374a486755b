"""An ONNX file as a whole detector, shards, and events that are reported as they start."""

import io
import json
import math
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
from helpers import ROOT, TRUTH, cli, scene, start, write, write_audio

from mtda_sb import ExportedDetector, SoundEventDetector, UserError
from mtda_sb.cli import models
from mtda_sb.cli.arguments import parse
from mtda_sb.utils import threads

V1 = ROOT / "tests/stored/v1"
WITHOUT = """
import sys
sys.modules.update(dict.fromkeys(["torch", "speechbrain", "scipy", "matplotlib", "sed_scores_eval", "jinja2"]))
from mtda_sb.cli.main import main
sys.exit(max(main(words.split("|")) for words in sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def exported(run, tmp_path_factory):
    path = tmp_path_factory.mktemp("exported") / "model.onnx"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MTDA_SB_CACHE", str(path.parent))
        assert cli("export", run, "--output", path) == 0
    return path


@pytest.fixture
def folder(tmp_path):
    for number in range(7):
        write_audio(tmp_path / f"audio/{number}.wav", scene(TRUTH[: number % 4], 7 + number, 22050), 22050)
    return tmp_path / "audio"


def assert_same_events(first, second):
    assert len(first)
    pd.testing.assert_frame_equal(first, second, atol=1e-3, rtol=0)


@pytest.mark.parametrize("options", [{}, {"window_step": 1.0, "batch_size": 1}, {"window_step": 0.3, "batch_size": 5}])
def test_file_batch_and_stream_give_the_folders_events(run, exported, recording, options):
    ours, theirs = ExportedDetector(exported, threads=2, **options), SoundEventDetector.from_hparams(run, **options)
    expected, samples = theirs.detect_file(recording), theirs.load_audio(recording).numpy()
    assert_same_events(ours.detect_file(recording), expected)
    assert_same_events(ours.detect_batch(samples)[0], expected)
    live = ours.stream()
    events = [event for chunk in np.array_split(samples, 37) for event in live.push(chunk)] + live.finish()
    assert [event[:3] for event in sorted(events)] == [row[:3] for row in expected.itertuples(index=False)]


def test_the_step_changes_the_windows(exported, recording):
    raw = [ExportedDetector(exported, step).score_file(recording, decoded=False) for step in (None, 0.5, 1.0)]
    assert raw[0].equals(raw[1]) and not raw[0].equals(raw[2]) and raw[0].shape == raw[2].shape
    with pytest.raises(UserError, match="window_step must lie"):
        ExportedDetector(exported, 1.5)


def test_every_format_is_written_without_torch(run, exported, folder, tmp_path):
    outputs = {form: tmp_path / f"found.{form}" for form in ("tsv", "csv", "json", "xlsx", "audacity", "raven", "jams")}
    commands = [f"detect|{exported}|{folder}|--format|{form}|--output|{path}" for form, path in outputs.items()]
    commands += [
        f"detect|{exported}|{folder}|--scores|{tmp_path}/scores",
        f"count|{outputs['json']}",
        f"classes|{exported}",
    ]
    done = subprocess.run([sys.executable, "-c", WITHOUT, *commands], capture_output=True, text=True)
    assert done.returncode == 0 and all(path.exists() for path in outputs.values()), done.stderr
    assert cli("detect", run, folder, "--output", tmp_path / "folder.tsv") == 0
    assert_same_events(*(pd.read_csv(path, sep="\t") for path in (outputs["tsv"], tmp_path / "folder.tsv")))
    done = subprocess.run([sys.executable, "-c", WITHOUT, f"detect|{run}|{folder}"], capture_output=True, text=True)
    assert done.returncode == 1 and "pip install ." in done.stderr and "Traceback" not in done.stderr


def test_a_file_of_the_first_release_is_a_whole_detector():
    ours, theirs = ExportedDetector(V1 / "exported.onnx"), SoundEventDetector.from_hparams(V1 / "models/exported")
    assert_same_events(*(each.score_file(V1 / "probe.flac") for each in (ours, theirs)))
    assert ours.decoder == theirs.decoder


def test_a_file_that_is_not_ours_is_named(exported, recording, tmp_path, capsys):
    def with_metadata(**changes):
        model = onnx.load(exported)
        own = {entry.key: entry.value for entry in model.metadata_props} | changes
        onnx.helper.set_model_props(model, {key: value for key, value in own.items() if value})
        return model.SerializeToString()

    faults = {
        "cut short": exported.read_bytes()[:5000],
        "not written by": with_metadata(classes=None),
        "does not fit its graph": with_metadata(window_samples="16000"),
        "later release": with_metadata(format_version="99"),
    }
    for message, content in faults.items():
        (tmp_path / "other.ONNX").write_bytes(content)
        assert cli("detect", tmp_path / "other.ONNX", recording) == 1 and message in capsys.readouterr().err


def test_a_folder_runs_as_its_export_until_it_changes(run, exported, tmp_path, monkeypatch):
    monkeypatch.setenv("MTDA_SB_CACHE", str(shutil.copytree(exported.parent, tmp_path / "cache")))
    model = shutil.copytree(run / "model", tmp_path / "model")
    arguments = parse(["detect", str(model), "audio", "--device", "cpu"])
    cached = models.open_detector(arguments)
    assert isinstance(cached, ExportedDetector)
    text = (model / "hyperparams.yaml").read_text()
    write(model / "hyperparams.yaml", text.replace("name: low", "name: deep"))
    fresh = models.open_detector(arguments)
    assert isinstance(fresh, SoundEventDetector) and fresh.weights_digest == cached.weights_digest
    worth_it = models.open_detector(arguments, audio_bytes=2**32)
    assert isinstance(worth_it, ExportedDetector) and "deep" in worth_it.classes


@pytest.mark.parametrize("parts", [3, 9])
def test_the_shards_tables_join_into_the_whole(exported, folder, tmp_path, parts, capsys):
    assert cli("detect", exported, folder, "--output", tmp_path / "whole.tsv") == 0
    rows = []
    for number in range(1, parts + 1):
        assert (
            cli("detect", exported, folder, "--shard", f"{number}/{parts}", "--output", tmp_path / f"{number}.tsv") == 0
        )
        rows += (tmp_path / f"{number}.tsv").read_text().splitlines()[number > 1 :]
    assert rows == (tmp_path / "whole.tsv").read_text().splitlines()
    assert cli("detect", exported, folder, "--shard", f"2/{parts}", "--output", tmp_path / "3.tsv") == 1
    assert "an --output of its own" in capsys.readouterr().err


def test_a_start_is_reported_while_the_sound_goes_on(exported):
    samples, detector = scene([(3.0, 9.0, "<b>x</b>")], 12), ExportedDetector(exported)
    live, reports = detector.stream(classes=["<b>x</b>"], report_starts=True), []
    for first in range(0, len(samples), 800):
        reports += [((first + 800) / 16000, event) for event in live.push(samples[first : first + 800])]
    reports += [(12, event) for event in live.finish()]
    (heard_at, begun), (_, final) = reports
    assert begun.offset == math.inf and begun.onset == pytest.approx(3, abs=0.15) and 3 < heard_at < 3.6
    assert final[:3] == tuple(detector.detect_batch(samples, classes=["<b>x</b>"])[0].iloc[0])[:3]
    command = start("detect", exported, "-", "--pcm", "f32le", "--report_starts", stdin=subprocess.PIPE, text=False)
    table = pd.read_csv(io.BytesIO(command.communicate(samples.tobytes())[0]), sep="\t")
    assert list(table[table.event_label == "<b>x</b>"].offset.isna()) == [True, False]


@pytest.mark.parametrize(
    "given, expected",
    [
        ({}, {"GOMP_SPINCOUNT": "300", "KMP_BLOCKTIME": "0", "OMP_NUM_THREADS": "3"}),
        ({"OMP_WAIT_POLICY": "ACTIVE", "MKL_NUM_THREADS": "8"}, {}),
    ],
)
def test_threads_follow_a_containers_quota_unless_the_user_has_chosen(monkeypatch, given, expected):
    monkeypatch.setattr(os, "environ", dict(given))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(threads, "cpu_count", lambda: 3)
    threads.share_the_cores()
    assert json.dumps(os.environ) == json.dumps(given | expected)
