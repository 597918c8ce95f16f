use std::ops::Range;

use fastrand::Rng;

use super::*;
use crate::store::Store;
use crate::store::fake::FakeDisk;
use crate::time::Timestamp;

const ID: LogId = LogId::Stream(1);
const SMALL: LogOptions = LogOptions { segment_bytes: 1000, ..LogOptions::SYNCED };
/// Its writes go past the page cache from the second on.
const BUSY: LogOptions = LogOptions { busy_syncs: 2, ..LogOptions::SYNCED };

fn time(millis: u64) -> ClockTime {
    ClockTime(Timestamp::from_millis(millis as i64))
}

fn content(number: u64) -> Vec<u8> {
    format!("frame {number};").repeat(number as usize % 5 * 12).into_bytes()
}

/// Frame `n` holds `n % 3` items, has the time `n / 2` and carries `n` as its place.
fn append(log: &Log, numbers: Range<u64>) -> Result<Position, StoreError> {
    let payloads = numbers.map(|number| (number, Payload::new(&content(number)).unwrap()));
    append_payloads(log, payloads.collect())
}

fn append_payloads(log: &Log, payloads: Vec<(u64, Payload)>) -> Result<Position, StoreError> {
    let frames = payloads.iter().map(|(number, payload)| NewFrame {
        items: (number % 3) as u32,
        time: time(number / 2),
        place: *number,
        meta: &b"key"[..*number as usize % 4],
        payload,
    });
    log.append_uncached(&frames.collect::<Vec<_>>())
}

fn commit_each(log: &Log, numbers: Range<u64>) {
    for number in numbers {
        append(log, number..number + 1).and_then(|_| log.sync()).unwrap();
    }
}

/// The places of the frames that the reader has left, each checked against its content.
fn read(reader: &mut LogReader) -> Result<Vec<u64>, StoreError> {
    let mut places = Vec::new();
    while let Some(Frame { header, payload }) = reader.next_frame()? {
        assert_eq!(payload, content(header.place));
        assert_eq!(header.meta, b"key"[..header.place as usize % 4]);
        places.push(header.place);
    }
    Ok(places)
}

fn read_all(log: &Log) -> Vec<u64> {
    read(&mut log.reader(Seek::Start)).unwrap()
}

fn open(disk: &FakeDisk, options: LogOptions) -> Log {
    disk.open().unwrap().log(ID, options).unwrap()
}

#[test]
fn a_real_folder_is_followed_while_it_is_written_and_read_again_after() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let log = store.log(ID, SMALL).unwrap();
    let mut reader = log.reader(Seek::Start);
    let mut seen = Vec::new();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| commit_each(&log, 0..60));
        while !writer.is_finished() {
            seen.extend(read(&mut reader).unwrap());
            std::thread::yield_now();
        }
    });
    seen.extend(read(&mut reader).unwrap());
    assert_eq!(seen, Vec::from_iter(0..60));

    let log = store.log(ID, SMALL).unwrap();
    assert_eq!(read_all(&log), seen);
    assert_eq!(log.end(), Position { frame: 60, item: 60 });
    assert_eq!(store.logs().unwrap(), [ID]);
    log.delete().unwrap();
    assert_eq!(store.logs().unwrap(), []);
    assert!(matches!(append(&log, 0..1), Err(StoreError::Deleted)));
    assert!(matches!(log.reader(Seek::Start).next_frame(), Err(StoreError::Deleted)));
}

#[test]
fn a_frame_shows_when_its_log_says_and_no_file_stays_open() {
    for (options, before_sync) in [(LogOptions::SYNCED, 0), (LogOptions::APPENDED, 3)] {
        let disk = FakeDisk::new(0);
        let log = open(&disk, options);
        assert_eq!(disk.files("logs").len(), 0);
        append(&log, 0..3).unwrap();
        assert_eq!(read_all(&log).len(), before_sync);
        log.sync().unwrap();
        assert_eq!(read_all(&log), [0, 1, 2]);
        assert_eq!(disk.open_files(), 0);
    }
}

