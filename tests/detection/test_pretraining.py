"""UP-DETR's pre-training learns to find patches in real photos."""

import json

import numpy as np
import pytest
from PIL import Image

from vitjax.models.detection.up_detr.task import random_boxes
from vitjax.ops.boxes import iou


def best_fixed_box(size):
    """The mean IoU of the best guess that does not look at the patch, by search."""
    rng = np.random.default_rng(0)
    patches, guesses = (random_boxes(size, count, 8, rng) * 1.0 for count in (2000, 3000))
    return float(iou(guesses[:, None], patches[None]).mean(1).max())


@pytest.mark.acceptance
def test_new_patches_of_two_photos_are_found(samples, command, tmp_path):
    chance = []
    for split in ("train", "val"):
        (tmp_path / "data" / split).mkdir(parents=True)
    for file in sorted((samples / "coco/train2017").iterdir())[:2]:
        (photo := Image.open(file).convert("RGB")).thumbnail((160, 160))
        photo.save(tmp_path / f"data/train/{file.stem}.png")
        chance.append(best_fixed_box(photo.size))
        for copy in range(100):  # Evaluation draws an image's patches from its pixels.
            photo.putpixel((0, 0), (copy, 0, 0))
            photo.save(tmp_path / f"data/val/{file.stem}_{copy}.png")
    changes = {"steps": 3000, "eval_every": 1000, "optimizer.warmup": 1000, "model.heads": 8}
    changes |= {"model.width": 64, "task.smallest_patch": 8, "task.patch_size": 8}
    options = [f"--config.{key}={value}" for key, value in changes.items()]
    command(
        "train",
        "up_detr:smoke",
        "--data",
        tmp_path / "data",
        "--workdir",
        tmp_path / "run",
        *options,
    )
    metrics = json.loads(command("eval", tmp_path / "run", "--data", tmp_path / "data", "--json"))
    print(metrics, "the best fixed box:", np.mean(chance))
    assert metrics["iou"] > 1.5 * np.mean(chance)
