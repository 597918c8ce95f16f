//! A reader of server-sent events, which checks that no row is skipped or repeated.

use std::io::{BufRead, BufReader, ErrorKind};
use std::net::TcpStream;

use super::http::{Connection, request};
use crate::Result;

pub struct Feed {
    socket: BufReader<TcpStream>,
    line: Vec<u8>,
    /// Of the last row read.
    pub seq: u64,
    id: u64,
}

impl Feed {
    pub fn open(port: u16, query: &str, after: u64) -> Result<Self> {
        let mut connection = Connection::open(port)?;
        let path = format!("/v1/queries/{query}/results/stream?after={after}");
        connection.send(&request("GET", &path, "application/json", b""))?;
        match connection.receive_head()?.status {
            200 => Ok(Self { socket: connection.socket, line: Vec::new(), seq: after, id: after }),
            status => Err(format!("a feed got status {status}").into()),
        }
    }

    pub fn set_blocking(&self, blocks: bool) -> Result {
        Ok(self.socket.get_ref().set_nonblocking(!blocks)?)
    }

    /// Waits for the rows up to `seq`.
    pub fn read_to(&mut self, seq: u64) -> Result {
        while self.seq < seq {
            if !self.read_row()? {
                return Err(format!("row {} never came to a feed", self.seq + 1).into());
            }
        }
        Ok(())
    }

    /// False if there is no row just now. The server puts whole events in a chunk, so the lines
    /// that frame chunks can be passed over like comments.
    pub fn read_row(&mut self) -> Result<bool> {
        loop {
            match self.socket.read_until(b'\n', &mut self.line) {
                Ok(0) => return Err("the server closed a feed".into()),
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                Err(error) => return Err(error.into()),
            }
            if let Some(id) = self.line.strip_prefix(b"id: ") {
                self.id = str::from_utf8(id)?.trim_end().parse()?;
            }
            let is_row = self.id != self.seq && self.line.starts_with(b"data: ");
            self.line.clear();
            if is_row {
                if self.id != self.seq + 1 {
                    return Err(format!("a feed gave row {} after {}", self.id, self.seq).into());
                }
                self.seq = self.id;
                return Ok(true);
            }
        }
    }
}
