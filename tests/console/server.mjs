// A tidegate process on a manual clock, with a port and a data folder of its own.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

/** @param {number} seconds */
export function at(seconds) {
  return new Date(Date.UTC(2024, 0, 1, 12, 0, seconds)).toISOString();
}

/** Counts `clicks` for each page in windows of 10 seconds, with a delay of 2. */
export const PER_PAGE = {
  from: "clicks",
  time: { field: "ts" },
  watermark: { delay: "2s" },
  window: { type: "tumbling", size: "10s" },
  group_by: ["page"],
  select: { n: "count(*)" },
};

export class Server {
  url = "http://127.0.0.1:0";
  folder = mkdtempSync(join(tmpdir(), "tidegate-"));
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #process;

  /** @param {string} [token] */
  constructor(token) {
    this.token = token;
  }

  /**
   * The second time, it takes the port that it had.
   * @param {string[]} flags
   */
  async start(...flags) {
    const place = ["--listen", new URL(this.url).host, "--data-dir", join(this.folder, "data")];
    const all = ["serve", ...place, "--clock", "manual", "--log-format", "json", ...flags];
    const env = { TIDEGATE_TOKEN: this.token };
    const child = spawn(process.env.TIDEGATE_BINARY ?? "tidegate", all, { env });
    this.#process = child;
    let log = "";
    for await (const line of createInterface(child.stderr)) {
      log += line;
      const url = line.match(/"url":"([^"]+)"/)?.[1];
      if (!url) continue;
      this.url = url;
      return;
    }
    assert.fail(`the server did not start: ${log}`);
  }

  /** @param {string[]} flags */
  async restart(...flags) {
    await this.stop("SIGTERM");
    await this.start(...flags);
  }

  /** @param {NodeJS.Signals} signal One that does not end it. */
  signal(signal) {
    this.#process?.kill(signal);
  }

  /** @param {NodeJS.Signals} signal */
  async stop(signal) {
    if (this.#process?.kill(signal)) await once(this.#process, "exit");
  }

  /**
   * Gives the text of an answer, which must be a success.
   * @param {string} method
   * @param {string} path
   * @param {object | string} [body]
   */
  async call(method, path, body) {
    const response = await fetch(`${this.url}/v1/${path}`, {
      method,
      // A connection kept from before a restart would be dead.
      headers: {
        Connection: "close",
        ...(this.token && { Authorization: `Bearer ${this.token}` }),
      },
      body: typeof body === "object" ? JSON.stringify(body) : body,
    });
    const text = await response.text();
    assert.ok(response.ok, text);
    return text;
  }

  /** @param {string} path */
  async read(path) {
    return JSON.parse(await this.call("GET", path));
  }

  /**
   * Sends one click, which arrives at `clock` and happened at `time`.
   * @param {{clock: number, time: number, page?: string, partition?: string}} click
   */
  async click({ clock, time, page = "/a", partition = "default" }) {
    await this.call("POST", "clock", { now: at(clock) });
    const path = `streams/clicks/events?partition=${encodeURIComponent(partition)}`;
    await this.call("POST", path, { ts: at(time), page });
  }
}
