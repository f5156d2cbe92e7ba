//! Where a relay connects to, and as whom.

use std::fmt;

use async_nats::{ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;

use crate::Tls;

/// The settings of a [`Relay`](crate::Relay).
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct RelayOptions {
    login: Option<Login>,
    tls: Option<Tls>,
    pub(super) max_bytes: Option<u64>,
}

#[derive(Clone)]
enum Login {
    User(String, String),
    Token(String),
}

impl RelayOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Logs in as this user, unless a URL says otherwise.
    pub fn user(self, name: impl Into<String>, password: impl Into<String>) -> Self {
        Self { login: Some(Login::User(name.into(), password.into())), ..self }
    }

    /// Logs in with this token instead.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { login: Some(Login::Token(token.into())), ..self }
    }

    /// Connects only with TLS, and in this way.
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// States the stream's `max_bytes`, or `u64::MAX` if it has none, so that it is not looked up.
    /// That is for a login that may not list streams, or a stream in another domain or account.
    pub fn max_bytes(self, max_bytes: u64) -> Self {
        Self { max_bytes: Some(max_bytes), ..self }
    }

    /// No error repeats a URL, which may hold a secret.
    pub(super) fn resolve(self, urls: &str) -> ferrylog::Result<Servers> {
        // NATS takes 0 for no limit, and here it would make every message a dead letter.
        if self.max_bytes == Some(0) {
            let rule =
                "give the stream's limit, which is above 0, or state that it is unlimited".into();
            return Err(ferrylog::Error::InvalidSetting { setting: "max_bytes", rule });
        }
        let is_fit = |server: &ServerAddr| {
            let url = server.clone().into_inner();
            let is_bare =
                matches!(url.path(), "" | "/") && url.query().or(url.fragment()).is_none();
            is_bare && !server.is_websocket() && !server.host().is_empty()
        };
        // A comma in a password would turn what comes before it into a host.
        let is_whole = |url: &str| url.contains("://") || !urls.contains('@');
        let parse = |url: &str| url.trim().parse().ok().filter(is_fit).filter(|_| is_whole(url));
        let addresses: Vec<ServerAddr> =
            urls.split(',').map(parse).collect::<Option<_>>().ok_or_else(|| {
                let rule = "that of NATS is nats://HOST:PORT or tls://HOST:PORT, with any login percent-encoded".into();
                ferrylog::Error::InvalidSetting { setting: "URL", rule }
            })?;
        let login = addresses.iter().find_map(Login::in_url).or(self.login);
        let tls =
            self.tls.or_else(|| addresses.iter().any(ServerAddr::tls_required).then(Tls::new));
        // The client's own logs show the addresses that it is given.
        let addresses = addresses.into_iter().filter_map(without_login).collect();
        Ok(Servers { addresses, options: Self { login, tls, max_bytes: self.max_bytes } })
    }
}

fn without_login(server: ServerAddr) -> Option<ServerAddr> {
    let mut url = server.into_inner();
    url.set_password(None).and(url.set_username("")).ok()?;
    ServerAddr::from_url(url).ok()
}

impl Login {
    fn in_url(server: &ServerAddr) -> Option<Self> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let name = decode(server.username()?);
        Some(match server.password() {
            Some(password) => Self::User(name, decode(password)),
            None => Self::Token(name),
        })
    }
}

pub(super) struct Servers {
    pub addresses: Vec<ServerAddr>,
    pub options: RelayOptions,
}

impl Servers {
    pub fn connect_options(&self) -> Result<ConnectOptions, String> {
        let options = match self.options.login.clone() {
            Some(Login::User(name, password)) => {
                ConnectOptions::with_user_and_password(name, password)
            }
            Some(Login::Token(token)) => ConnectOptions::with_token(token),
            None => ConnectOptions::new(),
        };
        let tls = self.options.tls.as_ref().map(Tls::config).transpose()?;
        Ok(tls.into_iter().fold(options, ConnectOptions::tls_client_config))
    }
}

/// With no secret of a URL.
impl fmt::Display for Servers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = self.addresses.iter().map(|one| format!("{}:{}", one.host(), one.port()));
        write!(f, "NATS at {}", Vec::from_iter(hosts).join(","))
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Login(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::RelayOptions;

    #[test]
    fn the_client_is_given_no_login_that_it_could_log() {
        let servers = RelayOptions::new().resolve("nats://me:hush@a:1,tls://hush@b").unwrap();
        assert_eq!(servers.to_string(), "NATS at a:1,b:4222");
        assert!(!format!("{:?}", servers.addresses).contains("hush"));
    }
}
