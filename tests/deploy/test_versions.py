"""The Python versions that the project names."""

import re
import tomllib
from pathlib import Path

from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[2]


def test_the_readme_names_the_versions_that_install_and_the_image_has_one():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    allowed = list(SpecifierSet(project["requires-python"]).filter(f"3.{n}" for n in range(100)))
    sentence = re.search(r"With Python (.*) this installs", (ROOT / "README.md").read_text())[1]
    assert re.findall(r"3\.\d+", sentence) == allowed
    assert re.search(r"python:(3\.\d+)", (ROOT / "Dockerfile").read_text())[1] in allowed