#[test]
fn only_payloads_that_gain_are_compressed() {
    let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(1000).collect();
    assert_eq!(Payload::new(&noise).unwrap().stored_bytes(), 1000);
    assert_eq!(Payload::new(&[0; 100]).unwrap().stored_bytes(), 100);
    assert!(Payload::new(&[0; 1000]).unwrap().stored_bytes() < 50);
}

#[test]
fn the_most_compressible_payload_is_read_back() {
    let (log, plain) = (open(&FakeDisk::new(0), SMALL), vec![0; 4 << 20]);
    let payload = &Payload::new(&plain).unwrap();
    log.append(&[NewFrame { items: 1, time: time(0), place: 0, meta: &[], payload }]).unwrap();
    log.sync().unwrap();
    assert!(log.reader(Seek::Start).next_frame().unwrap().unwrap().payload == plain);
}

#[test]
fn a_mark_that_claims_a_payload_is_no_record() {
    let mut bytes = Vec::new();
    let payload = &Payload::new(b"x").unwrap();
    let frame = NewFrame { items: 0, time: time(0), place: 0, meta: &[], payload };
    frame.encode(Point::ORIGIN, 0, &mut bytes).unwrap();
    let is_record = |bytes: &[u8]| frame::Header::decode(bytes, 0, Point::ORIGIN.offset).is_some();
    assert!(is_record(&bytes));
    bytes[3] = b'M';
    assert!(!is_record(&bytes));
}

#[test]
fn every_seek_finds_what_a_scan_finds() {
    let disk = FakeDisk::new(0);
    let options = LogOptions { segment_bytes: 100_000, ..BUSY };
    let written = open(&disk, options);
    commit_each(&written, 0..1500);
    let mut scan = written.reader(Seek::Start);
    let headers: Vec<_> = std::iter::from_fn(|| scan.next_header().unwrap()).collect();
    let edges = written.segments().into_iter().map(|segment| segment.end.frame);
    let targets: Vec<_> = (0..1600).step_by(97).chain(edges).collect();
    for log in [written, open(&disk, options)] {
        for &target in &targets {
            let cases = [
                (Seek::Frame(target), headers.get(target as usize)),
                (Seek::Item(target), headers.iter().find(|header| header.end().item > target)),
                (Seek::Time(time(target)), headers.iter().find(|one| one.time >= time(target))),
            ];
            for (seek, expected) in cases {
                assert_eq!(log.reader(seek).next_header().unwrap().as_ref(), expected, "{seek:?}");
            }
        }
    }
}

#[test]
fn opening_and_seeking_read_little_and_the_index_is_bounded() {
    let disk = FakeDisk::new(0);
    let log = open(&disk, LogOptions::SYNCED);
    let payload = Payload::plain(&[0; 33_000]).unwrap();
    let frame = NewFrame { items: 1, time: time(0), place: 0, meta: &[], payload: &payload };
    log.append(&[frame; 700]).and_then(|_| log.sync()).unwrap();
    assert!(log.0.state.lock().index.points() <= 512);

    let before = disk.bytes_read();
    let log = open(&disk, LogOptions::SYNCED);
    assert!(disk.bytes_read() - before < 200);
    log.reader(Seek::Frame(300)).next_header().unwrap();
    let before = disk.bytes_read();
    log.reader(Seek::Frame(290)).next_header().unwrap();
    assert!(disk.bytes_read() - before < 100_000);
}

#[test]
fn retention_frees_whole_segments_and_keeps_the_numbering() {
    let disk = FakeDisk::new(0);
    let log = open(&disk, SMALL);
    commit_each(&log, 0..30);
    let mut overtaken = log.reader(Seek::Start);
    overtaken.next_frame().unwrap();
    let second = log.segments()[1];
    let (used, end) = (disk.used_bytes(), log.end());

    let freed = log.drop_before(second.end.frame - 1).unwrap();
    assert_eq!((log.start(), disk.used_bytes()), (second.start, used - freed));
    assert!(
        matches!(read(&mut overtaken), Err(StoreError::Trimmed { start }) if start == second.start)
    );

    log.drop_before(end.frame).unwrap();
    disk.power_cut();
    let log = open(&disk, SMALL);
    assert!(log.bytes() < 200);
    assert_eq!((log.start(), log.end(), log.last_stamp()), (end, end, Some((time(14), 29))));
    commit_each(&log, 30..31);
    assert_eq!(read_all(&log), [30]);
}

