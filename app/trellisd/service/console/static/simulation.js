// A made-up fleet. This page plays its devices, and sends their rows as any sender would.

import { $ } from "./dom.js";
import { fleetPath } from "./fleet.js";
import { fleetLink } from "./fleet-form.js";
import { lookUp, request } from "./http.js";
import { Latest, sleep } from "./latest.js";
import { MODEL, sensor } from "./sensor.js";

const NAME = "simulated-pumps";
const DEFINITION = { model: { ...MODEL, features: ["amps"] }, lag: 5, offline_after: 10 };
const PUMPS = 120;
const HISTORY = 150; // seconds that a new fleet begins with

const playing = new Latest($("fleet-action-error"));
let isPlaying = false;

export function offerSimulation(fleet) {
  $("simulation").hidden = fleet?.name !== NAME;
}

export function stopSimulation(name = NAME) {
  if (name !== NAME) return;
  playing.cancel();
  showPlaying(false);
}

function showPlaying(now) {
  isPlaying = now;
  $("simulation").textContent = now ? "Stop the simulation" : "Run the simulation";
}

/** Some pumps fall silent, a few read far too high, and some send a row too late. */
function rowsAt(pumps, time, isHistory) {
  return pumps.flatMap((readings, number) => {
    const device = `pump-${String(number + 1).padStart(3, "0")}`;
    const amps = readings.next().value.reading + (number % 50 === 6 && !isHistory ? 70 : 0);
    if (number % 29 === 3 && !isHistory) return [];
    const isLate = number % 8 === 1 && !isHistory && (time + number) % 15 === 0;
    return [{ device, time: isLate ? time - 30 : time, amps }];
  });
}

async function play(signal) {
  const pumps = Array.from({ length: PUMPS }, (_, number) => sensor(7 + 9_999_991 * number));
  const send = (body) => request("POST", fleetPath(NAME, "/readings"), { body, signal });
  const now = () => Math.floor(Date.now() / 1000);
  if (!(await lookUp(fleetPath(NAME), signal))) {
    await request("PUT", fleetPath(NAME), { body: DEFINITION, signal });
    const times = Array.from({ length: HISTORY }, (_, at) => now() - HISTORY + at);
    await send(times.flatMap((time) => rowsAt(pumps, time, true)));
    location.hash = fleetLink(NAME);
  }
  for (;;) {
    await send(rowsAt(pumps, now(), false));
    await sleep(1000, signal);
  }
}

function start() {
  showPlaying(true);
  playing.run((signal) => play(signal).finally(() => signal.aborted || showPlaying(false)));
}

$("simulate").addEventListener("click", () => isPlaying || start());
$("simulation").addEventListener("click", () => (isPlaying ? stopSimulation() : start()));
