"""Fetches one file over HTTP. It gets its name only once it is whole, and a broken transfer is taken up again."""

import hashlib
import time
from importlib.metadata import version
from pathlib import Path

import requests
from filelock import FileLock
from tqdm import tqdm
from urllib3.util import Retry

TRIES = 5  # in a row that bring no byte
PAUSE_SECONDS = 1.0  # it doubles with each try
BUSY = (429, 500, 502, 503, 504)
BREAKS = (requests.ConnectionError, requests.exceptions.ChunkedEncodingError, requests.Timeout)


class ChecksumError(OSError):
    pass


def has_checksum(path: Path, checksum: str | None) -> bool:
    """`checksum` is such as "md5:3de7...". Every file has None."""
    if checksum is None:
        return True
    algorithm, _, expected = checksum.partition(":")
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest() == expected


def _continue(session: requests.Session, url: str, partial: Path) -> None:
    """Append what the partial file lacks. If the server has another version by now, it sends the whole."""
    version_file, size = partial.with_suffix(".version"), partial.stat().st_size
    headers = {"Range": f"bytes={size}-"} if size else {}
    if size and version_file.exists():
        headers["If-Range"] = version_file.read_text()
    with session.get(url, headers=headers, stream=True, timeout=60) as response:
        goes_on = response.headers.get("Content-Range", "").startswith(f"bytes {size}-")
        if size and response.status_code in (206, 416) and not goes_on:
            partial.write_bytes(b"")
            return _continue(session, url, partial)
        response.raise_for_status()
        if mark := response.headers.get("Last-Modified") or response.headers.get("ETag"):
            version_file.write_text(mark)
        start = size if goes_on else 0
        total = start + int(response.headers.get("Content-Length", 0)) or None
        progress = tqdm(total=total, initial=start, unit="B", unit_scale=True, delay=1, leave=False, disable=None)
        with partial.open("ab" if goes_on else "wb") as file, progress:
            for block in response.iter_content(2**16):
                progress.update(file.write(block))


def _transfer(url: str, partial: Path) -> None:
    with requests.Session() as session:
        # Zenodo refuses the User-Agent of HTTP libraries.
        session.headers.update({"User-Agent": f"mtda-sb/{version('mtda-sb')}", "Accept-Encoding": "identity"})
        when_busy = Retry(
            TRIES, connect=0, read=0, status_forcelist=BUSY, backoff_factor=PAUSE_SECONDS, raise_on_status=False
        )
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=when_busy))
        failures = furthest = 0
        while True:
            try:
                return _continue(session, url, partial)
            except BREAKS:
                size = partial.stat().st_size
                failures, furthest = 0 if size > furthest else failures + 1, max(size, furthest)
                if failures == TRIES or not size:  # without a first byte, there is likely no network
                    raise
                time.sleep(PAUSE_SECONDS * (2**failures - 1))


def fetch(url: str, path: Path, checksum: str | None) -> Path:
    """Does nothing if the file is there and has the checksum. Raises OSError."""
    if path.is_file() and has_checksum(path, checksum):
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    with FileLock(partial.with_suffix(".lock")):
        if path.is_file() and has_checksum(path, checksum):  # another process was fetching it
            return path
        partial.touch()
        _transfer(url, partial)
        partial.with_suffix(".version").unlink(missing_ok=True)
        if not has_checksum(partial, checksum):
            partial.unlink()
            raise ChecksumError(f"it does not have the published checksum, {checksum}")
        return partial.replace(path)
