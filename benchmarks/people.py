"""Scores Site, group and label-free thresholds, which see no person labels, against the labels.

    python benchmarks/people.py DATA [MODEL] [--sets ward market] [--vectors FILE.npz ...]

DATA holds WARD/ at any depth, and Market-1501-v15.09.15/. A person's crops from one camera are a
track. Small sites are seeded draws of people. --vectors takes files from `reidsdk embed`.
"""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reidsdk import Embedder, Site, evaluate, group
from reidsdk.datasets import read_dataset
from reidsdk.embedding import find_images
from reidsdk.errors import InputError
from reidsdk.evaluation.vectors import embed_paths
from reidsdk.gallery import estimate_threshold, threshold_for

DRAWS, SPLITS = 20, 4


class Crops(NamedTuple):
    vectors: np.ndarray
    people: np.ndarray
    cameras: np.ndarray

    def take(self, rows):
        return Crops(*(each[rows] for each in self))

    def of_some(self, count, random):
        return self.take(np.isin(self.people, random.choice(np.unique(self.people), count, False)))


def pair_f1(found, people):
    """The F1 of the pairs of rows that are called one person."""

    def pairs(labels):
        sizes = np.unique(labels, return_counts=True)[1]
        return (sizes * (sizes - 1)).sum()

    both = found * (people.max() + 1) + people
    return 2 * pairs(both) / (pairs(found) + pairs(people)) if pairs(found) + pairs(people) else 1.0


def with_and_without(queries, gallery):
    """Rank-1 and mAP in points: plain, with a site fitted on the gallery, and with the site but
    no camera for the queries."""
    site, scores = Site.fit(gallery.vectors, gallery.cameras), []
    clean = site.apply(gallery.vectors, gallery.cameras)
    for asked, searched in (
        (queries.vectors, gallery.vectors),
        (site.apply(queries.vectors, queries.cameras), clean),
        (site.apply(queries.vectors), clean),
    ):
        ids = {"query_ids": queries.people, "gallery_ids": gallery.people}
        cameras = {"query_cameras": queries.cameras, "gallery_cameras": gallery.cameras}
        report = evaluate(asked, searched, **ids, **cameras)
        scores.append((100 * report.cmc[0], 100 * report.mean_ap))
    return np.array(scores)


def show_site(queries, gallery):
    scores = (f"{a:.1f} / {b:.1f}" for a, b in with_and_without(queries, gallery))
    print("  Site: plain {}, calibrated {}, with no query cameras {}".format(*scores))
    for count in (2, 3, 5, 10):
        random, gains = np.random.default_rng(count), []
        for _ in range(DRAWS):
            asked = queries.of_some(count, random)
            scores = with_and_without(asked, gallery.take(np.isin(gallery.people, asked.people)))
            gains.append(scores[1] - scores[0])
        mean, least = np.mean(gains, axis=0), np.min(gains, axis=0)
        print(f"    {count} people: gain {mean[0]:+.1f} / {mean[1]:+.1f}, ", end="")
        print(f"worst draw {least[0]:+.1f} / {least[1]:+.1f}")


def show_groups(crops):
    everyone = len(np.unique(crops.people))
    for count, draws in ((everyone, 1), (20, DRAWS), (5, DRAWS)):
        for kind in ("tracks", "crops", "crops, no cameras", "one crop each"):
            random, results = np.random.default_rng(count), []
            for _ in range(draws):
                some = crops.of_some(count, random)
                if kind == "one crop each":
                    some = some.take(random.permutation(len(some.people)))
                    some = some.take(np.unique(some.people, return_index=True)[1])
                cameras = None if kind == "crops, no cameras" else some.cameras
                # Track names hold only within a camera, so these tell nothing across cameras.
                found = group(
                    some.vectors, None, cameras, some.people if kind == "tracks" else None
                )
                rows = np.arange(len(some.people))
                if kind == "tracks":
                    rows = np.unique([some.people, some.cameras], axis=1, return_index=True)[1]
                f1 = pair_f1(found.people[rows], some.people[rows])
                results.append((f1, found.count, abs(found.count / count - 1), found.threshold))
            f1, counted, error, threshold = np.mean(results, axis=0)
            scored = "" if kind == "one crop each" else f"F1 {f1:.3f}, "
            print(f"  group, {count} people, {kind}: {scored}count {counted:.1f} ", end="")
            print(f"(off by {error:.1%}), threshold {threshold:.2f}", flush=True)


