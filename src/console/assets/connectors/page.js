// One source or sink: how far it has come, its settings, and what it set aside.

import { mayAny } from "../lib/access.js";
import { explain } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { bytes, count, duration, time } from "../lib/format.js";
import { pretty } from "../lib/json.js";
import { badge, card, figure, heading, link, notice, prose, toneOfState } from "../parts/layout.js";
import { table } from "../parts/table.js";
import { controls } from "./controls.js";
import { findConnector } from "./lists.js";
import { setAsideCard } from "./rejects.js";

/** @import { Sink, Source } from "wire" */
/** @import { Page } from "../main.js" */
/** @import { Role } from "./types.js" */

/**
 * @param {Role} role
 * @param {string} name
 * @param {AbortSignal} left
 * @returns {Page}
 */
export function connectorPage(role, name, left) {
  const top = h("div", { class: "stack" });
  const [middle, bottom] = [h("div", { class: "stack tall" }), h("div", { class: "stack" })];
  /** @type {ReturnType<typeof setAsideCard> | undefined} */
  let setAside;
  return {
    title: name,
    root: h("div", { class: "page" }, top, middle, bottom),
    async refresh() {
      const connector = mayAny("inspect") ? await findConnector(role, name) : undefined;
      middle.hidden = bottom.hidden = !connector;
      if (!connector)
        return update(top, heading(name, `There is no such ${role}, or the token may not see it.`));
      update(top, summary(role, connector));
      const isSource = "reads" in connector;
      update(bottom, isSource && readsCard(connector), settingsCard(connector));
      if (!isSource) return;
      setAside ??= setAsideCard(connector, left);
      if (!middle.firstChild) middle.append(setAside.root);
      await setAside.refresh(connector);
    },
  };
}

/**
 * @param {Role} role
 * @param {Source | Sink} connector
 */
function summary(role, connector) {
  const { name, state, settings, target, error, next_retry } = connector;
  const [outside, stream] = [target && h("code", {}, target), link(settings.stream ?? "")];
  const [from, to] =
    "reads" in connector
      ? [outside, stream]
      : [link(connector.settings.from ?? ""), outside || stream];
  const retry = next_retry ? ` It tries again at ${time(next_retry)}.` : "";
  return [
    heading(
      [name, badge(toneOfState(state), state)],
      [`A ${settings.type} ${role}, from `, from, " to ", to],
      controls(role, connector),
    ),
    error && notice(toneOfState(state), explain(error) + retry),
    h("dl", { class: "figures" }, figures(connector)),
  ];
}

/** @param {Source | Sink} connector */
function figures(connector) {
  if (!("reads" in connector)) {
    const unit = connector.settings.from?.startsWith("queries.")
      ? "last seq delivered"
      : "next offset";
    return [
      figure("Waiting", count(connector.lag)),
      figure("Cursor", count(connector.cursor), unit),
    ];
  }
  return [
    figure("Events stored", count(connector.events), connector.caught_up && "nothing more waits"),
    figure("Set aside", count(connector.rejected)),
  ];
}

/** @param {Source} source */
function readsCard({ reads }) {
  const list = table("Latest reads", reads, [
    ["At", (it) => time(it.time)],
    ["Took", (it) => duration(it.duration_ms), "number"],
    ["Files", (it) => count(it.files), "number"],
    ["Size", (it) => bytes(it.bytes), "number"],
    ["Events", (it) => count(it.events), "number"],
    ["Set aside", (it) => count(it.rejected), "number"],
  ]);
  return reads.length > 0 && card("Latest reads", null, list);
}

/** @param {Source | Sink} connector */
function settingsCard({ settings, secrets }) {
  const hidden = secrets.map((path) => `\`${path}\``).join(", ");
  const remark =
    hidden && h("p", { class: "muted" }, prose(`Also set, and never shown: ${hidden}.`));
  return card("Settings", null, h("pre", {}, pretty(settings)), remark);
}
