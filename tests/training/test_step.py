"""One optimiser step: masks, mixup, the teacher, accumulation, precision and the encoder cache."""

import math
from dataclasses import replace

import pytest
import speechbrain as sb
import torch
from helpers import assert_same, make_brain, snapshot

from mtda_sb.data.windows import TENSORS, Batch
from mtda_sb.nnet.head import Prediction
from mtda_sb.training.augment import FrequencyWarp, Mixup, SpecAugment
from mtda_sb.training.losses import MaskedLosses, Targets, loss_totals
from mtda_sb.training.preparation import PreparedBatch
from mtda_sb.training.schedules import Schedule
from mtda_sb.training.token_cache import TokenCache
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.weights import frozen_weights

FROZEN = ["--train_encoder", "false"]
EXACT = ["--dropout", 0, "--time_mask_seconds", 0, "--mixup", "null", "--freeze_batch_norm"]
SGD = ["--opt_class", "!name:torch.optim.SGD {lr: 1.0}"]


def loss_of(brain, batch):
    prepared = brain.prepare_batch(batch)
    return brain.compute_objectives(brain.compute_forward(prepared, sb.Stage.TRAIN), prepared, sb.Stage.TRAIN)


def test_a_masked_class_gets_no_gradient(corpus):
    brain, batches = make_brain(corpus)
    home = batches[0].part(slice(5))
    loss_of(brain, home).backward()
    annotated = home.class_mask[0].bool()
    assert annotated.tolist() == [True, False, False, True]
    for layer in (brain.student.head.classify, brain.student.head.attention):
        assert not layer.weight.grad[~annotated].any() and not layer.bias.grad[~annotated].any()
        assert layer.weight.grad[annotated].any(1).all()


def test_losses_have_their_known_values_and_padding_counts_nowhere(corpus):
    brain, batches = make_brain(corpus, "--window_seconds", 4)
    batch = batches[0]
    padding = batch.frame_mask == 0
    assert padding[0].sum() == 16
    logits = torch.zeros_like(batch.frames).masked_fill(padding[..., None], 9.0)
    teacher = Targets(torch.full_like(logits, 0.2), torch.full_like(batch.tags, 0.4))
    parts = MaskedLosses()(
        Prediction(logits, torch.full_like(batch.tags, 0.5), logits), teacher, batch, loss_totals(batch)
    )
    expected = {"frames": math.log(2), "clips": math.log(2), "frame_consistency": 0.09, "clip_consistency": 0.01}
    assert {name: value.item() for name, value in parts.items()} == pytest.approx(expected, rel=1e-4)
    prediction = brain.student(batch.wav, batch.class_mask, batch.frame_mask)
    (gradient,) = torch.autograd.grad(prediction.clips.sum(), prediction.logits)
    assert not gradient[padding].any() and gradient[~padding].any()
    silent = replace(batch, consistency=torch.zeros(6))
    assert MaskedLosses()(prediction, teacher, silent, loss_totals(silent))["frame_consistency"] == 0


def test_mixup_uses_one_draw_within_a_domain_and_kind(corpus):
    _, batches = make_brain(corpus, "--batch_size", 6)
    batch = Batch(**{name: torch.cat([getattr(each, name) for each in batches]) for name in TENSORS})
    batch.tags[3, 0] = 1
    mix = Mixup(alpha=5.0).draw(batch)
    mixed, unlabelled = mix.batch(batch), torch.arange(4, 24, 6)
    assert (batch.group[mix.partner] == batch.group).all()
    assert (mix.partner == torch.arange(24)).nonzero()[:, 0].tolist() == unlabelled.tolist()
    for row, (partner, weight) in enumerate(zip(mix.partner, mix.weight, strict=True)):
        for field in ("wav", "frames", "tags"):
            values = getattr(batch, field)
            torch.testing.assert_close(
                getattr(mixed, field)[row], weight * values[row] + (1 - weight) * values[partner]
            )
    assert ((mixed.tags > 0) & (mixed.tags < 1)).any()  # tags stay soft


def test_frozen_weights_are_shared_and_never_change(corpus):
    brain, batches = make_brain(corpus, *FROZEN)
    before, frozen = snapshot(brain.student), frozen_weights(brain.student)
    for batch in batches:
        brain.fit_batch(batch)
    assert frozen.keys() == {f"encoder.{name}" for name in brain.student.encoder.state_dict()}
    teacher = dict(brain.teacher.named_parameters())
    for name, weight in brain.student.named_parameters():
        assert torch.equal(weight, before[name]) == (name in frozen) == (weight is teacher[name]), name


