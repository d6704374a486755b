"""Times mtda-sb against the plain reference, in turns within one run: python benchmarks/speed.py [--json]"""

import argparse
import json
import multiprocessing
import os
import platform
import re
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import soundfile
import torch
from reference import PlainModel, PlainTrainer, write_random_checkpoint
from speechbrain.lobes.models.beats import BEATs
from speechbrain.utils.epoch_loop import EpochCounter

from mtda_sb.cli.submission import multiply_accumulates
from mtda_sb.config.overrides import read_command
from mtda_sb.data.batches import training_batches
from mtda_sb.data.checks import load_corpus
from mtda_sb.data.windows import Batch
from mtda_sb.inference.torch_pipeline import torch_pipeline
from mtda_sb.nnet.cpu import fast
from mtda_sb.runs.run import build_brain
from mtda_sb.utils.allocator import keep_freed_memory

DEVICE = "cuda:0" if torch.cuda.is_available() else "cpu"
CLASSES = 27
SMALL_BEATS = {
    "encoder_layers": 2,
    "encoder_embed_dim": 64,
    "embed_dim": 64,
    "encoder_ffn_embed_dim": 256,
    "encoder_attention_heads": 2,
    "conv_pos": 32,
    "conv_pos_groups": 1,
}


def in_turns(rounds: int, *jobs: Callable[[], object]) -> list[float]:
    """Each job's median seconds. The first round warms up and is not counted."""
    seconds: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds + 1):
        for job, own in zip(jobs, seconds, strict=True):
            start = time.perf_counter()
            job()
            if DEVICE != "cpu":
                torch.cuda.synchronize()
            own.append(time.perf_counter() - start)
    return [median(own[1:]) for own in seconds]


def relative_error(ours: torch.Tensor, reference: torch.Tensor) -> float:
    return float((ours - reference).norm() / reference.norm())


def make_brain(words: list[str], classes: int = CLASSES) -> Any:
    """A recipe's Brain. Layers that start at zero get random weights, so that they take part in the output."""
    recipe = read_command(words).replaced(class_count=classes, checkpointer=None, train_logger=None, noprogressbar=True)
    model = recipe["model"]
    for weight in model.parameters():
        if weight.requires_grad and weight.ndim == 2 and not weight.any():
            torch.nn.init.normal_(weight, std=0.02)
    brain = build_brain(recipe, model)
    brain.init_optimizers()
    brain.total_steps = 10**6
    return brain


def random_batch(model: Any, size: int) -> Batch:
    frames, tags = torch.rand(size, model.frames, CLASSES).round(), torch.rand(size, CLASSES).round()
    ones = torch.ones(size)
    every_class = torch.ones_like(tags)
    return Batch(
        wav=0.1 * torch.randn(size, model.window_samples),
        frames=frames,
        tags=tags,
        class_mask=every_class,
        frame_mask=torch.ones(size, model.frames),
        known=torch.ones_like(frames),
        timed=ones,
        tag_weight=every_class,
        consistency=ones,
        group=ones,
        distilled=frames[..., :0],
    ).to(DEVICE)


def steps(words: list[str], checkpoint: Path, size: int, side: str) -> Callable[[], object]:
    """One training step of a recipe: "ours" or the "reference"."""
    brain = make_brain([*words, f"--beats_checkpoint={checkpoint}"])
    batch = random_batch(brain.student, size)
    if side == "ours":
        brain.fit_batch(batch.part(slice(1)))  # so that the optimiser has its state
        return partial(brain.fit_batch, batch)
    return partial(
        PlainTrainer(PlainModel(brain.student.cpu(), checkpoint).to(DEVICE)).step, batch.wav, batch.frames, batch.tags
    )


def _peak_in_child(checkpoint: Path, size: int, side: str, repeats: int) -> float:
    keep_freed_memory()
    step = steps(["mtda"], checkpoint, size, side)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts anew, after the models have been built
    if DEVICE != "cpu":
        torch.cuda.reset_peak_memory_stats()
    for _ in range(repeats):
        step()
    if DEVICE != "cpu":
        return torch.cuda.max_memory_allocated() / 2**30
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 2**20


