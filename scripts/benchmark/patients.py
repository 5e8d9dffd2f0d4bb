"""Made-up patients, each with four near-copies of one scan: does validation tell the truth?"""

import math
import statistics
import tempfile
import warnings
from pathlib import Path
from typing import Any

import click
import numpy as np

import tunefleet
from scripts.benchmark.contest import COUNT

_SIDE, _COPIES, _UNSEEN = 16, 4, 1000


def scans(patients: int, first_id: int, random: np.random.Generator) -> dict[str, Any]:
    """The illness is a faint patch. Each patient's own texture is far easier to learn."""
    ill = random.integers(0, 2, patients)
    texture = random.normal(128, 35, (patients, _SIDE, _SIDE))
    texture[:, 4:8, 4:8] += 10 * ill[:, None, None]
    images = texture.repeat(_COPIES, axis=0)
    images += random.normal(0, 4, images.shape)
    return {
        "x": images.clip(0, 255).astype(np.uint8),
        "y": ill.repeat(_COPIES),
        "patient": (first_id + np.arange(patients)).repeat(_COPIES),
    }


@click.command(help=__doc__)
@click.option("--patients", type=COUNT, default=600, show_default=True)
@click.option("--seeds", type=COUNT, default=5, show_default=True)
def main(patients: int, seeds: int) -> None:
    scores: dict[str, list[tuple[float, float]]] = {"by patient": [], "by image": []}
    for seed in range(seeds):
        random = np.random.default_rng(seed)
        splits = {"train": scans(patients, 0, random), "test": scans(_UNSEEN, patients, random)}
        with tempfile.TemporaryDirectory() as folder:
            arrays = {f"{k}_{s}": array for s, own in splits.items() for k, array in own.items()}
            np.savez(path := Path(folder, "scans.npz"), **arrays)
            for name, columns in (("by patient", {}), ("by image", {"group": False})):
                config = {
                    "name": name,
                    "storage": folder,
                    "backend": "keras_tuner",
                    "model": "mlp",
                    "data": {"path": str(path), "validation": 0.2, "columns": columns},
                    "space": {"units": [64, 256], "normalization": "standard"},
                    "search": {"scheduler": "none", "max_epochs": 8},
                }
                with warnings.catch_warnings(action="ignore"):  # of the column that is not read
                    outcome = tunefleet.run(config)
                scores[name].append((outcome.results[0].score or 0, outcome.test_accuracy or 0))
    click.echo(f"one score's standard error: {math.sqrt(0.25 / (0.2 * patients)):.3f}")
    for name, pairs in scores.items():
        validation, unseen = map(statistics.fmean, zip(*pairs, strict=True))
        gaps = ", ".join(f"{one - other:+.3f}" for one, other in pairs)
        click.echo(f"cut {name}: validation {validation:.3f}, unseen {unseen:.3f}; gaps {gaps}")
