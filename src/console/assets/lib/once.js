// Keeps a button from doing its work twice.

/**
 * A click handler that ignores the second click of a double click, which may come after the work is
 * done, and any click while it goes on.
 * @param {() => unknown} work
 */
export function once(work) {
  return async (/** @type {Event} */ event) => {
    const button = /** @type {HTMLElement} */ (event.currentTarget);
    event.preventDefault();
    if (isRepeat(event) || button.ariaBusy) return;
    button.ariaBusy = "true";
    try {
      await work();
    } finally {
      button.ariaBusy = null;
    }
  };
}

/** @param {Event} click */
export function isRepeat(click) {
  return click instanceof MouseEvent && click.detail > 1;
}
