// Sources and sinks: their lists, their pages and their forms.

import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { cells, eventually, scenario } from "./browser.mjs";

/** @import { Page } from "playwright-core" */
/** @import { Server } from "./server.mjs" */

const DROP = { type: "folder", stream: "clicks", path: "in", settle_time: "0" };

/**
 * Restarts the server with a connector root, whose folder `in` holds one file.
 * @param {Server} server
 */
async function withFile(server, content = '{"n": 1}\n{"n": 2}\n') {
  const root = join(server.folder, "files");
  mkdirSync(join(root, "in"), { recursive: true });
  writeFileSync(join(root, "in", "a.ndjson"), content);
  await server.restart("--connector-root", root);
}

/** @param {Page} page */
function formOf(page) {
  const control = (/** @type {string} */ label) => page.getByLabel(label, { exact: true });
  return {
    control,
    /** @param {string} label */
    fault: (label) => page.locator(".setting", { has: control(label) }).locator(".bad"),
    /** @param {string} name */
    button: (name) => page.getByRole("button", { name, exact: true }),
  };
}

scenario(
  "sources and sinks are listed, and paused, resumed and deleted after a question",
  {},
  async ({ server, page, open, card }) => {
    await withFile(server);
    await server.call("PUT", "sources/drop", DROP);
    await server.call("PUT", "sources/lost", { ...DROP, path: "missing" });
    await server.call("PUT", "sinks/copy", { type: "folder", from: "clicks", path: "out" });

    await open("");
    const drop = ["drop", "running", "folderin", "clicks", "2", "0", "EditPauseDelete"];
    await eventually(async () => (await cells(card("Sources")))[0], drop);
    await card("Sources").getByText("retrying").waitFor();
    await card("Sources")
      .getByText((await server.read("sources/lost")).error.replaceAll("`", ""))
      .waitFor();
    await card("Streams").getByText("sinks/copy").click();

    for (const [verb, before] of [
      ["Pause", "running"],
      ["Resume", "paused"],
      ["Delete", "running"],
    ]) {
      await page.getByRole("heading", { name: `copy ${before}` }).waitFor();
      await page.getByRole("button", { name: `${verb} copy` }).dblclick();
      assert.equal((await server.read("sinks/copy")).state, before);
      await page.getByRole("dialog").getByRole("button", { name: verb }).click();
    }
    await card("Sinks").getByText("None yet").waitFor();
    assert.deepEqual(await server.read("sinks"), { sinks: [] });
  },
);

scenario(
  "a source is added by a form that keeps its text and places faults",
  { failures: /status of 4(00|22)/ },
  async ({ server, page, open }) => {
    const { control, fault, button } = formOf(page);
    await open("#/add/source");
    await page.getByRole("radio", { name: /folder.*--connector-root/, disabled: true }).waitFor();
    await withFile(server);
    await server.call("PUT", "sources/taken", { ...DROP, stream: "other" });
    await page.reload();
    await button("Add the source").click();
    await fault("Folder").getByText("This is required.").waitFor();

    await control("Name").fill("taken");
    await control("Folder").fill("../in");
    await control("Into the stream").fill("two words");
    await page.getByText("More settings").click();
    await control("Settle time").fill("soon");
    await page.getByRole("link", { name: "Overview" }).click();
    await page.goBack();
    await page.reload();
    await button("Add the source").click();
    await fault("Name").getByText("Another source has this name.").waitFor();
    await control("Name").fill("drop");
    await page.keyboard.press("Enter");
    await fault("Folder").getByText("relative to --connector-root").waitFor();
    await fault("Settle time").getByText("Not a duration").waitFor();
    await control("Folder").fill("in");
    await control("Settle time").fill("0");
    await button("Add the source").click();
    await fault("Into the stream").getByText("letters, digits").waitFor();
    await control("Into the stream").fill("clicks");

    let puts = 0;
    page.on("request", (request) => (puts += Number(request.method() === "PUT")));
    await button("Add the source").dblclick();
    await page.getByRole("heading", { name: "drop running" }).waitFor();
    assert.deepEqual([puts, (await server.read("sources/drop")).settings], [1, DROP]);
    await open("#/add/source");
    assert.equal(await control("Name").inputValue(), "");
  },
);

scenario(
  "an edit changes only what was typed, and asks before it undoes another",
  {},
  async ({ server, page, open }) => {
    const { control, button } = formOf(page);
    await withFile(server);
    const odd = { ...DROP, nulls: [" - ", "a\nb"], csv: { columns: ["n"], delimiter: "\t" } };
    await server.call("PUT", "sources/drop", { ...odd, partition: "eu" });
    await open("#/sources/drop/edit");
    assert.ok(await control("Folder").isDisabled());
    await control("Partition").fill("");
    await control("Most files in a read").fill("7");
    await server.call("PUT", "sources/drop", { ...odd, partition: "us" });
    await button("Save").click();
    await page.getByRole("dialog").getByText('"partition": "us"').waitFor();
    await button("Overwrite the change").click();
    await page.waitForURL(/drop$/);
    assert.deepEqual((await server.read("sources/drop")).settings, {
      ...odd,
      max_files_per_trigger: 7,
    });
  },
);

