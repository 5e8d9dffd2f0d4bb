"""The manifests against a real API server, and their commands as local processes. No pod runs."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.deployments.testbed import HOME
from tests.support import ROOT, free_port, wait_for

TOOLS = ("kubectl", "kube-apiserver", "etcd", "openssl")
OVERLAYS = sorted(path.name for path in (ROOT / "k8s/overlays").iterdir())
CLAIM = ROOT / "k8s/storage/volume/claim.yaml"
pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not all(map(shutil.which, TOOLS)), reason=f"needs {', '.join(TOOLS)}"),
]


def render(overlay):
    text = subprocess.check_output(["kubectl", "kustomize", ROOT / "k8s/overlays" / overlay])
    return {(o["kind"], o["metadata"]["name"]): o for o in YAML(typ="safe").load_all(text)}


def pods(objects):
    for (kind, name), found in objects.items():
        if kind == "Job":
            yield name.removeprefix("tunefleet-"), found["spec"]["template"]["spec"]
        if kind == "RayJob":
            cluster = found["spec"]["rayClusterSpec"]
            yield "head", cluster["headGroupSpec"]["template"]["spec"]
            yield "worker", cluster["workerGroupSpecs"][0]["template"]["spec"]


@pytest.fixture
def kubectl(tmp_path):
    """An API server on loopback whose namespace admits only the `restricted` pod standard."""
    (tmp_path / "tokens.csv").write_text("admin-token,admin,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", "sa.key", "2048"], cwd=tmp_path, check=True)
    etcd, peer, port = (
        f"http://127.0.0.1:{free_port()}",
        f"http://127.0.0.1:{free_port()}",
        free_port(),
    )
    commands = [
        f"etcd --listen-client-urls={etcd} --advertise-client-urls={etcd} "
        f"--listen-peer-urls={peer}",
        f"kube-apiserver --etcd-servers={etcd} --cert-dir=certs --secure-port={port} "
        "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none "
        "--token-auth-file=tokens.csv --authorization-mode=RBAC "
        "--service-cluster-ip-range=10.0.0.0/24 --service-account-key-file=sa.key "
        "--service-account-signing-key-file=sa.key --service-account-issuer=https://example.test",
    ]
    servers = [subprocess.Popen(command.split(), cwd=tmp_path) for command in commands]

    def run(*words, objects=None):
        login = [
            f"--server=https://127.0.0.1:{port}",
            "--token=admin-token",
            "--insecure-skip-tls-verify",
        ]
        listed = objects and json.dumps(
            {"apiVersion": "v1", "kind": "List", "items": list(objects)}
        )
        command = ["kubectl", *login, f"--cache-dir={tmp_path}/cache", *map(str, words)]
        return subprocess.run(command, input=listed, capture_output=True, text=True, check=False)

    try:
        wait_for(
            lambda: (
                run(
                    "label", "namespace", "default", "pod-security.kubernetes.io/warn=restricted"
                ).returncode
                == 0
            )
        )
        yield run
    finally:
        for server in servers:
            server.kill()
            server.wait()


def test_every_overlay_passes_a_server_side_dry_run_and_a_typo_does_not(kubectl):
    if not (schemas := os.environ.get("KUBERAY_CRDS")):
        pytest.skip("set KUBERAY_CRDS to a folder with KubeRay 1.7's RayJob and RayCluster schemas")
    assert kubectl("apply", "--server-side", "-f", schemas).returncode == 0
    wait_for(lambda: kubectl("get", "rayjobs").returncode == 0)
    dry_run = ["apply", "--dry-run=server", "--warnings-as-errors"]
    assert kubectl(*dry_run, "-f", CLAIM).returncode == 0
    for overlay in OVERLAYS:
        answer = kubectl(*dry_run, "-k", ROOT / "k8s/overlays" / overlay)
        assert answer.returncode == 0, answer.stderr
        objects = render(overlay)
        # A RayJob's schema does not check what its pod templates refer to, but a Job's does.
        jobs = [
            {
                "apiVersion": "batch/v1",
                "kind": "Job",
                "metadata": {"name": role},
                "spec": {"template": {"spec": pod | {"restartPolicy": "Never"}}},
            }
            for role, pod in pods(objects)
        ]
        answer = kubectl(*dry_run, "-f", "-", objects=jobs)
        assert answer.returncode == 0, answer.stderr
        planted = json.loads(json.dumps([*objects.values()]).replace("backoffLimit", "backofLimit"))
        assert "backofLimit" in kubectl(*dry_run, "-f", "-", objects=planted).stderr


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_deleting_an_overlay_cannot_delete_the_studies(overlay):
    assert "PersistentVolumeClaim" not in {kind for kind, _ in render(overlay)}


def test_the_head_knows_the_size_of_its_worker_group():
    objects = render("ray-s3")
    head, worker = (pod["containers"][0] for _, pod in pods(objects))
    group = objects["RayJob", "tunefleet"]["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]
    limits = worker["resources"]["limits"]
    resources = {"CPU": limits["cpu"], "GPU": limits["nvidia.com/gpu"]}
    told = json.loads(head["env"][0]["value"])
    assert told == [{"resources": resources, "max_workers": group["maxReplicas"]}]


# There is no GPU here, and no download.
SMALLER = "data.dataset=digits data.limit=300 resources.gpus=0 precision=float32 space.width=4 "
SMALLER += "space.blocks=1 search.trials=2 search.min_epochs=1 search.max_epochs=2"


def as_process(objects, pod, folder):
    """The container's environment, and a function that maps its mounted paths into a folder."""
    (container,) = pod["containers"]
    env = {}
    for source in container["envFrom"]:
        env |= (
            objects["ConfigMap", source["configMapRef"]["name"]]["data"]
            if "configMapRef" in source
            else {}
        )
    env |= {
        entry["name"]: entry.get("value", "from the secret") for entry in container.get("env", [])
    }
    volumes, places = {volume["name"]: volume for volume in pod["volumes"]}, {}
    for mount in container["volumeMounts"]:
        volume = volumes[mount["name"]]
        claim = volume.get("persistentVolumeClaim", {}).get("claimName")
        shared = claim == YAML(typ="safe").load(CLAIM)["metadata"]["name"] or "configMap" in volume
        places[mount["mountPath"]] = place = (
            folder / mount["name"] if shared else Path(HOME, mount["name"])
        )
        if "configMap" in volume:
            place.mkdir(exist_ok=True)
            for name, text in objects["ConfigMap", volume["configMap"]["name"]]["data"].items():
                (place / name).write_text(text)

    def mapped(text):
        text = re.sub(r"\$\((\w+)\)", lambda variable: env[variable[1]], text)
        return re.sub(rf"(?<![\w/])({'|'.join(places)})", lambda path: str(places[path[1]]), text)

    return {name: mapped(value) for name, value in env.items()}, mapped


