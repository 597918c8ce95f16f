// Sends a file to a new stream. The server reads it, whatever its format.

import { call, isRefusal, read } from "../lib/api.js";

/** @import { Appended, StreamList } from "wire" */

/**
 * @typedef {object} Reading How to read a file. Each is empty unless the user has chosen.
 * @property {string} [charset]
 * @property {string} [decimal]
 * @property {string} [on_invalid]
 */

const ENDINGS = /(\.(csv|tsv|txt|log|json|jsonl|ndjson))?(\.(gz|gzip|zst|zstd))?$/i;
const LONGEST_NAME = 60;

/**
 * A name that needs no quotes in SQL, and that no stream has.
 * @param {string} fileName
 */
async function nameFor(fileName) {
  const unaccented = fileName.replace(ENDINGS, "").normalize("NFKD").replace(/\p{M}/gu, "");
  const words = unaccented.toLowerCase().match(/[a-z\d]+/g) ?? ["events"];
  const stem = words.join("_").replace(/^\d/, "events_$&").slice(0, LONGEST_NAME);
  /** @type {StreamList | null} */
  const list = await read("streams");
  const taken = new Set(list?.streams.map((stream) => stream.name));
  let name = stem;
  for (let number = 2; taken.has(name); number++) name = `${stem}_${number}`;
  return name;
}

/**
 * The events are stored as history, which moves no watermark, so their order makes none late.
 * @param {File} file
 * @param {Reading} reading
 * @param {AbortSignal} signal
 */
export async function upload(file, { charset, ...parameters }, signal) {
  // To `fetch`, a file that cannot be opened looks like a server that is down.
  await file
    .slice(0, 1)
    .arrayBuffer()
    .catch(() => {
      throw new Error("It is a folder, or it has changed since you chose it. Choose it again.");
    });
  const stream = await nameFor(file.name);
  // The browser's own idea of the type may be one that the server refuses, such as Excel's.
  const type = /\.[ct]sv(\.|$)/i.test(file.name) ? "text/csv" : "text/plain";
  const body = file.slice(0, file.size, charset ? `${type}; charset=${charset}` : type);
  const path = `streams/${stream}/events?${new URLSearchParams({ ...parameters, backfill: "true" })}`;
  try {
    /** @type {Appended} */
    const appended = await call("POST", path, { body, signal });
    return { stream, appended };
  } catch (error) {
    if (!isRefusal(error, "body_too_large")) throw error;
    const command = `tidegate send ${stream} FILE --backfill`;
    const cause = /** @type {Error} */ (error).message;
    throw new Error(`${cause}. \`${command}\` takes a file of any size.`, { cause: error });
  }
}
