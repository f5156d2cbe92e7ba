//! `ferrylog brokers`.

use anyhow::Result;
use ferrylog_net::{BrokerInfo, Etcd};

use crate::output::Listing;
use crate::{environment, table};

#[derive(clap::Args)]
pub struct Args {
    /// The URL of etcd, such as etcd://127.0.0.1:2379
    etcd: String,
    #[command(flatten)]
    listing: Listing,
}

pub fn run(Args { etcd, listing }: &Args) -> Result<()> {
    let brokers = Etcd::with_options(etcd, environment::for_etcd()?)?.brokers()?;
    let row = |BrokerInfo { name, url, alive, topics, .. }: &BrokerInfo| {
        let [name, url] = [&**name, url].map(|text| text.escape_debug().to_string());
        [name, url, if *alive { "yes" } else { "no" }.into(), topics.len().to_string()]
    };
    listing.print("brokers", &brokers, |out, brokers| {
        table::print(out, "", ["broker", "url", "alive", "topics"], brokers.iter().map(row))
    })
}
