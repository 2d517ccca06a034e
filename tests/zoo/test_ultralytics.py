"""Ultralytics' exports. The reference is ONNX Runtime on the file as it is, with the file's own decoding."""

import subprocess
import sys
from importlib.util import find_spec

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.zoo.yolo_graphs import export, save

from skysift import Detector, ops
from skysift.backends.tensorrt.stored import Engine
from skysift.errors import ModelError
from skysift.zoo import ultralytics
from skysift.zoo.ultralytics.export import Export, Unsupported

PEER = "peers/yolo26n-obb-vhr10-1024.onnx"
KINDS = {
    "v8 detect": {"task": "detect", "attention": False},
    "v8 obb, one class": {"classes": 1, "attention": False},
    "11 detect, as many classes as box channels": {"task": "detect", "classes": 64},
    "11 obb": {},
    "26 detect, as many classes as box channels": {"task": "detect", "bins": 1, "classes": 4},
    "26 obb": {"bins": 1, "squashed": False},
    "dynamic": {"dynamic": True},
}
FORMS = {
    "batch of two": {"batch": 2},
    "opset 11": {"opset": 11},
    "half": {"dtype": np.float16},
    "NMS-free": {"ending": "top-k"},
    "embedded NMS": {"ending": "nms"},
}


def noise(height, width):
    return np.random.default_rng(1).integers(0, 256, (height, width, 3), np.uint8)


def every_cell(model, image, classes):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    rows = session.run(None, {"images": image.transpose(2, 0, 1)[None] / np.float32(255)})[0][0].T
    scores, angles = rows[:, 4 : 4 + classes], rows[:, 4 + classes :].sum(1)  # no angle sums to 0
    return np.column_stack([rows[:, :4], angles]), scores.max(1), scores.argmax(1)


def assert_same(path, reference, image, least=0.0, error=1e-4):
    """All boxes that score `least` or more, with no suppression."""
    with Detector(path, "cpu", threads=1) as detector:
        found = detector.detect(image, least, tile=max(image.shape), nms=1.0)
    boxes, scores, class_ids = every_cell(reference, image, len(detector.class_names))
    wanted = scores >= least
    assert len(found) == wanted.sum() > 10
    overlaps = ops.iou(boxes[wanted], found.boxes)
    assert overlaps.max(1).min() > 1 - 10 * error
    np.testing.assert_allclose(found.scores[overlaps.argmax(1)], scores[wanted], atol=error)
    assert (found.class_ids[overlaps.argmax(1)] == class_ids[wanted]).mean() > 1 - 10 * error


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_each_kind_gives_its_own_boxes_at_its_size_and_at_another(tmp_path, kind):
    for size in (64, 96), (128, 32):
        assert_same(save(tmp_path, **kind), export(**kind, size=size), noise(*size))


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_gives_every_box_of_the_plain_export(tmp_path, form):
    assert_same(save(tmp_path, **form), export(), noise(64, 96), error=3e-3 if "dtype" in form else 1e-4)


def test_half_with_float_input_and_its_casts_last(tmp_path):
    model = export(dtype=np.float16)
    model.graph.node[0].input[0] = "half"
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    model.graph.node.append(onnx.helper.make_node("Cast", ["images"], ["half"], to=onnx.TensorProto.FLOAT16))
    assert_same(save(tmp_path, model), export(), noise(64, 96), error=3e-3)


def test_the_peer_gives_its_own_boxes(shared):
    scenes = sorted((shared / "data/vhr10/val/images").iterdir())[::25]
    quarters = [cv2.resize(cv2.imread(str(path))[..., ::-1], (512, 512)) for path in scenes]
    image = np.vstack([np.hstack(quarters[:2]), np.hstack(quarters[2:])])
    assert_same(shared / PEER, onnx.load(shared / PEER), image, least=0.25)


def test_an_overhanging_tile_is_padded_with_grey(tmp_path):
    padded = np.full((64, 96, 3), 114, np.uint8)
    padded[:50, :70] = noise(50, 70)
    with Detector(save(tmp_path), "cpu", threads=1) as detector:
        cut, whole = (detector.detect(image, 0.0, nms=1.0) for image in (padded[:50, :70], padded))
    assert len(cut) > 10 and ops.iou(cut.boxes, whole.boxes).max(1).min() > 0.9999


