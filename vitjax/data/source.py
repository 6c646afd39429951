"""What the loader needs of a data set."""

import hashlib
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from vitjax.errors import UserError

type Split = Literal["train", "val"]
type Extent = tuple[int, ...]
"""The sizes that vary between examples, such as an image's height and width."""


class WrongLayout(UserError):
    """The data is not of the kind that was looked for, though it may be of another."""


class Record(NamedTuple):
    """An example as it is stored, not yet decoded. `name` is what errors call it."""

    picture: Any
    name: object
    label: int = -1


class Source:
    """Examples by index, and the metadata from which batches are planned without reading them.

    Attributes:
      divided: False for data without splits, which is the same whichever split is asked for.
      labelled: False for a test set whose labels are kept secret.
      remote: whether examples are read over a network.
    """

    divided = True
    labelled = True
    remote = False

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError

    def record(self, index: int) -> Record:
        raise NotImplementedError

    def fingerprint(self) -> str:
        """Tells this data from other data, wherever either is stored."""
        return str(len(self))

    def buckets(self) -> np.ndarray:
        """Each example's shape bucket. A training batch comes from one bucket."""
        return np.zeros(len(self), np.int8)

    def sequences(self) -> np.ndarray:
        """The lengths of the runs of examples, such as videos, that are evaluated in order."""
        return np.ones(len(self), np.int64)


class View(Source):
    """Another source's examples. A subclass changes what `__getitem__` makes of them."""

    def __init__(self, source: Source) -> None:
        self._source, self.divided, self.remote = source, source.divided, source.remote

    def __len__(self) -> int:
        return len(self._source)

    def record(self, index: int) -> Record:
        return self._source.record(index)

    def fingerprint(self) -> str:
        return self._source.fingerprint()


def digest(parts: Iterable[Any]) -> str:
    """A fingerprint of some bytes or contiguous arrays."""
    state = hashlib.sha256()
    for part in parts:
        state.update(part)
    return state.hexdigest()[:16]
