"""The terms in which each algorithm states its cost, so that a server can refuse work in time.

Costs are judged from sizes alone. Work is in rough nanoseconds, and memory in rough bytes.
"""

from typing import NamedTuple


class Shape(NamedTuple):
    steps: int
    states: int  # in the widest step
    cells: int  # scores in all
    listed: bool = False  # whether the steps are candidate lists
    parts: int = 1  # of each value that distances are measured between
    edges: float = 0.0  # the moves into a candidate list that are listed one by one


class MoveWork(NamedTuple):
    """Of going over the moves into one step."""

    best: float  # to find the best into each candidate
    summed: float  # to sum over them all
    backpointers: float = 0.0  # the extra, if any, to say where each best move came from


class Cost(NamedTuple):
    work: float  # on ordinary data
    memory: float
    redoing: float = 0.0  # the most that other data can add to the work
    saving: float = 0.0  # the part of the work that only weak evidence needs


class Estimate(NamedTuple):
    steps: int
    states: int
    cells: int
    work: float
    memory: int  # with the reply's records but without `table_bytes`
    worst_work: float  # on data that makes a fixed-lag decoder redo its window at every step
    step_work: float = 0.0  # of redoing one step
    generated: int = 0  # values that are drawn or forecast, and so not bounded by the input
    saving: float = 0.0  # as in `Cost`. No one is refused for work that may never be done


def add_up(shape: Shape, step_work: float, *costs: Cost) -> Estimate:
    work = memory = redoing = saving = 0.0
    for cost in costs:
        work, memory = work + cost.work, memory + cost.memory
        redoing, saving = redoing + cost.redoing, saving + cost.saving
    return Estimate(*shape[:3], work, int(memory), work + redoing, step_work, 0, saving)
