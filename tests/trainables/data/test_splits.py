"""No image, copy of one, or group is on both sides of a cut, and a user's own split is kept."""

import shutil
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st
from PIL import Image

from cluster import study
from cluster.config.schema import Data
from cluster.store.directory import Store
from cluster.worker.data import load_data, summarise
from tests.support import ROOT, encoded
from trainables.data import cutting, units
from trainables.data.cache import Rows
from trainables.data.images import TEST, TRAINING
from trainables.errors import InputError
from tunefleet.cli import text

PIXELS = np.random.default_rng(0).integers(0, 256, (120, 6, 6), np.uint8)
LABELS = np.arange(120) % 2
SEES = {"trainable": "sees_its_data.py:SeesItsData", "space": {"x": [1, 2, 3]}}


def summary(path, **keys):
    return summarise(Data(path=str(path), **keys), 0)


def write_folders(root, sizes, pixels=PIXELS):
    splits = [split for split, size in sizes.items() for _ in range(size)]
    for row, split in enumerate(splits):
        (folder := root / split / "ab"[LABELS[row]]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[row]).save(folder / f"{row:03}.png")


class Warnings(study.Observer):
    def __init__(self):
        self.seen = []

    def warn(self, message):
        self.seen.append(message)


def checked(quick, **data):
    quick.configure(trainable=None, model="mlp", space={}, data=data)
    plan = study.check("s.yaml", observer=(warnings := Warnings()))
    return text.plan(plan), "\n".join(warnings.seen)


