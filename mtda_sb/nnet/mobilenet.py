"""EfficientAT's MobileNet (Schmid et al., 2023), and PretrainedSED's frame-wise variant, in the encoder slot.

Maps are [batch, channels, time, frequency]. A token is one time step, with its frequencies and channels flattened.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mtda_sb.nnet.adapters import Adapter
from mtda_sb.nnet.encoder import Encoder, TokenGrid
from mtda_sb.nnet.features import PreEmphasisedMel
from mtda_sb.nnet.pretrained import read_checkpoint
from mtda_sb.utils import downloads
from mtda_sb.utils.errors import UserError


class Row(NamedTuple):
    """A block at width 1. Strides are (time, frequency)."""

    kernel: int
    expanded: int
    output: int
    excited: bool
    stride: tuple[int, int]
    frame_wise_stride: tuple[int, int]


ROWS = (
    Row(3, 16, 16, False, (1, 1), (1, 1)),
    Row(3, 64, 24, False, (2, 2), (2, 2)),
    Row(3, 72, 24, False, (1, 1), (1, 2)),
    Row(5, 72, 40, True, (2, 2), (1, 1)),
    Row(5, 120, 40, True, (1, 1), (1, 1)),
    Row(5, 120, 40, True, (1, 1), (1, 2)),
    Row(3, 240, 80, False, (2, 2), (1, 1)),
    Row(3, 200, 80, False, (1, 1), (1, 2)),
    Row(3, 184, 80, False, (1, 1), (1, 1)),
    Row(3, 184, 80, False, (1, 1), (1, 1)),
    Row(3, 480, 112, True, (1, 1), (1, 2)),
    Row(3, 672, 112, True, (1, 1), (1, 1)),
    Row(5, 672, 160, True, (2, 2), (1, 1)),
    Row(5, 960, 160, True, (1, 1), (1, 1)),
    Row(5, 960, 160, True, (1, 1), (1, 2)),
)
STEM_END, FIRST_HARDSWISH, LAST = 4, 7, 16  # numbers of blocks; the rows are 1 to 15
NORM_EPSILON = 1e-3
FRAME_WISE_PREFIX = "model.frame_mn."
ELSEWHERE = f"Get {downloads.MOBILENET.url}. {downloads.MOBILENET_REMEDY}"


def _rounded(channels: float) -> int:
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 if nearest < 0.9 * channels else nearest


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = _rounded(channels // 4)
        self.fc1, self.fc2 = nn.Linear(channels, hidden), nn.Linear(hidden, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.fc2(self.fc1(x.mean((2, 3))).relu()).sigmoid()[..., None, None]


class Block(nn.Sequential):
    """Its convolutions hold their BatchNorm, which stays as it was trained."""

    def __init__(self, *layers: nn.Module, residual: bool = False) -> None:
        super().__init__(*layers)
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x) if self.residual else super().forward(x)


class Stage(nn.Module):
    """The blocks up to one tap, from tokens to tokens. An adapter adds to their output."""

    def __init__(self, blocks: Sequence[nn.Module], bands: int, averages: bool) -> None:
        super().__init__()
        self.layers, self.bands, self.averages = nn.Sequential(*blocks), bands, averages

    def forward(self, tokens: Tensor, context: None = None, adapter: Adapter | None = None) -> Tensor:
        if adapter is not None and type(adapter).adapt_qkv is not Adapter.adapt_qkv:
            raise UserError(
                "This adapter changes a block's attention, and the MobileNet has none. Choose another adapter."
            )
        maps = self.layers(tokens.unflatten(2, (self.bands, -1)).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        tokens = maps.mean(2) if self.averages else maps.flatten(2)
        return tokens if adapter is None else adapter.after_block(tokens + adapter(tokens))


class MobileNet(Encoder):
    """With random weights. It hears any rate as its own, so a higher `sample_rate` slows the sound down for it.

    With `frame_samples`, it gives one token a frame at each of the `taps`: the spectrogram's hop follows the frame,
    and strides in time after the stem become dilations. Without, it is the published network.
    """

    def __init__(
        self,
        multiple: float = 0.4,
        frame_wise: bool = False,
        taps: Sequence[int] = (6, 12, 15, 16),
        sample_rate: int | None = None,
        frame_samples: int | None = None,
    ) -> None:
        super().__init__()
        ends = [STEM_END, *taps]
        if len(ends) < 2 or any(a >= b for a, b in pairwise(ends)) or ends[-1] > LAST:
            raise ValueError(f"the MobileNet's taps must rise, from {STEM_END + 1} to {LAST}")
        if type(self) is MobileNet:  # a subclass has arguments of its own
            self.settings = {"multiple": multiple, "frame_wise": frame_wise, "taps": list(taps)}
        self.sample_rate = sample_rate or (16000 if frame_wise else 32000)
        self.stride = 4 if frame_wise else 8  # of the stem, in time
        self.skipped = self.stride // 2 if frame_samples else 0  # columns, so that a token lies in its frame's middle
        hop = frame_samples and max(1, round(frame_samples / self.stride))
        self.mel = PreEmphasisedMel(frame_wise, hop)
        blocks, sizes = _blocks(multiple, frame_wise, dilated=bool(frame_samples))
        self.stem = nn.Sequential(*blocks[: STEM_END + 1])
        self.blocks = nn.ModuleList(
            Stage(blocks[first + 1 : last + 1], sizes[first][0], last == LAST) for first, last in pairwise(ends)
        )
        self.widths = [sizes[end][1] * (1 if end == LAST else sizes[end][0]) for end in ends]
        self.width, last, hidden = self.widths[-1], sizes[LAST][1], _rounded(1280 * multiple)
        self.classifier: nn.Module | None = None
        if not frame_samples and frame_wise:
            self.classifier = nn.Linear(last, 447)
        elif not frame_samples:
            self.classifier = nn.Sequential(nn.Linear(last, hidden), nn.Hardswish(), nn.Linear(hidden, 527))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def grid(self, samples: int) -> TokenGrid:
        assert self.sample_rate is not None
        if samples <= len(self.mel.window):
            raise ValueError(f"the MobileNet needs a window of over {len(self.mel.window)} samples")
        columns, seconds = 1 + (samples - 1) // self.mel.hop - self.skipped, self.mel.hop / self.sample_rate
        return TokenGrid(math.ceil(columns / self.stride), 1, self.skipped * seconds, self.stride * seconds)

    def features(self, wav: Tensor) -> Tensor:
        return self.mel(wav)[:, self.skipped :]

    def embed(self, features: Tensor) -> Tensor:
        # PyTorch is faster on a channels-last image, and ONNX Runtime is slow to make one.
        image = features[:, None] if torch.compiler.is_exporting() else features[..., None].permute(0, 3, 1, 2)
        return self.stem(image).permute(0, 2, 3, 1).flatten(2)


def _blocks(multiple: float, frame_wise: bool, dilated: bool) -> tuple[list[nn.Module], list[tuple[int, int]]]:
    """Blocks 0 to 16, and each one's output as (frequencies, channels)."""
    channels, bands, dilation = _rounded(16 * multiple), PreEmphasisedMel.BANDS // 2, 1
    blocks: list[nn.Module] = [Block(nn.Conv2d(1, channels, 3, 2, 1), nn.Hardswish(inplace=True))]
    sizes = [(bands, channels)]
    for number, row in enumerate(ROWS, 1):
        activation = nn.Hardswish if number >= FIRST_HARDSWISH else nn.ReLU
        expanded, output = _rounded(row.expanded * multiple), _rounded(row.output * multiple)
        stride = row.frame_wise_stride if frame_wise else row.stride
        residual = stride == (1, 1) and channels == output
        spared = stride[0] if dilated and number > STEM_END else 1
        padding, stride = (dilation * (row.kernel // 2), row.kernel // 2), (stride[0] // spared, stride[1])
        layers: list[nn.Module] = []
        if expanded != channels:
            layers += [nn.Conv2d(channels, expanded, 1), activation(inplace=True)]
        layers.append(nn.Conv2d(expanded, expanded, row.kernel, stride, padding, (dilation, 1), groups=expanded))
        layers.append(activation(inplace=True))
        layers += [SqueezeExcite(expanded)] if row.excited else []
        blocks.append(Block(*layers, nn.Conv2d(expanded, output, 1), residual=residual))
        channels, bands, dilation = output, bands // stride[1], dilation * spared
        sizes.append((bands, channels))
    blocks.append(Block(nn.Conv2d(channels, 6 * channels, 1), nn.Hardswish(inplace=True)))
    return blocks, [*sizes, (bands, 6 * channels)]


def _file(checkpoint: str | Path) -> Path:
    releases = {"release": downloads.MOBILENET, "audioset": downloads.READY_MADE["audioset"]}
    if checkpoint in releases:
        return downloads.fetch_release(releases[str(checkpoint)], downloads.MOBILENET_REMEDY)
    return Path(checkpoint).expanduser()


def native_rate(checkpoint: str | Path | None) -> int:
    """The sample rate that a checkpoint was trained at. Nothing is fetched, and `load_mobilenet` reports a bad file."""
    keys = []
    with suppress(UserError):
        keys = list(read_checkpoint(Path(checkpoint or "").expanduser(), ""))
    return 16000 if checkpoint == "audioset" or any(key.startswith(FRAME_WISE_PREFIX) for key in keys) else 32000


def load_mobilenet(
    checkpoint: str | Path | None = "release",
    taps: Sequence[int] = (6, 12, 15, 16),
    sample_rate: int | None = None,
    frame_samples: int | None = None,
) -> MobileNet:
    """From a file of either family at any width, or random (None). "release" is `mn04_as`, "audioset" `frame_mn10`."""
    if checkpoint is None:
        return MobileNet(taps=taps, sample_rate=sample_rate, frame_samples=frame_samples)
    path = _file(checkpoint)
    stored = read_checkpoint(path, ELSEWHERE)
    return mobilenet_from(stored, path, taps=taps, sample_rate=sample_rate, frame_samples=frame_samples)


def mobilenet_from(stored: dict[str, Any], path: Path, **arguments: Any) -> MobileNet:
    """`stored` is the content of the file at `path`. The `arguments` are the class's."""
    try:
        frame_wise = any(key.startswith(FRAME_WISE_PREFIX) for key in stored)
        stored = {key.removeprefix(FRAME_WISE_PREFIX): value for key, value in stored.items()}
        multiple = round(len(stored["features.15.block.0.0.weight"]) / ROWS[-1].expanded * 20) / 20
        encoder = MobileNet(multiple, frame_wise, **arguments)
        _load_weights(encoder, stored)
    except (KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise UserError(f"{path} is not a whole MobileNet checkpoint ({error!r:.200}). {ELSEWHERE}") from None
    return encoder


def _load_weights(encoder: MobileNet, stored: dict[str, Tensor]) -> None:
    blocks = [module for module in encoder.modules() if isinstance(module, Block)]
    for number, block in enumerate(blocks):
        parts = [layer for layer in block if isinstance(layer, nn.Conv2d | SqueezeExcite)]
        for position, part in enumerate(parts):
            prefix = f"features.{number}" + ("" if number in (0, LAST) else f".block.{position}")
            if isinstance(part, nn.Conv2d):
                part.load_state_dict(_folded(stored, prefix))
            else:
                part.load_state_dict({key: stored[f"{prefix}.conc_se_layers.0.{key}"] for key in part.state_dict()})
    if encoder.classifier is not None:
        linears = [module for module in encoder.classifier.modules() if isinstance(module, nn.Linear)]
        for linear, name in zip(
            linears, ["classifier.2", "classifier.5"] if linears[1:] else ["strong_head"], strict=True
        ):
            linear.load_state_dict({key: stored[f"{name}.{key}"] for key in ("weight", "bias")})


def _folded(stored: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """A convolution and its BatchNorm as one, with time before frequency."""
    scale = stored[f"{prefix}.1.weight"] / (stored[f"{prefix}.1.running_var"] + NORM_EPSILON).sqrt()
    bias = stored[f"{prefix}.1.bias"] - scale * stored[f"{prefix}.1.running_mean"]
    return {"weight": stored[f"{prefix}.0.weight"].mT * scale[:, None, None, None], "bias": bias}
