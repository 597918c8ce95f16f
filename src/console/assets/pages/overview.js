// Every query and stream, with its rate.

import { connectorCards } from "../connectors/lists.js";
import { FileCard } from "../file/card.js";
import { isBound, may, mayAny, mayEverywhere } from "../lib/access.js";
import { h, update } from "../lib/dom.js";
import { bytes, count, time } from "../lib/format.js";
import {
  badge,
  card,
  empty,
  heading,
  link,
  links,
  liveRate,
  needsScope,
  readers,
} from "../parts/layout.js";
import { Sender } from "../parts/sender.js";
import { statusBadges } from "../parts/status.js";
import { table } from "../parts/table.js";
import { alertsCard } from "./alerts.js";
import { resourcesPanel } from "./resources.js";

/** @import { Catalog } from "../lib/catalog.js" */
/** @import { Page } from "../main.js" */

/** An event of today in a stream that the manual uses would make the manual's events late. */
const PLAYGROUND = "playground";

/**
 * @param {AbortSignal} left
 * @returns {Page}
 */
export function overviewPage(left) {
  const [queries, streams, send] = [h("div"), h("div"), new Sender()];
  const [alerts, connectors] = [h("div", { class: "stack" }), h("div", { class: "stack" })];
  const [resources, file] = [resourcesPanel(), new FileCard(left)];
  const create = h("a", { class: "button primary", href: "#/new", hidden: true }, "New query");
  const root = h(
    "div",
    { class: "page overview" },
    heading("Overview", "Rates are live, and times are in UTC.", create),
    alerts,
    card("Queries", null, queries),
    card("Streams", null, streams),
    file.root,
    connectors,
    resources.root,
    send.root,
  );
  return {
    title: "Overview",
    root,
    async refresh(catalog) {
      create.hidden = !mayAny("admin");
      file.root.hidden = !mayEverywhere("admin");
      update(alerts, alertsCard(catalog.queries ?? [], catalog.health));
      update(queries, queryTable(catalog));
      update(streams, streamTable(catalog));
      update(connectors, mayAny("inspect") && (await connectorCards()));
      await resources.refresh();
      const first = catalog.streams?.find((stream) => may("ingest", stream.name));
      await send.refresh(catalog, first?.name ?? PLAYGROUND);
    },
  };
}

/** @param {Catalog} catalog */
function queryTable(catalog) {
  if (isBound())
    return empty("This token is for one tenant's rows, which the console cannot list.");
  if (!catalog.queries) return needsScope("read");
  if (catalog.queries.length === 0) return empty("No queries yet.");
  return table("Queries", catalog.queries, [
    ["Name", (query) => link(`queries.${query.name}`), "name"],
    ["State", (query) => statusBadges(query, catalog.health)],
    ["Reads", (query) => links(query.sources), "name"],
    ["Rate", (query) => liveRate(catalog.rates(query))],
    ["Read", (query) => count(query.counts.read), "number"],
    ["Rejected", (query) => count(query.counts.rejected), "number"],
    ["Results", (query) => count(query.result_count ?? 0), "number"],
    ["Held", (query) => bytes(query.state_bytes), "number"],
    ["Watermark", (query) => time(query.watermark), "number"],
  ]);
}

/** @param {Catalog} catalog */
function streamTable(catalog) {
  if (!catalog.streams) return needsScope("inspect");
  if (catalog.streams.length === 0) return empty("No streams yet. The first event creates one.");
  return table("Streams", catalog.streams, [
    ["Name", (stream) => [link(stream.name), ...marks(stream)], "name"],
    ["Read by", (stream) => readers(stream), "name"],
    ["Rate", (stream) => liveRate(catalog.rates(stream))],
    ["Events kept", (stream) => count(stream.next_offset - stream.first_offset), "number"],
    ["Partitions", (stream) => count(stream.partition_count), "number"],
    ["On disk", (stream) => bytes(stream.stored_bytes), "number"],
  ]);
}

/** @param {import("wire").Stream} stream */
function marks({ settings, error }) {
  const isKeyed = Boolean(settings.primary_key?.length);
  return [isKeyed && badge("quiet", "keyed"), error && badge("bad", "damaged")];
}
