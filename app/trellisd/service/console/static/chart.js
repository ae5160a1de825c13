// The chart's behaviour: which steps are in view, and which one is explained.

import { darkScheme } from "./colours.js";
import { $ } from "./dom.js";
import { whole } from "./format.js";
import { MAX_LANES, drawTrace } from "./plot.js";
import { Scale } from "./scale.js";
import { clearExplanation, explain } from "./why.js";

const FEWEST_STEPS = 30;
const canvas = $("chart");

let trace = null;
let view = null; // { from, count }
let pointed = null;
let pinned = false; // by a click, a tap or a key. A passing pointer then changes nothing
let frame = 0;

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

export const isPointing = () => pointed !== null;

export function showChart(newTrace) {
  trace = newTrace;
  view ??= { from: 0, count: trace.path.length };
  canvas.style.setProperty("--lanes", Math.min(trace.lanes.length, MAX_LANES));
  $("zoom").hidden = trace.live || trace.path.length <= FEWEST_STEPS;
  refresh();
}

export function clearChart() {
  trace = view = pointed = null;
  pinned = false;
  clearExplanation();
}

export function release() {
  pointed = null;
  pinned = false;
  refresh();
}

/** Until the user points, a switch is explained: a stream's newest, or one in a file's middle. */
function explainedStep() {
  if (pointed !== null) return pointed;
  const { path, committed, live } = trace;
  let step = live ? committed - 1 : committed >> 1;
  while (step > 0 && path[step] === path[step - 1]) step--;
  return step;
}

function refresh() {
  if (!trace) return;
  const step = explainedStep();
  const { first, path, model } = trace;
  canvas.ariaValueMin = first;
  canvas.ariaValueMax = first + path.length - 1;
  canvas.ariaValueNow = first + step;
  canvas.ariaValueText = `Step ${whole(first + step)}: ${model.states[path[step]]}`;
  $("scroll").max = path.length - view.count;
  $("scroll").value = view.from;
  $("scroll").disabled = view.count === path.length;
  $("release").hidden = !pinned;
  $("why-hint").hidden = pinned;
  explain(trace, step);
  cancelAnimationFrame(frame);
  frame = requestAnimationFrame(() => trace && drawTrace(canvas, trace, view, step));
}

function moveView(from, count) {
  view = { from: clamp(Math.round(from), 0, trace.path.length - count), count };
  refresh();
}

function point(step, pin = true) {
  pinned = pin;
  pointed = clamp(step, 0, trace.path.length - 1);
  moveView(clamp(view.from, pointed - view.count + 1, pointed), view.count);
}

/** Zooms on the explained step if it is in view, else on the middle. */
function zoom(factor) {
  if (!trace || $("zoom").hidden) return;
  const step = explainedStep();
  const inView = step >= view.from && step < view.from + view.count;
  const count = clamp(Math.round(view.count * factor), FEWEST_STEPS, trace.path.length);
  moveView((inView ? step : view.from + view.count / 2) - count / 2, count);
}

/** The first step of the next run of one state, or of the one before. */
function nextSwitch(step, direction) {
  const { path } = trace;
  do step += direction;
  while (step > 0 && step < path.length && path[step] === path[step - 1]);
  return step;
}

const KEYS = {
  ArrowLeft: (step) => point(step - 1),
  ArrowRight: (step) => point(step + 1),
  ArrowDown: (step) => point(step - 1),
  ArrowUp: (step) => point(step + 1),
  PageUp: (step) => point(nextSwitch(step, -1)),
  PageDown: (step) => point(nextSwitch(step, 1)),
  Home: () => point(0),
  End: () => point(Infinity),
  Escape: release,
  "+": () => zoom(1 / 3),
  "=": () => zoom(1 / 3),
  "-": () => zoom(3),
};

canvas.addEventListener("keydown", (event) => {
  if (!trace || !KEYS[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  KEYS[event.key](explainedStep());
});

const stepUnder = (event) => new Scale(trace, view, canvas.clientWidth).nearest(event.offsetX);

canvas.addEventListener("click", (event) => trace && point(stepUnder(event)));
canvas.addEventListener("pointermove", (event) => {
  if (trace && (event.buttons || !pinned)) point(stepUnder(event), pinned);
});

// A live trace stands still while it is pointed at, or has a step pinned.
canvas.addEventListener("pointerleave", () => trace?.live && !pinned && release());
$("release").addEventListener("click", () => {
  canvas.focus();
  release();
});
canvas.addEventListener("blur", ({ relatedTarget }) => {
  if (trace?.live && !pinned && relatedTarget !== $("pause")) release();
});
canvas.addEventListener("focus", () => {
  if (trace && canvas.matches(":focus-visible")) point(explainedStep(), pinned);
});

$("zoom-in").addEventListener("click", () => zoom(1 / 3));
$("zoom-out").addEventListener("click", () => zoom(3));
$("scroll").addEventListener(
  "input",
  () => trace && moveView($("scroll").valueAsNumber, view.count),
);
darkScheme.addEventListener("change", refresh);
new ResizeObserver(refresh).observe(canvas);
