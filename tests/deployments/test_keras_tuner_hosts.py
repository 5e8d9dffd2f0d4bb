import json
import re

import pytest

from tests.deployments.testbed import HOME, S3

pytestmark = [pytest.mark.long, pytest.mark.hosts]


def test_a_worker_that_does_not_share_the_storage_is_named_on_both_sides(project, lab):
    project.configure(storage=f"{HOME}/runs", resources={"workers": 1})
    lab.export(TUNEFLEET_TOKEN="a shared secret")
    lab.boot("node")
    chief = lab.start("laptop", "tunefleet", "chief", "s.yaml", "--bind=0.0.0.0")
    worker = lab.start("node", "tunefleet", "worker", "s.yaml", "--chief=laptop", "--wait=60")
    for process in (worker, chief):
        assert re.search(rf"node \S*node\S* cannot see {HOME}/runs/s", lab.finish(process, code=1))
    assert project.ledger() == []


def test_a_chief_and_workers_on_separate_hosts_finish_a_study_on_s3(project, lab):
    space = {"x": {"min": 0.0, "max": 1.0}, "seconds": 0.3}
    search = {"scheduler": "hyperband", "trials": 8}
    project.configure(
        storage="s3://bucket/runs", space=space, search=search, resources={"workers": 1}
    )
    lab.export(**S3)
    lab.serve_s3()
    lab.boot("head")
    lab.boot("node")
    token, join = (
        {"TUNEFLEET_TOKEN": "a shared secret"},
        ["tunefleet", "worker", "s.yaml", "--chief=laptop"],
    )
    chief = lab.start("laptop", "tunefleet", "chief", "s.yaml", "--bind=0.0.0.0", **token)
    assert "refused this worker" in lab.run("node", *join, code=1)
    assert project.ledger() == []
    for process in [*[lab.start(host, *join, **token) for host in ("head", "node")], chief]:
        lab.finish(process)
    rows = json.loads(
        lab.run("node", "tunefleet", "results", "s3://bucket/runs/s", "--format=json")
    )
    assert sum(row["epochs"] for row in rows) == len(project.ledger()) == 54
    assert {worker.partition("@")[2] for worker, *_ in project.ledger()} == {"head/", "node/"}
