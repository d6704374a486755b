"""Label files from other tools: each gives its right result, or stops and prints the line that settles it."""

import json
import re
import unicodedata
from typing import NamedTuple

import pandas as pd
import pytest
import yaml
from helpers import HEADER, cli, write, write_audio
from praatio import textgrid

from mtda_sb.data.corpus import read_corpus

TOP_LEVEL = ("unsure", "classes", "rename")


class Case(NamedTuple):
    """`asks` are words of the message without a setting. The printed line is then added, or else `setting`."""

    seconds: dict | None = {"dog": 2.0, "cat": 2.0}
    events: int = 4
    recordings: int = 2
    length: float = 12.0
    asks: str | None = None
    setting: str | None = None
    unsure: float = 0.0


USUAL = [
    "from_to_columns",
    "suffix_birdnet",
    "suffix_audacity",
    "suffix_annotations",
    "suffix_label",
    "elan_export",
    "foreign_paths",
    "space_separated",
    "das_annotations",
    "duration_column",
    "kaleidoscope",
    "audition_markers",
    "sample_numbers",
    "textgrid",
    "label_studio",
    "notes_with_line_break",
    "xlsx",
    "rejected_rows",
    "nfd_file_names",
]
USER_CASES = {
    **dict.fromkeys(USUAL, Case()),
    **dict.fromkeys(["raven_confidence", "confirmed_hits"], Case(asks="Confidence.*soft labels.*hits")),
    **dict.fromkeys(["birdnet_nocall", "headerless_with_file"], Case(recordings=3, length=18)),
    **dict.fromkeys(["textgrid_utf16", "excel_unicode_text"], Case({"dog": 2.0, "Möwe": 2.0})),
    **dict.fromkeys(["raven_guessed_class", "no_class_column"], Case({"call": 4.0}, asks="hold the class")),
    "unsure_labels": Case({"dog": 3.0, "cat": 2.5}, 6, 3, 18, r"'\?', 'UNK', 'Unknown', 'dog\?'", unsure=2.0),
    "silence_label": Case(asks="'SIL'"),
    "merge_classes": Case({"dog": 4.0}, setting="rename: {dog_*: dog}"),
    "duration_as_offset": Case({"dog": 4.0, "cat": 6.0}),
    "milliseconds": Case({"dog": 4.0}, 2, asks="line 2.*milliseconds(?s:.*)line 3.*milliseconds"),
    "offset_typo": Case(None, asks=r"line 3: the offset 115 s .*\(60 s\)"),
    "thousands_separator": Case({"dog": 8.0, "cat": 8.0}, length=1050, asks="line 3: 1,002"),
    "present_column": Case({"dog": 0, "cat": 0}, 4, 4, 24),
    "second_label_column": Case({"dog": 3.5, "cat": 3.0}, 6, asks="species_2"),
    "unknown_file_column": Case({"dog": 3.0, "cat": 2.5}, 6, 3, 18),
    "nfd_class_names": Case({"Möwe": 4.0}),
    "raven_quiet_files": Case(recordings=3, length=18, asks="b.flac.*quiet"),
    "few_shot": Case(unsure=0.5),
    "multi_hot": Case({"dog": 6.0, "cat": 6.0}),
    "clock_times": Case(length=140),
    "point_labels": Case({"click": 0.4}, asks="'click' is marked only by points"),
}


def with_lines(document, lines):
    for line in lines:
        ((key, value),) = yaml.safe_load(line).items()
        (document if key in TOP_LEVEL else document["train"]["mine"])[key] = value
    return yaml.safe_dump(document)


