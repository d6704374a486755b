"""The examples in the docs, run as they stand."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import zlib
from functools import partial
from itertools import takewhile
from pathlib import Path

import pandas as pd
import pytest
from helpers import PITCHES, ROOT, TINY, TRUTH, cli, results_of, scene, tone, write, write_audio, write_random_whisper

from mtda_sb.config.recipe import find_file
from mtda_sb.decoding.decoder import Decoder
from mtda_sb.inference.model_folder import StoredModel
from mtda_sb.inference.ready_made import audioset_classes
from mtda_sb.nnet.frame_wise import FrameWiseSED
from mtda_sb.nnet.mobilenet import MobileNet

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("recipes/*/README.md")])


def short_name(page):
    return str(page.relative_to(ROOT))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def commands(page):
    return "".join(blocks(page, "sh")).splitlines()


def is_listed_as_not_run(line):
    section = (ROOT / "README.md").read_text().partition("## What has not been run")[2].partition("\n## ")[0]
    return any(line.startswith(start) or f" && {start}" in line for start in re.findall(r"`([^`]+)`", section))


def run_command(line):
    """Training gets the tiny overlay, random encoders, and no download."""
    if not line.startswith(("mtda-sb", "python train.py")):
        return subprocess.run(line, shell=True).returncode
    command, *words = shlex.split(line.replace("python train.py", "mtda-sb train"), comments=True)[1:]
    if command == "synthesize":
        words += ["--train", 6, "--valid", 3, "--test", 3, "--seconds", 3]
    if command == "train":
        recipes = [
            word.replace("hparams/", f"{ROOT}/hparams/") for word in takewhile(lambda word: word[0] != "-", words)
        ]
        words = [*recipes, TINY, *words[len(recipes) :]]
        if "quick" in recipes[0]:
            words += ["--encoder_checkpoint", "null"]
        elif recipes[0] == "student":
            words += ["--encoder.source", write_random_whisper(Path("whisper")), "--encoder_cache", "null"]
        else:
            words += ["--beats_checkpoint", "null"]
        if "--corpus" not in words and "demo" not in recipes[0]:
            words += ["--corpus", "my/corpus.yaml"]
        if "--output_folder" not in words:
            words += ["--output_folder", f"results/{zlib.crc32(line.encode())}"]
    return cli(command, *words)


def run_commands(lines):
    assert [(line, status) for line in lines if not is_listed_as_not_run(line) and (status := run_command(line))] == []


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


def test_adding_a_module(elsewhere, capsys):
    write(elsewhere / "gated.py", blocks("extending.md", "python")[0])
    run_commands(commands("extending.md"))
    assert "!name:gated.GatedAdapter {hidden: 16}" in (elsewhere / "results/gated/model/hyperparams.yaml").read_text()
    assert cli("detect", "results/gated/model", "data/demo/test/home") == 1
    assert "--trust" in capsys.readouterr().err


def test_the_brain_in_a_script_of_ones_own(elsewhere, corpus):
    shutil.copytree(corpus.parent, elsewhere / "data/demo")
    write(elsewhere / "mine.yaml", blocks("extending.md", "yaml")[0])
    script = write(elsewhere / "mine.py", blocks("extending.md", "python")[1])
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) > 0.3 and list(elsewhere.glob("results/mine/CKPT*"))
    assert cli("detect", "results/mine/model", "data/demo/test/home") == 0
    assert "frame_seconds: 0.064" in (elsewhere / "results/mine/model/hyperparams.yaml").read_text()  # a default


def test_from_audacity_labels_to_counts(elsewhere, corpus):
    shutil.copytree(corpus.parent / "train/strong", elsewhere / "garden/audio")
    for name, rows in pd.read_csv(corpus.parent / "train/strong.tsv", sep="\t").groupby("filename"):
        text = "".join(f"{row.onset}\t{row.offset}\t{row.event_label}\r\n" for row in rows.dropna().itertuples())
        write(elsewhere / "garden/labels" / name.replace(".wav", ".txt"), text)
    write(elsewhere / "garden/corpus.yaml", blocks("own-data.md", "yaml")[0])
    for number in range(3):
        write_audio(elsewhere / f"garden/season/2024050{number + 1}_053000.WAV", scene(TRUTH[number:], 8 + number))
        for name, hertz in PITCHES.items():
            write_audio(elsewhere / f"sounds/{len(name)}/{number}.wav", tone(hertz, 0.5 + number / 4) / 2)
        write_audio(elsewhere / f"ambience/{number}.wav", seconds=4)
    lines = commands("own-data.md")
    reviewed = 1 + next(number for number, line in enumerate(lines) if line.startswith("mtda-sb review"))
    run_commands([line + " --steps_per_epoch 40" * line.startswith("mtda-sb train") for line in lines[:reviewed]])
    assert len(list(elsewhere.glob("found/*.txt"))) == 30
    hits = json.loads(re.findall(r'json">(.*?)</script>', (elsewhere / "garden/review/review-1.html").read_text())[0])[
        "hits"
    ]
    rows = "".join(f"{hit['file']},{hit['onset']},{hit['offset']},{hit['label']},yes\n" for hit in hits)
    write(elsewhere / "garden/review/verdicts.csv", "filename,onset,offset,event_label,verdict\n" + rows)
    write(elsewhere / "garden/corpus.yaml", blocks("own-data.md", "yaml")[1])
    run_commands(lines[reviewed:])
    assert results_of(elsewhere / "results/garden2")["data"]["train"]["reviewed"]["events"] == len(hits)
    assert (elsewhere / "activity.png").exists() and (elsewhere / "scenes/corpus.yaml").exists()


@pytest.mark.parametrize("page", [page for page in PAGES if page.stem not in ("own-data", "extending")], ids=short_name)
def test_every_command_runs_or_is_listed_as_not_run(page, elsewhere, corpus, run, monkeypatch):
    lines = [line for line in commands(page) if not line.startswith("python3 -m venv")]  # .ci/run does that
    shutil.copytree(corpus.parent, elsewhere / "my")
    for name in ("demo", "quick_whisper", "a", "b", "c", "seed1", "seed2", "seed3"):
        shutil.copytree(run, elsewhere / "results" / name, ignore=shutil.ignore_patterns("report.html"))
    write_audio(elsewhere / "recordings/20240501_053000.wav", scene(TRUTH, 8))
    write_audio(elsewhere / "recordings/20240502_053000.wav", scene(TRUTH[:1], 3))
    if page.stem == "scoring":
        shutil.copy(elsewhere / "my/test/home.tsv", elsewhere / "my/test.tsv")
        shutil.rmtree(elsewhere / "my/test/park")
        assert cli("detect", run, "my/test/home", "--scores", "scores", "--output", "other_tool.csv") == 0
        write(
            elsewhere / "my/durations.tsv",
            "filename\tduration\n" + "".join(f"{f.stem}\t3\n" for f in elsewhere.glob("scores/*")),
        )
    if any("audioset " in line for line in lines):
        weights = FrameWiseSED(partial(MobileNet, 0.4, True), 447).eval()
        decoder = Decoder(audioset_classes(), 0.04, [{"kind": "none"}] * 447, [0.9] * 447)
        monkeypatch.setattr("mtda_sb.cli.models.ready_made_file", Path)
        monkeypatch.setattr("mtda_sb.inference.detector.load_ready_made", lambda _: StoredModel(None, weights, decoder))
    run_commands(lines)


def test_the_docs_name_every_system_and_study_and_no_other():
    named = set(re.findall(r"[|,(] ?`(\w+)`", (ROOT / "docs/papers.md").read_text()))
    assert all(find_file(name) for name in named - {"psds1"})
    ours = set(re.findall(r"mtda-sb study (\w+)", (ROOT / "docs/results.md").read_text()))
    assert {file.stem for file in ROOT.glob("hparams/*/*.yaml")} <= named | ours


@pytest.mark.parametrize("page", PAGES, ids=short_name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]
