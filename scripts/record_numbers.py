"""Records tests/reference/numbers: resizing, preprocessing, augmentation and released classifiers.

    python -m scripts.record_numbers pytorch       needs torch, torchvision, timm and transformers
    python -m scripts.record_numbers tensorflow    needs tensorflow
    python -m scripts.record_numbers classifiers   as the first, and VITJAX_SAMPLES

It never imports vitjax.
"""

import argparse
import os
import random
import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from tests.reference import fixture

SIZES = [((7, 9), (12, 20)), ((23, 17), (5, 6)), ((14, 14), (24, 1)), ((1, 30), (3, 22))]
PHOTOS = [(375, 500), (333, 251), (56, 75)]
DRAWS = 20_000
CLASSIFIERS = [
    "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "timm/swin_tiny_patch4_window7_224.ms_in1k",
    "timm/resnet50.a1_in1k",
    "google/vit-base-patch16-224",
    "microsoft/swin-tiny-patch4-window7-224",
    "microsoft/resnet-50",
]


def deciles(columns: Any) -> np.ndarray:
    return np.quantile(np.array(columns, float), np.linspace(0.1, 0.9, 9), axis=0)


def checksum(pixels: Any) -> int:
    return zlib.crc32(np.ascontiguousarray(pixels))


def pytorch() -> None:
    import timm
    import torch
    import torch.nn.functional as F
    from timm.data import auto_augment, mixup, random_erasing, transforms
    from torchvision.transforms.v2 import functional as vision

    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    resizes, unfolds, framings = [], [], []
    for old, new in SIZES:
        x = torch.from_numpy(fixture.images((1, *old, 2))).permute(0, 3, 1, 2)
        smooth = [{}, {"align_corners": True}, {"antialias": True}]
        cases = [("nearest", {}), ("area", {})]
        for method, flags in cases + [(m, f) for m in ("bilinear", "bicubic") for f in smooth]:
            # PyTorch's antialiasing kernel mistakes the layout of a result that is one pixel wide.
            size = (new[0], 2) if new[1] == 1 and "antialias" in flags else new
            y = F.interpolate(x, size, mode=method, **flags).permute(0, 2, 3, 1)
            resizes.append([old, size, method, flags, y.numpy()])
    line = lambda n: torch.arange(float(n))[None, None]  # noqa: E731
    nearest = [F.interpolate(line(a), b).int().numpy() for a in range(1, 60) for b in range(1, 99)]
    x = torch.from_numpy(fixture.images((1, 11, 13, 2))).permute(0, 3, 1, 2)
    for kernel, stride, padding, dilation in [
        (2, 2, 0, 1),
        (3, 2, 1, 1),
        (3, 1, 2, 2),
        (4, 3, 0, 2),
    ]:
        patches = F.unfold(x, kernel, dilation, padding, stride)
        unfolds.append([kernel, stride, padding, dilation, patches.numpy()])

    for size in PHOTOS:
        photo = fixture.photo(*size)
        for method in ("bilinear", "bicubic"):
            framing = timm.data.create_transform(
                224, interpolation=method, crop_pct=0.9, normalize=False
            )
            framings.append(
                [size, method, 0.9, checksum(framing(Image.fromarray(photo)).permute(1, 2, 0))]
            )
            mode = vision.InterpolationMode(method)
            squashed = vision.resize(torch.from_numpy(photo).permute(2, 0, 1), [224, 224], mode)
            framings.append([size, f"torch_{method}", None, checksum(squashed.permute(1, 2, 0))])

    photo, operations = Image.fromarray(fixture.photo(64, 80)), {}
    settings = {"img_mean": (124, 116, 104), "interpolation": Image.Resampling.BICUBIC}
    for name in auto_augment._RAND_INCREASING_TRANSFORMS:
        operation = auto_augment.AugmentOp(name, 1.0, 9, settings)
        operations[name] = sorted({checksum(operation(photo)) for _ in range(40)})
    policy = auto_augment.rand_augment_transform("rand-m9-mstd0.5-inc1", settings)
    changes = [np.abs(np.asarray(policy(photo), float) - photo).mean() for _ in range(DRAWS)]

    wide = Image.new("L", (500, 375))
    draw = transforms.RandomResizedCropAndInterpolation.get_params
    crops = [draw(wide, (0.08, 1.0), (3 / 4, 4 / 3)) for _ in range(DRAWS)]
    erase = random_erasing.RandomErasing(1.0, mode="const", device="cpu")
    erased = [(erase(torch.ones(1, 64, 64)) == 0).float().mean() for _ in range(DRAWS)]
    mix = mixup.Mixup(0.8, 1.0, label_smoothing=0.0, num_classes=2)
    kept = [mix(torch.zeros(2, 1, 64, 64), torch.arange(2))[1][0, 0] for _ in range(DRAWS)]
    fixture.save(
        "numbers/pytorch",
        {
            "source": f"torch {torch.__version__}, timm {timm.__version__}",
            "resizes": resizes,
            "nearest": checksum(np.concatenate(nearest, -1)),
            "unfolds": unfolds,
            "framings": framings,
            "operations": operations,
            "changes": deciles(changes),
            "crops": deciles(crops),
            "erased": deciles(erased),
            "kept": deciles(kept),
        },
    )

    whole = torch.arange(24.0).reshape(4, 6)
    state = {"module.a": whole.T, "module.b": whole[1:, 2:], "module.c": whole.bfloat16()}
    state["module.d"] = torch.nn.Parameter(torch.tensor(3.0))
    saved = {"model": state, "config": argparse.Namespace(lr=0.1), "best": np.float64(81.2)}
    for name, zipped in [("zipped", True), ("legacy", False)]:
        torch.save(
            saved, fixture.FOLDER / f"numbers/{name}.pth", _use_new_zipfile_serialization=zipped
        )


