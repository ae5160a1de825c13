"""The dishonest casino's known answers, over REST and over the socket."""

import pytest

from tests.public_data import CASINO, differences, read_casino
from tests.service.talk import joined, post, stream


def test_the_casino_over_rest(http, data_dir):
    rolls, _, reference = read_casino(data_dir)
    result = post(http, "/v1/decode", {"model": CASINO, "observations": rolls})
    assert result["state_ids"] == reference
    assert result["total_score"] == pytest.approx(-539.494, abs=1e-3)


@pytest.mark.parametrize(("lag", "expected"), [(0, 58), (5, 25), (10, 13), (20, 0)])
def test_the_casino_over_the_socket(server, data_dir, lag, expected):
    rolls, _, reference = read_casino(data_dir)
    with stream(server, model=CASINO, lag=lag) as opened:
        replies = [*(opened.ask("step", observation=roll) for roll in rolls), opened.ask("end")]
    assert differences(joined(replies), reference) == expected
