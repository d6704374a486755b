import os
import sys
from pathlib import Path

import pytest
import torch
from helpers import TINY, TRUTH, make_corpus, scene, train, write_audio
from speechbrain.utils.importutils import LazyModule

os.environ["OMP_NUM_THREADS"] = "1"  # the tests run side by side, and their models are tiny
torch.set_num_threads(1)

# Hypothesis looks into every module, which makes SpeechBrain's lazy ones import packages that are not installed.
for name in [name for name, module in sys.modules.items() if isinstance(module, LazyModule)]:
    del sys.modules[name]


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["MTDA_SB_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("MTDA_SB_TEST_DATA"):
        pytest.skip("MTDA_SB_TEST_DATA does not name a folder of real labels, scores and audio")
    return Path(os.environ["MTDA_SB_TEST_DATA"])


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """The corpus file of two domains with all four kinds of label."""
    return make_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def run(tmp_path_factory, corpus):
    """A run that has learnt the corpus. Tests only read it."""
    folder = tmp_path_factory.mktemp("trained") / "run"
    train(corpus, folder, "--steps_per_epoch", 100, "--number_of_epochs", 2, "--report", "--decoder", "auto")
    return folder


@pytest.fixture(scope="session")
def detector(run):
    from mtda_sb import SoundEventDetector

    return SoundEventDetector.from_hparams(run / "model", run_opts={"device": "cpu"})


@pytest.fixture
def recording(tmp_path):
    return write_audio(tmp_path / "audio/a.wav", scene(TRUTH, 8))


@pytest.fixture
def command(corpus, tmp_path):
    """The words after `train` for a short run into tmp_path/run."""
    return ["small", TINY, "--corpus", corpus, "--output_folder", tmp_path / "run"]
