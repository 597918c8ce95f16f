// The user's token. It lasts as long as the tab, and travels only in a header.

import { h } from "./dom.js";
import { forgetAllKept } from "./kept.js";

const KEY = "tidegate.token";

/** @type {Promise<void> | undefined} */
let question;

export function token() {
  return sessionStorage.getItem(KEY);
}

export function forgetToken() {
  sessionStorage.removeItem(KEY);
  forgetAllKept();
  location.reload();
}

export function isAskingForToken() {
  return question !== undefined;
}

/** All who ask at once share one dialog. */
export function askForToken() {
  question ??= new Promise((resolve) => {
    showDialog(token() !== null, (given) => {
      sessionStorage.setItem(KEY, given);
      question = undefined;
      resolve();
    });
  });
  return question;
}

/**
 * @param {boolean} wasRefused
 * @param {(token: string) => void} accept
 */
function showDialog(wasRefused, accept) {
  // A header can carry nothing else.
  const pattern = "\\s*[!-~]+\\s*";
  const input = h("input", { type: "password", required: true, autocomplete: "off", pattern });
  const form = h(
    "form",
    { method: "dialog" },
    h("h2", { id: "token-title" }, "This server needs a token"),
    h("p", {}, "Give its TIDEGATE_TOKEN, or one from its tokens file. Only this tab keeps it."),
    h("label", { class: "field" }, "Token", input),
    wasRefused && h("p", { class: "bad", role: "alert" }, "The server does not know that token."),
    h("div", { class: "actions" }, h("button", { class: "primary", value: "given" }, "Sign in")),
  );
  const dialog = h("dialog", { "aria-labelledby": "token-title" }, form);
  dialog.onclose = () => {
    // There is nothing to show without one, so Escape leads nowhere.
    if (dialog.returnValue !== "given") return dialog.showModal();
    dialog.remove();
    accept(input.value.trim());
  };
  document.body.append(dialog);
  dialog.showModal();
}
