"""DCASE 2024 Task 4 is read where it lies, in the layout of the official baseline."""

from pathlib import Path

from mtda_sb.utils.downloads import Resource
from mtda_sb.utils.errors import UserError

MAESTRO = "https://zenodo.org/records/7244360/files"
MAESTRO_LICENCE = "non-commercial use only; see https://zenodo.org/records/7244360"
DOWNLOADS = [
    Resource(
        "https://zenodo.org/record/6444477/files/audioset_strong.tsv",
        "metadata/train/audioset_strong.tsv",
        "see https://zenodo.org/record/6444477",
    ),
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
    ),
    Resource(
        f"{MAESTRO}/development_audio.zip",
        "MAESTRO_original/maestro_dev/development_audio",
        MAESTRO_LICENCE,
        landmark="cafe_restaurant",
    ),
]
AFTER_DOWNLOAD = """\
DESED's real clips are cut from YouTube videos and cannot be passed on. Fetch them and their tables with the `desed`
package (https://github.com/turpaultn/DESED), and ask the DCASE Task 4 organisers for clips that have vanished.
Under {folder}, they belong in:
  audio/train/weak                 metadata/train/weak.tsv
  audio/train/unlabel_in_domain    metadata/train/unlabel_in_domain.tsv
  audio/train/strong_label_real    (optional)
  audio/validation/validation      metadata/validation/validation.tsv"""


def prepare(folder: Path) -> tuple[Path, Path]:
    """The corpus file, and the folder that its paths start from."""
    if not folder.is_dir():
        raise UserError(
            f"The DCASE 2024 Task 4 data (DESED and MAESTRO Real) is missing: there is no folder {folder}.\n"
            "  If you have the official baseline's data:  add --data_folder DIR\n"
            "  To fetch what is public:                   mtda-sb download dcase2024\n"
            "  To train on your own recordings:           add --corpus FILE\n"
            "  To try the toolkit with no data:           python train.py hparams/demo.yaml (or: mtda-sb train demo)\n"
            + AFTER_DOWNLOAD.format(folder=folder)
        )
    return Path(__file__).with_name("corpus.yaml"), folder
