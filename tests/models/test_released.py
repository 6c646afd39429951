"""Released classifiers, from the hub, on real photos, beside what their own libraries say."""

import json

import numpy as np
import pytest

import vitjax
from tests.reference import fixture

PEERS = fixture.load("numbers/classifiers")
# Correct answers out of the 400 sample photos, with timm and transformers: top-1 and top-5.
EXPECTED = {
    "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k": (325, 386),
    "timm/swin_tiny_patch4_window7_224.ms_in1k": (373, 394),
    "timm/resnet50.a1_in1k": (370, 392),
    "google/vit-base-patch16-224": (357, 389),
    "microsoft/swin-tiny-patch4-window7-224": (362, 392),
}
pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", [name for name in PEERS if name != "source"])
@pytest.mark.parametrize("stride", [25, pytest.param(1, marks=pytest.mark.acceptance)])
def test_scores_are_within_a_thousandth_of_the_peers(name, stride, samples, command):
    files = sorted(samples.glob("imagenet/val/*/*"))[::stride]
    lines = [json.loads(line) for line in command("predict", name, *files, "--json").splitlines()]
    assert [line["input"] for line in lines] == list(map(str, files))
    scores = np.array([[guess["score"] for guess in line["top"]] for line in lines])
    print(name, "largest difference", np.abs(scores - PEERS[name]["scores"][::stride]).max())
    np.testing.assert_allclose(scores, PEERS[name]["scores"][::stride], atol=1e-3)
    assert [line["top"][0]["index"] for line in lines] == [
        i[0] for i in PEERS[name]["indices"][::stride]
    ]
    assert lines[0]["top"][0]["label"] == "tench, Tinca tinca"


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[] if "vit_tiny" in n else [pytest.mark.acceptance]) for n in EXPECTED],
)
def test_evaluation_is_within_one_image_of_the_peers(name, samples, command):
    metrics = json.loads(command("eval", name, "--data", samples / "imagenet", "--json"))
    print(name, metrics)
    assert metrics["examples"] == 400
    for key, correct in zip(("top1", "top5"), EXPECTED[name]):
        assert abs(round(400 * metrics[key]) - correct) <= 1


@pytest.mark.acceptance
def test_fine_tuning_vit_tiny_on_the_cifar_sample_reaches_85_percent(samples, command, tmp_path):
    weights, data = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", samples / "cifar10"
    command("train", "vit:transfer", "--data", data, "--init", weights, "--workdir", tmp_path)
    assert vitjax.load(tmp_path).evaluate(data)["top1"] >= 0.85
