// How to send rows to a fleet: a call that works as it stands.

import { may } from "./access.js";
import { KEY_NOTE, curlTo, inPlace } from "./calls.js";
import { $, copy } from "./dom.js";
import { fleetPath } from "./fleet.js";
import { serverUrl } from "./health.js";
import { request } from "./http.js";
import { currentKey } from "./key.js";
import { Latest } from "./latest.js";
import { shellWord } from "./literals.js";

const describing = new Latest($("sending-error"));
let shown = null;

export function showSending(fleet) {
  const facts = JSON.stringify([fleet.name, fleet.model_version, Boolean(currentKey())]);
  if (!may("write") || shown === (shown = facts)) return;
  $("sending").textContent = "";
  $("sending-copy").textContent = "Copy";
  const url = shellWord(serverUrl.slice(0, -1));
  $("sending-command").textContent =
    `trellisd fleets send ${shellWord(fleet.name)} FILE --url ${url}`;
  $("sending-key").textContent = currentKey() && KEY_NOTE;
  describing.run(async (signal) => {
    const body = { model: fleet.model };
    const { features } = await request("POST", "console/describe", { body, signal });
    const call = curlTo(fleetPath(fleet.name, "/readings"));
    $("sending").textContent = `${call} ${inPlace([rowFor(fleet, features)])}\n`;
  });
}

/** With readings that are usual in the model's first state. */
function rowFor({ by, time, model }, features) {
  const values = features.map(({ symbols, typical }) => {
    const usual = typical?.[0];
    return symbols ? symbols[usual ?? 0] : usual ? Number(usual[1].toPrecision(3)) : null;
  });
  const readings = features[0].name
    ? features.map(({ name }, at) => [name, values[at]])
    : [["value", values.length > 1 ? values : values[0]]];
  const now = new Date().toISOString().replace(/\.\d+/, "");
  const covariates = (model.covariates ?? []).map((name) => [name, 0]);
  return Object.fromEntries([
    [by, "example-1"],
    ...(time ? [[time, now]] : []),
    ...readings,
    ...covariates,
  ]);
}

$("sending-copy").addEventListener("click", () => copy($("sending"), $("sending-copy")));
