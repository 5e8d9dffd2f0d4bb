"""The config's say in how files become decoded images."""

from dataclasses import dataclass, field

from trainables.data.columns import Columns
from trainables.data.images import Size


@dataclass(frozen=True)
class Reading:
    size: Size | None = None
    resize: str = "stretch"
    columns: Columns = field(default_factory=Columns)
    image_folder: str | None = None  # for a table of file names
    limit: int | None = None
    seed: int = 0  # chooses the images within the limit
    format_1: bool = False  # by the rules in format_1.py
