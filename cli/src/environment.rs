//! Secrets and certificates. They are no flags, since other users can see a command's arguments.

use std::collections::BTreeSet;
use std::env::{self, VarError};
use std::fs;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail};
use ferrylog_net::{ClientOptions, EtcdOptions, Identity, RelayOptions, Tls};
use parking_lot::Mutex;

pub const TOKEN_VARIABLE: &str = "FERRYLOG_TOKEN";
pub const WEBHOOK_SECRET_VARIABLE: &str = "FERRYLOG_WEBHOOK_SECRET";
const SECRET_VARIABLES: [&str; 7] = [
    TOKEN_VARIABLE,
    WEBHOOK_SECRET_VARIABLE,
    "FERRYLOG_ETCD_USER",
    "FERRYLOG_ETCD_PASSWORD",
    "FERRYLOG_NATS_USER",
    "FERRYLOG_NATS_PASSWORD",
    "FERRYLOG_NATS_TOKEN",
];

/// The variables that a URL has been taken from.
static URL_VARIABLES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Whether a command may have this variable only if that is asked for.
pub fn is_secret(variable: &str) -> bool {
    SECRET_VARIABLES.contains(&variable) || URL_VARIABLES.lock().contains(variable)
}

/// The URL as it is given, or for `env:NAME` the one in that variable.
pub fn url(given: &str) -> Result<String> {
    let Some(variable) = given.strip_prefix("env:") else { return Ok(given.into()) };
    URL_VARIABLES.lock().insert(variable.into());
    let url = secret_in::<String>(variable)?.with_context(|| format!("{variable} is not set"))?;
    Ok(url.trim().into())
}

/// An empty variable is none. No error repeats its value.
pub fn secret_in<T: FromStr<Err: std::error::Error + Send + Sync + 'static>>(
    variable: &str,
) -> Result<Option<T>> {
    match env::var(variable) {
        Err(VarError::NotUnicode(_)) => Err(anyhow!("{variable} is not UTF-8")),
        text => (text.ok().filter(|text| !text.is_empty()).map(|text| text.parse()).transpose())
            .with_context(|| format!("in {variable}")),
    }
}

pub fn for_brokers() -> Result<ClientOptions> {
    Ok(secret_in(TOKEN_VARIABLE)?.into_iter().fold(ClientOptions::new(), ClientOptions::token))
}

pub fn for_etcd() -> Result<EtcdOptions> {
    let options = EtcdOptions::new().brokers(for_brokers()?);
    let options = tls("FERRYLOG_ETCD")?.into_iter().fold(options, EtcdOptions::tls);
    let hosts = secret_in("FERRYLOG_ETCD_BROKER_HOSTS")?;
    let options = hosts.into_iter().fold(options, EtcdOptions::broker_hosts);
    let as_user = |options: EtcdOptions, (name, password)| options.user(name, password);
    Ok(user("FERRYLOG_ETCD")?.into_iter().fold(options, as_user))
}

pub fn for_nats() -> Result<RelayOptions> {
    let options = tls("FERRYLOG_NATS")?.into_iter().fold(RelayOptions::new(), RelayOptions::tls);
    let max_bytes = secret_in::<String>("FERRYLOG_NATS_MAX_BYTES")?.map(|size| match &*size {
        "unlimited" => Ok(u64::MAX),
        size => crate::units::parse_size(size)
            .map_err(|cause| anyhow!("in FERRYLOG_NATS_MAX_BYTES: {cause}, or `unlimited`")),
    });
    let options = max_bytes.transpose()?.into_iter().fold(options, RelayOptions::max_bytes);
    Ok(match (user("FERRYLOG_NATS")?, secret_in::<String>("FERRYLOG_NATS_TOKEN")?) {
        (Some(_), Some(_)) => bail!("FERRYLOG_NATS_USER and FERRYLOG_NATS_TOKEN are both set"),
        (Some((name, password)), None) => options.user(name, password),
        (None, token) => token.into_iter().fold(options, RelayOptions::token),
    })
}

fn user(server: &str) -> Result<Option<(String, String)>> {
    pair(&format!("{server}_USER"), &format!("{server}_PASSWORD"))
}

fn tls(server: &str) -> Result<Option<Tls>> {
    let roots = secret_in::<String>(&format!("{server}_CA"))?.map(read).transpose()?;
    let own = pair(&format!("{server}_CERT"), &format!("{server}_KEY"))?;
    let own = own.map(|(chain, key)| Identity::from_files(chain, key)).transpose()?;
    let is_wanted = roots.is_some() || own.is_some();
    let tls = own.into_iter().fold(roots.into_iter().fold(Tls::new(), Tls::trust), Tls::identity);
    Ok(is_wanted.then_some(tls))
}

fn pair(one: &str, other: &str) -> Result<Option<(String, String)>> {
    match (secret_in(one)?, secret_in(other)?) {
        (Some(_), None) | (None, Some(_)) => bail!("only one of {one} and {other} is set"),
        (one, other) => Ok(one.zip(other)),
    }
}

fn read(path: impl AsRef<Path>) -> Result<Vec<u8>> {
    fs::read(&path).with_context(|| format!("cannot read {}", path.as_ref().display()))
}
