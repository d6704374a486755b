"""Finds BEATs checkpoints, and reads them in Microsoft's format and in PretrainedSED's."""

import math
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mtda_sb.nnet.beats import BEATs
from mtda_sb.utils.downloads import BEATS_ELSEWHERE, READY_MADE, fetch_beats, fetch_release
from mtda_sb.utils.errors import UserError, first_few
from mtda_sb.utils.weights import renamed

PRETRAINED_SED_PREFIX = re.compile(r"^model\.(model|beats)\.")
HEADS = ("predictor.", "strong_head.", "weak_head.")
SETTINGS = {
    "encoder_layers": "layers",
    "encoder_embed_dim": "width",
    "encoder_attention_heads": "heads",
    "encoder_ffn_embed_dim": "ffn_width",
    "embed_dim": "embed_width",
    "input_patch_size": "patch",
    "conv_pos": "position_kernel",
    "conv_pos_groups": "position_groups",
    "num_buckets": "buckets",
    "max_distance": "max_distance",
}
AS_RELEASED = {"relative_position_embedding": True, "gru_rel_pos": True, "deep_norm": True, "activation_fn": "gelu"}
RENAMES = {
    r"^layer_norm": "patch_norm",
    r"^post_extract_proj": "project",
    r"^encoder\.pos_conv\.0": "position",
    r"^encoder\.layer_norm": "input_norm",
    r"^encoder\.layers": "blocks",
    r"self_attn_layer_norm": "attention_norm",
    r"final_layer_norm": "ffn_norm",
    r"self_attn\.out_proj": "out",
    r"self_attn\.grep_linear": "gate",
    r"self_attn\.grep_a": "gate_scale",
    r"fc1": "up",
    r"fc2": "down",
}


def load_beats(
    checkpoint: str | Path | None = "hub",
    layers: int | None = None,
    width: int | None = None,
    heads: int | None = None,
    dropout: float = 0.0,
) -> BEATs:
    """BEATs from a file, the Hugging Face copy ("hub") or PretrainedSED ("audioset-beats"); or random (None).

    A checkpoint fixes the width and the heads. `layers` keeps only its first blocks.
    """
    if checkpoint is None:
        width = width or 768  # the other sizes follow it, and are the released ones at 768
        position = {"position_kernel": max(32, width // 6), "position_groups": math.gcd(width, max(1, width // 48))}
        return BEATs(layers or 12, width, heads or 12, embed_width=min(width, 512), dropout=dropout, **position)
    if checkpoint == "audioset-beats":
        checkpoint = fetch_release(READY_MADE["audioset-beats"], "Pass it with --beats_checkpoint FILE.")
    path = fetch_beats() if checkpoint == "hub" else Path(checkpoint).expanduser()
    sizes = {"layers": layers, "width": width, "heads": heads}
    return beats_from(read_checkpoint(path, BEATS_ELSEWHERE), path, dropout, **sizes)


def beats_from(content: dict[str, Any], path: Path, dropout: float = 0.0, **sizes: int | None) -> BEATs:
    """`content` is that of the file at `path`. `sizes` are those of `load_beats`."""
    settings, weights = _settings_and_weights(content, path)
    stored = settings["layers"]
    layers = sizes.get("layers") or stored
    if layers > stored or any(sizes.get(name) not in (None, settings[name]) for name in ("width", "heads")):
        raise UserError(
            f"{path} has {stored} layers of width {settings['width']} with {settings['heads']} heads. "
            "Set encoder_layers, encoder_width and encoder_heads to null, or start from hparams/mtda.yaml."
        )
    settings |= {"layers": layers, "residual_scale": (2 * stored) ** 0.25, "dropout": dropout}
    encoder = BEATs(**settings)
    try:
        converted = _convert(weights, stored)
        dropped = tuple(f"blocks.{index}." for index in range(layers, stored))
        encoder.load_state_dict({key: value for key, value in converted.items() if not key.startswith(dropped)})
    except KeyError as error:
        raise UserError(f"{path} is not a whole BEATs checkpoint: it lacks {error}. {BEATS_ELSEWHERE}") from None
    except RuntimeError as error:
        faults = first_few((line.strip()[:200] for line in str(error).splitlines()[1:]), separator=" ")
        raise UserError(f"{path} does not fit the architecture that it describes. {faults}") from None
    return encoder


def read_checkpoint(path: Path, remedy: str) -> dict[str, Any]:
    """No code of the file runs."""
    if not path.is_file():
        raise UserError(f"The checkpoint {path} does not exist. {remedy}")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # the unpickler raises many types on a damaged file
        raise UserError(f"{path} is damaged, or holds more than weights. {remedy}") from None
    return {str(key): value for key, value in content.items()} if isinstance(content, dict) else {}


def _settings_and_weights(content: dict[str, Any], path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if {"cfg", "model"} <= content.keys():
        config = content["cfg"]
        odd = [key for key, value in AS_RELEASED.items() if config.get(key) != value]
        odd += [key for key in ("layer_norm_first", "conv_bias") if config.get(key)]
        if odd := odd + [key for key in SETTINGS if key not in config]:
            raise UserError(
                f"{path} is not an encoder like the released BEATs: its cfg differs in {first_few(odd, 9)}."
            )
        weights = {key: value for key, value in content["model"].items() if not key.startswith(HEADS)}
        return {ours: config[theirs] for theirs, ours in SETTINGS.items()}, weights
    if any(map(PRETRAINED_SED_PREFIX.match, content)):
        weights = {PRETRAINED_SED_PREFIX.sub("", key): value for key, value in content.items()}
        weights = {key: value for key, value in weights.items() if not key.startswith(HEADS)}
        return {"layers": 12, "width": 768, "heads": 12}, weights  # this format has no cfg
    raise UserError(f"{path} is in neither Microsoft's format nor PretrainedSED's. {BEATS_ELSEWHERE}")


def _convert(stored: dict[str, Tensor], layers: int) -> dict[str, Tensor]:
    """Microsoft's names and layout -> ours: one matrix for q, k and v, and no weight normalisation."""
    stored = dict(stored)
    weights = {"patches.weight": stored.pop("patch_embedding.weight").flatten(1)}
    names = ["parametrizations.weight.original0", "parametrizations.weight.original1"]
    names = ["weight_g", "weight_v"] if "encoder.pos_conv.0.weight_g" in stored else names
    length, direction = (stored.pop(f"encoder.pos_conv.0.{name}").double() for name in names)
    weights["position.weight"] = (length * direction / direction.norm(dim=(0, 1), keepdim=True))[:, :, None]
    weights["relative_bias"] = stored["encoder.layers.0.self_attn.relative_attention_bias.weight"]
    for index in range(layers):
        prefix = f"encoder.layers.{index}.self_attn"
        stored.pop(f"{prefix}.relative_attention_bias.weight", None)  # every layer repeats the one table
        for part in ("weight", "bias"):
            weights[f"blocks.{index}.qkv.{part}"] = torch.cat([stored.pop(f"{prefix}.{x}_proj.{part}") for x in "qkv"])
    return weights | renamed(stored, RENAMES)
