"""TFRecord files without TensorFlow.

A record is its length in 8 bytes, a checksum of that, the data, and a checksum of the data.
"""

import bisect
import itertools
import struct
import threading
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

import google_crc32c

from vitjax.errors import UserError


class TfRecords:
    """Records by index. The files have no index, so each thread should ask in rising order."""

    def __init__(
        self, files: Sequence[Path], counts: Sequence[int], parse: Callable[[bytes], Any]
    ) -> None:
        self._files, self._parse = files, parse
        self._starts, self._own = [0, *itertools.accumulate(counts)], threading.local()

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Any:
        number, own = bisect.bisect_right(self._starts, index) - 1, self._own
        if not self._starts[number] < getattr(own, "next", -1) <= index:
            own.next, own.records = self._starts[number], _records(self._files[number])
        skip, own.next = index - own.next, -1  # After a failure, the file is opened again.
        data = next(itertools.islice(own.records, skip, None))
        own.next = index + 1
        return self._parse(data)


def _records(path: Path) -> Generator[bytes]:
    """The caller knows how many there are, so the file's end is an error too."""
    with path.open("rb") as file:

        def checked(size: int) -> bytes:
            data = file.read(size)
            crc = google_crc32c.value(data)
            masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
            if file.read(4) != struct.pack("<I", masked):
                raise UserError(f"{path} is damaged or cut short.")
            return data

        while True:
            yield checked(struct.unpack("<Q", checked(8))[0])
