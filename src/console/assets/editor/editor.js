// Writing a query: it is checked as it is typed, tried on the stored events, and registered.

import { mayEverywhere } from "../lib/access.js";
import { call, explain, isRefusal, Refusal } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { once } from "../lib/once.js";
import { ask } from "../parts/dialog.js";
import { card, empty, notice } from "../parts/layout.js";
import { previewAnswer, ROWS_SHOWN } from "./answers.js";
import { Completer } from "./completions.js";
import { QueryForm } from "./form.js";
import { marksOf } from "./places.js";
import { effectsOf, register, rehearse } from "./replacing.js";
import { runScript } from "./script.js";

/** @import { Catalog } from "../lib/catalog.js" */
/** @import { Child } from "../lib/dom.js" */
/** @import { Kept } from "../lib/kept.js" */
/** @import { Draft } from "./drafts.js" */

const TYPING_PAUSE_MS = 350;
/** A dry run needs a name, and this one is unlikely to be that of a query that others read. */
const UNNAMED = "_draft";
const HINTS = {
  query: "It is checked as you type.",
  preview: " Ctrl+Enter tries it on the stored events.",
  script: "A script is checked only as it runs. Ctrl+Enter runs it, and what it changes stays.",
};

export class Editor {
  hint = h("span");
  #saving = h("div", { class: "actions" });
  #verdict = h("div", { class: "stack" });
  #age = h("div", { class: "stack" });
  #answer = h("div", { class: "stack tall" }, empty("A preview reads the log and stores nothing."));
  #try = h("button", { onclick: once(() => this.#run()) });
  #register = h("button", { class: "primary", onclick: once(() => this.#save()) }, "Register");
  answerCard = card("Preview", null, this.#age, this.#answer);
  #form;
  #start;
  #kept;
  #catalog;
  #left;
  /** @type {string | undefined} The spec that the answer is of. */
  #answered;
  /** Aborted by the next edit, after which an answer would mark the wrong text. */
  #version = new AbortController();

  /**
   * @param {Draft} start What there would be with no draft kept.
   * @param {Kept<Draft>} kept
   * @param {Catalog} catalog
   * @param {AbortSignal} left
   */
  constructor(start, kept, catalog, left) {
    this.#start = start;
    this.#kept = kept;
    this.#catalog = catalog;
    this.#left = left;
    const helpers = {
      completer: new Completer(catalog),
      onChange: () => this.#changed(),
      onRun: () => this.#try.hidden || this.#try.click(),
    };
    this.#form = new QueryForm(kept.get() ?? start, helpers, left);
    const actions = h("div", { class: "actions" }, this.#try, this.#register);
    this.root = card("Definition", this.#saving, this.#form.root, this.#verdict, actions);
    this.#try.hidden = this.answerCard.hidden = !mayEverywhere("admin");
    this.#changed();
  }

  #changed() {
    this.#version.abort();
    this.#version = new AbortController();
    const { isScript } = this.#form;
    update(this.#try, isScript ? "Run the script" : "Preview");
    update(this.hint, isScript ? HINTS.script : [HINTS.query, !this.#try.hidden && HINTS.preview]);
    this.#register.hidden = isScript;
    update(
      this.#verdict,
      isScript && this.#try.hidden && notice("warn", "A script needs `admin:*`."),
    );
    this.#keep();
    this.#showAge();
    const { signal } = this.#version;
    const isMoot = () => signal.aborted || this.#left.aborted;
    if (!isScript) setTimeout(() => isMoot() || this.#check(), TYPING_PAUSE_MS);
  }

  #keep() {
    /** @param {Draft} draft */
    const typed = ({ name, sql, json, delay, output }) =>
      JSON.stringify([name, sql, json, delay, output]);
    if (typed(this.#form.draft) === typed(this.#start)) {
      this.#kept.forget();
      return update(this.#saving);
    }
    const discard = once(async () => {
      const warning = "What you have typed here is lost.";
      if (await ask("Discard the draft?", warning, "Discard")) this.#form.replace(this.#start);
    });
    update(
      this.#saving,
      this.#kept.set(this.#form.draft)
        ? h("span", {}, "Draft kept in this browser")
        : h("span", { class: "bad" }, "The browser has no room to keep this draft"),
      h("button", { onclick: discard }, "Discard the draft"),
    );
  }

  #showAge() {
    const isOld = this.#answered !== undefined && this.#answered !== this.#form.spec;
    const text = "This is from before your last edit. Ctrl+Enter runs what is there now.";
    update(this.#age, isOld && notice("warn", text, "old"));
    this.#answer.classList.toggle("old", isOld);
  }

  /**
   * @param {Child} answer
   * @param {string} [spec] What it is the answer to.
   */
  #showAnswer(answer, spec) {
    update(this.#answer, answer);
    this.#answered = spec;
    this.#showAge();
  }

  /** @param {unknown} error */
  #mark(error) {
    const { code, draft } = this.#form;
    const problem = error instanceof Refusal && error.problem;
    code.mark(
      problem ? marksOf(problem, code.text, draft.language) : [{ message: explain(error) }],
    );
    update(this.#verdict);
  }

  /**
   * Marks the faults if the work is refused, and the text is still the same.
   * @param {(signal: AbortSignal) => Promise<void>} work
   */
  async #attempt(work) {
    const signal = AbortSignal.any([this.#version.signal, this.#left]);
    await work(signal).catch((error) => signal.aborted || this.#mark(error));
  }

  #check() {
    return this.#attempt(async (signal) => {
      const { spec, draft, code } = this.#form;
      const trial = await rehearse(draft.name || UNNAMED, spec, signal).catch((error) => {
        // A token for certain names does not cover the stand-in, which is no fault of the query.
        if (!draft.name && isRefusal(error, "forbidden") && error.message.includes(UNNAMED))
          return null;
        throw error;
      });
      code.mark([]);
      if (!trial)
        return update(this.#verdict, notice("quiet", "Give it a name to have it checked."));
      const { warnings, replacement } = trial;
      update(
        this.#verdict,
        warnings.length > 0
          ? h("p", { class: "small" }, "It can run, but mind this:")
          : h("p", { class: "good small" }, "No faults."),
        warnings.map((text) => notice("warn", text)),
        replacement && effectsOf(replacement),
      );
    });
  }

  #run() {
    const { isScript, spec, code } = this.#form;
    return this.#attempt(async (signal) => {
      if (isScript) {
        // A script changes things, so an edit does not break it off.
        const outcome = await runScript(code.text, this.#catalog);
        if (outcome) this.#showAnswer(outcome.answer, spec);
        if (outcome?.error) throw outcome.error;
        return signal.aborted ? undefined : code.mark([]);
      }
      this.#showAnswer(empty("Running…"));
      try {
        const preview = await call("POST", `preview?limit=${ROWS_SHOWN}`, { body: spec, signal });
        this.#showAnswer(previewAnswer(/** @type {import("wire").Preview} */ (preview)), spec);
      } catch (error) {
        this.#showAnswer(empty(signal.aborted ? "The edit broke it off." : "It could not run."));
        throw error;
      }
    });
  }

  #save() {
    const { name, draft, spec } = this.#form;
    if (!name.reportValidity()) return;
    return this.#attempt(async () => {
      const base = draft.name === this.#start.name ? draft.base : undefined;
      // What was typed while it was being registered is still a draft.
      if (!(await register(draft.name, spec, base)) || this.#form.spec !== spec) return;
      this.#kept.forget();
      if (!this.#left.aborted) location.hash = `#/queries/${draft.name}`;
    });
  }
}
