"""`detect` never destroys rows, labels or pictures."""

import pandas as pd
import pytest
from helpers import TRUTH, cli, scene, write, write_audio

from mtda_sb.inference.pipeline import Pipeline


def names_in(table):
    return set(pd.read_csv(table, sep="\t").filename)


@pytest.fixture
def detect(run, tmp_path):
    for day in ("monday", "tuesday", "wednesday"):
        write_audio(tmp_path / day / f"{day}.wav", scene(TRUTH[:1], 2))
    return lambda day, *words: cli("detect", run / "model", tmp_path / day, "--output", tmp_path / "all.tsv", *words)


@pytest.mark.parametrize("failure", ["unreadable", "partly unreadable", "interrupted"])
def test_a_command_that_fails_loses_no_rows(detect, tmp_path, monkeypatch, failure):
    def interrupt(*_):
        raise KeyboardInterrupt

    assert detect("monday") == 0
    broken = write(tmp_path / ("broken/x.wav" if failure == "unreadable" else "tuesday/x.wav"), "words")
    with monkeypatch.context() as patch:
        if failure == "interrupted":
            patch.setattr(Pipeline, "score_windows", interrupt)
        assert detect(broken.parent.name) != 0
    assert names_in(tmp_path / "all.tsv") == {"monday.wav"}
    broken.unlink()
    assert detect("tuesday", "--skip_finished") == 0
    assert names_in(tmp_path / "all.tsv") == {"monday.wav", "tuesday.wav"}


@pytest.mark.parametrize("meanwhile", ["another command", "an edit"])
def test_what_happens_to_the_table_during_a_command_is_not_lost(detect, tmp_path, monkeypatch, capsys, meanwhile):
    assert detect("monday") == 0
    pieces, statuses = Pipeline.pieces, []

    def pieces_after_something_else(pipeline, recordings):
        monkeypatch.undo()
        if meanwhile == "an edit":
            write(tmp_path / "all.tsv", "mine")
        else:
            statuses.append(detect("wednesday", "--skip_finished"))
        return pieces(pipeline, recordings)

    monkeypatch.setattr(Pipeline, "pieces", pieces_after_something_else)
    status = detect("tuesday", "--skip_finished")
    if meanwhile == "an edit":
        assert status == 1 and (tmp_path / "all.tsv").read_text() == "mine"
    else:
        assert (status, statuses) == (0, [1]) and "Another command is writing" in capsys.readouterr().err


@pytest.mark.parametrize("damage", ["emptied", "garbled", "a file"])
def test_a_bad_cache_neither_stops_detect_nor_costs_rows(detect, tmp_path, monkeypatch, damage):
    monkeypatch.setenv(
        "MTDA_SB_CACHE", str(write(tmp_path / "cache", "") if damage == "a file" else tmp_path / "cache")
    )
    assert detect("monday") == 0
    for journal in tmp_path.glob("cache/detect/*"):
        if not journal.suffix:
            write(journal, "" if damage == "emptied" else "[1, 2\n")
    assert detect("tuesday", "--skip_finished") == 1 and names_in(tmp_path / "all.tsv") == {"monday.wav"}


def test_only_its_own_pictures_and_scores_are_replaced(run, detector, recording, tmp_path):
    words = ["detect", run / "model", recording]
    assert [cli(*words, "--plot", tmp_path / "own", "--scores", tmp_path / "own") for _ in range(2)] == [0, 0]
    edited = (tmp_path / "own/a.png").read_bytes()[:-100]
    header = "\t".join(["onset", "offset", *detector.classes])
    theirs = [
        ("a.png", edited),
        ("a.tsv", b"onset\toffset\tevent_label\n0\t1.5\t7\n"),
        ("a.tsv", f"{header}\n0\t0.064\t0\t1\t0\t0\n0.064\t0.128\t1\t1\t0\t0\n".encode()),
    ]
    for name, content in theirs:
        (tmp_path / name).write_bytes(content)
        option = ["--plot" if name == "a.png" else "--scores", tmp_path]
        assert cli(*words, *option) == 1 and (tmp_path / name).read_bytes() == content
    assert cli(*words, *option, "--overwrite") == 0 and (tmp_path / name).read_bytes() != content


def test_an_output_holds_what_its_name_says(run, detector, recording, tmp_path, capsys):
    recording = recording.rename(recording.with_name("=1+1.wav"))
    assert cli("detect", run / "model", recording, "--output", tmp_path / "found.xlsx") == 0
    table = pd.read_excel(tmp_path / "found.xlsx")  # a formula would read as empty
    assert set(table.pop("filename")) == {"=1+1.wav"}
    pd.testing.assert_frame_equal(table, detector.detect_file(recording), atol=1e-4)
    for name, words in (("found.parquet", []), ("other.xlsx", ["--format", "csv"])):
        assert cli("detect", run / "model", recording, "--output", tmp_path / name, *words) == 1
        assert not (tmp_path / name).exists() and "xlsx" in capsys.readouterr().err
