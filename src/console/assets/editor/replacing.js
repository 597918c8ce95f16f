// Registers a query. Before it takes the place of another, the user is told what that will do.

import { call, isRefusal, read } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { pretty } from "../lib/json.js";
import { ask } from "../parts/dialog.js";
import { badge, notice, prose } from "../parts/layout.js";

/** @import { Tone } from "../parts/layout.js" */
/** @import { Query, QueryList, Replacement } from "wire" */

/**
 * A dry run, which tells of a loss where the real one would be refused.
 * @param {string} name
 * @param {string} body
 * @param {AbortSignal} [signal]
 * @returns {Promise<Query>}
 */
export function rehearse(name, body, signal) {
  const path = `queries/${encodeURIComponent(name)}?dry_run=true&replace=true&accept_loss=true`;
  return call("PUT", path, { body, signal });
}

/** @param {Replacement} replacement */
export function effectsOf({ in_place, reason, kept, rebuilt, lost, paused_sinks, readers }) {
  /** @type {[Tone, string, string[]][]} */
  const groups = [
    ["good", "kept", kept],
    ["quiet", "rebuilt", rebuilt],
    ["bad", "lost", lost],
    ["warn", "pauses", paused_sinks.map((sink) => `the sink \`${sink}\`, until you resume it`)],
    ["warn", "resets", readers.flatMap((it) => (it.reset ? `the query \`${it.name}\`` : []))],
  ];
  const lines = groups.flatMap(([tone, label, texts]) =>
    texts.flatMap((text) => [h("dt", {}, badge(tone, label)), h("dd", {}, prose(text))]),
  );
  const again = `The query is computed again, after a \`reset\`${reason ? `: ${reason}` : ""}.`;
  return [
    h("p", {}, prose(in_place ? "The query goes on in place." : again)),
    h("dl", { class: "effects" }, lines),
  ];
}

/**
 * False if the user thinks better of it.
 * @param {string} name
 * @param {string} body
 * @param {string} [base] The `etag` of the query that the edit began from.
 * @returns {Promise<boolean>}
 */
export async function register(name, body, base) {
  /** @type {QueryList | null} */
  const list = await read("queries");
  const present = list?.queries.find((query) => query.name === name);
  if (base && base !== present?.etag && !(await agreesToOverwrite(name, present))) return false;
  const path = `queries/${encodeURIComponent(name)}`;
  // Without `replace`, this cannot overwrite a query that someone has just made.
  if (!present) return call("PUT", path, { body }).then(() => true);

  const { replacement } = await rehearse(name, body);
  if (replacement && !(await agreesToReplace(present, replacement))) return false;
  const flags = `replace=true&accept_loss=${Boolean(replacement?.needs_accept_loss)}`;
  try {
    await call("PUT", `${path}?${flags}`, { body, ifMatch: present.etag });
    return true;
  } catch (error) {
    if (!isRefusal(error, "precondition_failed")) throw error;
    // It was changed while the question was open.
    return register(name, body, present.etag);
  }
}

/**
 * @param {Query} present
 * @param {Replacement} replacement
 */
async function agreesToReplace({ name, state }, replacement) {
  const resumes = state === "paused" && notice("warn", "It is paused, and will run again.");
  if (!(await ask(`Replace ${name}?`, [...effectsOf(replacement), resumes], "Replace")))
    return false;
  if (!replacement.needs_accept_loss) return true;
  const loss = `This is lost for good: ${replacement.lost.join("; ")}.`;
  return ask(`Replace ${name} all the same?`, loss, "Accept the loss");
}

/**
 * @param {string} name
 * @param {Query | undefined} present
 */
function agreesToOverwrite(name, present) {
  const when = "That happened after you began this edit";
  if (!present) return ask(`${name} has been deleted`, `${when}.`, "Register it again");
  const body = [
    h("p", {}, `${when}, which would undo it. It is now:`),
    h("pre", { class: "boxed", tabindex: 0 }, pretty(present.spec)),
  ];
  return ask(`${name} has been changed elsewhere`, body, "Overwrite the change");
}
