//! What a read asks for, besides its query.

/// Which results to read. The default is all that are held, from the oldest.
///
/// ```
/// let options = tidegate::client::ReadOptions::default().latest().kind("late").key("page", "/a");
/// ```
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    after: Vec<u64>,
    is_latest: bool,
    pub(super) wants_snapshot: bool,
    kinds: Vec<String>,
    keys: Vec<String>,
}

impl ReadOptions {
    /// Those after a `seq`. A feed of several queries takes one for each, in their order.
    #[must_use]
    pub fn after(self, seqs: impl IntoIterator<Item = u64>) -> Self {
        Self { after: seqs.into_iter().collect(), is_latest: false, ..self }
    }

    /// Only those that are yet to come.
    #[must_use]
    pub fn latest(self) -> Self {
        Self { after: Vec::new(), is_latest: true, ..self }
    }

    /// For a feed: a `reset` and the present rows, and then their changes. It gets them anew wherever
    /// it would have a gap.
    #[must_use]
    pub fn snapshot(self) -> Self {
        Self { after: Vec::new(), is_latest: false, wants_snapshot: true, ..self }
    }

    /// Only those of this kind, such as `on_time`, or of another that was named.
    #[must_use]
    pub fn kind(mut self, kind: &str) -> Self {
        self.kinds.push(kind.to_owned());
        self
    }

    /// Only those whose key has this value in the field, or another that was named for that field.
    /// The value is the text itself, or the JSON of a number, a boolean or null.
    #[must_use]
    pub fn key(mut self, field: &str, value: &str) -> Self {
        self.keys.push(format!("{field}:{value}"));
        self
    }

    pub(super) fn start(&self) -> [(&'static str, Option<String>); 2] {
        let after = self.after.iter().map(u64::to_string).collect::<Vec<_>>();
        [("after", listed(&after)), ("start", self.is_latest.then(|| "latest".to_owned()))]
    }

    pub(super) fn filters(&self) -> Vec<(&'static str, Option<String>)> {
        let keys = self.keys.iter().map(|key| ("key", Some(key.clone())));
        let snapshot = self.wants_snapshot.then(|| "true".to_owned());
        [("kinds", listed(&self.kinds)), ("snapshot", snapshot)].into_iter().chain(keys).collect()
    }
}

/// What [`Client::lateness`](super::Client::lateness) tries. What is not set, the server chooses.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LatenessOptions {
    /// Durations such as `10s`.
    pub delays: Vec<String>,
    /// The share of events that the recommended delay must keep.
    pub completeness: Option<f64>,
    /// How many of the newest events are replayed.
    pub max_events: Option<u64>,
}

pub(super) fn listed(items: &[String]) -> Option<String> {
    (!items.is_empty()).then(|| items.join(","))
}
