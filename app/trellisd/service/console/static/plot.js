// Drawing a trace: a lane for each feature, above ribbons of the decoded and true states.

import { ticks } from "./axis.js";
import { stateColours, themeColour } from "./colours.js";
import { dateWriter, tick } from "./format.js";
import { LEFT, Scale } from "./scale.js";

export const MAX_LANES = 6;
const TOP = 18;
const AXIS = 20;
const RIBBON = 15;
const DAYS = 150; // at the top right, for the dates in view
const LANE_GAP = 22;

export function drawTrace(canvas, trace, view, marked) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const plot = new Plot(canvas.getContext("2d"), trace, new Scale(trace, view, width));
  const ribbons = height - AXIS - RIBBON * (trace.truth ? 2 : 1);
  const lanes = trace.lanes.slice(0, MAX_LANES);
  const pitch = (ribbons - 8 - TOP + LANE_GAP) / lanes.length;

  plot.previewZone(height - AXIS);
  lanes.forEach((lane, index) => plot.lane(lane, TOP + index * pitch, pitch - LANE_GAP, marked));
  plot.ribbon("state", trace.path, ribbons, trace.committed);
  if (trace.truth) plot.ribbon("truth", trace.truth, ribbons + RIBBON, Infinity);
  plot.axis(height - 7);
  plot.cursor(marked, height - AXIS);
}

