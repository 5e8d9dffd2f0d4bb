"""A table of labels gives the same study however it is spelt, or a message that names the cause."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from cluster.config.schema import Data
from cluster.worker.data import load_data, summarise
from tests.support import given
from trainables.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (30, 6, 6, 3), np.uint8)
HEADER = ["file", "label", "patient", "split"]
ROWS = [
    [f"img/{n:03}.png", ["cat", "dög"][n % 2], f"p{n // 2}", "train" if n < 24 else "test"]
    for n in range(30)
]


def save(path, row):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(PIXELS[row]).save(path)


@pytest.fixture
def root(tmp_path):
    for n in range(30):
        save(tmp_path / f"data/img/{n:03}.png", n)
    return tmp_path / "data"


def csv(rows=ROWS, header=HEADER, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in [header, *rows])


def with_names(change):
    return csv([[change(name), *rest] for name, *rest in ROWS])


def summary(path, **keys):
    return summarise(Data(path=str(path), **keys), 0)


def study_of(path, **keys):
    """All that a study records of its data, the images' fingerprint and each one's side too."""
    return summary(path, **keys).model_copy(update={"notes": [], "columns": {}})


@pytest.fixture
def clean(root):
    (root / "labels.csv").write_text(csv())
    found = study_of(root / "labels.csv")
    (root / "labels.csv").unlink()
    return found


def test_a_clean_table_gives_its_images_labels_groups_and_splits(root):
    (root / "labels.csv").write_text(csv())
    cached = load_data(Data(path=str(root / "labels.csv")), 0).cached
    assert cached.shape.class_names == ("cat", "dög")
    np.testing.assert_array_equal(given(cached, "train").images, PIXELS[:24])
    np.testing.assert_array_equal(given(cached, "test").images, PIXELS[24:])
    np.testing.assert_array_equal(cached.rows.labels, np.arange(30) % 2)
    np.testing.assert_array_equal(cached.rows.groups, np.arange(30) // 2)


SPELLINGS = {
    "semicolons": csv(separator=";"),
    "tabs": csv(separator="\t"),
    "bars": csv(separator="|"),
    "spaces after commas": csv(separator=", "),
    "quotes": csv([[f'"{cell}"' for cell in row] for row in ROWS]),
    "a byte-order mark and CRLF": "\ufeff" + csv(end="\r\n"),
    "old Mac line ends": csv(end="\r"),
    "Excel's separator line": "sep=;\n" + csv(separator=";"),
    "a header in capitals": csv(header=["File Name", "LABEL", "Patient ID", "Split"]),
    "cells in any case": csv([[n.upper(), c, p.upper(), s.title()] for n, c, p, s in ROWS]),
    "one label in another case": csv().replace("cat", "Cat", 1),
    "decomposed accents": csv().replace("ö", "o\u0308"),
    "blank rows": "\n,,,\n" + csv(end="\n\n,,,\n"),
    "a title": "Scans, second export\n\n" + csv(),
    "a padded title with a number": "Batch;7;;\nlabel;by the lab;;\n;;;\n" + csv(separator=";"),
    "a margin": csv([["", *row, ""] for row in ROWS], ["", *HEADER, ""]),
    "pandas's index": csv([[str(29 - n), *row] for n, row in enumerate(ROWS)], ["", *HEADER]),
    "R's row names": csv([[str(n + 1), *row] for n, row in enumerate(ROWS)]),
    "row numbers called id": csv(
        [[str(29 - n), *r] for n, r in enumerate(ROWS)], ["id", "scan", *HEADER[1:]]
    ),
    "a blank for train": csv().replace("train", ""),
    "a repeated header": csv(ROWS[:9]) + csv(ROWS[9:]),
    "columns in another order": csv([row[::-1] for row in ROWS], HEADER[::-1]),
    "an unknown name for the files": csv(header=["scan", *HEADER[1:]]),
    "an unknown name for the labels": csv(header=["file", "animal", *HEADER[2:]]),
    "one-hot labels": csv(
        [[n, str(int(c == "cat")), f"{c != 'cat':.1f}", p, s] for n, c, p, s in ROWS],
        ["file", "cat", "dög", "patient", "split"],
    ),
    "backslashes": with_names(lambda name: ".\\" + name.replace("/", "\\")),
    "another machine's paths": with_names(lambda name: "C:\\Users\\me\\scans\\" + name[4:]),
    "no folder": with_names(lambda name: name[4:]),
    "no suffix": with_names(lambda name: name[:-4]),
    "bare numbers, without their zeros": with_names(lambda name: str(int(name[4:-4]))),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_gives_the_same_study(root, clean, spelling):
    (root / "labels.csv").write_bytes(SPELLINGS[spelling].encode())
    assert study_of(root / "labels.csv") == study_of(root) == clean


def test_other_files_and_places_give_the_same_study(root, clean):
    (root / "labels.TSV").write_text(csv(separator="\t"))
    pq.write_table(
        pa.table(dict(zip(HEADER, zip(*ROWS, strict=True), strict=True))), root / "l.parquet"
    )
    (far := root.parent / "tables").mkdir()
    (far / "up.csv").write_text(with_names(lambda name: f"../data/{name}"))
    (far / "absolute.csv").write_text(with_names(lambda name: str(root / name)))
    for path in (root / "labels.TSV", root / "l.parquet", far / "up.csv", far / "absolute.csv"):
        assert study_of(path) == clean
    (far / "own.csv").write_text(csv(header=["a", "b", "c", "d"]))
    columns = {"image": "a", "label": "B", "group": "c", "split": "d"}
    assert study_of(far / "own.csv", images=str(root), columns=columns) == clean


def test_a_table_with_no_header_loses_no_row(root):
    (root / "labels.csv").write_text("".join(f"{n},{n % 11}\n" for n in range(22)))
    found = summary(root, validation=0.5)
    assert (found.train + found.validation, found.shape.class_names[-2:]) == (22, ("9", "10"))


def test_a_kaggle_download_is_read_without_its_sample_submission(tmp_path):
    for n in range(30):
        save(tmp_path / ("train_images" if n < 24 else "test_images") / f"{n % 24}.png", n)
    (tmp_path / "train.csv").write_text(
        csv([[str(n), str(n % 2)] for n in range(24)], ["id", "ill"])
    )
    (tmp_path / "test.csv").write_text(csv([[str(n), "61"] for n in range(6)], ["id", "age"]))
    (tmp_path / "sample_submission.csv").write_text("id,ill\n0,0\n1,0\n")
    for path in (tmp_path, tmp_path / "train.csv"):
        data = load_data(Data(path=str(path)), 0)
        np.testing.assert_array_equal(data.folds[0].pooled().train.images, PIXELS[:24])
        assert len(data.test) == 0 and "test.csv" in summary(path).notes[0]


def test_splits_are_kept_from_the_names_of_tables_and_of_folders(tmp_path):
    rows = [[f"{'train' if n < 20 else 'val'}/{n}.png", str(n % 2)] for n in range(30)]
    for n, (name, _) in enumerate(rows):
        save(tmp_path / name, n)
    (tmp_path / "all.csv").write_text(csv(rows, HEADER[:2]))
    one = study_of(tmp_path)
    (tmp_path / "all.csv").rename(tmp_path / "training_labels.csv")
    assert study_of(tmp_path) == one
    (tmp_path / "training_labels.csv").unlink()
    (tmp_path / "train.csv").write_text(csv(rows[:20], HEADER[:2]))
    (tmp_path / "valid.csv").write_text(csv(rows[20:], HEADER[:2]))
    assert study_of(tmp_path) == one
    assert (one.train, one.validation, one.given) == (20, 10, ["validation"])


@pytest.fixture
def sorted_rows(tmp_path):
    """Images in train and test folders of classes, and each one's name, class and patient."""
    rows = [[f"{n}.png", "ab"[n % 2], f"p{n // 2}"] for n in range(30)]
    for n, (name, label, _) in enumerate(rows):
        save(tmp_path / ("train" if n < 24 else "test") / label / name, n)
    return rows


