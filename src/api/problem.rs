//! Every error becomes a problem document here.

use axum::Json;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};

use crate::base::wording::without_os_codes;
use crate::event::DecodeError;
use crate::plan::Faults;
use crate::service::{self, ErrorKind};
use crate::wire::{Fault, GapEvent, Problem};

pub const PROBLEM_JSON: &str = "application/problem+json";

/// A failed request. Boxed, so that the `Result` of every step stays small.
#[derive(Debug)]
pub struct Refusal {
    status: StatusCode,
    /// For a status that asks for a retry.
    retry_seconds: u32,
    problem: Box<Problem>,
}

impl Refusal {
    pub fn new(status: StatusCode, code: &str, detail: impl Into<String>) -> Self {
        let problem = Problem {
            kind: "about:blank".to_owned(),
            title: status.canonical_reason().unwrap_or_default().to_owned(),
            status: status.as_u16(),
            code: code.to_owned(),
            detail: without_os_codes(&detail.into()),
            line: None,
            column: None,
            errors: Vec::new(),
            gap: None,
        };
        Self { status, retry_seconds: 1, problem: Box::new(problem) }
    }

    pub fn bad_request(code: &str, detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code, detail)
    }

    /// For a body that is JSON, but whose field at `path` is not what the route takes.
    pub fn invalid_field(path: &str, message: impl ToString) -> Self {
        Self::invalid_body(crate::plan::Fault::new(path, message.to_string()).into())
    }

    pub fn invalid_body(faults: Faults) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid_body", faults.to_string())
            .with_faults(&faults)
    }

    pub fn unknown_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, "unknown_route", "no such route; /docs lists them all")
    }

    pub fn internal() -> Self {
        let detail = "the server failed on this request; its log says why";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", detail)
    }

    pub fn is_for_limit(&self) -> bool {
        self.problem.code == "limit_exceeded"
    }

    pub fn at(mut self, line: Option<u64>, column: Option<u64>) -> Self {
        (self.problem.line, self.problem.column) = (line, column);
        self
    }

    fn with_faults(mut self, faults: &Faults) -> Self {
        let errors = faults.0.iter().map(|fault| Fault {
            path: fault.path.clone(),
            message: fault.message.clone(),
            line: fault.line,
            column: fault.column,
        });
        self.problem.errors = errors.collect();
        match faults.0.first() {
            Some(first) => self.at(first.line, first.column),
            None => self,
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self { status, retry_seconds, problem } = self;
        if status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::error!(code = problem.code, detail = problem.detail, "a request failed");
        }
        let mut response = (status, [(CONTENT_TYPE, PROBLEM_JSON)], Json(problem)).into_response();
        let (name, value) = match status {
            StatusCode::UNAUTHORIZED => {
                (WWW_AUTHENTICATE, HeaderValue::from_static("Bearer realm=\"tidegate\""))
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                (RETRY_AFTER, retry_seconds.into())
            }
            _ => return response,
        };
        response.headers_mut().insert(name, value);
        response
    }
}

impl From<service::Error> for Refusal {
    fn from(error: service::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::BadRequest => StatusCode::BAD_REQUEST,
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::Gone => StatusCode::GONE,
            ErrorKind::PreconditionFailed => StatusCode::PRECONDITION_FAILED,
            ErrorKind::Unprocessable => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorKind::Busy => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
        };
        let mut refusal = Self::new(status, error.code(), error.to_string());
        if let service::Error::CursorWithdrawn { after, kept, resume_after } = error {
            let (next, kept) = (resume_after + 1, Some(kept));
            refusal.problem.gap = Some(GapEvent { query: None, after, next, kept });
        }
        if let service::Error::OverRate { seconds, .. } = error {
            refusal.retry_seconds = seconds;
        }
        match error.faults() {
            Some(faults) => refusal.with_faults(faults),
            None => refusal,
        }
    }
}

impl From<Faults> for Refusal {
    fn from(faults: Faults) -> Self {
        service::Error::Invalid(faults).into()
    }
}

/// Only for writing JSON. A body that cannot be read is the caller's fault, and says where.
impl From<serde_json::Error> for Refusal {
    fn from(error: serde_json::Error) -> Self {
        tracing::error!(%error, "cannot write an answer");
        Self::internal()
    }
}

impl From<DecodeError> for Refusal {
    fn from(error: DecodeError) -> Self {
        let (status, code) = match error {
            DecodeError::BodyTooLarge { .. } | DecodeError::TableTooLarge => {
                (StatusCode::PAYLOAD_TOO_LARGE, "body_too_large")
            }
            DecodeError::EventTooLarge { .. } => (StatusCode::PAYLOAD_TOO_LARGE, "event_too_large"),
            DecodeError::TooDeep { .. } => (StatusCode::BAD_REQUEST, "event_too_deep"),
            DecodeError::Invalid { .. } => (StatusCode::BAD_REQUEST, "bad_event"),
            DecodeError::Unreadable(_) => (StatusCode::BAD_REQUEST, "bad_body"),
            DecodeError::Unsupported(_) => {
                (StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_media_type")
            }
        };
        Self::new(status, code, error.to_string()).at(error.line().map(|line| line as u64), None)
    }
}