def assert_right_result(folder, case, tmp_path, capsys):
    document, lines = yaml.safe_load((folder / "corpus.yaml").read_text()), [case.setting] if case.setting else []
    if case.asks:
        assert cli("check", folder / "corpus.yaml") == 1
        message = capsys.readouterr().err
        assert re.search(case.asks, message), message
        lines = lines or re.findall(r"^    (\S.*)", message, re.MULTILINE)
    if case.seconds is None:
        return
    settled = write(tmp_path / "settled.yaml", with_lines(document, lines))
    assert cli("check", settled, "--data_folder", folder, "--json") == 0, capsys.readouterr().err
    summary = json.loads(capsys.readouterr().out)
    sources = pd.DataFrame([*summary["train"].values(), *summary["valid"].values()])
    totals = [sources.recordings.sum(), 3600 * sources.hours.sum(), sources.events.sum(), sources.unsure_seconds.sum()]
    assert totals == pytest.approx([case.recordings, case.length, case.events, case.unsure])
    corpus, seconds = read_corpus(settled, folder), dict.fromkeys(summary["classes"], 0)
    for recording in (recording for source in corpus.train + corpus.valid for recording in source.recordings):
        for event in recording.events:
            seconds[event.label] += event.offset - event.onset
    assert seconds == pytest.approx(case.seconds) and set(sources.kind) == {
        "strong" if any(seconds.values()) else "weak"
    }


@pytest.mark.parametrize("name", USER_CASES)
def test_users_labels(real_data, tmp_path, capsys, name):
    assert_right_result(real_data / "user_cases" / name, USER_CASES[name], tmp_path, capsys)


def test_every_label_case_is_listed(real_data):
    names = {folder.name for folder in (real_data / "user_cases").iterdir() if folder.is_dir()}
    assert all(re.match("mp3|mp4|m4a|wav|flac|ogg|float|stereo|ultrasound", name) for name in names - USER_CASES.keys())


ROWS = [("a", 0.5, 1.5, "dog"), ("a", 3.0, 4.5, "cat"), ("b", 1.0, 2.0, "dog"), ("b", 4.0, 4.5, "cat")]


def one_table(header, row, more="", name="labels.csv"):
    return {name: header + "\n" + "".join(row(*each) + "\n" for each in ROWS) + more}


def each_its_own(name, header, row):
    return {
        f"labels/{name.format(file)}": header + "".join(row(*each[1:]) + "\n" for each in ROWS if each[0] == file)
        for file in "ab"
    }


def workbook(path):
    with pd.ExcelWriter(path) as file:
        pd.DataFrame([["Recorded in June"]]).to_excel(file, sheet_name="Read me")
        pd.DataFrame(ROWS, columns=["File", "Start", "End", "Species"]).to_excel(file, index=False, startrow=2)


def grid(file, tiers):
    def save(path):
        document = textgrid.Textgrid()
        for tier in tiers:
            document.addTier(textgrid.IntervalTier(tier, [each[1:] for each in ROWS if each[0] == file], 0, 6))
        document.save(str(path), "long_textgrid", includeBlankSpaces=True)

    return save


def label_studio():
    def task(file):
        regions = [{"start": on, "end": off, "labels": [label]} for name, on, off, label in ROWS if name == file]
        results = [{"type": "labels", "value": region} for region in regions]
        skipped = {"was_cancelled": True, "result": []}
        return {"data": {"audio": f"/data/upload/3/9f00aa12-{file}.wav"}, "annotations": [skipped, {"result": results}]}

    return {"labels.json": json.dumps([task("a"), task("b"), {"data": {"audio": "c.wav"}, "annotations": []}])}


def plain(file, on, off, label):
    return f"{file}.wav,{on},{off},{label}"


