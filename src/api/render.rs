//! Answers built around JSON that the service has already written, which is never parsed again.

use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use super::problem::Refusal;

/// A JSON object being written. Member names must need no escaping.
pub struct Object(Vec<u8>);

impl Object {
    /// `raw_bytes` is how much will be added by [`Self::raw`].
    pub fn with_room(raw_bytes: usize) -> Self {
        let mut text = Vec::with_capacity(raw_bytes + 128);
        text.push(b'{');
        Self(text)
    }

    /// Adds a member whose value is the pieces, which together must be JSON.
    pub fn raw(mut self, name: &str, pieces: &[&[u8]]) -> Self {
        let opening: &[u8] = if self.0.len() == 1 { b"\"" } else { b",\"" };
        for piece in [opening, name.as_bytes(), b"\":"].iter().chain(pieces) {
            self.0.extend_from_slice(piece);
        }
        self
    }

    pub fn member(self, name: &str, value: impl Serialize) -> Result<Self, Refusal> {
        let mut object = self.raw(name, &[]);
        serde_json::to_writer(&mut object.0, &value)?;
        Ok(object)
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.0.push(b'}');
        self.0
    }
}

impl IntoResponse for Object {
    fn into_response(self) -> Response {
        let mut response = Response::new(self.finish().into());
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }
}
