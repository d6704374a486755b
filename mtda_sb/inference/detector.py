"""The pretrained interface."""

import filecmp
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from speechbrain.inference.interfaces import Pretrained
from speechbrain.utils.fetching import FetchConfig, LocalStrategy, fetch
from torch import Tensor

from mtda_sb.config.run_options import as_given
from mtda_sb.data.audio.channels import Mixer
from mtda_sb.data.audio.reading import AudioFile, check_sample_rate, read_audio
from mtda_sb.decoding.decoder import Decoder
from mtda_sb.decoding.scores import FrameScores
from mtda_sb.inference.blueprint import Overrides
from mtda_sb.inference.detections import detect_each
from mtda_sb.inference.model_folder import HPARAMS_FILE, WEIGHTS_FILE, StoredModel, find_model, load_model
from mtda_sb.inference.pipeline import Audio, Pipeline, Samples
from mtda_sb.inference.stream import LiveDetector
from mtda_sb.labels.records import Event
from mtda_sb.utils.devices import choose_device
from mtda_sb.utils.errors import UserError, suggest
from mtda_sb.utils.files import new_file

Threshold = float | Mapping[str, float] | None
AudioPath = str | Path | AudioFile
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def _as_file(path: AudioPath) -> AudioFile:
    return path._replace(path=Path(path.path)) if isinstance(path, AudioFile) else AudioFile(Path(path))


def _file(path: AudioPath) -> dict[str, AudioFile]:
    return {str(_as_file(path).path): _as_file(path)}


def _model_folder(source: str | Path, hparams_file: str, fetch_config: FetchConfig) -> Path:
    path = Path(source).expanduser()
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


