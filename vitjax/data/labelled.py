"""Sources of (image, class) pairs: image folders, CIFAR's binary files, TFDS, and the digits."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from vitjax.data.images import EXTENSIONS, open_image
from vitjax.data.source import Source, Split, digest
from vitjax.errors import UserError, listing

SPLIT_NAMES: dict[Split, tuple[str, ...]] = {
    "train": ("train", "training"),
    "val": ("val", "validation", "valid", "test"),
}
_CIFAR = {
    # The file of names: the bytes before each image, and each split's files.
    "batches.meta.txt": (1, {"train": "data_batch_*.bin", "val": "test_batch.bin"}),
    "fine_label_names.txt": (2, {"train": "train.bin", "val": "test.bin"}),
}


class LabelledImages(Source):
    """`classes` names the labels that the examples carry."""

    classes: Sequence[str]

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        raise NotImplementedError


def open_labelled(location: str, split: Split) -> LabelledImages | None:
    """The split, or None if the data has no such split."""
    if location.startswith("tfds:"):
        from vitjax.data.tfds import open_tfds

        return open_tfds(location.removeprefix("tfds:"), split)
    if location == "sklearn:digits":
        return _digits(split)
    root = Path(location).expanduser()
    if not root.is_dir():
        raise UserError(f"No such data folder: {location}")
    folders = {entry.name.lower(): Path(entry) for entry in _visible(root) if entry.is_dir()}
    for folder in (root, *(path for name, path in folders.items() if name.startswith("cifar"))):
        for names_file in _CIFAR:
            if (folder / names_file).is_file():
                return _cifar(folder / names_file, split)
    splits = {name for names in SPLIT_NAMES.values() for name in names} & folders.keys()
    # A data set of vehicles may well have a class called "train". That holds no folders.
    if splits and (splits == folders.keys() or any(_holds_classes(folders[n]) for n in splits)):
        chosen = next((folders[name] for name in SPLIT_NAMES[split] if name in folders), None)
        return None if chosen is None else ImageFolder(chosen)
    return ImageFolder(root, divided=False)


def _holds_classes(folder: Path) -> bool:
    return any(entry.is_dir() for entry in _visible(folder))


def _visible(folder: str | os.PathLike[str]) -> list[os.DirEntry[str]]:
    """In the same order everywhere, although macOS stores accents decomposed."""
    with os.scandir(folder) as entries:
        shown = [e for e in entries if not e.name.startswith((".", "__MACOSX", "@eaDir"))]
    return sorted(shown, key=lambda entry: unicodedata.normalize("NFC", entry.name))


def image_files(folder: str | os.PathLike[str]) -> Iterator[str]:
    """The paths of the images in and below a folder."""
    for entry in _visible(folder):
        if entry.is_dir():
            yield from image_files(entry)
        elif entry.name.lower().endswith(EXTENSIONS):
            yield entry.path


class ImageFolder(LabelledImages):
    """`root/<class>/**/<image>`."""

    def __init__(self, root: Path, divided: bool = True) -> None:
        self.root, self.divided, self.classes = root, divided, []
        entries, skip, files = _visible(root), len(os.path.join(root, "")), []
        for entry in entries:
            if entry.is_dir() and (found := [os.fsencode(p[skip:]) for p in image_files(entry)]):
                self.classes.append(unicodedata.normalize("NFC", entry.name))
                files.append(found)
        if not files:
            raise UserError(f"{root} has no images in class folders, as in train/<class>/a.jpg.")
        loose = [e.name for e in entries if e.name.lower().endswith(EXTENSIONS) and e.is_file()]
        if loose:
            raise UserError(f"{root} has images outside any class folder: {listing(loose, 3)}.")
        self._labels = np.repeat(np.arange(len(files)), [len(found) for found in files])
        # One buffer instead of a million strings, which every worker process would copy.
        self._ends = np.cumsum([0] + [len(name) for found in files for name in found])
        self._names = b"".join(name for found in files for name in found)

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        return open_image(self._path(index)), int(self._labels[index])

    def _path(self, index: int) -> Path:
        return self.root / os.fsdecode(self._names[self._ends[index] : self._ends[index + 1]])

    def fingerprint(self) -> str:
        """Every name, and the first bytes of 32 of the files."""
        parts = [os.fsencode(unicodedata.normalize("NFC", os.fsdecode(self._names)))]
        for index in np.linspace(0, len(self) - 1, 32, dtype=int):
            with self._path(index).open("rb") as file:
                parts.append(file.read(2**16))
        return digest(parts)


class ImageArrays(LabelledImages):
    def __init__(self, images: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> None:
        self._images, self._labels, self.classes = images, labels, classes

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        return open_image(self._images[index]), int(self._labels[index])

    def fingerprint(self) -> str:
        return digest(map(np.ascontiguousarray, (self._images, self._labels)))


def _cifar(names_file: Path, split: Split) -> ImageArrays | None:
    header, patterns = _CIFAR[names_file.name]
    try:
        lines = names_file.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise UserError(f"{names_file} is not UTF-8 text; save it as UTF-8.") from error
    classes = [unicodedata.normalize("NFC", line.strip()) for line in lines if line.strip()]
    size, parts = header + 3 * 32 * 32, []
    for file in sorted(names_file.parent.glob(patterns[split])):
        data = np.fromfile(file, np.uint8)
        if not len(data) or len(data) % size:
            raise UserError(
                f"{file} is cut short: it is not a whole number of {size}-byte records."
            )
        parts.append(data.reshape(-1, size))
    if not parts:
        return None
    records = np.concatenate(parts)
    labels, expected = records[:, header - 1], 10**header
    if len(classes) != expected or labels.max() >= expected:
        raise UserError(
            f"CIFAR-{expected} has {expected} classes, but {names_file} names {len(classes)} "
            f"and the largest label is {labels.max()}."
        )
    images = records[:, header:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return ImageArrays(images, labels, classes)


def _digits(split: Split) -> ImageArrays:
    """The UCI handwritten digits (Alpaydin and Kaynak) in scikit-learn; every fifth is held out."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    chosen = (np.arange(len(digits.target)) % 5 == 0) == (split == "val")
    images = np.rint(digits.images[chosen] * (255 / 16)).astype(np.uint8)
    return ImageArrays(images, digits.target[chosen], [str(digit) for digit in range(10)])
