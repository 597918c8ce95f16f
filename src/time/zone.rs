//! Time zones, from the database built into the binary so that every machine agrees.

use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use serde::{Deserialize, Serialize};

use super::calendar::{DAYS_PER_CYCLE, MILLIS_PER_DAY, MILLIS_PER_SECOND};
use super::{Duration, Instant, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Zone(TimeZone);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown time zone `{0}`; use an IANA name such as `Europe/Berlin` or `UTC`")]
pub struct UnknownZone(String);

impl Zone {
    pub const fn utc() -> Self {
        Self(TimeZone::UTC)
    }

    pub fn named(name: &str) -> Result<Self, UnknownZone> {
        if name.eq_ignore_ascii_case("UTC") {
            return Ok(Self::utc());
        }
        let zone = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown());
        zone.map(Self).ok_or_else(|| UnknownZone(name.chars().take(64).collect()))
    }

    pub fn name(&self) -> &str {
        self.0.iana_name().unwrap_or("UTC")
    }

    /// The offset in milliseconds that the zone called by this abbreviation, in the year around `near`.
    pub(super) fn offset_called(&self, abbreviation: &str, near: Timestamp) -> Option<i64> {
        [0, -91, 91, -182, 182].into_iter().find_map(|days| {
            let then = with_same_rules(near.millis().saturating_add(days * MILLIS_PER_DAY));
            let rule = self.0.to_offset_info(then);
            (rule.abbreviation() == abbreviation).then(|| millis(rule.offset()))
        })
    }

    /// What the zone's clocks show at an instant, in milliseconds since they showed 1970.
    pub fn to_local(&self, time: Timestamp) -> i64 {
        time.millis().saturating_add(millis(self.0.to_offset(with_same_rules(time.millis()))))
    }

    /// When the zone's clocks show `local`. If they do so twice, the first time; if they skip it,
    /// as if they had not been set forward yet.
    #[expect(clippy::wrong_self_convention, reason = "the inverse of `to_local`")]
    pub fn from_local(&self, local: i64) -> Timestamp {
        self.instant_of(local, 0).timestamp()
    }

    /// The highest that its clocks have shown by this instant. It stands still while an hour is repeated.
    pub fn highest_reading(&self, time: Timestamp) -> i64 {
        let local = self.to_local(time);
        match self.from_local(local) {
            first if first < time => {
                self.to_local(self.change_between(first, time) - Duration::MILLISECOND)
            }
            _ => local,
        }
    }

    /// When its clocks first show `local` or more.
    pub fn first_reaching(&self, local: i64) -> Timestamp {
        let time = self.from_local(local);
        match self.to_local(time).saturating_sub(local) {
            skipped @ 1.. => self.change_between(time - Duration::from_millis(skipped), time),
            _ => time,
        }
    }

    /// The first instant after the one change of its clocks that lies between the two.
    fn change_between(&self, before: Timestamp, after: Timestamp) -> Timestamp {
        let offset = |millis| self.0.to_offset(with_same_rules(millis));
        let (mut before, mut after) = (before.millis(), after.millis());
        while before.abs_diff(after) > 1 {
            let middle = before.midpoint(after);
            *if offset(middle) == offset(after) { &mut after } else { &mut before } = middle;
        }
        Timestamp::from_millis(after)
    }

    /// As [`Self::from_local`], but the result knows when its clock reading comes again.
    pub(super) fn instant_of(&self, local: i64, nanos: u32) -> Instant {
        if self.is_utc() {
            return Instant::new(Timestamp::from_millis(local), nanos);
        }
        let shown = Offset::UTC.to_datetime(with_same_rules(local));
        let (offset, repeats_after) = match self.0.to_ambiguous_timestamp(shown).offset() {
            AmbiguousOffset::Unambiguous { offset } => (offset, 0),
            AmbiguousOffset::Gap { before, .. } => (before, 0),
            AmbiguousOffset::Fold { before, after } => {
                (before, before.seconds().abs_diff(after.seconds()))
            }
        };
        let first = Timestamp::from_millis(local.saturating_sub(millis(offset)));
        Instant::new(first, nanos).repeating_after(repeats_after)
    }

    pub fn is_utc(&self) -> bool {
        self.0 == TimeZone::UTC
    }
}

impl TryFrom<String> for Zone {
    type Error = UnknownZone;

    fn try_from(name: String) -> Result<Self, UnknownZone> {
        Self::named(&name)
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.name().to_owned()
    }
}

fn millis(offset: Offset) -> i64 {
    i64::from(offset.seconds()) * MILLIS_PER_SECOND
}

/// jiff's range ends a day before ours. Far ahead a zone's rules repeat with the calendar, and
/// far back it has just one offset.
fn with_same_rules(millis: i64) -> jiff::Timestamp {
    const CYCLE: i64 = DAYS_PER_CYCLE * MILLIS_PER_DAY;
    const FAR_AHEAD: i64 = 10 * CYCLE;
    let millis = if millis > FAR_AHEAD { FAR_AHEAD + millis % CYCLE } else { millis };
    let second = millis.max(Timestamp::MIN.millis()).div_euclid(MILLIS_PER_SECOND);
    jiff::Timestamp::from_second(second).unwrap_or_default()
}
