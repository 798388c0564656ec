"""The starter model, both papers' networks, and the first paper's ablations."""

from dataclasses import replace

from reidsdk.errors import InputError
from reidsdk.training.settings import Architecture, Preset, Recipe

FINE_TUNING = Recipe(epochs=25, batch_size=64, learning_rate=1e-3, backbone_rate=0.5)
"""The recipe for a network that is already trained on people."""

_STRANGERS = replace(
    FINE_TUNING, distillation=10, dye=0.3, blend=0.25, blur=0.25, color=0.4, erase=0.15
)

DISTILLING = replace(_STRANGERS, consistent=True, hints=10, ranking=0.05)
"""The same with a teacher."""

ADAPTING = replace(
    _STRANGERS, epochs=8, epoch_pictures=512, reuse=3, batch_size=32, learning_rate=5e-4, triplet=0
)
"""For `adapt`: a few minutes on a CPU, whatever the number of crops."""

_SMALL = Architecture(
    backbone="mobilenetv3_large_100.ra_in1k",
    last_stage="unstrided",
    height=256,
    width=128,
    channels=192,
    neck_kernel=1,
    head_width=64,
)

_PAPER = Preset(Architecture(), Recipe())

# Section 4 of the paper, whose epoch is four augmented copies of each picture.
_PUBLISHED = Recipe(
    epochs=80,
    repeats=4,
    batch_size=64,
    pictures_per_person=1,
    learning_rate=1e-3,
    backbone_rate=1.0,
    weight_decay=0.0,
    schedule="step",
    label_smoothing=0.0,
    cosine_scale=0.0,
    triplet=0.0,
    shift=0.0,
    zoom=0.0,
    color=0.0,
    validation=0.1,
)

ABLATIONS = {
    "paper-vgg16": "backbone=vgg16.tv_in1k",
    "paper-seresnet101": "backbone=legacy_seresnet101.in1k",
    "paper-squares": "branches=1x1,3x3",
    "paper-squares-9x9": "branches=1x1,3x3,9x9",
    "paper-small-fields": "branches=1x1,3x3,1x3,3x1",
    "paper-9x9": "branches=1x1,3x3,9x9,1x3,3x1,9x3,3x9",
    "paper-max": "pooling=max",
    "paper-average-and-max": "pooling=both",
}
"""The rows of the paper's Tables 1 to 3, each as the one setting in which it differs."""

_BASELINE = ["optimizer=adam", "learning_rate=3.5e-4", "backbone_rate=1", "weight_decay=5e-4"]
BASELINES = {
    "paper-bag-of-tricks": "epochs=120 batch_size=64 triplet_on=before triplet_margin=0.3 "
    "cosine_scale=0",
    "paper-sbs": "epochs=60 batch_size=64 pictures_per_person=16 triplet_on=after pooling=gem "
    "circle=true cosine_scale=64 cosine_margin=0.35",
}
"""The paper's network under fast-reid's two ResNet-50 recipes, as the settings that differ."""

PRESETS = {
    "starter": Preset(
        replace(_SMALL, vector_width=256, standardise=True, dropout=0.0),
        replace(
            DISTILLING,
            epochs=45,
            epoch_pictures=3072,
            reuse=3,
            batch_size=48,
            pictures_per_person=2,
            optimizer="muon",
            learning_rate=2e-3,
            backbone_rate=1.0,
            weight_decay=0.05,
            triplet=0.0,
            distillation=25,
            dye=0.2,
            blend=0.3,
            blur=0.33,
            color=0.6,
            shift=0.04,
            zoom=0.12,
        ),
    ),
    "market": Preset(_SMALL, Recipe(epochs=120, backbone_rate=0.7, blend=0.25, color=0.4)),
    "starter-alone": Preset(
        _SMALL, Recipe(epochs=50, backbone_rate=0.7, weight_decay=0.31, cosine_scale=0.0)
    ),
    "paper": _PAPER,
    "paper-as-published": Preset(Architecture(), _PUBLISHED),
    **{name: _PAPER.changed([setting]) for name, setting in ABLATIONS.items()},
    **{name: _PAPER.changed(_BASELINE + own.split()) for name, own in BASELINES.items()},
    # The re-ranking paper names its extractor and Adam; the rest is usual for a classifier.
    "densenet-end": Preset(
        Architecture(
            backbone="densenet169.tv_in1k",
            last_stage="keep",
            height=256,
            width=128,
            branches=(),
            levels=1,
            head_width=0,
        ),
        _PUBLISHED,
    ).changed(["epochs=60", "repeats=1", "learning_rate=3e-4", "validation=0", "held_out=0.1"]),
}


def preset_named(name: str) -> Preset:
    """One of PRESETS."""
    if name not in PRESETS:
        raise InputError(f"preset is {name!r}; it must be one of {', '.join(PRESETS)}")
    return PRESETS[name]