class Plot {
  constructor(pen, trace, scale) {
    const { from, to, right: width, pitch } = scale;
    Object.assign(this, { pen, trace, scale, from, to, width, pitch, dense: pitch < 0.4 });
    this.colour = stateColours();
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11px ${getComputedStyle(pen.canvas).fontFamily}`;
    pen.textBaseline = "middle";
  }

  x(step) {
    return this.scale.x(step);
  }

  shows(step) {
    return step >= this.from && step < this.to;
  }

  box(colour, x, y, width, height, opacity = 1) {
    Object.assign(this.pen, { fillStyle: colour, globalAlpha: opacity });
    this.pen.fillRect(x, y, width, height);
    this.pen.globalAlpha = 1;
  }

  label(text, x, y, textAlign, room) {
    Object.assign(this.pen, { fillStyle: themeColour("muted"), textAlign });
    this.pen.fillText(text, x, y, room);
  }

  /** Calls `visit(start, end)` for each run of one state in view. The preview starts a run. */
  runs(states, committed, visit) {
    for (let start = this.from, end = start + 1; end <= this.to; end++) {
      if (end < this.to && Object.is(states[end], states[start]) && end !== committed) continue;
      visit(start, end);
      start = end;
    }
  }

  /** Calls `visit(start, end, x)` for the steps behind each column of pixels. */
  columns(visit) {
    for (let x = LEFT, start = this.from, end; x < this.width; x++, start = end) {
      end = this.scale.firstFrom(x + 1);
      visit(start, end, x);
    }
  }

  previewZone(bottom) {
    if (this.trace.committed >= this.to) return;
    const x = this.x(this.trace.committed);
    this.box(themeColour("wash"), x, 0, this.width - x, bottom);
    if (this.width - x > 38)
      this.label("preview", (x + this.width) / 2, 10, "center", this.width - x - 4);
  }

  lane(lane, top, height, marked) {
    const { name, values, symbols, low, high } = lane;
    const y = (value) => top + (height * (high - value)) / (high - low);
    const room = Math.max(3, height / 36);
    for (const value of symbols ? ticks(low, high, height / 14, 1) : ticks(low, high, room)) {
      this.box(themeColour("line"), LEFT, Math.round(y(value)), this.width - LEFT, 1, 0.7);
      this.label(
        symbols?.[value]?.slice(0, 8) ?? tick(value),
        LEFT - 8,
        y(value),
        "right",
        LEFT - 8,
      );
    }
    const titleRoom = this.width - LEFT - (top === TOP && this.trace.clock?.dates ? DAYS : 0);
    if (name) this.label(name.slice(0, titleRoom / 5), LEFT, top - 9, "left", titleRoom);
    if (this.dense) this.ranges(values, y);
    else this.dots(values, y);
    if (lane.levels && !this.dense) this.levels(lane.levels, y);
    if (this.shows(marked)) this.ring(this.scale.centre(marked), y(values[marked]));
  }

  dots(values, y) {
    const { pen } = this;
    const radius = this.pitch < 3 ? 1.4 : 2;
    pen.fillStyle = themeColour("reading");
    for (let step = this.from; step < this.to; step++) {
      pen.beginPath();
      pen.arc(this.scale.centre(step), y(values[step]), radius, 0, 2 * Math.PI); // skips a NaN
      pen.fill();
    }
  }

  /** With several steps to a pixel: the range of each state's readings there, in its colour. */
  ranges(values, y) {
    const { path, model } = this.trace;
    const lows = new Float64Array(model.states.length);
    const highs = new Float64Array(model.states.length);
    this.columns((start, end, x) => {
      lows.fill(Infinity);
      highs.fill(-Infinity);
      for (let step = start; step < end; step++) {
        if (values[step] < lows[path[step]]) lows[path[step]] = values[step];
        if (values[step] > highs[path[step]]) highs[path[step]] = values[step];
      }
      highs.forEach((high, state) => {
        if (high === -Infinity) return;
        this.box(this.colour(state), x, y(high) - 1, 1, y(lows[state]) - y(high) + 2, 0.85);
      });
    });
  }

  levels(levels, y) {
    const { pen } = this;
    const { path, committed } = this.trace;
    const riser = themeColour("reading");
    pen.lineWidth = 3.5;
    this.runs(path, committed, (start, end) => {
      const level = y(levels[path[start]]);
      if (start > this.from) {
        this.box(riser, this.x(start) - 0.5, level, 1, y(levels[path[start - 1]]) - level, 0.5);
      }
      pen.strokeStyle = this.colour(path[start]);
      pen.setLineDash(start < committed ? [] : [3.5, 3.5]);
      pen.beginPath();
      pen.moveTo(this.x(start), level);
      pen.lineTo(this.x(end), level);
      pen.stroke();
    });
    pen.setLineDash([]);
  }

  ring(x, y) {
    const { pen } = this;
    Object.assign(pen, { strokeStyle: themeColour("ink"), lineWidth: 1.5 });
    pen.beginPath();
    pen.arc(x, y, 5, 0, 2 * Math.PI);
    pen.stroke();
  }

  ribbon(name, states, top, committed) {
    const other = themeColour("reading");
    const fill = (state) => (state < 0 ? other : this.colour(state));
    const height = RIBBON - 4;
    this.label(name, LEFT - 8, top + height / 2, "right");
    if (!this.dense) {
      return this.runs(states, committed, (start, end) => {
        if (Number.isNaN(states[start])) return;
        const width = this.x(end) - this.x(start);
        this.box(
          fill(states[start]),
          this.x(start),
          top,
          width,
          height,
          start < committed ? 0.9 : 0.35,
        );
      });
    }
    // Each state takes its share of the column's height.
    const counts = new Int32Array(this.trace.model.states.length + 1);
    this.columns((start, end, x) => {
      if (start === end) start--; // a state lasts through a gap
      counts.fill(0);
      for (let step = start; step < end; step++) if (states[step] >= -1) counts[states[step] + 1]++;
      let y = top;
      counts.forEach((count, place) => {
        const share = (height * count) / (end - start);
        if (count) this.box(fill(place - 1), x, y, 1, share, 0.9);
        y += share;
      });
    });
  }

  axis(y) {
    this.label(this.scale.times ? "time" : "step", LEFT - 8, y, "right");
    const { times, clock } = this.trace;
    if (clock?.dates) {
      const day = dateWriter({ dateStyle: "medium" }, clock.timezone);
      const days = new Set([this.from, this.to - 1].map((step) => day(times[step])));
      this.label([...days].join(" to "), this.width, TOP - 9, "right");
    }
    for (const [x, text] of this.scale.marks()) {
      const half = this.pen.measureText(text).width / 2;
      if (x - half > LEFT && x + half < this.width) this.label(text, x, y, "center");
    }
  }

  cursor(step, bottom) {
    if (!this.shows(step)) return;
    this.box(themeColour("ink"), this.scale.centre(step) - 0.5, 0, 1, bottom, 0.4);
  }
}
