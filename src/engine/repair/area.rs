//! Which results a repair compares, and which events it reads for them.

use super::reach::{Extent, Reach};
use super::{Span, Spans};
use crate::time::{Duration, Timestamp, Watermark};

/// Each costs two looks at all sessions that are held.
const MOST_SESSION_AREAS: usize = 16;
/// A margin begins at so many gaps, and grows by this factor.
const MARGIN_GROWTH: i64 = 4;

#[derive(Clone, Copy, Debug)]
pub struct Area {
    /// The times of the events that it repairs.
    pub events: Span,
    /// The anchors of the results that it compares.
    pub focus: Span,
    /// How far a session that is in focus may lie outside it.
    margin: Duration,
}

/// The results that can no longer change are compared as of a repair's beginning. The others, and
/// the state behind them, as of its end.
#[derive(Default)]
pub struct Areas {
    pub closed: Vec<Area>,
    pub open: Option<Area>,
}

fn grown(margin: Duration) -> Duration {
    Duration::from_millis(margin.millis().saturating_mul(MARGIN_GROWTH))
}

impl Area {
    fn of(events: Span, reach: &Reach) -> Self {
        let margin = grown(reach.gap.unwrap_or_default());
        Self { events, focus: reach.changed_by(events), margin }
    }

    pub fn cover(&self) -> Span {
        self.focus.widened(self.margin)
    }

    pub fn needs(&self, reach: &Reach) -> Span {
        reach.needed_for(self.cover())
    }

    pub fn with(self, other: Self) -> Self {
        let (events, focus) = (self.events.with(other.events), self.focus.with(other.focus));
        Self { events, focus, margin: self.margin.max(other.margin) }
    }

    /// A session is put right whole, so the late events in it must all be this area's.
    fn taking_in(self, damage: impl Iterator<Item = Span>, reach: &Reach) -> Self {
        damage.fold(self, |area, span| area.with(Self::of(span, reach)))
    }

    /// A larger area, if sessions in focus start as early as `start`.
    pub fn grown_back(self, start: Timestamp, damage: &Spans, reach: &Reach) -> Option<Self> {
        let earlier = damage.iter().filter_map(|span| span.before(self.events.first));
        let mut within = earlier.filter(|span| reach.changed_by(*span).last >= start).peekable();
        let edge = self.cover().first;
        let is_cut = edge > Timestamp::MIN && start - reach.gap.unwrap_or_default() < edge;
        let margin = if is_cut { grown(self.margin) } else { self.margin };
        let has_damage = start <= self.focus.last && within.peek().is_some();
        (is_cut || has_damage).then(|| Self { margin, ..self }.taking_in(within, reach))
    }

    /// By when all sessions in focus must have ended.
    pub fn deadline(&self, damage: &Spans, reach: &Reach) -> Timestamp {
        let next = self.later_damage(damage, reach).next();
        next.map_or(self.cover().last, |span| reach.changed_by(span).first.max(self.focus.last))
    }

    /// A larger area, for when they have not.
    pub fn grown_forward(self, damage: &Spans, reach: &Reach) -> Self {
        match self.later_damage(damage, reach).next() {
            Some(_) => self.taking_in(self.later_damage(damage, reach), reach),
            None => Self { margin: grown(self.margin), ..self },
        }
    }

    fn later_damage(self, damage: &Spans, reach: &Reach) -> impl Iterator<Item = Span> {
        let later = damage.iter().filter_map(move |span| span.after(self.events.last));
        later.filter(move |span| reach.changed_by(*span).first <= self.cover().last)
    }
}

impl Areas {
    /// `harmful` are the times at which the state may lack events. `gone` has reached the end of each
    /// window that takes no more of them.
    pub fn of(targets: &Spans, harmful: &Spans, gone: Watermark, reach: &Reach) -> Self {
        let mut targets = targets.clone();
        match reach.extent {
            _ if targets.is_empty() => return Self::default(),
            Extent::Nothing => return Self::default(),
            Extent::Whole => {
                return Self { closed: Vec::new(), open: Some(Area::of(Span::ALL, reach)) };
            }
            Extent::Local if reach.is_local_by_key => {
                let open = targets.hull().map(|span| Area::of(span, reach));
                return Self { closed: Vec::new(), open };
            }
            Extent::Local if reach.gap.is_some() => {
                targets.shrink_to(MOST_SESSION_AREAS);
                let closed = targets.iter().map(|span| Area::of(span, reach)).collect();
                return Self { closed, open: None }.settled(gone, reach);
            }
            Extent::Local => {}
        }
        let (frontier, mut areas) = (frontier(gone), Self::default());
        let is_harmful =
            |span: Span| targets.overlaps(span) && reach.changed_by(span).last >= frontier;
        let rebuilds = gone != Watermark::End && harmful.iter().any(is_harmful);
        for area in targets.iter().map(|span| Area::of(span, reach)) {
            // With nothing in focus, it only stops its events counting as lost.
            let nothing = Span::at(Span::ALL.first);
            areas
                .closed
                .push(Area { focus: area.focus.before(frontier).unwrap_or(nothing), ..area });
            if rebuilds && area.focus.last >= frontier {
                let open = Area { focus: Span { first: frontier, ..Span::ALL }, ..area };
                areas.open = Some(areas.open.map_or(open, |known| known.with(open)));
            }
        }
        areas
    }

    /// Joins the areas of sessions that have grown into each other, or up to the watermark.
    pub fn settled(mut self, gone: Watermark, reach: &Reach) -> Self {
        if reach.gap.is_none() {
            return self;
        }
        self.closed.extend(self.open.take());
        self.closed.sort_by_key(|area| area.cover().first);
        let (frontier, mut closed) = (frontier(gone), Vec::<Area>::new());
        for mut area in self.closed {
            loop {
                if area.cover().last >= frontier {
                    area.focus = area.focus.with(Span { first: frontier, ..Span::ALL });
                }
                let is_near = |earlier: &mut Area| earlier.cover().last >= area.cover().first;
                let Some(earlier) = closed.pop_if(is_near) else { break };
                area = area.with(earlier);
            }
            closed.push(area);
        }
        let open = closed.pop_if(|area| area.cover().last >= frontier);
        Self { closed, open }
    }
}

/// The earliest anchor of a result that can still change.
fn frontier(gone: Watermark) -> Timestamp {
    match gone {
        Watermark::Unknown => Span::ALL.first,
        Watermark::At(time) => time,
        Watermark::End => Span::ALL.last,
    }
}
