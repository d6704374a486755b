"""Runs that are killed, stopped, mixed up, starved of disk or spread over processes."""

import errno
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest
import torch
from filelock import FileLock
from helpers import TINY, assert_same, cli, last_weights, results_of, start, train, write
from reference import write_random_checkpoint
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mtda_sb import SoundEventDetector
from mtda_sb.data.checks import load_corpus
from mtda_sb.evaluation.held_out import HeldOut
from mtda_sb.runs import finish
from mtda_sb.training import checkpoints
from mtda_sb.utils.errors import UserError

KILLS = int(os.environ.get("MTDA_SB_TEST_KILLS", 3))
EPOCHS = 2 * KILLS
LONG = ["--number_of_epochs", EPOCHS, "--steps_per_epoch", 10, "--skip_test"]


@pytest.fixture(scope="module")
def undisturbed(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    train(corpus, folder, *LONG)
    return folder


def saved(folder):
    return {path.name for path in folder.glob("checkpoints/CKPT*")}


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.0005)


def assert_same_run(folder, undisturbed):
    assert_same(last_weights(folder), last_weights(undisturbed))
    for name in ("model/model.safetensors", "model/hyperparams.yaml", "train_log.txt"):
        assert (folder / name).read_bytes() == (undisturbed / name).read_bytes(), name


@pytest.mark.parametrize("workers", [0, 2])
def test_a_killed_run_ends_with_the_same_weights(command, tmp_path, undisturbed, workers):
    folder, generator, in_a_save = tmp_path / "run", random.Random(workers), 0
    words = ["train", *command, *LONG, "--num_workers", workers, "--ckpt_interval_steps", 2]
    for kill in range(KILLS):
        before = saved(folder)
        process = start(*words, start_new_session=True)
        wait_for(lambda before=before: saved(folder) - before, process)
        time.sleep(generator.uniform(0, 0.4))
        if kill % 2 == 0:
            wait_for(lambda: any(folder.glob("checkpoints/.CKPT*.partial/CKPT.yaml")), process)
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        assert process.returncode == -signal.SIGKILL
        in_a_save += any(folder.glob("checkpoints/.CKPT*.partial"))
    assert cli(*words) == 0 and in_a_save
    assert_same_run(folder, undisturbed)
    assert len(list((folder / "checkpoints").iterdir())) <= 2


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGTERM, 2), (signal.SIGINT, 0)])
def test_a_signal_saves_first_and_the_logs_continue(command, tmp_path, undisturbed, number, workers):
    folder, words = tmp_path / "run", ["train", *command, *LONG, "--num_workers", workers]
    process = start(*words, start_new_session=True)
    wait_for(lambda: saved(folder), process)
    time.sleep(0.1)
    os.killpg(process.pid, number)  # as a terminal or a cluster does: to the workers too
    errors = process.communicate(timeout=120)[1]
    assert process.returncode == 128 + number and "Stopped and saved" in errors and "Traceback" not in errors
    logged = EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("train/loss")
    assert int(max(saved(folder))[10:18]) == logged[-1].step  # no step is lost
    assert cli(*words) == 0
    assert_same_run(folder, undisturbed)
    logged = EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("train/loss")
    assert [event.step for event in logged] == list(range(1, 10 * EPOCHS + 1))


def files_of(folder):
    return {path: path.read_bytes() for pattern in ("model/*", "checkpoints/CKPT*/*") for path in folder.glob(pattern)}


def test_another_model_corpus_or_class_list_is_named(corpus, tmp_path):
    folder, moved = tmp_path / "run", shutil.copytree(corpus.parent, tmp_path / "data") / "corpus.yaml"
    train(corpus, folder)
    train(moved, folder, "--num_workers", 1)  # neither of these is a difference
    before = files_of(folder)
    with pytest.raises(UserError, match="model head hidden: was 16, is now 8"):
        train(corpus, folder, "--gru_width", 8)
    with pytest.raises(UserError, match="has made 4 steps, more than the 2"):
        train(corpus, tmp_path / "longer", "--number_of_epochs", 2)
        train(corpus, tmp_path / "longer")
    with pytest.raises(UserError, match="holds another run"):
        train(corpus, folder, files=["beats_strategy2"])
    with pytest.raises(UserError, match="setting seed: was 1, is now 2"):
        train(corpus, folder, "--seed", 2)
    labels = moved.parent / "train/strong.tsv"
    for label, message in (("low", "corpus train/strong: was"), ("new", "classes: was .* is now .*'new'")):
        write(labels, labels.read_text() + f"train_strong_0000.wav\t0\t1\t{label}\n")
        with pytest.raises(UserError, match=message):
            train(moved, folder)
    assert files_of(folder) == before


def test_checkpoints_name_the_frozen_weights_and_do_not_hold_them(corpus, tmp_path):
    sizes = {"encoder_layers": 2, "encoder_embed_dim": 16, "encoder_attention_heads": 2, "encoder_ffn_embed_dim": 16}
    words = ["--beats_checkpoint", write_random_checkpoint(tmp_path / "beats.pt", **sizes), "--train_encoder", "false"]
    train(corpus, tmp_path / "run", *words)
    assert not any(".encoder." in name for name in last_weights(tmp_path / "run"))
    write_random_checkpoint(tmp_path / "beats.pt", **sizes)
    with pytest.raises(UserError, match="frozen weights: was"):
        train(corpus, tmp_path / "run", *words)


