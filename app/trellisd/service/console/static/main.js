// The console's entry: which view is shown, and files dropped on the page.

import { may } from "./access.js";
import { demo } from "./demo.js";
import { $ } from "./dom.js";
import { file } from "./file.js";
import { fleets } from "./fleets.js";
import { clearResults } from "./results.js";
import { attachSliders } from "./sliders.js";
import { loadFile } from "./upload.js";

const VIEWS = { demo, file, fleets };
let view = null;

function route() {
  const [asked, ...path] = location.hash.slice(1).split("/");
  const wanted = Object.hasOwn(VIEWS, asked) ? asked : "demo";
  const name = may("write") ? wanted : "fleets"; // decoding and fitting need a full key
  view?.close();
  view = VIEWS[name];
  document.body.dataset.view = name;
  for (const each of Object.keys(VIEWS))
    $(`${each}-link`).ariaCurrent = each === name ? "page" : null;
  clearResults();
  if (view.settings) attachSliders(view);
  view.open(...path);
}

function openFile([upload]) {
  if (!upload || !may("write")) return;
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
addEventListener("access", route);
route();
