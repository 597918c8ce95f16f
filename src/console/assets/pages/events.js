// A stream's events, and the current rows of a keyed one.

import { read } from "../lib/api.js";
import { count, time } from "../lib/format.js";
import { timePath, valueAt } from "../lib/paths.js";
import { logOfStream, scan } from "../lib/scan.js";
import { readTime } from "../lib/times.js";
import { eventControls, eventLine, eventTest } from "../parts/events.js";
import { Finder, keyControls, keyOfFilter, textControl } from "../parts/finder.js";
import { badge, card } from "../parts/layout.js";
import { columnsOf, datum, table, viewColumn } from "../parts/table.js";

/** @import { Filter } from "../parts/finder.js" */
/** @import { KeyedRow, KeyedRowPage, Query, StoredRecord, Stream } from "wire" */

/**
 * @param {Stream} stream
 * @param {AbortSignal} left
 */
export function eventsCard(stream, left) {
  /** @type {Query | undefined} */
  let reader;

  /** @param {Filter} filter */
  function testOf(filter) {
    if (Object.keys(filter).length === 0) return undefined;
    const test = eventTest(filter);
    return (/** @type {StoredRecord} */ { value, partition, timestamp }) => {
      if (filter.partition && partition !== filter.partition) return false;
      const path = value && (filter.from || filter.to) && timePath(stream, reader, value);
      return test(value, readTime(path ? valueAt(value, path) : timestamp));
    };
  }

  /** @type {Finder<StoredRecord, number>} */
  const finder = new Finder(
    {
      file: stream.name,
      controls: { ...eventControls(), "In partition": textControl("partition", "any") },
      find: async (filter, end, limit) =>
        scan(logOfStream(stream), { end, limit, matches: testOf(filter) }),
      show: (records) =>
        table("Events", records, [
          ["Offset", (record) => count(record.offset), "number"],
          [
            "Event",
            (record) => (record.erased ? badge("quiet", "erased") : datum(record.value)),
            "wide",
          ],
          ["Partition", (record) => datum(record.partition), "name"],
          ["Appended", (record) => time(record.append_time, "milli")],
          viewColumn((record) => [`Event ${record.offset}`, record]),
        ]),
      line: ({ value, ...envelope }) => eventLine(envelope, value),
      nothing: "No events yet.",
    },
    left,
  );

  /**
   * @param {Stream} fresh
   * @param {Query | undefined} query One that reads it, and so knows where its time is.
   */
  function refresh(fresh, query) {
    [stream, reader] = [fresh, query];
    return finder.refresh(`${stream.first_offset} ${stream.next_offset}`);
  }
  return { root: card("Events", finder.tools, finder.root), refresh };
}

/**
 * @param {Stream} stream
 * @param {AbortSignal} left
 */
export function keyedRowsCard({ name, settings }, left) {
  /** @type {Finder<KeyedRow, string>} */
  const finder = new Finder(
    {
      file: `${name}-rows`,
      controls: keyControls(settings.primary_key ?? []),
      async find(filter, cursor, limit) {
        const key = keyOfFilter(filter).map(({ text }) => text);
        /** @type {KeyedRowPage | null} */
        const page = await read(`streams/${name}/rows`, { key, cursor, limit });
        return { items: page?.rows ?? [], next: page?.next_cursor ?? undefined };
      },
      show(keyed) {
        const rows = keyed.map((it) => ({ ...it, window: null }));
        return table("Current rows", rows, [
          ...columnsOf(rows),
          ["As of", (it) => time(it.event_time)],
          viewColumn(({ offset, row }) => [`Row ${offset}`, row]),
        ]);
      },
      line: ({ row }) => Object.entries(row),
      nothing: "No key has a row.",
    },
    left,
  );
  const refresh = (/** @type {Stream} */ stream) => finder.refresh(stream.next_offset);
  return { root: card("Current rows", finder.tools, finder.root), refresh };
}
