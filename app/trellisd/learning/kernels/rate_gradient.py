"""How the likelihood of counted moves changes with the log of each rate.

This runs the steps of `hmm/exponential.py` backward (reverse-mode differentiation), so all K x K
derivatives cost about twice what the exponentials do. The *adjoint* of a matrix holds the
derivatives by its entries, transposed. For a product Z = X Y, the adjoint of X then gains
Y adjoint(Z), and that of Y gains adjoint(Z) X. Gaps with the same rates add to the adjoints of one
table, which is undone once.
"""

import math

from trellisd.compiled import Floats, Matrix, OutFloats, inline, kernel, routine
from trellisd.compiled.simd import last_lane, raw
from trellisd.hmm.exponential import (
    SQUARINGS,
    TERMS,
    Table,
    count_ticks,
    exponentiate,
    slots_needed,
    tabulate,
)
from trellisd.hmm.move_kernels import find_rates, same_rates
from trellisd.hmm.squares import Squares, add, cell, clear, multiply, new_squares

_TICK_ROW_SUM = math.exp(1 / 8)  # of the first squaring, before it was normalised


@kernel(allocates=True)
def rate_gradients(
    states: int,
    logs: Floats,
    effects: Floats,
    covariates: Matrix,
    gaps: Floats,
    counts: Floats,
    out: OutFloats,
) -> None:
    """`counts` and `out` hold a matrix for each gap, as `timed_moves` makes them.

    Where steps share their covariates, the first gets the gradient of them all, and the rest 0.
    """
    shift, size, first = slots_needed(states), len(logs), 0  # from a slot to that of its adjoint
    squares = new_squares(states, 2 * shift)
    for at in range(len(out)):
        out[at] = 0.0
    while first < len(gaps):
        end, longest = same_rates(covariates, gaps, first)
        rates = out[first * size : (first + 1) * size]
        find_rates(logs, effects, covariates[first], rates)
        table = tabulate(squares, rates, longest)
        for slot in range(SQUARINGS, SQUARINGS + table.squarings):
            clear(squares, shift + slot)
        for slot in range(TERMS, TERMS + table.terms):
            clear(squares, shift + slot)
        for step in range(first, end):
            _undo_gap(squares, table, gaps[step], counts[step * size :], shift)
        _undo_table(squares, table, shift)
        for i in range(states):  # a rate adds to its own entry of B, and takes from the diagonal
            staying = squares.cells[cell(squares, shift + TERMS + 1, i, i)]
            for j in range(states):
                moving = squares.cells[cell(squares, shift + TERMS + 1, j, i)]
                rates[i * states + j] *= (moving - staying) / table.pace
        first = end


@inline
def _undo_gap(squares: Squares, table: Table, gap: float, counts: Floats, shift: int) -> None:
    states, cells, spare = squares.states, raw(squares.cells), shift + TERMS
    slot = exponentiate(squares, table, gap)
    clear(squares, shift + slot)
    for i in range(states):  # of the sum of counts x log(entry / sum of its row)
        leaving = mass = 0.0
        for j in range(states):
            leaving += counts[i * states + j]
            mass += cells[cell(squares, slot, i, j)]
        for j in range(states):
            share = counts[i * states + j] / max(cells[cell(squares, slot, i, j)], 1e-300)
            cells[cell(squares, shift + slot, j, i)] = share - leaving / mass
    whole, fraction, _ = count_ticks(table, gap)
    while whole:
        bit = last_lane(whole)
        multiply(squares, shift + slot, slot - 1, spare)
        add(squares, spare, 1.0, shift + SQUARINGS + bit)
        multiply(squares, SQUARINGS + bit, shift + slot, shift + slot - 1)
        slot, whole = slot - 1, whole - (1 << bit)
    power = 1.0
    for term in range(TERMS + 1, TERMS + table.terms):
        power *= fraction
        add(squares, shift + slot, power, shift + term)


@routine
def _undo_table(squares: Squares, table: Table, shift: int) -> None:
    """Leaves the adjoint of B, the second term. That of the first is not needed, and is spare."""
    spare = shift + TERMS
    for slot in range(SQUARINGS + table.squarings - 1, SQUARINGS, -1):
        _undo_normalise(squares, slot, shift)
        multiply(squares, shift + slot, slot - 1, spare)
        add(squares, spare, 1.0, shift + slot - 1)
        multiply(squares, slot - 1, shift + slot, spare)
        add(squares, spare, 1.0, shift + slot - 1)
    _undo_normalise(squares, SQUARINGS, shift)
    for n in range(1, table.terms):
        add(squares, shift + SQUARINGS, 1 / _TICK_ROW_SUM, shift + TERMS + n)
    for n in range(table.terms - 1, 1, -1):
        multiply(squares, shift + TERMS + n, TERMS + n - 1, spare)
        add(squares, spare, 1 / n, shift + TERMS + 1)
        multiply(squares, TERMS + 1, shift + TERMS + n, spare)
        add(squares, spare, 1 / n, shift + TERMS + n - 1)


@routine
def _undo_normalise(squares: Squares, slot: int, shift: int) -> None:
    """This drops a part that would double with each squaring, only to cancel in the end."""
    cells = raw(squares.cells)
    for i in range(squares.states):
        mean = 0.0
        for j in range(squares.states):
            mean += cells[cell(squares, shift + slot, j, i)] * cells[cell(squares, slot, i, j)]
        for j in range(squares.states):
            cells[cell(squares, shift + slot, j, i)] -= mean
