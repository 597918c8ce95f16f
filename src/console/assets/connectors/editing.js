// The page that adds a source or a sink, or changes one.

import { mayEverywhere } from "../lib/access.js";
import { call } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { pretty } from "../lib/json.js";
import { Kept } from "../lib/kept.js";
import { once } from "../lib/once.js";
import { ask } from "../parts/dialog.js";
import { card, empty, heading, needsScope } from "../parts/layout.js";
import { ConnectorForm } from "./form.js";
import { findConnector } from "./lists.js";
import { editOf, requestOf } from "./texts.js";
import { TYPES } from "./types.js";

/** @import { ServerStatus } from "wire" */
/** @import { Page } from "../main.js" */
/** @import { Context } from "./form.js" */
/** @import { Edit } from "./texts.js" */
/** @import { Role } from "./types.js" */

/**
 * @param {Role} role
 * @param {string | undefined} name Undefined for a new one.
 * @param {AbortSignal} left
 * @returns {Page}
 */
export function connectorEditorPage(role, name, left) {
  const title = name ? `Edit ${name}` : `New ${role}`;
  const purpose = name
    ? `The ${role} keeps its position. To change a field that is greyed out, add another ${role}.`
    : {
        source: "A source feeds a stream from outside.",
        sink: "A sink delivers a query's results, or a stream's events.",
      }[role];
  const body = h("div", { class: "stack" });
  let hasBegun = false;
  return {
    title,
    root: h("div", { class: "page" }, heading(title, purpose), body),
    async refresh({ queries, streams }) {
      if (hasBegun) return;
      if (!mayEverywhere("admin")) return update(body, needsScope("admin:*"));
      const present = name ? await findConnector(role, name) : undefined;
      if (name && !present) return update(body, empty(`There is no such ${role}.`));
      /** @type {ServerStatus} */
      const { unavailable_connectors: unavailable = {} } = await call("GET", "status");
      const origins = [
        ...(queries ?? []).map((query) => `queries.${query.name}`),
        ...(streams ?? []).map((stream) => stream.name),
      ];
      begin(body, { role, present, unavailable, origins }, left);
      hasBegun = true;
    },
  };
}

/**
 * @param {HTMLElement} place
 * @param {Context} context
 * @param {AbortSignal} left
 */
function begin(place, context, left) {
  const { role, present, unavailable } = context;
  /** @type {Kept<Edit>} */
  const kept = new Kept(`${role}s/${present?.name ?? ""}`);
  const type = Object.keys(TYPES[role]).find((type) => !unavailable[type]);
  const start = editOf(role, present?.name ?? "", present?.settings ?? { type });
  const form = new ConnectorForm(context, kept.get() ?? start, () => {
    kept.set(form.edit);
    discard.hidden = false;
  });

  async function startOver() {
    if (!(await ask("Discard the draft?", "What you have typed here is lost.", "Discard"))) return;
    kept.forget();
    begin(place, context, left);
  }

  async function submit() {
    const { edit } = form;
    const name = await save(form, context).catch((error) => form.refuse(error));
    // What was typed while it was being saved is still a draft.
    if (!name || form.edit !== edit) return;
    kept.forget();
    if (!left.aborted) location.hash = `#/${role}s/${name}`;
  }

  const discard = h(
    "button",
    { onclick: once(startOver), hidden: !kept.get() },
    "Discard the draft",
  );
  const confirm = h(
    "button",
    { class: "primary", onclick: once(submit) },
    present ? "Save" : `Add the ${role}`,
  );
  confirm.hidden = !form.edit.texts.type;
  const whole = h("form", { class: "stack" }, form.root, h("div", { class: "actions" }, confirm));
  place.replaceChildren(card("Settings", discard, whole));
}

/**
 * @param {ConnectorForm} form
 * @param {Context} context
 * @returns {Promise<string | void>} Its name, if it was saved.
 */
async function save(form, { role, present }) {
  const { edit, gaps } = form;
  form.mark(gaps);
  if (gaps.length > 0) return;
  const name = edit.texts.name?.trim() ?? "";
  const now = await findConnector(role, name);
  if (now && !present)
    return form.mark([{ path: "name", message: `another ${role} has this name` }]);
  if (present && !now) throw new Error(`The ${role} has been deleted since you began this edit.`);
  if (now && JSON.stringify(now.settings) !== JSON.stringify(edit.base)) {
    const body = [
      h("p", {}, "That happened after you began this edit, which would undo it. It is now:"),
      h("pre", { class: "boxed", tabindex: 0 }, pretty(now.settings)),
    ];
    if (!(await ask(`${name} has been changed elsewhere`, body, "Overwrite the change"))) return;
  }
  const { body, keep } = requestOf(role, edit, now?.secrets ?? []);
  await call("PUT", `${role}s/${encodeURIComponent(name)}?keep=${keep}`, { body });
  return name;
}
