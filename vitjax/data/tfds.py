"""Prepared TensorFlow Datasets as sources. Reading them does not need TensorFlow."""

import os
from typing import Any

from PIL import Image

from vitjax.data.images import open_image
from vitjax.data.labelled import SPLIT_NAMES, LabelledImages
from vitjax.data.source import Split
from vitjax.errors import UserError

try:
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import read_only_builder, registered
except ModuleNotFoundError as error:
    raise UserError(
        'tfds: sources need an extra. In the checkout: pip install ".[tfds]"'
    ) from error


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
            raise UserError(f"{self._name} does not have an image and a class label per example.")
        self.classes = features[self._label].names
        self._records = builder.as_data_source(
            split, decoders={self._image: tfds.decode.SkipDecoding()}
        )

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        record, name = self._records[index], f"{index} of {self._name}"
        if record[self._label] < 0:
            raise UserError(f"Example {name} has no label.")
        return open_image(record[self._image], name), int(record[self._label])

    def fingerprint(self) -> str:
        return f"{self._name}:{len(self)}"


def open_tfds(name: str, split: Split) -> TfdsImages | None:
    """Looks under $TFDS_DATA_DIR, or ~/tensorflow_datasets. Nothing is downloaded."""
    advice = (
        f"Prepare it with `tfds build {name} --file_format array_record` (which needs the "
        "tfds-prepare extra), or point TFDS_DATA_DIR at a prepared copy."
    )
    try:
        builder = read_only_builder.builder_from_files(name, data_dir=os.getenv("TFDS_DATA_DIR"))
    except (registered.DatasetNotFoundError, ValueError) as error:
        raise UserError(f"The TFDS data set {name!r} is not prepared. {advice}") from error
    if builder.info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
        raise UserError(f"{name} is stored without random access. {advice}")
    chosen = next((n for n in SPLIT_NAMES[split] if n in builder.info.splits), None)
    return None if chosen is None else TfdsImages(builder, chosen)
