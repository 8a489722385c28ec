"""Prints the oldest version that pyproject.toml allows of each library that users install, for `pip install -r`."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = project["optional-dependencies"]
frames = [requirement for requirement in extras["test"] if requirement.startswith("polars")]
for requirement in *project["dependencies"], *extras["plot"], *extras["cluster"], *frames:
    if not re.fullmatch(r"[\w.-]+>=[\d.]+", requirement):
        raise SystemExit(f"declare a minimum version for {requirement!r}, as NAME>=VERSION")
    print(requirement.replace(">=", "=="))
