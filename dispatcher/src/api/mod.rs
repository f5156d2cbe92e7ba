//! TODO

mod dispatcher;

pub use dispatcher::{Dispatcher, Shutdown};
