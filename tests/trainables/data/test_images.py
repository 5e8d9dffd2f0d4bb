"""Resizing, 16-bit files, damaged images and unlabelled ones."""

import json
import struct
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from cluster import study
from cluster.config.schema import Data
from cluster.worker.data import load_data, summarise
from tests.support import encoded, given, write_parquet
from trainables.data import decoding, viewing
from trainables.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 6, 6, 3), np.uint8)
LABELS = np.arange(20) % 2


def decoded(path, **keys):
    return given(load_data(Data(path=str(path), **keys), 0).cached, "train").images


def colour_png(pixels):
    """Pillow cannot write 16 bits of colour."""

    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 16, 2, 0, 0, 0)
    chunks = chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(rows)), chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def colour_tiff(pixels, compression):
    height, width, _ = pixels.shape
    body = pixels.astype("<u2").tobytes()
    body = zlib.compress(body) if compression == 8 else body
    tags = {256: width, 257: height, 258: 16, 259: compression, 262: 2, 273: 122, 277: 3}
    tags |= {278: height, 279: len(body)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + body


@pytest.mark.parametrize("form", ["files", "npz"])
def test_crop_and_pad_keep_a_square_square(tmp_path, form):
    images = np.full((20, 16, 32), 100, np.uint8) + np.arange(20, dtype=np.uint8)[:, None, None]
    images[:, 4:12, 12:20] = 255
    if form == "npz":
        np.savez(tmp_path / "d.npz", x=images, y=LABELS)
    else:
        write_parquet(tmp_path / "d.parquet", images, LABELS)
    sides = {}
    for resize in ("stretch", "crop", "pad"):
        image = decoded(tmp_path, image_size=16, resize=resize)[0, ..., 0]
        sides[resize] = ((image > 177).any(axis=1).sum(), (image > 177).any(axis=0).sum())
    assert sides == {"stretch": (8, 4), "crop": (8, 8), "pad": (4, 4)}
    assert not image[:4].any() and not image[12:].any()


def test_a_sliver_can_be_padded():
    form = viewing.Form((8, 8), "pad")
    for shape in ((1, 500), (500, 1)):
        pixels, _ = viewing.of_file(encoded(np.full(shape, 255, np.uint8)), form)
        assert pixels.shape == (8, 8, 1) and np.count_nonzero(pixels) == 8


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
@pytest.mark.parametrize("form", ["png", "colour png", "tiff", "packed tiff", "npz"])
def test_16_bit_files_keep_their_contrast_by_one_scale(tmp_path, monkeypatch, form, bits):
    monkeypatch.setattr(decoding, "_CHUNK_PIXELS", 4 * 32 * 32)
    expected = PIXELS[..., :1].copy() if form == "png" else PIXELS.copy()
    expected[:9] //= 8  # the first images are dark, and must stay so
    deep = expected.astype(np.uint16) << (bits - 8)
    if form == "npz":
        np.savez(tmp_path / "d.npz", x=deep, y=LABELS)
    else:
        encode = {
            "png": lambda image: encoded(image[..., 0]),
            "colour png": colour_png,
            "tiff": lambda image: colour_tiff(image, 1),
            "packed tiff": lambda image: colour_tiff(image, 8),
        }[form]
        write_parquet(tmp_path / "d.parquet", list(map(encode, deep)), LABELS)
    np.testing.assert_array_equal(decoded(tmp_path), expected)


def test_a_saturated_pixel_or_an_8_bit_file_does_not_change_the_scale_that_the_export_records(
    quick,
):
    expected = PIXELS[..., 0].copy()
    images = [*(expected[:19].astype(np.uint16) << 4), expected[19]]
    images[3][0, 0], expected[3, 0, 0] = 65535, 255
    write_parquet(quick.folder / "d.parquet", images, LABELS)
    np.testing.assert_array_equal(decoded("d.parquet")[..., 0], expected)
    data = {"path": "d.parquet", "image_size": 4, "resize": "crop"}
    quick.configure(trainable=None, model="mlp", space={}, data=data, search={"max_epochs": 1})
    quick.run()
    about = json.loads(study.export("runs/s", "model.keras").description.read_text())
    assert (about["bit_depth"], about["resize"]) == (12, "crop")


def test_all_damaged_images_are_named_in_one_pass(tmp_path):
    images = [b"junk" if n in (0, 7, 19) else image for n, image in enumerate(PIXELS)]
    write_parquet(tmp_path / "d.parquet", images, LABELS)
    with pytest.raises(InputError, match=r"(?s)3 images cannot.*row 0: .*row 7: .*row 19: "):
        decoded(tmp_path)
    write_parquet(tmp_path / "d.parquet", [*PIXELS, *[b"junk"] * 60], np.arange(80) % 2)
    with pytest.raises(InputError, match="60 images cannot be read") as error:
        decoded(tmp_path)
    listed = str(error.value).split("and more; ")[1].removesuffix(" lists them all")
    assert len((tmp_path / listed).read_text().splitlines()) == 60


@pytest.mark.parametrize("labels", [{}, {"label": [None] * 4}, {"label": [-1] * 4}])
def test_unlabelled_and_extra_parquet_files_are_passed_over_with_a_note(tmp_path, labels):
    write_parquet(tmp_path / "train-0.parquet", PIXELS, LABELS)
    write_parquet(tmp_path / "extra-0.parquet", PIXELS, LABELS)
    for name in ("test-0", "unlabeled-0"):
        pq.write_table(pa.table({"img": [b"junk"] * 4} | labels), tmp_path / f"{name}.parquet")
    found = summarise(Data(path=str(tmp_path)), 0)
    assert (found.train + found.validation, found.test) == (20, 0)
    assert [note.split("/")[-1] for note in found.notes] == [
        "extra-0.parquet: its name is not train, val or test",
        "test-0.parquet: its 4 images have no labels",
        "unlabeled-0.parquet: its 4 images have no labels",
    ]


@pytest.mark.parametrize("folder", ["test", "test/unknown", "unlabeled"])
def test_a_folder_of_unlabelled_images_is_passed_over_with_a_note(tmp_path, folder):
    for n, image in enumerate(PIXELS):
        (place := tmp_path / (f"train/{LABELS[n]}" if n else folder)).mkdir(
            exist_ok=True, parents=True
        )
        Image.fromarray(image).save(place / f"{n}.png")
    found = summarise(Data(path=str(tmp_path)), 0)
    assert (found.train + found.validation, found.test, len(found.notes)) == (19, 0, 1)


def test_unlabelled_and_extra_arrays_are_named(tmp_path):
    arrays = {"x_test": PIXELS, "x_unlabeled": PIXELS, "image_ids": np.arange(20)}
    np.savez(tmp_path / "d.npz", x_train=PIXELS, y_train=LABELS, **arrays)
    unread, unlabelled = summarise(Data(path=str(tmp_path)), 0).notes
    assert "arrays not read: x_unlabeled, image_ids" in unread
    assert "x_test: its 20 images have no labels" in unlabelled
