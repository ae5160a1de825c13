"""Forward-backward: sums over all paths, where the decoders take the best one.

For T steps and K states, let b[t, j] = exp(scores[t, j]), and let A be the K x K transition matrix
that leads into a step. Then, as in Rabiner, "A Tutorial on Hidden Markov Models and Selected
Applications in Speech Recognition" (Proceedings of the IEEE, 1989):

    alpha[0, j] = initial[j] b[0, j]    alpha[t, j] = sum_i alpha[t-1, i] A[i, j] b[t, j]
    beta[T-1, i] = 1                    beta[t-1, i] = sum_j A[i, j] b[t, j] beta[t, j]

    likelihood                  sum_j alpha[T-1, j]
    filtered[t]                 alpha[t], normalised: given the steps up to t
    responsibilities[t]         alpha[t] beta[t], normalised: given all steps; also called smoothed
    transition_counts[i, j]     sum_t alpha[t-1, i] A[i, j] b[t, j] beta[t, j] / likelihood

A path is drawn from its end: state i comes before j in proportion to alpha[t-1, i] A[i, j].

**For a Markov chain**, from Python or from compiled code:

    work = Workspace(states, bounds)            # Python only; reuse it for any number of passes
    work.scores[:] = ...                        # T x K, flat; -inf is allowed, NaN and +inf are not
    filter_states(work, initial, transitions)   # the log-likelihood, or -inf: see `impossible_step`
    smooth(work, transitions)                   # fills `responsibilities` and `transition_counts`
    draw_path(work, transitions, random, path)
    filtered(work)                              # Python only; T x K

The last three need a `filter_states` that succeeded, with the same scores and transitions. After
one of those, draw any number of paths, and then smooth once. `transitions` is flat, and its rows
sum to at most 1. Where moves differ from step to step it is a stack of matrices, and the workspace
holds the index of the one that leads into each step.

**For the settings of a decode**, with any transition: `forward_backward(settings, scores)`, and
`confidences` along a path. A stream, whose steps arrive one by one, calls `extend_alpha`,
`update_beta` and `confidence_of` from compiled code.

**For surprise**, which needs only the forward pass: `surprises(model, scores)`, or a `Filter` for
steps that arrive one by one.

`estimate_smoothing` and `pass_work` say what a decode's and a stream's use of it cost.

The products above underflow within a few hundred steps. The private modules each avoid that in
their own way, and this package picks the fastest that is exact for the input:

    _one_vector   up to 8 states and no move ruled out; a row is rescaled when it grows small
    _scaled       any chain; rows are normalised, and only a very unlikely state is kept as a log
    _logs         any transition, candidate lists and minimum durations; all in logarithms
    _few          its steps for a table of up to 16 states, where most need no logarithms
    _line         its sums for an `absolute` distance, in about K time
    _surprise     the forward pass alone, with the same bits however the steps are cut into calls
"""

from trellisd.trellis.forward_backward._few import keeps_densities
from trellisd.trellis.forward_backward._logs import confidence_of, extend_alpha, update_beta
from trellisd.trellis.forward_backward.chain import (
    draw_path,
    filter_states,
    filtered,
    smooth,
)
from trellisd.trellis.forward_backward.smoothing import (
    Smoothing,
    confidences,
    estimate_smoothing,
    forward_backward,
    pass_work,
)
from trellisd.trellis.forward_backward.surprise import Filter, surprises
from trellisd.trellis.forward_backward.workspace import Workspace

__all__ = [
    "Filter",
    "Smoothing",
    "Workspace",
    "confidence_of",
    "confidences",
    "draw_path",
    "estimate_smoothing",
    "extend_alpha",
    "filter_states",
    "filtered",
    "forward_backward",
    "keeps_densities",
    "pass_work",
    "smooth",
    "surprises",
    "update_beta",
]
