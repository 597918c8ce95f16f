// Shows what a preview or a script gave.

import { h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { empty, notice } from "../parts/layout.js";
import { columnsOf, table } from "../parts/table.js";
import { effectsOf } from "./replacing.js";

/** @import { Preview, SqlResults } from "wire" */

export const ROWS_SHOWN = 200;

/** @param {Preview} preview */
export function previewAnswer({ rows, truncated, rejected, warnings }) {
  const given = `${truncated ? "The first " : ""}${counted(rows.length, "row")}`;
  return [
    h(
      "p",
      { class: "small", role: "status" },
      `${given}, and ${counted(rejected, "event")} rejected.`,
    ),
    ...warnings.map((text) => notice("warn", text)),
    rows.length > 0
      ? table("Preview", rows, columnsOf(rows))
      : empty("The stored events give no rows."),
  ];
}

/**
 * The answer of `SHOW` or `DESCRIBE`.
 * @param {Preview["rows"][number]["row"][]} rows
 */
function listing(rows) {
  const shown = rows.map((row) => ({ window: null, key: null, row }));
  return shown.length > 0 ? table("Listing", shown, columnsOf(shown)) : empty("There is none.");
}

/** @param {SqlResults} answer */
export function scriptAnswer({ results }) {
  return results.flatMap(
    ({
      kind,
      name,
      rows,
      truncated,
      rejected,
      explanation,
      definition,
      warnings = [],
      replacement,
    }) => {
      if (rows && rejected === undefined) return [listing(rows)];
      if (rows) {
        const shown = rows.slice(0, ROWS_SHOWN).map((row) => ({ window: null, key: null, row }));
        const isCut = Boolean(truncated) || rows.length > shown.length;
        return previewAnswer({ rows: shown, truncated: isCut, rejected: rejected ?? 0, warnings });
      }
      const text = explanation?.text ?? definition;
      const done = text
        ? h("pre", {}, text)
        : notice("good", `\`${name}\``, kind.replace("_", " "));
      return [
        done,
        ...(replacement ? effectsOf(replacement) : []),
        ...warnings.map((text) => notice("warn", text)),
      ];
    },
  );
}
