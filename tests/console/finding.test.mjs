// Searching, paging, holding and downloading results, rejects and events.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { cells, eventually, scenario } from "./browser.mjs";
import { at, PER_PAGE } from "./server.mjs";

/** @import { Locator } from "playwright-core" */

/** @param {Locator} card */
function finderOf(card) {
  /** @param {string} name */
  const press = (name) => card.getByRole("button", { name, exact: true }).click();
  return {
    press,
    /** @param {Record<string, string>} fields */
    async find(fields) {
      for (const [name, text] of Object.entries(fields))
        await card.getByRole("textbox", { name, exact: true }).fill(text);
      await press("Find");
    },
    /** @param {number} index */
    column: (index) => async () => (await cells(card)).map((row) => row[index]),
    async download() {
      const [file] = await Promise.all([
        card.page().waitForEvent("download"),
        press("Download CSV"),
      ]);
      return readFileSync(await file.path(), "utf8")
        .trimEnd()
        .split("\r\n");
    },
  };
}

/** @type {<Item>(length: number, make: (index: number) => Item) => Item[]} */
const many = (length, make) => Array.from({ length }, (_, index) => make(index));

scenario("results are found by key and time, paged, held and downloaded", {}, async (stage) => {
  const { server, open, card } = stage;
  await server.call("PUT", "queries/q", PER_PAGE);
  const formula = '=SUM(1,"2")';
  const clicks = many(120, (index) => ({
    ts: at(10 * index - 1200),
    page: index ? `/${index % 2}` : formula,
  }));
  await server.call("POST", "streams/clicks/events", clicks);
  await open("#/queries/q");
  const [results, { press, find, column, download }] = [card("Results"), finderOf(card("Results"))];
  const newest = async () => (await cells(results))[0]?.slice(0, 3).join(" ");
  await eventually(newest, "2024-01-01 11:59:50 – 12:00:00 /1 1");

  await press("Hold still");
  await server.click({ clock: 1, time: 1, page: "/new" });
  await stage.page.getByText("121 read").waitFor();
  await press("Next");
  await results.getByText("51 to 100").waitFor();
  assert.equal(await newest(), "2024-01-01 11:51:30 – 11:51:40 /1 1");
  await press("Next");
  await results.getByText("101 to 120").waitFor();
  await press("Previous");
  await press("Previous");
  assert.equal(await newest(), "2024-01-01 11:59:50 – 12:00:00 /1 1");
  await press("Hold still");
  await eventually(newest, "2024-01-01 12:00:00 – 12:00:10 /new 1");

  const all = await download();
  assert.equal(all.length, 122);
  assert.equal(all[0], "window_start,window_end,page,n,_final");
  assert.equal(all.at(-1), `${at(-1200)},${at(-1190)},"'=SUM(1,""2"")",1,true`);

  await find({ "Key page": "/0", From: "2024-01-01 11:50", Before: "2024-01-01 11:50:30" });
  await eventually(column(0), ["2024-01-01 11:50:20 – 11:50:30", "2024-01-01 11:50:00 – 11:50:10"]);
  assert.equal((await download()).length, 3);
  await find({ From: "soon" });
  await results.getByText("soon is not a time").waitFor();
  await press("Clear");
  await eventually(newest, "2024-01-01 12:00:00 – 12:00:10 /new 1");
});

scenario("rejects are found by reason, field and time, and read whole", {}, async (stage) => {
  const { server, page, open, card } = stage;
  await server.call("PUT", "queries/q", PER_PAGE);
  await server.click({ clock: 1, time: 1 });
  const note = `${"long ".repeat(200)}end`;
  await server.call("POST", "streams/clicks/events", { ts: "never", note });
  await server.call(
    "POST",
    "streams/clicks/events",
    many(2500, (n) => ({ ts: at(-100 - n), n })),
  );
  await open("#/queries/q");
  const [rejects, { press, find, column, download }] = [card("Rejects"), finderOf(card("Rejects"))];
  await rejects.getByText("1 to 50").waitFor();
  await press("Next");
  await rejects.getByText('"n":2449}').waitFor();

  await rejects.getByLabel("Reason").selectOption("bad_time");
  await eventually(async () => (await cells(rejects)).length, 1);
  await press("View reject 1");
  assert.equal(JSON.parse(await page.locator("dialog pre").innerText()).event.note, note);
  await page.keyboard.press("Escape");

  await rejects.getByLabel("Reason").selectOption("late");
  await eventually(async () => (await cells(rejects)).length, 50);
  assert.equal((await download()).length, 2501);
  const numbers = async () => (await column(0)()).map((text) => text?.match(/"n":(\d+)/)?.[1]);
  await find({ Contains: "n=7" });
  await eventually(numbers, ["7"]);
  await find({ Contains: "", From: at(-102), Before: at(-100) });
  await eventually(numbers, ["2", "1"]);
});

