// The page of a query, and the lists that lead to it.

import assert from "node:assert/strict";
import { cells, eventually, scenario } from "./browser.mjs";
import { PER_PAGE } from "./server.mjs";

/** @import { Locator } from "playwright-core" */
/** @import { Server } from "./server.mjs" */

/**
 * Two partitions close the first window. Then `us` falls silent.
 * @param {Server} server
 */
async function closeOneWindow(server) {
  await server.call("PUT", "queries/per_page", PER_PAGE);
  await server.click({ clock: 2, time: 1, partition: "eu" });
  await server.click({ clock: 4, time: 3, partition: "us" });
  await server.click({ clock: 14, time: 13, partition: "us", page: "/b" });
  await server.click({ clock: 26, time: 25, partition: "eu", page: "/c" });
}

/**
 * The middle of what is painted in a colour of the theme, in pixels from the canvas's corner.
 * @param {Locator} card
 * @param {string} name
 */
function painted(card, name) {
  return card.locator("canvas").evaluate((/** @type {HTMLCanvasElement} */ canvas, name) => {
    canvas.style.color = `var(--${name})`;
    const wanted = getComputedStyle(canvas).color;
    const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
    copy?.drawImage(canvas, 0, 0);
    const data = copy?.getImageData(0, 0, canvas.width, canvas.height).data ?? [];
    let [x, y, pixels] = [0, 0, 0];
    for (let index = 0; index < data.length / 4; index++) {
      const [red, green, blue, alpha] = data.slice(4 * index, 4 * index + 4);
      if (alpha !== 255 || `rgb(${red}, ${green}, ${blue})` !== wanted) continue;
      [x, y, pixels] = [x + (index % canvas.width), y + index / canvas.width, pixels + 1];
    }
    return pixels > 0 ? { x: x / pixels, y: y / pixels } : null;
  }, name);
}

/** Runs in the page, where it logs each label that runs off the right of its canvas. */
function reportCutLabels() {
  const { fillText } = CanvasRenderingContext2D.prototype;
  /** @type {(this: CanvasRenderingContext2D, text: string, x: number, y: number) => void} */
  CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
    const right = x + this.measureText(text).actualBoundingBoxRight;
    if (right > this.canvas.width) console.error(`${text} is cut off`);
    fillText.call(this, text, x, y);
  };
}

scenario(
  "a query's page follows it, and plots a late event in red",
  {},
  async ({ server, page, open, card }) => {
    await closeOneWindow(server);
    await page.addInitScript(reportCutLabels);
    await open("#/queries/per_page");
    await eventually(
      () => cells(card("Results")),
      [
        ["2024-01-01 12:00:20 – 12:00:30", "/c", "1", "open", "View"],
        ["2024-01-01 12:00:10 – 12:00:20", "/b", "1", "open", "View"],
        ["2024-01-01 12:00:00 – 12:00:10", "/a", "2", "on time", "View"],
      ],
    );
    await card("Results").getByRole("img", { name: "n over time" }).waitFor();
    const { explanation } = await server.read("queries/per_page/watermark");
    assert.equal(
      await page.locator(".explanation span").textContent(),
      explanation.replaceAll("`", ""),
    );
    assert.deepEqual(await cells(card("Partitions")), [
      ["eu", "12:00:23", "2 s", "–"],
      ["usslowest", "12:00:11", "14 s", "12 s"],
    ]);
    assert.equal((await cells(card("Progress"))).length, 4);

    const plot = card("Event time against processing time");
    const summary = "The watermark rises to 2024-01-01 12:00:11, and 1 window closed.";
    await plot.getByRole("img", { name: `4 events, 0 late. ${summary}` }).waitFor();
    assert.equal(await painted(plot, "late"), null);
    await server.click({ clock: 28, time: 5, partition: "eu" });
    await plot.getByRole("img", { name: `5 events, 1 late. ${summary}` }).waitFor();
    const position = await painted(plot, "late");
    assert.ok(position && (await painted(plot, "watermark")));
    await plot.getByRole("img").hover({ position });
    await plot.getByText("arrived 23 s later").waitFor();
    await card("Rejects").getByText('"ts":"2024-01-01T12:00:05.000Z"').waitFor();
    await card("Delay against loss").getByText("A delay of 2s loses 1 of 5 events.").waitFor();

    // A second closed window puts a time label on the very edge of the chart.
    await server.click({ clock: 29, time: 25, partition: "us" });
    await card("Results").locator(".legend").getByText("/b").waitFor();
  },
);

