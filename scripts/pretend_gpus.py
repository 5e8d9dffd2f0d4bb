"""A stand-in for `nvidia-smi`, for tests and the chaos script."""

from pathlib import Path


def write_nvidia_smi(folder: Path, count: int, mebibytes: int = 24000, listing: str = "") -> None:
    """`listing` is its answer to `-L`."""
    rows = "".join(f"{n}, GPU-{n}abc, 8.6, {mebibytes}\\n" for n in range(count))
    text = f"#!/bin/sh\nif [ $1 = -L ]; then printf '{listing}'; else printf '{rows}'; fi\n"
    (script := folder / "nvidia-smi").write_text(text)
    script.chmod(0o755)
