// Building elements. Strings become text nodes, so no id or name is ever read as markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** An id or name that a user chose. */
export const named = (text) => element("bdi", { className: "name", title: text }, text);

/** Leaves an equal text alone, as screen readers would read a status out again. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** A term and its value, for a list of figures. */
export const figure = (value, name) =>
  element("div", {}, element("dt", {}, name), element("dd", {}, value));

export function save(name, content) {
  const href = URL.createObjectURL(new Blob([content]));
  element("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** Copies what `source` shows, and says so on the button. */
export async function copy(source, button) {
  try {
    await navigator.clipboard.writeText(source.textContent);
    button.textContent = "Copied";
  } catch {
    // Browsers keep the clipboard from pages on plain HTTP, except on localhost.
    getSelection().selectAllChildren(source);
    button.textContent = "Selected: now copy it";
  }
}
