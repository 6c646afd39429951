"""Swin's variants and published numbers."""

from vitjax.models.system import Score, System, Variant

_SOURCE = "microsoft/Swin-Transformer:README.md"
_RELEASES = "https://github.com/SwinTransformer/storage/releases/download"
_SIZES = {
    "tiny": {"width": 96, "depths": (2, 2, 6, 2), "heads": (3, 6, 12, 24), "drop_path": 0.2},
    "small": {"width": 96, "depths": (2, 2, 18, 2), "heads": (3, 6, 12, 24), "drop_path": 0.3},
    "base": {"width": 128, "depths": (2, 2, 18, 2), "heads": (4, 8, 16, 32), "drop_path": 0.5},
    "large": {"width": 192, "depths": (2, 2, 18, 2), "heads": (6, 12, 24, 48), "drop_path": 0.2},
}


def _variant(
    size: str, pixels: int, params: str, macs: str, top1: float | None, top1_22k: float
) -> Variant:
    window = pixels // 32
    stem = f"swin_{size}_patch4_window{window}_{pixels}"
    late = size in ("tiny", "small")
    from_22k = f"v1.0.8/{stem}_22kto1k_finetune.pth" if late else f"v1.0.0/{stem}_22kto1k.pth"
    scores = tuple(
        Score("ImageNet-1k", "top1", value, f"{data}, {pixels} px", _SOURCE, f"{_RELEASES}/{file}")
        for value, data, file in [
            (top1, "ImageNet-1k only", f"v1.0.0/{stem}.pth"),
            (top1_22k, "ImageNet-22k pre-training", from_22k),
        ]
        if value
    )
    options = {**_SIZES[size], "window": window, "image_size": pixels}
    return Variant(options, params, macs, _SOURCE, scores)


SYSTEM = System(
    name="swin",
    network="vitjax.models.backbones.swin.network:Swin",
    importers="vitjax.models.backbones.swin.importers:IMPORTERS",
    paper="arXiv 2103.14030",
    level="reproduces",
    variants={
        "tiny": _variant("tiny", 224, "28M", "4.5G", 0.812, 0.809),
        "small": _variant("small", 224, "50M", "8.7G", 0.832, 0.832),
        "base": _variant("base", 224, "88M", "15.4G", 0.835, 0.852),
        "base_384": _variant("base", 384, "88M", "47.1G", 0.845, 0.864),
        "large": _variant("large", 224, "197M", "34.5G", None, 0.863),
        "large_384": _variant("large", 384, "197M", "103.9G", None, 0.873),
    },
)
