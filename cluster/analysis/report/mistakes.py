"""Where the winner goes wrong, from the predictions that the run stored."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from cluster.analysis.evidence import Evidence
from cluster.analysis.report.plots import Figure, figure, text

MOST_CLASSES = 30
_IMAGES, _SIDE = 24, 128


@dataclass(frozen=True)
class Mistake:
    png: str  # in base 64
    truth: str
    guess: str
    confidence: float


def mistakes(evidence: Evidence) -> tuple[Figure, list[Mistake]] | None:
    """The confusion matrix and some misclassified images, or None if the run stored none."""
    store, trial = evidence.winner
    data = evidence.run.data
    if not (evidence.examined and data):
        return None
    content = store.files.read(f"{store.winner_name(trial, evidence.examined.epoch)}.npz")
    if not content:
        return None
    with np.load(io.BytesIO(content)) as arrays:
        labels, probabilities = arrays["validation_labels"], arrays["validation_probabilities"]
        wrong = list(zip(arrays["mistaken_rows"], arrays["mistaken_images"], strict=True))
    names, guesses = data.shape.class_names, probabilities.argmax(axis=1)
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (labels, guesses), 1)
    shown = [
        Mistake(_png(image), names[labels[row]], names[guesses[row]], probabilities[row].max())
        for row, image in wrong[:: max(1, len(wrong) // _IMAGES)][:_IMAGES]
    ]
    return _matrix(counts, names), shown


def _png(pixels: np.ndarray) -> str:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.thumbnail((_SIDE, _SIDE))
    content = io.BytesIO()
    image.save(content, "png")
    return base64.b64encode(content.getvalue()).decode()


def _matrix(counts: np.ndarray, names: tuple[str, ...]) -> Figure:
    """The confusion matrix. Cells are shaded by their share of the row, so rare classes show."""
    errors = counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal()
    kept = np.sort(np.argsort(-errors, kind="stable")[:MOST_CLASSES])
    shares = (counts / np.maximum(1, counts.sum(axis=1, keepdims=True)))[np.ix_(kept, kept)]
    trace = {
        "type": "heatmap",
        "z": np.sqrt(shares).round(3).tolist(),
        "text": [[str(n or "") for n in row] for row in counts[np.ix_(kept, kept)].tolist()],
        "texttemplate": "%{text}",
        "hovertemplate": "true %{y}, predicted %{x}: %{text}<extra></extra>",
        "colorscale": [[0, "#ffffff"], [1, "#0b3d91"]],
        "zmin": 0,
        "zmax": 1,
        "showscale": False,
    }
    labels = [text(names[n], 16) for n in kept]
    ticks: Figure = {"tickvals": list(range(len(kept))), "ticktext": labels, "showgrid": False}
    y_axis = ticks | {"title": "true class", "autorange": "reversed"}
    return figure(
        [trace], ticks | {"title": "predicted class"}, y_axis, height=200 + 20 * len(kept)
    )
