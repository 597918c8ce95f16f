//! Three hours of 5,000 thermometers: what they send and when, and what must come of it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

pub const DEVICES: i64 = 5000;
/// A device reads its temperature once in each.
pub const TICKS: i64 = 72;
pub const TICK_MS: i64 = 150_000;
const WINDOW_MS: i64 = 2 * TICK_MS;
/// 2025-01-01T00:00:00Z
pub const START_MS: i64 = 1_735_689_600_000;
const DAY_MS: i64 = 86_400_000;
/// 2042-01-01T00:00:00Z
const WILD_MS: i64 = 2_272_147_200_000;

/// By device and the start of a window: the count and the sum of its readings.
pub type Totals = BTreeMap<(i64, i64), (i64, i64)>;

#[derive(Clone, Copy)]
pub struct Device(pub i64);

impl Device {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..DEVICES).map(Self)
    }

    /// How far its clock is off: it was never set, is 7 years ahead, or is 20 minutes fast or slow.
    fn clock_error(self) -> i64 {
        match self.0 % 53 {
            1 => -START_MS,
            2 => 2557 * DAY_MS,
            3 => 4 * WINDOW_MS,
            4 => -4 * WINDOW_MS,
            _ => 0,
        }
    }

    /// When it sends that reading. One in ten is offline for over two hours, from within a window.
    fn sent_at(self, tick: i64) -> i64 {
        let offline = 7 + self.0 % 3 * 2..62;
        if self.0 % 10 == 0 && offline.contains(&tick) { offline.end } else { tick }
    }

    /// Whether it overheats for half an hour, with a dip in between.
    pub fn has_episode(self) -> bool {
        self.0 % 7 == 0
    }

    /// `None` while it is switched off. A spike of one window is no episode.
    fn temperature(self, tick: i64) -> Option<i64> {
        let is_hot = match tick {
            24..30 | 32..38 => self.has_episode(),
            50..52 => self.0 % 11 == 0,
            _ => false,
        };
        let is_off = self.0 % 41 == 5 && (10..20).contains(&tick);
        (!is_off).then_some(if is_hot { 90 } else { 60 } + (self.0 + tick) % 5)
    }

    /// The times and temperatures of one tick. Once, a few devices stamp an extra reading 2042.
    fn readings(self, tick: i64) -> impl Iterator<Item = (i64, i64)> {
        let time = START_MS + self.clock_error() + tick * TICK_MS;
        let wild = (self.0 % 97 == 6 && tick == 27).then_some((WILD_MS, 60));
        wild.into_iter().chain(self.temperature(tick).map(|temperature| (time, temperature)))
    }

    /// When its episode begins by its own clock: at the end of the first hot window.
    pub fn episode_since(self) -> i64 {
        START_MS + self.clock_error() + 26 * TICK_MS
    }

    /// The windows from its first reading to its last.
    pub fn windows(self) -> impl Iterator<Item = i64> {
        (0..TICKS / 2).map(move |window| START_MS + self.clock_error() + window * WINDOW_MS)
    }
}

/// The events that reach the server in that tick.
pub fn arrivals(now: i64) -> Vec<Value> {
    let of_device = |device: Device| {
        let ticks = (0..=now).filter(move |tick| device.sent_at(*tick) == now);
        let readings = ticks.flat_map(move |tick| device.readings(tick));
        readings.map(move |(ts, temp)| json!({"device": device.0, "ts": ts, "temp": temp}))
    };
    Device::all().flat_map(of_device).collect()
}

pub fn totals() -> Totals {
    let mut totals = Totals::new();
    for device in Device::all() {
        for (time, temperature) in (0..TICKS).flat_map(|tick| device.readings(tick)) {
            let (count, sum) = totals.entry((device.0, time - time % WINDOW_MS)).or_default();
            (*count, *sum) = (*count + 1, *sum + temperature);
        }
    }
    totals
}
