// How many events each watermark delay would have lost.

import { may } from "../lib/access.js";
import { explain, Refusal, read } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { count, counted, duration, percent } from "../lib/format.js";
import { colour } from "../lib/theme.js";
import { axis, Chart, font, line } from "../parts/chart.js";
import { card, needsScope, swatch } from "../parts/layout.js";

/** @import uPlot from "../vendor/uPlot.esm.js" */
/** @import { History } from "./history.js" */
/** @import { LatenessReport, Query } from "wire" */

/** A replay is work for the server, so the next waits this many times as long as the last took. */
const REST = { afterLosses: 5, otherwise: 50 };

/**
 * @param {History} history
 * @param {AbortSignal} left
 */
export function delaysCard(history, left) {
  const chart = new Chart(left);
  const [verdict, legend] = [h("p", { class: "small" }), h("div", { class: "legend" })];
  const age = h("p", { class: "muted small" });
  const button = h("button", { onclick: replay }, "Replay");
  /** @type {Query | undefined} */
  let query;
  /** @type {LatenessReport | null} */
  let report = null;
  /** @type {{counts: Query["counts"], ended: number, took: number} | undefined} */
  let last;
  let isReplaying = false;
  /** Counted in refreshes, which happen only while the server answers. */
  let retry = { after: 0, pause: 1 };

  async function replay() {
    if (!query || isReplaying) return;
    const [{ name, counts }, began] = [query, performance.now()];
    isReplaying = true;
    if (!report) chart.clear("Replaying the log…");
    try {
      report = await read(`queries/${name}/lateness`);
      if (report) history.addReplay(report);
      last = { counts, ended: performance.now(), took: performance.now() - began };
      retry = { after: 0, pause: 1 };
      show();
    } catch (error) {
      last = undefined;
      for (const part of [verdict, legend, age]) update(part);
      chart.clear(explain(error));
      // The pause doubles, since it may be the replay itself that is too much for the server.
      const mayPass = !(error instanceof Refusal) || error.problem.status >= 500;
      retry = { after: mayPass ? retry.pause : Number.POSITIVE_INFINITY, pause: 2 * retry.pause };
    }
    isReplaying = false;
  }

  function show() {
    for (const part of [verdict, legend, age]) update(part);
    if (!report) return chart.clear(needsScope("inspect"));
    const [shortest] = report.candidates;
    if (!shortest) return chart.clear("It has no watermark of its own.");
    if (report.events === 0) return chart.clear("No events to replay yet.");
    if (shortest.behind === 0 && report.current.late === 0) {
      const events = report.truncated
        ? `none of the last ${count(report.events)} events`
        : "no event";
      return chart.clear(`Even with no delay, ${events} is behind the watermark.`);
    }
    update(verdict, conclusion(report));
    update(legend, swatch("line late", "lost"), swatch("line behind", "behind the watermark"));
    drawCurve(chart, report);
  }

  /** @param {Query} fresh */
  function refresh(fresh) {
    query = fresh;
    button.hidden = !may("inspect", query.name);
    if (button.hidden) return show();
    if (!last) return void (--retry.after <= 0 && replay());
    const [events, late] = [
      query.counts.read - last.counts.read,
      query.counts.late - last.counts.late,
    ];
    const rest = last.took * (late > 0 ? REST.afterLosses : REST.otherwise);
    if (events > 0 && performance.now() - last.ended > rest) replay();
    const since = `${counted(events, "event")} came after this replay, ${count(late)} of them late.`;
    update(age, events > 0 && since);
    if (late > 0 && !verdict.hasChildNodes())
      chart.clear("Late events have come. Replaying the log…");
  }

  const body = h("div", { class: "figure delays" }, chart.root, legend);
  return { root: card("Delay against loss", button, body, verdict, age), refresh };
}

/** @param {LatenessReport} report */
function conclusion({ current, events, recommended, completeness, truncated, lag_ms }) {
  const replayed = `${truncated ? "the last " : ""}${counted(events, "event")}`;
  const target = percent(completeness);
  return [
    `${current.delay ? `A delay of ${current.delay}` : "The query"} loses ${count(current.late)} of ${replayed}. `,
    h(
      "strong",
      {},
      recommended ? `${recommended} keeps ${target}.` : `None of these keeps ${target}.`,
    ),
    lag_ms &&
      lag_ms.p50 >= 0 &&
      ` Half arrive within ${duration(lag_ms.p50)}, and 99% within ${duration(lag_ms.p99)}.`,
  ];
}

/**
 * The delays grow by leaps, so they are spaced evenly and not to scale.
 * @param {Chart} chart
 * @param {LatenessReport} report
 */
function drawCurve(chart, { candidates, current, recommended, events }) {
  const hasCurrent = !current.delay || candidates.some((it) => it.delay_ms === current.delay_ms);
  const outcomes = [...candidates, ...(hasCurrent ? [] : [current])];
  outcomes.sort((a, b) => (a.delay_ms ?? 0) - (b.delay_ms ?? 0));
  const places = outcomes.map((_, index) => index);
  const flags = outcomes.map(({ delay, delay_ms }) =>
    delay_ms === current.delay_ms ? "in use" : delay === recommended ? "advised" : "",
  );
  chart.tipAt = ({ cursor }) => {
    const outcome = outcomes[cursor.idx ?? -1];
    /** @type {(label: string, part: number) => HTMLElement} */
    const pair = (label, part) =>
      h(
        "div",
        { class: "pair" },
        h("span", {}, label),
        `${count(part)} (${percent(part / events)})`,
      );
    return (
      outcome && [
        h("strong", {}, `A delay of ${outcome.delay}`),
        pair("lost", outcome.late),
        pair("behind", outcome.behind),
      ]
    );
  };
  chart.draw(
    outcomes.map((it) => `${it.delay} loses ${it.late}`).join(", "),
    [places, outcomes.map((it) => it.behind / events), outcomes.map((it) => it.late / events)],
    {
      series: [{}, line("behind"), line("late")],
      scales: {
        x: { time: false, range: () => [-0.4, places.length - 0.9] },
        y: { range: (_, __, max) => [0, Math.max(0.01, max * 1.2)] },
      },
      axes: [
        axis({
          incrs: [1, 2, 3, 4],
          space: 44,
          grid: { show: false },
          values: (_, ticks) => ticks.map((tick) => outcomes[tick]?.delay ?? ""),
        }),
        axis({
          size: 44,
          space: (_plot, _axis, _min, _max, height) => Math.max(26, height / 7),
          values: (_, ticks) => ticks.map((tick) => percent(tick)),
        }),
      ],
      hooks: { drawAxes: [(plot) => plantFlags(plot, flags)] },
    },
    JSON.stringify([outcomes.map((it) => it.delay), flags]),
  );
}

/**
 * @param {uPlot} plot
 * @param {string[]} flags A label for each place, or none.
 */
function plantFlags(plot, flags) {
  const { ctx: pen, bbox } = plot;
  const unit = devicePixelRatio;
  pen.save();
  Object.assign(pen, { font: font(11 * unit, 600), textAlign: "center", textBaseline: "bottom" });
  flags.forEach((label, index) => {
    if (!label) return;
    const x = Math.round(plot.valToPos(index, "x", true));
    pen.fillStyle = colour(label === "in use" ? "text" : "good");
    pen.fillRect(x, bbox.top + 5 * unit, unit, bbox.height - 5 * unit);
    pen.fillText(label, x, bbox.top + 3 * unit);
  });
  pen.restore();
}
