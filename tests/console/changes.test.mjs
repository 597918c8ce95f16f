// What changes the server happens once, is asked about first, and is reported.

import assert from "node:assert/strict";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { cells, eventually, scenario } from "./browser.mjs";
import { editorOf } from "./editor.mjs";
import { PER_PAGE } from "./server.mjs";

/** Long enough for the first click's request to have been answered, as with a real hand. */
const SLOWLY = { delay: 120 };

scenario("a double click sends, runs, registers and pauses once", {}, async (stage) => {
  const { server, page, open, card } = stage;
  await server.call("POST", "sql", { sql: "CREATE TABLE bids (n INT)" });
  const stored = async () => (await server.read("streams/bids")).next_offset;
  /** @type {string[]} */
  const writes = [];
  page.on("request", (request) => {
    const { pathname, searchParams } = new URL(request.url());
    const isRead = request.method() === "GET" || request.postData()?.includes("SHOW FUNCTIONS");
    if (!isRead && !searchParams.has("dry_run")) writes.push(pathname);
  });
  /** @param {string} name */
  const twice = (name) => page.getByRole("button", { name, exact: true }).dblclick(SLOWLY);

  await open("#/streams/bids");
  await twice("Send");
  await page.getByText("Stored 1 event at offset 0.").waitFor();
  await open("#/new");
  await editorOf(page).write("INSERT INTO bids VALUES (7)");
  await twice("Run the script");
  await card("Preview").getByText("rows inserted").waitFor();
  await editorOf(page).write("SELECT n FROM bids");
  await page.getByRole("textbox", { name: "Name" }).fill("q");
  await twice("Register");
  await twice("Pause q");
  await page.getByRole("button", { name: "Resume q" }).waitFor();
  assert.equal(await stored(), 2);
  const paths = ["streams/bids/events", "sql", "queries/q", "queries/q/pause"];
  assert.deepEqual(
    writes,
    paths.map((path) => `/v1/${path}`),
  );
});

scenario(
  "a script asks before a DROP, and says how far it got",
  { failures: /status of (404|422)/ },
  async ({ server, page, open, card }) => {
    await server.click({ clock: 1, time: 1 });
    const streams = async () =>
      (await server.read("streams")).streams.map((/** @type {{name: string}} */ it) => it.name);
    const [editor, dialog] = [editorOf(page), page.getByRole("dialog")];
    const run = () => page.getByRole("button", { name: "Run the script" }).click();
    await open("#/new");
    await editor.write("SELECT 'DROP TABLE x;' AS t FROM clicks; /* ; */ drop table clicks");
    await run();
    await dialog.getByText("Its events are deleted for good").waitFor();
    assert.deepEqual(await dialog.locator("code").allTextContents(), ["drop table clicks"]);
    await dialog.getByRole("button", { name: "Cancel" }).click();
    assert.deepEqual(await streams(), ["clicks"]);
    await run();
    await dialog.getByRole("button", { name: "Run it" }).click();
    await card("Preview").getByText("table dropped").waitFor();

    await editor.write("CREATE TABLE a (n INT);\nSELECT lowr(n) FROM a;\nCREATE TABLE b (n INT)");
    await run();
    await card("Preview").getByText("Statement 2 of 3 failed.").waitFor();
    assert.deepEqual(await cells(card("Preview")), [
      ["ran", "CREATE TABLE a (n INT)"],
      ["failed", "SELECT lowr(n) FROM a"],
      ["not run", "CREATE TABLE b (n INT)"],
    ]);
    await page.locator("mark").getByText("lowr").waitFor();
    await editor.write("CREATE TABLE c (n INT); CREATE nonsense");
    await run();
    await card("Preview").getByText("Nothing ran.").waitFor();
    assert.deepEqual(await streams(), ["a"]);
  },
);

