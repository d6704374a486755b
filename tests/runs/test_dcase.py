"""The paper's recipe on a miniature of the official baseline's data folder."""

import hashlib
import os
import shutil

import pandas as pd
import pytest
import yaml
from helpers import ROOT, TINY, cli, results_of, write, write_audio
from reference import write_random_checkpoint

from mtda_sb import SoundEventDetector
from mtda_sb.config import datasets
from mtda_sb.data import sources
from mtda_sb.data.audio.audit import AudioFacts
from mtda_sb.data.audio.reading import AudioLayout
from mtda_sb.data.corpus import read_corpus
from mtda_sb.data.corpus_file import read_corpus_file

CORPUS = ROOT / "recipes/dcase2024/corpus.yaml"
TABLES = {
    "train/synthetic": "synthetic21_train_head",
    "train/real_strong": "audioset_strong",
    "train/weak": "weak",
    "train/unlabeled": "unlabel_in_domain",
    "valid/synthetic": "synthetic21_validation_head",
    "test/desed": "validation",
}
UNSCORED = [
    "furniture dragging",
    "coffee machine",
    "cash register beeping",
    "announcement",
    "shopping cart",
    "door opens/closes",
]
FULL_SIZE = bool(os.environ.get("MTDA_SB_TEST_FULL_SIZE"))


def lay_out(real_data, root, clips, make_audio):
    """Real rows for the first `clips` recordings of each table. MAESTRO's labels are made up."""
    for spec in read_corpus_file(CORPUS, root).sources:
        if spec.name == "maestro":
            classes = [*spec.score_classes, *UNSCORED]
            for number, name in enumerate(spec.recordings):
                make_audio(spec.audio / name[:-3] / f"{name}.wav", 12 if number % 8 == 0 else 3)
                rows = [
                    f"{t}\t{t + 1}\t{classes[(3 * number + t) % 17]}\t{value}\n"
                    for t, value in enumerate((0.9, 0.3, 1.02))
                ]
                write(spec.labels / f"soft_labels_{name[:-3]}" / f"{name}.txt", "".join(rows))
            continue
        table = pd.read_csv(real_data / f"dcase_labels/{TABLES[str(spec)]}.tsv", sep="\t")
        names = table.filename.unique()[:clips]
        write(spec.labels or spec.recordings, table[table.filename.isin(names)].to_csv(sep="\t", index=False))
        for name in names:
            make_audio(spec.audio / name, 10)


def test_no_data_stops_before_any_download(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("a download began"))
    assert cli("train", ROOT / "hparams/mtda.yaml") == 1
    message = capsys.readouterr().err
    assert (
        "no folder data/dcase2024" in message
        and "mtda-sb download dcase2024" in message
        and "hparams/demo.yaml" in message
    )
    assert not list(tmp_path.iterdir())
    assert cli("train", "mtda", "--data_folder", tmp_path) == 1
    message = capsys.readouterr().err
    assert (
        f"download_audioset_data(sys.argv[1], audioset=True)' {tmp_path}" in message and "dcase2024_public" in message
    )
    write(tmp_path / "metadata/train/audioset_strong.tsv", "filename")
    assert cli("train", "mtda", "--data_folder", tmp_path) == 1 and "First delete" in capsys.readouterr().err


def test_the_full_tables_leak_nothing(real_data, tmp_path, monkeypatch):
    lay_out(real_data, tmp_path, None, lambda path, seconds: write(path, ""))
    monkeypatch.setattr(
        sources, "audit", lambda paths: {path: AudioFacts(AudioLayout(160000, 16000), str(path)) for path in paths}
    )
    corpus = read_corpus(CORPUS, tmp_path)
    assert not corpus.findings.problems
    assert {source: len(names) for source, names in corpus.removed["test"].items()} == {"train/real_strong": 35}
    names = {str(source.spec): {recording.name for recording in source.recordings} for source in corpus.sources}
    assert len(names["valid/weak"]) == 158 and corpus.removed["valid"]["train/real_strong"]
    assert not names["train/real_strong"] & (names["test/desed"] | names["valid/weak"])
    assert [len(names[f"{split}/maestro"]) for split in ("train", "valid", "test")] == [28, 5, 16]
    assert len(names["test/desed"]) == 1168
    assert sorted(name[-6:-4] for name in names["valid/maestro"]) == ["01", "03", "10", "11", "14"]
    maestro = corpus.test[1]
    assert (len(corpus.classes), len(maestro.annotated), len(maestro.scored)) == (27, 19, 11)
    assert {"Speech", "Dishes"} < set(maestro.annotated) and "Dog" not in maestro.annotated
    assert sum(source.spec.per_batch for source in corpus.train) == 60
    shutil.rmtree(tmp_path / "audio")


