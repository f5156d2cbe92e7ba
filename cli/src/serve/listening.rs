//! Where and how the broker listens.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use ferrylog_net::api::text::parse_duration;
use ferrylog_net::{HttpOptions, Identity};
use socket2::{Domain, Socket, Type};

use super::descriptors::make_room_for;
use crate::delivery::Delivery;
use crate::environment::{TOKEN_VARIABLE, secret_in};
use crate::exit;
use crate::units::parse_memory_size;

#[derive(clap::Args)]
pub struct Flags {
    /// Where to listen. Any address but loopback needs a token of 16 characters in FERRYLOG_TOKEN
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7677", value_parser = resolve)]
    listen: SocketAddr,
    /// Speak HTTPS, with this chain of certificates in PEM form. It is read again when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM form
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The limit on a request's body, up to 256MiB
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = parse_body_limit)]
    max_request_size: usize,
    /// The limit on connections
    #[arg(long, value_name = "N", default_value_t = 4096)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    max_connections: u64,
    /// How long a client may stall or be idle before its connection is closed, up to 1h
    #[arg(long, value_name = "D", default_value = "10s", value_parser = parse_patience)]
    client_timeout: Duration,
}

impl Flags {
    pub fn bind<'a>(&self, deliveries: impl Iterator<Item = &'a Delivery>) -> Result<Bound> {
        let options = HttpOptions::new()
            .max_request_bytes(self.max_request_size)
            .max_connections(make_room_for(self.max_connections, deliveries)? as usize)
            .client_timeout(self.client_timeout);
        let token = secret_in(TOKEN_VARIABLE)?;
        let problem = if token.is_some() { "is too short" } else { "is not set" };
        let mut options = token.into_iter().fold(options, HttpOptions::token);
        (options.check_address(self.listen))
            .with_context(|| format!("{TOKEN_VARIABLE} {problem}"))?;
        let scheme = if let (Some(chain), Some(key)) = (&self.tls_cert, &self.tls_key) {
            options = options.tls(Identity::from_files(chain, key)?);
            "https"
        } else {
            if !self.listen.ip().is_loopback() {
                exit::report("with no --tls-cert, the token and the messages travel unencrypted");
            }
            "http"
        };
        let bind = || {
            let socket = Socket::new(Domain::for_address(self.listen), Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            socket.bind(&self.listen.into())?;
            let address = socket.local_addr()?.as_socket().unwrap_or(self.listen);
            std::io::Result::Ok(Bound { socket, address, scheme, options })
        };
        bind().with_context(|| format!("cannot listen on {}", self.listen))
    }
}

/// A socket that has its address, and still refuses connections.
pub struct Bound {
    socket: Socket,
    pub address: SocketAddr,
    scheme: &'static str,
    options: HttpOptions,
}

impl Bound {
    pub fn url(&self) -> String {
        format!("{}://{}", self.scheme, self.address)
    }

    /// From now on connections wait to be accepted.
    pub fn listen(self) -> Result<(TcpListener, HttpOptions)> {
        // The usual backlog of 128 would drop some of many consumers that come at once.
        (self.socket.listen(i16::MAX.into()))
            .with_context(|| format!("cannot listen on {}", self.address))?;
        Ok((self.socket.into(), self.options))
    }
}

fn resolve(text: &str) -> Result<SocketAddr, &'static str> {
    let found = text.to_socket_addrs().into_iter().flatten();
    found
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or("expected an address and a port, such as 127.0.0.1:7677")
}

fn parse_body_limit(text: &str) -> Result<usize, &'static str> {
    let bytes = parse_memory_size(text)?;
    (1 << 10..=256 << 20).contains(&bytes).then_some(bytes).ok_or("it is not from 1KiB to 256MiB")
}

fn parse_patience(text: &str) -> Result<Duration, &'static str> {
    let (time, range) =
        (parse_duration(text)?, Duration::from_millis(10)..=Duration::from_secs(3600));
    range.contains(&time).then_some(time).ok_or("it is not from 10ms to 1h")
}
