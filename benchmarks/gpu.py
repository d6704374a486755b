"""Checks and times the paper's model on a GPU: python benchmarks/gpu.py [--small] [--json]

Without a GPU it runs on the CPU, at the small size and without fp16. It exits with 1 if a check fails.
"""

import argparse
import copy
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from reference import PlainModel, write_random_checkpoint
from safetensors.torch import load_file
from speed import DEVICE, SMALL_BEATS, in_turns, make_brain, random_batch, relative_error, steps

from mtda_sb.inference.pipeline import Samples
from mtda_sb.inference.torch_pipeline import torch_pipeline
from mtda_sb.nnet.cpu import fast
from mtda_sb.utils.allocator import keep_freed_memory

ON_GPU = DEVICE != "cpu"
PRECISIONS = ["fp32", "bf16", "fp16"] if ON_GPU else ["fp32", "bf16"]
SHORT_DEMO = ["demo", "--number_of_epochs=3", "--steps_per_epoch=30", "--decoder=none", "--skip_test", "--report=false"]
# A GPU adds in no fixed order, so two runs there drift apart. On a CPU, a resumed run is exact.
LIMITS = {"output_error": 1e-3, "gradient_error": 1e-2, "loss_error": 0.1, "resume_error": 0.05 if ON_GPU else 0.0}


class Size(NamedTuple):
    recipe: str
    checkpoint: Path
    batch: int
    audio_seconds: int

    @property
    def words(self) -> list[str]:
        return [self.recipe, f"--beats_checkpoint={self.checkpoint}"]


def parity(size: Size) -> dict[str, float]:
    """The device against PyTorch's plain operators on the CPU."""
    brain = make_brain([*size.words, "--dropout=0", "--time_mask_seconds=0"])
    model, wav = brain.student, random_batch(brain.student, 2).wav

    def outputs(model: Any, wav: torch.Tensor) -> list[torch.Tensor]:
        logits = model(wav).logits
        trainable = [weight for weight in model.parameters() if weight.requires_grad]
        gradients = torch.autograd.grad(logits.square().mean(), trainable, materialize_grads=True)
        return [logits.detach().cpu(), torch.cat([each.flatten().cpu() for each in gradients])]

    with fast.public_operators():
        expected = outputs(copy.deepcopy(model).cpu(), wav.cpu())
    errors = map(relative_error, outputs(model, wav), expected)
    return dict(zip(["output_error", "gradient_error"], errors, strict=True))


def demo_command(folder: Path, name: str, *words: str) -> list[str]:
    places = [f"--data_folder={folder / 'demo'}", f"--output_folder={folder / name}"]
    return [sys.executable, "-m", "mtda_sb", "train", *SHORT_DEMO, "--noprogressbar", *places, *words]


def precisions(folder: Path) -> dict[str, float]:
    """A short run of the demo in each precision, validation included."""
    losses = {}
    for name in PRECISIONS:
        command = demo_command(folder, name, f"--precision={name}", f"--eval_precision={name}")
        subprocess.run(command, check=True, stdout=sys.stderr)
        losses[name] = json.loads((folder / name / "results.json").read_text())["history"][-1]["train_loss"]
    worst = max(abs(loss / losses["fp32"] - 1) for loss in losses.values())
    return {f"{name}_loss": loss for name, loss in losses.items()} | {"loss_error": worst}


def kill_and_resume(folder: Path) -> dict[str, float]:
    """Against the undisturbed fp32 run of `precisions`."""
    command = demo_command(folder, "killed")
    with subprocess.Popen(command, stdout=sys.stderr) as process:
        while process.poll() is None and not any(folder.glob("killed/checkpoints/CKPT*")):
            time.sleep(0.01)
        process.kill()
    if (folder / "killed/model").exists():
        raise SystemExit("The run ended before it could be killed.")
    subprocess.run(command, check=True, stdout=sys.stderr)

    def last_weights(name: str) -> torch.Tensor:
        weights = load_file(max(folder.glob(f"{name}/checkpoints/CKPT*")) / "student.ckpt")
        return torch.cat([value.flatten().float() for value in weights.values()])

    return {"resume_error": relative_error(last_weights("killed"), last_weights("fp32"))}


def step_times(size: Size) -> dict[str, float]:
    """The reference has no micro-batches, so it is compared on a batch that fits it."""
    ours, plain = in_turns(5, *(steps([size.recipe], size.checkpoint, 8, side) for side in ("ours", "reference")))
    figures = {"step_of_8_seconds": ours, "step_of_8_speedup": plain / ours}
    for name in PRECISIONS:
        brain = make_brain([*size.words, f"--precision={name}"])
        (seconds,) = in_turns(3, partial(brain.fit_batch, random_batch(brain.student, size.batch).to("cpu")))
        figures |= {f"{name}_step_seconds": seconds, f"{name}_micro_batch_size": brain.micro_batch_size or size.batch}
        del brain
        torch.cuda.empty_cache()
    return figures


def detect_times(size: Size) -> dict[str, float]:
    ours = make_brain(size.words).student.eval()
    plain = PlainModel(copy.deepcopy(ours).cpu(), size.checkpoint).to(DEVICE).eval()
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, size.audio_seconds * ours.sample_rate).astype(np.float32)
    networks = [lambda wav: ours(wav).frames, lambda wav: plain(wav)[0].sigmoid()]
    jobs = [
        partial(torch_pipeline(each, ours, DEVICE).score, {"noise": Samples(noise, ours.sample_rate)})
        for each in networks
    ]
    own, reference = in_turns(3, *jobs)
    return {"detect_times_real_time": size.audio_seconds / own, "detect_speedup": reference / own}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", default=not ON_GPU)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    keep_freed_memory()
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False  # or outputs cannot be compared
    torch.manual_seed(0)
    results: dict[str, Any] = {"device": torch.cuda.get_device_name() if ON_GPU else "cpu"}
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["MTDA_SB_CACHE"], folder = temporary, Path(temporary)
        if arguments.small:
            size = Size("small", write_random_checkpoint(folder / "beats.pt", **SMALL_BEATS), 8, 60)
        else:
            size = Size("mtda", write_random_checkpoint(folder / "beats.pt"), 60, 600)
        results |= {"recipe": size.recipe} | parity(size) | precisions(folder) | kill_and_resume(folder)
        results |= step_times(size) | detect_times(size)
    results["failed"] = [name for name, limit in LIMITS.items() if not results[name] <= limit]
    lines = (
        f"{key:24} {value:.3g}" if isinstance(value, float) else f"{key:24} {value}" for key, value in results.items()
    )
    print(json.dumps(results, indent=2) if arguments.json else "\n".join(lines))
    return bool(results["failed"])


if __name__ == "__main__":
    sys.exit(main())
