// Which of the file's columns each of the model's features is read from.

import { $, element, named } from "./dom.js";

const fold = (name) => name.normalize("NFKC").toLowerCase().trim().replace(/\s+/g, " ");

let selects = [];
let features = [];

/** Finds the columns by name. The choices show for a stored model, or if one is not found. */
export function matchFeatures({ portrait, fit }, { survey }) {
  const names = survey.columns.map((column) => column.name);
  const find = (wanted) =>
    names.find((name) => name === wanted) ??
    names.find((name) => fold(name) === fold(wanted ?? ""));
  // As on the command line, readings go in order if the model or the file names none.
  const areEnough = survey.readings.length === portrait.features.length;
  const inOrder = (at) => find(fit?.columns[at]) ?? (areEnough ? survey.readings[at] : "");
  features = portrait.features.map((feature) => feature.name);
  selects = features.map((feature, at) => {
    const options = names.map((name) => new Option(name, name));
    const select = element("select", {}, new Option("Choose…", ""), ...options);
    select.value = find(feature) ?? (feature && survey.headed ? "" : inOrder(at));
    return select;
  });
  const fields = selects.map((select, at) => {
    const title = element("span", {}, "Column for ", named(features[at] ?? `feature ${at + 1}`));
    return element("label", { className: "field" }, title, select);
  });
  $("features").replaceChildren(...fields);
  $("features").hidden = Boolean(fit) && selects.every((select) => select.value);
}

/** The option that names the columns, unless they have the features' own names. */
export function featureColumns() {
  const columns = selects.map((select) => select.value);
  const lacking = columns.indexOf("");
  if (lacking >= 0) {
    const cause = features[lacking]
      ? `The file has no column named “${features[lacking]}”, which the model reads.`
      : "The model does not name the columns that it reads.";
    throw new Error(`${cause} Choose a column for it, or drop another file. The model is kept.`);
  }
  return columns.every((name, at) => name === features[at]) ? {} : { columns };
}
