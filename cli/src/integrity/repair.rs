//! `ferrylog repair`.

use anyhow::{Result, ensure};
use ferrylog::{Damage, Repair};

use super::{print_damage, with_progress};
use crate::consent::Consent;
use crate::exit::{self, Problem};
use crate::location::{Location, NetworkFs};
use crate::session::WAIT_FOR_OWNER;
use crate::units::counted;

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory
    dir: Location,
    #[command(flatten)]
    network: NetworkFs,
    #[command(flatten)]
    consent: Consent,
}

pub fn run(Args { dir, network, consent }: &Args) -> Result<()> {
    let path = dir.directory()?.display();
    consent.obtain(&format!("Repair {path}, and give up any messages that are damaged?"))?;
    let repair = with_progress("repairing", dir, |options| {
        Ok(network.apply(options).wait_for_owner(WAIT_FOR_OWNER).repair(dir.directory()?)?)
    })?;
    print_damage(&repair.damage)?;
    exit::report(summary(&repair));
    ensure!(
        !repair.damage.iter().any(Damage::costs_messages),
        Problem::Damage("messages were lost")
    );
    Ok(())
}

fn summary(Repair { damage, set_aside, .. }: &Repair) -> String {
    if damage.is_empty() {
        return "found no damage".into();
    }
    let bytes = match set_aside {
        Some(dir) => format!("the damaged bytes are set aside in {}", dir.display()),
        None => "there were no bytes to set aside".into(),
    };
    format!("repaired damage in {}; {bytes}", counted(damage.len(), "place"))
}
