"""`python train.py --model NAME` is `zoo train --model NAME`. Try `--help`."""

import sys

from zoo.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
