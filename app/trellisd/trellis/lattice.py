"""The layout of candidate lists that change from step to step."""

import math
from bisect import bisect_right
from itertools import accumulate, chain, pairwise, repeat
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from trellisd.checks import as_floats, read_ids
from trellisd.errors import InvalidRequest, NoPath
from trellisd.trellis.candidates import Candidate, bad_score, read_candidates
from trellisd.trellis.edges import Edges
from trellisd.trellis.kernels import moves as kinds
from trellisd.trellis.layout import TrellisLayout
from trellisd.trellis.settings import Settings
from trellisd.trellis.states import States, Value, place_of, read_value
from trellisd.trellis.transitions import GivenCost, GraphCost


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
        self._sizes = [0]  # like `_starts`, in bytes of ids and values
        self._arrays: dict[str, NDArray[Any]] = {}
        self._put("starts", 0, [0], np.int64)
        self._put("edge_starts", 0, [0], np.int64)

    def unshared(self) -> Self:
        return self

    def start(self, t: int) -> int:
        return self._starts[t]

    def starts(self, steps: int) -> NDArray[np.int64]:
        return self.moves.starts[:steps]

    def widest(self, first: int, end: int) -> int:
        starts = self._starts
        return max((starts[t + 1] - starts[t] for t in range(first, end)), default=0)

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
        return (
            self._sizes[-1] - self._sizes[0] + sum(array.nbytes for array in self._arrays.values())
        )

    def step(self, t: int) -> list[Candidate]:
        """Step `t`, as far as later steps depend on it."""
        span = slice(self._starts[t], self._starts[t + 1])
        scores = self._scores[span] or repeat(0.0)
        return list(map(Candidate, self.ids[span], scores, self.values[span], strict=False))

    def write(self, data: Any, at: int, index: int) -> NDArray[np.float64]:
        """Lay steps out from place `at`, over any that are there, and give their scores.

        `index` is the number that errors call the first of them.
        """
        moves, first = self.moves, self._starts[at]
        del self._starts[at + 1 :], self._sizes[at + 1 :]
        del self.ids[first:], self.values[first:], self._scores[first:]
        steps = read_candidates(data, index)
        flat = list(chain.from_iterable(steps))
        bounds = list(accumulate(map(len, steps), initial=0))
        scores = as_floats([candidate.score for candidate in flat], -math.inf)
        if not (good := scores < math.inf).all():
            bad = int(good.argmin())
            raise bad_score(flat[bad].score, index + bisect_right(bounds, bad) - 1)
        if not isinstance(self._transition, GivenCost):
            self._refuse_costs_from(flat, bounds, index)
        if callable(self._transition):
            self._scores += scores.tolist()
        self._starts += [first + bound for bound in bounds[1:]]
        self.check_width(max(map(len, steps)))

        ids = self.ids[self._starts[at - 1] : first] if at else []
        before = dict(zip(ids, range(len(ids)), strict=True))
        same: list[int] = []
        keys: list[int] = []
        edges = Edges()
        for t, step in enumerate(steps, index):
            ids, places = self._name(step, t, keys)
            same += map(before.get, ids, repeat(-1))
            if moves.kind == kinds.EDGES:
                self._connect(edges, step, ids, before, at + t - index, t)
            before = places

        self._put("starts", at + 1, self._starts[at + 1 :], np.int64)
        self._put("same", first, same, np.int32)
        if self._states:
            self._put("keys", first, keys, np.int32)
        if moves.kind == kinds.EDGES:
            offset = moves.edge_starts[first]
            ends, sources, costs = edges.allowed()
            self._put("edge_starts", first + 1, offset + ends, np.int64)
            self._put("edge_sources", offset, sources, np.int32)
            self._put("costs", offset, self.checked(costs), np.float64)
        elif moves.kind in (kinds.DISTANCE, kinds.LINE):
            self._place(first, bounds, index)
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
            if name in self._arrays:
                array = self._arrays[name][low:high]
                self._set(name, array - array[0] if name.endswith("starts") else array.copy())
        self._starts = [start - cut for start in self._starts[steps:]]
        del self._sizes[:steps], self.ids[:cut], self.values[:cut], self._scores[:cut]

    def _set(self, name: str, array: NDArray[Any]) -> None:
        self._arrays[name] = array
        setattr(self.moves, name, array)

    def _put(self, name: str, at: int, values: Any, dtype: type) -> None:
        array, end = self._arrays.get(name), at + len(values)
        if array is None or len(array) < end:
            old, array = array, np.empty(end + at, dtype)
            if old is not None:
                array[:at] = old[:at]
            self._set(name, array)
        array[at:end] = values

    def _refuse_costs_from(self, flat: list[Candidate], bounds: list[int], index: int) -> None:
        for n, candidate in enumerate(flat):
            if candidate.costs_from is not None:
                t = index + bisect_right(bounds, n) - 1
                raise InvalidRequest(
                    f"Step {t} has costs_from, which only a given transition reads. "
                    'Set transition to {"type": "given"}.',
                    t,
                )

    def _name(
        self, step: list[Candidate], t: int, keys: list[int]
    ) -> tuple[list[str], dict[str, int]]:
        """Record a step's ids, values and states. Gives the ids, and the place of each."""
        if not step:
            raise NoPath(f"Step {t} has no candidates. Give it at least one.", t)
        ids = [candidate.id for candidate in step]
        places = dict(zip(ids, range(len(ids)), strict=True)) if _all_text(ids) else {}
        if len(places) < len(ids):
            ids = list(read_ids(ids, f"Step {t}", t))
            places = dict(zip(ids, range(len(ids)), strict=True))
        values = [
            None if candidate.value is None else read_value(candidate.value, candidate.id, t)
            for candidate in step
        ]
        if self._states:
            numbers = self._states.numbers(ids, f"Step {t}", t)
            keys += numbers
            if known := self._states.values:
                values = [
                    known[k] if v is None else v for k, v in zip(numbers, values, strict=True)
                ]
        self.ids += ids
        self.values += values
        parts = sum(len(value) for value in values if type(value) is list)
        self._sizes.append(self._sizes[-1] + 140 * len(ids) + 4 * len("".join(ids)) + 32 * parts)
        return ids, places

    def _connect(
        self,
        edges: Edges,
        step: list[Candidate],
        ids: list[str],
        before: dict[str, int],
        at: int,
        t: int,
    ) -> None:
        transition = self._transition
        edges.begin_step(t)
        if isinstance(transition, GraphCost):
            edges.add_graph(transition, ids, before)
        elif callable(transition):
            edges.add_calls(transition, self.step(at - 1) if at else [], self.step(at), t)
        else:
            edges.add_given(step, before, t)

    def _place(self, first: int, bounds: list[int], index: int) -> None:
        moves, ids, values = self.moves, self.ids[first:], self.values[first:]
        try:
            places = self.read_places(list(map(place_of, ids, values, strict=True)))
        except InvalidRequest:
            for t, (low, high) in enumerate(pairwise(bounds), index):
                own = list(map(place_of, ids[low:high], values[low:high], repeat(t)))
                moves.parts = self.read_places(own, t).shape[1]
            raise
        moves.parts = places.shape[1]
        moves.kind = kinds.LINE if moves.parts == 1 else kinds.DISTANCE
        self._put("values", first * moves.parts, places.ravel(), np.float64)
        if moves.kind == kinds.LINE:
            starts = np.repeat(bounds[:-1], np.diff(bounds))
            order = np.lexsort((places[:, 0], starts))
            self._put("order", first, order - starts, np.int32)
            self._put("places", first, places.take(order), np.float64)


def _all_text(ids: list[Any]) -> bool:
    return set(map(type, ids)) == {str}


def as_candidates(scores: NDArray[np.float64], states: States | None) -> list[list[Candidate]]:
    """Rows of scores as candidate lists, which is what a cost function is given."""
    ids = (states or States.numbered(scores.shape[1])).ids
    return [list(map(Candidate, ids, row, strict=True)) for row in scores.tolist()]
