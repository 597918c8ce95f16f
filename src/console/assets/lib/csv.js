// Writes rows as CSV, and hands the file to the browser.

import { h } from "./dom.js";
import { plain } from "./json.js";

/** @typedef {[name: string, value: unknown][]} Line */

/** A spreadsheet would run text that begins so. */
const FORMULA = /^(\s*[=+\-@]|[\t\r\n])/;

/** @param {unknown} value */
function cell(value) {
  if (value === null || value === undefined) return "";
  const text = typeof value === "string" && FORMULA.test(value) ? `'${value}` : plain(value);
  // Some spreadsheets split at a semicolon or a tab too.
  return /[",;\t\r\n]|^$/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** Its columns are all the names that its lines have, in the order of their first use. */
export class CsvFile {
  /** @type {Map<string, number>} */
  #columns = new Map();
  /** @type {string[][]} */
  #lines = [];

  get length() {
    return this.#lines.length;
  }

  /** @param {Line} line */
  add(line) {
    /** @type {string[]} */
    const cells = [];
    for (const [name, value] of line) {
      const column = this.#columns.get(name) ?? this.#columns.size;
      this.#columns.set(name, column);
      cells[column] = cell(value);
    }
    this.#lines.push(cells);
  }

  /** @param {string} name */
  save(name) {
    const header = [...this.#columns.keys()].map(cell);
    const lines = [header, ...this.#lines].map(
      (cells) => `${header.map((_, column) => cells[column] ?? "").join(",")}\r\n`,
    );
    const href = URL.createObjectURL(new Blob(lines, { type: "text/csv;charset=utf-8" }));
    h("a", { href, download: `${name}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
}
