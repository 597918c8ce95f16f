//! Moments that pass too quickly to be caught over HTTP.

use serde_json::json;

use super::{counting, with, with_query};
use crate::diagnose::explain::{Situation, explain};
use crate::engine::Inspection;
use crate::feed::FeedStatus;
use crate::service::{QueryStatus, ReadFrom};
use crate::time::Timestamp;

#[test]
fn a_query_in_the_middle_of_its_backlog_is_backfilling() {
    let mut harness = with_query(&with(counting(), "trigger", json!({"max_events": 1})));
    // The runner has had one turn when the append is answered.
    harness.post(&[0; 5000], None).unwrap();
    let parts = harness.service.parts().unwrap();
    let query = parts.catalog.query("q").unwrap();
    let (status, now) = (QueryStatus::of(&query, false), parts.runtime.timeline.now());
    assert_eq!(status.counts.read, 4096);
    let situation = Situation { status, inspection: Inspection::default(), now };
    let explanation = explain(&parts.catalog, &parts.runtime, &query, &situation, &|_| true);
    assert_eq!(explanation.cause, "backfilling");
    assert_eq!(
        explanation.text,
        "The query is working off a backlog of 904 events, which takes about 1 second at its \
         present speed. Results come as it goes, and nothing needs to be done unless the backlog grows."
    );
    assert!(query.history.newest(1)[0].has_backlog());
}

#[test]
fn a_fast_query_shares_reports_among_its_micro_batches() {
    let mut harness = with_query(&with(counting(), "trigger", json!({"max_events": 1})));
    let query = harness.service.parts().unwrap().catalog.query("q").unwrap();
    harness.post(&[0; 50], None).unwrap();
    harness.clock.pass(std::time::Duration::from_millis(500));
    harness.post(&[0; 3], None).unwrap();
    let reports = query.history.newest(usize::MAX);
    let spans = reports.iter().map(|report| (report.batch_id, report.batches, report.events()));
    assert_eq!(Vec::from_iter(spans.take(3)), [(50, 3, 3), (19, 31, 31), (18, 1, 1)]);
    assert_eq!(reports[1].sources[0].offsets, Some(19..50));

    for _ in 0..200 {
        harness.clock.pass(std::time::Duration::from_secs(1));
        harness.post(&[0], None).unwrap();
    }
    assert_eq!(query.history.newest(usize::MAX).len(), 100);
}

#[test]
fn a_page_read_between_rows_and_their_announcement_has_their_watermark() {
    let mut harness = with_query(&counting());
    harness.post(&[0, 1500], None).unwrap();
    assert_eq!(harness.status("q").last_seq, 1);
    let feeds = harness.service.parts().unwrap().catalog.query("q").unwrap().feeds.clone();
    feeds.announce(FeedStatus { watermark: Some(Timestamp::EPOCH), end: None });
    let page = harness.poll("q", ReadFrom::Earliest).unwrap();
    assert_eq!(page.watermark, Some(Timestamp::from_millis(1500)));

    harness.put_query("q", &with(counting(), "start", json!("latest"))).unwrap();
    let page = harness.run(async |service| {
        let kind = crate::service::FeedKind::Results;
        service.poll("q", kind, ReadFrom::Earliest, 1, std::time::Duration::ZERO).await
    });
    assert_eq!(page.unwrap().watermark, None, "the row is that of the query before");
}
