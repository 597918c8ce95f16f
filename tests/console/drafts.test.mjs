// What was typed is not lost, and what is old does not pass for new.

import assert from "node:assert/strict";
import { cells, eventually, scenario } from "./browser.mjs";
import { editorOf } from "./editor.mjs";
import { at, PER_PAGE } from "./server.mjs";

scenario(
  "a draft outlasts a reload, Back, the sidebar and its tab, until it is registered",
  {},
  async ({ server, page, open, card }) => {
    await server.click({ clock: 1, time: 1 });
    const [editor, sql] = [editorOf(page), "SELECT page\nFROM clicks -- mine"];
    const name = page.getByRole("textbox", { name: "Name" });
    await open("");
    await page.getByRole("main").getByRole("link", { name: "New query" }).click();
    await editor.write(sql);
    await name.fill("mine");
    async function isKept() {
      await eventually(editor.text, sql);
      assert.equal(await name.inputValue(), "mine");
    }

    await page.reload();
    await isKept();
    await page.goBack();
    await card("Queries").waitFor();
    await page.goForward();
    await isKept();
    await page.getByRole("navigation").getByRole("link", { name: "clicks" }).click();
    await card("Events").waitFor();
    await page.getByRole("navigation").getByRole("link", { name: "New query" }).click();
    await isKept();
    // A new tab has none of the old one's own storage.
    await page.evaluate(() => sessionStorage.clear());
    await page.reload();
    await isKept();

    await page.getByRole("button", { name: "Register" }).click();
    await card("Results").waitFor();
    await open("#/new");
    await eventually(async () => (await editor.text()).includes("TUMBLE"), true);
  },
);

scenario("a draft is discarded only when asked twice", {}, async ({ server, page, open }) => {
  await server.call("PUT", "queries/q", { sql: "SELECT a FROM clicks" });
  const editor = editorOf(page);
  await open("#/queries/q/edit");
  await editor.write("SELECT b FROM clicks -- password");
  await page.getByText("Draft kept in this browser").waitFor();
  assert.equal(await page.evaluate(() => localStorage.length), 0);
  await page.getByRole("button", { name: "Discard the draft" }).click();
  await page.getByRole("dialog").getByRole("button", { name: "Discard" }).click();
  await eventually(editor.text, "SELECT a FROM clicks");
  await page.reload();
  await eventually(editor.text, "SELECT a FROM clicks");
});

scenario("a test event that was typed outlasts a reload", {}, async ({ server, page, open }) => {
  await server.click({ clock: 1, time: 1 });
  await open("#/streams/clicks");
  const event = page.getByRole("textbox", { name: "Event" });
  await event.fill('{"mine": 1}');
  await page.reload();
  await eventually(() => event.inputValue(), '{"mine": 1}');
  await page.getByRole("button", { name: "Start over" }).click();
  await eventually(async () => JSON.parse(await event.inputValue()), { ts: at(1), page: "/a" });
});

scenario(
  "a delay set on the SQL tab goes into the JSON, and neither language wipes the other",
  {},
  async ({ server, page, open }) => {
    await server.call("PUT", "queries/q", PER_PAGE);
    const editor = editorOf(page);
    const delay = page.getByRole("textbox", { name: "Watermark delay" });
    const edited = { ...PER_PAGE, select: { hits: "count(*)" } };
    await open("#/queries/q/edit");
    await editor.write(JSON.stringify(edited));
    await editor.turnTo("SQL");
    assert.equal(await delay.inputValue(), "2s");
    await delay.fill("1m");
    await editor.turnTo("JSON");
    const both = { ...edited, watermark: { delay: "1m" } };
    assert.deepEqual(JSON.parse(await editor.text()), both);

    await editor.turnTo("SQL");
    assert.equal(await delay.inputValue(), "1m");
    await editor.write("SELECT page FROM clicks");
    await editor.turnTo("JSON");
    assert.deepEqual(JSON.parse(await editor.text()), both);
    await page.getByText("Another query stands under SQL.").waitFor();
    await editor.turnTo("SQL");
    assert.equal(await editor.text(), "SELECT page FROM clicks");
  },
);

scenario("a preview is marked old after an edit", {}, async ({ server, page, open, card }) => {
  await server.click({ clock: 1, time: 1 });
  const [editor, mark] = [editorOf(page), card("Preview").getByText("before your last edit")];
  await open("#/new");
  await editor.write("SELECT page FROM clicks");
  await page.keyboard.press("Control+Enter");
  await eventually(() => cells(card("Preview")), [["/a"]]);
  assert.equal(await mark.count(), 0);
  await editor.write("SELECT upper(page) AS page FROM clicks");
  await mark.waitFor();
  await page.keyboard.press("Control+Enter");
  await eventually(() => cells(card("Preview")), [["/A"]]);
  assert.equal(await mark.count(), 0);
});
