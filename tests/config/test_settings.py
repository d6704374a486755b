"""Settings do what they say."""

import sys
from functools import partial

import pytest
import torch
from helpers import ROOT, TINY, cli, last_weights, train, write
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mtda_sb import SoundEventDetector, UserError
from mtda_sb.config.overrides import read_command
from mtda_sb.config.stages import stages
from mtda_sb.data.corpus_file import read_corpus_file
from mtda_sb.nnet.adapters import M3A, Mona
from mtda_sb.nnet.cnn import ThinCNN
from mtda_sb.nnet.head import BiGRUHead
from mtda_sb.nnet.model import DualBranchSED


def test_a_later_word_wins_even_if_it_was_applied_before():
    assert read_command(["small", "mona", "adaptformer", "mona"])["adapter"] is Mona
    assert read_command(["quick", "small"])["window_seconds"] == 4
    assert read_command(["small", "vggsk", "time_aware_dbmf", "vggsk"])["fusion"] is None
    paper = read_command(["demo", "mona", str(ROOT / "hparams/mtda.yaml")])
    assert (paper["adapter"].func, paper["dataset"], paper["cnn_width"]) == (M3A, "demo", 64)


def test_a_second_stage_keeps_its_share_of_an_overridden_rate():
    assert [stage["lr"] for stage in stages(read_command(["mtda_plus", "--lr", "0.5"]))] == [0.5, 0.05]


def test_tensorboard_shows_the_recipes_rate(corpus, tmp_path):
    flat = "!new:mtda_sb.training.schedules.Schedule {warmup: 0, decay_from: 1}"
    train(corpus, tmp_path, "--lr", 0.02, "--adapter_lr", 0.007, "--schedule", flat, "--skip_test")
    rates = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("train/lr")
    assert [event.value for event in rates] == pytest.approx([0.02, 0.02])


def test_a_frozen_encoder_starts_from_the_students_weights(corpus, tmp_path):
    train(corpus, tmp_path / "first", "--skip_test")
    train(corpus, tmp_path / "second", "--init_from", tmp_path / "first", "--train_encoder", "false", "--skip_test")
    first, name = last_weights(tmp_path / "first"), "encoder.patches.weight"
    frozen = load_file(tmp_path / "second/model/model.safetensors")[name]
    assert torch.equal(frozen, first[f"student.{name}"]) and not torch.equal(frozen, first[f"teacher.{name}"])


LOUD = """
from mtda_sb.nnet.beats import BEATs

class Loud(BEATs):
    def __init__(self, gain=1.0, **sizes):
        super().__init__(**sizes)
        self.gain = gain
"""


def test_a_subclass_of_an_encoder_keeps_its_arguments(command, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(write(tmp_path / "loud.py", LOUD).parent)])
    encoder = "!name:loud.Loud {gain: 3.0, layers: 1, width: 16, heads: 2, embed_width: 16}"
    assert cli("train", *command, "--encoder", encoder, "--skip_test") == 0
    assert SoundEventDetector.from_hparams(tmp_path / "run", trust=True).mods.model.encoder.gain == 3


def test_a_slot_with_kwargs_gets_its_sizes():
    class Head(BiGRUHead):
        def __init__(self, **arguments):
            super().__init__(hidden=4, **arguments)

    def cnn(**sizes):
        return ThinCNN(bands=sizes["bands"], keep_bands=4)

    model = DualBranchSED(3, window_seconds=1.28, mel_bands=16, cnn=cnn, head=partial(Head))
    assert model(torch.zeros(1, model.window_samples)).frames.shape == (1, 20, 3)


@pytest.mark.parametrize("class_count", [1, 3])
def test_clip_tags_localise_a_class_that_is_annotated_alone(class_count):
    torch.manual_seed(0)
    head, tags = BiGRUHead(2, class_count, hidden=8, layers=1, dropout=0, bias=-2), torch.arange(32.0) % 2
    mask, optimiser = torch.eye(class_count)[:1].expand(32, -1), torch.optim.Adam(head.parameters(), 0.02)
    for _ in range(150):
        sounding = ((torch.arange(30) - torch.randint(26, (32, 1))) // 5 == 0) & (tags[:, None] > 0)
        prediction = head(sounding[..., None] + 0.3 * torch.randn(32, 30, 2), mask)
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy(prediction.clips[:, 0], tags).backward()
        optimiser.step()
    scores = prediction.frames[..., 0]
    assert scores[sounding].mean() > 0.5 and scores[~sounding & (tags[:, None] > 0)].mean() < 0.2


def test_an_alias_to_null_is_refused(tmp_path):
    text = "aliases: {x: null}\ntrain: {s: {audio: a, labels: b}}"
    with pytest.raises(UserError, match="line 1: expected a name here, not null"):
        read_corpus_file(write(tmp_path / "corpus.yaml", text))
    assert read_corpus_file(write(tmp_path / "corpus.yaml", text.replace("null", "'null'"))).vocabulary.aliases == {
        "x": "null"
    }


def test_two_stages_continue_from_the_runs_own_recipe(corpus, tmp_path, monkeypatch):
    from mtda_sb import MeanTeacherBrain

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    words = ["train", "small", "mtda_plus", TINY, "--corpus", corpus, "--lr", 0.02, "--skip_test", "--output_folder"]
    with monkeypatch.context() as patch:
        patch.setattr(MeanTeacherBrain, "fit", interrupt)
        assert cli(*words, tmp_path / "stopped") == 130
    moved = (tmp_path / "stopped").rename(tmp_path / "moved")
    assert cli("train", moved / "hyperparams.yaml") == cli(*words, tmp_path / "whole") == 0
    assert (moved / "model/model.safetensors").read_bytes() == (tmp_path / "whole/model/model.safetensors").read_bytes()
