// What users send is shown as they sent it.

import assert from "node:assert/strict";
import { cells, eventually, scenario } from "./browser.mjs";
import { editorOf } from "./editor.mjs";
import { PER_PAGE } from "./server.mjs";

const MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>';

scenario(
  "users' text stays text",
  { failures: /status of 422/ },
  async ({ server, page, open, card }) => {
    await server.call("PUT", "queries/q", { ...PER_PAGE, select: { [MARKUP]: "count(*)" } });
    for (const [clock, time] of /** @type {const} */ ([
      [1, 1],
      [20, 20],
      [21, 2],
    ])) {
      await server.click({ clock, time, page: MARKUP, partition: MARKUP });
    }
    /** @param {import("playwright-core").Locator} place */
    async function showsText(place) {
      await place.filter({ hasText: "<b>bold</b>" }).first().waitFor();
      assert.equal(await page.locator("main :is(img:not(.cm-widgetBuffer), b)").count(), 0);
    }
    await open("#/queries/q");
    for (const name of ["Results", "Partitions", "Rejects"])
      await showsText(card(name).locator("td"));
    for (const part of ["th", ".legend", "select"]) await showsText(card("Results").locator(part));
    await open("#/streams/clicks");
    await showsText(card("Events"));
    await open("#/queries/q/edit");
    await page.getByRole("button", { name: "Preview" }).click();
    await showsText(card("Preview"));
    await editorOf(page).write(JSON.stringify({ from: "clicks", [MARKUP]: 1 }));
    await showsText(page.locator(".faults"));
  },
);

scenario("the policy forbids making markup from text", {}, async ({ page, open, troubles }) => {
  await open("");
  const assign = () =>
    page.evaluate(() => document.body.insertAdjacentHTML("beforeend", "<b></b>"));
  await assert.rejects(assign, /TrustedHTML/);
  // This also shows that every other test would notice a breach.
  await eventually(
    async () => troubles.some((it) => it.startsWith("require-trusted-types-for")),
    true,
  );
  troubles.length = 0;
});

scenario(
  "numbers keep every digit, from the test event to the result",
  {},
  async ({ server, page, open, card }) => {
    const numbers = {
      id: "9007199254740993",
      low: "-9223372036854775808",
      price: "0.12345678901234567891",
    };
    const event = `{${Object.entries(numbers).map(([name, digits]) => `"${name}":${digits}`)}}`;
    const select = { low: "min(low)", price: "sum(price)" };
    await server.call("PUT", "queries/q", {
      from: "big",
      group_by: ["id"],
      select,
      output: "update",
    });
    await open("#/queries/q");
    await eventually(() => page.getByRole("textbox", { name: "Stream" }).inputValue(), "big");
    await page.getByRole("textbox", { name: "Event" }).fill(event);
    await page.getByRole("button", { name: "Send" }).click();
    await page.getByText("Stored 1 event at offset 0.").waitFor();
    // A double cannot tell this key from the first.
    await server.call("POST", "streams/big/events", '{"id": 9007199254740992}');
    await eventually(
      () => cells(card("Results")),
      [
        ["9007199254740992", "null", "null", "early", "View"],
        [...Object.values(numbers), "early", "View"],
      ],
    );
    const exponent = '{"id":9.007199254740993e15}';
    await server.call("POST", "streams/big/events", exponent);
    await open("#/streams/big");
    await card("Events").getByText(exponent).waitFor();
    const copy = page.getByRole("textbox", { name: "Event" });
    await eventually(async () => (await copy.inputValue()).replace(/\s/g, ""), exponent);
    await card("Events").getByText(event).waitFor();
  },
);
