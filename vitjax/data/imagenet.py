"""ImageNet's classes: WordNet ids and names, in the orders that released heads use.

The table is from ImageNet (Deng, Russakovsky, Fei-Fei et al.) and Princeton's WordNet 3.0, as
listed by timm.
"""

import functools
import gzip
from importlib import resources

_HEAD_SIZES = (1000, 21841, 21843)
"""The table has a column for each: ILSVRC, the autumn 2011 release, and Google's 21k set."""


@functools.cache
def imagenet_classes(count: int) -> dict[str, str]:
    """Names by id, in head order; empty if no ImageNet head has `count` classes."""
    if count not in _HEAD_SIZES:
        return {}
    text = gzip.decompress((resources.files("vitjax.data") / "imagenet.tsv.gz").read_bytes())
    rows = [line.split("\t") for line in text.decode().splitlines()[1:]]
    column = 2 + _HEAD_SIZES.index(count)
    ordered = sorted((int(row[column]), row[0], row[1]) for row in rows if row[column])
    return {wordnet_id: name for _, wordnet_id, name in ordered}
