"""A *unit* is a set of images that no cut may part: a group, copies of one image, or a chain of
those, such as two patients who share a file. An image on its own is a unit too.
"""

import hashlib

import numpy as np

from trainables.data.images import Integers, Pixels

_DIGEST_BYTES = 16


def digests(images: Pixels) -> bytes:
    """Of each image's pixels, one after another."""
    rows = np.ascontiguousarray(images).reshape(len(images), -1)
    hashes = (hashlib.sha1(row.data, usedforsecurity=False) for row in rows)
    return b"".join(one.digest()[:_DIGEST_BYTES] for one in hashes)


def first_copies(every_digest: bytes) -> Integers:
    """For each image, the row of the first that is identical to it."""
    keys = np.frombuffer(every_digest, f"V{_DIGEST_BYTES}")
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.take(firsts, inverse)


def units_of(groups: Integers, copies: Integers) -> Integers:
    """A number for each image, which it shares with the rest of its unit."""
    grouped, count = np.flatnonzero(groups >= 0), len(copies)
    if not len(grouped):
        return copies
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    # A graph of images and groups, in which each image is linked to its first copy and its group.
    starts = np.concatenate([np.arange(count), grouped])
    ends = np.concatenate([copies, count + groups[grouped]])
    nodes = count + int(groups.max()) + 1
    links = coo_array((np.ones(len(starts), bool), (starts, ends)), shape=(nodes, nodes))
    return np.asarray(connected_components(links, directed=False)[1][:count], np.int64)
