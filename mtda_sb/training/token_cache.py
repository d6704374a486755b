"""A disk cache of a frozen encoder's outputs."""

import hashlib
import logging
import shutil
import zlib
from contextlib import suppress
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from mtda_sb.data.batches import rank_and_size
from mtda_sb.nnet.model import DualBranchSED, Features
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.files import new_file
from mtda_sb.utils.weights import weights_hash

logger = logging.getLogger(__name__)
SPARE_DISK = 2 * 2**30  # bytes


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


class TokenCache:
    """One file per window, named by a hash of its samples, the encoder, the depths kept and the precision.

    A changed recording, weight or window thus has another name, and an old file is never taken for it.
    At `limit_bytes` nothing more is added: epochs read in a cycle, so evicting would only lose every hit.
    """

    def __init__(self, folder: Path, limit_bytes: float, model: DualBranchSED, precision: str = "fp32") -> None:
        if model.encoder is None or model.frozen_depths in ([], [0]):
            raise UserError(
                "encoder_cache needs a frozen encoder, with no adapter in it and no fusion into it. "
                "Add hparams/systems/baseline.yaml or dbmf_only.yaml, or leave the cache out."
            )
        self.folder, self.model = folder, model
        encoder, self._device = model.encoder, next(model.parameters()).device
        options = {name: value for name, value in vars(encoder).items() if isinstance(value, int | float | str | list)}
        options.pop("training")
        described = type(encoder), encoder.settings, options
        self._salt = repr((described, weights_hash(encoder.state_dict()), model.frozen_depths, precision)).encode()
        used = 0
        with suppress(OSError):
            used = sum(file.stat().st_size for file in folder.glob("*.tokens"))
        self._room = (limit_bytes - used) / rank_and_size()[1]
        self._full = False

    def tokens(self, wav: Tensor) -> dict[int, Tensor]:
        """[batch, tokens, width] at each of the model's frozen depths. The encoder runs on new windows only.

        `wav` is on the CPU, and the tokens are on the model's device.
        """
        files = [
            self.folder / f"{hashlib.sha256(self._salt + row.tobytes()).hexdigest()}.tokens" for row in wav.numpy()
        ]
        rows = [self._read(file) or self._compute(window, file) for window, file in zip(wav, files, strict=True)]
        return {
            depth: torch.stack([row[str(depth)] for row in rows]).to(self._device, non_blocking=True)
            for depth in self.model.frozen_depths
        }

    def _read(self, file: Path) -> dict[str, Tensor] | None:
        """None for an entry that is missing or damaged. Each ends with its checksum."""
        with suppress(OSError, safetensors.SafetensorError):
            content = file.read_bytes()
            if content[-4:] == _checksum(body := content[:-4]):
                return safetensors.torch.load(body)
            file.unlink()
            self._room += len(content)
        return None

    def _compute(self, window: Tensor, file: Path) -> dict[str, Tensor]:
        features = self.model.run_frozen(
            Features(None, self.model.compute_features(window[None].to(self._device)).encoder_input)
        )
        row = {str(depth): tokens[0].cpu().contiguous() for depth, tokens in features.tokens.items()}
        content = safetensors.torch.save(row)
        if self._full:
            return row
        try:
            if len(content) + 4 > self._room:
                raise OSError("it has reached encoder_cache_gib")
            self.folder.mkdir(parents=True, exist_ok=True)
            if shutil.disk_usage(self.folder).free < SPARE_DISK:
                raise OSError("the rest of the disk is left to the checkpoints")
            with new_file(file) as partial:
                partial.write_bytes(content + _checksum(content))
            self._room -= len(content) + 4
        except OSError as error:
            self._full = True
            logger.warning("The encoder cache %s takes no more (%s). Other windows cost time.", self.folder, error)
        return row
