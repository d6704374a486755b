"""Which device to work on."""

import os

import torch

from mtda_sb.utils.errors import UserError


def choose_device(wanted: str | torch.device | None) -> str:
    """By default a CUDA GPU if there is one. Under torchrun, `cuda` is the process's own.

    Other accelerators, such as Apple's MPS, have never been run, and are used only when they are named.
    """
    device = str(wanted or ("cuda" if torch.cuda.is_available() else "cpu"))
    if device == "cuda":
        device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    check_device(device)
    return device


def check_device(device: str) -> None:
    try:
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"The device {device!r} cannot be used ({str(error).splitlines()[0]}). Try cpu.") from None
