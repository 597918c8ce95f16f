//! Why a call failed.

use reqwest::StatusCode;

use crate::wire::Problem;

/// A request was refused, or did not get through. Its message holds the whole chain of causes.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ClientError(Cause);

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("`{0}` is not a server's URL; give one such as http://127.0.0.1:7070")]
    Url(String),
    #[error("a token holds only visible ASCII characters")]
    Token,
    #[error("TLS cannot be set up: {0}")]
    Tls(rustls::Error),
    #[error("{}", with_causes(.0))]
    Http(reqwest::Error),
    #[error("cannot reach {server}: {cause}; check that a server listens there")]
    Unreachable { server: String, cause: String },
    #[error("the server does not answer")]
    Silence,
    #[error("{}", .0.detail)]
    Refused(Box<Problem>),
    #[error("the answer was {0} with no problem document; check that the URL is a tidegate server")]
    Status(StatusCode),
    #[error("the answer cannot be read ({0}); check that the URL is a tidegate server")]
    Answer(String),
}

impl ClientError {
    /// What the server said, if it refused the request.
    pub fn problem(&self) -> Option<&Problem> {
        match &self.0 {
            Cause::Refused(problem) => Some(problem),
            _ => None,
        }
    }

    /// Whether the same request may succeed later. An append may have been stored all the same,
    /// so repeat one only with an idempotency key.
    pub fn is_transient(&self) -> bool {
        let passes = |status| status == 408 || status == 429 || status >= 500;
        match &self.0 {
            Cause::Http(error) => !error.is_builder(),
            Cause::Unreachable { .. } | Cause::Silence => true,
            Cause::Refused(problem) => {
                passes(problem.status) || problem.code == "request_in_progress"
            }
            Cause::Status(status) => passes(status.as_u16()),
            Cause::Url(_) | Cause::Token | Cause::Tls(_) | Cause::Answer(_) => false,
        }
    }

    /// Whether a request that failed for a passing cause may have had its effect all the same.
    pub(crate) fn may_have_been_served(&self) -> bool {
        match &self.0 {
            Cause::Unreachable { .. } => false,
            Cause::Refused(problem) => matches!(problem.status, 409 | 500 | 503),
            _ => true,
        }
    }
}

impl Cause {
    pub(super) fn of(error: reqwest::Error) -> Self {
        let Some(url) = error.url().filter(|_| error.is_connect()) else {
            return Self::Http(error);
        };
        let cause = chain_of(&error).last().map(ToString::to_string).unwrap_or_default();
        // This is what rustls makes of an answer in plain HTTP.
        let is_plain = cause.contains("InvalidContentType");
        let cause =
            if is_plain { "it does not speak TLS, so try http://".to_owned() } else { cause };
        Self::Unreachable { server: url.origin().ascii_serialization(), cause }
    }

    pub(super) fn into_error(self) -> ClientError {
        ClientError(self)
    }
}

/// reqwest's own message says only that a request failed.
fn with_causes(error: &reqwest::Error) -> String {
    chain_of(error).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

fn chain_of(error: &reqwest::Error) -> impl Iterator<Item = &dyn std::error::Error> {
    std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source())
}
