// The model in use: a new fit or a stored one. It outlasts a file, and can be renamed and stored.

import { ask } from "./ask.js";
import { $, named } from "./dom.js";
import { onFitted, stopFit } from "./fitting.js";
import { lookUp, request } from "./http.js";
import { Latest } from "./latest.js";

const loading = new Latest($("model-error"));
const listing = new Latest($("model-error"));
const storing = new Latest($("store-error"));
const modelPath = (name) => `v1/models/${encodeURIComponent(name)}`;

let fitted = null;
let announce;

/**
 * `{ model, reference, portrait, fit }`, or null. `reference` names the model in a call, `portrait`
 * describes it apart from any readings, and `fit` tells how it was made, if it was made here.
 */
export let chosen = null;

/** `listener(isSame)` hears of another model, or of the same one under other names. */
export function onModelChosen(listener) {
  announce = listener;
}

export async function storedNames(signal) {
  const { models } = await request("GET", "v1/models", { signal });
  return models.map((model) => model.name);
}

export function listModels() {
  listing.run(async (signal) => {
    const names = await storedNames(signal);
    const now = $("model").value;
    if (now && !names.includes(now)) names.push(now); // the page still has it
    $("stored").replaceChildren(
      ...names.map((name) => new Option(name, name, false, name === now)),
    );
    $("stored").hidden = !names.length;
  });
}

function use(choice, isSame = false) {
  chosen = choice;
  if (choice?.fit) fitted = choice;
  announce(isSame);
}

async function portrayed(choice, signal) {
  const body = { model: choice.reference };
  return { ...choice, portrait: await request("POST", "console/describe", { body, signal }) };
}

function choose() {
  const name = $("model").value;
  loading.cancel();
  $("store-status").textContent = "";
  use(name ? null : fitted);
  if (!name) return;
  stopFit();
  $("store-name").value = name;
  loading.run(async (signal) => {
    const { version, model } = await request("GET", modelPath(name), { signal });
    use(await portrayed({ model, reference: `${name}@${version}` }, signal));
  });
}

/** The stored version, if there is one, keeps its own names until this is stored. */
export function renameStates(states) {
  const model = { ...chosen.model, states };
  $("store-status").textContent = "The new names are not stored yet.";
  use({ ...chosen, model, reference: model }, true);
}

async function store(signal) {
  const name = $("store-name").value.trim();
  const { model } = chosen;
  const taken = await lookUp(modelPath(name), signal);
  if (taken && `${name}@${taken.version}` !== chosen.reference) {
    const question = ["A model is already stored as ", named(name), ". Replace it?"];
    if (!(await ask("Replace", ...question))) return;
  }
  const { version } = await request("PUT", modelPath(name), { body: model, signal });
  $("store-status").replaceChildren("Stored as ", named(name), ".");
  if (chosen?.model === model) use({ ...chosen, reference: `${name}@${version}` }, true);
  listModels();
}

onFitted((model, fit) => {
  $("store-status").textContent = "";
  use(null);
  loading.run(async (signal) => use(await portrayed({ model, reference: model, fit }, signal)));
});

$("store-form").addEventListener("submit", (event) => {
  event.preventDefault();
  storing.run(store);
});
$("model").addEventListener("change", choose);
