// From a file to a query.

import assert from "node:assert/strict";
import { gzipSync } from "node:zlib";
import { eventually, scenario } from "./browser.mjs";
import { editorOf } from "./editor.mjs";

/** @import { Page } from "playwright-core" */
/** @import { Stage } from "./browser.mjs" */

const MAY = Date.UTC(2023, 4, 17);
const HOUR = 3_600_000;

/**
 * 120 lines over 30 hours, far out of order.
 * @param {(millis: number, city: string, index: number) => string} line
 */
function lines(line) {
  const cities = ["Oslo", "Köln", "Lima"];
  return Array.from({ length: 120 }, (_, index) =>
    line(MAY + (((index * 49) % 120) * HOUR) / 4, cities[index % 3] ?? "", index),
  ).join("\r\n");
}

/** @param {number} millis */
const iso = (millis) => new Date(millis).toISOString();

/**
 * By the keyboard.
 * @param {Page} page
 * @param {string} name
 * @param {string | Buffer} content
 */
async function choose(page, name, content) {
  const button = page.getByRole("button", { name: "Choose a file" });
  await button.waitFor();
  const [chooser] = await Promise.all([page.waitForEvent("filechooser"), button.press("Enter")]);
  const mimeType = "application/vnd.ms-excel";
  await chooser.setFiles({ name, mimeType, buffer: Buffer.from(content) });
}

/**
 * Registers the draft as it stands, and gives the query once it has read all.
 * @param {Stage} stage
 */
