// Buttons that change something on the server, and the question before one that cannot be undone.

import { may } from "../lib/access.js";
import { call, explain } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { isRepeat, once } from "../lib/once.js";
import { prose } from "./layout.js";

/** @import { Child } from "../lib/dom.js" */

/**
 * @param {string} title
 * @param {Child} body Text, or what needs a wider dialog.
 * @param {string} [verb] What agreeing does. Without it the dialog only tells.
 * @returns {Promise<boolean>}
 */
export function ask(title, body, verb) {
  const buttons = [
    h("button", { autofocus: true }, verb ? "Cancel" : "Close"),
    verb && h("button", { class: "danger", value: "agreed" }, verb),
  ];
  const isText = typeof body === "string";
  const form = h(
    "form",
    // The second half of the double click that opened it is no answer.
    { method: "dialog", onclick: (click) => void (isRepeat(click) && click.preventDefault()) },
    h("h2", {}, title),
    isText ? h("p", {}, prose(body)) : body,
    h("div", { class: "actions" }, buttons),
  );
  const dialog = h("dialog", { "aria-label": title, class: !isText && "wide" }, form);
  const leave = () => dialog.close();
  addEventListener("hashchange", leave);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      removeEventListener("hashchange", leave);
      dialog.remove();
      resolve(dialog.returnValue === "agreed");
    };
  });
}

/**
 * Null if the token may not do it.
 * @param {string} verb
 * @param {string} name What it acts on.
 * @param {{method: string, path: string, warning?: string, leadsTo?: string}} request
 */
export function action(verb, name, { method, path, warning, leadsTo }) {
  if (!may("admin", name)) return null;
  const onclick = once(async () => {
    if (warning && !(await ask(`${verb} ${name}?`, warning, verb))) return;
    try {
      await call(method, path);
      if (leadsTo) location.hash = leadsTo;
    } catch (error) {
      await ask(`Could not ${verb.toLowerCase()} ${name}`, explain(error));
    }
  });
  return h("button", { onclick, "aria-label": `${verb} ${name}` }, verb);
}

/**
 * @param {string} path
 * @param {{name: string, state: string}} item
 */
export function pauseOrResume(path, { name, state }) {
  const verb = state === "paused" || state === "failed" ? "Resume" : "Pause";
  return action(verb, name, { method: "POST", path: `${path}/${verb.toLowerCase()}` });
}
