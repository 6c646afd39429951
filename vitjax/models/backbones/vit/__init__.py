"""ViT's variants and published numbers."""

from typing import Any

from vitjax.models.system import Score, System, Variant

_REPOSITORY = "google-research/vision_transformer"
_SIZES = {
    "tiny": {"width": 192, "depth": 12, "heads": 3},
    "small": {"width": 384, "depth": 12, "heads": 6},
    "base": {"width": 768, "depth": 12, "heads": 12},
    "large": {"width": 1024, "depth": 24, "heads": 16},
    "huge": {"width": 1280, "depth": 32, "heads": 16},
}


def _variant(
    size: str, patch: int, params: int, macs: str | None, *scores: Score, **options: Any
) -> Variant:
    source = f"{_REPOSITORY}:vit_jax/models_test.py; MACs from timm's benchmark tables"
    return Variant({**_SIZES[size], "patch": patch, **options}, str(params), macs, source, scores)


def _augreg(top1: float, model: str, recipe: str, finetuning_lr: float) -> Score:
    weights = (
        f"gs://vit_models/augreg/{model}-i21k-300ep-lr_0.001-aug_{recipe}"
        f"--imagenet2012-steps_20k-lr_{finetuning_lr}-res_384.npz"
    )
    setting = "AugReg, ImageNet-21k pre-training, 384 px"
    return Score("ImageNet-1k", "top1", top1, setting, f"{_REPOSITORY}:README.md", weights)


def _original(model: str, imagenet: float, *cifar: float) -> list[Score]:
    setting, source = "ImageNet-21k pre-training, 384 px, no dropout", f"{_REPOSITORY}:README.md"
    weights = f"gs://vit_models/imagenet21k+imagenet2012/{model}.npz"
    return [
        Score("ImageNet-1k", "top1", imagenet, setting, source, weights),
        *(Score(f"CIFAR-{n}", "top1", top1, setting, source) for n, top1 in zip((10, 100), cifar)),
    ]


_LIGHT, _STRONG = "wd_0.03-do_0.0-sd_0.0", "wd_0.1-do_0.0-sd_0.0"

# fmt: off
SYSTEM = System(
    name="vit",
    network="vitjax.models.backbones.vit.network:ViT",
    importers="vitjax.models.backbones.vit.importers:IMPORTERS",
    paper="arXiv 2010.11929",
    level="reproduces",
    default="base_16",
    variants={
        "tiny_16": _variant("tiny", 16, 5_717_416, "1.26G",
            _augreg(0.7822, "Ti_16", f"none-{_LIGHT}", 0.03)),
        "small_32": _variant("small", 32, 22_878_952, None,
            _augreg(0.7958, "S_32", f"none-{_STRONG}", 0.01)),
        "small_16": _variant("small", 16, 22_050_664, "4.61G",
            _augreg(0.8373, "S_16", f"light1-{_LIGHT}", 0.03)),
        "base_32": _variant("base", 32, 88_224_232, "4.41G",
            _augreg(0.8359, "B_32", f"light1-{_STRONG}", 0.01),
            *_original("ViT-B_32", 0.8166, 0.9888, 0.9231)),
        "base_16": _variant("base", 16, 86_567_656, "17.58G",
            _augreg(0.8549, "B_16", f"medium1-{_STRONG}", 0.03),
            *_original("ViT-B_16", 0.8453, 0.9902, 0.9206)),
        "base_8": _variant("base", 8, 86_576_872, None),
        "large_32": _variant("large", 32, 306_535_400, "15.39G",
            *_original("ViT-L_32", 0.8189, 0.9906, 0.9329)),
        "large_16": _variant("large", 16, 304_326_632, "61.6G",
            _augreg(0.8559, "L_16", f"strong1-{_STRONG}", 0.01),
            *_original("ViT-L_16", 0.8447, 0.9913, 0.9291)),
        "huge_14": _variant("huge", 14, 632_045_800, "167.4G"),
        "r_tiny_16": _variant("tiny", 8, 6_337_704, None,
            _augreg(0.7540, "R_Ti_16", f"none-{_LIGHT}", 0.03), stem=()),
        "r26_small_32": _variant("small", 1, 36_431_912, None,
            _augreg(0.8385, "R26_S_32", f"light1-{_STRONG}", 0.01), stem=(2, 2, 2, 2)),
        "r26_base_32": _variant("base", 1, 101_383_976, None, stem=(2, 2, 2, 2)),
        "r50_base_16": _variant("base", 1, 98_659_112, None,
            *_original("R50+ViT-B_16", 0.8372), stem=(3, 4, 9)),
        "r50_large_32": _variant("large", 1, 328_994_856, None,
            _augreg(0.8599, "R50_L_32", "medium1-wd_0.1-do_0.1-sd_0.1", 0.01), stem=(3, 4, 6, 3)),
    },
)
# fmt: on
