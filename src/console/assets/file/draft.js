// The query that suits a file, and the reasons for it.

import { countingDraft } from "../editor/drafts.js";
import { count, counted, DAY, HOUR, MINUTE, SECOND, time } from "../lib/format.js";
import { approximate, plain } from "../lib/json.js";
import { isDateOnly, lacksOffset } from "./spellings.js";

/** @import { Appended } from "wire" */
/** @import { Draft, Window } from "../editor/drafts.js" */
/** @import { Tone } from "../parts/layout.js" */
/** @import { Field } from "./sample.js" */
/** @import { Timing } from "./timing.js" */

/**
 * @typedef {object} Stored
 * @property {string} file
 * @property {string} stream
 * @property {Appended} appended
 * @property {Field[]} fields
 * @property {number} arrival
 */

/** @typedef {[tone: Tone, text: string]} Remark */

/** @type {[number, Window][]} */
const WINDOWS = [
  [SECOND, [1, "second"]],
  [10 * SECOND, [10, "second"]],
  [MINUTE, [1, "minute"]],
  [10 * MINUTE, [10, "minute"]],
  [HOUR, [1, "hour"]],
  [DAY, [1, "day"]],
  [30 * DAY, [1, "month"]],
];
/** So many windows make a chart that can be read. */
const [FEW_WINDOWS, MOST_WINDOWS] = [6, 200];
const MOST_KEYS = 50;
const LONGEST_KEY = 80;
const SKIPPED_SHOWN = 3;

/**
 * @param {Stored} stored
 * @param {Timing | undefined} timing
 * @returns {{draft: Draft, remarks: Remark[]}}
 */
export function fit(stored, timing) {
  const { stream, fields, arrival } = stored;
  const window = timing ? windowFor(timing) : /** @type {Window} */ ([1, "minute"]);
  const draft = countingDraft(stream, {
    time: timing?.time ?? { field: "_timestamp" },
    key: keyAmong(fields.filter(({ path }) => !timing?.candidate.paths.includes(path))),
    window,
    isAhead: Date.parse(timing?.last ?? "") > arrival,
  });
  const [number, unit] = window;
  const name = `${stream}_per_${number === 1 ? unit : `${number}_${unit}s`}`;
  const remarks = [...onFile(stored), ...onTime(stored, timing)];
  return { draft: { ...draft, name }, remarks };
}

/**
 * @param {Timing} timing
 * @returns {Window}
 */
function windowFor({ count, spread, candidate }) {
  const wanted = Math.min(MOST_WINDOWS, Math.max(FEW_WINDOWS, count / 3));
  const least = Math.max(
    (approximate(spread) ?? 0) / wanted,
    isDateOnly(candidate.example) ? DAY : 0,
  );
  return WINDOWS.find(([millis]) => millis >= least)?.[1] ?? [1, "year"];
}

/**
 * The first field with a few values that each come often. Text is better than numbers.
 * @param {Field[]} fields
 */
function keyAmong(fields) {
  const fitting = fields.filter(({ values }) => {
    const texts = values.map(plain);
    const distinct = new Set(texts).size;
    const isLabel = texts.every((text) => text.length <= LONGEST_KEY && !/^\d+[-/:]\d/.test(text));
    return isLabel && distinct > 1 && distinct <= MOST_KEYS && distinct <= 0.75 * texts.length;
  });
  const key =
    fitting.find(({ values }) => typeof values[0] === "string") ??
    fitting.find(({ name }) => /id$|key$/i.test(name));
  return key?.path;
}

/**
 * @param {Stored} stored
 * @returns {Remark[]}
 */
function onFile({ file, stream, appended }) {
  const { accepted, skipped_count: skipped = 0 } = appended;
  /** @type {Remark[]} */
  const remarks = [["good", `Stored ${counted(accepted, "event")} of ${file} in \`${stream}\`.`]];
  const causes = (appended.skipped ?? [])
    .slice(0, SKIPPED_SHOWN)
    .map(({ line, detail }) => `Line ${line}: ${detail}.`);
  if (skipped) remarks.push(["warn", `Left out ${count(skipped)}. ${causes.join(" ")}`]);
  return remarks;
}

/**
 * @param {Stored} stored
 * @param {Timing | undefined} timing
 * @returns {Remark[]}
 */
function onTime({ appended }, timing) {
  if (!timing) {
    const remedy = "If one does, name it in place of `_timestamp`, with its `time.format`.";
    return [["warn", `No field seems to hold a time, so the draft goes by arrival. ${remedy}`]];
  }
  const { candidate, first, last } = timing;
  const place = candidate.paths.map((path) => `\`${path.replaceAll("`", "")}\``).join(" and ");
  const range = [first, last].map((moment) => time(moment, "second", 0)).join(" to ");
  const zone = lacksOffset(candidate.example)
    ? " It has no offset, so it is read as UTC unless you set `time.timezone`."
    : "";
  const order = "None is late, whatever their order. The last window stays open for more.";
  /** @type {Remark[]} */
  const remarks = [["quiet", `Their time is in ${place}, from ${range}.${zone} ${order}`]];
  const lacking = appended.accepted - timing.count;
  const loss = `The query will reject ${counted(lacking, "event")} with no time that it can read.`;
  if (lacking > 0) remarks.push(["warn", loss]);
  return remarks;
}
