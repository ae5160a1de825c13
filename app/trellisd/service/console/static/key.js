// The API key. It lives in this module only: never in a URL, in storage or in a copied call.
// The event "key" tells that one was asked for or given.

import { $ } from "./dom.js";

let key = "";
const waiting = [];

export const currentKey = () => key;
export const isLocked = () => waiting.length > 0;

/** Resolves once there is another key to try than the `refused` one. It asks only once. */
export function replaceKey(refused) {
  if (key !== refused) return Promise.resolve();
  if (!isLocked()) {
    $("key-error").textContent = refused && "The server refused that key.";
    $("key-button").hidden = false;
    $("key-dialog").showModal();
  }
  return new Promise((resolve) => {
    waiting.push(resolve);
    dispatchEvent(new Event("key"));
  });
}

$("key-form").addEventListener("submit", () => {
  key = $("key").value.trim();
  $("key").value = "";
  $("key-error").textContent = "";
  for (const resolve of waiting.splice(0)) resolve();
  dispatchEvent(new Event("key"));
});
$("key-cancel").addEventListener("click", () => $("key-dialog").close());
for (const id of ["key-button", "notice-key"])
  $(id).addEventListener("click", () => $("key-dialog").showModal());
