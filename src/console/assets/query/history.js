// What a query has done lately, gathered from its routes. Each reading takes only the newest items,
// so a query of any speed costs the page and the server about the same.

import { may } from "../lib/access.js";
import { isRefusal, Refusal, read } from "../lib/api.js";
import { END_OF_TIME } from "../lib/format.js";
import { MOST_ROWS, Rows } from "./rows.js";

/** @import { LatenessReport, Progress, ProgressList, Query, Reject, RejectPage } from "wire" */
/** @import { ResultPage, TablePage, WatermarkReport } from "wire" */

/**
 * A place in the plot, in milliseconds since 1970.
 * @typedef {{clock: number, time: number}} Point
 * @typedef {Point & {partition: string}} Arrival
 */

const PER_READING = 1000;
const KEPT = { arrivals: 20_000, steps: 10_000, reports: 2000, rejects: 2000 };
/** Large rows shorten a page. */
const MOST_PAGES = 3;
const PARTITIONS_SHOWN = 50;
/** The server copies a query's whole state to page its table, so a large one is not asked for. */
const MOST_OPEN_ROWS = 1000;
/** A ranking needs every group, so a running aggregate gets a larger page. */
const MOST_GROUPS = 10_000;

const SAMPLE_PATIENCE_MS = 500;

export class History {
  /** @type {Arrival[]} In order of arrival. */
  arrivals = [];
  /** @type {Point[]} Where the watermark rose. */
  steps = [];
  /** @type {Progress[]} Oldest first. */
  reports = [];
  /** @type {Reject[]} Oldest first. */
  rejects = [];
  /** @type {WatermarkReport | null} */
  standing = null;
  /** The server's clock, as last heard of. */
  now = Number.NEGATIVE_INFINITY;
  #path;
  /** @type {Promise<void> | undefined} */
  #sampling;
  /** Whether the last reading had to skip results. */
  #isOutrun = false;
  #seen = { results: 0, rejects: 0, events: 0, table: 0 };

  /** @param {Query} query */
  constructor(query) {
    this.rows = new Rows(Boolean(query.spec.alert));
    this.#path = `queries/${query.name}`;
  }

  /** @param {Query} query */
  async catchUp(query) {
    const mayInspect = may("inspect", query.name);
    const limit = PARTITIONS_SHOWN;
    this.standing = mayInspect ? await read(`${this.#path}/watermark`, { limit }) : null;
    await Promise.all([
      this.#readResults(query),
      mayInspect && this.#readRejects(query),
      mayInspect && this.#awaitArrivals(query),
      this.#readProgress(),
    ]);
    const now = this.standing?.now ?? this.reports.at(-1)?.processing_time ?? query.created;
    this.now = Date.parse(now);
    if (this.standing) this.#addSteps([[risenBy(this.standing) ?? now, this.standing.watermark]]);
  }

  /**
   * Takes what a replay saw of the time before the page was opened.
   * @param {LatenessReport} report
   */
  addReplay({ sample, truncated, events }) {
    const first = this.arrivals[0]?.clock ?? Number.POSITIVE_INFINITY;
    this.arrivals.unshift(...arrivalsOf(sample).filter((arrival) => arrival.clock < first));
    // A replay that began in the middle of the log may have had another watermark.
    if (truncated) return;
    // Where only events raise it, the watermark that one met was left by the one before.
    const back = Number(
      sample.length === events && Boolean(this.standing && risenBy(this.standing)),
    );
    this.#addSteps(
      sample.map((event, index) => [(sample[index - back] ?? event).append_time, event.watermark]),
    );
  }

  /** @param {Query} query */
  async #readResults(query) {
    const { last_seq } = query;
    const fresh = last_seq - this.#seen.results;
    // A burst is taken whole, but a query that gives this much every second is only sampled.
    const limit = this.#isOutrun ? PER_READING : MOST_ROWS;
    this.#isOutrun = fresh > PER_READING && this.#seen.results > 0;
    for (let pages = 0; pages < MOST_PAGES && last_seq > this.#seen.results; pages++) {
      /** @type {ResultPage | null} */
      const page = await this.#newest("results", last_seq, limit);
      if (!page?.results.length) break;
      this.rows.apply(page.results);
      // Unlike the reports of progress, results outlast a restart.
      const ends = page.results.filter((result) => result.last_in_batch);
      this.#addSteps(ends.map((result) => [result.processing_time, result.watermark]));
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
    const page = await this.#newest("rejects", last_reject_seq, PER_READING);
    this.rejects = [...this.rejects, ...(page?.rejects ?? [])].slice(-KEPT.rejects);
  }

  /**
   * @template {{next: number}} FeedPage
   * @param {"results" | "rejects"} feed
   * @param {number} last
   * @param {number} limit
   */
  async #newest(feed, last, limit) {
    const path = `${this.#path}/${feed}`;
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
 * The last time that a partition spoke, if nothing but that can have raised the watermark.
 * @param {WatermarkReport} report
 */
function risenBy({ partitions, partition_count, watermark }) {
  const followsEvents = partitions.every(
    (it) => it.state === "active" && (it.watermark ?? "") <= (it.max_event_time ?? ""),
  );
  const isTheirs = partitions.some((it) => it.watermark === watermark);
  if (!followsEvents || !isTheirs || partition_count > partitions.length) return undefined;
  return (
    partitions
      .map((it) => it.last_seen ?? "")
      .sort()
      .at(-1) || undefined
  );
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
