//! Idempotency keys that have left memory.

use std::ops::Range;

use serde_json::json;

use super::HOUR;
use super::harness::{Harness, TestClock};
use crate::service::{Error, Limits};
use crate::store::fake::FakeDisk;

const KEYS: u64 = 600;

/// It has memory for a few dozen keys.
fn with_keys() -> Harness {
    let limits = Limits { memory: 16 << 10, ..Limits::default() };
    let mut harness = Harness::open(FakeDisk::new(1), TestClock::default(), limits);
    assert_offsets(&mut harness, 0..KEYS);
    harness
}

fn post(harness: &mut Harness, number: u64) -> Result<u64, Error> {
    Ok(harness.post(&[0], Some(&number.to_string()))?.first_offset.unwrap())
}

/// Whether they are first requests or retries, each key's offset is its number.
#[track_caller]
fn assert_offsets(harness: &mut Harness, numbers: Range<u64>) {
    numbers.for_each(|number| assert_eq!(post(harness, number).unwrap(), number));
}

fn bytes_in_memory(harness: &Harness) -> usize {
    let stream = harness.service.parts().unwrap().catalog.stream("s").unwrap();
    stream.ledger().unwrap().keys.bytes_in_memory()
}

#[test]
fn keys_leave_memory_and_are_known_after_a_power_cut() {
    let mut harness = with_keys();
    assert!(bytes_in_memory(&harness) <= 8 << 10);
    assert_offsets(&mut harness, 0..KEYS);
    harness.cut_power();
    assert!(bytes_in_memory(&harness) <= 8 << 10);
    assert_offsets(&mut harness, 0..KEYS + 100);
    assert_eq!(harness.post(&[1], Some("7")).unwrap_err().code(), "idempotency_key_reused");
}

#[test]
fn a_start_reads_no_key_and_a_key_that_cannot_be_read_refuses_its_request() {
    let mut harness = with_keys();
    harness.disk.set_read_failure_rate(1.0);
    harness.cut_power();
    assert_eq!(post(&mut harness, 7).unwrap_err().code(), "storage_failed");
    assert_eq!(harness.post(&[0], None).unwrap().first_offset, Some(KEYS));

    harness.disk.set_read_failure_rate(0.0);
    assert_offsets(&mut harness, 0..KEYS);
    assert_offsets(&mut harness, KEYS + 1..2 * KEYS);
    assert!(bytes_in_memory(&harness) <= 8 << 10);
}

#[test]
fn no_key_is_stored_twice_while_reads_and_writes_fail() {
    let mut harness = with_keys();
    harness.disk.set_read_failure_rate(0.05);
    harness.disk.set_failure_rate(0.02);
    for number in (KEYS..2 * KEYS).flat_map(|new| [new, new - KEYS, new - 40]) {
        let mut attempts = (0..100).map(|_| post(&mut harness, number));
        assert_eq!(attempts.find_map(Result::ok), Some(number));
    }
    harness.disk.set_read_failure_rate(0.0);
    harness.disk.set_failure_rate(0.0);
    harness.cut_power();
    assert_offsets(&mut harness, 0..2 * KEYS + 1);
}

#[test]
fn damaged_keys_are_read_again_from_the_log() {
    for is_cut_short in [false, true] {
        let mut harness = with_keys();
        for file in harness.disk.files("keys") {
            harness.disk.edit_file(&file, |bytes| match is_cut_short {
                true => bytes.truncate(10),
                false => bytes.fill(7),
            });
        }
        harness.cut_power();
        // A wrong length shows at the start, and wrong bytes to the first request that meets them.
        assert_eq!(post(&mut harness, 7).is_ok(), is_cut_short);
        harness.turn();
        assert_offsets(&mut harness, 0..KEYS + 1);
    }
}

#[test]
fn expiry_and_deletion_return_the_disk() {
    let mut harness = with_keys();
    harness.set_clock(9 * HOUR);
    let first_files = harness.disk.files("keys");
    assert_offsets(&mut harness, KEYS..2 * KEYS);
    harness.set_clock(24 * HOUR);
    assert_offsets(&mut harness, 0..2 * KEYS);

    harness.set_clock(24 * HOUR + 1);
    let files = harness.disk.files("keys");
    assert!(!first_files.is_empty() && first_files.iter().all(|file| !files.contains(file)));
    assert_offsets(&mut harness, KEYS..2 * KEYS);
    harness.set_clock(33 * HOUR + 1);
    assert!(harness.disk.files("keys").is_empty());
    assert_eq!(post(&mut harness, 0).unwrap(), 2 * KEYS);

    let mut harness = with_keys();
    harness.run(async |service| service.delete_stream("s").await).unwrap();
    assert!(harness.disk.files("keys").is_empty());
    harness.put_stream("s", &json!({}));
    assert_eq!(post(&mut harness, 7).unwrap(), 0);
}
