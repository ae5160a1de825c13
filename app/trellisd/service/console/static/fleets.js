// "Fleets": the list of them, and the one that is open.

import { ask } from "./ask.js";
import { deviceButton, setFleet } from "./device.js";
import { onDevicesAsked, resetDevices, showCounts, showDevices } from "./devices.js";
import { $, element, figure, named, setText } from "./dom.js";
import { fleetPath, keepFresh, timeWriter, wordsOf } from "./fleet.js";
import { fleetLink } from "./fleet-form.js";
import { counted, duration, whole } from "./format.js";
import { obstacle } from "./health.js";
import { request } from "./http.js";
import { Latest } from "./latest.js";
import { showRows } from "./rows.js";
import { showSending } from "./sending.js";
import { offerSimulation, stopSimulation } from "./simulation.js";

const EVENTS = 10;
const HELD = `:has(:focus-visible)${matchMedia("(hover)").matches ? ", :hover" : ""}`;
const following = new Latest($("fleet-error"));
const deleting = new Latest($("fleet-action-error"));
let asked = null; // the name in the URL. With none, the first fleet is shown
let fleet = null;

export const fleets = {
  open(name = "") {
    asked = new URLSearchParams(`name=${name}`).get("name"); // which never throws on an escape
    showFleet(null);
    follow();
  },

  close() {
    following.cancel();
    setFleet(null);
  },
};

function follow(delay = 0) {
  following.run((signal) => keepFresh(refresh, $("fleet-error"), signal), delay);
}

async function refresh(signal) {
  try {
    const { fleets: all } = await request("GET", "v1/fleets", { signal });
    const names = all.map((each) => each.name);
    const name = asked || (names.includes(fleet?.name) ? fleet.name : names[0]);
    listFleets(all, name);
    $("no-fleets").hidden = names.length > 0;
    if (!names.includes(name)) {
      showFleet(null);
      if (names.length) throw new Error(`There is no fleet “${name}”. Choose one from the list.`);
      return;
    }
    showFleet(await request("GET", fleetPath(name), { signal }));
    await Promise.all([showDevices(fleet, signal), showEvents(signal)]);
    showStatus(true);
  } catch (error) {
    if (!signal.aborted) showStatus(false);
    throw error;
  }
}

function showStatus(isFresh) {
  const isLive = isFresh && !obstacle();
  setText($("fleet-status"), obstacle() ?? (isLive ? "Live" : "Out of date"));
  $("fleet-status").classList.toggle("live", isLive);
  $("fleet-view").classList.toggle("stale", !isLive);
}

function listFleets(all, shown) {
  showRows(
    $("fleet-list"),
    all,
    (each) => each.name,
    ({ name, devices }) => {
      const ariaCurrent = name === shown ? "page" : null;
      return [
        [element("a", { href: fleetLink(name), ariaCurrent }, named(name))],
        [whole(devices)],
      ];
    },
  );
}

function showFleet(newFleet) {
  if (newFleet?.name !== fleet?.name) {
    resetDevices();
    $("fleet-events").replaceChildren();
  }
  fleet = newFleet;
  setFleet(fleet);
  offerSimulation(fleet);
  $("fleet-view").classList.toggle("has-fleet", Boolean(fleet));
  if (!fleet) return;
  setText($("fleet-title"), fleet.name);
  $("fleet-figures").replaceChildren(
    figure(whole(fleet.devices), fleet.devices === 1 ? "device" : "devices"),
  );
  const span = (seconds) => (seconds === null ? "not set" : duration(seconds));
  const settings = [
    figure(counted(fleet.lag, "reading"), "Lag"),
    figure(span(fleet.max_wait), "Longest wait"),
    figure(span(fleet.offline_after), "Offline after"),
    figure(fleet.timezone ?? "UTC", "Times are in"),
  ];
  $("fleet-settings").replaceChildren(...settings);
  showCounts(fleet);
  showSending(fleet);
}

async function showEvents(signal) {
  const path = fleetPath(fleet.name, "/events", { newest: true, limit: EVENTS });
  const { events } = await request("GET", path, { signal });
  const write = timeWriter(fleet);
  const cells = (event) => [
    [deviceButton(event.device)],
    wordsOf(fleet, event),
    [write(event.time)],
  ];
  $("no-events").hidden = events.length > 0;
  // It stands still under the pointer or the focus, so that a device in it can be opened.
  if (!$("fleet-events").matches(HELD))
    showRows($("fleet-events"), events.toReversed(), (event) => event.id, cells);
}

$("fleet-delete").addEventListener("click", () => {
  const { name, devices } = fleet;
  deleting.run(async (signal) => {
    const loss = `? Its ${counted(devices, "device")} and all its events go with it, for good.`;
    if (!(await ask("Delete", "Delete the fleet ", named(name), loss))) return;
    stopSimulation(name);
    await request("DELETE", fleetPath(name), { signal });
    history.replaceState(null, "", "#fleets");
    fleets.open();
  });
});
onDevicesAsked(() => follow(120));
addEventListener("obstacle", () => showStatus(false));
