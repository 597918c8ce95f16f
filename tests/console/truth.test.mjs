// The page shows nothing that is false or out of date.

import assert from "node:assert/strict";
import { cells, eventually, scenario } from "./browser.mjs";
import { at, PER_PAGE } from "./server.mjs";

const PLOT = "Event time against processing time";

/**
 * The README's first two calls, with the server's clock years after the events.
 * @param {import("./server.mjs").Server} server
 */
async function followReadme(server) {
  await server.call("POST", "clock", { now: "2027-03-01T09:00:00Z" });
  const spec = { watermark: { delay: "10s" }, window: { type: "tumbling", size: "1m" } };
  await server.call("PUT", "queries/per_page", { ...PER_PAGE, ...spec });
  await server.call("POST", "streams/clicks/events", [
    { ts: "2024-01-01T00:00:40Z", page: "/a" },
    { ts: "2024-01-01T00:00:05Z", page: "/a" },
    { ts: "2024-01-01T00:01:15Z", page: "/b" },
  ]);
}

scenario("after a restart the plot's watermark is where the query's is", {}, async (stage) => {
  const { server, open, card } = stage;
  await followReadme(server);
  // This one closes no window, so no result tells of its watermark.
  await server.call("PUT", "queries/hourly", {
    ...PER_PAGE,
    window: { type: "tumbling", size: "1h" },
  });
  await server.call("POST", "clock", { now: "2027-03-02T09:00:00Z" });
  await server.restart();
  await open("#/queries/per_page");
  const name = "The watermark rises to 2024-01-01 00:01:05, and 1 window closed.";
  await card(PLOT).getByRole("img", { name }).waitFor();
  await open("#/queries/hourly");
  await card(PLOT).getByRole("img", { name: "rises to 2024-01-01 00:01:13" }).waitFor();
});

scenario(
  "the chart has the peak among windows that close at once, or says what it lacks",
  {},
  async (stage) => {
    const { server, open, card } = stage;
    const spec = {
      from: "s",
      time: { field: "ts" },
      watermark: { delay: "0s" },
      select: { total: "sum(n)" },
    };
    await server.call("PUT", "queries/q", { ...spec, window: { type: "tumbling", size: "1s" } });
    /** @type {(from: number, length: number) => Promise<string>} */
    function burst(from, length) {
      const size = (/** @type {number} */ index) =>
        Math.floor((3 * index) / length) === 1 ? 1000 : 1;
      const events = Array.from({ length }, (_, index) => ({
        ts: at(from + index),
        n: size(index),
      }));
      return server.call("POST", "streams/s/events", events);
    }
    await burst(-20_000, 2951);
    await open("#/queries/q");
    await card("Results").getByRole("img", { name: "total over time, from 1 to 1,000." }).waitFor();
    assert.equal(await card("Results").locator(".notice").count(), 0);
    await burst(-15_000, 12_000);
    await card("Results").getByText("may miss a peak").waitFor();
  },
);

scenario("the advice on delays follows late events", {}, async ({ server, open, card }) => {
  await server.call("PUT", "queries/q", PER_PAGE);
  /** @type {(length: number, time: (index: number) => number) => Promise<string>} */
  const send = (length, time) =>
    server.call(
      "POST",
      "streams/clicks/events",
      Array.from({ length }, (_, index) => ({ ts: at(time(index)), page: "/a" })),
    );
  await send(200, (index) => index - 200);
  await open("#/queries/q");
  await card("Delay against loss").getByText("no event is behind the watermark").waitFor();
  await send(40, () => -100);
  await card("Delay against loss").getByText("A delay of 2s loses 40 of 240 events.").waitFor();
});

scenario("the test event suits the query, and moves no watermark", {}, async (stage) => {
  const { server, page, open } = stage;
  await followReadme(server);
  await server.call("POST", "streams/clicks/events", { ts: "2023-01-01T00:00:00Z", page: "/late" });
  const send = () => page.getByRole("button", { name: "Send", exact: true }).click();
  for (const [index, address] of ["#/queries/per_page", "#/streams/clicks", "#/"].entries()) {
    await open(address);
    await page
      .getByRole("heading", { level: 1, name: ["per_page", "clicks", "Overview"][index] })
      .waitFor();
    await send();
    await page.getByText(`Stored 1 event at offset ${4 + index}.`).waitFor();
  }
  const { watermark, counts } = await server.read("queries/per_page");
  assert.deepEqual([watermark, counts.counted], ["2024-01-01T00:01:05.000Z", 6]);

  await page.getByRole("textbox", { name: "Event" }).fill('{"ts": "2026-01-01T00:00:00Z"}');
  await send();
  await page.getByRole("dialog").getByText("2 y after the stream's newest event").waitFor();
});

scenario("the test event has the fields and the unit of time of the query", {}, async (stage) => {
  const { server, page, open } = stage;
  const spec = { ...PER_PAGE, from: "sales", time: { field: "meta.sent" }, group_by: ["shop"] };
  await server.call("PUT", "queries/q", {
    ...spec,
    select: { due: "sum(price)" },
    where: "kind = 'paid'",
  });
  await open("#/queries/q");
  const event = async () => JSON.parse((await page.locator("textarea").inputValue()) || "{}");
  await eventually(event, { shop: "a", price: 1, kind: "paid", meta: { sent: "$now" } });

  const sale = (/** @type {number} */ sent) => ({ shop: "s", kind: "paid", meta: { sent } });
  await server.call("POST", "streams/sales/events", sale(1_700_000_100));
  // All that the page reads of the stream is late, so it must go by the watermark.
  await server.call("POST", "streams/sales/events", Array(30).fill(sale(1_700_000_000)));
  await eventually(event, sale(1_700_000_098));
});

scenario("a server that hangs is named, and the page turns grey", {}, async (stage) => {
  const { server, page, open, card } = stage;
  await server.call("PUT", "queries/q", PER_PAGE);
  await open("");
  await card("Queries").getByText("running").waitFor();
  const filter = () => page.getByRole("main").evaluate((main) => getComputedStyle(main).filter);
  server.signal("SIGSTOP");
  await page.getByRole("alert").getByText("The server is slow to answer, or hangs.").waitFor();
  assert.equal(await filter(), "grayscale(1)");
  server.signal("SIGCONT");
  await eventually(filter, "none");
});

scenario("the overview and the sidebar mark a query with its cause", {}, async (stage) => {
  const { server, page, open, card } = stage;
  await server.call("PUT", "queries/stuck", PER_PAGE);
  await server.call("PUT", "queries/unreadable", { ...PER_PAGE, time: { field: "page" } });
  await server.call("PUT", "queries/well", { from: "clicks", select: { page: "page" } });
  await server.click({ clock: 1, time: 1, partition: "us" });
  await server.click({ clock: 100, time: 100, partition: "eu" });
  await open("");
  await eventually(
    async () => (await cells(card("Queries"))).map((row) => row.slice(0, 2)),
    [
      ["stuck", "runningsilent partition"],
      ["unreadable", "runningall rejected"],
      ["well", "running"],
    ],
  );
  const sidebar = page.getByRole("navigation");
  await sidebar
    .getByRole("link", { name: "stuck silent partition" })
    .locator(".dot.warn")
    .waitFor();
  await sidebar
    .getByRole("link", { name: "unreadable all rejected" })
    .locator(".dot.bad")
    .waitFor();
  await server.click({ clock: 101, time: 101, partition: "us" });
  await sidebar.getByRole("link", { name: "stuck" }).locator(".dot.good").waitFor();
});
