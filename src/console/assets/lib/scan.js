// Searches a log from its newest item back. The server reads one only forward, and unfiltered.

import { isRefusal, Refusal, read } from "./api.js";

/** @import { Query, RecordPage, Reject, RejectPage, StoredRecord, Stream } from "wire" */

/**
 * @template Item
 * @typedef {object} Log
 * @property {number} first
 * @property {number} end The place after the last.
 * @property {(item: Item) => number} placeOf
 * @property {(from: number, limit: number) => Promise<{items: Item[], kept?: number}>} read Where
 *   the numbers have jumped over `from`, `kept` is the last one before the jump.
 */

const STRIDE = 1000;
/** How many items one search reads before it asks whether to go on. */
const MOST_SEARCHED = 20_000;

/**
 * The newest items before `end` that match, newest first. `next` is the `end` of the next page.
 * @template Item
 * @param {Log<Item>} log
 * @param {{end?: number, limit: number, matches?: (item: Item) => boolean}} search
 */
export async function scan(log, { end = log.end, limit, matches }) {
  /** @type {Item[]} */
  const items = [];
  const stride = matches ? STRIDE : limit;
  for (let searched = 0; end > log.first && searched < MOST_SEARCHED; searched += stride) {
    const from = Math.max(log.first, end - stride);
    const { found, before } = await between(log, [from, end], limit - items.length, matches);
    items.push(...found.reverse());
    const [oldest] = items.slice(limit - 1);
    end = oldest ? log.placeOf(oldest) : before;
    if (oldest) break;
  }
  return { items, next: end > log.first ? end : undefined };
}

/**
 * Large items shorten a page, so a range may take several.
 * @template Item
 * @param {Log<Item>} log
 * @param {[number, number]} range
 * @param {number} wanted
 * @param {(item: Item) => boolean} matches
 */
async function between(log, [from, end], wanted, matches = () => true) {
  /** @type {Item[]} */
  let found = [];
  let before = from;
  for (let place = from; place < end; ) {
    const { items, kept = before } = await log.read(place, end - place);
    const within = items.filter((item) => log.placeOf(item) < end && matches(item));
    found = [...found, ...within].slice(-wanted);
    before = Math.min(before, kept + 1);
    const last = items.at(-1);
    place = last ? log.placeOf(last) + 1 : end;
  }
  return { found, before };
}

/**
 * @param {Stream} stream
 * @returns {Log<StoredRecord>}
 */
export function logOfStream({ name, first_offset, next_offset }) {
  return {
    first: first_offset,
    end: next_offset,
    placeOf: (record) => record.offset,
    async read(from, limit) {
      /** @type {RecordPage | null} */
      const page = await read(`streams/${name}/records`, { from, limit });
      return { items: page?.records ?? [] };
    },
  };
}

/**
 * Newest first.
 * @param {Stream} stream
 * @param {number} limit
 */
export async function latestRecords(stream, limit) {
  return (await scan(logOfStream(stream), { limit })).items;
}

/**
 * @param {Query} query
 * @returns {Promise<Log<Reject>>}
 */
export async function logOfRejects({ name, last_reject_seq }) {
  /** @param {Record<string, number>} parameters */
  async function page(parameters) {
    /** @type {RejectPage | null} */
    const answer = await read(`queries/${name}/rejects`, parameters);
    return answer?.rejects ?? [];
  }
  const [oldest] = last_reject_seq > 0 ? await page({ limit: 1 }) : [];
  return {
    first: oldest?.seq ?? last_reject_seq + 1,
    end: last_reject_seq + 1,
    placeOf: (reject) => reject.seq,
    async read(from, limit) {
      try {
        return { items: await page({ after: from - 1, limit }) };
      } catch (error) {
        if (isRefusal(error, "cursor_expired")) return { items: await page({ limit }) };
        const gap = error instanceof Refusal && error.problem.gap;
        if (!gap) throw error;
        return { items: await page({ after: gap.next - 1, limit }), kept: gap.kept ?? undefined };
      }
    },
  };
}
