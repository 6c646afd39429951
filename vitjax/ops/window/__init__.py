"""Attention inside shifted windows, with a bias shared by all windows (Swin, arXiv 2103.14030)."""

from vitjax.ops.window.layout import Windows
from vitjax.ops.window.op import window_attention

__all__ = ["Windows", "window_attention"]
