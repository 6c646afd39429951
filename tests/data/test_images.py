"""Pictures as users really have them."""

import io

import numpy as np
import pytest
from PIL import Image

from tests.reference import fixture
from vitjax import UserError
from vitjax.data.images import open_image
from vitjax.data.labelled import image_files
from vitjax.data.preprocessing import Preprocessing

PHOTO = fixture.photo(30, 40)


def pixels(picture):
    return np.asarray(open_image(picture), float)


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def test_every_awkward_sample_opens_as_rgb(samples):
    files = list(image_files(samples / "awkward_images"))
    assert len(files) == 30
    for file in files:
        assert Preprocessing().frame(open_image(file), 32).shape == (32, 32, 3)


def test_rotated_photos_come_out_upright(samples):
    upright, *others = (pixels(f) for f in sorted(samples.glob("awkward_images/exif/*.jpg")))
    for other in others:
        assert np.abs(other - upright).mean() < 3


def test_other_encodings_give_the_plain_picture(samples):
    folder = samples / "awkward_images/derived"
    plain = pixels(folder / "reference_rgb.png")
    np.testing.assert_array_equal(pixels(folder / "png_named_as.JPEG"), plain)
    grey = pixels(Image.open(folder / "reference_rgb.png").convert("L"))
    for name, expected in [("cmyk.jpg", plain), ("progressive.jpg", plain), ("grey.jpg", grey)]:
        assert np.abs(pixels(folder / name) - expected).mean() < 4
    assert np.abs(pixels(folder / "grey16_full_range.png") - grey).max() <= 1
    for name in ("16bit.cropped.tif", "16bit.MM.cropped.tif"):
        assert set(np.unique(pixels(folder.with_name("formats") / name))) == {1, 2, 3}


def test_files_pil_images_and_arrays_agree():
    image = Image.fromarray(PHOTO)
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = encoded(image.transpose(Image.Transpose.ROTATE_90), "png", exif=exif)
    forms = [image, image.convert("RGBA"), PHOTO, PHOTO / 255, PHOTO * np.uint16(257), sideways]
    for form in [*forms, Image.open(io.BytesIO(sideways))]:
        np.testing.assert_array_equal(pixels(form), PHOTO)


@pytest.mark.parametrize("array", [PHOTO.astype(float), PHOTO.transpose(2, 0, 1), PHOTO[:0]])
def test_an_ambiguous_array_is_refused(array):
    with pytest.raises(UserError, match="must be"):
        open_image(array)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (encoded(Image.fromarray(PHOTO), "jpeg")[:800], "truncated"),
        (b"", "no known format"),
        (b"P6 13100 13100 255 ", "over 170,000,000 pixels"),
        (b"P6 90000 90000 255 ", "exceeds limit"),
    ],
    ids=["truncated", "empty", "large", "huge"],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_bad_file_is_named(content, cause, tmp_path):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(UserError, match=f"bad.jpg: .*{cause}"):
        open_image(tmp_path / "bad.jpg")


@pytest.mark.parametrize("interpolation", ["bicubic", "torch_bilinear", "tf_area"])
def test_a_very_long_strip_is_framed_without_resizing_all_of_it(interpolation):
    strip = np.zeros((1, 20_001, 3), np.uint8)
    strip[:, 9_990:10_010] = 200
    framed = Preprocessing(interpolation=interpolation).frame(open_image(strip), 224)
    np.testing.assert_array_equal(framed, np.full((224, 224, 3), 200))