@pytest.mark.parametrize(("step", "decay"), [(2, 0.75), (5000, 0.99)])
def test_the_teacher_is_the_moving_average(corpus, step, decay):
    brain, batches = make_brain(corpus)
    brain.optimizer_step, brain.total_steps = step, 2 * step
    old = brain.teacher.head.classify.weight.clone()
    brain.fit_batch(batches[0])
    expected = decay * old + (1 - decay) * brain.student.head.classify.weight
    torch.testing.assert_close(brain.teacher.head.classify.weight, expected, atol=1e-7, rtol=0)
    assert not torch.equal(old, expected)


def test_the_papers_schedule():
    schedule = Schedule()
    assert schedule.rate(25 / 300) == schedule.ramp(25 / 300) == pytest.approx(math.exp(-1.25))
    assert [schedule.rate(epoch / 300) for epoch in (50, 100, 200)] == pytest.approx([1, 1, math.cos(math.pi / 4)])
    assert Schedule(0.04, 0.04, 0.1, half_wave=True).rate(0.52) == pytest.approx(0.55)


def test_each_part_has_its_rate_and_clipping_covers_all(corpus):
    rates = ["--encoder_lr", "0.008", "--layer_decay", "0.5", "--cnn_lr", "0.3", "--adapter_lr", "0.2"]
    brain, batches = make_brain(corpus, *rates, *SGD, "--max_grad_norm", 0.01)
    rate = {id(weight): group["peak_lr"] for group in brain.optimizer.param_groups for weight in group["params"]}
    model = brain.student
    parts = [*model.encoder.blocks, model.encoder.patches, model.cnn, model.adapters, model.head]
    assert [rate[id(next(part.parameters()))] for part in parts] == [0.004, 0.008, 0.002, 0.3, 0.2, 1.0]
    seen = []
    brain.optimizer.register_step_pre_hook(lambda *_: seen.extend(w.grad.norm() for w in model.parameters()))
    brain.fit_batch(batches[0])
    assert torch.stack(seen).norm().item() == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize(
    "words",
    [["--micro_batch_size", 1], ["--micro_batch_size", 4, "--checkpoint_activations"]],
    ids=["one by one", "checkpointed"],
)
@pytest.mark.parametrize("interpolation", [0, 1])
def test_an_accumulated_step_is_the_whole_batch_step(corpus, words, interpolation):
    outcomes = []
    for extra in ([], words):
        rates = ["--encoder_lr", 1, "--adapter_lr", 1, "--interpolation_share", interpolation]
        brain, batches = make_brain(corpus, *EXACT, *SGD, *rates, "--window_seconds", 4, *extra)
        for batch in batches[:2]:
            loss = brain.fit_batch(batch)
        assert brain.optimizer_step == 12
        outcomes.append(snapshot(torch.nn.ModuleDict(brain.models)) | {"loss": loss})
    assert_same(*outcomes, tolerance=1e-5)


def test_interpolation_consistency_mixes_the_teachers_unmixed_scores(corpus, monkeypatch):
    brain, batches = make_brain(corpus, *EXACT, "--interpolation_share", 1)
    brain.set_training(True)
    batch, mix = batches[0], Mixup(alpha=5.0).draw(batches[0], unlabelled=True)
    monkeypatch.setattr(Mixup, "draw", lambda *_, **__: mix)
    prepared = brain.prepare_batch(batch)
    torch.testing.assert_close(prepared.targets.frames, mix.apply(brain.teacher(batch.wav).frames))
    assert torch.equal(prepared.wav, mix.apply(batch.wav)) and prepared.consistency_weight == 17.5


def test_a_loss_that_is_not_finite_leaves_both_models_clean_and_then_stops(corpus):
    brain, batches = make_brain(corpus)
    brain.fit_batch(batches[0])
    both = torch.nn.ModuleDict(brain.models)
    before, bad = snapshot(both), replace(batches[1], wav=torch.full_like(batches[1].wav, math.nan))
    for _ in range(3):
        assert brain.fit_batch(bad).isnan()
    assert_same(snapshot(both), before)
    assert brain.fit_batch(batches[2]).isfinite() and brain.optimizer_step == 12
    with pytest.raises(UserError, match="not finite in 4 steps in a row"):
        for _ in range(4):
            brain.fit_batch(bad)


