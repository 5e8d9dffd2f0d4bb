"""How a caller hears of progress."""

import warnings

from cluster.analysis.progress import Snapshot


class Observer:
    """Subclass it to show progress. As it is, it passes on warnings and nothing else."""

    def working(self, label: str, done: int = 0, total: int = 0) -> None:
        """A step outside the search, such as decoding images, has got this far."""

    def note(self, message: str) -> None:
        pass

    def warn(self, message: str) -> None:
        warnings.warn(message, stacklevel=2)

    def update(self, snapshot: Snapshot) -> None:
        """Called a few times each second while trials train."""
