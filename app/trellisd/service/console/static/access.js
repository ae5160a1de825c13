// What the key in use may do. An element with `data-needs` shows only to a key with that right.

import { $ } from "./dom.js";
import { request } from "./http.js";
import { isLocked } from "./key.js";
import { Latest } from "./latest.js";

const asking = new Latest($("key-error"));
let rights = { send: true, read: true, write: true };

export const may = (right) => rights[right];

/** The event "access" tells of a change. */
function learnRights() {
  asking.run(async (signal) => {
    const before = rights;
    rights = await request("GET", "v1/access", { signal });
    document.body.dataset.lacks = Object.keys(rights)
      .filter((right) => !may(right))
      .join(" ");
    if (before.write !== rights.write) dispatchEvent(new Event("access"));
  });
}

addEventListener("key", () => isLocked() || learnRights());
learnRights();
