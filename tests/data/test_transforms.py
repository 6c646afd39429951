"""Preprocessing and augmentation, beside timm's, torchvision's and TensorFlow's."""

import re
import zlib

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.reference import fixture
from vitjax.data import boxes
from vitjax.data.augmentation import Augmentation
from vitjax.data.preprocessing import Preprocessing, resize_image
from vitjax.data.randaugment import OPERATIONS, Draw, randaugment

PYTORCH, TENSORFLOW = fixture.load("numbers/pytorch"), fixture.load("numbers/tensorflow")
BIG_VISION = fixture.load("numbers/big_vision_operations")["operations"]
FILL, DRAWS = (124, 116, 104), 4000


def checksum(pixels):
    return zlib.crc32(np.ascontiguousarray(pixels))


def operation(policy, their_name):
    name = re.sub("Increasing|Rel", "", their_name).lower()
    return next(op for key, op in OPERATIONS[policy].items() if key.replace("_", "") == name)


def assert_distributed_as(values, deciles):
    """Each of the reference's deciles is ours too, to four standard errors."""
    values = np.asarray(values, float)
    for share, decile in zip(np.linspace(0.1, 0.9, 9), np.array(deciles)):
        assert np.all((values < decile - 1e-6).mean(0) < share + 0.035)
        assert np.all((values <= decile + 1e-6).mean(0) > share - 0.035)


@pytest.mark.parametrize(("size", "interpolation", "crop", "expected"), PYTORCH["framings"])
def test_evaluation_framing_is_bit_for_bit_the_librarys(size, interpolation, crop, expected):
    photo = Image.fromarray(fixture.photo(*size))
    assert checksum(Preprocessing(None, crop, interpolation).frame(photo, 224)) == expected


@pytest.mark.parametrize(("old", "new", "method", "expected"), TENSORFLOW["resizes"])
def test_tensorflow_resizing_agrees_to_rounding(old, new, method, expected):
    resized = resize_image(Image.fromarray(fixture.photo(*old)), new, f"tf_{method}")
    np.testing.assert_allclose(resized, expected, atol=0.501)


@pytest.mark.parametrize("name", PYTORCH["operations"])
def test_each_operation_is_bit_for_bit_timms(name):
    photo = Image.fromarray(fixture.photo(64, 80))
    geometry = {"fillcolor": FILL, "resample": Image.Resampling.BICUBIC}
    ours = {checksum(operation("timm", name)(photo, Draw(0.9, s, None, geometry))) for s in (1, -1)}
    assert ours == set(PYTORCH["operations"][name])
    assert len(OPERATIONS["timm"]) == len(PYTORCH["operations"])


@pytest.mark.parametrize("case", BIG_VISION)
def test_each_colour_operation_is_big_visions(case):
    name, magnitude = case.split()
    photo = Image.fromarray(fixture.photo(224, 224))
    ours = operation("big_vision", name)(photo, Draw(int(magnitude) / 10, 1, None, {}))
    # Pillow rounds its grey or blurred copy where TensorFlow truncates; blending adds to it.
    rounding = 3 if name in ("Color", "Sharpness") else 1 if name == "AutoContrast" else 0
    np.testing.assert_allclose(np.asarray(ours, int)[3::16, 5::16], BIG_VISION[case], atol=rounding)


def test_randaugment_is_as_strong_as_timms():
    photo, rng = Image.fromarray(fixture.photo(64, 80)), np.random.default_rng(0)
    settings = {"fill": FILL, "resample": Image.Resampling.BICUBIC}
    results = (randaugment(photo, rng, "timm", 9, **settings) for _ in range(DRAWS))
    assert_distributed_as(
        [np.abs(np.asarray(r, float) - photo).mean() for r in results], PYTORCH["changes"]
    )


@pytest.mark.parametrize(
    ("draw", "smallest", "recorded"),
    [(boxes.pytorch_crop, 0.08, PYTORCH), (boxes.tensorflow_crop, 0.05, TENSORFLOW)],
)
def test_crops_are_distributed_as_the_librarys(draw, smallest, recorded):
    rng = np.random.default_rng(0)
    left, top, right, bottom = np.array([draw(rng, (500, 375), smallest) for _ in range(DRAWS)]).T
    assert_distributed_as(np.stack([top, left, bottom - top, right - left], 1), recorded["crops"])


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(0, 99))
def test_a_crop_is_inside_the_image_and_never_empty(width, height, seed):
    for draw in (boxes.pytorch_crop, boxes.tensorflow_crop):
        left, top, right, bottom = draw(np.random.default_rng(seed), (width, height), 0.08)
        assert 0 <= left < right <= width
        assert 0 <= top < bottom <= height


def test_erasing_fills_timms_boxes_with_unit_noise():
    rng = np.random.default_rng(0)
    erased = np.array([boxes.erased_box(rng, (64, 64)) for _ in range(DRAWS)])
    areas = (erased[:, 2:] - erased[:, :2]).prod(1)
    assert_distributed_as(areas / 64**2, PYTORCH["erased"])
    blank = np.zeros((50, 64, 64, 3), np.float32)
    images, _ = Augmentation(erase=1).on_device(blank, None, erased[:50], jax.random.key(0))
    np.testing.assert_array_equal(np.count_nonzero(images[..., 0], axis=(1, 2)), areas[:50])
    assert images[images != 0].std() == pytest.approx(1, abs=0.02)


def test_mixed_labels_match_the_mixed_pixels_and_timms_distribution():
    second = np.arange(2 * DRAWS, dtype=np.float32) % 2
    images = np.broadcast_to(second[:, None, None, None], (2 * DRAWS, 64, 64, 1))
    mix = jax.jit(Augmentation(mixup=0.8, cutmix=1.0, mix_group=2).on_device)
    images, targets = jax.device_get(
        mix(images, np.stack([1 - second, second], 1), None, jax.random.key(0))
    )
    np.testing.assert_allclose(images.mean((1, 2, 3)), targets[:, 1], atol=1e-4)
    assert_distributed_as(targets[::2, 0], PYTORCH["kept"])
    assert (np.ptp(images, axis=(1, 2, 3)) == 1).mean() == pytest.approx(0.5, abs=0.035)


@pytest.mark.parametrize("policy", OPERATIONS)
def test_the_host_sends_bytes_that_depend_on_the_seed_alone(policy):
    recipe, photo = (
        Augmentation(randaugment=policy, magnitude=2, erase=0.25),
        Image.fromarray(fixture.photo(50, 70)),
    )

    def draw(seed):
        return recipe.on_host(photo, 32, Preprocessing(), np.random.default_rng(seed))["image"]

    assert (draw(0).shape, draw(0).dtype) == ((32, 32, 3), np.uint8)
    assert [checksum(draw(seed)) for seed in range(99)] == [
        checksum(draw(seed)) for seed in range(99)
    ]
    assert len({checksum(draw(seed)) for seed in range(99)}) > 90
