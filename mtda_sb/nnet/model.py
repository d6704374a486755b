"""The one model. Every system is a choice of what fills its slots."""

import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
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
from mtda_sb.nnet.slots.filling import NEEDS, Factory
from mtda_sb.nnet.slots.stock import fill_slot

MAX_WINDOW_SECONDS, MAX_WINDOW_FRAMES, MAX_SAMPLE_RATE = 60, 10_000, 1_000_000


@dataclass(frozen=True)
class Features:
    """A batch after the steps that have no trainable weights. Student and teacher can share it."""

    mel: Tensor | None  # [batch, time, bands] in dB, for the CNN
    encoder_input: Tensor | None  # [batch, time, bands]
    tokens: dict[int, Tensor] = field(default_factory=dict)  # frozen outputs, by the number of blocks passed


class EncoderPass:
    """One batch's way up the encoder. The model stops it where the branches meet."""

    def __init__(self, model: "DualBranchSED", features: Features) -> None:
        assert model.encoder is not None
        self._model, self._encoder, self._features = model, model.encoder, features
        self.depth = 0
        self.tokens: Tensor | None = features.tokens.get(0)  # a meeting may replace them
        self.outputs = dict(features.tokens)  # by depth, for those that late fusion takes

    @cached_property
    def _context(self) -> Any:
        assert self.tokens is not None
        return self._encoder.context(self.tokens.shape[1])

    def advance_to(self, depth: int) -> Tensor:
        """The tokens after so many blocks."""
        model = self._model
        if depth > 0 and depth in self._features.tokens:
            self.tokens, self.depth = self._features.tokens[depth], depth
        if self.tokens is None:
            assert self._features.encoder_input is not None
            self.tokens = self._encoder.embed(self._features.encoder_input)
        while self.depth < depth:
            arguments = self.tokens, self._context, model.adapters[self.depth] if model.adapters else None
            block = self._encoder.blocks[self.depth]
            recompute = model.checkpoint_activations and model.training and torch.is_grad_enabled()
            self.tokens = checkpoint(block, *arguments, use_reentrant=False) if recompute else block(*arguments)
            self.depth += 1
            if self.depth in model.taps:
                self.outputs[self.depth] = self.tokens
        return self.tokens

    def finish(self) -> Tensor:
        """The outputs that late fusion takes, side by side."""
        taps = self._model.taps
        self.outputs[taps[-1]] = self.advance_to(taps[-1])  # a last meeting may have changed them
        return torch.cat([self._encoder.finish(self.outputs[tap]) for tap in taps], -1)


