"""The examples in the docs, run as they stand."""

import re
import shlex
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from helpers import ROOT, TINY, cli, write

from mtda_sb.config.recipe import find_file

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("recipes/*/README.md")])


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def run_commands(page, *overrides):
    """Each line's exit status. Training gets the tiny overlay, and the overrides."""
    for line in "".join(blocks(page, "sh")).splitlines():
        _, command, *words = shlex.split(line)
        yield cli(command, *([words[0], TINY, *words[1:], *overrides] if command == "train" else words))


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


def test_adding_a_module(elsewhere, capsys):
    write(elsewhere / "gated.py", blocks("extending.md", "python")[0])
    assert list(run_commands("extending.md")) == [0, 0]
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


def test_from_audacity_labels_to_a_detector(elsewhere, corpus):
    shutil.copytree(corpus.parent / "train/strong", elsewhere / "garden/audio")
    for name, rows in pd.read_csv(corpus.parent / "train/strong.tsv", sep="\t").groupby("filename"):
        text = "".join(f"{row.onset}\t{row.offset}\t{row.event_label}\r\n" for row in rows.dropna().itertuples())
        write(elsewhere / "garden/labels" / name.replace(".wav", ".txt"), text)
    write(elsewhere / "garden/corpus.yaml", blocks("own-data.md", "yaml")[0])
    assert list(run_commands("own-data.md", "--encoder_checkpoint", "null")) == [0, 0, 0]
    assert len(list(elsewhere.glob("found/*.txt"))) == 30


def test_the_docs_name_every_system_and_study_and_no_other():
    named = set(re.findall(r"[|,(] ?`(\w+)`", (ROOT / "docs/papers.md").read_text()))
    assert all(find_file(name) for name in named - {"psds1"})
    ours = set(re.findall(r"mtda-sb study (\w+)", (ROOT / "docs/results.md").read_text()))
    assert {file.stem for file in ROOT.glob("hparams/*/*.yaml")} <= named | ours


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]
