// What the user's token may do, so that the page offers nothing else. The server decides all the same.

import { call } from "./api.js";
import { token } from "./token.js";

/** @import { Identity } from "wire" */
/** @typedef {"read" | "inspect" | "ingest" | "admin"} Scope */

/** The server may read its tokens again at any time. */
const FRESH_MS = 15_000;

/** @type {{token: string | null, at: number, identity: Identity} | undefined} */
let known;

export async function learnAccess() {
  if (known && known.token === token() && performance.now() - known.at < FRESH_MS) return;
  /** @type {Identity} */
  const identity = await call("GET", "whoami");
  known = { token: token(), at: performance.now(), identity };
}

/**
 * The patterns of the names on which the token has a scope.
 * @param {Scope} scope
 */
function patterns(scope) {
  const grants = known?.identity.scopes.map((grant) => grant.split(":")) ?? [];
  return grants.flatMap(([held, pattern = "*"]) =>
    held === scope || held === "admin" ? pattern : [],
  );
}

/**
 * @param {Scope} scope
 * @param {string} name
 */
export function may(scope, name) {
  /** @param {string} pattern */
  const source = (pattern) => `^${pattern.replaceAll(".", "\\.").replace(/\*+/g, ".*")}$`;
  return patterns(scope).some((pattern) => new RegExp(source(pattern)).test(name));
}

/** @param {Scope} scope */
export function mayAny(scope) {
  return patterns(scope).length > 0;
}

/** @param {Scope} scope */
export function mayEverywhere(scope) {
  return patterns(scope).some((pattern) => /^\*+$/.test(pattern));
}

/** Whether the token is for one tenant's rows, and so can list nothing. */
export function isBound() {
  return Boolean(known?.identity.bind);
}
