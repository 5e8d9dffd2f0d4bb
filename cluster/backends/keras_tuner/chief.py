"""The chief's process."""

from cluster.backends.keras_tuner import transport
from cluster.backends.keras_tuner.endpoint import Endpoint
from cluster.backends.keras_tuner.oracle import LeasingOracle
from cluster.dispatch import Dispatcher
from cluster.rungs import RULES
from cluster.runner.workshop import Job
from cluster.store.directory import Store


def search(job: Job, endpoint: Endpoint) -> None:
    store = Store(job.location)
    run = store.run(job.run)
    rules = RULES[run.config.search.scheduler](run.config.search)
    oracle = LeasingOracle(Dispatcher(store, run, rules), store, run)
    server = transport.serve(oracle, endpoint)
    while not oracle.over.wait(0.25):
        oracle.expire_leases()
    server.stop(grace=0.2).wait()
    if oracle.error:
        raise oracle.error
