"""Worked examples. A reply holds every expected field, with numbers right to 0.001."""

import json
from pathlib import Path

import pytest

from tests.service.talk import PADDING, post

LINES = Path(__file__).with_name("cases.jsonl").read_text().splitlines()


def check(found, expected):
    if isinstance(expected, dict):
        for name, part in expected.items():
            check(found[name], part)
    elif isinstance(expected, list):
        for one, other in zip(found, expected, strict=True):
            check(one, other)
    else:
        assert found == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("padding", ["", PADDING], ids=["inline", "job"])
@pytest.mark.parametrize("case", [*map(json.loads, LINES)], ids=lambda case: case["name"])
def test_case(http, case, padding):
    check(post(http, case["path"], case["body"], case["status"], padding), case["expect"])
