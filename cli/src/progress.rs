//! Progress bars. They show only on a terminal, and only once work has turned out to be long.

use std::io::{self, IsTerminal};
use std::ops::Deref;
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use parking_lot::Mutex;

const SHOW_AFTER: Duration = Duration::from_millis(500);
const REDRAW_EVERY: Duration = Duration::from_millis(200);

static CURRENT: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// It is wiped when it is dropped.
pub struct Bar(ProgressBar);

impl Bar {
    /// With no total there is nothing to show.
    pub fn of_bytes(doing: &'static str, total: impl FnOnce() -> Option<u64>) -> Self {
        Self::new("{msg} {wide_bar} {bytes} of {total_bytes}, {eta} left", doing, total)
    }

    pub fn of_messages(doing: &'static str, total: impl FnOnce() -> Option<u64>) -> Self {
        Self::new("{msg} {wide_bar} {human_pos} of {human_len}, {eta} left", doing, total)
    }

    fn new(template: &str, doing: &'static str, total: impl FnOnce() -> Option<u64>) -> Self {
        let total = io::stderr().is_terminal().then(total).flatten();
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden());
        if let (Some(_), Ok(style)) = (total, ProgressStyle::with_template(template)) {
            let shown = bar.clone().with_style(style).with_message(doing);
            *CURRENT.lock() = Some(shown.clone());
            let _ = thread::Builder::new().spawn(move || {
                thread::sleep(SHOW_AFTER);
                let _current = CURRENT.lock();
                if !shown.is_finished() {
                    shown.set_draw_target(ProgressDrawTarget::stderr());
                    shown.enable_steady_tick(REDRAW_EVERY);
                }
            });
        }
        Self(bar)
    }
}

impl Deref for Bar {
    type Target = ProgressBar;

    fn deref(&self) -> &ProgressBar {
        &self.0
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        let mut current = CURRENT.lock();
        self.0.finish_and_clear();
        *current = None;
    }
}

/// Takes any bar off the terminal while `print` runs.
pub fn make_way<T>(print: impl FnOnce() -> T) -> T {
    let current = CURRENT.lock().clone();
    match current {
        Some(bar) => bar.suspend(print),
        None => print(),
    }
}
