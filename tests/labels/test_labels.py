"""Label files as people save them."""

import json

import numpy as np
import pytest
from helpers import HEADER, write
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mtda_sb.data.targets import frame_targets
from mtda_sb.labels import tables
from mtda_sb.labels.dialects import ReadingSettings
from mtda_sb.labels.matching import Extent, fit
from mtda_sb.labels.names import NameIndex
from mtda_sb.labels.reading import read_labels
from mtda_sb.labels.records import Event, merge_events
from mtda_sb.labels.vocabulary import Vocabulary
from mtda_sb.utils.errors import UserError

quick = settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
CLEAN = HEADER + "a.wav\t0.5\t1.25\tDog\na.wav\t2\t3.5\tCat\nb.wav\t\t\t\n"
EXPECTED = {"a.wav": [Event(0.5, 1.25, "Dog"), Event(2, 3.5, "Cat")], "b.wav": []}
RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)"


@pytest.fixture
def read(tmp_path):
    return lambda text, name="labels.tsv", **options: read_labels(
        write(tmp_path / name, text), ReadingSettings(**options)
    )


def events(labels):
    assert not labels.problems
    return {name: annotation.events for name, annotation in labels.recordings.items()}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\t", ","),
        CLEAN.replace("\t", ", "),
        CLEAN.replace("\t", ";").replace(".5", ",5").replace(".25", ",25"),
        CLEAN.replace("\n", "\n\n\t\t\t\n"),
        CLEAN.replace("\t\t\t", ""),
        "My labels, 2024\nfile\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace("\t", ";"),
        CLEAN.replace(HEADER, "File Name\tOnset (s)\tOFFSET\tEvent Label\n"),
        ",event_label,offset,filename,onset\n0,Dog,1.25,a.wav,0.5\n1,Cat,3.5,a.wav,2\n2,,,b.wav,\n",
        '"filename","onset","offset","event_label",,\n"a.wav","0.5","1.25","Dog",,\na.wav,2,3.5,Cat\nb.wav\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    assert events(read(text, "labels.csv")) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "a.wav\t0\t1\tDog\na.wav\t3\t2\tDog\n", "line 3: onset 3 and offset 2 are impossible"),
        (HEADER + "a.wav\t-1\t2\tDog\n", "line 2"),
        (HEADER + "a.wav\t0:65\t2\tDog\n", "line 2: the onset '0:65' is not a number"),
        (HEADER + "a.wav\t1\tnan\tDog\n", "not a number"),
        (HEADER + "a.wav\t1\t2\t\n", "no label"),
        (HEADER + "\t1\t2\tDog\n", "filename is empty"),
        (HEADER + "a.wav\t0.5\t1,234\tDog\n", "decimal mark"),
        (HEADER.replace("\t", ",") + "a.wav,0,5,1,5,Dog\n", "6 cells under 4 columns"),
        (HEADER + 'a.wav\t0\t1\t"Dog\n', "quote"),
        ("filename\tduration\na.wav\t10.0\n", "filename, duration are not those of a label table"),
        ("filename\tonset_ms\toffset\tlabel\na.wav\t100\t200\tDog\n", "different units"),
        (HEADER + 'a.wav\t0\t1\t"Dog\na.wav\t1\t2\tCat"\n', "quote"),
        ("Anfang\tDauer\tArt\n0.5\t2\tDog\n", "columns: {onset: Anfang, offset: Dauer, label: Art}"),
        ("filename\tonset\toffset\tlabel\tconfidence\na.wav\t0\t1\tDog\t80\n", "between 0 and 1"),
        ("0\t1\tDog\n1\t2\tCat\t0.5\n", "line 2: too many cells"),
        ("n/a\t1\tDog\n1\t2\tCat\n", "line 1: the onset 'n/a'"),
        ("filename,place,duration,label\na,1.5,2,Dog\n", "place holds numbers"),
        ("filename,event_label,confidence\na,Dog,0\n", "confidence holds numbers"),
        (f"{RAVEN}\tAnalyst\tNotes\n1\tS\t1\t1\t2\t0\t9\tA\tDog\n", "Analyst, Notes"),
        ("file,start,end,dog,cat\na,0,1,POS,NEG\na,1,2,NEG,PSO\n", "line 3: the column cat holds 'PSO'"),
        ("some words\nmore words\n", "cannot be told apart"),
    ],
)
def test_a_fault_is_named(read, text, message):
    assert message in "\n".join(read(text).problems)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "utf-8-sig"])
