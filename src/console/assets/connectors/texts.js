// Between a connector's settings and what a form shows of them.

import { parse, plain } from "../lib/json.js";
import { isObject, valueAt, withValue } from "../lib/paths.js";
import { settingsOf } from "./types.js";

/** @import { ColumnSpec, JsonObject } from "wire" */
/** @import { Role, Setting, Texts } from "./types.js" */

/**
 * @typedef {object} Edit
 * @property {Texts} texts With `name` and `type`.
 * @property {Texts} [secrets] Those that are typed. With them, an edit is kept only in its tab.
 * @property {string[]} removed The secrets to do without.
 * @property {JsonObject} base The settings that it began from.
 */

/**
 * @param {Role} role
 * @param {string} name
 * @param {JsonObject} base
 * @returns {Edit}
 */
export function editOf(role, name, base) {
  const type = plain(base.type);
  const texts = settingsOf(role, type).map((it) => [it.path, textOf(it, base)]);
  return {
    texts: { name, type, ...Object.fromEntries(texts.filter(([, it]) => it)) },
    removed: [],
    base,
  };
}

/**
 * A setting that is left alone keeps its value, even one that its text could not spell.
 * @param {Role} role
 * @param {Edit} edit
 * @param {string[]} held The secrets that the server has.
 */
export function requestOf(role, { texts, secrets, removed, base }, held) {
  /** @type {JsonObject} */
  let settings = { ...base, type: texts.type };
  const keep = [];
  for (const setting of settingsOf(role, texts.type)) {
    const { path, isSecret, applies = () => true } = setting;
    const isUsed = applies(texts) && !removed.includes(path);
    const text = (isUsed && (isSecret ? secrets : texts)?.[path]) || "";
    if (isUsed && !text && held.includes(path)) keep.push(path);
    if (text !== textOf(setting, base))
      settings = withValue(settings, path.split("."), parsed(setting, text));
  }
  const isHollow = (/** @type {unknown} */ it) => isObject(it) && JSON.stringify(it) === "{}";
  const given = Object.entries(settings).filter(([, value]) => !isHollow(value));
  return { body: JSON.stringify(Object.fromEntries(given)), keep };
}

/**
 * @param {Setting} setting
 * @param {JsonObject} settings
 */
function textOf({ path, shape }, settings) {
  const value = valueAt(settings, path.split("."));
  if (!Array.isArray(value)) return shape === "mark" && value === "\t" ? "\\t" : plain(value);
  /** @param {ColumnSpec} column */
  const line = ({ name, type, not_null }) => `${name} ${type}${not_null ? " NOT NULL" : ""}`;
  return value.map(shape === "columns" ? line : plain).join("\n");
}

/**
 * What does not fit its shape goes as text, and the server says what is wrong with it.
 * @param {Setting} setting
 * @param {string} typed
 */
function parsed({ path, shape }, typed) {
  if (shape === "mark") return typed.replace("\\t", "\t") || undefined;
  // A password may begin or end with a space.
  const text = path.endsWith("password") ? typed : typed.trim();
  if (!text) return undefined;
  const lines = text.split(path === "brokers" ? /[\s,]+/ : /\s*\n\s*/).filter(Boolean);
  if (shape === "list") return lines;
  if (shape === "columns") return lines.map(columnOf);
  if (shape === "flag") return text === "true";
  return shape === "number" && /^(0|[1-9]\d*)$/.test(text) ? parse(text) : text;
}

/** @param {string} line */
function columnOf(line) {
  const [, name, type, notNull] = /^(\S+)\s*(.*?)(\s+NOT\s+NULL)?,?$/i.exec(line) ?? [];
  return { name, type: type || undefined, not_null: notNull ? true : undefined };
}