#[test]
fn a_flipped_bit_anywhere_is_reported_or_harmless() {
    let disk = FakeDisk::new(0);
    commit_each(&open(&disk, SMALL), 0..9);
    let files = disk.files("logs");
    assert_eq!(files.len(), 2);
    for path in files {
        let pristine = disk.edit_file(&path, |bytes| bytes.clone());
        for index in 0..pristine.len() {
            disk.edit_file(&path, |bytes| bytes[index] ^= 1 << (index % 8));
            let log = disk.open().unwrap().log(ID, SMALL);
            match log.and_then(|log| read(&mut log.reader(Seek::Start))) {
                Ok(places) => assert_eq!(places, Vec::from_iter(0..9), "byte {index}"),
                Err(StoreError::Damaged { file, offset, .. }) => {
                    assert_eq!(file, path);
                    assert!((offset..offset + 300).contains(&(index as u64)), "byte {index}");
                }
                Err(other) => panic!("byte {index}: {other}"),
            }
            disk.edit_file(&path, |bytes| bytes.clone_from(&pristine));
        }
    }
}

#[test]
fn a_damaged_header_does_not_hide_what_is_written_after_it() {
    let disk = FakeDisk::new(0);
    commit_each(&open(&disk, LogOptions::SYNCED), 0..2);
    // The first frame follows the start record and a sync mark.
    let first_frame = 2 * frame::HEADER_BYTES;
    disk.edit_file(&disk.files("logs")[0], |bytes| bytes[first_frame + 8] ^= 1);
    commit_each(&open(&disk, LogOptions::SYNCED), 2..4);
    let log = open(&disk, LogOptions::SYNCED);
    assert_eq!(read(&mut log.reader(Seek::Frame(1))).unwrap(), [1, 2, 3]);
    assert!(matches!(read(&mut log.reader(Seek::Frame(0))), Err(StoreError::Damaged { .. })));
}

#[test]
fn a_tail_torn_at_any_byte_is_cut_back_to_whole_frames() {
    let disk = FakeDisk::new(0);
    let log = open(&disk, LogOptions::SYNCED);
    commit_each(&log, 0..2);
    let synced = log.bytes() as usize;
    append(&log, 2..4).unwrap();
    let path = disk.files("logs").remove(0);
    let whole = disk.edit_file(&path, |bytes| bytes.clone());
    for length in synced..whole.len() {
        disk.edit_file(&path, |bytes| *bytes = whole[..length].to_vec());
        let log = open(&disk, LogOptions::SYNCED);
        assert!([2, 3].contains(&log.end().frame));
        commit_each(&log, log.end().frame..5);
        assert_eq!(read_all(&log), [0, 1, 2, 3, 4]);
    }
}

/// Appends these frames as one request, without a sync.
fn append_in_parts(log: &Log, numbers: Range<u64>) -> Result<Position, StoreError> {
    let payload = |number| {
        let (whole, file) =
            (Payload::new(&content(number)).unwrap(), tempfile::tempfile().unwrap());
        if number + 1 == numbers.end {
            return whole;
        }
        let file = Arc::new(file);
        let put = |bytes: &[u8]| std::io::Write::write_all(&mut &*file, bytes).map(|()| 0);
        whole.into_part(Arc::clone(&file), put).unwrap()
    };
    append_payloads(log, numbers.clone().map(|number| (number, payload(number))).collect())
}

#[test]
fn a_request_in_parts_survives_a_crash_or_a_failure_whole_or_not_at_all() {
    let mut outcomes = std::collections::BTreeSet::new();
    for (seed, options) in (0..300).flat_map(|seed| [(seed, SMALL), (seed, BUSY)]) {
        let disk = FakeDisk::new(seed);
        let log = open(&disk, options);
        commit_each(&log, 0..2);
        match seed % 3 {
            0 => disk.set_failure_rate(0.2),
            _ => disk.crash_after(seed / 3 % 8),
        }
        let is_stored = append_in_parts(&log, 2..7).and_then(|_| log.sync()).is_ok();
        drop(log);
        disk.set_failure_rate(0.0);
        if seed % 2 == 0 {
            disk.kill()
        } else {
            disk.power_cut()
        }
        let log = open(&disk, SMALL);
        let end = log.end().frame;
        assert!(end == 7 || end == 2 && !is_stored, "seed {seed} left {end} frames");
        commit_each(&log, end..9);
        assert_eq!(read_all(&log), Vec::from_iter(0..9));
        outcomes.insert((is_stored, end));
    }
    assert_eq!(outcomes.len(), 3);
}

