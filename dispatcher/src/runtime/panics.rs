//! No panic of the program's own code may take one of ferrylog's threads down.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// A panic that has been caught. It is one word, so that the result of each call is cheap to move.
pub(crate) struct Panic(Arc<String>);

impl Panic {
    pub fn reason(&self) -> &str {
        &self.0
    }
}

#[inline]
pub(crate) fn caught<T>(code: impl FnOnce() -> T) -> Result<T, Panic> {
    catch_unwind(AssertUnwindSafe(code)).map_err(|panic| describe(&*panic))
}

#[cold]
fn describe(panic: &(dyn Any + Send)) -> Panic {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Panic(format!("panicked: {text}").into())
}
