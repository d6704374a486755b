import os
import shutil
import sys
import threading
import zlib
from http.server import BaseHTTPRequestHandler, HTTPServer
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


@pytest.fixture(autouse=True)
def no_earlier_exports(own_cache):
    """They would decide which runtime a later test's commands use."""
    shutil.rmtree(Path(os.environ["MTDA_SB_CACHE"], "onnx"), ignore_errors=True)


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


class Host(BaseHTTPRequestHandler):
    """Serves `files`, after working through `faults`. Like Zenodo, it refuses the User-Agent of HTTP libraries."""

    def do_GET(self):
        own, content = self.server, self.server.files.get(self.path[1:])
        own.ranges.append(start := self.headers["Range"] and int(self.headers["Range"][6:-1]))
        fault = own.faults.pop(0) if own.faults else None
        if not self.headers["User-Agent"].startswith("mtda-sb/"):
            return self.send_error(403)
        if content is None or isinstance(fault, int):
            return self.send_error(fault or 404)
        version = f'"{zlib.crc32(content)}"'
        start = 0 if fault == "no ranges" or self.headers["If-Range"] != version else start
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(content) - start))
        self.send_header("ETag", version)
        self.end_headers()
        self.wfile.write(content[start:][: 2**17 if fault == "cut" else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("mtda_sb.utils.transfer.PAUSE_SECONDS", 0.001)
    with HTTPServer(("127.0.0.1", 0), Host) as own:
        own.files, own.faults, own.ranges, own.url = {}, [], [], f"http://127.0.0.1:{own.server_port}"
        threading.Thread(target=own.serve_forever, args=[0.01], daemon=True).start()
        yield own
        own.shutdown()
