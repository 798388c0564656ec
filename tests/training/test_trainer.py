import csv
import json
import shutil
import subprocess
import sys
import textwrap
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from reidsdk import END, Embedder, Mahalanobis
from reidsdk.cli import main
from reidsdk.datasets import Crop, Dataset, hold_out, read_dataset
from reidsdk.deploy.export import export
from reidsdk.errors import DatasetError, DeviceError, InputError, ModelError, UnlabelledError
from reidsdk.evaluation.scoring import Trial
from reidsdk.training import (
    PRESETS,
    Checkpoint,
    DualPyramidNetwork,
    Recipe,
    Watcher,
    choose_end,
    loop,
)
from reidsdk.training.checkpoint import read_tensors, weights_of, write_tensors
from reidsdk.training.pictures import Batch
from reidsdk.training.teacher import Teacher
from reidsdk.training.tuning import trial_of


def curves(folder, column):
    with (folder / "curves.csv").open() as file:
        return [float(row[column]) for row in csv.DictReader(file)]


def same(one, other):
    ours, theirs = weights_of(one.network), weights_of(other.network)
    return all(torch.equal(ours[name], theirs[name]) for name in ours)


def test_training_learns_to_tell_people_apart(run, people, tiny):
    dataset = hold_out(read_dataset(people).train, 1.0)
    torch.manual_seed(0)
    before = trial_of(DualPyramidNetwork(tiny.architecture), dataset).score().mean_ap
    after = trial_of(Checkpoint.load(run).network, dataset).score().mean_ap
    assert after > max(0.75, before + 0.2)
    assert curves(run, "epoch") == list(range(1, 26))
    assert curves(run, "loss")[-1] < curves(run, "loss")[0] / 2


@pytest.mark.parametrize("settings", [[], ["validation=0.2", "schedule=step"]])
def test_a_resumed_run_equals_an_unbroken_one(go, tmp_path, settings):
    unbroken = go("unbroken", *settings)
    pieces = [go("broken", *settings, time_limit=0) for _ in range(3)]
    assert pieces[:2] == [None, None]
    assert same(pieces[2], unbroken)
    assert curves(tmp_path / "broken", "loss") == curves(tmp_path / "unbroken", "loss")
    assert not same(go("other", *settings, "seed=1"), unbroken)


def test_a_run_killed_within_an_epoch_resumes_with_its_teacher(go, run):
    class Killing(Watcher):
        def stage(self, description):
            def progress(done, total):
                if description.startswith("Training") and done == total - 1:
                    raise KeyboardInterrupt

            return nullcontext(progress)

    with pytest.raises(KeyboardInterrupt):
        go("killed", "blend=0.25", teacher=run, save_every=0, watcher=Killing())
    resumed = go("killed", "blend=0.25", teacher=run)
    assert same(resumed, go("whole", "blend=0.25", teacher=run))


def test_a_student_of_another_size_comes_closer_to_its_teacher(go, run, tmp_path):
    misses = []
    for weight in (0, 10):
        go(f"{weight}", "epochs=8", "seed=1", "width=48", f"distillation={weight}", teacher=run)
        misses.append(curves(tmp_path / f"{weight}", "distillation")[-1])
    assert misses[1] < 0.9 * misses[0]


def test_a_named_teacher_is_trained_first_without_the_held_out_people(
    go, tiny, tmp_path, monkeypatch
):
    monkeypatch.setitem(PRESETS, "big", tiny)
    go("run", "held_out=0.3", "seed=5", teacher="big")
    teacher = Checkpoint.load(tmp_path / "run" / "teacher").provenance
    assert (teacher.held_out, teacher.seed) == (0.3, 5)
    assert min(curves(tmp_path / "run", "distillation")) > 0


