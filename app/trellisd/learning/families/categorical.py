"""Learning the probabilities of symbols."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from trellisd.checks import is_list
from trellisd.compiled import Cube, Floats, Ints
from trellisd.hmm import Categorical
from trellisd.hmm.readings import read_symbols
from trellisd.learning.data import as_list, id_of, sorted_ids, stack
from trellisd.learning.families.family import Observed, Parts
from trellisd.learning.kernels.structs import CATEGORICAL
from trellisd.learning.options import read_prior


class CategoricalFamily(Observed):
    code = CATEGORICAL
    options = ("symbols",)

    @staticmethod
    def fixed_by(start: Any) -> dict[str, Any]:
        return {"symbols": start.symbols}

    def _read(self, sequences: Any, options: Mapping[str, Any], start: Any) -> None:
        self.symbols = options.get("symbols") or sorted_ids(
            name for cell in self._cells(sequences) if (name := id_of(cell)) is not None
        )
        self.columns = len(self.symbols)
        index = {symbol: at for at, symbol in enumerate(self.symbols)}
        self.readings = stack(sequences, lambda steps: read_symbols(steps, index, 0, self.features))

    def _cells(self, sequences: Any) -> Iterator[Any]:
        """Whatever stands where a symbol should. Reading them is what refuses the rest."""
        name = self.features[0] if self.features else None
        for sequence in sequences:
            if name in getattr(sequence, "columns", ()):
                sequence = sequence[name]
            steps = as_list(sequence)
            for step in set(steps) if set(map(type, steps)) <= {str, int, type(None)} else steps:
                if isinstance(step, Mapping):
                    yield step.get(name)
                else:
                    yield step[0] if is_list(step) and len(step) else step

    @cached_property
    def _shares(self) -> Floats:
        counts = np.bincount(self.readings[self.seen].astype(np.int64), minlength=self.columns)
        return counts / int(counts.sum())

    def free_parameters(self, states: int) -> int:
        return states * (self.columns - 1)

    def bayes_prior(self, prior: Any, states: int) -> dict[str, Any]:
        shape = (states, self.columns)
        return {"rows_prior": read_prior(prior, "priors.emission", 1.0, shape).reshape(-1)}

    def neutral(self) -> Parts:
        return {"rows": self._shares}

    def soften(self, parts: Parts) -> None:
        parts["rows"] += 0.1 * (self._shares - parts["rows"])

    def symbols_seen(self) -> Ints:
        # The commonest symbols come first, so that only rare ones share a number.
        ranks = np.append(np.argsort(np.argsort(-self._shares, kind="stable")), self.columns) % 64
        codes = np.nan_to_num(self.readings[:, 0], nan=self.columns).astype(np.int64)
        seen: Ints = ranks.astype(np.int32)[codes]
        return seen

    def traits(self, parts: Parts) -> Cube:
        rows = parts["rows"]
        return np.dstack([rows @ np.arange(self.columns), np.sqrt(rows)])

    def load(self, emission: Any) -> Parts:
        return {"rows": emission.probabilities}

    def fields(self, parts: Parts) -> Parts:
        return {"probabilities": parts["rows"]}

    def emission(self, fields: Parts) -> Categorical:
        return Categorical(**fields, symbols=self.symbols, features=self.features)
