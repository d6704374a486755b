"""PretrainedSED's detectors, on files of the released formats with seeded weights."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY, cli, results_of, seeded_checkpoint, train, write, write_audio

from mtda_sb import ExportedDetector, SoundEventDetector, UserError
from mtda_sb.data.checks import load_corpus
from mtda_sb.data.windows import NOT_TAUGHT
from mtda_sb.nnet.pretrained import load_beats
from mtda_sb.runs.distillation import soft_targets
from mtda_sb.utils import downloads
from mtda_sb.utils.files import sha256


@pytest.fixture(scope="module")
def wav(real_data):
    return torch.tensor(np.load(real_data / "pretrained/strong_input.npz")["wave"] / 32768).float()


@pytest.fixture
def audioset(real_data, server, tmp_path, monkeypatch):
    """The name leads to a server that has the seeded file."""
    file = seeded_checkpoint(real_data / "pretrained", "frame_mn10_strong_1", tmp_path / "seeded.pt")
    server.files["frame_mn10_strong_1.pt"] = file.read_bytes()
    monkeypatch.setitem(
        downloads.READY_MADE, "audioset", downloads.Release(f"{server.url}/frame_mn10_strong_1.pt", sha256(file))
    )
    monkeypatch.setenv("MTDA_SB_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return server


@pytest.mark.parametrize("name", ["frame_mn06_strong_1", "frame_mn10_strong_1", "BEATs_strong_1"])
def test_the_authors_outputs(real_data, wav, tmp_path, name):
    folder = real_data / "pretrained"
    detector = SoundEventDetector.from_hparams(seeded_checkpoint(folder, name, tmp_path / f"{name}.pt"))
    logits = detector.score_batch(wav, decoded=False).double().logit().mT[:, ::14]
    np.testing.assert_allclose(
        logits, np.load(folder / f"{name}.npz")["strong"], atol=1e-3 if "BEATs" in name else 2e-3
    )
    assert detector.classes == (folder / "audioset_strong_447.txt").read_text().splitlines()
    if "BEATs" in name:
        stored = torch.load(tmp_path / f"{name}.pt")
        torch.save(
            {key.replace("model.model.", "model.beats."): value for key, value in stored.items()}, tmp_path / "b.pt"
        )
        torch.testing.assert_close(load_beats(tmp_path / "b.pt").state_dict(), detector.mods.model.encoder.state_dict())
        (tmp_path / "b.pt").unlink()
    (tmp_path / f"{name}.pt").unlink()


def test_detect_export_review_and_evaluate_by_name(audioset, wav, tmp_path, capsys):
    assert cli("classes", "audioset") == 0 and len(capsys.readouterr().out.splitlines()) == 447 and not audioset.ranges
    recording = write_audio(tmp_path / "audioset/a.wav", wav.flatten()[:240_000].numpy())  # a folder of that name
    assert cli("detect", "audioset", recording, "--classes", "baby cry") == 1
    assert "'Baby cry, infant cry'" in capsys.readouterr().err
    assert cli("detect", "audioset", recording, "--output", "folder.tsv") == 0 and cli("export", "audioset") == 0
    assert cli("detect", "model.onnx", recording, "--output", "exported.tsv") == 0
    ours, exported = (pd.read_csv(name, sep="\t") for name in ("folder.tsv", "exported.tsv"))
    pd.testing.assert_frame_equal(ours, exported, atol=1e-3)
    assert ours.event_label.str.contains(",").any() and len(audioset.ranges) == 1
    live = ExportedDetector("model.onnx").stream()
    assert len(live.push(wav.flatten()[:240_000]) + live.finish()) == len(ours)
    ours.drop(columns="confidence")[ours.event_label == ours.event_label[0]].to_csv("labels.csv", index=False)
    capsys.readouterr()
    assert cli("evaluate", "--model", "audioset", "--labels", "labels.csv", "--audio", "audioset", "--json") == 0
    assert '"intersection_f1": 1.0' in capsys.readouterr().out
    assert cli("review", "audioset", recording, "--output", "review", "--count", 3) == 0
    assert len(list(tmp_path.glob("review/review-1/*.flac"))) == 3


def test_it_teaches_the_classes_that_match_and_serves_as_an_encoder(audioset, corpus, tmp_path):
    text = f"train:\n  s: {{audio: {corpus.parent}/valid/home, labels: {corpus.parent}/valid/home.tsv}}\n"
    own = write(tmp_path / "corpus.yaml", text + "rename: {low: baby_cry}\n")
    loaded = load_corpus(own)
    recording = loaded.train[0].recordings[0]
    targets = soft_targets("audioset", loaded, "cpu", False)[recording.audio](np.arange(51) * 0.04)
    expected = SoundEventDetector.from_hparams("audioset").score_file(recording.path, decoded=False)[:50]
    assert (targets[:, 0] == NOT_TAUGHT).all()
    np.testing.assert_allclose(targets[:, 1], expected["Baby cry, infant cry"], atol=1e-5)
    assert train(own, tmp_path / "student", "--distill_from", "audioset")["history"][0]["train_loss"] > 0
    assert cli("train", "quick", TINY, "--corpus", own, "--encoder_checkpoint", "audioset") == 0
    assert results_of(tmp_path / "results/quick")["automatic"]["values"]["sample_rate"] == 16000


def test_a_file_that_is_no_detector_is_refused(real_data, tmp_path):
    for path, fault in (
        (real_data / "pretrained/mn04_as_folded.pt", "no strong_head"),
        (tmp_path / "a.pt", "not exist"),
    ):
        with pytest.raises(UserError, match=fault):
            SoundEventDetector.from_hparams(path)
