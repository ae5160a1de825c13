// Round numbers and round times for an axis.

import { dateWriter, plainTime } from "./format.js";

const [MINUTE, HOUR, DAY] = [60, 3600, 86400];
const GAPS = [
  ...[1, 2, 5, 10, 15, 30].flatMap((count) => [count, count * MINUTE]),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 7, 14].map((count) => count * DAY),
].sort((a, b) => a - b);
const MONTH = 30.44 * DAY;

/** About `count` round numbers from `low` to `high`. */
export function ticks(low, high, count, least = 0) {
  const power = 10 ** Math.floor(Math.log10((high - low) / count));
  const gaps = [1, 2, 5, 10].map((digit) => digit * power);
  return multiples(
    low,
    high,
    Math.max(
      least,
      gaps.find((size) => size * count >= high - low),
    ),
  );
}

function multiples(low, high, gap) {
  const start = Math.ceil(low / gap - 1e-9);
  const length = Math.floor(high / gap + 1e-9) - start + 1;
  return Array.from({ length }, (_, index) => (start + index) * gap);
}

/** `[value, text]` for about `count` marks. A `clock` with `dates` counts Unix seconds. */
export function timeTicks(low, high, count, { dates, timezone }) {
  if (!dates || Math.max(-low, high) > 8e12)
    return ticks(low, high, count).map((value) => [value, plainTime(value)]);
  const write = (options) => dateWriter(options, timezone);
  const offset = offsetAt(low, timezone);
  const gap = GAPS.find((size) => size * count >= high - low);
  if (!gap) {
    const month = write({ month: "short", year: "numeric" });
    return monthStarts(low, high, count).map((start) => [start - offset, month(start + DAY)]);
  }
  const day = write({ day: "numeric", month: "short" });
  const hour = write({ timeStyle: gap < MINUTE ? "medium" : "short" });
  return multiples(low + offset, high + offset, gap).map((wall) => {
    const time = wall - offsetAt(wall - offset, timezone);
    return [time, wall % DAY ? hour(time) : day(time)];
  });
}

function monthStarts(low, high, count) {
  const needed = (high - low) / MONTH / count;
  const gap = [1, 2, 3, 6].find((size) => size >= needed) ?? 12 * Math.ceil(needed / 12);
  return multiples(low / MONTH, high / MONTH, gap).map((month) => Date.UTC(1970, month) / 1000);
}

/** The seconds by which a zone's clocks are ahead of UTC. */
export function offsetAt(time, timezone) {
  const written = dateWriter({ timeZoneName: "longOffset" }, timezone)(time);
  const [, sign = "+", hours = 0, minutes = 0] = written.match(/GMT([-+])(\d+):(\d+)/) ?? [];
  return Number(`${sign}1`) * (hours * HOUR + minutes * MINUTE);
}
