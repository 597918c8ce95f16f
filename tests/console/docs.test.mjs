// The page at `/docs` works as it comes.

import assert from "node:assert/strict";
import { scenario } from "./browser.mjs";
import { PER_PAGE } from "./server.mjs";

scenario(
  "the first Authorize box and Try it out give a query's rows",
  { token: "secret" },
  async (stage) => {
    const { server, page, open } = stage;
    await server.call("PUT", "queries/per_page", { ...PER_PAGE, output: "update" });
    await server.click({ clock: 1, time: 1, page: "/elsewhere" });
    await open("docs/");
    await page.getByRole("button", { name: "Authorize", exact: true }).click();
    const box = page.locator(".auth-container").first();
    await box.getByRole("textbox").fill("secret");
    await box.getByText("Authorize", { exact: true }).click();
    await box.getByRole("button", { name: "Close" }).click();

    for (const route of ["results", "rows", "table"]) {
      const path = page.locator(`[data-path="/v1/queries/{query}/${route}"]`);
      const operation = page.locator(".opblock").filter({ has: path });
      await path.click();
      await operation.getByRole("button", { name: "Try it out" }).click();
      const answer = page.waitForResponse(`**/v1/queries/per_page/${route}*`);
      await operation.getByRole("button", { name: "Execute" }).click();
      assert.match(await (await answer).text(), /\/elsewhere/, route);
    }
  },
);
