"""Loading is strict, changes heads and positions only on purpose, and runs no code."""

import json
import pickle
import zipfile

import jax
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.numpy import save_file

import vitjax
from tests.reference import fixture
from tests.reference.checkpoints import filled, write_checkpoint
from vitjax import UserError, ops
from vitjax.weights import NameMap, module
from vitjax.weights.checkpoint import read_tensors

VIT, SWIN = fixture.load("models/vit_timm"), fixture.load("models/swin_timm")


@pytest.mark.parametrize("name", ["zipped", "legacy"])
def test_both_of_pytorchs_file_formats_read(name):
    tensors = read_tensors(fixture.FOLDER / f"numbers/{name}.pth")
    whole = np.arange(24).reshape(4, 6)
    expected = {"a": whole.T, "b": whole[1:, 2:], "c": whole, "d": np.array(3)}
    assert {n: t.tolist() for n, t in tensors.items()} == {
        n: t.tolist() for n, t in expected.items()
    }
    assert tensors["c"].dtype == ml_dtypes.bfloat16


@pytest.mark.parametrize("form", ["zipped.pth", "plain.pth", "objects.npz"])
def test_a_pickle_never_runs_code(form, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    path = tmp_path / form
    if form == "zipped.pth":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("archive/data.pkl", pickle.dumps({"model": {"weight": Touch()}}))
    elif form == "plain.pth":
        path.write_bytes(pickle.dumps(Touch()))
    else:
        np.savez(path, weight=np.array([Touch()]))
    with pytest.raises(UserError, match=form):
        vitjax.load(path, "swin")
    assert not (tmp_path / "ran").exists()


@given(st.sampled_from(["zipped", "legacy"]), st.floats(0, 0.99))
def test_a_cut_file_is_named(tmp_path_factory, name, share):
    content = (fixture.FOLDER / f"numbers/{name}.pth").read_bytes()
    path = tmp_path_factory.mktemp("cut") / "cut.pth"
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(UserError, match=r"cut\.pth"):
        read_tensors(path)


@given(st.integers(1, 500), st.integers(0, 500))
def test_name_rules_carry_and_offset_numbers(stage, block):
    names = NameMap([module("s{s}.{b}", "stage_{s-1}/{b}/one", "stage_{s-1}/{b}/two")])
    renamed = names.apply({f"s{stage}.{block}.weight": np.arange(12).reshape(4, 3)})
    assert renamed[f"stage_{stage - 1}/{block}/two/kernel"].tolist() == [[6, 9], [7, 10], [8, 11]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"norm.bias": None, "blocks.1.mlp.fc1.bias": None},
            "missing: layer_1/mlp/hidden/bias, norm/bias",
        ),
        ({"blocks.0.ls1.gamma": np.ones(32)}, r"unexpected tensors: blocks\.0\.ls1\.gamma"),
        ({"blocks.2.norm1.bias": np.ones(32)}, "unexpected: layer_2/attention_norm/bias"),
        ({"norm.bias": np.ones(31)}, r"norm/bias is \(31,\), not \(32,\)"),
    ],
)
def test_weights_that_do_not_fit_are_listed(changes, message, tmp_path):
    tensors = {name: value for name, value in (filled(VIT) | changes).items() if value is not None}
    with pytest.raises(UserError, match=message):
        vitjax.load(write_checkpoint(VIT, tmp_path, tensors))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"global_pool": "avg"}, "global_pool='avg'"),
        ({"model_args": {"act_layer": "relu"}}, "act_layer"),
        ({"architecture": "vit_base_patch16_clip_224"}, "not a variant that vitjax knows"),
    ],
)
def test_other_arithmetic_under_the_same_names_is_refused(changes, message, tmp_path):
    with pytest.raises(UserError, match=message):
        vitjax.load(write_checkpoint(VIT | {"config": VIT["config"] | changes}, tmp_path))


def test_a_bare_file_needs_its_model_named_and_may_be_bfloat16(tmp_path):
    path = tmp_path / "mine.safetensors"
    save_file({n: t.astype(ml_dtypes.bfloat16) for n, t in filled(VIT).items()}, path)
    with pytest.raises(UserError, match="--model"):
        vitjax.load(path)
    with pytest.raises(UserError, match="not a checkpoint of swin"):
        vitjax.load(path, "swin_tiny")
    net = vitjax.load(path, "vit_tiny_16", width=32, depth=2, heads=4, patch=8)
    assert (net.model.image_size, net.model.num_classes, net.model.activation) == (32, 7, "gelu")
    assert {leaf.dtype for leaf in jax.tree.leaves(net.variables)} == {np.dtype("float32")}
    with pytest.raises(UserError, match="No such file or folder"):
        vitjax.load(tmp_path / "absent")


