//! `ferrylog send`.

mod args;
mod gathered;
mod sender;
mod to_cluster;
mod to_store;

use std::process;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;

use crate::input::Lines;
use crate::{exit, signals};
pub use args::Args;
use gathered::not_sent;
use sender::Sender;

/// For a broker that is restarting, or busy.
const WAIT_FOR_BROKER: Duration = Duration::from_secs(10);

pub fn run(args: Args) -> Result<()> {
    let new_topic = args.check()?;
    let (input, bar) = args.open_input()?;
    // Unlocked between lines, which is when an interrupt takes over.
    let sender = Arc::new(Mutex::new(Sender::new(args, new_topic)?));
    finish_on_interrupt(sender.clone())?;

    let max_line_bytes = sender.lock().max_line_bytes();
    let read = Lines::new(input, max_line_bytes).and_then(|lines| send_all(&sender, lines));
    drop(bar);
    let mut sender = sender.lock();
    // A refusal of the lines before a bad one is what counts.
    let sent = sender.send_gathered().and(read);
    let finished = sender.finish();
    // Left locked, so that an interrupt from here on has nothing to take over.
    std::mem::forget(sender);
    exit::both(sent, finished)
}

fn send_all(sender: &Mutex<Sender>, mut lines: Lines) -> Result<()> {
    loop {
        if lines.may_block() {
            sender.lock().send_gathered()?;
        }
        let Some(line) = lines.next().transpose() else { return sender.lock().open_topic() };
        let mut sender = sender.lock();
        line.and_then(|line| sender.gather(line)).with_context(|| not_sent(sender.lines + 1))?;
        if sender.has_full_batch() {
            sender.send_gathered()?;
        }
    }
}

fn finish_on_interrupt(sender: Arc<Mutex<Sender>>) -> Result<()> {
    signals::on_interrupt(move || {
        let mut sender = sender.lock();
        match exit::both(sender.send_gathered(), sender.finish()) {
            Ok(()) => exit::report(format_args!(
                "interrupted; the lines before line {} are stored",
                sender.lines + 1
            )),
            Err(error) => exit::report(format_args!("{error:#}")),
        }
        process::exit(exit::FAILURE.into());
    })
}
