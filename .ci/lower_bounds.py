"""Prints the dependencies, or those of the extra that is named, each pinned to its lower bound."""

import sys
from pathlib import Path

import msgspec

project = msgspec.toml.decode((Path(__file__).parents[1] / "pyproject.toml").read_bytes())["project"]
for requirement in project["optional-dependencies"][sys.argv[1]] if sys.argv[1:] else project["dependencies"]:
    print(requirement.replace(">=", "==", 1))
