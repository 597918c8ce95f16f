//! `If-Match`

use axum::extract::FromRequestParts;
use axum::http::header::IF_MATCH;
use axum::http::request::Parts;

use super::problem::Refusal;
use crate::service::IfMatch;

impl<S: Sync> FromRequestParts<S> for IfMatch {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let given = parts.headers.get_all(IF_MATCH).iter();
        let lists = Vec::from_iter(given.map(|list| String::from_utf8_lossy(list.as_bytes())));
        // A proxy that compresses makes a tag weak, and a shell takes its quotes.
        let tag = |tag: &str| match tag.trim().trim_start_matches("W/") {
            "*" => "*".to_owned(),
            tag => format!("\"{}\"", tag.trim_matches('"')),
        };
        let tags = lists.iter().flat_map(|list| list.split(',')).map(tag).collect();
        Ok(Self((!lists.is_empty()).then_some(tags)))
    }
}