@pytest.mark.hosts
@pytest.mark.parametrize("overlay", ["ray-volume", "keras-tuner-volume"])
def test_the_manifests_commands_finish_a_study(lab, overlay):
    objects, settings = render(overlay), [f"--set={setting}" for setting in SMALLER.split()]
    lab.boot("head")
    lab.boot("node")
    if overlay.startswith("ray"):
        job = objects["RayJob", "tunefleet"]["spec"]
        env, mapped = as_process(objects, dict(pods(objects))["head"], lab.files)
        lab.export(RAY_AUTH_TOKEN="from the secret")
        params = job["rayClusterSpec"]["headGroupSpec"]["rayStartParams"]
        lab.run(
            "head",
            "ray",
            "start",
            "--head",
            "--include-dashboard=false",
            *(f"--{k}={v}" for k, v in params.items()),
        )
        # As under the autoscaler, the study begins before any node that can train exists.
        driver = lab.start(
            "head", "sh", "-c", f"{mapped(job['entrypoint'])} {shlex.join(settings)}", **env
        )
        wait_for(
            lambda: list(lab.files.glob("studies/cifar10/trials/*")) or driver.poll() is not None
        )
        lab.run(
            "node",
            "ray",
            "start",
            "--address=head:6379",
            "--num-cpus=1",
            "--object-store-memory=100000000",
        )
        processes = [driver]
    else:
        with (lab.files / "hosts").open("a") as names:
            names.write(f"10.77.0.2 {objects['Service', 'tunefleet-chief']['metadata']['name']}\n")
        processes = []
        for role, pod in pods(objects):
            env, mapped = as_process(objects, pod, lab.files)
            words = map(mapped, pod["containers"][0]["command"] + pod["containers"][0]["args"])
            host = "head" if role == "chief" else "node"
            processes.append(lab.start(host, *words, *settings, "--set=resources.workers=1", **env))
    assert "Winner: trial" in "".join(map(lab.finish, processes))
