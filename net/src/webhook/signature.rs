//! Signatures, as Standard Webhooks specifies them.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

/// What messages are signed with: `whsec_` and a key in base64. Several, with spaces between them,
/// each add a signature, so that a key can be replaced with no downtime. It cannot be printed.
#[derive(Clone)]
pub struct Secret(Vec<Hmac<Sha256>>);

impl Secret {
    /// The value of `webhook-signature`.
    pub(super) fn sign(&self, id: &str, timestamp: u64, body: &[u8]) -> String {
        let sign = |key: &Hmac<Sha256>| {
            let mac = key.clone().chain_update(format!("{id}.{timestamp}.")).chain_update(body);
            format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
        };
        self.0.iter().map(sign).collect::<Vec<_>>().join(" ")
    }
}

impl FromStr for Secret {
    type Err = ferrylog::Error;

    fn from_str(text: &str) -> ferrylog::Result<Self> {
        let key = |word: &str| {
            let coded = word.strip_prefix("whsec_").unwrap_or(word).trim_end_matches('=');
            let key = BASE64_STANDARD_NO_PAD.decode(coded).ok().filter(|key| !key.is_empty())?;
            Hmac::new_from_slice(&key).ok()
        };
        let keys: Option<Vec<_>> = text.split_whitespace().map(key).collect();
        keys.filter(|keys| !keys.is_empty()).map(Self).ok_or_else(|| {
            let rule = "use `whsec_` and base64, as from `openssl rand -base64 32`".into();
            ferrylog::Error::InvalidSetting { setting: "webhook secret", rule }
        })
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_adds_its_signature() {
        let sign = |secret: &str| secret.parse::<Secret>().unwrap().sign("id", 1, b"{}");
        let both = format!("{} {}", sign("whsec_b25l"), sign("dHdvIQ=="));
        assert_eq!(sign("whsec_b25l whsec_dHdvIQ\n"), both);
        assert_ne!(sign("whsec_b25l"), sign("dHdvIQ=="));
    }

    #[test]
    fn what_is_no_secret_is_refused_without_being_repeated() {
        for text in ["", " ", "whsec_", "whsec_b25l hunter!"] {
            let error = text.parse::<Secret>().unwrap_err().to_string();
            assert!(!error.contains("hunter") && !error.contains("b25l"), "{error}");
        }
    }
}
