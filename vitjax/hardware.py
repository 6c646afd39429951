"""The accelerators that vitjax can plan for and launch on, with their makers' figures."""

import math
import re
from dataclasses import dataclass

from vitjax.errors import UserError


@dataclass(frozen=True)
class Chip:
    """One JAX device.

    Attributes:
      kinds: what JAX calls it.
      memory: in bytes.
      flops: a second, at its peak, in dense bfloat16.
      cores: what the number in a slice's name counts, for each chip.
      gke: the accelerator label of its Kubernetes nodes.
      runtime: the Cloud TPU software version for JAX.
      grids: how each size of slice is wired.
    """

    name: str
    kinds: tuple[str, ...]
    memory: int
    flops: float
    gke: str
    runtime: str | None = None
    cores: int = 1
    grids: tuple[str, ...] = ()

    @property
    def platform(self) -> str:
        return "tpu" if self.runtime else "cuda"

    @property
    def usable_memory(self) -> int:
        """JAX takes three quarters of a GPU's memory, unless told otherwise."""
        return self.memory if self.runtime else self.memory * 3 // 4


_GIB = 2**30
_FLAT = ("1x1", "2x2", "2x4", "4x4", "4x8", "8x8", "8x16", "16x16")
_CUBIC = (
    *("2x2x1", "2x2x2", "2x2x4", "2x4x4", "4x4x4", "4x4x8", "4x8x8", "8x8x8", "8x8x16"),
    *("8x16x16", "16x16x16"),
)
CHIPS = (
    Chip("v4", ("TPU v4",), 32 * _GIB, 275e12, "tpu-v4-podslice", "tpu-ubuntu2204-base", 2, _CUBIC),
    Chip(
        "v5e",
        ("TPU v5 lite", "TPU v5e"),
        *(16 * _GIB, 197e12, "tpu-v5-lite-podslice", "v2-alpha-tpuv5-lite", 1, _FLAT),
    ),
    Chip(
        "v5p",
        ("TPU v5", "TPU v5p"),
        *(95 * _GIB, 459e12, "tpu-v5p-slice", "v2-alpha-tpuv5", 2, _CUBIC),
    ),
    Chip(
        "v6e",
        ("TPU v6 lite", "TPU v6e"),
        *(32 * _GIB, 918e12, "tpu-v6e-slice", "v2-alpha-tpuv6e", 1, _FLAT),
    ),
    Chip("h100", ("NVIDIA H100 80GB HBM3",), 80 * 10**9, 989e12, "nvidia-h100-80gb"),
    Chip("h200", ("NVIDIA H200",), 141 * 10**9, 989e12, "nvidia-h200-141gb"),
)


def peak_flops(device_kind: str) -> float | None:
    return next((chip.flops for chip in CHIPS if device_kind in chip.kinds), None)


@dataclass(frozen=True)
class Topology:
    """`slices` groups of `chips` each. A TPU slice has fast links throughout."""

    chip: Chip
    chips: int
    slices: int = 1

    @classmethod
    def parse(cls, text: str, slices: int = 1) -> "Topology":
        """Named as Google names them: "v5e-256" counts chips, and "v4-512" their two cores."""
        found = re.fullmatch(r"(\w+)-([1-9]\d{0,5})", text.lower().replace("v5litepod", "v5e"))
        chip = next((chip for chip in CHIPS if found and chip.name == found[1]), None)
        if not found or not chip:
            names = ", ".join(f"{chip.name}-N" for chip in CHIPS)
            raise UserError(f"Unknown topology {text!r}. Choose from: {names}.")
        count, sizes = int(found[2]), [_volume(grid) * chip.cores for grid in chip.grids]
        if sizes and count not in sizes:
            raise UserError(f"A {chip.name} slice has a size of {', '.join(map(str, sizes))}.")
        if not sizes and count > 8 and count % 8:
            raise UserError(f"More than 8 GPUs come in hosts of 8, and {count} do not.")
        if slices < 1 or (slices > 1 and not chip.runtime):
            raise UserError(f"There cannot be {slices} slices of {text}.")
        return cls(chip, count // chip.cores, slices)

    def __str__(self) -> str:
        name = f"{self.chip.name}-{self.chips * self.chip.cores}"
        return name if self.slices == 1 else f"{self.slices} x {name}"

    @property
    def devices(self) -> int:
        return self.chips * self.slices

    @property
    def chips_per_host(self) -> int:
        return min(self.chips, 4 if self.chip.runtime else 8)

    @property
    def hosts_per_slice(self) -> int:
        return self.chips // self.chips_per_host

    @property
    def grid(self) -> str:
        return next(grid for grid in self.chip.grids if _volume(grid) == self.chips)


def _volume(grid: str) -> int:
    return math.prod(map(int, grid.split("x")))
