use std::fs;

use crate::{Outcome, Shell};

const COMMANDS: &str =
    "send read consume stats topic group dead verify repair backup serve brokers completions";

#[test]
fn every_command_has_examples_that_work() {
    let shell = Shell::new();
    shell.write("app.log", "user=a logged in\n");
    for directory in [".local/share/bash-completion/completions", ".config/fish/completions"] {
        fs::create_dir_all(shell.0.path().join(directory)).unwrap();
    }
    // `group delete` and `dead` come back to what `consume` has made.
    let mut seen: Vec<String> = Vec::new();
    for command in [""].into_iter().chain(COMMANDS.split(' ')) {
        let help = shell.run(&format!("{command} --help"));
        let (_, examples) = help.succeeds().split_once("Examples:\n").unwrap();
        for example in examples.lines().take_while(|line| !line.is_empty()) {
            if seen.iter().any(|other| other == example) || !example.contains("ferrylog ") {
                continue;
            }
            seen.push(example.into());
            // One that has no end, or calls elsewhere, only has its flags checked.
            let (_, own_part) = example.split_once("ferrylog ").unwrap();
            let script = match example.contains("://") || own_part.starts_with("serve") {
                true => format!("ferrylog {own_part} --help"),
                false => example.into(),
            };
            let outcome = Outcome::of(shell.script(&script).env("HOME", shell.0.path()));
            assert_eq!(outcome.status, 0, "{example}: {}", outcome.errors);
        }
    }
    assert!(shell.exists("billed") && shell.exists("data-copy"));
}

#[test]
fn completions_know_every_command_and_its_flags() {
    for name in ["bash", "zsh", "fish"] {
        let outcome = Shell::new().run(&format!("completions {name}"));
        for word in COMMANDS.split(' ').chain(["max-attempts", "drop-oldest"]) {
            assert!(outcome.succeeds().contains(word), "{name} lacks {word}");
        }
    }
}
