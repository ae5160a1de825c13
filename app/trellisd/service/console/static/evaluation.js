// How good the model is, by `evaluate`: held out if the true states guided its fit.

import { $, element, named } from "./dom.js";
import { counted, percent, whole } from "./format.js";
import { Latest } from "./latest.js";
import { showMatrix } from "./matrix.js";
import { callOn } from "./upload.js";

const evaluating = new Latest($("evaluation-error"));
let shown = []; // what the report on the page answers
// The folds' models, which other settings can use again: { fit, fitting, next, models, warnings }.
let folds = {};

export function clearEvaluation() {
  evaluating.cancel();
  shown = [];
  folds = {};
  $("evaluation").hidden = $("report").hidden = true;
}

/** `labelled` holds the options that test the model as it is. It is empty with no true states. */
export function showEvaluation(upload, fit, labelled, settings) {
  if (!labelled) return clearEvaluation();
  const sawLabels = fit?.file.blob === upload.blob && fit.choices.labels === upload.labels;
  const [file, choices] = sawLabels ? [fit.file, fit.choices] : [upload, labelled];
  const options = { ...choices, ...settings };
  const facts = [file, JSON.stringify(options)];
  folds.next = null;
  if (facts.every((fact, place) => fact === shown[place])) return;
  if (!sawLabels || folds.fit !== fit) folds = sawLabels ? { fit } : {};
  const own = folds;
  if (own.fitting) {
    own.next = () => showEvaluation(upload, fit, labelled, settings);
    return;
  }
  shown = facts;

  const bar = $("evaluation-progress");
  $("evaluation").hidden = bar.hidden = false;
  $("report").ariaBusy = true;
  bar.value = 0;
  evaluating.run(async (signal) => {
    const onProgress = ({ overall }) => (bar.value = overall);
    own.fitting = sawLabels && !own.models;
    try {
      const asked = { ...options, fold_models: own.models };
      const report = await callOn(file, "evaluate", asked, { signal, onProgress });
      own.models ??= report.fold_models;
      own.warnings ??= report.warnings;
      show({ ...report, warnings: own.warnings });
    } catch (error) {
      if (!signal.aborted) $("report").hidden = bar.hidden = true;
      throw error;
    } finally {
      const { next } = own;
      own.fitting = own.next = null;
      if (!signal.aborted) next?.();
    }
  }, 400);
}

function show(report) {
  const { states, confusion, held_out: heldOut, folds, alone } = report;
  const what = heldOut === "sequences" ? "devices" : "stretches";
  $("report-text").textContent = [
    `${counted(report.steps, "labelled step")}, with ${counted(report.true_switches, "switch", "switches")}.`,
    heldOut
      ? `Held out: the ${what} were dealt into ${folds} folds, each decoded by a fit to the rest.`
      : "The model was tested as it is.",
    ...report.warnings,
  ].join(" ");
  const row = (title, { accuracy, macro_f1: f1, switches }) => {
    const cells = [percent(accuracy), f1.toFixed(3), whole(switches)];
    const heading = element("th", { scope: "row" }, title);
    return element("tr", {}, heading, ...cells.map((cell) => element("td", {}, cell)));
  };
  $("report-rows").replaceChildren(row("Decoded", report), row("Each step alone", alone));
  const totals = confusion.map((counts) => counts.reduce((sum, count) => sum + count));
  const cell = (truth, found) => [
    whole(confusion[truth][found]),
    confusion[truth][found] / totals[truth],
  ];
  showMatrix($("confusion"), "True ↓ Decoded →", states.length, (at) => [named(states[at])], cell);
  $("report").hidden = $("report").ariaBusy = false;
  $("evaluation-progress").hidden = true;
}
