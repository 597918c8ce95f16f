// What a query has done lately, gathered from its routes. Each reading takes only the newest items,
// so a query of any speed costs the page and the server about the same.

import { isRefusal, Refusal, read } from "../lib/api.js";
import { END_OF_TIME } from "../lib/format.js";
import { Rows } from "./rows.js";

/** @import { LatenessReport, Progress, ProgressList, Query, Reject, RejectPage } from "wire" */
/** @import { ResultPage, TablePage, WatermarkReport } from "wire" */

/**
 * A place in the plot, in milliseconds since 1970.
 * @typedef {{clock: number, time: number}} Point
 * @typedef {Point & {partition: string}} Arrival
 */

const PER_READING = 1000;
const KEPT = { arrivals: 20_000, steps: 10_000, reports: 2000, rejects: 2000 };
const PARTITIONS_SHOWN = 50;
/** The server copies a query's whole state to page its table, so a large one is not asked for. */
const MOST_OPEN_ROWS = 1000;
/** A ranking needs every group, so a running aggregate gets a larger page. */
const MOST_GROUPS = 10_000;

const SAMPLE_PATIENCE_MS = 500;

export class History {
  rows = new Rows();
  /** @type {Arrival[]} In order of arrival. */
  arrivals = [];
  /** @type {Point[]} Where the watermark rose. */
  steps = [];
  /** @type {Progress[]} Oldest first. */
  reports = [];
  /** @type {Reject[] | null} Oldest first. Null if the token may not see them. */
  rejects = [];
  /** @type {WatermarkReport | null} */
  standing = null;
  /** The server's clock, as last heard of. */
  now = Number.NEGATIVE_INFINITY;
  #path;
  /** @type {Promise<void> | undefined} */
  #sampling;
  #seen = { results: 0, rejects: 0, events: 0, table: 0 };

  /** @param {Query} query */
  constructor(query) {
    this.id = query.id;
    this.#path = `queries/${query.name}`;
  }

  /** @param {Query} query */
  async catchUp(query) {
    await Promise.all([
      this.#readResults(query),
      this.#readRejects(query),
      this.#awaitArrivals(query),
      this.#readProgress(),
    ]);
    this.standing = await read(`${this.#path}/watermark`, { limit: PARTITIONS_SHOWN });
    const now = this.standing?.now ?? this.reports.at(-1)?.processing_time ?? query.created;
    this.now = Date.parse(now);
    if (this.standing) this.#addSteps([[now, this.standing.watermark]]);
  }

  /**
   * Takes what a replay saw of the time before the page was opened.
   * @param {LatenessReport} report
   */
  addReplay({ sample, truncated }) {
    const first = this.arrivals[0]?.clock ?? Number.POSITIVE_INFINITY;
    this.arrivals.unshift(...arrivalsOf(sample).filter((arrival) => arrival.clock < first));
    // A replay that began in the middle of the log may have had another watermark.
    if (!truncated) this.#addSteps(sample.map((event) => [event.append_time, event.watermark]));
  }

