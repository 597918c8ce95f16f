// The server's memory and disk against their limits, for the overview.

import { mayEverywhere } from "../lib/access.js";
import { read } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { bytes, DAY, duration, SECOND, time } from "../lib/format.js";
import { approximate } from "../lib/json.js";
import { bar, figure, notice } from "../parts/layout.js";

/** @import { Tone } from "../parts/layout.js" */
/** @import { ServerStatus } from "wire" */

/** To measure the disk is work for the server. */
const TURNS_BETWEEN = 5;
const [SOON, FAR] = [7 * DAY, 3650 * DAY];

export function resourcesPanel() {
  const root = h("div", { class: "stack", role: "region", "aria-label": "Memory and disk" });
  let turns = 0;
  async function refresh() {
    if (!mayEverywhere("admin") || turns++ % TURNS_BETWEEN > 0) return;
    /** @type {ServerStatus | null} */
    const status = await read("status");
    update(root, status && show(status));
  }
  return { root, refresh };
}

/** @param {ServerStatus} status */
function show({ clock, disk, memory }) {
  const stored = disk.stored_bytes + (disk.state_bytes ?? 0);
  const left = (approximate(disk.seconds_left) ?? Number.POSITIVE_INFINITY) * SECOND;
  const growth =
    left < FAR
      ? `Grows by ${bytes(disk.growth_bytes_per_day)} a day, and is full in ${duration(left)}`
      : "It will last for over ten years at its present growth";
  const gauges = [
    memory &&
      gauge(
        "Memory",
        [memory.state_bytes + memory.cache_bytes + memory.request_bytes, memory.limit_bytes],
        `${bytes(memory.state_bytes)} state, ${bytes(memory.cache_bytes)} cache, ${bytes(memory.request_bytes)} requests`,
      ),
    gauge("Disk", [stored, stored + disk.free_bytes], growth, left < SOON ? "bad" : "good"),
  ];
  const full = `The disk is full in ${duration(left)}, and writes are then refused. Set a retention, or make room.`;
  const wrong = `The server's clock says ${time(clock.now)}, and the machine's ${time(clock.problem?.machine_now)}.`;
  return [
    h("dl", { class: "figures gauges" }, gauges),
    left < SOON && notice("bad", full, "disk"),
    clock.problem && notice("bad", wrong, `clock ${clock.problem.state.replaceAll("_", " ")}`),
  ];
}

/**
 * @param {string} label
 * @param {[used: number, limit: number]} amounts
 * @param {string} remark
 * @param {Tone} [tone]
 */
function gauge(label, [used, limit], remark, tone = "good") {
  const amount = [bytes(used), h("span", { class: "remark" }, ` of ${bytes(limit)}`)];
  return figure(label, [...amount, bar(used / (limit || 1), `track ${tone}`)], remark);
}
