//! Gives a user's process function each key's rows and timers, and keeps what it asks to be kept.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::sequence::{Next, Rule, Sequencer};
use super::{Context, Flow, Operator, Preparing, TooLarge};
use crate::engine::StateSize;
use crate::engine::agenda::rows_worth;
use crate::engine::chunk::{Chunk, Column};
use crate::engine::codec::{Reader, Unreadable, Writer, require};
use crate::engine::keying::{decode_values, spelling};
use crate::engine::row::Row;
use crate::engine::row_rejects::{RowReject, Site};
use crate::engine::slots::Pageable;
use crate::engine::state::{Loader, OwnSaver};
use crate::expr::{BadValue, Reaction, TimerChange, Value, json};
use crate::paged::Space;
use crate::plan::Process;
use crate::time::{Duration, Instant, Timestamp};

/// Of one key.
const MOST_TIMERS: usize = 10_000;
/// What a call counts as in the engine's budget, besides its state.
const ROWS_PER_CALL: isize = 16;

pub struct Processor {
    step: Process,
    /// No row is left, so a timer that set another could go on for ever.
    is_draining: bool,
}

#[derive(Default)]
pub struct KeyState {
    state: Vec<u8>,
    timers: BTreeSet<Timestamp>,
    /// That of its last event, for the reject of a timer.
    offset: u64,
}

pub fn build(step: Process, ttl: Option<Duration>, space: &Space) -> Box<dyn Operator> {
    let shape = (step.sequence.clone(), step.width);
    Box::new(Sequencer::new(Processor { step, is_draining: false }, shape, (None, ttl), space))
}

impl Processor {
    /// With no `arguments`, it is for a timer. If it fails, nothing has changed.
    fn call(
        &self,
        held: &mut KeyState,
        (key, time): (&[u8], Instant),
        arguments: Option<&[Value<'_>]>,
        context: &mut Context,
    ) -> Result<(), BadValue> {
        let (script, key) = (&self.step.script, Row::from_iter(decode_values(spelling(key))));
        *context.budget -= ROWS_PER_CALL * (1 + rows_worth(held.state.len()));
        let Reaction { rows, timers, state } =
            script.process((&key, time.timestamp(), &held.state), arguments)?;
        let cleared = timers.iter().rposition(|change| *change == TimerChange::ClearAll);
        let changes = &timers[cleared.unwrap_or(0)..];
        let set = changes.iter().filter(|change| matches!(change, TimerChange::Set(_))).count();
        if set + cleared.map_or(held.timers.len(), |_| 0) > MOST_TIMERS {
            return Err(BadValue::new(format_args!(
                "function `{}`: a key has at most {MOST_TIMERS} timers; round their times",
                script.name
            )));
        }
        // Rows of this time may have gone by, so a timer cannot be for it any more.
        let soonest = time.timestamp() + Duration::MILLISECOND;
        for change in changes {
            match *change {
                TimerChange::Set(_) if self.is_draining => {}
                TimerChange::Set(at) => _ = held.timers.insert(at.max(soonest)),
                TimerChange::Clear(at) => _ = held.timers.remove(&at),
                TimerChange::ClearAll => held.timers.clear(),
            }
        }
        held.state = state;
        for row in rows {
            let key = key.iter().map(Value::borrowed);
            context.emit(&Row::from_iter(key.chain(row).chain([Value::Time(time)])));
        }
        Ok(())
    }

    #[cold]
    fn reject(
        &self,
        bad: &BadValue,
        (offset, time, event): (u64, Timestamp, String),
        context: &mut Context,
    ) {
        let reject = RowReject {
            source: self.step.event.map_or(0, |it| it.source),
            offset: self.step.event.map(|_| offset),
            event,
            event_time: Some(time),
            detail: bad.to_string(),
        };
        let site = Site::Within(context.step, 0);
        context.rejects.put(&reject, (site, None), context.times, context.moment);
    }
}

/// Stands in for the event where there is none.
fn object<'a>(members: impl Iterator<Item = (&'a str, Value<'a>)>) -> String {
    let mut out = Vec::new();
    for (name, value) in members {
        out.push(if out.is_empty() { b'{' } else { b',' });
        json::write_string(name, &mut out);
        out.push(b':');
        value.write_json(&mut out);
    }
    out.extend_from_slice(if out.is_empty() { b"{}" } else { b"}" });
    String::from_utf8(out).unwrap_or_default()
}

