// Brings a query's late events into its results, and says how that went.

import { may } from "../lib/access.js";
import { call, explain, read } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { counted, percent } from "../lib/format.js";
import { once } from "../lib/once.js";
import { action, ask } from "../parts/dialog.js";
import { notice } from "../parts/layout.js";

/** @import { Query, Repair } from "wire" */

/** @param {string} name */
export function repairPanel(name) {
  const root = h("div", { class: "stack", role: "region", "aria-label": "Repair" });
  const path = `queries/${name}/repair`;
  /** @type {Repair | null} Only one that this page has begun, or seen running. */
  let watched = null;

  async function begin() {
    try {
      watched = await call("POST", `${path}?wait=1s`, { body: "{}" });
    } catch (error) {
      await ask(`Could not repair ${name}`, explain(error));
    }
  }

  /** @param {Repair} repair */
  function report({ state, progress, error, warnings, ...done }) {
    const cautions = warnings.map((text) => notice("warn", text));
    if (state === "running") {
      const cancel = action("Cancel", name, { method: "DELETE", path });
      const text = `It has read ${percent(progress)} of what it must.`;
      return [notice("quiet", text, "repairing", cancel), ...cautions];
    }
    if (state === "failed") return notice("bad", error ?? "", "repair failed");
    if (state !== "finished") return notice("quiet", "It changed nothing.", "repair cancelled");
    const gave = `${counted(done.corrections, "correction")} and ${counted(done.retractions, "retraction")}`;
    const text = `It brought in ${counted(done.events_repaired, "event")}, and gave ${gave}.`;
    return [notice("good", text, "repaired"), ...cautions];
  }

  /**
   * Gives the button, if a repair would bring something in.
   * @param {Query} query
   * @param {string} [explanation] Only this tells whether the query can be repaired at all.
   */
  async function refresh({ lost_events, state }, explanation = "") {
    /** @type {Repair | null} */
    const latest = lost_events || watched?.state === "running" ? await read(path) : null;
    if (latest && (watched || latest.state === "running")) watched = latest;
    update(root, watched && report(watched));
    const isDue = latest?.lost_events && latest.unrepaired && latest.state !== "running";
    const isPossible = state === "running" && !explanation.includes("cannot be repaired");
    if (!isDue || !isPossible || !may("admin", name)) return null;
    return h("button", { class: "primary", onclick: once(begin) }, "Repair");
  }
  return { root, refresh };
}
