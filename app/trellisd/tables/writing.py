"""Tables as CSV, in which a user's text stays text when a spreadsheet opens it, or as Parquet."""

import io
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, BinaryIO

import polars as pl

from trellisd.errors import InvalidRequest
from trellisd.tables.cells import NUMBER, fold
from trellisd.tables.table import Table, as_text
from trellisd.wire.codec import count

_ROWS_AT_ONCE, _BLOCKS_AT_ONCE = 2**16, 3
_FIRST_ROWS = 100
_EXPLANATION = ("score", "transition_cost", "cumulative_score", "break")
_QUOTED = r'[,"\n\r;\t]'  # spreadsheets in some regions split on the last two
_FORMULA = r"^\s*[-=+@]"
_PLAIN = r'(?:-[0-9]+(?:\.[0-9]+)?(?:e-?[0-9]+)?|[^-=+@\s,";][^,"\n\r;\t]*)?'  # needs neither
_ID = r"^\s*(0[0-9]|[0-9]{16,}\s*$)"  # a number would lose its zeros or its last digits


def record_names(explain: bool, confidence: bool, surprise: bool) -> list[str]:
    """The columns that these settings add after `state_id`."""
    names = [*["confidence"] * bool(confidence), *["surprise"] * bool(surprise)]
    return [*names, *_EXPLANATION * bool(explain)]


def record_columns(result: Any, names: Sequence[str], **ready: Any) -> list[Sequence[Any]]:
    """The cells under `record_names`, from the records of a path or of a stream's commits.

    Some columns may be `ready`, and `surprise` must be.
    """
    return [
        ready[name]
        if ready.get(name) is not None or name == "surprise"
        else [int(record.is_break) for record in result.steps]
        if name == "break"
        else [getattr(record, name) for record in result.steps]
        for name in names
    ]


def output_names(kept: Sequence[str], added: Sequence[str]) -> list[str]:
    names = list(kept)
    for i, name in enumerate(kept):
        if fold(name) in map(fold, added):  # such as the state_id of an earlier run
            while names[i] in kept:
                names[i] = f"input_{names[i]}"
    return [*names, *added]


def write_rows(
    file: BinaryIO,
    names: Sequence[str],
    added: Sequence[Any],
    table: Table | None,
    parquet: bool,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> None:
    """The `added` columns, with these `names`, after the table's own."""
    names = output_names(table.names if table else [], names)
    if parquet:
        write_parquet(file, names, table, added)
        return
    file.write(as_csv([[name] for name in names]))
    columns = [*(table.cells if table else []), *added]
    starts = range(0, len(columns[0]), _ROWS_AT_ONCE)
    blocks = ([cells[start : start + _ROWS_AT_ONCE] for cells in columns] for start in starts)
    with ThreadPoolExecutor(_BLOCKS_AT_ONCE) as pool:
        written = pool.map(as_csv, blocks, buffersize=_BLOCKS_AT_ONCE)
        for start, data in zip(starts, written, strict=True):
            progress(start, len(columns[0]))
            file.write(data)


def as_csv(columns: Sequence[Any]) -> bytes:
    """The rows of columns that are lists, arrays or Polars series."""
    frame = _as_texts(columns)
    # Checking all the text at once is quicker than cell by cell, and usually finds nothing.
    plain = _plain_csv(frame.head(_FIRST_ROWS)) and _plain_csv(frame)
    return plain or _joined(_escaped(frame))


def csv_rows(columns: Sequence[Any]) -> list[str]:
    """The same, row by row and without line ends."""
    frame = _escaped(_as_texts(columns))
    return frame.select(pl.concat_str(pl.all(), separator=",")).to_series().to_list()


def _series(cells: Any) -> pl.Series:
    return cells if isinstance(cells, pl.Series) else pl.Series(cells, strict=False)


def _as_texts(columns: Sequence[Any]) -> pl.DataFrame:
    return pl.DataFrame({f"c{at}": as_text(_series(cells)) for at, cells in enumerate(columns)})


def _joined(frame: pl.DataFrame) -> bytes:
    frame.write_csv(data := io.BytesIO(), include_header=False, quote_style="never")
    return data.getvalue()


def _plain_csv(frame: pl.DataFrame) -> bytes | None:
    """If no cell needs escaping."""
    data = _joined(frame)
    if count(data, "\n,") != [len(frame), len(frame) * (frame.width - 1)]:
        return None
    plain = pl.Series([data]).cast(pl.String).str.contains(rf"\A(?:{_PLAIN}[,\n])*\z")
    return data if plain[0] else None


def _escaped(frame: pl.DataFrame) -> pl.DataFrame:
    plain = frame.select(pl.all().str.contains(f"^{_PLAIN}$").all()).row(0, named=True)
    text = pl.col([name for name, is_plain in plain.items() if not is_plain])
    formula = text.str.contains(_FORMULA) & ~text.str.contains(rf"(?i)^\s*(?:{NUMBER})\s*$")
    frame = frame.with_columns(pl.when(formula).then("'" + text).otherwise(text).name.keep())
    quoted = '"' + text.str.replace_all('"', '""', literal=True) + '"'
    special = text.str.contains(_QUOTED)
    return frame.with_columns(pl.when(special).then(quoted).otherwise(text).name.keep())


def write_parquet(
    file: BinaryIO, names: Sequence[str], table: Table | None, added: Sequence[Any]
) -> None:
    """The table's columns, as numbers or times where that loses nothing, and then the `added`."""
    kept = [typed_column(table, column) for column in range(len(table.names))] if table else []
    columns: dict[str, pl.Series] = {}
    for at, (name, cells) in enumerate(zip(names, [*kept, *added], strict=True), 1):
        name = name or f"column{at}"
        while name in columns:  # Parquet needs a name of its own for each
            name += f"_{at}"
        columns[name] = _series(cells)
    words = [n for n, cells in columns.items() if cells.dtype == pl.Enum and "state_id" in n]
    frame = pl.DataFrame(columns).lazy().cast(dict.fromkeys(words, pl.String))
    try:
        frame.sink_parquet(file, compression="snappy")
    except pl.exceptions.ComputeError as error:  # as which Polars reports a full disk
        raise OSError(str(error).rpartition("IO error: ")[2]) from None


def typed_column(table: Table, column: int) -> pl.Series:
    cells = table.cells.to_series(column)
    if table.form == "parquet" or cells.dtype != pl.String:
        return cells
    cells = cells.replace("", None) if (cells == "").any() else cells
    with suppress(InvalidRequest):
        if not table.holds_numbers(column):
            return table.times(column) if cells.count() else cells
        notes: list[str] = []
        numbers = pl.Series(table.numbers([column], notes)[:, 0], nan_to_null=True)
        if not (notes or cells.str.contains(_ID).any()):
            whole = cells.cast(pl.Int64, strict=False)
            return whole if whole.count() == numbers.count() else numbers
    return cells
