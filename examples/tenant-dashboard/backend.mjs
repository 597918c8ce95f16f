// Serves the page, and gives each visitor a token for one tenant. No row passes through it.

import { readFileSync } from "node:fs";
import { createServer } from "node:http";

const { TIDEGATE_URL = "http://127.0.0.1:7070", TIDEGATE_TOKEN, PORT = "3000" } = process.env;
const PAGE = readFileSync(new URL("index.html", import.meta.url));

/**
 * @param {string} method
 * @param {string} path
 * @param {object} body
 */
async function tidegate(method, path, body) {
  const answer = await fetch(`${TIDEGATE_URL}/v1/${path}`, {
    method,
    headers: { Authorization: `Bearer ${TIDEGATE_TOKEN}` },
    body: JSON.stringify(body),
  });
  if (!answer.ok) throw new Error(await answer.text());
  return answer.json();
}

// The server's clock times the events, so no tenant can close another's windows.
await tidegate("PUT", "streams/calls", { timestamp_type: "log_append_time" });
await tidegate("PUT", "queries/usage", {
  from: "calls",
  watermark: { strategy: "monotonous" },
  window: { type: "tumbling", size: "1m" },
  group_by: ["tenant", "action"],
  select: { calls: "count(*)" },
  output: "update",
});

const server = createServer(async (request, response) => {
  const [path, parameters] = (request.url ?? "").split("?");
  if (path !== "/token") return response.setHeader("Content-Type", "text/html").end(PAGE);
  try {
    const { token } = await tidegate("POST", "tokens", {
      scopes: ["read:usage", "ingest:calls"],
      // A real app takes the tenant from its signed-in session, and never from the request.
      bind: { tenant: new URLSearchParams(parameters).get("tenant") },
      expires_in: "5m",
      rate_limit: { events: 10, per: "10s" },
    });
    response.setHeader("Cache-Control", "no-store");
    response.end(JSON.stringify({ token, url: TIDEGATE_URL }));
  } catch (error) {
    console.error(error);
    response.writeHead(502).end();
  }
});
server.listen(Number(PORT), "127.0.0.1", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.log(`http://127.0.0.1:${port}/`);
});
