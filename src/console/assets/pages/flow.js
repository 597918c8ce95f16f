// How sources, streams, queries and sinks feed each other.

import { mayAny } from "../lib/access.js";
import { read } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { rate } from "../lib/format.js";
import { badge, card, empty, heading, link, toneOfState } from "../parts/layout.js";
import { statusBadges } from "../parts/status.js";

/** @import { Catalog } from "../lib/catalog.js" */
/** @import { Child } from "../lib/dom.js" */
/** @import { Page } from "../main.js" */
/** @import { SinkList, SourceList } from "wire" */

/**
 * @typedef {object} Step
 * @property {string} id As `link` takes it.
 * @property {string} kind
 * @property {string[]} inputs
 * @property {() => Child[]} [status]
 */

/** @returns {Page} */
export function flowPage() {
  const body = h("div", { class: "flow" });
  const purpose = "Each line feeds those that branch from it.";
  return {
    title: "Flow",
    root: h(
      "div",
      { class: "page" },
      heading("Flow", purpose),
      card("What feeds what", null, body),
    ),
    async refresh(catalog) {
      const steps = await stepsOf(catalog);
      update(body, steps.length > 0 ? forest(steps) : empty("No streams or queries yet."));
    },
  };
}

/**
 * @param {Catalog} catalog
 * @returns {Promise<Step[]>}
 */
async function stepsOf(catalog) {
  /** @type {[SourceList | null, SinkList | null]} */
  const [sourceList, sinkList] = mayAny("inspect")
    ? await Promise.all([read("sources"), read("sinks")])
    : [null, null];
  const [sources, sinks] = [sourceList?.sources ?? [], sinkList?.sinks ?? []];
  const connectors = [
    ...sources.map((it) => ({ ...it, kind: "source", inputs: [] })),
    ...sinks.map((it) => ({ ...it, kind: "sink", inputs: [it.settings.from ?? ""] })),
  ].map(({ name, kind, inputs, state, settings }) => ({
    id: `${kind}s/${name}`,
    kind,
    inputs,
    stream: settings.stream,
    status: () => [badge(toneOfState(state), state)],
  }));
  /** @param {Parameters<Catalog["rates"]>[0]} item */
  const pace = (item) => h("span", { class: "muted small" }, rate(catalog.rates(item).at(-1)));
  const streams = (catalog.streams ?? []).map((stream) => ({
    id: stream.name,
    kind: stream.settings.primary_key?.length ? "table" : "stream",
    inputs: connectors.filter((it) => it.stream === stream.name).map((it) => it.id),
    status: () => [pace(stream)],
  }));
  const queries = (catalog.queries ?? []).map((query) => ({
    id: `queries.${query.name}`,
    kind: query.spec.alert ? "alert" : "query",
    inputs: query.sources,
    status: () => [statusBadges(query, catalog.health), pace(query)],
  }));
  return [...connectors, ...streams, ...queries];
}

/**
 * A step with several inputs stands under each, and is followed further only under the first.
 * @param {Step[]} steps
 */
function forest(steps) {
  const [known, followed] = [new Set(steps.map((step) => step.id)), new Set()];
  /**
   * @param {Step} step
   * @returns {HTMLElement}
   */
  function branch({ id, kind, status }) {
    const isFirst = !followed.has(id);
    followed.add(id);
    const rest = isFirst ? (status?.() ?? []) : [h("span", { class: "muted small" }, "as above")];
    const line = h("div", {}, h("span", { class: "kind" }, kind), " ", link(id), " ", ...rest);
    const readers = isFirst ? steps.filter((step) => step.inputs.includes(id)) : [];
    return h("li", {}, line, readers.length > 0 && h("ul", {}, readers.map(branch)));
  }
  const roots = steps.filter((step) => !step.inputs.some((input) => known.has(input))).map(branch);
  // Steps that feed each other in a circle have no root.
  for (const step of steps) if (!followed.has(step.id)) roots.push(branch(step));
  return h("ul", {}, roots);
}
