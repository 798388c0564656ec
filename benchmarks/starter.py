"""Trains the starter, and scores it on the people held out of its training sets.

    python benchmarks/starter.py DATA RUN [--from MODEL] [--photos CROPS] [--set NAME=VALUE ...]

DATA holds Market-1501-v15.09.15/, CUHK01/, CUHK03's detected/ and labeled/, and PETA_dataset/.
CROPS is what photo_crops.py wrote. The same command resumes a run.
No test set is read here; benchmarks/unseen.py scores those.
"""

import argparse
import csv
import os
from pathlib import Path

from reidsdk.datasets import Crop, Dataset, read_dataset
from reidsdk.embedding import find_images
from reidsdk.files import replacing
from reidsdk.training import Source, Watcher, train
from reidsdk.training.tuning import trial_of


def cuhk03(data, split, kinds=("detected", "labeled")):
    paths = [path for kind in kinds for path in find_images(data / kind / split)]
    return [Crop(path, path.name[:4], str(int(path.stem[5:]) // 5)) for path in paths]


def sources(data, run, photos):
    """The training sets, as lists that leave the test and held-out people out."""

    def listed(name, crops, share):
        path = run / f"{name}.csv"
        with replacing(path) as partial, partial.open("w", newline="") as file:
            rows = [(crop.path, crop.person, crop.camera) for crop in crops]
            csv.writer(file).writerows([("path", "person", "camera"), *rows])
        return Source(path, share, name=name, terms=f"{name} is for research use only")

    def peta(name, share):
        folder, terms = data / "PETA_dataset" / name, "PETA is for research use only"
        return Source(folder, share, labelled=False, name=f"PETA's {name} crops", terms=terms)

    run.mkdir(parents=True, exist_ok=True)
    surveillance = [
        listed("Market-1501", read_dataset(data / "Market-1501-v15.09.15").train, 0.38),
        listed("CUHK03", cuhk03(data, "train"), 0.17),
        listed("CUHK01", read_dataset(data / "CUHK01").train, 0.14),
        peta("CUHK", 0.21),
        peta("MIT", 0.10),
    ]
    if not photos:
        return surveillance
    name = "people in COCO, PASCAL VOC and Flickr8k"
    terms = "COCO and PASCAL VOC are under Flickr's terms; Flickr8k is for research use only"
    return [*surveillance, Source(photos, 0.3, labelled=False, name=name, terms=terms)]


def held_out(data):
    """100 people of CUHK01 and 100 of CUHK03, each camera against the other."""
    crops = cuhk03(data, "val", ["detected"])
    halves = (tuple(crop for crop in crops if crop.camera == camera) for camera in "01")
    return [read_dataset(data / "CUHK01"), Dataset("CUHK03", (), *halves)]


class Printing(Watcher):
    def epoch(self, values):
        print(", ".join(f"{name} {value:.4g}" for name, value in values.items()), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--from", dest="start", default="market")
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--teacher", default="intel-0277")
    parser.add_argument("--set", dest="settings", nargs="+", default=[])
    parser.add_argument("--compile", dest="compiled", action="store_true")
    options = vars(parser.parse_args())
    data, run = options.pop("data").resolve(), options.pop("run")
    mixture = sources(data, run, options.pop("photos"))
    outcome = train(mixture, run, "starter", watcher=Printing(), **options)
    if os.environ.get("RANK", "0") != "0":  # one of torchrun's other processes
        return
    for dataset in held_out(data):
        report = trial_of(outcome.checkpoint.network, dataset).score()
        print(f"held out of {dataset.name}: {report.cmc[0]:.1%} / {report.mean_ap:.1%}")


if __name__ == "__main__":
    main()
