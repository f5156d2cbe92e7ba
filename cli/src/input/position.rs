//! Where a message starts in the input.

use std::fmt::{self, Display};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// Counted from 1.
    pub line: u64,
    /// How many messages start before it on that line, as in a JSON array with no line ends.
    pub earlier: u64,
}

impl Position {
    pub const FIRST: Self = Self { line: 1, earlier: 0 };

    pub fn next_line(self) -> Self {
        Self { line: self.line + 1, earlier: 0 }
    }

    /// What to call all that comes before it.
    pub fn predecessors(self) -> &'static str {
        if self.earlier == 0 { "lines" } else { "messages" }
    }
}

impl Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.earlier {
            0 => write!(f, "line {}", self.line),
            earlier => write!(f, "message {} of line {}", earlier + 1, self.line),
        }
    }
}
