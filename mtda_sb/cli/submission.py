"""The score folders and the complexity figures of a DCASE 2024 Task 4 submission."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from mtda_sb.cli.detect_files import name_recordings
from mtda_sb.evaluation.score_files import file_stems, write_scores
from mtda_sb.inference.detector import SoundEventDetector
from mtda_sb.inference.pipeline import Track
from mtda_sb.nnet.cpu.fast import public_operators
from mtda_sb.utils.energy import ENERGY_FILE, tracking_energy
from mtda_sb.utils.errors import UserError
from mtda_sb.utils.files import new_folder, require_empty, write_json

CLIP_SECONDS = 10


def multiply_accumulates(network: torch.nn.Module, wav: torch.Tensor) -> int:
    """Those of the matrix products and convolutions in one pass. FFTs and element-wise steps are not counted."""
    with (
        public_operators(),
        sdpa_kernel(SDPBackend.MATH),
        torch.backends.cudnn.flags(enabled=False),  # the counter cannot see inside fused kernels
        torch.no_grad(),
        FlopCounterMode(display=False) as counter,
    ):
        network(wav)
    return counter.get_total_flops() // 2


def _clip_cost(detector: SoundEventDetector) -> int:
    """For 10 s of audio, with the overlap of the windows if the model needs more than one."""
    silence = torch.zeros(CLIP_SECONDS * detector.sample_rate).numpy()
    windows = Track(detector.pipeline.clock, detector.sample_rate).cut(silence, last=True)
    wav = torch.from_numpy(windows[0].samples)[None].to(detector.device)
    return len(windows) * multiply_accumulates(detector.mods["model"], wav)


def write_submission(
    runs: Sequence[Path], audio: Path, output: Path, energy: bool, trust: bool, device: str | None
) -> None:
    require_empty(output)
    if len({run.resolve() for run in runs}) < len(runs):
        raise UserError("A submission needs three different runs. Train with three values of --seed.")
    recordings = name_recordings([audio])
    stems = file_stems(list(recordings))
    detectors = [SoundEventDetector.from_hparams(run, trust=trust, run_opts={"device": device}) for run in runs]
    summary = {}
    with new_folder(output) as folder:
        for number, (run, detector) in enumerate(zip(runs, detectors, strict=True), 1):
            own, pipeline = folder / f"run_{number}", detector.pipeline
            with tracking_energy(own / "energy_test.csv" if energy else None):
                for name, raw in pipeline.scored(recordings, progress=True):
                    for kind, scores in (("unprocessed", raw), ("postprocessed", detector.decoder.decode(raw))):
                        write_scores(own / kind / f"{stems[name]}.tsv", scores, detector.classes)
            if (run / ENERGY_FILE).exists():
                shutil.copy(run / ENERGY_FILE, own / ENERGY_FILE)
            weights = sum(parameter.numel() for parameter in detector.parameters())
            summary[own.name] = {"weights": weights, "macs_per_10_s": _clip_cost(detector), "clips": len(recordings)}
        write_json(folder / "complexity.json", summary)
