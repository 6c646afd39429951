"""COCO's annotation format, in COCO's own folders and those that labelling tools export."""

import functools
import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vitjax.data.images import upright_size
from vitjax.data.labelled import Names, split_among, split_words, visible
from vitjax.data.prepared import is_prepared, open_prepared
from vitjax.data.scenes import DigitScenes, Objects, PreparedScenes, Scenes
from vitjax.data.source import Record, Split, WrongLayout, digest
from vitjax.errors import UserError, listing
from vitjax.paths import as_path, inside, is_remote, read_json, size_of

MAX_BYTES = 4 * 2**30
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")

logger = logging.getLogger(__name__)


def open_scenes(location: str, split: Split) -> Scenes | None:
    """The split, or None if the data has no such split. An annotation file is every split."""
    if location.startswith("tfds:"):
        from vitjax.data.tfds import TfdsScenes, open_tfds

        return open_tfds(location.removeprefix("tfds:"), split, TfdsScenes)
    if location == "sklearn:digits":
        return DigitScenes(split)
    root = as_path(location)
    if root.is_file():
        return CocoScenes(root, divided=False)
    if not root.is_dir():
        raise UserError(f"No such data folder or annotation file: {location}")
    if is_prepared(root):
        return open_prepared(root, split, PreparedScenes)
    names = [str(path.relative_to(root)) for path in _annotation_files(root)]
    divided = any(map(split_words, names))
    chosen = split_among(names, split) if divided else names
    if not names:
        raise WrongLayout(
            f"{root} has no COCO annotations, such as annotations/instances_train.json or "
            "train/_annotations.coco.json."
        )
    if len(chosen) > 1:
        raise UserError(
            f"{root} has several annotation files that could be meant: {listing(chosen, 4)}. "
            "Move the others away, or give one of them as the data."
        )
    if divided and split == "train" and (unused := [n for n in names if not split_words(n)]):
        logger.info("Leaving out %s, which name no split.", listing(unused, 3))
    return CocoScenes(root / chosen[0], divided) if chosen else None


def _annotation_files(root: Path) -> Iterator[Path]:
    """JSON files in the folder, in its annotations, or in the folder of a split."""
    inner = [e for e in visible(root) if e.name.lower() == "annotations" or split_words(e.name)]
    for folder in (root, *(root / entry.name for entry in inner if entry.is_dir)):
        for name in (entry.name for entry in visible(folder)):
            if name.lower().endswith(".json") and not name.startswith(_OTHER_TASKS):
                yield folder / name


def _key(identity: Any) -> str:
    """An id, whether it was saved as 7, 7.0 or "7"."""
    return str(identity).strip().removesuffix(".0")


def _name(category: dict[str, Any]) -> str:
    if category["name"] is None or not (name := str(category["name"]).strip()):
        raise KeyError("name")
    return name


