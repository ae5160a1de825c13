// A table from states to states, shaded by weight.

import { element } from "./dom.js";

export const MOST_STATES = 32;

/** `heading(state)` gives nodes, and `cell(row, column)` its text and a shade from 0 to 1. */
export function showMatrix(table, corner, count, heading, cell) {
  const states = [...Array(Math.min(count, MOST_STATES)).keys()];
  const th = (scope, state) => element("th", { scope }, ...heading(state));
  const td = (row, column) => {
    const [text, shade] = cell(row, column);
    const node = element("td", {}, text);
    node.style.setProperty("--shade", `${Math.round(45 * Math.sqrt(shade || 0))}%`);
    return node;
  };
  const top = element(
    "tr",
    {},
    element("td", {}, corner),
    ...states.map((state) => th("col", state)),
  );
  const rows = states.map((row) =>
    element("tr", {}, th("row", row), ...states.map((column) => td(row, column))),
  );
  table.replaceChildren(element("thead", {}, top), element("tbody", {}, ...rows));
}
