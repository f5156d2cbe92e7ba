//! Ports and HTTP peers of a test's own.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use socket2::{Domain, Socket, Type};

use crate::Inbox;

/// A port that no other test can get, and that refuses connections while nothing listens on it.
#[derive(Debug)]
pub struct Port {
    /// To bind, any number of times in turn.
    pub address: SocketAddr,
    _holder: Socket,
}

impl Port {
    /// Takes a free one.
    pub fn reserve() -> Self {
        let holder = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        holder.set_reuse_address(true).unwrap();
        holder.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        Self { address: holder.local_addr().unwrap().as_socket().unwrap(), _holder: holder }
    }

    /// With no path.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

/// An HTTP request or reply.
#[derive(Debug, Clone)]
pub struct Packet {
    /// Its first line.
    pub line: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    /// Of the length that the headers give.
    pub body: Vec<u8>,
}

impl Packet {
    /// `None` if the connection ends first.
    pub fn read(from: &mut impl BufRead) -> Option<Self> {
        let mut lines = from.lines().map_while(Result::ok);
        let (line, mut headers) = (lines.next()?, BTreeMap::new());
        while let Some((name, value)) = lines.next()?.split_once(':') {
            headers.insert(name.to_lowercase(), value.trim().to_owned());
        }
        let mut body = vec![0; headers.get("content-length").map_or(0, |n| n.parse().unwrap())];
        from.read_exact(&mut body).ok()?;
        Some(Self { line, headers, body })
    }

    /// As it goes over a connection.
    pub fn to_bytes(&self) -> Vec<u8> {
        let headers: String =
            self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        [format!("{}\r\n{headers}\r\n", self.line).as_bytes(), &self.body].concat()
    }

    /// Its body.
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

/// An HTTP server that answers as the test says.
#[derive(Debug)]
pub struct Peer {
    /// With no path.
    pub url: String,
    /// Each request, noted before it is answered.
    pub requests: Inbox<Packet>,
}

impl Peer {
    /// `answer` gives a status with its words, and any headers on further lines.
    pub fn answering(answer: impl Fn(&Packet) -> String + Send + Sync + 'static) -> Self {
        Self::answering_at(&Port::reserve(), answer)
    }

    /// The same, on a port that has refused connections so far.
    pub fn answering_at(
        port: &Port,
        answer: impl Fn(&Packet) -> String + Send + Sync + 'static,
    ) -> Self {
        Self::start(port, move |request, mut connection| {
            let head = answer(request).replace('\n', "\r\n");
            let reply = format!("HTTP/1.1 {head}\r\ncontent-length: 0\r\n\r\n");
            let _ = connection.write_all(reply.as_bytes());
        })
    }

    /// `serve` may do anything with each request's connection.
    pub fn start(port: &Port, serve: impl Fn(&Packet, &TcpStream) + Send + Sync + 'static) -> Self {
        let (listener, serve) = (TcpListener::bind(port.address).unwrap(), Arc::new(serve));
        let peer = Self { url: port.url(), requests: Inbox::default() };
        let requests = peer.requests.clone();
        thread::spawn(move || {
            for connection in listener.incoming().map(Result::unwrap) {
                let (requests, serve) = (requests.clone(), serve.clone());
                thread::spawn(move || {
                    let mut incoming = BufReader::new(&connection);
                    while let Some(request) = Packet::read(&mut incoming) {
                        requests.put(request.clone());
                        serve(&request, &connection);
                    }
                });
            }
        });
        peer
    }
}
