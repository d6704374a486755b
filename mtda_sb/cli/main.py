"""The entry point: parse, run, and turn a user's mistake into a message."""

import io
import logging
import os
import sys
from collections.abc import Sequence

from mtda_sb.cli import commands
from mtda_sb.cli.arguments import parse
from mtda_sb.utils.errors import UserError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(sys.argv[1:] if argv is None else argv)
    from mtda_sb.utils.threads import share_the_cores  # after --help, which needs nothing

    share_the_cores()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show must not end the command
        sys.stdout.reconfigure(errors="backslashreplace")
    logger, handler = logging.getLogger("mtda_sb"), logging.StreamHandler(sys.stderr)
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    logger.addHandler(handler)
    if (arguments.command in ("train", "study") or getattr(arguments, "trust", False)) and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # so that a recipe can name a module in the working folder
    try:
        return getattr(commands, arguments.command)(arguments) or 0
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:  # after the install that only detects
        print(
            f"Error: this needs {error.name}, which is not installed. In the checkout, run: pip install .",
            file=sys.stderr,
        )
        return 1
    except KeyboardInterrupt as stop:
        print(str(stop) or "Stopped.", file=sys.stderr)
        return 128 + getattr(stop, "signal", 2)
    finally:
        logger.removeHandler(handler)
