//! A certificate of one's own.

use std::fmt::{self, Display};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

/// A certificate with its private key.
#[derive(Clone)]
pub struct Identity {
    pub(super) pair: Arc<SingleCertAndKey>,
    #[cfg(feature = "server")]
    pub(crate) acceptor: tokio_rustls::TlsAcceptor,
}

impl Identity {
    /// From a chain, with one's own certificate first, and that one's key.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> ferrylog::Result<Self> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain).collect();
        let chain = (chain.ok().filter(|chain| !chain.is_empty()))
            .ok_or_else(|| invalid("there is no certificate in PEM form"))?;
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| invalid("there is no private key in PEM form, without a password"))?;
        let pair = CertifiedKey::from_der(chain, key, &super::provider()).map_err(invalid)?;
        let pair = Arc::new(SingleCertAndKey::from(pair));
        Ok(Self {
            #[cfg(feature = "server")]
            acceptor: acceptor(pair.clone()).map_err(invalid)?,
            pair,
        })
    }
}

#[cfg(feature = "server")]
fn acceptor(pair: Arc<SingleCertAndKey>) -> Result<tokio_rustls::TlsAcceptor, rustls::Error> {
    let config = (rustls::ServerConfig::builder_with_provider(super::provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(pair);
    Ok(Arc::new(config).into())
}

fn invalid(rule: impl Display) -> ferrylog::Error {
    ferrylog::Error::InvalidSetting { setting: "certificate or key", rule: rule.to_string() }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Identity(..)")
    }
}