class SoundEventDetector(Pretrained):
    """Audio in, events out. Recordings may have any length, sample rate and number of channels.

    Batches follow SpeechBrain: `wavs` is [batch, samples] or [batch, samples, channels], and `wav_lens` are
    relative lengths. They are at the model's `sample_rate` unless another is given.
    """

    MODULES_NEEDED = ["model"]

    def __init__(self, stored: StoredModel, run_opts: Any = None, freeze_params: bool = True) -> None:
        given = as_given(run_opts)
        super().__init__(
            {"model": stored.network}, {}, {**given, "device": choose_device(given.get("device"))}, freeze_params
        )
        self.decoder = stored.decoder
        self.pipeline = Pipeline(lambda wav: self._predict(wav).frames, stored.network, self.device, warn=True)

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
        """Open a model folder or a hub ID. Without `trust`, only layers of mtda_sb, torch and SpeechBrain are built.

        The other arguments are those of `Pretrained.from_hparams`, and `options` are `run_opts` and `freeze_params`.
        """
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
    def classes(self) -> list[str]:
        return list(self.decoder.classes)

    @property
    def sample_rate(self) -> int:
        return self.pipeline.clock.sample_rate

    def _predict(self, wav: Tensor) -> Any:
        model = self.mods["model"]
        with self.inference_ctx:
            return model(wav.to(next(model.parameters()).device))

    def choose(self, classes: Iterable[str] | None = None, threshold: Threshold = None) -> tuple[set[str], Decoder]:
        """The classes to report, and the decoder with one threshold for all or with those that are named."""
        wanted = {classes} if isinstance(classes, str) else set(self.classes if classes is None else classes)
        given: Mapping[str, float] = {}
        if threshold is not None:
            given = threshold if isinstance(threshold, Mapping) else dict.fromkeys(self.classes, threshold)
        if unknown := sorted((wanted | given.keys()) - set(self.classes)):
            raise UserError(f"The model has no class {unknown[0]!r}. {suggest(unknown[0], self.classes)}")
        if not all(0 <= value <= 1 for value in given.values()):
            raise UserError("A threshold must lie between 0 and 1.")
        thresholds = [given.get(name, own) for name, own in zip(self.classes, self.decoder.thresholds, strict=True)]
        return wanted, replace(self.decoder, thresholds=thresholds)

    def _samples(self, wavs: Tensor, wav_lens: Tensor | None, sample_rate: int | None) -> dict[str, Samples]:
        wavs = torch.atleast_2d(torch.as_tensor(wavs)).detach().cpu()
        shares = [1.0] * len(wavs) if wav_lens is None else torch.as_tensor(wav_lens).reshape(-1).tolist()
        if len(shares) != len(wavs) or not all(0 < share <= 1 for share in shares):
            raise UserError("wav_lens needs one relative length per row of wavs: above 0, and at most 1.")
        rows = (wavs.float() if wavs.is_floating_point() else wavs).numpy()
        rate = sample_rate or self.sample_rate
        check_sample_rate(rate)
        recordings = {}
        for index, (row, share) in enumerate(zip(rows, shares, strict=True)):
            name = f"Row {index}"
            mono = Mixer(rate, name=name).push(row[: round(share * len(row))], last=True)
            recordings[name] = Samples(mono, rate)
        return recordings

    def _detect(
        self, recordings: Mapping[str, Audio], classes: Iterable[str] | None, threshold: Threshold
    ) -> list[pd.DataFrame]:
        wanted, decoder = self.choose(classes, threshold)
        tables = []
        for found in detect_each(self.pipeline.pieces(recordings), decoder, wanted):
            if found.error is not None:
                raise found.error
            tables.append(events_table(found.events))
        return tables

    def detect_file(
        self, path: AudioPath, classes: Iterable[str] | None = None, threshold: Threshold = None
    ) -> pd.DataFrame:
        """The events, with the columns onset, offset, event_label and confidence."""
        return self._detect(_file(path), classes, threshold)[0]

    def detect_batch(
        self,
        wavs: Tensor,
        wav_lens: Tensor | None = None,
        sample_rate: int | None = None,
        classes: Iterable[str] | None = None,
        threshold: Threshold = None,
    ) -> list[pd.DataFrame]:
        """One table of events per row."""
        return self._detect(self._samples(wavs, wav_lens, sample_rate), classes, threshold)

    def _scores(self, recordings: Mapping[str, Audio], decoded: bool) -> list[FrameScores]:
        return [self.decoder.decode(each) if decoded else each for each in self.pipeline.score(recordings).values()]

    def score_file(self, path: AudioPath, decoded: bool = True) -> pd.DataFrame:
        """Frame scores as sed_scores_eval takes them: onset, offset and a column per class."""
        (scores,) = self._scores(_file(path), decoded)
        values = np.column_stack([scores.edges[:-1], scores.edges[1:], scores.values])
        return pd.DataFrame(values, columns=["onset", "offset", *self.classes])

    def score_batch(
        self, wavs: Tensor, wav_lens: Tensor | None = None, sample_rate: int | None = None, decoded: bool = True
    ) -> Tensor:
        """[batch, frames, classes], zero after each row's end."""
        return _padded(self._scores(self._samples(wavs, wav_lens, sample_rate), decoded))

    def tag_file(self, path: AudioPath) -> pd.DataFrame:
        """Per class, highest first: its peak score in the recording, and whether that passes its threshold."""
        peaks = self._scores(_file(path), decoded=True)[0].values.max(0).astype(float)
        table = pd.DataFrame(
            {"event_label": self.classes, "confidence": peaks, "present": peaks > self.decoder.thresholds}
        )
        return table.sort_values("confidence", ascending=False, ignore_index=True)

    def tag_batch(self, wavs: Tensor, wav_lens: Tensor | None = None, sample_rate: int | None = None) -> Tensor:
        """[batch, classes]: each class's peak score."""
        return self.score_batch(wavs, wav_lens, sample_rate).amax(1)

    def _encode(self, recordings: Mapping[str, Audio]) -> Tensor:
        pipeline = Pipeline(lambda wav: self._predict(wav).embeddings, self.pipeline.clock, self.device)
        return _padded(pipeline.score(recordings).values())

    def encode_file(self, path: AudioPath) -> Tensor:
        """[frames, size]: the features that the classifier reads."""
        return self._encode(_file(path))[0]

    def encode_batch(self, wavs: Tensor, wav_lens: Tensor | None = None, sample_rate: int | None = None) -> Tensor:
        """[batch, frames, size], zero after each row's end."""
        return self._encode(self._samples(wavs, wav_lens, sample_rate))

    def stream(
        self,
        sample_rate: int | None = None,
        classes: Iterable[str] | None = None,
        threshold: Threshold = None,
        channel: int | None = None,
    ) -> LiveDetector:
        wanted, decoder = self.choose(classes, threshold)
        return LiveDetector(self.pipeline, decoder, sample_rate or self.sample_rate, wanted, channel)

    def load_audio(self, path: AudioPath, savedir: str | None = None) -> Tensor:
        """A whole file as mono samples at the model's rate, resampled as `detect_file` does it."""
        return torch.from_numpy(read_audio(_as_file(path), self.sample_rate)).to(self.device)

    def forward(self, wavs: Tensor, wav_lens: Tensor | None = None) -> Tensor:
        return self.score_batch(wavs, wav_lens)


def events_table(events: Iterable[Event]) -> pd.DataFrame:
    table = pd.DataFrame(list(events), columns=["onset", "offset", "event_label", "confidence"])
    return table.astype({"onset": float, "offset": float, "confidence": float})


def _padded(scores: Iterable[FrameScores]) -> Tensor:
    return torch.nn.utils.rnn.pad_sequence([torch.from_numpy(each.values) for each in scores], batch_first=True)
