"""Audio is read whole and right, or refused by name, and the same by `check`, training and `detect`."""

import json
import struct
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import soundfile
from helpers import HEADER, TRUTH, cli, encode, scene, tone, write, write_audio

from mtda_sb.data.corpus import read_corpus
from mtda_sb.data.windows import WindowDataset
from mtda_sb.utils.errors import UserError

RATE = 16000
SOUND = scene(TRUTH, 8)


def patched(path, marker, offset, form, value):
    content = bytearray(path.read_bytes())
    struct.pack_into(form, content, content.index(marker) + offset, value)
    path.write_bytes(content)
    return path


def joined(path, between=b""):
    halves = [write_audio(path, half).read_bytes() for half in np.split(SOUND, 2)]
    path.write_bytes(between.join(halves))
    return path


def appended(path, content):
    path.write_bytes(path.read_bytes() + content)
    return path


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    return path


ODD_FILES = {
    "plain.flac": lambda path: write_audio(path, SOUND),
    "plain.ogg": lambda path: write_audio(path, SOUND),
    "plain.mp3": lambda path: write_audio(path, SOUND),
    "phone.m4a": lambda path: encode(path, SOUND, RATE),
    "camera.mp4": lambda path: encode(path, SOUND, RATE),
    "lossless.wv": lambda path: encode(path, SOUND, RATE, "wavpack"),
    "no_xing.mp3": lambda path: encode(path, SOUND, RATE, "libmp3lame", 24000, write_xing="0"),
    "mp3_inside.wav": lambda path: encode(path, SOUND, RATE, "libmp3lame", 24000),
    "joined.mp3": joined,
    "tag_between.mp3": lambda path: joined(path, b"TAG" + b"a title".ljust(125)),
    "chained.ogg": joined,
    "gsm.wav": lambda path: write_audio(path, SOUND, subtype="GSM610"),
    "g721.wav": lambda path: write_audio(path, SOUND, subtype="G721_32"),
    "size_too_small.wav": lambda path: patched(write_audio(path, SOUND), b"data", 4, "<I", 64000),
    "size_zero.wav": lambda path: patched(write_audio(path, SOUND), b"data", 4, "<I", 0),
    "size_counts_header.wav": lambda path: patched(write_audio(path, SOUND), b"data", 4, "<I", 2 * len(SOUND) + 44),
    "from_a_pipe.wav": lambda path: patched(write_audio(path, SOUND), b"data", 4, "<I", 2**32 - 1),
    "metadata_last.wav": lambda path: appended(
        write_audio(path, SOUND), b"guan" + struct.pack("<I", 9000) + b"x" * 9000
    ),
    "length_open.flac": lambda path: patched(write_audio(path, SOUND), b"fLaC", 22, ">I", 0),
    "length_too_small.flac": lambda path: patched(write_audio(path, SOUND), b"fLaC", 22, ">I", 32000),
    "antiphase.wav": lambda path: write_audio(path, np.stack([SOUND, -SOUND], 1)),
}


def corpus_of(file, settings=""):
    labels = write(file.parent.parent / "labels.tsv", f"{HEADER}{file.name}\t0.2\t0.8\tdog\n")
    return write(labels.with_name("corpus.yaml"), f"train: {{s: {{audio: audio, labels: labels.tsv, {settings}}}}}")


