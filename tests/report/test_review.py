"""Choosing hits, the page in a browser, and training on its verdicts."""

import json
import re
import shutil
from collections import Counter

import numpy as np
import pytest
import soundfile
import torch
from helpers import HEADER, TINY, TRUTH, cli, scene, tone, train, write, write_audio
from safetensors.torch import load_file

from mtda_sb import UserError
from mtda_sb.data.audio.audit import facts_of
from mtda_sb.data.audio.reading import AudioFile
from mtda_sb.data.checks import load_corpus
from mtda_sb.data.targets import RecordingTargets
from mtda_sb.decoding.decoder import Decoder
from mtda_sb.inference.hits import Hit, HitPicker, WithFaintEvents
from mtda_sb.labels.reading import read_labels
from mtda_sb.labels.records import Event
from mtda_sb.labels.writing import Found
from mtda_sb.report.review import Hearing, write_review

VERDICTS = "filename,onset,offset,event_label,verdict,score\n"
DECODER = Decoder(["common", "rare"], 1.0, [{"kind": "none"}] * 2, [0.4, 0.4])
ODD_CLASS, ODD_FILE = "</script><img src=x onerror=alert(1)>", '=a, "b" & <i>.wav'


def hits_of(page):
    return json.loads(re.search(r'application/json">(.*?)</script>', page.read_text())[1])["hits"]


def test_faint_hits_are_offered_but_not_the_skirts_of_a_clear_one():
    scores = np.array([[0, 0.2, 0.9, 0.2, 0, 0.3, 0, 0.05, 0], [0] * 9], np.float32).T
    stream = WithFaintEvents(DECODER)
    events = stream.push(scores[:4]) + stream.push(scores[4:], 9.0)
    assert sorted(event[:2] for event in events) == [(2, 3), (5, 6)]


def test_hits_are_spread_over_classes_recordings_and_scores():
    generator, picker = np.random.default_rng(0), HitPicker(DECODER, 44)
    for name, count in {"busy": 5000, **{f"quiet {number}": 20 for number in range(9)}}.items():
        events = [Event(2 * n, 2 * n + 1, "common", generator.uniform(0.15, 1)) for n in range(count)]
        picker.add(Found(name, 1e4, events + [Event(n, n + 0.5, "rare", 0.9) for n in range(4 * (count > 20))]), [])
    hits = picker.chosen()
    common = [hit for hit in hits if hit.event.label == "common"]
    assert len(hits) == 44 and len(common) == 40
    assert np.histogram([hit.event.confidence for hit in common], [0, 0.4, 0.6, 0.8, 1])[0].tolist() == [10] * 4
    assert max(Counter(hit.recording for hit in common).values()) <= 5


def test_no_hit_is_asked_twice(run, recording, tmp_path, capsys):
    folder = tmp_path / "review"
    assert cli("review", run, recording.parent, "--output", folder, "--count", 2, "--classes", "<b>x</b>", "low") == 0
    first = hits_of(folder / "review-1.html")
    assert len(first) == 2 and len(list(folder.glob("review-1/*"))) == 4
    rows = (f"a.wav,{h['onset'] + 0.1},{h['offset']},{h['label']},{v}\n" for h, v in zip(first, "n?", strict=True))
    write(folder / "verdicts (1).csv", VERDICTS + "".join(rows))
    assert cli("review", run, recording.parent, "--output", folder) == 0
    second = hits_of(folder / "review-2.html")
    assert second and not [hit for hit in second if hit in first] and hits_of(folder / "review-1.html") == first
    write(recording.parent / "broken.wav", "RIFF")
    assert cli("review", run, recording.parent, "--output", tmp_path / "other", "--reviewed", folder) == 1
    assert hits_of(tmp_path / "other/review-1.html") == second and "broken.wav" in capsys.readouterr().err


