"""Downloads, from a server on loopback."""

import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from helpers import cli

from mtda_sb.config import datasets
from mtda_sb.utils.downloads import Resource, download
from mtda_sb.utils.errors import UserError


def archive(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file:
        for name in names:
            file.writestr(name, "content")
    return content.getvalue()


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            own.asked.append(self.path)
            if (content := own.files.get(self.path[1:])) is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: own.cut_at])

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as own:
        own.files, own.asked, own.cut_at, own.url = {}, [], None, f"http://127.0.0.1:{own.server_port}"
        threading.Thread(target=own.serve_forever, args=[0.01], daemon=True).start()
        yield own
        own.shutdown()


def files_in(folder):
    return sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())


def test_dcase2024_lands_in_the_baselines_layout_and_is_fetched_once(server, tmp_path, monkeypatch, capsys):
    script = datasets.dataset_script("dcase2024")
    script["DOWNLOADS"] = [each._replace(url=f"{server.url}/{each.url.split('/')[-1]}") for each in script["DOWNLOADS"]]
    monkeypatch.setattr(datasets, "dataset_script", lambda name: script)
    server.files = {
        "audioset_strong.tsv": b"filename",
        "dcase_synth.zip": archive("dcase_synth/metadata/train/a.tsv", "dcase_synth/audio/train/0.wav"),
        "development_annotation.zip": archive("soft_labels_city_center/city_center_02.txt"),
        "development_audio.zip": archive("development_audio/cafe_restaurant/a.wav", "__MACOSX/cafe_restaurant/b"),
    }
    for _ in range(2):
        assert cli("download", "dcase2024", "--data_folder", tmp_path) == 0
    assert len(server.asked) == 4 and files_in(tmp_path) == [
        "MAESTRO_original/maestro_dev/development_annotation/soft_labels_city_center/city_center_02.txt",
        "MAESTRO_original/maestro_dev/development_audio/cafe_restaurant/a.wav",
        "dcase_synth/audio/train/0.wav",
        "dcase_synth/metadata/train/a.tsv",
        "metadata/train/audioset_strong.tsv",
    ]
    output, errors = capsys.readouterr()
    assert "YouTube" in output and "licence: non-commercial" in errors and "size: 0.0 MB" in errors


def test_a_dead_link_or_a_cut_transfer_leaves_nothing_and_says_what_to_do(server, tmp_path):
    resource = Resource(f"{server.url}/a.tsv", "tables/a.tsv", "CC0")
    with pytest.raises(UserError, match="404.*save it as .*downloads/a.tsv"):
        download([resource], tmp_path)
    server.files, server.cut_at = {"a.tsv": b"x" * 5000}, 2000
    with pytest.raises(UserError, match="Cannot download"):
        download([resource], tmp_path)
    assert files_in(tmp_path) == []
    (tmp_path / "downloads/a.tsv").write_text("fetched by hand")
    download([resource], tmp_path)
    assert (tmp_path / "tables/a.tsv").read_text() == "fetched by hand" and len(server.asked) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (archive("meta/a", "../../escaped"), "leaves its folder"),
        (b"<html>", "damaged"),
        (archive("other"), "does not hold"),
    ],
    ids=["escaping", "not a zip", "other content"],
)
def test_a_bad_archive_is_not_unpacked(server, tmp_path, content, message):
    server.files = {"a.zip": content}
    with pytest.raises(UserError, match=message):
        download([Resource(f"{server.url}/a.zip", "data", "CC0", "meta")], tmp_path)
    assert set(files_in(tmp_path)) <= {"downloads/a.zip"}
