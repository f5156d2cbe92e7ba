//! TODO

mod dispatcher;
mod producer;

pub use dispatcher::{Dispatcher, Shutdown};
pub use producer::Producer;
