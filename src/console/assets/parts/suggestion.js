// The test event to begin from: one that a query counts, and that moves no watermark.

import { END_OF_TIME, MINUTE, SECOND } from "../lib/format.js";
import { pathOf, timePath, valueAt, withValue } from "../lib/paths.js";
import { isZoned, readTime, respell } from "../lib/times.js";

/** @import { JsonObject, Query, StoredRecord, Stream } from "wire" */

/**
 * @typedef {object} Suggestion
 * @property {JsonObject} event
 * @property {string} [partition]
 * @property {string} [timestamp] That of the record, where the stream's records have their own.
 * @property {string[]} [path] Where the event has its time.
 * @property {number} [newest] How far the stream's event time has come.
 * @property {boolean} [isLive] Whether that keeps up with the clock.
 */

export const NOW = "$now";
/** An event that arrives within this of its time is live. */
const PROMPT = 10 * SECOND;
const NAME = "(?:[a-z_]\\w*|`[^`]+`)(?:\\.(?:[a-z_]\\w*|`[^`]+`))*";
const ARGUMENT = new RegExp(`(\\w+)\\(\\s*(?:distinct\\s+)?(${NAME})\\s*[,)]`, "gi");
const COMPARISON = new RegExp(
  `(${NAME})\\s*(>=?|<=?|=)\\s*(?:'([^']*)'|(-?\\d+(?:\\.\\d+)?))`,
  "gi",
);

/**
 * @param {StoredRecord[]} records The stream's latest, newest first.
 * @param {Stream | undefined} stream
 * @param {Query | undefined} query One that reads it.
 * @param {number} now
 * @returns {Suggestion}
 */
export function suggest(records, stream, query, now) {
  const stored = records.flatMap((it) => (it.value ? { ...it, value: it.value } : []));
  const [latest] = stored;
  if (!latest) return { event: invent(stream, query) };
  const path = timePath(stream, query, latest.value);
  const timed = stored.map((record) => {
    const time = readTime(path ? valueAt(record.value, path) : record.timestamp);
    return {
      record,
      time: time ?? Number.NEGATIVE_INFINITY,
      arrival: Date.parse(record.append_time),
    };
  });
  // One that is far ahead of its arrival is more likely a sender's slip than the stream's time.
  const sound = timed.filter(({ time, arrival }) => time < arrival + MINUTE);
  const { record, time, arrival } = (sound.length > 0 ? sound : timed).reduce((best, it) =>
    it.time > best.time ? it : best,
  );
  const isNamed = record.partition !== "default" && !stream?.settings.partition_field;
  const copy = { event: record.value, partition: isNamed ? record.partition : "", path };
  if (!Number.isFinite(time)) return copy;

  const watermark = Date.parse(query?.watermark ?? "");
  const newest = watermark > time && watermark < END_OF_TIME ? watermark : time;
  const isLive = Math.abs(arrival - time) < PROMPT && Math.abs(now - arrival) < PROMPT;
  const hasOwnStamp = record.timestamp !== record.append_time && !isLive;
  if (!path) return { ...copy, timestamp: hasOwnStamp ? new Date(newest).toISOString() : "" };
  const spelt = valueAt(record.value, path);
  const timestamp = hasOwnStamp ? record.timestamp : "";
  if (isLive && isZoned(spelt))
    return { ...copy, event: withValue(record.value, path, NOW), newest, isLive };
  const event =
    newest > time ? withValue(record.value, path, respell(newest, spelt)) : record.value;
  return { ...copy, event, newest, timestamp };
}

/**
 * For a stream with no event yet: the fields that it declares, and that the query plainly reads.
 * @param {Stream | undefined} stream
 * @param {Query | undefined} query
 */
function invent(stream, query) {
  const columns = stream?.settings.columns ?? [];
  const declared = columns.filter((column) => !column.expr && !column.metadata);
  /** @type {[string[], unknown][]} */
  const fields = [
    ...declared.map(({ name, type }) => entry([name ?? ""], exampleOf(type ?? ""))),
    ...(query ? fieldsRead(query.spec) : []).filter(
      ([[name]]) => !columns.some((it) => it.name === name),
    ),
  ];
  const path = timePath(stream, query);
  const isComputed = columns.some((it) => it.name === path?.[0] && !declared.includes(it));
  const format = query?.spec.time?.format ?? stream?.settings.time?.format;
  const like = { epoch_s: 1e9, epoch_ms: 1e12, epoch_us: 1e15, epoch_ns: 1e18 }[format ?? ""];
  if (path && !isComputed) fields.push([path, like ? respell(Date.now(), like) : NOW]);
  if (fields.length === 0) return { ts: NOW, page: "/a" };
  return fields.reduce((event, [path, value]) => withValue(event, path, value), {});
}

/**
 * @param {string[]} path
 * @param {unknown} value
 * @returns {[string[], unknown]}
 */
function entry(path, value) {
  return [path, value];
}

/** @param {string} type */
function exampleOf(type) {
  if (/^TIMESTAMP/i.test(type)) return NOW;
  if (/^(STRING|(VAR)?CHAR)/i.test(type)) return "a";
  if (/^BOOL/i.test(type)) return true;
  return /^(\w*INT|DEC|NUM|DOUBLE|FLOAT)/i.test(type) ? 1 : null;
}

/**
 * Its keys, its functions' arguments, and values that pass its plain comparisons.
 * @param {Query["spec"]} spec
 */
function fieldsRead({ sql, group_by, select, where, alert }) {
  const grouped = sql?.match(/GROUP\s+BY\s+([\w\s,.`]+?)\s*(HAVING|ORDER|LIMIT|;|\)|$)/i)?.[1];
  const keys = [...(group_by ?? []), ...(grouped?.split(",") ?? [])].map((key) => key.trim());
  const calls = [sql, ...Object.values(select ?? {})].join(" ").matchAll(ARGUMENT);
  const condition =
    sql?.match(/\bWHERE\b(.*?)(\bGROUP\b|$)/is)?.[1] ?? where ?? (!select && alert?.when);
  const tests = [...(condition || "").matchAll(COMPARISON)].map(
    ([, name = "", sign, text, number]) =>
      entry(pathOf(name), text ?? Number(number) + Number(sign === ">") - Number(sign === "<")),
  );
  return [
    ...keys
      .filter((key) => new RegExp(`^${NAME}$`, "i").test(key))
      .map((key) => entry(pathOf(key), "a")),
    ...[...calls]
      .filter(([, call]) => !/descriptor/i.test(call ?? ""))
      .map(([, , name = ""]) => entry(pathOf(name), 1)),
    ...tests,
  ].filter(([[name = ""]]) => !/^(_|window_(start|end|time)$)/.test(name));
}
