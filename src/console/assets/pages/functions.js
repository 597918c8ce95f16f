// The functions in JavaScript, each with its code and the queries that call it.

import { mayEverywhere } from "../lib/access.js";
import { read } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { action } from "../parts/dialog.js";
import { badge, card, empty, heading, links, needsScope } from "../parts/layout.js";

/** @import { Page } from "../main.js" */
/** @import { Function as Defined, FunctionList, TypedName } from "wire" */

/** @returns {Page} */
export function functionsPage() {
  const body = h("div", { class: "stack" });
  const purpose =
    "Code in JavaScript that queries can call. A query keeps the code that it began with.";
  return {
    title: "Functions",
    root: h("div", { class: "page" }, heading("Functions", purpose), body),
    async refresh() {
      /** @type {FunctionList | null} */
      const list = mayEverywhere("inspect") ? await read("functions") : null;
      const none = empty("There is none. A script with `CREATE FUNCTION` defines one.");
      const cards = list?.functions.map(functionCard);
      update(body, cards ? (cards.length > 0 ? cards : none) : needsScope("inspect:*"));
    },
  };
}

/** @param {Defined} defined */
function functionCard({ name, spec, queries }) {
  /** @param {TypedName[]} list */
  const typed = (list) => list.map((it) => [it.name, it.type].filter(Boolean).join(" ")).join(", ");
  const gives = spec.columns?.length ? `TABLE (${typed(spec.columns)})` : spec.returns;
  const signature = `${name}(${typed(spec.parameters ?? [])})${gives ? ` RETURNS ${gives}` : ""}`;
  const warning = "The queries that call it go on with their own copy.";
  const remove = action("Delete", name, { method: "DELETE", path: `functions/${name}`, warning });
  const callers = links(queries.map((query) => `queries.${query}`));
  return card(
    name,
    [badge("quiet", spec.kind ?? "scalar"), mayEverywhere("admin") && remove],
    h("code", { class: "name" }, signature),
    spec.comment && h("p", {}, spec.comment),
    h("pre", { class: "boxed", tabindex: 0 }, spec.code),
    h(
      "p",
      { class: "muted small" },
      queries.length > 0 ? ["Called by ", ...callers] : "No query calls it.",
    ),
  );
}
