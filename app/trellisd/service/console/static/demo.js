// The live demo: the sensor's readings go through the real stream.

import { refreshCall } from "./calls.js";
import { isPointing, release } from "./chart.js";
import { $, setText } from "./dom.js";
import { whole } from "./format.js";
import { checkHealth, untilReady } from "./health.js";
import { request } from "./http.js";
import { currentKey, replaceKey } from "./key.js";
import { Latest, sleep } from "./latest.js";
import { markStale, showSample, showStatus, showTrace, showWaiting } from "./results.js";
import { LEVELS, MODEL, sensor, take } from "./sensor.js";
import { LAGS, wireSettings } from "./sliders.js";
import { runStream } from "./socket.js";

const TICK = 125; // milliseconds between readings
const SLOW = 2000; // milliseconds without an answer, after which it is not called live
const SHOWN = innerWidth < 600 ? 100 : 200;
const LONGEST = 20_000; // steps, after which the sensor starts again

const steps = take(sensor(), LONGEST);
const readings = steps.map((step) => step.reading);
const streaming = new Latest($("trace-error"));
let end = SHOWN; // the number of readings so far
let paused = matchMedia("(prefers-reduced-motion: reduce)").matches;
let link = null; // { askedAt } of the connection that has answered, while it is open
let wasHeld = paused;

const sample = {
  subject: MODEL,
  model: MODEL,
  tune(lags, weight, signal) {
    const some = steps.slice(0, 5000);
    const labels = some.map((step) => MODEL.states[step.state]);
    const observations = readings.slice(0, some.length);
    const body = { model: MODEL, observations, labels, lags, weights: [weight] };
    return request("POST", "v1/tune", { body, signal });
  },
  steps: () => ({ observations: readings.slice(0, end) }),
  get length() {
    return end;
  },
  get note() {
    const shown = `${whole(end - SHOWN)} to ${whole(end - 1)}`;
    return `It sends the readings from step 0, and so ends with the states of steps ${shown}.`;
  },
};

export const demo = {
  lags: LAGS.filter((lag) => lag <= 50),
  settings: { lag: 15, weight: 1 },

  open() {
    $("title").textContent = "Noisy sensor";
    showWaiting("Connecting to the stream…");
    this.update();
  },

  update() {
    link = null;
    markStale();
    streaming.run(keepStreaming, 30);
  },

  close() {
    link = null;
    streaming.cancel();
  },
};

async function keepStreaming(signal) {
  for (;;) {
    await untilReady(signal);
    const key = currentKey();
    const error = await stream(signal);
    signal.throwIfAborted();
    link = null;
    markStale();
    showPace();
    if (error?.code === "unauthorized") await replaceKey(key);
    else if (await checkHealth()) {
      signal.throwIfAborted();
      setText($("trace-error"), error?.detail ?? "");
      await sleep(1500, signal);
    }
  }
}

/** Each connection replays every reading so far, so the same settings give the same line. */
async function stream(signal) {
  const committed = [];
  const own = { askedAt: Date.now() }; // a slow server slows the sensor, and nothing queues up
  let timer;

  function onReply(reply, send) {
    if (reply.type === "ready") {
      $("trace-error").textContent = "";
      send({ type: "steps", observations: readings.slice(0, end) });
      showSample(sample, demo);
      timer = setInterval(() => tick(send), TICK);
      return;
    }
    link = Object.assign(own, { askedAt: null });
    for (const id of reply.state_ids) committed.push(id);
    showTrace(traceOf(committed, reply.preview));
    showPace();
  }

  function tick(send) {
    showPace();
    if (own.askedAt || isHeld() || document.hidden) return;
    if (end === LONGEST) {
      end = SHOWN;
      return demo.update();
    }
    own.askedAt = Date.now();
    send({ type: "step", observation: readings[end++] });
  }

  const settings = { model: MODEL, ...wireSettings(demo.settings), preview: true, explain: false };
  const error = await runStream(settings, onReply, signal);
  clearInterval(timer);
  return error;
}

function traceOf(committed, preview) {
  const first = end - SHOWN;
  const values = readings.slice(first, end);
  return {
    model: MODEL,
    reference: MODEL,
    weight: demo.settings.weight,
    live: true,
    first,
    before: first ? MODEL.states.indexOf(committed[first - 1]) : undefined,
    path: [...committed.slice(first), ...preview].map((id) => MODEL.states.indexOf(id)),
    committed: committed.length - first,
    breaks: [],
    truth: steps.slice(first, end).map((step) => step.state),
    lanes: [{ values, levels: LEVELS, low: -5, high: 55 }],
    rows: (from, to) => values.slice(from, to),
  };
}

const isHeld = () => paused || isPointing();

function showPace() {
  const isLate = link?.askedAt && Date.now() - link.askedAt > SLOW;
  if (!link || isLate) showStatus(link ? "Waiting for the server…" : "Connecting…");
  else showStatus(isHeld() ? "Paused" : "Live", !isHeld());
  setText($("pause"), isHeld() ? "Resume" : "Pause");
  if (wasHeld !== (wasHeld = isHeld())) refreshCall();
}

$("pause").addEventListener("click", () => {
  paused = !isHeld();
  release();
  showPace();
});
