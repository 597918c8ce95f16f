// Has the server try each way to read the time on all of a file's events.

import { call, isRefusal } from "../lib/api.js";
import { candidates } from "./spellings.js";

/** @import { Preview, TimeSpec } from "wire" */
/** @import { Field } from "./sample.js" */
/** @import { Candidate } from "./spellings.js" */

/**
 * @typedef {object} Timing
 * @property {Candidate} candidate
 * @property {TimeSpec} time
 * @property {number} count How many events have such a time.
 * @property {string} first
 * @property {string} last
 * @property {number} spread The milliseconds over which they lie, but for a few strays.
 */

/** Each costs a pass over the file. */
const MOST_TRIED = 6;
const TIMES_RANKED = 2000;

/**
 * The best of them. There are several only if the file does not show which is meant.
 * @param {string} stream
 * @param {number} count How many events it has.
 * @param {Field[]} fields
 * @param {AbortSignal} signal
 */
export async function timings(stream, count, fields, signal) {
  /** @type {Timing[]} */
  let best = [];
  for (const candidate of candidates(fields).slice(0, MOST_TRIED)) {
    if (candidate.isDoubtful && best[0] && !best[0].candidate.isDoubtful) break;
    const trials = candidate.readings.map((time) =>
      attempt({ stream, count }, candidate, time, signal),
    );
    const found = (await Promise.all(trials)).flat();
    const most = Math.max(0, ...found.map((timing) => timing.count));
    if (most * 2 < count) continue;
    const fitting = found.filter((timing) => timing.count === most);
    if (candidate.isDoubtful) best.push(...fitting);
    else if (most >= 0.9 * count) return fitting;
    else if (most > (best[0]?.count ?? 0)) best = fitting;
  }
  return best;
}

/**
 * @param {{stream: string, count: number}} file
 * @param {Candidate} candidate
 * @param {TimeSpec} time
 * @param {AbortSignal} signal
 * @returns {Promise<Timing[]>} Empty if it reads no event.
 */
async function attempt({ stream: from, count }, candidate, time, signal) {
  const stride = Math.ceil(count / TIMES_RANKED);
  const some = `CASE WHEN _offset % ${stride} = 0 THEN unix_millis(_event_time) END`;
  const select = {
    count: "count(*)",
    first: "min(_event_time)",
    last: "max(_event_time)",
    spread: `percentile(${some}, 0.95) - percentile(${some}, 0.05)`,
  };
  const watermark = { strategy: "none", max_future: "off" };
  const body = JSON.stringify({ from, time, watermark, select, output: "complete" });
  try {
    /** @type {Preview} */
    const { rows } = await call("POST", "preview", { body, signal });
    return rows.map(({ row }) => /** @type {Timing} */ ({ ...row, candidate, time }));
  } catch (error) {
    // A name may be one that no query can spell.
    if (isRefusal(error, "invalid_spec")) return [];
    throw error;
  }
}
