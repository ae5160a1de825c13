// Tables that change while they are used.

import { element } from "./dom.js";

/**
 * Shows a row for each item. `cells(item)` gives each cell's nodes. A cell that reads the same as
 * before is left alone, so the focus, a selection and a click under way all outlast an update.
 */
export function showRows(body, items, keyOf, cells) {
  const before = new Map([...body.rows].map((row) => [row.dataset.key, row]));
  const rows = items.map((item) => {
    const row = before.get(keyOf(item)) ?? element("tr");
    row.dataset.key = keyOf(item);
    cells(item).forEach((nodes, at) => {
      const cell = element("td", {}, ...nodes);
      if (!row.cells[at]) row.append(cell);
      else if (!row.cells[at].isEqualNode(cell)) row.cells[at].replaceWith(cell);
    });
    return row;
  });
  const kept = new Set(rows);
  for (const row of before.values()) if (!kept.has(row)) row.remove();
  rows.forEach((row, at) => body.rows[at] === row || body.insertBefore(row, body.rows[at] ?? null));
}
