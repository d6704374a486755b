"""MTDA-HSED written plainly: SpeechBrain's stock BEATs, stock torch layers, a deep-copied teacher.

The speed benchmark measures against it, and the tests take it as their oracle. It shares no layer with mtda_sb.
"""

import copy
import math
from pathlib import Path
from typing import Any

import torch
import torchaudio
from speechbrain.lobes.models.beats import BEATs
from torch import Tensor, nn
from torch.nn import functional as F

RELEASED = {
    "input_patch_size": 16,
    "embed_dim": 512,
    "conv_bias": False,
    "encoder_layers": 12,
    "encoder_embed_dim": 768,
    "encoder_ffn_embed_dim": 3072,
    "encoder_attention_heads": 12,
    "activation_fn": "gelu",
    "layer_wise_gradient_decay_ratio": 1.0,
    "layer_norm_first": False,
    "deep_norm": True,
    "dropout": 0.0,
    "attention_dropout": 0.0,
    "activation_dropout": 0.0,
    "encoder_layerdrop": 0.0,
    "dropout_input": 0.0,
    "conv_pos": 128,
    "conv_pos_groups": 16,
    "relative_position_embedding": True,
    "num_buckets": 320,
    "max_distance": 800,
    "gru_rel_pos": True,
}


def write_random_checkpoint(path: Path, **changes: Any) -> Path:
    """A file in Microsoft's format, with random weights and the released configuration except for `changes`."""
    config = RELEASED | changes
    # SpeechBrain's class takes its configuration only from a checkpoint.
    unloaded = type("Unloaded", (BEATs,), {"load_state_dict": lambda *_: None})
    torch.save({"cfg": config, "model": {}}, path)
    weights = {}
    for name, value in unloaded(str(path)).state_dict().items():
        if value.ndim == 1 or "grep_a" in name:  # biases and gains start as constants, which would hide a mix-up
            value += 0.05 * torch.randn_like(value)
        old = name.replace("parametrizations.weight.original0", "weight_g")
        weights[old.replace("parametrizations.weight.original1", "weight_v")] = value
    torch.save({"cfg": config, "model": weights}, path)
    return path


def _linear(weights: dict[str, Tensor], name: str, rows: slice = slice(None)) -> nn.Linear:
    weight, bias = weights[f"{name}.weight"][rows], weights[f"{name}.bias"][rows]
    layer = nn.Linear(weight.shape[1], weight.shape[0])
    layer.load_state_dict({"weight": weight, "bias": bias})
    return layer


def _loaded(layer: nn.Module, weights: dict[str, Tensor], name: str) -> nn.Module:
    layer.load_state_dict({key: weights[f"{name}.{key}"] for key in layer.state_dict()})
    return layer


class PlainM3A(nn.Module):
    """Takes the place of a block's `fc1`, so that it sees the FFN's input. Its `fc2` becomes an identity."""

    def __init__(self, block: Any, weights: dict[str, Tensor], name: str) -> None:
        super().__init__()
        self.ffn = nn.Sequential(block.fc1, nn.GELU(), block.fc2)
        self.long, self.short = (
            nn.Sequential(_linear(weights, f"{name}.{index}.0"), activation, _linear(weights, f"{name}.{index}.3"))
            for index, activation in enumerate([nn.ReLU(), nn.Softmax(-1)])
        )
        block.fc1, block.activation_fn, block.fc2 = self, nn.Identity(), nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return 0.1 * self.long(x) + 0.1 * self.short(x) + self.ffn(x)


class PlainDBMF(nn.Module):
    def __init__(self, weights: dict[str, Tensor], name: str, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.glob, self.local, self.q, self.out = (
            _linear(weights, f"{name}.{n}") for n in ("context_in", "query_in", "q", "out")
        )
        size = self.q.out_features
        self.k, self.v = _linear(weights, f"{name}.kv", slice(size)), _linear(weights, f"{name}.kv", slice(size, None))
        norm = _loaded(nn.LayerNorm(size), weights, f"{name}.ffn.0")
        self.ffn = nn.Sequential(norm, _linear(weights, f"{name}.ffn.1"), nn.GELU(), _linear(weights, f"{name}.ffn.2"))

    def forward(self, tokens: Tensor, maps: Tensor) -> Tensor:
        batch, channels, frames, bands = maps.shape
        g, local = self.glob(tokens), self.local(maps.permute(0, 2, 3, 1).reshape(batch, frames, -1))
        q, k, v = (
            x.view(batch, x.shape[1], self.heads, -1).transpose(1, 2) for x in (self.q(local), self.k(g), self.v(g))
        )
        f = torch.softmax(q @ k.transpose(2, 3) / math.sqrt(q.shape[-1]), -1) @ v
        f = f.transpose(1, 2).reshape(batch, frames, -1)
        return maps + self.out(self.ffn(f) + f).view(batch, frames, bands, channels).permute(0, 3, 1, 2)


class PlainBlock(nn.Module):
    def __init__(self, weights: dict[str, Tensor], name: str, pool: tuple[int, int], dropout: float) -> None:
        super().__init__()
        outputs, inputs = weights[f"{name}.conv.weight"].shape[:2]
        self.conv = _loaded(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), weights, f"{name}.conv")
        self.norm = _loaded(nn.BatchNorm2d(outputs, eps=1e-3), weights, f"{name}.norm")
        self.gate, self.dropout, self.pool = _linear(weights, f"{name}.gate"), nn.Dropout(dropout), nn.AvgPool2d(pool)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.conv(x))
        return self.pool(self.dropout(self.gate(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2) * x.sigmoid()))


