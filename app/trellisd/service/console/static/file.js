// "Your data": the user's file, decoded by the server with the chosen model.

import { clearChart } from "./chart.js";
import { $ } from "./dom.js";
import { offerDownloads } from "./downloads.js";
import { clearEvaluation, showEvaluation } from "./evaluation.js";
import { featureColumns, matchFeatures } from "./features.js";
import { stopFit } from "./fitting.js";
import { counted, percent } from "./format.js";
import { stepsOf } from "./lanes.js";
import { Latest } from "./latest.js";
import { chosen, listModels, onModelChosen } from "./models.js";
import { chosenDevice, offerDevices, onDeviceChosen } from "./picker.js";
import { MAX_LANES } from "./plot.js";
import { showPortrait } from "./portrait.js";
import {
  clearResults,
  markStale,
  showSample,
  showStatus,
  showTrace,
  showWaiting,
} from "./results.js";
import { FULL_PATH, LAGS, wireSettings } from "./sliders.js";
import { callOn, current, onFileRead, showNotes } from "./upload.js";

const decoding = new Latest($("trace-error"));
let isOpen = false;
let subject = null; // new for each file, way of reading it, and model
let lastBlob = null;

export const file = {
  lags: LAGS,
  settings: { lag: FULL_PATH, weight: 1 },

  open() {
    isOpen = true;
    listModels();
    restart();
  },

  update() {
    markStale();
    showStatus("Decoding…");
    decoding.run(decode, 80);
  },

  close() {
    isOpen = false;
    decoding.cancel();
  },
};

function restart() {
  subject = {};
  $("fit-form").hidden = !current || Boolean($("model").value);
  if (!isOpen) return;
  decoding.cancel();
  clearResults();
  showUndecoded();
  $("title").textContent = current?.name ?? "Your data";
  if (!current) showWaiting("Drop a file here, with a row for each step.");
  else if (!chosen) showWaiting("Fit a model, or pick a stored one.");
  else file.update();
}

function showUndecoded() {
  offerDevices([]);
  $("take-away").hidden = !chosen;
  showPortrait(chosen, null);
  clearEvaluation();
}

const decodeOptions = () => ({
  ...featureColumns(),
  ...wireSettings(file.settings),
  labels: current.labels,
  model: chosen.reference,
});

async function decode(signal) {
  try {
    if (!chosen.model.emission) throw new Error("This model has no emission to score readings.");
    const [upload, choice] = [current, chosen];
    const asked = { ...decodeOptions(), device: chosenDevice() };
    show(upload, choice, await callOn(upload, "decode", asked, { signal }));
  } catch (error) {
    if (signal.aborted) return;
    clearResults();
    showUndecoded();
    showStatus("Not decoded");
    throw error;
  }
}

function show(upload, choice, answer) {
  const columns = featureColumns();
  const options = { ...columns, labels: upload.labels };
  const { model, reference, fit } = choice;
  const { settings } = file;
  const steps = stepsOf(answer, model.states.length);
  const clock = answer.clock && {
    dates: answer.clock === "dates",
    timezone: upload.options.timezone,
  };
  const { devices, device, matched } = answer;
  const labelled = matched && { ...options, model: underLabels(model, matched) };

  showTrace({ ...steps, model, reference, clock, live: false, first: 0, weight: settings.weight });
  showStatus(steps.lanes.length > MAX_LANES ? `The first ${MAX_LANES} columns are drawn.` : "");
  showNotes([...(fit?.file.blob === upload.blob ? fit.notes : []), ...answer.notes]);
  offerDevices(devices, device, overall(answer));
  showPortrait(choice, answer);
  showEvaluation(upload, fit, labelled, wireSettings(settings));

  const { length } = steps.path;
  const sample = {
    subject,
    model: reference,
    length,
    note: devices.length > 1 && "It decodes the device on the chart.",
    file: { name: upload.name, options: { ...upload.options, ...columns }, document: model },
    steps: () => ({
      observations: steps.rows(0, length),
      times: model.transition_rates && [...steps.times],
    }),
    tune(lags, weight, signal) {
      const asked = { ...options, model: reference, ...labelled, lags, transition_weight: weight };
      return callOn(upload, "tune", asked, { signal });
    },
  };
  showSample(sample, file);
}

/** The model with each state named as the label that it stands for. */
function underLabels(model, matched) {
  const states = model.states.map((id, state) => matched[state] ?? `${id} (no label)`);
  return { ...model, states };
}

function overall({ devices, right, switches }) {
  const accuracy = right === undefined ? "" : `${percent(right)} right, `;
  return `All ${counted(devices.length, "device")}: ${accuracy}${counted(switches, "switch", "switches")}`;
}

function rematch() {
  if (chosen && current) matchFeatures(chosen, current);
  else $("features").hidden = true;
  restart();
}

onFileRead(() => {
  if (lastBlob !== (lastBlob = current.blob)) stopFit();
  listModels();
  rematch();
});
onModelChosen((isSame) => {
  if (!isSame) rematch();
  else if (isOpen && current) file.update();
  else restart();
});
onDeviceChosen(() => {
  clearChart();
  file.update();
});
$("features").addEventListener("change", restart);
offerDownloads(decodeOptions);
