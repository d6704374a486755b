"""Whisper in the encoder slot, time-aware DBMF, further augmentation, Muon and distillation."""

import copy
import shutil
from dataclasses import replace

import numpy as np
import pytest
import speechbrain as sb
import torch
import yaml
from helpers import TINY, assert_same, cli, last_weights, make_brain, train, wake, write_random_whisper

from mtda_sb.data.checks import load_corpus
from mtda_sb.data.windows import Batch, WindowDataset
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.nnet.cnn import ThinCNN
from mtda_sb.nnet.encoder import TokenGrid
from mtda_sb.nnet.fusion import DBMF
from mtda_sb.nnet.whisper import load_whisper
from mtda_sb.runs.distillation import soft_targets
from mtda_sb.training.augment import FilterAugment, MixStyle, TimeShift
from mtda_sb.training.muon import Muon


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@torch.no_grad()
def test_whisper_matches_transformers_and_runs_on_short_windows(tmp_path):
    from transformers import WhisperFeatureExtractor, WhisperModel

    ours, wav = load_whisper(str(write_random_whisper(tmp_path))), 0.1 * torch.randn(1, 480000)
    features = WhisperFeatureExtractor()(wav.numpy(), sampling_rate=16000, return_tensors="pt").input_features
    expected = WhisperModel.from_pretrained(tmp_path).encoder(features).last_hidden_state
    assert (ours(wav) - expected).norm() / expected.norm() < 1e-4
    assert ours(wav[:, :64512]).shape[1] == ours.grid(64512).steps == 202


@torch.no_grad()
def test_whisper_keeps_its_first_blocks(tmp_path):
    source, wav = str(write_random_whisper(tmp_path)), 0.1 * torch.randn(1, 16000)
    whole, first = load_whisper(source), load_whisper(source, layers=1)
    assert torch.equal(first(wav), whole.finish(whole.blocks[0](whole.embed(whole.features(wav)))))
    assert len(type(first)(**first.settings).blocks) == 1
    with pytest.raises(ValueError, match="has 2 blocks"):
        load_whisper(source, layers=3)


