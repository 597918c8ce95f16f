//! Saves the engine between micro-batches, and brings it back.

use std::sync::Arc;

use super::codec::{Reader, Unreadable, Writer, require};
use super::{Counts, Engine, Failure};
use crate::plan::Plan;
use crate::time::Timestamp;

impl Engine {
    /// The state, in parts. A large window that has not changed gives the same parts again.
    pub fn snapshot(&self) -> Vec<Vec<u8>> {
        let mut writer = Writer::default();
        writer.put(&(self.clock, self.shown_clock, self.last_tick, self.publisher.watermark));
        writer.put(&(self.course, self.commands_done, &self.cursors));
        writer.put(&(self.has_started, self.has_read, self.is_finished));
        self.counts.save(&mut writer);
        self.watermarks.iter().for_each(|source| source.save(&mut writer));
        self.backlogs.save(&mut writer);
        self.graph.save(&mut writer);
        writer.cut();
        self.watermarks.iter().for_each(|source| source.save_exceptions(&mut writer));
        self.graph.save_additions(&mut writer);
        self.highest_times.iter().for_each(|times| times.save(&mut writer));
        writer.finish()
    }

    /// # Errors
    /// [`Failure::Damaged`] unless `parts` are a snapshot of the same plan.
    pub fn restore(
        plan: Arc<Plan>,
        parts: &[Vec<u8>],
        max_state_bytes: u64,
    ) -> Result<Self, Failure> {
        let mut engine = Self::new(plan, &[], max_state_bytes);
        engine.load(Reader::new(parts)).map_err(|Unreadable| Failure::Damaged)?;
        Ok(engine)
    }

    fn load(&mut self, mut reader: Reader) -> Result<(), Unreadable> {
        let watermark;
        (self.clock, self.shown_clock, self.last_tick, watermark) = reader.take()?;
        (self.course, self.commands_done, self.cursors) = reader.take()?;
        (self.has_started, self.has_read, self.is_finished) = reader.take()?;
        require(self.cursors.len() == self.plan.sources.len())?;
        require(Timestamp::checked(self.clock.0.millis()).is_some())?;
        self.publisher.watermark = watermark;
        self.publisher.passed_on = watermark - self.graph.output_lag();
        self.counts = Counts::load(&mut reader)?;
        for source in &mut self.watermarks {
            source.load(&mut reader, self.clock)?;
        }
        self.backlogs.load(&mut reader, &self.watermarks)?;
        self.graph.load(&mut reader, watermark)?;
        let has_additions = !reader.buffer().is_empty();
        for source in &mut self.watermarks {
            source.load_exceptions(&mut reader, watermark, self.clock)?;
        }
        if has_additions {
            self.graph.load_additions(&mut reader)?;
            self.highest_times.iter_mut().try_for_each(|times| times.load(&mut reader))?;
        }
        reader.finish()
    }
}
