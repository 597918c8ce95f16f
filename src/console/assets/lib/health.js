// What is wrong with each query, if anything. To explain one costs the server a look at its logs,
// so the queries take turns.

import { may } from "./access.js";
import { read } from "./api.js";

/** @import { Tone } from "../parts/layout.js" */
/** @import { Query, TablePage, WatermarkReport } from "wire" */
/** @typedef {Pick<WatermarkReport, "cause" | "explanation">} Finding */

const FINE = /^(waiting_for_(events|clock|trigger|key)|nothing_pending|backfilling|finished)$/;
const WRONG = /^(failed|misspelt_stream|all_rejected|all_filtered|unknown_field|wrong_time_unit)$/;
const PER_TURN = 4;
const FRESH_MS = 2500;
export const MOST_ALERTS = 100;

/**
 * @param {string} cause
 * @returns {Tone}
 */
export function toneOfCause(cause) {
  return FINE.test(cause) ? "good" : WRONG.test(cause) ? "bad" : "warn";
}

export class Health {
  /** @type {Map<string, {at: number, finding?: Finding | null, firing?: TablePage | null}>} */
  #known = new Map();
  #isLooking = false;

  /**
   * It waits for nothing, so that one slow query holds no page up.
   * @param {Query[]} queries
   */
  refresh(queries) {
    const never = { at: Number.NEGATIVE_INFINITY };
    this.#known = new Map(queries.map(({ id }) => [id, this.#known.get(id) ?? never]));
    if (this.#isLooking) return;
    /** @param {Query} query */
    const age = ({ id }) => Math.min(1e9, performance.now() - (this.#known.get(id) ?? never).at);
    const due = queries.filter((query) => query.state === "running" && age(query) > FRESH_MS);
    this.#lookAt(due.sort((a, b) => age(b) - age(a)).slice(0, PER_TURN));
  }

  /** @param {Query[]} queries */
  async #lookAt(queries) {
    this.#isLooking = true;
    for (const { id, name, spec } of queries) {
      const path = `queries/${name}`;
      /** @type {[Finding | null, TablePage | null]} */
      const [finding, firing] = await Promise.all([
        may("inspect", name) ? read(`${path}/watermark`, { limit: 1 }) : null,
        spec.alert ? read(`${path}/table`, { limit: MOST_ALERTS }) : null,
        // A server that fails is reported by the page's own requests.
      ]).catch(() => [null, null]);
      this.#known.set(id, { at: performance.now(), finding, firing });
    }
    this.#isLooking = false;
  }

  /**
   * Why the query needs a look. Undefined if it does not.
   * @param {Query} query
   * @returns {Finding | undefined}
   */
  trouble(query) {
    if (query.state !== "running") return undefined;
    const finding = this.#known.get(query.id)?.finding ?? judgeByCounts(query);
    return finding && toneOfCause(finding.cause) !== "good" ? finding : undefined;
  }

  /**
   * The alerts that are firing, for a query that has an `alert`.
   * @param {Query} query
   */
  firing({ id, state }) {
    return (state === "running" && this.#known.get(id)?.firing) || undefined;
  }
}

/**
 * All that a token can tell which may not inspect the query.
 * @param {Query} query
 * @returns {Finding | undefined}
 */
export function judgeByCounts({ counts, lost_events }) {
  if (counts.read > 0 && counts.rejected === counts.read)
    return { cause: "all_rejected", explanation: "Every event that it has read was rejected." };
  if (!lost_events) return undefined;
  return { cause: "losing_events", explanation: "Its results lack events that came late." };
}
