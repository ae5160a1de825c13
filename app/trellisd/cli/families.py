"""The options of `fit` that follow from the registry of emission families."""

from typing import Any, Literal, get_args, get_origin

import click

from trellisd.cli.documents import split_list
from trellisd.emissions import AUTO, FAMILIES
from trellisd.emissions.parameters import Option
from trellisd.errors import InvalidRequest
from trellisd.hmm import HMM
from trellisd.tables.training import NO_EMISSION

_PLAIN = {name: family for name, family in FAMILIES.items() if family.parameters}
(_IN_PARTS,) = FAMILIES.keys() - _PLAIN


def family_options() -> list[click.Option]:
    help = (
        f"{AUTO}, the default, which chooses from the data; {', '.join(_PLAIN)}; {NO_EMISSION} "
        f"for a plain chain; or COLUMN=FAMILY,... for {_IN_PARTS} columns."
    )
    emission = click.Option(["--emission"], metavar="FAMILY", help=help, callback=_read_families)
    declared = {option.name: option for each in _PLAIN.values() for option in each.fit_options()}
    return [emission, *map(_as_click, declared.values())]


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _as_click(option: Option) -> click.Option:
    takers = [name for name, family in _PLAIN.items() if option in family.fit_options()]
    flags = [_flag(option.name)]
    help = f"For {', '.join(takers) if len(takers) < 5 else 'numbers'}. {option.meaning}"
    if option.kind is bool:
        return click.Option(flags, is_flag=True, default=None, help=help)
    if get_origin(option.kind) is Literal:
        return click.Option(flags, type=click.Choice(get_args(option.kind)), help=help)
    if get_origin(option.kind) is list:
        return click.Option(flags, type=split_list, metavar="A,B", help=help)
    return click.Option(flags, type=get_args(option.kind)[0], metavar="N", help=help)


def _read_families(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    """A family's name, or one for each column."""
    if text is None or "=" not in text:
        choice = click.Choice([AUTO, *_PLAIN, NO_EMISSION])
        return None if text is None else choice.convert(text, option, context)
    pairs = [item.rpartition("=") for item in split_list(text)]
    choice = click.Choice(list(_PLAIN))
    chosen = {name.strip(): choice.convert(to.strip(), option, context) for name, _, to in pairs}
    if len(chosen) < len(pairs):
        raise click.BadParameter("A column is named twice. Give each one family.")
    return chosen


def asked_emission(shape: dict[str, Any], start: HMM | None) -> Any:
    """The `emission` of a fit, from the values of `family_options`."""
    options = {name: value for name, value in shape.items() if value is not None}
    emission = options.pop("emission", AUTO)
    if emission == NO_EMISSION:
        return emission
    if isinstance(emission, dict):
        return _in_parts([(family, [column]) for column, family in emission.items()], options)
    if emission != AUTO:
        return {"type": emission, **options}
    if start and start.emission and start.emission.type == _IN_PARTS:
        return _in_parts([(part.type, part.features) for part in start.emission.factors], options)
    if not start and options.keys() <= {"zeros", "outliers"}:
        return None  # auto gives both wherever they apply
    return options or None


def _in_parts(families: list[tuple[str, Any]], options: dict[str, Any]) -> dict[str, Any]:
    """Each option goes to every part whose family has it."""
    parts, unused = [], set(options)
    for family, features in families:
        own = options.keys() & {option.name for option in _PLAIN[family].fit_options()}
        parts.append({"type": family, "features": features} | {name: options[name] for name in own})
        unused -= own
    if unused:
        raise InvalidRequest(f"No family of this emission takes {_flag(min(unused))}.")
    return {"type": _IN_PARTS, "parts": parts}
