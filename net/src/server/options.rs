//! Who may call, and how much they may ask.

use std::net::SocketAddr;
use std::time::Duration;

use crate::Token;

/// Other machines could guess a shorter one.
const MIN_TOKEN_CHARS: usize = 16;

/// The guards and limits of a [`Service`](crate::Service)'s router or listener.
#[derive(Debug, Clone)]
#[must_use]
pub struct HttpOptions {
    pub(super) token: Option<Token>,
    pub(super) is_guarded_elsewhere: bool,
    pub(super) max_request_bytes: usize,
    pub(super) max_connections: usize,
    pub(super) client_timeout: Duration,
    #[cfg(feature = "tls")]
    pub(super) identity: Option<crate::Identity>,
}

impl Default for HttpOptions {
    fn default() -> Self {
        Self {
            token: None,
            is_guarded_elsewhere: false,
            max_request_bytes: 16 << 20,
            max_connections: 4096,
            client_timeout: Duration::from_secs(10),
            #[cfg(feature = "tls")]
            identity: None,
        }
    }
}

impl HttpOptions {
    /// The defaults, which serve only the store's user and root, on this machine.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks for this bearer token in every request but that for health. Off loopback it needs at
    /// least 16 characters.
    pub fn token(self, token: Token) -> Self {
        Self { token: Some(token), ..self }
    }

    /// Serves any address and any host name with no token, because your own middleware or proxy
    /// decides who may call.
    pub fn guarded_elsewhere(self) -> Self {
        Self { is_guarded_elsewhere: true, ..self }
    }

    /// The limit on a request's body, up to 256 MiB; 16 MiB by default.
    pub fn max_request_bytes(self, max_request_bytes: usize) -> Self {
        Self { max_request_bytes: max_request_bytes.min(crate::service::memory::MAX_BYTES), ..self }
    }

    /// The limit on a listener's connections, up to a million; 4,096 by default.
    pub fn max_connections(self, max_connections: usize) -> Self {
        Self { max_connections: max_connections.min(1_000_000), ..self }
    }

    /// How long a client may take to send a request's head, may leave a reply unread, and may keep
    /// a connection idle; 10 s by default, and at most an hour. A body may fall as far behind
    /// a pace of 64 KiB a second.
    pub fn client_timeout(self, client_timeout: Duration) -> Self {
        Self { client_timeout: client_timeout.min(Duration::from_secs(3600)), ..self }
    }

    /// Has a listener speak HTTPS.
    #[cfg(feature = "tls")]
    pub fn tls(self, identity: crate::Identity) -> Self {
        Self { identity: Some(identity), ..self }
    }

    /// Checks that it is safe to listen there, as [`Service::listen`](crate::Service::listen) does.
    pub fn check_address(&self, address: SocketAddr) -> ferrylog::Result<()> {
        let rule = match (&self.token, address.ip().to_canonical().is_loopback()) {
            (Some(Token(token)), false) if token.len() < MIN_TOKEN_CHARS => {
                format!(
                    "other machines can reach {address}, so its token needs at least 16 characters"
                )
            }
            _ if self.allows_any_caller() => return Ok(()),
            (_, false) => format!("other machines can reach {address}, so it needs a token"),
            #[cfg(target_os = "linux")]
            _ if super::caller::can_be_named(address.ip()) => return Ok(()),
            _ => format!("this system cannot tell who calls {address}, so it needs a token"),
        };
        Err(ferrylog::Error::InvalidSetting { setting: "address to listen on", rule })
    }

    pub(super) fn allows_any_caller(&self) -> bool {
        self.token.is_some() || self.is_guarded_elsewhere
    }
}