  /** @param {Query} query */
  async #readResults(query) {
    const { last_seq } = query;
    if (last_seq > this.#seen.results) {
      /** @type {ResultPage | null} */
      const page = await this.#newest("results", last_seq);
      this.rows.apply(page?.results ?? []);
    }
    await this.#readTable(query);
  }

  /** @param {Query} query */
  async #readTable({ last_seq, state_rows, state }) {
    const limit = this.rows.isRunning ? MOST_GROUPS : MOST_OPEN_ROWS;
    const hasTable = state !== "failed" && state_rows > 0 && state_rows <= limit;
    // A large one is read again only after new results.
    if (hasTable && state_rows > MOST_OPEN_ROWS && last_seq <= this.#seen.table) return;
    /** @type {TablePage | null} */
    const table = hasTable ? await read(`${this.#path}/table`, { limit }) : null;
    this.rows.held = table?.rows ?? [];
    this.rows.holdsAll = table?.next_cursor === null;
    this.#seen.table = table?.seq ?? 0;
  }

  /** @param {Query} query */
  async #readRejects({ last_reject_seq }) {
    if (last_reject_seq <= this.#seen.rejects) return;
    /** @type {RejectPage | null} */
    const page = await this.#newest("rejects", last_reject_seq);
    this.rejects = page && [...(this.rejects ?? []), ...page.rejects].slice(-KEPT.rejects);
  }

  /**
   * @template {{next: number}} FeedPage
   * @param {"results" | "rejects"} feed
   * @param {number} last
   */
  async #newest(feed, last) {
    const [path, limit] = [`${this.#path}/${feed}`, PER_READING];
    const after = Math.max(this.#seen[feed], last - limit);
    /** @type {FeedPage | null} */
    const page = await read(path, { after, limit }).catch((error) => {
      // The numbers have jumped, as after a restore.
      const gap = error instanceof Refusal && error.problem.gap;
      if (gap) return read(path, { after: gap.next - 1, limit });
      if (!isRefusal(error, "cursor_expired")) throw error;
      return read(path, { limit });
    });
    if (page) this.#seen[feed] = page.next;
    return page;
  }

  /**
   * Replays take turns on the server. The page goes on without one that is held up or fails, and
   * plots whole batches meanwhile.
   * @param {Query} query
   */
  #awaitArrivals(query) {
    const end = () => {
      this.#sampling = undefined;
    };
    this.#sampling ??= this.#readArrivals(query).then(end, end);
    return Promise.race([this.#sampling, new Promise((go) => setTimeout(go, SAMPLE_PATIENCE_MS))]);
  }

  /**
   * Only the server can read an event's time as the query does, and a short replay tells it.
   * @param {Query} query
   */
  async #readArrivals({ counts, state }) {
    const fresh = counts.read - this.#seen.events;
    if (fresh <= 0 || state === "failed") return;
    // With room for those that have come since the count was taken.
    const max_events = Math.min(PER_READING, 2 * fresh + 50);
    /** @type {LatenessReport | null} */
    const report = await read(`${this.#path}/lateness`, { delays: "0s", max_events });
    this.#seen.events = counts.read;
    const held = this.arrivals.at(-1)?.clock ?? Number.NEGATIVE_INFINITY;
    const sample = arrivalsOf(report?.sample ?? []);
    // Requests may share a millisecond, so the last one held is taken again.
    const again = sample.filter((arrival) => arrival.clock >= held);
    const kept = this.arrivals.filter(({ clock }) => clock !== again[0]?.clock);
    this.arrivals = [...kept, ...again].slice(-KEPT.arrivals);
  }

  async #readProgress() {
    /** @type {ProgressList | null} */
    const list = await read(`${this.#path}/progress`, { limit: this.reports.length ? 30 : 100 });
    const fresh = list?.progress.reverse() ?? [];
    // The newest report grows until the next begins.
    const all = [...this.reports, ...fresh].map(
      (it) => /** @type {const} */ ([`${it.run_id} ${it.batch_id}`, it]),
    );
    this.reports = [...new Map(all).values()].slice(-KEPT.reports);
    this.#addSteps(fresh.map((report) => [report.processing_time, report.event_time.watermark]));
  }

  /** @param {[clock: string, watermark: string | null | undefined][]} observations */
  #addSteps(observations) {
    const points = observations.flatMap(([clock, time]) => (time ? pointOf(clock, time) : []));
    const all = [...this.steps, ...points].sort((a, b) => a.clock - b.clock || a.time - b.time);
    this.steps = [];
    for (const point of all) {
      const last = this.steps.at(-1);
      if (point.time < END_OF_TIME && (!last || point.time > last.time)) this.steps.push(point);
    }
    this.steps = this.steps.slice(-KEPT.steps);
  }
}

/**
 * @param {string} clock
 * @param {string} time
 * @returns {Point}
 */
export function pointOf(clock, time) {
  return { clock: Date.parse(clock), time: Date.parse(time) };
}

/** @param {LatenessReport["sample"]} sample */
function arrivalsOf(sample) {
  return sample.map((it) => ({
    ...pointOf(it.append_time, it.event_time),
    partition: it.partition,
  }));
}
