"""Train a sound event detector: python train.py hparams/demo.yaml"""

import sys

from mtda_sb.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
