// How a draft's SQL and JSON go together. Neither ever replaces a query that was typed in the other.

import { parse, pretty } from "../lib/json.js";
import { isObject } from "../lib/paths.js";
import { optionsOf } from "./drafts.js";

/** @import { Draft } from "./drafts.js" */
/** @import { QuerySpec } from "wire" */

/**
 * The spec under JSON. Undefined unless it is an object.
 * @param {Draft} draft
 */
function heldSpec({ json }) {
  try {
    const spec = parse(json);
    return isObject(spec) ? /** @type {QuerySpec} */ (spec) : undefined;
  } catch {
    return undefined;
  }
}

/**
 * @param {QuerySpec} spec
 * @param {Draft} draft
 * @returns {QuerySpec} With the draft's delay and output.
 */
function withOptions(spec, draft) {
  const [held, delay] = [optionsOf(spec), draft.delay.trim()];
  const changed = { ...spec };
  if (delay !== held.delay) {
    const watermark = { ...spec.watermark, delay: delay || undefined };
    changed.watermark = Object.values(watermark).some((it) => it !== undefined)
      ? watermark
      : undefined;
  }
  if (draft.output !== held.output)
    changed.output = /** @type {QuerySpec["output"]} */ (draft.output || undefined);
  return /** @type {QuerySpec} */ (parse(JSON.stringify(changed)));
}

/**
 * What the SQL tab stands for: its SQL, with the settings of a spec that has `sql`. With no SQL it
 * is the spec under JSON.
 * @param {Draft} draft
 */
function sqlSpec(draft) {
  const held = heldSpec(draft);
  if (typeof held?.sql === "string") return withOptions({ ...held, sql: draft.sql }, draft);
  return withOptions(held && !draft.sql.trim() ? held : { sql: draft.sql }, draft);
}

/**
 * As text, which for JSON is what was typed.
 * @param {Draft} draft
 */
export function specOf(draft) {
  return draft.language === "json" ? draft.json : JSON.stringify(sqlSpec(draft));
}

/**
 * @param {Draft} draft
 * @returns {Draft}
 */
export function inOtherLanguage(draft) {
  const held = heldSpec(draft);
  const isOwn = { sql: draft.sql !== draft.offered.sql, json: draft.json !== draft.offered.json };
  if (draft.language === "json") {
    const spare = isOwn.json && !isOwn.sql ? "" : draft.sql;
    const sql = typeof held?.sql === "string" ? held.sql : spare;
    return { ...draft, ...(held && optionsOf(held)), sql, language: "sql" };
  }
  const follows = typeof held?.sql === "string" || (isOwn.sql && !isOwn.json) || !draft.json.trim();
  const spec = follows ? sqlSpec(draft) : held && withOptions(held, draft);
  const json = spec && JSON.stringify(spec) !== JSON.stringify(held) ? pretty(spec) : draft.json;
  // An offered spec is still that with another delay.
  const offered = isOwn.json || follows ? draft.offered : { ...draft.offered, json };
  return { ...draft, json, offered, language: "json" };
}

/**
 * Says what the other tab holds that this one does not show.
 * @param {Draft} draft
 */
export function remarkOn(draft) {
  const held = heldSpec(draft);
  if (typeof held?.sql === "string") {
    const { sql, output, watermark, ...others } = held;
    const { delay, ...options } = watermark ?? {};
    const names = [...Object.keys(others), ...Object.keys(options).map((it) => `watermark.${it}`)];
    const list = names.map((name) => `\`${name}\``).join(", ");
    return draft.language === "sql" && list && `It keeps the settings of ${list} shown under JSON.`;
  }
  if (draft.language === "sql" && held && !draft.sql.trim())
    return "The query is the spec under JSON, which these fields change. SQL typed here takes its place.";
  const other = draft.language === "sql" ? "json" : "sql";
  const isOwn = draft[other].trim() && draft[other] !== draft.offered[other];
  return (
    isOwn &&
    `Another query stands under ${other.toUpperCase()}. The one shown here is the one that runs.`
  );
}
