// A state's readings as bars, under the line of its fitted distribution.

import { stateColour } from "./colours.js";
import { element, named, shape } from "./dom.js";
import { about } from "./format.js";

export function histogram(feature, state) {
  const { symbols, step, low, width, typical } = feature;
  const [fitted, found = []] = [feature.fitted[state], feature.found[state]];
  const top = 1.05 * Math.max(1e-9, ...fitted, ...found);
  const y = (share) => (1 - share / top).toFixed(3);
  const isStepped = symbols || fitted.length < 12; // too few bins to join into a curve
  const gap = isStepped ? 0.12 : 0.06;

  const bars = (found.length ? found : fitted).map(
    (share, bin) => `M${bin + gap} 1V${y(share)}H${bin + 1 - gap}V1z`,
  );
  const line = fitted.map((share, bin) =>
    isStepped
      ? `M${bin + gap} ${y(share)}H${bin + 1 - gap}`
      : `${bin ? "L" : "M"}${bin + 0.5} ${y(share)}`,
  );
  const usual = usualText(typical[state], symbols);
  const svg = shape(
    "svg",
    { viewBox: `0 0 ${fitted.length} 1`, preserveAspectRatio: "none", "aria-hidden": true },
    shape("path", { class: found.length ? "found" : "shade", d: bars.join("") }),
    shape("path", { class: "fitted", d: line.join("") }),
  );
  svg.style.color = stateColour(state);

  // A few bins are each named, and more by the least and the greatest reading that they hold.
  const middle = (bin) => symbols?.[bin] ?? about(low + (bin + 0.5) * width);
  const [count, isEach] = [fitted.length, fitted.length <= 6];
  const ends = symbols
    ? [middle(0), middle(count - 1)]
    : [low + step / 2, low + count * width - step / 2].map(about);
  const marks = isEach ? [...fitted.keys()].map(middle) : ends;
  const axis = element("div", { className: isEach ? "axis each" : "axis" }, ...marks.map(named));
  const caption = element("figcaption", {}, named(feature.name ?? "Reading"), named(usual));
  return element("figure", { className: "histogram" }, caption, svg, axis);
}

function usualText(typical, symbols) {
  if (typical === null) return "";
  if (symbols) return `most often ${symbols[typical]}`;
  const [low, high] = typical.map(about);
  return low === high ? low : `${low} to ${high}`;
}
