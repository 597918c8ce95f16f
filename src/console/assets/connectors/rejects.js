// The records that a source set aside.

import { read } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, time } from "../lib/format.js";
import { once } from "../lib/once.js";
import { scan } from "../lib/scan.js";
import { ask } from "../parts/dialog.js";
import { Finder, textControl } from "../parts/finder.js";
import { card, notice, prose } from "../parts/layout.js";
import { datum, table } from "../parts/table.js";

/** @import { Source, SourceReject, SourceRejectPage } from "wire" */
/** @import { Log } from "../lib/scan.js" */

/** The server keeps so many. */
const KEPT = 1000;

/**
 * @param {Source} source
 * @param {AbortSignal} left
 */
export function setAsideCard(source, left) {
  /** @type {Finder<SourceReject, number>} */
  const finder = new Finder(
    {
      file: `${source.name}-set-aside`,
      controls: { Contains: textControl("text", "text, a place or a cause") },
      find: ({ text }, end, limit) =>
        scan(logOf(source), { end, limit, matches: text ? contains(text) : undefined }),
      show: rejectTable,
      line: (reject) => Object.entries(reject),
      nothing: "No record has been set aside.",
    },
    left,
  );
  const extent = h("span");

  /** @param {Source} fresh */
  function refresh(fresh) {
    source = fresh;
    extent.textContent = source.rejected > KEPT ? `The newest ${count(KEPT)} are kept.` : "";
    finder.tools.hidden = finder.root.classList.toggle("unused", source.rejected === 0);
    return finder.refresh(`${source.created} ${source.rejected}`);
  }
  return { root: card("Set aside", [extent, finder.tools], finder.root), refresh };
}

/**
 * @param {Source} source
 * @returns {Log<SourceReject>}
 */
function logOf({ name, rejected }) {
  return {
    first: Math.max(0, rejected - KEPT) + 1,
    end: rejected + 1,
    placeOf: (reject) => reject.seq,
    async read(from, limit) {
      /** @type {SourceRejectPage | null} */
      const page = await read(`sources/${name}/rejects`, { after: from - 1, limit });
      return { items: page?.rejects ?? [] };
    },
  };
}

/** @param {string} text */
function contains(text) {
  return (/** @type {SourceReject} */ { place, detail, record }) =>
    [place, detail, record].some((part) => part?.toLowerCase().includes(text.toLowerCase()));
}

/** @param {SourceReject[]} rejects */
function rejectTable(rejects) {
  /** @param {SourceReject} reject */
  const summary = ({ place, detail, record }) => [
    h("div", {}, h("strong", {}, datum(place)), ": ", prose(detail)),
    h("span", { class: "json" }, datum(record ?? "")),
  ];
  return table("Set aside", rejects, [
    ["Where, why, and the record", summary, "wide"],
    ["At", (it) => time(it.time)],
    ["", viewButton, "number"],
  ]);
}

/**
 * The record is shown as it was written, since it may be no JSON.
 * @param {SourceReject} reject
 */
function viewButton({ place, detail, record }) {
  const cut = "The server kept only this much. The rest is in the place named above.";
  const whole = () => [
    h("p", {}, prose(detail)),
    record && h("pre", { class: "boxed", tabindex: 0 }, record),
    record?.endsWith("…") && notice("warn", cut),
  ];
  const onclick = once(() => ask(place, whole()));
  return h("button", { onclick, "aria-label": `View ${place}` }, "View");
}
