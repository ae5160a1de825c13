// The model in a form to read: each state, and the moves between them.

import { stateLabel, stateMark } from "./colours.js";
import { $, element, figure, named } from "./dom.js";
import { about, duration, percent, unitFor, whole } from "./format.js";
import { histogram } from "./histogram.js";
import { MOST_STATES, showMatrix } from "./matrix.js";
import { chosen, renameStates } from "./models.js";

let model = null;
let labels = null;

/** `answer` is a file's decoding. Without one, the model speaks for itself. */
export function showPortrait(choice, answer) {
  $("portrait").hidden = !choice;
  if (!choice) return;
  ({ model } = choice);
  labels = answer?.matched;
  const portrait = answer?.portrait ?? choice.portrait;
  const ownClock = model.transition_rates && (model.per_second ? "seconds" : "numbers");
  const clock = answer ? answer.clock : ownClock;
  const listed = model.states.slice(0, MOST_STATES);

  // The rows stay, so that a name that is being typed keeps its focus.
  const rows = $("portrait-states");
  while (rows.children.length > listed.length) rows.lastChild.remove();
  while (rows.children.length < listed.length) rows.append(newRow(rows.children.length));
  listed.forEach((_, state) => fillRow(rows.children[state], state, portrait, clock));

  const unlisted = model.states.length - listed.length;
  $("portrait-note").textContent = [
    answer
      ? "Shares and median durations are those of the decoded file."
      : "Shares and mean durations are those that the moves imply.",
    "Each range holds the middle 80% of the fitted distribution.",
    unlisted ? `${whole(unlisted)} more states are not shown.` : "",
  ].join(" ");
  const families = choice.fit?.families ?? portrait.features.map(familyOf);
  $("families").replaceChildren(...[...new Set(families)].map((text) => element("li", {}, text)));
  $("found-mark").hidden = !answer;
  $("use-labels").hidden = !labels?.some((label, state) => label && label !== model.states[state]);
  $("rename-error").textContent = "";
  showMoves();
}

const familyOf = ({ name, family }) => `${name ? `Column '${name}'` : "A reading"} is ${family}.`;

function newRow(state) {
  const input = element("input", { ariaLabel: `Name of state ${state + 1}`, autocomplete: "off" });
  input.addEventListener("change", () =>
    rename(chosen.model.states.with(state, input.value.trim())),
  );
  const title = element("div", { className: "row" }, stateMark(state), input);
  const facts = [element("dl", { className: "figures" }), element("p", { className: "hint" })];
  const histograms = element("div", { className: "histograms" });
  return element("li", {}, element("div", { className: "about" }, title, ...facts), histograms);
}

function fillRow(row, state, { shares, durations, features }, clock) {
  const [id, label] = [model.states[state], labels?.[state]];
  const input = row.querySelector("input");
  if (document.activeElement !== input) input.value = id;
  const figures = [
    shares && figure(percent(shares[state]), clock ? "of the time" : "of the steps"),
    durations[state] !== null && figure(lengthOf(durations[state], clock), "at a stretch"),
  ];
  row.querySelector("dl").replaceChildren(...figures.filter(Boolean));
  const match = label ? ["Matched to the label ", named(label)] : ["Matched to no label"];
  row.querySelector("p").replaceChildren(...(labels && label !== id ? match : []));
  const drawn = features.filter((feature) => feature.fitted);
  row.lastChild.replaceChildren(...drawn.map((feature) => histogram(feature, state)));
}

function lengthOf(length, clock) {
  if (clock && clock !== "numbers") return duration(length);
  return `${about(length)} ${clock ? "unit" : "step"}${about(length) === "1" ? "" : "s"}`;
}

function rename(states) {
  const twice = states.find((id, at) => states.indexOf(id) < at);
  const problem = twice ? `Two states cannot both be named “${twice}”.` : "A state needs a name.";
  const isFine = !twice && states.every(Boolean);
  $("rename-error").textContent = isFine ? "" : problem;
  if (isFine) renameStates(states);
}

/** Only a move that is ruled out or certain reads as 0% or 100%. */
function chance(share) {
  if (share > 0 && share < 1e-4) return "< 0.01%";
  const digits = share < 0.01 || share > 0.99 ? 2 : 1;
  return share > 0.9999 && share < 1 ? "> 99.99%" : `${Number((100 * share).toFixed(digits))}%`;
}

function showMoves() {
  const { states, transitions, transition_rates: rates, covariates } = model;
  const heading = (state) => stateLabel(model, state);
  let note = "The chance of each move, from one step to the next.";
  let cell = (from, to) => [chance(transitions[from][to]), transitions[from][to]];
  if (rates) {
    const fastest = rates.flat().reduce((a, b) => Math.max(a, b), 0);
    const [unit, size] = model.per_second ? unitFor(20 / fastest) : ["unit of time", 1];
    const text = (rate) => (rate && rate < fastest / 1000 ? "≈ 0" : about(rate * size));
    cell = (from, to) => (from === to ? ["–"] : [text(rates[from][to]), rates[from][to] / fastest]);
    note = `How often each move happens, per ${unit} spent in the state that it leaves.`;
  }
  $("moves-note").textContent = note + (covariates ? ` With ${covariates.join(", ")} at 0.` : "");
  showMatrix($("moves"), "From ↓ To →", states.length, heading, cell);
}

$("use-labels").addEventListener("click", () => {
  const unused = (id) => (labels.includes(id) ? `${id} (no label)` : id);
  rename(model.states.map((id, state) => labels[state] ?? unused(id)));
});
