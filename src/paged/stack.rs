//! The runs of one table. It is shared with the pager, so a table that is idle is merged too.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use parking_lot::Mutex;

use super::merge::{self, Merge, Weight};
use super::run::{Reuse, Run};
use super::{Fault, Space};

/// With more layers, a table merges for itself: more for each byte that it adds, the more there are.
const LAYERS_WITH_PAGER: usize = 14;
const LAYERS_ALONE: usize = 2;
const MERGED_PER_ADDED: u64 = 2;
/// A smaller run is not worth a checkpoint of its own to be rid of.
const LARGE_RUN_BYTES: u64 = 256 << 10;

#[derive(Clone)]
pub struct Layer {
    pub run: Arc<Run>,
    /// The run's keys before this one are deleted. No newer layer has a higher cut.
    pub cut: Bytes,
}

/// Oldest first.
pub type Layers = Arc<Vec<Layer>>;

impl Layer {
    /// None of its keys is below this.
    #[inline]
    pub fn start(&self) -> &[u8] {
        let first = self.run.pages().map_or(&[][..], |pages| &pages.summary.first);
        if self.keeps(first) { first } else { &self.cut }
    }

    /// Whether the key is not cut off. Most layers have no cut, and `memcmp` is slowest on an empty
    /// slice, whose address is not mapped.
    #[inline]
    pub fn keeps(&self, key: &[u8]) -> bool {
        self.cut.is_empty() || *self.cut <= *key
    }

    #[inline]
    pub fn ends_before(&self, key: &[u8]) -> bool {
        self.run.pages().is_some_and(|pages| pages.ends_before(key))
    }

    fn is_in(&self, layers: &[Self]) -> bool {
        layers.iter().any(|other| Arc::ptr_eq(&self.run, &other.run))
    }
}

#[inline]
pub fn get(layers: &[Layer], key: &[u8], hash: u64, reuse: Reuse) -> Result<Option<Bytes>, Fault> {
    for layer in layers.iter().rev().take_while(|it| it.keeps(key)) {
        if let Some(value) = layer.run.get(key, hash, reuse)? {
            return Ok(value);
        }
    }
    Ok(None)
}

pub struct Stack {
    pub space: Space,
    state: Mutex<State>,
    height: AtomicUsize,
}

struct State {
    layers: Layers,
    /// Each of other layers, the oldest first.
    merges: Vec<Arc<Merge>>,
}

impl Stack {
    pub fn new(space: Space, layers: Layers) -> Arc<Self> {
        let height = layers.len().into();
        Arc::new(Self { space, state: Mutex::new(State { layers, merges: Vec::new() }), height })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.height.load(Relaxed) == 0
    }

    pub fn layers(&self) -> Layers {
        Arc::clone(&self.state.lock().layers)
    }

    #[inline]
    pub fn read<T>(&self, read: impl FnOnce(&[Layer]) -> Result<T, Fault>) -> Option<T> {
        self.space.note(read(&self.state.lock().layers)).ok()
    }

    pub fn push(self: &Arc<Self>, run: Arc<Run>, bytes: usize) {
        let mut state = self.state.lock();
        Arc::make_mut(&mut state.layers).push(Layer { run: Arc::clone(&run), cut: Bytes::new() });
        self.height.store(state.layers.len(), Relaxed);
        drop(state);
        let pool = self.space.pool();
        pool.schedule_write(&run, Arc::downgrade(self), self.space.sizes());
        let most = if pool.has_pager() { LAYERS_WITH_PAGER } else { LAYERS_ALONE };
        while self.height.load(Relaxed) > most && pool.write_oldest() {}
        let excess = self.height.load(Relaxed).saturating_sub(most) as u64;
        let merges = self.state.lock().merges.clone();
        for merge in merges.iter().rev().filter(|_| excess > 0 || !pool.has_pager()) {
            merge.advance(MERGED_PER_ADDED * excess.max(1) * bytes as u64);
        }
    }

    pub fn cut(self: &Arc<Self>, key: &[u8]) {
        let mut state = self.state.lock();
        if state.layers.iter().any(|layer| layer.start() < key) {
            let cut = Bytes::copy_from_slice(key);
            let layers = Arc::make_mut(&mut state.layers).iter_mut();
            layers.filter(|layer| layer.cut < cut).for_each(|layer| layer.cut = cut.clone());
            drop(state);
            self.review();
        }
    }

    /// Drops the layers that are cut whole, and begins a merge if one is due.
    pub fn review(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let removed = self.remove(&mut state, |layer| layer.ends_before(&layer.cut));
        let State { layers, merges } = &mut *state;
        merges.retain(|merge| merge.inputs.iter().any(|input| input.is_in(layers)));
        let is_taken = |layer: &Layer| merges.iter().any(|merge| layer.is_in(&merge.inputs));
        let first = layers.iter().rposition(is_taken).map_or(0, |last| last + 1);
        let weights = layers[first..].iter().map_while(|layer| Weight::of(layer).transpose());
        if self.space.check().is_ok()
            && let Ok(weights) = self.space.note(weights.collect::<Result<Vec<_>, _>>())
            && let Some(chosen) = merge::choose(&weights, first == 0, &self.space)
        {
            let inputs = &layers[first + chosen.start..first + chosen.end];
            let merge = Merge::new(self, inputs, first + chosen.start == 0);
            self.space.pool().schedule_merge(&merge);
            merges.push(merge);
        }
        // Removing a file takes time.
        drop(state);
        drop(removed);
    }

    /// Puts a merge's output in the place of its inputs.
    pub fn install(self: &Arc<Self>, inputs: &[Layer], output: Option<Arc<Run>>) {
        let mut state = self.state.lock();
        if let Some(run) = output
            && let Some(newest) = state.layers.iter().rposition(|layer| layer.is_in(inputs))
        {
            let cut = state.layers[newest].cut.clone();
            Arc::make_mut(&mut state.layers).insert(newest + 1, Layer { run, cut });
        }
        self.remove(&mut state, |layer| layer.is_in(inputs));
        drop(state);
        self.review();
    }

    pub fn clear(&self) {
        let mut state = self.state.lock();
        self.remove(&mut state, |_| true);
        state.merges.clear();
    }

    fn remove(&self, state: &mut State, goes: impl Fn(&Layer) -> bool) -> Vec<Layer> {
        if !state.layers.iter().any(&goes) {
            return Vec::new();
        }
        let removed =
            Vec::from_iter(Arc::make_mut(&mut state.layers).extract_if(.., |it| goes(it)));
        self.height.store(state.layers.len(), Relaxed);
        let mut pages = removed.iter().filter_map(|layer| layer.run.pages());
        if pages.any(|pages| pages.summary.length >= LARGE_RUN_BYTES) {
            self.space.revise();
        }
        removed
    }
}
