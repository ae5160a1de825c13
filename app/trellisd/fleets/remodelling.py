"""Carrying devices over to another definition of their fleet."""

import numpy as np

from trellisd.compiled import Matrix, OutMatrix
from trellisd.errors import InvalidRequest, shown
from trellisd.fleets.decoding import Decoder
from trellisd.fleets.definition import Definition
from trellisd.fleets.records import (
    ANCHOR,
    FLOOR,
    GUESS,
    NODE,
    SINCE,
    STATE,
    VALUES,
    Held,
)


def check_change(old: Definition, new: Definition) -> None:
    for name in "by", "time":
        if (was := getattr(old, name)) != (now := getattr(new, name)):
            raise InvalidRequest(
                f"The fleet's {name} is {shown(was)}, and cannot become {shown(now)}. Keep it, or "
                "delete the fleet and make it again."
            )


class Remodelling:
    def __init__(self, old: Decoder, new: Decoder) -> None:
        self._old, self._new = old, new
        was, now = old.definition, new.definition
        self._same_states = set(was.model.states) == set(now.model.states)
        # For each new column, the old one that holds the same thing.
        before = {each: at for at, each in enumerate(_columns(old))}
        self._sources = {
            at: before[each] for at, each in enumerate(_columns(new)) if each in before
        }
        self._same_columns = len(self._sources) == len(before) == now.columns.width
        self.needs_flush = not (self._same_states and self._same_columns and now.decodes_like(was))

    def carry(self, held: Held) -> Held:
        old, new = self._old, self._new
        heads = np.tile(new.head.fresh(), (len(held.heads), 1))
        heads[:, :ANCHOR] = held.heads[:, :ANCHOR]
        if self._same_states:
            self._carry_path(held, heads)
        else:
            heads[:, [STATE, GUESS, NODE]], heads[:, SINCE:ANCHOR] = -1, 0
        if old.definition.model == new.definition.model:
            heads[:, new.head.watch :] = held.heads[:, old.head.watch :]
        else:
            heads[:, new.head.watch] = held.heads[:, old.head.watch]  # unusual until shown not
        if not self._same_columns:  # a repeat of the last commit could not be known any more
            heads[:, FLOOR] = np.nextafter(heads[:, FLOOR], np.inf)

        values = np.full((len(held.rows), new.definition.columns.width), np.nan)
        for column, source in self._sources.items():
            values[:, column] = held.rows[:, VALUES + source]
            if (covariate := column - new.emission.width) >= 0:
                last = held.heads[:, old.head.covariates + source - old.emission.width]
                heads[:, new.head.covariates + covariate] = last
        for factor in new.emission.factors:  # what a new family cannot take counts as missing
            if not (factor.outliers or factor.takes.symbolic):
                own = new.emission.columns.find(factor.features)
                values[:, own] = np.where(
                    factor.takes.holds(values[:, own]), values[:, own], np.nan
                )
        rows = np.hstack([held.rows[:, :VALUES], values, held.rows[:, old.stamp_at :]])
        return Held(heads, rows, held.starts, held.counts)

    def _carry_path(self, held: Held, heads: OutMatrix) -> None:
        old, new = self._old, self._new
        was, now = old.definition.model.states, new.definition.model.states
        places = {state: at for at, state in enumerate(was)}
        sources = np.array([places[state] for state in now])
        targets = np.append(sources.argsort(), -1)  # so that -1 stays none
        heads[:, [STATE, GUESS]] = targets[held.heads[:, [STATE, GUESS]].astype(np.intp)]
        layers = new.definition.settings.min_duration
        same_layers = layers == old.definition.settings.min_duration

        def carried(first: int, end: int) -> Matrix:
            rows = held.heads[:, first:end].reshape(len(heads), -1, len(was))[:, :, sources]
            if not same_layers:  # every path is free to move on
                free = rows.max(axis=1)
                rows = np.full((len(heads), layers, len(now)), -np.inf)
                rows[:, 0] = free
            return rows.reshape(len(heads), -1)

        waits = held.heads[:, NODE] // len(was) * same_layers
        heads[:, NODE] = np.where(heads[:, NODE] < 0, -1, waits * len(now) + heads[:, STATE])
        heads[:, ANCHOR : new.head.alpha] = carried(ANCHOR, old.head.alpha)
        if new.definition.settings.confidence:
            had = old.definition.settings.confidence  # if not, the best paths stand in for the sums
            sums = (old.head.alpha, old.head.covariates) if had else (ANCHOR, old.head.alpha)
            heads[:, new.head.alpha : new.head.covariates] = carried(*sums)


def _columns(decoder: Decoder) -> list[tuple[object, ...]]:
    """What tells each column apart: its name or else its place, its symbols and its role."""
    columns = decoder.definition.columns
    return [
        (columns.name(at) or (at, columns.width), symbols, at < decoder.emission.width)
        for at, symbols in enumerate(columns.symbols)
    ]
