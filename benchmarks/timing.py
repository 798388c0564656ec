"""Side-by-side timing."""

import time
from collections.abc import Callable, Mapping
from statistics import median
from typing import Any


def race(
    calls: Mapping[str, Callable[[], Any]], rounds: int = 3, seconds: float = 0.1
) -> tuple[dict[str, float], dict[str, Any]]:
    """Each call's time in seconds, and its result.

    The calls take turns. In a turn a call repeats for at least `seconds`, and its time is the
    median of its best turn. A pause between turns lets a peer's spinning threads fall asleep.
    """
    times, results = dict.fromkeys(calls, float("inf")), {}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.12)
            taken, end = [], time.perf_counter() + seconds
            while not taken or time.perf_counter() < end:
                start = time.perf_counter()
                results[name] = call()
                taken.append(time.perf_counter() - start)
            times[name] = min(times[name], median(taken))
    return times, results


def show(work: str, times: Mapping[str, float], note: str = "") -> None:
    """Prints one line; the first time is ours."""
    ours, *peers = times.values()
    listed = ", ".join(
        f"{name} {1e3 * taken:,.{3 if taken < 0.01 else 1}f}" for name, taken in times.items()
    )
    ratio = f"{min(peers) / ours:5.1f}x" if peers else " " * 6
    print(f"{work:<52} {ratio}  {listed} ms  {note}", flush=True)
