//! A copy of a data folder as it was at one moment, taken from outside a server that may be running.
//!
//! Whatever follows from the input is measured before the input is: checkpoints first, then results,
//! ledgers and sinks' cursors, then streams and the control log. So nothing in the copy is ahead of
//! its cause.

use std::path::Path;
use std::sync::Arc;

use uuid::Uuid;

use crate::base::Error;
use crate::control::{ControlLog, Record};
use crate::feed::{Feeds, unused_seq};
use crate::plan::Retention;
use crate::store::{Cut, FolderCopy, LogId, Seek, Store};

const ATTEMPTS: usize = 100;

/// Copies into a folder that is new or empty, checking every frame, and gives the copy's size.
pub fn copy_data_folder(from: &Path, to: &Path) -> Result<u64, Error> {
    let mut copy = FolderCopy::begin(from, to)?;
    let cuts = (0..ATTEMPTS).find_map(|_| choose_cuts(&copy).transpose()).ok_or_else(|| {
        Error::Internal("streams and queries keep being changed: try again later".to_owned())
    })?;
    for (log, cut) in cuts? {
        copy.add_log(log, cut)?;
    }
    Ok(copy.finish()?)
}

/// The folder that this one is a copy of has gone on and given more seqs, also to queries that the
/// copy does not know. So at the copy's first start all numbers jump.
pub fn renumber_copy(store: &Store, control: &mut ControlLog) -> Result<(), Error> {
    if !store.is_copy()? {
        return Ok(());
    }
    let mut definitions = control.definitions.clone();
    let floor = definitions.seq_floor;
    for record in definitions.queries.values_mut().map(Arc::make_mut) {
        let feeds = Feeds::open(store, &record.feeds, Retention::default());
        if let Some(error) = feeds.both().iter().find_map(|feed| feed.stored().err())
            && error.may_pass()
        {
            return Err(error);
        }
        record.feeds.jumps.push(feeds.jump(floor));
    }
    for record in definitions.connectors.values_mut().map(Arc::make_mut) {
        record.since_restore = Some(Uuid::new_v4().simple().to_string());
    }
    definitions.seq_floor = unused_seq(floor);
    control.replace(definitions)?;
    Ok(store.unmark_copy()?)
}

fn is_input(log: &LogId) -> bool {
    matches!(log, LogId::Control | LogId::Stream(_))
}

/// `None` if the catalog changed meanwhile, as a new query's record may point past a feed's cut.
fn choose_cuts(copy: &FolderCopy) -> Result<Option<Vec<(LogId, Cut)>>, Error> {
    let control_before = copy.look(LogId::Control)?.end().frame;
    let mut cuts = Vec::new();
    for log in copy.logs()?.into_iter().filter(|log| !is_input(log)) {
        cuts.push((log, Cut { frames: copy.look(log)?.end().frame, last_place: u64::MAX }));
    }
    let mut last_place = 0;
    for log in copy.logs()?.into_iter().filter(is_input) {
        last_place = last_place.max(copy.look(log)?.last_stamp().map_or(0, |(_, place)| place));
    }
    // Looked at again, since one log may have grown while the next was measured.
    for id in copy.logs()?.into_iter().filter(is_input) {
        let log = copy.look(id)?;
        let first = log.reader(Seek::Start).next_header()?;
        if log.start().frame > 0 || first.is_some_and(|first| first.place <= last_place) {
            cuts.push((id, Cut { frames: log.end().frame, last_place }));
        }
    }
    let mut control = copy.look(LogId::Control)?.reader(Seek::Frame(control_before));
    while let Some(frame) = control.next_frame()?.filter(|frame| frame.header.place <= last_place) {
        let records = serde_json::from_slice::<Vec<Record>>(&frame.payload);
        if !records.is_ok_and(|records| records.is_empty()) {
            return Ok(None);
        }
    }
    Ok(Some(cuts))
}
