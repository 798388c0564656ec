"""The models that have names: two in the package, and two that Intel publishes."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from reidsdk.errors import ModelError
from reidsdk.files import StrPath, write_whole
from reidsdk.models.card import ModelCard, default_thresholds
from reidsdk.models.download import Published, fetch, home
from reidsdk.models.onnx_file import read_card
from reidsdk.progress import Progress

STARTER = Path(__file__).parent.parent / "assets" / "starter.onnx"
STARTER_INT8 = STARTER.with_name("starter-int8.onnx")
# Intel's own copies of two Open Model Zoo models, at a commit that cannot change.
_INTEL = (
    "https://raw.githubusercontent.com/OpenVisualCloud/Smart-City-Sample/"
    "b047eb26777849d5c8575b7e6d1250d1c1545486/analytics/"
)
_INTEL_TERMS = "Apache-2.0, copyright Intel Corporation"
_REID = _INTEL + "entrance/models/person_reidentification_2021R1/1/FP16"
_DETECTOR = _INTEL + "object/models/person_detection_2020R2/1/FP32"

_INTEL_0277 = ModelCard(
    name="intel-0277",
    fingerprint="9965de45bca6be96b3fb18a4a5cf09fe",
    height=256,
    width=128,
    dimension=256,
    training_data="Intel's person-reidentification-retail-0277, whose data is undisclosed",
    terms=f"person-reidentification-retail-0277 is {_INTEL_TERMS}",
    accuracy={"unseen_rank1": 0.734, "rank1": 0.961, "mean_ap": 0.877},
    thresholds=default_thresholds(  # From benchmarks/default_thresholds.py.
        (0.539, 0.571, 0.612, 0.641, 0.668, 0.701, 0.724, 0.746, 0.772, 0.791, 0.843, 0.883),
        (0.59, 0.47, 0.34, 0.25, 0.18, 0.1, 0.06, 0.03, 0.01, 0.01, 0.0, 0.0),
    ),
)


@dataclass(frozen=True)
class NamedModel:
    """`speed` is in crops, or for a detector frames, a second: see docs/figures.md for the method.

    A model with no `files` is in the package. Any other is downloaded and converted on first use.
    """

    name: str
    purpose: str
    speed: int
    files: tuple[Published, ...] = ()
    published_card: ModelCard | None = None

    @property
    def path(self) -> Path:
        """Where its ONNX file is, or will be."""
        stem = self.name.removesuffix("-fp32")
        return (home() if self.files else STARTER.parent) / f"{stem}.onnx"

    @property
    def card(self) -> ModelCard | None:
        """Known with no download. A detector has none."""
        return self.published_card if self.files else _packaged_card(self.path)

    @property
    def terms(self) -> str:
        """What it may be used for."""
        return self.card.terms if self.card else _INTEL_TERMS

    def is_here(self) -> bool:
        """Whether it can be used with no network."""
        return self.path.is_file() or all(each.is_here() for each in self.files)

    def summary(self) -> dict[str, Any]:
        """What `reidsdk models` shows of it, as JSON values."""
        told = {name: getattr(self, name) for name in ("name", "purpose", "terms", "speed")}
        accuracy = dict(self.card.accuracy) if self.card else {}
        return told | {"accuracy": accuracy, "here": self.is_here(), "path": str(self.path)}


_packaged_card: Callable[[Path], ModelCard] = cache(read_card)


def _ir(folder: str, stem: str, *files: tuple[int, str]) -> tuple[Published, ...]:
    return tuple(
        Published(folder, stem + suffix, *file)
        for suffix, file in zip((".xml", ".bin"), files, strict=True)
    )


MODELS = {
    model.name: model
    for model in (
        NamedModel("starter", "The default, for any cameras. A CPU runs it in INT8", 704),
        NamedModel("starter-fp32", "The same, in FP32 on a CPU too", 411),
        NamedModel("market", "0.1.0's starter, for galleries that it made", 392),
        NamedModel(
            "intel-0277",
            "The starter's teacher: more accurate, and slower",
            172,
            _ir(
                _REID,
                "person-reidentification-retail-0277",
                (504_725, "cc7612d775eef845ae28e1723f9ffe816da1d0d6a0e700882837f798e1949df6"),
                (4_178_812, "105f5897019274c6373c00ecaee2f2cbbb6f7e9cc8e371796536fc95bd1a1167"),
            ),
            _INTEL_0277,
        ),
        NamedModel(
            "intel-0013",
            "Finds people in video frames",
            39,
            _ir(
                _DETECTOR,
                "person-detection-retail-0013",
                (358_360, "97c32b9b4c2e4cda309c8e21d582db1b5818b4c9d7f30039e8869360cf0f0869"),
                (2_891_364, "6f09cb7061328942f9d5e9fc81631a4234be66a26daa50cd672d4077ee82ad44"),
            ),
        ),
    )
}


def is_name(model: StrPath) -> bool:
    """Whether `model` means a named model. A file, or a training run, of that name comes first."""
    own = Path(model), Path(model, "model.safetensors")
    return os.fspath(model) in MODELS and not any(each.is_file() for each in own)


def locate(model: StrPath | None, progress: Progress | None = None) -> Path:
    """The file of a model given by its name or its path; None is the starter.

    One of Intel's is first downloaded, checked and converted, unless that has been done. If it
    cannot be had, `ModelError` says which files to put where.
    """
    if model is None:
        return STARTER
    if not is_name(model):
        path = Path(model)
        if path.name == os.fspath(model) and not (path.suffix or os.path.lexists(path)):
            raise ModelError(f"{model}: no such file, and none of the names {', '.join(MODELS)}")
        return path
    named = MODELS[os.fspath(model)]
    if named.files and not named.path.is_file():
        fetch(named.name, named.files, progress)
        _convert(named)
    return named.path


def is_default(model: StrPath | None) -> bool:
    """Whether `model` asks for the starter at whichever precision suits the device."""
    return model is None or (os.fspath(model) == "starter" and is_name(model))


def list_models(wanted: Iterable[str] = ()) -> list[NamedModel]:
    """Every named model, after fetching the `wanted` ones as `locate` does."""
    for name in wanted:
        if name not in MODELS:
            raise ModelError(f"no model is named {name!r}; the names are {', '.join(MODELS)}")
        locate(name)
    return list(MODELS.values())


def name_of(fingerprint: str) -> str | None:
    """The name of the model whose vectors have this fingerprint, if it has one."""
    cards = ((name, model.card) for name, model in MODELS.items())
    return next((name for name, card in cards if card and card.fingerprint == fingerprint), None)


def _convert(named: NamedModel) -> None:
    from reidsdk.models.onnx_package import with_card
    from reidsdk.models.openvino import read_ir
    from reidsdk.models.surround import PROJECTS, find_ports, surround

    model = read_ir(named.files[0].path)
    if card := named.card:
        ports = find_ports(model, named.name, None, None)
        model = with_card(surround(model, ports, PROJECTS["intel"], card.dimension), card)
    write_whole(named.path, model.SerializeToString(), personal=False)