def test_the_epoch_with_the_lowest_validation_loss_is_kept(go, monkeypatch):
    losses, seen = iter([3.0, 1.0, 2.0]), []

    def validation_loss(self, rows):
        assert len(rows) == 5 and not set(rows) & set(self._rows)
        seen.append(self._objective.network.heads.weight.detach().clone())
        return next(losses)

    monkeypatch.setattr(loop.Loop, "_validation_loss", validation_loss)
    kept = go("run", "validation=0.1").network.heads.weight
    assert [torch.equal(kept, each) for each in seen] == [False, True, False]


def test_two_processes_share_the_work_agree_and_resume_exactly(people, tiny, tmp_path):
    script = f"""
        import os, torch
        from reidsdk.training import Architecture, Preset, Recipe, train

        torch.distributed.init_process_group("gloo")
        preset = {tiny!r}
        for folder, limits in (("whole", [1e9]), ("pieces", [0, 0, 0])):
            for limit in limits:
                outcome = train({str(people)!r}, folder, preset, start="scratch", device="cpu",
                                time_limit=limit)
            weights = outcome.checkpoint.network.state_dict()
            torch.save(weights, f"{{folder}}-{{os.environ['RANK']}}.pt")
        torch.distributed.destroy_process_group()
    """
    (tmp_path / "job.py").write_text(textwrap.dedent(script))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    options = ["--local-addr=127.0.0.1", "--nproc-per-node=2", "job.py"]
    done = subprocess.run(
        torchrun + options, cwd=tmp_path, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr

    first, *others = (torch.load(path) for path in sorted(tmp_path.glob("*.pt")))
    assert len(others) == 3
    assert all(torch.equal(first[name], other[name]) for other in others for name in first)
    assert same(Checkpoint.load(tmp_path / "whole"), Checkpoint.load(tmp_path / "pieces"))
    # Ten people's pictures fill 80 places, in one process or shared between two.
    places = [curves(tmp_path / "whole", name)[0] for name in ("seconds", "pictures_per_second")]
    assert np.prod(places) == pytest.approx(80, rel=1e-3)


def test_fine_tuning_starts_from_the_starter_and_inherits_its_terms(go, tmp_path):
    small = ["epochs=1", "batch_size=16", "height=128", "width=64", "learning_rate=1e-6"]
    tuned, starter = go("run", *small, preset=None, start="starter"), Checkpoint.load("starter")
    change = (tuned.network.heads.weight - starter.network.heads.weight).abs().max()
    assert 0 < change < 1e-4
    assert tuned.provenance.training_data == f"{starter.provenance.training_data}; gallery"
    assert len(tuned.provenance.trained_on) == len(starter.provenance.trained_on) + 50
    assert "research" in tuned.provenance.terms
    assert curves(tmp_path / "run", "accuracy")[0] > 0.25  # chance is 0.1
    with pytest.raises(InputError, match="head_width is 8, but the model to start from has 64"):
        go("other", "head_width=8", preset=None, start="starter")


def test_the_search_takes_a_wide_neighbourhood_only_where_it_helps():
    random = np.random.default_rng(0)

    def trial(pictures):
        people = np.repeat(np.arange(30), pictures + 1)
        vectors = random.normal(size=(30, 24))[people] + random.normal(size=(len(people), 24))
        asked = np.arange(len(people)) % (pictures + 1) == 0
        crops = np.array([Crop(Path(str(row)), str(who)) for row, who in enumerate(people)])
        dataset = Dataset("made up", (), tuple(crops[asked]), tuple(crops[~asked]))
        return Trial(dataset, vectors[asked], vectors[~asked]), Mahalanobis.fit(vectors, people)

    (dense, _), (sparse, metric) = trial(12), trial(1)
    wide, narrow = choose_end(dense), choose_end(sparse, metric)
    assert wide.t * wide.m >= 6 and wide.mahalanobis is None
    assert dense.score(wide).mean_ap >= dense.score(END(3, 8, 2)).mean_ap > dense.score().mean_ap
    assert narrow.end_weight < 0.9
    assert sparse.score(narrow).mean_ap > sparse.score(END(3, 8, 2)).mean_ap + 0.2


def test_a_finished_run_is_never_overwritten(go, people, tmp_path):
    first = go()
    model = tmp_path / "run" / "model.safetensors"
    written = model.stat().st_mtime_ns
    assert same(go(data=shutil.copytree(people, tmp_path / "moved")), first)
    with pytest.raises(ModelError, match=r"another run \(epochs 3, now 4\)"):
        go("run", "epochs=4")
    next((tmp_path / "moved").rglob("*.jpg")).unlink()
    with pytest.raises(ModelError, match=r"pictures 50 .* now 49"):
        go(data=tmp_path / "moved")
    (tmp_path / "run" / "resume.safetensors").unlink()
    with pytest.raises(ModelError, match="holds a model without"):
        go()
    assert model.stat().st_mtime_ns == written


def test_bad_input_is_named(go, people, tmp_path):
    shutil.copytree(people / "person-01", tmp_path / "one" / "alone")
    with pytest.raises(DatasetError, match="two people or more"):
        go(data=tmp_path / "one")
    with pytest.raises(InputError, match="preset is 'papr'"):
        go(preset="papr")
    with pytest.raises(ModelError, match="missing: no such checkpoint"):
        go(start=tmp_path / "missing")
    with pytest.raises(DeviceError, match="GPU 99"):
        go(device="cuda:99")
    with pytest.raises(InputError, match="loss became nan in epoch 1"):
        go("run", "learning_rate=1e30")
    assert not (tmp_path / "run" / "model.safetensors").exists()


def test_the_hosts_random_state_is_left_alone(go, run):
    before = torch.get_rng_state()
    go("run", "epochs=1", teacher=run)
    assert torch.equal(torch.get_rng_state(), before)


def test_the_command_reports_bad_files_first_and_goes_on(people, run, tmp_path, capsys):
    data = shutil.copytree(people, tmp_path / "site")
    (data / "person-01" / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    (data / "007").mkdir()
    shutil.copy(next(people.rglob("*.jpg")), data / "007")
    command = ["train", str(data), "-o", str(tmp_path / "run"), "--from", str(run), "--json"]
    command += ["--epochs", "2", "--set", "held_out=0.3", "--minutes", "0", "--device", "cpu"]
    for status, finished in ((4, False), (3, True)):
        with pytest.raises(SystemExit) as stopped:
            main(command)
        printed = capsys.readouterr()
        result = json.loads(printed.out)
        assert (stopped.value.code, result["finished"]) == (status, finished)
        assert printed.err.index("cut.jpg") < printed.err.index("007") < printed.err.index("epoch ")
    assert result["single_picture"] == ["007"]
    assert (result["accuracy"], result["end"]) == ({}, None)
    assert "too few" in result["unscored"] and "trained on do not count" in result["unscored"]


def test_held_out_people_are_scored_only_when_there_are_enough(go, tmp_path):
    random = np.random.default_rng(0)
    for person in range(40):
        (tmp_path / "site" / str(person)).mkdir(parents=True)
        look = random.integers(200, size=(8, 4, 3))
        for picture in range(3):
            pixels = (look + random.integers(50, size=look.shape)).astype(np.uint8)
            Image.fromarray(pixels).resize((32, 64)).save(tmp_path / f"site/{person}/{picture}.png")
    few, enough = (
        go(share, "epochs=1", f"held_out={share}", data=tmp_path / "site").provenance
        for share in ("0.1", "0.5")
    )
    assert (few.accuracy, few.end) == ({}, None) and "4 people are too few" in few.unscored
    assert 0 < enough.accuracy["held_out_mean_ap"] <= 1 and not enough.unscored
    assert enough.end.keys() == {"t", "m", "c", "end_weight"}
    assert len(enough.trained_on) == 60


def test_other_pictures_under_the_same_names_are_another_run(go, people, tmp_path):
    data = shutil.copytree(people, tmp_path / "site")
    go("run", "epochs=1", data=data)
    first, *_, last = sorted(data.rglob("*.jpg"))
    shutil.copy(last, first)
    with pytest.raises(ModelError, match=r"another run \(content"):
        go("run", "epochs=1", data=data)


@pytest.mark.parametrize("count", [0, 2])
def test_frozen_convolutions_keep_their_weights_and_the_others_learn(go, run, count):
    ends = Checkpoint.load(run), go("run", "epochs=1", f"frozen={count}", start=run)
    pairs = zip(*(each.network.backbone.parameters() for each in ends), strict=True)
    kept = [torch.equal(before, after) for before, after in pairs if before.ndim == 4]
    assert kept == [True] * count + [False] * (len(kept) - count)


def test_a_run_begun_before_a_term_existed_keeps_its_curves_in_their_columns(go, tmp_path):
    go("run", time_limit=0)
    tensors, values = read_tensors(state := tmp_path / "run" / loop.STATE_FILE)
    del values["curves"][0]["hints"]
    write_tensors(state, tensors, values)
    go("run")
    seconds = pytest.approx(values["curves"][0]["seconds"], rel=1e-4)
    assert curves(tmp_path / "run", "seconds")[0] == seconds


def test_a_run_that_diverges_writes_no_model(go, tmp_path):
    with pytest.raises(InputError, match="learning_rate below 1000"):
        go("run", "learning_rate=1000")
    assert not (tmp_path / "run" / "model.safetensors").exists()


def test_a_student_learns_an_onnx_teachers_own_vectors_from_unlabelled_crops(
    go, run, people, tmp_path
):
    export(run, tmp_path / "teacher.onnx", metric=False)
    (tmp_path / "loose").mkdir()
    for number, path in enumerate(paths := sorted(people.rglob("*.jpg"))):
        shutil.copy(path, tmp_path / "loose" / f"crop{number}.jpg")
    settings = ["vector_width=56", "standardise=true", "optimizer=muon", "reuse=2", "dye=0.1"]
    settings += ["consistent=true", "hints=1"]
    options = {"data": tmp_path / "loose", "start": run, "teacher": tmp_path / "teacher.onnx"}
    student = go("whole", *settings, **options)
    export(student, tmp_path / "student.onnx")
    ours, theirs = (Embedder(tmp_path / f"{n}.onnx").embed(paths) for n in ("student", "teacher"))
    assert (ours * theirs).sum(1).mean() > 0.6
    assert student.provenance.training_data == "gallery; loose"
    assert same(Checkpoint.load(tmp_path / "student.onnx"), student)
    assert same([go("cut", *settings, time_limit=0, **options) for _ in range(3)][-1], student)
    with pytest.raises(UnlabelledError):
        go("alone", data=tmp_path / "loose")


@pytest.mark.parametrize("consistent", [False, True])
def test_a_teacher_describes_the_crops_that_it_hands_on(run, consistent):
    teacher = Teacher.open(run, torch.device("cpu"))
    half = torch.randint(256, (8, 64, 16, 3), dtype=torch.uint8)
    crops = torch.cat([half, half.flip(2)], 2)  # symmetric, so that flips do not show
    batch = Batch(crops, torch.arange(8), torch.empty(8, 0), torch.empty(8, 0))
    told = teacher.describe(batch, Recipe(consistent=consistent))
    assert torch.equal(told.crops, crops) != consistent
    again = teacher.run(told.crops.permute(0, 3, 1, 2).float())[0].float()
    assert torch.cosine_similarity(again, told.wanted).min() > 0.99


def test_the_command_mixes_folders_in_their_shares(people, run, tmp_path, capsys):
    command = ["train", people, "--unlabelled", people.parent / "queries", "-o", tmp_path / "run"]
    command = [*map(str, command), "--from", str(run), "--teacher", str(run), "--epochs", "1"]
    for shares, status in (("1", "give 2 numbers"), ("70,30", "^0$"), ("50,50", r"shares \[70")):
        with pytest.raises(SystemExit, match=status):
            main([*command, "--shares", shares])
    assert Checkpoint.load(tmp_path / "run").provenance.training_data == "gallery; queries"
