"""How many threads to use, and how they wait. The user's own settings win."""

import os

from joblib import cpu_count

# How long a thread looks for work before it sleeps. OpenMP's own 300,000 keep the working thread off its core when
# another program runs, and waking it for every operation costs a quiet virtual machine a sixth of its speed.
SPINS = "300"


def thread_count() -> int:
    """The cores that this process may use, within a container's quota."""
    given = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(given) if given.isdecimal() and int(given) else cpu_count()


def share_the_cores() -> None:
    """For a machine that has other work too. It takes effect only before PyTorch is imported."""
    if not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME"} & os.environ.keys():
        os.environ.update(GOMP_SPINCOUNT=SPINS, KMP_BLOCKTIME="0")
    if not {"OMP_NUM_THREADS", "MKL_NUM_THREADS"} & os.environ.keys() and cpu_count() < (os.cpu_count() or 1):
        os.environ["OMP_NUM_THREADS"] = str(cpu_count())