def test_windows_encodings_are_read(tmp_path, encoding):
    (tmp_path / "labels.tsv").write_bytes(CLEAN.replace("Dog", "Öl €").replace("\n", "\r\n").encode(encoding))
    assert events(read_labels(tmp_path / "labels.tsv"))["a.wav"][0].label == "Öl €"


@pytest.mark.parametrize("times", ["1,012.5\t1,013.5", "1.012,5\t1.013,5", "1 012,5\t1 013,5", "16:52.5\t0:16:53.5"])
def test_large_times_as_spreadsheets_show_them(read, times):
    assert events(read(f"{HEADER}a\t{times}\tDog\n")) == {"a": [Event(1012.5, 1013.5, "Dog")]}


def test_all_faults_are_listed_in_one_pass(read):
    assert len(read(HEADER + "a\t2\t1\tDog\na\tx\t1\tDog\na\t0\t1\t\n").problems) == 3


@pytest.mark.parametrize("label", ["door opens/closes", "Male speech, man speaking", "1", "NA", "Öl", "007", "null"])
def test_labels_stay_text(read, label):
    assert events(read(f"{HEADER}a\t0\t1\t{label}\n"))["a"][0].label == label
    assert events(read(f"0\t1\t{label}\n", "a.txt"))["a"][0].label == label


@pytest.mark.parametrize("text", ["", "\n", RAVEN + "\n", RAVEN + "\tSpecies\n", RAVEN + "\tSpecies\tAnnotation\n"])
def test_a_file_without_rows_is_a_recording_without_events(read, text):
    assert events(read(text, "a.b.Table.1.selections.txt")) == {"a.b": []}


@pytest.mark.parametrize(
    ("times", "duration", "outcome"),
    [
        ("9\t10.115", 10, [Event(9, 10, "Dog")]),
        ("9\t12", 9.5, [Event(9, 9.5, "Dog")]),  # a classifier's window
        ("9\t10.115", 8, "line 2: the onset 9 s is past the end"),
        ("9.5\t12", 10, "line 2: the offset 12 s is past the end of the recording (10 s)"),
    ],
)
def test_only_rounding_is_clipped(read, times, duration, outcome):
    labels = read(f"{HEADER}a\t{times}\tDog\n")
    fitted = fit(labels.recordings["a"], Extent(duration), labels).events
    assert outcome in labels.problems[0] if labels.problems else fitted == outcome


def test_audacity_skips_frequency_lines_and_reports_points(read):
    labels = read("0.1\t0.4\tSP\n\\\t6441.0\t12296.5\n2.0\t2.0\tSP\n", "a.txt")
    Vocabulary().apply([labels])
    assert events(labels) == {"a": [Event(0.1, 0.4, "SP")]}
    assert "line 3: 'SP' is a point label" in labels.warnings[0]


def test_headerless_maestro_and_tut(read):
    soft = read("0\t1\tpeople talking\t0.75\n1\t2\tcar\t1\n", "cafe_00.txt")
    assert soft.kind == "soft"
    assert events(soft) == {"cafe_00": [Event(0, 1, "people talking", 0.75), Event(1, 2, "car")]}
    tut = read("audio/street/a.wav\tstreet\t1.5\t2.5\tcar\tmixture\ta\naudio/street/b.wav\tstreet\n", "meta.txt")
    assert events(tut) == {"audio/street/a.wav": [Event(1.5, 2.5, "car")], "audio/street/b.wav": []}


