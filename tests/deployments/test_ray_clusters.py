import json
import os
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.deployments.testbed import ADDRESSES, HOME, S3
from tests.support import ROOT, wait_for, write_digits

pytestmark = [pytest.mark.long, pytest.mark.hosts]
CNN = """
import keras

def build(hp):
    layers = [keras.layers.Conv2D(hp.Choice("filters", [4, 8, 12, 16]), 3, activation="relu")]
    layers += [keras.layers.Flatten(), keras.layers.Dense(10, activation="softmax")]
    model = keras.Sequential(layers)
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model
"""


def ray_up(lab, resources="--num-cpus=1"):
    """The shipped launcher file, with this lab's addresses. Its hosts have tunefleet already."""
    launcher = YAML(typ="safe").load(ROOT / "configs/clusters/own_machines.yaml")
    launcher["provider"] |= {"head_ip": ADDRESSES["head"], "worker_ips": [ADDRESSES["node"]]}
    launcher["auth"] = {"ssh_user": "root", "ssh_private_key": str(lab.files / "key")}
    launcher["setup_commands"] = []
    launcher["cluster_name"] = lab.files.name  # or two labs would share Ray's SSH connections
    for commands in ("head_start_ray_commands", "worker_start_ray_commands"):
        launcher[commands][-1] += f" {resources} --object-store-memory=100000000"
    Path("cluster.yaml").write_text(json.dumps(launcher))
    lab.run("laptop", "ray", "up", "-y", "--no-config-cache", "--disable-usage-stats",
            "cluster.yaml", RAY_UP_enable_autoscaler_v2="0")  # fmt: skip


def submit(lab, *words):
    script = ROOT / "scripts/submit.py"
    arguments = map(shlex.quote, words)  # `ray submit` hands them to a shell as they are
    return lab.start("laptop", "ray", "submit", "cluster.yaml", script, "--", *arguments)


def hosts(trials):
    return {epoch.worker.partition(":")[0] for trial in trials for epoch in trial.epochs}


def test_ray_submit_trains_a_users_model_on_both_hosts_of_a_shared_mount(project, lab):
    (project.folder / "cnn.py").write_text(CNN)
    data = {"path": f"{HOME}/images", "limit": 900}  # on the head alone
    search = {"sampler": "grid", "scheduler": "none", "max_epochs": 12}
    keys = {"model": "cnn.py:build", "data": data, "space": {}, "search": search, "resources": {}}
    project.configure(trainable=None, **keys)
    lab.boot("head")
    lab.boot("node")
    if cifar := os.environ.get("CIFAR10_PARQUET"):
        shutil.copytree(cifar, lab.files / "images")
    else:
        write_digits(lab.files / "images")
    lab.run("head", "cp", "-r", lab.files / "images", data["path"])
    ray_up(lab)
    shown = lab.finish(submit(lab, "s.yaml", "--set", f"storage={project.folder}/runs"))
    assert float(re.search(r"Test accuracy: ([\d.]+)", shown)[1]) > 0.2
    assert hosts(project.trials()) == {"head", "node"}
    assert not list(project.study.glob("data/*/*"))

    # By default the study lies in the head's own home folder.
    project.configure(resources={})
    lab.run("laptop", "ray", "rsync-up", "cluster.yaml")
    refusal = lab.finish(submit(lab, "s.yaml", "--set", "name=private"), code=1)
    assert re.search(rf"node node.* cannot see {HOME}/tunefleet/runs/private", refusal)
    assert project.ledger() == []
    stranger = lab.run("head", "tunefleet", "run", "s.yaml", "--set=name=x", "--address=auto",
                       code=1, RAY_AUTH_TOKEN="a guess")  # fmt: skip
    assert "cannot join the Ray cluster" in stranger


