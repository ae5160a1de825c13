// Why a step got its state: each state's score against the cost of moving there.

import { stateLabel } from "./colours.js";
import { $, element, named } from "./dom.js";
import { MOMENT, dateWriter, plainTime, score, whole } from "./format.js";
import { request } from "./http.js";
import { Latest } from "./latest.js";

const HISTORY = 200; // steps that a score may look back on, gaps included
const IN_ORDER = 8; // more states than this are listed best first
const asking = new Latest($("why-error"));
let shown = [];

const net = (option) => option.score - option.cost;
const rounded = (value) => Math.round(value * 10) / 10;
const margin = (value) => (value < 0.05 ? "less than 0.1" : score(value));
// As the table gives them, so that its rows add up.
const listed = ({ score, cost }) => [rounded(score), rounded(cost), rounded(score) - rounded(cost)];
const lead = (option, other, column) => margin(listed(option)[column] - listed(other)[column]);
const bestBy = (options, merit) => options.reduce((a, b) => (merit(b) > merit(a) ? b : a));

export function explain(trace, step) {
  const { model, weight, first, path, committed, breaks } = trace;
  const facts = [
    model,
    weight,
    first + step,
    path[step],
    path[step - 1],
    step < committed,
    breaks.includes(step),
  ];
  if (facts.every((fact, place) => fact === shown[place])) return;
  shown = facts;
  asking.run(async (signal) => show(trace, step, await optionsAt(trace, step, signal)), 25);
}

/** `{ state, score, cost }` for every state. The server scores, so no emission is written twice. */
async function optionsAt(trace, step, signal) {
  const { reference, path, before, breaks, weight, times, looksBack } = trace;
  const body = {
    model: reference,
    observations: trace.rows(looksBack ? Math.max(0, step - HISTORY) : step, step + 1),
    previous: path[step - 1] ?? before,
    gap: times && step ? times[step] - times[step - 1] : 0,
  };
  const { scores, costs } = await request("POST", "console/explain", { body, signal });
  const weighed = (cost) => (breaks.includes(step) ? 0 : cost === null ? Infinity : weight * cost);
  return scores.map((score, state) => ({
    state,
    score: score ?? -Infinity,
    cost: weighed(costs[state]),
  }));
}

export function clearExplanation() {
  asking.cancel();
  shown = [];
  for (const id of ["why-title", "why-time", "why-rows", "why-text"]) $(id).replaceChildren();
}

function show(trace, step, options) {
  const { model, first, path, committed, times, clock } = trace;
  const chosen = options[path[step]];
  const verb = step < committed ? "is" : "may be";
  $("why-title").replaceChildren(
    `Why step ${whole(first + step)} ${verb} `,
    named(model.states[path[step]]),
  );
  const write = clock?.dates ? dateWriter(MOMENT, clock.timezone) : plainTime;
  $("why-time").textContent = times ? `At ${write(times[step])}` : "";

  const bestFit = bestBy([chosen, ...options], (option) => option.score);
  const bestNet = bestBy([chosen, ...options], net);
  const ranked = options.toSorted((a, b) => (b === chosen) - (a === chosen) || net(b) - net(a));
  const behind = (option) => bestFit.score - option.score;
  const scale = Math.max(
    1,
    ...[bestFit, ...ranked.slice(0, 4)]
      .flatMap((option) => [behind(option) + option.cost, behind(option)])
      .filter(Number.isFinite),
  );
  const rows = (options.length > IN_ORDER ? ranked : options).map((option) =>
    element(
      "tr",
      { className: option === chosen ? "chosen" : "" },
      element("th", { scope: "row" }, ...stateLabel(model, option.state)),
      element("td", {}, bars(behind(option) / scale, option.cost / scale)),
      ...listed(option).map((value) => element("td", {}, score(value))),
    ),
  );
  $("why-rows").replaceChildren(...rows);
  $("why-text").replaceChildren(...reason(trace, step, chosen, bestFit, bestNet));
}

/** What counts against a state: how far its score falls behind the best, and its cost. */
function bars(behind, cost) {
  const parts = Object.entries({ score: behind, cost }).map(([className, share]) => {
    const bar = element("i", { className });
    bar.style.width = `${100 * Math.min(1, share)}%`;
    return bar;
  });
  return element(
    "div",
    { className: "bars", title: "Score lost, and cost. Shorter is better." },
    ...parts,
  );
}

function reason({ model, path, before, breaks, lanes }, step, chosen, bestFit, bestNet) {
  const name = (option) => element("strong", {}, named(model.states[option.state]));
  if (breaks.includes(step))
    return ["No allowed move leads here, so the path restarts at no cost."];
  if (lanes.every(({ values }) => Number.isNaN(values[step]))) {
    return ["The reading is missing, so the costs and the steps around it decide."];
  }
  if (bestNet !== chosen) {
    return [
      "On this step alone ",
      name(bestNet),
      ` leads by ${lead(bestNet, chosen, 2)}, but the readings around it favour `,
      name(chosen),
      ".",
    ];
  }
  if (bestFit !== chosen) {
    const gain = lead(bestFit, chosen, 0);
    const price =
      bestFit.cost < Infinity ? `costs ${lead(bestFit, chosen, 1)} more` : "is forbidden";
    return ["The reading fits ", name(bestFit), ` better by ${gain}, but going there ${price}.`];
  }
  const moved = (path[step - 1] ?? before ?? chosen.state) !== chosen.state;
  return [
    "The reading fits ",
    name(chosen),
    moved ? " well enough to pay for the move." : " best, so there is no cause to move.",
  ];
}
