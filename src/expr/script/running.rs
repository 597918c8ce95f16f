//! Runs calls in this thread's realm, so that none can tell what ran there before.
//!
//! Earlier calls leave garbage, gaps in the heap, and QuickJS's count of steps in mid-cycle. All that
//! moves a call's counts only a little. So a call first runs under limits far below the real ones, and
//! if it keeps within those it would have kept within the real ones anywhere. If not, it is run again
//! in a new realm, where its counts are always the same.

use std::cell::RefCell;

use super::{Script, runaways};
use crate::expr::BadValue;
use crate::unchecked::javascript::{Cause, Limit, Limits, Realm, Source, Stop, Token, Tokens};

const LIMITS: Limits =
    Limits { steps: if cfg!(test) { 500_000 } else { 5_000_000 }, bytes: 64 << 20 };
const IN_A_USED_REALM: Limits = Limits { steps: LIMITS.steps / 5, bytes: 12 << 20 };
/// A realm that holds more after a call is dropped.
const KEPT_BYTES: usize = 8 << 20;
/// Of a call's value, or of its rows and state together.
const MOST_RESULT_BYTES: usize = 1 << 20;
const LONGEST_MESSAGE: usize = 300;

const PRELUDE: &str = include_str!("prelude.js");

thread_local!(static USED: RefCell<Option<Realm>> = const { RefCell::new(None) });

pub(super) fn compile(source: &Source) -> Result<(), Stop> {
    Realm::new(PRELUDE)?.compile(source, LIMITS)
}

pub(super) fn call(source: &Source, arguments: &[Token<'_>]) -> Result<Tokens<'static>, Stop> {
    USED.with_borrow_mut(|used| {
        let tried = used
            .as_mut()
            .map(|it| it.call(source, arguments, (IN_A_USED_REALM, MOST_RESULT_BYTES)));
        let outcome = match tried {
            None | Some(Err(Stop { cause: Cause::Passed(_), .. })) => {
                *used = None;
                used.insert(Realm::new(PRELUDE)?).call(
                    source,
                    arguments,
                    (LIMITS, MOST_RESULT_BYTES),
                )
            }
            Some(outcome) => outcome,
        };
        used.take_if(|realm| !realm.is_reusable_within(KEPT_BYTES));
        outcome
    })
}

pub(super) fn describe(cause: &Cause) -> String {
    match cause {
        Cause::Thrown(message) if message.len() > LONGEST_MESSAGE => {
            format!("{}…", &message[..message.floor_char_boundary(LONGEST_MESSAGE)])
        }
        Cause::Thrown(message) => message.clone(),
        Cause::Passed(Limit::Steps) => {
            format!("the call took more than {} steps; look for an endless loop", LIMITS.steps)
        }
        Cause::Passed(Limit::Memory) => {
            format!("the call took more than {} MiB of memory; hold less", LIMITS.bytes >> 20)
        }
    }
}

impl Script {
    pub(super) fn run(&self, arguments: &[Token<'_>]) -> Result<Tokens<'static>, BadValue> {
        if runaways::is_cut_off() {
            return Err(self.bad("the query has failed"));
        }
        call(&self.0.1, arguments).map_err(|Stop { cause, line }| {
            // QuickJS does not know where it was when it is interrupted.
            let line = line.filter(|_| !matches!(cause, Cause::Passed(Limit::Steps)));
            let place = line.map(|line| format!(", line {line}")).unwrap_or_default();
            let message = format!("function `{}`{place}: {}", self.name, describe(&cause));
            if matches!(cause, Cause::Passed(_)) {
                runaways::note(&message);
            }
            BadValue::new(message)
        })
    }

    #[cold]
    pub(super) fn bad(&self, cause: impl std::fmt::Display) -> BadValue {
        BadValue::new(format_args!("function `{}`: {cause}", self.name))
    }
}
