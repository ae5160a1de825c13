// The server words its advice for the command line. Here each option becomes its control.

import { $, element } from "./dom.js";

// An option, and the word after it, which may be in a shell's quotes.
const OPTION = /(?<=^|[\s(])--([a-z-]+)(?: ('[^']*'|[^\s']*[^\s'.,]))?/g;
// A value that the sentence goes on to suggest, as in "such as cp1252".
const EXAMPLE = /('.'|[\w-]{4,})/;

const unquoted = (word) => word?.replace(/^'(.*)'$/, "$1");

/** A message as nodes. A button in it applies the value advised, or else goes to the control. */
export function withControls(message) {
  const parts = [];
  let [at, last] = [0, null];
  for (const { 0: whole, 1: id, 2: word, index } of message.matchAll(OPTION)) {
    const control = $(id);
    if (!control?.dataset.option) continue;
    const value = valueFor(control, unquoted(word));
    const isStandIn = /^[A-Z]+([,/][A-Z]+)?$/.test(word) || (id === "columns" && word);
    const title = control.dataset.option + (value === undefined ? "" : `: ${unquoted(word)}`);
    parts.push(...withExamples(message.slice(at, index), last), button(title, control, value));
    at = index + (value !== undefined || isStandIn ? whole.length : id.length + 2);
    last = control;
  }
  return [...parts, ...withExamples(message.slice(at), last)];
}

function withExamples(text, control) {
  if (!control?.options) return [text];
  return text.split(EXAMPLE).map((word) => {
    const isValue = word && [...control.options].some(({ value }) => value === unquoted(word));
    return isValue ? button(word, control, unquoted(word)) : word;
  });
}

const button = (title, control, value) =>
  element(
    "button",
    { type: "button", className: "link", onclick: () => use(control, value) },
    title,
  );

function valueFor(control, advised) {
  if (control.type === "number") return /^\d+$/.test(advised) ? advised : undefined;
  const names = (option) => option.dataset.advised ?? option.value;
  return [...(control.options ?? [])].find((option) => names(option) === advised)?.value;
}

function use(control, value) {
  const details = control.closest("details");
  if (details) details.open = true;
  (control.querySelector("input:enabled") ?? control).focus();
  if (control.type === "checkbox") control.checked = true;
  else if (value !== undefined) control.value = value;
  else return;
  control.dispatchEvent(new Event("change", { bubbles: true }));
}
