//! Where a run's results go, and what it tells of the events that it set aside.

use std::cell::RefCell;
use std::io;

use crate::engine::{Counts, Forecast, Reason, Reject, ResultRow, Sink, Stamp, Window};
use crate::event::file::{FileBatch, FileError};
use crate::feed::FeedKind;
use crate::time::Timestamp;

pub trait OfflineOutput {
    /// A result or a reject, as one line of the JSON that a server gives.
    fn item(&mut self, kind: FeedKind, json: &[u8]) -> io::Result<()>;

    /// A batch has been read, with what was skipped of it.
    fn batch(&mut self, batch: &FileBatch) -> io::Result<()>;

    fn warning(&mut self, text: &str) -> io::Result<()>;

    /// Nothing more may come for a while.
    fn flush(&mut self) -> io::Result<()>;
}

pub struct Summary {
    pub counts: Counts,
    /// The first reject of each reason, with its file and line.
    pub examples: Vec<FileError>,
}

/// An output for callers that cannot fail. It keeps the first error, and then takes nothing more.
pub struct Outlet<'a>(RefCell<(&'a mut dyn OfflineOutput, io::Result<()>)>);

impl<'a> Outlet<'a> {
    pub fn new(output: &'a mut dyn OfflineOutput) -> Self {
        Self(RefCell::new((output, Ok(()))))
    }

    pub fn write(&self, write: impl FnOnce(&mut dyn OfflineOutput) -> io::Result<()>) {
        if let (output, outcome @ Ok(())) = &mut *self.0.borrow_mut() {
            *outcome = write(*output);
        }
    }

    pub fn check(&self) -> io::Result<()> {
        std::mem::replace(&mut self.0.borrow_mut().1, Ok(()))
    }
}

/// Passes everything on, and finds where in the files the first reject of each reason stood.
pub struct Examples<Inner> {
    inner: Inner,
    stream_names: Vec<String>,
    /// For each source, its latest request and the offset at which that starts.
    pub latest: Vec<(u64, FileBatch)>,
    reasons: Vec<Reason>,
    pub found: Vec<FileError>,
}

impl<Inner> Examples<Inner> {
    pub fn new(inner: Inner, stream_names: Vec<String>) -> Self {
        let latest = vec![Default::default(); stream_names.len()];
        Self { inner, stream_names, latest, reasons: Vec::new(), found: Vec::new() }
    }
}

impl<Inner: Sink> Sink for Examples<Inner> {
    fn result(&mut self, result: &ResultRow<'_>) {
        // A one-off SELECT groups by one window over all time, which its author never asked for.
        let all_time = Window { start: Timestamp::MIN, end: Timestamp::MAX };
        let window = result.window.filter(|window| *window != all_time);
        self.inner.result(&ResultRow { window, ..*result });
    }

    fn reject(&mut self, reject: &Reject<'_>) {
        self.inner.reject(reject);
        if self.reasons.contains(&reject.reason) {
            return;
        }
        self.reasons.push(reject.reason);
        let Reject { source, offset, detail, .. } = *reject;
        let (first, request) = &self.latest[source];
        self.found.push(match offset.and_then(|offset| offset.checked_sub(*first)) {
            Some(event) => request.locate(&format!("record {}: {detail}", event + 1)),
            // `max_drift` left it unread until a later request, or it was held as a row.
            None => {
                let which = offset.map_or(reject.event.to_owned(), |it| format!("offset {it}"));
                let place = format!("`{}`, {which}", self.stream_names[source]);
                FileError::new(&place, None, detail)
            }
        });
    }

    fn end_batch(&mut self, stamp: Stamp, forecast: Forecast) {
        self.inner.end_batch(stamp, forecast);
    }
}
