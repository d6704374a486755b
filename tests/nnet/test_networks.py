"""The networks against SpeechBrain's BEATs, the paper's equations, and a plain implementation."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from helpers import assert_same, wake
from reference import PlainModel, write_random_checkpoint
from scipy.special import erf, softmax
from speechbrain.lobes.models.beats import BEATs as StockBEATs
from torch.nn import functional as F

from mtda_sb.nnet import cnn
from mtda_sb.nnet.adapters import M3A, AdaptFormer, Mona
from mtda_sb.nnet.cpu import fast
from mtda_sb.nnet.cpu.attention import gated_attention
from mtda_sb.nnet.cpu.batch_norm import BatchNorm2d
from mtda_sb.nnet.cpu.gated_pool import gated_pool
from mtda_sb.nnet.cpu.gru import run_bigru
from mtda_sb.nnet.cpu.long_convolution import convolve_tokens
from mtda_sb.nnet.encoder import TokenGrid
from mtda_sb.nnet.features import LogMel
from mtda_sb.nnet.fusion import DBMF, ActNet, LateFusion
from mtda_sb.nnet.head import BiGRUHead
from mtda_sb.nnet.layers import Dropout
from mtda_sb.nnet.model import DualBranchSED
from mtda_sb.nnet.pretrained import load_beats
from mtda_sb.utils import downloads
from mtda_sb.utils.errors import UserError

SMALL = {
    "encoder_layers": 4,
    "encoder_embed_dim": 128,
    "encoder_ffn_embed_dim": 256,
    "encoder_attention_heads": 2,
    "embed_dim": 32,
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    torch.manual_seed(0)
    return write_random_checkpoint(tmp_path_factory.mktemp("beats") / "beats.pt", **SMALL)


def error(ours, reference):
    return float((ours - reference).norm() / reference.norm())


def count(module):
    return sum(weight.numel() for weight in module.parameters())


def affine(x, layer):
    return x @ layer.weight.detach().double().numpy().T + layer.bias.detach().double().numpy()


def model_on(checkpoint, **slots):
    parts = {"adapter": M3A, "cnn": partial(cnn.BaselineCNN, width=32, dropout=0), "fusion": partial(DBMF, size=32)}
    parts |= {
        "late_fusion": partial(LateFusion, dropout=0, mask_seconds=0),
        "head": partial(BiGRUHead, hidden=16, dropout=0),
    }
    return DualBranchSED(5, window_seconds=4, encoder=partial(load_beats, checkpoint), meetings=2, **parts | slots)


@torch.no_grad()
def test_the_released_configuration_matches_speechbrain_in_both_formats(tmp_path):
    path = write_random_checkpoint(tmp_path / "beats.pt")
    model = DualBranchSED(3, encoder=partial(load_beats, path), adapter=M3A).eval()
    wav, seen = 0.1 * torch.randn(1, model.window_samples), []
    model.late_fusion.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0]))
    model(wav)
    assert seen[0].shape == (1, 496, 768)
    assert error(seen[0], StockBEATs(str(path))(wav, torch.ones(1))[0]) < 1e-5
    assert round(count(model.adapters) / 1e6, 1) == 60.2

    bare = {f"model.model.{name}": value for name, value in StockBEATs(str(path)).state_dict().items()}
    torch.save(bare | {"strong_head.weight": torch.zeros(1), "weak_head.weight": torch.zeros(1)}, path)
    assert_same(load_beats(path).state_dict(), model.encoder.state_dict())
    path.unlink()


def test_a_fine_tuned_file_loads_and_its_last_blocks_can_be_dropped(tmp_path):
    path = write_random_checkpoint(tmp_path / "beats.pt", **SMALL, finetuned_model=True)
    wav = 0.1 * torch.randn(2, 16000)
    hidden = StockBEATs(str(path), output_all_hiddens=True)(wav, torch.ones(2))[0]
    assert error(load_beats(path, layers=3)(wav).detach(), hidden[3].transpose(0, 1)) < 1e-5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file["model"].pop("encoder.layers.1.fc1.bias"), "Missing key"),
        (lambda file: file["model"].pop("encoder.layers.1.self_attn.q_proj.bias"), "lacks"),
        (lambda file: file["model"].update(stranger=torch.zeros(1)), "Unexpected key"),
        (lambda file: file["cfg"].update(encoder_ffn_embed_dim=64), "size mismatch"),
        (lambda file: file["cfg"].update(layer_norm_first=True), "layer_norm_first"),
        (lambda file: file.update(code=partial(print)), "more than weights"),
        (lambda file: file.pop("cfg"), "neither"),
    ],
)
def test_checkpoints_load_strictly(checkpoint, tmp_path, change, message):
    content = torch.load(checkpoint)
    change(content)
    torch.save(content, tmp_path / "changed.pt")
    with pytest.raises(UserError, match=message):
        load_beats(tmp_path / "changed.pt")


def test_the_hub_copy_is_checked_and_there_is_no_fallback(checkpoint, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: str(checkpoint))
    with pytest.raises(UserError, match="SHA-256"):
        load_beats()
    monkeypatch.setattr(downloads, "BEATS_SHA256", downloads.sha256(checkpoint))
    assert load_beats().width == 128

    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(UserError, match="github.com/microsoft/unilm.*--beats_checkpoint FILE"):
        load_beats()


def test_m3a_follows_equations_2_to_4():
    adapter, x = wake(M3A(16, scale=[0.1, 0.3])), torch.randn(2, 5, 16)
    long, short = adapter.branches
    assert (long[0].out_features, short[0].out_features) == (64, 4)
    expected = 0.1 * affine(np.maximum(affine(x.numpy(), long[0]), 0), long[3])
    expected += 0.3 * affine(softmax(affine(x.numpy(), short[0]), -1), short[3])
    np.testing.assert_allclose(adapter(x).detach(), expected, atol=1e-6)


def test_dbmf_follows_equations_6_to_10():
    fusion, tokens, maps = wake(DBMF(12, 3, 4, size=8, heads=2)), torch.randn(1, 7, 12), torch.randn(1, 3, 5, 4)
    own = fusion.to_cnn
    g = affine(tokens[0].numpy(), own.context_in)
    q = affine(affine(maps[0].numpy().transpose(1, 2, 0).reshape(5, 12), own.query_in), own.q)
    k, v = np.split(affine(g, own.kv), 2, 1)
    f = np.hstack([softmax(q[:, h] @ k[:, h].T / 2, 1) @ v[:, h] for h in (slice(4), slice(4, 8))])
    hidden = affine((f - f.mean(1, keepdims=True)) / np.sqrt(f.var(1, keepdims=True) + 1e-5), own.ffn[1])
    update = affine(affine(hidden * (1 + erf(hidden / 2**0.5)) / 2, own.ffn[2]) + f, own.out)
    new_tokens, new_maps = fusion(tokens, maps)
    assert new_tokens is tokens
    np.testing.assert_allclose((new_maps - maps)[0].detach(), update.reshape(5, 4, 3).transpose(2, 0, 1), atol=1e-5)


@pytest.mark.parametrize("train_encoder", [False, True])
@pytest.mark.parametrize("tuned", [True, False])
def test_outputs_and_gradients_match_the_plain_implementation(checkpoint, monkeypatch, tuned, train_encoder):
    monkeypatch.setattr(fast, "_enabled", tuned and fast._enabled)
    monkeypatch.setattr(fast, "SMALLEST_PRODUCT", 2**16)
    monkeypatch.setattr(fast, "_use_onednn", fast._operator_works())
    ours = wake(model_on(checkpoint, train_encoder=train_encoder))
    for adapter in ours.adapters:  # at a ReLU's kink, rounding would decide whether a unit has a gradient
        adapter.branches[0][0].bias.data = torch.tensor([-4.0, 4.0]).repeat(256)
    plain, wav = PlainModel(ours, checkpoint).train(), 0.1 * torch.randn(2, ours.window_samples)
    prediction, (logits, clips) = ours(wav), plain(wav)
    assert (
        error(prediction.logits.detach(), logits.detach()) < 1e-5
        and error(prediction.clips.detach(), clips.detach()) < 1e-5
    )
    direction = torch.randn_like(logits)
    (prediction.logits * direction).sum().backward()
    (logits * direction).sum().backward()
    first = plain.beats.encoder.layers[0]
    pairs = [
        (ours.adapters[0].branches[0][0].weight, first.fc1.long[0].weight),
        (ours.adapters[0].branches[1][3].weight, first.fc1.short[2].weight),
        (ours.cnn.blocks[0].conv.weight, plain.blocks[0].conv.weight),
        (ours.cnn.blocks[0].gate.weight, plain.blocks[0].gate.weight),
        (ours.fusions[0].to_cnn.context_in.weight, plain.fusions[0].glob.weight),
    ]
    if train_encoder:
        pairs += [(ours.encoder.relative_bias, first.self_attn.relative_attention_bias.weight)]
        pairs += [(ours.encoder.blocks[0].gate.weight, first.self_attn.grep_linear.weight)]
    assert max(error(mine.grad, theirs.grad) for mine, theirs in pairs) < 2e-4


def test_the_first_adapter_gets_its_full_gradient_whatever_the_file_asks(checkpoint, tmp_path):
    content = torch.load(checkpoint)
    content["cfg"] |= {"layer_wise_gradient_decay_ratio": 0.6, "encoder_layerdrop": 0.5, "dropout": 0.5}
    torch.save(content, tmp_path / "decaying.pt")
    model = wake(model_on(tmp_path / "decaying.pt")).double()
    heard = model.float().compute_features(0.1 * torch.randn(2, model.window_samples))
    model, heard = model.double(), type(heard)(heard.mel.double(), heard.encoder_input.double())
    model.head.forward = lambda x, *_: x  # the head works in float32
    weight, outputs = model.adapters[0].branches[0][3].bias, []
    model.late_fusion.register_forward_hook(lambda module, inputs, output: outputs.append(output.square().sum()))
    model(heard)
    gradient = torch.autograd.grad(outputs[0], weight)[0]
    weight.data[0] += 1e-6
    model(heard)
    assert (outputs[1] - outputs[0]).item() / 1e-6 == pytest.approx(gradient[0].item(), rel=1e-3)


@pytest.mark.parametrize("activation", ["none", "relu", "gelu"])
@pytest.mark.parametrize("shape", [(256, 384), (384, 256), (64, 1024)])
def test_the_private_and_the_public_product_agree(activation, shape, monkeypatch):
    if not fast._operator_works():
        pytest.skip("this build of PyTorch has no private product")
    monkeypatch.setattr(fast, "_use_onednn", True)
    inputs = [torch.randn(size, requires_grad=True) for size in ((2, 100, shape[1]), shape, shape[:1])]
    direction = torch.randn(2, 100, shape[0])

    def outcome():
        with torch.no_grad():
            fused = fast.linear(*inputs, activation)
        return fused, *torch.autograd.grad(fast.linear(*inputs, activation), inputs, direction)

    plain = torch.nn.functional.linear(*inputs)
    plain = plain if activation == "none" else getattr(torch.nn.functional, activation)(plain)
    expected = plain.detach(), *torch.autograd.grad(plain, inputs, direction)
    with fast.public_operators():
        assert max(map(error, outcome(), expected)) < 1e-5
    monkeypatch.setattr(torch.nn.functional, "linear", None)  # so that only the private product can answer
    assert max(map(error, outcome(), expected)) < 1e-5


def test_a_torch_without_the_private_operator_is_noticed(monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    assert not fast._operator_works()


@pytest.mark.parametrize("tokens", [20, 400])
def test_gated_attention_and_its_gradients(tokens):
    shapes = [(2, 3, tokens, 64)] * 3 + [(2, 3, tokens, 1), (3, tokens, tokens)]
    q, k, v, gate, bias = inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    ours, plain, direction = (
        gated_attention(*inputs),
        (q @ k.mT / 8 + gate * bias).softmax(-1) @ v,
        torch.randn(shapes[0]),
    )
    assert error(ours.detach(), plain.detach()) < 1e-5
    assert max(map(error, *(torch.autograd.grad(out, inputs, direction) for out in (ours, plain)))) < 1e-5


@pytest.mark.parametrize(("channels", "pool"), [(4, (2, 2)), (8, (1, 2)), (24, (1, 1))])
def test_the_fused_block_tail_with_dropout(channels, pool, monkeypatch):
    monkeypatch.setattr("mtda_sb.nnet.cpu.gated_pool.CHUNK", 2**17)  # so that every case has several chunks
    x = torch.randn(3, channels, 200, 64).contiguous(memory_format=torch.channels_last).requires_grad_()
    inputs = x, torch.randn(channels, channels, requires_grad=True), torch.randn(channels, requires_grad=True)
    torch.manual_seed(1)
    ours = gated_pool(*inputs, pool, 0.2)
    torch.manual_seed(1)
    plain = F.avg_pool2d(Dropout(0.2)(F.conv2d(x, inputs[1][..., None, None], inputs[2]) * x.sigmoid()), pool)
    direction = torch.randn_like(plain)
    assert error(ours.detach(), plain.detach()) < 1e-5
    assert max(map(error, *(torch.autograd.grad(out, inputs, direction) for out in (ours, plain)))) < 1e-5


@pytest.mark.parametrize(("channels", "layout"), [(8, torch.channels_last), (3, torch.contiguous_format)])
def test_batch_norm_is_pytorchs(channels, layout, monkeypatch):
    ours, stock = BatchNorm2d(channels, eps=1e-3), torch.nn.BatchNorm2d(channels, eps=1e-3).double()
    for weight in ours.parameters():
        weight.data.normal_()
    stock.load_state_dict(ours.state_dict())
    for offset in (0, 30):  # a mean far from 0 must not cost the variance its precision
        x = (offset + torch.randn(3, channels, 7, 5)).contiguous(memory_format=layout).requires_grad_()
        expected, direction = stock(x.double()), torch.randn(x.shape)
        with monkeypatch.context() as patch:
            patch.setattr(F, "batch_norm", None)  # so that only our own can answer
            out = ours(x)
        assert error(out.detach(), expected.detach()) < 1e-5
        gradients = torch.autograd.grad(out, [x, *ours.parameters()], direction)
        assert max(map(error, gradients, torch.autograd.grad(expected, [x, *stock.parameters()], direction))) < 1e-4
    torch.testing.assert_close(ours.state_dict(), stock.float().state_dict())
    assert torch.allclose(ours.eval()(x), stock.eval()(x), atol=1e-4)


@pytest.mark.parametrize("batch", [1, 3, 1000])  # the last takes PyTorch's product
def test_the_gru_is_pytorchs(batch, monkeypatch):
    gru, x = torch.nn.GRU(5, 7, 2, batch_first=True, bidirectional=True), torch.randn(batch, 11, 5, requires_grad=True)
    expected, direction = gru(x)[0], torch.randn(batch, 11, 14)
    if fast.applies(x):
        monkeypatch.setattr(gru, "forward", None)  # so that only our own recurrence can answer
    outputs = run_bigru(gru, x), expected
    assert error(*(out.detach() for out in outputs)) < 1e-5
    assert max(map(error, *(torch.autograd.grad(out, [x, *gru.parameters()], direction) for out in outputs))) < 1e-5


def test_dropout_drops_its_share_and_keeps_the_mean():
    out = Dropout(0.2)(torch.ones(400_000))
    assert (out == 0).view(-1, 8).float().mean(0).tolist() == pytest.approx([0.2] * 8, abs=0.01)
    assert out.mean().item() == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize("hop", [16, 32, 256])
def test_no_mel_filter_is_empty_and_frames_are_centred(hop):
    features, wav = LogMel(16000, hop), torch.zeros(1, 64 * hop)
    wav[0, 20 * hop + hop // 2] = 1
    mel = features(wav)[0]
    assert mel.shape == (64, 128) and (mel.argmax(0) == 20).all() and features.filters.any(1).all()


def test_adapter_and_mona_have_their_published_sizes():
    assert count(AdaptFormer(768)) == 99_136
    assert count(Mona(768, 8).first) == count(Mona(768, 8).second) == 111_872


def test_mona_mixes_neighbours_on_the_grid_and_adaptformer_mixes_none():
    x = torch.randn(1, 20 * 8, 16)
    moved = x.clone()
    moved[0, 10 * 8] += 1
    mona, plain = wake(Mona(16, 8)).eval(), wake(AdaptFormer(16)).eval()
    reached = (mona.after_block(moved) != mona.after_block(x)).any(-1).view(20, 8).nonzero()
    assert (reached.min(0).values.tolist(), reached.max(0).values.tolist()) == ([7, 0], [13, 3])
    assert (plain(moved) != plain(x)).any(-1).sum() == 1


@pytest.mark.parametrize(
    ("make", "changes"),
    [
        (partial(DBMF, 12, 4, 2, 8, direction="to_cnn"), (False, True)),
        (partial(DBMF, 12, 4, 2, 8, direction="to_encoder"), (True, False)),
        (partial(DBMF, 12, 4, 2, 8, direction="both"), (True, True)),
        (partial(ActNet, 12, 4, TokenGrid(3, 2, 0, 1), last=False), (True, True)),
        (partial(ActNet, 12, 4, TokenGrid(3, 2, 0, 1), last=True), (False, True)),
    ],
)
def test_each_fusion_informs_the_branches_that_it_should(make, changes):
    fusion, tokens, maps = wake(make()), torch.randn(1, 6, 12), torch.randn(1, 4, 5, 2)
    hears_maps = not torch.equal(fusion(tokens, maps)[0], fusion(tokens, torch.randn_like(maps))[0])
    hears_tokens = not torch.equal(fusion(tokens, maps)[1], fusion(torch.randn_like(tokens), maps)[1])
    assert (hears_maps, hears_tokens) == changes and fusion.changes_tokens == hears_maps


def test_a_dynamic_convolution_uses_other_kernels_at_other_frequencies():
    conv, x = cnn.FrequencyDynamicConv(8, 6).eval(), 30 * torch.randn(2, 8, 10, 7)
    weights = conv.weights(x)
    assert weights.std(2).min() > 1e-3 and torch.allclose(weights.sum(1), torch.ones(2, 7))
    kernel = (conv.basis.weight.view(4, 6, 8, 3, 3) * weights[1, :, 3].view(4, 1, 1, 1, 1)).sum(0)
    torch.testing.assert_close(conv(x)[1, :, :, 3], F.conv2d(x, kernel, padding=1)[1, :, :, 3], atol=1e-4, rtol=1e-4)
    assert cnn.FDYCNN().channels == [32, 64, 128, 256, 256, 256, 256]


def test_a_selective_kernel_blends_a_plain_and_a_dilated_branch():
    kernel, x = cnn.SelectiveKernel(8).eval(), torch.randn(1, 8, 9, 9)
    assert [branch[0].dilation for branch in kernel.branches] == [(1, 1), (2, 2)]
    for chosen in (0, 1):
        forced = copy.deepcopy(kernel)
        forced.chooser[2].bias.data.view(2, 8)[chosen] += 100
        torch.testing.assert_close(forced(x), kernel.branches[chosen](x))
    assert cnn.VGGSK().channels == [32, 64, 128, 128, 128]


def test_flat_pooling_is_the_baselines_and_time_pooling_is_not():
    grid = TokenGrid(62, 8, 0.0875, 0.16)
    by_band = torch.arange(8.0).repeat(62)[None, :, None]  # the same at every moment
    pooled = {}
    for pooling in ("time", "flat"):
        fusion = LateFusion(0, 1, grid, 157, 0.064, pooling=pooling).eval()
        fusion.project = torch.nn.Identity()
        pooled[pooling] = fusion(by_band, None)[0, :, 0]
    torch.testing.assert_close(pooled["time"], torch.full([157], 3.5))
    torch.testing.assert_close(pooled["flat"], F.adaptive_avg_pool1d(by_band.mT, 157)[0, 0])


def test_time_masks_stay_within_their_limits():
    fusion = LateFusion(4, 0, None, 157, 0.064, dropout=0)
    hidden = (fusion(None, torch.ones(500, 4, 157, 1))[..., 0] == 0).sum(1)
    assert (hidden.min(), hidden.max()) == (0, 16)
    assert LateFusion(4, 0, None, 20, 0.064).longest_mask == 6


@pytest.mark.parametrize("tokens, kernel", [(496, 128), (40, 128), (128, 64), (77, 65)])
def test_the_convolution_by_spectra_equals_the_plain_one_after_its_weights_change(tokens, kernel):
    conv = torch.nn.Conv2d(12, 12, (1, kernel), padding=(0, kernel // 2), groups=3).requires_grad_(False)
    x = torch.randn(2, tokens, 12)
    for _ in range(2):
        conv.weight.normal_(std=0.1)
        torch.testing.assert_close(
            convolve_tokens(conv, x), conv(x.mT[:, :, None])[:, :, 0, :tokens].mT, atol=1e-4, rtol=0
        )
    inputs = x.requires_grad_(), *conv.requires_grad_().parameters()
    outputs, direction = (convolve_tokens(conv, x), conv(x.mT[:, :, None])[:, :, 0, :tokens].mT), torch.randn(x.shape)
    assert max(map(error, *(torch.autograd.grad(out, inputs, direction) for out in outputs))) < 1e-5


def test_the_convolution_by_spectra_works_in_and_after_inference_mode():
    conv, x = torch.nn.Conv2d(6, 6, (1, 64), padding=(0, 32)).requires_grad_(False), torch.randn(1, 70, 6)
    with torch.inference_mode():
        assert torch.equal(convolve_tokens(copy.deepcopy(conv), x), convolve_tokens(conv, x))
    x.requires_grad_()
    outputs = convolve_tokens(conv, x), conv(x.mT[:, :, None])[..., :70]
    assert error(*(torch.autograd.grad(out.sum(), x)[0] for out in outputs)) < 1e-5
