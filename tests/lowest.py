"""Prints a pin for each lower bound in pyproject.toml that is not what is installed already."""

import tomllib
from importlib import metadata
from itertools import chain
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
project = settings["project"]
groups = [settings["build-system"]["requires"], project["dependencies"]]
for wanted in map(Requirement, chain(*groups, *project["optional-dependencies"].values())):
    (lowest,) = (Version(x.version) for x in wanted.specifier if x.operator in (">=", "=="))
    if lowest != Version(Version(metadata.version(wanted.name)).public):
        print(f"{wanted.name}=={lowest}")
