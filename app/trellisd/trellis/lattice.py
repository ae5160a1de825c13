"""The layout of candidate lists that change from step to step."""

import math
from contextlib import suppress
from itertools import accumulate, pairwise, repeat
from operator import is_not_none, length_hint, sub
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from trellisd.checks import as_array, as_floats, largest, read_ids
from trellisd.compiled import Matrix, Sizes
from trellisd.errors import InvalidRequest, NoPath
from trellisd.trellis.candidates import Candidate, Columns, bad_score, read_candidates
from trellisd.trellis.columns import (
    SEED,
    id_text,
    ids_as_places,
    read_id_column,
    read_value_column,
)
from trellisd.trellis.edges import Edges, called_edges, given_edges, graph_edges
from trellisd.trellis.kernels import moves as kinds
from trellisd.trellis.kernels.lists import find_names, sort_values
from trellisd.trellis.layout import TrellisLayout
from trellisd.trellis.settings import Settings
from trellisd.trellis.states import States, Value, place_of
from trellisd.trellis.transitions import GivenCost, GraphCost

_BLOCK = 4096  # candidates that stay in the cache while each of their fields is read
_SPARE = 2048  # entries that an array keeps for the next steps
_MOST_COUNTED = 200  # candidates in a step, beyond which sorting beats counting ranks


