// Where each step in view lies across the chart: by its time if it has one, or else evenly.

import { ticks, timeTicks } from "./axis.js";
import { tick } from "./format.js";

export const LEFT = 48; // pixels for the labels
const RIGHT = 6;

export class Scale {
  constructor(trace, { from, count }, canvasWidth) {
    Object.assign(this, { trace, from, to: from + count, right: canvasWidth - RIGHT });
    const span = trace.times?.[this.to - 1] - trace.times?.[from];
    this.times = span > 0 ? trace.times : null;
    this.low = this.times?.[from] ?? from;
    this.high = this.times ? this.low + span + span / count : this.to;
    this.pitch = (this.right - LEFT) / count;
  }

  #pixel(position) {
    return LEFT + ((position - this.low) / (this.high - this.low)) * (this.right - LEFT);
  }

  /** The left edge of a step, which lasts until the next. */
  x(step) {
    return step >= this.to ? this.right : this.#pixel(this.times?.[step] ?? step);
  }

  /** Where a step's reading is drawn. */
  centre(step) {
    return this.x(step) + (this.times ? 0 : this.pitch / 2);
  }

  /** The first step whose reading is at `x` or beyond. */
  firstFrom(x) {
    let [low, high] = [this.from, this.to];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.centre(middle) < x) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  nearest(x) {
    const after = Math.min(this.firstFrom(x), this.to - 1);
    const isNearer = after > this.from && x - this.centre(after - 1) < this.centre(after) - x;
    return isNearer ? after - 1 : after;
  }

  /** `[x, text]` for each mark of the axis. */
  marks() {
    const { first, clock } = this.trace;
    const count = Math.max(4, this.right / 90);
    if (this.times)
      return timeTicks(this.low, this.high, count, clock).map(([at, text]) => [
        this.#pixel(at),
        text,
      ]);
    return ticks(first + this.from, first + this.to, count, 1).map((step) => [
      this.centre(step - first),
      tick(step),
    ]);
  }
}