impl Rule for Processor {
    type State = KeyState;

    fn prepare(&self, _: &Chunk, _: &mut Preparing) -> Result<Vec<Arc<Column>>, TooLarge> {
        Ok(Vec::new())
    }

    fn take(&mut self, held: &mut KeyState, next: Next, context: &mut Context) -> Flow {
        let value = |column: usize| next.input[column].get(next.row);
        let arguments = Row::from_iter(self.step.arguments.iter().map(|column| value(*column)));
        let offset = self.step.event.and_then(|it| value(it.offset).spelled_number()?.to_i64());
        let offset = offset.map_or(0, i64::unsigned_abs);
        match self.call(held, (next.key, next.time), Some(&arguments), context) {
            Ok(()) => held.offset = offset,
            Err(bad) => {
                let names = self.step.script.parameters.iter().map(|it| it.name.as_str());
                let event = match self.step.event.map(|it| value(it.whole)) {
                    Some(Value::Json(whole)) => whole.into_owned(),
                    _ => object(names.zip(arguments.iter().map(Value::borrowed))),
                };
                self.reject(&bad, (offset, next.time.timestamp(), event), context);
            }
        }
        Flow::Done
    }

    fn timer(&self, held: &KeyState) -> Option<Timestamp> {
        held.timers.first().copied()
    }

    fn on_timer(
        &mut self,
        held: &mut KeyState,
        (key, at): (&[u8], Timestamp),
        context: &mut Context,
    ) -> Flow {
        if held.timers.remove(&at)
            && let Err(bad) = self.call(held, (key, at.into()), None, context)
        {
            let key = Vec::from_iter(decode_values(spelling(key)).map(|part| part.to_json()));
            let key = Value::Json(format!("[{}]", key.join(",")).into());
            let timer = object([("key", key), ("timer", at.into())].into_iter());
            self.reject(&bad, (held.offset, at, timer), context);
        }
        Flow::Done
    }

    fn gives_on_timer(&self) -> bool {
        true
    }

    fn begin_drain(&mut self) {
        self.is_draining = true;
    }

    fn discard(&mut self, _: KeyState, _: &mut Context) {}

    fn is_idle(held: &KeyState) -> bool {
        held.state.is_empty() && held.timers.is_empty()
    }

    fn heap_bytes(held: &KeyState) -> usize {
        held.state.len() + 2 * held.timers.len() * size_of::<Timestamp>()
    }

    fn size(&self) -> StateSize {
        StateSize::default()
    }

    fn save(&mut self, _: &mut OwnSaver) {}

    fn load(&mut self, _: &mut Loader) -> Result<(), Unreadable> {
        Ok(())
    }
}

impl Pageable for KeyState {
    type Pool = Processor;

    fn write(&self, _: &Processor, writer: &mut Writer) {
        writer.put_bytes(&self.state);
        writer.put(&(&self.timers, self.offset));
    }

    fn read(_: &mut Processor, reader: &mut Reader) -> Result<Self, Unreadable> {
        let state = reader.take_bytes()?.to_vec();
        let (timers, offset): (BTreeSet<Timestamp>, u64) = reader.take()?;
        require(
            timers
                .iter()
                .all(|at| (Timestamp::MIN..=Timestamp::MAX + Duration::MILLISECOND).contains(at)),
        )?;
        Ok(Self { state, timers, offset })
    }
}
