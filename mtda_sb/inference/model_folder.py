"""The model folder: hyperparams.yaml, model.safetensors and a model card."""

import hashlib
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import yaml
from torch import Tensor, nn

from mtda_sb.decoding.decoder import Decoder
from mtda_sb.inference import blueprint
from mtda_sb.inference.blueprint import Blueprint, Overrides
from mtda_sb.inference.model_files import CARD_FILE, HPARAMS_FILE, WEIGHTS_FILE
from mtda_sb.migrations import FORMAT_VERSION
from mtda_sb.nnet.slots.filling import with_all_arguments
from mtda_sb.utils.errors import UserError, first_few
from mtda_sb.utils.files import new_folder, sha256
from mtda_sb.utils.plain_yaml import Entry

SIGNATURE = "\n<!-- generated "
SPARE_WEIGHTS = 2**22  # a slot may make layers that it does not keep


@dataclass
class StoredModel:
    blueprint: Blueprint
    network: Any  # a DualBranchSED or an Ensemble
    decoder: Decoder


def blueprint_of(network: Any) -> Blueprint:
    """What builds a `DualBranchSED` again, with no pretrained file."""
    arguments, kind = dict(network.arguments), network.__class__
    if "encoder" in arguments and (settings := getattr(network.encoder, "settings", None)) is not None:
        arguments["encoder"] = partial(network.encoder.__class__, **settings)
    return Blueprint(kind, **with_all_arguments(partial(kind, **arguments)).keywords)


def write_weights(path: Path, weights: dict[str, Tensor]) -> None:
    path.write_bytes(safetensors.torch.save({name: value.cpu().contiguous() for name, value in weights.items()}))


def read_weights(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load_file(path)
    except (safetensors.SafetensorError, OSError) as error:
        raise UserError(f"{path} is missing, cut short or not a weights file ({error}). Copy it again.") from None


def load_strictly(network: nn.Module, weights: dict[str, Tensor], origin: Path) -> None:
    own = network.state_dict()
    faults = [f"lacks {name}" for name in own if name not in weights]
    faults += [f"has an extra {name}" for name in weights if name not in own]
    faults += [
        f"has {name} as {list(value.shape)}, not {list(own[name].shape)}"
        for name, value in weights.items()
        if name in own and value.shape != own[name].shape
    ]
    faults += [f"has NaN or infinity in {name}" for name, value in weights.items() if not value.isfinite().all()]
    if faults:
        raise UserError(f"{origin} does not fit the model: it {first_few(faults, separator='; ')}.")
    network.load_state_dict(weights)


def _signed(card: str) -> str:
    return f"{card}{SIGNATURE}{hashlib.sha256(card.encode()).hexdigest()[:12]} -->\n"


def _keep_users_files(old: Path, fresh: Path) -> None:
    ours = [HPARAMS_FILE, WEIGHTS_FILE, CARD_FILE]
    shutil.copytree(old, fresh, True, lambda parent, _: ours if Path(parent) == old else [], dirs_exist_ok=True)
    if (old / CARD_FILE).exists():
        card = (old / CARD_FILE).read_text(encoding="utf-8", errors="replace")
        if card != _signed(card.rpartition(SIGNATURE)[0]):
            shutil.copy(old / CARD_FILE, fresh / f"README.edited-{sha256(old / CARD_FILE)[:6]}.md")


@contextmanager
def replacing_model(folder: Path, model: StoredModel, card: str) -> Iterator[None]:
    """Replace the folder whole, or not at all. The block runs once the new one is written, just before the swap.

    Files that the user has added stay, and so does an edited card.
    """
    decoder = model.decoder
    document = {
        "format_version": FORMAT_VERSION,
        "classes": [
            {"name": name, "threshold": threshold, "decoder": dict(setting)}
            for name, threshold, setting in zip(decoder.classes, decoder.thresholds, decoder.settings, strict=True)
        ],
        "model": model.blueprint,
    }
    with new_folder(folder) as fresh:
        if folder.exists():
            _keep_users_files(folder, fresh)
        (fresh / HPARAMS_FILE).write_text(blueprint.dump(document), encoding="utf-8")
        (fresh / CARD_FILE).write_text(_signed(card), encoding="utf-8")
        write_weights(fresh / WEIGHTS_FILE, model.network.state_dict())
        yield


def stored_classes(folder: Path) -> list[str]:
    """The class names alone. Nothing that the folder names is imported."""
    document = Entry.read(folder / HPARAMS_FILE)
    for key, rows in document.node.value if isinstance(document.node, yaml.MappingNode) else ():
        if key.value == "classes":
            return [Entry(row, document.path).mapping()["name"].text() for row in rows.value]
    raise UserError(f"{document.path} is not an mtda-sb model.")


@contextmanager
def _within_size(weights: dict[str, Tensor], origin: Path) -> Iterator[None]:
    """Stop building at the first layer that the stored weights cannot fill, before its memory is touched."""
    values = 2 * sum(value.numel() for value in weights.values()) + SPARE_WEIGHTS
    tensors, thread = 2 * len(weights) + 100, threading.get_ident()

    def count(module: nn.Module, name: str, parameter: Tensor) -> None:
        nonlocal values, tensors
        if threading.get_ident() == thread and not nn.parameter.is_lazy(parameter):
            values, tensors = values - parameter.numel(), tensors - 1
            if min(values, tensors) < 0:
                raise UserError(f"{origin} does not fit the model: it describes far more weights than are stored.")

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield


def load_model(
    folder: Path, trust: bool = False, hparams_file: str = HPARAMS_FILE, overrides: Overrides | None = None
) -> StoredModel:
    path = folder / hparams_file
    document, weights = blueprint.load(path, trust, overrides), read_weights(folder / WEIGHTS_FILE)
    try:
        # Opening a model leaves the caller's random numbers alone.
        with torch.random.fork_rng(devices=[]), _within_size(weights, path):
            network = document["model"].build()
        rows = document["classes"]
        decoder = Decoder(
            [str(row["name"]) for row in rows],
            network.frame_samples / network.sample_rate,
            [row["decoder"] for row in rows],
            [float(row["threshold"]) for row in rows],
        )
        decoder.filters()
        if len(rows) != network.class_count:
            raise ValueError(f"{len(rows)} classes are listed for {network.class_count} outputs")
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError, ArithmeticError, AssertionError) as error:
        raise UserError(f"{path} does not describe a working model ({error!r}). Copy it again.") from None
    load_strictly(network, weights, folder / WEIGHTS_FILE)
    return StoredModel(document["model"], network.eval(), decoder)
