// The alerts that are firing, for the overview and for a query's page.

import { h } from "../lib/dom.js";
import { time } from "../lib/format.js";
import { MOST_ALERTS } from "../lib/health.js";
import { card, empty, link } from "../parts/layout.js";
import { datum, keyText, table, viewColumn } from "../parts/table.js";

/** @import { Health } from "../lib/health.js" */
/** @import { Query } from "wire" */

/**
 * Null if none of the queries has an `alert`.
 * @param {Query[]} queries
 * @param {Health} health
 */
export function alertsCard(queries, health) {
  const watching = queries.filter((query) => query.spec.alert);
  if (watching.length === 0) return null;
  const alerts = watching.flatMap(
    (query) => health.firing(query)?.rows.map((alert) => ({ query, alert })) ?? [],
  );
  const remarks = watching.flatMap((query) => {
    const firing = health.firing(query);
    const remark =
      (query.state !== "running" && ` is ${query.state}, and watches nothing.`) ||
      (!firing && " has yet to be asked.") ||
      (firing?.next_cursor && ` has more than these ${MOST_ALERTS}.`);
    return remark ? h("p", { class: "muted small" }, link(`queries.${query.name}`), remark) : [];
  });
  const list = table("Firing", alerts, [
    ["Key", ({ alert }) => h("strong", { class: "bad" }, datum(keyText(alert) || "all")), "name"],
    ["Since", ({ alert }) => time(/** @type {string | undefined} */ (alert.row.since))],
    ["Query", ({ query }) => link(`queries.${query.name}`), "name"],
    ["When", ({ query }) => h("code", {}, condition(query)), "wide"],
    viewColumn(({ alert }) => [`Alert ${keyText(alert)}`, alert.row]),
  ]);
  const isKnown = watching.some((query) => health.firing(query));
  return card(
    "Alerts",
    null,
    alerts.length > 0 ? list : isKnown && empty("None is firing."),
    remarks,
  );
}

/** @param {Query} query */
function condition({ spec: { alert } }) {
  if (alert?.absent) return `silent for ${alert.absent}`;
  return `${alert?.when}${alert?.for ? ` for ${alert.for}` : ""}`;
}
