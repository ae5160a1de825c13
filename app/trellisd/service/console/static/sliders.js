// The lag and weight sliders. They move between stops, as both matter by ratio.

import { $ } from "./dom.js";
import { counted } from "./format.js";

export const FULL_PATH = Infinity;
export const LAGS = [0, 1, 2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 50, 100, 200, 500, 1000, FULL_PATH];
const WEIGHTS = [0, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 32];

const TEXTS = {
  lag: (lag) => (lag === FULL_PATH ? "Full path" : counted(lag, "step")),
  weight: (weight) => `× ${weight}`,
};

let source;
const stops = (name) => (name === "lag" ? source.lags : WEIGHTS);

export const wireSettings = ({ lag, weight }) =>
  lag === FULL_PATH ? { transition_weight: weight } : { lag, transition_weight: weight };

/** From now on the sliders show and change this source's `settings`, and call its `update`. */
export function attachSliders(newSource) {
  source = newSource;
  Object.keys(TEXTS).forEach(show);
}

export function changeSetting(name, value) {
  source.settings = { ...source.settings, [name]: value };
  show(name);
  source.update();
}

function show(name) {
  const value = source.settings[name];
  $(name).max = stops(name).length - 1;
  $(name).value = stops(name).indexOf(value);
  $(name).setAttribute("aria-valuetext", TEXTS[name](value));
  $(`${name}-text`).textContent = TEXTS[name](value);
}

for (const name of Object.keys(TEXTS)) {
  $(name).addEventListener("input", () => changeSetting(name, stops(name)[$(name).value]));
}