def page_for(folder, path, events, hearing):
    file = AudioFile(path)
    hits = [Hit(path.name, event) for event in events]
    return write_review(folder, hits, {path.name: (file, facts_of(file).layout)}, hearing)


def test_ultrasound_is_slowed_down_into_hearing(tmp_path):
    path = write_audio(tmp_path / "bat.wav", 0.01 * tone(50_000, 1, 250_000), 250_000)
    page = page_for(tmp_path, path, [Event(0.5, 0.52, "bat")], Hearing(["bat"], [0.5], 256_000, 80_000))
    (hit,), (heard, rate) = hits_of(page), soundfile.read(tmp_path / "review-1/0.flac")
    assert np.abs(np.fft.rfft(heard)).argmax() * rate / len(heard) == pytest.approx(5000, abs=5) and heard.max() > 0.5
    assert len(heard) / rate == pytest.approx(10 * (hit["end"] - hit["start"]), abs=0.01) and hit["start"] < 0.5


@pytest.fixture
def browser_page():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("no Chromium is installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        page, faults = browser.new_page(), []
        for kind in ("pageerror", "dialog", "requestfailed"):
            page.on(kind, lambda fault: faults.append(fault))
        page.on(
            "request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or faults.append(request)
        )
        yield page
        browser.close()
    assert [fault for fault in faults if getattr(fault, "failure", "") != "net::ERR_ABORTED"] == []


def test_keys_undo_reload_and_the_saved_table(browser_page, tmp_path):
    page, path = browser_page, write_audio(tmp_path / ODD_FILE, scene(TRUTH, 8))
    events = [Event(second, second + 0.5, ODD_CLASS, 0.9) for second in range(6)]
    page.goto(
        page_for(tmp_path / "my review #1", path, events, Hearing([ODD_CLASS, "low"], [0.5] * 2, 16000, 0)).as_uri()
    )
    assert page.text_content("#label") == ODD_CLASS and ODD_FILE in page.text_content("#place")
    page.wait_for_function("picture.naturalWidth > 0 && sound.duration > 1 && document.images.length === 1")
    for key in "yNuy":
        page.keyboard.press(key)
    page.wait_for_function("sound.currentTime > 0")
    page.reload()
    assert page.text_content("#progress") == "Hit 5 of 6 · 4 reviewed"
    page.keyboard.press("z")
    assert page.text_content("#progress") == "Hit 4 of 6 · 3 reviewed"
    page.keyboard.press("2")
    page.keyboard.press("c")
    page.keyboard.type("+new, nun\n")
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(table := tmp_path / download.value.suggested_filename)
    assert "\n=" not in table.read_text() and ",+" not in table.read_text()
    labels = read_labels(table)
    own = labels.recordings[ODD_FILE]
    assert not labels.problems and own.unsure == [Event(2, 2.5, ODD_CLASS)]
    assert own.events == [Event(0, 0.5, ODD_CLASS), Event(3, 3.5, "low"), Event(4, 4.5, "+new, nun")]
    assert [hit.onset for hit, sounds in own.judged.items() if not sounds] == [1, 3, 4]


@pytest.fixture
def garden(tmp_path):
    """One labelled recording, of which blocks are held out, and another that is only reviewed."""
    events = [(second + 0.5, second + 1.5, ("low", "high")[second % 8 // 4]) for second in range(0, 60, 4)]
    write_audio(tmp_path / "audio/long.wav", scene(events, 60))
    write_audio(tmp_path / "audio/new.wav", scene(TRUTH, 8))
    write(tmp_path / "labels.tsv", HEADER + "".join(f"long.wav\t{a}\t{b}\t{label}\n" for a, b, label in events))
    sources = "train:\n  garden: {audio: audio, labels: labels.tsv}\n"
    write(tmp_path / "before.yaml", sources)
    return write(tmp_path / "corpus.yaml", sources + "  reviewed: {audio: audio, labels: review}\n")


def test_a_verdict_speaks_only_for_its_class_and_span(garden):
    write(garden.parent / "review/1.csv", VERDICTS + "new.wav,1,2,low,yes,.9\nnew.wav,3,4,high,no,.9\n")
    write(garden.parent / "review/2.csv", VERDICTS + "new.wav,5,6,low,unsure,.9\nnew.wav,1,2,low,Yes,.9\n")
    corpus = load_corpus(garden)
    targets, edges = RecordingTargets(corpus.train[1].recordings[0], {"high": 0, "low": 1}), np.arange(9.0)
    assert np.argwhere(targets.known(edges)).tolist() == [[1, 1], [3, 0]]
    assert np.argwhere(targets.frames(edges)).tolist() == [[1, 1]]
    assert [source.name for source in corpus.valid] == ["garden"]


@pytest.mark.parametrize(
    "second, fault", [(VERDICTS + "new.wav,1,2,low,no,.9\n", "opposite verdict"), (HEADER, "mixes verdicts")]
)
def test_verdicts_with_two_readings_stop(garden, second, fault):
    write(garden.parent / "review/1.csv", VERDICTS + "new.wav,1,2,low,yes,.9\n")
    write(garden.parent / "review/2.csv", second)
    with pytest.raises(UserError, match=fault):
        load_corpus(garden)


def test_verdicts_on_held_out_blocks_never_reach_training(garden):
    write(garden.parent / "review/1.csv", VERDICTS + "".join(f"long,{n},{n + 0.5},low,yes,1\n" for n in range(60)))
    corpus = load_corpus(garden)
    blocks = [each.span for each in corpus.valid[0].recordings]
    assert blocks == [each.span for each in load_corpus(garden.with_name("before.yaml")).valid[0].recordings]
    parts = corpus.train[1].recordings
    assert not any(part.start < end and start < part.end for part in parts for start, end in blocks)
    assert 30 < sum(len(part.events) for part in parts) < 55


def test_verdicts_on_validation_and_test_recordings_never_reach_training(corpus, tmp_path):
    names = [
        f"{split}/{next((corpus.parent / split).glob('*.wav')).name}"
        for split in ("valid/home", "test/home", "train/weak")
    ]
    table = write(tmp_path / "verdicts.csv", VERDICTS + "".join(f"{name},1,2,low,yes,1\n" for name in names))
    text = corpus.read_text().replace(
        "train:\n", f"train:\n  reviewed: {{audio: ., labels: {table}, domain: home}}\n", 1
    )
    loaded = load_corpus(write(tmp_path / "corpus.yaml", text), corpus.parent)
    assert [recording.name for recording in loaded.train[0].recordings] == names[2:]


def test_a_run_starts_from_one_with_other_classes(garden, tmp_path):
    train(garden.with_name("before.yaml"), tmp_path / "first")
    write(garden.parent / "review/1.csv", VERDICTS + "new.wav,0.6,1.6,middle,yes,\nnew.wav,5.5,6.6,odd,yes,\n")
    write(garden, garden.read_text() + "classes: [low, middle, odd]\n")
    still = ["--lr", 0, "--adapter_lr", 0, "--encoder_lr", 0]
    assert (
        cli(
            "train",
            "small",
            TINY,
            "--corpus",
            garden,
            "--output_folder",
            tmp_path / "second",
            "--init_from",
            tmp_path / "first",
            *still,
        )
        == 0
    )
    first, second = (load_file(tmp_path / name / "model/model.safetensors") for name in ("first", "second"))
    assert len(second["head.classify.weight"]) == 3
    for key in ("head.classify.weight", "head.attention.bias"):
        torch.testing.assert_close(second[key][0], first[key][1], atol=0.03, rtol=0)  # low; the teacher lags a little
    assert (
        cli(
            "review",
            tmp_path / "second",
            garden.parent / "audio/new.wav",
            "--output",
            tmp_path / "elsewhere",
            "--threshold",
            0.01,
        )
        == 0
    )
