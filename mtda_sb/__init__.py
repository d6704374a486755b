"""Sound event detection for SpeechBrain. Importing the package does not import torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mtda_sb.utils.errors import UserError

if TYPE_CHECKING:
    from mtda_sb.data.audio.reading import AudioFile
    from mtda_sb.inference.detector import SoundEventDetector
    from mtda_sb.inference.exported import ExportedDetector
    from mtda_sb.training.brain import MeanTeacherBrain

__all__ = ["AudioFile", "ExportedDetector", "MeanTeacherBrain", "SoundEventDetector", "UserError"]
_HOMES = {
    "AudioFile": "mtda_sb.data.audio.reading",
    "SoundEventDetector": "mtda_sb.inference.detector",
    "ExportedDetector": "mtda_sb.inference.exported",
    "MeanTeacherBrain": "mtda_sb.training.brain",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mtda_sb' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
