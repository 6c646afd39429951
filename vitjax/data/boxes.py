"""Random rectangles, drawn as the reference recipes draw them."""

import math

import numpy as np

type Box = tuple[int, int, int, int]
"""Left, top, right, bottom."""


def _place(rng: np.random.Generator, size: tuple[int, int], width: int, height: int) -> Box:
    left, top = rng.integers([size[0] - width + 1, size[1] - height + 1]).tolist()
    return left, top, left + width, top + height


def _sides(
    rng: np.random.Generator, size: tuple[int, int], area: tuple[float, float], widest: float
) -> tuple[int, int]:
    """Uniform in area, and in the logarithm of the aspect ratio."""
    pixels, aspect = rng.uniform(*area) * size[0] * size[1], widest ** rng.uniform(-1, 1)
    return round(math.sqrt(pixels * aspect)), round(math.sqrt(pixels / aspect))


def pytorch_crop(rng: np.random.Generator, size: tuple[int, int], smallest: float) -> Box:
    """The random resized crop of torchvision and timm. `size` is width and height."""
    for _ in range(10):
        width, height = _sides(rng, size, (smallest, 1), 4 / 3)
        if 0 < width <= size[0] and 0 < height <= size[1]:
            return _place(rng, size, width, height)
    width, height = min(size[0], round(size[1] * 4 / 3)), min(size[1], round(size[0] * 4 / 3))
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    return left, top, left + width, top + height


def tensorflow_crop(rng: np.random.Generator, size: tuple[int, int], smallest: float) -> Box:
    """`tf.image.sample_distorted_bounding_box`: uniform in height, so it favours small crops."""
    least = smallest * size[0] * size[1]
    for _ in range(100):
        aspect = rng.uniform(0.75, 1.33)
        tallest = min(size[1], int((size[0] + 0.499) / aspect))
        height = int(rng.integers(min(round(math.sqrt(least / aspect)), tallest), tallest + 1))
        width = round(height * aspect)
        if width * height >= max(least, 1):
            return _place(rng, size, width, height)
    return 0, 0, *size


def erased_box(rng: np.random.Generator, size: tuple[int, int]) -> Box:
    """timm's random erasing (Zhong et al., arXiv 1708.04896). Empty if nothing fits."""
    for _ in range(10):
        width, height = _sides(rng, size, (0.02, 1 / 3), 1 / 0.3)
        if width < size[0] and height < size[1]:
            return _place(rng, size, width, height)
    return 0, 0, 0, 0
