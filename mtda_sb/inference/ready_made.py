"""PretrainedSED's detectors for AudioSet's classes, by name or from their files."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from mtda_sb.decoding.decoder import Decoder
from mtda_sb.inference.model_files import model_within
from mtda_sb.utils.downloads import READY_MADE, fetch_release
from mtda_sb.utils.errors import UserError

if TYPE_CHECKING:
    from mtda_sb.inference.model_folder import StoredModel

MEDIAN_SECONDS, THRESHOLD = 0.36, 0.2  # the authors' nine frames, and the middle one of their three thresholds
SUFFIXES = (".pt", ".pth", ".ckpt")


def audioset_classes() -> list[str]:
    return yaml.safe_load(Path(__file__).with_name("audioset_classes.yaml").read_text(encoding="utf-8"))


def is_ready_made(source: str | Path) -> bool:
    """A model folder of the same name wins. A folder of AudioSet's clips does not."""
    path = Path(source).expanduser()
    if str(source).lower() in READY_MADE:
        return model_within(path) is None
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def ready_made_file(source: str | Path) -> Path:
    name = str(source).lower()
    if name in READY_MADE:
        return fetch_release(READY_MADE[name], "Pass that file in place of the name.")
    return Path(source).expanduser()


def load_ready_made(source: str | Path) -> "StoredModel":
    import torch

    from mtda_sb.inference.blueprint import Blueprint
    from mtda_sb.inference.model_folder import StoredModel
    from mtda_sb.nnet import mobilenet, pretrained
    from mtda_sb.nnet.frame_wise import FrameWiseSED

    path, classes = ready_made_file(source), audioset_classes()
    remedy = "Pass a model folder, audioset, audioset-beats, or one of PretrainedSED's frame_mn or BEATs files."
    stored = pretrained.read_checkpoint(path, remedy)
    head = {key: stored.get(f"strong_head.{key}") for key in ("weight", "bias")}
    if None in head.values():
        raise UserError(f"{path} is not a detector: it has no strong_head. {remedy}")
    with torch.random.fork_rng(devices=[]):
        if any(key.startswith(mobilenet.FRAME_WISE_PREFIX) for key in stored):
            encoder: mobilenet.MobileNet | pretrained.BEATs = mobilenet.mobilenet_from(stored, path)
        else:
            encoder = pretrained.beats_from(stored, path)
        network = FrameWiseSED(lambda: encoder, len(classes))
    try:
        network.classify.load_state_dict(head)
    except RuntimeError:
        raise UserError(f"{path} does not have AudioSet Strong's {len(classes)} classes. {remedy}") from None
    settings = [{"kind": "median", "seconds": MEDIAN_SECONDS}] * len(classes)
    decoder = Decoder(classes, network.frame_samples / network.sample_rate, settings, [THRESHOLD] * len(classes))
    plan = Blueprint(FrameWiseSED, encoder=partial(type(encoder), **encoder.settings or {}), class_count=len(classes))
    return StoredModel(plan, network.eval(), decoder)
