// Repair, alerts, functions, the flow, and the server's memory and disk.

import assert from "node:assert/strict";
import { cells, eventually, scenario } from "./browser.mjs";
import { at, PER_PAGE } from "./server.mjs";

scenario("one button repairs late events", {}, async ({ server, page, open, card }) => {
  await server.call("PUT", "queries/q", PER_PAGE);
  await server.click({ clock: 1, time: 1 });
  await server.click({ clock: 20, time: 20 });
  await server.click({ clock: 21, time: 2 });
  await open("#/queries/q");
  await page.getByText("The results lack 1 event that came late").waitFor();
  await page.getByRole("button", { name: "Repair" }).click();
  await card("Repair").getByText("It brought in 1 event, and gave 1 correction").waitFor();
  await eventually(
    async () => (await cells(card("Results")))[1]?.slice(1, 4),
    ["/a", "2", "correction"],
  );
  assert.equal(await page.getByRole("button", { name: "Repair" }).count(), 0);
  await server.click({ clock: 22, time: 3 });
  await page.getByRole("button", { name: "Repair" }).waitFor();
});

scenario("alerts are listed while they fire", {}, async ({ server, page, open, card }) => {
  const spec = { from: "readings", time: { field: "ts" }, watermark: { delay: "0s" } };
  await server.call("PUT", "queries/hot", {
    ...spec,
    group_by: ["device"],
    alert: { when: "temp > 85" },
  });
  /** @type {(time: number, temp: number) => Promise<string>} */
  const report = (time, temp) =>
    server.call("POST", "streams/readings/events", [
      { ts: at(time), device: "d1", temp },
      { ts: at(time + 1), device: "d2", temp: 20 },
    ]);
  await report(-20, 91);
  await open("");
  await eventually(
    () => cells(card("Alerts")),
    [["d1", "2024-01-01 11:59:40", "hot", "temp > 85", "View"]],
  );
  await page.getByRole("navigation").getByRole("link", { name: "hot 1 firing" }).click();
  await page.getByRole("heading", { name: "hot running 1 firing" }).waitFor();
  await report(-10, 70);
  await card("Alerts").getByText("None is firing.").waitFor();
  const history = async () => (await cells(card("Results"))).map((row) => row[1]);
  await eventually(history, ["resolved", "firing"]);
  await card("Results").getByRole("textbox", { name: "Before" }).fill(at(-15));
  await page.keyboard.press("Enter");
  await eventually(history, ["firing"]);
});

scenario(
  "functions show their code and their callers",
  {},
  async ({ server, page, open, card }) => {
    const code = "return f < 0 ? null : (f - 32) / 1.8";
    const parameters = [{ name: "f", type: "DOUBLE" }];
    await server.call("PUT", "functions/celsius", { parameters, returns: "DOUBLE", code });
    await server.call("PUT", "queries/q", { sql: "SELECT celsius(f) AS c FROM readings" });
    await open("");
    await page.getByRole("link", { name: "Functions" }).click();
    await card("celsius").getByText("celsius(f DOUBLE) RETURNS DOUBLE").waitFor();
    assert.equal(await card("celsius").locator("pre").textContent(), code);
    await card("celsius").getByRole("link", { name: "q" }).waitFor();
  },
);

scenario("the flow shows how queries feed each other", {}, async ({ server, page, open }) => {
  await server.call("PUT", "queries/counts", PER_PAGE);
  await server.call("PUT", "queries/busy", { from: "queries.counts", where: "n > 5" });
  await server.call("PUT", "sinks/keep", { type: "stream", from: "queries.busy", stream: "kept" });
  await open("#/flow");
  const chain = page.getByRole("main").locator("li li li li li");
  await chain.getByRole("link", { name: "kept" }).waitFor();
  const names = await page.getByRole("main").getByRole("link").allTextContents();
  assert.deepEqual(names, ["clicks", "counts", "busy", "sinks/keep", "kept"]);
  await page.getByRole("main").getByRole("link", { name: "counts" }).click();
  await page.getByText("Reads clicks · feeds busy").waitFor();
});

scenario("memory and disk stand against their limits", {}, async ({ server, open, card }) => {
  await server.restart("--memory", "256MiB");
  await open("");
  await card("Memory and disk").getByText("of 256.0 MiB").waitFor();
  assert.match(await card("Memory and disk").innerText(), /Disk\s+[\d.]+ \w+ of [\d.]+ [MGT]iB/);
});
