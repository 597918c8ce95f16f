// How a query stands, in a word or two.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { toneOfCause } from "../lib/health.js";
import { badge, toneOfState } from "./layout.js";

/** @import { Health } from "../lib/health.js" */
/** @import { Tone } from "./layout.js" */
/** @import { Query } from "wire" */

/**
 * Its tone, and what a user should know beyond that it runs.
 * @param {Query} query
 * @param {Health} health
 * @returns {{tone: Tone, remarks: string[], explanation?: string}}
 */
export function statusOf(query, health) {
  const [trouble, firing] = [health.trouble(query), health.firing(query)];
  const remarks = trouble ? [trouble.cause.replaceAll("_", " ")] : [];
  const explanation = (trouble?.explanation ?? query.error)?.replaceAll("`", "");
  if (firing?.rows.length) {
    const alerts = `${count(firing.rows.length)}${firing.next_cursor ? "+" : ""} firing`;
    return { tone: "bad", remarks: [alerts, ...remarks], explanation };
  }
  const tone = trouble ? toneOfCause(trouble.cause) : toneOfState(query.state);
  return { tone, remarks, explanation };
}

/**
 * @param {Query} query
 * @param {Health} health
 */
export function statusBadges(query, health) {
  const { tone, remarks, explanation } = statusOf(query, health);
  const state = badge(remarks.length > 0 ? "quiet" : tone, query.state);
  const causes = remarks.map((remark) => badge(tone, remark));
  return h("span", { class: "badges", title: explanation }, state, causes);
}
