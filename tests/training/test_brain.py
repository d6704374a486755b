"""The Brain in a user's own script: hooks, metrics, added items, run options and saving."""

import io
from dataclasses import fields

import pytest
import speechbrain as sb
import torch
from helpers import TINY, TRUTH, assert_same, cli, make_brain, snapshot
from speechbrain.dataio.dataset import DynamicItemDataset
from speechbrain.utils.epoch_loop import EpochCounter
from speechbrain.utils.metric_stats import MetricStats
from speechbrain.utils.run_opts import RunOptions

from mtda_sb import MeanTeacherBrain, SoundEventDetector, UserError
from mtda_sb.config import run_options
from mtda_sb.config.overrides import read_command
from mtda_sb.data.checks import load_corpus
from mtda_sb.data.windows import WindowDataset
from mtda_sb.evaluation.held_out import HeldOut
from mtda_sb.training.checkpoints import AtomicCheckpointer
from mtda_sb.training.memory import kept_bytes_per_window, windows_that_fit

EXACT = ["--dropout", 0, "--time_mask_seconds", 0, "--mixup", "null", "--freeze_batch_norm"]
SGD = ["--opt_class", "!name:torch.optim.SGD {lr: 1.0}", "--encoder_lr", 1, "--adapter_lr", 1]


class Script:
    """What a script makes before it calls fit."""

    def __init__(self, corpus, folder, kind=MeanTeacherBrain, run_opts=None, steps=3):
        self.corpus = load_corpus(corpus)
        recipe = read_command(["small", str(TINY)]).replaced(class_count=len(self.corpus.classes))
        torch.manual_seed(0)
        self.model = recipe["model"]
        hparams = {"batch_size": 6, "steps_per_epoch": steps, "output_folder": str(folder)}
        run_opts = {"device": "cpu", "noprogressbar": True} | run_opts if isinstance(run_opts, dict) else run_opts
        checkpointer = AtomicCheckpointer(folder / "checkpoints")
        self.brain = kind({"model": self.model}, recipe["opt_class"], hparams, run_opts, checkpointer)
        self.train = WindowDataset(self.corpus, self.model)
        self.valid, self.test = (HeldOut(self.corpus, split, self.model.frame_seconds) for split in ("valid", "test"))

    def fit(self, epochs=1, **options):
        self.brain.fit(EpochCounter(epochs), self.train, self.valid, **options)
        return self.brain


def test_every_hook_fires_in_a_stock_brains_order(corpus, tmp_path):
    calls = []

    def noting(name):
        def hook(self, *arguments, **named):
            stage = next((each.name for each in [*arguments, *named.values()] if isinstance(each, sb.Stage)), None)
            if calls[-2:] != [("evaluate_batch", stage), ("compute_forward", stage)] or "stage" in name:
                calls.append((name, stage))
            return getattr(MeanTeacherBrain, name)(self, *arguments, **named)

        return hook

    names = ["on_stage_start", "on_stage_end", "on_fit_batch_start", "on_fit_batch_end", "evaluate_batch"]
    kind = type("Noting", (MeanTeacherBrain,), {name: noting(name) for name in [*names, "compute_forward"]})
    script = Script(corpus, tmp_path, kind, steps=1)
    script.fit(progressbar=False, train_loader_kwargs={"batch_size": 4}, valid_loader_kwargs={"batch_size": 3})
    script.brain.evaluate(script.test, max_key="objective", progressbar=False, test_loader_kwargs={"batch_size": 2})
    batch = [("on_fit_batch_start", None), ("compute_forward", "TRAIN"), ("on_fit_batch_end", None)]
    expected = [("on_stage_start", "TRAIN"), *batch, ("on_stage_end", "TRAIN")]
    for stage in ("VALID", "TEST"):
        expected += [(name, stage) for name in ("on_stage_start", "evaluate_batch", "compute_forward", "on_stage_end")]
    assert calls == expected and sum(script.brain.sampler.quotas) == 4


