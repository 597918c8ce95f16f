// The form for a source or a sink.

import { explain, Refusal } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { notice, prose } from "../parts/layout.js";
import { Input } from "./input.js";
import { TYPES } from "./types.js";

/** @import { Fault, Sink, Source } from "wire" */
/** @import { Edit } from "./texts.js" */
/** @import { Role, Setting } from "./types.js" */

/**
 * @typedef {object} Context
 * @property {Role} role
 * @property {Source | Sink | undefined} present The one that is being changed.
 * @property {Record<string, string>} unavailable Why, by type.
 * @property {string[]} origins What a sink can read.
 */

const NAME = { path: "name", label: "Name", isRequired: true, isFixed: true };

export class ConnectorForm {
  #fields = h("div", { class: "stack" });
  #more = h("details");
  #verdict = h("div", { class: "stack", role: "alert" });
  /** @type {Input[]} */
  #inputs = [];
  #context;

  /**
   * @param {Context} context
   * @param {Edit} edit
   * @param {() => void} onChange
   */
  constructor(context, edit, onChange) {
    this.#context = context;
    this.edit = edit;
    this.root = h(
      "div",
      { class: "stack" },
      !context.present && this.#types(),
      this.#fields,
      this.#verdict,
    );
    this.root.oninput = ({ target }) => {
      const { name, value } = /** @type {HTMLInputElement} */ (target);
      this.#take();
      this.#inputs.find((input) => input.control === target)?.mark([]);
      if (name === "type") {
        this.edit.texts.type = value;
        this.#showFields();
      }
      this.#showApplying();
      onChange();
    };
    this.#showFields();
    this.#showApplying();
  }

  #types() {
    const { role, unavailable } = this.#context;
    const options = Object.entries(TYPES[role]).map(([value, { purpose }]) => {
      const cause = unavailable[value];
      const state = { checked: value === this.edit.texts.type, disabled: Boolean(cause) };
      return h(
        "label",
        {},
        h("input", { type: "radio", name: "type", value, ...state }),
        h("strong", {}, value),
        h("span", { class: "muted small" }, cause ? prose(explain(cause)) : purpose),
      );
    });
    return h("div", { class: "types", role: "radiogroup", "aria-label": "Type" }, options);
  }

  #showFields() {
    const type = TYPES[this.#context.role][this.edit.texts.type ?? ""];
    const [main = [], more = []] = (type ? [[NAME, ...type.main], type.more] : []).map((settings) =>
      settings.map((setting) => this.#inputOf(setting)),
    );
    this.#inputs = [...main, ...more];
    const grid = (/** @type {Input[]} */ inputs) =>
      h(
        "div",
        { class: "settings" },
        inputs.map((input) => input.root),
      );
    this.#more.replaceChildren(h("summary", {}, "More settings"), grid(more));
    this.#more.open ||= more.some((input) => input.control.value);
    this.#fields.replaceChildren(...(type ? [grid(main), this.#more] : []));
    update(this.#verdict);
  }

  /** @param {Setting} setting */
  #inputOf(setting) {
    const { present, origins } = this.#context;
    const { path, isSecret, isFixed } = setting;
    const input = new Input(
      path === "from" ? { ...setting, choices: origins } : setting,
      (isSecret ? this.edit.secrets : this.edit.texts)?.[path] ?? "",
      { isLocked: Boolean(present && isFixed), isHeld: Boolean(present?.secrets.includes(path)) },
    );
    input.removal.checked = this.edit.removed.includes(path);
    return input;
  }

  /** What was typed for another type stays, in case the user goes back to it. */
  #take() {
    const [texts, secrets] = [{ ...this.edit.texts }, { ...this.edit.secrets }];
    for (const { setting, control } of this.#inputs) {
      const holder = setting.isSecret ? secrets : texts;
      if (control.value) holder[setting.path] = control.value;
      else delete holder[setting.path];
    }
    const removed = this.#inputs.filter((it) => it.removal.checked).map((it) => it.setting.path);
    const hasSecrets = Object.keys(secrets).length > 0;
    this.edit = { ...this.edit, texts, secrets: hasSecrets ? secrets : undefined, removed };
  }

  #showApplying() {
    for (const { root, setting, control, removal } of this.#inputs) {
      root.hidden = setting.applies?.(this.edit.texts) === false;
      if (setting.isSecret) control.disabled = removal.checked;
    }
  }

  /**
   * A fault for each setting that must be given and is not.
   * @returns {Fault[]}
   */
  get gaps() {
    const empty = this.#inputs.filter(
      ({ root, control }) =>
        !root.hidden && control.ariaRequired === "true" && !control.value.trim(),
    );
    return empty.map(({ setting }) => ({ path: setting.path, message: "this is required" }));
  }

  /** @param {unknown} error */
  refuse(error) {
    const { errors = [], code } = error instanceof Refusal ? error.problem : {};
    const message = explain(error);
    const misnamed = this.#inputs.find(
      ({ control }) => code === "bad_name" && message.includes(`\`${control.value.trim()}\``),
    );
    this.mark(errors.length > 0 ? errors : [{ path: misnamed?.setting.path ?? "", message }]);
  }

  /**
   * Each fault goes to its field, or below the form if it has none.
   * @param {Fault[]} faults
   */
  mark(faults) {
    const shown = this.#inputs.filter((input) => !input.root.hidden);
    /** @param {Fault} fault */
    const placeOf = ({ path }) =>
      shown.find(({ setting }) => setting.path === path.replace(/\[.*/, "")) ??
      shown.find(({ setting }) => setting.path.startsWith(`${path}.`));
    for (const input of this.#inputs)
      input.mark(faults.filter((it) => placeOf(it) === input).map(withLine));
    const others = faults.filter((fault) => !placeOf(fault));
    update(
      this.#verdict,
      others.map(({ path, message }) => notice("bad", explain(message), path)),
    );
    const marked = shown.filter(({ control }) => control.ariaInvalid);
    this.#more.open ||= marked.some(({ root }) => this.#more.contains(root));
    marked[0]?.control.focus();
  }
}

/** @param {Fault} fault */
function withLine({ path, message }) {
  const index = /\[(\d+)\]/.exec(path)?.[1];
  return index ? `line ${Number(index) + 1}: ${message}` : message;
}
