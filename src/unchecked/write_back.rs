//! Has the kernel write a part of a file, which no safe interface offers.

use std::fs::File;
use std::io;
use std::ops::Range;

/// Waits until those bytes have been handed to the disk. It makes nothing durable, but a failure
/// is reported only here, and not by the next sync too.
#[cfg(target_os = "linux")]
pub fn write_back(file: &File, bytes: Range<u64>) -> io::Result<()> {
    use std::ffi::{c_int, c_uint};
    use std::os::fd::AsRawFd;

    const WAIT_WRITE_AND_WAIT: c_uint = 1 | 2 | 4;
    // SAFETY: this is its signature in glibc and musl, and it touches none of our memory.
    unsafe extern "C" {
        safe fn sync_file_range(file: c_int, offset: i64, length: i64, flags: c_uint) -> c_int;
    }
    let [offset, length] = [bytes.start, bytes.end - bytes.start].map(u64::cast_signed);
    if sync_file_range(file.as_raw_fd(), offset, length, WAIT_WRITE_AND_WAIT) == 0 {
        return Ok(());
    }
    let error = io::Error::last_os_error();
    if error.kind() == io::ErrorKind::Unsupported { Ok(()) } else { Err(error) }
}

#[cfg(not(target_os = "linux"))]
pub fn write_back(_: &File, _: Range<u64>) -> io::Result<()> {
    Ok(())
}
