//! Messages as text, on the way in.

mod encoding;
pub mod json;
mod lines;

pub use lines::Lines;
