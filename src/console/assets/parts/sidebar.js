// The list of everything, on every page. On a narrow screen it folds away behind a button.

import { mayAny, mayEverywhere } from "../lib/access.js";
import { h, update } from "../lib/dom.js";
import { rate } from "../lib/format.js";
import { isDark, theme, toggleTheme } from "../lib/theme.js";
import { forgetToken, token } from "../lib/token.js";
import { breakable } from "./layout.js";
import { statusOf } from "./status.js";

/** @import { Catalog } from "../lib/catalog.js" */
/** @import { Child } from "../lib/dom.js" */
/** @import { Query, Stream } from "wire" */

/** The overview lists the rest. */
const MOST_ENTRIES = 50;

export function sidebar() {
  const lists = h("nav", { "aria-label": "Queries and streams" });
  const footer = h("footer");
  const logo = h("img", { src: "console/icon.svg", alt: "", width: 24, height: 24 });
  const brand = h("a", { class: "brand", href: "#/" }, logo, "tidegate");
  const menu = h("button", { class: "menu", "aria-expanded": "false" }, "Menu");
  const root = h("aside", { class: "sidebar" }, h("header", {}, brand, menu), lists, footer);

  root.onclick = ({ target }) => {
    const control = /** @type {Element} */ (target).closest("a, .menu");
    if (control) menu.ariaExpanded = String(control === menu && menu.ariaExpanded === "false");
  };
  root.onkeydown = ({ key }) => {
    if (key !== "Escape" || menu.ariaExpanded === "false") return;
    menu.ariaExpanded = "false";
    menu.focus();
  };

  const showFooter = () =>
    update(
      footer,
      h("a", { href: "docs/" }, "API docs"),
      h("button", { onclick: toggleTheme }, isDark() ? "Light theme" : "Dark theme"),
      token() && h("button", { onclick: forgetToken }, "Sign out"),
    );
  theme.addEventListener("change", showFooter);

  /** @param {Catalog} catalog */
  function refresh(catalog) {
    const pages = [
      entry("#/", "Overview"),
      entry("#/flow", "Flow"),
      mayEverywhere("inspect") && entry("#/functions", "Functions"),
      mayAny("admin") && entry("#/new", "New query"),
    ];
    const queries = catalog.queries ?? [];
    // Where not all fit, those that need a look come first.
    const isWell = (/** @type {Query} */ it) =>
      Number(statusOf(it, catalog.health).tone === "good");
    const listed =
      queries.length > MOST_ENTRIES ? queries.toSorted((a, b) => isWell(a) - isWell(b)) : queries;
    update(
      lists,
      h("ul", {}, pages),
      group("Queries", listed, (query) => queryEntry(query, catalog)),
      group("Streams", catalog.streams ?? [], (stream) => streamEntry(stream, catalog)),
    );
    showFooter();
  }
  return { root, refresh };
}

/**
 * @template Item
 * @param {string} title
 * @param {Item[]} items
 * @param {(item: Item) => HTMLElement} show
 */
function group(title, items, show) {
  const entries = items.slice(0, MOST_ENTRIES).map(show);
  const more = items.length > MOST_ENTRIES && entry("#/", `${items.length - MOST_ENTRIES} more…`);
  return items.length > 0 && [h("h2", {}, title), h("ul", {}, entries, more)];
}

/**
 * @param {Query} query
 * @param {Catalog} catalog
 */
function queryEntry(query, catalog) {
  const { tone, remarks } = statusOf(query, catalog.health);
  const causes = remarks.map((remark) => h("small", { class: tone }, remark));
  const pace = query.state === "running" ? rate(catalog.rates(query).at(-1)) : query.state;
  return entry(
    `#/queries/${query.name}`,
    h("i", { class: `dot ${tone}` }),
    h("span", { class: "name" }, breakable(query.name), causes),
    h("span", { class: "muted" }, pace),
  );
}

/**
 * @param {Stream} stream
 * @param {Catalog} catalog
 */
function streamEntry(stream, catalog) {
  const damage = stream.error && h("small", { class: "bad" }, "damaged");
  return entry(
    `#/streams/${stream.name}`,
    h("i", { class: "line quiet" }),
    h("span", { class: "name" }, breakable(stream.name), damage),
    h("span", { class: "muted" }, rate(catalog.rates(stream).at(-1))),
  );
}

/**
 * @param {string} href
 * @param {Child[]} label
 */
function entry(href, ...label) {
  const here = location.hash || "#/";
  const isCurrent = here === href || here.startsWith(`${href}/`);
  return h("li", {}, h("a", { href, "aria-current": isCurrent && "page" }, ...label));
}
