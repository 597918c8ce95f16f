// Calls the server. Addresses are relative, so the console works under a proxy's path prefix.

import { parse } from "./json.js";
import { askForToken, token } from "./token.js";

/** @import { Problem } from "wire" */

export class Refusal extends Error {
  /** @param {Problem} problem */
  constructor(problem) {
    super(problem.detail);
    this.problem = problem;
  }
}

/**
 * @param {unknown} error
 * @param {string} code
 */
export function isRefusal(error, code) {
  return error instanceof Refusal && error.problem.code === code;
}

/**
 * The error as a sentence.
 * @param {unknown} error
 */
export function explain(error) {
  const message = error instanceof Error ? error.message : String(error);
  return message.replace(/^./, (first) => first.toUpperCase()).replace(/[^.?]$/, "$&.");
}

/**
 * @param {unknown} cause
 * @returns {never}
 */
function unanswered(cause) {
  throw new Error("The server does not answer.", { cause });
}

/**
 * Asks the user for a token for as long as the server wants one.
 * @template [Answer=unknown]
 * @param {string} method
 * @param {string} path Under `/v1`.
 * @param {{body?: string | Blob, signal?: AbortSignal, ifMatch?: string}} [options]
 * @returns {Promise<Answer>}
 */
export async function call(method, path, { ifMatch, ...options } = {}) {
  for (;;) {
    const sent = token();
    const headers = new Headers(sent ? { Authorization: `Bearer ${sent}` } : {});
    if (ifMatch) headers.set("If-Match", ifMatch);
    const response = await fetch(`v1/${path}`, { method, headers, ...options }).catch(unanswered);
    const text = await response.text().catch(unanswered);
    if (response.ok) return /** @type {Answer} */ (text ? parse(text) : undefined);
    if (response.headers.get("Content-Type") !== "application/problem+json") {
      throw new Error(`The server, or a proxy before it, answered ${response.status}.`);
    }
    if (response.status !== 401) throw new Refusal(/** @type {Problem} */ (parse(text)));
    if (sent === token()) await askForToken();
  }
}

/** Longer than any replay. A connection that has died in silence is given up after this. */
const LONGEST_READ_MS = 90_000;

/** What the token was refused, so that it is not asked for every second. */
const forbidden = new Set();

/**
 * Null if the token's scopes do not cover it.
 * @template Answer
 * @param {string} path
 * @param {Record<string, string | string[] | number | undefined>} [parameters]
 * @returns {Promise<Answer | null>}
 */
export async function read(path, parameters = {}) {
  if (forbidden.has(`${token()} ${path}`)) return null;
  const given = Object.entries(parameters).filter(([, value]) => value !== undefined);
  const pairs = given.flatMap(([name, value]) => [value].flat().map((it) => [name, String(it)]));
  const address = pairs.length > 0 ? `${path}?${new URLSearchParams(pairs)}` : path;
  try {
    return await call("GET", address, { signal: AbortSignal.timeout(LONGEST_READ_MS) });
  } catch (error) {
    if (!isRefusal(error, "forbidden")) throw error;
    forbidden.add(`${token()} ${path}`);
    return null;
  }
}
