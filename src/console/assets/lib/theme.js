// Light or dark: the system's choice until the user makes one. The colours are in theme.css.

import { h } from "./dom.js";

const KEY = "tidegate.theme";
const SERIES = 6;
const DARK = "(prefers-color-scheme: dark)";

/** Sends `change`. */
export const theme = new EventTarget();
/** @type {Map<string, string>} */
const resolved = new Map();

function apply() {
  document.documentElement.style.colorScheme = isDark() ? "dark" : "light";
  resolved.clear();
  theme.dispatchEvent(new Event("change"));
}

export function isDark() {
  const chosen = localStorage.getItem(KEY);
  return chosen ? chosen === "dark" : matchMedia(DARK).matches;
}

export function toggleTheme() {
  const dark = !isDark();
  if (dark === matchMedia(DARK).matches) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, dark ? "dark" : "light");
  apply();
}

/**
 * A colour of the theme in a form that a canvas takes.
 * @param {string} name
 */
export function colour(name) {
  let value = resolved.get(name);
  if (!value) {
    const probe = document.body.appendChild(h("span"));
    probe.style.color = `var(--${name})`;
    value = getComputedStyle(probe).color;
    probe.remove();
    resolved.set(name, value);
  }
  return value;
}

/** Gives a name one colour wherever it appears on a page. Past the first few, all are grey. */
export class Palette {
  /** @type {string[]} */
  #names = [];

  /** @param {string[]} names */
  reserve(names) {
    this.#names = [...new Set([...this.#names, ...[...new Set(names)].sort()])].slice(0, SERIES);
  }

  /** @param {string} name */
  of(name) {
    const index = this.#names.indexOf(name);
    return index < 0 ? "series-other" : `series-${index + 1}`;
  }

  /**
   * A palette with room for `names`: this one if it has them all, so that their colours agree.
   * @param {string[]} names
   */
  covering(names) {
    if (names.every((name) => this.#names.includes(name))) return this;
    const own = new Palette();
    own.reserve(names);
    return own;
  }
}

// A list whose `matches` is read between two frames may skip its event, so this one is never read.
matchMedia(DARK).addEventListener("change", apply);
apply();
