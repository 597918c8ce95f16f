// The console on a phone, and with long names.

import assert from "node:assert/strict";
import { eventually, scenario } from "./browser.mjs";
import { PER_PAGE } from "./server.mjs";

const PHONE = { width: 390, height: 800 };
const LONG = "revenue_by_customer_and_region_for_the_quarterly_report_of_the_year";

scenario("on a phone the menu folds away", {}, async ({ server, page, open, card }) => {
  await server.call("PUT", "queries/q", PER_PAGE);
  await page.setViewportSize(PHONE);
  await open("");
  await card("Queries").getByRole("link", { name: "q", exact: true }).waitFor();
  const [menu, list] = [page.getByRole("button", { name: "Menu" }), page.getByRole("navigation")];
  assert.equal(await list.isVisible(), false);
  await menu.click();
  await list.getByRole("link", { name: "clicks" }).click();
  await card("Events").waitFor();
  assert.equal(await list.isVisible(), false);
  await page.setViewportSize({ width: 1280, height: 720 });
  assert.deepEqual([await list.isVisible(), await menu.isVisible()], [true, false]);
});

/** Runs in the page. Lists each long name of which a part is clipped or off its box. */
function clippedNames() {
  const named = [...document.querySelectorAll("a.name, span.name, bdi, h1 span, .swatch span")];
  const long = named.filter(
    (it) => it.checkVisibility() && /revenue_|frankfurt/.test(it.textContent),
  );
  const clipped = long.filter((name) => {
    const range = new Range();
    range.selectNodeContents(name);
    const box = (name.closest("td, li, .swatch, h1, p") ?? name).getBoundingClientRect();
    const { right, width } = range.getBoundingClientRect();
    return right > box.right + 1 || width > innerWidth;
  });
  return { some: long.length > 0, clipped: clipped.map((name) => name.textContent) };
}

scenario("long names are whole, and no page is wider than the screen", {}, async (stage) => {
  const { server, page, open, card } = stage;
  for (const end of ["a", "b"]) {
    await server.call("PUT", `queries/${LONG}_${end}`, PER_PAGE);
    await server.click({
      clock: 1,
      time: 1,
      partition: `europe-frankfurt-rack0042-gateway${"0".repeat(30)}${end}`,
    });
  }
  const pages = {
    "#/": "Queries",
    "#/flow": "What feeds what",
    "#/streams/clicks": "Events",
    [`#/queries/${LONG}_a`]: "Partitions",
    [`#/queries/${LONG}_a/edit`]: "An event to go by",
  };
  for (const [address, title] of Object.entries(pages)) {
    await open(address);
    await card(title)
      .getByText(/revenue_|frankfurt|"page"/)
      .first()
      .waitFor();
    for (const width of [1280, 800, PHONE.width, 320]) {
      await page.setViewportSize({ ...PHONE, width });
      await eventually(() => page.evaluate(() => document.documentElement.scrollWidth), width);
      const { some, clipped } = await page.evaluate(clippedNames);
      assert.ok(some || address.endsWith("edit"), address);
      assert.deepEqual(clipped, [], `${address} at ${width}`);
    }
  }
});
