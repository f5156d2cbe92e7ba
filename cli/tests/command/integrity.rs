use std::fs;

use crate::Shell;

fn damaged() -> Shell {
    let shell = Shell::with("", "one\ntwo\nthree\n");
    shell.spoil("two");
    shell
}

#[test]
fn a_whole_store_passes_and_needs_no_repair() {
    let shell = Shell::with("", "one\ntwo\n");
    assert_eq!(shell.run("verify s").fails(0, "2 intact messages in ").out, b"");
    assert_eq!(shell.run("repair s --yes").fails(0, "found no damage").out, b"");
    assert!(!shell.exists("s/set-aside"));
}

#[test]
fn verify_names_the_file_the_bytes_and_the_offsets() {
    let shell = damaged();
    let segment = shell.segments(0)[0].canonicalize().unwrap();
    assert_eq!(
        str::from_utf8(&shell.run("verify s").fails(3, "damage in 1 place").out).unwrap(),
        format!(
            "{}, bytes 4123 to 4149: records fail their checksums (offset 1)\n",
            segment.display()
        )
    );
}

#[test]
fn repair_sets_the_damage_aside_and_keeps_the_rest() {
    let shell = damaged();
    shell.run("repair s --yes").fails(3, "messages were lost").fails(3, "s/set-aside/1\n");
    assert!(shell.exists("s/set-aside/1/topics/t/queues/0"));
    shell.run("verify s").succeeds();
    assert_eq!(shell.run("read s t").succeeds(), "one\nthree\n");
}

#[test]
fn a_repair_that_costs_no_messages_succeeds() {
    let shell = Shell::with("", "one\n");
    shell.write("s/topics/t/settings", "junk");
    shell.run("verify s").fails(3, "damage in 1 place");
    shell.run("repair s --yes").fails(0, "repaired damage in 1 place");
    shell.run("verify s").succeeds();
}

#[test]
fn a_backup_holds_the_messages_and_each_groups_progress() {
    let shell = Shell::with("", "one\ntwo\n");
    shell.run("consume s t --group g --limit 1").succeeds();
    shell.run("backup s copy").fails(0, "backed up to copy: 2 intact messages");
    assert_eq!(shell.run("consume copy t --group g --drain").succeeds(), "two\n");
}

#[test]
fn a_backup_of_damaged_records_ends_with_status_3() {
    let shell = damaged();
    assert!(shell.run("backup s copy").fails(3, "copy is damaged").out.ends_with(b"(offset 1)\n"));
}

#[test]
fn damage_that_the_copy_hides_still_ends_a_backup_with_status_3() {
    let shell = Shell::with("", "one\n");
    fs::remove_dir_all(shell.in_topic("queues/0")).unwrap();
    shell.run("backup s copy").fails(3, "directory is missing").fails(3, "original is damaged");
}

#[test]
fn a_wrong_directory_is_refused_and_nothing_is_created() {
    let shell = Shell::with("", "one\n");
    for (command, cause) in [
        ("verify nowhere", "there is no store"),
        ("verify .", "is not a ferrylog store"),
        ("repair nowhere --yes", "there is no store"),
        ("repair . --yes", "is not a ferrylog store"),
        ("backup nowhere copy", "there is no store"),
        ("backup s .", "a new or empty directory"),
        ("backup s s/copy", "outside the store"),
    ] {
        shell.run(command).fails(1, cause);
    }
    shell.run("backup s copy://bucket").fails(2, "is a URL");
    assert!(!["nowhere", "copy", "copy:", "s/copy"].iter().any(|path| shell.exists(path)));
}