@settings(max_examples=250)
@given(
    seed=st.integers(0, 2**32 - 1),
    count=st.integers(8, 300),
    classes=st.integers(2, 5),
    group_size=st.sampled_from([0, 2, 5, 20]),
    are_groups_pure=st.booleans(),
    copied=st.sampled_from([0, 0.03, 0.5]),
    has_own_validation=st.booleans(),
    share=st.floats(0.05, 0.45),
    folds=st.sampled_from([None, None, 2, 3, 5]),
    test=st.sampled_from([None, 0.1, 0.3]),
    is_large=st.booleans(),
)
def test_nothing_is_on_both_sides_of_a_cut(
    seed,
    count,
    classes,
    group_size,
    are_groups_pure,
    copied,
    has_own_validation,
    share,
    folds,
    test,
    is_large,
):
    random = np.random.default_rng(seed)
    groups = random.integers(0, 1 + count // (group_size or 1), count)
    shares = random.dirichlet([3] * classes)
    labels = random.choice(classes, count, p=shares)[groups % count if are_groups_pure else ...]
    groups = np.where(random.random(count) < (0.9 if group_size else 0), groups, -1)
    content = np.where(
        random.random(count) < copied, random.integers(0, count, count), range(count)
    )
    pixels = content.astype("<u2").view(np.uint8).reshape(count, 1, 2, 1)
    copies = units.first_copies(units.digests(pixels))
    own = np.full(count, TRAINING, np.int8)
    own[: count // 5 if has_own_validation and not folds else 0] = 0
    rows = Rows(labels, own, groups, copies, units.units_of(groups, copies))
    cut = cutting.Cut(share, folds, test, seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cutting, "_MOST_DRAWS", 4)
        patch.setattr(cutting, "_MOST_UNITS_BALANCED", 0 if is_large else 10**6)
        try:
            sides = cutting.sides(rows, tuple("abcde"[:classes]), cut)
        except InputError:
            event("refused")
            assert count < 150 or group_size or copied > 0.1 or shares.min() < 0.1
            return
    assert (sides[own == 0] == 0).all()
    assert set(sides) == {*range(folds or 1), *([] if folds else [TRAINING]), *[TEST][: bool(test)]}
    for one, other in combinations(set(sides), 2):
        if not (own.max() == 0 and {one, other} == {0, TRAINING}):  # which the user has cut
            assert not set(content[sides == one]) & set(content[sides == other])
            assert set(groups[sides == one]) & set(groups[sides == other]) <= {-1}
    for fold in range(folds or 1):
        trained = labels[(sides != fold) & (sides != TEST)]
        assert set(trained) == set(labels[own == TRAINING])


@pytest.mark.parametrize(
    ("sizes", "keys", "expected"),
    [
        ({"train": 50, "val": 20, "test": 10}, {}, (50, 20, 10)),
        ({"train": 50, "val": 20}, {}, (50, 20, 0)),
        ({"train": 50, "val": 20}, {"test": 0.2}, (40, 20, 10)),
        ({"train": 50, "test": 10}, {"test": 0.5}, (45, 5, 10)),
        ({"train": 100}, {"test": 0.2}, (70, 10, 20)),
        ({"train": 60, "val": 20, "test": 30}, {"limit": 40}, (30, 10, 30)),
    ],
)
def test_only_the_missing_splits_are_cut(tmp_path, sizes, keys, expected):
    write_folders(tmp_path, sizes | {"unlabeled": 2})
    found = summary(tmp_path, **keys)
    assert (found.train, found.validation, found.test) == expected
    assert found.notes == [f"passed over {tmp_path}/unlabeled: its name is not train, val or test"]


def test_keys_that_a_given_split_displaces_are_not_ignored_in_silence(quick):
    write_folders(quick.folder / "d", {"train": 50, "val": 20, "test": 10})
    shown, warned = checked(quick, path="d", validation=0.3, test=0.1)
    assert "validation: the data's own; test: the data's own" in shown
    assert "data.validation is not used" in warned and "data.test is not used" in warned
    with pytest.raises(InputError, match=r"its own validation split.* data\.folds cannot be used"):
        checked(quick, path="d", folds=3)


def test_the_test_share_is_the_same_whatever_the_validation(tmp_path):
    np.savez(tmp_path / "d.npz", x=PIXELS, y=LABELS, patient=np.arange(120) // 3)
    keys = [{}, {"validation": 0.3}, {"folds": 4}]
    tests = [load_data(Data(path=str(tmp_path), test=0.2, **k), 0).test.rows for k in keys]
    assert len(tests[0]) == 24 and all(np.array_equal(tests[0], rows) for rows in tests)


def as_npz(path, patients):
    np.savez(path / "d.npz", x=PIXELS, y=LABELS, patient_ids=patients, age=LABELS)


def as_parquet(path, patients):
    cells = {"img": list(map(encoded, PIXELS)), "label": LABELS, "Patient ID": patients}
    pq.write_table(pa.table(cells | {"age": LABELS}), path / "d.parquet")


def as_table(path, patients):
    rows = (f"{row}.png,{LABELS[row]},{patient},1" for row, patient in enumerate(patients))
    (path / "labels.csv").write_text("\n".join(["file,label,subject,age", *rows]))
    for row, image in enumerate(PIXELS):
        Image.fromarray(image).save(path / f"{row}.png")


@pytest.mark.parametrize("write", [as_npz, as_parquet, as_table])
def test_a_group_column_is_found_in_each_format_and_the_others_are_named(tmp_path, write):
    patients = np.array([f"p{n}" for n in np.arange(120) % 20])
    write(tmp_path, patients)
    for fold in load_data(Data(path=str(tmp_path), folds=5), 0).folds:
        assert not set(patients[fold.train.rows]) & set(patients[fold.validation.rows])
        assert list(np.bincount(fold.validation.labels)) == [12, 12]
    found = summary(tmp_path)
    assert (found.groups, found.validation, found.independent_validation) == (20, 12, 2)
    assert len(found.notes) == 1 and " not read: age." in found.notes[0]
    assert summary(tmp_path, columns={"group": False}).groups == 0
    with pytest.raises(InputError, match=r"class 0 is in one group.*data\.columns\.group"):
        summary(tmp_path, columns={"group": "age"})
    with pytest.raises(InputError, match=r"has no agee, which data\.columns\.group .* mean age"):
        summary(tmp_path, columns={"group": "agee"})


def test_a_lookup_table_gains_nothing_from_copies(tmp_path):
    np.savez(tmp_path / "d.npz", x=np.tile(PIXELS, (4, 1, 1)), y=np.tile(LABELS, 4))
    (data,) = load_data(Data(path=str(tmp_path)), 0).folds
    known = {image.tobytes() for image in data.train.images}
    assert len(data.validation) == 48
    assert not known & {image.tobytes() for image in data.validation.images}


def test_a_rare_class_is_validated_on_even_where_its_share_rounds_to_none(tmp_path):
    np.savez(tmp_path / "d.npz", x=PIXELS, y=np.arange(120) < 3)
    assert summary(tmp_path).validation_counts == [[12, 1]]


def test_what_crosses_the_users_own_split_is_counted_in_check_and_in_the_report(quick):
    shutil.copy(ROOT / "tests/code/sees_its_data.py", quick.folder)
    rows = {"train": np.arange(60), "val": np.arange(57, 80), "test": np.r_[0, 1, 79, 80:100]}
    arrays = {"x": PIXELS, "y": LABELS, "groups": np.arange(120) // 4}
    np.savez("d.npz", **{f"{k}_{s}": a[r] for k, a in arrays.items() for s, r in rows.items()})
    shown, warned = checked(quick, path="d.npz")
    quick.configure(**SEES, data={"path": "d.npz"}, search={"trials": 1, "max_epochs": 1})
    quick.run()
    report = study.report("runs/s", "report.html").read_text()
    for said in (shown, warned, report):
        assert "1 group is in both validation and training, and 3 of 23 validation images" in said
        assert "2 groups are in both test and training or validation, and 3 of 23 test" in said


@pytest.mark.parametrize(("rare", "metric"), [(6, "val_balanced_accuracy"), (50, "val_accuracy")])
def test_a_shipped_config_takes_a_balanced_objective_for_imbalanced_data(quick, rare, metric):
    np.savez("d.npz", x=PIXELS, y=np.where(np.arange(120) < rare, "ill", "well"))
    plan = study.check(study.init("quickstart"), {"data.path": "d.npz"})
    assert plan.config.objective.metric == metric
    if rare == 6:
        assert "ill (5), well (91)" in text.plan(plan)
        assert "always saying class well gives val_accuracy 0.9583" in text.plan(plan)


def test_a_study_keeps_its_cut_when_the_splitter_changes(quick, monkeypatch):
    shutil.copy(ROOT / "tests/code/sees_its_data.py", quick.folder)
    np.savez("d.npz", x=PIXELS, y=LABELS)
    quick.configure(**SEES, data={"path": "d.npz"}, search={"trials": 1, "max_epochs": 1})
    quick.run()
    monkeypatch.setenv("TUNEFLEET_CACHE", str(quick.folder / "another machine"))
    monkeypatch.setattr(
        cutting, "sides", lambda *args, real=cutting.sides: real(*args)[::-1].copy()
    )
    first, second = quick.run(search__trials=2).results
    assert first.history == second.history


def write_first_release_data(root, sizes):
    """What the stored studies were run on: 16-bit files, with copies across the splits."""
    write_folders(root, sizes, np.tile(PIXELS[:40].astype(np.uint16) * 16, (3, 1, 1)))


@pytest.mark.parametrize(
    ("name", "sizes", "keys"),
    [
        ("val_as_test", {"train": 50, "val": 20}, {"limit": 40, "validation": 0.25}),
        ("val_in_train", {"train": 50, "val": 20, "test": 10}, {"folds": 3}),
    ],
)
def test_a_study_of_the_first_release_goes_on_with_the_split_it_began_with(
    quick, name, sizes, keys
):
    shutil.copytree(ROOT / "tests/stored/format-1" / name, quick.study)
    shutil.copy(ROOT / "tests/code/sees_its_data.py", quick.folder)
    write_first_release_data(quick.folder / "d", sizes)
    before = Store(str(quick.study)).require_run().data
    quick.configure(**SEES, data={"path": "d", **keys}, search={"trials": 2, "max_epochs": 1})
    stored, continued = quick.run().results
    assert continued.history == stored.history
    after = Store(str(quick.study)).require_run().data
    assert (after.train, after.validation, after.test) == (
        before.train,
        before.validation,
        before.test,
    )
    with pytest.raises(InputError, match=r"data\.test: was not set"):
        quick.run(data__test=0.2)
