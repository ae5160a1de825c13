"""The steps of `_logs` for a table of up to 16 states, where a whole row is one vector.

Alpha stays in logarithms, as checkpoints hold it so. A stream goes over beta again at every commit,
so its rows are plain probabilities wherever all of a row is far from underflow:

    beta[t-1] = factors @ ahead / sum(ahead),  with ahead = beta[t] densities[t]
    densities[t] = exp(scores[t] - their maximum), which a stream keeps for its next commits

A plain row is all above 0, and a row of logarithms has nothing above 0. A step that is not safe
here is left to `_logs`.
"""

import math
from collections.abc import Callable
from typing import Annotated, Any

from trellisd.compiled import Floats, OutFloats, branch, inline, routine, simd
from trellisd.compiled.packs import pack_of
from trellisd.compiled.simd import LANES
from trellisd.compiled.simd_math import (
    exp,
    fma,
    load_first,
    log,
    store_first,
    store_padded,
    where_above,
)
from trellisd.trellis.forward_backward._log_moves import NEGLIGIBLE, TINY
from trellisd.trellis.kernels.moves import INF, Moves, begins_anew
from trellisd.trellis.kernels.rows import top_of
from trellisd.trellis.kernels.strands import advancer, lanes_for

MOST_STATES = 16
_LOG_NEGLIGIBLE, _LOG_TINY = math.log(NEGLIGIBLE), math.log(TINY)


def _enterer(together: int, most: int) -> Callable[..., Any]:
    """The same sums as `_log_moves` makes, for `strands`."""
    lanes, pitch = together * lanes_for(most), max(lanes_for(most), LANES)
    load, _, firsts, turn, _ = pack_of(together, lanes_for(most))
    splat = simd.splatter(lanes)
    Pack = Annotated[Any, simd.vector_type(lanes)]

    @inline
    def enter(
        size: int, factors: Floats, least: float, before: Pack, rows: Floats, at: int
    ) -> tuple[bool, Any]:
        before = before if most <= LANES else simd.load(rows, at, before)
        shares, mass = where_above(before, _LOG_NEGLIGIBLE, exp(before), 0.0), splat(0.0)
        for i in range(most):
            if i >= size:
                break
            mass, shares = mass + firsts(shares) * load(factors, i * pitch, 0), turn(shares)
        used = (1 << together * (size if most in (2, 8, 16) else most)) - 1
        sound = simd.lanes_above(mass, TINY) & used == used
        return sound, where_above(mass, 0.0, log(mass) - least, -INF)

    return enter


def _retreater(lanes: int) -> Callable[..., tuple[int, bool]]:
    splat, pitch = simd.splatter(lanes), max(lanes, LANES)

    @branch
    def retreat(
        moves: Moves,
        scores: Floats,
        densities: OutFloats,
        beta: OutFloats,
        t: int,
        first: int,
        known: int,
        shares: OutFloats,
    ) -> tuple[int, bool]:
        size, zero, factors = moves.width, splat(0.0), moves.back_factors
        row = load_first(beta, t * size, size, zero)
        while t > first and not begins_anew(moves, t):
            if t < known:
                own = load_first(densities, t * size, size, zero)
            else:
                own = load_first(scores, t * size, size, splat(-INF))
                gaps = own - simd.largest(own)
                own = where_above(gaps, _LOG_NEGLIGIBLE, exp(gaps), 0.0)
                if len(densities):
                    store_first(densities, t * size, size, own)
            if not row[0] > 0:
                break
            ahead, mass = row * own, zero
            store_padded(shares, 0, ahead)
            for j in range(size):
                mass = fma(simd.load_padded(factors, j * pitch, zero), simd.raw(shares)[j], mass)
            if simd.lanes_above(mass, TINY) != (1 << size) - 1:
                break
            row = mass * (1 / simd.total(ahead))
            old = load_first(beta, (t - 1) * size, size, zero) if t <= known else zero
            if simd.lanes_equal(row, old) == (1 << lanes) - 1:
                return t, True
            t -= 1
            store_first(beta, t * size, size, row)
        return t, False

    return retreat


_extend_2, _extend_3, _extend_4, _extend_8, _extend_16 = (
    advancer(_enterer, most, most <= LANES) for most in (2, 3, 4, 8, 16)
)
_retreat_2, _retreat_4, _retreat_8, _retreat_16 = map(_retreater, (2, 4, 8, 16))


def keeps_densities(moves: Moves) -> bool:
    """Whether a stream with `confidence` needs room for them, one for each score."""
    return 0 < moves.width <= MOST_STATES


@inline
def is_few(moves: Moves) -> bool:
    return len(moves.factors) > 0 and moves.width <= MOST_STATES and moves.layers == 1


@inline
def is_plain(moves: Moves, beta: Floats) -> bool:
    return is_few(moves) and beta[0] > 0


@inline
def extend_few(moves: Moves, scores: Floats, alpha: OutFloats, first: int, last: int) -> int:
    """Fill rows of `alpha` from `first` on. Gives `last`, or the first step that is not safe."""
    run = moves.width, moves.factors, moves.least, scores, alpha, first, last
    if moves.width <= 2:
        return _extend_2(*run)
    if moves.width == 3:
        return _extend_3(*run)
    if moves.width == 4:
        return _extend_4(*run)
    return _extend_8(*run) if moves.width <= 8 else _extend_16(*run)


@inline
def retreat_few(
    moves: Moves,
    scores: Floats,
    densities: OutFloats,
    beta: OutFloats,
    t: int,
    first: int,
    known: int,
    room: OutFloats,
) -> tuple[int, bool]:
    """Fill the rows of `beta` before row `t`, as `update_beta` does, while they are plain.

    Gives the step where it stopped, and whether that is because it met an old row.
    """
    run = moves, scores, densities, beta, t, first, known, room
    if moves.width <= 2:
        return _retreat_2(*run)
    if moves.width <= 4:
        return _retreat_4(*run)
    if moves.width <= 8:
        return _retreat_8(*run)
    return _retreat_16(*run)


@inline
def find_shares(alpha: Floats, beta: Floats, shares: OutFloats) -> None:
    """For rows laid end to end. Those where `beta` is plain get their smoothed weights."""
    zero = simd.splat(0.0)
    for at in range(0, len(alpha), LANES):
        store_padded(shares, at, exp(simd.load(alpha, at, zero)) * simd.load(beta, at, zero))


@routine
def to_logs(moves: Moves, beta: OutFloats) -> None:
    if is_plain(moves, beta):
        for node in range(len(beta)):
            beta[node] = math.log(beta[node])


@routine
def from_logs(beta: OutFloats) -> None:
    """Take the maximum off a row of logarithms, and make it plain if that is safe."""
    top, safe = top_of(beta), True
    for node in range(len(beta)):
        beta[node] -= top
        safe &= beta[node] > _LOG_TINY
    for node in range(len(beta) if safe else 0):
        beta[node] = math.exp(beta[node])
