// The theme's colours, for what CSS cannot paint.

import { element, named } from "./dom.js";

export const darkScheme = matchMedia("(prefers-color-scheme: dark)");

export const themeColour = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** A function from a state's number to its colour. Past the theme's, hues go by the golden angle. */
export function stateColours() {
  const listed = themeColour("states").split(/\s+/);
  return (state) => listed[state] ?? `hsl(${(state * 137.5) % 360} 50% 55%)`;
}

/** A state's colour and id. */
export function stateLabel(model, state) {
  const mark = element("i", { className: "mark state" });
  mark.style.background = stateColours()(state);
  return [mark, named(model.states[state])];
}
