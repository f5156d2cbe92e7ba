//! Who may read what a store creates.

#![cfg(target_os = "linux")]

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ferrylog::Store;
use ferrylog_net::Service;
use ferrylog_tests::child::has_passed_alone;
use ferrylog_tests::{create_every_kind_of_file, files};
use rustix::fs::Mode;
use tempfile::TempDir;

fn under_the_usual_umask() -> TempDir {
    rustix::process::umask(Mode::from_raw_mode(0o022));
    tempfile::tempdir().unwrap()
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn open_to_others(dir: &Path) -> Vec<PathBuf> {
    files::tree(dir).into_iter().filter(|path| mode(path) & 0o077 != 0).collect()
}

/// What others may use of a store that is made at `path`, while it is open and shared.
fn open_to_others_in_a_new_store(path: &Path) -> Vec<PathBuf> {
    create_every_kind_of_file(path, "t");
    let store = Store::open(path).unwrap();
    let _socket = Service::new(&store).share().unwrap();
    open_to_others(path)
}

#[test]
fn a_new_store_is_private_to_its_owner() {
    let dir = under_the_usual_umask();
    assert_eq!(open_to_others_in_a_new_store(&dir.path().join("s")), [] as [PathBuf; 0]);
}

#[test]
fn an_existing_directory_keeps_its_mode_and_the_store_in_it_is_private() {
    let dir = under_the_usual_umask();
    set_mode(dir.path(), 0o755);
    assert_eq!(open_to_others_in_a_new_store(dir.path()), [dir.path()]);
    assert_eq!(mode(dir.path()), 0o755);
}

#[test]
fn a_backup_is_private_even_if_only_the_directory_of_the_original_is() {
    let dir = under_the_usual_umask();
    let [original, new, existing] = ["s", "new", "existing"].map(|name| dir.path().join(name));
    create_every_kind_of_file(&original, "t");
    files::tree(&original).iter().skip(1).for_each(|path| set_mode(path, 0o755));
    fs::create_dir(&existing).unwrap();

    let store = Store::open(&original).unwrap();
    store.backup(&new).unwrap();
    store.backup(&existing).unwrap();
    assert_eq!(open_to_others(&new), [] as [PathBuf; 0]);
    assert_eq!(open_to_others(&existing), [existing]);
}

#[test]
fn a_backup_is_private_though_its_path_leads_through_a_shared_store() {
    let dir = under_the_usual_umask();
    let store = open_to_all(&dir.path().join("s"));
    store.backup(store.path().join("../copy")).unwrap();
    assert_eq!(open_to_others(&dir.path().join("copy")), [] as [PathBuf; 0]);
}

/// Makes a store with the `topics` that release 0.1 made under the usual umask.
fn open_to_all(path: &Path) -> Store {
    Store::open(path).unwrap().close().unwrap();
    set_mode(&path.join("topics"), 0o755);
    Store::open(path).unwrap()
}

#[test]
fn the_umask_keeps_what_is_new_from_those_outside_the_group() {
    if has_passed_alone(&[]) {
        return;
    }
    rustix::process::umask(Mode::from_raw_mode(0o077));
    let dir = tempfile::tempdir().unwrap();
    open_to_all(dir.path()).close().unwrap();
    create_every_kind_of_file(dir.path(), "t");
    for path in files::tree(&dir.path().join("topics/t")) {
        assert_eq!(mode(&path), if path.is_dir() { 0o750 } else { 0o640 }, "{path:?}");
    }
}

#[test]
fn a_store_that_is_open_to_its_group_stays_so_as_it_grows() {
    for (of_dirs, of_files) in [(0o750, 0o640), (0o770, 0o660), (0o755, 0o644)] {
        let dir = under_the_usual_umask();
        let wanted = |path: &Path| if path.is_dir() { of_dirs } else { of_files };
        Store::open(dir.path()).unwrap().close().unwrap();
        files::tree(dir.path()).iter().for_each(|path| set_mode(path, wanted(path)));

        create_every_kind_of_file(dir.path(), "t");
        for path in files::tree(dir.path()) {
            assert_eq!(mode(&path), wanted(&path), "{path:?}");
        }
    }
}
