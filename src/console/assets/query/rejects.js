// The events that a query set aside.

import { may } from "../lib/access.js";
import { h, update } from "../lib/dom.js";
import { count, duration, time } from "../lib/format.js";
import { logOfRejects, scan } from "../lib/scan.js";
import { eventControls, eventLine, eventTest } from "../parts/events.js";
import { Finder } from "../parts/finder.js";
import { badge, card, needsScope, prose } from "../parts/layout.js";
import { datum, table, viewColumn } from "../parts/table.js";

/** @import { Filter } from "../parts/finder.js" */
/** @import { Query, Reject } from "wire" */

const REASONS = /** @type {const} */ (["late", "future", "bad_time", "bad_value"]);

/**
 * @param {Query} query
 * @param {AbortSignal} left
 */
export function rejectsCard(query, left) {
  const reason = h("select", { name: "reason" });
  /** @type {Finder<Reject, number>} */
  const finder = new Finder(
    {
      file: `${query.name}-rejects`,
      controls: { Reason: reason, ...eventControls() },
      find: async (filter, end, limit) =>
        scan(await logOfRejects(query), { end, limit, matches: testOf(filter) }),
      show: rejectTable,
      line: ({ event, ...envelope }) => eventLine(envelope, event),
      nothing: "No event has been set aside.",
    },
    left,
  );
  const counts = h("span", { class: "badges" });
  const isAllowed = may("inspect", query.name);
  const body = isAllowed ? finder.root : needsScope("inspect");
  const options = REASONS.map((value) => h("option", { value }, value.replace("_", " ")));
  reason.append(h("option", { value: "" }, "any"), ...options);

  /** @param {Query} fresh */
  async function refresh(fresh) {
    query = fresh;
    const seen = REASONS.filter((reason) => query.counts[reason] > 0);
    update(
      counts,
      seen.map((reason) => badge("bad", `${count(query.counts[reason])} ${reason}`)),
    );
    finder.root.classList.toggle("unused", query.last_reject_seq === 0);
    finder.tools.hidden = !isAllowed || query.last_reject_seq === 0;
    if (isAllowed) await finder.refresh(query.last_reject_seq);
  }
  return { root: card("Rejects", [counts, finder.tools], body), refresh };
}

/** @param {Filter} filter */
function testOf(filter) {
  if (Object.keys(filter).length === 0) return undefined;
  const test = eventTest(filter);
  return (/** @type {Reject} */ { reason, event, event_time }) =>
    (!filter.reason || reason === filter.reason) &&
    test(event, event_time ? Date.parse(event_time) : null);
}

/** @param {Reject[]} rejects */
function rejectTable(rejects) {
  return table("Rejects", rejects, [
    [
      "Why, and the event",
      (it) => [h("div", {}, badge("bad", it.reason), " ", why(it)), datum(it.event)],
      "wide",
    ],
    ["At", (it) => time(it.processing_time)],
    viewColumn((it) => [`Reject ${it.seq}`, it]),
  ]);
}

/**
 * The details of late events are long and all alike, so they are cut to what differs.
 * @param {Reject} reject
 */
function why({ reason, detail, event_time, watermark }) {
  if (reason !== "late" || !event_time || !watermark) return prose(detail);
  const behind = duration(Date.parse(watermark) - Date.parse(event_time));
  return `It happened at ${time(event_time)}, ${behind} behind the watermark.`;
}
