"""The MobileNets against their authors' outputs, and as the model's encoder."""

from functools import partial

import numpy as np
import pytest
import torch
from helpers import seeded_checkpoint
from speechbrain.nnet.adapters import LoRA

from mtda_sb.nnet.cpu.spectrum import energies_by_products
from mtda_sb.nnet.mobilenet import Block, MobileNet, load_mobilenet
from mtda_sb.nnet.model import DualBranchSED
from mtda_sb.utils.errors import UserError


@pytest.mark.parametrize("name", ["mn04_as", "mn10_as", "frame_mn06_strong_1", "frame_mn10_strong_1"])
@torch.no_grad()
def test_the_authors_outputs(real_data, tmp_path, name):
    folder, frame_wise = real_data / "pretrained", name.startswith("frame")
    expected = np.load(folder / f"{name}.npz")
    file = folder / "mn04_as_folded.pt" if name == "mn04_as" else seeded_checkpoint(folder, name, tmp_path / "x.pt")
    encoder, outputs = load_mobilenet(file), {}
    for number, block in enumerate(each for each in encoder.modules() if isinstance(each, Block)):
        block.register_forward_hook(lambda _, __, out, number=number: outputs.update({f"block{number}": out.mT}))
    wav = torch.tensor(np.load(folder / ("strong_input.npz" if frame_wise else "mn04_as.npz"))["wave"] / 32768).float()
    tokens, tolerance = encoder(wav), {"atol": 2e-3 if frame_wise else 1e-3, "rtol": 0}
    compared = outputs.keys() & set(expected.files)
    assert len(compared) >= 4
    for key in compared:
        np.testing.assert_allclose(outputs[key][:, : expected[key].shape[1]], expected[key], **tolerance)
    if frame_wise:
        np.testing.assert_allclose(encoder.classifier(tokens).mT[:, ::14], expected["strong"], **tolerance)
    else:
        np.testing.assert_allclose(encoder.classifier(tokens.mean(1)), expected["logits"], **tolerance)


@torch.no_grad()
def test_dilation_gives_the_strided_networks_outputs_and_those_between():
    strided, dilated = MobileNet(), MobileNet(frame_samples=2560)
    for name, weight in strided.named_parameters():
        if weight.ndim == 4:
            torch.nn.init.kaiming_normal_(weight)
        weight *= "fc1" not in name  # excitation would average over other frames
    dilated.load_state_dict(strided.state_dict(), strict=False)
    dilated.skipped, wav = 0, torch.randn(1, 64 * 2560)
    torch.testing.assert_close(dilated(wav)[:, ::4], strided(wav), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("rate", "frame"), [(32000, 2048), (256000, 1024), (8000, 512)])
def test_a_token_lies_in_the_middle_of_its_frame(rate, frame):
    encoder, wav = MobileNet(sample_rate=rate, frame_samples=frame), torch.zeros(1, 32 * frame)
    wav[0, 10 * frame + frame // 2] = 1
    assert encoder.features(wav)[0].sum(1).argmax() == 10 * encoder.stride
    grid = encoder.grid(wav.shape[1])
    assert grid.steps == encoder(wav).shape[1] == 32 and grid.times()[10] == pytest.approx(10.5 * frame / rate)


def test_a_file_that_is_no_mobilenet_names_the_remedy(tmp_path):
    torch.save({"features.15.block.0.0.weight": torch.zeros(384, 64, 1, 1)}, tmp_path / "part.pt")
    (tmp_path / "page.pt").write_text("<html>")
    for name in ("part.pt", "page.pt", "absent.pt"):
        with pytest.raises(UserError, match=r"github.com.*--encoder_checkpoint FILE.*quick crnn"):
            load_mobilenet(tmp_path / name)


@torch.no_grad()
def test_frames_within_a_step_are_interpolated_around_its_middle():
    coarse = DualBranchSED(2, 32000, 1.024, 0.032, encoder=MobileNet).eval()
    fine = DualBranchSED(2, 32000, 1.024, 0.016, encoder=MobileNet, frames_per_step=2).eval()
    fine.load_state_dict(coarse.state_dict())
    wav = torch.randn(1, coarse.window_samples)
    expected = np.interp((np.arange(64) + 0.5) * 0.016, (np.arange(32) + 0.5) * 0.032, coarse(wav).logits[0, :, 0])
    np.testing.assert_allclose(fine(wav, frame_mask=torch.ones(1, 64)).logits[0, :, 0], expected, atol=1e-6)


def test_an_adapter_for_attention_is_refused():
    model = DualBranchSED(2, 32000, 1.024, encoder=MobileNet, adapter=partial(LoRA, rank=2))
    with pytest.raises(UserError, match="MobileNet has none"):
        model(torch.zeros(1, model.window_samples))


@pytest.mark.parametrize("length, n_fft", [(800, 1024), (400, 400), (400, 512), (2560, 4096), (30, 32)])
def test_the_exported_spectrum_keeps_the_quiet_bins(length, n_fft):
    loud = torch.sin(torch.arange(length) * 0.3) + 1e-3 * torch.randn(2, 3, length, generator=torch.manual_seed(0))
    frames = loud * torch.hann_window(length)
    expected = np.abs(np.fft.rfft(frames.double().numpy(), n_fft))
    np.testing.assert_allclose(energies_by_products(frames, n_fft).mT.sqrt(), expected, rtol=1e-3, atol=1e-4)
