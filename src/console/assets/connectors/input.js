// One setting in a form: its control, its hint and its faults.

import { explain } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { field, prose } from "../parts/layout.js";

/** @import { Setting } from "./types.js" */

const KEY_BYTES = 32;

export class Input {
  #faults = h("p", { class: "bad small" });
  removal = h("input", { type: "checkbox" });

  /**
   * @param {Setting} setting
   * @param {string} text
   * @param {{isLocked: boolean, isHeld: boolean}} state `isHeld` if the server has this secret.
   */
  constructor(setting, text, { isLocked, isHeld }) {
    const { path, label, hint, isRequired } = setting;
    this.setting = setting;
    const usual = isHeld ? "kept if left empty" : setting.usual;
    this.control = controlOf(setting, text, usual ?? (isRequired ? "" : "none"));
    Object.assign(this.control, { name: path, value: text, disabled: isLocked });
    this.control.ariaRequired = String(Boolean(isRequired) && !isHeld);
    const notes = h("div", { id: `about-${path}` }, this.#faults);
    if (hint && !isLocked) notes.append(h("p", { class: "muted small" }, ...prose(hint)));
    this.control.setAttribute("aria-describedby", notes.id);
    this.removal.ariaLabel = `Remove the ${label.toLowerCase()}`;
    const generate = h("button", { type: "button", onclick: () => this.#generate() }, "Make a key");
    this.root = h(
      "div",
      { class: "setting" },
      h("div", { class: "fields" }, field(label, this.control), path === "secret" && generate),
      isHeld && !isRequired && h("label", { class: "small" }, this.removal, " Remove it"),
      notes,
    );
  }

  /** @param {string[]} faults */
  mark(faults) {
    update(this.#faults, faults.length > 0 && prose(faults.map(explain).join(" ")));
    this.control.ariaInvalid = faults.length > 0 ? "true" : null;
  }

  /** It is shown, since the receiver needs a copy. */
  #generate() {
    const bytes = crypto.getRandomValues(new Uint8Array(KEY_BYTES));
    this.control.value = `whsec_${btoa(String.fromCharCode(...bytes))}`;
    this.control.setAttribute("type", "text");
    this.control.dispatchEvent(new Event("input", { bubbles: true }));
  }
}

/**
 * @param {Setting} setting
 * @param {string} text
 * @param {string} placeholder
 */
function controlOf({ path, shape, choices, isSecret, isRequired }, text, placeholder) {
  const offered = shape === "flag" ? ["true", "false"] : choices;
  if (offered) {
    const others = offered.filter((choice) => choice !== placeholder);
    const options = [...new Set([...others, text])].filter(Boolean);
    const usual = isRequired ? "" : shape === "flag" ? "not set" : `${placeholder} (the default)`;
    const blank = h("option", { value: "" }, usual);
    return h(
      "select",
      {},
      blank,
      options.map((choice) => h("option", {}, choice)),
    );
  }
  const common = { placeholder, spellcheck: "false", autocomplete: "off", autocapitalize: "off" };
  if (shape === "list" || shape === "columns" || shape === "pem")
    return h("textarea", { ...common, rows: 3 });
  // A URL is too easily mistyped to be typed blind.
  const masking = isSecret && path !== "url" && { type: "password", autocomplete: "new-password" };
  return h("input", { ...common, ...masking, inputmode: shape === "number" && "numeric" });
}
