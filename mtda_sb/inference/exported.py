"""A detector from one ONNX file. It imports neither torch nor SpeechBrain."""

import json
from pathlib import Path

import numpy as np

from mtda_sb.decoding.decoder import Decoder
from mtda_sb.inference.base import Detector
from mtda_sb.inference.pipeline import Pipeline, Timebase
from mtda_sb.migrations import upgrade_export
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.files import sha256
from mtda_sb.utils.threads import thread_count

BATCH_FRAMES = 128
WORKERS_PER_READER = 4
KEYS = {
    *("format_version", "weights", "classes", "thresholds", "decoders"),
    *("sample_rate", "window_samples", "frame_seconds", "window_step", "lowest_sample_rate"),
}
MOST_WEIGHT_BYTES = 2**26  # a larger network shares one batch among the cores, so that its memory is needed once


class ExportedDetector(Detector):
    """What `mtda-sb export` wrote, on ONNX Runtime and the CPU. It gives the events that its model folder gives.

    `window_step` and `batch_size` are as for `SoundEventDetector`. By default it takes all cores.
    """

    def __init__(
        self,
        path: str | Path,
        window_step: float | None = None,
        batch_size: int | None = None,
        threads: int | None = None,
    ) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise UserError("An exported model needs ONNX Runtime. Run: pip install onnxruntime") from None
        self._path, threads = Path(path).expanduser(), threads or thread_count()
        if not self._path.is_file():
            raise UserError(f"The model {path} does not exist. Check the path.")
        workers = threads if self._path.stat().st_size <= MOST_WEIGHT_BYTES else 1
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads // workers, 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(self._path, options, ["CPUExecutionProvider"])
        except Exception as error:  # the runtime's errors share no narrower class
            raise UserError(f"{path} is cut short, or not an ONNX file ({error!s:.200}). Copy it again.") from None
        try:
            clock = self._read_metadata()
        except (LookupError, TypeError, ValueError, ArithmeticError) as error:
            raise UserError(f"{path} was not written by `mtda-sb export` ({error!r}).") from None
        readers = -(-threads // WORKERS_PER_READER)
        pipeline = Pipeline(self._score, clock, max(BATCH_FRAMES // clock.frames, 1), readers, workers, warn=True)
        self.pipeline = pipeline.replaced(window_step=window_step, batch_size=batch_size)

    def _read_metadata(self) -> Timebase:
        written = self._session.get_modelmeta().custom_metadata_map
        facts = upgrade_export({key: json.loads(value) for key, value in written.items() if key in KEYS}, self._path)
        self._digest = facts["weights"]
        self.decoder = Decoder(facts["classes"], facts["frame_seconds"], facts["decoders"], facts["thresholds"])
        self.decoder.filters()
        frame_samples = round(facts["frame_seconds"] * facts["sample_rate"])
        frames = facts["window_samples"] // frame_samples
        (waveform,), (scores,) = self._session.get_inputs(), self._session.get_outputs()
        if waveform.shape[1:] != [frames * frame_samples] or scores.shape[1:] != [frames, len(self.classes)]:
            raise ValueError("its metadata does not fit its graph")
        return Timebase(facts["sample_rate"], frames, frame_samples, facts["window_step"], facts["lowest_sample_rate"])

    @property
    def weights_digest(self) -> str:
        return self._digest or sha256(self._path)

    def _score(self, windows: np.ndarray) -> np.ndarray:
        return self._session.run(["scores"], {"waveform": windows})[0]
