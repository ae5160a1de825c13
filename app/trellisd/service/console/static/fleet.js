// What the parts of the fleet view share: a fleet's URLs, its times and its states.

import { offsetAt } from "./axis.js";
import { stateLabel } from "./colours.js";
import { named } from "./dom.js";
import { MOMENT, dateWriter, plainTime } from "./format.js";
import { sleep } from "./latest.js";

const REFRESH = 1000; // milliseconds
const PER_SECOND = { s: 1, ms: 1e3, us: 1e6, ns: 1e9 };
const FIRST_DATE = 1e8; // seconds. Smaller numbers count from a start of their own

/** An empty field of the query counts as absent. */
export function fleetPath(name, rest = "", query = null) {
  const fields = query ? `?${new URLSearchParams(query)}` : "";
  return `v1/fleets/${encodeURIComponent(name)}${rest}${fields}`;
}

/**
 * Asks again and again. A page of devices costs the same in a fleet of any size, whereas following
 * every event would not. A refusal shows in `outlet` until an answer comes.
 */
export async function keepFresh(refresh, outlet, signal) {
  for (let isFirst = true; ; isFirst = false) {
    try {
      if (isFirst || !document.hidden) await refresh(signal);
      outlet.textContent = "";
    } catch (error) {
      signal.throwIfAborted();
      if (outlet.textContent !== error.message) outlet.textContent = error.message;
    }
    await sleep(REFRESH, signal);
  }
}

/** A time as a row gave it, in seconds. NaN for a spelling that the browser does not know. */
export function secondsOf(time, { time_unit: unit, timezone }) {
  if (typeof time === "number") return time / PER_SECOND[unit];
  const text = time.trim().replace(/ ?(UTC|GMT)$/, "Z");
  if (/(Z|:\d\d(\.\d+)? ?[-+][\d:]+)$/i.test(text)) return Date.parse(text) / 1000;
  const wall = Date.parse(text.includes(":") ? `${text}Z` : text) / 1000;
  return wall && wall - offsetAt(wall - offsetAt(wall, timezone), timezone);
}

export const isDate = (seconds) => Math.abs(seconds) >= FIRST_DATE;

/** A function that writes the fleet's times. Today's need no date. */
export function timeWriter(fleet) {
  const [day, hour, moment] = [{ dateStyle: "short" }, { timeStyle: "medium" }, MOMENT].map(
    (options) => dateWriter(options, fleet.timezone),
  );
  const today = day(Date.now() / 1000);
  return (time) => {
    if (time === null) return "–";
    const seconds = secondsOf(time, fleet);
    if (!isDate(seconds)) return typeof time === "number" ? plainTime(time) : time;
    return (day(seconds) === today ? hour : moment)(seconds);
  };
}

/** An event may name a state of an earlier model. */
export function labelOf({ model }, id) {
  const state = model.states.indexOf(id);
  return id === null ? ["–"] : state < 0 ? [named(id)] : stateLabel(model, state);
}

/** What an event says, as nodes. */
export function wordsOf(fleet, { type, state_id: id, previous, missing }) {
  if (type === "change")
    return [...(previous === null ? [] : [named(previous), " → "]), ...labelOf(fleet, id)];
  if (type === "unusual" && missing) return ["unusual: no ", named(missing)];
  return [{ usual: "usual again", online: "online again" }[type] ?? type];
}
