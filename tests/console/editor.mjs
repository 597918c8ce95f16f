// The editor, as a user works it.

/** @param {import("playwright-core").Page} page */
export function editorOf(page) {
  const box = page.getByRole("textbox", { name: "Query" });
  return {
    text: async () => (await box.locator(".cm-line").allTextContents()).join("\n"),
    /** @param {string} text Takes the place of all that is there. */
    async write(text) {
      await box.press("ControlOrMeta+a");
      await page.keyboard.insertText(text);
    },
    /** @param {"SQL" | "JSON"} name */
    turnTo: (name) => page.getByRole("button", { name, exact: true }).click(),
  };
}
