"""A job's hosts as processes on this machine, which talk over loopback."""

import logging
import os
import shlex
import signal
import subprocess
import sys
import time

import portpicker

from vitjax.errors import UserError
from vitjax.launch.job import Exit, Job

_GRACE_SECONDS = 5
"""How long the others have to end by themselves once one has failed."""

logger = logging.getLogger(__name__)


def launch(job: Job, processes: int, devices: int = 1, dry_run: bool = False) -> None:
    """Each process gets `devices` of the GPUs, or as many simulated CPU devices."""
    if min(processes, devices) < 1:
        raise UserError("There must be at least one process, with at least one device.")
    refused = []
    for run in job.runs:
        command, port = [sys.executable, "-m", "vitjax", *run], portpicker.pick_unused_port()
        settings = [_settings(host, processes, devices, port) for host in range(processes)]
        if dry_run:
            for own in settings:
                print(shlex.join(["env", *(f"{k}={v}" for k, v in own.items()), *command]), "&")
            print("wait")
            continue
        if len(job.runs) > 1:
            logger.info("%s", shlex.join(["vitjax", *run]))
        if not _supervise([subprocess.Popen(command, env=os.environ | own) for own in settings]):
            refused.append(shlex.join(["vitjax", *run]))
    if refused:
        raise UserError("\n  ".join([f"{len(refused)} of {len(job.runs)} runs failed:", *refused]))


def _settings(host: int, hosts: int, devices: int, port: int) -> dict[str, str]:
    return {
        "JAX_COORDINATOR_ADDRESS": f"127.0.0.1:{port}",
        "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}",
        "JAX_NUM_CPU_DEVICES": str(devices),
        "JAX_LOCAL_DEVICE_IDS": ",".join(map(str, range(host * devices, (host + 1) * devices))),
        "VITJAX_HOSTS": str(hosts),
        "VITJAX_HOST": str(host),
    }


def _supervise(processes: list[subprocess.Popen[bytes]]) -> bool:
    """False if vitjax refused the run, which need not end a sweep."""
    asked: list[int] = []

    def pass_on(number: int, _: object) -> None:
        asked.append(number)
        for process in processes:
            process.terminate()

    usual = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)}
    failed, deadline = None, float("inf")
    try:
        while None in (codes := [p.poll() for p in processes]) and time.monotonic() < deadline:
            if failed is None and (failed := _first_failure(codes)) is not None:
                deadline = time.monotonic() + _GRACE_SECONDS
            time.sleep(0.05)
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
        for process in processes:
            process.kill()
            process.wait()
    failed = _first_failure(codes) if failed is None else failed
    if failed is not None and not (asked and codes[failed] in (-signal.SIGTERM, -signal.SIGINT)):
        if (code := processes[failed].returncode) == Exit.REFUSED and not asked:
            return False
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"failed with {code}"
        raise UserError(f"Process {failed} {how}, and the job has stopped.")
    if any(codes):
        raise KeyboardInterrupt
    return True


def _first_failure(codes: list[int | None]) -> int | None:
    return next((n for n, code in enumerate(codes) if code and code != Exit.STOPPED), None)
