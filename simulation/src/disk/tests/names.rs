//! These tests check what a power cut leaves in a directory.

use super::*;
use crate::disk::Fault;

/// Each durable file starts out holding its own path.
#[track_caller]
fn assert_cuts(before: &[&str], expected: &[&str], change: impl Fn(&Process)) {
    assert_cuts_on_disk(before, expected, |_, process| change(process));
}

#[track_caller]
fn assert_cuts_on_disk(
    before: &[&str],
    expected: &[&str],
    change: impl Fn(&SimulatedDisk, &Process),
) {
    assert_outcomes(expected, |disk| {
        before.iter().for_each(|file| disk.write(file, file.as_bytes()));
        change(disk, &disk.process());
        disk.cut_power();
        listing(disk)
    });
}

fn listing(disk: &SimulatedDisk) -> String {
    let show = |(file, _): (std::path::PathBuf, u64)| {
        let (name, text) = (file.to_str().unwrap().replace('\\', "/"), disk.read(&file).unwrap());
        let text = String::from_utf8(text).unwrap();
        if text == name { name } else { format!("{name}={text}") }
    };
    disk.files().into_iter().map(show).collect::<Vec<_>>().join(" ")
}

fn rename(process: &Process, from: &str, to: &str) {
    process.open(path(from), Access::Write).unwrap().rename(path(to)).unwrap();
}

fn create_synced(process: &Process, name: &str) {
    let file = process.create(path(name)).unwrap();
    file.write(0, b"new").unwrap();
    file.sync().unwrap();
}

#[test]
fn changes_to_different_names_are_independent_and_a_file_sync_keeps_none() {
    assert_cuts(&["/a"], &["", "/a", "/b=new", "/a /b=new"], |process| {
        process.remove(path("/a")).unwrap();
        create_synced(process, "/b");
    });
}

#[test]
fn a_rename_is_atomic() {
    assert_cuts(&["/a"], &["/a", "/b=/a"], |process| rename(process, "/a", "/b"));
    assert_cuts(&["/a", "/b"], &["/a /b", "/b=/a"], |process| rename(process, "/a", "/b"));
    assert_cuts(&["/d/a", "/e/b"], &["/d/a /e/b", "/e/b=/d/a"], |process| {
        rename(process, "/d/a", "/e/b");
    });
    assert_cuts(&["/d/a"], &["/d/a", "/e/a=/d/a"], |process| {
        process.rename_dir(path("/d"), path("/e")).unwrap();
    });
}

#[test]
fn a_rename_may_outlive_the_data() {
    assert_cuts(
        &["/a"],
        &["/a", "/a /b=", "/a /b=\0", "/a /b=x", "/a=", "/a=\0", "/a=x"],
        |disk| {
            disk.create(path("/b")).unwrap().write(0, b"x").unwrap();
            rename(disk, "/b", "/a");
        },
    );
}

#[test]
fn changes_to_one_name_keep_their_order() {
    assert_cuts(&["/a"], &["/a", "/b=/a", "/a=new /b=/a"], |process| {
        rename(process, "/a", "/b");
        create_synced(process, "/a");
    });
}

#[test]
fn a_directory_sync_covers_that_directory_only() {
    assert_cuts(&[], &["", "/d/a=new"], |process| {
        process.create_dir(path("/d")).unwrap();
        create_synced(process, "/d/a");
        process.sync_dir(path("/d")).unwrap();
    });
    assert_cuts(&["/d/a"], &["/b=new", "/b=new /d/a"], |process| {
        process.remove(path("/d/a")).unwrap();
        create_synced(process, "/b");
        process.sync_dir(path("/")).unwrap();
    });
}

#[test]
fn a_failed_directory_sync_leaves_the_names_for_the_next() {
    for (retries, expected) in [(0, &["", "/a=new"][..]), (1, &["/a=new"])] {
        assert_cuts_on_disk(&[], expected, |disk, process| {
            create_synced(process, "/a");
            disk.fail_at(0, Fault::Once);
            process.sync_dir(path("/")).unwrap_err();
            (0..retries).for_each(|_| process.sync_dir(path("/")).unwrap());
        });
    }
}

#[test]
fn any_part_of_a_removed_tree_may_return_until_its_parent_is_synced() {
    let tree = ["/d/a", "/d/e/b"];
    assert_cuts(&tree, &["", "/d/a", "/d/e/b", "/d/a /d/e/b"], |process| {
        process.remove(path("/d")).unwrap();
    });
    assert_cuts(&tree, &[""], |process| {
        process.remove(path("/d")).unwrap();
        process.sync_dir(path("/")).unwrap();
    });
}

#[test]
fn a_failed_removal_removes_any_part() {
    assert_outcomes(&["", "/d/a=", "/d/e/b=", "/d/a= /d/e/b="], |disk| {
        ["/d/a", "/d/e/b"].into_iter().for_each(|file| disk.write(file, b""));
        disk.fail_at(0, Fault::Once);
        disk.process().remove(path("/d")).unwrap_err();
        listing(disk)
    });
}

#[test]
fn tampering_is_durable_at_once() {
    assert_cuts_on_disk(&["/a"], &["/d/b=x"], |disk, process| {
        rename(process, "/a", "/c");
        disk.remove("/c");
        process.create_dir(path("/d")).unwrap();
        create_synced(process, "/d/b");
        disk.write("/d/b", b"x");
    });
}