#[test]
fn a_full_disk_refuses_a_write_whole_and_the_log_goes_on() {
    let disk = FakeDisk::new(0);
    let log = open(&disk, LogOptions::SYNCED);
    commit_each(&log, 0..2);
    disk.set_free_bytes(Some(200));
    assert!(append(&log, 10..20).unwrap_err().is_disk_full());
    assert_eq!(read_all(&log), [0, 1]);
    disk.set_free_bytes(None);
    commit_each(&log, 2..3);
    disk.power_cut();
    assert_eq!(read_all(&open(&disk, LogOptions::SYNCED)), [0, 1, 2]);
}

#[test]
fn a_failed_sync_drops_its_frames_and_a_reader_finds_their_replacements() {
    let disk = FakeDisk::new(0);
    let log = open(&disk, LogOptions::APPENDED);
    commit_each(&log, 0..1);
    append(&log, 1..3).unwrap();
    let mut reader = log.reader(Seek::Start);
    assert_eq!(read(&mut reader).unwrap(), [0, 1, 2]);
    disk.set_failure_rate(1.0);
    assert!(matches!(log.sync(), Err(StoreError::InDoubt { .. })));
    assert_eq!((log.is_in_doubt(), log.end().frame), (true, 1));
    disk.set_failure_rate(0.0);
    commit_each(&log, 1..5);
    assert_eq!((log.is_in_doubt(), read(&mut reader).unwrap()), (false, vec![3, 4]));
}

fn length_of_segment(disk: &FakeDisk) -> u64 {
    disk.edit_file(&disk.files(".log")[0], |bytes| bytes.len() as u64)
}

#[test]
fn a_busy_log_that_falls_quiet_or_is_read_keeps_no_zeros_and_no_open_file() {
    let by_reviews: fn(&Log) = |log| assert_eq!([log.review(), log.review()], [true, false]);
    let by_reading: fn(&Log) = |log| {
        read_all(log);
        commit_each(log, 40..41);
    };
    for end in [by_reviews, by_reading, Log::rest] {
        let disk = FakeDisk::new(0);
        let log = open(&disk, BUSY);
        commit_each(&log, 0..40);
        assert!(length_of_segment(&disk) > log.bytes());
        end(&log);
        assert_eq!(length_of_segment(&disk), log.bytes());
        assert_eq!((disk.files("logs").len(), disk.open_files()), (1, 0));
        let before = disk.changes();
        let store = disk.open().unwrap();
        let opening = disk.changes() - before;
        assert_eq!(read_all(&store.log(ID, BUSY).unwrap()), Vec::from_iter(0..log.end().frame));
        assert_eq!(disk.changes() - before, opening, "it ends with a sync mark");
    }
}

#[test]
fn a_reader_keeps_nothing_from_where_a_sync_mark_is_still_to_come() {
    let disk = FakeDisk::new(0);
    let log = open(&disk, BUSY);
    commit_each(&log, 0..4);
    let mut reader = log.reader(Seek::Start);
    reader.next_frame().unwrap();
    commit_each(&log, 4..8);
    assert_eq!(read(&mut reader).unwrap(), Vec::from_iter(1..8));
}

#[test]
fn damage_to_the_last_write_of_a_busy_log_is_reported_after_a_kill() {
    let disk = FakeDisk::new(0);
    let log = open(&disk, BUSY);
    commit_each(&log, 0..9);
    let last_byte = log.bytes() as usize - frame::HEADER_BYTES - 1;
    disk.kill();
    disk.edit_file(&disk.files(".log")[0], |bytes| bytes[last_byte] ^= 1);
    let store = disk.open().unwrap();
    for log in [store.look_at_log(ID), store.log(ID, BUSY), store.log(ID, BUSY)].map(Result::unwrap)
    {
        assert_eq!(log.end().frame, 9);
        assert!(matches!(read(&mut log.reader(Seek::Start)), Err(StoreError::Damaged { .. })));
    }
}

