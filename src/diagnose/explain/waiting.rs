//! What the watermark waits for, in a query whose input is sound.

use super::Explanation;
use super::facts::{Facts, SourceFacts};
use super::words::{count, quoted, span, time};
use crate::engine::{Due, PartitionView};
use crate::event::DEFAULT_PARTITION;
use crate::plan::{Origin, Schedule, Step, Strategy};
use crate::time::{ClockTime, Duration, Timestamp};

/// A partition that has not spoken for this long is called silent, and one that trails another by
/// this much, slow.
pub const NOTICEABLE: Duration = Duration::from_seconds(30);
const CHECK_CLOCK: &str =
    "check the sender's clock and time.timezone, or set watermark.cap_at_clock to false";

/// The rows that are due next, and the source that they wait for.
struct Wait<'a> {
    facts: &'a Facts<'a>,
    source: &'a SourceFacts<'a>,
    due: Due,
    /// The beginning of the sentence, such as `[01:30, 02:00) closes`.
    closes: String,
    /// An event time of this day needs no date.
    day: Timestamp,
}

/// `None` if no row waits for the watermark.
pub fn explain(facts: &Facts) -> Option<Explanation> {
    let (inspection, now) = (facts.inspection, facts.now.0);
    let any = inspection.fastest.as_ref().map_or(0, |fastest| fastest.source);
    let source = facts.sources.get(inspection.slowest_source.unwrap_or(any))?;
    let due = inspection.due?;
    let (closes, day) = match due.window {
        Some(window) => {
            let (start, end) = (time(window.start, now), time(window.end, window.start));
            (format!("[{start}, {end}) closes"), window.start)
        }
        None if matches!(facts.plan.steps.last(), Some(Step::Alert(_))) => {
            ("The alert looks at its next row or deadline".to_owned(), now)
        }
        None if facts.plan.steps.iter().any(|step| matches!(step, Step::Fill(_))) => {
            ("The next empty window is filled, or its key forgotten,".to_owned(), now)
        }
        None if facts.plan.steps.iter().any(|step| matches!(step, Step::TemporalJoin(_))) => {
            ("The next row that waits for its time is looked up".to_owned(), now)
        }
        None if facts.plan.steps.iter().any(|step| matches!(step, Step::FirstRow(_))) => {
            ("The next earliest row of a key is given".to_owned(), now)
        }
        None if facts.plan.steps.iter().any(|step| matches!(step, Step::Sort(_))) => {
            let times_out =
                |it: &Step| matches!(it, Step::Recognize(it) if it.pattern.shows_timeouts);
            let or =
                if facts.plan.steps.iter().any(times_out) { ", or a match times out," } else { "" };
            let has_timers = facts.plan.steps.iter().any(|step| matches!(step, Step::Process(_)));
            let or = if has_timers { ", or a timer fires," } else { or };
            (format!("The next row is put in order{or}"), now)
        }
        None => ("The next row that has no match is given".to_owned(), now),
    };
    let wait = Wait { facts, source, due, closes, day };
    let explanation = wait.explain();
    Some(wait.for_stopped_clock().or_else(|| wait.for_outage(&explanation)).unwrap_or(explanation))
}

