//! The `ferrylog` command.

mod brokers;
mod consent;
mod consume;
mod damage;
mod dead;
mod delivery;
mod dropped;
mod environment;
mod examples;
mod exit;
mod group;
mod input;
mod integrity;
mod location;
mod log;
mod output;
mod progress;
mod read;
mod recovery;
mod send;
mod serve;
mod session;
mod signals;
mod stats;
mod table;
mod topic;
mod units;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use clap_complete::Shell;

use integrity::{backup, repair, verify};

/// A durable message queue in a directory.
///
/// Data goes to standard output, and all else to standard error. The exit status is 0 for success,
/// 1 for failure, 2 for wrong usage and 3 if damage was found.
#[derive(Parser)]
#[command(name = "ferrylog", version, after_help = examples::ALL)]
enum Command {
    /// Send each line of a file, or of standard input, as a message
    #[command(after_help = examples::SEND)]
    Send(send::Args),
    /// Print stored messages, each queue in order, and change nothing
    #[command(after_help = examples::READ)]
    Read(read::Args),
    /// Deliver messages as a consumer group: print them, run a command, post them, or relay them
    #[command(after_help = examples::CONSUME)]
    Consume(consume::Args),
    /// Show topics, queues, groups and lag
    #[command(after_help = examples::STATS)]
    Stats(stats::Args),
    /// Create, change, list or delete topics
    #[command(subcommand, after_help = examples::TOPIC)]
    Topic(topic::Command),
    /// List, move or delete consumer groups
    #[command(subcommand, after_help = examples::GROUP)]
    Group(group::Command),
    /// List, redrive or purge a group's dead letters
    #[command(subcommand, after_help = examples::DEAD)]
    Dead(dead::Command),
    /// Check every byte of a store, and change nothing
    ///
    /// It prints a line for each damaged place, and then exits with 3. The store may be in use.
    #[command(after_help = examples::INTEGRITY)]
    Verify(verify::Args),
    /// Set damaged bytes aside, and keep the rest
    ///
    /// It exits with 3 if messages were lost. The store must not be in use.
    #[command(after_help = examples::INTEGRITY)]
    Repair(repair::Args),
    /// Copy a store, and verify the copy
    ///
    /// It exits with 3 if it finds damage in either. The store may be in use.
    #[command(after_help = examples::INTEGRITY)]
    Backup(backup::Args),
    /// Offer a store over HTTP, and push its messages to webhooks, commands and NATS
    #[command(after_help = examples::SERVE)]
    Serve(serve::Args),
    /// List the brokers that have joined an etcd
    #[command(after_help = examples::BROKERS)]
    Brokers(brokers::Args),
    /// Print a script that completes these commands in a shell
    #[command(after_help = examples::COMPLETIONS)]
    Completions {
        /// The shell
        shell: Shell,
    },
}

fn main() -> ExitCode {
    signals::survive_file_size_limit();
    let command =
        Command::from_arg_matches(&grammar().get_matches()).unwrap_or_else(|usage| usage.exit());
    exit::report_warnings(matches!(command, Command::Serve(_)));
    let status = exit::conclude(match command {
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
        Command::Serve(args) => serve::run(&args),
        Command::Brokers(args) => brokers::run(&args),
        Command::Completions { shell } => print_completions(shell),
    });
    log::flush();
    status
}

/// Each of the commands under `topic`, `group` and `dead` shows the examples of them all.
fn grammar() -> clap::Command {
    Command::command().mut_subcommands(|family| match family.get_after_help().cloned() {
        Some(examples) => family.mut_subcommands(|command| command.after_help(examples.clone())),
        None => family,
    })
}

fn print_completions(shell: Shell) -> anyhow::Result<()> {
    // The generator panics if it cannot write.
    let mut script: Vec<u8> = Vec::new();
    clap_complete::generate(shell, &mut grammar(), "ferrylog", &mut script);
    output::print(|out| out.write_all(&script))
}
