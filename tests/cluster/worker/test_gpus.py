"""Sharing GPUs out. No real one is used: nvidia-smi is a script, and the mirrors are CPUs."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

from cluster import study
from cluster.backends.capacity import Node, gpu_share, slots
from cluster.backends.keras_tuner.endpoint import Endpoint
from cluster.config.schema import Resources
from cluster.study import InputError
from cluster.study.planning import launchers, machine
from tests.support import DIGITS, ROOT, pretend_cards
from trainables import hardware
from trainables.fast_path import xla_cache


@pytest.mark.parametrize(
    ("nodes", "small", "share", "trials"),
    [
        ([Node(8)], True, 0, 8),
        ([Node(0), Node(48, 4, count=4)], True, 0.25, 64),
        ([Node(4), Node(48, 4, count=4)], False, 1, 16),
        ([Node(6, 2)], True, 1 / 3, 6),
        ([Node(2, 4)], True, 1, 2),
    ],
)
def test_auto_uses_every_gpu_and_packs_small_models_as_far_as_cores_allow(
    nodes, small, share, trials
):
    assert gpu_share(Resources(), nodes, 99 if small else 1) == share
    assert slots(nodes, 1, share) == trials


def test_a_trial_cannot_span_nodes_nor_a_fraction_span_cards():
    assert Node(16, 2).slots(1, 0.4) == 4
    with pytest.raises(InputError, match="on one machine"):
        gpu_share(Resources(gpus=4), [Node(16, 2, count=8)], 99)


@pytest.fixture
def four_gpus(project, monkeypatch):
    return pretend_cards(project, monkeypatch, 4)


def planned(project, monkeypatch, trials):
    monkeypatch.setattr(machine, "cores", lambda: 64)
    monkeypatch.setattr(machine, "memory_slots", lambda: 64)
    space = {"dropout": {"min": 0, "max": 0.5}}
    project.configure(**DIGITS, model="cnn", space=space, search={"trials": trials}, resources={})
    return study.check("s.yaml").shares


@pytest.mark.parametrize(
    ("cards", "mebibytes", "trials", "share"),
    [
        (8, 24000, 8, 1),
        (8, 24000, 12, 1),
        (8, 24000, 16, 0.5),
        (8, 24000, 64, 0.25),
        (1, 4096, 64, 1),
        (1, 8192, 64, 0.5),
    ],
)
def test_trials_are_spread_before_they_are_packed_as_far_as_memory_allows(
    project, monkeypatch, cards, mebibytes, trials, share
):
    shares = planned(pretend_cards(project, monkeypatch, cards, mebibytes), monkeypatch, trials)
    assert shares.gpus == share
    assert len({slot["CUDA_VISIBLE_DEVICES"] for slot in shares.slots()}) == cards


MIG = """GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-0abc)
  MIG 1g.5gb      Device  0: (UUID: MIG-aa-1)
  MIG 3g.20gb     Device  1: (UUID: MIG-bb-2)
GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-1abc)
"""


@pytest.mark.parametrize(
    ("visible", "used", "share"),
    [
        (None, {"MIG-aa-1", "MIG-bb-2", "1"}, 1),
        ("MIG-bb-2", {"MIG-bb-2"}, 0.25),
        ("0", {"0"}, 1),
        ("1", {"1"}, 0.25),
    ],
)
def test_a_mig_slice_is_a_card_with_its_own_memory(project, monkeypatch, visible, used, share):
    pretend_cards(project, monkeypatch, 2, 40960, MIG)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    shares = planned(project, monkeypatch, 64)
    assert ({slot["CUDA_VISIBLE_DEVICES"] for slot in shares.slots()}, shares.gpus) == (used, share)


@pytest.mark.long
def test_a_local_ray_gives_each_mig_slice_a_trial(project, monkeypatch):
    pretend_cards(project, monkeypatch, 1, 40960, MIG)
    space = {"x": {"min": 0.0, "max": 1.0}, "seconds": 1}
    project.configure(space=space, search={"trials": 2, "scheduler": "none"})
    project.cli("run", "s.yaml")
    assert {row[0].partition("/")[2] for row in project.ledger()} == {"MIG-aa-1", "MIG-bb-2"}


@pytest.mark.parametrize(
    ("gpus", "visible", "pinned"),
    [
        (0, None, ["", ""]),
        (0.5, "2,GPU-3abc", ["2", "GPU-3abc", "2", "GPU-3abc"]),
        (1, None, ["0", "1", "2", "3"]),
        (2, None, ["0,1", "2,3"]),
    ],
)
def test_keras_tuner_workers_are_pinned(four_gpus, monkeypatch, gpus, visible, pinned):
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    space, resources = {"dropout": {"min": 0, "max": 0.5}}, {"gpus": gpus, "workers": len(pinned)}
    four_gpus.configure(**DIGITS, model="cnn", space=space, resources=resources)
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in study.check("s.yaml").shares.slots()] == pinned


def test_a_broken_driver_is_not_taken_for_a_machine_with_no_gpu(four_gpus):
    (four_gpus.folder / "nvidia-smi").write_text("#!/bin/sh\necho 'NVML: mismatch'; exit 18\n")
    four_gpus.configure()
    with pytest.raises(InputError, match=r"nvidia-smi failed \(NVML: mismatch\)"):
        study.check("s.yaml")
    assert study.check("s.yaml", {"resources.gpus": 0}).shares.gpus == 0


@pytest.mark.long
@pytest.mark.parametrize("library", ["TensorFlow", "JAX"])
def test_a_gpu_that_keras_cannot_use_is_an_error(four_gpus, library):
    four_gpus.configure(**DIGITS, model="cnn", space={}, backend="keras_tuner", resources={})
    refused = four_gpus.cli("run", "s.yaml", code=1, KERAS_BACKEND=library.lower())
    assert f"{library} cannot use the GPU" in refused.err
    assert four_gpus.results()[0].epochs == 0


def test_only_tensorflow_gets_bfloat16_on_a_cpu(monkeypatch, tmp_path):
    (tmp_path / "cpuinfo").write_text("flags : avx2 amx_bf16")
    monkeypatch.setattr(hardware, "Path", lambda name: tmp_path / "cpuinfo")
    for library, precision in (("tensorflow", "mixed_bfloat16"), ("jax", "float32")):
        monkeypatch.setenv("KERAS_BACKEND", library)
        assert hardware.best_precision(on_gpu=False) == precision


MIRRORED = """
import json, types, tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from cluster import study
from cluster.study.running import driver
from tests.support import InProcess, KilledError
from trainables.training import classifier
from trainables.training import devices

replicas, train = set(), classifier.Classifier.train_epoch
def watched(self, epoch):
    replicas.add(len(self.engine.model.trainable_variables[0].value.values))
    return train(self, epoch)
classifier.Classifier.train_epoch = watched
devices.claim_gpus = lambda share: ("CPU:0", "CPU:1")
plan = types.SimpleNamespace(steps_before_kill=None)
driver.Driver._launch = lambda self: InProcess(self, plan)
driver.Driver._score_winner = lambda self, trials: None
study.run("s.yaml", {"name": "calm"})
plan.steps_before_kill = 2
try:
    study.run("s.yaml")
except KilledError:
    plan.steps_before_kill = None
    study.run("s.yaml")
print(json.dumps(sorted(replicas)))
"""


@pytest.mark.long
def test_a_mirrored_trial_trains_pauses_and_resumes(four_gpus):
    space = {"blocks": 1, "width": 16, "batch_size": 32, "dropout": 0.1, "test_flip": False}
    keys = {"space": space, "search": {"max_epochs": 3}, "resources": {"gpus": 2}}
    four_gpus.configure(**DIGITS, model="fast_cnn", precision="float32", **keys)
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    assert json.loads(subprocess.check_output([sys.executable, "-c", MIRRORED], env=env)) == [2]
    assert len({epoch.attempt for epoch in four_gpus.trials()[0].epochs}) > 1
    resumed, calm = (four_gpus.results(name)[0].history for name in ("s", "calm"))
    assert [epoch["loss"] for epoch in resumed] == [epoch["loss"] for epoch in calm]
    # Each mirror has batch-norm statistics of its own, and a checkpoint holds their mean.
    assert resumed[-1]["val_loss"] == pytest.approx(calm[-1]["val_loss"], rel=1e-2)
    assert four_gpus.results()[0].score > 0.7


@pytest.mark.parametrize("name", ["own_machines", "aws", "gcp"])
def test_launcher_files_fit_rays_schema_and_show_their_gpu_nodes(name, monkeypatch):
    import jsonschema
    import ray

    from cluster.backends.ray_tune import nodes

    path = ROOT / f"configs/clusters/{name}.yaml"
    with open(f"{ray.__path__[0]}/autoscaler/ray-schema.json") as schema:  # noqa: PTH123
        jsonschema.validate(YAML(typ="safe").load(path), json.load(schema))
    monkeypatch.setattr(nodes, "_LAUNCHER_FILE", str(path))
    assert nodes.autoscaled() == ([] if name == "own_machines" else [Node(48, 4, count=4)])


def test_on_a_gpu_training_goes_on_while_a_checkpoint_is_uploaded(quick, four_gpus, monkeypatch):
    from cluster.store import files
    from tests.support import assert_toy_curves, wait_for

    write = files.replace_file

    def slow(path, content):
        if path.suffix == ".zip" and (epoch := int(path.name[6:10])) in (2, 4):
            wait_for(lambda: len(four_gpus.ledger()) > epoch, seconds=10)
        write(path, content)

    monkeypatch.setattr(files, "replace_file", slow)
    four_gpus.configure(search={"trials": 1, "min_epochs": 3, "max_epochs": 5}, resources={})
    assert_toy_curves(results := four_gpus.run().results)
    assert (results[0].epochs, four_gpus.repeats(), len(four_gpus.checkpoints())) == (5, 0, 1)


@pytest.mark.long
def test_the_device_path_trains_and_shares_steps_under_jax():
    tests = [
        "test_images_kept_on_the_device_are_augmented_as_on_the_host",
        "test_trials_that_differ_in_dials_share_compiled_steps_and_train_as_if_fresh",
    ]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "tests/trainables/training/test_training.py",
        "-k",
        " or ".join(tests),
    ]
    env = os.environ | {"TEST_KERAS_BACKEND": "jax"}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout[-3000:]


OVERFLOW = """
import keras, tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from trainables.training import devices

