//! Just enough HTTP/1.1. Requests are plain bytes, so that they can be made before the clock starts.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use super::PATIENCE;
use crate::Result;

pub type Request = Vec<u8>;

pub fn request(method: &str, path: &str, content_type: &str, body: &[u8]) -> Request {
    let head = format!(
        "{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: {content_type}\r\n\
         Content-Length: {}\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}

/// Appends lines of JSON to a stream.
pub fn append(stream: &str, partition: Option<u64>, lines: &[u8]) -> Request {
    let parameters = partition.map(|number| format!("?partition=p{number}")).unwrap_or_default();
    let path = format!("/v1/streams/{stream}/events{parameters}");
    request("POST", &path, "application/x-ndjson", lines)
}

/// The stream and the lines of an [`append`] with no partition.
pub fn appended(request: &[u8]) -> Result<(&str, &[u8])> {
    let end = memchr::memmem::find(request, b"\r\n\r\n").ok_or("a request has no body")?;
    let stream = str::from_utf8(&request[..end])?.split('/').nth(3).ok_or("not an append")?;
    Ok((stream, &request[end + 4..]))
}

/// The same request with one more header.
pub fn with_header(request: &[u8], header: &str) -> Request {
    let first_line = request.iter().position(|byte| *byte == b'\n').map_or(0, |end| end + 1);
    [&request[..first_line], header.as_bytes(), b"\r\n", &request[first_line..]].concat()
}

/// A keep-alive connection, with at most one request in flight.
pub struct Connection {
    pub socket: BufReader<TcpStream>,
    line: String,
    body: Vec<u8>,
}

pub struct Head {
    pub status: u16,
    /// `None` if the body comes in chunks.
    length: Option<usize>,
}

impl Connection {
    pub fn open(port: u16) -> Result<Self> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { socket: BufReader::new(socket), line: String::new(), body: Vec::new() })
    }

    pub fn send(&mut self, request: &[u8]) -> Result {
        Ok(self.socket.get_mut().write_all(request)?)
    }

    /// The body of the next answer. Any status but 2xx is an error.
    pub fn receive(&mut self) -> Result<&[u8]> {
        let Head { status, length } = self.receive_head()?;
        self.body.clear();
        match length {
            Some(length) => self.read_body(length)?,
            None => self.read_chunks()?,
        }
        if !(200..300).contains(&status) {
            return Err(format!("status {status}: {}", String::from_utf8_lossy(&self.body)).into());
        }
        Ok(&self.body)
    }

    pub fn receive_head(&mut self) -> Result<Head> {
        let status = self.read_line()?.split(' ').nth(1).ok_or("no status line")?.parse()?;
        let mut length = Some(0);
        while let Some((name, value)) = self.read_line()?.split_once(':') {
            if name.eq_ignore_ascii_case("content-length") {
                length = Some(value.trim().parse()?);
            } else if name.eq_ignore_ascii_case("transfer-encoding") {
                length = None;
            }
        }
        Ok(Head { status, length })
    }

    fn read_chunks(&mut self) -> Result {
        loop {
            let length = usize::from_str_radix(self.read_line()?, 16)?;
            self.read_body(length)?;
            self.read_line()?;
            if length == 0 {
                return Ok(());
            }
        }
    }

    fn read_body(&mut self, length: usize) -> Result {
        let start = self.body.len();
        self.body.resize(start + length, 0);
        Ok(self.socket.read_exact(&mut self.body[start..])?)
    }

    fn read_line(&mut self) -> Result<&str> {
        self.line.clear();
        match self.socket.read_line(&mut self.line)? {
            0 => Err("the server closed a connection without answering".into()),
            _ => Ok(self.line.trim_end()),
        }
    }
}
