"""What `plan` and `doctor` print."""

import dataclasses
import json
import re
from argparse import Namespace
from collections import Counter

import vitjax
from vitjax.api.experiments import parse_values
from vitjax.cli.tables import print_table
from vitjax.errors import UserError, listing


def _bytes(count: float) -> str:
    import humanize

    return humanize.naturalsize(count, binary=True, format="%.2f")


def plan(options: Namespace) -> None:
    import humanize

    p = vitjax.plan(
        options.experiment,
        options.topology,
        slices=options.slices,
        examples=options.examples,
        data=options.data,
        init=options.init,
        overrides=parse_values(options.overrides),
    )
    if options.json:
        print(json.dumps(dataclasses.asdict(p)))
        return
    mesh, memory = ", ".join(f"{axis} {size}" for axis, size in p.mesh.items()), p.memory
    verdict = "yes" if p.fits else "no, and no mesh or accumulation that keeps the recipe would"
    if p.suggestion:
        verdict = "no; try " + " ".join(f"--config.{k}={v}" for k, v in p.suggestion.items())
    alike: Counter[str] = Counter()
    for name, size in p.replicated.items():
        alike[re.sub(r"\d+", "*", name)] += size
    kinds = listing((name for name, _ in alike.most_common()), 3)
    if p.mesh["fsdp"] == p.mesh["tensor"] == 1:
        kinds = "all of them"
    least = humanize.precisedelta(
        p.least_seconds, "minutes" if p.least_seconds > 120 else "seconds", format="%.0f"
    )
    rows = [
        ("model", f"{p.model} on {p.topology} ({mesh}; accumulate {p.accumulate})"),
        ("length", f"{p.steps:,} steps of {p.batch_size:,}, over {p.examples:,} examples"),
        ("lowering", "the sharded step lowers for these devices"),
        ("on each device", ""),
        ("  parameters", _bytes(memory.parameters)),
        ("  optimiser", _bytes(memory.optimizer)),
        *[("  moving average", _bytes(memory.average))] * bool(memory.average),
        ("  gradients", f"{_bytes(memory.gradients)} (estimate)"),
        ("  weight copies", f"{_bytes(memory.weight_copies)} (estimate)"),
        ("  activations", f"{_bytes(memory.activations)} (estimate)"),
        ("  total", f"{_bytes(memory.total)} (estimate), of {_bytes(p.usable_memory)} usable"),
        ("fits (estimate)", verdict),
        ("replicated", f"{_bytes(alike.total())} of parameters: {kinds or 'none'}"),
        ("FLOPs a step", f"{p.flops:.3g}" + f" to {p.most_flops:.3g}" * (p.most_flops > p.flops)),
        ("training time", f"at least {least} (a bound, at the peak rate)"),
    ]
    print_table(["", ""], rows)


def doctor(options: Namespace) -> None:
    from vitjax.api.doctor import installation, kernel_checks

    facts = installation()
    if options.json:
        print(json.dumps(facts), flush=True)
    else:
        devices = ", ".join(f"{count} x {kind}" for kind, count in facts["devices"].items())
        devices += f", {_bytes(facts['device_memory'])} each" if facts["device_memory"] else ""
        print_table(
            ["", ""], [*facts["versions"].items(), ("devices", devices), ("hosts", facts["hosts"])]
        )
    checks = list(kernel_checks())
    if options.json:
        print(*(json.dumps(dataclasses.asdict(check)) for check in checks), sep="\n")
    else:
        print()
        print_table(
            ["op", "implementation", "type", "verdict", "error", "both passes", ""],
            (
                (
                    *(c.op, c.implementation, c.dtype, c.verdict),
                    "" if c.error is None else f"{c.error:.1e}",
                    "" if c.milliseconds is None else f"{c.milliseconds:.2f} ms",
                    c.reason or "",
                )
                for c in checks
            ),
        )
    if bad := [f"{c.op} in {c.implementation}" for c in checks if c.verdict in ("wrong", "failed")]:
        raise UserError(f"On these devices, do not use {listing(bad)}.")
