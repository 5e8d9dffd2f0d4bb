"""Runs an exported model on image files. It runs in a child process."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainables.export.predicting import Answer

PROGRESS = "tunefleet-images "  # begins each line of output that gives the images done


def predict(
    model: Path, about: Mapping[str, Any], files: Sequence[str], code: Path | None
) -> list[Answer]:
    from trainables.export.predicting import answers

    found: list[Answer] = []
    for batch in answers(model, about, files, code):
        found += batch
        print(f"\n{PROGRESS}{len(found)}", flush=True)
    return found
