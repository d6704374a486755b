import json
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pandas as pd
import soundfile
import soxr
import torch
from safetensors.torch import load_file

from mtda_sb.cli.main import main
from mtda_sb.config.overrides import read_command
from mtda_sb.data.batches import training_batches
from mtda_sb.data.checks import load_corpus
from mtda_sb.runs import run as training
from mtda_sb.runs.run import build_brain
from mtda_sb.synthesis.mixing import Mixing, Part, Sound, write_corpus

ROOT = Path(__file__).parents[1]
TINY = Path(__file__).with_name("tiny.yaml")
PITCHES = {"low": 300, "<b>x</b>": 1000, "high": 2400}
TRUTH = [(0.6, 1.6, "<b>x</b>"), (1.7, 2.6, "low"), (5.5, 6.6, "<b>x</b>")]  # windows end at 2.048 and 6.144 s
HEADER = "filename\tonset\toffset\tevent_label\n"


def tone(hertz, seconds, rate=16000):
    return np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def scene(events, seconds, rate=16000):
    """Quiet noise, the same at every rate, with the corpus's tones at (onset, offset, label)."""

    samples = soxr.resample(np.random.default_rng(0).normal(0, 0.008, round(seconds * 16000)), 16000, rate)
    for onset, offset, label in events:
        sound = 0.08 * tone(PITCHES[label], offset - onset, rate)
        samples[round(onset * rate) :][: len(sound)] += sound
    return samples.astype(np.float32)


def write_audio(path, samples=None, rate=16000, seconds=1.0, **options):
    """By default noise that no other file has."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if samples is None:
        samples = np.random.default_rng(list(str(path).encode())).uniform(-0.1, 0.1, round(seconds * rate))
    soundfile.write(path, samples, rate, **options)
    return path


def encode(path, samples, rate, codec="aac", bit_rate=96000, **options):
    """Mono audio in a format that only FFmpeg writes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, rate=rate, layout="mono")
        stream.bit_rate = bit_rate
        frame = av.AudioFrame.from_ndarray(np.asarray(samples, np.float32)[None], "fltp", "mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def make_corpus(folder):
    lengths = np.linspace(0.6, 1.2, 5)
    sounds = [Sound(name, tone(hertz, seconds)) for name, hertz in PITCHES.items() for seconds in lengths]
    classes = {"home": {"low": "low", "<b>x</b>": "<b>x</b>"}, "park": {"high": "high", "low": "hum"}}
    levels = {"snr_db": (12, 24), "background_db": (-46, -38)}
    mixings = {"home": Mixing(3, (0, 2), (0, 1), **levels), "park": Mixing(6, (2, 3), (0, 1), **levels)}
    parts = [
        Part("train", "strong", "home", "strong", 30, 3),
        Part("train", "weak", "home", "weak", 6, 1),
        Part("train", "unlabeled", "home", "unlabeled", 6, 1),
        Part("train", "soft", "park", "soft", 12, 1),
        Part("valid", "home", "home", "strong", 8),
        Part("valid", "park", "park", "soft", 3),
        Part("test", "home", "home", "strong", 8),
        Part("test", "park", "park", "soft", 3),
    ]
    write_corpus(
        folder, parts, mixings, classes, dict.fromkeys(["train", "valid", "test"], sounds), aliases={"hum": "low"}
    )
    return folder / "corpus.yaml"


def train(corpus, folder, *words, files=()):
    command = ["small", TINY, *files, "--corpus", corpus, "--output_folder", folder, *words]
    return training.train(read_command(list(map(str, command)))).results


def cli(*words):
    return main(list(map(str, words)))


def start(*words, launcher=(), **options):
    command = [sys.executable, *launcher, "-m", "mtda_sb", *map(str, words)]
    return subprocess.Popen(command, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options)


def results_of(folder):
    return json.loads((folder / "results.json").read_text())


def last_weights(folder):
    """Student and teacher at the end of the run."""
    last = max(folder.glob("checkpoints/CKPT*"))
    return {f"{name}.{k}": v for name in ("student", "teacher") for k, v in load_file(last / f"{name}.ckpt").items()}


def assert_same(first, second, tolerance=0.0):
    assert first.keys() == second.keys()
    for name in first:
        torch.testing.assert_close(first[name], second[name], rtol=0, atol=tolerance, msg=lambda m, n=name: f"{n}: {m}")


def wake(model):
    """Give random weights to the layers that start at zero."""
    for weight in model.parameters():
        if weight.ndim >= 2 and not weight.any():
            torch.nn.init.normal_(weight, std=0.1)
    return model


def make_brain(corpus_file, *words, files=()):
    """A Brain that is ready for `fit_batch`, and four batches."""
    corpus = load_corpus(corpus_file)
    recipe = read_command(list(map(str, ["small", TINY, *files, *words]))).replaced(class_count=len(corpus.classes))
    torch.manual_seed(0)
    model = wake(recipe["model"])
    brain = build_brain(recipe.replaced(checkpointer=None, train_logger=None), model)
    brain.init_optimizers()
    brain.total_steps, brain.optimizer_step = 100, 10  # past the warm-up
    return brain, list(training_batches(corpus, model, recipe["batch_size"], 4))


def no_loss(scores, targets):
    return 0 * scores


def snapshot(model):
    return {name: value.clone() for name, value in model.state_dict().items()}


def write_random_whisper(folder):
    from transformers import WhisperConfig, WhisperModel

    encoder = {"encoder_layers": 2, "encoder_attention_heads": 2, "encoder_ffn_dim": 128}
    decoder = {"decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 8}
    WhisperModel(WhisperConfig(d_model=32, init_std=0.1, **encoder, **decoder)).save_pretrained(folder)
    return folder


def seeded_checkpoint(folder, name, path):
    """A file of the released format, from the table of its keys."""
    generator, weights = np.random.default_rng(0), {}
    for row in pd.read_csv(folder / f"{name}.keys.tsv", sep="\t", dtype=str).itertuples():
        if row.rule == "zero" or row.rule.startswith("same:"):
            weights[row.key] = weights.get(row.rule.removeprefix("same:"), torch.tensor(0))
            continue
        values = generator.standard_normal([int(n) for n in row.shape.split("x")]) * float(row.scale) + float(row.mean)
        weights[row.key] = torch.tensor(np.abs(values) if row.rule == "abs" else values, dtype=torch.float32)
    torch.save(weights, path)
    return path