def matched(strangers, known, size, threshold, random):
    """The share of searches for a stranger that match, in galleries drawn from `known`."""
    galleries = (random.choice(known, size, replace=False) for _ in range(4000 // size))
    return np.mean([(strangers @ each.T).max(axis=1) >= threshold for each in galleries])


def show_thresholds(crops, card):
    """Thresholds are placed on half of the people. The other half are the strangers."""
    ratios = {}
    for seed in range(SPLITS):
        random = np.random.default_rng(seed)
        known = crops.of_some(len(np.unique(crops.people)) // 2, random)
        others = crops.take(~np.isin(crops.people, known.people))
        known, others = (
            each.take(random.permutation(len(each.people))[:most])
            for each, most in ((known, 3000), (others, 1500))
        )
        site = Site.fit(known.vectors, known.cameras)
        plain = others.vectors, known.vectors
        clean = [site.apply(each.vectors, each.cameras) for each in (others, known)]
        for size, rate in ((100, 0.05), (100, 0.1), (1000, 0.05), (1000, 0.1), (100, 0.01)):
            for name, vectors in (("plain", plain), ("calibrated", clean), ("default", plain)):
                with suppress(InputError):
                    options = {"gallery_size": size, "false_match_rate": rate}
                    if name == "default":
                        found = threshold_for(card, **options)
                    else:
                        options["site"] = site if name == "calibrated" else None
                        found = estimate_threshold(known.vectors, known.cameras, **options)
                    share = matched(*vectors, size, found.similarity, random)
                    ratios.setdefault((name, size, rate), []).append(share / rate)
    for (name, size, rate), each in sorted(ratios.items()):
        print(f"  threshold, {name}, {rate:.0%} of {size}: true rate {np.mean(each):.2f}x ", end="")
        print(f"({min(each):.2f} to {max(each):.2f}; {SPLITS - len(each)} refused)")


def ward(data):
    """Every second picture is ranked, with every third of those as a query."""
    paths = find_images(next(data.glob("**/WARD/")))
    labelled = [(path, path.name[:4], path.name[4:8]) for path in paths]
    rows = np.arange(len(paths))
    return labelled, rows[::6], rows[::2][rows[::2] % 6 > 0]


def market(data):
    """The test people alone: distractors and junk are scraps of them, and no people to count."""
    dataset = read_dataset(data / "Market-1501-v15.09.15")
    crops = [crop for crop in dataset.query + dataset.gallery if int(crop.person) > 0]
    rows, queries = np.arange(len(crops)), len(dataset.query)
    return [(c.path, c.person, c.camera) for c in crops], rows[:queries], rows[queries:]


def report(crops, queries, gallery, card):
    show_site(crops.take(queries), crops.take(gallery))
    show_groups(crops)
    show_thresholds(crops, card)


def main():
    readers = {"ward": ward, "market": market}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--sets", nargs="+", choices=readers, default=list(readers))
    parser.add_argument("--vectors", nargs="+", type=Path, help="one file for each set")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    embedder = Embedder(options.model, threads=options.threads)
    for name, saved in zip(options.sets, options.vectors or [None] * 2, strict=False):
        labelled, queries, gallery = readers[name](options.data)
        paths, *labels = zip(*labelled, strict=True)
        vectors = embed_paths(embedder, paths, saved=saved).vectors
        print(f"{name}, {embedder.card.name}")
        codes = (np.unique(each, return_inverse=True)[1] for each in labels)
        report(Crops(vectors, *codes), queries, gallery, embedder.card)


if __name__ == "__main__":
    main()
