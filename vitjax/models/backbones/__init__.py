"""Image backbones, each of which is also a classifier."""