def test_a_folder_in_use_or_with_other_work_is_refused(corpus, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(UserError, match="Another run is using"):
        train(corpus, tmp_path)
    mine = write(tmp_path / "model/notes.txt", "mine")
    with pytest.raises(UserError, match="which no run here wrote"):
        train(corpus, tmp_path)
    assert mine.exists()


@pytest.mark.parametrize("module", ["mtda_sb.training.checkpoints", "mtda_sb.inference.model_folder"])
def test_a_full_disk_loses_nothing(command, tmp_path, monkeypatch, capsys, module):
    def full(path, weights):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    folder = tmp_path / "run"
    assert cli("train", *command) == 0
    before = files_of(folder)
    with monkeypatch.context() as patch:
        patch.setattr(f"{module}.write_weights", full)
        assert cli("train", *command, "--number_of_epochs", 2) == 1
    assert "No space left" in capsys.readouterr().err
    kept = before if module == checkpoints.__name__ else {p: c for p, c in before.items() if p.parent.name == "model"}
    assert kept.items() <= files_of(folder).items() and not list(folder.rglob("*.partial"))
    assert cli("train", *command, "--number_of_epochs", 2) == 0 and results_of(folder)["steps"] == 4


def test_a_failed_test_keeps_the_model_and_a_rerun_only_tests(corpus, tmp_path, monkeypatch):
    measure = HeldOut.measure

    def fail_on_the_test(self, *rest):
        return 1 / 0 if self.split == "test" else measure(self, *rest)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(HeldOut, "measure", fail_on_the_test)
        train(corpus, tmp_path)
    assert SoundEventDetector.from_hparams(tmp_path / "model").classes and not results_of(tmp_path)["finished"]
    before = last_weights(tmp_path)
    assert train(corpus, tmp_path)["test"]
    assert_same(last_weights(tmp_path), before)
    model = (tmp_path / "model/model.safetensors").read_bytes()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(HeldOut, "measure", fail_on_the_test)
        train(corpus, tmp_path, "--number_of_epochs", 9)
    assert (tmp_path / "model/model.safetensors").read_bytes() == model and results_of(tmp_path)["steps"] == 2


def test_bf16_gives_nearly_the_loss_of_fp32_and_stores_full_weights(corpus, tmp_path):
    losses = {
        precision: train(corpus, tmp_path / precision, "--precision", precision, "--skip_test")["history"][0][
            "train_loss"
        ]
        for precision in ("fp32", "bf16")
    }
    assert losses["bf16"] != losses["fp32"] == pytest.approx(losses["bf16"], rel=0.02)
    assert {value.dtype for value in last_weights(tmp_path / "bf16").values()} == {torch.float32, torch.int64}


PER_RANK = """
import os, sys, torch
from mtda_sb.cli.main import main
from mtda_sb.training.brain import MeanTeacherBrain

fit = MeanTeacherBrain.fit

def fit_and_keep(brain, *arguments):
    fit(brain, *arguments)
    kept = torch.nn.ModuleDict(brain.models).state_dict(), brain.sampler.batch(0)
    kept += (brain.modules["model"].find_unused_parameters,)
    torch.save(kept, f"{sys.argv[1]}/rank{os.environ['RANK']}.pt")

MeanTeacherBrain.fit = fit_and_keep
sys.exit(main(sys.argv[2:]))
"""


def test_two_processes_agree_with_each_other_and_with_one(command, corpus, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc_per_node=2",
        "--master_addr=127.0.0.1",
        f"--master_port={port}",
    ]
    words = [
        write(tmp_path / "rank.py", PER_RANK),
        tmp_path,
        "train",
        *command,
        "--steps_per_epoch=20",
        "--micro_batch_size=3",
        "--find_unused_parameters",
    ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    done = subprocess.run([*launcher, *map(str, words)], capture_output=True, text=True, timeout=300, env=environment)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("The model is in") == 1
    (first, first_windows, finds_unused), (second, second_windows, _) = (
        torch.load(tmp_path / f"rank{n}.pt") for n in (0, 1)
    )
    assert_same(first, second)
    assert finds_unused
    assert len(first_windows) == len(second_windows) == 6 and first_windows[:3] != second_windows[:3]
    detector, gathered = SoundEventDetector.from_hparams(tmp_path / "run"), results_of(tmp_path / "run")
    for split in ("valid", "test"):
        held_out = HeldOut(load_corpus(corpus), split, 0.064)
        alone = held_out.measure(finish.score_held_out(detector.mods.model, held_out, "cpu"), detector.decoder)
        for source, metric in (("home", "psds1"), ("park", "mpauc"), ("home", "recordings")):
            assert gathered[split][source][metric] == pytest.approx(alone[source][metric])

    # One process draws the same windows in a batch of twice the size.
    exact = ["--dropout=0", "--time_mask_seconds=0", "--mixup=null", "--freeze_batch_norm", "--window_seconds=2"]
    exact += ["--opt_class=!name:torch.optim.SGD {lr: 0.5}", "--skip_test", "--rare_class_share=0"]
    strong = "audio: train/strong, labels: train/strong.tsv"
    one_source = write(tmp_path / "one.yaml", f"train: {{s: {{{strong}}}}}")
    exact += ["--data_folder", corpus.parent]
    words = ["-m", "mtda_sb", "train", "small", TINY, "--corpus", one_source, *exact, "--batch_size=3"]
    words += ["--output_folder", tmp_path / "two"]
    done = subprocess.run([*launcher, *map(str, words)], capture_output=True, text=True, timeout=300, env=environment)
    assert done.returncode == 0, done.stderr
    train(one_source, tmp_path / "one", *exact, "--batch_size=6")
    assert_same(last_weights(tmp_path / "one"), last_weights(tmp_path / "two"), tolerance=1e-5)
