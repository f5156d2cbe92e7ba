//! `ferrylog verify`.

use anyhow::{Result, ensure};

use super::{figures, print_damage, verify};
use crate::exit::{self, Problem};
use crate::location::Location;

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory
    dir: Location,
}

pub fn run(args: &Args) -> Result<()> {
    let found = verify(&args.dir)?;
    print_damage(&found.damage)?;
    exit::report(figures(&found));
    ensure!(
        found.damage.is_empty(),
        Problem::Damage("`ferrylog repair` sets the damage aside and keeps the rest")
    );
    Ok(())
}
