//! A query that gives a row exactly when asked, however many events it takes meanwhile.
//!
//! Only probes move its watermark. Each falls in a window of its own and closes that of the probe
//! before, so probe `n` causes result `n`. The other clicks go to the same stream and query, in a
//! later window that stays open.

use serde_json::json;

use super::EPOCH;
use super::clicks::{Click, Clicks, STREAM};
use super::question::{Key, Question};
use crate::Result;
use crate::harness::http::{Request, append};
use crate::harness::server::Server;

const WINDOW_MS: i64 = 10_000;
const YEAR_MS: i64 = 365 * 86_400_000;

pub fn register(server: &Server, query: &str, key: Key) -> Result<Question> {
    let question = Question::tumbling(key, WINDOW_MS);
    let mut spec = question.spec();
    spec["watermark"] = json!({"strategy": "punctuated", "when": "closes"});
    server.create_stream(STREAM, &json!({}))?;
    server.register(query, &spec)?;
    Ok(question)
}

/// Clicks for the window that stays open.
pub fn background(count: u64) -> Clicks {
    Clicks {
        start: EPOCH + YEAR_MS,
        span_ms: WINDOW_MS as u64,
        disorder_ms: 0,
        is_partitioned: false,
        ..Clicks::new(count)
    }
}

/// A probe as the model sees it.
pub fn click(number: u64) -> Click {
    let time = EPOCH + number as i64 * WINDOW_MS;
    Click { time, user: 0, page: 0, country: 0, cents: 100, ok: true }
}

pub fn request(numbers: impl IntoIterator<Item = u64>) -> Request {
    let line = |number| {
        let time = click(number).time;
        format!(r#"{{"ts":{time},"user":"u0","page":"/p/0","amount":1,"closes":true}}"#) + "\n"
    };
    append(STREAM, None, numbers.into_iter().map(line).collect::<String>().as_bytes())
}