async function register({ page, server }) {
  await page.getByRole("button", { name: "Register" }).click();
  await page.waitForURL(/#\/queries\//);
  return server.read(page.url().split("#/")[1] ?? "");
}

scenario(
  "an unsorted file that is dropped becomes a query that loses nothing",
  {},
  async (stage) => {
    const { server, page, open, card } = stage;
    await open("");
    await card("Start from a file").waitFor();
    const rows = lines(
      (ms, city, n) => `${1_600_000_000 + n},${1_555_000_000 + n},${ms / 1000},${city}`,
    );
    const dataTransfer = await page.evaluateHandle((text) => {
      const transfer = new DataTransfer();
      transfer.items.add(new File([text], "Café Orders (May).csv"));
      return transfer;
    }, `order_id,phone,sold at,city\r\n${rows}`);
    await card("Queries").dispatchEvent("drop", { dataTransfer });

    const sql = [
      "SELECT city, count(*) AS n",
      "FROM TUMBLE(TABLE cafe_orders_may, DESCRIPTOR(`sold at`), INTERVAL '1' HOUR)",
      "GROUP BY window_start, window_end, city",
    ].join("\n");
    await eventually(editorOf(page).text, sql);
    await page.reload();
    await eventually(editorOf(page).text, sql);
    await page.getByText("from 2023-05-17 00:00:00 to 2023-05-18 05:45:00").waitFor();

    const { name, counts } = await register(stage);
    assert.deepEqual([name, counts.counted, counts.rejected], ["cafe_orders_may_per_hour", 120, 0]);
    const { results } = await server.read(`queries/${name}/results`);
    const given = results.reduce(
      (/** @type {number} */ sum, /** @type {{row: {n: number}}} */ it) => sum + it.row.n,
      0,
    );
    assert.equal(given, 116, "all but the last hour");
    assert.equal((await server.read(`queries/${name}/watermark`)).cause, "waiting_for_events");
  },
);

scenario("the time is found however it is written", {}, async (stage) => {
  const { page, open } = stage;
  /** @type {(header: string, cell: (millis: number) => unknown) => string} */
  const table = (header, cell) =>
    `born;${header};city\n${lines((ms, city) => `1990-01-01;${cell(ms)};${city}`)}`;
  /** @type {(millis: number, pattern: string) => string} */
  const spelt = (millis, pattern) => iso(millis).replace(/(.+)-(.+)-(.+)T(..):(..).*/, pattern);
  /** @type {[string, string | Buffer, string][]} */
  const files = [
    ["a.ndjson.gz", gzipSync(lines((ms) => `{"meta": {"ts": ${ms}}}`)), "meta.ts"],
    ["b.jsonl", lines((ms, _, n) => `{"id": ${MAY + n}, "time": "${ms * 1000}"}`), "time"],
    [
      "c.csv",
      Buffer.from(`\uFEFF${table("seen", (ms) => new Date(ms).toUTCString())}`, "utf16le"),
      "seen",
    ],
    ["d.csv", table("Datum;Uhrzeit", (ms) => spelt(ms, "$3.$2.$1;$4:$5")), "Datum and Uhrzeit"],
    [
      "e.csv",
      table("when", (ms) => new Date(ms).toLocaleString("en-US", { timeZone: "UTC" })),
      "when",
    ],
    ["f.csv", table("date", (ms) => spelt(ms, "$1$2$3$4$5")), "date"],
  ];
  for (const [name, content, place] of files) {
    await open("#/");
    await choose(page, name, content);
    await page.getByText(`in ${place}, from 2023-05-17 00:00:00 to 2023-05-18 05:45:00`).waitFor();
    assert.equal((await register(stage)).counts.counted, 120, name);
  }
});

scenario("a stray time sets no window, and one that is ahead is not lost", {}, async (stage) => {
  const { page, open } = stage;
  await open("");
  await choose(
    page,
    "2023.csv",
    `ts,n\n1970-01-01,1\n2031-01-01,1\nsoon,1\n${lines((ms) => `${iso(ms)},1`)}`,
  );
  await page.getByText("will reject 1 event with no time").waitFor();
  const { name, counts } = await register(stage);
  assert.deepEqual([name, counts.counted, counts.bad_time], ["events_2023_per_hour", 122, 1]);
});

scenario("a time that is in doubt is asked about", {}, async (stage) => {
  const { page, open } = stage;
  await open("");
  await choose(page, "days.csv", "day,n\n03/04/2023,1\n05/04/2023,2\n");
  await page.getByRole("button", { name: "day, month first: 2023-03-04" }).waitFor();
  await page.getByRole("button", { name: "day, day first: 2023-04-03" }).dblclick();
  assert.deepEqual((await register(stage)).spec.time, { field: "day", format: "%d/%m/%Y" });

  await open("#/");
  await choose(page, "days.csv", "ref,user_id\n1612345678,1612345678\n1698765432,1612345679\n");
  await page.getByRole("button", { name: "ref: 2021" }).waitFor();
  assert.equal(await page.getByRole("button", { name: "user_id" }).count(), 0);
  await page.getByRole("button", { name: "None of these" }).click();
  await page.getByText("No field seems to hold a time").waitFor();
  const { sources, counts } = await register(stage);
  assert.deepEqual([sources, counts.counted], [["days_2"], 2]);
});

scenario(
  "a refused file shows the cause, and can be sent otherwise",
  { failures: /status of 4(00|13)/ },
  async (stage) => {
    const { server, page, open, card } = stage;
    await server.restart("--max-body-bytes", "1MiB");
    await open("");
    const here = card("Start from a file");
    await choose(page, "large.ndjson", '{"n": 1}\n'.repeat(1_000_000));
    await here.getByText("tidegate send large FILE --backfill").waitFor();

    const text = `ts,city\n${lines((ms, city) => `${iso(ms)},${city}`)}\nshort\n`;
    await choose(page, "<b>.csv", Buffer.from(text, "latin1"));
    await here.getByText("<b>.csv was not stored. Line 3: the text is not valid UTF-8").waitFor();
    await here.getByLabel("Encoding").selectOption("windows-1252");
    await here.getByRole("button", { name: "Try again" }).click();
    await here.getByText("Line 122: the row has 1 cell").waitFor();
    assert.deepEqual(await server.read("streams"), { streams: [] });
    await here.getByLabel("Bad lines").selectOption("leave them out");
    await here.getByRole("button", { name: "Try again" }).dblclick();
    await page.getByText("Left out 1. Line 122").waitFor();
    assert.equal((await server.read("streams")).streams.length, 1);
    assert.equal((await server.read("streams/b/records?from=1")).records[0].value.city, "Köln");
  },
);
