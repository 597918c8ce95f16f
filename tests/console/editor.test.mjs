// Writing, trying and registering queries.

import assert from "node:assert/strict";
import { cells, eventually, scenario } from "./browser.mjs";
import { editorOf } from "./editor.mjs";
import { at, PER_PAGE } from "./server.mjs";

/** @import { Page } from "playwright-core" */

/**
 * Presses Tab until the focus is on the control of that name.
 * @param {Page} page
 * @param {"link" | "button" | "textbox"} role
 * @param {string} name
 */
async function tabTo(page, role, name) {
  const control = page.getByRole(role, { name, exact: true });
  await control.first().waitFor();
  for (let presses = 0; presses < 80; presses++) {
    if (await control.and(page.locator(":focus-visible")).count()) return;
    await page.keyboard.press("Tab");
  }
  assert.fail(`Tab does not reach the ${role} ${name}`);
}

scenario(
  "each fault is marked where it is",
  { failures: /status of (400|422)/ },
  async ({ page, open }) => {
    await open("#/new");
    /**
     * @param {string} text
     * @param {string} marked
     */
    async function check(text, marked) {
      await editorOf(page).write(text);
      await eventually(async () => (await page.locator("mark").allTextContents()).join(""), marked);
    }
    await check("SELECT page,\n  '🌊' AS sea, lowr(page) AS p\nFROM clicks", "lowr");
    await page.getByRole("button", { name: "Line 2" }).click();
    await page.keyboard.type("lower");
    await page.getByText("It can run").waitFor();

    await page.getByRole("button", { name: "JSON" }).click();
    await check('{"from": "é🌊" oops}', "oops");
    await check(
      JSON.stringify({ ...PER_PAGE, window: { type: "tumbling", size: "soon" } }),
      '"size":"soon"',
    );
    await check(
      JSON.stringify({ ...PER_PAGE, group_by: ["page", "'\"\\\n' || lowr(page)"] }, null, 2),
      "lowr",
    );
    await page.locator(".faults").getByText("group_by[1]").waitFor();
  },
);

scenario(
  "a preview stores nothing, and replacing a query asks first",
  { failures: /status of 409/ },
  async ({ server, page, open, card }) => {
    await server.call("PUT", "queries/q", PER_PAGE);
    await server.click({ clock: 1, time: 1 });
    await server.click({ clock: 15, time: 15 });
    await server.click({ clock: 16, time: 2 });
    await open("#/queries/q/edit");
    await page.getByRole("button", { name: "Preview" }).click();
    await card("Preview").getByText("2 rows, and 1 event rejected.").waitFor();

    const patient = { ...PER_PAGE, watermark: { delay: "1m" } };
    await editorOf(page).write(JSON.stringify(patient));
    await page.keyboard.press("Control+Enter");
    await eventually(
      () => cells(card("Preview")),
      [
        ["2024-01-01 12:00:00 – 12:00:10", "/a", "2"],
        ["2024-01-01 12:00:10 – 12:00:20", "/a", "1"],
      ],
    );
    const specs = async () =>
      (await server.read("queries")).queries.map((/** @type {{spec: object}} */ it) => it.spec);
    await page.getByRole("button", { name: "Register" }).click();
    await page.getByRole("button", { name: "Cancel" }).click();
    assert.deepEqual(await specs(), [PER_PAGE]);
    await page.getByRole("button", { name: "Register" }).click();
    await page.getByRole("button", { name: "Replace" }).click();
    await page.getByText("delay 1m").waitFor();
    assert.deepEqual(await specs(), [patient]);
  },
);

scenario(
  "a misspelt field is named, and a loss is accepted only when asked twice",
  { failures: /status of 409/ },
  async ({ server, page, open }) => {
    await server.call("PUT", "queries/q", PER_PAGE);
    await server.click({ clock: 1, time: 1 });
    await open("#/queries/q/edit");
    await page.getByText("No faults.").or(page.getByText("It can run")).waitFor();
    const lossy = { ...PER_PAGE, group_by: ["pgae"], start: "latest" };
    await editorOf(page).write(JSON.stringify(lossy));
    await page.getByText(/has the field pgae.*did you mean page/).waitFor();
    await page.getByText("what q holds from events that").waitFor();

    /** @param {string} answer */
    async function register(answer) {
      await page.getByRole("button", { name: "Register" }).click();
      await page.getByRole("button", { name: "Replace" }).click();
      const dialog = page.getByRole("dialog", { name: "Replace q all the same?" });
      await dialog.getByRole("button", { name: answer }).click();
    }
    await register("Cancel");
    assert.deepEqual((await server.read("queries/q")).spec, PER_PAGE);
    await register("Accept the loss");
    await eventually(async () => (await server.read("queries/q")).spec, lossy);
  },
);

