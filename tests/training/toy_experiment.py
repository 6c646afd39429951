"""The toy classifier, for runs in processes of their own. Each host notes the examples it reads."""

import os
import sys
from pathlib import Path

import vitjax

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.training import toys

HOST = os.environ.get("VITJAX_HOST", "0")


class Watched(toys.Points):
    def __getitem__(self, index):
        if len(self) == 200 and (notes := os.environ.get("TOY_READS")):
            with open(f"{notes}.{HOST}", "a") as file:
                print(index, file=file)
            # A line has at most four bytes.
            if os.environ.get("TOY_BAD_HOST") == HOST and os.path.getsize(file.name) > 4000:
                raise vitjax.UserError("Cannot read the point")
        return super().__getitem__(index)


class WatchedToy(toys.Toy):
    @classmethod
    def open(cls, location, split, settings):
        return Watched(split, 200 if split == "train" else 129)


def get_config():
    vitjax.register(
        vitjax.System("toy", toys.Net, {"small": vitjax.Variant({"dropout": 0.1})}, WatchedToy)
    )
    config = toys.config("toy", steps=150, eval_every=50, checkpoint_every=25)
    config.optimizer.update(lr=0.003, schedule="constant")
    return config
