"""The one error that is trellisd's own doing."""

from trellisd.errors import TrellisError


class Fault(TrellisError):
    code = "internal"

    def __init__(self) -> None:
        super().__init__("trellisd failed. Its log has the cause.")
