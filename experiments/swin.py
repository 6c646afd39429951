"""Swin on ImageNet, as in microsoft/Swin-Transformer's configs.

    vitjax train swin:tiny --data IMAGENET                                from scratch
    vitjax train swin:base_384 --data IMAGENET --init runs/swin_base      fine-tune at 384 px
    vitjax train swin:large_22k --data IMAGENET_22K                       pre-train
    vitjax train swin:large_22k_to_1k --data IMAGENET --init runs/swin_large_22k

The authors ran a batch of 1024 on 8 GPUs (4096 on ImageNet-22k). Swin-T should reach their 81.2%
top-1; `vitjax info swin_small` and so on give the others.
"""

from typing import Any

import vitjax

_SIZES = ("tiny", "small", "base", "large")
VARIANTS = (
    *("tiny", "small", "base", "base_384"),
    *(f"{size}_22k" for size in _SIZES),
    *(f"{size}_22k_to_1k" for size in (*_SIZES, "base_384", "large_384")),
    "smoke",
)
_SMOKE = {
    "image_size": 16,
    "patch": 6,
    "patch_stride": 2,
    "patch_padding": "same",
    "window": 4,
    "width": 24,
    "depths": (2, 1),
    "heads": (2, 4),
}


def get_config(variant: str = "tiny") -> Any:
    size, _, stage = variant.partition("_22k")
    if variant == "smoke":
        config = vitjax.default_config("swin_tiny", **_SMOKE, drop_path=0.05)
    elif "22k" in variant:
        config = vitjax.default_config(f"swin_{size}", drop_path=0.1 if size == "tiny" else 0.2)
    else:
        config = vitjax.default_config(f"swin_{size}")

    config.epochs = 300
    config.batch_size = 1024
    optimizer = config.optimizer
    optimizer.update(lr=5e-4, lr_batch=512, warmup=20, warmup_from=1e-3, floor=1e-2)
    optimizer.update(weight_decay=0.05, clip=5.0)
    with optimizer.groups.unlocked():
        optimizer.groups.no_decay = {"match": "/(bias|scale|bias_table)$", "weight_decay": 0.0}

    config.task.smoothing = 0.1
    augmentation = config.task.augmentation
    augmentation.update(randaugment="timm", magnitude=9, erase=0.25)
    augmentation.update(mixup=0.8, cutmix=1.0, mix_group=128)

    if variant.endswith("_22k"):
        config.update(epochs=90, batch_size=4096)
        optimizer.update(lr=1.25e-4, warmup=5)
    if stage == "_to_1k" or size.endswith("_384"):
        config.update(epochs=30, needs_init=True)
        optimizer.update(lr=2e-5, warmup=5, weight_decay=1e-8)
    if size.endswith("_384"):
        config.task.preprocessing.crop = None

    if variant == "smoke":
        config.update(data="sklearn:digits", epochs=10, batch_size=32, log_every=10, eval_every=150)
        optimizer.update(lr=2e-3, lr_batch=None, warmup=1)
        config.task.preprocessing.crop = None
        augmentation.update(crop="shift", shift=1, flip=False, randaugment=None, erase=0.1)
        augmentation.update(mixup=0.1, cutmix=0.0)
    return config
