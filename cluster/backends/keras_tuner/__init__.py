"""The keras-tuner backend: a chief serves an oracle to workers over keras-tuner's gRPC service."""
