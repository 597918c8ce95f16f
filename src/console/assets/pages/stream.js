// One stream: its size, its settings and its latest events.

import { mayAny } from "../lib/access.js";
import { h, update } from "../lib/dom.js";
import { bytes, count } from "../lib/format.js";
import { pretty } from "../lib/json.js";
import { action } from "../parts/dialog.js";
import { card, figure, heading, liveRate, notice, readers } from "../parts/layout.js";
import { Sender } from "../parts/sender.js";
import { eventsCard, keyedRowsCard } from "./events.js";

/** @import { Page } from "../main.js" */
/** @import { Stream } from "wire" */

/**
 * @param {string} name
 * @param {AbortSignal} left
 * @returns {Page}
 */
export function streamPage(name, left) {
  const [top, lists] = [h("div", { class: "stack" }), h("div", { class: "stack tall" })];
  const [send, settings] = [new Sender(), h("pre")];
  const bottom = h("div", { class: "columns" }, send.root, card("Settings", null, settings));
  const body = h("div", { class: "stack", hidden: true }, lists, bottom);
  /** @type {ReturnType<typeof eventsCard>[]} */
  let cards = [];
  let shown = "";
  return {
    title: name,
    root: h("div", { class: "page" }, top, body),
    async refresh(catalog) {
      const stream = catalog.streams?.find((stream) => stream.name === name);
      body.hidden = !stream;
      if (!stream)
        return update(top, heading(name, "There is no such stream, or the token may not see it."));
      update(top, summary(stream, catalog.rates(stream)));
      update(
        settings,
        Object.keys(stream.settings).length ? pretty(stream.settings) : "All at their defaults.",
      );
      const key = stream.settings.primary_key ?? [];
      if (shown !== `${stream.created} ${key}`) {
        shown = `${stream.created} ${key}`;
        cards = [
          key.length > 0 ? keyedRowsCard(stream, left) : [],
          eventsCard(stream, left),
        ].flat();
        lists.replaceChildren(...cards.map((it) => it.root));
      }
      const reader = catalog.queries?.find((query) => query.sources.includes(name));
      await Promise.all(cards.map((it) => it.refresh(stream, reader)));
      await send.refresh(catalog, name);
    },
  };
}

/**
 * @param {Stream} stream
 * @param {number[]} rates
 */
function summary(stream, rates) {
  const { name, first_offset, next_offset, retention_held_by: holder } = stream;
  const warning = "Its events are deleted for good.";
  return [
    heading(
      name,
      stream.readers.length > 0
        ? ["A stream, read by ", ...readers(stream)]
        : "A stream that nothing reads",
      [
        mayAny("admin") && h("a", { class: "button", href: `#/new/${name}` }, "Query it"),
        action("Delete", name, {
          method: "DELETE",
          path: `streams/${name}`,
          warning,
          leadsTo: "#/",
        }),
      ],
    ),
    stream.error && notice("bad", stream.error, "Damaged"),
    holder && notice("warn", `\`${holder}\` still needs events that retention would remove.`),
    h(
      "dl",
      { class: "figures" },
      figure("Rate", liveRate(rates), `${count(next_offset)} appended`),
      figure(
        "Events kept",
        count(next_offset - first_offset),
        `from offset ${count(first_offset)}`,
      ),
      figure("Partitions", count(stream.partition_count)),
      figure("On disk", bytes(stream.stored_bytes), "compressed"),
    ),
  ];
}
