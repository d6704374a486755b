"""Whisper's encoder (Radford et al., 2022) in the encoder slot, run on the window's own length."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchaudio.functional import melscale_fbanks

from mtda_sb.nnet.adapters import Adapter
from mtda_sb.nnet.cpu.fast import Linear
from mtda_sb.nnet.cpu.spectrum import framed, spectrum
from mtda_sb.nnet.encoder import Encoder, TokenGrid
from mtda_sb.nnet.layers import join_heads, split_heads
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.weights import renamed

LENGTH, HOP, POSITIONS = 400, 160, 1500
RENAMES = {
    r"^layers": "blocks",
    r"^layer_norm": "output_norm",
    r"^embed_positions\.weight": "positions",
    r"self_attn_layer_norm": "attention_norm",
    r"final_layer_norm": "ffn_norm",
    r"self_attn\.out_proj": "out",
    r"fc1": "up",
    r"fc2": "down",
}


class WhisperBlock(nn.Module):
    """A pre-norm block. As in BEATs, an adapter stands beside the FFN and reads the FFN's input."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.qkv, self.out = nn.LayerNorm(width), Linear(width, 3 * width), Linear(width, width)
        self.ffn_norm, self.up, self.down = (
            nn.LayerNorm(width),
            Linear(width, 4 * width, "gelu"),
            Linear(4 * width, width),
        )

    def forward(self, x: Tensor, context: None = None, adapter: Adapter | None = None) -> Tensor:
        normed = self.attention_norm(x)
        qkv = self.qkv(normed) if adapter is None else adapter.adapt_qkv(normed, self.qkv(normed))
        q, k, v = (split_heads(part, self.heads) for part in qkv.chunk(3, -1))
        x = x + self.out(join_heads(F.scaled_dot_product_attention(q, k, v)))
        x = x if adapter is None else adapter.after_attention(x)
        normed = self.ffn_norm(x)
        x = x + self.down(self.up(normed))
        return x if adapter is None else adapter.after_block(x + adapter(normed))


class Whisper(Encoder):
    """One token per 20 ms, for up to 30 s, with random weights. The defaults are whisper-tiny's sizes."""

    sample_rate = 16000
    window: Tensor
    filters: Tensor

    def __init__(self, layers: int = 4, width: int = 384, heads: int = 6, bands: int = 80) -> None:
        super().__init__()
        if type(self) is Whisper:  # a subclass has arguments of its own
            self.settings = {"layers": layers, "width": width, "heads": heads, "bands": bands}
        self.width = width
        self.conv1, self.conv2 = nn.Conv1d(bands, width, 3, padding=1), nn.Conv1d(width, width, 3, 2, padding=1)
        filters = melscale_fbanks(LENGTH // 2 + 1, 0, 8000, bands, 16000, norm="slaney", mel_scale="slaney")
        self.register_buffer("window", torch.hann_window(LENGTH), persistent=False)
        self.register_buffer("filters", filters, persistent=False)
        self.positions = nn.Parameter(0.02 * torch.randn(POSITIONS, width))
        self.blocks = nn.ModuleList(WhisperBlock(width, heads) for _ in range(layers))
        self.output_norm = nn.LayerNorm(width)

    def grid(self, samples: int) -> TokenGrid:
        if (steps := math.ceil(samples // HOP / 2)) > POSITIONS:
            raise ValueError("Whisper hears at most 30 s at once; shorten window_seconds")
        return TokenGrid(steps, 1, 0.0, 2 * HOP / 16000)

    def features(self, wav: Tensor) -> Tensor:
        frames = framed(F.pad(wav[:, None], (LENGTH // 2, LENGTH // 2), mode="reflect")[:, 0], LENGTH, HOP)[:, :-1]
        mel = (spectrum(frames * self.window, LENGTH) @ self.filters).clamp_min(1e-10).log10()
        return (torch.maximum(mel, mel.amax((1, 2), keepdim=True) - 8) + 4) / 4

    def embed(self, features: Tensor) -> Tensor:
        x = F.gelu(self.conv2(F.gelu(self.conv1(features.mT)))).mT
        return (x + self.positions[: x.shape[1]]).contiguous()

    def finish(self, tokens: Tensor) -> Tensor:
        return self.output_norm(tokens)


def load_whisper(source: str = "openai/whisper-tiny", layers: int | None = None) -> Whisper:
    """The encoder of a Whisper model on the Hugging Face hub or in a folder, or its first `layers` blocks.

    Only this needs `transformers`.
    """
    try:
        from transformers import WhisperModel
    except ImportError:
        raise UserError("Whisper needs the whisper extra. In the checkout, run: pip install '.[whisper]'") from None
    try:
        loaded: Any = WhisperModel.from_pretrained(source, output_loading_info=True)
    except OSError as error:
        raise UserError(
            f"Cannot load {source} ({str(error).splitlines()[0]}). Download it from https://huggingface.co, "
            "and pass its folder with --encoder.source DIR."
        ) from None
    model, report = loaded
    if any(key.startswith("encoder.") for key in report["missing_keys"]):
        raise UserError(f"{source} does not hold a whole Whisper encoder.")
    config, stored = model.config, model.encoder.state_dict()
    encoder = Whisper(config.encoder_layers, config.d_model, config.encoder_attention_heads, config.num_mel_bins)
    weights = {}
    for index in range(config.encoder_layers):
        prefix = f"layers.{index}.self_attn"
        stored[f"{prefix}.k_proj.bias"] = torch.zeros(config.d_model)  # Whisper's keys have none
        for part in ("weight", "bias"):
            weights[f"blocks.{index}.qkv.{part}"] = torch.cat([stored.pop(f"{prefix}.{x}_proj.{part}") for x in "qkv"])
    encoder.load_state_dict(weights | renamed(stored, RENAMES))
    if layers is not None:
        if not 1 <= layers <= config.encoder_layers:
            raise ValueError(f"{source} has {config.encoder_layers} blocks, so it cannot keep {layers}")
        del encoder.blocks[layers:]
        encoder.settings = {**(encoder.settings or {}), "layers": layers}
    return encoder
