"""Reading a fit's sequences for the emission that it names."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from trellisd.checks import is_list, read_fields, read_ids
from trellisd.compiled import Matrix
from trellisd.data import Columns, Series, infer_columns, read_sequences
from trellisd.emissions import FAMILIES, Emission
from trellisd.emissions.independent import in_order
from trellisd.emissions.learner import Learner, Request
from trellisd.emissions.parameters import read_choice, read_flag
from trellisd.errors import InvalidRequest, shown
from trellisd.hmm import HMM
from trellisd.hmm.covariates import with_covariates
from trellisd.learning import brackets
from trellisd.learning.chains import ChainLearner
from trellisd.learning.conditions import Conditions
from trellisd.learning.glitches import find_glitches
from trellisd.learning.labels import Labels
from trellisd.learning.options import Options
from trellisd.learning.spacing import Spacing
from trellisd.learning.varying_chains import VaryingChainLearner


@dataclass(frozen=True)
class Training:
    """The readings, and a request for each factor of `family`, under the prefix of its fields.

    A plain Markov chain has no family, and readings with no columns. Where `outliers` are asked
    for, a request's readings have NaN in place of those.
    """

    series: Series
    family: type[Emission] | None
    requests: dict[str, Request]
    fixed: dict[str, Any] = field(default_factory=dict)  # see `read_fixed`
    conditions: Conditions | None = None  # of moves that differ from step to step

    def under(self, spacing: Spacing, covariates: Series | None) -> Training:
        """Begun anew after long gaps, and with what the moves depend on."""
        series, requests, conditions = self.series, self.requests, None
        if spacing.breaks is not None:
            series = replace(series, breaks=spacing.breaks)
            requests = {
                prefix: replace(request, series=replace(request.series, breaks=spacing.breaks))
                for prefix, request in requests.items()
            }
        if covariates and self.family:
            with_covariates(series.columns, covariates.columns.names or ())  # as the model will
        if covariates or spacing.gaps is not None:
            # Moves that are held are those where the covariates are 0, which must then stay put.
            centred = not self.fixed.keys() & {"transitions", "transition_rates"}
            conditions = Conditions(spacing, covariates, series.bounds, centred)
        return replace(self, series=series, requests=requests, conditions=conditions)

    def chain(self, states: int, start: HMM | None, smoothing: float) -> ChainLearner:
        if self.conditions is None:
            return ChainLearner(states, self.series, start)
        return VaryingChainLearner(states, self.series, start, self.conditions, smoothing)

    def learners(self, states: int) -> list[Learner]:
        return [request.family.new_learner(request, states) for request in self.requests.values()]

    def without(self, steps: dict[str, Any]) -> Training:
        """With a mask of `steps` left out of some of the requests."""
        requests = dict(self.requests)
        for prefix, mask in steps.items():
            if mask.any():
                series = _masked(requests[prefix].series, mask[:, None])
                requests[prefix] = replace(requests[prefix], series=series)
        return replace(self, requests=requests)


def _masked(series: Series, mask: Any) -> Series:
    return replace(series, values=np.ascontiguousarray(np.where(mask, np.nan, series.values)))


def read_training(
    emission: Any,
    sequences: Any,
    lengths: list[int],
    start: HMM | None,
    labels: Labels,
    options: Options,
    fixed: dict[str, Any],
) -> Training:
    given, prior = start.emission if start else None, options.priors.get("emission")
    if sequences is None:
        if emission is not None or given:
            raise InvalidRequest("An emission is learnt from readings. Give sequences.")
        if prior is not None:
            raise InvalidRequest("priors.emission needs an emission, and labels alone have none.")
        return Training(Series(np.empty((sum(lengths), 0)), Columns(()), lengths), None, {}, fixed)
    if start and not given:
        raise InvalidRequest("start has no emission, so it cannot explain sequences. Give it one.")

    family, whole = _read_options(emission, given)
    parts = family.factor_options(whole, given)
    starts = given.factors if given else [None] * len(parts)
    factors = list(map(_read_factor, parts.values(), starts, strict=True))
    columns = [
        _columns(*each, first, sequences) for each, first in zip(factors, starts, strict=True)
    ]
    brackets.check_width(sequences, sum(each.width for each in columns))
    order = None if "" in parts else whole.get("features", given and given.features)
    series = read_sequences(sequences, in_order(Columns.joined(columns), order))
    if not (labels.names or start or series.columns.names) and type(sequences[0]) is list:
        brackets.check_order(series, sequences)

    priors = [prior] if "" in parts else [None] * len(parts) if prior is None else prior
    if not is_list(priors) or len(priors) != len(parts):
        raise InvalidRequest("priors.emission must be a list with a prior, or null, for each part.")
    smoothing, requests = None if options.bayes else options.smoothing, {}
    for at, (prefix, (kind, settings)) in enumerate(zip(parts, factors, strict=True)):
        name, own = (
            f"priors.emission{f'[{at}]' * bool(prefix)}",
            series.taken(series.columns.find(columns[at].names)),
        )
        takes = kind.support.with_zeros() if settings.get("zeros") else kind.support
        if settings.get("outliers"):
            own = _masked(own, ~takes.holds(own.values))
            own = _masked(own, _glitches(own.values, labels, options, starts[at]))
        takes.check(own)
        held = frozenset(each.removeprefix(prefix) for each in fixed if each.startswith(prefix))
        request = requests[prefix] = Request(
            kind, own, settings, starts[at], labels.complete, smoothing, priors[at], name, held
        )
        if not request.seen.all() and not (found := request.seen.any(axis=0)).all():
            feature = own.columns.name(int(found.argmin())) or int(found.argmin())
            raise InvalidRequest(
                f"Feature {shown(feature)} is missing at every step. Leave it out."
            )
    return Training(series, family, requests, fixed)


def _glitches(values: Matrix, labels: Labels, options: Options, start: Emission | None) -> Any:
    """A mask. A value that `start` takes to be usual is left for the fitted states to judge."""
    found = np.transpose([find_glitches(c, labels.codes, options.spare_state) for c in values.T])
    if start and start.outliers:
        found &= (values < start.outliers.low) | (values > start.outliers.high)
    return found


def _read_options(emission: Any, start: Emission | None) -> tuple[type[Emission], dict[str, Any]]:
    options = dict(emission) if isinstance(emission, Mapping) else {"type": emission}
    options = {name: value for name, value in options.items() if value is not None}
    name = options.setdefault("type", start and start.type)
    family = FAMILIES[read_choice(name, "The emission type", tuple(FAMILIES))]
    known = ("type", "features", *(option.name for option in family.fit_options()))
    read_fields(options, f"A {name} emission", (), known)
    if start and name != start.type:
        raise InvalidRequest("emission.type differs from start's. Leave it out.")
    return family, options


def _read_factor(emission: Any, start: Emission | None) -> tuple[type[Emission], dict[str, Any]]:
    """The family and its options, among them those that `start` settles."""
    family, options = _read_options(emission, start)
    for name in options.keys() & {"features", "symbols"}:
        options[name] = read_ids(options[name], f"emission.{name}")
    for option in family.fit_options():
        if option.kind is bool:
            read_flag(options.get(option.name), f"emission.{option.name}")
    if start and start.outliers:
        options.setdefault("outliers", True)
    for name, value in start.fit_settings().items() if start else ():
        if value is not None and repr(options.setdefault(name, value)) != repr(value):
            raise InvalidRequest(f"emission.{name} differs from start's. Leave it out.")
    return family, options


def _columns(
    family: type[Emission], options: dict[str, Any], start: Emission | None, sequences: Any
) -> Columns:
    """Without `features`, frames name them."""
    names, symbolic = options.get("features"), family.support.symbolic
    found = Columns.of_numbers(len(names), names) if names else infer_columns(sequences)
    width = start.width if start else 1 if symbolic else found.width
    if names and len(names) != width:
        raise InvalidRequest(f"emission.features must name {width} here, no more or fewer.")
    symbols = options.get("symbols", ()) if symbolic else None
    lenient = frozenset(range(width * (family.support.boolean or options.get("ignore_unknown", 0))))
    return Columns((symbols,) * width, found.names if found.width == width else None, lenient)
