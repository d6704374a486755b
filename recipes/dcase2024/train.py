#!/usr/bin/env python3
"""MTDA-HSED on DCASE 2024 Task 4, as a stock SpeechBrain recipe. Copy it with hparams/mtda.yaml, and edit both.

    python recipes/dcase2024/train.py hparams/mtda.yaml --data_folder DIR

It trains the weights that `mtda-sb train` trains. It leaves out overlays, second stages, warm starts, distillation,
results.json and the report, and does not check that the output folder is this run's.
"""

import logging
import sys
from pathlib import Path
from typing import Any

import speechbrain as sb
import torch
from hyperpyyaml import load_hyperpyyaml

from mtda_sb import MeanTeacherBrain
from mtda_sb.config.datasets import locate_corpus
from mtda_sb.config.plan import Plan, read_plan
from mtda_sb.data.checks import load_corpus
from mtda_sb.data.corpus import Corpus
from mtda_sb.data.windows import WindowDataset
from mtda_sb.evaluation.held_out import HeldOut

logger = logging.getLogger(__name__)


class SEDBrain(MeanTeacherBrain):
    """Put your changes here, or into `compute_forward` and the stage hooks."""

    def compute_objectives(self, predictions: Any, batch: Any, stage: sb.Stage) -> torch.Tensor:
        return super().compute_objectives(predictions, batch, stage)


def prepare_corpus(plan: Plan) -> Corpus:
    corpus_file, data_folder = locate_corpus(plan.corpus, plan.dataset, plan.data_folder, plan.sounds_folder)
    return load_corpus(corpus_file, data_folder, plan.frame_seconds, plan.allow_incomplete_test or plan.skip_test)


def dataio_prep(corpus: Corpus, hparams: dict[str, Any]) -> dict[str, Any]:
    """The training set is a DynamicItemDataset. Items that you add to it reach every batch."""
    return {
        "train": WindowDataset(corpus, hparams["model"]),
        "valid": HeldOut(corpus, "valid", hparams["frame_seconds"]),
        "test": HeldOut(corpus, "test", hparams["frame_seconds"]),
    }


if __name__ == "__main__":
    hparams_file, run_opts, overrides = sb.parse_arguments(sys.argv[1:])
    sb.utils.distributed.ddp_init_group(run_opts)

    # The model needs the number of classes, so the corpus is read before anything is built.
    plan = read_plan(hparams_file, overrides)
    corpus = sb.utils.distributed.run_on_main(prepare_corpus, [plan])
    overrides += f"\nclass_count: {len(corpus.classes)}"
    torch.manual_seed(plan.seed)
    with open(hparams_file, encoding="utf-8") as file:
        hparams = load_hyperpyyaml(file, overrides)
    sb.create_experiment_directory(hparams["output_folder"], hparams_file, overrides)

    datasets = dataio_prep(corpus, hparams)
    brain = SEDBrain(hparams["modules"], hparams["opt_class"], hparams, run_opts, hparams["checkpointer"])
    brain.fit(hparams["epoch_counter"], datasets["train"], datasets["valid"])
    decoder = brain.save_model(Path(hparams["output_folder"], "model"), datasets["valid"], hparams["decoder"])
    if corpus.test and not hparams["skip_test"]:
        for source, metrics in brain.evaluate(datasets["test"], decoder=decoder).items():
            logger.info("%s: PSDS1 %s, mpAUC %s", source, metrics.get("psds1"), metrics.get("mpauc"))
