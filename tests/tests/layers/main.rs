//! The structure of the published crates: imports point one way, and no type sprawls over files.

#![allow(clippy::panic, clippy::unwrap_used, reason = "a failure here is a failed test")]

mod examples;
mod rules;
mod source;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use source::Source;

/// The layers of `storage/src`, lowest first.
const STORAGE: &str = "types fs format runtime space journal commit segment log table dedup status replay transaction group topic \
    reclaim engine admin api";
/// The layers of `dispatcher/src`, lowest first.
const DISPATCHER: &str =
    "runtime types scheduler feed broker routing delivery consumer producer api testing";

fn check(folder: &str, rule: impl Fn(&Source) -> BTreeSet<String>) {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder).join("src");
    let faults =
        Vec::from_iter(rule(&Source::read(&|file| fs::read_to_string(src.join(file)).ok())));
    assert!(faults.is_empty(), "in {folder}/src:\n{}", faults.join("\n"));
}

#[test]
fn storage_imports_only_downward() {
    check("storage", |source| rules::layering(source, &Vec::from_iter(STORAGE.split(' '))));
}

#[test]
fn the_dispatcher_imports_only_downward() {
    check("dispatcher", |source| rules::layering(source, &Vec::from_iter(DISPATCHER.split(' '))));
}

#[test]
fn the_modules_of_net_form_no_circle() {
    check("net", rules::circles);
}

#[test]
fn the_modules_of_the_command_form_no_circle() {
    check("cli", rules::circles);
}

#[test]
fn no_type_of_storage_is_spread_over_many_files() {
    check("storage", rules::spread_types);
}

#[test]
fn no_type_of_the_dispatcher_is_spread_over_many_files() {
    check("dispatcher", rules::spread_types);
}

#[test]
fn no_type_of_net_is_spread_over_many_files() {
    check("net", rules::spread_types);
}

#[test]
fn no_type_of_the_command_is_spread_over_many_files() {
    check("cli", rules::spread_types);
}
