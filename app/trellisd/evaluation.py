"""Measuring decoded states against true ones, on steps that the model was not fitted to."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trellisd import learning
from trellisd.checks import read_count
from trellisd.data import Clock, Series, as_steps, is_table, read_series, read_times_of, read_whole
from trellisd.data.reading import naming_sequence
from trellisd.errors import InvalidRequest, TrellisError, shown
from trellisd.hmm import HMM
from trellisd.learning.labels import read_labels, read_lengths
from trellisd.trellis import Settings, decode
from trellisd.wire.evaluation import Agreement, Evaluation

FOLDS, MAX_FOLDS = 5, 100
_MOST_STATES = 2000  # the confusion matrix has the square of this
DECODER_SETTINGS = ("lag", "transition_weight", "min_duration")
Piece = tuple[int, slice]  # some steps of a sequence
Codes = NDArray[np.integer]


def evaluate_sequences(
    sequences: Any = None,
    *,
    labels: Any = None,
    model: HMM | None = None,
    times: Any = None,
    timezone: str | None = None,
    time_unit: str | None = None,
    folds: int | None = None,
    progress: Callable[[learning.Progress], object] | None = None,
    admit: Callable[[HMM], object] = lambda model: None,
    fold_models: list[HMM] | None = None,
    **options: Any,
) -> Evaluation:
    """Decode the sequences with `model`, or else each of `folds` parts with a fit to the others.

    The `options` are `max_gap`, the `DECODER_SETTINGS`, and with no model those of `fit`.
    `admit` sees each fitted model before it decodes, and may refuse that work by raising.
    `fold_models` collects them. Given again, for other decoder settings, it spares the fits.
    """
    if sequences is None or labels is None:
        raise InvalidRequest("An evaluation needs sequences of readings, and their labels.")
    options = {name: value for name, value in options.items() if value is not None}
    decoder = {name: options.pop(name) for name in DECODER_SETTINGS if name in options}
    decoder |= {"max_gap": options.get("max_gap"), "explain": False, "on_break": "restart"}
    Settings.from_dict(decoder)  # a mistake in these need not wait for a fit
    data = _Labelled(sequences, labels, times, Clock(timezone, time_unit))
    if model is not None:
        if unused := [*options.keys() - {"max_gap"}, *["folds"] * (folds is not None)]:
            raise InvalidRequest(f"{min(unused)} is for fitting. Leave it out, or the model.")
        data.require_states_of(model)
        data.test(model, decoder, data.whole, data.whole, held_out=False)
        return data.report(None, 0, [])

    if (folds := FOLDS if folds is None else read_count(folds, "folds", 2)) > MAX_FOLDS:
        raise InvalidRequest(f"folds is {shown(folds)}. Use at most {MAX_FOLDS}.")
    held_out, parts = data.folds(folds)
    if "max_work" in options:
        options["max_work"] /= len(parts)
    warnings: dict[str, None] = {}
    models = [] if fold_models is None else fold_models
    for number, (training, test) in enumerate(parts, 1):

        def show(now: learning.Progress, number: int = number) -> None:
            if progress:
                stage = f"fold {number} of {len(parts)}, {now.stage}"
                overall = round((number - 1 + now.overall) / len(parts), 3)
                progress(replace(now, stage=stage, overall=overall))

        if len(models) < number:
            fitted = data.fit(training, progress=show if progress else None, **options)
            warnings |= dict.fromkeys(fitted.warnings)
            models.append(fitted.model)
        else:
            data.require_states_of(models[number - 1])
        admit(model := models[number - 1])
        for state in set(data.labels_in(test)) - set(model.states):
            warnings[
                f"Every step labelled {shown(state)} is in one fold, so none can be found."
            ] = None
        data.test(model, decoder, test, training, held_out=True)
    return data.report(held_out, len(parts), list(warnings))


class _Labelled:
    """Sequences with their true states, and the states found for them so far.

    States are held end to end as their places in `states`, with -1 where there is no label.
    """

    def __init__(self, sequences: Any, labels: Any, times: Any, clock: Clock) -> None:
        lengths = read_lengths(sequences, "sequences")
        known = read_labels(labels, lengths)
        if not known.names:
            raise InvalidRequest("Every label is null, so there is nothing to compare with.")
        if len(known.names) > _MOST_STATES:
            raise InvalidRequest(
                f"The labels name {len(known.names):,} states. Use at most {_MOST_STATES:,}."
            )
        self.states, self.truth = list(known.names), known.codes
        self.times = None if times is None else read_times_of(times, lengths, clock)
        self.sequences = [_sliceable(each) for each in sequences]
        self.firsts = np.cumsum([0, *lengths])
        self.whole = [(at, slice(0, length)) for at, length in enumerate(lengths) if length]
        self.decoded, self.alone = np.zeros_like(self.truth), np.zeros_like(self.truth)

    def _steps(self, piece: Piece) -> slice:
        first = self.firsts[piece[0]]
        return slice(first + piece[1].start, first + piece[1].stop)

    def _codes_in(self, pieces: Sequence[Piece]) -> Codes:
        return np.concatenate([self.truth[self._steps(piece)] for piece in pieces])

    def labels_in(self, pieces: Sequence[Piece]) -> list[str]:
        return [self.states[code] for code in np.unique(self._codes_in(pieces)) if code >= 0]

    def require_states_of(self, model: HMM) -> None:
        if not model.emission:
            raise InvalidRequest("The model has no emission, so it cannot decode readings.")
        if set(model.states).isdisjoint(self.states):
            raise InvalidRequest(
                f"No label names a state: the labels are {shown(self.states)}, and the model's "
                f"states {shown(list(model.states))}. Use the same ids for both."
            )

    def folds(self, count: int) -> tuple[Any, list[tuple[list[Piece], list[Piece]]]]:
        """What is held out, and each fold's pieces to fit and to test.

        Labelled sequences are dealt out in turn. A lone one is cut into stretches.
        """
        labelled = [piece for piece in self.whole if self.truth[self._steps(piece)].max() >= 0]
        if len(labelled) > 1:
            tests = [labelled[fold::count] for fold in range(min(count, len(labelled)))]
            held = [{at for at, _ in test} for test in tests]
            rest = [[piece for piece in self.whole if piece[0] not in own] for own in held]
            return "sequences", list(zip(rest, tests, strict=True))
        ((at, span),) = labelled
        steps = np.flatnonzero(self.truth[self._steps(labelled[0])] >= 0)
        if len(steps) < 2 * count:
            raise InvalidRequest(f"{len(steps)} labelled steps are too few for {count} folds.")
        cuts = [0, *(int(steps[fold * len(steps) // count]) for fold in range(1, count)), span.stop]
        others, parts = [piece for piece in self.whole if piece[0] != at], []
        for a, b in pairwise(cuts):
            around = [(at, slice(*ends)) for ends in ((0, a), (b, span.stop)) if ends[0] < ends[1]]
            parts.append(([*others, *around], [(at, slice(a, b))]))
        return "stretches", parts

    def fit(self, pieces: Sequence[Piece], **options: Any) -> learning.Fit:
        names = np.array([*self.states, None], object)
        if self.times is not None:
            options["times"] = [self.times[self._steps(piece)] for piece in pieces]
        try:
            return learning.fit(
                [self.sequences[at][span] for at, span in pieces],
                labels=[names[self.truth[self._steps(piece)]] for piece in pieces],
                **options,
            )
        except TrellisError as error:
            raise _renumbered(error, pieces) from None

    def test(
        self,
        model: HMM,
        decoder: dict[str, Any],
        pieces: Sequence[Piece],
        training: Sequence[Piece],
        held_out: bool,
    ) -> None:
        """A step alone gets its likeliest state, given the labels' shares in `training`."""
        assert model.emission
        assert model.columns
        self.states += [state for state in model.states if state not in self.states]
        codes = np.array(list(map(self.states.index, model.states)))
        counts = np.bincount(self._codes_in(training) + 1, minlength=len(self.states) + 1)[1:]
        prior, settings = np.log(counts[codes] + 0.5), Settings(model=model, **decoder)
        wanted = model.columns
        if held_out:  # a symbol that only this fold has is no evidence
            symbolic = {at for at, symbols in enumerate(wanted.symbols) if symbols}
            wanted = replace(wanted, lenient=wanted.lenient | symbolic)
        for at, span in pieces:
            steps = self._steps((at, span))
            try:
                with naming_sequence(0):
                    values = read_series(self.sequences[at][span], wanted).values
                    series = Series(values, model.columns, times=self.times and self.times[steps])
                    self.decoded[steps] = codes[decode(settings, series).indices]
            except TrellisError as error:
                raise _renumbered(error, [(at, span)]) from None
            scores = model.emission.score(model.read(series)[0].values)
            self.alone[steps] = codes[(scores + prior).argmax(axis=1)]

    def report(self, held_out: Any, folds: int, warnings: list[str]) -> Evaluation:
        steps = np.flatnonzero(self.truth >= 0)
        truth, size = self.truth[steps], len(self.states)
        joined = np.diff(np.searchsorted(self.firsts, steps, "right")) == 0

        def switches(states: Codes) -> int:
            return int(np.count_nonzero((states[1:] != states[:-1]) & joined))

        def compare(found: Codes) -> dict[str, Any]:
            pairs = truth.astype(np.int64) * size + found
            confusion = np.bincount(pairs, minlength=size * size).reshape(size, size)
            hits, either = np.diag(confusion), confusion.sum(axis=0) + confusion.sum(axis=1)
            return {
                "accuracy": float(hits.sum() / len(truth)),
                "macro_f1": float(np.mean(2 * hits[either > 0] / either[either > 0])),
                "confusion": confusion.tolist(),
                "switches": switches(found),
            }

        return Evaluation(
            **compare(self.decoded[steps]),
            true_switches=switches(truth),
            alone=Agreement(**compare(self.alone[steps])),
            states=self.states,
            steps=len(steps),
            held_out=held_out,
            folds=folds,
            warnings=warnings,
        )


def _sliceable(sequence: Any) -> Any:
    if type(sequence) is Series:
        return sequence
    return read_whole(sequence) if is_table(sequence) else as_steps(sequence)


def _renumbered(error: TrellisError, pieces: Sequence[Piece]) -> TrellisError:
    """A refusal that counts among `pieces`, as one that counts among the caller's sequences."""
    if not (named := re.match(r"In sequences\[(\d+)\]", error.detail)):
        return error
    at, span = pieces[int(named[1])]
    detail, step = f"In sequences[{at}]{error.detail[named.end() :]}", error.step
    if step is not None:
        detail = detail.replace(f"step {step}", f"step {(step := step + span.start)}", 1)
    return type(error)(detail, step)
