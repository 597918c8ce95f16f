//! Prints figures as they are measured.

use std::fmt::Display;

use super::usage::Usage;
use crate::Result;
use crate::options::Options;

#[derive(Clone, Copy)]
pub enum Target {
    None,
    AtLeast(f64),
    AtMost(f64),
}

pub fn figure(what: &str, value: f64, unit: &str, target: Target) {
    let judge = |sign, bound, is_met| {
        format!("target {sign} {:<10} {}", number(bound), if is_met { "met" } else { "MISSED" })
    };
    let verdict = match target {
        Target::None => String::new(),
        Target::AtLeast(bound) => judge(">=", bound, value >= bound),
        Target::AtMost(bound) => judge("<=", bound, value <= bound),
    };
    println!("{}", format!("  {what:<38}{:>12} {unit:<13}{verdict}", number(value)).trim_end());
}

/// Prints a rate with its cost, and returns it.
pub fn rate(what: &str, events: u64, usage: &Usage, target: Target) -> f64 {
    let rate = events as f64 / usage.seconds;
    figure(what, rate, "events/s", target);
    note(format_args!("{} events in {usage}", number(events as f64)));
    rate
}

/// Prints the median of `--runs` ratios. Each run takes its two rates one right after the other, so
/// that a machine whose speed drifts slows both.
pub fn ratio(
    options: &Options,
    what: &str,
    target: Target,
    mut run: impl FnMut() -> Result<f64>,
) -> Result {
    let mut ratios = (0..options.runs).map(|_| run()).collect::<Result<Vec<_>>>()?;
    ratios.sort_by(f64::total_cmp);
    let median = ratios[(ratios.len() - 1) / 2].midpoint(ratios[ratios.len() / 2]);
    figure(what, median, "times", target);
    note(format_args!("the median of {ratios:.2?}"));
    Ok(())
}

pub fn note(text: impl Display) {
    println!("      {text}");
}

fn number(value: f64) -> String {
    if value < 100.0 {
        return format!("{value:.2}");
    }
    let mut digits = format!("{value:.0}");
    for place in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(place, ',');
    }
    digits
}
