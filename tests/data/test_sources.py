"""Image folders, CIFAR's files, TFDS, and matching their classes to a model's."""

import io
import shutil
import unicodedata

import numpy as np
import pytest
from array_record.python.array_record_module import ArrayRecordReader
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import vitjax
from tests.data.test_prepared import write_tfrecords
from vitjax import UserError
from vitjax.data.imagenet import imagenet_classes
from vitjax.data.labelled import open_labelled
from vitjax.tasks.classification.labels import match_classes

NAMES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]


def write(root, *paths):
    for shade, path in enumerate(paths):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (shade,) * 3).save(root / path, "png")


def contents(source):
    return [
        (image.getpixel((0, 0))[0], source.classes[label])
        for image, label in map(source.__getitem__, range(len(source)))
    ]


def test_a_messy_folder_reads_as_the_clean_one(tmp_path):
    cafe = unicodedata.normalize("NFD", "café noir")
    write(tmp_path, f"Train/{cafe}/a b.JPG", f"Train/{cafe}/more/c.jpeg", "Train/tea/é.PNG")
    write(tmp_path, "Train/.ipynb_checkpoints/a.png", "Train/tea/.ipynb_checkpoints/x.png")
    write(tmp_path, "Train/tea/._é.PNG", "__MACOSX/Train/tea/a.png")
    (tmp_path / "Train/empty").mkdir()
    for junk in (".DS_Store", "Train/.DS_Store", "Train/tea/Thumbs.db", "Train/notes.txt"):
        (tmp_path / junk).write_text("junk")
    source = open_labelled(str(tmp_path), "train")
    assert contents(source) == [(0, "café noir"), (1, "café noir"), (2, "tea")]
    assert source.classes == ["café noir", "tea"]
    assert open_labelled(str(tmp_path), "val") is None


@pytest.mark.parametrize("classes", [["bus", "train"], ["bike", "bus", "car", "train"]])
def test_a_class_called_train_is_not_taken_for_a_split(classes, tmp_path):
    write(tmp_path, *(f"{name}/a.png" for name in classes))
    source = open_labelled(str(tmp_path), "train")
    assert (source.classes, source.divided) == (classes, False)


def test_images_without_a_class_are_refused(tmp_path):
    write(tmp_path, "train/cat/a.png", "train/stray.png", "val/b.png")
    with pytest.raises(UserError, match=r"outside any class folder: stray\.png"):
        open_labelled(str(tmp_path), "train")
    with pytest.raises(UserError, match="no images in class folders"):
        open_labelled(str(tmp_path), "val")


def test_the_fingerprint_follows_the_listing_and_not_the_place(tmp_path):
    for copy, last in [("a", "y"), ("b", "y"), ("c", "z")]:
        write(tmp_path / copy, "train/cat/x.png", f"train/dog/{last}.png")
    a, b, c = (open_labelled(str(tmp_path / copy), "train").fingerprint() for copy in "abc")
    assert a == b != c
    write(tmp_path / "b", "train/dog/y.png")
    assert open_labelled(str(tmp_path / "b"), "train").fingerprint() != a


@given(
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from(["\n", "\r\n", "\r", " \n\n"]),
    st.integers(0, 2),
)
def test_cifar_reads_whatever_editor_saved_the_names(tmp_path_factory, mark, newline, trailing):
    folder = tmp_path_factory.mktemp("cifar")
    (folder / "batches.meta.txt").write_bytes(
        (mark + newline.join(NAMES) + newline * trailing).encode()
    )
    planes = np.arange(3072).astype(np.uint8)
    planes[1024:] += 50
    (folder / "test_batch.bin").write_bytes(bytes([7, *planes]))
    source = open_labelled(str(folder), "val")
    image, label = source[0]
    assert (source.classes, label, image.getpixel((2, 1))) == (NAMES, 7, (34, 84, 84))


def test_cifar_100_takes_the_fine_label_and_a_cut_file_is_named(tmp_path):
    (tmp_path / "fine_label_names.txt").write_text("\n".join(f"c{i}" for i in range(100)))
    (tmp_path / "train.bin").write_bytes(bytes([3, 88]) + bytes(3072))
    (tmp_path / "test.bin").write_bytes(bytes(3000))
    assert contents(open_labelled(str(tmp_path), "train")) == [(0, "c88")]
    with pytest.raises(UserError, match=r"test\.bin is cut short"):
        open_labelled(str(tmp_path), "val")


