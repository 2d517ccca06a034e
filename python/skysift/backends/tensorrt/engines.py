"""Getting an engine for a model: building one, with or without plugins, and keeping it for next time."""

from __future__ import annotations

import math
import time
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from skysift.backends.gpu.driver import Driver
from skysift.backends.gpu.install import install_advice
from skysift.backends.gpu.pipeline import GPU_LOCK
from skysift.backends.gpu.probe import TOLERANCE
from skysift.backends.gpu.pycuda_driver import PycudaDriver
from skysift.backends.gpu.verify import cpu_probe
from skysift.backends.protocol import Settings, Tile
from skysift.backends.tensorrt import builder, graph, plugins
from skysift.backends.tensorrt.backend import TensorRtBackend
from skysift.backends.tensorrt.library import RTX, STANDARD, Library, installed_libraries, load_library
from skysift.backends.tensorrt.recipe import Recipe, default_recipe
from skysift.backends.tensorrt.stored import SUFFIX, Engine, cache_folder, sha256
from skysift.errors import BackendError, ModelError, OptionError, OutputError
from skysift.imagery.synthetic import draw_scene
from skysift.zoo import catalog, ultralytics

TIMED_RUNS, BATCHES_PER_RUN = 3, 16
PLUGIN_GAIN = 1.02
"""How much faster the plugins must be to stay: more than the timing's noise."""


def open_driver(device: int) -> Driver:
    """pycuda's driver where that is installed, or else skysift's own. Raises `BackendError` without GPU or TensorRT."""
    driver = Driver(device)
    if not installed_libraries():
        raise BackendError(f"TensorRT is not installed: {install_advice()}")
    with suppress(ImportError):
        return PycudaDriver(device)
    return driver


def open_tensorrt(model: Path, settings: Settings) -> TensorRtBackend:
    """An engine file is used as it is, or refused. Any other model is built for this GPU once, and cached."""
    driver = open_driver(settings.device)
    if model.suffix != SUFFIX:
        library = load_library(installed_libraries()[0])
        engine = _cached_engine(model, settings.precision, library, driver)
        return TensorRtBackend(library, engine, driver, settings.threads)
    engine = Engine.load(model)
    if settings.precision not in (None, engine.manifest.precision):
        raise OptionError(f"{model} was built in {engine.manifest.precision}, and cannot run in {settings.precision}")
    library = load_library(engine.library if engine.library in installed_libraries() else installed_libraries()[0])
    if reason := engine.mismatch(library, driver.capability):
        raise ModelError(f"{model} cannot run here, as {reason}: make it again with `skysift build`")
    return TensorRtBackend(library, engine, driver, settings.threads)


def build_for(model: Path, recipe: Recipe | None, precision: str | None, device: int) -> tuple[Engine, bool]:
    """Build an engine, and check it if its GPU is in this machine.

    Args:
        model: A run folder or an ONNX file.
        recipe: What to build, or None for the card in the machine.
        precision: "fp16", "int8" or "fp32". None means fp16, unless `model` is an INT8 file.
        device: The number of the card in the machine.

    Returns:
        The engine, and whether it has run on that card.

    Raises:
        BackendError: TensorRT is missing or fails, or as a `CheckError`, the engine differs from the CPU.
    """
    try:
        driver = open_driver(device)
    except BackendError as error:
        if recipe is None:
            raise BackendError(f"{error}; to build for another machine, name its card with --gpu") from error
    else:
        recipe = recipe or default_recipe(driver.capability)
        if recipe.compute_capability == driver.capability:
            library = load_library(installed_libraries()[0])
            plain = build_engine(model, precision, library, recipe, driver)
            TensorRtBackend(library, plain, driver).close()
            return _with_plugins_if_faster(plain, model, library, driver), True
    if RTX not in installed_libraries():
        raise BackendError("building for a card that is not in this machine needs skysift's [tensorrt-rtx] extra")
    return build_engine(model, precision, load_library(RTX), recipe, None), False


def build_engine(
    model: Path, precision: str | None, library: Library, recipe: Recipe, driver: Driver | None, fused: bool = False
) -> Engine:
    """An engine that has not run yet. With `fused`, skysift's plugins run CBAM and ASFF."""
    path = _onnx_file(model, precision)
    source, manifest = ultralytics.load(path)
    precision = precision or ("int8" if manifest.precision == "int8" else "fp16")
    node_types = tuple(sorted(function.name for function in source.functions)) if fused else ()
    if fused:
        if not node_types:
            raise BackendError(f"{path} has no node that a plugin runs")
        plugins.register(library, node_types)
    with GPU_LOCK, driver.current() if driver else nullcontext():
        plan = builder.build_plan(library, graph.prepare(source, precision, fused), recipe, manifest.tile)
    manifest, probe = replace(manifest, precision=precision), cpu_probe(path, precision)
    built_by, model_sha256 = (library.name, library.version, node_types), sha256(path.read_bytes())
    return Engine(plan, manifest, recipe, *built_by, model_sha256, probe, not graph.has_self_attention(source))


def _onnx_file(model: Path, precision: str | None) -> Path:
    if precision not in (None, *TOLERANCE):
        raise OptionError(f"an engine's precision must be one of {', '.join(TOLERANCE)}, not {precision!r}")
    return catalog.file_of(model, catalog.INT8_FILE if precision == "int8" else catalog.FLOAT_FILE)


def _with_plugins_if_faster(plain: Engine, model: Path, library: Library, driver: Driver) -> Engine:
    if library.name == STANDARD:
        with suppress(BackendError):  # plugins that do not build or do not pass leave the plain engine
            plain_seconds = _seconds(library, plain, driver)
            fused = build_engine(model, plain.manifest.precision, library, plain.recipe, driver, fused=True)
            if _seconds(library, fused, driver) * PLUGIN_GAIN < plain_seconds:
                return fused
    return plain


def _seconds(library: Library, engine: Engine, driver: Driver) -> float:
    """The least time for a run of full batches. Raises if the engine fails its check."""
    side = min(engine.manifest.tile, engine.recipe.max_tile)
    tiles, least = [Tile.whole(draw_scene(side, side))] * (engine.recipe.batch * BATCHES_PER_RUN), math.inf
    with closing(TensorRtBackend(library, engine, driver)) as backend:
        for _ in range(TIMED_RUNS):
            started = time.perf_counter()
            list(backend.run(tiles, engine.manifest.score, engine.manifest.nms))
            least = min(least, time.perf_counter() - started)
    return least


def _cached_engine(model: Path, precision: str | None, library: Library, driver: Driver) -> Engine:
    """An engine is cached even if it fails its check, so that the next start refuses it without building it again."""
    recipe, model_sha256 = default_recipe(driver.capability), sha256(_onnx_file(model, precision).read_bytes())
    name = "-".join([model_sha256[:16], precision or "default", recipe.architecture, library.name]) + SUFFIX
    path = cache_folder() / name
    with suppress(ModelError):  # missing or damaged
        engine = Engine.load(path)
        if engine.model_sha256 == model_sha256 and not engine.mismatch(library, driver.capability):
            return engine
    engine = build_engine(model, precision, library, recipe, driver)
    try:
        engine = _with_plugins_if_faster(engine, model, library, driver)
    finally:
        with suppress(OutputError):  # without a cache, it is only built again next time
            engine.save(path)
    return engine
