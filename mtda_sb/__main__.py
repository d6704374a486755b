"""`python -m mtda_sb` is the mtda-sb command."""

import sys

from mtda_sb.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
