//! How much of an answer its connection holds, and since when.
//!
//! hyper would take hundreds of kilobytes from a body before the client has read any. So a body's
//! chunks are lent to it, and the next one is made only when it has dropped the one before.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// While less than this is unsent, more may follow, so that small chunks share a write.
const SLACK_BYTES: usize = 2 << 10;

#[derive(Clone, Default)]
pub struct Outflow(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    unsent_bytes: usize,
    /// When they last moved, while there are any.
    moved: Option<Instant>,
    body: Option<Waker>,
}

impl Outflow {
    pub fn pace(&self, body: Body) -> Body {
        if body.is_end_stream() {
            return body;
        }
        Body::new(Paced { body, outflow: self.clone() })
    }

    /// Ends once a chunk has waited that long for the client.
    pub async fn stalled_for(&self, limit: Duration) {
        loop {
            let (now, moved) = (Instant::now(), self.0.lock().moved);
            let deadline = moved.unwrap_or(now) + limit;
            if deadline <= now {
                return;
            }
            sleep_until(deadline).await;
        }
    }

    fn lend(&self, chunk: Bytes) -> Bytes {
        let mut state = self.0.lock();
        state.unsent_bytes += chunk.len();
        state.moved.get_or_insert_with(Instant::now);
        drop(state);
        Bytes::from_owner(Loan { chunk, outflow: self.clone() })
    }
}

struct Loan {
    chunk: Bytes,
    outflow: Outflow,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.chunk
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut state = self.outflow.0.lock();
        state.unsent_bytes -= self.chunk.len();
        state.moved = (state.unsent_bytes > 0).then(Instant::now);
        let body = state.body.take();
        drop(state);
        body.into_iter().for_each(Waker::wake);
    }
}

/// It never tells its end ahead, so HTTP/2 keeps its task, which can reset it, up to the last chunk.
struct Paced {
    body: Body,
    outflow: Outflow,
}

impl HttpBody for Paced {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let mut state = self.outflow.0.lock();
        if state.unsent_bytes >= SLACK_BYTES {
            state.body = Some(context.waker().clone());
            return Poll::Pending;
        }
        drop(state);
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        Poll::Ready(frame.map(|frame| Ok(frame?.map_data(|chunk| self.outflow.lend(chunk)))))
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::{FutureExt, stream};
    use http_body_util::BodyExt;

    use super::*;

    #[test]
    fn a_chunk_is_made_only_when_the_one_before_has_left() {
        let chunks = [b'a', b'b'].map(|byte| Ok::<_, Infallible>(vec![byte; SLACK_BYTES]));
        let mut body = Outflow::default().pace(Body::from_stream(stream::iter(chunks)));
        let mut next = || Some(body.frame().now_or_never()??.unwrap().into_data().unwrap());
        let first = next().unwrap();
        assert_eq!((first[0], next()), (b'a', None));
        drop(first);
        assert_eq!(next().unwrap()[0], b'b');
    }
}
