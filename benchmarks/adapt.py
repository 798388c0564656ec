"""Adapts models to half of WARD's people, with no labels, and scores them on the other half.

python benchmarks/adapt.py DATA SCRATCH MODEL...
"""

import argparse
import shutil
import time
from pathlib import Path

from unseen import ward

from reidsdk import Embedder
from reidsdk.deploy.adapt import adapt
from reidsdk.embedding import find_images
from reidsdk.evaluation.scoring import Trial
from reidsdk.evaluation.vectors import embed_test_split
from reidsdk.models.named import locate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("models", nargs="+")
    options = parser.parse_args()
    whole, site = ward(options.data), options.scratch / "site"
    test = whole.without({c.path for c in whole.query + whole.gallery if int(c.person) % 2})
    for path in find_images(whole.query[0].path.parent):
        if int(path.name[:4]) % 2:
            (site / path.name[4:8]).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, site / path.name[4:8])
    for model in options.models:
        output = options.scratch / f"{Path(model).stem}.onnx"
        started = time.monotonic(), time.process_time()
        result = adapt(site, output, start=model)
        taken = time.monotonic() - started[0], time.process_time() - started[1]
        print(f"{model}: {taken[0]:.0f} s, {taken[1]:.0f} s of CPU; {result.people} people found;")
        print(f"  its own check gave {result.before:.3f} and {result.after:.3f}")
        print("  adapted" if result.checkpoint else "  the old model is kept")
        for title, each in (("before", locate(model)), ("after", output)):
            report = Trial.of(test, embed_test_split(Embedder(each), test)).score()
            print(f"  {title}: {100 * report.cmc[0]:.1f} / {100 * report.mean_ap:.1f}", flush=True)


if __name__ == "__main__":
    main()
