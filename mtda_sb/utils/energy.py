"""Energy tracking with CodeCarbon, which DCASE asks for."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mtda_sb.utils.errors import UserError

ENERGY_FILE = "energy_train.csv"


@contextmanager
def tracking_energy(path: Path | None) -> Iterator[None]:
    """Append the block's energy use to a CSV file. With None, do nothing.

    The offline tracker sends nothing anywhere. The country only scales the emissions, not the energy.
    """
    if path is None:
        yield
        return
    try:
        from codecarbon import OfflineEmissionsTracker
    except ImportError:
        raise UserError(
            "Energy tracking needs the energy extra. In the checkout, run: pip install '.[energy]'"
        ) from None
    path.parent.mkdir(parents=True, exist_ok=True)
    with OfflineEmissionsTracker(
        country_iso_code="FRA", output_dir=str(path.parent), output_file=path.name, log_level="error"
    ):
        yield
