// The box that sends a test event.

import { may } from "../lib/access.js";
import { call, explain } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { counted, duration, HOUR, time } from "../lib/format.js";
import { parse, pretty } from "../lib/json.js";
import { Kept } from "../lib/kept.js";
import { once } from "../lib/once.js";
import { valueAt } from "../lib/paths.js";
import { latestRecords } from "../lib/scan.js";
import { readTime } from "../lib/times.js";
import { ask } from "./dialog.js";
import { card, field, prose } from "./layout.js";
import { NOW, suggest } from "./suggestion.js";

/** @import { Catalog } from "../lib/catalog.js" */
/** @import { Suggestion } from "./suggestion.js" */
/** @import { Appended, Query } from "wire" */

const EVENTS_READ = 20;

export class Sender {
  #stream = h("input", { required: true, spellcheck: "false" });
  #partition = h("input", { placeholder: "optional", spellcheck: "false" });
  #timestamp = h("input", { placeholder: "its arrival", spellcheck: "false" });
  #timestampField = field("Timestamp", this.#timestamp);
  #event = h("textarea", { rows: 7, required: true, spellcheck: "false" });
  #controls = [this.#stream, this.#partition, this.#timestamp, this.#event];
  #outcome = h("p", { class: "outcome", role: "status" });
  #form = h(
    "form",
    { class: "stack" },
    h(
      "div",
      { class: "fields" },
      field("Stream", this.#stream),
      field("Partition", this.#partition),
      this.#timestampField,
    ),
    field("Event", this.#event),
    h(
      "div",
      { class: "fields" },
      h("button", { class: "primary", onclick: once(() => this.#send()) }, "Send"),
      h("button", { type: "reset" }, "Start over"),
      this.#outcome,
    ),
  );
  root = card("Send a test event", prose(`\`"${NOW}"\` becomes the time`), this.#form);
  /** @type {Kept<string[]>} */
  #kept = new Kept(`event${location.hash || "#/"}`);
  /** @type {Suggestion | undefined} */
  #suggestion;
  #basis = { name: "", state: "" };
  #now;

  /** @param {() => number} now */
  constructor(now = Date.now) {
    this.#now = now;
    this.root.hidden = true;
    this.#kept.get()?.forEach((text, index) => {
      Object.assign(this.#controls[index] ?? {}, { value: text });
    });
    this.#event.oninput = () => this.#kept.set(this.#controls.map((control) => control.value));
    this.#form.onreset = () => this.#kept.forget();
  }

  /**
   * Keeps the suggestion fitted to the stream. What the user has typed stays.
   * @param {Catalog} catalog
   * @param {string | undefined} subject The stream that the page is about.
   * @param {Query} [reader] The query that the page is about.
   */
  async refresh({ streams, queries }, subject, reader) {
    if (!subject || !may("ingest", subject)) {
      this.root.hidden = true;
      return;
    }
    this.#stream.defaultValue = subject;
    const name = this.#stream.value;
    const stream = streams?.find((it) => it.name === name);
    const query = [reader, ...(queries ?? [])].find((it) => it?.sources.includes(name));
    const now = this.#now();
    // A stream ceases to be live by time alone.
    const clock = this.#suggestion?.isLive && now;
    const state = `${stream?.next_offset} ${query?.id} ${query?.watermark} ${clock}`;
    if (name !== this.#basis.name || state !== this.#basis.state) {
      const records = stream ? await latestRecords(stream, EVENTS_READ) : [];
      this.#offer(suggest(records, stream, query, now), name === this.#basis.name);
      this.#basis = { name, state };
    }
    this.root.hidden = false;
  }

  /**
   * @param {Suggestion} suggestion
   * @param {boolean} isSameStream
   */
  #offer(suggestion, isSameStream) {
    // One for a live stream never ages, so it need not change under the user's eyes.
    const holds = isSameStream && suggestion.isLive && this.#suggestion?.isLive;
    const isInUse = this.#event.matches(":focus") || this.#event.value !== this.#event.defaultValue;
    const isFirst = !this.#suggestion;
    this.#suggestion = suggestion;
    if (!isFirst && (holds || isInUse)) return;
    this.#event.defaultValue = pretty(suggestion.event);
    this.#partition.defaultValue = suggestion.partition ?? "";
    this.#timestamp.defaultValue = suggestion.timestamp ?? "";
    this.#timestampField.hidden = !this.#timestamp.value;
  }

  async #send() {
    if (!this.#form.reportValidity()) return;
    // The text goes as it was typed, so no number loses a digit.
    const text = this.#event.value.replaceAll(`"${NOW}"`, JSON.stringify(new Date(this.#now())));
    const leap = this.#leapOf(text);
    if (leap && !(await ask("Send an event that is far ahead?", leap, "Send it"))) return;
    const [partition, timestamp] = [this.#partition.value, this.#timestamp.value];
    const [route, body] = timestamp
      ? ["records", `{"timestamp": ${JSON.stringify(timestamp)}, "value": ${text}}`]
      : ["events", text];
    const named = partition && `?partition=${encodeURIComponent(partition)}`;
    try {
      const path = `streams/${encodeURIComponent(this.#stream.value)}/${route}${named}`;
      /** @type {Appended} */
      const { accepted, first_offset } = await call("POST", path, { body });
      const stored = `Stored ${counted(accepted, "event")} at offset ${first_offset ?? "none"}.`;
      update(this.#outcome, h("span", { class: "good" }, stored));
      this.#kept.forget();
    } catch (error) {
      update(this.#outcome, h("span", { class: "bad" }, prose(explain(error))));
    }
  }

  /**
   * A warning, if the event would take the watermark far past the stream's other events.
   * @param {string} text
   */
  #leapOf(text) {
    const { path, newest } = this.#suggestion ?? {};
    if (!path || newest === undefined) return undefined;
    try {
      const lead = (readTime(valueAt(parse(text), path)) ?? newest) - newest;
      if (lead <= HOUR) return undefined;
      return `It is ${duration(lead)} after the stream's newest event, of ${time(newest)}. The watermark follows it, and later events with earlier times are then late.`;
    } catch {
      // The server says what is wrong with the text.
      return undefined;
    }
  }
}