scenario(
  "a script that stops at a loss goes on from there, and repeats nothing",
  { failures: /status of 409/ },
  async ({ server, page, open, card }) => {
    await server.call("POST", "sql", { sql: "CREATE TABLE notes (n INT)" });
    await server.call("PUT", "streams/clicks", {});
    const sql = "SELECT page, count(*) AS n FROM clicks GROUP BY page";
    await server.call("PUT", "queries/q", { sql, output: "update" });
    await server.click({ clock: 1, time: 1 });
    await server.read("queries/q");
    // Retention is slow to make a real loss, so the first answer is given here.
    const detail = "statement 3: query `q` holds state from events that are gone";
    await page.route("**/sql?accept_loss=false", async (route) => {
      await server.call("POST", "sql", { sql: "INSERT INTO notes VALUES (1)" });
      const body = JSON.stringify({ status: 409, code: "would_lose_state", detail });
      await route.fulfill({ status: 409, contentType: "application/problem+json", body });
    });
    await open("#/new");
    const setting = "SET 'table.local-time-zone' = 'UTC';";
    const view = `CREATE OR REPLACE VIEW q AS ${sql.replace("n FROM", "m FROM")}`;
    await editorOf(page).write(`${setting} INSERT INTO notes VALUES (1);\n${view}`);
    await page.getByRole("button", { name: "Run the script" }).click();
    await page.getByRole("button", { name: "Run it" }).click();
    const resumed = page.waitForRequest("**/sql?accept_loss=true");
    await page.getByRole("button", { name: "Accept the loss" }).click();
    await card("Preview").getByText("2 statements ran before these.").waitFor();
    assert.equal((await resumed).postDataJSON().sql.replace(/\s+/g, " "), `${setting} ${view}`);
    assert.equal((await server.read("streams/notes")).next_offset, 1);
  },
);

scenario(
  "Replace names the sinks that will pause",
  { failures: /status of 409/ },
  async ({ server, page, open }) => {
    const root = join(server.folder, "files");
    mkdirSync(root);
    await server.restart("--connector-root", root);
    await server.call("PUT", "queries/q", PER_PAGE);
    await server.call("PUT", "sinks/copy", { type: "folder", from: "queries.q", path: "out" });
    await server.click({ clock: 1, time: 1 });
    await open("#/queries/q/edit");
    await editorOf(page).write(JSON.stringify({ ...PER_PAGE, group_by: ["ts"] }));
    await page.getByRole("button", { name: "Register" }).click();
    const dialog = page.getByRole("dialog", { name: "Replace q?" });
    await dialog.getByText("the sink copy, until you resume it").waitFor();
    await dialog.getByRole("button", { name: "Replace" }).click();
    await eventually(async () => (await server.read("sinks/copy")).state, "paused");
  },
);

scenario(
  "Replace from a stale tab shows the change that it would undo",
  { failures: /status of (409|412)/ },
  async ({ server, page, open }) => {
    await server.call("PUT", "queries/q", PER_PAGE);
    const [mine, theirs] = ["1m", "7m"].map((delay) => ({ ...PER_PAGE, watermark: { delay } }));
    const spec = async () => (await server.read("queries/q")).spec;
    /** @param {string} name */
    const press = (name) => page.getByRole("button", { name, exact: true }).click();
    await open("#/queries/q/edit");
    await editorOf(page).write(JSON.stringify(mine));
    await server.call("PUT", "queries/q?replace=true", theirs);
    // The draft remembers what it began from.
    await page.reload();
    await press("Register");
    await page
      .getByRole("dialog", { name: "q has been changed elsewhere" })
      .getByText("7m")
      .waitFor();
    await press("Cancel");
    assert.deepEqual(await spec(), theirs);

    await press("Register");
    await press("Overwrite the change");
    await press("Replace");
    await eventually(spec, mine);
  },
);

scenario(
  "Replace says what it keeps, and a change made during the question is not overwritten",
  { failures: /status of 412/ },
  async ({ server, page, open, card }) => {
    await server.call("PUT", "queries/q", PER_PAGE);
    await server.click({ clock: 1, time: 1 });
    await open("#/queries/q/edit");
    const select = { ...PER_PAGE.select, latest: "max(ts)" };
    await editorOf(page).write(JSON.stringify({ ...PER_PAGE, select }));
    await card("Definition").getByText("The query goes on in place.").waitFor();
    await page.getByRole("button", { name: "Register" }).click();
    const dialog = page.getByRole("dialog", { name: "Replace q?" });
    await dialog.locator("dt:has-text('rebuilt') + dd").getByText("latest").waitFor();
    await dialog.getByText("kept", { exact: true }).first().waitFor();

    const theirs = { ...PER_PAGE, having: "n > 1" };
    await server.call("PUT", "queries/q?replace=true", theirs);
    await dialog.getByRole("button", { name: "Replace" }).click();
    await page.getByRole("dialog", { name: "q has been changed elsewhere" }).waitFor();
    assert.deepEqual((await server.read("queries/q")).spec, theirs);
  },
);
