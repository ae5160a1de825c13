"""A sentence on what was chosen for each column."""

import numpy as np

from trellisd.emissions.learner import Request
from trellisd.errors import shown
from trellisd.learning.auto.survey import Survey
from trellisd.learning.auto.trials import Part

_LAWS = {
    "gaussian": "a normal law",
    "gaussian_mixture": "a mixture of {components} normal laws",
    "student_t": "a law with heavy tails",
    "gamma": "a skewed law",
    "lognormal": "a skewed law",
    "von_mises": "angles",
    "poisson": "counts",
    "negative_binomial": "bursty counts",
    "bernoulli": "on or off",
    "categorical": "symbols",
}


def describe(survey: Survey, parts: list[Part], requests: list[Request]) -> list[str]:
    """`requests` hold the readings that the parts were fitted to."""
    sentences = {}
    for part, request in zip(parts, requests, strict=True):
        options = dict(part.options)
        law = f"{part.type} ({_LAWS[part.type].format(**options)})"
        law += ", with exact zeros" * ("zeros" in options)
        law += ", a little blurred" * ("blur" in options)
        joint = part.type.startswith("gaussian") and "covariance" not in options
        for at, name in enumerate(part.names):
            others = [shown(other) for other in part.names if other != name and joint]
            if len(others) > 5:
                others = [f"{len(others)} other columns"]
            beside = f", together with {', '.join(others)}" * bool(others)
            place = [column.name for column in survey.columns].index(name)
            lost = int(np.isnan(request.series.values[:, at]).sum())
            lost -= int(np.isnan(survey.series.values[:, place]).sum())
            wild = f"; {lost:,} wild reading{'s were' if lost > 1 else ' was'} left out" * (
                lost > 0
            )
            sentences[name] = (
                f"Column {shown(name) if survey.named else name} is {law}{beside}{wild}."
            )
    return [sentences[column.name] for column in survey.columns]
