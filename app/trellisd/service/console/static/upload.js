// The user's file, and the form that says how to read it. The server does all the reading.

import { withControls } from "./advice.js";
import { $, element, named } from "./dom.js";
import { counted } from "./format.js";
import { request } from "./http.js";
import { Latest } from "./latest.js";

// The controls' ids are the command line's options. Those of the layout belong to one file.
const LAYOUT = ["encoding", "separator", "decimal", "header-line"];
const CLOCK = ["timezone", "time-unit", "date-order"];

const reading = new Latest($("file-error"));
const wanted = {}; // by, time, labels and columns as the user set them. They outlast a file
let pending = null; // a file that is being read, or was refused and may yet be given a layout
let announce;

/** `{ name, blob, layout, options, labels, survey }`, where `options` say how it is read. */
export let current = null;

/** `listener` hears when another file has come, or this one is read in another way. */
export function onFileRead(listener) {
  announce = listener;
}

export const formSettled = () => reading.settled();

/** One of the server's calls on a file. It keeps nothing, so each brings the file along. */
export function callOn(file, name, options, more) {
  const body = new Blob([`${JSON.stringify({ ...file.options, ...options })}\n`, file.blob]);
  return request("POST", `console/${name}`, { body, ...more });
}

/** A file that cannot be read leaves the one before in place. */
export function loadFile(upload) {
  showLayout({});
  // A browser will not read a file again once it has changed on the disk.
  const blob = upload.arrayBuffer().then((bytes) => new Blob([bytes]));
  read({ name: upload.name, blob, layout: {} });
}

function read(file) {
  pending = file;
  $("reading").hidden = false;
  $("reading").removeAttribute("value");
  reading.run(async (signal) => {
    try {
      await survey({ ...file, blob: await file.blob }, signal);
    } catch (error) {
      if (!signal.aborted && error.status === 422) $("layout").open = true;
      throw current?.blob === file.blob ? error : new Error(`${file.name}: ${error.message}`);
    } finally {
      if (!signal.aborted) $("reading").hidden = true;
    }
  });
  $("layout").hidden = false;
}

async function survey(file, signal) {
  const { by, time, labels } = wanted;
  const roles = [labels, ...(by ?? []), ...(time ?? [])];
  const columns = wanted.columns?.filter((name) => !roles.includes(name));
  const clock = valuesOf(CLOCK);
  const asked = { ...file.layout, ...valuesOf(["one-sequence"]) };
  const guess = ["by", "time"].filter((role) => !wanted[role]);
  const choices = { ...clock, by, time, labels, columns, guess, ...valuesOf(["emission"]) };
  const onProgress = ({ done, total }) => ($("reading").value = done / total);
  const found = await callOn({ ...file, options: asked }, "read", choices, { signal, onProgress });

  const has = (name) => found.columns.some((column) => column.name === name);
  const options = {
    ...asked,
    ...(found.by.length && { by: found.by }),
    ...(found.time.length && { time: found.time, ...clock }),
  };
  const before = current;
  current = { ...file, options, labels: has(labels) ? labels : undefined, survey: found };
  pending = null;
  showForm(columns?.every(has) ? columns : null);
  const way = (each) => JSON.stringify([each.options, each.labels]);
  if (before?.blob !== current.blob || way(before) !== way(current)) announce();
}

/** The controls that are set, by the names that the server knows. */
function valuesOf(ids) {
  const isSet = ({ type, checked, value }) => (type === "checkbox" ? checked : value !== "");
  const valueOf = ({ type, value }) => ({ checkbox: true, number: Number(value) })[type] ?? value;
  const entries = ids.map($).filter(isSet);
  return Object.fromEntries(entries.map((each) => [each.id.replace("-", "_"), valueOf(each)]));
}

function showLayout(layout) {
  for (const id of LAYOUT) $(id).value = layout[id.replace("-", "_")] ?? "";
}

const boxes = () => [...$("columns").querySelectorAll("input")];
const ticked = () =>
  boxes()
    .filter((box) => box.checked)
    .map((box) => box.value);