scenario("a stream's events are found far back, read whole and downloaded", {}, async (stage) => {
  const { server, page, open, card } = stage;
  const first = `{"ts": "${at(-50_000)}", "user": "@ann", "id": 9007199254740993, "due": -5}`;
  await server.call("POST", "streams/s/events?partition=eu", first);
  await server.call(
    "POST",
    "streams/s/events",
    many(21_000, (n) => ({ ts: at(-n), user: `u${n}` })),
  );
  await open("#/streams/s");
  const [events, { press, find, column, download }] = [card("Events"), finderOf(card("Events"))];
  await eventually(async () => (await column(0)())[0], "21,000");
  await find({ From: at(-9003), Before: at(-9001) });
  await eventually(column(0), ["9,004", "9,003"]);
  await events.getByText("More may follow.").waitFor();

  await find({ From: "", Before: "", Contains: "ANN", "In partition": "eu" });
  await events.getByText("None so far. Next searches further.").waitFor();
  await press("Next");
  await eventually(column(0), ["0"]);
  await press("View event 0");
  await page.getByRole("dialog").getByText('"id": 9007199254740993').waitFor();
  await page.keyboard.press("Escape");
  assert.deepEqual(await download(), [
    "_offset,_partition,_key,_timestamp,_append_time,ts,user,id,due",
    `0,eu,,${at(0)},${at(0)},${at(-50_000)},'@ann,9007199254740993,-5`,
  ]);
});

scenario("a keyed stream shows each key's current row", {}, async ({ server, open, card }) => {
  await server.call("PUT", "streams/prices", { primary_key: ["sku"] });
  const prices = [
    ["tea", 4],
    [7, 1],
    ["tea", 5],
  ].map(([sku, price]) => ({ sku, price }));
  await server.call("POST", "streams/prices/events", prices);
  await open("#/streams/prices");
  const { find, column } = finderOf(card("Current rows"));
  await eventually(async () => (await column(1)()).sort(), ["1", "5"]);
  await find({ "Key sku": "tea" });
  await eventually(column(1), ["5"]);
  await find({ "Key sku": "7" });
  await eventually(column(1), ["1"]);
});

scenario("a large query is looked up only when the user asks", {}, async (stage) => {
  const { server, page, open, card } = stage;
  await server.call("PUT", "queries/q", PER_PAGE);
  await server.call(
    "POST",
    "streams/clicks/events",
    many(11_000, (n) => ({ ts: at(0), page: `/${n}` })),
  );
  let lookups = 0;
  page.on("request", (request) => {
    lookups += Number(request.url().includes("/queries/q/rows"));
  });
  await open("#/queries/q");
  const { press, find, column } = finderOf(card("Results"));
  await card("Results").getByText("No results yet.").waitFor();
  assert.equal(lookups, 0);
  await press("Search its open rows");
  await press("Browse all");
  await card("Results").getByText("1 to 50").waitFor();
  await find({ "Key page": "/7777" });
  await eventually(column(1), ["/7777"]);
});

scenario("an erased event leaves a page that is open", {}, async ({ server, open, card }) => {
  await server.click({ clock: 1, time: 1, page: "/private" });
  await open("#/streams/clicks");
  await card("Events").getByText("/private").waitFor();
  await server.call("POST", "streams/clicks/erase", { where: "page = '/private'" });
  await eventually(finderOf(card("Events")).column(1), ["erased"]);
});
