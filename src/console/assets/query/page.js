// One query: what it waits for, what time is doing to it, and what it gives.

import { may } from "../lib/access.js";
import { isRefusal } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { pretty } from "../lib/json.js";
import { Palette } from "../lib/theme.js";
import { alertsCard } from "../pages/alerts.js";
import { action, pauseOrResume } from "../parts/dialog.js";
import { breakable, card, heading, links, notice } from "../parts/layout.js";
import { Sender } from "../parts/sender.js";
import { statusBadges } from "../parts/status.js";
import { delaysCard } from "./delays.js";
import { History } from "./history.js";
import * as panels from "./panels.js";
import { rejectsCard } from "./rejects.js";
import { repairPanel } from "./repair.js";
import { resultsCard } from "./results.js";
import { timePlot } from "./timeplot.js";

/** @import { Catalog } from "../lib/catalog.js" */
/** @import { Page } from "../main.js" */
/** @import { Query } from "wire" */

/**
 * @param {string} name
 * @param {AbortSignal} left
 * @returns {Page}
 */
export function queryPage(name, left) {
  const [top, body] = [h("div"), h("div")];
  /** @type {ReturnType<typeof queryView> | undefined} */
  let view;
  return {
    title: name,
    root: h("div", { class: "page" }, top, body),
    async refresh(catalog) {
      const query = catalog.queries?.find((query) => query.name === name);
      const missing = "There is no such query, or the token may not see it.";
      update(top, query ? header(query, catalog) : heading(name, missing));
      body.hidden = !query;
      if (!query) return;
      if (view?.id !== query.id) {
        view?.close();
        view = queryView(query, left);
        body.replaceChildren(view.root);
      }
      await view.refresh(query, catalog).catch((error) => {
        // It was deleted just now, which the next reading of the catalog will show.
        if (!isRefusal(error, "query_not_found")) throw error;
      });
    },
  };
}

/**
 * All that is below the heading. A query that starts again has another `id`, and gets another view.
 * @param {Query} query
 * @param {AbortSignal} pageLeft
 */
function queryView(query, pageLeft) {
  const closing = new AbortController();
  const left = AbortSignal.any([pageLeft, closing.signal]);
  const [history, palette] = [new History(query), new Palette()];
  const [plot, delays] = [timePlot(palette, left), delaysCard(history, left)];
  const [results, rejects] = [resultsCard(query, history, palette, left), rejectsCard(query, left)];
  const repair = repairPanel(query.name);
  const send = new Sender(() => (history.standing ? history.now : Date.now()));
  const figures = h("dl", { class: "figures" });
  const explanation = h("div", { class: "explanation" });
  const [alerts, warnings] = [h("div", { class: "stack" }), h("div", { class: "stack" })];
  const [partitions, progress, spec] = [h("div", { class: "partitions" }), h("div"), h("pre")];
  const side = h("div", { class: "stack" }, card("Partitions", null, partitions), delays.root);
  const root = h(
    "div",
    { class: "stack", hidden: true },
    explanation,
    repair.root,
    figures,
    alerts,
    h("div", { class: "columns uneven" }, plot.root, side),
    results.root,
    rejects.root,
    h("div", { class: "columns" }, send.root, card("Definition", null, spec)),
    card("Progress", null, progress),
    warnings,
  );

  /**
   * @param {Query} query
   * @param {Catalog} catalog
   */
  async function refresh(query, catalog) {
    await history.catchUp(query);
    const remedy = await repair.refresh(query, history.standing?.explanation);
    root.hidden = false;
    palette.reserve(history.standing?.partitions.map((it) => it.partition) ?? []);
    palette.reserve(history.arrivals.map((it) => it.partition));
    update(explanation, panels.explanation(query, history, remedy));
    update(figures, panels.figures(query, catalog.rates(query), history));
    update(alerts, alertsCard([query], catalog.health));
    update(partitions, panels.partitions(query, history, palette));
    update(progress, panels.progress(history));
    update(spec, definition(query.spec));
    update(
      warnings,
      query.warnings.map((text) => notice("quiet", text, "when registered")),
    );
    plot.refresh(history);
    delays.refresh(query);
    const source = query.sources.find((it) => !it.startsWith("queries.") && may("ingest", it));
    await Promise.all([
      results.refresh(query),
      rejects.refresh(query),
      send.refresh(catalog, source, query),
    ]);
  }
  return { id: query.id, root, refresh, close: () => closing.abort() };
}

/** @param {Query["spec"]} spec */
function definition({ sql, ...settings }) {
  return [sql, Object.keys(settings).length > 0 && pretty(settings)].filter(Boolean).join("\n\n");
}

/**
 * @param {Query} query
 * @param {Catalog} catalog
 */
function header(query, { health, queries }) {
  const { name, state } = query;
  const path = `queries/${name}`;
  const drain = "It reads the rest of the log, closes every window and finishes for good.";
  const remove = "Its state and its results are deleted for good.";
  const fed = queries?.filter((it) => it.sources.includes(`queries.${name}`)) ?? [];
  return heading(
    [h("span", {}, breakable(name)), statusBadges(query, health)],
    [
      ...["Reads ", ...links(query.sources)],
      ...(fed.length > 0 ? [" · feeds ", ...links(fed.map((it) => `queries.${it.name}`))] : []),
      ...traits(query.spec).map((trait) => ` · ${trait}`),
    ],
    [
      may("admin", name) && h("a", { class: "button", href: `#/${path}/edit` }, "Edit"),
      state !== "finished" && pauseOrResume(path, query),
      state !== "finished" &&
        action("Drain", name, { method: "POST", path: `${path}/drain`, warning: drain }),
      action("Delete", name, { method: "DELETE", path, warning: remove, leadsTo: "#/" }),
    ],
  );
}

/** @param {Query["spec"]} spec */
function traits({ sql, window, group_by, watermark, allowed_lateness, output }) {
  const size = window?.size ?? window?.gap;
  return [
    sql && "SQL",
    window && `${window.type} windows${size ? ` of ${size}` : ""}`,
    window?.slide && `every ${window.slide}`,
    group_by?.length && `by ${group_by.join(", ")}`,
    watermark?.delay
      ? `delay ${watermark.delay}`
      : watermark?.strategy && `watermark ${watermark.strategy}`,
    watermark?.idle_timeout && `idle after ${watermark.idle_timeout}`,
    allowed_lateness && `lateness ${allowed_lateness}`,
    output && `${output} output`,
  ].filter(Boolean);
}
