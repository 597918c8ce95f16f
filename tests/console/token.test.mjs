// A server that wants a token.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { cells, eventually, scenario } from "./browser.mjs";
import { PER_PAGE } from "./server.mjs";

/**
 * @param {import("playwright-core").Page} page
 * @param {string} token
 */
async function signIn(page, token) {
  await page.getByRole("dialog").locator("input:focus").waitFor();
  await page.keyboard.type(token);
  await page.keyboard.press("Enter");
}

scenario(
  "it asks for a token until it gets the right one, and keeps it for the tab",
  { token: "secret", failures: /status of 401/ },
  async ({ server, page, open, card }) => {
    await server.call("PUT", "queries/per_page", PER_PAGE);
    page.on("request", (request) => assert.doesNotMatch(request.url(), /secret/));
    await open("");
    await signIn(page, "wrong");
    await page.getByText("The server does not know that token.").waitFor();
    await page.keyboard.press("Escape");
    await signIn(page, "secret");
    await card("Queries").getByText("per_page").waitFor();

    await page.reload();
    await card("Queries").getByText("per_page").waitFor();
    assert.equal(await page.evaluate(() => localStorage.length + document.cookie.length), 0);
    await page.getByRole("button", { name: "Sign out" }).click();
    await page.getByRole("dialog", { name: "This server needs a token" }).waitFor();
    assert.equal(await page.getByText("per_page").count(), 0);
  },
);

/**
 * Restarts the server with one more token, and gives that.
 * @param {import("./server.mjs").Server} server
 * @param {string[]} scopes
 */
async function tokenFor(server, ...scopes) {
  const file = ["--tokens-file", join(server.folder, "tokens")];
  const command = ["token", ...file, "--name", "user", ...scopes.flatMap((it) => ["--scope", it])];
  const token = execFileSync(process.env.TIDEGATE_BINARY ?? "tidegate", command, { stdio: "pipe" });
  await server.restart(...file);
  return token.toString().trim();
}

scenario(
  "a token that may only read is offered only what it can use, and asks for nothing else",
  { token: "secret", failures: /status of 401/ },
  async ({ server, page, open, card }) => {
    const token = await tokenFor(server, "read");
    await server.call("PUT", "queries/per_page", PER_PAGE);
    await server.click({ clock: 20, time: 20 });
    await server.click({ clock: 21, time: 1 });
    const changes =
      /Add a|Choose|New query|Edit|Pause|Drain|Delete|Send|Repair|Replay|Register|Functions/;
    const controls = page.locator("a:visible, button:visible").filter({ hasText: changes });

    await open("");
    await signIn(page, token);
    await card("Queries").getByText("losing events").waitFor();
    assert.deepEqual(await controls.allTextContents(), []);
    await open("#/queries/per_page");
    await eventually(async () => (await cells(card("Results"))).length, 1);
    await card("Partitions").getByText("needs a token with the scope inspect").waitFor();
    await card("Event time against processing time").getByText("a batch's events").waitFor();
    await page.getByText("lack events that came late").waitFor();
    assert.deepEqual(await controls.allTextContents(), []);
    await open("#/add/sink");
    await page.getByText("needs a token with the scope admin:*").waitFor();
    await open("#/queries/per_page/edit");
    await page.getByText("needs a token with the scope admin").waitFor();
  },
);

scenario(
  "a token that may inspect sees a sink, and nothing that would change one",
  { token: "secret", failures: /status of 401/ },
  async ({ server, page, open, card }) => {
    const token = await tokenFor(server, "inspect");
    await server.call("PUT", "queries/per_page", PER_PAGE);
    await server.call("PUT", "sinks/copy", {
      type: "stream",
      from: "queries.per_page",
      stream: "out",
    });
    const controls = page.getByRole("main").locator("button:visible, .button:visible");
    await open("");
    await signIn(page, token);
    await card("Sinks").getByText("copy").waitFor();
    assert.deepEqual(await controls.allTextContents(), []);
    await card("Sinks").getByText("copy").click();
    await card("Settings").waitFor();
    assert.deepEqual(await controls.allTextContents(), []);
  },
);

scenario(
  "a token for some names has the controls of those alone",
  { token: "secret", failures: /status of 40[13]/ },
  async ({ server, page, open }) => {
    const token = await tokenFor(server, "read", "admin:mine_*");
    for (const name of ["mine_1", "theirs"]) await server.call("PUT", `queries/${name}`, PER_PAGE);
    await open("#/queries/mine_1");
    await signIn(page, token);
    await page.getByRole("button", { name: "Pause mine_1" }).waitFor();
    await open("#/queries/theirs");
    await page.getByRole("heading", { name: "theirs" }).waitFor();
    assert.equal(await page.getByRole("button", { name: "Pause" }).count(), 0);

    await open("#/new");
    await page.getByText("Give it a name to have it checked.").waitFor();
    assert.equal(await page.locator(".faults").textContent(), "");
    assert.equal(await page.getByRole("button", { name: "Preview" }).count(), 0);
    await page.getByRole("textbox", { name: "Name" }).fill("other");
    await page.locator(".faults").getByText("admin:other").waitFor();
  },
);
