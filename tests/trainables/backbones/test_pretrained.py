"""`model: pretrained`, on tiny local backbones. The long tests try real ones too."""

import csv
import io
import json
import shutil
import zipfile

import keras
import numpy as np
import pytest
from keras import layers
from PIL import Image

from cluster import study
from cluster.config.schema import Data
from cluster.worker.data import load_data
from tests.support import KilledError, digits, save_backbone, wait_for
from trainables.backbones.fetching import fetch
from trainables.data import frozen_cache
from trainables.data.images import DataShape
from trainables.errors import InputError
from trainables.hardware import Hardware
from trainables.training import weights
from trainables.training.classifier import Classifier
from trainables.training.recipes import PretrainedRecipe

DIGITS = {"dataset": "digits", "limit": 300, "validation": 0.25, "image_size": 16}


def configure(project, width=16, space=(), **keys):
    save_backbone(project.folder / "net.keras", width)
    keys = {"data": DIGITS, "search": {"trials": 1, "max_epochs": 3}} | keys
    space = {"backbone": "net.keras", "learning_rate": 0.01, **dict(space)}
    project.configure(trainable=None, model="pretrained", space=space, **keys)


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    save_backbone(path := tmp_path_factory.mktemp("backbone") / "net.keras")
    data = load_data(Data(**DIGITS), 0).folds[0]
    backbone = fetch(str(path), data.shape.image)

    def made(fast_path=True, **params):
        hardware = Hardware(1, 0, "float32", fast_path=fast_path)
        return Classifier(PretrainedRecipe(params, backbone), data, hardware, 0, 3)

    return made


def stage_weights(classifier):
    stages = [layer for layer in classifier.engine.model.layers if isinstance(layer, keras.Model)]
    return [weights.values_of(stage.weights) for stage in stages]


def test_the_last_stages_train_once_the_frozen_epochs_are_over(trial):
    tuned = trial(unfreeze=1, frozen_epochs=1, weight_decay=0.1)
    before = stage_weights(tuned)

    def unchanged():
        return list(map(weights.are_equal, before, stage_weights(tuned), strict=True))

    tuned.train_epoch(1)
    assert unchanged() == [True] * 3
    tuned.train_epoch(2)
    assert unchanged() == [True, True, False]
    statistics = [w for w in tuned.engine.model.weights if w.name == "moving_mean"]
    assert not any(map(np.any, weights.values_of(statistics)))


@pytest.mark.long
def test_the_backbone_learns_at_its_own_rate(trial):
    moves = []
    for rate in (1e-2, 1e-3):
        tuned = trial(unfreeze=9, backbone_rate=rate, optimizer="sgd", learning_rate=0.01)
        before = stage_weights(tuned)[0][0]
        tuned.train_epoch(1)
        moves.append(np.abs(stage_weights(tuned)[0][0] - before).sum())
    assert moves[0] / moves[1] == pytest.approx(10, rel=0.05)


def test_the_heads_dropout_acts_with_or_without_the_shared_prefix(trial):
    shared, whole = trial(dropout=0.5), trial(dropout=0.5, fast_path=False)
    assert shared.engine.features and not whole.engine.features
    expected = whole.train_epoch(1)
    assert shared.train_epoch(1) == pytest.approx(expected, rel=1e-3)
    assert trial().train_epoch(1)["loss"] != pytest.approx(expected["loss"], rel=1e-3)


def test_a_study_keeps_its_backbone_and_its_checkpoints_leave_it_out(quick):
    configure(quick, width=192, space={"unfreeze": 1, "frozen_epochs": 1})
    expected = quick.run(name="unbroken").results[0].history
    quick.steps_before_kill = 2
    with pytest.raises(KilledError):
        quick.run()
    quick.steps_before_kill = None
    (quick.folder / "net.keras").unlink()
    shutil.rmtree(frozen_cache.folder())  # as on another machine
    assert quick.run().results[0].history == expected
    stored = {path.suffix: path.stat().st_size for path in quick.study.glob("weights/*")}
    assert stored.keys() == {".keras", ".npz"}
    with zipfile.ZipFile(quick.checkpoints()[0]) as checkpoint:
        assert checkpoint.getinfo("weights.npz").file_size < stored[".npz"] / 4
    assert str(quick.folder / "net.keras") in study.suggest(quick.study)
    for cached in frozen_cache.folder().iterdir():
        cached.write_bytes(b"damaged")
    assert study.export(quick.study, "model.keras").about["libraries"] == ["keras"]


@pytest.mark.long
def test_a_fine_tuning_that_unfreezes_midway_is_exact_across_a_kill(project, backend):
    space = {"unfreeze": 2, "frozen_epochs": 8, "dropout": 0.2, "flip": True}
    configure(project, space=space, backend=backend, search={"trials": 1, "max_epochs": 24})
    project.cli("run", "s.yaml", "--set", "name=unbroken")
    for epochs in (3, 10):
        driver = project.start("run", "s.yaml")
        wait_for(lambda n=epochs: project.trials() and len(project.trials()[0].epochs) >= n)
        driver.kill()
        driver.communicate()
        wait_for(lambda: not project.leftovers())
    project.cli("run", "s.yaml")
    assert len({epoch.attempt for epoch in project.trials()[0].epochs}) == 3
    assert project.results()[0].history == project.results("unbroken")[0].history


