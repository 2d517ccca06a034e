"""An engine on disk: NAME.engine, a plain TensorRT plan, beside NAME.engine.json, which says what it is."""

from __future__ import annotations

import hashlib
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import msgspec
import platformdirs

from skysift.backends.gpu.probe import TOLERANCE, Probe
from skysift.backends.tensorrt.library import RTX, STANDARD, Library
from skysift.backends.tensorrt.recipe import Recipe
from skysift.core.files import atomic_path, write_atomically
from skysift.core.manifest import Manifest
from skysift.errors import ModelError

SUFFIX = ".engine"


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def cache_folder() -> Path:
    return platformdirs.user_cache_path("skysift") / "engines"


class _Description(msgspec.Struct):
    """The JSON file."""

    manifest: msgspec.Raw
    recipe: Recipe
    library: str
    version: str
    plugins: tuple[str, ...]
    model_sha256: str
    plan_sha256: str
    probe: bytes
    takes_large_tiles: bool = False


@dataclass(frozen=True)
class Engine:
    """A TensorRT plan, with all that is needed to run it and to check it."""

    plan: bytes
    manifest: Manifest
    """The model's, with the engine's own precision."""
    recipe: Recipe
    library: str
    version: str
    plugins: tuple[str, ...]
    model_sha256: str
    probe: Probe
    takes_large_tiles: bool = False
    """Whether windows may by default be larger than the model's own tile."""

    def mismatch(self, library: Library, compute_capability: tuple[int, int]) -> str | None:
        """Why this engine cannot run with `library` on such a GPU, if it cannot."""
        if compute_capability != self.recipe.compute_capability:
            here = Recipe(compute_capability).architecture
            return f"it was built for {self.recipe.architecture}, and this GPU is {here}"
        if (library.name, library.version) != (self.library, self.version):
            return f"it was built by {self.library} {self.version}, and this is {library.name} {library.version}"
        return None

    def save(self, path: Path) -> None:
        """Write the plan to `path`, and its description beside it. Raises `OutputError`."""
        description = _Description(
            manifest=msgspec.Raw(self.manifest.to_json()),
            recipe=self.recipe,
            library=self.library,
            version=self.version,
            plugins=self.plugins,
            model_sha256=self.model_sha256,
            plan_sha256=sha256(self.plan),
            probe=self.probe.to_bytes(),
            takes_large_tiles=self.takes_large_tiles,
        )
        with atomic_path(path) as scratch:  # both are written before either replaces an older one
            scratch.write_bytes(self.plan)
            write_atomically(_json_path(path), msgspec.json.format(msgspec.json.encode(description)))

    @classmethod
    def load(cls, path: Path) -> Engine:
        """Read what `save` wrote. Raises `ModelError` if a file is missing or damaged, or the two do not match."""
        json_path = _json_path(path)
        try:
            plan, stored = path.read_bytes(), msgspec.json.decode(json_path.read_bytes(), type=_Description)
            manifest = Manifest.from_json(bytes(stored.manifest).decode(), json_path)
            if stored.library not in (STANDARD, RTX) or manifest.precision not in TOLERANCE:
                raise ValueError("unknown library or precision")
            probe = Probe.from_bytes(stored.probe)
        except OSError as error:
            raise ModelError(f"cannot read the engine's {error.filename}: {error.strerror}") from error
        except (msgspec.MsgspecError, ValueError, EOFError, RecursionError, zipfile.BadZipFile, zlib.error) as error:
            raise ModelError(f"{json_path} is damaged: {error}") from error
        if sha256(plan) != stored.plan_sha256:
            raise ModelError(f"{path} is damaged, or is another model's engine: it does not match {json_path.name}")
        built_by = stored.library, stored.version, stored.plugins
        return cls(plan, manifest, stored.recipe, *built_by, stored.model_sha256, probe, stored.takes_large_tiles)


def _json_path(path: Path) -> Path:
    return path.with_name(path.name + ".json")
