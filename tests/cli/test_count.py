"""Dates from names, and counts over time."""

import io
from datetime import datetime, timedelta

import pandas as pd
import pytest
from helpers import HEADER, TRUTH, cli, scene, write, write_audio
from hypothesis import given, settings
from hypothesis import strategies as st

from mtda_sb import UserError
from mtda_sb.labels.clock import NameClock
from mtda_sb.labels.records import Event
from mtda_sb.labels.writing import Found
from mtda_sb.report.activity import Activity

FORM = "%Y%m%d_%H%M%S"


def printed(capsys, *words):
    capsys.readouterr()
    assert cli(*words) == 0
    return pd.read_csv(io.StringIO(capsys.readouterr().out), sep="\t")


@pytest.fixture
def season(tmp_path):
    """Sounds on both sides of midnight, and a quiet recording two days later."""
    write_audio(tmp_path / "audio/S4A01234_20240501_235956.WAV", scene(TRUTH, 8))
    write_audio(tmp_path / "audio/20240503_060000.wav", scene([], 9))
    return tmp_path / "audio"


@pytest.mark.parametrize(
    "form, name, start",
    [
        (FORM, "20200101_000000/SMM01_20240229_053007.wav", "2024-02-29T05:30:07"),
        (FORM, "a_20240501_050000_20240501_060000.flac", "2024-05-01T05:00:00"),
        (FORM, "12345678_20240501_050000.wav", "2024-05-01T05:00:00"),
        ("%Y-%m-%d/%H.%M", "site/2024-05-01/17.45.wav", "2024-05-01T17:45:00"),
        ("%y%m%dT%H%M", "240501t0130.wav", "2024-05-01T01:30:00"),
        (FORM, "20230229_053007.wav", None),
        (FORM, "120240501_053007.wav", None),
        (FORM, "20240501_0530.wav", None),
    ],
)
def test_a_name_gives_its_start(form, name, start):
    assert NameClock(form).start_of(name) == (start and datetime.fromisoformat(start))


@pytest.mark.parametrize("form", ["%H%M%S", "YYYYMMDD", "%Y%m%d_%Q", "%Y%m%d%", "%Y%m%d_%H%m"])
def test_a_format_that_gives_no_date_is_refused(form):
    with pytest.raises(UserError, match="--clock"):
        NameClock(form)


@settings(derandomize=True, deadline=None)
@given(st.datetimes(datetime(1970, 1, 1), datetime(2100, 1, 1)), st.lists(st.integers(1, 9000), min_size=1, max_size=8))
def test_every_period_adds_up_as_a_count_by_the_second_does(start, steps):
    start = NameClock(FORM).start_of(f"x_{start:{FORM}}.wav")
    edges = [sum(steps[:index]) for index in range(len(steps) + 1)]
    events = [Event(onset, offset, "a") for onset, offset in zip(edges[::2], edges[1::2], strict=False)]
    activity = Activity([Found("x", edges[-1], events, start)], "hour")
    hours = pd.date_range(start, periods=edges[-1], freq="s").floor("h")

    def tally(seconds):
        return {f"{hour:%Y-%m-%dT%H:00}": count for hour, count in hours[seconds].value_counts().items()}

    assert activity.recorded == tally(slice(None))
    assert {hour: own for (hour, _), own in activity.events.items()} == tally([event.onset for event in events])
    sounding = [second for event in events for second in range(event.onset, event.offset)]
    assert {hour: own for (hour, _), own in activity.seconds.items()} == tally(sounding)


@pytest.mark.parametrize("suffix", ["tsv", "csv", "json", "xlsx"])
def test_no_calls_differs_from_not_recorded(run, season, tmp_path, capsys, suffix):
    table = tmp_path / f"found.{suffix}"
    assert cli("detect", run, season, "--clock", FORM, "--output", table, "--classes", "<b>x</b>") == 0
    days = printed(capsys, "count", table, "--by", "day")
    assert list(days.day) == ["2024-05-01", "2024-05-02", "2024-05-03"] and list(days.events) == [1, 1, 0]
    assert list(3600 * days.hours_recorded) == pytest.approx([4, 4, 9], abs=0.01)
    assert list(days.seconds) == pytest.approx([1, 1.1, 0], abs=0.2)
    hours = printed(capsys, "count", table, "--by", "hour")
    assert list(hours.hour) == ["2024-05-01T23:00", "2024-05-02T00:00", "2024-05-03T06:00"]


def test_detect_prints_each_events_date_and_names_a_misfit(run, season, capsys):
    table = printed(capsys, "detect", run, season, "--clock", FORM)
    assert table.onset.isna().sum() == 1  # the quiet recording
    for row in table.dropna().itertuples():
        assert datetime.fromisoformat(row.datetime) == datetime(2024, 5, 1, 23, 59, 56) + timedelta(seconds=row.onset)
    write_audio(season / "test take.wav")
    assert cli("detect", run, season, "--clock", FORM) == 1
    output = capsys.readouterr()
    assert "test take.wav" in output.err and not output.out


def test_any_table_is_counted_with_the_audio_and_a_clock(season, tmp_path, capsys):
    table = write(tmp_path / "mine.txt", HEADER + "S4A01234_20240501_235956\t3\t6\t=$x$\n")
    assert printed(capsys, "count", table).hours_recorded.isna().all()
    for lacking, words in (("--clock", []), ("--audio", ["--clock", FORM])):
        assert cli("count", table, "--by", "day", *words) == 1 and lacking in capsys.readouterr().err
    words = ["count", table, "--by", "day", "--clock", FORM, "--audio", season, "--plot", tmp_path / "plot.png"]
    assert cli(*words, "--output", tmp_path / "days.csv") == 0
    days = pd.read_csv(tmp_path / "days.csv")
    assert list(days.seconds) == [1, 2, 0] and set(days.event_label) == {"'=$x$"}
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert cli(*words, "--output", tmp_path / "days.csv") == 1 and "--overwrite" in capsys.readouterr().err
