//! A network file system is known by its name. Its locks, mappings and syncs may not hold.

use std::path::Path;

/// Linux and macOS use these names. A file system in user space has `fuse.` before its name.
const NAMES: &str = "nfs nfs4 cifs smb smb3 smbfs afpfs webdav afs ceph ceph-fuse glusterfs \
    lustre sshfs rclone s3fs gcsfuse";

/// Returns the name of the network file system that `dir` is on, or that it would be created on.
pub(super) fn file_system_of(dir: &Path) -> Option<String> {
    let existing = dir.ancestors().find_map(|dir| dir.join(".").canonicalize().ok())?;
    let name = type_of(&existing)?;
    let bare = name.strip_prefix("fuse.").unwrap_or(&name);
    NAMES.split(' ').any(|known| known == bare).then_some(name)
}

#[cfg(target_os = "linux")]
fn type_of(dir: &Path) -> Option<String> {
    use rustix::fs::{major, minor, stat};

    let device = stat(dir).ok()?.st_dev;
    let device = format!("{}:{}", major(device), minor(device));
    let mounts = std::fs::read("/proc/self/mountinfo").ok()?;
    let mounts = String::from_utf8_lossy(&mounts);
    let mount = mounts.lines().find(|line| line.split(' ').nth(2) == Some(&device))?;
    mount.split(' ').skip_while(|field| *field != "-").nth(1).map(String::from)
}

#[cfg(target_os = "macos")]
fn type_of(dir: &Path) -> Option<String> {
    let name = rustix::fs::statfs(dir).ok()?.f_fstypename;
    Some(name.iter().take_while(|&&byte| byte != 0).map(|&byte| char::from(byte as u8)).collect())
}

/// Windows resolves a drive letter that stands for a share to the share's own name.
#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn type_of(dir: &Path) -> Option<String> {
    dir.to_string_lossy().starts_with(r"\\?\UNC\").then(|| "smb".into())
}
