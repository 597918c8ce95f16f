//! The harness that all tests share.

mod app;
mod client;
mod feed;
mod process;
mod socket;

use serde_json::{Value, json};

pub use self::app::TestApp;
pub use self::client::{Answer, Ask, Client, crypto_provider};
pub use self::feed::Feed;
pub use self::process::{Process, make_token, tidegate};
pub use self::socket::Socket;

/// No test waits this long unless it is about to hang.
pub const PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);

/// Counts the events of `clicks` per page in windows of 10 seconds, with no delay.
pub fn count_per_page() -> Value {
    json!({
        "from": "clicks", "time": {"field": "ts", "format": "epoch_s"},
        "watermark": {"strategy": "monotonous"}, "window": {"type": "tumbling", "size": "10s"},
        "group_by": ["page"], "select": {"n": "count(*)"}
    })
}

/// `base` with the members of `changes` put in.
pub fn with(mut base: Value, changes: Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}

/// What `pointer` leads to in each item of an array.
pub fn each(items: &Value, pointer: &str) -> Value {
    let items = items.as_array().unwrap_or_else(|| panic!("not an array: {items}"));
    items.iter().map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
}
