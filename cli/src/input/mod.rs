//! Messages as text, on the way in.

mod encoding;
mod lines;

pub use encoding::decode;
pub use lines::Lines;