scenario(
  "a webhook's secrets are never shown, and outlast an edit",
  {},
  async ({ server, page, open, card }) => {
    const { control, button } = formOf(page);
    const receiver = createServer().listen(0, "127.0.0.1").unref();
    await once(receiver, "listening");
    const { port } = /** @type {import("node:net").AddressInfo} */ (receiver.address());
    await server.restart("--webhook-allow", "127.0.0.1");
    await server.call("PUT", "streams/clicks", {});

    await open("");
    await card("Sinks").getByRole("link", { name: "Add a sink" }).click();
    await control("Name").fill("hook");
    await control("From").selectOption("clicks");
    await control("URL").fill(`http://127.0.0.1:${port}/hush`);
    await control("Authorization header").fill("Bearer hush");
    await button("Make a key").click();
    const key = (await control("Signing key").inputValue()).replace("whsec_", "");
    assert.equal(await page.evaluate(() => localStorage.length), 0);
    await button("Add the sink").click();

    await page.getByRole("link", { name: "Edit hook" }).click();
    await page.getByText("More settings").click();
    const typed = await page
      .locator(".setting input:not([type=checkbox])")
      .evaluateAll((all) => all.map((it) => /** @type {HTMLInputElement} */ (it).value).join(""));
    assert.equal(typed, "hook");
    await control("Timeout").fill("5s");
    await button("Save").click();
    await card("Settings").getByText('"timeout": "5s"').waitFor();
    assert.doesNotMatch(await page.content(), /hush|whsec_/);

    const arrival = once(receiver, "request");
    await server.click({ clock: 1, time: 1 });
    const [request, response] = await arrival;
    const { url, headers } = request;
    const signed = `${headers["webhook-id"]}.${headers["webhook-timestamp"]}.${await text(request)}`;
    response.end();
    const signature = createHmac("sha256", Buffer.from(key, "base64"))
      .update(signed)
      .digest("base64");
    assert.deepEqual(
      [url, headers.authorization, headers["webhook-signature"]],
      ["/hush", "Bearer hush", `v1,${signature}`],
    );

    await page.getByRole("link", { name: "Edit hook" }).click();
    await control("Remove the authorization header").check();
    await button("Save").click();
    await card("Settings").getByText("never shown: url, secret.").waitFor();
  },
);

scenario(
  "the forms for Kafka and Delta send what the API takes",
  { failures: /status of 422/ },
  async ({ server, page, open }) => {
    const { control, button } = formOf(page);
    await server.call("PUT", "streams/clicks", {});
    // This build may lack both. With no root and no valid topic, one that has them refuses too.
    await page.route("**/v1/status", (route) => route.fulfill({ json: {} }));
    async function sent() {
      const [answer] = await Promise.all([
        page.waitForResponse(/sinks\/out/),
        button("Add the sink").click(),
      ]);
      const { errors } = await answer.json();
      assert.equal(errors.length, 1, JSON.stringify(errors));
      assert.match(errors[0].path, /^(type|topic|path)$/);
      return answer.request().postDataJSON();
    }
    await open("#/add/sink");
    await page.getByRole("radio", { name: "kafka" }).check();
    await control("Name").fill("out");
    await control("From").selectOption("clicks");
    await control("Brokers").fill("127.0.0.1:1, 127.0.0.1:2");
    await control("Topic").fill("no topic");
    assert.ok(await control("Password").isHidden());
    await control("Protocol").selectOption("sasl_ssl");
    await control("Mechanism").selectOption("plain");
    await control("User name").fill("u");
    await control("Password").fill(" p ");
    assert.deepEqual(await sent(), {
      type: "kafka",
      from: "clicks",
      brokers: ["127.0.0.1:1", "127.0.0.1:2"],
      topic: "no topic",
      security: { protocol: "sasl_ssl", mechanism: "plain", username: "u", password: " p " },
    });

    await page.getByRole("radio", { name: "delta" }).check();
    await control("Folder").fill("lake");
    await control("Columns").fill("n BIGINT not null\nprice DECIMAL(10, 2)");
    assert.deepEqual(await sent(), {
      type: "delta",
      from: "clicks",
      path: "lake",
      columns: [
        { name: "n", type: "BIGINT", not_null: true },
        { name: "price", type: "DECIMAL(10, 2)" },
      ],
    });
  },
);

scenario(
  "what a source set aside is found and read whole",
  {},
  async ({ server, page, open, card }) => {
    const long = `{"html": <img src=x>${"long ".repeat(2000)}end}`;
    await withFile(server, `{"n": 1}\n${long}\n${'{"n": oops}\n'.repeat(60)}{"n": 2}\n`);
    await server.call("PUT", "sources/drop", DROP);
    await open("");
    await card("Sources").getByRole("link", { name: "drop", exact: true }).click();
    const aside = card("Set aside");
    await eventually(async () => (await cells(aside)).length, 50);
    await aside.getByLabel("Contains").fill("<IMG");
    await page.keyboard.press("Enter");
    await eventually(async () => (await cells(aside)).length, 1);
    await aside.getByRole("button", { name: "View a.ndjson, line 2" }).click();
    assert.equal(await page.getByRole("dialog").locator("pre").textContent(), long);
  },
);
