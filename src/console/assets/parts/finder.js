// A table that follows its newest items, and that can be searched, held, paged and downloaded.

import { explain } from "../lib/api.js";
import { CsvFile } from "../lib/csv.js";
import { h, update } from "../lib/dom.js";
import { count, counted } from "../lib/format.js";
import { once } from "../lib/once.js";
import { ask } from "./dialog.js";
import { empty, field, notice, toggle } from "./layout.js";

/** @import { Line } from "../lib/csv.js" */
/** @import { Child } from "../lib/dom.js" */
/** @typedef {Record<string, string>} Filter What is filled in, by the name of its control. */

/**
 * @template Item, Cursor
 * @typedef {{items: Item[], next?: Cursor, isGlimpse?: boolean}} Found
 */

/**
 * @template Item, Cursor
 * @typedef {object} Subject
 * @property {string} file The name of a download.
 * @property {Record<string, HTMLElement>} controls Each under its label.
 * @property {(filter: Filter, cursor: Cursor | undefined, limit: number) => Promise<Found<Item, Cursor>>} find
 * @property {() => Item[] | undefined} [glimpse] The newest items, where `find` is too dear to be
 *   called unasked.
 * @property {(items: Item[]) => Child} show
 * @property {(item: Item) => Line} line
 * @property {string} nothing What to say when there is no item at all.
 */

const KEY = "key.";
const PAGE = 50;
/** An erasure changes items and no count, so a list is read again after this many refreshes. */
const MOST_SKIPPED = 5;
const DOWNLOAD_PAGE = 5000;
/** A download is put together in the browser's memory. */
const MOST_DOWNLOADED = 250_000;

/** @template Item, Cursor */
export class Finder {
  /** The buttons, for the header of a card. */
  tools = h("div", { class: "actions" });
  #listing = h("div", { class: "listing" });
  #pager = h("div", { class: "pager" });
  #subject;
  #left;
  #form;
  /** @type {Filter} */
  #filter = {};
  /** @type {Found<Item, Cursor>[]} Up to the one that is shown. Going back shows what was there. */
  #pages = [];
  #isHeld = false;
  /** @type {unknown} */
  #version;
  #skipped = 0;
  /** Counts the loads, so that a slow one cannot cover a later one. */
  #turn = 0;
  #downloading = new AbortController();
  /** @type {number | undefined} */
  #downloaded;

  /**
   * @param {Subject<Item, Cursor>} subject
   * @param {AbortSignal} left
   */
  constructor(subject, left) {
    this.#subject = subject;
    this.#left = left;
    const fields = Object.entries(subject.controls).map(([label, it]) => field(label, it));
    const buttons = [h("button", {}, "Find"), h("button", { type: "reset" }, "Clear")];
    const actions = h("div", { class: "actions" }, buttons);
    this.#form = h("form", { class: "fields filters", role: "search" }, fields, actions);
    this.#form.onsubmit = (event) => {
      event.preventDefault();
      const typed = [...new FormData(this.#form)].map(([name, it]) => [name, String(it).trim()]);
      this.#search(Object.fromEntries(typed.filter(([, text]) => text)));
    };
    this.#form.onreset = () => this.#search({});
    this.#form.onchange = ({ target }) => {
      if (target instanceof HTMLSelectElement) this.#form.requestSubmit();
    };
    this.root = h("div", { class: "stack finder" }, this.#form, this.#listing, this.#pager);
    this.#showTools();
  }

  /** @param {unknown} version Differs whenever there are new items. */
  async refresh(version) {
    const isFresh = version === this.#version && ++this.#skipped < MOST_SKIPPED;
    if (this.#isHeld || isFresh) return;
    this.#skipped = 0;
    await this.#load([]);
    this.#version = version;
  }

  /**
   * A search may be a lot of reading, so it is held.
   * @param {Filter} filter
   */
  #search(filter) {
    this.#filter = filter;
    this.#isHeld = Object.keys(filter).length > 0;
    this.#go([]);
  }

  /** @param {Found<Item, Cursor>[]} before The pages before the one to show. */
  async #go(before) {
    this.#showTools();
    this.#listing.ariaBusy = "true";
    await this.#load(before).catch((error) => {
      update(this.#listing, notice("bad", explain(error)));
      update(this.#pager);
      // A search that is wrong stays wrong, but a plain list is tried again.
      this.#isHeld ||= Object.keys(this.#filter).length > 0;
      this.#version = undefined;
      this.#showTools();
    });
    this.#listing.ariaBusy = null;
  }

