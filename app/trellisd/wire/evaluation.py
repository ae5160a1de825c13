"""How well decoded states match true ones."""

from typing import Annotated, Literal

from trellisd.wire.schema import Count, Reply, about


class Agreement(Reply):
    """How well some states match the labels."""

    accuracy: float
    macro_f1: Annotated[float, about("The mean F1 score of the states that are true or found.")]
    confusion: Annotated[list[list[Count]], about("Steps, by [true state][found state].")]
    switches: Annotated[Count, about("Between labelled steps of one sequence.")]


class Evaluation(Agreement):
    """The decoded states against the labels, beside each step judged `alone`."""

    true_switches: Count
    alone: Agreement
    states: Annotated[list[str], about("The order of `confusion`.")]
    steps: Annotated[Count, about("Those with a label.")]
    held_out: Annotated[Literal["sequences", "stretches"] | None, about("`null` with a `model`.")]
    folds: Count
    warnings: list[str]
