// Taking the results away. The server writes each file, with the command line's own code.

import { $, save } from "./dom.js";
import { request } from "./http.js";
import { Latest } from "./latest.js";
import { chosen } from "./models.js";
import { callOn, current } from "./upload.js";

const saving = new Latest($("save-error"));

function download(name, write) {
  saving.run(async (signal) => save(name, Uint8Array.fromBase64((await write(signal)).file)));
}

/** `decoding()` gives the options of a decode as the page now stands. */
export function offerDownloads(decoding) {
  for (const what of ["states", "segments"]) {
    $(`save-${what}`).addEventListener("click", () => {
      const format = $("save-format").value;
      const kind = { segments: what === "segments", parquet: format === "parquet" };
      const name = `${current.name.replace(/\.\w+$/, "")}-${what}.${format}`;
      download(name, (signal) => callOn(current, "export", { ...decoding(), ...kind }, { signal }));
    });
  }
}

$("save-model").addEventListener("click", () => {
  const body = { model: chosen.reference };
  download("model.json", (signal) => request("POST", "console/model", { body, signal }));
});