def test_the_manifest_comes_from_the_metadata(tmp_path):
    names = {1: "Straße, 'B'", 0: "=1+1", 2: 7}
    _, manifest = ultralytics.load(save(tmp_path, names=names, imgsz=[384, 640]))
    assert manifest.classes == ("=1+1", "Straße, 'B'", "7") and manifest.strides == (8, 16)
    assert (manifest.tile, manifest.overlap, manifest.padding, manifest.nms_metric) == (640, 128, 114, "iou")


@given(st.lists(st.text(), min_size=1))
def test_any_class_names_survive(names):
    metadata = {"task": "obb", "stride": "32", "imgsz": "[64, 64]", "names": str(dict(enumerate(names)))}
    assert Export.parse(metadata).classes == tuple(names)


def test_overlong_metadata_is_not_parsed():
    with pytest.raises(Unsupported, match="longer than"):
        Export.parse({"task": "obb", "names": "[" + "1," * 10**6 + "]"})


def changed(change, **choices):
    model = export(**choices)
    change(model.graph)
    return model


def one_channel(graph):
    graph.input[0].type.tensor_type.shape.dim[1].dim_value = 1


def fixed_reshape(graph):
    name = next(node.input[1] for node in graph.node if node.op_type == "Reshape")
    shape = next(tensor for tensor in graph.initializer if tensor.name == name)
    shape.CopyFrom(onnx.numpy_helper.from_array(np.array([4, 6, 2, 4]), name))


REFUSED = {
    "'segment'": lambda: export("segment"),
    "'pose'": lambda: export("pose"),
    "'classify'": lambda: export("classify"),
    "'RTDETRDecoder'": lambda: export(head="RTDETRDecoder"),
    "stride is 64": lambda: export(stride=64),
    "the 2 classes": lambda: export(names={0: "a", 1: "b"}),
    "not laid out": lambda: export(stride=32),
    "names metadata is not a plain value": lambda: export(names="dict(enumerate('abc'))"),
    "is damaged: KeyError": lambda: export(names={0: "a", 5: "b", 6: "c"}),
    "is damaged: IndexError": lambda: changed(lambda graph: graph.ClearField("input")),
    "images of 1 channel,": lambda: changed(one_channel),
    "dynamic=True": lambda: changed(fixed_reshape),
    "quantised": lambda: changed(lambda graph: graph.node.add(op_type="DequantizeLinear")),
    "weights in another file": lambda: changed(lambda graph: graph.initializer.add(data_location=1)),
    "neither a skysift model nor": lambda: onnx.helper.make_model(export().graph),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_run_gets_one_line_with_the_reason(command, tmp_path, reason):
    cv2.imwrite(str(tmp_path / "a.png"), noise(64, 64))
    (tmp_path / "yolo.onnx").write_bytes(REFUSED[reason]().SerializeToString())
    status, out, err = command("detect", tmp_path / "a.png", "--model", tmp_path / "yolo.onnx", "--backend", "cpu")
    assert (status, out, len(err)) == (1, "", 1) and reason in err[0] and "yolo.onnx" in err[0]


def test_a_truncated_export_is_named(tmp_path):
    path = save(tmp_path)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ModelError, match=r"yolo\.onnx is damaged"):
        Detector(path, "cpu")


def test_a_checkpoint_that_was_not_exported_gets_the_command_that_exports_it(tmp_path):
    (tmp_path / "best.pt").write_bytes(b"PK\3\4")
    with pytest.raises(ModelError, match=r"yolo export model=.*best\.pt format=onnx"):
        Detector(tmp_path / "best.pt")


def test_it_needs_no_torch_and_no_onnx_runtime(tmp_path):
    program = """
import sys
sys.modules.update(torch=None, onnxruntime=None, ultralytics=None)
import skysift.imagery.synthetic
assert len(skysift.Detector(sys.argv[1], "cpu").detect(skysift.imagery.synthetic.draw_scene()[96:160, 96:192], 0))
"""
    subprocess.run([sys.executable, "-c", program, save(tmp_path)], check=True)


@pytest.mark.skipif(not find_spec("tensorrt_rtx"), reason="tensorrt-rtx is not installed")
@pytest.mark.parametrize("source", ["embedded NMS", "peer"])
def test_an_engine_builds_for_the_2080_ti(command, tmp_path, request, source):
    path = (
        request.getfixturevalue("shared") / PEER if source == "peer" else save(tmp_path, ending="nms", attention=False)
    )
    status, _, err = command("build", path, "--gpu", "rtx2080ti", "-o", tmp_path)
    assert status == 0, err
    engine = Engine.load(tmp_path / f"{path.stem}.engine")
    assert engine.plan.startswith(b"vtrt") and (engine.manifest.precision, engine.manifest.padding) == ("fp16", 114)
