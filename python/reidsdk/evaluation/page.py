"""The evaluation report: one HTML page that needs no other file, no script and no network."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from importlib.resources import files
from string import Template
from typing import NamedTuple

from reidsdk.datasets import Crop
from reidsdk.evaluation.metrics import Report
from reidsdk.evaluation.scoring import MAX_CAMERAS, Failure, PairScore, Trial
from reidsdk.files import StrPath, check_suffix, write_whole
from reidsdk.models.card import ModelCard
from reidsdk.ranking import Rerank
from reidsdk.reports.sheet import data_address, thumbnail

_COLOURS = ("#475467", "#2f5bd3", "#d9730d", "#12805c", "#9b3fc4", "#c4306b")
_RANKS = 20


class Run(NamedTuple):
    """One way of ranking, and what `Trial.score` gave for it."""

    label: str
    rerank: Rerank
    report: Report

    def figures(self) -> dict[str, float]:
        """The usual scores as fractions, by their usual names."""
        ranks = {f"Rank-{rank}": float(self.report.cmc[rank - 1]) for rank in (1, 5, 10, 20)}
        return ranks | {"mAP": self.report.mean_ap, "mINP": self.report.mean_inp}


def write_report(
    path: StrPath,
    trial: Trial,
    runs: Sequence[Run],
    card: ModelCard,
    trained: int = 0,
) -> None:
    """Writes every run's scores and curve, and the last one's camera pairs and worst queries.

    `trained` is how many people were left out because the model was trained on them.
    """
    check_suffix(path, "a report", ".html", ".htm")
    data, last = trial.dataset, runs[-1]
    template = Template(files(__package__).joinpath("page.html").read_text("utf-8"))
    page = template.substitute(
        dataset=escape(data.name),
        model=escape(f"{card.name} ({card.precision}, {card.fingerprint[:12]})"),
        sizes=f"{len(data.query):,} queries, {len(data.gallery):,} gallery pictures",
        protocol=escape(last.report.protocol),
        skipped=f"{last.report.skipped:,}",
        trained=f" People left out, as the model was trained on them: {trained:,}." * (trained > 0),
        detailed=escape(last.label),
        scores=_scores(runs),
        curve=_curve(runs),
        pairs=_pairs(trial.camera_pairs(last.rerank)),
        max_cameras=MAX_CAMERAS,
        worst="".join(map(_failure, trial.worst(last.report, last.rerank)))
        or "<p>Every query ranks all of its person's pictures first.</p>",
    )
    write_whole(path, page.encode(errors="replace"))


def _colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def _scores(runs: Sequence[Run]) -> str:
    head = "".join(f"<th>{name}</th>" for name in runs[0].figures())
    rows = "".join(
        f'<tr><th><i style="background:{_colour(number)}"></i>{escape(run.label)}</th>'
        + "".join(f"<td>{value:.1%}</td>" for value in run.figures().values())
        + "</tr>"
        for number, run in enumerate(runs)
    )
    return f'<table class="scores"><tr><th>Ranking</th>{head}</tr>{rows}</table>'


def _curve(runs: Sequence[Run]) -> str:
    lowest = 100 * min(run.report.cmc[0] for run in runs)
    step = next(step for step in (1, 2, 5, 10, 20) if 100 - lowest <= 6 * step)
    floor = min(100 - step, step * math.floor(lowest / step))

    def x(rank: int) -> float:
        return round(48 + 456 * (rank - 1) / (_RANKS - 1), 1)

    def y(percent: float) -> float:
        return round(12 + 270 * (100 - percent) / (100 - floor), 1)

    parts = ['<text x="276" y="326" text-anchor="middle">Rank</text>']
    for level in range(floor, 101, step):
        parts.append(f'<path d="M{x(1)} {y(level)}H{x(_RANKS)}" stroke="#e4e7ec"/>')
        parts.append(f'<text x="40" y="{y(level) + 4}" text-anchor="end">{level}%</text>')
    for rank in (1, 5, 10, 15, 20):
        parts.append(f'<text x="{x(rank)}" y="304" text-anchor="middle">{rank}</text>')
    for number, run in enumerate(runs):
        shares = {rank: 100 * run.report.cmc[rank - 1] for rank in range(1, _RANKS + 1)}
        line = " ".join(f"{x(rank)},{y(share)}" for rank, share in shares.items())
        colour = _colour(number)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += (
            f'<circle cx="{x(rank)}" cy="{y(share)}" r="3" fill="{colour}">'
            f"<title>{escape(run.label)}, rank {rank}: {share:.1f}%</title></circle>"
            for rank, share in shares.items()
        )
    return f'<svg viewBox="0 0 520 334" role="img" aria-label="CMC curve">{"".join(parts)}</svg>'


def _pairs(pairs: Mapping[tuple[str, str], PairScore]) -> str:
    if not pairs:
        return "<p>Nobody in this data set is labelled as seen by two cameras.</p>"
    sources, targets = (
        sorted({pair[side] for pair in pairs}, key=lambda c: (len(c), c)) for side in (0, 1)
    )
    low, high = (pick(score.mean_ap for score in pairs.values()) for pick in (min, max))

    def cell(source: str, target: str) -> str:
        if (score := pairs.get((source, target))) is None:
            return '<td class="empty"></td>'
        weakness = (high - score.mean_ap) / max(high - low, 0.2)
        return (
            f'<td style="background:rgb(240 140 40/{0.05 + 0.6 * weakness:.2f})" '
            f'title="{score.queries:,} queries"><b>{score.mean_ap:.1%}</b>'
            f"<small>{score.rank1:.1%}</small></td>"
        )

    head = "".join(f"<th>{escape(camera)}</th>" for camera in targets)
    rows = "".join(
        f"<tr><th>{escape(source)}</th>{''.join(cell(source, target) for target in targets)}</tr>"
        for source in sources
    )
    return f'<table class="pairs"><tr><th>from \\ to</th>{head}</tr>{rows}</table>'


def _failure(failure: Failure) -> str:
    query = failure.query
    ranking = "".join(
        _figure(
            crop, f"#{rank} &nbsp;{cosine:.2f}", "right" if crop.person == query.person else "wrong"
        )
        for rank, (crop, cosine) in enumerate(failure.ranking, 1)
    )
    wanted = "".join(_figure(crop, f"{cosine:.2f}", "right") for crop, cosine in failure.wanted)
    return (
        f"<article><h3>{escape(query.path.name)}<span>average precision "
        f"{failure.average_precision:.1%}, first true match at rank "
        f'{failure.first_match + 1:,}</span></h3><div class="strip">'
        f"<div>{_figure(query, 'Query', 'query')}</div><div>{ranking}</div><div>{wanted}</div>"
        "</div></article>"
    )


def _figure(crop: Crop, heading: str, kind: str) -> str:
    name = escape(crop.path.name)
    camera = f"<br>camera {escape(crop.camera)}" if crop.camera else ""
    return (
        f'<figure class="{kind}"><b>{heading}</b><img alt="{name}" title="{name}" '
        f'src="{data_address(thumbnail(crop.path, 80, 168), 85)}">'
        f"<figcaption>{escape(crop.person)}{camera}</figcaption></figure>"
    )
