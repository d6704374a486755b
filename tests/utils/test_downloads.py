"""Downloads, from a server on loopback."""

import hashlib
import io
import random
import zipfile

import pytest

from mtda_sb.utils.downloads import Release, Resource, download, fetch_release
from mtda_sb.utils.errors import UserError


def archive(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file:
        for name in names:
            file.writestr(name, "content")
    return content.getvalue()


def files_in(folder):
    return sorted(
        file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file() and file.name[0] != "."
    )


CONTENT = random.Random(0).randbytes(600_000)
MD5 = f"md5:{hashlib.md5(CONTENT).hexdigest()}"


@pytest.mark.parametrize(
    "faults, ranges",
    [
        ([429, 503, 500], [None] * 4),
        (["cut", 502, "cut"], [None, 2**17, 2**17, 2**18]),
        (["cut", "no ranges"], [None, 2**17]),
        (["cut", 416], [None, 2**17, None]),
    ],
)
def test_a_server_that_misbehaves_still_gives_the_file(server, tmp_path, faults, ranges):
    server.files, server.faults = {"a.bin": CONTENT}, faults
    download([Resource(f"{server.url}/a.bin", "a.bin", "CC0", checksum=MD5)], tmp_path)
    assert (tmp_path / "a.bin").read_bytes() == CONTENT and server.ranges == ranges


@pytest.mark.parametrize("changed", [False, True])
def test_the_next_command_continues_a_transfer_unless_the_file_has_changed(server, tmp_path, changed):
    server.files, server.faults = {"a.bin": CONTENT}, ["cut", *[503] * 6]
    resource = Resource(f"{server.url}/a.bin", "a.bin", "CC0")
    with pytest.raises(UserError, match="503.*again to continue"):
        download([resource], tmp_path)
    server.files["a.bin"] = CONTENT[::-1] if changed else CONTENT
    download([resource], tmp_path)
    assert (tmp_path / "a.bin").read_bytes() == server.files["a.bin"] and server.ranges[-1] == 2**17


def test_a_file_with_another_checksum_is_not_kept(server, tmp_path):
    server.files = {"a.bin": CONTENT[:-1] + b"!"}
    with pytest.raises(UserError, match="published checksum"):
        download([Resource(f"{server.url}/a.bin", "a.bin", "CC0", checksum=MD5)], tmp_path)
    assert files_in(tmp_path) == []


def test_released_weights_are_fetched_once_and_checked(server, tmp_path, monkeypatch):
    monkeypatch.setenv("MTDA_SB_CACHE", str(tmp_path))
    server.files, release = {"a.pt": b"other"}, Release(f"{server.url}/a.pt", hashlib.sha256(CONTENT).hexdigest())
    with pytest.raises(UserError, match=r"a.pt \(it has another SHA-256.*Pass it"):
        fetch_release(release, "Pass it.")
    server.files["a.pt"] = CONTENT
    assert [fetch_release(release, "").read_bytes() for _ in range(2)] == [CONTENT] * 2 and len(server.ranges) == 2


def test_a_dead_link_says_what_to_do(server, tmp_path):
    resource = Resource(f"{server.url}/a.tsv", "tables/a.tsv", "CC0")
    with pytest.raises(UserError, match="404.*save it as .*downloads/a.tsv"):
        download([resource], tmp_path)
    (tmp_path / "downloads/a.tsv").write_text("fetched by hand")
    download([resource], tmp_path)
    assert (tmp_path / "tables/a.tsv").read_text() == "fetched by hand" and len(server.ranges) == 1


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
