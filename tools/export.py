"""Exports a trained network: `python tools/export.py RUN -o MODEL.onnx`."""

import sys

from reidsdk.cli import main

if __name__ == "__main__":
    main(["export", *sys.argv[1:]])
