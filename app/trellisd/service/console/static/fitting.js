// The form that fits a model to the file's columns.

import { idsOf, readingsOf } from "./columns.js";
import { $, element, named } from "./dom.js";
import { counted, whole } from "./format.js";
import { request } from "./http.js";
import { Latest } from "./latest.js";
import { FAMILIES } from "./registry.js";

const fitting = new Latest($("model-error"));
let columns = [];
let boxes = new Map(); // each offered column's checkbox

const takesSymbols = () => FAMILIES[$("family").value]?.symbolic;

/** The column of true states, if one is chosen. */
export const labelColumn = () => columns[$("labels").value];

export function resetFitForm(newColumns) {
  const kept = labelColumn()?.name;
  columns = newColumns;
  stopFit("");
  const labels = columns.flatMap(({ name, mayLabel }, index) =>
    mayLabel ? [new Option(name, index, false, name === kept)] : [],
  );
  $("labels").replaceChildren(new Option("Not known", ""), ...labels);
  const anyNumbers = columns.some((column) => column.numeric);
  const forSymbols = Object.keys(FAMILIES).find((type) => FAMILIES[type].symbolic);
  $("family").value = anyNumbers ? "auto" : forSymbols;
  const texts = columns.filter((column) => !column.numeric);
  $("problems").replaceChildren(
    ...texts.map(({ name, problem }) => element("li", {}, named(name), `: ${problem}`)),
  );
  boxes = new Map();
  offerColumns();
}

/** Keeps the user's choices where they still apply, and otherwise guesses. */
function offerColumns() {
  const offered = columns.filter(
    (column) => column !== labelColumn() && (takesSymbols() || column.numeric),
  );
  const type = takesSymbols() ? "radio" : "checkbox";
  const guesses = [
    (column) => boxes.get(column)?.checked && boxes.get(column).type === type,
    (column) => (takesSymbols() ? column.mayLabel : column.looksMeasured),
    (column) => column === offered.at(-1),
  ];
  const isChosen = guesses.find((guess) => offered.some(guess));
  boxes = new Map(
    offered.map((column) => [
      column,
      element("input", { type, name: "column", checked: isChosen(column) }),
    ]),
  );
  $("columns").replaceChildren(
    ...[...boxes].map(([column, box]) => element("label", {}, box, named(column.name))),
  );
  $("unusable").hidden = takesSymbols() || !$("problems").children.length;
  $("count-field").hidden = $("count").disabled = Boolean(labelColumn());
}

/** `listener(model, columns)` hears of each finished fit. */
export function onFitted(listener) {
  $("fit-form").addEventListener("submit", (event) => {
    event.preventDefault();
    fitting.run(async (signal) => {
      const chosen = [...boxes.keys()].filter((column) => boxes.get(column).checked);
      if (!chosen.length) throw new Error("Choose at least one column of readings.");
      showProgress({});
      const options = { body: fitRequest(chosen), signal, onProgress: showProgress };
      const fit = await request("POST", "v1/fit", options).finally(
        () => signal.aborted || showOutcome(""),
      );
      const summary = `Fitted ${counted(fit.model.states.length, "state")}. BIC ${whole(fit.bic)}.`;
      showOutcome([summary, ...(fit.choices ?? []), ...fit.warnings].join("\n"));
      listener(fit.model, chosen);
    });
  });
}

export function stopFit(message) {
  fitting.cancel();
  showOutcome(message);
}

function fitRequest(chosen) {
  const body = {
    sequences: [readingsOf(chosen, chosen.map(takesSymbols)).observations],
    emission: { type: $("family").value, features: chosen.map((column) => column.name) },
    seed: 0,
  };
  if (labelColumn()) return { ...body, labels: [idsOf(labelColumn())] };
  return { ...body, states: $("count").valueAsNumber || { min: 2, max: 5 } };
}

function showProgress({ stage, overall, states }) {
  $("fit-progress").hidden = $("fit-cancel").hidden = false;
  if (stage) $("fit-progress").value = overall;
  else $("fit-progress").removeAttribute("value");
  $("fit-status").textContent = states
    ? `Fitting ${counted(states, "state")}: ${stage}…`
    : "Fitting…";
}

function showOutcome(message) {
  if (document.activeElement === $("fit-cancel")) $("fit").focus();
  $("fit-progress").hidden = $("fit-cancel").hidden = true;
  $("fit-status").textContent = message;
}

$("family").add(new Option("Chosen for each column (auto)", "auto"));
for (const [type, { summary }] of Object.entries(FAMILIES))
  $("family").add(new Option(`${summary} (${type})`, type));
$("family").addEventListener("change", offerColumns);
$("labels").addEventListener("change", offerColumns);
$("fit-cancel").addEventListener("click", () => stopFit("Cancelled."));
