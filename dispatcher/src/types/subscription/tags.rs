//! Choosing messages by their tag.

use std::str::FromStr;

use ferrylog_storage::{Error, Result};

/// A tag expression: `*` for every message, or tags with `||` between them. It cannot name a tag
/// that has `*`, `|`, `&&` or a comma in it: use a [filter](crate::Subscription::filter) for that.
///
/// ```
/// let tags: ferrylog::Tags = "paid || refunded".parse()?;
/// assert!(tags.matches(Some("paid")) && !tags.matches(None));
/// # Ok::<(), ferrylog::Error>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tags(Option<Vec<String>>);

impl Tags {
    #[inline]
    pub(crate) fn is_all(&self) -> bool {
        self.0.is_none()
    }

    /// Whether a message with this tag is chosen.
    #[inline]
    pub fn matches(&self, tag: Option<&str>) -> bool {
        self.0.as_ref().is_none_or(|tags| tags.iter().any(|known| Some(known.as_str()) == tag))
    }
}

impl FromStr for Tags {
    type Err = Error;

    fn from_str(expression: &str) -> Result<Self> {
        if expression.trim() == "*" {
            return Ok(Self(None));
        }
        let has_operator = |tag: &str| tag.contains(['|', ',']) || tag.contains("&&");
        let parse = |tag: &str| {
            let fault = match tag.trim() {
                "" => "a tag is missing",
                tag if tag.contains('*') => "'*' must stand alone",
                tag if has_operator(tag) => "'||' is the only operator",
                tag => return Ok(tag.to_owned()),
            };
            let rule = format!("in {expression:?}, {fault}; write 'a || b', or '*' for all");
            Err(Error::InvalidSetting { setting: "tag expression", rule })
        };
        expression.split("||").map(parse).collect::<Result<_>>().map(|tags| Self(Some(tags)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_takes_all_and_a_list_takes_only_its_own_tags() {
        let chosen = |expression: &str| {
            let tags: Tags = expression.parse().unwrap();
            [Some("a"), Some("b c"), Some("b"), None].map(|tag| tags.matches(tag))
        };
        assert_eq!(chosen(" * "), [true; 4]);
        assert_eq!(chosen("a|| b c "), [true, true, false, false]);
    }

    #[test]
    fn a_malformed_expression_is_refused_by_name() {
        for expression in
            ["", " ", "a ||", "|| a", "a | b", "a,b", "a ||| b", "a && b", "a || *", "a*"]
        {
            let error = expression.parse::<Tags>().unwrap_err().to_string();
            assert!(error.starts_with("invalid tag expression"), "{expression:?}: {error}");
        }
    }
}
