"""Matching a data set's classes to a model's."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from PIL import Image

from vitjax.data.imagenet import imagenet_classes
from vitjax.data.labelled import LabelledImages
from vitjax.errors import UserError, listing


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()


def display_names(classes: Sequence[str]) -> tuple[str, ...]:
    """WordNet ids become their names; other classes name themselves."""
    if not all(re.fullmatch(r"n\d{8}", name) for name in classes):
        return tuple(classes)
    known = imagenet_classes(21843) | imagenet_classes(1000)
    return tuple(known.get(name, name) for name in classes)


def match_classes(names: Sequence[str], classes: Sequence[str], labels: Sequence[str]) -> list[int]:
    """The model's index for each name: by class id, whole label, or a label's only synonym."""
    tables: list[dict[str, set[int]]] = [{}, {}, {}]
    for index, (identity, label) in enumerate(zip(classes, labels, strict=True)):
        for table, keys in zip(tables, ([identity], [label], label.split(","))):
            for key in keys:
                table.setdefault(_plain(key), set()).add(index)
    exact = {identity: {index} for index, identity in enumerate(classes)}
    found = {
        name: exact.get(name) or next((t[_plain(name)] for t in tables if _plain(name) in t), set())
        for name in names
    }
    if absent := [name for name, indices in found.items() if not indices]:
        raise UserError(
            f"The model has no class called {listing(absent, 5)}. Name the data's classes as the "
            f"model does ({listing(classes, 3)}), or fine-tune it with `vitjax train --init`."
        )
    for name, indices in found.items():
        if len(indices) > 1:
            meanings = listing(f"{classes[i]} ({labels[i]})" for i in sorted(indices))
            raise UserError(f"The class {name!r} is ambiguous. Rename it to one of: {meanings}.")
    return [min(found[name]) for name in names]


class Relabelled(LabelledImages):
    """A source whose labels count in the model's classes."""

    def __init__(
        self, source: LabelledImages, classes: Sequence[str], labels: Sequence[str]
    ) -> None:
        self._source, self.classes = source, classes
        self._indices = np.array(match_classes(source.classes, classes, labels))

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        image, label = self._source[index]
        return image, int(self._indices[label])

    def fingerprint(self) -> str:
        return self._source.fingerprint()