def peak_gib(checkpoint: Path, size: int, side: str, repeats: int = 2) -> float:
    """The peak memory of a fresh process during its steps. The second one has the optimiser's state too."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_peak_in_child, (checkpoint, size, side, repeats))


@torch.no_grad()
def inference(checkpoint: Path, rounds: int) -> dict[str, float]:
    ours = make_brain(["mtda", f"--beats_checkpoint={checkpoint}"]).student.eval()
    plain, stock = PlainModel(ours, checkpoint).to(DEVICE).eval(), BEATs(str(checkpoint)).to(DEVICE)
    size = torch_pipeline(ours, ours, DEVICE).batch_size  # as in `detect`
    wav, lengths = random_batch(ours, size).wav, torch.ones(size, device=DEVICE)
    x, weight = torch.randn(2048, 768, device=DEVICE), torch.randn(3072, 768, device=DEVICE)
    products = [partial(product, x, weight) for product in (fast.linear, torch.nn.functional.linear)]
    passes = [partial(ours.encoder, wav), partial(stock, wav, lengths), partial(ours, wav), partial(plain, wav)]
    passes.append(partial(ours, wav[:1]))
    beats, stock_beats, whole, plain_whole, alone, *multiplying = in_turns(rounds, *passes, *products)
    ceiling, flops = 2 * x.numel() * len(weight) / min(multiplying), 2 * multiply_accumulates(ours, wav)
    return {
        "ceiling_gflops": ceiling / 1e9,
        "stock_ceiling_gflops": 2 * x.numel() * len(weight) / multiplying[1] / 1e9,
        "inference_batch": size,
        "gflop_per_clip": flops / size / 1e9,
        "beats_seconds_per_clip": beats / size,
        "beats_speedup": stock_beats / beats,
        "beats_error": relative_error(ours.encoder(wav), stock(wav, lengths)[0]),
        "inference_seconds_per_clip": whole / size,
        "inference_speedup": plain_whole / whole,
        "inference_over_floor": whole / (flops / ceiling),
        "one_clip_over_floor": alone / (flops / size / ceiling),
        "inference_error": relative_error(ours(wav).logits, plain(wav)[0]),
    }


def step(checkpoint: Path, rounds: int) -> dict[str, float]:
    ours, plain = in_turns(
        max(3, rounds // 3), *(steps(["mtda"], checkpoint, 4, side) for side in ("ours", "reference"))
    )
    return {"step_seconds": ours, "step_speedup": plain / ours}


def memory(checkpoint: Path, rounds: int) -> dict[str, float]:
    ours, plain = (peak_gib(checkpoint, 4, side) for side in ("ours", "reference"))
    return {"step_memory_gib": ours, "step_memory_saving": plain / ours}


def small(checkpoint: Path, rounds: int) -> dict[str, float]:
    own = write_random_checkpoint(checkpoint.with_name("small.pt"), **SMALL_BEATS)
    size = read_command(["small"])["batch_size"]
    ours, plain = in_turns(3 * rounds, *(steps(["small"], own, size, side) for side in ("ours", "reference")))
    return {"small_step_seconds": ours, "small_step_speedup": plain / ours}


def cached(checkpoint: Path, rounds: int) -> dict[str, float]:
    words = ["baseline", f"--beats_checkpoint={checkpoint}"]
    brains = make_brain([*words, f"--encoder_cache={checkpoint.with_name('cache')}"]), make_brain(words)
    batch = random_batch(brains[0].student, 4)
    warm, without = in_turns(rounds, *(partial(brain.fit_batch, batch) for brain in brains))
    return {"cached_step_seconds": warm, "cached_step_speedup": without / warm}


def waiting(checkpoint: Path, rounds: int) -> dict[str, float]:
    """small.yaml on 10 s stereo WAV files at 44.1 kHz."""
    folder = checkpoint.with_name("corpus")
    (folder / "audio").mkdir(parents=True)
    for index in range(40):
        soundfile.write(folder / "audio" / f"{index}.wav", np.random.uniform(-0.1, 0.1, (441000, 2)), 44100)
    (folder / "labels.tsv").write_text(
        "filename\tonset\toffset\tlabel\n" + "".join(f"{i}\t1\t2\tdog\n" for i in range(40))
    )
    (folder / "corpus.yaml").write_text("train: {noise: {audio: audio, labels: labels.tsv, annotated: listed}}")
    recipe, brain = read_command(["small"]), make_brain(["small"], classes=1)
    corpus = load_corpus(folder / "corpus.yaml")
    brain.fit(
        EpochCounter(1),
        training_batches(corpus, brain.student, recipe["batch_size"], 60, num_workers=recipe["num_workers"]),
    )
    share = brain.waiting_seconds / brain.training_seconds
    return {"small_step_with_data_seconds": brain.training_seconds / brain.batches_seen, "small_data_wait_share": share}


def paper_batch(checkpoint: Path, rounds: int) -> dict[str, float]:
    return {"batch_60_memory_gib": peak_gib(checkpoint, 60, "ours", repeats=1)}


PARTS = {part.__name__: part for part in (small, waiting, inference, step, memory, cached, paper_batch)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=list(PARTS)[:-1], help="default: all but paper_batch"
    )
    arguments = parser.parse_args()
    keep_freed_memory()
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False  # or outputs cannot be compared
    torch.manual_seed(0)
    results: dict[str, Any] = {"device": DEVICE, "machine": platform.machine(), "threads": torch.get_num_threads()}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MTDA_SB_CACHE"] = folder
        checkpoint = write_random_checkpoint(Path(folder, "beats.pt"))
        for name in dict.fromkeys(arguments.only):
            results |= PARTS[name](checkpoint, arguments.rounds)
    lines = (
        f"{key:24} {value:.3g}" if isinstance(value, float) else f"{key:24} {value}" for key, value in results.items()
    )
    print(json.dumps(results, indent=2) if arguments.json else "\n".join(lines))


if __name__ == "__main__":
    main()
