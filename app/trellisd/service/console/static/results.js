// What a source shows its results through.
//
// A trace is a decoded sequence:
//   model, weight   what it was decoded with
//   live, first     whether it moves, and the number of its first step
//   path            each step's state, by its place in model.states
//   before          the state of the step before the first, if there was one
//   committed       how many steps are final; the rest are a preview
//   breaks          the steps where the path restarted
//   truth           each step's true state (NaN if unknown, -1 if not in the model), or null
//   lanes           for each feature { name, values, low, high } and `levels` or `symbols`
//   rows(from, to)  readings as JSON
//
// A sample is a sequence to tune on and to write calls for:
//   model                 a document, or a stored model's reference
//   observations, labels  as /v1/tune takes them
//   length, rows()        the readings that the call holds
//   file                  { name, columns, symbols } if they come from one

import { showCall } from "./calls.js";
import { clearChart, showChart } from "./chart.js";
import { stateLabel } from "./colours.js";
import { clearCurve, showCurve } from "./curve.js";
import { $, element, setText } from "./dom.js";
import { percent, whole } from "./format.js";

const LISTED_STATES = 16;
const main = document.querySelector("main");
let listedModel = null;

export function showTrace(trace) {
  main.classList.add("has-result");
  $("preview-mark").hidden = !trace.live;
  if (trace.model !== listedModel) listStates((listedModel = trace.model));
  showFigures(trace);
  showChart(trace);
}

export function showSample(sample, { lags, settings }) {
  showCurve(sample, lags, settings);
  showCall(sample, settings);
}

/** Puts `message` in place of the results. */
export function showWaiting(message) {
  main.classList.remove("has-result");
  $("empty").textContent = message;
  clearChart();
}

export function clearResults() {
  showWaiting("");
  showStatus("");
  clearCurve();
}

export function showStatus(text, live = false) {
  setText($("status"), text);
  $("status").classList.toggle("live", live);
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
  const figure = (value, name) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, value));
  const figures = [figure(whole(switches), switches === 1 ? "switch" : "switches")];
  if (known) figures.unshift(figure(percent(right / known), "right"));
  if (breaks.length)
    figures.push(figure(whole(breaks.length), breaks.length === 1 ? "break" : "breaks"));
  $("figures").replaceChildren(...figures);
}
