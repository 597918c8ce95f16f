// The text of a query in CodeMirror, with its faults marked and listed.

import { h, update } from "../lib/dom.js";
import { prose } from "../parts/layout.js";
import * as cm from "../vendor/codemirror.js";
import { KEYWORDS, TYPES } from "./completions.js";
import { LOOK } from "./look.js";

/** @import { Completer } from "./completions.js" */
/** @import { Draft } from "./drafts.js" */
/** @import { Mark } from "./places.js" */

const LANGUAGES = {
  sql: cm.SQLDialect.define({
    keywords: KEYWORDS.join(" ").toLowerCase(),
    types: TYPES.join(" ").toLowerCase(),
    identifierQuotes: '`"',
    doubleDollarQuotedStrings: true,
  }).language,
  json: cm.json(),
};

const FAULT = cm.Decoration.mark({ tagName: "mark" });
/** @type {ReturnType<typeof cm.StateEffect.define<[number, number][]>>} */
const setFaults = cm.StateEffect.define();
/** An edit takes the marks away, since they would be on the wrong text. */
const faultMarks = cm.StateField.define({
  create: () => cm.Decoration.none,
  update(marks, { effects, docChanged }) {
    const ranges = effects.find((effect) => effect.is(setFaults))?.value;
    if (!ranges) return docChanged ? cm.Decoration.none : marks;
    /** @param {[number, number]} range */
    const decorate = ([from, to]) => (from < to ? FAULT.range(from, to) : []);
    return cm.Decoration.set(ranges.flatMap(decorate), true);
  },
  provide: (field) => cm.EditorView.decorations.from(field),
});

/** Left to type over a selection, Chrome would keep its colour in a style, which the policy forbids. */
const typingOver = cm.EditorView.domEventHandlers({
  beforeinput({ inputType, data }, view) {
    if (inputType !== "insertText" || !data || view.state.selection.main.empty) return false;
    view.dispatch(view.state.replaceSelection(data), { userEvent: "input.type" });
    return true;
  },
});

export class CodeEditor {
  #faults = h("ul", { class: "faults", "aria-live": "polite" });
  #host = h("div", { class: "code" });
  root = h("div", {}, this.#host, this.#faults);
  #view;
  /** Each language has its own history of edits. */
  #states;
  /** @type {Draft["language"]} */
  #language;
  #isShowing = false;

  /**
   * @param {Draft} draft
   * @param {{completer: Completer, onChange: () => void, onRun: () => void}} helpers
   * @param {AbortSignal} left
   */
  constructor(draft, { completer, onChange, onRun }, left) {
    const run = () => {
      onRun();
      return true;
    };
    const keys = [
      { key: "Mod-Enter", run },
      // With no completion on offer, Tab leaves the editor as it does any field.
      { key: "Tab", run: cm.acceptCompletion },
      ...cm.defaultKeymap,
      ...cm.historyKeymap,
    ];
    /** @param {Draft["language"]} language */
    const stateOf = (language) =>
      cm.EditorState.create({
        doc: draft[language],
        extensions: [
          LANGUAGES[language],
          LOOK,
          faultMarks,
          typingOver,
          cm.history(),
          cm.keymap.of(keys),
          cm.autocompletion({ override: [(at) => completer.complete(at, language)], icons: false }),
          cm.EditorView.contentAttributes.of({ "aria-label": "Query" }),
          cm.EditorView.updateListener.of(({ docChanged }) => {
            if (!docChanged || this.#isShowing) return;
            update(this.#faults);
            onChange();
          }),
        ],
      });
    this.#states = { sql: stateOf("sql"), json: stateOf("json") };
    this.#language = draft.language;
    // In a shadow root CodeMirror makes its styles by script. The policy forbids a style element.
    const root = this.#host.attachShadow({ mode: "open" });
    this.#view = new cm.EditorView({ state: this.#states[draft.language], root, parent: root });
    left.addEventListener("abort", () => this.#view.destroy());
  }

  get text() {
    return this.#view.state.doc.toString();
  }

  /**
   * Another text comes as an edit, which can be undone.
   * @param {Draft} draft
   */
  show(draft) {
    const [view, insert] = [this.#view, draft[draft.language]];
    this.#states[this.#language] = view.state;
    this.#language = draft.language;
    this.#isShowing = true;
    view.setState(this.#states[draft.language]);
    if (insert !== this.text) view.dispatch({ changes: { from: 0, to: this.text.length, insert } });
    this.#isShowing = false;
    this.mark([]);
  }

  /** @param {Mark[]} marks */
  mark(marks) {
    const ranges = marks.flatMap(({ range }) => (range ? [range] : []));
    this.#view.dispatch({ effects: setFaults.of(ranges) });
    const items = marks.map(({ range, message }) =>
      h("li", {}, range && this.#jump(range), h("span", {}, prose(message))),
    );
    update(this.#faults, items);
  }

  /** @param {[number, number]} range */
  #jump([anchor, head]) {
    const onclick = () => {
      this.#view.dispatch({ selection: { anchor, head }, scrollIntoView: true });
      this.#view.focus();
    };
    const line = this.#view.state.doc.lineAt(anchor).number;
    return h("button", { type: "button", onclick }, `Line ${line}`);
  }
}
