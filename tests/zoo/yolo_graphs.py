"""Tiny ONNX models with the inputs, outputs, metadata and head layout of Ultralytics' exports, and random weights."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

STRIDES, WIDTH = (8, 16), 8


class Builder:
    def __init__(self, dtype):
        self.dtype, self.nodes, self.constants, self.rng = dtype, [], [], np.random.default_rng(0)

    def __call__(self, operator, *operands, outputs=1, **attributes):
        names = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
        inputs = [each if isinstance(each, str) else self.constant(each) for each in operands]
        self.nodes.append(helper.make_node(operator, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def constant(self, values, dtype=None):
        values = np.asarray(values)
        values = values.astype(dtype or (np.int64 if values.dtype.kind == "i" else self.dtype))
        self.constants.append(numpy_helper.from_array(values, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def conv(self, x, channels, inputs=WIDTH, stride=1, bias=0.0):
        weights = self.rng.normal(0, 1 / stride / inputs**0.5, (channels, inputs, stride, stride))
        return self("Conv", x, weights, np.full(channels, bias), strides=[stride, stride])


def _features(op, batch, rows, columns, attention):
    fine = op("Tanh", op.conv("images", WIDTH, 3, 8))
    coarse = op("Tanh", op.conv(fine, WIDTH, stride=2))
    if attention:
        tokens = op("Reshape", op.conv(coarse, WIDTH), [batch, 2, WIDTH // 2, rows * columns])
        weights = op("Softmax", op("MatMul", op("Transpose", tokens, perm=[0, 1, 3, 2]), tokens), axis=3)
        coarse = op("Add", coarse, op("Reshape", op("MatMul", tokens, weights), [batch, WIDTH, rows, columns]))
    factors = op("Constant", value=numpy_helper.from_array(np.float32([1, 1, 2, 2])))
    return op("Add", fine, op("Resize", coarse, op.constant([], np.float32), op("Identity", factors))), coarse


def _decoded(op, features, size, task, classes, bins, squashed):
    """(B, 4 + classes, cells), and a row of angles after those for "obb"."""

    def branch(channels, bias=0.0):
        return op(
            "Concat", *(op("Reshape", op.conv(x, channels, bias=bias), [0, channels, -1]) for x in features), axis=2
        )

    def rows(x, start, end):
        return op("Gather", x, list(range(start, end)), axis=1)

    distances, scores = branch(4 * bins, 4.0), op("Sigmoid", branch(classes, -1.0))
    if bins > 1:
        spread = op("Softmax", op("Transpose", op("Reshape", distances, [0, 4, bins, -1]), perm=[0, 1, 3, 2]), axis=3)
        mean = op("Conv", op("Transpose", spread, perm=[0, 3, 1, 2]), np.arange(bins * 1.0).reshape(1, bins, 1, 1))
        distances = op("Reshape", mean, [0, 4, -1])
    before, after = rows(distances, 0, 2), rows(distances, 2, 4)
    offset, angles = op("Div", op("Sub", after, before), 2.0), []
    if task == "obb":
        angle = branch(1)
        angles = [op("Mul", op("Sub", op("Sigmoid", angle), 0.25), np.pi) if squashed else angle]
        quarter_turned = op("Mul", op("Gather", offset, [1, 0], axis=1), [[-1.0], [1.0]])
        offset = op("Add", op("Mul", offset, op("Cos", *angles)), op("Mul", quarter_turned, op("Sin", *angles)))
    cells = np.array([(x + 0.5, y + 0.5, s) for s in STRIDES for y, x in np.ndindex(size[0] // s, size[1] // s)]).T
    boxes = op("Mul", op("Concat", op("Add", offset, cells[:2]), op("Add", before, after), axis=1), cells[2])
    return op("Concat", boxes, scores, *angles, axis=1)


def _ending(op, decoded, ending, classes):
    if ending == "top-k":
        best = op("ReduceMax", op("Gather", decoded, list(range(4, 4 + classes)), axis=1), axes=[1], keepdims=0)
        return op("Gather", decoded, op("Reshape", op("TopK", best, [5], outputs=2)[1], [-1]), axis=2)
    if ending == "nms":
        boxes = op("Transpose", op("Gather", decoded, [0, 1, 2, 3], axis=1), perm=[0, 2, 1])
        scores = op("Gather", decoded, list(range(4, 4 + classes)), axis=1)
        kept = op("NonMaxSuppression", boxes, scores, [5], center_point_box=1)
        return op("Gather", decoded, op("Gather", kept, 2, axis=1), axis=2)
    return decoded


def export(
    task="obb",
    classes=3,
    size=(64, 96),
    *,
    bins=16,
    squashed=True,
    attention=True,
    batch=1,
    dynamic=False,
    dtype=np.float32,
    ending=None,
    opset=17,
    **metadata,
):
    """Any two that differ only in `size`, `batch`, `dtype`, `ending` or `opset` have the same weights."""
    op = Builder(dtype)
    features = _features(op, batch, size[0] // 16, size[1] // 16, attention and not dynamic)
    output = _ending(op, _decoded(op, features, size, task, classes, bins, squashed), ending, classes)
    kind = TensorProto.FLOAT16 if dtype == np.float16 else TensorProto.FLOAT
    shape = ["batch", 3, "height", "width"] if dynamic else [batch, 3, *size]
    ends = (
        [helper.make_tensor_value_info("images", kind, shape)],
        [helper.make_tensor_value_info(output, kind, [None] * 3)],
    )
    graph = helper.make_graph(op.nodes, "main_graph", *ends, op.constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    names = {index: f"class {index}" for index in range(classes)}
    metadata = {"task": task, "stride": 16, "imgsz": list(size), "names": names} | metadata
    helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    return model


def save(folder, model=None, **choices):
    onnx.save(model or export(**choices), folder / "yolo.onnx")
    return folder / "yolo.onnx"