def test_what_compute_forward_returns_is_what_is_scored(corpus, tmp_path):
    class Oracle(MeanTeacherBrain):
        def compute_forward(self, batch, stage):
            student, teacher = super().compute_forward(batch, stage)
            return student._replace(logits=20 * batch.frames - 10), teacher

    script = Script(corpus, tmp_path, Oracle)
    assert script.brain.evaluate(script.test)["home"]["intersection_f1"] == 1
    stats, text = script.brain.metrics["student"], io.StringIO()
    assert isinstance(stats, MetricStats) and len(stats.ids) == 11 and stats.summarize("home psds1") > 0.99
    stats.write_stats(text)
    assert "objective: " in text.getvalue()


def test_items_that_a_script_adds_reach_training_and_validation_batches(corpus, tmp_path):
    seen = set()

    class Reading(MeanTeacherBrain):
        def compute_forward(self, batch, stage):
            torch.testing.assert_close(batch.peak.data[:, 0], batch.wav.amax(1))
            assert len(batch.id) == len(batch.wav) and all(name.endswith(".wav") for name in batch.file)
            seen.add(stage)
            return super().compute_forward(batch, stage)

    script = Script(corpus, tmp_path, Reading)
    script.brain.preparer._settings = type(script.brain.settings)(mixup=None)
    script.brain.micro_batch_size = 4
    assert isinstance(script.train, DynamicItemDataset)
    script.train.add_dynamic_item(lambda wav: wav.max()[None], takes="wav", provides="peak")
    sb.dataio.dataset.add_dynamic_item([script.train], lambda path: path, "path", "file")
    sb.dataio.dataset.set_output_keys([script.train], ["id", "peak", "file"])
    script.fit()
    assert seen == {sb.Stage.TRAIN, sb.Stage.VALID}


def test_one_call_saves_a_model_that_detect_opens(corpus, tmp_path, recording, capsys):
    script = Script(corpus, tmp_path, steps=100)
    decoder = script.fit(2).save_model(tmp_path / "model", script.valid, "adaptive_median")
    detector = SoundEventDetector.from_hparams(tmp_path / "model")
    assert_same(detector.mods.model.state_dict(), script.model.state_dict())
    assert detector.decoder.thresholds == decoder.thresholds
    assert cli("detect", tmp_path / "model", recording) == 0
    assert TRUTH[0][2] in capsys.readouterr().out


OTHER_VALUES = {
    "debug_batches": 3,
    "debug_epochs": 1,
    "device": "cpu",
    "data_parallel_count": 2,
    "distributed_backend": "gloo",
    "jit_module_keys": ["model"],
    "compile_module_keys": ["model"],
    "compile_mode": "max-autotune",
    "precision": "bf16",
    "eval_precision": "bf16",
    "max_grad_norm": 1.0,
    "nonfinite_patience": 1,
    "ckpt_interval_minutes": 1,
    "ckpt_interval_steps": 1,
    "grad_accumulation_factor": 2,
    "optimizer_step_limit": 1,
    "tqdm_barcolor": {"train": "RED", "valid": "RED", "test": "RED"},
    "profile_warmup": 1,
    "profile_steps": 1,
    "log_config": "log.yaml",
    "param_file": "x.yaml",
}
REFUSED_ON_A_CPU = {*run_options.REFUSED, "auto_mix_prec", "distributed_launch"}


@pytest.mark.parametrize("name", [each.name for each in fields(RunOptions) if each.name != "overridden_args"])
def test_each_run_option_reaches_the_brain_or_is_refused_with_a_reason(corpus, tmp_path, name):
    value = OTHER_VALUES.get(name, True)
    options = {name: value} | ({run_options.NEEDS[name]: True} if name in run_options.NEEDS else {})
    words = [f"--{key}={each}".replace("'", "") for key, each in options.items()]
    ways = [lambda: make_brain(corpus, *words)[0]]
    if name not in run_options.ONLY_IN_SCRIPTS:
        ways += [
            lambda given=given: Script(corpus, tmp_path, run_opts=given).brain
            for given in (options, RunOptions.from_dictionary(options))
        ]
    for way in ways:
        if name in REFUSED_ON_A_CPU or name == "param_file":
            with pytest.raises(UserError, match="cannot be used: .{20}|needs a GPU|torchrun"):
                way()
        else:
            assert getattr(way(), name) == value
    if name in run_options.NEEDS and name not in REFUSED_ON_A_CPU:
        with pytest.raises(UserError, match=f"no effect without {run_options.NEEDS[name]}"):
            Script(corpus, tmp_path, run_opts={name: value})


