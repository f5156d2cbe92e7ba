//! HTTP by hand, since no library would misbehave so. A status of 0 means that no reply came.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result};

const PATIENCE: Duration = Duration::from_secs(300);

pub struct Client(TcpStream);

/// `path` is what follows that of the trials' topic.
pub fn head(method: &str, path: &str, body_bytes: usize) -> String {
    format!("{method} /v1/topics/t{path} HTTP/1.1\r\ncontent-length: {body_bytes}\r\n\r\n")
}

pub fn request(method: &str, path: &str, body: &[u8]) -> Vec<u8> {
    [head(method, path, body.len()).as_bytes(), body].concat()
}

pub fn post(path: &str, body: &[u8]) -> Vec<u8> {
    request("POST", path, body)
}

impl Client {
    pub fn connect(address: &str) -> Result<Self> {
        let stream = TcpStream::connect(address).context("cannot connect")?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self(stream))
    }

    /// Sends, and waits for nothing.
    pub fn stall(&self, request: &[&[u8]]) -> u16 {
        // A broker that refuses may close the connection early.
        let _ = request.iter().try_for_each(|part| (&self.0).write_all(part));
        0
    }

    /// Sends, and leaves the reply unread.
    pub fn peek(&self, request: &[&[u8]]) -> u16 {
        self.stall(request);
        let mut line = [0; 12];
        let _ = self.0.peek(&mut line);
        String::from_utf8_lossy(&line[9..]).parse().unwrap_or(0)
    }

    pub fn ask(&self, request: &[&[u8]]) -> u16 {
        let (status, mut reply) = (self.peek(request), BufReader::new(&self.0));
        let lines = reply.by_ref().lines().map_while(Result::ok);
        let length = (lines.take_while(|line| !line.is_empty()))
            .filter_map(|line| line.strip_prefix("content-length: ")?.parse::<u64>().ok())
            .sum();
        io::copy(&mut reply.take(length), &mut io::sink()).map_or(0, |_| status)
    }
}
