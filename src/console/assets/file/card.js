// Takes a file, and leads from it to a draft query.

import { call, explain } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { bytes, time } from "../lib/format.js";
import { isRepeat, once } from "../lib/once.js";
import { card, field, link, notice, prose } from "../parts/layout.js";
import { fit } from "./draft.js";
import { sample } from "./sample.js";
import { keepStart } from "./start.js";
import { timings } from "./timing.js";
import { upload } from "./upload.js";

/** @import { Stream } from "wire" */
/** @import { Child } from "../lib/dom.js" */
/** @import { Stored } from "./draft.js" */
/** @import { Timing } from "./timing.js" */

const CHARSETS = `windows-1252 windows-1250 windows-1251 utf-16le utf-16be shift_jis gbk big5
  euc-kr macintosh`.split(/\s+/);

export class FileCard {
  #picker = h("input", { type: "file", hidden: true });
  #choose = h(
    "button",
    { onclick: (click) => isRepeat(click) || this.#picker.click() },
    "Choose a file",
  );
  #outcome = h("div", { class: "stack", role: "status" });
  #remedies = remedies(once(() => this.#file && this.#take(this.#file)));
  root = card(
    "Start from a file",
    null,
    h(
      "div",
      { class: "drop" },
      h("p", {}, "Drop a CSV, TSV or JSON file here to get a stream, and a query to begin with."),
      this.#choose,
      this.#picker,
    ),
    this.#outcome,
    this.#remedies,
  );
  /** @type {File | undefined} */
  #file;
  #left;

