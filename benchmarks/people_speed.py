"""Groups generated tracks, beside FAISS's neighbours with scikit-learn's clustering.

    python benchmarks/people_speed.py [--tracks 100000] [--threads 1]

The peer is given the true casts, and the best of several thresholds by the labels. It is timed
for one: exact neighbours, then DBSCAN on their graph, the quickest of scikit-learn's methods.
Times are CPU seconds. Memory is the peak of the whole process, before the peer is loaded.
"""

import argparse
import resource
import time

import numpy as np

from people import pair_f1
from reidsdk import group

DIMENSION, CAMERAS, NEIGHBOURS = 256, 12, 12


def generated(count):
    """About five tracks a person. Looks have a falling spectrum, as a real model's vectors do."""
    random = np.random.default_rng(0)
    spectrum = np.exp(-np.arange(DIMENSION, dtype=np.float32) / 70)
    spectrum /= np.linalg.norm(spectrum)

    def draw(rows):
        return random.standard_normal((rows, DIMENSION), np.float32) * spectrum

    people, cameras = random.integers(count // 5, size=count), random.integers(CAMERAS, size=count)
    vectors, casts = draw(count // 5)[people], 0.5 * draw(CAMERAS)
    for rows in np.array_split(np.arange(count), 50):
        noise = random.uniform(0.4, 1.0, (len(rows), 1)) * draw(len(rows))
        vectors[rows] += noise + casts[cameras[rows]]
    return vectors, people, cameras, casts


def peer(vectors, people, threads):
    import faiss
    from scipy.sparse import csr_matrix
    from sklearn.cluster import DBSCAN

    faiss.omp_set_num_threads(threads)
    start = time.process_time()
    faiss.normalize_L2(vectors)
    index = faiss.IndexFlatIP(DIMENSION)
    index.add(vectors)
    scores, rows = index.search(vectors, NEIGHBOURS + 1)
    starts = np.arange(0, rows.size + 1, NEIGHBOURS + 1)
    graph = csr_matrix((np.maximum(1 - scores, 1e-9).ravel(), rows.ravel(), starts))
    searching, results = time.process_time() - start, []
    for threshold in np.arange(0.46, 0.66, 0.02):
        start = time.process_time()
        found = DBSCAN(1 - threshold, min_samples=1, metric="precomputed").fit_predict(graph)
        results.append((pair_f1(found, people), searching + time.process_time() - start, found))
    return max(results, key=lambda result: result[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tracks", type=int, default=100_000)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--alone", action="store_true", help="leave the peer out")
    options = parser.parse_args()
    vectors, people, cameras, casts = generated(options.tracks)
    start = time.process_time()
    found = group(vectors, None, cameras, threads=options.threads)
    ours = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3  # Linux gives kilobytes.
    print(f"{len(vectors):,} tracks of {len(np.unique(people)):,} people")
    print(f"reidsdk: {ours:.1f} s, F1 {pair_f1(found.people, people):.3f}, ", end="")
    print(f"{found.count:,} people at {found.threshold}, {peak:.0f} MB", flush=True)
    if not options.alone:
        f1, theirs, labels = peer(vectors - casts[cameras], people, options.threads)
        print(f"FAISS and scikit-learn: {theirs:.1f} s, F1 {f1:.3f}, {labels.max() + 1:,} people")
        print(f"{theirs / ours:.1f}x")


if __name__ == "__main__":
    main()
