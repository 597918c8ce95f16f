// Runs a script. It asks before what cannot be undone, and says how far a script got that failed.

import { call, explain, isRefusal, Refusal, read } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { ask } from "../parts/dialog.js";
import { badge, notice, prose } from "../parts/layout.js";
import { datum, table } from "../parts/table.js";
import { scriptAnswer } from "./answers.js";
import { restOf, statementsOf } from "./statements.js";

/** @import { Catalog } from "../lib/catalog.js" */
/** @import { Child } from "../lib/dom.js" */
/** @import { Statement } from "./statements.js" */
/** @import { SinkList, SqlResults } from "wire" */
/** @typedef {{answer: Child, error?: unknown}} Outcome */

const REPLACES_VIEW = /^create or replace (?:temporary )?view [`"]?([\w.-]+)/i;
/** @type {[RegExp, string][]} */
const RISKS = [
  [
    /^drop (temporary )?table\b/i,
    "Its events are deleted for good, with its source and the jobs that insert into it.",
  ],
  [/^drop (temporary )?view\b/i, "Its state and its results are deleted for good."],
  [/^drop\b/i, "It is deleted for good."],
  [/^stop job\b/i, "The job ends, and its state is deleted."],
  [/^alter table\b.*\bset\b.*retention/i, "Events beyond the new retention are deleted for good."],
];

/**
 * Null if the user thinks better of it.
 * @param {string} script
 * @param {Catalog} catalog
 * @returns {Promise<Outcome | null>}
 */
export async function runScript(script, catalog) {
  const statements = statementsOf(script);
  const risks = (await Promise.all(statements.map((it) => riskOf(it, catalog)))).flat();
  if (risks.length > 0 && !(await ask("Run this script?", h("ul", {}, risks), "Run it")))
    return null;
  try {
    return { answer: scriptAnswer(await send(script, false)) };
  } catch (error) {
    const failed = placeOf(error);
    const next = statements[failed ?? -1];
    if (!next || !isRefusal(error, "would_lose_state")) return failure(statements, error, failed);
    const loss = explain(error).replace(/[:;.] (pass|add) `?accept_loss.*/i, ".");
    const question = `${loss} The statements before it have run, and are not run again.`;
    if (!(await ask("Go on, and accept the loss?", question, "Accept the loss")))
      return failure(statements, error, failed);
    return finish(script, statements, next);
  }
}

/**
 * @param {string} script
 * @param {Statement[]} statements
 * @param {Statement} next The first that has not run.
 * @returns {Promise<Outcome>}
 */
async function finish(script, statements, next) {
  const [{ sql, settings }, done] = [restOf(script, next), statements.indexOf(next)];
  try {
    const { results } = await send(sql, true);
    const earlier = done > 0 && notice("good", `${counted(done, "statement")} ran before these.`);
    return { answer: [earlier, ...scriptAnswer({ results: results.slice(settings) })] };
  } catch (error) {
    const failed = placeOf(error);
    return failure(statements, error, failed === undefined ? done : failed - settings + done);
  }
}

/**
 * @param {string} sql
 * @param {boolean} acceptLoss
 * @returns {Promise<SqlResults>}
 */
function send(sql, acceptLoss) {
  return call("POST", `sql?accept_loss=${acceptLoss}`, { body: JSON.stringify({ sql }) });
}

/**
 * @param {Statement} statement
 * @param {Catalog} catalog
 */
async function riskOf({ text }, { queries }) {
  let risk = RISKS.find(([pattern]) => pattern.test(text))?.[1];
  const replaced = queries?.find((query) => query.name === REPLACES_VIEW.exec(text)?.[1]);
  if (replaced) {
    const sinks = (await sinksOf(replaced.name)).map((name) => `\`${name}\``).join(", ");
    const pausing = sinks && ` Its sinks then pause: ${sinks}.`;
    risk = `If its state no longer fits, the query starts again with a \`reset\`.${pausing}`;
  }
  return risk ? [h("li", {}, h("code", {}, datum(text)), h("p", {}, prose(risk)))] : [];
}

/** @param {string} query */
async function sinksOf(query) {
  /** @type {SinkList | null} */
  const list = await read("sinks");
  const own = list?.sinks.filter((sink) => sink.settings.from === `queries.${query}`) ?? [];
  return own.map((sink) => sink.name);
}

/**
 * The statement that failed, from 0.
 * @param {unknown} error
 */
function placeOf(error) {
  const number = error instanceof Refusal && /^statement (\d+):/.exec(error.message)?.[1];
  return number ? Number(number) - 1 : undefined;
}

/**
 * @param {Statement[]} statements
 * @param {unknown} error
 * @param {number | undefined} failed
 * @returns {Outcome}
 */
function failure(statements, error, failed) {
  if (failed === undefined) {
    const isKnown = error instanceof Refusal && error.problem.status < 500;
    const unknown =
      "Any of its statements may have run. Look at what exists before you run it again.";
    return { answer: notice("bad", isKnown ? "Nothing ran." : unknown), error };
  }
  const done = failed > 0 ? "What ran before it stays done." : "Nothing was changed.";
  const summary = `Statement ${failed + 1} of ${statements.length} failed. ${done}`;
  /** @param {number} index */
  const fate = (index) =>
    index < failed
      ? badge("good", "ran")
      : badge(index > failed ? "quiet" : "bad", index > failed ? "not run" : "failed");
  const list = table(
    "Statements",
    [...statements.entries()],
    [
      ["Outcome", ([index]) => fate(index)],
      ["Statement", ([, { text }]) => h("code", {}, datum(text)), "wide"],
    ],
  );
  return { answer: [notice("bad", summary), list], error };
}
