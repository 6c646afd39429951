"""A stand-in for `gcloud compute tpus queued-resources`, whose two workers are folders.

It records its arguments, and runs what it is sent in a real shell. A new resource waits in the
queue for one listing.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

CLOUD = Path(os.environ["CLOUD"])
with (CLOUD / "calls").open("a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
assert sys.argv[1:4] == ["compute", "tpus", "queued-resources"]
verb, *rest = sys.argv[4:]
words = [word for word in rest if not word.startswith("--")]
flags = dict(word[2:].partition("=")[::2] for word in rest if word.startswith("--"))
if (hiccup := CLOUD / f"fail-{verb}").exists():
    hiccup.unlink()
    sys.exit("ERROR: the service is unavailable")


def homes(name):
    if (CLOUD / name / "state").read_text() != "ACTIVE":
        print("WARNING: Could not prepare all 1 nodes", file=sys.stderr)
        sys.exit(0)
    return [CLOUD / name / worker for worker in "01"]


if verb == "list":
    found = []
    for state in CLOUD.glob("*/state"):
        node = {"acceleratorType": state.with_name("type").read_text()}
        found.append(
            {
                "name": f"projects/p/locations/z/queuedResources/{state.parent.name}",
                "state": dict(zip(["state", "stateInitiator"], state.read_text().split())),
                "tpu": {"nodeSpec": [{"node": node}] * int(state.with_name("count").read_text())},
            }
        )
        if state.read_text() == "WAITING_FOR_RESOURCES":
            state.write_text(os.environ.get("GRANTED", "ACTIVE"))
    print(json.dumps(found))
elif verb == "create":
    for worker in "01":
        (CLOUD / words[0] / worker).mkdir(parents=True)
    (CLOUD / words[0] / "type").write_text(flags["accelerator-type"])
    (CLOUD / words[0] / "count").write_text(flags.get("node-count", "1"))
    (CLOUD / words[0] / "state").write_text("WAITING_FOR_RESOURCES")
elif verb == "delete":
    shutil.rmtree(CLOUD / words[0])
elif verb == "scp":
    name, target = words[1].split(":")
    for home in homes(name):
        shutil.copy(words[0], home / target)
elif verb == "ssh":
    shells = [
        subprocess.Popen(
            ["bash", "-c", flags["command"]],
            cwd=home,
            env=os.environ | {"HOME": str(home), "VITJAX_HOST": home.name},
        )
        for home in homes(words[0])
    ]
    sys.exit(max(shell.wait() for shell in shells))
