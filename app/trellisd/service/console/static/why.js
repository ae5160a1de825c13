// Why a step got its state: each state's score against the cost of moving there.

import { stateLabel } from "./colours.js";
import { $, element, named } from "./dom.js";
import { score, whole } from "./format.js";
import { Latest } from "./latest.js";
import { optionsAt } from "./scores.js";

const ROWS = 4;
const asking = new Latest($("why-error"));
let shown = [];

const net = (option) => option.score - option.cost;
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

export function clearExplanation() {
  asking.cancel();
  shown = [];
  for (const id of ["why-title", "why-rows", "why-text"]) $(id).replaceChildren();
}

function show(trace, step, options) {
  const { model, first, path, committed } = trace;
  const [chosen] = options;
  const verb = step < committed ? "is" : "may be";
  $("why-title").replaceChildren(
    `Why step ${whole(first + step)} ${verb} `,
    named(model.states[path[step]]),
  );

  const bestFit = bestBy(options, (option) => option.score);
  const bestNet = bestBy(options, net);
  const ranked = options.toSorted((a, b) => net(b) - net(a));
  const listed = [...new Set([chosen, bestFit, ...ranked])].slice(0, ROWS);
  const behind = (option) => bestFit.score - option.score;
  const scale = Math.max(
    1,
    ...listed
      .flatMap((option) => [behind(option) + option.cost, behind(option)])
      .filter(Number.isFinite),
  );
  const rows = listed
    .sort((a, b) => a.state - b.state)
    .map((option) =>
      element(
        "tr",
        { className: option === chosen ? "chosen" : "" },
        element("th", { scope: "row" }, ...stateLabel(model, option.state)),
        element("td", {}, bars(behind(option) / scale, option.cost / scale)),
        ...[option.score, option.cost, net(option)].map((value) => element("td", {}, score(value))),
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
    const lead = score(net(bestNet) - net(chosen));
    return [
      "On this step alone ",
      name(bestNet),
      ` leads by ${lead}, but the readings around it favour `,
      name(chosen),
      ".",
    ];
  }
  if (bestFit !== chosen) {
    const gain = score(bestFit.score - chosen.score);
    const price =
      bestFit.cost < Infinity ? `costs ${score(bestFit.cost - chosen.cost)} more` : "is forbidden";
    return ["The reading fits ", name(bestFit), ` better by ${gain}, but going there ${price}.`];
  }
  const moved = (path[step - 1] ?? before ?? chosen.state) !== chosen.state;
  return [
    "The reading fits ",
    name(chosen),
    moved ? " well enough to pay for the move." : " best, so there is no cause to move.",
  ];
}
