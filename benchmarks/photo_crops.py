"""Cuts the upright people out of everyday photographs, for the starter to be distilled on.

    python benchmarks/photo_crops.py PHOTOS CROPS [--pixel-aspect 1.33]

Surveillance sets show a few places, seasons and cameras. Photographs show many, and a teacher
needs no labels for them.
"""

import argparse
from pathlib import Path

from PIL import Image

from reidsdk.embedding import find_images
from reidsdk.embedding.images import read_image
from reidsdk.video import Detector

LEAST_SCORE, LEAST_HEIGHT, LEAST_SLENDERNESS = 0.95, 56, 1.6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("crops", type=Path)
    parser.add_argument("--pixel-aspect", type=float, default=1.0, help="for squeezed copies")
    options = parser.parse_args()
    options.crops.mkdir(parents=True, exist_ok=True)
    detector = Detector()
    for path in find_images(options.photos):
        pixels = read_image(path)
        for number, box in enumerate(detector(pixels, options.pixel_aspect)):
            left, top, right, bottom, score = box
            least = max(LEAST_HEIGHT, LEAST_SLENDERNESS * (right - left) * options.pixel_aspect)
            if score >= LEAST_SCORE and bottom - top >= least:
                crop = Image.fromarray(pixels).crop((left, top, right, bottom))
                crop.save(options.crops / f"{path.stem}-{number}.png")


if __name__ == "__main__":
    main()
