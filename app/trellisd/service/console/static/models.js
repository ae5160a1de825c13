// Choosing the file's model: a new fit, or a stored one with a column for each of its features.

import { findColumn } from "./columns.js";
import { $, element, named } from "./dom.js";
import { featuresOf } from "./emissions.js";
import { onFitted, resetFitForm, stopFit } from "./fitting.js";
import { request } from "./http.js";
import { Latest } from "./latest.js";

const loading = new Latest($("model-error"));
const listing = new Latest($("model-error"));
const modelPath = (name) => `v1/models/${encodeURIComponent(name)}`;

let columns = [];
let fitted = null;
let announce;

/** `listener` hears `{ model, reference, columns }`, or null while there is no choice. */
export function onModelChosen(listener) {
  announce = listener;
}

/** A stored model stays chosen for the next file, and so does a fit whose columns it has. */
export function offerModels(newColumns) {
  columns = newColumns;
  const found = fitted?.columns.map(({ name }) => findColumn(columns, name));
  fitted = found?.every(Boolean) ? { ...fitted, columns: found } : null;
  resetFitForm(columns);
  if (fitted) $("fit-status").textContent = "Decoded with the last fit.";
  $("model-panel").hidden = false;
  listModels();
  choose();
}

function listModels() {
  listing.run(async (signal) => {
    const { models } = await request("GET", "v1/models", { signal });
    const chosen = $("model").value;
    const options = models.map(({ name }) => new Option(name, name, false, name === chosen));
    $("stored").replaceChildren(...options);
    $("stored").hidden = !options.length;
    showStoreAction();
    if ($("model").value !== chosen) choose();
  });
}

function choose() {
  const name = $("model").value;
  loading.cancel();
  $("fit-form").hidden = Boolean(name);
  $("store-form").hidden = Boolean(name) || !fitted;
  $("features").hidden = true;
  announce(name ? null : fitted);
  if (!name) return;
  stopFit("");
  loading.run(async (signal) => matchFeatures(await request("GET", modelPath(name), { signal })));
}

function matchFeatures({ name, version, model }) {
  if (!model.emission) throw new Error("This model has no emission, so it cannot score readings.");
  const features = featuresOf(model.emission).map((feature) => feature.name);
  const selects = features.map((feature) => {
    const options = columns.map((column, index) => new Option(column.name, index));
    const select = element("select", {}, new Option("Choose…", ""), ...options);
    select.selectedIndex = feature ? 1 + columns.indexOf(findColumn(columns, feature)) : 0;
    return select;
  });
  const fields = selects.map((select, feature) => {
    const title = element(
      "span",
      {},
      "Column for ",
      named(features[feature] ?? `feature ${feature + 1}`),
    );
    return element("label", { className: "field" }, title, select);
  });
  $("features").replaceChildren(...fields);
  $("features").hidden = false;
  $("features").onchange = () => {
    const chosen = selects.map((select) => columns[select.value]);
    announce(
      chosen.every(Boolean) ? { model, reference: `${name}@${version}`, columns: chosen } : null,
    );
  };
  $("features").onchange();
}

function showStoreAction() {
  const name = $("store-name").value.trim();
  const taken = name && [...$("model").options].some((option) => option.value === name);
  $("store").textContent = taken ? "Replace" : "Store";
}

onFitted((model, chosen) => {
  fitted = { model, reference: model, columns: chosen };
  choose();
});

$("store-form").addEventListener("submit", (event) => {
  event.preventDefault();
  loading.run(async (signal) => {
    const path = modelPath($("store-name").value.trim());
    const { name, version } = await request("PUT", path, { body: fitted.model, signal });
    fitted = { ...fitted, reference: `${name}@${version}` };
    $("fit-status").replaceChildren("Stored as ", named(name), ".");
    announce(fitted);
    listModels();
  });
});
$("store-name").addEventListener("input", showStoreAction);
$("model").addEventListener("change", choose);
