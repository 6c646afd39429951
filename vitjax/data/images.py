"""Any picture a user has, as upright 8-bit RGB."""

import io
import os
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from vitjax.errors import UserError

type Picture = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

MAX_PIXELS = 170_000_000
EXTENSIONS = tuple(
    f".{name}"
    for name in [
        "jpg",
        "jpeg",
        "jpe",
        "jfif",
        "png",
        "webp",
        "bmp",
        "gif",
        "tif",
        "tiff",
        "ppm",
        "pgm",
        "avif",
    ]
)


def open_image(picture: Picture, name: object = None) -> Image.Image:
    """Decodes a file or its bytes, or converts a PIL image or an array. `name` is for errors."""
    if isinstance(picture, str | os.PathLike):
        name = name or picture
    try:
        image = _as_pillow(picture)
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"{image.width}x{image.height} is over {MAX_PIXELS:,} pixels")
        image.load()
        if image.getexif():
            image = ImageOps.exif_transpose(image)
        return _as_rgb(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read the image {name or 'given'}: {cause}") from error


def _as_pillow(picture: Picture) -> Image.Image:
    if isinstance(picture, Image.Image):
        return picture
    if isinstance(picture, str | os.PathLike | bytes):
        file: IO[bytes] | str = io.BytesIO(picture) if isinstance(picture, bytes) else str(picture)
        return Image.open(file)
    array = np.asarray(picture)
    if not (array.ndim == 2 or (array.ndim == 3 and array.shape[-1] <= 4)) or not array.size:
        raise ValueError(f"an array must be (height, width, channels), not {array.shape}")
    if array.dtype == np.uint16:
        array = array / 65535
    if array.dtype != np.uint8:
        if array.dtype.kind != "f" or not 0 <= array.min() <= array.max() <= 1:
            raise ValueError("pixels must be uint8, uint16, or floats from 0 to 1")
        array = np.rint(array * 255).astype(np.uint8)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255.
        image = _as_pillow(np.asarray(image) / (1 if image.mode == "F" else 65535))
    elif image.mode == "P":
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")
