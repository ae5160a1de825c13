// Whether the server can answer, and the notice at the top when it cannot.

import { $, setText } from "./dom.js";
import { isLocked } from "./key.js";

const POLL = 1500; // milliseconds
const PATIENCE = 5000;

/** Relative to the page, so that a proxy may serve it all under a path. */
export const serverUrl = new URL(".", location.href).href;

let status = { ready: true }; // as /console/status gives it, or null if that does not answer
const waiting = [];

/** In a word or two, what stands in the way of an answer. Null if nothing does. */
export function obstacle() {
  if (!status) return "No connection";
  if (!status.ready) return "Compiling";
  return isLocked() ? "Locked" : null;
}

/** Whether the server is ready now. A change of `obstacle` sends the event "obstacle". */
export async function checkHealth() {
  status = await fetch(`${serverUrl}console/status`, { signal: AbortSignal.timeout(PATIENCE) })
    .then((response) => (response.ok ? response.json() : null))
    .catch(() => null);
  showNotice();
  if (status?.ready) for (const resolve of waiting.splice(0)) resolve();
  return Boolean(status?.ready);
}

export async function untilReady(signal) {
  if (!status?.ready) await new Promise((resolve) => waiting.push(resolve));
  signal.throwIfAborted();
}

const NOTICES = {
  "No connection":
    "The server cannot be reached, so what is shown may be out of date. " +
    "This page goes on by itself when it is back.",
  Compiling: "Compiling. A first start takes a quarter of a minute, and later ones a second.",
  Locked: "This server needs an API key.",
};

let shown = null;

function showNotice() {
  const now = obstacle();
  $("notice").hidden = !now;
  setText($("notice-text"), NOTICES[now] ?? "");
  $("notice-key").hidden = now !== "Locked";
  $("compiling").hidden = now !== "Compiling";
  // It is ready long before the bar is full, and compiles the rest as it serves.
  if (status?.done < status?.total) $("compiling").value = status.done / status.total;
  else $("compiling").removeAttribute("value");
  document.body.classList.toggle("cut-off", Boolean(now));
  if (shown !== (shown = now)) dispatchEvent(new Event("obstacle"));
}

async function watch() {
  await checkHealth();
  setTimeout(watch, POLL);
}

addEventListener("key", showNotice);
watch();
