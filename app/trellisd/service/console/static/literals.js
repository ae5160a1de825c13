// Values as source text that means the same when pasted, whatever their strings hold.

const WIDTH = 88;
// Controls, direction marks and the like could act on a terminal or hide what follows them.
const UNSEEN = /[\p{C}\p{Zl}\p{Zp}]/gu;

const hex = (code, digits) => code.toString(16).padStart(digits, "0");
const jsonEscape = (character) =>
  character.replace(/./gs, (unit) => `\\u${hex(unit.charCodeAt(0), 4)}`);
const pythonEscape = (character) => `\\U${hex(character.codePointAt(0), 8)}`;

export const shellWord = (text) =>
  /^[\w./@:,-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;

export const jsonLiteral = (value) =>
  layOut(value, "", "  ", (atom) => JSON.stringify(atom).replace(UNSEEN, jsonEscape));

const PYTHON_WORDS = new Map([
  [null, "None"],
  [true, "True"],
  [false, "False"],
]);

export const pythonLiteral = (value) =>
  layOut(
    value,
    "",
    "    ",
    (atom) => PYTHON_WORDS.get(atom) ?? JSON.stringify(atom).replace(UNSEEN, pythonEscape),
  );

/** On one line if it fits. If not, a list fills its lines and an object takes one for each field. */
function layOut(value, margin, indent, writeAtom) {
  if (value === null || typeof value !== "object") return writeAtom(value);
  const inner = margin + indent;
  const write = (part) => layOut(part, inner, indent, writeAtom);
  const isList = Array.isArray(value);
  const [open, close] = isList ? "[]" : "{}";
  const parts = isList
    ? value.map(write)
    : Object.entries(value).map(([name, part]) => `${writeAtom(name)}: ${write(part)}`);
  const flat = open + parts.join(", ") + close;
  if (inner.length + flat.length <= WIDTH && !flat.includes("\n")) return flat;

  const lines = [];
  for (const part of parts) {
    const fits =
      isList && lines.length && inner.length + lines.at(-1).length + part.length + 3 <= WIDTH;
    lines.push(fits ? `${lines.pop()}, ${part}` : part);
  }
  return `${open}\n${inner}${lines.join(`,\n${inner}`)}\n${margin}${close}`;
}
