//! The index behind `/rows` when its files are lost, damaged or no longer needed.

use std::ops::Range;

use serde_json::{Value, json};

use super::counting;
use super::harness::{Harness, TestClock};
use crate::base::signal::Turn;
use crate::service::rows::Indexer;
use crate::service::{Error, Extent, Limits, Lookup};
use crate::store::fake::FakeDisk;

/// With so little memory that a few hundred rows make several runs. `q` has a row for each second.
fn harness(retention: Value) -> Harness {
    let limits = Limits { memory: 128 << 10, ..Limits::default() };
    let mut harness = Harness::open(FakeDisk::new(1), TestClock::default(), limits);
    let mut spec = counting();
    spec["retention"] = retention;
    harness.put_query("q", &spec).unwrap();
    harness
}

fn post(harness: &mut Harness, seconds: Range<i64>) {
    harness.post(&Vec::from_iter(seconds.map(|second| second * 1000)), None).unwrap();
}

/// Those at which the rows start.
fn seconds(harness: &mut Harness) -> Result<Vec<i64>, Error> {
    let (lookup, extent) = (Lookup::default(), Extent::page(usize::MAX));
    let (rows, _) = harness.run(async |it| it.find_rows("q", &lookup, None, extent).await)?;
    Ok(rows.iter().map(|row| row.window.unwrap().start.millis() / 1000).collect())
}

/// Lets the indexer and the pager do all that they have to, and saves the indexes.
fn settle(harness: &Harness) {
    let parts = harness.service.parts().unwrap();
    let indexer = Indexer(parts.clone());
    while indexer.turn() == Turn::Again || parts.runtime.page() == Turn::Again {}
    indexer.save_all();
}

fn index_bytes(harness: &Harness) -> usize {
    let files = harness.disk.files("rows/");
    files.iter().map(|file| harness.disk.edit_file(file, |bytes| bytes.len())).sum()
}

#[test]
fn an_index_is_made_only_when_needed_and_outlasts_a_power_cut() {
    let mut harness = harness(Value::Null);
    post(&mut harness, 0..1000);
    harness.status("q");
    settle(&harness);
    assert_eq!(index_bytes(&harness), 0);
    seconds(&mut harness).unwrap();
    settle(&harness);
    let files = harness.disk.files("rows/");
    assert!(files.len() > 1);
    post(&mut harness, 1000..1002);
    harness.cut_power();
    assert_eq!(seconds(&mut harness).unwrap(), Vec::from_iter(0..1002));
    assert!(files.iter().all(|file| harness.disk.files("rows/").contains(file)));

    harness.run(async |service| service.delete_query("q").await).unwrap();
    assert_eq!(index_bytes(&harness), 0);
}

#[test]
fn an_index_with_any_file_damaged_or_cut_short_is_built_again() {
    let mut harness = harness(Value::Null);
    post(&mut harness, 0..1000);
    for seed in 0..20 {
        assert_eq!(seconds(&mut harness).unwrap(), Vec::from_iter(0..1000), "seed {seed}");
        settle(&harness);
        harness.cut_power();
        let mut random = fastrand::Rng::with_seed(seed);
        let file = random.choice(harness.disk.files("rows/")).unwrap();
        harness.disk.edit_file(&file, |bytes| match random.usize(..bytes.len()) {
            at if random.bool() => bytes[at] ^= 1,
            at => bytes.truncate(at),
        });
        harness.cut_power();
    }
    seconds(&mut harness).unwrap();
    settle(&harness);
    assert_eq!(harness.store.index_folders().unwrap().len(), 1);
}

#[test]
fn rows_go_with_their_results_and_so_does_their_disk() {
    let mut harness = harness(json!({"max_age": "4m"}));
    let mut sizes = Vec::new();
    for minute in 0..24 {
        harness.set_clock(minute * 60_000);
        post(&mut harness, minute * 200..(minute + 1) * 200);
        let found = seconds(&mut harness).unwrap();
        let first = harness.results("q")[0]["seq"].as_i64().unwrap() - 1;
        assert_eq!(found, Vec::from_iter(first..(minute + 1) * 200));
        settle(&harness);
        sizes.push(index_bytes(&harness));
    }
    assert!(sizes[23] < 3 * sizes[4], "{sizes:?}");
}

#[test]
fn a_discarded_index_leaves_no_file_and_ends_its_listings() {
    let mut harness = harness(Value::Null);
    post(&mut harness, 0..1000);
    let (lookup, extent) = (Lookup::default(), Extent::page(10));
    let found = harness.run(async |it| it.find_rows("q", &lookup, None, extent).await);
    let (mut listing, parts) = (found.unwrap().1, harness.service.parts().unwrap());
    parts.indexes.discard(parts.catalog.query("q").unwrap().record().feeds.log).unwrap();
    settle(&harness);
    assert_eq!(index_bytes(&harness), 0);
    assert!(harness.run(async |_| listing.next_rows(extent).await).is_err());
    assert_eq!(seconds(&mut harness).unwrap().len(), 1000);
}
