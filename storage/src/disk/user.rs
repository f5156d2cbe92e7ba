//! Root works on another user's store with that user's rights.
//!
//! All that it creates is then the user's from the first moment, so a kill leaves nothing that the
//! user cannot open. And a link in the store leads root nowhere that the user could not go.

pub(super) use system::User;

#[cfg(unix)]
mod system {
    use std::io;
    use std::os::unix::fs::MetadataExt;
    use std::path::Path;

    use rustix::process::{Gid, Uid};

    #[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux can act as one"))]
    pub struct User {
        id: Uid,
        /// That of the store's files, and that of its directory.
        groups: [Gid; 2],
    }

    impl User {
        /// The user of the store in `dir`, if this process is root and that is someone else.
        pub fn to_act_as(dir: &Path, topics: &Path) -> io::Result<Option<Self>> {
            if !is_root() {
                return Ok(None);
            }
            let dir = dir.metadata()?;
            // A link of root's does not make the store root's, and one of a user's must not.
            let topics = topics.symlink_metadata().ok().filter(|it| it.is_dir() || it.uid() != 0);
            let owned = topics.as_ref().unwrap_or(&dir);
            let groups = [owned.gid(), dir.gid()].map(Gid::from_raw);
            Ok((owned.uid() != 0).then(|| Self { id: Uid::from_raw(owned.uid()), groups }))
        }

        /// Gives this thread the user's rights, until the result is dropped.
        pub fn act(&self) -> io::Result<impl Sized + use<>> {
            // The program may have given up root since it opened the store.
            let acting = is_root().then(|| thread::act_as(self)).transpose();
            acting.map_err(|cause| {
                let id = self.id.as_raw();
                io::Error::other(format!("root cannot act as its user ({cause}); run as user {id}"))
            })
        }
    }

    fn is_root() -> bool {
        rustix::process::geteuid().is_root() && thread::overrides_permissions()
    }

    #[cfg(target_os = "linux")]
    mod thread {
        use std::io;

        use rustix::process::{Gid, Uid, getegid, getgid, getgroups, getuid};
        use rustix::thread::{
            CapabilitySet, capabilities, set_thread_groups, set_thread_res_gid, set_thread_res_uid,
        };

        /// A container can strip root of this, and it is then a user like any other.
        pub fn overrides_permissions() -> bool {
            capabilities(None).map_or(true, |it| it.effective.contains(CapabilitySet::DAC_OVERRIDE))
        }

        /// The groups that the thread goes back to.
        pub struct Acting(Gid, Vec<Gid>);

        /// Unlike the C library's calls, these change no other thread.
        pub fn act_as(user: &super::User) -> io::Result<Acting> {
            let acting = Acting(getegid(), getgroups()?);
            set_thread_groups(&user.groups)?;
            set_thread_res_gid(getgid(), user.groups[0], acting.0)?;
            set_thread_res_uid(getuid(), user.id, Uid::ROOT)?;
            Ok(acting)
        }

        impl Drop for Acting {
            fn drop(&mut self) {
                // A thread may always return to its saved user, and root may set its groups.
                let _ = set_thread_res_uid(getuid(), Uid::ROOT, Uid::ROOT);
                let _ = set_thread_res_gid(getgid(), self.0, self.0);
                let _ = set_thread_groups(&self.1);
            }
        }
    }

    #[cfg(not(target_os = "linux"))]
    mod thread {
        use std::io;

        pub fn overrides_permissions() -> bool {
            true
        }

        pub fn act_as(_: &super::User) -> io::Result<()> {
            Err(io::ErrorKind::Unsupported.into())
        }
    }
}

#[cfg(not(unix))]
mod system {
    use std::io;
    use std::path::Path;

    pub struct User;

    impl User {
        pub fn to_act_as(_: &Path, _: &Path) -> io::Result<Option<Self>> {
            Ok(None)
        }

        pub fn act(&self) -> io::Result<&Self> {
            Ok(self)
        }
    }
}
