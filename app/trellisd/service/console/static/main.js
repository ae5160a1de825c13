// The console's entry: which source is shown, and files dropped on the page.

import { demo } from "./demo.js";
import { $ } from "./dom.js";
import { file, loadFile } from "./file.js";
import { clearResults } from "./results.js";
import { attachSliders } from "./sliders.js";

let source = null;

function route() {
  source?.close();
  source = location.hash === "#file" ? file : demo;
  for (const [name, each] of Object.entries({ demo, file })) {
    $(`${name}-panel`).hidden = each !== source;
    $(`${name}-link`).ariaCurrent = each === source ? "page" : null;
  }
  $("pause").hidden = source !== demo;
  clearResults();
  attachSliders(source);
  source.open();
}

function openFile([upload]) {
  if (!upload) return;
  location.hash = "#file";
  loadFile(upload);
}

$("file-input").addEventListener("change", ({ target }) => {
  openFile(target.files);
  target.value = ""; // so that the same file, once mended, can be chosen again
});

for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") openFile(event.dataTransfer.files);
  });
}

addEventListener("hashchange", route);
route();