def window_of(corpus, name, start, rate=RATE):
    dataset = WindowDataset(corpus, SimpleNamespace(sample_rate=rate, frames=10, frame_samples=rate // 10))
    return dataset[[each.name for each in corpus.train[0].recordings].index(name), start]["wav"].numpy()


@pytest.mark.parametrize("name", ODD_FILES)
def test_an_odd_file_is_read_whole_and_any_window_of_it_exactly(detector, tmp_path, name):
    file = ODD_FILES[name](tmp_path / "audio" / name)
    whole, corpus = detector.load_audio(file).numpy(), read_corpus(corpus_of(file))
    assert not corpus.findings.problems and corpus.train[0].recordings[0].duration == len(whole) / RATE
    assert 8 <= len(whole) / RATE < 8.2 and ("more audio" in str(corpus.findings.warnings)) == (
        name[:6] in "size_t size_z"
    )
    late = whole[round(5.8 * RATE) : round(6.5 * RATE)]  # the last tone is there, and in its place
    assert np.abs(np.fft.rfft(late, RATE)).argmax() == 1000 and late.std() == pytest.approx(0.057, rel=0.15)
    for first in [0, len(whole) - RATE, *np.random.default_rng(0).integers(len(whole) - RATE, size=12)]:
        tolerance = 0.03 if file.suffix in (".m4a", ".mp4") else 1e-6  # AAC replaces some bands by random noise
        np.testing.assert_allclose(window_of(corpus, name, first / RATE), whole[first : first + RATE], atol=tolerance)


def test_the_edges_of_our_blocks_leave_no_trace(detector, tmp_path):
    file = write_audio(tmp_path / "a.mp3", 0.3 * tone(1000, 20), compression_level=0.9, bitrate_mode="VARIABLE")
    np.testing.assert_allclose(detector.load_audio(file), soundfile.read(file)[0], atol=1e-4)


def test_an_m4a_gives_the_events_of_its_source(detector, recording):
    found, expected = (detector.detect_file(f) for f in (encode(recording.with_name("b.m4a"), SOUND, RATE), recording))
    found, expected = (each.sort_values(["event_label", "onset"], ignore_index=True) for each in (found, expected))
    pd.testing.assert_frame_equal(found, expected, atol=0.0641, rtol=0)


def flipped(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0x10
    path.write_bytes(content)
    return path


BAD_FILES = {
    **{
        f"cut.{suffix}": (lambda path: cut(write_audio(path, SOUND)), r"holds 5\.\d+ s, but its header says 8 s")
        for suffix in ("wav", "flac", "aiff", "mp3", "w64", "rf64", "au")
    },
    "cut.ogg": (lambda path: cut(write_audio(path, SOUND)), "breaks off after"),
    "bit_error.flac": (lambda path: flipped(write_audio(path, SOUND)), "damaged|header says 8 s"),
    "integer_scale.wav": (lambda path: write_audio(path, SOUND * 32768, subtype="FLOAT"), r"peak of 3\d\d\d"),
    "slow.wav": (lambda path: write_audio(path, SOUND[:2000], 250), "250 Hz"),
    "playlist.mp3": (lambda path: write(path, "ffconcat version 1.0\nfile other.flac\n"), "unknown kind"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_check_and_detect_refuse_a_bad_file_alike(detector, tmp_path, name):
    make, message = BAD_FILES[name]
    write_audio(tmp_path / "audio/other.flac")
    file = make(tmp_path / "audio" / name)
    with pytest.raises(UserError, match=f"{name}.*({message})") as refusal:
        detector.detect_file(file)
    assert f"train/s: {refusal.value}" in read_corpus(corpus_of(file)).findings.problems


def test_what_is_left_of_a_file_is_used_on_request(run, tmp_path, capsys):
    file = cut(write_audio(tmp_path / "audio/a.wav", SOUND))
    corpus = read_corpus(corpus_of(file, "allow_truncated: true"))
    assert corpus.train[0].recordings[0].duration == pytest.approx(5.33, abs=0.01)
    assert (cli("detect", run / "model", file), cli("detect", run / "model", file, "--allow_truncated")) == (1, 0)
    assert "\tlow\t" in capsys.readouterr().out


def test_one_channel_can_be_chosen(run, tmp_path, capsys):
    file = write_audio(tmp_path / "audio/a.wav", np.stack([scene([], 8), SOUND], 1), subtype="FLOAT")
    np.testing.assert_array_equal(
        window_of(read_corpus(corpus_of(file, "channel: 2")), "a.wav", 1.0), SOUND[RATE : 2 * RATE]
    )
    for channel, status, heard in ((1, 0, False), (2, 0, True), (3, 1, False)):
        assert cli("detect", run / "model", file, "--channel", channel) == status
        output, errors = capsys.readouterr()
        assert ("\tlow\t" in output) == heard and ("has no channel 3" in errors) == bool(status)


def test_channels_that_cancel_are_heard_in_batches_and_streams(detector):
    stereo, expected = np.stack([SOUND, -SOUND], 1), detector.detect_batch(SOUND)[0]
    pd.testing.assert_frame_equal(detector.detect_batch(stereo[None])[0], expected)
    live = detector.stream()
    chunks = np.split(stereo, np.sort(np.random.default_rng(0).integers(len(stereo), size=50)))
    events = sorted([event for chunk in chunks for event in live.push(chunk)] + live.finish())
    assert len(events) >= 3 and [event[:3] for event in events] == [tuple(row[:3]) for row in expected.values]


def test_a_file_without_seeking_can_be_plotted(run, tmp_path):
    file = ODD_FILES["gsm.wav"](tmp_path / "a.wav")
    assert cli("detect", run / "model", file, "--plot", tmp_path) == 0 and (tmp_path / "a.png").exists()


USUAL = {"dog": 2.0, "cat": 2.0}
LONGER_CAT = {"dog": 2.0, "cat": 3.0}
USER_CASES = {
    "mp3_without_xing": (12.08, USUAL),
    "mp3_joined": (12.1, LONGER_CAT),
    "ogg_chained": (12, LONGER_CAT),
    "wav_size_too_small": (12, LONGER_CAT),
    "mp3_in_wav": (12.08, USUAL),
    **dict.fromkeys(["stereo_antiphase", "wavpack", "wav_size_zero", "wav_size_counts_header"], (12, USUAL)),
    **dict.fromkeys(["flac_unknown_length", "wav_gsm", "wav_g721_adpcm", "m4a", "mp4_video"], (12, USUAL)),
}


def totals(corpus):
    recordings = [recording for source in corpus.train + corpus.valid for recording in source.recordings]
    events = pd.DataFrame([event for recording in recordings for event in recording.events])
    return sum(each.duration for each in recordings), (events.offset - events.onset).groupby(
        events.label
    ).sum().to_dict()


@pytest.mark.parametrize("case", USER_CASES)
def test_users_audio(real_data, capsys, case):
    file = real_data / "user_cases" / case / "corpus.yaml"
    assert cli("check", file, "--json") == 0
    warned = "holds more audio" in str(json.loads(capsys.readouterr().out)["warnings"])
    assert warned == (case in ("wav_size_too_small", "wav_size_zero"))
    corpus = read_corpus(file)
    seconds, per_class = totals(corpus)
    assert seconds == pytest.approx(USER_CASES[case][0], abs=0.07 if case == "mp3_joined" else 0.05)
    assert per_class == pytest.approx(USER_CASES[case][1])
    corpus.train[0].recordings += corpus.valid[0].recordings
    (name,) = (each.name for each in corpus.train[0].recordings if each.name.startswith("a."))
    assert np.abs(window_of(corpus, name, 3.3)).max() > 0.2


def test_users_audio_that_needs_a_word(real_data, detector, tmp_path):
    cases = real_data / "user_cases"
    for file, message in (
        ("wav_truncated/audio/a.wav", "a.wav holds 2.5 s, but its header says 6 s"),
        ("flac_length_doubled/audio/a.flac", "holds 6 s, but its header says 12 s.*allow_truncated"),
        ("float_integer_scale/audio/scaled.wav", r"scaled.wav reaches a peak of \d{4}"),
    ):
        with pytest.raises(UserError, match=message):
            detector.detect_file(cases / file)
    text = "train: {s: {audio: audio, labels: labels.tsv, allow_truncated: true}}"
    assert totals(read_corpus(write(tmp_path / "corpus.yaml", text), cases / "flac_length_doubled")) == (12, USUAL)
    file = cases / "mp3_block_edges/audio/a.mp3"
    np.testing.assert_allclose(detector.load_audio(file), soundfile.read(file)[0], atol=1e-4)
