// A file's columns, as /v1/table gives them, turned into readings and labels.

const FEW = 256; // distinct values that a column of states may have
const FEW_NUMBERS = 12; // a numeric column with no more looks like labels, not readings

const fold = (name) => name.normalize("NFKC").toLowerCase().trim().replace(/\s+/g, " ");

/** The columns that have names, each with its `place` in the file and what it might be for. */
export function describeColumns(columns) {
  const uses = new Map();
  for (const { name } of columns) uses.set(name, (uses.get(name) ?? 0) + 1);
  const describe = (column, place) => {
    const distinct = countDistinct(column.values);
    return {
      ...column,
      place,
      unique: uses.get(column.name) === 1,
      mayLabel: distinct > 0 && distinct <= FEW,
      looksMeasured: column.numeric && distinct > FEW_NUMBERS && !alwaysRises(column.values),
    };
  };
  return columns.map(describe).filter((column) => column.name);
}

function countDistinct(values) {
  const seen = new Set();
  for (const value of values) if (value !== null && seen.add(value).size > FEW) break;
  return seen.size;
}

/** As times and row numbers do. */
const alwaysRises = (values) => values.every((value, row) => !row || value > values[row - 1]);

export const findColumn = (columns, name) =>
  columns.find((column) => column.name === name) ??
  columns.find((column) => fold(column.name) === fold(name));

export const idsOf = (column) =>
  (column.ids ??= column.values.map((value) => (value === null ? null : String(value))));

/** Each id's place in `known`: -1 if it has none, and NaN for a missing one. */
export function placesOf(ids, known) {
  const places = new Map(known.map((id, place) => [id, place]));
  return ids.map((id) => (id === null ? NaN : (places.get(id) ?? -1)));
}

/**
 * The readings of `columns`: in bulk as `observations`, and some at a time from `rows`.
 * `symbols` has an entry for each column, which is falsy if that holds numbers.
 */
export function readingsOf(columns, symbols) {
  const text = columns.find((column, at) => !symbols[at] && !column.numeric);
  if (text) throw new Error(text.problem);
  const cells = columns.map((column, at) => (symbols[at] ? idsOf(column) : column.values));
  const rows = (from = 0, to = undefined) => {
    const first = cells[0].slice(from, to);
    if (symbols[0] && cells.length === 1) return first;
    return first.map((_, row) => cells.map((values) => values[from + row]));
  };
  return { observations: symbols.some(Boolean) ? rows() : packed(columns), rows };
}

/** Packed numbers are several times quicker to write and to read than JSON's. */
function packed(columns) {
  const shape = [columns[0].values.length, columns.length];
  const numbers = new Float64Array(shape[0] * shape[1]);
  columns.forEach(({ values }, feature) => {
    for (let row = 0; row < shape[0]; row++) numbers[row * shape[1] + feature] = values[row] ?? NaN;
  });
  const bytes = new Uint8Array(numbers.buffer);
  const piece = 3 * 4096; // whole groups of three, so that the pieces join without padding
  let base64 = "";
  for (let at = 0; at < bytes.length; at += piece) {
    base64 += btoa(String.fromCharCode.apply(null, bytes.subarray(at, at + piece)));
  }
  return { dtype: "float64", shape, base64 };
}

/** A column as the chart draws it. */
export function laneOf(column, symbols) {
  const { name } = column;
  if (symbols) {
    return {
      name,
      symbols,
      values: placesOf(idsOf(column), symbols),
      low: -0.5,
      high: symbols.length - 0.5,
    };
  }
  const values = new Float64Array(column.values.length);
  let [low, high] = [Infinity, -Infinity];
  for (let row = 0; row < values.length; row++) {
    const value = (values[row] = column.values[row] ?? NaN);
    if (value < low) low = value;
    if (value > high) high = value;
  }
  const margin = Math.max((high - low) / 20, Math.abs(high) * 1e-9) || 1;
  return { name, values, low: low - margin, high: high + margin };
}

/** The lane with each state's level: the mean of the readings that `path` gives it. */
export function withLevels(lane, path, stateCount) {
  if (lane.symbols) return lane;
  const [sums, counts] = [new Float64Array(stateCount), new Float64Array(stateCount)];
  for (let step = 0; step < path.length; step++) {
    if (Number.isNaN(lane.values[step])) continue;
    sums[path[step]] += lane.values[step];
    counts[path[step]]++;
  }
  return { ...lane, levels: sums.map((sum, state) => sum / counts[state]) };
}
