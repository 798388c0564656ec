"""Builds a TensorRT engine: `python tools/build_engine.py MODEL.onnx -o MODEL.engine`."""

import sys

from reidsdk.cli import main

if __name__ == "__main__":
    main(["build-engine", *sys.argv[1:]])
