from itertools import pairwise

import pytest

from tests.trellis.oracle import KINDS, problems
from tests.trellis.test_checkpoint import EMISSIONS, TRANSITIONS, options
from trellisd import HMM, InvalidRequest
from trellisd.errors import OutOfOrder
from trellisd.streams import Pace, Session
from trellisd.trellis import Settings
from trellisd.trellis.steps import guess_form
from trellisd.wire.messages import StepMessage, StepsMessage


def started(**settings):
    return Session(Settings(**{"lag": 2} | settings), None, 0)


@pytest.mark.parametrize("size", [1, 7, 300, 500, 999])
def test_a_checkpoint_comes_at_least_every_thousand_steps(size):
    session = started()
    replies = [session.take("scores", [[0, 1]] * size, 0) for _ in range(3500 // size)]
    marks = [0] + [reply.next_index for reply in replies if reply.checkpoint]
    gaps = [b - a for a, b in pairwise([*marks, replies[-1].next_index])]
    assert max(gaps) <= 1000
    assert min(gaps[:-1]) >= 500


@pytest.mark.parametrize("pace", [0.1, 3, 4.9, 9])
def test_a_checkpoint_comes_at_least_every_ten_seconds(pace):
    session = started()
    times = [pace * i for i in range(1, 300)]
    marks = [now for now in times if session.take("scores", [[0, 1]], now).checkpoint]
    assert max(b - a for a, b in pairwise([0, *marks, times[-1]])) <= 10


def test_repeats_are_skipped_and_a_gap_is_refused():
    session = started()
    session.take("scores", [[0], [1]], 0)
    assert session.new_steps(StepsMessage(1, scores=[[1], [2]])) == ("scores", [[2]], None)
    assert session.new_steps(StepsMessage(1, scores=[[1], [2]], times=[5, 6]))[2] == [6]
    assert session.new_steps(StepMessage(0, observation=None)) == ("observations", [], None)
    with pytest.raises(OutOfOrder, match="Send from step 2"):
        session.new_steps(StepMessage(3, scores=[3]))


def check_pieces(steps, settings, bad):
    """In pieces, and after a refusal in the last of them, a stream is the same bit for bit."""
    whole, cut = started(**settings), started(**settings)
    form = guess_form(whole.decoder.settings, steps)
    for part in steps[:9], steps[9:]:
        with pytest.raises(InvalidRequest) as refusal:
            cut.take(form, [*part, bad], 0, Pace(piece=2))
        assert refusal.value.step == whole.decoder.next_index + len(part)
        assert cut.checkpoint(0) == whole.checkpoint(0)
        assert cut.take(form, part, 0, Pace(piece=3)) == whole.take(form, part, 0)
    assert cut.finish() == whole.finish()


@pytest.mark.parametrize("kind", KINDS)
def test_pieces_of_steps_are_taken_or_refused_as_one(kind):
    for n, problem in enumerate(problems(kind, 21, [2, 3, 5, 34], [20])):
        check_pieces(problem.data, problem.settings | options(n // 2) | {"preview": n % 3 > 0}, 7)


@pytest.mark.parametrize("family", EMISSIONS)
def test_so_are_pieces_of_readings(family):
    emission = {"type": family, **EMISSIONS[family]}
    model = HMM.from_dict({"transitions": TRANSITIONS, "emission": emission})
    for n in range(6):
        readings = model.sample(20, seed=n).to_dict()["observations"]
        check_pieces(readings, {"model": model, **options(n)}, "no reading")


def test_the_first_piece_reaches_a_row_that_tells_the_states():
    reply = started(lag=0).take("scores", [None] * 5 + [[0, 1]], 0, Pace(piece=2))
    assert reply.state_ids == ["0"] * 5 + ["1"]
