//! The cryptography that every connection uses.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// Returns the provider that the program has installed, or else ring.
#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds anywhere in seconds"
)]
pub(super) fn provider() -> Arc<CryptoProvider> {
    let installed = CryptoProvider::get_default().cloned();
    installed.unwrap_or_else(|| rustls::crypto::ring::default_provider().into())
}