@pytest.mark.parametrize("column", ["Species", "Annotation", "Common Name", "My own column"])
def test_raven_reads_a_selection_once(read, column):
    rows = "".join(f"1\t{view} 1\t1\t1.5\t2.5\t0\t900\tEATO\n" for view in ("Waveform", "Spectrogram"))
    assert events(read(f"{RAVEN}\t{column}\n{rows}", "a.txt")) == {"a": [Event(1.5, 2.5, "EATO")]}


def test_raven_with_several_candidate_columns_takes_a_setting(read):
    text = f"{RAVEN}\tSpecies\tAnnotation\n1\tS\t1\t1\t2\t0\t9\tEATO\tsong\n"
    assert "Species, Annotation" in read(text).problems[0]
    assert events(read(text, columns={"label": ["annotation"]}))["labels"][0].label == "song"


def test_raven_across_files_uses_the_file_offset(read):
    rows = "1\tS\t1\t1\t2\t0\t9\ta.wav\t1\tx\n2\tS\t1\t63\t64.5\t0\t9\tb.wav\t3\tx\n"
    found = events(read(f"{RAVEN}\tBegin File\tFile Offset (s)\tSpecies\n{rows}"))
    assert found == {"a.wav": [Event(1, 2, "x")], "b.wav": [Event(3, 4.5, "x")]}
    assert "File Offset" in read(f"{RAVEN}\tBegin File\tNotes\tSpecies\n{rows}").problems[0]


def test_jams_from_scaper_leaves_out_the_background(read):
    data = [
        {"time": 0, "duration": 10, "value": {"label": "park", "role": "background"}, "confidence": 1},
        {"time": 1.5, "duration": 2, "value": {"label": "Dog", "role": "foreground"}, "confidence": None},
    ]
    text = json.dumps({"annotations": [{"namespace": "scaper", "data": data}]})
    assert events(read(text, "a.jams")) == {"a": [Event(1.5, 3.5, "Dog")]}
    assert "is not JAMS" in read("[1]", "a.jams").problems[0]


def tags(labels, known=()):
    labels.split_tags(known)
    assert labels.kind == "weak" and not labels.problems
    return {name: annotation.tags for name, annotation in labels.recordings.items()}


def test_weak_tags(read):
    found = tags(read("filename\tevent_labels\na\tDog,Dog,Cat\nb\t\nc\tCat, Dog\na\tCat\n"))
    assert found == {"a": ["Dog", "Cat"], "b": [], "c": ["Cat", "Dog"]}


def test_a_tag_with_a_comma_is_kept_whole_or_asked_about(read):
    name = "Male speech, man speaking"
    assert tags(read(f"filename\tevent_labels\na\tDog,{name}\n"), known=[name]) == {"a": ["Dog", name]}
    assert tags(read(f"filename\tevent_label\na\t{name}\n")) == {"a": [name]}
    assert tags(read("filename\tlabel\na\tdog,cat\n")) == {"a": ["dog", "cat"]}
    unclear = read(f"filename\tevent_labels\na\t{name}\n")
    unclear.split_tags()
    assert "one class or two" in unclear.problems[0]


def test_input_past_the_limits_is_refused(read, tmp_path, monkeypatch):
    with (tmp_path / "huge.tsv").open("wb") as file:
        file.truncate(257 * 2**20)
    assert "limit of 256 MiB" in read_labels(tmp_path / "huge.tsv").problems[0]
    monkeypatch.setattr(tables, "MAX_ROWS", 3)
    assert "more than 3 rows" in read(CLEAN).problems[0]


