"""Prepared TensorFlow Datasets as sources. Reading them does not need TensorFlow."""

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from vitjax.data.coco_classes import COCO_CLASSES, UNUSED
from vitjax.data.images import upright_size
from vitjax.data.labelled import SPLIT_NAMES, LabelledImages
from vitjax.data.scenes import Objects, Scenes
from vitjax.data.source import Record, Split, WrongLayout
from vitjax.data.tfrecord import TfRecords
from vitjax.errors import UserError
from vitjax.paths import as_path, is_remote

try:
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import read_only_builder, registered
except ModuleNotFoundError as error:
    raise UserError(
        'tfds: sources need an extra. In the checkout: pip install ".[tfds]"'
    ) from error


def _examples(builder: Any, split: str, image: str) -> Any:
    """By index, with the feature `image` as its file's bytes."""
    decoders, info = {image: tfds.decode.SkipDecoding()}, builder.info.splits[split]
    if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
        return builder.as_data_source(split, decoders=decoders)
    parse = functools.partial(builder.info.features.deserialize_example_np, decoders=decoders)
    return TfRecords(list(map(as_path, info.filepaths)), info.shard_lengths, parse)


class TfdsImages(LabelledImages):
    def __init__(self, builder: Any, split: str) -> None:
        self._name = f"{builder.info.full_name}:{split}"
        keys: tuple[str, str] = builder.info.supervised_keys or ("image", "label")
        self._image, self._label = keys[:2]
        features = builder.info.features
        if not (
            {self._image, self._label} <= set(features.keys())
            and isinstance(features[self._image], tfds.features.Image)
            and isinstance(features[self._label], tfds.features.ClassLabel)
        ):
            raise WrongLayout(f"{self._name} does not have an image and a class label per example.")
        self.classes = features[self._label].names
        self._records, self.remote = (
            _examples(builder, split, self._image),
            is_remote(builder.data_dir),
        )

    def __len__(self) -> int:
        return len(self._records)

    def record(self, index: int) -> Record:
        record, name = self._records[index], f"{index} of {self._name}"
        if record[self._label] < 0:
            raise UserError(f"Example {name} has no label.")
        return Record(record[self._image], name, int(record[self._label]))

    def fingerprint(self) -> str:
        return f"{self._name}:{len(self)}"


class TfdsScenes(Scenes):
    """Sets with `objects` as `coco/2017` has them. Opening one reads through it for its boxes."""

    def __init__(self, builder: Any, split: str) -> None:
        name, features = f"{builder.info.full_name}:{split}", builder.info.features
        fields = features["objects"].keys() if "objects" in features else ()
        if "image" not in features or not {"bbox", "label"} <= set(fields):
            raise WrongLayout(f"{name} does not have an image and labelled boxes per example.")
        self._records, self.remote = _examples(builder, split, "image"), is_remote(builder.data_dir)
        sizes, ids, rows = [], [], []
        for index in tqdm(
            range(len(self._records)), f"reading {name}", leave=False, delay=3, disable=None
        ):
            record = self._records[index]
            sizes.append(upright_size(record["image"], f"{index} of {name}"))
            ids.append(int(record.get("image/id", index)))
            own = record["objects"]
            # TFDS has ymin, xmin, ymax, xmax, as shares of the image.
            top, left, bottom, right = (np.reshape(own["bbox"], (-1, 4)) * np.tile(sizes[-1], 2)).T
            area = own.get("area", (right - left) * (bottom - top))
            columns = (
                index,
                own["label"],
                left,
                top,
                right - left,
                bottom - top,
                area,
                own.get("is_crowd", 0),
            )
            rows.append(np.stack(np.broadcast_arrays(*columns), 1))
        # TFDS numbers COCO's classes without the gaps that its ids have.
        names = features["objects"]["label"].names
        coco = {i: name for i, name in enumerate(COCO_CLASSES) if name != UNUSED}
        categories = coco if list(coco.values()) == names else dict(enumerate(names))
        super().__init__(name, np.array(sizes), ids, categories, Objects.of(np.concatenate(rows)))

    def record(self, index: int) -> Record:
        return Record(self._records[index]["image"], f"{index} of {self.name}")


def open_tfds[T](
    name: str, split: Split, kind: Callable[[Any, str], T], in_order: bool = False
) -> T | None:
    """Looks under $TFDS_DATA_DIR, or ~/tensorflow_datasets. Nothing is downloaded.

    TFRecord files will do only for a caller that reads `in_order`.
    """
    advice = (
        f"Prepare it with `tfds build {name} --file_format array_record` (which needs the "
        "tfds-prepare extra), or point TFDS_DATA_DIR at a prepared copy."
    )
    try:
        builder = read_only_builder.builder_from_files(name, data_dir=os.getenv("TFDS_DATA_DIR"))
    except (registered.DatasetNotFoundError, ValueError) as error:
        raise UserError(f"The TFDS data set {name!r} is not prepared. {advice}") from error
    stored, formats = (
        builder.info.file_format or tfds.core.FileFormat.TFRECORD,
        tfds.core.FileFormat,
    )
    if stored not in (formats.ARRAY_RECORD, formats.TFRECORD):
        raise UserError(f"{name} is stored as {stored.value}, which vitjax cannot read. {advice}")
    if stored == formats.TFRECORD and not in_order:
        raise UserError(
            f"{name} is stored as TFRecords, which have no random access. Convert it with "
            f"`vitjax prepare tfds:{name} OUT`."
        )
    chosen = next((n for n in SPLIT_NAMES[split] if n in builder.info.splits), None)
    return None if chosen is None else kind(builder, chosen)