class Lattice(TrellisLayout):
    """The steps of one sequence or stream. It grows at its end and forgets from its start."""

    ids: list[str]
    values: list[Value]

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._states, self._transition = settings.state_set, settings.moves
        self.ids, self.values = [], []
        self._scores: list[float] = []  # kept only for a cost function
        self._starts = [0]
        self._weighed = self._weight = 0  # slots whose ids and values are counted, and their bytes
        self._arrays: dict[str, NDArray[Any]] = {}

    def unshared(self) -> Self:
        return self

    def start(self, t: int) -> int:
        return self._starts[t]

    def starts(self, steps: int) -> NDArray[np.int64]:
        return self.moves.starts[:steps]

    def widest(self, first: int, end: int) -> int:
        starts = self._starts[first : end + 1]
        return max(map(sub, starts[1:], starts, strict=False)) if first < end else 0

    def slots(self, path: NDArray[np.int32]) -> NDArray[Any]:
        return self.starts(path.shape[-1]) + path

    def by_state(self, scores: NDArray[np.float64], first: int, end: int) -> NDArray[np.float64]:
        starts, moves = self.moves.starts[first : end + 1], self.moves
        spread = np.full((end - first, moves.stride), -math.inf)
        steps = np.arange(end - first).repeat(np.diff(starts))
        spread[steps, moves.keys[starts[0] : starts[-1]]] = scores
        return spread.ravel()

    @property
    def nbytes(self) -> int:
        self._weight += self._weigh(self._weighed, len(self.ids))
        self._weighed = len(self.ids)
        return self._weight + sum(array.nbytes for array in self._arrays.values())

    def _weigh(self, low: int, high: int) -> int:
        ids, values = self.ids[low:high], self.values[low:high]
        parts = sum(map(length_hint, values)) if list in set(map(type, values)) else 0
        return 140 * len(ids) + 4 * len("".join(ids)) + 32 * parts

    def step(self, t: int) -> list[Candidate]:
        """Step `t`, as far as later steps depend on it."""
        span = slice(self._starts[t], self._starts[t + 1])
        scores = self._scores[span] or repeat(0.0)
        return list(map(Candidate, self.ids[span], scores, self.values[span], strict=False))

    def write(self, data: Any, at: int, index: int) -> NDArray[np.float64]:
        """Lay steps out from place `at`, over any that are there, and give their scores.

        `index` is the number that errors call the first of them.
        """
        size = _BLOCK // (length_hint(data[0]) + 1) + 1
        if len(data) > size and not callable(self._transition):
            with suppress(InvalidRequest, NoPath):  # which fault is named must not depend on blocks
                blocks = range(0, len(data), size)
                return np.concatenate([self._write(data[t : t + size], at + t, 0) for t in blocks])
        return self._write(data, at, index)

    def _write(self, data: Any, at: int, index: int) -> NDArray[np.float64]:
        columns = read_candidates(data, index)
        scores = as_floats(columns.scores, -math.inf)
        if len(scores) and not largest(scores) < math.inf:
            bad = int((scores < math.inf).argmin())
            raise bad_score(columns.scores[bad], index + columns.step_of(bad))
        if columns.costs_from and not isinstance(self._transition, GivenCost):
            t = index + columns.step_of(list(map(is_not_none, columns.costs_from)).index(True))
            raise InvalidRequest(
                f"Step {t} has costs_from, which only a given transition reads. "
                'Set transition to {"type": "given"}.',
                t,
            )
        self.check_width(widest := max(columns.widths))
        if callable(self._transition):
            self._scores[self._starts[at] :] = scores.tolist()
        try:
            rows = self._name(columns, at, index)
        except InvalidRequest, NoPath:
            self._find_fault(columns, at, index)
            raise
        if self.moves.kind == kinds.EDGES:
            self._connect(columns, at, index)
        elif self.moves.kind in (kinds.DISTANCE, kinds.LINE):
            self._place(rows, at, index, widest)
        return scores

    def drop(self, steps: int) -> None:
        moves, cut, end = self.moves, self._starts[steps], self._starts[-1]
        kept = dict.fromkeys(["same", "keys", "order", "places"], (cut, end))
        kept["values"] = cut * moves.parts, end * moves.parts
        kept["starts"] = steps, len(self._starts)
        if moves.kind == kinds.EDGES:
            kept["edge_starts"] = cut, end + 1
            kept["edge_sources"] = kept["costs"] = moves.edge_starts[cut], moves.edge_starts[end]
        for name, (low, high) in kept.items():
            if (array := self._arrays.get(name)) is not None:
                rest = array[low:high] - array[low] if name.endswith("starts") else array[low:high]
                if len(array) > 4 * len(rest) + _SPARE:  # a long message made it so
                    self._set(name, rest.copy())
                else:
                    array[: high - low] = rest
        self._starts = [start - cut for start in self._starts[steps:]]
        self._weight -= self._weigh(0, min(cut, self._weighed))
        self._weighed = max(self._weighed - cut, 0)
        del self.ids[:cut], self.values[:cut], self._scores[:cut]

    def _set(self, name: str, array: NDArray[Any]) -> None:
        self._arrays[name] = array
        setattr(self.moves, name, array)

    def _room(self, name: str, at: int, end: int, dtype: type) -> NDArray[Any]:
        """The array, with room up to `end`, and with what it holds before `at`."""
        array = self._arrays.get(name)
        if array is None or len(array) < end:
            old, array = array, np.empty(end + at, dtype)
            if old is not None:
                array[:at] = old[:at]
            self._set(name, array)
        return array

    def _put(self, name: str, at: int, values: NDArray[Any]) -> None:
        if at:
            end = at + len(values)
            self._room(name, at, end, values.dtype.type)[at:end] = values
        else:
            self._set(name, values)

    def _since(self, at: int) -> tuple[list[str], Sizes]:
        """The ids and starts of the steps from place `at` on, after any step before them."""
        before = max(at - 1, 0)
        starts = self.moves.starts[before : len(self._starts)]
        return self.ids[self._starts[before] :], starts - self._starts[before]

    def _name(self, columns: Columns, at: int, t: int) -> Matrix | None:
        """Record the ids, values and states. Gives a row for each value, if they are all alike.

        Errors name step `t`, so they are right only if it is the only one.
        """
        first, states = self._starts[at], self._states
        if first < self._weighed:
            self._weight -= self._weigh(first, self._weighed)
            self._weighed = first
        del self.ids[first:], self.values[first:]
        if 0 in columns.widths:
            raise NoPath(f"Step {t} has no candidates. Give it at least one.", t)
        self._starts[at:] = bounds = list(accumulate(columns.widths, initial=first))
        self._put("starts", at, as_array(bounds, "q"))

        ids, before = read_id_column(columns.ids, t), max(at - 1, 0)
        self.ids += ids
        try:
            text = id_text(self.ids[self._starts[before] :] if at else ids)
        except UnicodeEncodeError:
            read_ids(ids, f"Step {t}", t)  # which words the error
            raise
        starts = self.moves.starts[before : len(self._starts)]
        same = self._room("same", first, bounds[-1], np.int32)
        if not find_names(text, starts, text, starts, same, SEED):
            read_ids(ids, f"Step {t}", t)  # which words the error

        values: list[Value] = [None] * len(ids)
        rows = None
        if columns.values:
            values, rows = read_value_column(columns.values, columns.ids, t)
        if states:
            keys = states.numbers(ids, f"Step {t}", t)
            self._put("keys", first, as_array(keys, "i"))
            if (known := states.values) and rows is None:
                values = [known[k] if v is None else v for k, v in zip(keys, values, strict=True)]
                values, rows = read_value_column(values, ids, t)
        self.values += values
        return rows

    def _find_fault(self, columns: Columns, at: int, index: int) -> None:
        """Raise the error of the first step at fault, in ids, values or costs, by halving."""
        steps = len(columns.widths)
        for first, end in pairwise([0, steps // 2, steps] if steps > 1 else []):
            part = columns.part(first, end)
            try:
                self._name(part, at + first, index + first)
            except InvalidRequest, NoPath:
                self._find_fault(part, at + first, index + first)
                raise
            if isinstance(self._transition, GivenCost):
                self._given(part, at + first, index + first)

    def _given(self, columns: Columns, at: int, index: int) -> Edges:
        ids, starts = self._since(at)
        given = columns.costs_from or []
        given = [None] * (len(ids) - len(given)) + given
        return given_edges(given, ids, starts, index - bool(at))

    def _connect(self, columns: Columns, at: int, index: int) -> None:
        transition, first, t = self._transition, self._starts[at], index - bool(at)
        ids, starts = self._since(at)
        if isinstance(transition, GraphCost):
            edges = graph_edges(transition, ids, starts)
        elif callable(transition):
            steps = list(map(self.step, range(max(at - 1, 0), len(self._starts) - 1)))
            edges = called_edges(transition, steps, t).allowed(starts, t)
        else:
            edges = self._given(columns, at, index).allowed(starts, t)
        offset = self.moves.edge_starts.item(first) if at else 0
        ends = edges.ends[starts[1] - 1 :] + offset if at else np.append(0, edges.ends)
        self._put("edge_starts", first, ends)
        self._put("edge_sources", offset, edges.sources)
        self._put("costs", offset, self.checked(edges.costs))

    def _place(self, rows: Matrix | None, at: int, index: int, widest: int) -> None:
        moves, first, end = self.moves, self._starts[at], self._starts[-1]
        if rows is None and self.values[first:].count(None) == end - first:
            rows = ids_as_places(self.ids[first:])
        try:
            places = self.read_places(self._places(first, end) if rows is None else rows)
        except InvalidRequest:
            for t, (low, high) in enumerate(pairwise(self._starts[at:]), index):
                moves.parts = self.read_places(self._places(low, high, t), t).shape[1]
            raise
        moves.parts = parts = places.shape[1]
        moves.kind = kinds.LINE if parts == 1 else kinds.DISTANCE
        self._put("values", first * parts, places.ravel())
        if parts == 1:
            self._sort(at, widest)

    def _places(self, low: int, high: int, t: int | None = None) -> list[Any]:
        return list(map(place_of, self.ids[low:high], self.values[low:high], repeat(t)))

    def _sort(self, at: int, widest: int) -> None:
        values, first, end = self.moves.values, self._starts[at], self._starts[-1]
        order = self._room("order", first, end, np.int32)
        places = self._room("places", first, end, np.float64)
        sort_values(values, self.moves.starts[at : len(self._starts)], _MOST_COUNTED, order, places)
        for low, high in pairwise(self._starts[at:] if widest > _MOST_COUNTED else ()):
            if high - low > _MOST_COUNTED:
                order[low:high] = ranked = values[low:high].argsort(kind="stable")
                places[low:high] = values[low:high][ranked]


def as_candidates(scores: NDArray[np.float64], states: States | None) -> list[list[Candidate]]:
    """Rows of scores as candidate lists, which is what a cost function is given."""
    ids = (states or States.numbered(scores.shape[1])).ids
    return [list(map(Candidate, ids, row, strict=True)) for row in scores.tolist()]
