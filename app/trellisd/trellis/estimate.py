"""What a decode would cost: the sum of what its parts state."""

from typing import Any

from trellisd.trellis.committer import fixed_lag_cost
from trellisd.trellis.cost import Estimate, Shape, add_up
from trellisd.trellis.forward_backward import pass_work
from trellisd.trellis.forward_backward.surprise import surprise_cost
from trellisd.trellis.full_path import full_path_cost
from trellisd.trellis.path import reply_cost
from trellisd.trellis.sequence import measure
from trellisd.trellis.settings import Settings
from trellisd.trellis.steps import Form
from trellisd.trellis.timeline import timeline_cost


def estimate(
    settings: Settings,
    data: Any,
    form: Form | None = None,
    times: Any = None,
    *,
    held: int = 0,
    width: int = 0,
) -> Estimate:
    """Bad data gives no error here, but some estimate.

    For a stream, `held` counts its uncommitted steps, which have up to `width` candidates each.
    """
    shape, reading = measure(settings, data, form, width)
    step = _step_work(settings, shape)
    summing = pass_work(settings, shape) if settings.confidence else 0.0
    if settings.lag is None:
        decoding = full_path_cost(settings, shape, step, summing)
    else:
        decoding = fixed_lag_cost(settings, shape, step, summing, held)
    committed = shape.steps + (0 if settings.max_gap is None else held)
    costs = [reading, decoding, reply_cost(settings, committed)]
    if times is not None or settings.by_step:
        costs.append(timeline_cost(settings, shape.steps, held))
    if settings.surprise and settings.model:
        kept = min(held + shape.steps, settings.lag or 0) + 1
        costs.append(surprise_cost(shape, len(settings.model.states), kept))
    return add_up(shape, step + summing, *costs)


def _step_work(settings: Settings, shape: Shape) -> float:
    """Of one step of the forward pass, which both decoders share."""
    moves, states, layers = settings.move_work(shape), shape.states, settings.min_duration
    work = 10.0 + states * (1 if layers == 1 else 4 * layers) + moves.best
    if settings.n_best > 1 and layers > 1:  # each candidate's offers are listed, to drop its own
        work += 0.3 * layers * states * states
    return 3 * (work + moves.backpointers) if settings.early_commit else work
