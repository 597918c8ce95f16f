//! A bare connection, for requests that an HTTP client would not send.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::PATIENCE;

pub struct Socket(TcpStream);

impl Socket {
    pub async fn open(address: SocketAddr, first_bytes: &str) -> Self {
        let mut socket = Self(TcpStream::connect(address).await.unwrap());
        socket.write(first_bytes).await;
        socket
    }

    /// Sends the head of an append to `clicks`. Each of `headers` ends with its line break.
    pub async fn begin_append(address: SocketAddr, headers: &str) -> Self {
        let start =
            "POST /v1/streams/clicks/events HTTP/1.1\r\nHost: localhost\r\nConnection: close";
        Self::open(address, &format!("{start}\r\n{headers}\r\n")).await
    }

    /// Returns once the server asks for the body, by when it has set memory aside for it.
    pub async fn hold_append(address: SocketAddr, length: usize) -> Self {
        let headers = format!("Content-Length: {length}\r\nExpect: 100-continue\r\n");
        let mut socket = Self::begin_append(address, &headers).await;
        let mut interim = [0; 25];
        timeout(PATIENCE, socket.0.read_exact(&mut interim)).await.unwrap().unwrap();
        assert_eq!(&interim, b"HTTP/1.1 100 Continue\r\n\r\n");
        socket
    }

    pub async fn write(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).await.unwrap();
    }

    /// All that the server sends until it closes the connection.
    pub async fn read_to_close(mut self) -> String {
        let mut bytes = Vec::new();
        timeout(PATIENCE, self.0.read_to_end(&mut bytes)).await.expect("still open").unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}
