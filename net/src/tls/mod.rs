//! Whom a connection trusts, and who it says it is.

mod crypto;
mod identity;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

pub use identity::Identity;

/// How to connect with TLS. By default it trusts the system's certificates, and shows none.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Tls {
    roots: Option<Vec<u8>>,
    identity: Option<Identity>,
}

impl Tls {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Trusts these certificates, in PEM form, in place of the system's.
    pub fn trust(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { roots: Some(pem.into()), ..self }
    }

    /// Shows this to a server that asks for a client's certificate.
    pub fn identity(self, identity: Identity) -> Self {
        Self { identity: Some(identity), ..self }
    }

    #[allow(dead_code, reason = "a server alone makes no connection")]
    pub(crate) fn config(&self) -> Result<rustls::ClientConfig, String> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(match &self.roots {
            Some(pem) => CertificateDer::pem_slice_iter(pem).flatten().collect(),
            None => rustls_native_certs::load_native_certs().certs,
        });
        if roots.is_empty() {
            return Err("there is no certificate to trust".into());
        }
        let config = (rustls::ClientConfig::builder_with_provider(crypto::provider()))
            .with_safe_default_protocol_versions()
            .map_err(|cause| cause.to_string())?
            .with_root_certificates(roots);
        Ok(match &self.identity {
            Some(Identity { pair, .. }) => config.with_client_cert_resolver(pair.clone()),
            None => config.with_no_client_auth(),
        })
    }
}
