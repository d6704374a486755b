"""Overlays and overrides."""

import pytest
from helpers import ROOT, TINY, cli, write
from hyperpyyaml import load_hyperpyyaml

from mtda_sb.config.overrides import read_command
from mtda_sb.config.stages import stages
from mtda_sb.nnet.adapters import M3A, Mona
from mtda_sb.nnet.cnn import FDYCNN
from mtda_sb.runs.run import checked_stages
from mtda_sb.utils.errors import UserError


def recipe(*words):
    built = read_command(["small", str(TINY), *map(str, words)])
    checked_stages(built)
    return built.replaced(class_count=3)


def test_later_files_and_then_the_command_line_win():
    combined = recipe("hparams/systems/mona.yaml", "--cnn_width", 48)
    model = combined["model"]
    assert isinstance(model.adapters[0], Mona) and not model.fusions
    assert (model.encoder.width, model.cnn.channels[-1]) == (16, 48)  # mona.yaml's base did not undo small.yaml


@pytest.mark.parametrize("value", ["!name:{} {{hidden: 5}}", "!new:{} {{hidden: 5}}", "{} {{hidden: 5}}"])
def test_a_swap_replaces_the_class_and_all_its_settings(value):
    slot = recipe("--adapter", value.format("mtda_sb.nnet.adapters.Mona"))["adapter"]
    assert (slot.func, slot.keywords) == (Mona, {"hidden": 5})


def test_nested_settings_and_other_slots():
    changed = recipe(
        "--adapter.scale", "2e-1", "--cnn=!name:mtda_sb.nnet.cnn.FDYCNN", "--cnn.width=8", "--fusion", "null"
    )
    model = changed["model"]
    assert isinstance(model.adapters[0], M3A) and model.adapters[0].scales == [0.2, 0.2]
    assert isinstance(model.cnn, FDYCNN) and model.cnn.channels[-1] == 16 and not model.fusions
    assert recipe("--mixup.probability", 1)["mixup"].probability == 1
    assert (
        recipe("--encoder", "!name:mtda_sb.nnet.beats.BEATs {layers: 1, width: 32, heads: 2}")["model"].encoder.width
        == 32
    )


@pytest.mark.parametrize("text", ["a=b", "007", "1e3", "(x)", "<seed>", "a: b #c", "true", "Öl 'x'"])
def test_paths_stay_text(text):
    assert recipe("--output_folder", text)["output_folder"] == text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--number_of_epoch 3", "Did you mean number_of_epochs"),
        ("--data x", "Unknown override --data"),
        ("--test", "Unknown override --test"),
        ("--adapter.scael 1", "no setting 'scael'. Did you mean scale"),
        ("--adapter mtda_sb.nnet.adapters.MONA", "Did you mean Mona"),
        ("--adapter nowhere.Thing", "Is it installed"),
        ("--adapter mona", "holds a class"),
        ("--adapter {scale:1}", "holds a class"),
        ("--lr.x 1", "has no settings"),
        ("--fusion null --fusion_width 8", "--fusion_width would have no effect"),
        ("--class_count 3", "no effect"),
        ("--lr fast", "is a number"),
        ("--lr -1", "0 or more"),
        ("--max_grad_norm -1", "above 0"),
        ("--number_of_epochs 1.5", "whole number"),
        ("--skip_test maybe", "true or false"),
        ("--seed", "needs a value"),
        ("--decoder box", "Did you mean boxes"),
        ("--device cuda:99", "cannot be used"),
        ("--ema_decay null", "no teacher"),
        ("--seed 1 mona", "Recipe files come first"),
        ("monaa", "Did you mean mona"),
    ],
)
def test_mistakes_are_refused(words, message):
    with pytest.raises(UserError, match=message):
        recipe(*words.split())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--frame_seconds 0.0101", "try 0.01"),
        ("--window_seconds 600", "60 s"),
        ("--adapter.width 3", "follows from the rest of the model"),
        ("--meetings [[3,1]]", "within 2 encoder blocks"),
        ("--precision fp16", "needs a GPU"),
    ],
)
def test_impossible_models_are_refused(command, capsys, words, message):
    assert cli("train", *command, *words.split()) == 1
    assert message in capsys.readouterr().err


def test_a_mistyped_key_in_an_overlay_is_refused_but_a_helper_key_is_not(tmp_path):
    assert recipe(write(tmp_path / "a.yaml", "half: 8\ngru_width: !ref <half> * 2\n"))["gru_width"] == 16
    with pytest.raises(UserError, match="line 2: nothing uses the key 'gru_widht'. Did you mean gru_width"):
        recipe(write(tmp_path / "b.yaml", "lr: 0.1\ngru_widht: 8\n"))


def test_stages():
    first, second = stages(read_command(["atst_sed", "--output_folder", "out"]))
    keys = ["number_of_epochs", "train_encoder", "init_from", "output_folder", "skip_test"]
    assert list(first.load(keys).values()) == [300, False, None, "out/stage1", True]
    assert list(second.load(keys).values()) == [250, True, "out/stage1", "out", False]
    both = stages(read_command(["atst_sed", "--number_of_epochs", "7", "--second_stage.lr", "0.5", "--lr", "0.25"]))
    assert [(stage["number_of_epochs"], stage["lr"]) for stage in both] == [(7, 0.25), (6, 0.5)]
    (only,) = stages(read_command(["atst_sed", "--init_from", "elsewhere"]))
    assert only["train_encoder"] and only["init_from"] == "elsewhere"


def test_stock_hyperpyyaml_reads_the_paper_and_a_runs_recipe(run):
    with (run / "hyperparams.yaml").open() as file:
        assert load_hyperpyyaml(file)["model"].class_count == 4
    with (ROOT / "hparams/mtda.yaml").open() as file:
        model = load_hyperpyyaml(file, {"class_count": 27, "beats_checkpoint": None, "encoder_width": 48})["model"]
    assert (model.frames, model.grid.steps, model.meetings) == (157, 62, [(2 * k, k) for k in range(1, 7)])
