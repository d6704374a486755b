"""What a SpeechBrain user types without having read our docs."""

import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, TINY, assert_same, cli, last_weights, results_of, train, write
from hyperpyyaml import load_hyperpyyaml
from speechbrain.utils.checkpoints import Checkpointer
from speechbrain.utils.epoch_loop import EpochCounter
from speechbrain.utils.train_logger import TrainLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mtda_sb import SoundEventDetector, UserError
from mtda_sb.config.overrides import read_command


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_debug_is_short_and_leaves_a_real_run_alone(command, corpus, run, tmp_path, capsys):
    folder = shutil.copytree(run, tmp_path / "run")
    before = files_in(folder)
    long = ["--number_of_epochs", 50, "--steps_per_epoch", 1000]
    assert cli("train", *command, *long, "--debug", "--report") == 0
    assert files_in(folder) == before and "test/home" in capsys.readouterr().out
    sizes = ["--debug_batches", 3, "--debug_epochs", 1]
    assert train(corpus, folder, *long, "--debug", *sizes, "--debug_persistently")["steps"] == 3
    assert SoundEventDetector.from_hparams(folder / "debug").classes


def test_test_only_tests_again_and_trains_nothing(corpus, tmp_path):
    with pytest.raises(UserError, match="needs a trained run"):
        train(corpus, tmp_path, "--test_only")
    untested, weights = train(corpus, tmp_path, "--skip_test"), last_weights(tmp_path)
    tested = train(corpus, tmp_path, "--test_only", "--number_of_epochs", 5)
    assert tested["test"] and (tested["valid"], tested["history"]) == (untested["valid"], untested["history"])
    assert_same(last_weights(tmp_path), weights)
    shutil.rmtree(tmp_path / "scores/test")
    assert train(corpus, tmp_path, "--test_only")["test"] == tested["test"] and (tmp_path / "scores/test").exists()
    assert "test_only:" not in (tmp_path / "hyperparams.yaml").read_text()


def test_a_run_that_reached_its_step_limit_is_finished(corpus, tmp_path):
    words = ["--number_of_epochs", 9, "--steps_per_epoch", 4, "--grad_accumulation_factor", 2]
    results = train(corpus, tmp_path, *words, "--optimizer_step_limit", 3)
    assert results["steps"] == 3 and [entry["step"] for entry in results["history"]] == [4, 6]
    written = (tmp_path / "results.json").stat().st_mtime_ns
    assert cli("train", tmp_path / "hyperparams.yaml") == 0
    assert (tmp_path / "results.json").stat().st_mtime_ns == written


def test_profile_training_writes_a_trace(command, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)  # SpeechBrain's quit() closes it
    sizes = ["--steps_per_epoch", 4, "--profile_warmup", 1, "--profile_steps", 1]
    assert cli("train", *command, "--profile_training", *sizes) == 0
    assert list((tmp_path / "run/profile").rglob("*.pt.trace.json")) and not (tmp_path / "run/model").exists()


def test_a_runs_recipe_loads_with_stock_hyperpyyaml(run, tmp_path):
    with open(run / "hyperparams.yaml") as file:
        hparams = load_hyperpyyaml(file, {"output_folder": str(tmp_path)})
    assert hparams["modules"]["model"].class_count == 4 and hparams["epoch_counter"].limit == 2
    kinds = {"epoch_counter": EpochCounter, "checkpointer": Checkpointer, "train_logger": TrainLogger}
    assert all(isinstance(hparams[key], kind) for key, kind in kinds.items())


STOCK_OBJECTS = """
train_logger: !new:speechbrain.utils.train_logger.{logger}
  {argument}: !ref <output_folder>/stock
checkpointer: !new:speechbrain.utils.checkpoints.Checkpointer
  checkpoints_dir: !ref <output_folder>/save
  recoverables: {{counter: !ref <epoch_counter>}}
epoch_counter: !new:speechbrain.utils.epoch_loop.EpochCounter {{limit: 2}}
modules: {{model: !ref <model>, spare: !new:torch.nn.Linear [2, 2]}}
"""


@pytest.mark.parametrize(("logger", "argument"), [("FileTrainLogger", "save_file"), ("TensorboardLogger", "save_dir")])
def test_speechbrains_own_logger_checkpointer_and_counter(corpus, tmp_path, logger, argument):
    overlay, folder = (
        write(tmp_path / "x.yaml", STOCK_OBJECTS.format(logger=logger, argument=argument)),
        tmp_path / "(<a>)",
    )
    results = train(corpus, folder, files=[overlay])
    assert results["steps"] == 4 and list(folder.glob("save/CKPT*/spare.ckpt"))
    if logger == "FileTrainLogger":
        assert "epoch: 2, step: 4 - train loss" in (folder / "stock").read_text()
    else:
        assert "student/objective/valid" in EventAccumulator(str(folder / "stock")).Reload().Tags()["scalars"]
    assert train(corpus, folder, files=[overlay]) == results_of(folder)


