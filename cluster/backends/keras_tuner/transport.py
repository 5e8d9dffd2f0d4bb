"""keras-tuner's gRPC service, with a token, and pings in place of time-outs.

The servicer, the client and the protos are private to keras-tuner, and only this module uses them.
Its own `start_server` has no authentication and lingers, and its client waits an hour for a chief.
"""

import hashlib
import hmac
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import keras_tuner
from keras_tuner.src import protos
from keras_tuner.src.distribute.oracle_chief import OracleServicer
from keras_tuner.src.distribute.oracle_client import OracleClient

from cluster.backends.keras_tuner.endpoint import TOKEN_VARIABLE, Endpoint
from cluster.errors import StudyError

_HEADER = "tunefleet-token"
_MOST_BYTES = 2**30  # a trial's record may hold very many metrics
_CHANNEL = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # A call has no deadline, since the chief may be waiting for the storage. Pings show it alive.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 40_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.max_receive_message_length", _MOST_BYTES),
]


class ChiefUnreachableError(keras_tuner.errors.FatalError):
    """Fatal, so that keras-tuner's loop does not blame the trial."""


def _proof(token: str | None) -> str:
    """Any text may be the token, but a header must be ASCII."""
    return hashlib.sha256((token or "").encode()).hexdigest()


class _Gate(grpc.ServerInterceptor):
    def __init__(self, token: str) -> None:
        self._proof = _proof(token)

    def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        shown = dict(handler_call_details.invocation_metadata).get(_HEADER, "")
        if hmac.compare_digest(shown, self._proof):
            return continuation(handler_call_details)
        return grpc.unary_unary_rpc_method_handler(
            lambda request, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, "bad token")
        )


def serve(oracle: keras_tuner.Oracle, endpoint: Endpoint) -> Any:
    server = grpc.server(
        ThreadPoolExecutor(20_000),  # made on demand: no heartbeat may queue behind a decision
        interceptors=[_Gate(endpoint.token)] if endpoint.token else [],
        options=[
            ("grpc.so_reuseport", 0),  # or two chiefs could share a port unnoticed
            ("grpc.http2.max_ping_strikes", 0),  # workers ping while they wait
            ("grpc.max_receive_message_length", _MOST_BYTES),
        ],
    )
    protos.get_service_grpc().add_OracleServicer_to_server(OracleServicer(oracle), server)
    try:
        server.add_insecure_port(endpoint.address)
    except RuntimeError as error:
        raise StudyError(
            f"the chief cannot listen on {endpoint.address}; choose another --port or --bind"
        ) from error
    server.start()
    return server


class _Stub:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        channel = grpc.insecure_channel(endpoint.address, _CHANNEL)
        self._stub = protos.get_service_grpc().OracleStub(channel)

    def __getattr__(self, method: str) -> Any:
        def call(request: Any, **hour_long_wait: Any) -> Any:
            header = [(_HEADER, _proof(self._endpoint.token))]
            try:
                return getattr(self._stub, method)(request, metadata=header)
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.UNAUTHENTICATED:
                    raise StudyError(
                        f"the chief at {self._endpoint.address} refused this worker; "
                        f"set {TOKEN_VARIABLE} to the chief's token"
                    ) from None
                raise ChiefUnreachableError(error.details()) from None

        return call


class Client(OracleClient):
    def __init__(self, oracle: keras_tuner.Oracle, endpoint: Endpoint) -> None:
        # The parent's constructor would read the chief's address from the environment.
        self._oracle, self.stub = oracle, _Stub(endpoint)
        self.multi_worker, self.should_report = False, True
