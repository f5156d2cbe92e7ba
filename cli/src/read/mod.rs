//! `ferrylog read`.

mod args;
mod follow;
mod place;
mod reading;

use anyhow::Result;

use crate::exit;
pub use args::Args;
use reading::Reading;

pub fn run(args: &Args) -> Result<()> {
    let mut reading = Reading::new(args);
    let read = match args.follow {
        true => follow::run(&mut reading),
        false => reading.print_stored(&*args.location.view()?),
    };
    exit::unless_pipe_closed(read)?;
    reading.damage.conclude()
}
