"""ResNet on ImageNet, with torchvision's first recipe.

    vitjax train resnet:50 --data IMAGENET

The recipe is 32 images on each of 8 GPUs. ResNet-50 should reach its 76.13% top-1;
`vitjax info resnet_18` and so on give the others.
"""

from typing import Any

import vitjax

VARIANTS = ("50", "18", "34", "101", "152", "smoke")


def get_config(variant: str = "50") -> Any:
    if variant == "smoke":
        config = vitjax.default_config("resnet_18", image_size=32, width=16, depths=(1, 1))
    else:
        config = vitjax.default_config(f"resnet_{variant}", norm_group=32)

    config.update(epochs=90, batch_size=256)
    config.optimizer.update(algorithm="sgd", lr=0.1, lr_batch=256, weight_decay=1e-4)
    config.optimizer.update(schedule="step", milestones=(30, 60))
    config.task.preprocessing.interpolation = "bilinear"
    config.task.augmentation.interpolation = "bilinear"

    if variant == "smoke":
        config.update(data="sklearn:digits", epochs=6, batch_size=32, log_every=10, eval_every=90)
        config.optimizer.update(lr_batch=32, milestones=(4,))
        config.task.preprocessing.crop = None
        config.task.augmentation.update(smallest_crop=0.8, flip=False)
    return config
