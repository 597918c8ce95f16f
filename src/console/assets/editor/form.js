// The editor's fields, and the draft that they add up to.

import { h, update } from "../lib/dom.js";
import { field, prose, toggle } from "../parts/layout.js";
import { CodeEditor } from "./code.js";
import { inOtherLanguage, remarkOn, specOf } from "./languages.js";
import { isScript } from "./statements.js";

/** @import { Completer } from "./completions.js" */
/** @import { Draft } from "./drafts.js" */

const LANGUAGES = /** @type {const} */ (["sql", "json"]);

export class QueryForm {
  name = h("input", { spellcheck: "false", placeholder: "per_minute", required: true });
  #delay = h("input", { spellcheck: "false", placeholder: "the stream's" });
  #output = h(
    "select",
    {},
    h("option", { value: "" }, "append"),
    ["update", "complete"].map((it) => h("option", {}, it)),
  );
  #nameField = field("Name", this.name);
  #sqlFields = [field("Watermark delay", this.#delay), field("Output", this.#output)];
  #languages = h("div", { class: "segments", role: "group", "aria-label": "Language" });
  #note = h("p", { class: "muted small" });
  #onChange;

  /**
   * @param {Draft} draft
   * @param {{completer: Completer, onChange: () => void, onRun: () => void}} helpers
   * @param {AbortSignal} left
   */
  constructor(draft, helpers, left) {
    this.draft = draft;
    this.#onChange = helpers.onChange;
    const onChange = () => this.#take();
    this.code = new CodeEditor(draft, { ...helpers, onChange }, left);
    for (const control of [this.name, this.#delay, this.#output]) control.oninput = onChange;
    const fields = h("div", { class: "fields" }, this.#languages, this.#nameField, this.#sqlFields);
    fields.onkeydown = ({ key, ctrlKey, metaKey }) => {
      if (key === "Enter" && (ctrlKey || metaKey)) helpers.onRun();
    };
    this.root = h("div", { class: "stack" }, fields, this.#note, this.code.root);
    this.#show();
  }

  get isScript() {
    return this.draft.language === "sql" && isScript(this.draft.sql);
  }

  get spec() {
    return specOf(this.draft);
  }

  /** @param {Draft} draft */
  replace(draft) {
    this.draft = draft;
    this.#show();
    this.#onChange();
  }

  #take() {
    const [name, delay, output] = [this.name.value, this.#delay.value, this.#output.value];
    this.draft = { ...this.draft, name, delay, output, [this.draft.language]: this.code.text };
    this.#showFields();
    this.#onChange();
  }

  #show() {
    const { name, delay, output, language: shown } = this.draft;
    [this.name.value, this.#delay.value, this.#output.value] = [name, delay, output];
    this.code.show(this.draft);
    this.#showFields();
    const change = () => this.replace(inOtherLanguage(this.draft));
    const buttons = LANGUAGES.map((language) =>
      toggle(language.toUpperCase(), language === shown, () => language === shown || change()),
    );
    update(this.#languages, buttons);
  }

  /** A script takes its names and options from its own text. */
  #showFields() {
    const { isScript, draft } = this;
    this.#nameField.hidden = isScript;
    for (const field of this.#sqlFields) field.hidden = draft.language !== "sql" || isScript;
    const note = !isScript && remarkOn(draft);
    update(this.#note, note && prose(note));
  }
}