@pytest.mark.parametrize("kind", [torch.bfloat16, torch.float16])
def test_features_head_and_losses_stay_in_full_precision(corpus, kind):
    brain, batches = make_brain(corpus, *EXACT)
    brain.set_training(True)
    exact, features = loss_of(brain, batches[0]), brain.shared_features(PreparedBatch.of(batches[0]))
    inner = []
    brain.student.encoder.blocks[0].qkv.register_forward_hook(lambda module, inputs, output: inner.append(output.dtype))
    with torch.autocast("cpu", kind), torch.backends.mkldnn.flags(enabled=False):  # any processor can do this
        reduced, prediction = loss_of(brain, batches[0]), brain.student(batches[0].wav)
        again = brain.shared_features(PreparedBatch.of(batches[0]))
    assert set(inner) == {kind} and {reduced.dtype, prediction.logits.dtype, prediction.clips.dtype} == {torch.float32}
    assert torch.equal(again.mel, features.mel) and torch.equal(again.encoder_input, features.encoder_input)
    assert reduced.item() == pytest.approx(exact.item(), rel=0.02)


def test_spec_augment_and_frequency_warping():
    torch.manual_seed(0)
    ramp = torch.arange(1.0, 101).repeat(40, 50, 1)
    masked = SpecAugment()(ramp) != ramp
    assert masked.all(1).any() and masked.all(2).any() and masked.all(1).sum(1).max() <= 20
    assert ramp[0, 0, 0] == 1 and (ramp == ramp[0, 0]).all()  # the input is untouched
    slopes = FrequencyWarp()(ramp)[:, 0].diff()
    assert slopes.std(1).max() < 1e-4 and slopes.min() >= 0.599 and 10 < (slopes[:, 0] > 0.9999).sum() < 30


def count_calls(module):
    calls = []
    module.register_forward_hook(lambda module, inputs, output: calls.append(len(output)))
    return calls


@pytest.mark.parametrize(
    ("system", "passes"), [("baseline", 1), ("dbmf_only", 1), ("m3a_only", 2), ("dbmf_both_ways", 2)]
)
def test_a_frozen_encoder_runs_once_per_step(corpus, system, passes):
    brain, batches = make_brain(corpus, *FROZEN, files=[system])
    calls = [count_calls(model.encoder.blocks[-1]) for model in brain.models.values()]
    stems = [count_calls(model.encoder.position) for model in brain.models.values()]
    brain.fit_batch(batches[0])
    assert (sum(map(len, calls)), sum(map(len, stems))) == (passes, 1)


def test_a_warm_cache_skips_the_encoder_and_gives_the_same_step(corpus, tmp_path):
    outcomes = []
    for words, windows in (([], 6), (["--encoder_cache", tmp_path], 6), (["--encoder_cache", tmp_path], 0)):
        brain, batches = make_brain(corpus, *FROZEN, *EXACT, *SGD, "--meetings", 2, *words, files=["dbmf_only"])
        calls = count_calls(brain.student.encoder.blocks[0])
        brain.fit_batch(batches[0])
        assert sum(calls) == windows
        outcomes.append(snapshot(brain.student))
    assert_same(outcomes[0], outcomes[1], tolerance=1e-5)
    assert_same(outcomes[1], outcomes[2])


def test_cached_tokens_are_mixed_with_the_labels_draw(corpus, tmp_path, monkeypatch):
    brain, batches = make_brain(
        corpus, *FROZEN, "--encoder_cache", tmp_path, "--mixup.probability", 1, files=["baseline"]
    )
    mix = Mixup(alpha=5.0).draw(batches[0])
    monkeypatch.setattr(Mixup, "draw", lambda *_: mix)
    prepared = brain.prepare_batch(batches[0])
    torch.testing.assert_close(prepared.tokens[2], mix.apply(brain.student.encoder(batches[0].wav)), atol=1e-5, rtol=0)
    assert torch.equal(prepared.frames, mix.apply(batches[0].frames))


def test_a_stale_or_damaged_cache_is_never_used(corpus, tmp_path):
    brain, batches = make_brain(corpus, *FROZEN, files=["baseline"])
    model, wav = brain.student, batches[0].wav[:2].clone()

    def check():
        torch.testing.assert_close(
            TokenCache(tmp_path, 1e9, model).tokens(wav)[2], model.encoder(wav), atol=1e-5, rtol=0
        )

    check()
    wav[0, 9000:9400] += 0.5
    check()
    model.encoder.blocks[1].ffn_norm.bias.data += 1
    check()
    wav = wav[:, :16000]
    check()
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes()[:-9])
    check()


def test_the_cache_keeps_its_cap_and_needs_a_frozen_encoder(corpus, tmp_path):
    brain, batches = make_brain(corpus, *FROZEN, files=["baseline"])
    assert len(TokenCache(tmp_path, 15_000, brain.student).tokens(batches[0].wav)[2]) == 6
    assert 0 < sum(file.stat().st_size for file in tmp_path.iterdir()) <= 15_000
    with pytest.raises(UserError, match="needs a frozen encoder"):
        make_brain(corpus, *FROZEN, "--encoder_cache", tmp_path)
