"""Learning a mixture of normals in each state."""

from collections.abc import Mapping
from typing import Any

from trellisd.checks import read_count
from trellisd.hmm import GaussianMixture
from trellisd.hmm.emission import Emission
from trellisd.learning.families.family import Parts
from trellisd.learning.families.gaussian import GaussianFamily


class MixtureFamily(GaussianFamily):
    options = ("covariance", "components")

    @staticmethod
    def fixed_by(start: Any) -> dict[str, Any]:
        return {"components": start.weights.shape[1]}

    def _read(self, sequences: Any, options: Mapping[str, Any], start: Any) -> None:
        self.columns = self.components = read_count(options.get("components", 2), "components", 1)
        super()._read(sequences, options, start)

    def load(self, emission: Any) -> Parts:
        return super().load(emission) | {"rows": emission.weights}

    def fields(self, parts: Parts) -> Parts:
        return {"weights": parts["rows"]} | self._component_fields(parts)

    def emission(self, fields: Parts) -> Emission:
        return GaussianMixture(**fields, features=self.features)