  /** @param {AbortSignal} left */
  constructor(left) {
    this.#left = left;
    this.root.hidden = true;
    this.#picker.onchange = () => {
      this.#offer([...(this.#picker.files ?? [])]);
      // The same file, once mended, must count as a change.
      this.#picker.value = "";
    };
    // A file that missed the card would take the browser off the page.
    for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
      addEventListener(type, (event) => this.#drag(event), { signal: left });
    }
  }

  /** @param {DragEvent} event */
  #drag(event) {
    if (this.root.hidden || !event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    this.root.classList.toggle("dragged-over", event.type === "dragover");
    if (event.type === "drop") this.#offer([...event.dataTransfer.files]);
  }

  /** @param {File[]} files */
  #offer([file, ...more]) {
    if (!file || this.#choose.disabled) return;
    this.root.style.minHeight = "";
    this.#remedies.reset();
    this.#remedies.hidden = true;
    if (more.length > 0) this.#show(notice("bad", "Drop one file at a time."));
    else this.#take(file);
  }

  /** @param {File} file */
  async #take(file) {
    // Were the card to shrink, the second half of a double click would hit what lies below.
    this.root.style.minHeight = `${this.root.offsetHeight}px`;
    [this.#file, this.#choose.disabled, this.#remedies.hidden] = [file, true, true];
    const cancelled = new AbortController();
    const signal = AbortSignal.any([cancelled.signal, this.#left]);
    const cancel = h("button", { onclick: once(() => cancelled.abort()) }, "Cancel");
    const chosen = [...new FormData(this.#remedies)].map(([name, it]) => [name, String(it).trim()]);
    this.#show(notice("quiet", `Sending ${file.name} (${bytes(file.size)})…`, "", cancel));
    try {
      const sent = await upload(file, Object.fromEntries(chosen.filter(([, it]) => it)), signal);
      if (sent.appended.accepted === 0) throw new Error("It holds no event that can be read.");
      await this.#study({ file: file.name, ...sent });
    } catch (error) {
      const cause = signal.aborted
        ? notice("warn", "Cancelled. If the server had all of the file, it is among the streams.")
        : notice("bad", `${file.name} was not stored. ${explain(error)}`);
      this.#show(cause);
      this.#remedies.hidden = signal.aborted;
      this.#choose.disabled = false;
      this.#choose.focus({ preventScroll: true });
    }
    this.#choose.disabled = false;
  }

  /**
   * The file is stored by now, so what fails here is tried again without sending it.
   * @param {Pick<Stored, "file" | "stream" | "appended">} sent
   */
  async #study(sent) {
    const { stream, appended } = sent;
    this.#show(notice("quiet", `Looking for the time in ${sent.file}…`));
    try {
      const stored = { ...sent, ...(await sample(stream, appended.accepted)) };
      const found = await timings(stream, appended.accepted, stored.fields, this.#left);
      if (found.length > 1 || found[0]?.candidate.isDoubtful) this.#ask(stored, found);
      else await this.#open(stored, found[0]);
    } catch (error) {
      this.#stall(sent, error);
    }
  }

  /**
   * @param {Pick<Stored, "file" | "stream" | "appended">} sent
   * @param {unknown} error
   */
  #stall(sent, error) {
    const again = h("button", { onclick: once(() => this.#study(sent)) }, "Try again");
    const text = `${sent.file} is stored in \`${sent.stream}\`, but has no draft yet.`;
    this.#show(notice("bad", `${text} ${explain(error)}`, "", again));
  }

  /**
   * @param {Stored} stored
   * @param {Timing[]} found
   */
  #ask(stored, found) {
    const answers = [...found, undefined].map((timing) => {
      const onclick = once(() => this.#open(stored, timing).catch((it) => this.#stall(stored, it)));
      return h("button", { onclick }, timing ? describe(timing) : "None of these");
    });
    this.#show(
      h(
        "p",
        {},
        `${stored.file} is stored in `,
        link(stored.stream),
        ". When did its events happen?",
      ),
      h("div", { class: "answers" }, answers),
    );
    this.#outcome.querySelector("button")?.focus();
  }

  /**
   * @param {Stored} stored
   * @param {Timing | undefined} timing
   */
  async #open(stored, timing) {
    const path = `streams/${stored.stream}`;
    if (timing) {
      // It follows the events in the log, so it closes their windows only once all are counted.
      const watermark = new Date(Math.min(Date.parse(timing.last), stored.arrival));
      const body = JSON.stringify({ watermark, partition: "default" });
      await call("POST", `${path}/heartbeats`, { body });
    }
    /** @type {Stream} */
    const stream = await call("GET", path);
    keepStart(stream, fit(stored, timing));
    if (!this.#left.aborted) location.hash = `#/new/${stored.stream}`;
  }

  /** @param {Child[]} outcome */
  #show(...outcome) {
    update(this.#outcome, ...outcome);
    this.root.scrollIntoView({ block: "nearest" });
  }
}

/** @param {Timing} timing */
function describe({ candidate, time: { format }, first, last }) {
  const place = candidate.paths.join(" and ").replaceAll("`", "");
  const order = { "%d": "day", "%m": "month", "%y": "year" }[format?.slice(0, 2) ?? ""];
  const range = [first, last].map((moment) => time(moment, "second", 0)).join(" to ");
  return prose(`\`${place}\`${order ? `, ${order} first` : ""}: ${range}`);
}

/**
 * The settings that a refusal may ask for.
 * @param {(click: Event) => unknown} retry
 */
function remedies(retry) {
  /** @type {(name: string, options: string[][]) => HTMLElement} */
  const choice = (name, options) =>
    h(
      "select",
      { name },
      options.map(([value, text = value]) => h("option", { value }, text)),
    );
  return h(
    "form",
    { class: "fields", hidden: true },
    field("Encoding", choice("charset", [["", "UTF-8"], ...CHARSETS.map((it) => [it])])),
    field("Decimal mark", choice("decimal", [["", "automatic"], ["point"], ["comma"]])),
    field(
      "Bad lines",
      choice("on_invalid", [
        ["", "refuse the file"],
        ["skip", "leave them out"],
      ]),
    ),
    h("button", { class: "primary", onclick: retry }, "Try again"),
  );
}
