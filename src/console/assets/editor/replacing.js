// Registers a query. Before it takes the place of another, the user is told what that will do.

import { mayAny } from "../lib/access.js";
import { call, explain, isRefusal, read } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { pretty } from "../lib/json.js";
import { ask } from "../parts/dialog.js";
import { notice } from "../parts/layout.js";

/** @import { Query, QueryList, QuerySpec, SinkList } from "wire" */

/**
 * @typedef {object} Trial
 * @property {Query} query
 * @property {string} [loss] What it would lose, which the user must accept.
 */

/** @param {unknown} refusal `would_lose_state` */
export function lossOf(refusal) {
  return explain(refusal).replace(/[:;.] (pass|add) `?accept_loss.*/i, ".");
}

/** @param {string} query */
export async function sinksOf(query) {
  /** @type {SinkList | null} */
  const list = mayAny("inspect") ? await read("sinks") : null;
  const own = list?.sinks.filter((sink) => sink.settings.from === `queries.${query}`) ?? [];
  return own.map((sink) => sink.name);
}

/**
 * A dry run.
 * @param {string} name
 * @param {string} body
 * @param {AbortSignal} [signal]
 * @returns {Promise<Trial>}
 */
export async function rehearse(name, body, signal) {
  const path = `queries/${encodeURIComponent(name)}?dry_run=true&replace=true`;
  try {
    return { query: await call("PUT", path, { body, signal }) };
  } catch (error) {
    if (!isRefusal(error, "would_lose_state")) throw error;
    const query = await call("PUT", `${path}&accept_loss=true`, { body, signal });
    return { query: /** @type {Query} */ (query), loss: lossOf(error) };
  }
}

/** @param {Trial} trial */
export function effectsOf(trial) {
  return trial && null;
}

/**
 * False if the user thinks better of it.
 * @param {string} name
 * @param {string} body
 * @param {QuerySpec} [base] The spec that the edit began from.
 */
export async function register(name, body, base) {
  const path = `queries/${encodeURIComponent(name)}`;
  /** @type {QueryList | null} */
  const list = await read("queries");
  const present = list?.queries.find((query) => query.name === name);
  if (base && !(await agreesToOverwrite(name, base, present))) return false;
  try {
    await call("PUT", path, { body });
    return true;
  } catch (error) {
    if (!isRefusal(error, "query_exists")) throw error;
  }
  const [trial, sinks] = await Promise.all([rehearse(name, body), sinksOf(name)]);
  const names = sinks.map((sink) => `\`${sink}\``).join(", ");
  const question = [
    h("p", {}, "It starts again with the new spec, and its subscribers get a reset."),
    names && notice("warn", `These sinks pause until you resume them: ${names}.`),
  ];
  if (!(await ask(`Replace ${name}?`, question, "Replace"))) return false;
  if (trial.loss && !(await ask(`Replace ${name} all the same?`, trial.loss, "Accept the loss")))
    return false;
  await call("PUT", `${path}?replace=true&accept_loss=${Boolean(trial.loss)}`, { body });
  return true;
}

/**
 * Asks only if the query is no longer what the edit began from.
 * @param {string} name
 * @param {QuerySpec} base
 * @param {Query | undefined} present
 */
async function agreesToOverwrite(name, base, present) {
  if (!present) {
    const text = "That happened after you began this edit.";
    return ask(`${name} has been deleted`, text, "Register it again");
  }
  if (JSON.stringify(present.spec) === JSON.stringify(base)) return true;
  const body = [
    h("p", {}, "That happened after you began this edit, which would undo it. It is now:"),
    h("pre", { class: "boxed", tabindex: 0 }, pretty(present.spec)),
  ];
  return ask(`${name} has been changed elsewhere`, body, "Overwrite the change");
}
