"""Filtering, smoothing and drawing a path, each by the fastest way that is exact."""

import math

from trellisd.compiled import Floats, Matrix, OutInts, Random, kernel
from trellisd.trellis.forward_backward import _one_vector, _scaled
from trellisd.trellis.forward_backward.workspace import Workspace


@kernel
def filter_states(work: Workspace, initial: Floats, transitions: Floats) -> float:
    """The forward pass. Sets and returns the log-likelihood of all the sequences."""
    work.impossible_step = -1
    work.log_likelihood = _one_vector.filter_states(work, initial, transitions)
    work.one_vector = not math.isnan(work.log_likelihood)
    if not work.one_vector:
        work.log_likelihood = _scaled.filter_states(work, initial, transitions)
    return work.log_likelihood


@kernel
def smooth(work: Workspace, transitions: Floats) -> None:
    """The backward pass. Sets `work.responsibilities` and `work.transition_counts`."""
    if work.one_vector:
        _one_vector.smooth(work)
    else:
        _scaled.smooth(work, transitions)


@kernel
def draw_path(work: Workspace, transitions: Floats, random: Random, path: OutInts) -> None:
    """Fill `path` with T states, drawn together from their posterior."""
    if work.one_vector:
        _one_vector.draw_path(work, random, path)
    else:
        _scaled.draw_path(work, transitions, random, path)


def filtered(work: Workspace) -> Matrix:
    """Each step's state probabilities given the steps up to it. The next filter overwrites them."""
    if work.one_vector:
        _one_vector.normalise(work)
    return work.alpha.reshape(-1, work.states)
