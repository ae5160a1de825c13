// A decoded device, from the server's answer to what the chart draws.

/** The server packs long lists of numbers, which is several times quicker than JSON's way. */
const unpacked = (text) => text && new Float64Array(Uint8Array.fromBase64(text).buffer);

/** The parts of a trace that hold steps. */
export function stepsOf(answer, stateCount) {
  const [path, readings] = [answer.path, answer.readings].map(unpacked);
  const { features, looks_back: looksBack } = answer.portrait;
  const columns = answer.names.map((name, at) => ({
    name,
    symbols: features[at]?.symbols,
    values: readings.subarray(at * path.length, (at + 1) * path.length),
  }));
  const row = (step) => columns.map((column) => cellOf(column, step));
  return {
    path: Int32Array.from(path),
    committed: path.length,
    breaks: answer.breaks,
    times: unpacked(answer.times),
    truth: unpacked(answer.truth),
    looksBack,
    // Any further columns are covariates.
    lanes: columns.slice(0, features.length).map((column) => laneOf(column, path, stateCount)),
    rows: (from, to) =>
      Array.from({ length: to - from }, (_, at) =>
        columns[1] ? row(from + at) : row(from + at)[0],
      ),
  };
}

function cellOf({ symbols, values }, step) {
  if (Number.isNaN(values[step])) return null;
  return symbols?.[values[step]] ?? Math.max(-1e308, Math.min(1e308, values[step]));
}

/** A state's level is the mean of its readings. */
function laneOf(column, path, stateCount) {
  const { symbols, values } = column;
  if (symbols) return { ...column, low: -0.5, high: symbols.length - 0.5 };
  const [sums, counts] = [new Float64Array(stateCount), new Float64Array(stateCount)];
  let [low, high] = [Infinity, -Infinity];
  for (let step = 0; step < path.length; step++) {
    if (!Number.isFinite(values[step])) continue;
    low = Math.min(low, values[step]);
    high = Math.max(high, values[step]);
    sums[path[step]] += values[step];
    counts[path[step]]++;
  }
  if (low > high) low = high = 0;
  const margin = Math.max((high - low) / 20, Math.abs(high) * 1e-9) || 1;
  const levels = sums.map((sum, state) => sum / counts[state]);
  return { ...column, levels, low: low - margin, high: high + margin };
}
