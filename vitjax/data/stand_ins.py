"""Blank data with the counts and shapes of the papers' data sets."""

import numpy as np

from vitjax.data.labelled import ImageArrays
from vitjax.data.scenes import Objects, Scenes
from vitjax.data.source import Record


def like_imagenet(examples: int | None = None) -> ImageArrays:
    count = examples or 1_281_167
    images = np.broadcast_to(np.uint8(0), (count, 375, 500, 3))
    return ImageArrays(images, np.broadcast_to(0, count), [f"class {i}" for i in range(1000)])


class LikeCoco(Scenes):
    """Its usual shapes in turn. The first image has 100 objects, a little over COCO's most."""

    def __init__(self, examples: int | None = None) -> None:
        count = examples or 118_287
        sizes = np.resize([(480, 640), (427, 640), (640, 480), (360, 640), (640, 427)], (count, 2))
        objects = Objects.of(np.tile([0.0, 0, 5, 5, 200, 200, 4e4, 0], (100, 1)))
        classes = {i: f"class {i}" for i in range(91)}
        super().__init__("a stand-in for COCO", sizes, range(count), classes, objects)

    def record(self, index: int) -> Record:
        return Record(np.zeros((*self.sizes[index], 3), np.uint8), index)
