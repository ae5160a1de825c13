// Which of a file's devices the chart shows.

import { $ } from "./dom.js";

const LISTED = 500; // of more devices than this, a search finds the rest

let devices = [];
let chosen;

export const chosenDevice = () => chosen;

export function offerDevices(all, shown, summary) {
  devices = all;
  chosen = shown ?? chosen;
  $("picker").hidden = all.length < 2;
  $("picker-search").hidden = all.length <= LISTED;
  $("overall").textContent = summary ?? "";
  list();
}

function list() {
  const search = $("picker-search").hidden ? "" : $("picker-search").value.toLowerCase();
  const found = devices.filter((id) => id.toLowerCase().includes(search)).slice(0, LISTED);
  if (devices.length && !found.includes(chosen)) found.unshift(chosen);
  $("picked").replaceChildren(...found.map((id) => new Option(id, id, false, id === chosen)));
}

export function onDeviceChosen(listener) {
  function choose(id) {
    chosen = id;
    list();
    listener();
  }
  const step = (by) => choose(devices.at((devices.indexOf(chosen) + by) % devices.length));
  $("picked").addEventListener("change", () => choose($("picked").value));
  $("picker-back").addEventListener("click", () => step(-1));
  $("picker-next").addEventListener("click", () => step(1));
}

$("picker-search").addEventListener("input", list);