def test_accumulating_a_batch_twice_is_one_step_on_it(corpus):
    outcomes = []
    for factor in (1, 2):
        brain, batches = make_brain(corpus, *EXACT, *SGD, "--grad_accumulation_factor", factor)
        before = snapshot(brain.student)
        for _ in range(factor):
            assert_same(snapshot(brain.student), before)
            brain.fit_batch(batches[0])
        assert brain.optimizer_step == 11
        outcomes.append(snapshot(torch.nn.ModuleDict(brain.models)))
    assert_same(*outcomes, tolerance=1e-6)


def test_a_script_debugs_and_stops_at_its_step_limit(corpus, tmp_path):
    brain = Script(corpus, tmp_path / "a", run_opts={"debug": True, "debug_batches": 1}).fit(5)
    assert [entry["step"] for entry in brain.history] == [1, 2] and not list((tmp_path / "a").rglob("CKPT*"))
    brain = Script(corpus, tmp_path / "b", run_opts={"optimizer_step_limit": 3, "grad_accumulation_factor": 2}).fit(5)
    assert (brain.optimizer_step, brain.batches_seen, brain.total_steps) == (3, 5, 3)


def test_each_stage_runs_in_its_own_precision(corpus, tmp_path):
    for options, expected in (({"precision": "bf16"}, "TRAIN"), ({"eval_precision": "bf16"}, "VALID")):
        script, reduced = Script(corpus, tmp_path / expected, run_opts=options, steps=1), set()
        script.model.encoder.blocks[0].qkv.register_forward_hook(
            lambda _, __, out, script=script, reduced=reduced: reduced.add((script.brain.stage.name, out.dtype))
        )
        script.fit()
        assert {stage for stage, kind in reduced if kind == torch.bfloat16} == {expected} and len(reduced) == 2


def test_compile_traces_the_student_and_gives_the_same_step(corpus, tmp_path, monkeypatch):
    graphs, original = [], torch.compile

    def backend(graph, inputs):  # the default one needs a C++ compiler, and minutes
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", lambda module, **_: original(module, backend=backend))
    outcomes = []
    for words in ([], ["--compile"]):
        brain, batches = make_brain(corpus, *EXACT, *SGD, *words)
        brain._compile()
        brain.fit_batch(batches[0])
        outcomes.append(snapshot(brain.student))
    assert graphs
    assert_same(*outcomes, tolerance=1e-4)


def test_vectors_can_be_spared_weight_decay(corpus):
    decaying = ["--opt_class", "!name:torch.optim.AdamW {weight_decay: 0.1}"]
    for words, of_vectors in (([], 0.1), (["--remove_vector_weight_decay"], 0)):
        groups = make_brain(corpus, *decaying, *words)[0].optimizer.param_groups
        found = {(weight.ndim > 1, group["weight_decay"]) for group in groups for weight in group["params"]}
        assert found == {(True, 0.1), (False, of_vectors)}


def test_more_free_memory_takes_more_windows_and_probing_changes_nothing(corpus):
    model = make_brain(corpus)[0].student
    before, state = snapshot(model), torch.get_rng_state()
    each = kept_bytes_per_window(model)
    assert windows_that_fit(model, 0) == 1 and 30 < windows_that_fit(model, 100 * each) < 50
    assert_same(snapshot(model), before)
    assert torch.equal(state, torch.get_rng_state())