class CocoScenes(Scenes):
    def __init__(self, file: Path, divided: bool = True) -> None:
        self.divided, self.remote = divided, is_remote(file)
        if size_of(file) > MAX_BYTES:
            raise UserError(f"{file} is over {MAX_BYTES >> 30} GiB; split it, and use more_data.")
        data, self._reading = read_json(file), "the top level"
        try:
            self._read(file, data)
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            if isinstance(error, UserError):
                raise
            problem = (
                f"has no {error}" if isinstance(error, KeyError) else f"is malformed ({error})"
            )
            raise UserError(
                f"{file} is not in COCO's format: {self._reading} {problem}."
            ) from error

    def _each(self, records: list[dict[str, Any]], kind: str) -> Iterator[dict[str, Any]]:
        for number, record in enumerate(records, 1):
            self._reading = f"{kind} number {number}"
            yield record

    def _read(self, file: Path, data: dict[str, Any]) -> None:
        images, categories, self.labelled = (
            data["images"],
            data["categories"],
            bool(data.get("annotations")),
        )
        if not images or not categories:
            raise UserError(f"{file} lists no {'categories' if images else 'images'}.")
        # Tools on Windows write backslashes.
        names = [image["file_name"].replace("\\", "/") for image in self._each(images, "image")]
        self._folder, self._names = _locate(file, names)
        sizes = [
            (int(float(image["height"])), int(float(image["width"])))
            if image.get("height") and image.get("width")
            else upright_size(self.record(index).picture)
            for index, image in enumerate(self._each(images, "image"))
        ]
        if np.min(sizes) < 1:
            raise UserError(f"{file} gives {names[np.argmin(sizes) // 2]} a size below 1.")
        ids = [image["id"] for image in self._each(images, "image")]
        classes = sorted(
            (int(_key(c["id"])), unicodedata.normalize("NFC", _name(c)))
            for c in self._each(categories, "category")
        )
        image_index = _index(file, "image", ids)
        class_index = _index(file, "category", [identity for identity, _ in classes])

        rows, annotations = [], data.get("annotations") or []
        for a in self._each(annotations, "annotation"):
            image, label = (
                image_index.get(_key(a["image_id"])),
                class_index.get(_key(a["category_id"])),
            )
            if image is None or label is None:
                key = "image_id" if image is None else "category_id"
                raise UserError(
                    f"{file}: annotation {a.get('id')} has {key} {a[key]}, which the file does "
                    "not list."
                )
            left, top, width, height = map(float, a["bbox"])
            area, crowd = float(a.get("area") or width * height), float(a.get("iscrowd") or 0)
            rows.append((image, label, left, top, width, height, area, crowd))
        objects = Objects.of(np.array(rows).reshape(-1, 8))
        if rows and objects.box.max() <= 1 < np.min(sizes):
            raise UserError(f"The boxes of {file} are all within 1: they must be in pixels.")
        used = Counter(classes[index][1] for index in np.unique(objects.label))
        for name in (name for name, count in used.items() if count > 1):
            raise UserError(f"{file} has several categories called {name!r}; rename or merge them.")
        object_ids = [a.get("id", f"number {n}") for n, a in enumerate(annotations, 1)]
        super().__init__(str(file), np.array(sizes), ids, dict(classes), objects, object_ids)

    def record(self, index: int) -> Record:
        path = self._folder / self._names[index]
        return Record(path, path)

    def fingerprint(self) -> str:
        return digest([super().fingerprint().encode(), self._names.fingerprint().encode()])


def _index(file: Path, kind: str, ids: list[Any]) -> dict[str, int]:
    keys = list(map(_key, ids))
    for key in (key for key, count in Counter(keys).items() if count > 1):
        raise UserError(f"{file} has the {kind} id {key} more than once.")
    return {key: index for index, key in enumerate(keys)}


def _locate(file: Path, names: list[str]) -> tuple[Path, Names]:
    """The folder of a file's images, and their names as stored. Its split's own places go first."""

    @functools.cache
    def listed(folder: str) -> dict[str, str]:
        """macOS and Linux store the same accented name differently."""
        stored = [path.name for path in inside(as_path(folder))]
        return {unicodedata.normalize("NFC", name): name for name in stored}

    def find(folder: Path, name: str) -> str | None:
        parent, last = os.path.split(name)
        stored = listed(os.path.join(folder, parent)).get(unicodedata.normalize("NFC", last))
        return stored and os.path.join(parent, stored)

    here = (file if is_remote(file) else file.absolute()).parent
    roots = (here, here.parent) if here.name.lower() == "annotations" else (here,)
    own = [re.sub(r"^(instances|image_info)_", "", file.stem), *split_words(file.stem)]
    own += [name.replace("test-dev", "test") for name in own]
    places = [
        *(p for name in own for p in (name, f"images/{name}", f"{name}/images")),
        "",
        "images",
        "data",
    ]
    # Label Studio writes the paths that the images had on its server.
    bare = list(map(os.path.basename, names))
    for wanted in [names, bare] if len(set(bare)) == len(set(names)) else [names]:
        for folder in (root / place for place in places for root in roots):
            if any(find(folder, name) for name in wanted[:: max(len(wanted) // 8, 1)]):
                found = [find(folder, name) for name in wanted]
                if missing := [name for name, stored in zip(wanted, found) if not stored]:
                    raise UserError(
                        f"{folder} lacks {len(missing)} images of {file}: {listing(missing, 3)}."
                    )
                return folder, Names(filter(None, found))
    raise UserError(
        f"Cannot find {names[0]}, the first image of {file}. Images belong beside that file, or "
        f"in {roots[-1] / own[0]} or {roots[-1] / 'images'}."
    )
