"""The chief's process."""

from cluster.backends.keras_tuner import transport
from cluster.backends.keras_tuner.endpoint import Endpoint
from cluster.backends.keras_tuner.oracle import LeasingOracle
from cluster.search.dispatcher import Dispatcher
from cluster.search.schedulers.table import SCHEDULERS
from cluster.store.directory import Store
from cluster.worker.context import Job
from cluster.worker.tasks.table import task_of


def search(job: Job, endpoint: Endpoint) -> None:
    store = Store(job.location)
    run = store.run(job.run)
    task = task_of(run.config)
    rules = SCHEDULERS[run.config.search.scheduler](run.config.search)
    oracle = LeasingOracle(
        Dispatcher(store, run, rules, task.space(run.findings.declared), task.declares_parameters),
        store,
        run,
    )
    server = transport.serve(oracle, endpoint)
    while not oracle.over.wait(0.25):
        oracle.expire_leases()
    server.stop(grace=0.2).wait()
    if oracle.error:
        raise oracle.error
