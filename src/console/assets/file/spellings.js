// Where a file's events may have their time, and how it may be written. The server has the last word.

import { plain } from "../lib/json.js";
import { isNamedAsOther, isNamedAsTime, readTime } from "../lib/times.js";

/** @import { TimeSpec } from "wire" */
/** @import { Field } from "./sample.js" */

/**
 * @typedef {object} Candidate
 * @property {string[]} paths The fields that it is made of.
 * @property {string} example
 * @property {TimeSpec[]} readings Several if the order of day and month is open.
 * @property {number} rank
 * @property {boolean} isDoubtful A number that may be a time, under a name that does not say so.
 */

const TIME_OF_DAY = /^\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?$/i;
const SHORT_DATE = /^\d\d?([/.-])\d\d?\1(\d{4}|\d\d)(?:(,? +|T)(\d\d?:.*))?$/;
const DIGITS_DATE = /^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?$/;
const LONG_DATE = /^\/Date\(|^\d{8}T|\d{4}[-/]\d\d|[a-z]{3}.{0,20}\b(19|20)\d\d\b/i;
const LONGEST = 100;
/** Times that events often carry besides their own. */
const SECONDARY = /birth|dob|expir|due|updat|modif|ingest|receiv|process|load|(^|_)end/i;
const NAMED_AS_LENGTH = /duration|length|elapsed/i;
/** The day numbers of a spreadsheet from 1982 to 2064. */
const [FIRST_DAY, LAST_DAY] = [30_000, 60_000];

/**
 * The likeliest first.
 * @param {Field[]} fields
 * @returns {Candidate[]}
 */
export function candidates(fields) {
  const found = fields.flatMap((field, index) => {
    const alone = candidateOf(field);
    return alone ? [withTimeOfDay(alone, fields[index + 1]) ?? [], alone].flat() : [];
  });
  return found.sort((a, b) => Number(a.isDoubtful) - Number(b.isDoubtful) || b.rank - a.rank);
}

/**
 * @param {Field} field
 * @returns {Candidate | undefined}
 */
function candidateOf({ path, name, values }) {
  const texts = values.map(plain);
  const times = texts.filter((text) => formatsOf(text).length > 0);
  const example = times.find((text) => !isDateOnly(text)) ?? times[0];
  const isNumber = /^[\d.e+]+$/.test(example ?? "") && Number.isFinite(Number(example));
  if (!example || (isNumber && isNamedAsOther(name))) return undefined;
  const formats = formatsOf(example);
  if (times.length * 2 < texts.length) return undefined;
  const isNamed = isNamedAsTime(name);
  const isDayNumber = formats.includes("spreadsheet_days");
  if (isDayNumber && !isNamed) return undefined;
  const varies = new Set(texts).size > 1;
  return {
    paths: [path],
    example,
    readings: formats.map((format) => ({ field: path, ...(format !== "auto" && { format }) })),
    rank:
      4 * Number(varies) -
      3 * Number(SECONDARY.test(name)) +
      2 * Number(!isDateOnly(example)) +
      Number(isNamed),
    isDoubtful: isDayNumber || (isNumber && !isNamed),
  };
}

/**
 * A table often has the time of day in the column after the date.
 * @param {Candidate} date
 * @param {Field | undefined} next
 * @returns {Candidate | undefined}
 */
function withTimeOfDay(date, next) {
  const clock = plain(next?.values[0]);
  if (!next || !TIME_OF_DAY.test(clock) || NAMED_AS_LENGTH.test(next.name)) return undefined;
  if (!isDateOnly(date.example) || /^\d+$/.test(date.example)) return undefined;
  const [paths, example] = [[...date.paths, next.path], `${date.example} ${clock}`];
  const expr = paths.join(" || ' ' || ");
  const readings = formatsOf(example).map((format) => ({
    expr,
    ...(format !== "auto" && { format }),
  }));
  return { ...date, paths, example, readings, rank: date.rank + 6 };
}

/** @param {string} text A time. */
export function isDateOnly(text) {
  return !/:|\d{9}|\dT\d|^\d+\.\d+$/.test(text);
}

/** @param {string} text A time. */
export function lacksOffset(text) {
  return text.includes(":") && !/z$|:\d\d.*([+-]\d\d|\b[A-Z]{3,}\b)/i.test(text);
}

/**
 * The values of `time.format` that may read it.
 * @param {string} text
 */
function formatsOf(text) {
  if (text.length > LONGEST) return [];
  if (DIGITS_DATE.test(text)) return ["%Y%m%d%H%M%S".slice(0, text.length - 2)];
  if (Number(text) >= FIRST_DAY && Number(text) < LAST_DAY) return ["spreadsheet_days"];
  if (readTime(text) !== null) return ["auto"];
  const [, mark, year = "", gap, clock] = SHORT_DATE.exec(text) ?? [];
  if (!mark) return LONG_DATE.test(text) ? ["auto"] : [];
  const orders = year.length === 4 ? ["dmY", "mdY"] : ["dmy", "mdy", "ymd"];
  // No country writes the month first between dots.
  return orders
    .filter((order) => mark !== "." || order.startsWith("d"))
    .map((order) => [...order].map((part) => `%${part}`).join(mark))
    .map((date) => (clock ? date + gap + patternOf(clock) : date));
}

/** @param {string} clock A time of day. */
function patternOf(clock) {
  const [, seconds, fraction, half] = TIME_OF_DAY.exec(clock) ?? [];
  const parts = [half ? "%I:%M" : "%H:%M", seconds && ":%S", fraction && "%.f"];
  return parts.join("") + (half?.replace(/\w+/, "%p") ?? "");
}