def test_labels_and_preprocessing_come_with_the_weights(tmp_path):
    stored = {"input_size": [3, 32, 32], "crop_pct": 0.95, "interpolation": "bilinear"}
    stored |= {"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6]}
    config = VIT["config"] | {"pretrained_cfg": stored, "label_names": list("abcdefg")}
    task = vitjax.load(write_checkpoint(VIT | {"config": config}, tmp_path)).task
    assert task.labels == tuple("abcdefg")
    assert vars(task.settings.preprocessing) == {
        "size": None,
        "crop": 0.95,
        "interpolation": "bilinear",
        "mean": (0.1, 0.2, 0.3),
        "std": (0.4, 0.5, 0.6),
    }


def test_a_new_head_and_size_are_made_on_purpose_and_logged(tmp_path, caplog):
    old = vitjax.load(write_checkpoint(VIT, tmp_path)).variables["params"]
    with caplog.at_level("INFO", "vitjax"):
        net = vitjax.load(tmp_path, num_classes=3, image_size=56)
    new = net.variables["params"]
    np.testing.assert_array_equal(new["head"]["kernel"], np.zeros((32, 3)))
    expected = ops.resize(old["position"]["grid"], (7, 7), "bicubic", antialias=True)
    np.testing.assert_array_equal(new["position"]["grid"], expected)
    np.testing.assert_array_equal(new["class_position"], old["class_position"])
    assert "New head: 3 classes" in caplog.text
    assert "Resized position/grid from (4, 4) to (7, 7)" in caplog.text
    assert len(net.predict(fixture.photo(20, 30))[0].top) == 3


def test_unnamed_classes_are_numbered_as_pytorch_numbers_folders(tmp_path):
    tensors = filled(VIT) | {"head.weight": np.zeros((12, 32), "f"), "head.bias": np.eye(12)[2]}
    write_checkpoint(VIT, tmp_path, tensors)
    for name in [*range(12), "10/more"]:
        (tmp_path / f"val/{name}").mkdir(parents=True)
        Image.new("RGB", (4, 4)).save(tmp_path / f"val/{name}/a.png")
    assert vitjax.load(tmp_path).evaluate(tmp_path)["top1"] == 2 / 13
    named = vitjax.load(tmp_path, task={"classes": list(map(str, range(12)))})
    assert named.evaluate(tmp_path)["top1"] == 1 / 13
    with pytest.raises(UserError, match="do not name their 12 classes, and the data has 10"):
        vitjax.load(tmp_path).evaluate("sklearn:digits")


def test_a_new_head_drops_the_layer_that_pre_training_put_before_the_old(tmp_path):
    layer = {"pre_logits.fc.weight": np.eye(32), "pre_logits.fc.bias": np.zeros(32)}
    write_checkpoint(VIT, tmp_path, filled(VIT) | layer)
    assert "representation" in vitjax.load(tmp_path).variables["params"]
    params = vitjax.load(tmp_path, num_classes=2, representation=None).variables["params"]
    assert "representation" not in params


def test_swin_bias_tables_follow_the_window(tmp_path):
    old = vitjax.load(write_checkpoint(SWIN, tmp_path)).variables["params"]
    new = vitjax.load(tmp_path, window=6, image_size=48).variables["params"]
    tables = [params["stage_1_layer_0"]["attention"]["bias_table"] for params in (old, new)]
    np.testing.assert_array_equal(tables[1], ops.resize(tables[0], (11, 11), "bicubic"))
    np.testing.assert_array_equal(new["head"]["kernel"], old["head"]["kernel"])


def test_fine_tuning_inherits_the_arithmetic_the_statistics_and_shared_classes(tmp_path):
    stored = {"input_size": [3, 32, 32], "mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6]}
    config = VIT["config"] | {"pretrained_cfg": stored, "label_names": ["x", "3", *"abcde"]}
    old = vitjax.load(write_checkpoint(VIT | {"config": config}, tmp_path)).variables["params"]
    changes = {"steps": 1, "optimizer.lr": 0.0, "model.image_size": 16}
    vitjax.train(
        "vit:transfer", tmp_path / "run", data="sklearn:digits", init=tmp_path, overrides=changes
    )
    net = vitjax.load(tmp_path / "run")
    assert (net.model.activation, net.model.width) == ("gelu", 32)
    assert net.task.settings.preprocessing.mean == (0.1, 0.2, 0.3)
    expected = np.zeros((32, 10))
    expected[:, 3] = old["head"]["kernel"][:, 1]
    np.testing.assert_array_equal(net.variables["params"]["head"]["kernel"], expected)

    (tmp_path / "model.safetensors").unlink()
    vitjax.train(
        "vit:transfer", tmp_path / "run", data="sklearn:digits", init=tmp_path, overrides=changes
    )

    record = json.loads((tmp_path / "run/config.json").read_text())
    (tmp_path / "run/config.json").write_text(json.dumps(record | {"vitjax_format": 99}))
    with pytest.raises(UserError, match="has format 99"):
        vitjax.load(tmp_path / "run")
