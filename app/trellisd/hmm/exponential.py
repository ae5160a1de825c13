"""expm(Q x gap) for a rate matrix Q and many gaps, by uniformisation and a table of squarings.

Let `pace` be 8 times the greatest rate of leaving a state, and call 1 / pace a *tick*. Adding the
same number to all of Q's diagonal only scales its exponential, so for a fraction f of a tick

    expm(Q f / pace)  is in proportion to  sum_n f^n B^n / n!,    where B = Q / pace + I / 8.

B has no negative entry. Squaring the matrix of one tick gives those of 2, 4, 8, ... ticks, and a
gap's matrix is the series for its fraction times the squaring for each bit of its whole ticks.

Nothing is ever subtracted, so even a tiny entry keeps its digits, and a move that no chain of
jumps can make is exactly 0. No eigenvectors are needed, so Q need not have them. See Jensen,
"Markoff Chains as an Aid in the Study of Markoff Processes" (1953).
"""

from typing import NamedTuple

from trellisd.compiled import Floats, branch, inline
from trellisd.compiled.records import record
from trellisd.compiled.simd import LANES, first_lane, lanes_above, load_padded, raw, splat
from trellisd.compiled.simd_math import fma, store_padded
from trellisd.hmm.squares import Squares, add, cell, clear, multiply, normalise, row_sum

BITS = 62  # of a whole number of ticks
MOST_TICKS = 2.0**80  # a longer gap counts as this, which bounds the work of a step
MOST_TERMS = 128  # later ones underflow

# The slots: the squarings, the running product after each factor, and the terms B^n / n!.
SQUARINGS, PRODUCTS, TERMS = 0, BITS, 2 * BITS + 2


@record
class Table(NamedTuple):
    """What `tabulate` has put in the slots."""

    pace: float
    terms: int
    squarings: int


@inline
def slots_needed(states: int) -> int:
    # A state is at most K - 1 jumps away, and 12 more terms bring its entry to full precision.
    return TERMS + min(states + 12, MOST_TERMS)


@branch
def tabulate(squares: Squares, rates: Floats, longest: float) -> Table:
    """Prepare for gaps up to `longest`. `rates` is K x K, flat, with zeros on the diagonal."""
    pace = _uniformise(squares, rates)
    clear(squares, SQUARINGS)
    add(squares, TERMS, 1.0, SQUARINGS)
    add(squares, TERMS + 1, 1.0, SQUARINGS)
    terms, matters = 2, True
    while matters and TERMS + terms < slots_needed(squares.states):
        multiply(squares, TERMS + terms - 1, TERMS + 1, TERMS + terms)
        matters = _add_term(squares, terms)
        terms += 1
    normalise(squares, SQUARINGS)
    squarings = 1
    while squarings < BITS and float(1 << squarings) <= longest * pace:
        last = SQUARINGS + squarings - 1
        multiply(squares, last, last, last + 1)
        normalise(squares, last + 1)  # or the error in a row's sum would double each time
        squarings += 1
    return Table(pace, terms, squarings)


@inline
def find_pace(states: int, rates: Floats) -> float:
    fastest = 1e-300
    for i in range(states):
        fastest = max(fastest, row_sum(rates, i * states, states))
    return 8 * fastest


@inline
def _uniformise(squares: Squares, rates: Floats) -> float:
    """Set the first two terms, I and B, and give the pace."""
    states, cells, pace = squares.states, raw(squares.cells), find_pace(squares.states, rates)
    clear(squares, TERMS)
    clear(squares, TERMS + 1)
    for i in range(states):
        for j in range(states):
            cells[cell(squares, TERMS + 1, i, j)] = rates[i * states + j] * (1 / pace)
        staying = pace / 8 - row_sum(rates, i * states, states)
        cells[cell(squares, TERMS + 1, i, i)] = staying * (1 / pace)
        cells[cell(squares, TERMS, i, i)] = 1.0
    return pace


@inline
def _add_term(squares: Squares, n: int) -> bool:
    """Divide term `n` by n, and add it to the first squaring. Says whether that changed it."""
    cells, size, zero, changed = squares.cells, squares.size, splat(0.0), 0
    for at in range(0, size, LANES):
        term = load_padded(cells, (TERMS + n) * size + at, zero) * (1 / n)
        before = load_padded(cells, SQUARINGS * size + at, zero)
        store_padded(cells, (TERMS + n) * size + at, term)
        store_padded(cells, SQUARINGS * size + at, before + term)
        changed |= lanes_above(before + term, before)
    return changed != 0


@inline
def count_ticks(table: Table, gap: float) -> tuple[int, float, int]:
    """Whole ticks, a fraction, and how often the gap had to be halved to make those fit."""
    ticks, halvings = min(gap * table.pace, MOST_TICKS), 0
    while ticks >= 2.0**BITS:
        ticks, halvings = ticks / 2, halvings + 1
    return int(ticks), ticks - int(ticks), halvings


@inline
def exponentiate(squares: Squares, table: Table, gap: float) -> int:
    """The slot of a matrix that is expm(Q x gap) once its rows are normalised."""
    cells, size, zero = squares.cells, squares.size, splat(0.0)
    whole, fraction, halvings = count_ticks(table, gap)
    for at in range(0, size, 2 * LANES):  # Horner's rule, on two vectors at once
        beside, a, b = min(at + LANES, size - LANES), zero, zero
        for term in range(TERMS + table.terms - 1, TERMS - 1, -1):
            a = fma(a, fraction, load_padded(cells, term * size + at, zero))
            b = fma(b, fraction, load_padded(cells, term * size + beside, zero))
        store_padded(cells, PRODUCTS * size + at, a)
        store_padded(cells, PRODUCTS * size + beside, b)
    slot = PRODUCTS
    while whole:
        multiply(squares, slot, SQUARINGS + first_lane(whole), slot + 1)
        slot, whole = slot + 1, whole & (whole - 1)
    for _ in range(halvings):
        normalise(squares, slot)
        multiply(squares, slot, slot, slot + 1)
        clear(squares, slot)
        add(squares, slot + 1, 1.0, slot)
    return slot
