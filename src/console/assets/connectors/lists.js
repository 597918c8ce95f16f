// The sources and sinks, for the overview.

import { mayEverywhere } from "../lib/access.js";
import { read } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { badge, card, link, prose, toneOfState } from "../parts/layout.js";
import { datum, table } from "../parts/table.js";
import { controls } from "./controls.js";

/** @import { Sink, SinkList, Source, SourceList } from "wire" */
/** @import { Role } from "./types.js" */

/**
 * Undefined if there is none that the token may see.
 * @param {Role} role
 * @param {string} name
 * @returns {Promise<Source | Sink | undefined>}
 */
export async function findConnector(role, name) {
  /** @type {Partial<SourceList & SinkList> | null} */
  const list = await read(`${role}s`);
  return (list?.sources ?? list?.sinks)?.find((connector) => connector.name === name);
}

export async function connectorCards() {
  /** @type {[SourceList | null, SinkList | null]} */
  const [sources, sinks] = await Promise.all([read("sources"), read("sinks")]);
  return [
    listCard("Sources", "source", sources?.sources[0] && sourceTable(sources.sources)),
    listCard("Sinks", "sink", sinks?.sinks[0] && sinkTable(sinks.sinks)),
  ];
}

/**
 * @param {string} title
 * @param {Role} role
 * @param {HTMLElement | undefined} list
 */
function listCard(title, role, list) {
  const add =
    mayEverywhere("admin") && h("a", { class: "button", href: `#/add/${role}` }, `Add a ${role}`);
  return (list || add) && card(title, [!list && h("span", {}, "None yet"), add], list);
}

/** @param {Source[]} sources */
function sourceTable(sources) {
  return table("Sources", sources, [
    ["Name", (it) => link(`sources/${it.name}`, it.name), "name"],
    ["State", (it) => badge(toneOfState(it.state), it.state)],
    ["Reads", place, "wide"],
    ["Into", (it) => link(it.settings.stream ?? ""), "name"],
    ["Events", (it) => count(it.events), "number"],
    ["Set aside", (it) => count(it.rejected), "number"],
    ["Actions", (it) => h("div", { class: "actions" }, controls("source", it)), "number"],
  ]);
}

/** @param {Sink[]} sinks */
function sinkTable(sinks) {
  return table("Sinks", sinks, [
    ["Name", (it) => link(`sinks/${it.name}`, it.name), "name"],
    ["State", (it) => badge(toneOfState(it.state), it.state)],
    ["Writes to", place, "wide"],
    ["From", (it) => link(it.settings.from ?? ""), "name"],
    ["Waiting", (it) => count(it.lag), "number"],
    ["Actions", (it) => h("div", { class: "actions" }, controls("sink", it)), "number"],
  ]);
}

/** @param {Source | Sink} connector */
function place({ settings, target, error }) {
  const kind = badge("quiet", settings.type ?? "");
  const problem = error && h("div", { class: "bad small" }, prose(error));
  return [kind, datum(target || settings.stream), problem];
}