def tensorflow() -> None:
    import tensorflow as tf

    tf.random.set_seed(0)
    resizes = [
        [old, new, method, tf.image.resize(fixture.photo(*old), new, method).numpy()]
        for old, new in [((37, 50), (16, 16)), ((9, 12), (16, 21))]
        for method in ("bilinear", "area")
    ]
    crops = []
    for _ in range(DRAWS):
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            (375, 500, 3),
            tf.zeros([0, 0, 4]),
            area_range=(0.05, 1.0),
            min_object_covered=0,
            use_image_if_no_bounding_boxes=True,
        )
        crops.append([*corner.numpy()[:2], *size.numpy()[:2]])
    content = {
        "source": f"tensorflow {tf.__version__}",
        "resizes": resizes,
        "crops": deciles(crops),
    }
    fixture.save("numbers/tensorflow", content)


def classifiers() -> None:
    import timm
    import torch
    import transformers

    files = sorted(Path(os.environ["VITJAX_SAMPLES"]).glob("imagenet/val/*/*"))
    content = {"source": f"timm {timm.__version__}, transformers {transformers.__version__}"}
    for name in CLASSIFIERS:
        if name.startswith("timm/"):
            model = timm.create_model(name.removeprefix("timm/"), pretrained=True).eval()
            prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        else:
            model = transformers.AutoModelForImageClassification.from_pretrained(name).eval()
            processor = transformers.AutoImageProcessor.from_pretrained(name)
            prepare = lambda image, p=processor: p(image, return_tensors="pt").pixel_values[0]  # noqa: E731
        with torch.inference_mode():
            outputs = [
                model(prepare(ImageOps.exif_transpose(Image.open(file)).convert("RGB"))[None])
                for file in files
            ]
        logits = torch.cat([getattr(output, "logits", output) for output in outputs])
        scores, indices = logits.softmax(-1).topk(5)
        content[name] = {"indices": indices.numpy(), "scores": scores.numpy()}
    fixture.save("numbers/classifiers", content)


if __name__ == "__main__":
    {"pytorch": pytorch, "tensorflow": tensorflow, "classifiers": classifiers}[sys.argv[1]]()