def test_a_study_on_s3_outlives_its_worker_host_and_then_its_head(project, lab):
    lab.export(**S3)
    lab.serve_s3()
    lab.boot("head")
    lab.boot("node")
    space = {"x": [0.25, 0.5, 0.75], "seconds": 0.5}
    search = {"sampler": "grid", "scheduler": "none", "max_epochs": 24}
    project.configure(storage="s3://bucket/runs", space=space, search=search, resources={})

    def epochs_on(host):
        return [(x, int(epoch)) for worker, x, _, epoch in project.ledger() if host in worker]

    ray_up(lab)
    submit(lab, "s.yaml")
    wait_for(lambda: len(epochs_on("node")) >= 3, 100)
    status = lab.run("laptop", "tunefleet", "status", "s3://bucket/runs/s")
    assert re.search(r"(?s)state +running.*leader.*time left.*worker +node:\d+: trial", status)
    lab.power_off("node")
    x, last = epochs_on("node")[-1]
    moved = wait_for(lambda: [epoch for value, epoch in epochs_on("head") if value == x][1:], 100)
    assert moved[0] - 1 in (last, last + 1)
    lab.power_off("head")

    lab.boot("head")
    lab.boot("node")
    ray_up(lab)
    lab.finish(submit(lab, "s.yaml"))
    rows = json.loads(
        lab.run("laptop", "tunefleet", "results", "s3://bucket/runs/s", "--format=json")
    )
    assert [row["score"] for row in rows] == [18, 12, 6]
    assert project.repeats() <= 2


def test_eight_trials_share_four_gpus_and_a_node_that_joins_is_used_at_once(project, lab):
    space = {"x": {"min": 0.0, "max": 1.0}, "seconds": 0.5}
    search = {"sampler": "random", "scheduler": "none", "trials": 8, "max_epochs": 10_000}
    project.configure(space=space, search=search, resources={"gpus": 0.5})
    lab.export(RAY_AUTH_TOKEN="a shared secret")
    lab.boot("head")
    lab.boot("node")
    size = ["--num-cpus=4", "--num-gpus=2", "--object-store-memory=100000000"]
    lab.run("head", "ray", "start", "--head", "--dashboard-host=0.0.0.0", *size)
    job = ["ray", "job", "submit", "--address=http://head:8265", "--working-dir=."]
    command = [
        "tunefleet",
        "run",
        "s.yaml",
        "--address=auto",
        f"--set=storage={project.folder}/runs",
    ]
    lab.run("laptop", *job, "--no-wait", "--", *command)

    def devices():
        workers = {worker for worker, *_ in project.ledger()}
        return Counter(worker.partition("@")[2] for worker in workers)

    wait_for(lambda: devices().total() >= 4, 100)
    lab.run("node", "ray", "start", "--address=head:6379", *size)
    wait_for(lambda: devices().total() >= 8, 100)
    assert devices() == {"head/0": 2, "head/1": 2, "node/0": 2, "node/1": 2}
    assert [trial.status for trial in project.trials()] == ["running"] * 8
    refusal = lab.run("head", *command, "--set=name=big", "--set=resources.gpus=4", code=2)
    assert "there is only 4 CPUs and 2 NVIDIA GPUs" in refusal


def test_trials_that_wait_for_promised_nodes_do_not_start_after_the_time_limit(project, lab):
    space = {"x": {"min": 0.0, "max": 1.0}, "seconds": 0.5}
    search = {"sampler": "random", "scheduler": "none", "trials": 12, "time_limit": 1}
    project.configure(space=space, search=search, resources={})
    lab.export(RAY_AUTH_TOKEN="a shared secret")
    lab.run("laptop", "ray", "start", "--head", "--num-cpus=1", "--include-dashboard=false")
    promised = json.dumps([{"resources": {"CPU": 4}, "max_workers": 3}])
    shown = lab.run(
        "laptop", "tunefleet", "run", "s.yaml", "--address=auto", TUNEFLEET_AUTOSCALED=promised
    )
    assert "search.time_limit (1 s) is used up" in shown
    assert len(project.trials()) == 12
    assert len(project.ledger()) <= 3
