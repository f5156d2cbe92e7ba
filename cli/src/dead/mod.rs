//! `ferrylog dead`.

mod selection;

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};

use crate::consent::Consent;
use crate::damage::DamageReport;
use crate::exit;
use crate::location::GroupLocation;
use crate::output::Format;
use crate::units::counted;
use selection::Selection;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a group's dead letters, queue by queue and oldest first, and change nothing
    List(ListArgs),
    /// Have dead letters delivered again, to this group alone
    ///
    /// Each keeps its id, and starts its attempts afresh.
    Redrive(Letters),
    /// Delete dead letters, and let the messages that they held back go on
    Purge(PurgeArgs),
}

#[derive(clap::Args)]
pub struct Letters {
    #[command(flatten)]
    group: GroupLocation,
    #[command(flatten)]
    filter: selection::Filter,
}

#[derive(clap::Args)]
pub struct ListArgs {
    #[command(flatten)]
    letters: Letters,
    /// How to print a letter. JSON has its id, its attempts and the reason
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(clap::Args)]
pub struct PurgeArgs {
    #[command(flatten)]
    letters: Letters,
    #[command(flatten)]
    consent: Consent,
}

pub fn run(command: &Command) -> Result<()> {
    let damage = DamageReport::default();
    match command {
        Command::List(args) => exit::unless_pipe_closed(list(args, &damage)),
        Command::Redrive(letters) => redrive(letters, &damage),
        Command::Purge(args) => purge(args, &damage),
    }?;
    damage.conclude()
}

fn list(ListArgs { letters, format }: &ListArgs, damage: &DamageReport) -> Result<()> {
    let group = letters.group.view()?;
    let mut out = BufWriter::new(io::stdout().lock());
    Selection::new(&letters.filter).visit(&group, damage, |letter| {
        format.print_letter(&mut out, letter).context("cannot print")
    })?;
    out.flush().context("cannot print")
}

fn redrive(letters: &Letters, damage: &DamageReport) -> Result<()> {
    let (store, group) = letters.group.own()?;
    let selection = Selection::new(&letters.filter);
    selection.survey(&group, damage)?;
    let redriven = group.redrive(|letter| selection.picks(letter)).context(
        "some of the letters may have been redriven; `ferrylog dead list` shows the rest",
    )?;
    store.close()?;
    exit::report(format_args!("redrove {}", counted(redriven, "dead letter")));
    Ok(())
}

fn purge(PurgeArgs { letters, consent }: &PurgeArgs, damage: &DamageReport) -> Result<()> {
    consent.check_obtainable()?;
    let (store, group) = letters.group.own()?;
    let selection = Selection::new(&letters.filter);
    let picked = counted(selection.survey(&group, damage)?, "dead letter");
    consent.obtain(&format!("Delete {picked} of group {:?}?", group.name()))?;
    let purged = group
        .purge(|letter| selection.picks(letter))
        .context("some of the letters may have been purged; `ferrylog dead list` shows the rest")?;
    store.close()?;
    exit::report(format_args!("purged {}", counted(purged, "dead letter")));
    Ok(())
}
