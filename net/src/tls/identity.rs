//! A certificate of one's own.

use std::fmt::{self, Display};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

/// A certificate with its private key.
#[derive(Clone)]
pub struct Identity {
    pub(super) pair: Arc<Pair>,
    #[cfg(feature = "server")]
    pub(crate) acceptor: tokio_rustls::TlsAcceptor,
}

/// Gives each handshake the latest good certificate and key.
pub(super) struct Pair {
    /// The chain's and the key's, if they can be read again.
    files: Option<[PathBuf; 2]>,
    /// What was last found in the files, and the last good pair.
    latest: Mutex<(Contents, Arc<CertifiedKey>)>,
}

/// The chain and the key in PEM form, or why they cannot be read.
type Contents = Result<[Vec<u8>; 2], String>;

impl Identity {
    /// From a chain, with one's own certificate first, and that one's key.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> ferrylog::Result<Self> {
        Self::new(Ok([chain.into(), key.into()]), None)
    }

    /// The same from two files, which each handshake reads again. So a renewed certificate is used as
    /// soon as it and its key are there, and until then the last good one is. A pipe is read once.
    pub fn from_files(chain: impl AsRef<Path>, key: impl AsRef<Path>) -> ferrylog::Result<Self> {
        let files = [chain.as_ref(), key.as_ref()].map(Path::to_owned);
        Self::new(read(&files), Some(files).filter(|files| files.iter().all(|it| it.is_file())))
    }

    fn new(contents: Contents, files: Option<[PathBuf; 2]>) -> ferrylog::Result<Self> {
        let parsed = parse(&contents)?;
        let pair = Arc::new(Pair { files, latest: Mutex::new((contents, parsed)) });
        Ok(Self {
            #[cfg(feature = "server")]
            acceptor: acceptor(pair.clone()).map_err(invalid)?,
            pair,
        })
    }
}

impl Pair {
    fn current(&self) -> Arc<CertifiedKey> {
        let (seen, good) = &mut *self.latest.lock();
        if let Some(found) = self.files.as_ref().map(read).filter(|found| found != seen) {
            match parse(&found) {
                Ok(renewed) => *good = renewed,
                Err(error) => tracing::warn!("{error}; the last good one stays"),
            }
            *seen = found;
        }
        good.clone()
    }
}

impl ResolvesServerCert for Pair {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current())
    }
}

impl ResolvesClientCert for Pair {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.current())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

fn read([chain, key]: &[PathBuf; 2]) -> Contents {
    let read = |path: &Path| {
        fs::read(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))
    };
    Ok([read(chain)?, read(key)?])
}

fn parse(contents: &Contents) -> ferrylog::Result<Arc<CertifiedKey>> {
    let [chain, key] = contents.as_ref().map_err(invalid)?;
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain).collect();
    let chain = (chain.ok().filter(|chain| !chain.is_empty()))
        .ok_or_else(|| invalid("there is no certificate in PEM form"))?;
    let key = PrivateKeyDer::from_pem_slice(key)
        .map_err(|_| invalid("there is no private key in PEM form, without a password"))?;
    CertifiedKey::from_der(chain, key, &super::crypto::provider()).map(Arc::new).map_err(invalid)
}

#[cfg(feature = "server")]
fn acceptor(pair: Arc<Pair>) -> Result<tokio_rustls::TlsAcceptor, rustls::Error> {
    let config = (rustls::ServerConfig::builder_with_provider(super::crypto::provider()))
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

impl fmt::Debug for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pair(..)")
    }
}
