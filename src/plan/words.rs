//! Phrases that the descriptions of steps share.

use super::StepId;
use crate::expr::Expr;

pub const UNTIL_CLOSED: &str = "until the watermark reaches the window's end";

pub fn step_name(step: StepId) -> String {
    format!("step {}", step + 1)
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn conditions(predicate: &Expr) -> String {
    counted(if let Expr::And(all) = predicate { all.len() } else { 1 }, "condition")
}
