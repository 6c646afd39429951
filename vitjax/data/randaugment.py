"""RandAugment (Cubuk et al., arXiv 1909.13719), in the two forms that the recipes use.

They share a name and little else. timm's applies each chosen operation half of the time, and all
grow stronger with the magnitude. big_vision's always applies them, adds a cutout, and keeps the
original's scales, on which some operations grow weaker. Magnitudes run from 0 to 10.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

type Policy = Literal["timm", "big_vision"]


class Draw(NamedTuple):
    """One operation's random choices. `level` is the magnitude over 10, and `sign` is 1 or -1."""

    level: float
    sign: int
    rng: np.random.Generator
    geometry: dict[str, Any]


type Operation = Callable[[Image.Image, Draw], Image.Image]


def _affine(
    image: Image.Image, draw: Draw, entry: int, amount: float, unit: int = 1
) -> Image.Image:
    matrix = [1.0, 0.0, 0.0, 0.0, 1.0, 0.0]
    matrix[entry] = draw.sign * draw.level * amount * unit
    return image.transform(image.size, Image.Transform.AFFINE, matrix, **draw.geometry)


def _solarize_add(image: Image.Image, draw: Draw) -> Image.Image:
    lift = int(110 * draw.level)
    return image.point(
        [min(value + lift, 255) if value < 128 else value for value in range(256)] * 3
    )


def _keep_bits(image: Image.Image, bits: int) -> Image.Image:
    return image.point([value >> (8 - bits) << (8 - bits) for value in range(256)] * 3)


def _cutout(image: Image.Image, draw: Draw) -> Image.Image:
    reach, image = int(40 * draw.level), image.copy()
    x, y = draw.rng.integers(image.size).tolist()
    image.paste(draw.geometry["fillcolor"], (x - reach, y - reach, x + reach, y + reach))
    return image


def _contrast_about_area(image: Image.Image, draw: Draw) -> Image.Image:
    # The original means to blend with the mean grey, but averages the histogram's counts instead.
    # That gives area / 256, which is 196 at 224 px. The published models were trained with it.
    grey = (min(image.width * image.height // 256, 255),) * 3
    return Image.blend(Image.new("RGB", image.size, grey), image, 0.1 + 1.8 * draw.level)


def _enhancements(factor: Callable[[Draw], float]) -> dict[str, Operation]:
    def enhance(name: str, image: Image.Image, draw: Draw) -> Image.Image:
        return getattr(ImageEnhance, name.title())(image).enhance(factor(draw))

    return {n: partial(enhance, n) for n in ("color", "contrast", "brightness", "sharpness")}


_SHARED: dict[str, Operation] = {
    "autocontrast": lambda image, _: ImageOps.autocontrast(image),
    "equalize": lambda image, _: ImageOps.equalize(image),
    "invert": lambda image, _: ImageOps.invert(image),
    "rotate": lambda image, d: image.rotate(30 * d.level * d.sign, **d.geometry),
    "shear_x": lambda image, d: _affine(image, d, 1, 0.3),
    "shear_y": lambda image, d: _affine(image, d, 3, 0.3),
    "solarize_add": _solarize_add,
}
OPERATIONS: dict[Policy, dict[str, Operation]] = {
    "timm": {
        **_SHARED,
        **_enhancements(lambda d: max(0.1, 1 + 0.9 * d.level * d.sign)),
        "posterize": lambda image, d: _keep_bits(image, max(4 - int(4 * d.level), 0)),
        "solarize": lambda image, d: ImageOps.solarize(image, max(256 - int(256 * d.level), 0)),
        "translate_x": lambda image, d: _affine(image, d, 2, 0.45, image.width),
        "translate_y": lambda image, d: _affine(image, d, 5, 0.45, image.height),
    },
    "big_vision": {
        **_SHARED,
        **_enhancements(lambda d: 0.1 + 1.8 * d.level),
        "contrast": _contrast_about_area,
        "posterize": lambda image, d: _keep_bits(image, min(max(int(4 * d.level), 1), 8)),
        # The original compares in 8 bits, so a threshold of 256 or more wraps round.
        "solarize": lambda image, d: ImageOps.solarize(image, int(256 * d.level) % 256),
        "translate_x": lambda image, d: _affine(image, d, 2, 100),
        "translate_y": lambda image, d: _affine(image, d, 5, 100),
        "cutout": _cutout,
    },
}


def randaugment(
    image: Image.Image,
    rng: np.random.Generator,
    policy: Policy,
    magnitude: float,
    *,
    fill: tuple[int, ...],
    resample: Image.Resampling,
) -> Image.Image:
    """Two random operations. `fill` and `resample` are for timm's geometric ones."""
    operations = list(OPERATIONS[policy].values())
    if policy == "big_vision":
        fill, resample = (128, 128, 128), Image.Resampling.NEAREST
    for index in rng.integers(len(operations), size=2):
        level = magnitude / 10
        if policy == "timm":
            if rng.random() < 0.5:
                continue
            level = min(max(rng.normal(level, 0.05), 0), 1)
        sign = 1 if rng.random() < 0.5 else -1
        draw = Draw(level, sign, rng, {"fillcolor": fill, "resample": resample})
        image = operations[index](image, draw)
    return image
