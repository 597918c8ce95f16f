// What the user has typed and not yet sent. Each tab has its own, and a new tab takes the last.

import { parse } from "./json.js";

const PREFIX = "tidegate.draft.";
/** Such a text is not left in the browser once its tab is closed. */
const SECRET = /password|secret|authorization|jaas/i;

/** @template Value */
export class Kept {
  #key;

  /** @param {string} place */
  constructor(place) {
    this.#key = PREFIX + place;
  }

  /** @returns {Value | undefined} */
  get() {
    const text = sessionStorage.getItem(this.#key) ?? localStorage.getItem(this.#key);
    return text ? /** @type {Value} */ (parse(text)) : undefined;
  }

  /**
   * False if the browser has no room for it.
   * @param {Value} value
   */
  set(value) {
    const text = JSON.stringify(value);
    this.forget();
    try {
      sessionStorage.setItem(this.#key, text);
      if (!SECRET.test(text)) localStorage.setItem(this.#key, text);
    } catch {
      // What follows tells whether the tab's own copy was made.
    }
    return sessionStorage.getItem(this.#key) !== null;
  }

  /** What another tab has written since stays. */
  forget() {
    const own = sessionStorage.getItem(this.#key);
    if (!own || own === localStorage.getItem(this.#key)) localStorage.removeItem(this.#key);
    sessionStorage.removeItem(this.#key);
  }
}

export function forgetAllKept() {
  for (const storage of [sessionStorage, localStorage]) {
    for (const key of Object.keys(storage)) if (key.startsWith(PREFIX)) storage.removeItem(key);
  }
}
