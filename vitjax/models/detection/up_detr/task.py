"""Random query patch detection: find where in an image each of some patches came from."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image

from vitjax.data.colour import distort
from vitjax.data.images import Picture, open_image, upright_size
from vitjax.data.labelled import pictures_in
from vitjax.data.multiscale import Framing, MultiScale
from vitjax.data.source import Source, Split
from vitjax.data.stand_ins import like_imagenet
from vitjax.data.unlabelled import Pictures, open_unlabelled
from vitjax.errors import UserError, check_range
from vitjax.ops import boxes
from vitjax.tasks import Batch, Network, Scope, Task, Term
from vitjax.tasks.detection.guesses import Guesses
from vitjax.tasks.detection.results import Detections, Found, gallery
from vitjax.tasks.detection.sets import Matching, SetPrediction, SetSettings, Totals
from vitjax.weights import Tensors

_PATCH = 1
_SIZES = (320, 336, 352, 368, 400, 416, 432, 448, 464, 480)


@dataclass(frozen=True)
class PatchSettings(SetSettings):
    """Patches are resized to `patch_size`, and in training get SimCLR's colours if `distort`.

    Attributes:
      smallest_patch: the least side of a patch, and the least that it leaves of the image's.
    """

    preprocessing: Framing = field(default_factory=lambda: Framing(480, 600))
    augmentation: MultiScale = field(default_factory=lambda: MultiScale(False, _SIZES, crop=0))
    patch_size: int = 128
    smallest_patch: int = 8
    distort: bool = True
    reconstruction: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, 1, math.inf, "patch_size", "smallest_patch")
        check_range(self, 0, math.inf, "reconstruction")
        if self.augmentation.flip or self.augmentation.crop:
            raise UserError("A patch could not be found in an image that is flipped or cropped")


class Search(NamedTuple):
    image: Image.Image
    patches: Sequence[Image.Image]


def random_boxes(
    size: tuple[int, int], count: int, least: int, rng: np.random.Generator
) -> np.ndarray:
    """`size` is the image's width and height. Each side is uniform, and so is the place."""
    sides = np.array(size)
    margin = np.minimum(least, sides // 2)
    own = rng.integers(np.maximum(margin, 1), sides - margin + 1, (count, 2))
    corner = rng.integers(np.maximum(sides - own, 1))
    return np.concatenate([corner, corner + own], 1)


class PatchDetection(SetPrediction[PatchSettings]):
    """Unlabelled images come without their sizes, so all are padded to one square."""

    Settings = PatchSettings
    metric = "iou"
    sized = False
    inputs = ("reference",)
    submit = Task.submit  # type: ignore[assignment]

    def __init__(self, model: nn.Module, settings: PatchSettings) -> None:
        super().__init__(model, settings)
        if model.num_classes <= _PATCH:
            raise UserError("A patch is class 1, so num_classes must be at least 2.")

    @classmethod
    def open(cls, location: str, split: Split, settings: PatchSettings) -> Source | None:
        return open_unlabelled(location, split)

    @classmethod
    def stand_in(cls, examples: int | None = None) -> Source:
        return Pictures(like_imagenet(examples))

    @classmethod
    def fit(
        cls, settings: Any, sources: Sequence[Any], inherited: Any
    ) -> tuple[Any, dict[str, Any]]:
        settings.augmentation.check(settings.preprocessing)
        framing = settings.preprocessing.resolved(inherited.preprocessing if inherited else None)
        return replace(settings, preprocessing=framing), {"num_classes": 2}

    def adopt(self, source: Source) -> Source:
        return source

    def inherit(self, tensors: Tensors, previous: Any) -> Tensors:
        return tensors

    def _cut(self, image: Image.Image, rng: np.random.Generator | None = None) -> np.ndarray:
        """Without an `rng`, the same boxes whenever the same image comes."""
        rng = rng or np.random.default_rng(zlib.crc32(image.tobytes()))
        return random_boxes(image.size, self.model.patches, self.settings.smallest_patch, rng)

    def _example(
        self,
        pixels: np.ndarray,
        patches: Sequence[Image.Image],
        places: np.ndarray,
        rng: np.random.Generator | None,
    ) -> Batch:
        side, longest = self.settings.patch_size, self.settings.preprocessing.largest
        patches = [patch.resize((side, side), Image.Resampling.BILINEAR) for patch in patches]
        if rng and self.settings.distort:
            patches = [distort(patch, rng) for patch in patches]
        count = self.model.patches
        example = {
            "image": pixels,
            "patches": np.resize(
                np.stack([np.asarray(p) for p in patches]), (count, side, side, 3)
            ),
            "boxes": places.astype(np.float32),
            "labels": np.full(count, _PATCH, np.int32),
            "present": np.ones(count, bool),
        }
        return self.pad(example, (longest, longest))

    def training_example(self, raw: Any, rng: np.random.Generator) -> Batch:
        framing, places = self.settings.preprocessing, self._cut(raw, rng)
        view = self.settings.augmentation.draw(raw.size[::-1], framing, rng)
        pixels, patches = (
            view.image(raw, framing.interpolation),
            list(map(raw.crop, places.tolist())),
        )
        return self._example(pixels, patches, places / np.tile(raw.size, 2), rng)

    def example(self, raw: Any) -> Batch:
        image, patches = raw if isinstance(raw, Search) else (raw, ())
        places = self._cut(image)
        patches = patches or list(map(image.crop, places.tolist()))
        pixels = self.settings.preprocessing.frame(image)
        return self._example(pixels, patches, places / np.tile(image.size, 2), None)

    def networks(self) -> dict[str, Network]:
        side, plain = self.settings.patch_size, super().networks()["model"]
        patches = jax.ShapeDtypeStruct((1, self.model.patches, side, side, 3), jnp.float32)
        return {"model": plain._replace(inputs=(*plain.inputs, patches))}

    def _apply(self, scope: Scope, batch: Batch, train: bool) -> tuple[Guesses, Array]:
        images, valid = self.pixels(batch)
        patches = self.settings.preprocessing.normalize(batch["patches"])
        return scope.apply("model", images, patches, valid, train=train)

    def loss(self, scope: Scope, batch: Batch) -> dict[str, Term]:
        guesses, looks = self._apply(scope, batch, train=True)
        return self.terms(guesses, {**batch, "looks": looks})

    def totals(self, guesses: Guesses, matching: Matching, batch: Batch) -> Totals:
        """One matching spans all groups, and the features play no part in it."""
        assert guesses.features is not None
        errors = jnp.square(_unit(matching.pick(guesses.features)) - _unit(batch["looks"])[:, None])
        own = (matching.total(errors.sum(-1)), batch["present"].sum(), self.settings.reconstruction)
        return super().totals(guesses, matching, batch) | {"reconstruction": own}

    def infer(self, scope: Scope, batch: Batch) -> Batch:
        """For each patch, the box of the surest query in its group."""
        guesses, _ = self._apply(scope, batch, train=False)
        groups = (len(guesses.logits), self.model.patches, -1)
        scores = jax.nn.softmax(guesses.logits)[..., _PATCH].reshape(groups)
        best = scores.argmax(-1)[..., None, None]
        found = jnp.take_along_axis(guesses.boxes.reshape(*groups, 4), best, 2)[:, :, 0]
        return {"scores": scores.max(-1), "boxes": boxes.corners(found)}

    def measure(self, outputs: Batch, batch: Batch) -> Batch:
        overlap = boxes.iou(outputs["boxes"], batch["boxes"])
        return {"iou": overlap.mean(1), "accuracy": (overlap >= 0.5).mean(1)}

    def summarize(self, measures: Batch, source: Source) -> dict[str, float]:
        return Task.summarize(self, measures, source)

    def _references(self, item: dict[str, Any]) -> list[Picture]:
        given = item.get("reference", [])
        given = given if isinstance(given, list | tuple) else [given]
        references = [picture for one in given for picture in pictures_in(one)]
        if len(references) > self.model.patches:
            raise UserError(
                f"The model looks for {self.model.patches} references at most, and was given "
                f"{len(references)}."
            )
        return references

    def read(self, item: Any) -> Any:
        return Search(open_image(item["input"]), list(map(open_image, self._references(item))))

    def result(self, item: Any, outputs: Batch) -> Detections:
        """An object for each reference in turn; without any, for random patches of the image."""
        references = self._references(item) or range(self.model.patches)
        names = [
            Path(r).stem if isinstance(r, str | Path) else f"patch {i}"
            for i, r in enumerate(references)
        ]
        places = outputs["boxes"].clip(0, 1) * np.tile(upright_size(item["input"])[::-1], 2)
        rows = zip(
            names,
            range(len(names)),
            outputs["scores"].tolist(),
            map(tuple, places.round(2).tolist()),
        )
        return Detections(item["input"], tuple(Found(*row) for row in rows))

    def gallery(self, raws: Sequence[Any], outputs: Sequence[Batch]) -> Image.Image:
        results = [self.result({"input": raw}, row) for raw, row in zip(raws, outputs)]
        few = [replace(result, objects=result.objects[:2]) for result in results]
        return gallery(few, [self._cut(raw)[:2] for raw in raws])


def _unit(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.maximum(jnp.square(x).sum(-1, keepdims=True), 1e-24))