impl Wait<'_> {
    fn explain(&self) -> Explanation {
        let (closes, name, inspection) = (&self.closes, &self.source.label, self.facts.inspection);
        let rule = self.source.rule;
        match (&rule.watermark.strategy, &rule.origin, &inspection.slowest) {
            (_, Origin::Query(upstream), _) => {
                let text = format!(
                    "{closes} when the watermark of query `{upstream}`, which this one reads, \
                     reaches {}. GET /v1/queries/{upstream}/watermark says what that waits for.",
                    self.time(self.due.at)
                );
                Explanation::new("waiting_for_query", text)
            }
            (Strategy::Never, ..) => {
                let text = format!(
                    "{closes} only at a drain, since the watermark of stream `{name}` never moves. \
                     POST {}, or replace the query with one that has a watermark.delay.",
                    self.facts.route("drain")
                );
                Explanation::new("no_watermark", text)
            }
            (Strategy::ProcessingTime { delay }, ..) => {
                self.for_clock(ClockTime(self.due.at + *delay), "the watermark follows the clock")
            }
            (.., Some(partition)) => self.for_partition(partition),
            _ if inspection.slowest_source.is_none() => self.with_all_idle(),
            _ => {
                let text = format!(
                    "{closes} only once stream `{name}` has sent an event with a usable time, since \
                     the watermark waits for every source. Send one, or set watermark.idle_timeout \
                     to go on without it."
                );
                Explanation::new("no_events", text)
            }
        }
    }

    fn for_stopped_clock(&self) -> Option<Explanation> {
        let text = format!(
            "{} no sooner than events bring it about, since the server's clock stands still at {}, \
             ahead of the machine's. If the machine is right, stop the server and run \
             `tidegate reset-clock`.",
            self.closes, self.facts.now
        );
        let needs_clock = self.facts.is_clock_still && self.facts.next_wake.is_some();
        needs_clock.then(|| Explanation::new("clock_stands_still", text))
    }

    /// `None` unless the clock would close it, were it not for an outage.
    fn for_outage(&self, otherwise: &Explanation) -> Option<Explanation> {
        let (source, since) = self.facts.inspection.unheard?;
        let SourceFacts { rule, label, .. } = self.facts.sources.get(source)?;
        let text = format!(
            "{} once stream `{label}` can be heard again. Since {} one of its sources is retrying, \
             failed or paused, or the disk is full, and that time is not taken for silence. GET \
             /v1/sources and /v1/status say which.",
            self.closes,
            time(since.0, self.facts.now.0)
        );
        let is_timed = rule.watermark.idle_timeout.is_some()
            || matches!(rule.watermark.strategy, Strategy::ProcessingTime { .. });
        (is_timed && otherwise.cause != "waiting_for_events")
            .then(|| Explanation::new("outage", text))
    }

    fn for_clock(&self, at: ClockTime, reason: &str) -> Explanation {
        let (closes, when) = (&self.closes, self.at_clock(at));
        let text = format!("{closes} {when}, with no further event: {reason}.");
        Explanation::routine("waiting_for_clock", text)
    }

    fn with_all_idle(&self) -> Explanation {
        let (rule, fastest) = (&self.source.rule.watermark, &self.facts.inspection.fastest);
        if let Some(explanation) = fastest.as_ref().and_then(|it| self.ahead_of_clock(it)) {
            return explanation;
        }
        if let Some(wake) = self.facts.next_wake.filter(|_| rule.advances_when_idle) {
            let reason = "every partition is idle, and watermark.on_idle is `advance`";
            return self.for_clock(wake, reason);
        }
        let text = format!(
            "{} when stream `{}` sends {}. Every partition is idle, and the watermark stays where \
             it is; set watermark.on_idle to `advance` to have the clock close it.",
            self.closes,
            self.source.label,
            self.what_it_takes(fastest.as_ref().map_or(Duration::ZERO, |it| it.delay))
        );
        Explanation::new("silent_stream", text)
    }

    fn for_partition(&self, partition: &PartitionView) -> Explanation {
        if self.has_passed(partition) {
            let text = format!(
                "{} at the next tick of watermark.interval or trigger.every: the events have come \
                 far enough, but the watermark is recomputed only then.",
                self.closes
            );
            return Explanation::routine("waiting_for_trigger", text);
        }
        self.ahead_of_clock(partition).unwrap_or_else(|| {
            let (who, what) = (self.who(partition), self.what_it_takes(partition.delay));
            let wait = format!("{} when {who} sends {what}{}.", self.closes, self.others());
            let why = self.why_not_yet(partition);
            let note = self.rejected_times_note().filter(|_| !why.is_routine);
            Explanation { text: format!("{wait} {}", why.text), ..why }.and(note)
        })
    }

    /// `None` unless the partition has sent what it takes, and only the cap at the clock holds it.
    fn ahead_of_clock(&self, partition: &PartitionView) -> Option<Explanation> {
        let (now, needed) = (self.facts.now.0, self.due.at + partition.delay);
        let highest = partition.highest.filter(|&highest| highest >= needed && needed > now)?;
        let text = format!(
            "{} {}: {} has sent times up to {}, {} ahead of the server's clock, and the watermark \
             does not run ahead of that; {CHECK_CLOCK}.",
            self.closes,
            self.at_clock(ClockTime(needed)),
            self.who(partition),
            self.time(highest),
            span(highest - now)
        );
        self.source.rule.watermark.cap_at_clock.then(|| Explanation::new("ahead_of_clock", text))
    }

    fn why_not_yet(&self, partition: &PartitionView) -> Explanation {
        if partition.last_seen.is_none() {
            return Explanation::new("awaited_partition", self.never_spoke(partition));
        }
        if let Some(lead) = partition.highest.map(|highest| highest - self.facts.now.0)
            && lead >= NOTICEABLE
            && self.source.rule.watermark.cap_at_clock
        {
            let text = format!(
                "Its times run {} ahead of the server's clock, which must get there too; \
                 {CHECK_CLOCK}.",
                span(lead)
            );
            return Explanation::new("ahead_of_clock", text);
        }
        self.silent(partition)
            .or_else(|| self.slow(partition))
            .unwrap_or_else(|| self.busy(partition))
    }

    fn silent(&self, partition: &PartitionView) -> Option<Explanation> {
        let silence = span(self.silence(partition)?);
        let takes_over = |leader| self.has_passed(leader) || self.silence(leader).is_none();
        let is_alone = !self.leader(partition).is_some_and(takes_over);
        let remedy = self.remedy_for_silence(partition, is_alone);
        let cause = if is_alone { "silent_stream" } else { "silent_partition" };
        Some(Explanation::new(cause, format!("It has been silent for {silence}; {remedy}.")))
    }

    fn slow(&self, partition: &PartitionView) -> Option<Explanation> {
        let leader = self.leader(partition).filter(|leader| self.has_passed(leader))?;
        let gap = leader.watermark.timestamp()? - partition.watermark.timestamp()?;
        let is_past_max_lag = self.source.rule.watermark.max_lag.is_some_and(|most| gap > most);
        let remedy = if is_past_max_lag {
            " It spoke before the watermark had passed it, so watermark.max_lag leaves it out only \
             if it is a year behind, goes on sending and does not gain on the clock; a query \
             registered with \"start\": \"latest\" begins anew."
        } else {
            ""
        };
        let text = format!(
            "It is {} behind {}, and the slowest sets the watermark; check its sender's backlog \
             and clock, or have it send heartbeats.{remedy}",
            span(gap),
            self.who(leader)
        );
        (gap >= NOTICEABLE).then(|| Explanation::new("slow_partition", text))
    }

    /// The fastest partition, if it is further than this one.
    fn leader(&self, partition: &PartitionView) -> Option<&PartitionView> {
        self.facts.inspection.fastest.as_ref().filter(|it| it.watermark > partition.watermark)
    }

    fn busy(&self, partition: &PartitionView) -> Explanation {
        match self.source.rule.watermark.strategy {
            Strategy::Heartbeats => {
                let route = format!("/v1/streams/{}/heartbeats", self.source.label);
                let text = format!("Events do not move this watermark; POST {route} does.");
                Explanation::new("waiting_for_heartbeat", text)
            }
            Strategy::Punctuated { .. } => {
                let text = "No other event moves this watermark; check that such events are sent.";
                Explanation::new("waiting_for_marker", text)
            }
            _ => Explanation::routine("waiting_for_events", self.so_far(partition)),
        }
    }

    fn so_far(&self, PartitionView { highest, delay, .. }: &PartitionView) -> String {
        let mut text = highest
            .map_or("It has sent only heartbeats or backfill".to_owned(), |highest| {
                format!("Its latest is at {}", self.time(highest))
            });
        if *delay > Duration::ZERO {
            text += &format!(", and the watermark's delay is {delay}");
        }
        text + "; if no more will come, send a heartbeat or drain the query."
    }

    fn never_spoke(&self, partition: &PartitionView) -> String {
        let declared = &self.source.rule.partitions;
        let stray = (self.facts.inspection.fastest.as_ref())
            .filter(|other| other.source == partition.source && !declared.contains(&other.name));
        let remedy = match stray {
            Some(other) if other.name == DEFAULT_PARTITION => {
                "events come with no partition, so name theirs with ?partition= or the stream's \
                 partition_field"
                    .to_owned()
            }
            Some(other) => format!(
                "events come in {}, which is not declared, so check both names, or {}",
                quoted(&other.name),
                self.remedy_for_silence(partition, false)
            ),
            None => self.remedy_for_silence(partition, false),
        };
        format!("The stream declares it, but it has never spoken; {remedy}.")
    }

    /// A partition that `is_alone` has no other that would close the window once it is left out.
    fn remedy_for_silence(&self, partition: &PartitionView, is_alone: bool) -> String {
        let advances = self.source.rule.watermark.advances_when_idle;
        match partition.idle_from.map(|idle| self.at_clock(idle)) {
            Some(idle) if !is_alone => {
                format!("wait for watermark.idle_timeout to leave it out {idle}")
            }
            Some(idle) if advances => format!("it goes idle {idle}, and then the clock takes over"),
            Some(_) => "set watermark.on_idle to `advance` to have the clock close it".to_owned(),
            None if is_alone => "set watermark.idle_timeout, with on_idle `advance`, to have the \
                                 clock close it, or drain the query if no more will come"
                .to_owned(),
            None => "set watermark.idle_timeout to go on without it".to_owned(),
        }
    }

    fn rejected_times_note(&self) -> Option<String> {
        let counts = self.facts.status.counts;
        let rejected = Some(counts.bad_time + counts.future).filter(|count| *count > 0)?;
        Some(format!(
            "The query has also rejected the time of {}, and those move no watermark: see GET {}.",
            count(rejected, "event"),
            self.facts.route("rejects")
        ))
    }

    /// `None` if it is too short to speak of. Between ticks a query hears nothing of what is sent.
    fn silence(&self, partition: &PartitionView) -> Option<Duration> {
        let least = match self.facts.plan.trigger.schedule {
            Schedule::Continuous => NOTICEABLE,
            Schedule::Interval(every) => NOTICEABLE.max(every + every),
            Schedule::AvailableNow => return None,
        };
        Some(self.facts.now.0 - partition.last_seen?.0).filter(|silence| *silence >= least)
    }

    fn has_passed(&self, partition: &PartitionView) -> bool {
        partition.watermark.has_reached(self.due.at)
    }

    fn what_it_takes(&self, delay: Duration) -> String {
        let time = self.time(self.due.at + delay);
        match self.source.rule.watermark.strategy {
            Strategy::Heartbeats => format!("a heartbeat of {time} or later"),
            _ if let Some(call) = self.source.rule.generator() => {
                format!(
                    "an event for which the function `{}` gives {time} or later",
                    call.script.name
                )
            }
            Strategy::Punctuated { .. } => {
                format!("an event that satisfies watermark.when and marks {time} or later")
            }
            _ => format!("an event at or after {time}"),
        }
    }

    fn who(&self, partition: &PartitionView) -> String {
        let (sources, name) = (&self.facts.sources, quoted(&partition.name));
        let stream = sources.get(partition.source).map_or("", |source| &source.label);
        let is_one_each = self.facts.inspection.partition_count <= sources.len();
        if is_one_each && partition.name == DEFAULT_PARTITION {
            format!("stream `{stream}`")
        } else if sources.len() > 1 {
            format!("partition {name} of `{stream}`")
        } else {
            format!("partition {name}")
        }
    }

    fn others(&self) -> String {
        match self.facts.inspection.lagging {
            0 | 1 => String::new(),
            all => format!(", as must {}", count(all as u64 - 1, "other partition")),
        }
    }

    fn time(&self, instant: Timestamp) -> String {
        time(instant, self.day)
    }

    /// `at 02:10, in 5 minutes`
    fn at_clock(&self, at: ClockTime) -> String {
        let now = self.facts.now.0;
        format!("at {}, in {}", time(at.0, now), span((at.0 - now).max(Duration::ZERO)))
    }
}
