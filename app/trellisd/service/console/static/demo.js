// The live demo: the sensor's readings go through the real stream.

import { isPointing, release } from "./chart.js";
import { $, setText } from "./dom.js";
import { currentKey, replaceKey } from "./key.js";
import { Latest, sleep } from "./latest.js";
import { showSample, showStatus, showTrace, showWaiting } from "./results.js";
import { LEVELS, MODEL, sensor, take } from "./sensor.js";
import { LAGS, wireSettings } from "./sliders.js";
import { runStream } from "./socket.js";

const TICK = 125; // milliseconds between readings
const SHOWN = innerWidth < 600 ? 100 : 200;

const source = sensor();
const steps = take(source, SHOWN);
const streaming = new Latest($("trace-error"));
let first = 0; // the number of the oldest step shown
let paused = matchMedia("(prefers-reduced-motion: reduce)").matches;

const readings = (some) => some.map((step) => step.reading);
const longRun = take(sensor(), 5000);
const sample = {
  model: MODEL,
  observations: readings(longRun),
  labels: longRun.map((step) => MODEL.states[step.state]),
  length: 48,
  rows: () => readings(longRun.slice(0, sample.length)),
};

export const demo = {
  lags: LAGS.filter((lag) => lag <= 50),
  settings: { lag: 15, weight: 1 },

  open() {
    $("title").textContent = "Noisy sensor";
    showWaiting("Connecting to the stream…");
    this.update();
  },

  update: () => streaming.run(keepStreaming, 30),

  close: () => streaming.cancel(),
};

async function keepStreaming(signal) {
  for (;;) {
    const key = currentKey();
    const error = await stream(signal);
    signal.throwIfAborted();
    if (error?.code === "unauthorized") {
      showStatus("Locked");
      showWaiting("This server needs an API key. Enter one with the button at the top.");
      await replaceKey(key);
      signal.throwIfAborted();
    } else {
      showStatus("Reconnecting…");
      setText($("trace-error"), error?.detail ?? "");
      await sleep(1500, signal);
    }
  }
}

/** Each connection begins with the readings on screen, so a new setting shows on the same data. */
async function stream(signal) {
  const committed = [];
  let gone; // the commit that last left the screen
  let timer;
  let answered = false; // a slow server slows the sensor, and nothing queues up

  function onReply(reply, send) {
    if (reply.type === "ready") {
      $("trace-error").textContent = "";
      send({ type: "steps", observations: readings(steps) });
      showSample(sample, demo);
      timer = setInterval(() => tick(send), TICK);
      return;
    }
    answered = true;
    committed.push(...reply.state_ids);
    showTrace(traceOf(gone, committed, reply.preview));
    showPace();
  }

  function tick(send) {
    if (!answered) return;
    showPace();
    if (isHeld() || document.hidden) return;
    answered = false;
    first++;
    steps.shift();
    gone = committed.shift();
    steps.push(source.next().value);
    send({ type: "step", observation: steps.at(-1).reading });
  }

  const settings = { model: MODEL, ...wireSettings(demo.settings), preview: true, explain: false };
  signal.addEventListener("abort", () => clearInterval(timer));
  const error = await runStream(settings, onReply, signal);
  clearInterval(timer);
  return error;
}

function traceOf(gone, committed, preview) {
  const values = readings(steps);
  return {
    model: MODEL,
    weight: demo.settings.weight,
    live: true,
    first,
    before: gone && MODEL.states.indexOf(gone),
    path: [...committed, ...preview].map((id) => MODEL.states.indexOf(id)),
    committed: committed.length,
    breaks: [],
    truth: steps.map((step) => step.state),
    lanes: [{ values, levels: LEVELS, low: -5, high: 55 }],
    rows: (from, to) => values.slice(from, to),
  };
}

const isHeld = () => paused || isPointing();

function showPace() {
  showStatus(isHeld() ? "Paused" : "Live", !isHeld());
  setText($("pause"), isHeld() ? "Resume" : "Pause");
}

$("pause").addEventListener("click", () => {
  paused = !isHeld();
  release();
  showPace();
});
