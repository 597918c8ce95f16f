// Finds and reads the times in events. The server reads more spellings than these.

import { approximate } from "./json.js";

/** @import { JsonObject } from "wire" */

const ISO = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(Z|[+-]\d\d:\d\d)?)?$/;
const NAMED_AS_TIME =
  /^(ts?|at|when)$|time|date|stamp|epoch|millis|created|[_. -](ts|at|ms)$|[a-z]At$/i;
const NAMED_AS_OTHER = /(id|key|number|count|bytes|size|amount)$|phone|mobile|msisdn|fax/i;
/** A count since 1970 is taken for a time if it falls within these, in any of the units. */
const [EARLIEST, LATEST] = [Date.UTC(2000, 0), Date.UTC(2100, 0)];
const UNITS_PER_MILLI = [0.001, 1, 1000, 1_000_000];

/** @param {string} name */
export function isNamedAsOther(name) {
  return NAMED_AS_OTHER.test(name);
}

/** @param {string} name */
export function isNamedAsTime(name) {
  return NAMED_AS_TIME.test(name) && !isNamedAsOther(name);
}

/** @param {unknown} value */
function countOf(value) {
  const isDigits = typeof value === "string" && /^\d+(\.\d+)?$/.test(value);
  const count = (isDigits ? Number(value) : approximate(value)) ?? 0;
  const unit = UNITS_PER_MILLI.find((unit) => count / unit >= EARLIEST && count / unit < LATEST);
  return unit && { millis: Math.round(count / unit), unit };
}

/**
 * In milliseconds since 1970. A time with no offset is in UTC.
 * @param {unknown} value
 */
export function readTime(value) {
  const [, date, clock = "00:00", zone = "Z"] =
    (typeof value === "string" && ISO.exec(value)) || [];
  const millis = date
    ? Date.parse(`${date}T${clock}${zone}`)
    : (countOf(value) || undefined)?.millis;
  return millis === undefined || Number.isNaN(millis) ? null : millis;
}

/**
 * Whether it is text with an offset, so that any time in RFC 3339 can stand in for it.
 * @param {unknown} value
 */
export function isZoned(value) {
  return typeof value === "string" && Boolean(ISO.exec(value)?.[3]);
}

/**
 * A time, spelt as `like` is. It is `like` itself where that spelling is not known.
 * @param {number} millis
 * @param {unknown} like
 */
export function respell(millis, like) {
  const count = countOf(like);
  if (!count) return isZoned(like) ? new Date(millis).toISOString() : like;
  const spelt = Math.ceil(millis * count.unit);
  return typeof like === "string" ? String(spelt) : spelt;
}

/**
 * The names of the top-level fields that look like times, the likeliest to be the event's first.
 * @param {JsonObject} event
 */
export function timeFields(event) {
  /** @param {string} name */
  function likelihood(name) {
    const [value, isNamed] = [event[name], isNamedAsTime(name)];
    if (countOf(value)) return isNamed ? 5 : Number(!isNamedAsOther(name));
    if (typeof value !== "string") return 0;
    if (readTime(value) !== null) return (value.includes(":") ? 4 : 2) + (isNamed ? 1.5 : 0);
    return isNamed && /\d{4}.*\d:\d\d/.test(value) ? 3 : 0;
  }
  return Object.keys(event)
    .filter((name) => likelihood(name) > 0)
    .sort((a, b) => likelihood(b) - likelihood(a));
}

/**
 * A time that the user typed, in RFC 3339. Undefined if nothing was.
 * @param {string} [text]
 */
export function typedTime(text = "") {
  if (!text) return undefined;
  const millis = readTime(text);
  if (millis === null) throw new Error(`\`${text}\` is not a time: write it as 2024-01-31 12:00`);
  return new Date(millis).toISOString();
}
