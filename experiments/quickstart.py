"""A small Swin on scikit-learn's handwritten digits: offline, on a CPU.

    vitjax train quickstart

docs/results.md has its accuracy and time.
"""

from typing import Any

import vitjax


def get_config() -> Any:
    config = vitjax.default_config(
        "swin_tiny",
        image_size=16,
        patch=8,
        patch_stride=4,
        patch_padding="same",
        window=2,
        width=48,
        depths=(2, 2),
        heads=(2, 4),
        mlp_ratio=2,
        drop_path=0.0,
    )
    config.data = "sklearn:digits"
    config.epochs = 25
    config.batch_size = 32
    config.log_every = 10
    config.eval_every = 90

    config.optimizer.lr = 2e-3
    config.optimizer.warmup = 3
    config.optimizer.weight_decay = 0.05
    config.optimizer.clip = 1.0

    config.task.smoothing = 0.1
    config.task.preprocessing.crop = None
    config.task.augmentation.update(crop="shift", shift=1, flip=False)
    return config