/** What a fit is told beside the file's options. With no `columns`, it reads what a command would. */
export function fitChoices() {
  const { survey, labels, columnsAreOwn } = current;
  const columns = ticked();
  const areDefault = !columnsAreOwn && `${columns}` === `${survey.readings}`;
  if (!columns.length && !(areDefault && survey.problem))
    throw new Error("Choose at least one column of readings.");
  return { labels, ...(!areDefault && { columns }), ...valuesOf(["emission"]) };
}

function showForm(ownColumns) {
  const { name, labels, survey } = Object.assign(current, { columnsAreOwn: Boolean(ownColumns) });
  const names = survey.columns.map((column) => column.name);
  $("file-name").textContent = $("file-name").title = name;
  $("file-facts").textContent =
    `${counted(survey.rows, "row")}, ${counted(names.length, "column")}`;
  showNotes(survey.notes);

  const few = survey.columns.filter((column) => column.few).map((column) => [column.name]);
  const each = names.map((name) => [name]);
  offer("by", "None", each, survey.by);
  offer("time", "None", [...each, ...survey.time_pairs], survey.time);
  offer("labels", "Not known", few, labels ? [labels] : []);

  if (JSON.stringify(boxes().map((box) => box.value)) !== JSON.stringify(names)) {
    const box = (value) => element("input", { type: "checkbox", value });
    $("columns").replaceChildren(
      ...names.map((name) => element("label", {}, box(name), named(name))),
    );
  }
  const roles = [labels, ...survey.by, ...survey.time];
  const chosen = ownColumns ?? survey.readings.filter((name) => !survey.doubtful.includes(name));
  for (const box of boxes()) {
    box.checked = chosen.includes(box.value);
    box.parentElement.hidden = box.disabled = roles.includes(box.value);
  }
  const reasons = [
    ...Object.entries(survey.left_out),
    ...survey.doubtful.map((name) => [name, "may be the true states"]),
  ].map(([name, reason]) => `${name} (${reason})`);
  $("left-out").textContent = reasons.length ? `Left out: ${reasons.join("; ")}.` : "";
  $("fit-problem").replaceChildren(...(survey.problem ? withControls(survey.problem) : []));
  $("count-field").hidden = $("states-count").disabled = Boolean(labels);
  $("roles").hidden = false;
}

/** Each choice is a list of columns. Options that stay the same are left alone, as they may be open. */
function offer(id, none, choices, chosen) {
  const values = [...new Set([[], ...choices, chosen].map((names) => JSON.stringify(names)))];
  if (`${[...$(id).options].map((option) => option.value)}` !== `${values}`) {
    const options = values.map((value) => {
      const option = new Option(JSON.parse(value).join(" + ") || none, value);
      option.dataset.advised = JSON.parse(value).join(",");
      return option;
    });
    $(id).replaceChildren(...options);
  }
  $(id).value = JSON.stringify(chosen);
}

/** The form itself shows which columns are read. */
export function showNotes(notes) {
  const told = [...new Set(notes)].filter((note) => !note.startsWith("Reading the columns "));
  $("file-notes").replaceChildren(...told.map((note) => element("li", {}, ...withControls(note))));
}

function readAgain() {
  const isOnItsWay = !$("reading").hidden;
  if (pending && (isOnItsWay || !current)) return read(pending);
  showLayout(current.layout);
  read(current);
}

for (const id of LAYOUT)
  $(id).addEventListener("change", () =>
    read({ ...(pending ?? current), layout: valuesOf(LAYOUT) }),
  );
for (const id of [...CLOCK, "one-sequence", "emission"])
  $(id).addEventListener("change", readAgain);
for (const role of ["by", "time", "labels"]) {
  $(role).addEventListener("change", () => {
    const names = JSON.parse($(role).value);
    wanted[role] = role === "labels" ? names[0] : names;
    readAgain();
  });
}
$("columns").addEventListener("change", () => {
  wanted.columns = ticked();
  readAgain();
});
