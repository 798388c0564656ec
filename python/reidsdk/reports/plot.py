"""A picture of the two score distributions, with the threshold between them."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from reidsdk.calibration.thresholds import Scores
from reidsdk.files import StrPath, replacing
from reidsdk.models.card import Threshold

_WIDTH, _HEIGHT = 1200, 680
_LEFT, _RIGHT, _TOP, _BOTTOM = 90, 1150, 150, 590
_BARS = 80
_INK, _RULE = (30, 30, 30), (225, 225, 225)
_STRANGERS, _KNOWN = (213, 94, 0, 160), (0, 114, 178, 160)


def plot_scores(path: StrPath, scores: Scores, threshold: Threshold | None) -> None:
    """Draws the `scores` of strangers and of known people, and `threshold`, in a PNG at `path`."""
    cosines = np.linspace(-1, 1, len(scores.known), endpoint=False)
    low = float(cosines[np.searchsorted(np.cumsum(scores.strangers + scores.known), 1e-3)])
    low = min(low, threshold.similarity) if threshold else low
    unit = 10.0 ** np.floor(np.log10((1 - low) / 2))
    ticks = 1 - unit * np.arange(np.ceil((1 - low) / unit) + 1)
    edges = np.linspace(ticks[-1], 1, _BARS + 1)
    shares = [np.histogram(cosines, edges, weights=w)[0] for w in (scores.strangers, scores.known)]
    tallest = 1.05 * max(each.max() for each in shares)

    def across(cosine: float) -> float:
        return float(_LEFT + (_RIGHT - _LEFT) * (cosine - edges[0]) / (1 - edges[0]))

    def up(share: float) -> float:
        return float(_BOTTOM - (_BOTTOM - _TOP) * share / tallest)

    image = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
    draw, font = ImageDraw.Draw(image, "RGBA"), ImageFont.load_default(20)

    def write(x: float, y: float, text: str, anchor: str) -> None:
        draw.text((x, y), text, _INK, font, anchor)

    for share in np.linspace(0, tallest, 5):
        draw.line((_LEFT, up(share), _RIGHT, up(share)), _RULE)
        write(_LEFT - 8, up(share), f"{share:.1%}", "rm")
    for tick in ticks[:: 1 + len(ticks) // 12]:
        draw.line((across(tick), _BOTTOM, across(tick), _BOTTOM + 6), _INK)
        write(across(tick), _BOTTOM + 12, f"{round(tick, 6) + 0:g}", "mt")
    write((_LEFT + _RIGHT) / 2, _HEIGHT - 30, "Best cosine found, by share of searches", "mm")

    met = round(scores.gallery_size / scores.rate_scale)
    kind = "tracks" if scores.pooled else "crops"
    legend = [f"Strangers, among {met:,} {kind}", f"Known people, among their own {kind}"]
    if threshold:
        legend[0] += f": {threshold.false_match_rate / scores.rate_scale * 100:.3g}% pass"
        legend[1] += f": {threshold.true_match_rate:.1%} pass"
    for line, (bars, colour) in enumerate(zip(shares, (_STRANGERS, _KNOWN), strict=True)):
        for at in np.flatnonzero(bars):
            draw.rectangle(
                (across(edges[at]), up(bars[at]), across(edges[at + 1]) - 1, _BOTTOM), colour
            )
        draw.rectangle((_LEFT, 30 + 32 * line, _LEFT + 20, 50 + 32 * line), colour)
        write(_LEFT + 32, 40 + 32 * line, legend[line], "lm")
    if threshold:
        x = across(threshold.similarity)
        draw.line((x, _TOP - 15, x, _BOTTOM), _INK, 3)
        write(min(x, _RIGHT - 50), _TOP - 22, f"Threshold {threshold.similarity:.4f}", "mb")
    with replacing(path) as partial:
        image.save(partial, "PNG")
