// One device of a fleet: its figures, its timeline and its events.

import { ask } from "./ask.js";
import { timeTicks } from "./axis.js";
import { stateColour } from "./colours.js";
import { $, element, figure, named } from "./dom.js";
import { fleetPath, isDate, keepFresh, labelOf, secondsOf, timeWriter, wordsOf } from "./fleet.js";
import { counted, whole } from "./format.js";
import { request } from "./http.js";
import { Latest } from "./latest.js";
import { showRows } from "./rows.js";

const EVENTS = 200;
const dialog = $("device-dialog");
const following = new Latest($("device-error"));
const forgetting = new Latest($("forget-error"));
let fleet = null;
let id = null;

/** The fleet whose devices are opened. With null, none stays open. */
export function setFleet(newFleet) {
  if (newFleet?.name !== fleet?.name) dialog.close();
  fleet = newFleet;
}

export const deviceButton = (device) =>
  element("button", { className: "link", onclick: () => open(device) }, named(device));

// In the query, as a browser would drop the ids . and .. from a path.
const devicePath = () => fleetPath(fleet.name, "/devices/", { id });

function open(device) {
  id = device;
  $("device-title").replaceChildren(named(id));
  for (const part of ["device-figures", "timeline", "timeline-axis", "device-events", "late-note"])
    $(part).replaceChildren();
  forgetting.cancel();
  dialog.showModal();
  following.run((signal) => keepFresh(refresh, $("device-error"), signal));
}

async function refresh(signal) {
  const query = { device: id, newest: true, limit: EVENTS };
  const paths = [devicePath(), fleetPath(fleet.name, "/events", query)];
  const [device, { events }] = await Promise.all(
    paths.map((path) => request("GET", path, { signal })),
  );
  const write = timeWriter(fleet);
  const span = (...nodes) => element("span", {}, ...nodes);
  $("device-figures").replaceChildren(
    figure(span(...labelOf(fleet, device.state_id)), "State"),
    figure(write(device.since), "Since"),
    figure(span(...labelOf(fleet, device.guess)), "Newest guess"),
    figure(write(device.last_time), "Last reading"),
    figure(device.status, "Status"),
    figure(whole(device.readings), "Readings"),
    figure(whole(device.late), "Late rows"),
  );
  $("late-note").textContent = device.late
    ? `${counted(device.late, "row")} came after a later one was committed, too late to decode. ` +
      "A longer lag leaves more time for rows out of order."
    : "";
  const own = events.slice(events.findLastIndex((event) => event.type === "deleted") + 1);
  showTimeline(
    own.filter((event) => event.type === "change"),
    device,
    write,
  );
  const cells = (event) => [[write(event.time)], wordsOf(fleet, event)];
  showRows($("device-events"), events.toReversed(), (event) => event.id, cells);
}

/** Each change lasts until the next, and the last until the newest reading. */
function showTimeline(changes, device, write) {
  // With `keep_days`, the change into the present state may be gone.
  const runs =
    changes.length || device.since === null ? changes : [{ ...device, time: device.since }];
  const edges = [...runs.map((run) => run.time), device.last_time].map((time) =>
    secondsOf(time ?? 0, fleet),
  );
  const [low, high] = [edges[0], edges.at(-1)];
  const bars = runs.map(({ state_id: id, time }, at) => {
    const bar = element("i", { title: `${id}, from ${write(time)}` });
    const state = fleet.model.states.indexOf(id);
    bar.style.flexGrow = high > low ? (1000 * (edges[at + 1] - edges[at])) / (high - low) : 1;
    bar.style.background = state < 0 ? "var(--reading)" : stateColour(state);
    return bar;
  });
  $("timeline").replaceChildren(...bars);

  const clock = { dates: isDate(high), timezone: fleet.timezone };
  const marks =
    high > low ? timeTicks(low, high, Math.max(4, $("timeline").clientWidth / 90), clock) : [];
  const labels = marks.flatMap(([time, text]) => {
    const share = (time - low) / (high - low);
    const label = element("span", {}, text);
    label.style.left = `${100 * share}%`;
    label.style.translate = `${-100 * share}%`; // so that none hangs over an end
    return share < 0 || share > 1 ? [] : [label];
  });
  $("timeline-axis").replaceChildren(...labels);
}

$("device-forget").addEventListener("click", () => {
  forgetting.run(async (signal) => {
    const path = devicePath();
    const question = ["Forget ", named(id), "? Its state is lost, and its next row starts afresh."];
    if (!(await ask("Forget", ...question))) return;
    await request("DELETE", path, { signal });
    dialog.close();
  });
});
$("device-close").addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => dialog.open || following.cancel());
