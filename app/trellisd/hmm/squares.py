"""Small square matrices in the numbered slots of one array, with rows padded to whole vectors."""

from typing import NamedTuple

from trellisd.compiled import Floats, OutFloats, branch, inline, routine
from trellisd.compiled.aligned import aligned
from trellisd.compiled.padding import padded
from trellisd.compiled.records import record
from trellisd.compiled.simd import LANES, load_padded, raw, splat, splatter, store, total
from trellisd.compiled.simd_math import divide, fma, store_padded, where_above

_SMALL = 4  # up to this many states, a matrix is held as 4 x 4 and its product is unrolled
_splat_small = splatter(_SMALL)


@record
class Squares(NamedTuple):
    """Entry (i, j) of a slot is `cells[slot * size + i * width + j]`. Padding holds zeros."""

    states: int
    width: int
    size: int
    cells: OutFloats


@routine(allocates=True)
def new_squares(states: int, slots: int) -> Squares:
    """The slots are not cleared."""
    width = _SMALL if states <= _SMALL else padded(states)
    size = max(states, _SMALL) * width
    return Squares(states, width, size, aligned(slots * size))


@inline
def cell(squares: Squares, slot: int, i: int, j: int) -> int:
    return slot * squares.size + i * squares.width + j


@inline
def clear(squares: Squares, slot: int) -> None:
    for at in range(slot * squares.size, (slot + 1) * squares.size, LANES):
        store_padded(squares.cells, at, splat(0.0))


@inline
def add(squares: Squares, source: int, factor: float, target: int) -> None:
    """target += factor x source."""
    cells, size, zero = squares.cells, squares.size, splat(0.0)
    for at in range(0, size, LANES):
        was = load_padded(cells, target * size + at, zero)
        more = load_padded(cells, source * size + at, zero)
        store_padded(cells, target * size + at, fma(more, factor, was))


@inline
def multiply(squares: Squares, left: int, right: int, target: int) -> None:
    """target = left right, in a slot apart from both."""
    cells, size = squares.cells, squares.size
    if squares.width > _SMALL:
        _multiply_wide(
            cells, squares.states, squares.width, left * size, right * size, target * size
        )
        return
    like, factors, first = _splat_small(0.0), raw(cells), right * size
    a, b = load_padded(cells, first, like), load_padded(cells, first + 4, like)
    c, d = load_padded(cells, first + 8, like), load_padded(cells, first + 12, like)
    for row in range(0, _SMALL * _SMALL, _SMALL):
        at = left * size + row
        front = fma(b, factors[at + 1], a * factors[at])
        back = fma(d, factors[at + 3], c * factors[at + 2])
        store_padded(cells, target * size + row, front + back)


@branch
def _multiply_wide(
    cells: OutFloats, states: int, width: int, left: int, right: int, target: int
) -> None:
    factors, zero, last = raw(cells), splat(0.0), (states - 1) * width
    for p in range(0, states * width, 4 * width):  # four rows at once; the last may repeat
        q, r, s = min(p + width, last), min(p + 2 * width, last), min(p + 3 * width, last)
        for j in range(0, width, LANES):
            a = b = c = d = zero
            for k in range(states):
                row = load_padded(cells, right + k * width + j, zero)
                a, b = fma(row, factors[left + p + k], a), fma(row, factors[left + q + k], b)
                c, d = fma(row, factors[left + r + k], c), fma(row, factors[left + s + k], d)
            store_padded(cells, target + p + j, a)
            store_padded(cells, target + q + j, b)
            store_padded(cells, target + r + j, c)
            store_padded(cells, target + s + j, d)


@inline
def normalise(squares: Squares, slot: int) -> None:
    """Make each row sum to 1."""
    cells, width, zero = squares.cells, squares.width, splat(0.0)
    for i in range(squares.states):
        first = cell(squares, slot, i, 0)
        if width == _SMALL:
            row = load_padded(cells, first, _splat_small(0.0))
            store_padded(cells, first, divide(row, total(row)))
        else:
            sums = zero
            for at in range(first, first + width, LANES):
                sums = sums + load_padded(cells, at, zero)
            for at in range(first, first + width, LANES):
                store_padded(cells, at, divide(load_padded(cells, at, zero), total(sums)))


@inline
def write_out(squares: Squares, slot: int, least: float, out: OutFloats, at: int) -> None:
    """Without the padding, and with 0 for what is `least` or less. It spills onto what follows."""
    states, cells = squares.states, squares.cells
    for i in range(states):
        first = cell(squares, slot, i, 0)
        if squares.width == _SMALL:
            row = load_padded(cells, first, _splat_small(0.0))
            store(out, at + i * states, where_above(row, least, row, 0.0))
        else:
            for j in range(0, states, LANES):
                part = load_padded(cells, first + j, splat(0.0))
                store(out, at + i * states + j, where_above(part, least, part, 0.0))


@inline
def row_sum(values: Floats, first: int, states: int) -> float:
    """Of a row of a flat matrix that is not padded."""
    mass = 0.0
    for at in range(first, first + states):
        mass += raw(values)[at]
    return mass