  /** @param {Found<Item, Cursor>[]} before */
  async #load(before) {
    const turn = ++this.#turn;
    const isAsked = this.#isHeld || Object.keys(this.#filter).length > 0;
    const items = isAsked ? undefined : this.#subject.glimpse?.()?.slice(0, PAGE);
    const found = items
      ? { items, isGlimpse: true }
      : await this.#subject.find(this.#filter, before.at(-1)?.next, PAGE);
    if (turn === this.#turn) this.#show([...before, found]);
  }

  /** @param {Found<Item, Cursor>[]} pages */
  #show(pages) {
    if (pages.length !== this.#pages.length) this.#listing.firstElementChild?.scrollTo(0, 0);
    this.#pages = pages;
    const { items = [], next, isGlimpse } = pages.at(-1) ?? {};
    const passed = pages.slice(0, -1).reduce((sum, page) => sum + page.items.length, 0);
    update(
      this.#listing,
      items.length > 0 ? this.#subject.show(items) : !isGlimpse && empty(this.#why(next)),
    );
    const back = () => {
      this.#turn++;
      this.#show(pages.slice(0, -1));
    };
    const on = () => {
      this.#isHeld = true;
      return this.#go(isGlimpse ? [] : pages);
    };
    if (isGlimpse) {
      const note = h("span", { class: "muted small" }, "Only the latest are listed.");
      return update(this.#pager, note, h("button", { onclick: on }, "Browse all"));
    }
    const range = items.length > 0 && `${count(passed + 1)} to ${count(passed + items.length)}`;
    const isShort = next !== undefined && items.length > 0 && items.length < PAGE;
    const parts = [
      h("span", { class: "muted small" }, range, isShort && ". More may follow."),
      h("button", { onclick: back, disabled: pages.length < 2 }, "Previous"),
      h("button", { onclick: on, disabled: next === undefined }, "Next"),
    ];
    update(this.#pager, (pages.length > 1 || next !== undefined) && parts);
  }

  /** @param {Cursor | undefined} next */
  #why(next) {
    if (next !== undefined) return "None so far. Next searches further.";
    if (this.#pages.length > 1) return "There are no more.";
    return Object.keys(this.#filter).length > 0 ? "Nothing matches." : this.#subject.nothing;
  }

  #showTools() {
    const hold = () => {
      this.#isHeld = !this.#isHeld;
      this.#turn++;
      return this.#isHeld ? this.#showTools() : this.#go([]);
    };
    const stop = () => this.#downloading.abort();
    update(
      this.tools,
      toggle("Hold still", this.#isHeld, hold),
      h("button", { onclick: once(() => this.#download()) }, "Download CSV"),
      this.#downloaded !== undefined &&
        h("button", { onclick: stop }, `Cancel (${count(this.#downloaded)})`),
    );
  }

  /** Takes all that the search finds, and not only the page. */
  async #download() {
    this.#downloading = new AbortController();
    const stopped = AbortSignal.any([this.#downloading.signal, this.#left]);
    const [file, filter] = [new CsvFile(), this.#filter];
    /** @type {Cursor | undefined} */
    let cursor;
    try {
      do {
        const { items, next } = await this.#subject.find(filter, cursor, DOWNLOAD_PAGE);
        for (const item of items) file.add(this.#subject.line(item));
        [cursor, this.#downloaded] = [next, file.length];
        this.#showTools();
      } while (cursor !== undefined && file.length < MOST_DOWNLOADED && !stopped.aborted);
      if (stopped.aborted) return;
      const part = `The file would hold only the first ${counted(file.length, "row")}.`;
      const text = `${part} Narrow the search to get the others.`;
      if (cursor === undefined || (await ask("Download a part?", text, "Download")))
        file.save(this.#subject.file);
    } catch (error) {
      await ask("Could not download it", explain(error));
    } finally {
      this.#downloaded = undefined;
      this.#showTools();
    }
  }
}

/**
 * @param {string} name
 * @param {string} placeholder
 */
export function textControl(name, placeholder) {
  return h("input", { name, placeholder, spellcheck: "false", autocomplete: "off" });
}

/** The controls `from` and `to`. */
export function timeControls() {
  return { From: textControl("from", "2024-01-31 12:00"), Before: textControl("to", "UTC") };
}

/**
 * A control for each field of a key.
 * @param {string[]} fields
 */
export function keyControls(fields) {
  return Object.fromEntries(fields.map((it) => [`Key ${it}`, textControl(KEY + it, "any")]));
}

/**
 * The fields that are filled in among `keyControls`, in their order, each with its text.
 * @param {Filter} filter
 */
export function keyOfFilter(filter) {
  return Object.entries(filter).flatMap(([name, text]) =>
    name.startsWith(KEY) ? { field: name.slice(KEY.length), text } : [],
  );
}
