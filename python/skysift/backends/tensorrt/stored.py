"""An engine on disk: NAME.engine, a plain TensorRT plan, beside NAME.engine.json, which says what it is."""

from __future__ import annotations

import hashlib
import json
import zipfile
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path

from skysift.backends.tensorrt.library import RTX, STANDARD, Library
from skysift.backends.tensorrt.probe import TOLERANCE, Probe
from skysift.backends.tensorrt.recipe import Recipe
from skysift.core.files import atomic_path, write_atomically
from skysift.core.manifest import Manifest
from skysift.errors import ModelError

SUFFIX = ".engine"


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class Engine:
    plan: bytes
    manifest: Manifest
    """The model's, with the engine's own precision."""
    recipe: Recipe
    library: str
    version: str
    plugins: tuple[str, ...]
    model_sha256: str
    probe: Probe

    def mismatch(self, library: Library, compute_capability: tuple[int, int]) -> str | None:
        """Why this engine cannot run with `library` on such a GPU, if it cannot."""
        if compute_capability != self.recipe.compute_capability:
            here = Recipe(compute_capability).architecture
            return f"it was built for {self.recipe.architecture}, and this GPU is {here}"
        if (library.name, library.version) != (self.library, self.version):
            return f"it was built by {self.library} {self.version}, and this is {library.name} {library.version}"
        return None

    def save(self, path: Path) -> None:
        description = {
            "manifest": asdict(self.manifest),
            "recipe": asdict(self.recipe),
            **{name: getattr(self, name) for name in ("library", "version", "plugins", "model_sha256")},
            "plan_sha256": digest(self.plan),
            "probe": self.probe.to_text(),
        }
        with atomic_path(path) as scratch:  # both are written before either replaces an older one
            scratch.write_bytes(self.plan)
            write_atomically(_beside(path), json.dumps(description, indent=1).encode())

    @classmethod
    def load(cls, path: Path) -> Engine:
        beside = _beside(path)
        try:
            plan, fields = path.read_bytes(), json.loads(beside.read_bytes())
            manifest = Manifest.from_json(json.dumps(fields["manifest"]), beside)
            if digest(plan) != fields["plan_sha256"]:
                raise ModelError(f"{path} is damaged, or is another model's engine: it does not match {beside.name}")
            if fields["library"] not in (STANDARD, RTX) or manifest.precision not in TOLERANCE:
                raise ValueError("unknown library or precision")
            recipe, probe = Recipe.from_dict(fields["recipe"]), Probe.from_text(fields["probe"])
            built_by = fields["library"], fields["version"], tuple(fields["plugins"])
            return cls(plan, manifest, recipe, *built_by, fields["model_sha256"], probe)
        except OSError as error:
            raise ModelError(f"cannot read the engine's {error.filename}: {error.strerror}") from error
        except (ValueError, TypeError, KeyError, EOFError, RecursionError, zipfile.BadZipFile, zlib.error) as error:
            raise ModelError(f"{beside} is damaged: {error!r}") from error


def _beside(path: Path) -> Path:
    return path.with_name(path.name + ".json")
