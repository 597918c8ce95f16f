//! Reads a fuzzer's input as edits to sound bytes, which reach deeper than bytes made from nothing.

/// Each edit is four bytes: what to do, two for where, and a value.
pub fn apply(edits: &[u8], bytes: &mut Vec<u8>) {
    for &[action, low, high, value] in edits.as_chunks().0 {
        if bytes.is_empty() {
            return;
        }
        let at = usize::from(u16::from_le_bytes([low, high])) % bytes.len();
        let end = bytes.len().min(at + usize::from(value));
        match action % 8 {
            0 | 1 => bytes[at] = value,
            2 => bytes[at] ^= 1 << (value % 8),
            3 => bytes.insert(at, value),
            4 => drop(bytes.drain(at..end)),
            5 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
            6 => bytes[at..end].iter_mut().take(8).for_each(|byte| *byte = 0xFF),
            // Makes a varint huge.
            _ => drop(bytes.splice(at..at, vec![0xFF; usize::from(value % 10)])),
        }
    }
}
