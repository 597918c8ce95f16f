//! A client's socket, which gives up on one that has stopped reading.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

/// An answer this short costs less to copy together than to send in pieces.
const JOINED_BYTES: usize = 256;

pub struct Socket {
    stream: TcpStream,
    patience: Duration,
    /// Runs while a write waits for room.
    stall: Option<Pin<Box<Sleep>>>,
}

impl Socket {
    /// Setting an option fails only on a socket that is already closed, which the first read reports.
    pub fn new(stream: TcpStream, patience: Duration) -> Self {
        stream.set_nodelay(true).ok();
        // Otherwise the kernel takes megabytes that cannot be sent, and hides a slow reader's progress.
        #[cfg(target_os = "linux")]
        SockRef::from(&stream).set_tcp_notsent_lowat(32 << 10).ok();
        Self { stream, patience, stall: None }
    }

    fn time(
        &mut self,
        context: &mut Context<'_>,
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            self.stall = None;
            return written;
        }
        let stall = self.stall.get_or_insert_with(|| Box::pin(sleep(self.patience)));
        ready!(stall.as_mut().poll(context));
        // A reset frees the kernel's buffer too, and the client cannot take it for the answer's end.
        SockRef::from(&self.stream).set_linger(Some(Duration::ZERO)).ok();
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "the client stopped reading")))
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.time(context, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let [head, body] = slices
            && head.len() + body.len() <= JOINED_BYTES
        {
            let (mut joined, length) = ([0; JOINED_BYTES], head.len() + body.len());
            joined[..head.len()].copy_from_slice(head);
            joined[head.len()..length].copy_from_slice(body);
            return self.poll_write(context, &joined[..length]);
        }
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.time(context, written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
