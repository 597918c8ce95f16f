//! Large answers, which a client that does not read must not keep in memory.

use axum::body::{Body, HttpBody};
use axum::http::header::CONTENT_LENGTH;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use http_body_util::BodyExt;

use super::problem::Refusal;
use crate::service::{Error, LARGE_ANSWER_BYTES, Service};

pub fn is_large(response: &Response) -> bool {
    response.body().size_hint().exact().is_some_and(|bytes| bytes > LARGE_ANSWER_BYTES as u64)
}

/// The same answer, in pieces from where the service keeps it.
pub async fn park(service: &Service, response: Response) -> Response {
    let (mut head, body) = response.into_parts();
    let Ok(answer) = body.collect().await.map(|all| all.to_bytes()) else {
        return Refusal::internal().into_response();
    };
    head.headers.insert(CONTENT_LENGTH, answer.len().into());
    let parked = match service.park(answer).await {
        Ok(parked) => parked,
        Err(error) => return Refusal::from(error).into_response(),
    };
    let pieces = stream::try_unfold(parked, |mut parked| async move {
        Ok::<_, Error>(parked.next_piece().await?.map(|piece| (piece, parked)))
    });
    Response::from_parts(head, Body::from_stream(pieces))
}
