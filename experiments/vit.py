"""ViT: pre-train on ImageNet-21k, then fine-tune at 384 px (AugReg, arXiv 2106.10270).

    vitjax train vit:base_16 --data IMAGENET_21K
    vitjax train vit:base_16_finetune --data IMAGENET --init runs/vit_base_16

The authors pre-trained on TPUs with a batch of 4096. ViT-B/16 should then reach their 85.49% top-1;
`vitjax info vit_small_16` and so on give the others.

    vitjax train vit:small_16_1k --data IMAGENET

is big_vision's baseline without pre-training (arXiv 2205.01580): 76.5% in 6-7 hours on a TPU v3-8.

    vitjax train vit:transfer --data DATA --init timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k

is a short fine-tuning of our own, for a small data set and a CPU; see docs/results.md.
"""

from typing import Any

import vitjax

# Augmentation, weight decay, dropout and stochastic depth, and the fine-tuning rate, as in the
# names of the checkpoints that the authors recommend. The last five are not among those, and take
# settings of our choosing from the same grid.
_RECIPES = {
    "base_16": ("medium1", 0.1, 0.0, 0.03),
    "tiny_16": ("none", 0.03, 0.0, 0.03),
    "small_32": ("none", 0.1, 0.0, 0.01),
    "small_16": ("light1", 0.03, 0.0, 0.03),
    "base_32": ("light1", 0.1, 0.0, 0.01),
    "large_16": ("strong1", 0.1, 0.0, 0.01),
    "r_tiny_16": ("none", 0.03, 0.0, 0.03),
    "r26_small_32": ("light1", 0.1, 0.0, 0.01),
    "r50_large_32": ("medium1", 0.1, 0.1, 0.01),
    "base_8": ("medium1", 0.1, 0.0, 0.03),
    "large_32": ("medium1", 0.1, 0.1, 0.03),
    "huge_14": ("strong1", 0.1, 0.1, 0.03),
    "r26_base_32": ("light1", 0.1, 0.0, 0.03),
    "r50_base_16": ("medium1", 0.1, 0.1, 0.03),
}
# RandAugment's magnitude, and mixup.
_AUGMENTATIONS = {"none": (None, 0), "light1": (0, 0), "medium1": (15, 0.2), "strong1": (20, 0.5)}
# The authors count these phases in steps, on data sets of these sizes.
_IMAGENET, _IMAGENET_21K = 1_281_167, 14_197_122

VARIANTS = (*_RECIPES, *(f"{v}_finetune" for v in _RECIPES), "small_16_1k", "transfer", "smoke")


def get_config(variant: str = "base_16") -> Any:
    if variant.endswith("_finetune"):
        return _finetune(variant.removesuffix("_finetune"))
    if variant in _RECIPES:
        strength, decay, dropout, _ = _RECIPES[variant]
        options: dict[str, Any] = {"dropout": dropout, "drop_path": dropout, "head_bias": -10.0}
        config = _pretrain(variant, options, decay, *_AUGMENTATIONS[strength])
        config.update(epochs=300, batch_size=4096)
        config.optimizer.update(lr_batch=4096, warmup=10_000 * 4096 / _IMAGENET_21K)
        config.task.loss = "sigmoid"
    elif variant == "small_16_1k":
        options = {"pool": "average", "position": "sincos", "representation": 384}
        config = _pretrain("small_16", options, 0.1, 10, 0.2)
        config.update(epochs=90, batch_size=1024)
        config.optimizer.update(lr_batch=1024, warmup=10_000 * 1024 / _IMAGENET)
    elif variant == "transfer":
        config = vitjax.default_config("vit_tiny_16", image_size=160, representation=None)
        config.update(epochs=2, batch_size=32, needs_init=True, log_every=10)
        config.optimizer.update(lr=1e-4, warmup=0.2, clip=1.0)
        with config.optimizer.groups.unlocked():
            config.optimizer.groups.head = {"match": "^head/", "lr_scale": 10.0}
        config.task.preprocessing.crop = None
        config.task.augmentation.crop = "none"
    else:
        options = {"image_size": 16, "patch": 4, "width": 48, "depth": 2, "heads": 4}
        config = _pretrain("tiny_16", options, 0.1, None, 0.1)
        config.update(data="sklearn:digits", epochs=10, batch_size=32, log_every=10, eval_every=150)
        config.optimizer.update(lr=2e-3, warmup=1)
        config.task.preprocessing.crop = None
        config.task.augmentation.update(crop="none", flip=False)
    return config


def _authors_pixels(config: Any) -> None:
    config.task.preprocessing.update(mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))
    config.task.augmentation.update(
        crop="tensorflow", smallest_crop=0.05, interpolation="tf_bilinear"
    )


def _pretrain(
    variant: str, options: dict[str, Any], decay: float, magnitude: int | None, mixup: float
) -> Any:
    config = vitjax.default_config(f"vit_{variant}", **options)
    config.optimizer.update(lr=1e-3, lr_scaling="sqrt", weight_decay=decay, clip=1.0)
    config.optimizer.momentum_dtype = "bfloat16"
    with config.optimizer.groups.unlocked():
        config.optimizer.groups.no_decay = {"match": "(?<!/kernel)$", "weight_decay": 0.0}
    _authors_pixels(config)
    config.task.preprocessing.interpolation = "tf_area"
    config.task.augmentation.mixup = mixup
    if magnitude is not None:
        config.task.augmentation.update(randaugment="big_vision", magnitude=magnitude)
    return config


def _finetune(variant: str) -> Any:
    # 384 px is not a whole number of 14-pixel patches, so ViT-H's last 6 pixels go unused.
    config = vitjax.default_config(f"vit_{variant}", image_size=384, representation=None)
    config.update(needs_init=True, fresh=("^(head|representation)/",))
    config.update(epochs=20_000 * 512 / _IMAGENET, batch_size=512, accumulate=8)
    config.optimizer.update(algorithm="sgd", lr=_RECIPES[variant][3], lr_batch=512, clip=1.0)
    config.optimizer.update(warmup=500 * 512 / _IMAGENET, momentum_dtype="bfloat16")
    _authors_pixels(config)
    config.task.preprocessing.update(crop=None, interpolation="tf_bilinear", mean=None, std=None)
    return config