scenario(
  "an edit is previewed, and carried between SQL and JSON",
  { failures: /status of 422/ },
  async ({ server, page, open, card }) => {
    await server.call("POST", "streams/clicks/events", { ts: at(1), from: "/a" });
    await open("#/new");
    const editor = editorOf(page);
    await page.getByText("No faults.").waitFor();
    const sql = (await editor.text()).replace(
      "SELECT `from`, count(*) AS n",
      "SELECT count(*) AS hits",
    );
    await editor.write(sql);
    await page.keyboard.press("Control+Enter");
    // The key is shown, though it is not selected.
    await eventually(() => cells(card("Preview")), [["2024-01-01 12:00:00 – 12:01:00", "/a", "1"]]);

    /** @param {string} name */
    const press = (name) => page.getByRole("button", { name, exact: true }).click();
    await press("JSON");
    assert.deepEqual(JSON.parse(await editor.text()), { sql, watermark: { delay: "10s" } });

    const watermark = { delay: "3s", idle_timeout: "1m" };
    await editor.write(JSON.stringify({ sql, watermark, output: "append" }));
    await press("SQL");
    assert.equal(await editor.text(), sql);
    assert.equal(await page.getByLabel("Output").locator(":checked").textContent(), "append");
    await page.getByText("It keeps the settings of watermark").waitFor();
    await page.getByRole("textbox", { name: "Name" }).fill("q");
    await press("Register");
    await card("Results").waitFor();
    assert.deepEqual((await server.read("queries/q")).spec, { sql, watermark, output: "append" });
  },
);

scenario("a script runs when asked", {}, async ({ server, page, open, card }) => {
  await open("#/new");
  await editorOf(page).write("CREATE TABLE bids (n INT); SELECT count(*) AS n FROM bids");
  await page.getByText("A script is checked only as it runs.").waitFor();
  assert.equal(await card("Definition").locator(".field:visible").count(), 0);
  await page.getByRole("button", { name: "Run the script" }).click();
  await eventually(() => cells(card("Preview")), [["0"]]);
  assert.equal((await server.read("streams/bids")).name, "bids");
  await editorOf(page).write("SELECT n FROM bids");
  await page.getByText("It is checked as you type.").waitFor();
  assert.equal(await card("Definition").locator(".field:visible").count(), 3);
});

scenario(
  "the keyboard alone goes from an empty server to a result and back",
  { failures: /status of 404/ },
  async ({ server, page, open, card }) => {
    /** @type {(role: "link" | "button", name: string) => Promise<void>} */
    const press = async (role, name) => {
      await tabTo(page, role, name);
      await page.keyboard.press("Enter");
    };
    await page.clock.setFixedTime("2024-01-01T12:00:00Z");
    await open("");
    await card("Streams").getByText("No streams yet.").waitFor();
    await press("button", "Skip to the content");
    await press("button", "Send");
    await card("Streams").getByRole("link", { name: "playground" }).waitFor();
    await press("link", "New query");
    await tabTo(page, "textbox", "Name");
    await page.keyboard.type("typed");
    await press("button", "Preview");
    await eventually(async () => (await cells(card("Preview"))).length, 1);
    await press("button", "Register");

    await press("button", "Pause typed");
    // The button is redrawn every second, and must keep the focus.
    await page.getByRole("button", { name: "Resume typed" }).and(page.locator(":focus")).waitFor();
    await press("button", "Drain typed");
    await press("button", "Drain");
    await card("Results").getByText("on time").waitFor();
    await press("button", "Delete typed");
    await page.keyboard.press("Escape");
    assert.equal((await server.read("queries/typed")).state, "finished");
    await press("button", "Delete typed");
    await press("button", "Delete");
    await card("Queries").getByText("No queries yet.").waitFor();
  },
);

scenario(
  "the editor completes streams, fields and functions, and no other page loads it",
  { failures: /status of 422/ },
  async ({ server, page, open, card }) => {
    await server.call("POST", "streams/purchases/events", {
      "unit price": 1,
      buyer: { country: "no" },
    });
    await server.call("PUT", "functions/celsius", {
      parameters: [{ name: "f" }],
      code: "return f",
    });
    const isLoaded = () =>
      page.evaluate(() => performance.getEntries().some(({ name }) => name.includes("codemirror")));
    await open("");
    await card("Streams").getByText("purchases").waitFor();
    assert.equal(await isLoaded(), false);

    await open("#/new");
    const editor = editorOf(page);
    /** @type {(typed: string, name: string) => Promise<void>} */
    async function complete(typed, name) {
      await page.keyboard.type(typed);
      await page.getByRole("listbox").getByText(name, { exact: true }).click();
    }
    await editor.write("SELECT * ");
    await complete("FROM purc", "purchases");
    await complete(" WHERE regexp_ex", "REGEXP_EXTRACT");
    await complete("(buyer.c", "buyer.country");
    await complete(", 'n') > cels", "celsius");
    await complete("(unit", "`unit price`");
    const condition = "REGEXP_EXTRACT(buyer.country, 'n') > celsius(`unit price`";
    assert.equal(await editor.text(), `SELECT * FROM purchases WHERE ${condition}`);
    assert.equal(await isLoaded(), true);
  },
);
