//! `ferrylog backup`.

use anyhow::{Context, Result, ensure};

use super::{figures, print_damage, verify, with_progress};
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
    let path = dest.directory()?;
    let store = with_progress("copying", dir, |options| {
        let store = dir.open(options.read_only(true))?;
        Ok(store.backup(path).map(|()| store)?)
    })?;
    let copy = verify(dest).context("cannot verify the copy")?;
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
