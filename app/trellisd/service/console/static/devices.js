// A fleet's counts, and its table of devices. The server searches, filters and pages.

import { stateColour, stateLabel } from "./colours.js";
import { deviceButton } from "./device.js";
import { $, element, setText } from "./dom.js";
import { fleetPath, labelOf, timeWriter } from "./fleet.js";
import { whole } from "./format.js";
import { request } from "./http.js";
import { showRows } from "./rows.js";

const PAGE = 20;
const TILES = 12; // states that get one
const STATUSES = ["online", "offline", "unusual"];

let starts = [""]; // the `after` of each page up to the one shown
let next = null;
let tiled = null; // the states that the tiles and the filter list

export function resetDevices() {
  starts = [""];
  tiled = null;
  for (const id of ["device-search", "state-filter", "status-filter"]) $(id).value = "";
  $("devices").replaceChildren();
}

/** `listener` hears when other devices are asked for. */
export function onDevicesAsked(listener) {
  const turn = (change) => () => {
    starts = change();
    next = null;
    listener();
  };
  $("filters").addEventListener(
    "input",
    turn(() => [""]),
  );
  $("page-next").addEventListener(
    "click",
    turn(() => (next === null ? starts : [...starts, next])),
  );
  $("page-back").addEventListener(
    "click",
    turn(() => (starts[1] ? starts.slice(0, -1) : starts)),
  );
}

export function showCounts(fleet) {
  const { model, by_state: byState, by_status: byStatus } = fleet;
  if (tiled !== (tiled = JSON.stringify(model.states))) makeTiles(model);
  const counts = [
    ...model.states.slice(0, TILES).map((id) => byState[id]),
    ...STATUSES.map((status) => byStatus[status]),
  ];
  [...$("tiles").querySelectorAll("button")].forEach((tile, at) => {
    setText(tile.lastChild, whole(counts[at] ?? 0));
    tile.ariaPressed = $(tile.dataset.filter).value === tile.value;
  });
  [...$("shares").children].forEach((bar, state) => {
    bar.style.flexGrow = byState[model.states[state]] ?? 0;
  });
}

function makeTiles(model) {
  const filter = $("state-filter");
  const chosen = filter.value;
  const options = model.states.map((id) => new Option(id, id, false, id === chosen));
  filter.replaceChildren(new Option("Any state", ""), ...options);
  const states = model.states.slice(0, TILES);
  $("state-tiles").replaceChildren(
    ...states.map((id, at) => tile(filter, id, stateLabel(model, at))),
  );
  $("status-tiles").replaceChildren(
    ...STATUSES.map((id) => tile($("status-filter"), id, [badge(id)])),
  );
  const bars = model.states.map(() => element("i"));
  bars.forEach((bar, state) => (bar.style.background = stateColour(state)));
  $("shares").replaceChildren(...bars);
}

/** A count, which filters the table when it is pressed. */
function tile(filter, value, label) {
  const button = element("button", { value }, element("span", {}, ...label), element("strong"));
  button.dataset.filter = filter.id;
  button.onclick = () => {
    filter.value = filter.value === value ? "" : value;
    filter.dispatchEvent(new Event("input", { bubbles: true }));
  };
  return button;
}

export const badge = (status) => element("span", { className: `badge ${status}` }, status);

export async function showDevices(fleet, signal) {
  const search = $("device-search").value;
  const [state, status] = [$("state-filter").value, $("status-filter").value];
  const query = { search, state, status, after: starts.at(-1), limit: PAGE };
  const page = await request("GET", fleetPath(fleet.name, "/devices", query), { signal });
  const write = timeWriter(fleet);
  showRows(
    $("devices"),
    page.devices,
    (each) => each.device,
    (each) => [
      [deviceButton(each.device)],
      labelOf(fleet, each.state_id),
      [write(each.since)],
      [write(each.last_time)],
      [whole(each.readings)],
      [whole(each.late)],
      [badge(each.status)],
    ],
  );
  ({ next } = page);
  // Not `disabled`, which would drop the keyboard's focus on the last page.
  $("page-back").ariaDisabled = starts.length === 1;
  $("page-next").ariaDisabled = next === null;
  $("pager").hidden = starts.length === 1 && next === null;
  setText($("page-number"), `Page ${whole(starts.length)}`);
  const none = fleet.devices ? "No device matches." : "No device has sent a row yet.";
  setText($("no-devices"), page.devices.length ? "" : none);
}
