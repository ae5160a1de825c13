// The user's own file: read by the server, then decoded with the chosen model.

import { describeColumns, idsOf, laneOf, placesOf, readingsOf, withLevels } from "./columns.js";
import { $, element } from "./dom.js";
import { featuresOf } from "./emissions.js";
import { labelColumn } from "./fitting.js";
import { counted } from "./format.js";
import { request } from "./http.js";
import { Latest } from "./latest.js";
import { offerModels, onModelChosen } from "./models.js";
import { MAX_LANES } from "./plot.js";
import { clearResults, showSample, showStatus, showTrace, showWaiting } from "./results.js";
import { LAGS, wireSettings } from "./sliders.js";

const reading = new Latest($("file-error"));
const decoding = new Latest($("trace-error"));

let isOpen = false;
let fileName = null;
let choice = null;
let prepared = null; // what the choice gives, kept while only the sliders move

export const file = {
  lags: LAGS,
  settings: { lag: 10, weight: 1 },

  open() {
    isOpen = true;
    restart();
  },

  update() {
    decoding.run(decode, 80);
  },

  close() {
    isOpen = false;
    decoding.cancel();
  },
};

/** A file that cannot be read leaves the one before in place. */
export function loadFile(upload) {
  reading.run(async (signal) => {
    $("file-panel").ariaBusy = true;
    const reply = request("POST", "v1/table", { body: upload, signal });
    const table = await reply.finally(() => signal.aborted || ($("file-panel").ariaBusy = false));
    const columns = describeColumns(table.columns);
    const rows = columns[0]?.values.length;
    if (!rows) throw new Error("The file has no rows of readings. Give it one row for each step.");
    fileName = upload.name;
    $("file-name").textContent = fileName;
    $("file-facts").textContent = `${counted(rows, "row")}, ${counted(columns.length, "column")}`;
    $("file-notes").replaceChildren(...table.notes.map((note) => element("li", {}, note)));
    offerModels(columns);
  });
}

function restart() {
  prepared = null;
  if (!isOpen) return;
  decoding.cancel();
  clearResults();
  $("title").textContent = fileName ?? "Your data";
  if (choice) file.update();
  else
    showWaiting(
      fileName
        ? "Fit a model, or pick a stored one."
        : "Drop a file here, with a row for each step.",
    );
}

function prepare({ model, reference, columns }) {
  const symbols = featuresOf(model.emission).map((feature) => feature.symbols);
  const { observations, rows } = readingsOf(columns, symbols);
  const labels = labelColumn() && idsOf(labelColumn());
  const places = labels && placesOf(labels, model.states);
  const truth = places?.some((place) => place >= 0) ? places : null;
  return {
    sample: {
      model: reference,
      observations,
      labels: truth && labels,
      length: columns[0].values.length,
      rows,
      file: { name: fileName, columns, symbols },
    },
    trace: {
      model,
      live: false,
      first: 0,
      truth,
      rows,
      lanes: columns.map((column, at) => laneOf(column, symbols[at])),
    },
    note: [
      labels && !truth && "The true states are not this model's states.",
      columns.length > MAX_LANES && `The first ${MAX_LANES} columns are drawn.`,
    ]
      .filter(Boolean)
      .join(" "),
  };
}

async function decode(signal) {
  const { settings } = file;
  showStatus("Decoding…");
  try {
    const { sample, trace, note } = (prepared ??= prepare(choice));
    const { model, observations } = sample;
    const body = { model, observations, ...wireSettings(settings), explain: false };
    const { state_ids: ids, breaks } = await request("POST", "v1/decode", { body, signal });
    const { states } = trace.model;
    const path = Int32Array.from(placesOf(ids, states));
    const lanes = trace.lanes.map((lane) => withLevels(lane, path, states.length));
    showTrace({ ...trace, lanes, path, breaks, committed: path.length, weight: settings.weight });
    showSample(sample, file);
    showStatus(note);
  } catch (error) {
    if (!signal.aborted) showStatus("Not decoded");
    throw error;
  }
}

onModelChosen((newChoice) => {
  choice = newChoice;
  restart();
});
$("labels").addEventListener("change", restart);
