#!/usr/bin/env python
"""`ppal run` as a script, for torchrun and for those used to MMDetection's tools."""

import sys

from ppal.cli import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
