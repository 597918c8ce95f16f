//! Partitions in a checkpoint.

use super::{Partition, Partitions, STAND_IN};
use crate::engine::codec::{Reader, Unreadable, Writer, require};
use crate::engine::watermark::adaptive::Disorder;
use crate::engine::watermark::mark::Mark;
use crate::plan::{Source, Strategy};
use crate::time::{ClockTime, Watermark};

impl Partitions {
    pub fn save(&self, writer: &mut Writer) {
        writer.put(&(self.last_activity, self.all.len()));
        for Partition { name, mark, quiet_since, has_spoken, is_held, disorder, .. } in &self.all {
            writer.put(&(name, mark.floor, mark.highest, mark.delay));
            writer.put(&(quiet_since, has_spoken, is_held, disorder.is_some()));
            if let Some(disorder) = disorder {
                disorder.save(writer);
            }
        }
    }

    pub fn load(&mut self, reader: &mut Reader, now: ClockTime) -> Result<(), Unreadable> {
        let is_capped = self.all[STAND_IN].mark.is_capped;
        self.last_activity = reader.take()?;
        let mut all = Vec::new();
        for _ in 0..reader.take_count()? {
            let (name, floor, highest, delay) = reader.take()?;
            let mut partition = Partition::new(name, Mark { floor, highest, delay, is_capped });
            (partition.quiet_since, partition.has_spoken, partition.is_held) = reader.take()?;
            if reader.take()? {
                partition.disorder = Some(Box::new(Disorder::load(reader)?));
            }
            all.push(partition);
        }
        self.replace_all(all.into_iter(), now);
        require(self.all.len() == self.names.len() + 1)
    }

    pub fn save_exceptions(&self, writer: &mut Writer) {
        let behind = Vec::from_iter((0..self.all.len()).filter(|id| self.all[*id].is_behind));
        let paces =
            self.all.iter().enumerate().filter_map(|(id, it)| Some((id, it.pace.as_ref()?)));
        writer.put(&(self.outage, self.unheard, behind, self.furthest, Vec::from_iter(paces)));
    }

    pub fn load_exceptions(
        &mut self,
        reader: &mut Reader,
        now: ClockTime,
    ) -> Result<(), Unreadable> {
        let (behind, paces): (Vec<usize>, Vec<(usize, _)>);
        (self.outage, self.unheard, behind, self.furthest, paces) = reader.take()?;
        for (id, pace) in paces {
            self.all.get_mut(id).ok_or(Unreadable)?.pace = Some(pace);
        }
        for id in behind {
            self.all.get_mut(id).ok_or(Unreadable)?.is_behind = true;
        }
        self.refresh_all(now);
        Ok(())
    }

    /// Once they are loaded, for a source whose delay may be another. `watermark` is the query's.
    pub fn follow_delay_of(&mut self, source: &Source, watermark: Watermark, now: ClockTime) {
        let Strategy::Bounded { delay } = source.watermark.strategy else { return };
        for Partition { mark, .. } in self.all.iter_mut().filter(|it| it.mark.delay != delay) {
            // A longer delay must not leave a partition behind the watermark that it has made.
            mark.floor = mark.floor.max(mark.at(now).min(watermark));
            mark.delay = delay;
        }
        self.refresh_all(now);
    }

    /// For a checkpoint that does not say which partitions are behind.
    pub fn judge_all(&mut self, watermark: Watermark, now: ClockTime) {
        self.furthest = self.all.iter().map(|it| it.mark.at(now)).fold(self.furthest, Ord::max);
        (0..self.all.len()).for_each(|id| self.judge_lag(id, watermark));
        self.refresh_all(now);
    }
}
