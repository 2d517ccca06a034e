"""Getting an engine for a model: building one, choosing between its forms, and keeping it for next time."""

from __future__ import annotations

import math
import time
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import platformdirs

from skysift.backends.gpu.driver import Driver
from skysift.backends.gpu.pipeline import ENQUEUING
from skysift.backends.gpu.pycuda_driver import PycudaDriver
from skysift.backends.gpu.verify import RUNS, cpu_probe
from skysift.backends.protocol import Settings, Tile
from skysift.backends.tensorrt import builder, graph, plugins
from skysift.backends.tensorrt.backend import TensorRtBackend
from skysift.backends.tensorrt.library import RTX, STANDARD, Library, installed_libraries, load_library
from skysift.backends.tensorrt.probe import TOLERANCE
from skysift.backends.tensorrt.recipe import Recipe
from skysift.backends.tensorrt.stored import SUFFIX, Engine, digest
from skysift.errors import BackendError, ModelError, OptionError, OutputError
from skysift.imagery.synthetic import draw_scene
from skysift.zoo import catalog, ultralytics

TIMED_BATCHES = 16
PLUGIN_GAIN = 1.02
"""How much faster the plugins must be to stay: more than the timing's noise."""


def open_driver(device: int) -> Driver:
    """Raises one line that names all that the back end lacks."""
    missing = []
    try:
        Driver(device)
    except BackendError as error:
        missing.append(str(error))
    if not installed_libraries() or not find_spec("pycuda"):
        package = "pycuda" if installed_libraries() else "TensorRT"
        missing.append(f"{package} is not installed (it comes with skysift's [tensorrt] and [tensorrt-rtx] extras)")
    if missing:
        raise BackendError(f"the tensorrt back end cannot run: {'; and '.join(missing)}")
    return PycudaDriver(device)


def open_tensorrt(model: Path, settings: Settings) -> TensorRtBackend:
    """An engine file is used as it is, or refused. Any other model is built for this GPU once, and cached."""
    driver = open_driver(settings.device)
    if model.suffix != SUFFIX:
        library = load_library(installed_libraries()[0])
        return TensorRtBackend(library, _cached_engine(model, settings.precision, library, driver), driver)
    engine = Engine.load(model)
    if settings.precision not in (None, engine.manifest.precision):
        raise OptionError(f"{model} was built in {engine.manifest.precision}, and cannot run in {settings.precision}")
    library = load_library(engine.library if engine.library in installed_libraries() else installed_libraries()[0])
    if reason := engine.mismatch(library, driver.capability):
        raise ModelError(f"{model} cannot run here, as {reason}: make it again with `skysift build`")
    return TensorRtBackend(library, engine, driver)


def build_for(model: Path, recipe: Recipe | None, precision: str | None, device: int) -> tuple[Engine, bool]:
    """An engine for `recipe`'s GPU, or without one for the card in the machine; and whether it has run on that card."""
    driver: Driver | None = None
    try:
        driver = open_driver(device)
    except BackendError as error:
        if recipe is None:
            raise BackendError(f"{error}; to build for another machine, name its card with --gpu") from error
    if driver is not None and (recipe is None or recipe.compute_capability == driver.capability):
        library = load_library(installed_libraries()[0])
        return build_engine(model, precision, library, recipe or Recipe(driver.capability), driver), True
    assert recipe is not None
    if RTX not in installed_libraries():
        raise BackendError("building for a card that is not in this machine needs skysift's [tensorrt-rtx] extra")
    return build_engine(model, precision, load_library(RTX), recipe, None), False


def build_engine(model: Path, precision: str | None, library: Library, recipe: Recipe, driver: Driver | None) -> Engine:
    """With a `driver`, the result has passed on its GPU, and has plugins only if they are faster there."""
    path = _onnx_file(model, precision)
    source, manifest = ultralytics.load(path)
    precision = precision or ("int8" if manifest.precision == "int8" else "fp16")
    manifest, probe = replace(manifest, precision=precision), cpu_probe(path, precision)

    def build(node_types: tuple[str, ...]) -> Engine:
        with ENQUEUING, driver.current() if driver else nullcontext():
            plan = builder.build_plan(
                library, graph.prepare(source, precision, bool(node_types)), recipe, manifest.tile
            )
        return Engine(
            plan, manifest, recipe, library.name, library.version, node_types, digest(path.read_bytes()), probe
        )

    plain = build(())
    if driver is None:
        return plain
    plain_seconds = _seconds(library, plain, driver)
    node_types = tuple(sorted(function.name for function in source.functions))
    if library.name == STANDARD and node_types:
        with suppress(BackendError):  # plugins that do not build or do not pass leave the plain engine
            plugins.register(library, node_types)
            fused = build(node_types)
            if _seconds(library, fused, driver) * PLUGIN_GAIN < plain_seconds:
                return fused
    return plain


def _onnx_file(model: Path, precision: str | None) -> Path:
    if precision not in (None, *TOLERANCE):
        raise OptionError(f"an engine's precision must be one of {', '.join(TOLERANCE)}, not {precision!r}")
    return catalog.file_of(model, catalog.INT8_FILE if precision == "int8" else catalog.FLOAT_FILE)


def _seconds(library: Library, engine: Engine, driver: Driver) -> float:
    """The least time for a run of full batches. Raises if the engine fails its check."""
    side = min(engine.manifest.tile, engine.recipe.max_tile)
    tiles, least = [Tile.whole(draw_scene(side, side))] * (engine.recipe.batch * TIMED_BATCHES), math.inf
    with closing(TensorRtBackend(library, engine, driver)) as backend:
        for _ in range(RUNS):
            started = time.perf_counter()
            list(backend.run(tiles, engine.manifest.score, engine.manifest.nms))
            least = min(least, time.perf_counter() - started)
    return least


def _cached_engine(model: Path, precision: str | None, library: Library, driver: Driver) -> Engine:
    recipe, model_sha256 = Recipe(driver.capability), digest(_onnx_file(model, precision).read_bytes())
    name = "-".join([model_sha256[:16], precision or "default", recipe.architecture, library.name]) + SUFFIX
    path = platformdirs.user_cache_path("skysift") / "engines" / name
    with suppress(ModelError):  # missing or damaged
        engine = Engine.load(path)
        if engine.model_sha256 == model_sha256 and not engine.mismatch(library, driver.capability):
            return engine
    engine = build_engine(model, precision, library, recipe, driver)
    with suppress(OutputError):  # without a cache, it is only built again next time
        engine.save(path)
    return engine