PLAIN = "filename,onset,offset,event_label"
RAVEN = "Selection\tBegin Time (s)\tEnd Time (s)\t"
OWN_CASES = {
    "a length": (one_table("file,start,length,class", lambda f, a, b, c: f"{f},{a},{b - a},{c}"), Case()),
    "a clock": (one_table("file,from,to,label", lambda f, a, b, c: f"{f},0:0{a},00:00:0{b},{c}"), Case()),
    "a unit in the title": (
        one_table("file,onset_ms,offset_ms,label", lambda f, a, b, c: plain(f, a * 1e3, b * 1e3, c)),
        Case(),
    ),
    "samples": (
        one_table("file,start_sample,end_sample,label", lambda f, a, b, c: plain(f, a * 16e3, b * 16e3, c)),
        Case(),
    ),
    "milliseconds": (one_table(PLAIN, lambda f, a, b, c: plain(f, a * 1e3, b * 1e3, c)), Case(asks="milliseconds")),
    "thousands": (
        one_table(HEADER.strip(), lambda f, a, b, c: f"{f}\t{a * 1000:,.0f}\t{b * 1000:,.0f}\t{c}"),
        Case(None, asks="1,500 may be 1500 or 1.500"),
    ),
    "kaleidoscope": (
        one_table("FOLDER,IN FILE,OFFSET,DURATION,AUTO ID,MANUAL ID", lambda f, a, b, c: f",{f}.wav,{a},{b - a},x,{c}"),
        Case(),
    ),
    "an unknown file column": (one_table("clip,start,end,label", lambda f, a, b, c: f"{f},{a},{b},{c}"), Case()),
    "unknown titles": (one_table("Datei,Von,Bis,Art", plain), Case(asks="not known")),
    "another computer": (one_table(PLAIN, lambda f, a, b, c: plain(f"E:\\card\\{f}", a, b, c)), Case()),
    "no header": (one_table("c.wav", plain), Case(recordings=3, length=18)),
    "a line break": (one_table(PLAIN + ",notes", lambda *row: plain(*row) + ',"far,\naway"'), Case()),
    "hits": (one_table(PLAIN + ",confidence", lambda *row: plain(*row) + ",0.3"), Case(asks="hits")),
    "verdicts": (
        one_table(PLAIN + ",correct", lambda *row: plain(*row) + ",Y", "a,5,6,dog,N\nb,5,6,cat,?"),
        Case(unsure=1),
    ),
    "perhaps verdicts": (
        one_table(PLAIN + ",valid", lambda *row: plain(*row) + ",1", "a,5,6,dog,0"),
        Case(asks="valid"),
    ),
    "a second class": (
        one_table("file,onset,offset,label,label 2", plain, "a,5,6,dog,cat"),
        Case({"dog": 3, "cat": 3}, 6, asks="label 2"),
    ),
    "doubt": (one_table(PLAIN, plain, "a,5,6,cat?"), Case(asks="doubt", unsure=1)),
    "gaps": (one_table(PLAIN, plain, "a,5,6,silence"), Case(asks="gaps")),
    "two unicode forms": (
        one_table(PLAIN, lambda f, a, b, c: plain(f, a, b, unicodedata.normalize("NFC" if f == "a" else "NFD", "Öl"))),
        Case({"Öl": 4}),
    ),
    "wildcards": (one_table(PLAIN, lambda *row: plain(*row) + "_song"), Case(setting="rename: {'*_song': '*'}")),
    "few-shot": (
        one_table(
            "Audiofilename,Starttime,Endtime,dog,cat",
            lambda f, a, b, c: plain(f, a, b, "POS,NEG" if c == "dog" else "NEG,POS"),
            "a.wav,5,6,UNK,NEG",
        ),
        Case(unsure=1),
    ),
    "tags by column": ({"labels.csv": "file,dog,cat\na,1,0\nb,1,1\nc,0,1"}, Case({"dog": 0, "cat": 0}, 4, 3, 18)),
    "a sequence": (
        one_table(
            RAVEN + "Begin File\tFile Offset (s)\tSpecies", lambda f, a, b, c: f"{a}{f}\t{a}\t{b}\t{f}.wav\t{a}\t{c}"
        ),
        Case(recordings=3, length=18, asks="c.wav.*quiet"),
    ),
    "a measurement": (
        each_its_own("{}.Table.1.selections.txt", RAVEN + "Time 25% (s)\n", lambda a, b, c: f"{a}\t{a}\t{b}\t{a}"),
        Case({"call": 4}, asks="hold the class"),
    ),
    "suffixes and spaces": (each_its_own("{} (checked).labels.txt", "", lambda a, b, c: f"{a}  {b} {c}"), Case()),
    "elan": (each_its_own("{}.txt", "", lambda a, b, c: f"tier\tme\t{a}\t{b}\t{b - a}\t{c}"), Case()),
    "points": (
        each_its_own("{}.txt", "", lambda a, b, c: f"{a}\t{a}\t{c}"),
        Case({"dog": 0.2, "cat": 0.2}, asks="points"),
    ),
    "a workbook": ({"labels.xlsx": workbook}, Case()),
    "one tier": ({f"labels/{file}.TextGrid": grid(file, ["calls"]) for file in "ab"}, Case()),
    "two tiers": (
        {f"labels/{file}.TextGrid": grid(file, ["calls", "bouts"]) for file in "ab"},
        Case(asks="calls, bouts"),
    ),
    "label studio": (label_studio(), Case()),
}


