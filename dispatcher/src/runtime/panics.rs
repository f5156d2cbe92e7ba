//! No panic of the program's own code may take one of ferrylog's threads down.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ferrylog_storage::Result;

use crate::types::Failure;

/// Turns a panic into a failure.
#[inline]
pub(crate) fn caught<T>(code: impl FnOnce() -> T) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(code)).map_err(|panic| describe(&*panic))
}

#[cold]
fn describe(panic: &(dyn Any + Send)) -> Failure {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    format_args!("panicked: {text}").into()
}
