"""`help()` is enough: a public call's docstring names each of its arguments."""

import ast
import re
from pathlib import Path

import pytest

import reidsdk

# Sources are read, not imported, so that no optional package is needed.
PUBLIC = {
    "calibration/cards": "store_threshold",
    "calibration/site": "Site",
    "calibration/thresholds": "measure_scores threshold_for",
    "calibration/unlabelled": "estimate_threshold",
    "datasets/checks": "audit",
    "datasets/layouts": "read_dataset",
    "datasets/splits": "hold_out",
    "deploy/adapt": "adapt",
    "deploy/engine": "build_engine",
    "deploy/export": "export",
    "deploy/precision": "convert",
    "deploy/verify": "verify",
    "deploy/wrap": "wrap",
    "description": "describe",
    "embedding/embedder": "Embedder",
    "embedding/model_file": "read_card write_card",
    "embedding/vectors": "embed_to_file",
    "evaluation/metrics": "evaluate",
    "evaluation/model": "score_model",
    "evaluation/threshold": "fit_threshold",
    "evaluation/vectors": "embed_paths",
    "gallery/backups": "restore",
    "gallery/gallery": "Gallery",
    "gallery/indexing/__init__": "index_folder",
    "gallery/indexing/inputs": "index_into",
    "gallery/indexing/video": "index_video",
    "gallery/model": "embedder_for",
    "gallery/reembedding": "reembed",
    "integrations/milvus/gallery": "MilvusGallery",
    "integrations/ray/embedding": "embed_archive",
    "integrations/trackers": "TrackerModel",
    "people/grouping": "group",
    "people/identities": "Identities",
    "people/sources": "count_people",
    "ranking/index": "Index",
    "ranking/mahalanobis": "Mahalanobis",
    "search/finding": "find",
    "training/trainer": "train",
    "video/detection": "Detector",
    "video/pipeline": "tracks",
    "video/stills": "find_people read_crops",
}


def calls(node):
    """A function, or a class's constructor and public methods, each with its docstring."""
    if isinstance(node, ast.FunctionDef):
        yield node, ast.get_docstring(node)
    for method in node.body if isinstance(node, ast.ClassDef) else ():
        if isinstance(method, ast.FunctionDef) and re.fullmatch("__init__|[a-z].*", method.name):
            yield method, ast.get_docstring(node if method.name == "__init__" else method)


@pytest.mark.parametrize("module", PUBLIC)
def test_a_public_call_names_its_arguments(module):
    source = Path(reidsdk.__file__).parent / f"{module}.py"
    tree = ast.parse(source.read_text(encoding="utf-8"))
    defined = {getattr(node, "name", None): node for node in tree.body}
    faults = []
    for name in PUBLIC[module].split():
        for call, text in calls(defined[name]):
            given = {each.arg for each in call.args.args + call.args.kwonlyargs} - {"self", "cls"}
            listed = re.findall(r"^    ([\w, ]+):|`(\w+)", text or "", re.MULTILINE)
            named = {word for pair in listed for word in re.findall(r"\w+", " ".join(pair))}
            if not text or given - named or (len(given) > 4 and "Args:" not in text):
                faults.append((call.name, sorted(given - named)))
    assert not faults
