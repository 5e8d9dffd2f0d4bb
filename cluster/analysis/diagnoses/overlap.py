"""Held-out images that the model has, in effect, been shown."""

from collections.abc import Iterator

from cluster.analysis.diagnoses.diagnosis import Diagnosis
from cluster.analysis.evidence import Evidence


def between_splits(evidence: Evidence) -> Iterator[Diagnosis]:
    for overlap in evidence.run.data.overlaps if evidence.run.data else ():
        share = overlap.images / overlap.size
        yield Diagnosis(
            f"{overlap.split}_overlap",
            f"The {overlap.split} split is not all unseen",
            f"{overlap}. That touches {share:.1%} of the {overlap.split} images, and may flatter "
            "their score.",
            f"Keep each group and each image's copies in one split, or merge the {overlap.split} "
            f"split into training and set data.{overlap.split}, so that tunefleet cuts it.",
        )
