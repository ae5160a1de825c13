// The states' colours, and the theme's for what CSS cannot paint.

import { element, named } from "./dom.js";

const THEMED = 8;

export const darkScheme = matchMedia("(prefers-color-scheme: dark)");

export const themeColour = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** Past the theme's colours, hues go by the golden angle. */
const spare = (state) => `hsl(${(state * 137.5) % 360} 50% 55%)`;

/** For CSS, which then follows a change of theme by itself. */
export const stateColour = (state) => (state < THEMED ? `var(--state-${state})` : spare(state));

/** For a canvas: a function from a state's number to its colour as it is now. */
export function stateColours() {
  const themed = Array.from({ length: THEMED }, (_, state) => themeColour(`state-${state}`));
  return (state) => themed[state] ?? spare(state);
}

export function stateMark(state) {
  const mark = element("i", { className: "mark state" });
  mark.style.background = stateColour(state);
  return mark;
}

/** A state's colour and id. */
export const stateLabel = (model, state) => [stateMark(state), named(model.states[state])];
