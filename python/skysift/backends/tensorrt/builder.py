"""One builder for both TensorRT libraries."""

from __future__ import annotations

from typing import Any

from onnx import ModelProto

from skysift.backends.tensorrt.library import RTX, Library
from skysift.backends.tensorrt.recipe import Recipe
from skysift.core.manifest import SIZE_MULTIPLE
from skysift.errors import BackendError
from skysift.zoo import onnx_model


def build_plan(library: Library, model: ModelProto, recipe: Recipe, tile: int) -> bytes:
    """A serialised engine for any batch and size up to the recipe's, tuned for full batches of `tile` px."""
    trt = library.trt
    builder = library.create(trt.Builder)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, library.logger)
    if not parser.parse(model.SerializeToString()):
        raise BackendError(f"{library.name} {library.version} could not read the model: {parser.get_error(0)}")

    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, recipe.workspace_mib << 20)
    # Sizes the activations by a batch's own shape, not the profile's largest. TensorRT has it from 10.10.
    if (resizing := getattr(trt.PreviewFeature, "RUNTIME_ACTIVATION_RESIZE_10_10", None)) is not None:
        config.set_preview_feature(resizing, True)
    profile, usual, most = builder.create_optimization_profile(), min(tile, recipe.max_tile), recipe.max_tile
    shapes = (1, SIZE_MULTIPLE, SIZE_MULTIPLE, 3), (recipe.batch, usual, usual, 3), (recipe.batch, most, most, 3)
    profile.set_shape(onnx_model.INPUT, *shapes)
    config.add_optimization_profile(profile)
    if library.name == RTX:
        _set_rtx_target(trt, config, recipe)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        error = library.failure(f"build an engine for {recipe.architecture}")
        advice = "; in a recipe of your own, lower batch or max_tile, or raise workspace_mib"
        raise BackendError(f"{error}{advice}") if "OutOfMemory" in str(error) else error
    return bytes(plan)


def _set_rtx_target(trt: Any, config: Any, recipe: Recipe) -> None:
    capability = getattr(trt.ComputeCapability, recipe.architecture.replace("_", "").upper(), None)
    if capability is None:
        raise BackendError(f"tensorrt_rtx does not build for {recipe.architecture}: use the [tensorrt] extra there")
    config.num_compute_capabilities = 1
    config.set_compute_capability(capability, 0)
    config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # an engine that allocates cannot be captured in a graph