#[test]
fn a_busy_log_goes_on_without_direct_writes_and_after_a_full_disk() {
    let disk = FakeDisk::new(0);
    let log = open(&disk, BUSY);
    commit_each(&log, 0..3);
    disk.set_free_bytes(Some(200));
    assert!(append(&log, 10..400).unwrap_err().is_disk_full());
    disk.set_free_bytes(None);
    disk.forbid_direct_writes();
    commit_each(&log, 3..9);
    assert_eq!(length_of_segment(&disk), log.bytes());
    disk.power_cut();
    assert_eq!(read_all(&open(&disk, BUSY)), Vec::from_iter(0..9));
}

#[test]
fn a_busy_log_in_a_real_folder_is_looked_at_and_recovered() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let log = store.log(ID, LogOptions { segment_bytes: 10_000, ..BUSY }).unwrap();
    for end in (10..=100).step_by(10) {
        commit_each(&log, end - 10..end);
        assert_eq!(read_all(&store.look_at_log(ID).unwrap()), Vec::from_iter(0..end));
    }
    drop(log);
    assert_eq!(read_all(&store.log(ID, BUSY).unwrap()), Vec::from_iter(0..100));
}

/// Appends, syncs, rolls and trims on a failing disk, and checks each recovery against a list.
fn survives(seed: u64, disk: &FakeDisk) -> Result<(), String> {
    let mut random = Rng::with_seed(seed);
    let appended = LogOptions { segment_bytes: 600, ..LogOptions::APPENDED };
    let synced = LogOptions { segment_bytes: 600, ..LogOptions::SYNCED };
    let busy = |segment_bytes| LogOptions { segment_bytes, ..BUSY };
    let options = [synced, appended, busy(600), busy(10_000)][seed as usize % 4];
    let (mut written, mut synced, mut trimmed, mut next) = (Vec::new(), 0, 0, 0);
    let mut may_have_ghosts = false;
    for _ in 0..8 {
        disk.set_failure_rate(0.0);
        let opened = disk.open().and_then(|store| store.log(ID, options));
        let log = opened.map_err(|error| error.to_string())?;
        let found = read(&mut log.reader(Seek::Start)).map_err(|error| error.to_string())?;
        let (start, end) = (log.start().frame as usize, log.end().frame as usize);
        let certain = if may_have_ghosts { synced } else { end };
        if end < synced
            || start > trimmed
            || !found.starts_with(written.get(start..certain).ok_or("ghost")?)
        {
            return Err(format!("found {found:?} from {start}; {synced} of {written:?} synced"));
        }
        written.splice(start.., found);
        synced = end;

        disk.set_failure_rate([0.0, 0.1][random.usize(..2)]);
        disk.crash_after(random.u64(..60));
        while !disk.has_crashed() {
            let _ = match random.u8(..12) {
                0 => log.roll(),
                10 => {
                    log.review();
                    Ok(())
                }
                1 => {
                    trimmed = trimmed.max(random.usize(..=synced));
                    log.drop_before(trimmed as u64).map(drop)
                }
                2..6 => log.sync(),
                _ => {
                    let numbers = next..next + random.u64(1..4);
                    next = numbers.end;
                    append(&log, numbers.clone()).map(|_| written.extend(numbers))
                }
            };
            written.truncate(log.appended_end().frame as usize);
            synced = log.synced_end().frame as usize;
        }
        may_have_ghosts = log.is_in_doubt();
        if random.bool() { disk.kill() } else { disk.power_cut() }
    }
    Ok(())
}

#[test]
fn what_was_synced_survives_any_faults() {
    for seed in 0..1200 {
        assert_eq!(survives(seed, &FakeDisk::new(seed)), Ok(()), "seed {seed}");
    }
}

#[test]
fn the_fault_test_notices_missing_syncs() {
    let fails = |seed| {
        let disk = FakeDisk::new(seed);
        disk.skip_syncs(".log");
        survives(seed, &disk).is_err()
    };
    assert!((0..10).any(fails));
}
