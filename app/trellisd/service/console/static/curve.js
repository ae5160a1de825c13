// The lag curve, from tuning at the current weight.

import { ticks } from "./axis.js";
import { $, shape } from "./dom.js";
import { counted, percent, tick } from "./format.js";
import { Latest } from "./latest.js";
import { FULL_PATH, changeSetting } from "./sliders.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [42, 12, 6, 22];
const svg = $("curve");
const tuning = new Latest($("curve-error"));

let asked = {};
let answer = null;
let lag = null;

export function showCurve(sample, lags, settings) {
  lag = settings.lag;
  const { subject, tune, file } = sample;
  if (subject !== asked.subject || settings.weight !== asked.weight || tuning.outlet.textContent) {
    asked = { subject, weight: settings.weight, hasFullPath: Boolean(file) };
    svg.ariaBusy = $("curve-advice").ariaBusy = true;
    tuning.run(async (signal) => {
      answer = await tune(lags.filter(Number.isFinite), settings.weight, signal);
      svg.ariaBusy = $("curve-advice").ariaBusy = false;
      draw();
    }, 200);
  }
  draw();
}

export function clearCurve() {
  tuning.cancel();
  [asked, answer] = [{}, null];
  svg.replaceChildren();
  $("curve-text").textContent = "";
  $("use-lag").hidden = true;
}

function draw() {
  if (!answer || !svg.clientWidth) return;
  const { rows, recommended } = answer;
  const { width, height } = svg.getBoundingClientRect();
  const series = rows[0].accuracy === null ? ["agreement"] : ["agreement", "accuracy"];
  const lowest = Math.min(0.99, ...rows.flatMap((row) => series.map((name) => row[name])));
  const low = Math.max(0, lowest - (1 - lowest) / 10);
  const x = (place) => LEFT + (place * (width - LEFT - RIGHT)) / (rows.length - 1);
  const y = (share) => TOP + ((1 - share) * (height - TOP - BOTTOM)) / (1 - low);
  const text = (x, y, anchor, content) => shape("text", { x, y, "text-anchor": anchor }, content);
  const now = rows.findIndex((row) => row.lag === lag);

  const parts = [text(LEFT - 12, height - 4, "end", "lag")];
  for (const share of ticks(low, 1, 4)) {
    parts.push(shape("path", { class: "grid", d: `M${LEFT} ${y(share)}H${width}` }));
    parts.push(text(LEFT - 8, y(share) + 4, "end", `${tick(100 * share)}%`));
  }
  const labelled = width / rows.length < 28 ? 2 : 1;
  rows.forEach((row, place) => {
    if (place % labelled === 0) parts.push(text(x(place), height - 4, "middle", row.lag));
  });
  if (now >= 0) parts.push(shape("path", { class: "now", d: `M${x(now)} 0V${height - BOTTOM}` }));
  for (const name of series) {
    parts.push(
      shape("polyline", {
        class: name,
        points: rows.map((row, place) => [x(place), y(row[name])]),
      }),
    );
    if (now >= 0)
      parts.push(shape("circle", { class: name, cx: x(now), cy: y(rows[now][name]), r: 3.5 }));
  }
  svg.replaceChildren(...parts);
  $("accuracy-mark").hidden = !series.includes("accuracy");
  advise(recommended);
}

function advise({ lag, agreement }) {
  $("use-lag").hidden = lag === null && !asked.hasFullPath;
  $("use-lag").textContent = lag === null ? "Use full path" : `Use lag ${lag}`;
  $("curve-text").textContent =
    lag === null
      ? "At this weight, none of these lags comes close to the full path."
      : `A lag of ${counted(lag, "step")} agrees with the full path ${percent(agreement)} of the time.`;
}

$("use-lag").addEventListener("click", () =>
  changeSetting("lag", answer.recommended.lag ?? FULL_PATH),
);
new ResizeObserver(draw).observe(svg);
