//! `ferrylog send`.

mod args;
mod checkpoint;
mod destination;
mod gathered;
mod sender;
mod to_cluster;
mod to_store;

use std::process;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;

use crate::input::{Input, Next};
use crate::{exit, signals};
pub use args::Args;
use gathered::not_sent;
use sender::Sender;

pub fn run(args: Args) -> Result<()> {
    let (new_topic, format) = (args.check()?, args.format);
    let (input, bar) = args.open_input()?;
    // Unlocked between lines, which is when an interrupt takes over.
    let sender = Arc::new(Mutex::new(Sender::new(args, new_topic)?));
    finish_on_interrupt(sender.clone())?;

    let max_body_bytes = sender.lock().max_body_bytes();
    let read = Input::new(input, format, max_body_bytes).and_then(|input| send_all(&sender, input));
    drop(bar);
    let mut sender = sender.lock();
    // A refusal of the lines before a bad one is what counts.
    let sent = sender.send_gathered().and(read);
    let finished = sender.finish();
    // Left locked, so that an interrupt from here on has nothing to take over.
    std::mem::forget(sender);
    exit::both(sent, finished)
}

fn send_all(sender: &Mutex<Sender>, mut input: Input) -> Result<()> {
    loop {
        let next = input.next().with_context(|| not_sent(input.position()))?;
        let mut sender = sender.lock();
        let is_due = match next {
            Next::Message(at, fields) => {
                sender.gather(at, fields).with_context(|| not_sent(at))?;
                sender.has_full_batch()
            }
            Next::Pause => true,
            Next::End => return sender.open_topic(),
        };
        sender.unsent = input.position();
        if is_due {
            sender.send_gathered()?;
        }
    }
}

fn finish_on_interrupt(sender: Arc<Mutex<Sender>>) -> Result<()> {
    signals::on_interrupt(move || {
        let mut sender = sender.lock();
        match exit::both(sender.send_gathered(), sender.finish()) {
            Ok(()) => exit::report(format_args!(
                "interrupted; the {} before {} are stored",
                sender.unsent.predecessors(),
                sender.unsent
            )),
            Err(error) => exit::report(format_args!("{error:#}")),
        }
        crate::log::flush();
        process::exit(exit::FAILURE.into());
    })
}
