//! What a query that has failed goes on showing: the end of its last whole micro-batch. Without
//! this, one that fails again at start-up, before its first report, would show nothing at all.

use crate::feed::Headline;
use crate::runtime::progress::Milestone;
use crate::runtime::query::Query;
use crate::runtime::{Runtime, checkpoint};
use crate::time::Watermark;

/// `reached` is `None` if no engine could be restored.
pub fn show(runtime: &Runtime, query: &Query, reached: Option<Milestone>) {
    // A watermark must not be shown ahead of its rows.
    let reached = reached.filter(|reached| reached.seq <= query.feeds.results.end().seq);
    let saved = || {
        let (header, _) = checkpoint::load(runtime, query.id).find_map(Result::ok)?;
        header.records.first()?.watermark.map(Watermark::At)
    };
    let shown = query.report.borrow().watermark;
    let watermark = shown.max(reached.map(|reached| reached.watermark)).or_else(saved);
    let owner = query.feeds.owner();
    if *owner == Some(query.id) {
        let (watermark, end) = (watermark.and_then(Watermark::timestamp), None);
        query.feeds.announce(Headline { watermark, end });
    }
    drop(owner);
    query.report.send_modify(|report| {
        report.watermark = watermark;
        if let Some(reached) = reached.filter(|it| it.counts.read >= report.counts.read) {
            report.counts = reached.counts;
            (report.state_rows, report.state_bytes) = (reached.state.rows, reached.state.bytes);
        }
    });
}
