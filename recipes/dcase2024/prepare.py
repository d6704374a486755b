"""DCASE 2024 Task 4 is read where it lies, in the layout of the official baseline."""

import shlex
from pathlib import Path

from mtda_sb.utils.downloads import Resource
from mtda_sb.utils.errors import UserError

MAESTRO = "https://zenodo.org/records/7244360/files"
MAESTRO_LICENCE = "non-commercial use only; see https://zenodo.org/records/7244360"
DOWNLOADS = [
    Resource(
        "https://zenodo.org/record/6026841/files/dcase_synth.zip",
        "dcase_synth",
        "see https://zenodo.org/record/6026841",
        landmark="metadata",
    ),
    Resource(
        f"{MAESTRO}/development_annotation.zip",
        "MAESTRO_original/maestro_dev/development_annotation",
        MAESTRO_LICENCE,
        landmark="soft_labels_*",
        checksum="md5:e6a3f84f8020725d559b38ccb494ef3d",
    ),
    Resource(
        f"{MAESTRO}/development_audio.zip",
        "MAESTRO_original/maestro_dev/development_audio",
        MAESTRO_LICENCE,
        landmark="cafe_restaurant",
        checksum="md5:3de7cb4f92a115a6f5cc077a41ca07b3",
    ),
]
AFTER_DOWNLOAD = """\
To train on the public parts alone, whose results are not comparable with the paper's:
  mtda-sb train mtda dcase2024_public --data_folder {folder}
The paper also needs DESED's real clips, which are cut from YouTube videos. This fetches them and their tables:
  pip install desed && python -c 'import desed, sys; desed.download_audioset_data(sys.argv[1], audioset=True)' {folder}
Ask the DCASE Task 4 organisers for the clips that have vanished."""
FROM_YOUTUBE = ("audio/train/weak", "audio/train/unlabel_in_domain", "audio/validation/validation")
STRONG_TABLE, STRONG_AUDIO = "metadata/train/audioset_strong.tsv", "audio/train/strong_label_real"


def prepare(folder: Path) -> tuple[Path, Path]:
    """The corpus file, and the folder that its paths start from."""
    ways_on = AFTER_DOWNLOAD.format(folder=shlex.quote(str(folder)))
    if not folder.is_dir():
        raise UserError(
            f"The DCASE 2024 Task 4 data (DESED and MAESTRO Real) is missing: there is no folder {folder}.\n"
            "  If you have the official baseline's data:  add --data_folder DIR\n"
            "  To fetch what is public:                   mtda-sb download dcase2024\n"
            "  To train on your own recordings:           add --corpus FILE\n"
            "  To try the toolkit with no data:           python train.py hparams/demo.yaml (or: mtda-sb train demo)\n"
            + ways_on
        )
    if lacking := [name for name in FROM_YOUTUBE if not (folder / name).is_dir()]:
        if (folder / STRONG_TABLE).exists() and not (folder / STRONG_AUDIO).exists():
            ways_on += f"\nFirst delete {folder / STRONG_TABLE}. With it, the script skips that table's audio."
        raise UserError(f"{folder} lacks {', '.join(lacking)}.\n{ways_on}")
    return Path(__file__).with_name("corpus.yaml"), folder