@pytest.mark.parametrize("columns", [{}, {"group": "patient"}])
@pytest.mark.parametrize("other", ["label", "sex"])
def test_a_table_beside_class_folders_adds_groups_and_loses_no_image(
    tmp_path, sorted_rows, other, columns
):
    rows = [[n, c if other == "label" else "FM"[len(n) % 2], p] for n, c, p in sorted_rows[:20]]
    (tmp_path / "train.csv").write_text(
        csv([*rows, ["gone.png", "a", "p1"]], ["file", other, "patient"])
    )
    found = summary(tmp_path, columns=columns)
    assert (found.train + found.validation, found.test, found.groups) == (24, 6, 10)
    assert found.shape.class_names == ("a", "b")
    assert any("train.csv has no row for 10 images" in note for note in found.notes)
    assert summary(tmp_path, columns={"group": False, "split": False}).groups == 0


def test_a_table_beside_class_folders_adds_splits(tmp_path, sorted_rows):
    rows = [[name, "val"] for name, _, _ in sorted_rows[:8]]
    (tmp_path / "meta.csv").write_text(csv(rows, ["file", "split"]))
    found = summary(tmp_path)
    assert (found.train, found.validation, found.test) == (16, 8, 6)


def test_any_other_table_beside_class_folders_does_no_harm_unless_it_contradicts_them(
    tmp_path, sorted_rows
):
    table = tmp_path / "meta.csv"
    table.write_bytes("file,caption\n0.png,café, noir\n".encode("cp1252"))
    assert summary(tmp_path).notes[0].startswith("tables not read: meta.csv")
    table.write_bytes("file,patient\n0.png,Zoë\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"not in UTF-8.* move it away"):
        summary(tmp_path)
    table.write_text(csv([[n, str(len(n))] for n, _, _ in sorted_rows], HEADER[:2]))
    with pytest.raises(InputError, match=r"give different classes; set data\.path to that table"):
        summary(tmp_path)


def test_groups_may_be_in_a_second_table(root, clean):
    (root / "truth.csv").write_text(
        csv([[n, c, s] for n, c, _, s in ROWS], ["image", "label", "split"])
    )
    (root / "meta.csv").write_text(
        csv([[n, p, "F"] for n, _, p, _ in ROWS], ["image", "lesion_id", "sex"])
    )
    assert study_of(root) == clean
    assert summary(root).columns["group"] == "lesion_id in meta.csv"


@pytest.fixture
def flat_splits(tmp_path):
    """Folders train and test, each with files from 0.png up."""
    for n in range(30):
        save(tmp_path / ("train" if n < 24 else "test") / f"{n % 24}.png", n)
    return tmp_path


def test_flat_folders_of_splits_are_not_taken_for_classes(flat_splits):
    with pytest.raises(InputError, match="look like splits, not classes"):
        summary(flat_splits)
    for split, count in (("train", 24), ("test", 6)):
        lines = (json.dumps({"file_name": f"{n}.png", "label": n % 2}) for n in range(count))
        (flat_splits / split / "metadata.jsonl").write_text("\n".join(lines))
    np.testing.assert_array_equal(
        load_data(Data(path=str(flat_splits)), 0).test.images, PIXELS[24:]
    )


def test_a_missing_file_is_not_replaced_by_its_namesake_in_another_split(flat_splits):
    (flat_splits / "train/3.png").unlink()
    (flat_splits / "train.csv").write_text(
        csv([[str(n), str(n % 2)] for n in range(24)], ["id", "label"])
    )
    with pytest.raises(InputError, match=r"not found.*\n  line 5: 3$"):
        summary(flat_splits)


def test_tables_of_splits_may_differ_in_case_and_in_leading_zeros(root):
    rows = [[n, c, f"{at // 4:03}"] for at, (n, c, _, _) in enumerate(ROWS)]
    (root / "train.csv").write_text(csv(rows[:22], ["file", "grade", "patient"]))
    saved = [[n, c, str(int(p))] for n, c, p in rows[22:]]
    (root / "val.csv").write_text(csv(saved, ["File", "Grade", "Patient"]))
    found = summary(root)
    assert (found.validation, found.overlaps[0].groups) == (8, 1)


def test_rows_with_no_label_or_another_split_are_passed_over_with_a_note(root, clean):
    more = [["new.png", "", "p1", "train"], ["img/001.png", "dög", "p1", "holdout"]]
    (root / "labels.csv").write_text(csv(ROWS + more))
    assert study_of(root) == clean
    train, holdout = summary(root).notes
    assert "one image has no label" in train and "(split holdout): its name is not" in holdout


def test_only_a_change_to_the_table_or_its_images_decodes_them_again(root):
    (root / "labels.csv").write_text(csv())
    first = summary(root / "labels.csv")
    save(root / "runs/plot.png", 0)
    data = Data(path=str(root / "labels.csv"))
    assert summarise(data, 0, lambda *step: pytest.fail("decoded twice")) == first
    Image.fromarray(255 - PIXELS[0]).save(root / "img/000.png")
    assert summary(root / "labels.csv").fingerprint != first.fingerprint


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (csv().encode("cp1252"), "is not in UTF-8; save it as CSV UTF-8"),
        (csv().encode("utf-16"), "is not in UTF-8"),
        ("", "is empty"),
        (csv().replace("01.p", "x.p").replace("09.p", "y.p"), r"line 3: img/0x.png\n  line 11: "),
        (csv(header=["bild", *HEADER[1:]]).replace("000.p", "x.p"), "line 2: img/x.png"),
        (csv().replace("000.png", "000.jpg"), "line 2: img/000.jpg"),
        (csv().replace("img/000", "other/000"), "line 2: other/000.png"),
        (csv().replace("001", "000"), "is cat on line 2 and dög on line 3"),
        (csv().replace("p3,", "p,3,"), "line 8 has 5 cells, but there are 4 columns"),
        (csv().replace("cat", "a").replace("dög", "A"), "a and A differ only in case"),
        (csv().replace("train", "0").replace("test", "1"), "split holds '0', '1', but a split is"),
        (csv(header=["file", "a", "b", "c"]), "has no labels; .* data.columns.label"),
        (csv(header=["file", "label", "label", "c"]), "two columns named label"),
        (with_names(lambda name: f"x{name[4:]}"), r"names no image .* set data\.images"),
    ],
)
def test_what_is_wrong_with_a_table_is_named(root, content, message):
    (root / "labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    for path in (root, root / "labels.csv"):
        with pytest.raises(InputError, match=message):
            summary(path)


def test_a_name_that_fits_two_files_is_refused_until_their_folder_is_given(root, clean):
    shutil.copytree(root / "img", root / "masks")
    (root / "labels.csv").write_text(SPELLINGS["no folder"])
    with pytest.raises(InputError, match=r"000\.png may be .*img/000\.png or .*masks/000\.png"):
        summary(root / "labels.csv")
    assert study_of(root / "labels.csv", images=str(root / "img")) == clean
