"""The formats that `data.path` may have. Each module picks its files, and reads them as parts."""

from collections.abc import Callable
from dataclasses import dataclass

from trainables.data.formats import cifar, folders, idx, npz, parquet
from trainables.data.listing import Listing
from trainables.data.parts import Part
from trainables.errors import InputError


@dataclass(frozen=True)
class _Format:
    name: str
    pick: Callable[[list[str]], list[str]]
    read: Callable[[Listing, list[str]], list[Part]]


_FORMATS = (
    _Format("Parquet", parquet.pick, parquet.read),
    _Format("a CIFAR archive", cifar.pick, cifar.read),
    _Format("IDX files", idx.pick, idx.read),
    _Format(".npz", npz.pick, npz.read),
    _Format("a folder of images for each class", folders.pick, folders.read),
)


def read(listing: Listing) -> list[Part]:
    found = [(form, names) for form in _FORMATS if (names := form.pick(listing.names))]
    if not found:
        expected = ", ".join(form.name for form in _FORMATS[:-1])
        raise InputError(f"it holds no training data; expected {expected} or {_FORMATS[-1].name}")
    if len(found) > 1:
        kinds = " and ".join(f"{form.name} ({names[0]})" for form, names in found)
        raise InputError(f"{listing.root} holds {kinds}; give the path of one of them")
    form, names = found[0]
    return form.read(listing, names)
