// Completes the names of streams, queries, fields and functions, as the server has them.

import { mayEverywhere } from "../lib/access.js";
import { call, read } from "../lib/api.js";
import { isObject } from "../lib/paths.js";
import { latestRecords } from "../lib/scan.js";
import { syntaxTree } from "../vendor/codemirror.js";
import { quoted } from "./drafts.js";

/** @import { Completion, CompletionContext } from "@codemirror/autocomplete" */
/** @import { Catalog } from "../lib/catalog.js" */
/** @import { Query, ResultPage, SqlResults, Stream } from "wire" */

export const KEYWORDS = `ADD ALL ALTER AND AS ASC BEGIN BETWEEN BY CASE CREATE CROSS CUMULATE DAY
  DEFINE DESC DESCRIBE DESCRIPTOR DISTINCT DROP ELSE END EXCEPT EXECUTE EXISTS EXPLAIN FALSE FILTER
  FOR FROM FULL FUNCTION GROUP HAVING HOP HOUR IF IN INNER INSERT INTERSECT INTERVAL INTO IS JOIN KEY
  LANGUAGE LEFT LIKE LIMIT MATCH_RECOGNIZE MEASURES MINUTE NOT NULL OF ON OR ORDER OUTER OVER
  PARTITION PATTERN PRECEDING PRIMARY RANGE REPLACE RETURNS RIGHT ROWS SECOND SELECT SESSION SET SHOW
  STATEMENT SYSTEM_TIME TABLE TEMPORARY THEN TRUE TUMBLE UNION UNNEST VALUES VIEW WATERMARK WHEN
  WHERE WITH`.split(/\s+/);
export const TYPES = `ARRAY BIGINT BOOLEAN DATE DECIMAL DOUBLE INT MAP ROW STRING TIMESTAMP
  TIMESTAMP_LTZ`.split(/\s+/);

const BEFORE_SOURCE = {
  sql: /\b(from|join|table|into|view|describe)\s+$/i,
  json: /"(from|table)"\s*:\s*"$/,
};
const EVENTS_READ = 50;
const MOST_FIELDS = 500;

export class Completer {
  #catalog;
  /** @type {Map<string, Promise<string[]>>} */
  #fetched = new Map();

  /** @param {Catalog} catalog */
  constructor(catalog) {
    this.#catalog = catalog;
  }

  /**
   * @param {CompletionContext} context
   * @param {"sql" | "json"} language
   */
  async complete(context, language) {
    const { state, pos, explicit } = context;
    const place = syntaxTree(state).resolveInner(pos, -1).name;
    // A spec has its expressions in its strings.
    if (language === "json" ? place !== "String" : /String|Comment/.test(place)) return null;
    const line = state.doc.lineAt(pos);
    const isQuoting = state.sliceDoc(line.from, pos).split("`").length % 2 === 0;
    const word = context.matchBefore(isQuoting ? /`[^`]*/ : /[\p{L}\p{N}_.]*/u);
    if (!word || (!explicit && !/^\D/.test(word.text))) return null;
    const before = state.sliceDoc(Math.max(0, word.from - 40), word.from);
    if (BEFORE_SOURCE[language].test(before)) return offer(word.from, this.#sources(language));

    const fields = await this.#fields(state.doc.toString());
    const isPath = fields.some(({ label }) => label.startsWith(word.text.replace(/[^.]*$/, "")));
    // What stands before the dot is then the name or the alias of a table.
    if (!isPath) return offer(word.from + word.text.indexOf(".") + 1, fields);
    const functions = (await this.#once("functions", functionNames)).map((label) => ({
      label,
      detail: "function",
    }));
    const words = language === "sql" ? [...KEYWORDS, ...TYPES] : [];
    const keywords = words.map((label) => ({ label, boost: 1 }));
    return offer(word.from, [...fields, ...functions, ...keywords]);
  }

  /** @param {"sql" | "json"} language */
  #sources(language) {
    const { streams, queries } = this.#catalog;
    const isSql = language === "sql";
    return [
      ...(streams ?? []).map(({ name }) => ({
        label: isSql ? quoted(name) : name,
        detail: "stream",
      })),
      ...(queries ?? []).map(({ name }) => ({
        label: isSql ? quoted(name) : `queries.${name}`,
        detail: "query",
      })),
      ...(isSql ? ["TUMBLE", "HOP", "CUMULATE", "SESSION"] : []).map((label) => ({
        label,
        boost: -1,
      })),
    ];
  }

  /**
   * Those of each stream and query that the text names.
   * @param {string} text
   * @returns {Promise<Completion[]>}
   */
  async #fields(text) {
    const words = new Set(text.match(/[\w.-]+/g)?.map((word) => word.replace(/^queries\./, "")));
    const { streams, queries } = this.#catalog;
    const named = [...(streams ?? []), ...(queries ?? [])].filter(({ name }) => words.has(name));
    const lists = named.map(async (it) => {
      const id = "id" in it ? `${it.id} ${it.last_seq > 0}` : `${it.name} ${it.next_offset > 0}`;
      const names = await this.#once(id, () => ("id" in it ? columnsOf(it) : fieldsOf(it)));
      return names.map((label) => ({ label, detail: it.name, boost: 2 }));
    });
    const bounds = ["window_start", "window_end"].map((label) => ({ label, detail: "window" }));
    return [...(await Promise.all(lists)).flat(), ...bounds];
  }

  /**
   * A list that cannot be had is empty, and is asked for again the next time.
   * @param {string} id
   * @param {() => Promise<string[]>} fetch
   */
  #once(id, fetch) {
    const forget = () => {
      this.#fetched.delete(id);
      return [];
    };
    const names = this.#fetched.get(id) ?? fetch().catch(forget);
    this.#fetched.set(id, names);
    return names;
  }
}

/**
 * @param {number} from
 * @param {Completion[]} options
 */
function offer(from, options) {
  return { from, options, validFor: /^[\p{L}\p{N}_]+$/u };
}

async function functionNames() {
  if (!mayEverywhere("admin")) return [];
  /** @type {SqlResults} */
  const { results } = await call("POST", "sql", { body: '{"sql": "SHOW FUNCTIONS"}' });
  return results[0]?.rows?.map((row) => String(row["function name"])) ?? [];
}

/** @param {Stream} stream */
async function fieldsOf(stream) {
  const declared = stream.settings.columns?.map((column) => quoted(column.name ?? "")) ?? [];
  const records = await latestRecords(stream, EVENTS_READ);
  const seen = records.flatMap((record) => pathsIn(record.value, 3));
  return [...new Set([...declared, ...seen])].slice(0, MOST_FIELDS);
}

/** @param {Query} query */
async function columnsOf({ name, spec }) {
  /** @type {ResultPage | null} */
  const page = await read(`queries/${name}/results`, { limit: 5 });
  const seen = page?.results.flatMap((result) => pathsIn(result.row, 1)) ?? [];
  return [...new Set([...Object.keys(spec.select ?? {}).map(quoted), ...seen])];
}

/**
 * @param {unknown} value
 * @param {number} depth
 * @returns {string[]}
 */
function pathsIn(value, depth) {
  if (!isObject(value) || depth === 0) return [];
  return Object.entries(value).flatMap(([name, inner]) => [
    quoted(name),
    ...pathsIn(inner, depth - 1).map((path) => `${quoted(name)}.${path}`),
  ]);
}
