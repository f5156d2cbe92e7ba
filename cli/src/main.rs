//! The `ferrylog` command.

mod consent;
mod consume;
mod damage;
mod dead;
mod dropped;
mod exit;
mod group;
mod input;
mod integrity;
mod location;
mod output;
mod read;
mod recovery;
mod send;
mod signals;
mod stats;
mod table;
mod topic;
mod units;

use std::process::ExitCode;

use clap::Parser;

use integrity::{backup, repair, verify};

/// A durable message queue in a directory.
///
/// Data goes to standard output, and all else to standard error. The exit status is 0 for success,
/// 1 for failure, 2 for wrong usage and 3 if damage was found.
#[derive(Parser)]
#[command(name = "ferrylog", version)]
enum Command {
    /// Send each line of a file, or of standard input, as a message
    Send(send::Args),
    /// Print stored messages, each queue in order, and change nothing
    Read(read::Args),
    /// Deliver messages as a consumer group: print them, or run a command for each
    Consume(consume::Args),
    /// Show topics, queues, groups and lag
    Stats(stats::Args),
    /// Create, change, list or delete topics
    #[command(subcommand)]
    Topic(topic::Command),
    /// List, move or delete consumer groups
    #[command(subcommand)]
    Group(group::Command),
    /// List, redrive or purge a group's dead letters
    #[command(subcommand)]
    Dead(dead::Command),
    /// Check every byte of a store, and change nothing
    ///
    /// It prints a line for each damaged place, and then exits with 3. The store may be in use.
    Verify(verify::Args),
    /// Set damaged bytes aside, and keep the rest
    ///
    /// It exits with 3 if messages were lost. The store must not be in use.
    Repair(repair::Args),
    /// Copy a store, and verify the copy
    ///
    /// It exits with 3 if it finds damage in either. The store may be in use.
    Backup(backup::Args),
}

fn main() -> ExitCode {
    exit::report_warnings();
    exit::conclude(match Command::parse() {
        Command::Send(args) => send::run(args),
        Command::Read(args) => read::run(&args),
        Command::Consume(args) => consume::run(&args),
        Command::Stats(args) => stats::run(&args),
        Command::Topic(command) => topic::run(&command),
        Command::Group(command) => group::run(&command),
        Command::Dead(command) => dead::run(&command),
        Command::Verify(args) => verify::run(&args),
        Command::Repair(args) => repair::run(&args),
        Command::Backup(args) => backup::run(&args),
    })
}
