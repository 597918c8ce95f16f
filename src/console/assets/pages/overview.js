// Every query and stream, with its rate.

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
  toneOfState,
} from "../parts/layout.js";
import { sender } from "../parts/sender.js";
import { table } from "../parts/table.js";
import { connectorCards } from "./connectors.js";

/** @import { Catalog } from "../lib/catalog.js" */
/** @import { Page } from "../main.js" */

/** @returns {Page} */
export function overviewPage() {
  const [queries, streams, send] = [h("div"), h("div"), sender()];
  const connectors = h("div", { class: "stack" });
  const create = h("a", { class: "button primary", href: "#/new" }, "New query");
  const root = h(
    "div",
    { class: "page overview" },
    heading("Overview", "Rates are live, and times are in UTC.", create),
    card("Queries", null, queries),
    card("Streams", null, streams),
    connectors,
    send.root,
  );
  return {
    title: "Overview",
    root,
    async refresh(catalog) {
      update(queries, queryTable(catalog));
      update(streams, streamTable(catalog));
      update(connectors, await connectorCards());
      const first = catalog.streams?.[0];
      await send.suggest(first?.name ?? "clicks", first);
    },
  };
}

/** @param {Catalog} catalog */
function queryTable(catalog) {
  if (!catalog.queries) return needsScope("read");
  if (catalog.queries.length === 0) return empty("No queries yet.");
  return table("Queries", catalog.queries, [
    ["Name", (query) => link(`queries.${query.name}`)],
    ["State", (query) => badge(toneOfState(query.state), query.state)],
    ["Reads", (query) => links(query.sources)],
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
    ["Name", (stream) => [link(stream.name), stream.error && badge("bad", "damaged")]],
    ["Read by", (stream) => readers(stream)],
    ["Rate", (stream) => liveRate(catalog.rates(stream))],
    ["Events kept", (stream) => count(stream.next_offset - stream.first_offset), "number"],
    ["Partitions", (stream) => count(stream.partition_count), "number"],
    ["On disk", (stream) => bytes(stream.stored_bytes), "number"],
  ]);
}
