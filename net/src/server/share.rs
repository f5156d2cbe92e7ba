//! The socket in a store, by which the command reaches the store's owner.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::Path;
use std::time::Duration;

use ferrylog::Store;
use rustix::process::{Resource, getrlimit};
use tokio::net::{UnixListener, UnixSocket};

use super::HttpOptions;
use crate::socket::{Address, FILE_NAME};
use crate::{Code, Error, Result};

/// The largest batch fits, as base64.
const MAX_BODY_BYTES: usize = 128 << 20;
const MAX_CONNECTIONS: u64 = 512;
const BACKLOG: u32 = 1024;

/// Removes the socket when it is dropped.
#[derive(Debug)]
pub(super) struct SocketFile(Store);

impl SocketFile {
    /// Call this within the runtime.
    pub fn bind(store: &Store) -> Result<(Self, UnixListener)> {
        let socket = store.in_directory(bind)?.map_err(|cause| {
            let path = store.path().join(FILE_NAME);
            Error::new(Code::Failed, format!("cannot listen on {}: {cause}", path.display()))
        })?;
        Ok((Self(store.clone()), socket))
    }
}

pub(super) fn options() -> HttpOptions {
    // A command that is suspended in its terminal keeps its connection.
    let options =
        HttpOptions::new().max_request_bytes(MAX_BODY_BYTES).client_timeout(Duration::MAX);
    // The rest of the descriptors are for the store, and for the program's other work.
    let eighth = getrlimit(Resource::Nofile).current.map_or(u64::MAX, |limit| limit / 8);
    options.max_connections(eighth.min(MAX_CONNECTIONS) as usize)
}

fn bind(store: &Path) -> io::Result<UnixListener> {
    let (address, directory) = (Address::of(store)?, fs::metadata(store)?);
    // Any that is there is a dead owner's, since this process has the lock.
    let _ = fs::remove_file(&address.path);
    let socket = UnixSocket::new_stream()?;
    socket.bind(&address.path)?;
    // Nobody can connect before it listens. Only root may give it away, and only a member to the
    // group; another group must not get the rights of that one.
    let (owner, group) = (Some(directory.uid()), Some(directory.gid()));
    let has_group =
        lchown(&address.path, owner, group).or(lchown(&address.path, None, group)).is_ok();
    // A directory that all may write to, such as a container's volume, does not make a store public.
    let is_public = fs::metadata(store.join("topics"))?.mode() & 0o007 != 0;
    let mut mode = directory.mode() & 0o777;
    if !has_group || mode & 0o020 == 0 {
        mode &= !0o070;
    }
    if !is_public || mode & 0o002 == 0 {
        mode &= !0o007;
    }
    fs::set_permissions(&address.path, Permissions::from_mode(mode))?;
    socket.listen(BACKLOG)
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        // This does nothing once the store is closed, when the file may be the next owner's.
        let _ = self.0.in_directory(|dir| fs::remove_file(dir.join(FILE_NAME)));
    }
}
