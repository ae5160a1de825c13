// The question before something is lost.

import { $ } from "./dom.js";

/** Whether the user chooses `action`. The question is text and nodes. */
export function ask(action, ...question) {
  const dialog = $("ask-dialog");
  $("ask-text").replaceChildren(...question);
  $("ask-yes").textContent = action;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "yes");
  });
}
