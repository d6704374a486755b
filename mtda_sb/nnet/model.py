"""The one model. Every system is a choice of what fills its slots."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mtda_sb.nnet.adapters import Adapter, Parallel
from mtda_sb.nnet.cnn import CNN
from mtda_sb.nnet.encoder import Encoder
from mtda_sb.nnet.features import LogMel
from mtda_sb.nnet.fusion import LateFusion
from mtda_sb.nnet.head import BiGRUHead, Prediction
from mtda_sb.nnet.layers import full_precision
from mtda_sb.nnet.slots import Factory, build

MAX_WINDOW_SECONDS, MAX_WINDOW_FRAMES, MAX_SAMPLE_RATE = 60, 10_000, 1_000_000


@dataclass(frozen=True)
class Features:
    """A batch after the steps that have no trainable weights. Student and teacher can share it."""

    mel: Tensor | None  # [batch, time, bands] in dB, for the CNN
    encoder_input: Tensor | None  # [batch, time, bands]
    tokens: dict[int, Tensor] = field(default_factory=dict)  # frozen outputs, by the number of blocks passed


class DualBranchSED(nn.Module):
    """An encoder with adapters and a CNN, fused at several depths and at their ends, under one head.

    Each slot is a factory, such as a class or a `functools.partial`, and is given the sizes that its
    signature names (docs/extending.md). The model takes windows of `window_samples`, which is
    `window_seconds` rounded up to whole frames. `meetings` is a list of (encoder block, CNN block) pairs,
    counted from 1, or the number of pairs to spread evenly.

    >>> from mtda_sb.nnet.cnn import ThinCNN
    >>> model = DualBranchSED(class_count=3, window_seconds=1.28, cnn=ThinCNN)
    >>> model(torch.zeros(2, model.window_samples)).frames.shape
    torch.Size([2, 20, 3])
    """

    def __init__(
        self,
        class_count: int,
        sample_rate: int = 16000,
        window_seconds: float = 10.0,
        frame_seconds: float = 0.064,
        mel_bands: int = 128,
        features: Factory = LogMel,
        encoder: Factory | None = None,
        adapter: Factory | None = None,
        cnn: Factory | None = None,
        fusion: Factory | None = None,
        meetings: int | Sequence[Sequence[int]] = 6,
        late_fusion: Factory = LateFusion,
        head: Factory = BiGRUHead,
        train_encoder: bool = False,
    ) -> None:
        super().__init__()
        self.cnn: CNN | None = build(cnn, bands=mel_bands) if cnn else None
        time_pool = math.prod(pool[0] for pool in self.cnn.pools) if self.cnn else 1
        self._set_clock(sample_rate, window_seconds, frame_seconds, time_pool)
        self.encoder: Encoder | None = build(encoder, sample_rate=sample_rate) if encoder else None
        self.train_encoder, self.checkpoint_activations = train_encoder, False
        self.adapters, self.fusions = nn.ModuleList(), nn.ModuleList()
        self.meetings: list[tuple[int, int]] = []
        if self.cnn is None and self.encoder is None:
            raise ValueError("the model needs an encoder, a CNN or both")

        cnn_size, bands = 0, []
        if self.cnn is not None:
            self.features = build(
                features, sample_rate=sample_rate, hop=self.frame_samples // time_pool, bands=mel_bands
            )
            bands = [mel_bands]
            for pool in self.cnn.pools:
                bands.append(bands[-1] // pool[1])
            if (cnn_size := self.cnn.channels[-1] * bands[-1]) == 0:
                raise ValueError(f"the CNN's pools leave nothing of {bands[0]} mel bands; use more bands")
            self.cnn.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

        self.grid, width = None, 0
        if self.encoder is not None:
            self.grid, width = self.encoder.grid(self.window_samples), self.encoder.width
            if self.encoder.sample_rate not in (None, sample_rate):
                raise ValueError(f"this encoder needs a sample_rate of {self.encoder.sample_rate}")
            if self.grid.steps < 1:
                raise ValueError(f"window_seconds {window_seconds} is shorter than one encoder token")
            self.encoder.requires_grad_(train_encoder)
            for _ in self.encoder.blocks if adapter else ():
                module = build(adapter, width=width, bands=self.grid.bands)  # type: ignore[arg-type]
                self.adapters.append(module if isinstance(module, Adapter) else Parallel(module))
            if fusion and self.cnn is not None:
                self.meetings = _meetings(meetings, len(self.encoder.blocks), len(self.cnn.blocks))
                for index, (_, block) in enumerate(self.meetings, 1):
                    sizes = {"width": width, "channels": self.cnn.channels[block - 1], "bands": bands[block]}
                    frames = self.frames * time_pool // math.prod(pool[0] for pool in self.cnn.pools[:block])
                    place = {"grid": self.grid, "frames": frames, "window_seconds": self.window_seconds}
                    self.fusions.append(build(fusion, **sizes, **place, last=index == len(self.meetings)))

        depth = 0 if self.encoder is None else len(self.encoder.blocks)
        clock = {"grid": self.grid, "frames": self.frames, "frame_seconds": frame_seconds}
        self.late_fusion = build(late_fusion, cnn_size=cnn_size, width=width, blocks=depth, **clock)
        # The depths whose tokens late fusion takes, side by side.
        self.taps = list(range(1, depth + 1)) if getattr(self.late_fusion, "every_block", False) else [depth]
        streams = getattr(self.late_fusion, "streams", [self.late_fusion.size])
        self.head = build(head, size=self.late_fusion.size, streams=streams, class_count=class_count)
        self.class_count = class_count
        self.train()

    def _set_clock(self, sample_rate: int, window_seconds: float, frame_seconds: float, time_pool: int) -> None:
        hop = frame_seconds * sample_rate / time_pool
        if hop < 1 or abs(hop - round(hop)) > 1e-6:
            nearest = max(1, round(hop)) * time_pool / sample_rate
            raise ValueError(f"frame_seconds must be a multiple of {time_pool / sample_rate:g}; try {nearest:g}")
        if not 4 * frame_seconds <= window_seconds <= MAX_WINDOW_SECONDS:
            raise ValueError(f"window_seconds must lie between four frames and {MAX_WINDOW_SECONDS} s")
        if window_seconds / frame_seconds > MAX_WINDOW_FRAMES or sample_rate > MAX_SAMPLE_RATE:
            raise ValueError(f"a window has at most {MAX_WINDOW_FRAMES:,} frames, at a sample_rate of at most 1 MHz")
        self.sample_rate, self.frame_seconds, self.frame_samples = sample_rate, frame_seconds, round(hop) * time_pool
        self.frames = math.ceil(window_seconds / frame_seconds - 1e-6)
        self.window_samples = self.frames * self.frame_samples
        self.window_seconds = self.window_samples / sample_rate

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.encoder is not None and not self.train_encoder:
            self.encoder.eval()
        return self

    @property
    def frozen_depths(self) -> list[int]:
        """The depths at which the encoder's tokens are needed and depend on no trainable weight."""
        if self.encoder is None or self.train_encoder:
            return []
        if self.adapters or any(getattr(fusion, "changes_tokens", True) for fusion in self.fusions):
            return [0]
        return sorted({depth for depth, _ in self.meetings} | set(self.taps))

    @torch.no_grad()
    def compute_features(self, wav: Tensor, tokens: dict[int, Tensor] | None = None) -> Features:
        """The features of [batch, window_samples]. With `tokens` from a cache, the encoder needs none."""
        with full_precision(wav):
            mel = None if self.cnn is None else self.features(wav.float())
            encoder_input = None if self.encoder is None or tokens else self.encoder.features(wav.float())
        return Features(mel, encoder_input, tokens or {})

    @torch.no_grad()
    def run_frozen(self, features: Features) -> Features:
        """Add the tokens at `frozen_depths`, so that a second model does not compute them again."""
        advance = self._encoder_pass(features, {})
        tokens, known, start = None, {}, 0
        for depth in self.frozen_depths:
            known[depth] = tokens = advance(tokens, start, depth)
            start = depth
        return replace(features, tokens=known)

    def _run(self, module: nn.Module, *arguments: Any) -> Any:
        if self.checkpoint_activations and self.training and torch.is_grad_enabled():
            return checkpoint(module, *arguments, use_reentrant=False)
        return module(*arguments)

    def _encoder_pass(
        self, features: Features, tapped: dict[int, Tensor]
    ) -> Callable[[Tensor | None, int, int], Tensor]:
        """A function that takes tokens from one depth to another; None stands for tokens not yet embedded.

        What it computes at the depths in `taps` also goes into `tapped`.
        """
        context = cache(lambda count: self.encoder and self.encoder.context(count))

        def advance(tokens: Tensor | None, start: int, stop: int) -> Tensor:
            assert self.encoder is not None
            if stop > 0 and stop in features.tokens:
                return features.tokens[stop]
            if tokens is None:
                tokens = features.tokens[0] if 0 in features.tokens else self.encoder.embed(features.encoder_input)  # type: ignore[arg-type]
            for index in range(start, stop):
                adapter = self.adapters[index] if self.adapters else None
                tokens = self._run(self.encoder.blocks[index], tokens, context(tokens.shape[1]), adapter)
                if index + 1 in self.taps:
                    tapped[index + 1] = tokens
            return tokens

        return advance

    def forward(
        self, audio: Tensor | Features, class_mask: Tensor | None = None, frame_mask: Tensor | None = None
    ) -> Prediction:
        """audio: [batch, window_samples]. The masks shape only the clip scores; see the head."""
        features = audio if isinstance(audio, Features) else self.compute_features(audio)
        tapped = dict(features.tokens)
        advance = self._encoder_pass(features, tapped)
        tokens, maps, depth = None, None, 0
        if self.cnn is not None:
            maps = self.features.scale(features.mel)[..., None].permute(0, 3, 1, 2)
            for number, block in enumerate(self.cnn.blocks, 1):
                maps = block(maps)
                for (meeting_depth, meeting_block), fusion in zip(self.meetings, self.fusions, strict=True):
                    if meeting_block == number:
                        tokens, maps = fusion(advance(tokens, depth, meeting_depth), maps)
                        depth = meeting_depth
        if self.encoder is not None:
            tapped[self.taps[-1]] = advance(tokens, depth, self.taps[-1])  # a last meeting may have changed them
            tokens = torch.cat([self.encoder.finish(tapped[tap]) for tap in self.taps], -1)
        fused = self.late_fusion(tokens, maps)
        with full_precision(fused):
            return self.head(fused.float(), class_mask, frame_mask)


def _meetings(wanted: int | Sequence[Sequence[int]], layers: int, blocks: int) -> list[tuple[int, int]]:
    """By default the last meeting takes the encoder's output, and leaves one CNN block to use it.

    >>> _meetings(6, 12, 7)
    [(2, 1), (4, 2), (6, 3), (8, 4), (10, 5), (12, 6)]
    """
    if isinstance(wanted, int):
        count = min(wanted, max(blocks - 1, 1))
        wanted = [
            (math.ceil(k * layers / count), math.ceil(k * max(blocks - 1, 1) / count)) for k in range(1, count + 1)
        ]
    pairs = [(int(depth), int(block)) for depth, block in wanted]
    for side, limit in ((0, layers), (1, blocks)):
        numbers = [1, *(pair[side] for pair in pairs), limit]
        if numbers != sorted(numbers):
            raise ValueError(f"meetings must run upwards, within {layers} encoder blocks and {blocks} CNN blocks")
    return pairs