def test_the_cifar_sample_has_its_published_nearest_mean_score(samples):
    def arrays(split):
        source = open_labelled(str(samples / "cifar10"), split)
        images, labels = zip(*map(source.__getitem__, range(len(source))))
        return np.array(images, np.float32).reshape(len(images), -1), np.array(labels)

    (x, y), (held_x, held_y) = arrays("train"), arrays("val")
    distances = [np.square(held_x - x[y == label].mean(0)).sum(1) for label in range(10)]
    assert (np.argmin(distances, 0) == held_y).mean() == 0.285


def test_imagenet_classes_are_in_the_standard_order(samples):
    rows = [
        line.split("\t") for line in (samples / "imagenet/classes.tsv").read_text().splitlines()
    ]
    assert list(imagenet_classes(1000)) == [row[1] for row in rows[-1000:]]


def test_folder_names_match_by_id_or_name_and_are_never_renumbered():
    classes, labels = zip(*imagenet_classes(1000).items())
    names = ["n01443537", "Great_White_Shark", "tench, Tinca tinca", "tabby"]
    assert match_classes(names, classes, labels) == [1, 2, 0, 281]
    with pytest.raises(UserError, match="no class called 0, kitten"):
        match_classes(["0", "tench", "kitten"], classes, labels)
    with pytest.raises(UserError, match=r"'crane' is ambiguous.*n02012849.*n03126707"):
        match_classes(["crane"], classes, labels)


def test_a_real_tfds_data_set_trains_and_evaluates(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    digits = {split: open_labelled("sklearn:digits", split) for split in ("train", "val")}

    class HandwrittenDigits(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name, VERSION = "handwritten_digits", tfds.core.Version("1.0.0")

        def _info(self):
            label = tfds.features.ClassLabel(names=digits["val"].classes)
            features = tfds.features.FeaturesDict({"image": tfds.features.Image(), "label": label})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, manager):
            return {
                "train": self._generate_examples("train"),
                "test": self._generate_examples("val"),
            }

        def _generate_examples(self, split):
            for index in range(len(digits[split])):
                image, label = digits[split][index]
                file = io.BytesIO()  # Encoding an array is what would need TensorFlow.
                image.save(file, "png")
                yield index, {"image": file.getvalue(), "label": label}

    with pytest.raises(UserError, match="tfds build handwritten_digits"):
        open_labelled("tfds:handwritten_digits", "train")
    HandwrittenDigits(data_dir=tmp_path, file_format="array_record").download_and_prepare()
    net = vitjax.train(
        "resnet:smoke",
        tmp_path / "run",
        data="tfds:handwritten_digits",
        overrides={"steps": 40, "model.width": 8},
    )
    metrics = net.evaluate("tfds:handwritten_digits")
    assert metrics == net.evaluate("sklearn:digits")
    assert metrics["top1"] > 0.2

    # The same set as TFRecord files, which TFDS writes only with TensorFlow.
    (folder,), expected = (
        tmp_path.glob("handwritten_digits/*"),
        open_labelled("tfds:handwritten_digits", "val"),
    )
    expected = [expected[index] for index in range(len(expected))]
    for file in folder.glob("*.array_record-*"):
        records = ArrayRecordReader(str(file)).read_all()
        write_tfrecords(file.with_name(file.name.replace("array_record", "tfrecord")), records)
        file.unlink()
    info = folder / "dataset_info.json"
    info.write_text(info.read_text().replace("array_record", "tfrecord"))
    monkeypatch.setenv(
        "TFDS_DATA_DIR",
        str(shutil.copytree(folder.parent, tmp_path / "old" / folder.parent.name).parent),
    )
    with pytest.raises(UserError, match="vitjax prepare tfds:handwritten_digits"):
        open_labelled("tfds:handwritten_digits", "train")
    assert vitjax.prepare_data("tfds:handwritten_digits", tmp_path / "out") == {
        "train": 1437,
        "val": 360,
    }
    prepared = open_labelled(str(tmp_path / "out"), "val")
    assert [prepared[index] for index in range(360)] == expected
