//! `topic truncate` and `topic compact`.

use anyhow::Result;
use ferrylog::{Offset, QueueId, check_topic_name};
use ferrylog_net::ServiceOptions;
use ferrylog_net::api::{Compacted, GroupLoss, Truncate, Truncated};

use crate::consent::Consent;
use crate::exit;
use crate::location::Location;
use crate::session::Session;
use crate::stats::text::files_text;
use crate::units::{counted, rounded_size_text};

#[derive(clap::Args)]
pub struct TruncateArgs {
    #[command(flatten)]
    location: Location,
    /// The topic
    topic: String,
    /// The queue, counted from 0
    #[arg(long, value_name = "N")]
    queue: u32,
    /// The first offset to keep, or the queue's end to keep nothing
    #[arg(long, value_name = "OFFSET")]
    before: u64,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
pub struct CompactArgs {
    #[command(flatten)]
    location: Location,
    /// The topic
    topic: String,
}

pub fn truncate(
    TruncateArgs { location, topic, queue, before, consent }: &TruncateArgs,
) -> Result<()> {
    check_topic_name(topic)?;
    let mut session = Session::asking(location, consent)?;
    let mut request = |dry_run| {
        let mut request = Truncate::default();
        (request.before, request.dry_run) = (Offset(*before), dry_run);
        session.call(|store| store.truncate(topic, QueueId(*queue), &request))
    };
    let describe = |Truncated { messages, groups, .. }: Truncated| {
        let messages = counted(messages, "message");
        let loss = |GroupLoss { name, lost, .. }: &GroupLoss| {
            format!("; group {name:?} loses {lost} unfinished")
        };
        let losses = String::from_iter(groups.iter().map(loss));
        format!("{messages} before offset {before} from queue {queue} of topic {topic:?}{losses}")
    };
    if consent.is_yet_to_be_asked() {
        consent.obtain(&format!("This removes {}. Go on?", describe(request(true)?)))?;
    }
    exit::report(format_args!("removed {}", describe(request(false)?)));
    session.close()
}

pub fn compact(CompactArgs { location, topic }: &CompactArgs) -> Result<()> {
    check_topic_name(topic)?;
    // It may take long, and other commands must not fail meanwhile.
    let mut session = Session::shared(location, false, ServiceOptions::new())?;
    let Compacted {
        file_bytes_before, file_bytes, reclaimable_bytes, compression_saved_bytes, ..
    } = session.call(|store| store.compact(topic))?;
    session.close()?;
    let freed = match file_bytes_before.saturating_sub(file_bytes) {
        0 => "nothing".into(),
        freed => rounded_size_text(freed),
    };
    let files = files_text(file_bytes, reclaimable_bytes, compression_saved_bytes);
    exit::report(format_args!("freed {freed}; topic {topic:?} has {files}"));
    Ok(())
}
