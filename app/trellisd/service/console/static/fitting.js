// The form that fits a model to the file's columns.

import { $ } from "./dom.js";
import { counted, whole } from "./format.js";
import { Latest } from "./latest.js";
import { FAMILIES } from "./registry.js";
import { callOn, current, fitChoices, formSettled, showNotes } from "./upload.js";

const fitting = new Latest($("fit-problem"));

/** `listener(model, fit)` hears of each finished fit, with its file and what was chosen. */
export function onFitted(listener) {
  $("fit-form").addEventListener("submit", (event) => {
    event.preventDefault();
    showProgress({});
    fitting.run(async (signal) => {
      try {
        await formSettled();
        listener(...(await fit(current, signal)));
      } catch (error) {
        if (!signal.aborted) showOutcome("");
        throw error;
      }
    });
  });
}

async function fit(file, signal) {
  const choices = fitChoices();
  if (!choices.labels) choices.states = $("states-count").valueAsNumber || { min: 2, max: 5 };
  const result = await callOn(file, "fit", choices, { signal, onProgress: showProgress });
  const { model, bic, selection, warnings, columns, notes } = result;
  const tried = selection ? ", the lowest of those tried" : "";
  const summary = `Fitted ${counted(model.states.length, "state")}. BIC ${whole(bic)}${tried}.`;
  showOutcome([summary, ...warnings].join("\n"));
  showNotes(notes);
  return [model, { file, choices, columns, notes, families: result.choices }];
}

/** Leaves alone what the last fit said, if none is under way. */
export function stopFit(message = "") {
  if ($("fit-progress").hidden) return;
  fitting.cancel();
  showOutcome(message);
}

function showProgress({ stage, overall, states }) {
  $("fit-progress").hidden = $("fit-cancel").hidden = false;
  // `overall` gives each stage a share of what is left, and so is near 1 for most of a long fit.
  $("fit-progress").value = 0.97 * (1 - (1 - (overall ?? 0)) ** 0.3);
  $("fit-status").textContent = stage
    ? `Fitting ${counted(states, "state")}: ${stage}…`
    : "Fitting…";
}

function showOutcome(message) {
  if (document.activeElement === $("fit-cancel")) $("fit").focus();
  $("fit-progress").hidden = $("fit-cancel").hidden = true;
  $("fit-status").textContent = message;
}

for (const [type, summary] of Object.entries(FAMILIES))
  $("emission").add(new Option(`${summary} (${type})`, type));
$("fit-cancel").addEventListener("click", () => stopFit("Cancelled."));
