//! The values of a binary CloudEvent's headers.

use percent_encoding::percent_decode_str;

use crate::api::problem::Refusal;

/// As the HTTP binding has it: first out of any double quotes, then percent-decoded once.
pub fn decode_attribute(name: &str, value: &str) -> Result<String, Refusal> {
    let unquoted = unquote(value);
    let decoded = percent_decode_str(unquoted.as_deref().unwrap_or(value)).decode_utf8();
    decoded.map(Into::into).map_err(|_| {
        let detail = format!("the header `{name}` must be percent-encoded UTF-8, as in `Zo%C3%AB`");
        Refusal::bad_request("bad_header", detail)
    })
}

/// `None` unless all of the value is one quoted string. In that, a backslash escapes what follows.
fn unquote(value: &str) -> Option<String> {
    let (mut characters, mut text) = (value.strip_prefix('"')?.chars(), String::new());
    loop {
        match characters.next()? {
            '"' => return characters.next().is_none().then_some(text),
            '\\' => text.push(characters.next()?),
            other => text.push(other),
        }
    }
}
