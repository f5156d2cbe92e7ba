//! `ferrylog read`.

mod args;
mod follow;
mod place;
mod reading;

use std::io::{self, Write};

use anyhow::{Context, Result};
use ferrylog::MessageId;

use crate::exit;
pub use args::Args;
use reading::Reading;

pub fn run(args: &Args) -> Result<()> {
    let mut reading = Reading::new(args);
    let read = match args.id {
        Some(id) => print_one(args, id),
        None if args.follow => follow::run(&mut reading),
        None => reading.print_stored(&*args.location.view()?),
    };
    exit::unless_pipe_closed(read)?;
    reading.damage.conclude()
}

fn print_one(args: &Args, id: MessageId) -> Result<()> {
    let (message, mut out) = (args.location.view()?.message(&args.topic, id)?, io::stdout().lock());
    args.format.print(&mut out, &message.record, || &message).context("cannot print")?;
    out.flush().context("cannot print")
}
