"""The default emission, over a real server."""

from tests.learning.test_auto import PATH, mixed
from trellisd import HMM, decode_path_fixed_lag, fit


def test_a_mixed_frame_is_fitted_and_streamed_as_it_is_in_process(client):
    frame, labels, seen = mixed(PATH[:1500]), [PATH[:1500]], []
    local, remote = (
        fit([frame], labels=labels),
        client.fit([frame], labels=labels, progress=seen.append),
    )
    assert (HMM.from_dict(remote.model), remote.choices) == (local.model, local.choices)
    assert all(0 <= each["overall"] <= 1 for each in seen)
    rows = frame[:200].to_dict("records")
    rows[50] |= {"mode": "boost", "flow": -1, "level": 65535}
    expected = decode_path_fixed_lag(rows, 5, model=local.model).steps
    assert list(client.stream(rows, model=remote.model, lag=5)) == expected
    in_order = [list(row.values()) for row in rows]
    assert client.decode(in_order, model=remote.model, lag=5).steps == expected
