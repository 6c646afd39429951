"""Inference and a whole training step on the CPU in float32, beside timm in the same process.

    python -m scripts.benchmark_models [--models swin_tiny ...] [--batches 1 16 ...]

Needs torch and timm. "floor" is the time that the model's multiply-adds alone would take at the
best rate that either library reaches on a large matrix product here.
"""

import argparse
from collections.abc import Callable

import jax
import numpy as np
import timm
import torch

import vitjax
from scripts.timing import alternate
from vitjax.tasks.classification.task import Classification, ClassificationSettings
from vitjax.training.settings import Experiment, Optimizer
from vitjax.training.step import Stepper

PEERS = {
    "vit_small_16": "vit_small_patch16_224",
    "swin_tiny": "swin_tiny_patch4_window7_224",
    "resnet_50": "resnet50",
}
type Sides = dict[str, Callable[[], object]]


def product_rate() -> float:
    """Multiply-adds per second."""
    matrix = np.random.default_rng(0).standard_normal((2048, 2048), np.float32)
    ours, theirs, product = (
        jax.device_put(matrix),
        torch.from_numpy(matrix),
        jax.jit(lambda x: x @ x),
    )
    sides = {"jax": lambda: product(ours).block_until_ready(), "torch": lambda: theirs @ theirs}
    return 2048**3 / min(alternate(sides, 9).values())


def workloads(name: str, batch: int) -> dict[str, Sides]:
    regular = {"drop_path": 0.0} if name.startswith("swin") else {}
    model, peer = (
        vitjax.create_model(name, **regular),
        timm.create_model(PEERS[name], drop_path_rate=0),
    )
    experiment = Experiment(optimizer=Optimizer(weight_decay=0.05), steps=1000, batch_size=batch)
    stepper = Stepper(Classification(model, ClassificationSettings()), experiment)
    state = jax.jit(lambda: stepper.start(stepper.fresh_variables()))()
    apply, step = jax.jit(model.apply), jax.jit(stepper, donate_argnums=0)
    optimizer = torch.optim.AdamW(peer.parameters(), weight_decay=0.05, fused=True)

    rng = np.random.default_rng(0)
    pixels, labels = rng.integers(256, size=(batch, 224, 224, 3), dtype=np.uint8), np.arange(batch)
    images = pixels.astype(np.float32) / 128 - 1
    x, peer_x = jax.device_put(images), torch.from_numpy(images).permute(0, 3, 1, 2).contiguous()
    examples = jax.device_put(
        {"image": pixels, "label": labels, "erased": np.zeros((batch, 4), int)}
    )

    def train() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(step(state, examples, 0, {"model": 0}))

    def peer_train() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(peer.train()(peer_x), torch.from_numpy(labels)).backward()
        optimizer.step()

    return {
        "inference": {
            "vitjax": lambda: apply(state.variables["model"], x).block_until_ready(),
            "timm": torch.inference_mode()(lambda: peer.eval()(peer_x)),
        },
        "training": {"vitjax": train, "timm": peer_train},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=PEERS, default=list(PEERS)[:2])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8, 32])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    rate = product_rate()
    print(f"jax {jax.__version__}, torch {torch.__version__}, timm {timm.__version__}", end=", ")
    print(f"{torch.get_num_threads()} threads, {2 * rate / 1e9:.0f} GFLOP/s\n")
    print("| model | batch | work | vitjax ms | timm ms | ratio | floor ms |\n" + "|---" * 7 + "|")
    for name in options.models:
        macs = vitjax.model_info(name)["macs"]
        for batch in options.batches:
            for work, sides in workloads(name, batch).items():
                ours, theirs = alternate(sides, options.rounds).values()
                floor = macs * batch * (3 if work == "training" else 1) / rate
                times = f"{1e3 * ours:.0f} | {1e3 * theirs:.0f} | {theirs / ours:.2f}x"
                print(f"| {name} | {batch} | {work} | {times} | {1e3 * floor:.0f} |", flush=True)


if __name__ == "__main__":
    main()
