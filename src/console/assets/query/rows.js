// A copy of a query's output, kept by applying its results in order.

/** @import { QueryResult, TableRow } from "wire" */

/**
 * @typedef {object} Given
 * @property {string} kind That of its latest result, or `open` if it has had none.
 * @property {boolean} [final]
 * @property {number} [givenAt] The processing time of its latest result.
 * @property {number} [closedAt] The processing time at which its window closed.
 * @typedef {TableRow & Given} Row
 */

export const MOST_ROWS = 10_000;

export class Rows {
  /** @type {Map<string, Row>} The one that changed longest ago is first. */
  #given = new Map();
  #seq = 0;
  /** @type {WeakMap<Row, number>} That of each row's latest result, by which an erasure names it. */
  #seqs = new WeakMap();
  /** @type {TableRow[]} The windows that the query still holds. */
  held = [];
  /** Whether `held` is all of them. */
  holdsAll = false;
  /** Whether these are the groups of a running aggregate. */
  isRunning = false;
  #hasGaps = false;
  #isHistory;

  /** @param {boolean} isHistory Whether a key's rows stand beside each other, as an alert's do. */
  constructor(isHistory) {
    this.#isHistory = isHistory;
  }

  /** Whether rows may be missing, because results were skipped or forgotten. */
  get isPartial() {
    return this.#hasGaps && !this.holdsAll;
  }

  /** Whether closed windows or plain rows are missing, which the query holds no more. */
  get hasGaps() {
    return this.#hasGaps;
  }

  /**
   * That of the row's latest result, if that has been seen.
   * @param {TableRow} row
   */
  kindOf(row) {
    return row.key && !this.#isHistory ? this.#given.get(identity(row))?.kind : undefined;
  }

  /** @param {QueryResult[]} results */
  apply(results) {
    for (const result of results) {
      if (result.seq !== this.#seq + 1) this.#forgetUnsettled();
      this.#seq = result.seq;
      this.#applyOne(result);
    }
    this.#hasGaps ||= this.#given.size > MOST_ROWS;
    for (const id of [...this.#given.keys()].slice(0, -MOST_ROWS)) this.#given.delete(id);
  }

  /** @param {QueryResult} result */
  #applyOne({ seq, kind, window, key, row, final, processing_time, erased }) {
    if (kind === "reset") {
      this.#hasGaps = false;
      return this.#given.clear();
    }
    if (kind === "erased") return erased && this.#erase(erased);
    const replaces = Boolean(key) && !this.#isHistory;
    this.isRunning = replaces && !window;
    const own = replaces ? identity({ window, key }) : String(seq);
    const id =
      !replaces && kind === "retract" ? (this.#idOfEqual({ window, key, row }) ?? own) : own;
    const givenAt = Date.parse(processing_time);
    const closedAt = kind === "on_time" ? givenAt : this.#given.get(id)?.closedAt;
    this.#given.delete(id);
    if (row && kind !== "retract") {
      const given = { window, key, row, kind, final, givenAt, closedAt };
      this.#given.set(id, given);
      this.#seqs.set(given, seq);
    }
  }

  /** @param {number[][]} ranges Each a first and a last seq. */
  #erase(ranges) {
    for (const [id, row] of this.#given) {
      const seq = this.#seqs.get(row) ?? 0;
      if (ranges.some(([first = 0, last = 0]) => first <= seq && seq <= last)) {
        this.#given.delete(id);
      }
    }
  }

  /**
   * A repair takes such a row back by its values.
   * @param {Pick<QueryResult, "window" | "key" | "row">} taken
   */
  #idOfEqual(taken) {
    /** @param {Pick<QueryResult, "window" | "key" | "row">} result */
    const text = ({ window, key, row }) => JSON.stringify([window, key, row]);
    return [...this.#given].find(([, given]) => text(given) === text(taken))?.[0];
  }

  /** The results that were skipped may have changed or retracted any row that is not final. */
  #forgetUnsettled() {
    this.#hasGaps = true;
    for (const [id, row] of this.#given) if (!row.final) this.#given.delete(id);
  }

  /**
   * The latest window first, and within one window in the order given. With no window, the newest.
   * @returns {Row[]}
   */
  all() {
    if (this.#isHistory) return [...this.#given.values()].reverse();
    const open = this.held.filter((row) => !this.#given.has(identity(row)));
    const rows = [...this.#given.values(), ...open.map((row) => ({ ...row, kind: "open" }))];
    if (!rows[0]?.window) return rows[0]?.key ? rows : rows.reverse();
    /** @type {(a?: string, b?: string) => number} */
    const later = (a = "", b = "") => Number(a < b) - Number(a > b);
    return rows.sort(
      (a, b) => later(a.window?.end, b.window?.end) || later(a.window?.start, b.window?.start),
    );
  }
}

/** @param {Pick<TableRow, "window" | "key">} row */
function identity({ window, key }) {
  return JSON.stringify([window?.start, window?.end, key]);
}
