"""The wire types of emissions, made from what each family declares."""

from functools import reduce
from operator import or_
from typing import Annotated, Any, Literal

from msgspec import defstruct

from trellisd.emissions import AUTO, FAMILIES, Emission
from trellisd.emissions.parameters import Option, Parameter
from trellisd.wire.models import EMISSION, FIT_EMISSION
from trellisd.wire.schema import Request, described

_FEATURES = Option("features", list[str], "The names of the columns.")


def _as_option(parameter: Parameter) -> Option:
    """With one feature, the axes of features may be left out."""
    axes = parameter.axes.split(" x ")
    depths = sorted({len(axes), len(axes) - axes.count("features")}, reverse=True)
    kinds = [reduce(lambda inner, _: list[inner], range(depth), float) for depth in depths]  # type: ignore[valid-type,arg-type,return-value]
    return Option(parameter.name, reduce(or_, kinds), f"{parameter.axes}.", parameter.required)


def _struct(name: str, options: list[Option], part: Any, **more: Any) -> Any:
    """`part` stands where an option holds other emissions."""
    fields: list[Any] = []
    for field, kind, meaning, required in options:
        kind = list[part] if kind == list[Emission] else kind
        shown = Annotated[Any, described(kind if required else kind | None, meaning)]
        fields.append((field, shown) if required else (field, shown, None))
    return defstruct(name, fields, bases=(Request,), kw_only=True, **more)


def _emission(family: type[Emission], part: Any = None) -> Any:
    options = [*map(_as_option, family.parameters), *family.options, *[_FEATURES] * (not part)]
    namespace = {"__doc__": family.__doc__}
    return _struct(
        f"{family.__name__}Emission", options, part, tag=family.type, namespace=namespace
    )


def _fit_options(name: str, families: list[type[Emission]], part: Any = None) -> Any:
    names = [*[AUTO] * bool(part), *(each.type for each in families)]
    types = Option("type", Literal[*names], "The family.", not part)
    own = {option.name: option for each in families for option in each.fit_options()}
    return _struct(name, [types, _FEATURES, *own.values()], part)


def _kinds() -> dict[str, Any]:
    every = list(FAMILIES.values())
    plain = [family for family in every if family.parameters]
    part = reduce(or_, map(_emission, plain))
    wholes = [_emission(family, part) for family in every if family not in plain]
    options = _fit_options("EmissionOptions", every, _fit_options("PartOptions", plain))
    return {
        EMISSION: reduce(or_, [*wholes, None], part),
        FIT_EMISSION: Literal[*(AUTO, *FAMILIES)] | options | None,
    }


STAND_INS = _kinds()
