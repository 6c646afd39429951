"""Workdirs that earlier releases wrote still open whole."""

import json
import shutil
from pathlib import Path

import pytest

import vitjax

ARCHIVES = sorted(Path(__file__).parent.glob("workdirs/*.tar.gz"))


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_stored_workdir_gives_its_logged_score_and_resumes(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    logged = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    score = vitjax.load(tmp_path).evaluate("sklearn:digits")["top1"]
    assert score == pytest.approx(logged["eval/top1"], abs=1 / 360)

    changes = {"model.width": 8, "ema": 0.9, "optimizer.algorithm": "adamw", "optimizer.lr": 0.02}
    net = vitjax.train("resnet:smoke", tmp_path, overrides=changes | {"steps": logged["step"] + 1})
    assert net.evaluate("sklearn:digits")["top1"] == pytest.approx(score, abs=0.02)
    assert score > 0.9
