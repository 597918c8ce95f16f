// The example in examples/tenant-dashboard, with two tenants side by side.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { cells, eventually, scenario } from "./browser.mjs";
import { at } from "./server.mjs";

/** @import { Page } from "playwright-core" */

const token = "the-backend-alone-has-this";

/**
 * @param {Page} page
 * @param {string} name
 */
async function press(page, name) {
  const answered = page.waitForResponse((it) => it.request().method() === "POST");
  await page.getByRole("button", { name }).click();
  await answered;
}

scenario("each tenant's dashboard follows its own rows", { token }, async ({ server, page }) => {
  await server.stop("SIGTERM");
  await server.start("--cors-origin", "*");
  const env = { TIDEGATE_URL: server.url, TIDEGATE_TOKEN: token, PORT: "0" };
  const backend = spawn(process.execPath, ["examples/tenant-dashboard/backend.mjs"], { env });
  backend.stderr.pipe(process.stderr);
  const context = await page.context().browser()?.newContext();
  assert.ok(context);
  try {
    const started = once(createInterface(backend.stdout), "line");
    const [url] = await Promise.race([started, once(backend, "exit")]);
    assert.equal(backend.exitCode, null);
    /** @type {Error[]} */
    const errors = [];
    context.on("weberror", (it) => errors.push(it.error()));
    /** @param {string} tenant */
    const open = async (tenant) => {
      const tab = await context.newPage();
      await tab.goto(`${url}?tenant=${tenant}`);
      await tab.getByText("Live").waitFor();
      return tab;
    };
    /** @type {(tab: Page, ...rows: string[]) => Promise<void>} */
    const shows = (tab, ...rows) =>
      eventually(async () => (await cells(tab.locator("table"))).map((it) => it.join(" ")), rows);

    await server.call("POST", "streams/calls/events", { tenant: "acme", action: "search" });
    const [acme, globex] = [await open("acme"), await open("globex")];
    await shows(acme, "12:00 search 1");
    await press(globex, "Export");
    await press(acme, "Search");
    await shows(acme, "12:00 search 2");
    await shows(globex, "12:00 export 1");

    for (let presses = 0; presses < 10; presses++) await press(acme, "Search");
    await acme.getByText("may send 10 events").waitFor();
    await press(globex, "Export");
    await shows(globex, "12:00 export 2");

    // The tokens expire, and each page gets another by itself.
    await server.call("POST", "clock", { now: at(360) });
    const calls = ["globex", "acme"].map((tenant) => ({ tenant, action: "export" }));
    await server.call("POST", "streams/calls/events", calls);
    await shows(acme, "12:00 search 11", "12:06 export 1");
    await shows(globex, "12:00 export 2", "12:06 export 1");
    assert.deepEqual(errors, []);
  } finally {
    backend.kill();
    await context.close();
  }
});