MINE = """
from mtda_sb import MeanTeacherBrain

class MyBrain(MeanTeacherBrain):
    def compute_objectives(self, predictions, batch, stage):
        return 0 * super().compute_objectives(predictions, batch, stage) + self.hparams.my_constant

def constant(scores, targets, value):
    return 0 * scores + value
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(write(tmp_path / "my_parts.py", MINE).parent)


def test_a_brain_of_ones_own_reads_keys_of_its_own(corpus, tmp_path, mine):
    overlay = write(tmp_path / "x.yaml", "my_constant: 3.0")
    results = train(corpus, tmp_path / "a", "--brain", "!name:my_parts.MyBrain", "--my_constant", 7, files=[overlay])
    assert results["history"][0]["train_loss"] == 7
    with pytest.raises(UserError, match="subclass of mtda_sb.MeanTeacherBrain"):
        train(corpus, tmp_path / "b", "--brain", "!name:speechbrain.Brain")


def test_the_losses_are_slots(corpus, tmp_path, mine):
    words = ["--consistency_weight", 0, "--clip_weight", 0.5, "--skip_test"]
    own = [f"--{slot}_loss=!name:my_parts.constant {{value: {value}}}" for slot, value in (("frame", 3), ("clip", 4))]
    assert train(corpus, tmp_path / "own", *words, *own)["history"][0]["train_loss"] == pytest.approx(5)
    train(corpus, tmp_path / "ours", *words)
    train(corpus, tmp_path / "torch", *words, "--frame_loss", "!name:torch.nn.BCEWithLogitsLoss")
    assert_same(last_weights(tmp_path / "ours"), last_weights(tmp_path / "torch"))
    with pytest.raises(UserError, match="one value per element"):
        train(corpus, tmp_path / "mean", *words, "--frame_loss", "!name:torch.dist")


AUGMENTER = """
wav_augment: !new:speechbrain.augment.augmenter.Augmenter
  min_augmentations: 2
  augmentations:
    - !new:speechbrain.augment.time_domain.DropFreq
    - !new:speechbrain.augment.time_domain.AddNoise {snr_low: 0, snr_high: 10}
    - !new:speechbrain.augment.time_domain.DropChunk
"""


def test_waveform_augmenters_train_unless_they_move_the_labels(corpus, tmp_path):
    plain = train(corpus, tmp_path / "plain", "--skip_test")
    noisy = train(corpus, tmp_path / "noisy", "--skip_test", files=[write(tmp_path / "x.yaml", AUGMENTER)])
    assert noisy["history"][0]["train_loss"] != plain["history"][0]["train_loss"]
    moving = AUGMENTER.replace("DropChunk", "SpeedPerturb {orig_freq: 16000}")
    for text in (
        moving,
        AUGMENTER + "  concat_original: true",
        "wav_augment: !name:torch.roll {shifts: 4000, dims: 1}",
    ):
        with pytest.raises(UserError, match="labels would not follow"):
            train(corpus, tmp_path / "moved", files=[write(tmp_path / "x.yaml", text)])


def test_fbank_lora_and_an_rnn_learn_in_our_slots(corpus, tmp_path, recording):
    slots = {
        "--features": "!name:speechbrain.lobes.features.Fbank",
        "--adapter": "!name:speechbrain.nnet.adapters.LoRA {rank: 2}",
        "--head": "!name:speechbrain.nnet.RNN.LSTM {hidden_size: 16, bidirectional: true}",
    }
    results = train(corpus, tmp_path / "run", *sum(slots.items(), ()), "--steps_per_epoch", 200)
    assert results["test"]["home"]["intersection_f1"] > 0.8
    detector = SoundEventDetector.from_hparams(tmp_path / "run")
    assert detector.mods.model.adapters[0].lora.adapter_up_proj.weight.any() and len(detector.detect_file(recording))


@pytest.mark.parametrize(
    ("slot", "value", "message"),
    [
        ("head", "speechbrain.nnet.RNN.GRU", "needs its size"),
        ("cnn", "speechbrain.nnet.RNN.GRU {hidden_size: 8}", "fits the head slot"),
        ("features", "speechbrain.lobes.features.MFCC", "features slot, which needs"),
        ("adapter", "speechbrain.nnet.adapters.HoulsbyAdapterLinear", "The adapter slot offers"),
    ],
)
def test_a_module_that_does_not_fit_is_told_what_the_slot_needs(corpus, tmp_path, slot, value, message):
    with pytest.raises(UserError, match=message):
        train(corpus, tmp_path, f"--{slot}", f"!name:{value}")


def test_the_stock_style_recipe_gives_the_weights_of_train_py(corpus, tmp_path):
    script, words = ROOT / "recipes/dcase2024/train.py", ["--steps_per_epoch", "5", "--number_of_epochs", "2"]
    assert len(script.read_text().splitlines()) < 100
    recipe = write(tmp_path / "whole.yaml", read_command(["small", str(TINY)]).text())
    command = [script, recipe, "--corpus", corpus, "--output_folder", tmp_path / "stock", *words]
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    results = train(corpus, tmp_path / "ours", *words)
    assert_same(last_weights(tmp_path / "stock"), last_weights(tmp_path / "ours"))
    stock, ours = (SoundEventDetector.from_hparams(tmp_path / name / "model") for name in ("stock", "ours"))
    assert_same(stock.mods.model.state_dict(), ours.mods.model.state_dict())
    assert stock.decoder.thresholds == ours.decoder.thresholds
    assert f"home: PSDS1 {results['test']['home']['psds1']}" in done.stdout + done.stderr
