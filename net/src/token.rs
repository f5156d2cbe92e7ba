//! The secret that a broker asks of its callers.

use std::fmt;
use std::str::FromStr;

const MAX_BYTES: usize = 1024;

/// A bearer token: 1 to 1,024 visible ASCII characters. It cannot be printed.
#[derive(Clone)]
pub struct Token(pub(crate) String);

impl FromStr for Token {
    type Err = ferrylog::Error;

    fn from_str(text: &str) -> ferrylog::Result<Self> {
        let text = text.trim_ascii();
        if (1..=MAX_BYTES).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
        {
            return Ok(Self(text.to_owned()));
        }
        let rule = "use 1 to 1,024 ASCII letters, digits or signs, with no space".into();
        Err(ferrylog::Error::InvalidSetting { setting: "token", rule })
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}
