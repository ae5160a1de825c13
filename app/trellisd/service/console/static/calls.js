// The curl, Python and command-line calls that give what the page shows.

import { $, copy, save, setText } from "./dom.js";
import { serverUrl } from "./health.js";
import { currentKey } from "./key.js";
import { jsonLiteral, pythonLiteral, shellWord } from "./literals.js";
import { wireSettings } from "./sliders.js";

const PASTED_ROWS = 1000; // more go in a file, as a terminal takes a long paste badly
const LAYOUT = ["separator", "decimal", "header_line", "encoding"];
export const KEY_NOTE = "Set TRELLISD_API_KEY to your key first.";

let sample = null;
let settings = null;

export function showCall(newSample, newSettings) {
  [sample, settings] = [newSample, wireSettings(newSettings)];
  $("as-command").parentElement.hidden = !sample.file;
  if (!sample.file && $("as-command").checked) $("as-curl").checked = true;
  refreshCall();
}

export function refreshCall() {
  if (!sample) return;
  const write = $("as-curl").checked ? curl : $("as-python").checked ? python : command;
  const { lines, note, callsServer, savesRequest } = write();
  $("call").textContent = `${lines.join("\n")}\n`;
  setText(
    $("call-note"),
    [note, callsServer && currentKey() && KEY_NOTE].filter(Boolean).join(" "),
  );
  $("download").hidden = !savesRequest;
  $("copy").textContent = "Copy";
}

/** The start of a curl command that posts JSON to `path`, up to the place of its data. */
export const curlTo = (path) =>
  [
    `curl ${shellWord(serverUrl + path)} \\`,
    ...(currentKey()
      ? ['  -H "Authorization: Bearer ${TRELLISD_API_KEY:?set it to your key}" \\']
      : []),
    "  -H 'Content-Type: application/json' --data-binary",
  ].join("\n");

// The shell reads nothing in a quoted here-document, and no line of JSON can be its end mark.
export const inPlace = (body) => `@- <<'JSON'\n${jsonLiteral(body)}\nJSON`;

function requestBody() {
  const { observations, times } = sample.steps();
  return { ...settings, model: sample.model, observations, ...(times && { times }) };
}

function curl() {
  const savesRequest = sample.length > PASTED_ROWS;
  const data = savesRequest ? "@request.json" : inPlace(requestBody());
  const note = [sample.note, savesRequest && "Save request.json where you run it."];
  const lines = [`${curlTo("v1/decode")} ${data}`];
  return { lines, note: note.filter(Boolean).join(" "), callsServer: true, savesRequest };
}

const keywords = (options) =>
  Object.entries(options).map(([name, value]) => `${name}=${pythonLiteral(value)}`);

function python() {
  if (sample.file) return pythonOnFile(sample.file);
  const key = currentKey() && ', api_key=os.environ["TRELLISD_API_KEY"]';
  const options = keywords(settings).join(", ");
  const lines = [
    ...(key ? [`import os  # ${KEY_NOTE}`, ""] : []),
    "from trellisd.client import Client",
    "",
    `model = ${pythonLiteral(sample.model)}`,
    `readings = ${pythonLiteral(sample.steps().observations)}`,
    "",
    `with Client(${pythonLiteral(serverUrl.slice(0, -1))}${key}) as client:`,
    `    with client.stream(readings, model=model, ${options}) as stream:`,
    "        for record in stream:",
    "            print(record.index, record.state_id)",
  ];
  return { lines, note: sample.note, callsServer: true };
}

function pythonOnFile({ name, options, document }) {
  const [layout, roles] = [true, false].map((wanted) =>
    keywords(
      Object.fromEntries(
        Object.entries(options).filter(([key]) => LAYOUT.includes(key) === wanted),
      ),
    ),
  );
  const table = layout.length ? "table" : pythonLiteral(name);
  const lines = [
    "from trellisd import decode_table",
    ...(layout.length ? ["from trellisd.tables import Hints, read_file"] : []),
    "",
    `model = ${pythonLiteral(document)}`,
    ...(layout.length
      ? [
          `with open(${pythonLiteral(name)}, "rb") as file:`,
          `    table = read_file(file, Hints(${layout.join(", ")}))`,
        ]
      : []),
    `frame = decode_table(${[table, "model=model", ...roles, ...keywords(settings)].join(", ")})`,
    'print(frame["state_id"].to_list())',
  ];
  return { lines, note: "Run it in your file's folder. It needs no server." };
}

function command() {
  const { file, model } = sample;
  const isStored = typeof model === "string";
  const source = isStored ? { model, url: serverUrl.slice(0, -1) } : { model: "model.json" };
  const options = Object.entries({ ...source, ...file.options, ...settings });
  const lines = [`trellisd decode ${shellWord(`./${file.name}`)}`, ...options.map(commandOption)];
  const note = `Run it in your file's folder${isStored ? "" : ", with the downloaded model.json"}.`;
  return { lines: [lines.join(" \\\n  ")], note, callsServer: isStored };
}

function commandOption([name, value]) {
  const flag = `--${name.replaceAll("_", "-")}`;
  if (value === true) return flag;
  const cell = (text) => (/[",]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  const text = Array.isArray(value) ? value.map(cell).join(",") : String(value);
  return `${flag} ${shellWord(text === "\t" ? "tab" : text)}`;
}

$("copy").addEventListener("click", () => {
  refreshCall(); // the demo may have run on
  copy($("call"), $("copy"));
});
$("download").addEventListener("click", () => save("request.json", JSON.stringify(requestBody())));
$("languages").addEventListener("change", refreshCall);
addEventListener("key", refreshCall);
