// The server's streams and queries, and their rates, which come from the change between readings.

import { isBound, learnAccess, mayAny } from "./access.js";
import { read } from "./api.js";
import { Health } from "./health.js";

/** @import { Query, QueryList, Stream, StreamList } from "wire" */

/** A rate is the mean over this many readings, so that it is steady enough to read. */
const SMOOTHING = 4;
const RATES_KEPT = 40;

class Meter {
  /** @type {{at: number, total: number}[]} */
  #readings = [];
  /** @type {number[]} Events a second, oldest first. */
  rates = [];

  /** @param {number} total */
  record(total) {
    const [at, oldest] = [performance.now(), this.#readings[0]];
    if (oldest) {
      const rate = (Math.max(0, total - oldest.total) * 1000) / Math.max(1, at - oldest.at);
      this.rates = [...this.rates, rate].slice(-RATES_KEPT);
    }
    this.#readings = [...this.#readings, { at, total }].slice(-SMOOTHING);
  }
}

export class Catalog {
  /** @type {Query[] | null} Null if the token may see none. */
  queries = [];
  /** @type {Stream[] | null} */
  streams = [];
  health = new Health();
  /** @type {Map<string, Meter>} */
  #meters = new Map();

  async refresh() {
    await learnAccess();
    /** @type {[QueryList | null, StreamList | null]} */
    const [queries, streams] = await Promise.all([
      mayAny("read") && !isBound() ? read("queries") : null,
      mayAny("inspect") ? read("streams") : null,
    ]);
    this.queries = queries?.queries ?? null;
    this.streams = streams?.streams ?? null;
    const meters = [...(this.queries ?? []), ...(this.streams ?? [])].map((item) => {
      const meter = this.#meters.get(identity(item)) ?? new Meter();
      meter.record("counts" in item ? item.counts.read : item.next_offset);
      return /** @type {const} */ ([identity(item), meter]);
    });
    this.#meters = new Map(meters);
    this.health.refresh(this.queries ?? []);
  }

  /** @param {Query | Stream} item */
  rates(item) {
    return this.#meters.get(identity(item))?.rates ?? [];
  }
}

/**
 * Differs for another one made under the same name, whose count starts again.
 * @param {Query | Stream} item
 */
function identity(item) {
  return "id" in item ? item.id : `${item.name} ${item.created}`;
}
