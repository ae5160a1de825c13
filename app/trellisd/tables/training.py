"""Reading tables as the sequences and labels of a fit."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from trellisd.data import Series
from trellisd.emissions import FAMILIES
from trellisd.emissions.support import ABOVE_ZERO, Support
from trellisd.errors import InvalidRequest, TrellisError, shown
from trellisd.hmm import HMM
from trellisd.learning.auto import Automatic, settle_family
from trellisd.tables.columns import (
    COVARIATE,
    Kind,
    Kinds,
    check_header,
    kind_of,
    lay_out,
    read_labels,
    read_readings,
    stand_in,
)
from trellisd.tables.layout import Hints
from trellisd.tables.sequences import Roles, Sequences, numbered_in, read_names
from trellisd.tables.table import Table, Tell

NO_EMISSION = "none"


@dataclass
class Training:
    """Takes in tables, of which the first settles the columns, and gives a fit's arguments."""

    roles: Roles
    emission: Any  # as a fit takes it, or NO_EMISSION for a plain chain
    start: HMM | None
    priors: Any  # one on the emission implies a family
    labels: str | None
    covariates: Sequence[str]
    tell: Tell

    features: list[str] = field(default_factory=list)  # as the first table spells them
    chosen: list[str] = field(default_factory=list)  # their columns, even if the model names none
    left_out: dict[str, str] = field(default_factory=dict)
    tables: list[Sequences] = field(default_factory=list)
    sequences: list[Series] = field(default_factory=list)
    known: list[Any] = field(default_factory=list)
    _titles: list[str] = field(default_factory=list)
    _held: list[Kind] = field(default_factory=list)  # by each feature's column
    _bounded: list[int] = field(default_factory=list)  # the features with `outliers`

    def __post_init__(self) -> None:
        self._asked: Sequence[str] = ()  # the features, if the emission names them
        self.emission = settle_family(self.emission, (), self.start, self.priors)
        if isinstance(self.emission, Automatic):
            self._asked, self.emission = read_names(self.emission.features, "features"), None
        if self.start and not self.start.emission and self.emission is None:
            self.emission = NO_EMISSION
        self.covariates = self.covariates or (self.start.covariates if self.start else ())
        self._parts = _parts_of(self.emission, self.start)

    def wanted(self, hints: Hints) -> Hints:
        """With the names to look for, given those of the user."""
        expected = self._asked or [name for part in self._parts for name in part.features]
        return replace(hints, names=stand_in(hints.names, expected))

    def add(self, table: Table, hints: Hints, title: str = "") -> None:
        """`title` goes before a fit's refusal of one of its steps."""
        labels, covariates = (
            table.find([self.labels] if self.labels else []),
            table.find(self.covariates),
        )
        names, roles = self.features or hints.names, self.roles
        others = len(table.names) - len({*roles.by, *roles.time}) - len(labels) - len(covariates)
        if self.emission is None and not (self.start or names or others):
            self.emission = NO_EMISSION  # there is nothing but labels to learn from
        chain = self.emission == NO_EMISSION
        taken, kinds = [*labels, *covariates], None if chain else self._kinds()
        found, columns, left_out = lay_out(
            table, roles, () if chain else names, kinds, taken, self.tell
        )
        if not self.tables:
            among_others = not self._parts and len(columns) < len(table.names)
            named = table.headed or covariates or among_others
            self.chosen = [table.names[column] for column in columns]
            table.find(self.chosen)  # refuses two columns of one name
            self.features = self.chosen if named else list(names)
            self.covariates = [table.names[column] for column in covariates]
            self.left_out = left_out
            self._settle_reading(table, columns)
        spelt = self._names() and [*self._names(), *self.covariates]
        held = [*self._held, *[COVARIATE] * len(covariates)]
        series = read_readings(
            table, [*columns, *covariates], held, spelt or self.covariates, self.tell, self._bounded
        )
        if columns:
            check_header(table, hints, series.columns.symbols[0])
        whole = Series(series.values[found.rows(slice(None))], series.columns, times=found.times)
        self.sequences += [whole[span] for span in found.spans()]
        for column in labels:
            self.known += found.split(read_labels(table, column))
        self.tables.append(found)
        self._titles.append(title)

    def arguments(self) -> dict[str, Any]:
        """For `fit`."""
        chain = self.emission == NO_EMISSION
        given = {
            "sequences": None if chain and not self.covariates else self.sequences,
            "labels": self.known or None,
            "emission": None if chain else self._request(),
            "start": self.start,
            "times": [each.times for each in self.sequences] if self.roles.time else None,
            "covariates": list(self.covariates) or None,
        }
        return {name: value for name, value in given.items() if value is not None}

    def allow_zeros(self, emission: Any) -> None:
        """Set `zeros` on each part whose family takes only positive readings, if it meets a 0."""
        for part in emission.get("parts", [emission]):
            family = FAMILIES.get(part.get("type"))
            if not family or family.support != ABOVE_ZERO or part.get("zeros"):
                continue
            columns = self.sequences[0].columns
            for at in columns.find(part.get("features")):
                if count := sum(np.count_nonzero(s.values[:, at] == 0) for s in self.sequences):
                    part["zeros"] = True
                    self.tell(
                        f"Column {shown(columns.name(at) or at)} is exactly 0 at {count:,} of the "
                        f"steps, so its {family.type} gets zeros: a probability of just that."
                    )

    def require_states(self, states: Any) -> None:
        table = self.tables[0].table
        if states is None and not self.start and not any(map(any, self.known)):
            mend = f"Name the true states with {table.option('labels', 'COLUMN')}"
            if self.labels:
                mend = f"The column {shown(self.labels)} is empty. Fill it in"
            raise InvalidRequest(f"{mend}, or give {table.option('states', 'N')}.")

    @contextmanager
    def naming_rows(self) -> Iterator[None]:
        """Give a refusal of some step its place in the tables."""
        try:
            yield
        except TrellisError as error:
            before = 0
            for found, title in zip(self.tables, self._titles, strict=True):
                if error.step is not None and numbered_in(error) < before + len(found):
                    raise type(error)(title + found.located(error, -before).detail) from None
                before += len(found)
            raise

    def _kinds(self) -> Kinds:
        if not self._parts:
            return "any" if self.labels else "numbers and flags"
        support = self._parts[0].support
        return (
            "symbols" if support.symbolic else "numbers and flags" if support.boolean else "numbers"
        )

    def _settle_reading(self, table: Table, columns: Sequence[int]) -> None:
        if not self._parts:  # the fit chooses, from what the columns hold
            self._held = [kind_of(table, column) for column in columns]
            self._bounded = list(range(len(columns)))
            return
        first = self._parts[0]
        readers = [part for part in self._parts for _ in part.features]
        readers = readers or [first] * (1 if first.support.symbolic else len(columns))
        if len(readers) != len(columns):
            raise InvalidRequest(
                f"This emission reads {len(readers)} of the columns, not {len(columns)}."
            )
        self._held = [
            "symbol" if part.support.symbolic else "flag" if part.support.boolean else "number"
            for part in readers
        ]
        self._bounded = [at for at, part in enumerate(readers) if part.bounded]

    def _names(self) -> Sequence[str]:
        """Of the features in the model. Those of a start stay as they are."""
        kept = self.start.features if self.start else None
        return kept or self.features

    def _request(self) -> Any:
        """The emission, with its features spelt as in the table."""
        if self.start and self.start.features:
            return self.emission
        names = iter(self._names())

        def respelt(part: Any) -> Any:
            if not isinstance(part, Mapping):
                return part
            if isinstance(part.get("parts"), list | tuple):
                return {**part, "parts": list(map(respelt, part["parts"]))}
            listed = _listed(part.get("features"))
            return {**part, "features": [next(names, n) for n in listed]} if listed else part

        return respelt(self.emission)


class _Part(NamedTuple):
    support: Support
    features: Sequence[str]  # if it names them
    bounded: bool  # by `outliers`


def _parts_of(emission: Any, start: HMM | None) -> list[_Part]:
    """Those asked for, in the order of their features. It is empty where the fit will choose.

    The fit is also what refuses a faulty request.
    """
    if start and (first := start.emission):
        readers = {name: part for part in first.factors for name in part.features or ()}
        named = [(readers[name], [name]) for name in first.features or ()] or [(first, [])]
        return [_Part(part.support, names, bool(part.outliers)) for part, names in named]
    asked, parts = emission if isinstance(emission, Mapping) else {"type": emission}, []
    for part in _listed(asked.get("parts")) or [asked]:
        if isinstance(part, Mapping) and (family := FAMILIES.get(str(part.get("type")))):
            names = list(map(str, _listed(part.get("features"))))
            parts.append(_Part(family.support, names, bool(part.get("outliers"))))
    return parts


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else ()
