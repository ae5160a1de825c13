"""The options of `fit` that follow from the registry of emission families."""

from typing import Any, Literal, get_args, get_origin

import click

from trellisd.cli.documents import split_list
from trellisd.emissions import FAMILIES
from trellisd.emissions.parameters import Option
from trellisd.emissions.support import ABOVE_ZERO, NUMBERS, Support
from trellisd.errors import InvalidRequest
from trellisd.hmm import HMM

_PLAIN = {name: family for name, family in FAMILIES.items() if family.parameters}
(_IN_PARTS,) = FAMILIES.keys() - _PLAIN
_DEFAULT = next(name for name, family in _PLAIN.items() if not family.support.symbolic)


def family_options() -> list[click.Option]:
    help = (
        f"{', '.join(_PLAIN)}; none for a plain chain; or COLUMN=FAMILY,... for {_IN_PARTS} "
        f"columns. Default: {_DEFAULT}."
    )
    emission = click.Option(["--emission"], metavar="FAMILY", help=help, callback=_read_emission)
    declared = {option.name: option for each in _PLAIN.values() for option in each.fit_options()}
    return [emission, *map(_as_click, declared.values())]


def _as_click(option: Option) -> click.Option:
    takers = [name for name, family in _PLAIN.items() if option in family.fit_options()]
    flags = [f"--{option.name.replace('_', '-')}"]
    help = f"For {', '.join(takers) if len(takers) < 5 else 'numbers'}. {option.meaning}"
    if option.kind is bool:
        return click.Option(flags, is_flag=True, default=None, help=help)
    if get_origin(option.kind) is Literal:
        return click.Option(flags, type=click.Choice(get_args(option.kind)), help=help)
    if get_origin(option.kind) is list:
        return click.Option(flags, type=split_list, metavar="A,B", help=help)
    return click.Option(flags, type=get_args(option.kind)[0], metavar="N", help=help)


def _read_emission(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    """A family's name, or one for each column."""
    if text is None or "=" not in text:
        return text and click.Choice([*_PLAIN, "none"]).convert(text, option, context)
    pairs = [item.rpartition("=") for item in split_list(text)]
    choice = click.Choice(list(_PLAIN))
    chosen = {name.strip(): choice.convert(to.strip(), option, context) for name, _, to in pairs}
    if len(chosen) < len(pairs):
        raise click.BadParameter("A column is named twice. Give each one family.")
    return chosen


class Asked:
    """The emission to fit. `parts` has each one's family and its features, if those are known."""

    def __init__(
        self, emission: str | dict[str, str] | None, shape: dict[str, Any], start: HMM | None
    ) -> None:
        self._shape = {name: value for name, value in shape.items() if value is not None}
        first = start and start.emission
        self.parts: list[tuple[str, tuple[str, ...]]] = []
        if isinstance(emission, dict):
            self.parts = [(family, (column,)) for column, family in emission.items()]
        elif first and not emission:
            self.parts = [(part.type, part.features or ()) for part in first.factors]
        elif (emission or not start) and emission != "none":
            self.parts = [(emission or _DEFAULT, (first and first.features) or ())]
        self._in_parts = isinstance(emission, dict) or bool(first and first.type == _IN_PARTS)
        self.features = [name for _, names in self.parts for name in names]

    def supports(self, width: int) -> list[Support]:
        """For each of the `width` columns that are read."""
        if not self._in_parts:
            supports = [_PLAIN[self.parts[0][0]].support] * width
        else:
            supports = [_PLAIN[family].support for family, names in self.parts for _ in names]
        if self._shape.get("outliers"):
            supports = [each if each.symbolic else NUMBERS for each in supports]
        elif self._shape.get("zeros"):
            supports = [each.with_zeros() if each == ABOVE_ZERO else each for each in supports]
        takes = 1 if supports[0].symbolic and not self._in_parts else len(supports)
        if width != takes:
            raise InvalidRequest(f"This emission reads {takes} of the columns, not {width}.")
        return supports

    def request(self, features: list[str]) -> dict[str, Any]:
        """As `fit` takes it. `features` are the columns' names, as the file spells them."""
        if not self._in_parts:
            return {"type": self.parts[0][0], "features": features or None, **self._shape}
        parts: list[dict[str, Any]] = []
        spelt, unused = iter(features), dict(self._shape)
        for family, names in self.parts:
            own = self._shape.keys() & {option.name for option in _PLAIN[family].fit_options()}
            parts.append({"type": family, "features": [next(spelt) for _ in names]})
            parts[-1] |= {name: unused.pop(name, self._shape[name]) for name in own}
        return {"type": _IN_PARTS, "parts": parts, **unused}  # which the fit then refuses
