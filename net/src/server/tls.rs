//! A listener's certificate.

use std::fmt::{self, Display};
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

/// A certificate with its private key.
#[derive(Clone)]
pub struct Identity(pub(super) TlsAcceptor);

impl Identity {
    /// From a chain, with the broker's own certificate first, and that one's key.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> ferrylog::Result<Self> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain).collect();
        let chain = (chain.ok().filter(|chain| !chain.is_empty()))
            .ok_or_else(|| invalid("there is no certificate in PEM form"))?;
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| invalid("there is no private key in PEM form, without a password"))?;
        let config = (ServerConfig::builder_with_provider(crate::crypto::provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        Ok(Self(Arc::new(config.map_err(invalid)?).into()))
    }
}

fn invalid(rule: impl Display) -> ferrylog::Error {
    ferrylog::Error::InvalidSetting { setting: "certificate or key", rule: rule.to_string() }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Identity(..)")
    }
}
