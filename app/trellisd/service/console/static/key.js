// The API key. It lives in this module only: never in a URL, in storage or in a copied call.

import { $ } from "./dom.js";

let key = "";
const waiting = [];

export const currentKey = () => key;

/** Resolves once there is another key to try than the `refused` one. */
export function replaceKey(refused) {
  if (key !== refused) return Promise.resolve();
  $("key-error").textContent = refused && "The server refused that key.";
  $("key-button").hidden = false;
  $("key-dialog").showModal();
  return new Promise((resolve) => waiting.push(resolve));
}

$("key-form").addEventListener("submit", () => {
  key = $("key").value.trim();
  $("key").value = "";
  $("key-error").textContent = "";
  for (const resolve of waiting.splice(0)) resolve();
});
$("key-cancel").addEventListener("click", () => $("key-dialog").close());
$("key-button").addEventListener("click", () => $("key-dialog").showModal());
