//! `ferrylog dead`.

use std::collections::HashSet;
use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result, anyhow};
use ferrylog::MessageId;
use ferrylog_net::api::{LetterFilter, LetterQuery};

use crate::consent::Consent;
use crate::damage::DamageReport;
use crate::exit;
use crate::location::GroupLocation;
use crate::output::Format;
use crate::session::Session;
use crate::units::counted;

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
    /// Only letters with this key. It may be repeated
    #[arg(long, value_name = "K")]
    key: Vec<String>,
    /// Only the letter with this message id, which must be there. It may be repeated
    #[arg(long, value_name = "ID")]
    id: Vec<MessageId>,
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

impl Letters {
    fn filter(&self) -> LetterFilter {
        let mut filter = LetterFilter::default();
        filter.keys = Some(self.key.clone()).filter(|keys| !keys.is_empty());
        filter.ids = Some(self.id.clone()).filter(|ids| !ids.is_empty());
        filter
    }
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
    let ((location, topic, group), filter) = (letters.group.checked()?, letters.filter());
    let (store, selection) = (location.view()?, filter.selection());
    let mut unmatched: HashSet<MessageId> = letters.id.iter().copied().collect();
    let (mut out, mut query) = (BufWriter::new(io::stdout().lock()), LetterQuery::default());
    query.limit = Some(usize::MAX);
    loop {
        let page = store.dead_letters(topic, group, &query)?;
        page.damaged.iter().for_each(|place| damage.add(&place.message));
        for letter in page.letters.iter().filter(|letter| selection.matches(&letter.record)) {
            unmatched.remove(&letter.record.id());
            format.print(&mut out, &letter.record, || letter).context("cannot print")?;
        }
        query.from = page.next;
        if query.from.is_none() {
            break;
        }
    }
    out.flush().context("cannot print")?;
    filter.describe_unmatched(group, unmatched).map_or(Ok(()), |missing| Err(anyhow!(missing)))
}

fn redrive(letters: &Letters, damage: &DamageReport) -> Result<()> {
    let (location, topic, group) = letters.group.checked()?;
    let mut session = Session::brief(location, false)?;
    let redriven = session.call(|store| store.redrive(topic, group, &letters.filter()))?;
    redriven.damaged.iter().for_each(|place| damage.add(&place.message));
    session.close()?;
    exit::report(format_args!("redrove {}", counted(redriven.letters, "dead letter")));
    Ok(())
}

fn purge(PurgeArgs { letters, consent }: &PurgeArgs, damage: &DamageReport) -> Result<()> {
    let ((location, topic, group), mut dry_run) = (letters.group.checked()?, letters.filter());
    let mut session = Session::asking(location, consent)?;
    dry_run.dry_run = true;
    let found = session.call(|store| store.purge(topic, group, &dry_run))?;
    found.damaged.iter().for_each(|place| damage.add(&place.message));
    consent
        .obtain(&format!("Delete {} of group {group:?}?", counted(found.letters, "dead letter")))?;
    let purged = session.call(|store| store.purge(topic, group, &letters.filter()))?;
    session.close()?;
    exit::report(format_args!("purged {}", counted(purged.letters, "dead letter")));
    Ok(())
}
