//! `ferrylog send`.

mod args;
mod sender;

use std::process;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;

use crate::input::Lines;
use crate::{exit, signals};
pub use args::Args;
use sender::Sender;

pub fn run(args: Args) -> Result<()> {
    args.check()?;
    let input = args.open_input()?;
    // Unlocked between lines, which is when an interrupt takes over.
    let sender = Arc::new(Mutex::new(Sender::new(args)?));
    finish_on_interrupt(sender.clone())?;

    let max_line_bytes = sender.lock().max_line_bytes();
    let sent = send_all(&sender, Lines::new(input, max_line_bytes)?);
    let mut sender = sender.lock();
    let finished = sender.finish();
    // Left locked, so that an interrupt from here on has nothing to take over.
    std::mem::forget(sender);
    finished.and(sent)
}

fn send_all(sender: &Mutex<Sender>, mut lines: Lines) -> Result<()> {
    loop {
        if lines.may_block() {
            let mut sender = sender.lock();
            sender.confirm().with_context(|| format!("stopped after line {}", sender.lines))?;
        }
        let Some(line) = lines.next().transpose() else { return sender.lock().open_topic() };
        let mut sender = sender.lock();
        line.and_then(|line| sender.send(line)).with_context(|| {
            format!("line {} was not sent (the lines before it are stored)", sender.lines + 1)
        })?;
    }
}

fn finish_on_interrupt(sender: Arc<Mutex<Sender>>) -> Result<()> {
    signals::on_interrupt(move || {
        let mut sender = sender.lock();
        match sender.finish() {
            Ok(()) => exit::report(format_args!(
                "interrupted; the lines before line {} are stored",
                sender.lines + 1
            )),
            Err(error) => exit::report(format_args!("{error:#}")),
        }
        process::exit(exit::FAILURE.into());
    })
}
