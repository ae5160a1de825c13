"""What the page sends about a file: a line of JSON with the user's choices, and then its bytes.

The server keeps nothing between calls. Each reads the file anew, as a command would.
"""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from trellisd.errors import InvalidRequest
from trellisd.hmm import HMM
from trellisd.service.admission.calls import admit_decodes
from trellisd.service.admission.limits import Limits
from trellisd.service.http.call import CallContext
from trellisd.service.inputs import read_model
from trellisd.tables import Hints, Table, read_table
from trellisd.tables.decoding import Decoded, decode_sequences, split_steps
from trellisd.tables.sequences import Roles
from trellisd.tables.steps import StepReader
from trellisd.tables.training import Training
from trellisd.trellis import Settings
from trellisd.wire.schema import Count, Request, Weight


class Choices(Request):
    """Named as the command line's options."""

    encoding: Literal["utf-8-sig", "cp1252", "cp1250", "cp1251", "cp932", "gb18030", "utf-16"] = (
        "utf-8-sig"
    )
    separator: Literal[",", ";", "\t", "|"] | None = None
    decimal: Literal[".", ","] | None = None
    header_line: Count | None = None
    columns: list[str] = msgspec.field(default_factory=list)
    by: list[str] | None = None
    time: list[str] | None = None
    timezone: str | None = None
    time_unit: str | None = None
    date_order: str | None = None
    one_sequence: bool = False
    labels: str | None = None
    emission: str | None = None
    states: Any = None
    model: Any = None
    fold_models: list[Any] = msgspec.field(default_factory=list)  # from an earlier evaluation
    lag: Count | None = None
    transition_weight: Weight = 1.0
    lags: list[Count] | None = None
    device: str | None = None  # the one to draw
    guess: list[str] = msgspec.field(default_factory=list)  # the roles that the user has not set
    segments: bool = False
    parquet: bool = False


class Upload:
    def __init__(self, request: dict[str, Any], context: CallContext) -> None:
        self._bytes: bytes = request.pop("file")
        self.choices = given = Choices.read(request)
        self.context = context
        self.notes: list[str] = []
        self.hints = Hints(
            given.separator, given.decimal, given.header_line, given.encoding, given.columns
        )

    def tell(self, *notes: str) -> None:
        self.notes += notes

    def roles(self) -> Roles:
        given = self.choices
        clock = (given.timezone, given.time_unit, given.date_order) if given.time else (None,) * 3
        return Roles.read(given.by, given.time, *clock, given.one_sequence)

    def table(self, hints: Hints) -> Table:
        table = read_table(self._bytes, hints)
        self.tell(*table.notes)
        return table

    def new_training(self) -> Training:
        given = self.choices
        emission = given.emission and {"type": given.emission}
        return Training(self.roles(), emission, None, None, given.labels, (), self.tell)

    def training(self) -> tuple[Training, dict[str, Any]]:
        """The file's sequences, and the arguments of a fit."""
        training = self.new_training()
        hints = training.wanted(self.hints)
        training.add(self.table(hints), hints)
        if max(map(len, training.sequences)) == 1:
            mend = "Check --by" if self.choices.by else "Give the file a row for each step"
            raise InvalidRequest(f"No sequence has a second row, so there is no move. {mend}.")
        training.require_states(self.choices.states)
        arguments = training.arguments()
        if "emission" in arguments:
            training.allow_zeros(arguments["emission"])
        return training, arguments | {"states": self.choices.states}

    def decoder(self) -> dict[str, Any]:
        return {"lag": self.choices.lag, "transition_weight": self.choices.transition_weight}


class Steps:
    """An upload as its model reads it."""

    def __init__(self, upload: Upload) -> None:
        self._upload = upload
        self.model = read_model(upload.choices.model, upload.context.find_model)
        settings = {"model": self.model.to_dict()}
        self._reader = reader = StepReader(settings, upload.hints, upload.roles(), upload.tell)
        self.table = table = upload.table(reader.hints)
        labels = table.find([upload.choices.labels] if upload.choices.labels else [])
        self.label_column = labels[0] if labels else None
        # A model that was fitted with no labels may read the very column that now holds them.
        taken = [at for at in labels if table.names[at] not in reader.hints.names]
        self.sequences = reader.pick_columns(table, taken)
        self.names = [table.names[column] for column in reader.columns]
        self._rows = reader.read(table)
        self.series = split_steps(self.sequences, self._rows, self.model, reader.form)

    def admit(self, decodes: int = 1) -> None:
        limits, decoder = self._upload.context.limits, self._upload.decoder()
        work = admit_series(limits, self.model, decoder, self.series)
        limits.check("max_work_seconds", decodes * work / 1e9)

    def decode(self) -> Decoded:
        self.admit()
        upload = self._upload
        settings = upload.decoder() | {"explain": False}
        return decode_sequences(self.sequences, self._rows, self._reader, settings, [], upload.tell)


def admit_series(
    limits: Limits, model: HMM, decoder: dict[str, Any], series: Sequence[Any]
) -> float:
    settings = Settings(model=model, explain=False, **decoder)
    return admit_decodes(limits, settings, [("observations", each, None) for each in series])
