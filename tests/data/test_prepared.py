"""`vitjax prepare`: what it writes is the same data, whatever happens on the way."""

import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tensorboardX.record_writer import RecordWriter

import vitjax
from tests import coco_files
from tests.reference import fixture
from vitjax.data import preparing
from vitjax.data.coco import open_scenes
from vitjax.data.labelled import open_labelled
from vitjax.data.tfrecord import TfRecords
from vitjax.data.unlabelled import open_unlabelled


@pytest.fixture(autouse=True)
def _small_shards(monkeypatch):
    monkeypatch.setattr(preparing, "_SHARD_EXAMPLES", 3)


@pytest.fixture
def photos(tmp_path):
    for n in range(16):
        folder = (
            tmp_path / "photos" / ("val" if n > 11 else "train") / ("cat", "café au lait")[n % 2]
        )
        folder.mkdir(parents=True, exist_ok=True)
        exif = Image.Exif()
        exif[274] = 1 + n % 8
        Image.fromarray(fixture.photo(20 + n, 30)).save(folder / f"{n:02}.jpg", exif=exif)
    return tmp_path / "photos"


def everything(source):
    return [source[index] for index in range(len(source))]


def assert_same_images(open_, one, other):
    for split in ("train", "val"):
        loose, packed = open_(str(one), split), open_(str(other), split)
        assert everything(loose) == everything(packed)
        for name in ("divided", "labelled", "classes"):
            assert getattr(loose, name, None) == getattr(packed, name, None)
        assert loose.fingerprint() == packed.fingerprint()


def test_an_image_folder_keeps_its_bytes_labels_and_order(photos, tmp_path):
    out = tmp_path / "out"
    assert vitjax.prepare_data(photos, out) == {"train": 12, "val": 4}
    assert len(list(out.glob("train-*-of-00004.array_record"))) == 4
    assert_same_images(open_labelled, photos, out)
    assert (
        open_labelled(str(out), "val").record(0).picture
        == next(photos.glob("val/caf*/13.jpg")).read_bytes()
    )
    assert everything(open_unlabelled(str(out), "val")) == everything(
        open_unlabelled(str(photos), "val")
    )
    with pytest.raises(vitjax.UserError, match=r"needs boxes, and .* holds classes"):
        open_scenes(str(out), "train")


@pytest.mark.parametrize(
    ("part", "open_"), [("train", open_labelled), ("train/cat", open_unlabelled)]
)
def test_data_without_splits_stays_so(part, open_, photos, tmp_path):
    vitjax.prepare_data(photos / part, tmp_path / "out")
    assert_same_images(open_, photos / part, tmp_path / "out")


def test_boxes_come_with_their_sizes_and_ids(tmp_path):
    data = coco_files.data_set(tmp_path / "data")
    vitjax.prepare_data(data, tmp_path / "out")
    loose, packed = (open_scenes(str(place), "val") for place in (data, tmp_path / "out"))
    for name in ("sizes", "image_ids", "classes", "category_ids", "objects"):
        np.testing.assert_equal(getattr(packed, name), getattr(loose, name))
    assert packed.fingerprint() == loose.fingerprint()
    for ours, theirs in zip(everything(packed), everything(loose), strict=True):
        assert ours.load() == theirs.load()
        np.testing.assert_equal(ours[1:], theirs[1:])

    next((data / "val").iterdir()).write_bytes(
        open_scenes(str(data), "train").record(1).picture.read_bytes()[:80]
    )
    Image.new("RGB", (7, 5)).save(sorted((data / "train").iterdir())[0])
    with pytest.raises(vitjax.UserError, match=r"(?s)is 7x5 when upright.*Cannot read.*those 2,"):
        vitjax.prepare_data(data, tmp_path / "again")


