"""The pretrained interface."""

import filecmp
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from speechbrain.inference.interfaces import Pretrained
from speechbrain.utils.fetching import FetchConfig, LocalStrategy, fetch
from torch import Tensor

from mtda_sb.config.run_options import as_given
from mtda_sb.data.audio.reading import read_audio
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.inference.base import AudioPath, Detector, as_file, named_file
from mtda_sb.inference.blueprint import Overrides
from mtda_sb.inference.model_files import HPARAMS_FILE, WEIGHTS_FILE, find_model
from mtda_sb.inference.model_folder import StoredModel, load_model
from mtda_sb.inference.pipeline import Audio
from mtda_sb.inference.ready_made import is_ready_made, load_ready_made
from mtda_sb.inference.torch_pipeline import on_arrays, torch_pipeline
from mtda_sb.utils.devices import choose_device
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.files import new_file
from mtda_sb.utils.weights import weights_hash

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def _model_folder(source: str | Path, hparams_file: str, fetch_config: FetchConfig) -> Path:
    path = Path(source).expanduser()
    if path.is_file() and path.suffix.lower() == ".onnx":
        raise UserError(f"{path} is an exported model. Open it with mtda_sb.ExportedDetector.")
    if path.exists():
        return find_model(path)
    if isinstance(source, Path) or not HUB_ID.fullmatch(source) or path.parent.exists():
        raise UserError(f"The model folder {source} does not exist. Check the path.")
    try:
        fetch(hparams_file, source, fetch_config=fetch_config)
        return Path(fetch(WEIGHTS_FILE, source, fetch_config=fetch_config)).parent
    except Exception as error:  # the hub's client passes on its HTTP library's errors
        raise UserError(
            f"{source} is not a folder, and fetching it from the Hugging Face hub failed ({type(error).__name__}). "
            f"Check the name, or download the files from https://huggingface.co/{source} and pass their folder."
        ) from None


def _collect(folder: Path, hparams_file: str, savedir: Path, strategy: LocalStrategy) -> Path:
    """Link or copy a model into `savedir`. SpeechBrain would silently use another model that is already there."""
    pairs = [((folder / name).resolve(), savedir / name) for name in (hparams_file, WEIGHTS_FILE)]
    for original, target in pairs:
        if target.exists() and not target.is_symlink() and not filecmp.cmp(original, target, shallow=False):
            raise UserError(f"{savedir} holds another {target.name}. Choose another savedir, or leave it out.")
    for original, target in pairs:
        if target.is_symlink() or not target.exists():
            with new_file(target) as partial:
                if strategy == LocalStrategy.SYMLINK:
                    partial.symlink_to(original)
                else:
                    shutil.copyfile(original, partial)
    return savedir


class SoundEventDetector(Detector, Pretrained):
    """A `Detector` on PyTorch, from a model folder.

    `window_step` is the share of a window between the starts of two, and by default the model's own. `batch_size`
    windows are scored at once.
    """

    MODULES_NEEDED = ["model"]

    def __init__(
        self,
        stored: StoredModel,
        run_opts: Any = None,
        freeze_params: bool = True,
        window_step: float | None = None,
        batch_size: int | None = None,
    ) -> None:
        given = as_given(run_opts)
        super().__init__(
            {"model": stored.network}, {}, {**given, "device": choose_device(given.get("device"))}, freeze_params
        )
        self.decoder = stored.decoder
        self.pipeline = torch_pipeline(lambda wav: self._predict(wav).frames, stored.network, self.device)
        self.pipeline = self.pipeline.replaced(window_step=window_step, batch_size=batch_size, warn=True)

    @classmethod
    def from_hparams(
        cls,
        source: str | Path,
        hparams_file: str = HPARAMS_FILE,
        trust: bool = False,
        savedir: str | Path | None = None,
        fetch_config: FetchConfig | None = None,
        *,
        overrides: str | Mapping[str, Any] | None = None,
        overrides_must_match: bool = True,
        download_only: bool = False,
        local_strategy: LocalStrategy = LocalStrategy.SYMLINK,
        **options: Any,
    ) -> Any:
        """Open a model folder, a hub ID, "audioset", "audioset-beats", or a file of PretrainedSED's.

        Without `trust`, only layers of mtda_sb, torch and SpeechBrain are built.
        The other arguments are those of `Pretrained.from_hparams`, and `options` are those of the class.
        """
        if is_ready_made(source):
            if overrides:
                raise UserError(f"{source} has no settings to override.")
            stored = load_ready_made(source)
            return None if download_only else cls(stored, **options)
        fetch_config = fetch_config or FetchConfig()
        if savedir is not None and local_strategy == LocalStrategy.COPY_SKIP_CACHE:
            with tempfile.TemporaryDirectory() as cache:
                fetched = _model_folder(source, hparams_file, replace(fetch_config, huggingface_cache_dir=cache))
                folder = _collect(fetched, hparams_file, Path(savedir), local_strategy)
        else:
            folder = _model_folder(source, hparams_file, fetch_config)
            if savedir is not None and local_strategy != LocalStrategy.NO_LINK:
                folder = _collect(folder, hparams_file, Path(savedir), local_strategy)
        if download_only:
            return None
        changes = Overrides(overrides, overrides_must_match) if overrides else None
        return cls(load_model(folder, trust, hparams_file, changes), **options)

    @property
    def weights_digest(self) -> str:
        return weights_hash(self.state_dict())

    def _predict(self, wav: Tensor) -> Any:
        model = self.mods["model"]
        with self.inference_ctx:
            return model(wav.to(next(model.parameters()).device))

    def score_batch(
        self, wavs: Tensor, wav_lens: Tensor | None = None, sample_rate: int | None = None, decoded: bool = True
    ) -> Tensor:
        """[batch, frames, classes], zero after each row's end."""
        return _padded(self._scores(self._samples(wavs, wav_lens, sample_rate), decoded))

    def tag_batch(self, wavs: Tensor, wav_lens: Tensor | None = None, sample_rate: int | None = None) -> Tensor:
        """[batch, classes]: each class's peak score."""
        return self.score_batch(wavs, wav_lens, sample_rate).amax(1)

    def _encode(self, recordings: Mapping[str, Audio]) -> Tensor:
        pipeline = self.pipeline.replaced(network=on_arrays(lambda wav: self._predict(wav).embeddings, self.device))
        return _padded(pipeline.score(recordings).values())

    def encode_file(self, path: AudioPath) -> Tensor:
        """[frames, size]: the features that the classifier reads."""
        return self._encode(named_file(path))[0]

    def encode_batch(self, wavs: Tensor, wav_lens: Tensor | None = None, sample_rate: int | None = None) -> Tensor:
        """[batch, frames, size], zero after each row's end."""
        return self._encode(self._samples(wavs, wav_lens, sample_rate))

    def load_audio(self, path: AudioPath, savedir: str | None = None) -> Tensor:
        """A whole file as mono samples at the model's rate, resampled as `detect_file` does it."""
        return torch.from_numpy(read_audio(as_file(path), self.sample_rate)).to(self.device)

    def forward(self, wavs: Tensor, wav_lens: Tensor | None = None) -> Tensor:
        return self.score_batch(wavs, wav_lens)


def _padded(scores: Iterable[FrameScores]) -> Tensor:
    return torch.nn.utils.rnn.pad_sequence([torch.from_numpy(each.values) for each in scores], batch_first=True)