def test_the_papers_recipe_trains_tests_and_exports(real_data, tmp_path):
    data = tmp_path / "data"
    lay_out(real_data, data, 8, lambda path, seconds: write_audio(path, rate=44100, seconds=seconds))
    sizes = (
        {}
        if FULL_SIZE
        else {"encoder_layers": 2, "encoder_embed_dim": 16, "encoder_attention_heads": 2, "encoder_ffn_embed_dim": 32}
    )
    checkpoint = write_random_checkpoint(tmp_path / "BEATs.pt", **sizes)
    words = ["--data_folder", data, "--beats_checkpoint", checkpoint, "--output_folder", tmp_path / "run"]
    words += ["--batch_size", 5, "--number_of_epochs", 1, "--steps_per_epoch", 3, "--num_workers", 0]
    assert cli("train", ROOT / "hparams/mtda.yaml", *([] if FULL_SIZE else [TINY]), *words, "--window_seconds", 10) == 0
    results = results_of(tmp_path / "run")
    assert results["steps"] == 3 and results["trainable_weights"] < results["weights"]
    assert (
        "Each batch: 1 maestro, 1 synthetic, 1 real_strong, 1 weak, 1 unlabeled"
        in (tmp_path / "run/log.txt").read_text()
    )
    assert [values["kind"] for values in results["valid"].values()] == ["strong", "soft", "weak"]
    assert len(results["test"]["maestro"]["per_class"]) == 11 and results["test"]["desed"]["classes_without_events"]
    checkpoint.unlink()
    scores = SoundEventDetector.from_hparams(tmp_path / "run/model").score_file(
        next(data.glob("audio/validation/*/*.wav"))
    )
    assert len(scores) == 157 and scores.offset.iloc[-1] == 10 and "door opens/closes" in scores


def test_download_and_the_public_parts_need_no_step_between(real_data, server, tmp_path, monkeypatch, capsys):
    lay_out(real_data, tmp_path / "host", 12, lambda path, seconds: write_audio(path, seconds=seconds))
    script = datasets.dataset_script("dcase2024")
    for number, each in enumerate(script["DOWNLOADS"]):
        folder, name = tmp_path / "host" / each.target, each.url.rpartition("/")[2]
        archive = shutil.make_archive(str(tmp_path / folder.name), "zip", folder.parent, folder.name)
        server.files[name] = (tmp_path / archive).read_bytes()
        checksum = each.checksum and f"md5:{hashlib.md5(server.files[name]).hexdigest()}"
        script["DOWNLOADS"][number] = each._replace(url=f"{server.url}/{name}", checksum=checksum)
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(datasets, "dataset_script", lambda name: script)
        assert [cli("download", "dcase2024") for _ in range(2)] == [0, 0] and len(server.ranges) == 3
    output, errors = capsys.readouterr()
    assert "mtda-sb train mtda dcase2024_public" in output and "licence: non-commercial" in errors
    assert not list(tmp_path.glob("data/**/audioset_strong.tsv"))
    assert cli("train", "mtda", "dcase2024_public", TINY, "--beats_checkpoint", "null", "--report") == 0
    run = tmp_path / "results/mtda"
    texts = [
        capsys.readouterr().out,
        *((run / name).read_text() for name in ("results.json", "report.html", "model/README.md")),
    ]
    assert all("not comparable with the paper" in text for text in texts)
    assert "license: other" in texts[-1] and "non-commercial" in texts[-1] and "BEATs (Microsoft), MIT" in texts[-1]
    assert list(results_of(run)["test"]) == ["synthetic", "maestro"]


def test_a_run_with_the_first_releases_maestro_split_goes_on(real_data, tmp_path):
    lay_out(real_data, tmp_path / "data", 8, lambda path, seconds: write_audio(path, seconds=seconds))
    document = yaml.safe_load(CORPUS.read_text())
    document["train"]["maestro"]["recordings"] += document["valid"].pop("maestro")["recordings"]
    document["train"]["maestro"]["valid_share"] = 0.1
    earlier = write(tmp_path / "earlier.yaml", yaml.safe_dump(document, sort_keys=False))
    words = [
        "train",
        "small",
        TINY,
        "--data_folder",
        tmp_path / "data",
        "--output_folder",
        tmp_path / "run",
        "--skip_test",
    ]
    assert cli(*words, "--corpus", earlier) == 0
    held = results_of(tmp_path / "run")["data"]["held_out"]["maestro"]
    assert sorted(name[-6:-4] for name in held) != ["01", "03", "10", "11", "14"]
    assert (
        cli(*words, "--number_of_epochs", 2) == 0
        and cli("tune", tmp_path / "run", "--skip_test", "--decoder", "none") == 0
    )
    assert results_of(tmp_path / "run")["data"]["held_out"]["maestro"] == held
    assert cli(*words, "--output_folder", tmp_path / "next", "--init_from", tmp_path / "run") == 0
