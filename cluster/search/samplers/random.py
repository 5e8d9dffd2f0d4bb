"""Random search, and the seeded draws that complete any sampler's points."""

import hashlib
from typing import Any

import optuna

from cluster.config.space.conditions import Params
from cluster.config.space.domains import Domain
from cluster.search.samplers.coding import UNUSED_STUDY, UNUSED_TRIAL, decode, distribution
from cluster.search.samplers.sampler import Sampler


def seed_from(*parts: object) -> int:
    """A 32-bit seed that is the same in every process, as `hash` is not."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4])


def draw(seed: int, trial: int, name: str, domain: Domain, redraw: int = 0) -> Any:
    """A random value that depends on no other parameter, nor on when this one was first seen."""
    sampler = optuna.samplers.RandomSampler(seed_from(seed, trial, name, redraw))
    sampled = sampler.sample_independent(UNUSED_STUDY, UNUSED_TRIAL, name, distribution(domain))
    return decode(domain, sampled)


class RandomSampler(Sampler):
    def ask(self, number: int) -> Params:
        return {}  # whatever a sampler leaves out is drawn at random
