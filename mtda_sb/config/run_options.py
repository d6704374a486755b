"""SpeechBrain's run options. Each of them works, or is refused here with its reason."""

import os
from collections.abc import Mapping
from functools import cache
from typing import Any

from mtda_sb.config.declarations import COUNT, NOT_NEGATIVE, POSITIVE, check_range, one_of, whole
from mtda_sb.utils.errors import UserError

ONE_PROCESS_PER_GPU = "it would copy the student without its teacher. Start one process per GPU with torchrun"
NO_TORCHSCRIPT = "TorchScript cannot express the model's slots. Use --compile, or mtda-sb export"
REFUSED = {
    "data_parallel_backend": ONE_PROCESS_PER_GPU,
    "data_parallel_count": ONE_PROCESS_PER_GPU,
    "jit": NO_TORCHSCRIPT,
    "jit_module_keys": NO_TORCHSCRIPT,
    "compile_using_fullgraph": "torch.compile cannot put the GRU into one graph with the rest",
    "log_config": "messages go to the logger mtda_sb, and to log.txt in the output folder",
}
ONLY_IN_SCRIPTS = {"param_file": "name recipes as the first words", "overridden_args": "SpeechBrain fills it in"}
# The option that each of these refines.
NEEDS = {
    **dict.fromkeys(["debug_batches", "debug_epochs", "debug_persistently"], "debug"),
    **dict.fromkeys(["compile_module_keys", "compile_mode", "compile_using_dynamic_shape_tracing"], "compile"),
    **dict.fromkeys(["profile_warmup", "profile_steps"], "profile_training"),
    "tqdm_barcolor": "tqdm_colored_bar",
}
# A rerun may change all others.
SHAPE_THE_WEIGHTS = ("max_grad_norm", "grad_accumulation_factor", "optimizer_step_limit", "remove_vector_weight_decay")
# A run's saved recipe leaves these out.
FOR_ONE_COMMAND = [
    "test_only",
    "debug",
    "profile_training",
    *(key for key, refined in NEEDS.items() if refined in ("debug", "profile_training")),
]
RANGES = {
    **dict.fromkeys(["debug_batches", "debug_epochs", "grad_accumulation_factor", "profile_steps"], COUNT),
    **dict.fromkeys(["nonfinite_patience", "ckpt_interval_steps", "profile_warmup"], whole(0)),
    **dict.fromkeys(["precision", "eval_precision"], one_of("fp32", "bf16", "fp16")),
    "optimizer_step_limit": COUNT | None,
    "max_grad_norm": POSITIVE,
    "ckpt_interval_minutes": NOT_NEGATIVE,
    "distributed_backend": one_of("nccl", "gloo", "mpi") | None,
    "compile_mode": one_of("default", "reduce-overhead", "max-autotune"),
}


@cache
def defaults() -> dict[str, Any]:
    from speechbrain.utils.run_opts import RunOptions

    return {key: value for key, value in RunOptions().as_dict().items() if key not in ONLY_IN_SCRIPTS}


def as_given(run_opts: Any) -> Mapping[str, Any]:
    """What a caller has set in a dict or a `RunOptions`, which also holds defaults."""
    if isinstance(run_opts, Mapping):
        return run_opts
    return {key: run_opts[key] for key in run_opts.overridden_args} if run_opts else {}


def resolve(hparams: Mapping[str, Any], run_opts: Any = None) -> dict[str, Any]:
    """The options as `Brain` takes them: from `run_opts`, which is a dict or a `RunOptions`, or else from `hparams`."""
    from mtda_sb.utils.devices import choose_device

    run_opts = as_given(run_opts)
    for key in run_opts.keys() - defaults().keys() - ONLY_IN_SCRIPTS.keys():
        raise UserError(f"{key} is not one of SpeechBrain's run options. Put it into hparams.")
    given = {key: source[key] for source in (hparams, run_opts) for key in defaults() if key in source}
    if str(given.get("optimizer_step_limit")).isdecimal():  # SpeechBrain's command line leaves it as text
        given["optimizer_step_limit"] = int(given["optimizer_step_limit"])
    if isinstance(given.get("compile_module_keys"), str):
        given["compile_module_keys"] = given["compile_module_keys"].split()
    _check(given)
    options = defaults() | given | {"device": choose_device(given.get("device"))}
    on_cpu = options["device"] == "cpu"
    options["distributed_backend"] = given.get("distributed_backend") or ("gloo" if on_cpu else "nccl")
    if options["ckpt_interval_steps"]:
        options["ckpt_interval_minutes"] = 0
    if on_cpu and (options["auto_mix_prec"] or "fp16" in (options["precision"], options["eval_precision"])):
        raise UserError("fp16 needs a GPU. On a CPU, use bf16.")
    return options


def _check(given: Mapping[str, Any]) -> None:
    for key, value in given.items():
        check_range(key, value, RANGES.get(key))
        if key == "skip_nonfinite_grads" and not value:
            raise UserError("skip_nonfinite_grads cannot be switched off: one such step would spoil the teacher too.")
        if value == defaults()[key]:
            continue
        if key in REFUSED:
            raise UserError(f"{key} cannot be used: {REFUSED[key]}.")
        if key in NEEDS and not given.get(NEEDS[key]):
            raise UserError(f"{key} would have no effect without {NEEDS[key]}.")
        if key == "distributed_launch" and "RANK" not in os.environ:
            raise UserError("distributed_launch follows from the launcher. Start the command with torchrun.")
