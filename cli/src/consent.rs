//! Asking before something is destroyed.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result, ensure};

use crate::exit::Problem;

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask first. It is required when not on a terminal
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// Fails if there is nobody to ask. Call it before opening the store, which may recover it.
    pub fn check_obtainable(&self) -> Result<()> {
        ensure!(
            self.yes || (io::stdin().is_terminal() && io::stderr().is_terminal()),
            Problem::Usage("this cannot be undone, and there is no terminal to ask on: add --yes")
        );
        Ok(())
    }

    pub fn is_yet_to_be_asked(&self) -> bool {
        !self.yes
    }

    pub fn obtain(&self, question: &str) -> Result<()> {
        self.check_obtainable()?;
        if self.yes {
            return Ok(());
        }
        let mut answer = String::new();
        write!(io::stderr(), "{question} [y/N] ")
            .and_then(|()| io::stdin().read_line(&mut answer))
            .context("cannot ask")?;
        ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "cancelled");
        Ok(())
    }
}
