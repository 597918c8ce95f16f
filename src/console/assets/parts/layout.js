// The small pieces that pages are put together from.

import { h, svg } from "../lib/dom.js";
import { rate } from "../lib/format.js";

/** @import { Child } from "../lib/dom.js" */
/** @typedef {"good" | "warn" | "bad" | "quiet"} Tone */

/**
 * @param {string} title
 * @param {Child} tools Shown beside the title.
 * @param {Child[]} body
 */
export function card(title, tools, ...body) {
  const header = h("header", {}, h("h2", {}, title), h("div", { class: "tools" }, tools));
  return h("section", { class: "card", "aria-label": title }, header, ...body);
}

/**
 * @param {Child} title
 * @param {Child} subtitle
 * @param {Child} [actions]
 */
export function heading(title, subtitle, actions) {
  return h(
    "header",
    { class: "heading" },
    h("div", {}, h("h1", {}, title), h("p", { class: "muted" }, subtitle)),
    h("div", { class: "actions" }, actions),
  );
}

/**
 * A message of the server, which puts names between backticks.
 * @param {string} text
 */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

/**
 * @param {Tone} tone
 * @param {string} text
 * @param {string} [title]
 * @param {Child} [remedy] A button.
 */
export function notice(tone, text, title, remedy) {
  const lead = title && h("strong", {}, title);
  return h("p", { class: `notice ${tone}` }, lead, h("span", {}, prose(text)), remedy);
}

/** @param {string} text */
export function empty(text) {
  return h("p", { class: "empty" }, prose(text));
}

/** @param {string} scope */
export function needsScope(scope) {
  return empty(`This needs a token with the scope \`${scope}\`.`);
}

/**
 * @param {Tone} tone
 * @param {string} text
 */
export function badge(tone, text) {
  return h("span", { class: `badge ${tone}` }, text.replaceAll("_", " "));
}

/**
 * @param {string} state
 * @returns {Tone}
 */
export function toneOfState(state) {
  if (state === "running") return "good";
  if (state === "failed") return "bad";
  return state === "finished" ? "quiet" : "warn";
}

/**
 * @param {string} name A stream, a query as `queries.NAME`, or `sinks/NAME` or `sources/NAME`.
 * @param {string} [label] For a source or a sink.
 */
export function link(name, label = name) {
  if (name.includes("/")) return h("a", { href: `#/${name}`, class: "name" }, breakable(label));
  const query = name.match(/^queries\.(.*)/)?.[1];
  const href = query ? `#/queries/${query}` : `#/streams/${name}`;
  return h("a", { href, class: "name" }, breakable(query ?? name));
}

/**
 * A name is never cut short, since two may differ anywhere. This lets it wrap between its words.
 * @param {string} name
 */
export function breakable(name) {
  return name.split(/(?<=[_./])/).flatMap((part, index) => [index > 0 && h("wbr"), part]);
}

/** @param {string[]} names */
export function links(names) {
  return names.flatMap((name, index) => [index > 0 && ", ", link(name)]);
}

/** @param {import("wire").Stream} stream */
export function readers(stream) {
  return links(stream.readers.map((name) => (name.includes("/") ? name : `queries.${name}`)));
}

/**
 * @param {string} label
 * @param {Child} value
 * @param {Child} [remark]
 */
export function figure(label, value, remark) {
  return h("div", {}, h("dt", {}, label), h("dd", {}, value), h("dd", { class: "remark" }, remark));
}

/** @param {number[]} rates */
export function liveRate(rates) {
  const top = Math.max(...rates) || 1;
  const last = Math.max(1, rates.length - 1);
  const points = rates.map((rate, index) => `${index},${19 - (rate / top) * 17}`).join(" ");
  const box = { viewBox: `0 0 ${last} 20`, preserveAspectRatio: "none" };
  const area = rates.length > 1 && `0,20 ${points} ${last},20`;
  const line = svg(
    "svg",
    { class: "sparkline", "aria-hidden": "true", ...box },
    svg("polygon", { points: area }),
    svg("polyline", { points }),
  );
  return h("span", { class: "live-rate" }, h("span", {}, rate(rates.at(-1))), line);
}

/**
 * @param {number} share From 0 to 1.
 * @param {string} colour
 */
export function bar(share, colour) {
  const width = `${Math.max(1.5, Math.min(100, share * 100))}%`;
  const filled = svg("rect", { width, height: "100%", rx: 3 });
  return svg("svg", { class: `bar ${colour}`, "aria-hidden": "true" }, filled);
}

/**
 * An entry of a legend.
 * @param {string} look The classes of its sample.
 * @param {string} text
 */
export function swatch(look, text) {
  return h("span", { class: "swatch" }, h("i", { class: look }), h("span", {}, text));
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export function field(label, control) {
  control.setAttribute("aria-label", label);
  return h("label", { class: "field" }, label, control);
}

/**
 * @param {string} label
 * @param {boolean} isPressed
 * @param {() => unknown} onclick
 */
export function toggle(label, isPressed, onclick) {
  return h("button", { "aria-pressed": String(isPressed), onclick }, label);
}