def lay_out(folder, files, settings=""):
    for name in "abc":
        write_audio(folder / f"audio/{name}.wav", seconds=6)
    for name, content in files.items():
        path = write(folder / name, content if isinstance(content, str) else "")
        if callable(content):
            content(path)
    labels = next(iter(files)).partition("/")[0]
    return write(folder / "corpus.yaml", f"train:\n  mine: {{audio: audio, labels: {labels}, {settings}}}")


@pytest.mark.parametrize("name", OWN_CASES)
def test_each_kind_of_label_file(tmp_path, capsys, name):
    files, case = OWN_CASES[name]
    assert_right_result(lay_out(tmp_path, files).parent, case, tmp_path, capsys)


def test_one_check_lists_every_question_once(tmp_path, capsys):
    files = each_its_own("{}.csv", "start,end,label,label_2,confidence\n", lambda a, b, c: f"{a},{b},{c},UNK,0.4")
    files["labels/c.csv"] = "start,end,label\n500,1500,dog?\n1000,2000,dog"
    assert cli("check", lay_out(tmp_path, files)) == 1
    assert sorted(re.findall(r"^    (\S.*)", capsys.readouterr().err, re.MULTILINE)) == [
        "columns: {ignore: [confidence]}",
        "columns: {label: [label, label_2]}",
        "time_unit: milliseconds",
        "unsure: ['dog?']",
    ]


def test_a_label_file_that_fits_two_recordings_or_none_is_not_guessed(tmp_path):
    file = lay_out(tmp_path, {"labels/a_left_labels.txt": "0\t1\tdog", "labels/b_2.txt": "0\t1\tdog"})
    write_audio(tmp_path / "audio/a_left.wav")
    corpus = read_corpus(file)
    assert "could label a.wav or a_left.wav" in corpus.findings.problems[0] and corpus.train[0].missing == ["b_2"]


def test_coverage_counts_what_was_left_out(tmp_path, capsys):
    assert cli("check", lay_out(tmp_path, one_table(PLAIN, plain)), "--json") == 0
    source = json.loads(capsys.readouterr().out)["train"]["mine"]
    assert (source["left_out"], source["coverage"]) == (1, pytest.approx(2 / 3))


def test_all_tags_of_nips4b_reduce_to_its_classes(real_data, tmp_path):
    names = [
        "Sylmel",
        "sardinian_warbler",
        "Sylcan",
        "subalpine_warbler",
        "Carcar",
        "goldfinch",
        "Sylund",
        "dartford_warbler",
        "Carcan",
        "linnet",
        "Parmaj",
        "great_tit",
        "Parcae",
        "blue_tit",
        "Lusmeg",
        "nightingale",
        "Galthe",
        "thekla_lark",
        "Parate",
        "coal_tit",
    ]
    rename = {f"{code}_*": name for code, name in zip(names[::2], names[1::2], strict=True)}
    document = yaml.safe_load((real_data / "nips4b/corpus_all_tags.yaml").read_text())
    document |= {"rename": rename, "classes": names[1::2], "unsure": ["Unknown"]}
    reduced = read_corpus(write(tmp_path / "corpus.yaml", yaml.safe_dump(document)), real_data / "nips4b")
    expected = read_corpus(real_data / "nips4b/corpus.yaml")
    assert reduced.classes == expected.classes and not reduced.findings.problems
    for ours, theirs in zip(reduced.sources, expected.sources, strict=True):
        assert [sorted(each.events) for each in ours.recordings] == [sorted(each.events) for each in theirs.recordings]
    assert sum(len(each.known.unsure) for source in reduced.sources for each in source.recordings) == 123