class PlainModel(nn.Module):
    """The same function as `ours`, with its weights. The encoder's come from `checkpoint`."""

    def __init__(self, ours: Any, checkpoint: Path) -> None:
        super().__init__()
        weights = ours.state_dict()
        self.beats = BEATs(str(checkpoint), freeze=False, output_all_hiddens=True).requires_grad_(ours.train_encoder)
        for index, block in enumerate(self.beats.encoder.layers):
            PlainM3A(block, weights, f"adapters.{index}.branches")
        self.hop, self.n_fft, self.length = ours.features.hop, ours.features.n_fft, len(ours.features.window)
        window = {"window_fn": torch.hamming_window, "wkwargs": {"periodic": False}}
        self.mel = torchaudio.transforms.MelSpectrogram(
            16000, self.n_fft, self.length, self.hop, n_mels=len(ours.features.filters), power=1, center=False, **window
        )
        self.blocks = nn.ModuleList(
            PlainBlock(weights, f"cnn.blocks.{index}", block.pool, block.dropout.p)
            for index, block in enumerate(ours.cnn.blocks)
        )
        self.meetings, self.frame_seconds, self.longest_mask = (
            ours.meetings,
            ours.frame_seconds,
            ours.late_fusion.longest_mask,
        )
        self.fusions = nn.ModuleList(
            PlainDBMF(weights, f"fusions.{index}.to_cnn", fusion.to_cnn.heads)
            for index, fusion in enumerate(ours.fusions)
        )
        self.dropout, self.project = nn.Dropout(ours.head.dropout.p), _linear(weights, "late_fusion.project")
        gru = ours.head.gru
        self.gru = _loaded(
            nn.GRU(gru.input_size, gru.hidden_size, gru.num_layers, batch_first=True, bidirectional=True),
            weights,
            "head.gru",
        )
        self.classify, self.attention = _linear(weights, "head.classify"), _linear(weights, "head.attention")

    def spectrogram(self, wav: Tensor) -> Tensor:
        padded = F.pad(
            F.pad(wav, [(self.length - self.hop) // 2] * 2, mode="reflect"), [(self.n_fft - self.length) // 2] * 2
        )
        decibels = (20 * self.mel(padded).clamp_min(1e-5).log10()).clamp(-50, 80).transpose(1, 2)
        low, high = decibels.amin((1, 2), keepdim=True), decibels.amax((1, 2), keepdim=True)
        return (2 * (decibels - low) / (high - low + 1e-8) - 1)[:, None]

    def _masked(self, x: Tensor) -> Tensor:
        if not self.training or not self.longest_mask:
            return x
        return torchaudio.functional.mask_along_axis_iid(x, self.longest_mask, 0.0, axis=1)

    def forward(self, wav: Tensor, maps: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Frame logits and clip scores."""
        maps = self.spectrogram(wav) if maps is None else maps
        hidden = self.beats(wav, wav.new_ones(len(wav)))[0].transpose(1, 2)
        for number, block in enumerate(self.blocks, 1):
            maps = block(maps)
            for (depth, at), fusion in zip(self.meetings, self.fusions, strict=True):
                maps = fusion(hidden[depth], maps) if at == number else maps
        steps = hidden[-1].unflatten(1, (-1, 8)).mean(2)
        # A token covers 175 ms and the next begins 160 ms later. Frames interpolate between token centres.
        place = (((torch.arange(maps.shape[2], device=wav.device) + 0.5) * self.frame_seconds - 0.0875) / 0.16).clamp(
            0, steps.shape[1] - 1
        )
        tokens = torch.lerp(steps[:, place.floor().long()], steps[:, place.ceil().long()], place.frac()[:, None])
        streams = [self._masked(maps.permute(0, 2, 3, 1).flatten(2)), self._masked(tokens)]
        x = self.dropout(self.gru(self.project(self.dropout(torch.cat(streams, -1))))[0])
        logits, attention = self.classify(x), self.attention(x).softmax(-1).clamp_min(1e-7)
        return logits, (logits.sigmoid() * attention).sum(1) / attention.sum(1)


class PlainTrainer:
    def __init__(self, student: PlainModel) -> None:
        self.student, self.teacher = student.train(), copy.deepcopy(student).train()
        self.optimizer = torch.optim.Adam([weight for weight in student.parameters() if weight.requires_grad], 1e-5)

    def step(self, wav: Tensor, frames: Tensor, tags: Tensor) -> None:
        maps = self.student.spectrogram(wav)
        with torch.no_grad():
            taught_logits, taught_clips = self.teacher(wav, maps)
        logits, clips = self.student(wav, maps)
        loss = F.binary_cross_entropy_with_logits(logits, frames) + F.binary_cross_entropy(clips, tags)
        loss = loss + 2 * (F.mse_loss(logits.sigmoid(), taught_logits.sigmoid()) + F.mse_loss(clips, taught_clips))
        loss.backward()
        nn.utils.clip_grad_norm_(self.student.parameters(), 5.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        with torch.no_grad():
            for old, new in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
                old.mul_(0.999).add_(new, alpha=0.001)
