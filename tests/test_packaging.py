"""A folder that pyproject.toml does not list would be missing from the wheel."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_listed_packages_are_the_folders():
    listed = re.search(r"^packages = \[(.*?)\]", (ROOT / "pyproject.toml").read_text(), re.M | re.S)[1]
    folders = {".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("plates/**/*.py")}
    assert set(re.findall(r'"(.+?)"', listed)) == folders | {"plates_examples", "plates_grammar"}
