// The form that makes a fleet from a model.

import { ask } from "./ask.js";
import { $, named } from "./dom.js";
import { file } from "./file.js";
import { fleetPath } from "./fleet.js";
import { lookUp, request } from "./http.js";
import { Latest } from "./latest.js";
import { chosen, storedNames } from "./models.js";
import { current } from "./upload.js";

const NO_MODEL = "There is no model yet. Fit one under Your data.";
const making = new Latest($("fleet-form-error"));
const form = $("fleet-form");
const fields = form.elements;

export const fleetLink = (name) => `#fleets/${encodeURIComponent(name)}`;

/** The model in "Your data" comes first, with the columns and the settings that it has there. */
function open() {
  form.reset();
  fields.model.replaceChildren(...(chosen ? [new Option("The one in Your data", "")] : []));
  for (const role of ["by", "time"]) {
    const columns = chosen && current?.options[role];
    if (columns?.length === 1) [fields[role].value] = columns;
  }
  if (chosen && Number.isFinite(file.settings.lag)) fields.lag.value = file.settings.lag;
  if (chosen) fields.transition_weight.value = file.settings.weight;
  $("fleet-dialog").showModal();
  making.run(async (signal) => {
    fields.model.append(...(await storedNames(signal)).map((name) => new Option(name, name)));
    if (!fields.model.length) throw new Error(NO_MODEL);
  });
}

async function make(signal) {
  const name = fields.fleet.value.trim();
  const model = fields.model.value || chosen?.reference;
  if (!model) throw new Error(NO_MODEL);
  const { timezone, time_unit } = fields.model.value ? {} : (current?.options ?? {});
  const body = { model, by: fields.by.value, time: fields.time.value || null, timezone, time_unit };
  for (const number of ["lag", "transition_weight", "max_wait", "offline_after"])
    if (fields[number].value) body[number] = fields[number].valueAsNumber;
  if (await lookUp(fleetPath(name), signal)) {
    const question = ["There is a fleet ", named(name), ". Replace its model and its settings?"];
    if (!(await ask("Replace", ...question))) return;
  }
  await request("PUT", fleetPath(name), { body, signal });
  $("fleet-dialog").close();
  location.hash = fleetLink(name);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  making.run(make);
});
for (const id of ["fleet-new", "fleet-from-model"]) $(id).addEventListener("click", open);
$("fleet-cancel").addEventListener("click", () => $("fleet-dialog").close());