def test_names_find_their_own_audio():
    index = NameIndex(["-a.wav", "Y0_30.000_40.000.wav", "Y0_30.000_40.wav", "x/0.wav", "y/0.wav", "deep/er/Öl.FLAC"])
    assert index.find("-a") == "-a.wav"
    assert index.find("Y0_30.000_40.000") == "Y0_30.000_40.000.wav"
    assert index.find("C:\\data\\y\\0.wav") == "y/0.wav"
    assert index.find("O\u0308l.wav") == "deep/er/Öl.FLAC"
    assert index.find("z/0.wav") is None
    sites = NameIndex(["site_a/0500.wav", "site_b/0600.wav"])
    assert sites.find("site_a/0600") is sites.find("site_a/0600", any_folder=True) is sites.find("site_c/0600") is None
    assert sites.find("labels_site_b/0600") == sites.find("D:\\card\\0600.wav", any_folder=True) == "site_b/0600.wav"
    with pytest.raises(UserError, match="x/0.wav, y/0.wav"):
        index.find("0.wav")


def test_real_raven_and_audacity_files(real_data):
    raven = events(read_labels(real_data / "label_formats/raven"))
    assert [len(own) for own in raven.values()] == [0, 6, 44]
    audacity = events(read_labels(real_data / "label_formats/audacity"))
    city = audacity["city_center_11_annotations_BD"]
    assert (len(audacity["spinetail"]), len(city), len({event.label for event in city})) == (18, 41, 8)


@pytest.mark.parametrize(
    ("name", "recordings", "rows"),
    [("validation", 1168, 4224), ("audioset_strong", 3470, 15446), ("synthetic21_train_head", None, 2000)]
    + [("synthetic21_validation_head", None, 1000)],
)
def test_real_dcase_tables(real_data, name, recordings, rows):
    found = events(read_labels(real_data / f"dcase_labels/{name}.tsv"))
    assert sum(map(len, found.values())) == rows
    assert recordings in (None, len(found))


def test_real_dcase_lists(real_data):
    folder = real_data / "dcase_labels"
    weak = tags(read_labels(folder / "weak.tsv"))
    assert (len(weak), len({tag for own in weak.values() for tag in own})) == (1578, 10)
    assert len(tables.read_names(folder / "unlabel_in_domain.tsv")) == 14412
    assert len(tables.read_durations(folder / "validation_durations.tsv")) == 1168


names = st.text("abÖ1 ,;'\"/=-<>", min_size=1, max_size=8).filter(lambda text: text == text.strip() and text[0] != "'")
spans = st.tuples(st.integers(0, 400), st.integers(1, 100)).map(lambda pair: (pair[0] / 100, sum(pair) / 100))


@quick
@given(st.lists(st.tuples(names, spans, names), max_size=6), st.sampled_from("\t,;"))
def test_what_is_written_is_read_back(read, rows, separator):
    text = tables.format_rows([HEADER.split(), *([name, *span, label] for name, span, label in rows)], separator)
    found = [(name, event[:2], event.label) for name, own in events(read(text)).items() for event in own]
    assert sorted(found) == sorted(rows)


@quick
@given(st.text('0123456789.\t,;\n"ab\\-', max_size=60), st.sampled_from(["", HEADER, RAVEN + "\tSpecies\n"]))
def test_no_text_crashes_a_reader_or_gives_an_impossible_event(read, body, header):
    for annotation in read(header + body).recordings.values():
        assert all(0 <= event.onset < event.offset and event.label for event in annotation.events)


@quick
@given(st.lists(st.tuples(spans, st.sampled_from([0.25, 0.5, 1.0])), max_size=6), st.integers(1, 30))
def test_targets_and_merging_agree_with_counting_centiseconds(rows, size):
    level = np.zeros(500 + size - 500 % size)
    for (onset, offset), value in rows:
        part = level[round(onset * 100) : round(offset * 100)]
        part[:] = np.maximum(part, value)
    own = [Event(*span, "x", value) for span, value in rows]
    targets = frame_targets(own, {"x": 0}, np.arange(0, len(level) + 1, size) / 100)
    np.testing.assert_allclose(targets[:, 0], level.reshape(-1, size).mean(1), atol=1e-6)
    bounds = np.flatnonzero(np.diff(level > 0, prepend=False, append=False)) / 100
    assert [time for event in merge_events(own) for time in event[:2]] == pytest.approx(bounds.tolist())
