"""The chief's process: it serves the oracle until the search is over."""

from cluster.backends.coordinator import Coordinator
from cluster.backends.keras_tuner import transport
from cluster.backends.keras_tuner.endpoint import Endpoint
from cluster.backends.keras_tuner.oracle import LeasingOracle
from cluster.processes import own_scratch
from cluster.store.directory import Store
from cluster.worker.context import Job


def search(job: Job, endpoint: Endpoint) -> None:
    store = Store(job.location, on_outage=print)
    run = store.run(job.run)
    oracle = LeasingOracle(Coordinator(store, run, scratch=own_scratch()), store, run)
    server = transport.serve(oracle, endpoint)
    while not oracle.over.wait(0.25):
        oracle.expire_leases()
    server.stop(grace=0.2).wait()
    if oracle.error:
        raise oracle.error
