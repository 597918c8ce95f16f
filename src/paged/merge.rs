//! Which runs to merge, and merging them a slice at a time.

use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};

use super::cursor::Merged;
use super::run::{Reuse, Run, Summary, Writer};
use super::stack::{Layer, Layers, Stack};
use super::{Fault, Space};

/// So many runs of about one size are merged.
const TIER_RUNS: usize = 4;
/// What an entry costs a merge, besides its bytes.
const BYTES_PER_ENTRY: u64 = 16;
const LARGE_MERGE_BYTES: u64 = 1 << 20;

/// What a layer holds, as far as that is known without reading it.
#[derive(Clone, Copy)]
pub struct Weight {
    /// Before its cut, and after.
    cut: u64,
    kept: u64,
    tombstone_bytes: u64,
    hidden_bytes: u64,
}

impl Weight {
    /// `None` until it is written.
    pub fn of(layer: &Layer) -> Result<Option<Self>, Fault> {
        let Some(pages) = layer.run.pages() else { return Ok(None) };
        let summary = &pages.summary;
        let cut = if *layer.cut > *summary.first { pages.offset_of(&layer.cut)? } else { 0 };
        let kept = summary.length.saturating_sub(cut);
        let share_kept = |bytes: f64| (bytes * kept as f64 / summary.length as f64) as u64;
        let tombstones = summary.tombstones as f64 / summary.entries as f64;
        Ok(Some(Self {
            cut,
            kept,
            tombstone_bytes: (tombstones * kept as f64) as u64,
            hidden_bytes: share_kept(summary.hidden_bytes as f64),
        }))
    }
}

/// `is_all` if the first is the table's oldest layer.
pub fn choose(layers: &[Weight], is_all: bool, space: &Space) -> Option<Range<usize>> {
    let whole = (is_all && is_worth_merging_whole(layers)).then_some(0..layers.len());
    let mostly_cut = layers.iter().position(|layer| layer.cut > layer.kept).map(|at| at..at + 1);
    let tiers = (TIER_RUNS..=layers.len()).rev().filter_map(|end| tier(&layers[..end], space));
    whole.into_iter().chain(mostly_cut).chain(tiers).find(|chosen| {
        let bytes = layers[chosen.clone()].iter().map(|layer| layer.kept).sum();
        bytes < LARGE_MERGE_BYTES || space.files().has_room(bytes)
    })
}

/// Whether a third is dead. Or the newer layers outweigh the oldest, which bounds the number of
/// runs, and the disk too if the estimates are wrong.
fn is_worth_merging_whole(layers: &[Weight]) -> bool {
    let Some((oldest, newer)) = layers.split_first() else { return false };
    let sum = |bytes: fn(&Weight) -> u64| newer.iter().map(bytes).fold(0, u64::saturating_add);
    let spent = layers.iter().map(|it| it.tombstone_bytes).fold(0, u64::saturating_add);
    let dead = spent.saturating_add(sum(|it| it.hidden_bytes));
    let kept = sum(|it| it.kept);
    kept >= oldest.kept || dead >= kept.saturating_add(oldest.kept).div_ceil(3)
}

/// The newest layers, as far back as each is not much larger than all after it.
fn tier(layers: &[Weight], space: &Space) -> Option<Range<usize>> {
    let mut sum = 0;
    let fits = |layer: &&Weight| {
        let fits = sum == 0 || layer.kept <= sum + sum / 4 + space.sizes().block as u64;
        sum += layer.kept;
        fits
    };
    let count = layers.iter().rev().take_while(fits).count();
    (count >= TIER_RUNS).then_some(layers.len() - count..layers.len())
}

pub struct Merge {
    stack: Weak<Stack>,
    pub inputs: Layers,
    /// Then its tombstones have nothing left to hide.
    has_oldest: bool,
    progress: Mutex<Progress>,
}

enum Progress {
    Waiting,
    Begun(Box<(Merged<'static>, Writer)>),
    Over,
}

impl Merge {
    pub fn new(stack: &Arc<Stack>, inputs: &[Layer], has_oldest: bool) -> Arc<Self> {
        let (stack, inputs) = (Arc::downgrade(stack), Arc::new(inputs.to_vec()));
        Arc::new(Self { stack, inputs, has_oldest, progress: Mutex::new(Progress::Waiting) })
    }

    /// Merges about so many bytes, and says whether it is over.
    pub fn advance(&self, bytes: u64) -> bool {
        let Some(stack) = self.stack.upgrade() else { return true };
        let mut progress = self.progress.lock();
        let outcome = match std::mem::replace(&mut *progress, Progress::Over) {
            Progress::Over => return true,
            Progress::Begun(work) => Ok(work),
            Progress::Waiting => Merged::seek(None, Arc::clone(&self.inputs), &[], Reuse::Never)
                .map(|entries| Box::new((entries, Writer::new(stack.space.clone())))),
        };
        let outcome = outcome.and_then(|work| self.copy(work, bytes, &stack));
        *progress = stack.space.note(outcome).unwrap_or(Progress::Over);
        let is_over = matches!(*progress, Progress::Over);
        // A table that helps must not wait while the pager takes slice after slice.
        MutexGuard::unlock_fair(progress);
        is_over
    }

    fn copy(
        &self,
        mut work: Box<(Merged<'static>, Writer)>,
        mut bytes: u64,
        stack: &Arc<Stack>,
    ) -> Result<Progress, Fault> {
        let (entries, writer) = &mut *work;
        while let Some((key, value)) = entries.entry() {
            if bytes == 0 {
                return Ok(Progress::Begun(work));
            }
            if value.is_some() || !self.has_oldest {
                writer.add((key, value))?;
            }
            let length = key.len() + value.map_or(0, <[u8]>::len);
            bytes = bytes.saturating_sub(length as u64 + BYTES_PER_ENTRY);
            entries.advance()?;
        }
        // What the inputs hid of each other is gone now.
        let summaries = self.inputs.iter().filter_map(|it| Some(&it.run.pages()?.summary));
        let sum =
            |bytes: fn(&Summary) -> u64| summaries.clone().map(bytes).fold(0, u64::saturating_add);
        let dropped = sum(|it| it.length).saturating_sub(work.1.length());
        let hidden_bytes =
            if self.has_oldest { 0 } else { sum(|it| it.hidden_bytes).saturating_sub(dropped) };
        stack.install(&self.inputs, work.1.finish(hidden_bytes)?.map(Run::of));
        Ok(Progress::Over)
    }
}
