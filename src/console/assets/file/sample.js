// What the fields of a file's events hold, judged by some from all parts of it.

import { quoted } from "../editor/drafts.js";
import { read } from "../lib/api.js";
import { isObject } from "../lib/paths.js";

/** @import { JsonObject, RecordPage } from "wire" */

/**
 * @typedef {object} Field
 * @property {string} path As a query spells it.
 * @property {string} name Its last part.
 * @property {unknown[]} values Those that are not null.
 */

const PARTS = 5;
const EVENTS_PER_PART = 100;
const DEEPEST = 4;

/**
 * @param {string} stream
 * @param {number} count How many events it has.
 */
export async function sample(stream, count) {
  const stride = Math.max(EVENTS_PER_PART, Math.ceil(count / PARTS));
  /** @type {Promise<RecordPage | null>[]} */
  const pages = Array.from({ length: Math.ceil(count / stride) }, (_, part) =>
    read(`streams/${stream}/records`, { from: part * stride, limit: EVENTS_PER_PART }),
  );
  const records = (await Promise.all(pages)).flatMap((page) => page?.records ?? []);
  /** @type {Map<string, Field>} */
  const fields = new Map();
  for (const { value } of records) collect(value ?? {}, [], fields);
  return {
    // One that most events lack can be neither their time nor their key.
    fields: [...fields.values()].filter(({ values }) => values.length * 2 >= records.length),
    arrival: Date.parse(records[0]?.append_time ?? ""),
  };
}

/**
 * @param {JsonObject} object
 * @param {string[]} parents
 * @param {Map<string, Field>} fields
 */
function collect(object, parents, fields) {
  for (const [name, value] of Object.entries(object)) {
    const names = [...parents, name];
    if (isObject(value)) {
      if (names.length < DEEPEST) collect(value, names, fields);
    } else if (!Array.isArray(value)) {
      const path = names.map(quoted).join(".");
      const field = fields.get(path) ?? { path, name, values: [] };
      if (value !== null) field.values.push(value);
      fields.set(path, field);
    }
  }
}
