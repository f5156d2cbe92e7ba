//! The parts of workloads that need a process to themselves.

use std::env;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// This program again, with one of its hidden subcommands.
pub fn command(subcommand: &str) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.arg(subcommand).stderr(Stdio::inherit());
    Ok(command)
}

/// Runs a child to its end, and returns the numbers that it printed.
pub fn numbers_from<const N: usize>(child: &mut Command) -> Result<[f64; N]> {
    let output = child.output()?;
    ensure!(output.status.success(), "the measured process failed: {}", output.status);
    let words = str::from_utf8(&output.stdout)?.split_whitespace();
    let numbers = words.map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    numbers.try_into().ok().context("the measured process printed too few or too many figures")
}
