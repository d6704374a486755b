"""The parts of DCASE 2024 Task 4 that anyone can download. They lie in the folder of the whole."""

from pathlib import Path

from mtda_sb.config.datasets import dataset_script
from mtda_sb.utils.errors import UserError

FOLDER = "dcase2024"
DOWNLOADS, AFTER_DOWNLOAD = (dataset_script("dcase2024")[name] for name in ("DOWNLOADS", "AFTER_DOWNLOAD"))


def prepare(folder: Path) -> tuple[Path, Path]:
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder}. Run `mtda-sb download dcase2024`, or add --data_folder DIR.")
    return Path(__file__).with_name("corpus.yaml"), folder
