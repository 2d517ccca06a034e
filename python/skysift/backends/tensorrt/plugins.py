"""IPluginV3 plugins that run skysift's kernels for the custom nodes of CBAM and ASFF.

A node's type holds its sizes (`CbamGate_2`), so each type gets a creator, and a plugin has no fields to store.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from skysift import ops
from skysift.backends.tensorrt.library import RTX, Library, never_free
from skysift.errors import BackendError, ModelError
from skysift.ops.arrays import DeviceArray

VERSION, NAMESPACE = "1", ""  # what TensorRT's ONNX parser looks for when a node names neither
STEPS = ("AsffFuse", "CbamChannelPool", "CbamSpatialPool", "CbamGate")
HALF_VECTOR = 8
"""Channels to a vector in TensorRT's channels-last format for float16."""

_creators: dict[str, Any] = {}  # the registry does not own them


def register(library: Library, node_types: Iterable[str]) -> None:
    if library.name == RTX:  # it aborts the process on a node that matches a registered plugin
        raise BackendError("tensorrt_rtx takes no plugins")
    for node_type in set(node_types) - set(_creators):
        creator = creator_class(library.trt)(node_type)
        if not library.trt.get_plugin_registry().register_creator(creator, NAMESPACE):
            raise library.failure(f"register the plugin {node_type}")
        _creators[node_type] = creator


class _Step:
    """All of a plugin but its base classes, which exist only once TensorRT is imported."""

    trt: Any

    def __init__(self, node_type: str) -> None:
        self._step, *sizes = node_type.split("_")
        if self._step not in STEPS:
            raise ModelError(f"the model has a node {node_type} that this version of skysift does not know")
        self._sizes = [int(size) for size in sizes]
        self.plugin_name, self.plugin_version, self.plugin_namespace = node_type, VERSION, NAMESPACE
        self.num_outputs = 2 if self._step == "CbamChannelPool" else 1
        self._no_fields = self.trt.PluginFieldCollection_(self.trt.PluginFieldCollection([]))  # the C++ type itself

    def get_output_data_types(self, input_types: Sequence[Any]) -> list[Any]:
        return [input_types[0]] * self.num_outputs

    def get_output_shapes(self, inputs: Sequence[Any], shape_inputs: Sequence[Any], builder: Any) -> list[Any]:
        like = inputs[self._sizes.index(1) if self._step == "AsffFuse" else 0]
        shape = self.trt.DimsExprs(4)
        for axis in range(4):
            shape[axis] = like[axis]
        if self._step == "CbamSpatialPool":
            shape[1] = builder.constant(2)
        elif self._step == "CbamChannelPool":
            (cell, window), divide = self._sizes, self.trt.DimensionOperation.FLOOR_DIV
            for axis in (2, 3):
                blocks = builder.operation(divide, like[axis], builder.constant(cell))
                shape[axis] = blocks if window else builder.constant(1)
        return [shape] * self.num_outputs

    def supports_format_combination(self, position: int, tensors: Sequence[Any], input_count: int) -> bool:
        """Channels-last where no channel would be padding; planar for the thin maps."""
        types, formats, tensor = self.trt.DataType, self.trt.TensorFormat, tensors[position].desc
        channels_last = {types.HALF: formats.HWC8, types.FLOAT: formats.HWC}
        if tensor.type != tensors[0].desc.type or tensor.type not in channels_last:
            return False
        return bool(tensor.format == (formats.LINEAR if tensor.dims[1] % HALF_VECTOR else channels_last[tensor.type]))

    def enqueue(
        self,
        input_descriptions: Sequence[Any],
        output_descriptions: Sequence[Any],
        input_pointers: Sequence[int],
        output_pointers: Sequence[int],
        workspace: int,
        stream: int,
    ) -> None:
        inputs = list(map(self._array, input_descriptions, input_pointers))
        outputs = list(map(self._array, output_descriptions, output_pointers))
        x, sizes = inputs[0], self._sizes
        match self._step:
            case "AsffFuse":
                ops.asff_fuse(inputs[: len(sizes)], inputs[len(sizes) :], sizes, out=outputs[0], stream=stream)
            case "CbamChannelPool":
                ops.cbam_channel_pool(x, sizes[0], sizes[1], out=outputs, stream=stream)
            case "CbamSpatialPool":
                ops.cbam_spatial_pool(x, inputs[1], sizes[0], out=outputs[0], stream=stream)
            case "CbamGate":
                ops.cbam_gate(x, inputs[1], inputs[2], sizes[0], out=outputs[0], stream=stream)

    def _array(self, tensor: Any, pointer: int) -> DeviceArray:
        layout = DeviceArray.contiguous if tensor.format == self.trt.TensorFormat.LINEAR else DeviceArray.channels_last
        return layout(pointer, tuple(tensor.dims), self.trt.nptype(tensor.type))

    def get_capability_interface(self, capability: Any) -> _Step:
        return self

    def clone(self) -> _Step:
        return type(self)(self.plugin_name)

    def attach_to_context(self, context: Any) -> _Step:
        return self.clone()

    def get_fields_to_serialize(self) -> Any:
        return self._no_fields

    # TensorRT's bindings insist on these three. The kernels keep no state and have one tactic.
    def configure_plugin(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None: ...
    def on_shape_change(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None: ...
    def set_tactic(self, tactic: int) -> None: ...


@functools.cache
def creator_class(trt: Any) -> type:
    interfaces = trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime

    class Plugin(_Step, *interfaces):  # type: ignore[misc]
        def __init__(self, node_type: str) -> None:
            for interface in interfaces:
                interface.__init__(self)
            self.trt = trt
            _Step.__init__(self, node_type)
            never_free(self)  # TensorRT deletes its plugins, and Python would then delete them again

    class Creator(trt.IPluginCreatorV3One):
        def __init__(self, node_type: str) -> None:
            trt.IPluginCreatorV3One.__init__(self)
            self.name, self.plugin_version, self.plugin_namespace = node_type, VERSION, NAMESPACE
            self.field_names = trt.PluginFieldCollection([])

        def create_plugin(self, layer_name: str, fields: Any, phase: Any) -> Plugin:
            return Plugin(self.name)

    return Creator
