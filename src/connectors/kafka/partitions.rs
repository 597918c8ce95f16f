//! How far a source has come in each partition of its topic.

use std::ops::Range;

use serde_json::Value;

use crate::connectors::driver::AttemptError;
use crate::connectors::source::SourcePosition;
use crate::service::{BadRecord, SourceBatch};
use crate::wire::SourceStart;

pub const CHOICE: &str = "Resume the source with start=earliest to read all that the topic holds \
                          now, or with start=latest to read only what comes";
/// Keys of the position, besides the partitions' numbers.
const TOPIC_ID: &str = "topic_id";
const START: &str = "start";

pub struct Partition {
    /// As Kafka's tools write it, such as `clicks-0`. It is also the stream's name for it.
    pub name: String,
    /// The offset to read next.
    pub next: i64,
    /// Where it ended at the last survey.
    pub end: i64,
    /// Whether the last fetch came to its end.
    pub is_drained: bool,
    /// The `next` that the stream has been given.
    handed_over: Option<i64>,
}

/// Indexed by their numbers. In the stored position, each number is the key of its `next`.
pub struct Partitions {
    topic: String,
    /// Of the topic that the offsets belong to, if that is known.
    topic_id: Option<String>,
    is_id_handed_over: bool,
    /// Whether the partitions that are found first begin at their ends.
    skips: bool,
    pub all: Vec<Partition>,
}

/// The change to a position that has the source accept the topic as it finds it next.
pub fn restart(position: SourcePosition, start: SourceStart) -> SourceBatch {
    let mut changes = vec![(TOPIC_ID.to_owned(), None)];
    if start != SourceStart::Stored {
        changes.extend(position.into_keys().filter(|key| is_number(key)).map(|key| (key, None)));
        changes.push((START.to_owned(), Some(start.as_str().to_owned())));
    }
    SourceBatch { position: changes, ..SourceBatch::default() }
}

fn is_number(key: &str) -> bool {
    ![TOPIC_ID, START].contains(&key)
}

impl Partitions {
    pub fn restore(
        topic: &str,
        position: &SourcePosition,
        starts_at_end: bool,
    ) -> Result<Self, AttemptError> {
        let count = position.keys().filter(|key| is_number(key)).count();
        let chosen = position.get(START).map(|start| start == SourceStart::Latest.as_str());
        let mut partitions = Self {
            topic: topic.to_owned(),
            topic_id: position.get(TOPIC_ID).cloned(),
            is_id_handed_over: true,
            skips: count == 0 && chosen.unwrap_or(starts_at_end),
            all: Vec::new(),
        };
        for number in 0..count {
            let next = position.get(&number.to_string()).and_then(|next| next.parse().ok());
            let next = next.filter(|next| *next >= 0).ok_or_else(|| {
                AttemptError::Stop("its stored position is not a set of Kafka offsets".to_owned())
            })?;
            partitions.add(next).handed_over = Some(next);
        }
        Ok(partitions)
    }

    /// Fails if the offsets are those of another topic. A position with no id takes this one.
    pub fn check_topic(&mut self, id: Option<&str>) -> Result<(), AttemptError> {
        match (self.topic_id.as_deref(), id) {
            (Some(stored), Some(id)) if stored != id => {
                return Err(AttemptError::Stop(format!(
                    "topic `{}` has the id {id}, but the stored offsets are those of {stored}: it \
                     was made anew, or this is another cluster. {CHOICE}. If it is a copy with the \
                     same offsets, start=stored goes on from them",
                    self.topic
                )));
            }
            (None, Some(id)) => (self.topic_id, self.is_id_handed_over) = (Some(id.into()), false),
            _ => {}
        }
        Ok(())
    }

    pub fn name(&self, number: usize) -> String {
        format!("{}-{number}", self.topic)
    }

    /// Takes in what each partition holds now, as the source is about to read from `first` on.
    /// Gives a note for each run of offsets that was removed unread.
    pub fn settle(&mut self, first: usize, held: &[Range<i64>]) -> Vec<BadRecord> {
        let (mut gaps, skips) = (Vec::new(), std::mem::take(&mut self.skips));
        for (number, held) in (first..).zip(held) {
            let Some(partition) = self.all.get_mut(number) else {
                self.add(if skips { held.end } else { held.start }).end = held.end;
                continue;
            };
            if partition.next < held.start {
                let Partition { name, next, .. } = partition;
                gaps.push(BadRecord {
                    place: format!("{name}, offsets {next} to {}", held.start - 1),
                    detail:
                        "Kafka removed these before they were read: raise the topic's retention"
                            .to_owned(),
                    record: None,
                });
                *next = held.start;
            }
            partition.end = held.end;
        }
        gaps
    }

    fn add(&mut self, next: i64) -> &mut Partition {
        let name = self.name(self.all.len());
        self.all.push_mut(Partition { name, next, end: next, is_drained: false, handed_over: None })
    }

    pub fn get(&mut self, number: i32) -> Option<&mut Partition> {
        self.all.get_mut(usize::try_from(number).ok()?)
    }

    /// Puts in the piece what has changed since the last one.
    pub fn hand_over(&mut self, piece: &mut SourceBatch) {
        if !std::mem::replace(&mut self.is_id_handed_over, true) {
            piece.position.push((TOPIC_ID.to_owned(), self.topic_id.clone()));
        }
        for (number, partition) in self.all.iter_mut().enumerate() {
            if partition.handed_over.replace(partition.next) != Some(partition.next) {
                piece.position.push((number.to_string(), Some(partition.next.to_string())));
            }
        }
    }

    pub fn have_reached_ends(&self) -> bool {
        self.all.iter().all(|partition| partition.next >= partition.end)
    }

    pub fn lag(&self) -> u64 {
        let behind = |it: &Partition| u64::try_from(it.end.saturating_sub(it.next)).unwrap_or(0);
        self.all.iter().map(behind).fold(0, u64::saturating_add)
    }

    pub fn are_drained(&self) -> bool {
        self.all.iter().all(|partition| partition.is_drained)
    }

    pub fn offsets(&self) -> Vec<i64> {
        self.all.iter().map(|partition| partition.next).collect()
    }

    /// For the status: the offsets then and now, of the partitions that have moved.
    pub fn moves_since(&self, then: &[i64]) -> (Value, Value) {
        let moved = || self.all.iter().zip(then).filter(|(now, then)| now.next != **then);
        let start = moved().map(|(now, then)| (now.name.as_str(), *then)).collect();
        (start, moved().map(|(now, _)| (now.name.as_str(), now.next)).collect())
    }
}
