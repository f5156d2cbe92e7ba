//! `ferrylog backup`.

use anyhow::{Context, Result, ensure};

use super::{figures, print_damage};
use crate::exit::{self, Problem};
use crate::location::Location;

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory
    dir: Location,
    /// A new or empty directory outside the store
    dest: Location,
}

pub fn run(Args { dir, dest }: &Args) -> Result<()> {
    let (path, store) = (dest.directory()?, dir.view()?);
    store.backup(path)?;
    let copy = dest.verify().context("cannot verify the copy")?;
    print_damage(&copy.damage)?;
    exit::report(format_args!("backed up to {}: {}", path.display(), figures(&copy)));
    // Some damage does not carry over, such as that to the marker.
    ensure!(
        store.recovery().damage.is_empty(),
        Problem::Damage("the original is damaged; `ferrylog verify` names the files")
    );
    ensure!(
        copy.damage.is_empty(),
        Problem::Damage("the copy is damaged; `ferrylog verify` tells if the original is too")
    );
    Ok(())
}
