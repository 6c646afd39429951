"""ResNet's variants and published numbers."""

from vitjax.models.system import Score, System, Variant

_SOURCE = "pytorch/vision:torchvision/models/resnet.py"


def _variant(
    depths: tuple[int, ...], bottleneck: bool, params: int, macs: str, top1: float, file: str
) -> Variant:
    weights = f"https://download.pytorch.org/models/{file}.pth"
    score = Score("ImageNet-1k", "top1", top1, "torchvision's first recipe", _SOURCE, weights)
    options = {"depths": depths, "bottleneck": bottleneck}
    return Variant(options, str(params), macs, _SOURCE, (score,))


SYSTEM = System(
    name="resnet",
    network="vitjax.models.backbones.resnet.network:ResNet",
    importers="vitjax.models.backbones.resnet.importers:IMPORTERS",
    paper="arXiv 1512.03385",
    level="reproduces",
    default="50",
    variants={
        "18": _variant((2, 2, 2, 2), False, 11_689_512, "1.814G", 0.69758, "resnet18-f37072fd"),
        "34": _variant((3, 4, 6, 3), False, 21_797_672, "3.664G", 0.73314, "resnet34-b627a593"),
        "50": _variant((3, 4, 6, 3), True, 25_557_032, "4.089G", 0.7613, "resnet50-0676ba61"),
        "101": _variant((3, 4, 23, 3), True, 44_549_160, "7.801G", 0.77374, "resnet101-63fe2227"),
        "152": _variant((3, 8, 36, 3), True, 60_192_808, "11.514G", 0.78312, "resnet152-394f9c45"),
    },
)
