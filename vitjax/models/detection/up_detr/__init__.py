"""UP-DETR's published numbers. Its variant is the pre-training model; fine-tuned, it is DETR."""

from vitjax.models.detection.detr import BACKBONES
from vitjax.models.system import Score, System, Variant

_SOURCE, _DRIVE = "dddzg/up-detr:README.md", "https://drive.google.com/file/d/{}/view"
_FINE_TUNED = Score(
    "COCO val2017",
    "ap",
    0.431,
    "fine-tuned as detr_r50 for 300 epochs",
    _SOURCE,
    _DRIVE.format("1_YNtzKKaQbgFfd6m2ZUCO6LWpKqd7o7X"),
)

SYSTEM = System(
    name="up_detr",
    network="vitjax.models.detection.up_detr.network:UpDetr",
    task="vitjax.models.detection.up_detr.task:PatchDetection",
    task_name="patch detection",
    importers="vitjax.models.detection.up_detr.importers:IMPORTERS",
    paper="arXiv 2011.09094",
    level="learns",
    extends="detr",
    variants={
        "r50": Variant(
            BACKBONES["r50"],
            scores=(_FINE_TUNED,),
            weights=_DRIVE.format("1JhL1uwNJCaxMrIUx7UzQ3CMCHqmZpCnn"),
        )
    },
)
