"""Fetches public data and weights. A file gets its final name only once it is whole."""

import logging
import shutil
import stat
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mtda_sb.utils.errors import UserError
from mtda_sb.utils.files import cache_folder, sha256

logger = logging.getLogger(__name__)
BEATS_REPOSITORY = "lpepino/beats_ckpts"
BEATS_FILE = "BEATs_iter3_plus_AS2M.pt"
BEATS_SHA256 = "d43cbfad4d7b56381c061d7a24774f908d4d94c72961f6eb1d9090ff18cd8d34"
BEATS_ELSEWHERE = (
    f"Get {BEATS_FILE} from https://github.com/microsoft/unilm/tree/master/beats, "
    "and pass it with --beats_checkpoint FILE."
)


class Release(NamedTuple):
    """A file of weights that its authors publish."""

    url: str
    sha256: str


MOBILENET = Release(
    "https://github.com/fschmid56/EfficientAT/releases/download/v0.0.1/mn04_as_mAP_432.pt",
    "899a8c6217063f6941793102a2780b3dd788ab11fce468d9cf5f0577c453321c",
)
MOBILENET_REMEDY = "Pass it with --encoder_checkpoint FILE. The recipes `quick crnn` and `small` download nothing."
PRETRAINED_SED = "https://github.com/fschmid56/PretrainedSED/releases/download/v0.0.1"
READY_MADE = {
    "audioset": Release(
        f"{PRETRAINED_SED}/frame_mn10_strong_1.pt", "4a0fe320d5369987b772394c51881fb20a602967e6842f72f3e5c8181065ece7"
    ),
    "audioset-beats": Release(
        f"{PRETRAINED_SED}/BEATs_strong_1.pt", "db13a79ae90a0cfd0f9911a6a1d8cdb89324322bee642dcfe32de022123b8b54"
    ),
}


class Resource(NamedTuple):
    """A file to put at `target`. Of a zip archive, the folder that holds `landmark` becomes `target`."""

    url: str
    target: str
    licence: str
    landmark: str | None = None
    checksum: str | None = None  # such as "md5:3de7..."


def fetch_beats(folder: Path | None = None) -> Path:
    """The community copy of Microsoft's checkpoint, in `folder` or else in the Hugging Face cache."""
    from huggingface_hub import hf_hub_download

    logger.info("BEATs: %s from %s (361 MB, MIT licence).", BEATS_FILE, BEATS_REPOSITORY)
    try:
        path = Path(hf_hub_download(BEATS_REPOSITORY, BEATS_FILE, local_dir=folder))
    except Exception as error:  # the hub's client passes on its HTTP library's errors
        raise UserError(
            f"Cannot download BEATs from {BEATS_REPOSITORY} ({type(error).__name__}). {BEATS_ELSEWHERE}"
        ) from None
    if sha256(path) != BEATS_SHA256:
        raise UserError(f"{path} does not have the SHA-256 of the released BEATs. Delete it. {BEATS_ELSEWHERE}")
    return path


def fetch_release(release: Release, remedy: str) -> Path:
    """The file in our cache. It is fetched only if none there has its SHA-256."""
    from mtda_sb.utils.transfer import ChecksumError, fetch

    path = cache_folder() / release.url.rpartition("/")[2]
    if not path.exists():
        logger.info("Fetching %s, by Florian Schmid and others (MIT licence).", release.url)
    try:
        return fetch(release.url, path, f"sha256:{release.sha256}")
    except OSError as error:
        fault = "it has another SHA-256 than the release" if isinstance(error, ChecksumError) else type(error).__name__
        raise UserError(f"Cannot download {release.url} ({fault}). Get it another way. {remedy}") from None


def download(resources: Sequence[Resource], folder: Path) -> None:
    """Fetch each resource that `folder` does not have yet."""
    from mtda_sb.utils.transfer import fetch

    for resource in resources:
        target = folder / resource.target
        if target.exists():
            logger.info("%s is already there.", target)
            continue
        logger.info("%s\n  from %s\n  licence: %s", target, resource.url, resource.licence)
        name = resource.url.rpartition("/")[2]
        try:
            file = fetch(resource.url, folder / "downloads" / name, resource.checksum)
        except OSError as error:
            raise UserError(
                f"Cannot download {resource.url} ({error}). Run this command again to continue. Or get it another "
                f"way, and first save it as {folder / 'downloads' / name}."
            ) from None
        logger.info("  size: %.1f MB", file.stat().st_size / 1e6)
        target.parent.mkdir(parents=True, exist_ok=True)
        if resource.landmark is None:
            file.replace(target)
        else:
            _unpack(file, target, resource.landmark)
            file.unlink()


def _unpack(file: Path, target: Path, landmark: str) -> None:
    scratch = file.with_name(f".{file.name}.unpacked").resolve()
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                if not (scratch / member.filename).resolve().is_relative_to(scratch) or stat.S_ISLNK(
                    member.external_attr >> 16
                ):
                    raise UserError(
                        f"{file} holds a link, or a path that leaves its folder ({member.filename}). Delete it."
                    )
            if (size := sum(member.file_size for member in archive.infolist())) > shutil.disk_usage(file).free:
                raise UserError(
                    f"{file} unpacks to {size / 1e9:.1f} GB, more than is free. Make room and run this again."
                )
            archive.extractall(scratch)
        found = (path for path in scratch.rglob(landmark) if "__MACOSX" not in path.parts)
        if (nearest := min(found, key=lambda path: len(path.parts), default=None)) is None:
            raise UserError(f"{file} does not hold {landmark}. Unpack it by hand as {target}.")
        shutil.move(nearest.parent, target)
    except zipfile.BadZipFile:
        file.unlink()
        raise UserError(f"{file} was damaged and has been removed. Run this command again.") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
