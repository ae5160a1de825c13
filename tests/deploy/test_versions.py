"""The Python version that the project names."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_readme_and_the_image_have_the_version_that_is_required():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    version = (ROOT / ".python-version").read_text().strip()
    assert project["requires-python"] == f">={version}"
    assert f"With Python {version}," in (ROOT / "README.md").read_text()
    assert f"python:{version}-slim" in (ROOT / "Dockerfile").read_text()