@pytest.mark.parametrize(
    "top",
    [
        lambda: [layers.GlobalAveragePooling2D(), layers.Dense(1, "sigmoid")],
        lambda: [layers.GlobalAveragePooling2D(), layers.Dense(2)],
        lambda: [layers.Conv2D(50, 1), layers.GlobalAveragePooling2D(), layers.Softmax()],
    ],
)
def test_a_classifier_gives_up_its_last_layer_and_its_penalties(tmp_path, top):
    body = [layers.Rescaling(1 / 255), layers.Conv2D(40, 3, kernel_regularizer="l2")]
    keras.Sequential([keras.Input((8, 8, 3)), *body, *top()]).save(tmp_path / "net.keras")
    backbone = fetch(str(tmp_path / "net.keras"), (8, 8, 3))
    assert backbone.features == 40
    assert not keras.saving.load_model(frozen_cache.find(backbone.file)).losses


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"backbone": "gone.keras"}, "no file or folder gone.keras"),
        ({"backbone": "timm/resnet18"}, "write hf://timm/resnet18"),
        ({"backbone": "raw.keras"}, "set space.normalization"),
        ({"backbone": "toy.keras"}, "toy.keras: cannot load it"),
        ({"normalization": "unit"}, "would do it twice"),
        ({"unfreeze": 1, "frozen_epochs": 3}, "leaves the backbone none"),
    ],
)
def test_a_backbone_that_cannot_serve_is_refused(quick, space, message):
    configure(quick, space=space)
    save_backbone(quick.folder / "raw.keras", scales=False)
    shutil.copy("toy.py", "toy.keras")
    with pytest.raises(InputError, match=message):
        study.check("s.yaml")


@pytest.mark.parametrize(
    "resize", ["crop", *(pytest.param(r, marks=pytest.mark.long) for r in ("stretch", "pad"))]
)
def test_an_export_and_predict_take_photos_of_any_size(quick, resize):
    pixels, labels = digits()
    for number, (image, label) in enumerate(zip(pixels[:300, ..., 0], labels, strict=False)):
        (folder := quick.folder / f"photos/={label}").mkdir(parents=True, exist_ok=True)
        photo = Image.fromarray(image).resize((80, 48) if number % 2 else (48, 64), 0)
        photo.convert("RGB").save(folder / f"{number}.png")
    configure(quick, data={"path": "photos", "image_size": 16, "resize": resize})
    quick.run()
    names = study.export(quick.study, "model.keras").about["class_names"]
    found = study.predict("model.keras", "photos")
    assert len(found) == 300
    model = keras.saving.load_model("model.keras")
    for one in found[::40]:
        (given,) = model.predict_on_batch(np.asarray(Image.open(one.path), np.float32)[None])
        assert given[names.index(one.label)] == pytest.approx(one.probability, abs=0.02)


@pytest.mark.long
def test_predict_prints_csv_and_names_the_files_that_it_cannot_read(project):
    configure(project)
    project.cli("run", "s.yaml", "--set", "backend=keras_tuner")
    project.cli("export", "runs/s", "-o", "model.keras")
    Image.new("RGB", (30, 20), "red").save("=red.jpg")
    (project.folder / "bad.jpg").write_text("not an image")
    done = project.cli("predict", "model.keras", "=red.jpg", "bad.jpg", code=2)
    red, bad = csv.DictReader(io.StringIO(done.out))
    assert red["path"] == "'=red.jpg" and red["label"].isdigit() and float(red["probability"]) > 0
    assert bad == {"path": "bad.jpg", "label": "", "probability": ""}
    assert "bad.jpg: the image is damaged" in done.err
    (project.folder / "model.json").write_text(json.dumps([]))
    assert "model.json is missing" in project.cli("predict", "model.keras", "=red.jpg", code=2).err


def same_features(preset, image, expected):
    """Cut into stages and loaded again, it gives what keras-hub's own model does."""
    backbone = fetch(preset, image)
    keras.config.set_dtype_policy("float32")
    recipe = PretrainedRecipe({}, backbone)
    model, _ = recipe.build(DataShape(image, ("a", "b")))
    pixels = np.random.default_rng(0).uniform(0, 255, (2, *image)).astype(np.float32)
    features = keras.Model(model.input, model.layers[-1].input)(pixels)
    scaled = pixels * np.float32(backbone.scale or 1) + np.float32(backbone.offset or 0)
    np.testing.assert_allclose(features, expected(scaled), atol=2e-3)
    return backbone


@pytest.mark.long
def test_a_local_preset_whose_layers_cannot_be_saved_apart_is_one_stage(tmp_path):
    import keras_hub

    vit = keras_hub.models.ViTBackbone((16, 16, 3), (4, 4), 3, 2, 8, 16)
    vit.save_to_preset(str(tmp_path))
    assert same_features(str(tmp_path), (16, 16, 3), lambda x: vit(x)[:, 0]).stages == 1


@pytest.mark.long
@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "stages"),
    [
        ("timm/resnet18.a1_in1k", 5),
        ("timm/efficientnet_b0.ra_in1k", 5),
        ("facebook/dinov2-small", 12),
    ],
)
def test_real_backbones_keep_their_features(name, stages):
    def expected(x):
        import keras_hub

        if "dino" not in name:
            return np.mean(keras_hub.models.Backbone.from_preset(f"hf://{name}")(x), axis=(1, 2))
        network = keras_hub.models.Backbone.from_preset(f"hf://{name}", image_shape=x.shape[1:])
        return network({"images": x})[:, 0]

    backbone = same_features(f"hf://{name}", (56, 56, 3), expected)
    assert backbone.stages == stages
    assert backbone.scale == pytest.approx([1 / 255 / s for s in (0.229, 0.224, 0.225)])
