// What a source shows its results through.
//
// A trace is a decoded sequence:
//   model, weight   what it was decoded with
//   reference       the model as a call names it: the document, or a stored name and version
//   looksBack       whether a score depends on earlier readings
//   live, first     whether it moves, and the number of its first step
//   path            each step's state, by its place in model.states
//   before          the state of the step before the first, if there was one
//   committed       how many steps are final; the rest are a preview
//   breaks          the steps where the path restarted
//   times, clock    each step's time, and { dates, timezone }, if there are times
//   truth           each step's true state (NaN if unknown, -1 if not in the model), or null
//   lanes           for each feature { name, values, low, high } and `levels` or `symbols`
//   rows(from, to)  readings as JSON
//
// A sample is what to tune on and to write calls for:
//   subject                       stays the same for as long as a lag curve holds
//   tune(lags, weight, signal)    the answer of /v1/tune
//   model                         as `reference`
//   steps(), length, note         a call's { observations, times }, their count, and a word on them
//   file                          { name, options, document } of the model, if the steps come from one

import { showCall } from "./calls.js";
import { clearChart, showChart } from "./chart.js";
import { stateLabel } from "./colours.js";
import { clearCurve, showCurve } from "./curve.js";
import { $, element, figure, setText } from "./dom.js";
import { percent, whole } from "./format.js";
import { obstacle } from "./health.js";

const LISTED_STATES = 16;
const bench = $("bench");
let listedModel = null;
let status = {};
let waitingText = "";

export function showTrace(trace) {
  bench.classList.add("has-result");
  bench.classList.remove("stale");
  $("preview-mark").hidden = !trace.live;
  if (trace.model !== listedModel) listStates((listedModel = trace.model));
  showFigures(trace);
  showChart(trace);
}

export function showSample(sample, { lags, settings }) {
  showCurve(sample, lags, settings);
  showCall(sample, settings);
}

/** Until the next trace, what is shown does not answer the settings. */
export function markStale() {
  bench.classList.add("stale");
}

/** Puts `message` in place of the results. */
export function showWaiting(message) {
  bench.classList.remove("has-result");
  waitingText = message;
  refreshStatus();
  clearChart();
}

export function clearResults() {
  showWaiting("");
  showStatus("");
  clearCurve();
}

export function showStatus(text, live = false) {
  status = { text, live };
  refreshStatus();
}

/** Whatever a source says, the status tells first of what cuts the page off. */
function refreshStatus() {
  setText($("status"), obstacle() ?? status.text ?? "");
  $("status").classList.toggle("live", Boolean(status.live && !obstacle()));
  setText(
    $("empty"),
    obstacle() && waitingText.endsWith("…") ? "Waiting for the server." : waitingText,
  );
}

function listStates(model) {
  const items = model.states.slice(0, LISTED_STATES).map((_, state) => stateLabel(model, state));
  const unlisted = model.states.length - items.length;
  if (unlisted) items.push([`and ${whole(unlisted)} more`]);
  $("states").replaceChildren(...items.map((item) => element("li", {}, ...item)));
}

function showFigures({ path, committed, truth, breaks }) {
  let [switches, known, right] = [0, 0, 0];
  for (let step = 0; step < committed; step++) {
    if (step && path[step] !== path[step - 1]) switches++;
    if (truth && !Number.isNaN(truth[step])) known++;
    if (truth?.[step] === path[step]) right++;
  }
  const figures = [figure(whole(switches), switches === 1 ? "switch" : "switches")];
  if (known) figures.unshift(figure(percent(right / known), "right"));
  if (breaks.length)
    figures.push(figure(whole(breaks.length), breaks.length === 1 ? "break" : "breaks"));
  $("figures").replaceChildren(...figures);
}

addEventListener("obstacle", refreshStatus);
