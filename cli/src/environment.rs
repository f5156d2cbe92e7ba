//! Secrets and certificates. They are no flags, since other users can see a command's arguments.

use std::env::{self, VarError};
use std::fs;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail};
use ferrylog_net::{ClientOptions, EtcdOptions, Identity, RelayOptions, Tls};

pub const TOKEN_VARIABLE: &str = "FERRYLOG_TOKEN";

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
    let own = own.map(|(chain, key)| identity(chain.as_ref(), key.as_ref())).transpose()?;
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

pub fn identity(chain: &Path, key: &Path) -> Result<Identity> {
    Ok(Identity::from_pem(&read(chain)?, &read(key)?)?)
}

fn read(path: impl AsRef<Path>) -> Result<Vec<u8>> {
    fs::read(&path).with_context(|| format!("cannot read {}", path.as_ref().display()))
}