class DualBranchSED(nn.Module):
    """An encoder with adapters and a CNN, fused at several depths and at their ends, under one head.

    Each slot is a factory, such as a class or a `functools.partial`, and is given the sizes that its
    signature names (docs/extending.md). The model takes windows of `window_samples`, which is
    `window_seconds` rounded up to whole frames. `meetings` is a list of (encoder block, CNN block) pairs,
    counted from 1, or the number of pairs to spread evenly. An encoder that was made for a lower rate than
    `sample_rate` hears the audio slowed down. Every time here is in seconds of the recording all the same.

    With `frames_per_step`, the network moves that many frames at a time, and its logits are interpolated. That
    places an event's edges more finely at no cost, and leaves the encoder its context.

    >>> from mtda_sb.nnet.cnn import ThinCNN
    >>> model = DualBranchSED(class_count=3, window_seconds=1.28, cnn=ThinCNN)
    >>> model(torch.zeros(2, model.window_samples)).frames.shape
    torch.Size([2, 20, 3])
    """

    arguments: dict[str, Any]  # as it was called, so that it can be stored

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
        lowest_sample_rate: int = 0,
        window_step: float = 0.5,
        frames_per_step: int = 1,
    ) -> None:
        super().__init__()
        self.lowest_sample_rate, self.window_step = lowest_sample_rate, window_step
        self.cnn: CNN | None = fill_slot("cnn", cnn, bands=mel_bands) if cnn else None
        time_pool = math.prod(pool[0] for pool in self.cnn.pools) if self.cnn else 1
        self._set_clock(sample_rate, window_seconds, frame_seconds, time_pool, frames_per_step)
        steps, step_samples = self.frames // frames_per_step, self.frame_samples * frames_per_step
        self.encoder: Encoder | None = None
        if encoder:
            self.encoder = fill_slot("encoder", encoder, sample_rate=sample_rate, frame_samples=step_samples)
        self.train_encoder, self.checkpoint_activations = train_encoder, False
        self.adapters, self.fusions = nn.ModuleList(), nn.ModuleList()
        self.meetings: list[tuple[int, int]] = []
        if self.cnn is None and self.encoder is None:
            raise ValueError("the model needs an encoder, a CNN or both")

        cnn_size, bands = 0, []
        if self.cnn is not None:
            self.features = fill_slot(
                "features", features, sample_rate=sample_rate, hop=step_samples // time_pool, bands=mel_bands
            )
            bands = [mel_bands]
            for pool in self.cnn.pools:
                bands.append(bands[-1] // pool[1])
            if (cnn_size := self.cnn.channels[-1] * bands[-1]) == 0:
                raise ValueError(f"the CNN's pools leave nothing of {bands[0]} mel bands; use more bands")
            self.cnn.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

        self.grid, widths = None, [0]  # by depth
        if self.encoder is not None:
            widths = getattr(self.encoder, "widths", None) or [self.encoder.width] * (len(self.encoder.blocks) + 1)
            grid, pace = self.encoder.grid(self.window_samples), (self.encoder.sample_rate or sample_rate) / sample_rate
            self.grid = replace(grid, start=grid.start * pace, step=grid.step * pace)
            if self.grid.steps < 1:
                raise ValueError(f"window_seconds {window_seconds} is shorter than one encoder token")
            self.encoder.requires_grad_(train_encoder)
            for width in widths[1:] if adapter else ():
                module = fill_slot("adapter", adapter, width=width, bands=self.grid.bands)  # type: ignore[arg-type]
                self.adapters.append(module if isinstance(module, Adapter) else Parallel(module))
            if fusion and self.cnn is not None:
                self.meetings = _meetings(meetings, len(self.encoder.blocks), len(self.cnn.blocks))
                for index, (depth, block) in enumerate(self.meetings, 1):
                    sizes = {"width": widths[depth], "channels": self.cnn.channels[block - 1], "bands": bands[block]}
                    frames = steps * time_pool // math.prod(pool[0] for pool in self.cnn.pools[:block])
                    place = {"grid": self.grid, "frames": frames, "window_seconds": self.window_seconds}
                    self.fusions.append(fill_slot("fusion", fusion, **sizes, **place, last=index == len(self.meetings)))

        depth = 0 if self.encoder is None else len(self.encoder.blocks)
        clock = {"grid": self.grid, "frames": steps, "frame_seconds": frame_seconds * frames_per_step}
        tokens = {"width": widths[-1], "widths": widths[1:], "blocks": depth}
        self.late_fusion = fill_slot("late_fusion", late_fusion, cnn_size=cnn_size, **tokens, **clock)
        # The depths whose tokens late fusion takes, side by side.
        self.taps = getattr(self.late_fusion, "taps", None) or [depth]
        streams = getattr(self.late_fusion, "streams", [self.late_fusion.size])
        self.head = fill_slot("head", head, size=self.late_fusion.size, streams=streams, class_count=class_count)
        try:
            inspect.signature(self.head.forward).bind("features", "class_mask", "frame_mask")
        except TypeError:
            raise ValueError(
                f"{type(self.head).__name__} does not fit the head slot, which needs {NEEDS['head'][1]}"
            ) from None
        self.class_count = class_count
        self.train()

    # So that the signature of the class stays that of __init__.
    @wraps(__init__, assigned=())  # type: ignore[misc]
    def __new__(cls, *positional: Any, **named: Any) -> Self:
        model = super().__new__(cls)
        names = list(inspect.signature(cls.__init__).parameters)[1:]
        model.__dict__["arguments"] = dict(zip(names, positional, strict=False)) | named
        return model

    def _set_clock(
        self, sample_rate: int, window_seconds: float, frame_seconds: float, time_pool: int, per_step: int
    ) -> None:
        hop = frame_seconds * sample_rate / time_pool
        if hop < 1 or abs(hop - round(hop)) > 1e-6:
            nearest = max(1, round(hop)) * time_pool / sample_rate
            raise ValueError(f"frame_seconds must be a multiple of {time_pool / sample_rate:g}; try {nearest:g}")
        if not 4 * frame_seconds <= window_seconds <= MAX_WINDOW_SECONDS:
            raise ValueError(f"window_seconds must lie between four frames and {MAX_WINDOW_SECONDS} s")
        if window_seconds / frame_seconds > MAX_WINDOW_FRAMES or sample_rate > MAX_SAMPLE_RATE:
            raise ValueError(f"a window has at most {MAX_WINDOW_FRAMES:,} frames, at a sample_rate of at most 1 MHz")
        self.sample_rate, self.frame_seconds, self.frame_samples = sample_rate, frame_seconds, round(hop) * time_pool
        self.frames, self.frames_per_step = (
            math.ceil(window_seconds / frame_seconds / per_step - 1e-6) * per_step,
            per_step,
        )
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
        if self.encoder is None:
            return features
        climb = EncoderPass(self, features)
        return replace(features, tokens={depth: climb.advance_to(depth) for depth in self.frozen_depths})

    def forward(
        self, audio: Tensor | Features, class_mask: Tensor | None = None, frame_mask: Tensor | None = None
    ) -> Prediction:
        """audio: [batch, window_samples]. The masks shape only the clip scores; see the head."""
        features = audio if isinstance(audio, Features) else self.compute_features(audio)
        climb = None if self.encoder is None else EncoderPass(self, features)
        maps = None
        if self.cnn is not None:
            maps = self.features.scale(features.mel)[..., None].permute(0, 3, 1, 2)
            for number, block in enumerate(self.cnn.blocks, 1):
                maps = block(maps)
                for (depth, meeting_block), fusion in zip(self.meetings, self.fusions, strict=True):
                    if climb is not None and meeting_block == number:
                        climb.tokens, maps = fusion(climb.advance_to(depth), maps)
        fused = self.late_fusion(None if climb is None else climb.finish(), maps)
        with full_precision(fused):
            step_mask = None if frame_mask is None else frame_mask[:, :: self.frames_per_step]
            prediction = self.head(fused.float(), class_mask, step_mask)
            return prediction if self.frames_per_step == 1 else prediction.finer(self.frames_per_step)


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
