// Hands the draft for a file to the editor, where it outlasts a reload.

import { Kept } from "../lib/kept.js";

/** @import { Stream } from "wire" */
/** @import { Draft } from "../editor/drafts.js" */
/** @import { Remark } from "./draft.js" */
/** @typedef {{draft: Draft, remarks: Remark[]}} Start */

/**
 * @param {Stream} stream
 * @returns {[kept: Kept<Start & {version: string}>, version: string]}
 */
function placeOf({ name, created, next_offset }) {
  return [new Kept(`file/${name}`), `${created} ${next_offset}`];
}

/**
 * @param {Stream} stream
 * @param {Start} start
 */
export function keepStart(stream, start) {
  const [kept, version] = placeOf(stream);
  kept.set({ ...start, version });
}

/**
 * Undefined unless the stream holds just the file that this browser sent.
 * @param {Stream} stream
 * @returns {Start | undefined}
 */
export function startOf(stream) {
  const [kept, version] = placeOf(stream);
  const start = kept.get();
  return start?.version === version ? start : undefined;
}