with devices.mirrored(("CPU:0", "CPU:1")):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, dtype="mixed_float16")])
    model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), 16.0), "mse")
    model.optimizer.build(model.trainable_variables)
devices.share_overflows(model.optimizer)
before = model.get_weights()[0]
model.fit(tf.constant([[1.0], [6e4]]), tf.constant([[0.0], [-6e4]]), shuffle=False, verbose=0)
print((model.get_weights()[0] == before).all(), float(model.optimizer.dynamic_scale.numpy()))
"""


@pytest.mark.long
def test_an_overflow_on_the_second_mirror_skips_the_step():
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    assert subprocess.check_output([sys.executable, "-c", OVERFLOW], env=env) == b"True 8.0\n"


def test_a_chief_without_a_gpu_does_not_guess_from_its_own_processor(monkeypatch):
    monkeypatch.setattr(launchers, "best_precision", lambda on_gpu: "mixed_bfloat16")
    chief = launchers.ChiefLauncher(Endpoint("127.0.0.1", 8000, None))
    assert chief.precision(machine.Shares(1, 1, gpus=0)) == "float32"


def test_a_cudnn_that_is_too_new_for_the_card_is_refused_with_the_remedy(monkeypatch):
    from trainables.training import devices

    monkeypatch.setattr(devices, "visible_gpus", lambda: {"0": hardware.Gpu(7.0, 16000)})
    installed = SimpleNamespace(version="9.29.0.1")
    monkeypatch.setattr(devices, "distributions", lambda name: [installed])
    with pytest.raises(InputError, match=r"pip install 'nvidia-cudnn-cu12<9\.11'"):
        devices.claim_gpus(None)
    installed.version = "9.10.2.21"
    assert devices.claim_gpus(None) == ()


COMPILING = """
import keras, numpy
from trainables.fast_path import xla_cache
xla_cache.use(keras.backend.backend())
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
model.compile("sgd", "mse", jit_compile=True)
model.fit(numpy.ones((4, 3)), numpy.ones(4), verbose=0)
"""


@pytest.mark.long
@pytest.mark.parametrize("library", ["tensorflow", "jax"])
def test_a_second_process_finds_what_xla_has_compiled(tmp_path, library):
    env = os.environ | {"KERAS_BACKEND": library, "TUNEFLEET_CACHE": str(tmp_path / "my cache")}
    env["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    written = []
    for _ in range(2):
        subprocess.run([sys.executable, "-c", COMPILING], env=env, cwd=ROOT, check=True)
        written.append({path: path.stat().st_mtime for path in tmp_path.glob("my cache/xla/*/*")})
    assert written[0]
    assert written[1].keys() == written[0].keys()


def test_the_oldest_compilations_make_room(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEFLEET_CACHE", str(tmp_path))
    monkeypatch.setenv("TF_XLA_FLAGS", "")
    monkeypatch.setattr(xla_cache, "_MOST_BYTES", 25)
    (folder := tmp_path / "xla/earlier").mkdir(parents=True)
    for age in range(4):
        (folder / str(age)).write_bytes(bytes(10))
        os.utime(folder / str(age), (0, 100 - age))
    xla_cache.use("tensorflow")
    assert sorted(path.name for path in folder.iterdir()) == ["0", "1"]
