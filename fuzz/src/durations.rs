//! A duration is refused, or lies in range and reads back from its own spelling.

use crate::time::{Duration, Length};

pub fn check(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    match Length::parse(&text).and_then(Length::fixed) {
        Ok(duration) => {
            assert!((Duration::ZERO..=Duration::MAX).contains(&duration));
            assert_eq!(duration.to_string().parse().ok(), Some(duration));
        }
        Err(refusal) => assert!(!refusal.to_string().is_empty()),
    }
}