scenario(
  "rates are live, and the page outlasts a restart",
  { failures: /net::ERR_/ },
  async ({ server, page, open, card }) => {
    await closeOneWindow(server);
    await open("");
    const rates = () => page.locator("main .live-rate").allTextContents();
    await eventually(rates, ["0/s", "0/s"]);
    await server.click({ clock: 30, time: 30 });
    await eventually(
      async () => (await rates()).map((rate) => Number.parseFloat(rate) > 0),
      [true, true],
    );

    await card("Queries").getByRole("link", { name: "per_page" }).click();
    const delays = card("Delay against loss");
    const verdict = delays.getByText("no event is behind the watermark");
    await verdict.waitFor();
    await server.stop("SIGTERM");
    await page.getByRole("alert").getByText("The server does not answer.").waitFor();
    await delays.getByRole("button", { name: "Replay" }).click();
    await delays.getByText("The server does not answer.").waitFor();
    await server.start();
    await verdict.waitFor();
    await server.click({ clock: 31, time: 31, page: "/after" });
    await page.getByRole("main").getByRole("link", { name: "clicks" }).click();
    await card("Events").getByText("/after").waitFor();
    await eventually(() => page.getByRole("alert").textContent(), "");
  },
);

scenario(
  "the table applies retractions, and starts afresh for a replaced query",
  {},
  async ({ server, open, card }) => {
    const running = {
      from: "clicks",
      group_by: ["page"],
      select: { n: "count(*)" },
      output: "update",
    };
    await server.call("PUT", "queries/rare", { ...running, having: "n < 2" });
    await server.click({ clock: 1, time: 1, page: "/a" });
    await open("#/queries/rare");
    await eventually(() => cells(card("Results")), [["/a", "1", "early", "View"]]);
    await server.click({ clock: 2, time: 2, page: "/b" });
    await server.click({ clock: 3, time: 3, page: "/a" });
    await eventually(() => cells(card("Results")), [["/b", "1", "early", "View"]]);
    await server.call("PUT", "queries/rare?replace=true", { ...running, having: "n >= 2" });
    await eventually(() => cells(card("Results")), [["/a", "2", "early", "View"]]);
  },
);

scenario(
  "a ranking is of every group, or says that it is not",
  {},
  async ({ server, open, card }) => {
    /** @type {(length: number, user: (index: number) => string) => Promise<string>} */
    const send = (length, user) =>
      server.call(
        "POST",
        "streams/visits/events",
        Array.from({ length }, (_, index) => ({ u: user(index) })),
      );
    const spec = { from: "visits", group_by: ["u"], select: { n: "count(*)" }, output: "update" };
    await server.call("PUT", "queries/q", spec);
    await send(500, () => "whale");
    await send(1500, (index) => `a${index}`);
    await open("#/queries/q");
    const first = async () =>
      (await card("Results").locator(".ranking bdi").allTextContents()).slice(0, 2);
    await eventually(first, ["whale", "500"]);
    const caveat = card("Results").getByText(/Ranks only the [\d,]+ groups that changed last/);
    assert.equal(await card("Results").locator(".notice").count(), 0);
    await send(9000, (index) => `b${index}`);
    await caveat.waitFor();
  },
);

scenario(
  "it is light or dark as the system is, until the user chooses",
  {},
  async ({ page, open }) => {
    const isDark = () =>
      page.evaluate(
        () => Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)) < 128,
      );
    await open("");
    await eventually(isDark, false);
    await page.emulateMedia({ colorScheme: "dark" });
    await eventually(isDark, true);
    await page.getByRole("button", { name: "Light theme" }).click();
    await page.reload();
    await eventually(isDark, false);
  },
);
