// Registers a query, posts events and reads typed results, through the generated types.

import assert from "node:assert/strict";
import createClient from "openapi-fetch";
import type { paths } from "./schema.js";

const client = createClient<paths>({
  baseUrl: process.argv[2],
  headers: { Authorization: `Bearer ${process.env.TIDEGATE_TOKEN}` },
});
const query = { path: { query: "from_typescript" } };

const registered = await client.PUT("/v1/queries/{query}", {
  params: query,
  body: {
    from: "typescript_clicks",
    time: { field: "ts" },
    watermark: { delay: "10s" },
    window: { type: "tumbling", size: "1m" },
    group_by: ["page"],
    select: { n: "count(*)" },
  },
});
assert.equal(registered.data?.state, "running");

const appended = await client.POST("/v1/streams/{stream}/events", {
  params: { path: { stream: "typescript_clicks" } },
  body: ["00:00:40", "00:00:05", "00:01:15"].map((time) => ({
    ts: `2024-01-01T${time}Z`,
    page: "/a",
  })),
});
assert.equal(appended.data?.accepted, 3);

const page = await client.GET("/v1/queries/{query}/results", { params: query });
assert.deepEqual(
  page.data?.results.map((result) => [result.window?.end, result.final, result.row]),
  [["2024-01-01T00:01:00.000Z", true, { page: "/a", n: 2 }]],
);

const missing = await client.GET("/v1/queries/{query}", { params: { path: { query: "missing" } } });
assert.equal(missing.error?.code, "query_not_found");

console.log("the TypeScript client read a closed window");
