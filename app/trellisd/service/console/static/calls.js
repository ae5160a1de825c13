// The curl and Python calls that match what the page shows.

import { $, element } from "./dom.js";
import { serverUrl } from "./http.js";
import { currentKey } from "./key.js";
import { jsonLiteral, pythonLiteral, shellWord } from "./literals.js";
import { wireSettings } from "./sliders.js";

const PASTED_ROWS = 1000; // more go in a file, as a terminal takes a long paste badly

let sample = null;
let settings = null;

const requestBody = () => ({ ...settings, model: sample.model, observations: sample.rows() });

export function showCall(newSample, newSettings) {
  [sample, settings] = [newSample, wireSettings(newSettings)];
  refresh();
}

function refresh() {
  if (!sample) return;
  const asCurl = $("as-curl").checked;
  $("call").textContent = (asCurl ? curlLines() : pythonLines()).join("\n");
  $("download").hidden = !asCurl || sample.length <= PASTED_ROWS;
  $("copy").textContent = "Copy";
}

function curlLines() {
  const command = [
    `curl ${shellWord(`${serverUrl}v1/decode`)} \\`,
    ...(currentKey() ? ['  -H "Authorization: Bearer $TRELLISD_API_KEY" \\'] : []),
  ];
  const send = "  -H 'Content-Type: application/json' --data-binary";
  if (sample.length > PASTED_ROWS) return [...command, `${send} @request.json`];
  // The shell reads nothing in a quoted here-document, and no line of JSON can be its end mark.
  return [...command, `${send} @- <<'JSON'`, jsonLiteral(requestBody()), "JSON", ""];
}

function pythonLines() {
  const { file, model } = sample;
  const keyed = Boolean(currentKey());
  const key = keyed ? ', api_key=os.environ["TRELLISD_API_KEY"]' : "";
  const options = Object.entries(settings)
    .map(([name, value]) => `${name}=${value}`)
    .join(", ");
  const call = `(readings, model=model, ${options})`;
  return [
    ...(keyed ? ["import os", ""] : []),
    "from trellisd.client import Client",
    ...(file ? ["from trellisd.tables import read_table"] : []),
    "",
    `model = ${pythonLiteral(model)}`,
    ...(file ? readingLines(file) : [`readings = ${pythonLiteral(sample.rows())}`]),
    "",
    `with Client(${pythonLiteral(serverUrl.slice(0, -1))}${key}) as client:`,
    ...(file
      ? [`    path = client.decode${call}`, "    print(path.state_ids)"]
      : [
          `    with client.stream${call} as stream:`,
          "        for record in stream:",
          "            print(record.index, record.state_id)",
        ]),
    "",
  ];
}

function readingLines({ name, columns, symbols }) {
  const found = columns.every((column) => column.unique)
    ? `table.find(${pythonLiteral(columns.map((column) => column.name))})`
    : pythonLiteral(columns.map((column) => column.place));
  const each = symbols.map((words, at) =>
    words ? `table.ids(columns[${at}])` : `table.numbers([columns[${at}]])[:, 0]`,
  );
  const mixed = each.length > 1 ? `list(zip(${each.join(", ")}))` : each[0];
  return [
    `with open(${pythonLiteral(name)}, "rb") as file:`,
    "    table = read_table(file.read())",
    `columns = ${found}`,
    `readings = ${symbols.some(Boolean) ? mixed : "table.numbers(columns)"}`,
  ];
}

$("copy").addEventListener("click", async () => {
  try {
    await navigator.clipboard.writeText($("call").textContent);
    $("copy").textContent = "Copied";
  } catch {
    // Browsers keep the clipboard from pages on plain HTTP, except on localhost.
    getSelection().selectAllChildren($("call"));
    $("copy").textContent = "Selected: now copy it";
  }
});

$("download").addEventListener("click", () => {
  const href = URL.createObjectURL(new Blob([JSON.stringify(requestBody())]));
  element("a", { href, download: "request.json" }).click();
  URL.revokeObjectURL(href);
});

$("languages").addEventListener("change", refresh);
$("key-dialog").addEventListener("close", refresh);