def test_bad_images_are_all_named_and_the_work_goes_on_once_they_are_mended(photos, tmp_path):
    out, clean = tmp_path / "out", shutil.copytree(photos, tmp_path / "clean")
    (photos / "val/cat/12.jpg").write_bytes((clean / "val/cat/12.jpg").read_bytes()[:-40])
    (photos / "val/cat/14.jpg").write_text("not a picture")
    with pytest.raises(vitjax.UserError, match=r"(?s)12\.jpg.*truncated.*14\.jpg.*no known format"):
        vitjax.prepare_data(photos, out)
    with pytest.raises(vitjax.UserError, match="is not finished"):
        open_labelled(str(out), "train")
    finished = {path: path.stat().st_mtime_ns for path in out.glob("train-*")}
    (photos / "val/cat/14.jpg").unlink()
    shutil.copy(clean / "val/cat/12.jpg", photos / "val/cat")
    assert vitjax.prepare_data(photos, out) == {"train": 12, "val": 3}
    assert {path: path.stat().st_mtime_ns for path in out.glob("train-*")} == finished
    assert len(list(out.glob("val-*"))) == 1
    assert_same_images(open_labelled, photos, out)


def test_a_damaged_shard_is_named_and_made_again(photos, tmp_path):
    vitjax.prepare_data(photos, out := tmp_path / "out")
    shard = out / "train-00002-of-00004.array_record"
    shard.write_bytes(shard.read_bytes()[:-100])
    with pytest.raises(vitjax.UserError, match="train-00002"):
        open_labelled(str(out), "train")
    shard.unlink()
    vitjax.prepare_data(photos, out)
    assert_same_images(open_labelled, photos, out)


def test_nothing_else_is_ever_replaced(photos, tmp_path):
    vitjax.prepare_data(photos, out := tmp_path / "out")
    with pytest.raises(vitjax.UserError, match="holds other data"):
        vitjax.prepare_data(photos / "val", out)
    with pytest.raises(vitjax.UserError, match="holds other files"):
        vitjax.prepare_data(photos, photos)
    assert_same_images(open_labelled, photos, out)
    index = json.loads((out / "vitjax_data.json").read_text())
    (out / "vitjax_data.json").write_text(json.dumps(index | {"format": 9}))
    with pytest.raises(vitjax.UserError, match="has format 9"):
        open_labelled(str(out), "val")


def test_the_stored_format_still_opens(tmp_path):
    shutil.unpack_archive(
        Path(__file__).with_name("prepared_format_1.tar.gz"), tmp_path, filter="data"
    )
    stored = open_scenes(str(tmp_path), "val")
    fresh = open_scenes(str(coco_files.data_set(tmp_path / "fresh")), "val")
    np.testing.assert_equal(stored.objects, fresh.objects)
    assert [scene.load().size[::-1] for scene in everything(stored)] == list(
        map(tuple, fresh.sizes)
    )


@pytest.mark.slow
def test_a_run_moves_from_loose_files_to_prepared_ones(photos, command, tmp_path):
    command("prepare", photos, tmp_path / "out")
    changes = {"model.depths": (1,), "model.width": 4, "batch_size": 8, "steps": 2}
    vitjax.train("resnet:smoke", tmp_path / "run", data=photos, overrides=changes)
    changes |= {"steps": 3, "workers": 1}
    net = vitjax.train("resnet:smoke", tmp_path / "run", data=tmp_path / "out", overrides=changes)
    assert net.evaluate(tmp_path / "out") == net.evaluate(photos)


def write_tfrecords(path, records):
    writer = RecordWriter(str(path))
    for record in records:
        writer.write(record)
    writer.close()
    return path


def test_tfrecords_are_read_in_any_order_and_damage_is_noticed(tmp_path):
    records = [struct.pack("i", n) * n for n in range(9)]
    parts = records[:4], [], records[4:]
    files = [write_tfrecords(tmp_path / str(n), part) for n, part in enumerate(parts)]
    source = TfRecords(files, list(map(len, parts)), bytes)
    order = [*range(9), 8, 2, 2, 6, 3, 4, 0, 7]
    assert [source[index] for index in order] == [records[index] for index in order]
    for damage in (lambda data: data[:-5], lambda data: data[:-9] + b"?" + data[-8:]):
        files[2].write_bytes(damage(write_tfrecords(files[2], parts[2]).read_bytes()))
        with pytest.raises(vitjax.UserError, match="damaged or cut short"):
            TfRecords(files, list(map(len, parts)), bytes)[8]