def test_muon_matches_pytorchs_on_kernels_and_adam_on_the_rest():
    kernel, narrow, bias = (torch.randn(*shape, requires_grad=True) for shape in ((48, 4, 3, 3), (4, 32), (48,)))
    twins = [each.detach().clone().requires_grad_() for each in (kernel.flatten(1), narrow, bias)]
    start, ours = twins[0].detach().clone(), Muon([kernel, narrow, bias], 0.01)
    matrices = torch.optim.Muon(twins[:1], 0.01, weight_decay=0.05, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    rest = torch.optim.Adam(twins[1:], 0.01, betas=(0.9, 0.99))
    for _ in range(4):
        for own, twin in zip((kernel, narrow, bias), twins, strict=True):
            own.grad = torch.randn_like(own)
            twin.grad = own.grad.reshape_as(twin).clone()
        for optimiser in (ours, matrices, rest):
            optimiser.step()
        saved, ours = copy.deepcopy(ours.state_dict()), Muon([kernel, narrow, bias])
        ours.load_state_dict(saved)
    assert (kernel.flatten(1) - twins[0]).norm() / (start - twins[0]).norm() < 0.03  # PyTorch's iterates in bfloat16
    assert torch.equal(narrow, twins[1]) and torch.equal(bias, twins[2])


def test_muon_moves_matrices_of_one_shape_as_it_moves_each_alone():
    together = [torch.randn(40, 20, requires_grad=True) for _ in range(3)]
    apart = copy.deepcopy(together)
    for size, own, twin in zip((1e-3, 1, 100), together, apart, strict=True):
        own.grad = size * torch.randn_like(own)
        twin.grad = own.grad.clone()
        Muon([twin], 0.1).step()
    Muon(together, 0.1).step()
    torch.testing.assert_close(together, apart)


def test_a_max_pooled_block_keeps_a_peak_whole():
    block = ThinCNN(bands=8, width=16, max_pool=True).blocks[0].eval()
    torch.nn.init.dirac_(block[0].weight)
    click = torch.zeros(1, 1, 4, 8).index_fill(2, torch.tensor([1]), 1.0)
    assert block(click)[0, 0, :, 0].tolist() == pytest.approx([1, 0], abs=1e-3)


def test_unlabelled_audio_takes_no_share_of_a_batch_when_no_loss_uses_it(corpus, tmp_path):
    fewer = shutil.copytree(corpus.parent, tmp_path / "data") / "corpus.yaml"
    document = yaml.safe_load(fewer.read_text())
    document["train"] = {name: source for name, source in document["train"].items() if "labels" in source}
    fewer.write_text(yaml.safe_dump(document, sort_keys=False))
    for name, file in (("all", corpus), ("fewer", fewer)):
        words = ["--corpus", file, "--output_folder", tmp_path / name, "--skip_test"]
        assert cli("train", "small", TINY, "short_run", *words) == 0
    assert_same(last_weights(tmp_path / "all"), last_weights(tmp_path / "fewer"))
    assert "Unlabelled audio is not used" in (tmp_path / "all/log.txt").read_text()


@pytest.mark.parametrize("time_aware", [False, True])
def test_only_time_aware_dbmf_notices_the_order_of_the_tokens(time_aware):
    place = {"grid": TokenGrid(10, 2, 0.1, 0.2), "frames": 5, "window_seconds": 2.0}
    fusion = wake(DBMF(12, 3, 2, size=8, heads=2, time_aware=time_aware, **place))
    tokens, maps = torch.randn(1, 20, 12), torch.randn(1, 3, 5, 2)
    assert torch.allclose(fusion(tokens, maps)[1], fusion(tokens.flip(1), maps)[1], atol=1e-5) != time_aware
    if time_aware:
        nearest = fusion.to_cnn.time_bias()[0] == 0
        assert torch.equal(nearest, torch.arange(20) // 4 == torch.arange(5)[:, None])
        fusion(tokens, maps)[1].square().sum().backward()
        assert fusion.to_cnn.time_bias.table.grad.any()


def test_filter_augment_is_a_bounded_curve_of_few_straight_parts():
    gains = FilterAugment()(torch.zeros(50, 3, 64))
    assert torch.equal(gains[:, 0], gains[:, 2]) and 5 < gains.abs().max() <= 6
    assert gains.diff(dim=2).abs().max() <= 12 / 6
    bends = (gains[:, 0].diff(n=2).abs() > 1e-4).sum(1)  # an edge between two bands bends twice
    assert bends.min() >= 2 and bends.max() <= 8


def test_student_and_teacher_draw_their_filters_separately(corpus):
    brain, batches = make_brain(corpus, files=["augmented"])
    heard = []
    for model in brain.models.values():
        model.register_forward_pre_hook(lambda module, inputs: heard.append(inputs[0].mel))
    brain.fit_batch(batches[0])
    difference = heard[0] - heard[1]
    assert difference.abs().max() > 1 and difference.std(1).max() < 1e-3


def test_mix_style_changes_each_bands_statistics_and_keeps_its_course():
    x = torch.randn(8, 50, 4) * (1 + 5 * torch.rand(8, 1, 4)) + 10 * torch.randn(8, 1, 4)
    mixed = MixStyle(probability=1, alpha=5.0)(x)
    course = [(each - each.mean(1, keepdim=True)) / each.std(1, keepdim=True) for each in (x, mixed)]
    torch.testing.assert_close(*course, atol=1e-4, rtol=0)
    assert (mixed.mean(1) - x.mean(1)).abs().max() > 1


def test_a_time_shift_moves_audio_labels_and_padding_together(corpus):
    batch = make_brain(corpus)[1][0]
    number = torch.arange(32.0).expand(6, -1)
    numbered = replace(batch, wav=number.repeat_interleave(1024, 1), frames=number[..., None], frame_mask=number)
    shifted = TimeShift()(numbered)
    assert torch.equal(shifted.wav[:, ::1024], shifted.frames[..., 0])
    assert torch.equal(shifted.frame_mask, shifted.frames[..., 0]) and len(shifted.frame_mask[:, 0].unique()) > 2


def test_scores_are_averaged_onto_another_frame_rate():
    scores = FrameScores(np.array([[1.0], [0.0], [0.5], [0.25]]), np.arange(5.0))
    assert scores.between(np.array([0.5, 2.5, 3.5, 5, 6])).ravel().tolist() == [0.375, 0.375, 0.25, 0]


def test_distilled_targets_cover_unlabelled_audio_and_unannotated_classes(corpus, run, detector):
    loaded = load_corpus(corpus)
    dataset = WindowDataset(loaded, detector.mods.model, soft_targets(run, loaded, "cpu", trust=False))
    window, path = dataset[36, 0.64], loaded.train[2].recordings[0].path
    assert not window["timed"] and not window["tag_weight"].any()
    np.testing.assert_allclose(
        window["distilled"], detector.score_file(path, decoded=False).values[10:42, 2:], atol=1e-5
    )
    brain, _ = make_brain(corpus, "--consistency_weight", 0)
    prepared = brain.prepare_batch(Batch.collate([window, window]))
    brain.compute_objectives(brain.compute_forward(prepared, sb.Stage.TRAIN), prepared, sb.Stage.TRAIN).backward()
    assert brain.student.head.classify.bias.grad.all()


def test_a_run_distils_into_another_architecture_and_frame_rate(corpus, run, tmp_path):
    """Its own labels teach it nothing here, so all that it learns comes from the other model."""
    muted = [f"--{slot}_loss=!name:helpers.no_loss" for slot in ("frame", "clip")]
    words = ["--frame_seconds", 0.128, "--steps_per_epoch", 120, "--consistency_weight", 0, *muted]
    plain = train(corpus, tmp_path / "plain", *words, files=["crnn"])
    taught = train(corpus, tmp_path / "taught", *words, "--distill_from", run / "model", files=["crnn"])
    assert plain["test"]["home"]["psds1"] < 0.2 and taught["test"]["home"]["psds1"] > 0.5
