// The editor's page. The editor itself is large, and is loaded only here.

import { startOf } from "../file/start.js";
import { may, mayAny } from "../lib/access.js";
import { h, update } from "../lib/dom.js";
import { pretty } from "../lib/json.js";
import { Kept } from "../lib/kept.js";
import { latestRecords } from "../lib/scan.js";
import { card, empty, heading, needsScope, notice } from "../parts/layout.js";
import { draftOf, newDraft } from "./drafts.js";

/** @import { Page } from "../main.js" */
/** @import { Draft } from "./drafts.js" */

/**
 * @param {{query?: string, stream?: string}} subject The query to change, or the stream to read.
 * @param {AbortSignal} left
 * @returns {Page}
 */
export function editorPage(subject, left) {
  const title = subject.query ? `Edit ${subject.query}` : "New query";
  const [hint, body] = [h("span"), h("div", { class: "stack" })];
  /** @type {Kept<Draft>} */
  const kept = new Kept(subject.query ? `queries/${subject.query}` : `new/${subject.stream ?? ""}`);
  let hasBegun = false;
  return {
    title,
    root: h("div", { class: "page" }, heading(title, hint), body),
    async refresh(catalog) {
      if (hasBegun) return;
      if (subject.query ? !may("admin", subject.query) : !mayAny("admin"))
        return update(body, needsScope("admin"));
      const query = catalog.queries?.find((it) => it.name === subject.query);
      // A draft outlasts the query that it was of.
      if (subject.query && !query && !kept.get())
        return update(body, empty("There is no such query."));
      const wanted = query?.sources[0] ?? subject.stream;
      const stream = catalog.streams?.find((it) =>
        wanted ? it.name === wanted : it.next_offset > 0,
      );
      const [latest] = stream ? await latestRecords(stream, 1) : [];
      const event = latest?.value ?? undefined;
      const fitted = subject.stream && stream ? startOf(stream) : undefined;
      const plain = newDraft(stream?.name ?? wanted ?? "clicks", event);
      const start = query
        ? draftOf(query)
        : (fitted?.draft ?? { ...plain, name: subject.query ?? "" });
      const { Editor } = await import("./editor.js");
      if (left.aborted) return;
      const editor = new Editor(start, kept, catalog, left);
      const example = event ? h("pre", {}, pretty(event)) : empty("None is stored yet.");
      const reference = card("An event to go by", stream?.name, example);
      hint.append(editor.hint);
      body.replaceChildren(
        ...(fitted?.remarks ?? []).map(([tone, text]) => notice(tone, text)),
        h("div", { class: "columns uneven" }, editor.root, reference),
        editor.answerCard,
      );
      hasBegun = true;
    },
  };
}
