"""A head for each encoder block and for the CNN."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from helpers import cli, make_brain, train, write_random_whisper
from onnxruntime import InferenceSession
from torch.nn import functional as F
from transformers import WhisperModel

from mtda_sb import SoundEventDetector
from mtda_sb.nnet.adapters import M3A
from mtda_sb.nnet.cnn import ThinCNN
from mtda_sb.nnet.committee import Committee, EveryBlock, _in_context
from mtda_sb.nnet.fusion import DBMF
from mtda_sb.nnet.model import DualBranchSED
from mtda_sb.nnet.whisper import load_whisper
from mtda_sb.training.losses import MaskedLosses, loss_totals
from mtda_sb.training.token_cache import TokenCache


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return write_random_whisper(tmp_path_factory.mktemp("whisper") / "model")


def committee_on(whisper, window_seconds=2.048, **slots):
    torch.manual_seed(0)
    parts = {"encoder": partial(load_whisper, whisper), "cnn": partial(ThinCNN, width=16), "mel_bands": 32}
    parts |= {"late_fusion": EveryBlock, "head": partial(Committee, width=16, first_votes=2)}
    return DualBranchSED(4, window_seconds=window_seconds, **parts | slots).eval()


@torch.no_grad()
@pytest.mark.parametrize("slots", [{}, {"adapter": M3A, "fusion": partial(DBMF, size=16), "meetings": 1}])
def test_late_fusion_gets_the_blocks_of_the_original_whisper(whisper, slots):
    model, seen = committee_on(whisper, 30, frame_seconds=0.1, **slots), []
    model.late_fusion.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0]))
    wav = 0.1 * torch.randn(1, model.window_samples)
    model(wav)
    original = WhisperModel.from_pretrained(whisper).encoder
    first, *hidden, last = original(model.encoder.features(wav).mT, output_hidden_states=True).hidden_states
    torch.testing.assert_close(seen[0], torch.cat([*map(original.layer_norm, hidden), last], -1), atol=1e-4, rtol=0)
    assert seen[0].shape[-1] == 2 * first.shape[-1] and len(model.head.members) == 3


@torch.no_grad()
def test_cached_tokens_give_the_same_scores(whisper, tmp_path):
    model = committee_on(whisper)
    wav = 0.1 * torch.randn(2, model.window_samples)
    TokenCache(tmp_path, 2**30, model).tokens(wav)
    expected = model(wav).logits
    cache = TokenCache(tmp_path, 2**30, model)
    model.encoder.embed = None  # so that only the cache can supply them
    torch.testing.assert_close(
        model(model.compute_features(wav, cache.tokens(wav))).logits, expected, atol=1e-5, rtol=0
    )


def test_members_vote_together_but_learn_alone(corpus, whisper):
    batch, model = make_brain(corpus)[1][0], committee_on(whisper)
    biases = torch.tensor([3.0, -1.0, -2.0])
    for member, bias in zip(model.head.members, biases, strict=True):
        member.head.classify.weight.data.zero_()
        member.head.classify.bias.data.fill_(bias)
    prediction = model(batch.wav)
    assert torch.allclose(prediction.logits, torch.tensor((2 * 3 - 1 - 2) / 4))
    silent = replace(batch, frames=torch.zeros_like(batch.frames))
    loss = MaskedLosses()(prediction, None, silent, loss_totals(silent))["frames"]
    assert loss.item() == pytest.approx(F.softplus(biases).mean().item(), rel=1e-5)
    loss.backward()
    gradients = torch.stack([member.head.classify.bias.grad.sum() for member in model.head.members])
    torch.testing.assert_close(gradients, biases.sigmoid() / 3)


@pytest.mark.parametrize(("missing", "members"), [("encoder", 1), ("cnn", 2)])
def test_either_branch_can_be_left_out(whisper, missing, members):
    model = committee_on(whisper, **{missing: None})
    prediction = model(torch.randn(2, model.window_samples))
    assert len(prediction.votes) == members and prediction.frames.shape == (2, 32, 4)


def test_a_committee_runs_in_onnx(corpus, whisper, tmp_path):
    words = ["--encoder.source", whisper, "--encoder_layers", 2, "--number_of_epochs", 1, "--steps_per_epoch", 2]
    train(corpus, tmp_path / "run", *words, "--skip_test", files=["quick_whisper"])
    assert cli("export", tmp_path / "run", "--output", tmp_path / "model.onnx") == 0
    model = SoundEventDetector.from_hparams(tmp_path / "run/model").mods.model
    wav = 0.1 * torch.randn(3, model.window_samples)
    (scores,) = InferenceSession(tmp_path / "model.onnx").run(None, {"waveform": wav.numpy()})
    torch.testing.assert_close(torch.from_numpy(scores), model(wav).frames, atol=1e-4, rtol=0)


def test_a_clear_event_vouches_for_a_faint_one_of_its_class():
    scores = torch.full((1, 20, 2), 0.01)
    scores[0, :6, 0], scores[0, 12:18] = 0.99, 0.3
    heard = _in_context(scores.logit(), 1.0).sigmoid()
    assert heard[0, 15].tolist() == pytest.approx([(0.3 * 0.99) ** 0.5, 0.3], abs=1e-5)
