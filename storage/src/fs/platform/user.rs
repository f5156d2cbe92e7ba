//! Root works on another user's store with that user's rights.
//!
//! All that it creates is then the user's from the first moment, so a kill leaves nothing that the
//! user cannot open. And a link in the store leads root nowhere that the user could not go.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::process::{Gid, Uid};

#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux can act as one"))]
pub struct User {
    id: Uid,
    /// The first group is that of the store's files, and the second lets the user into its
    /// directory.
    groups: [Gid; 2],
}

impl User {
    /// Returns the user of the store in `dir`, if this process is root and that is someone
    /// else. Root that cannot act as the owner of an empty directory makes the store its own.
    pub fn to_act_as(dir: &Path, topics: &Path) -> io::Result<Option<Self>> {
        if !is_root() {
            return Ok(None);
        }
        let dir = dir.metadata()?;
        let topics = topics.symlink_metadata();
        let is_new = topics.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::NotFound);
        // A link of root's does not make the store root's, and one of a user's must not.
        let topics = topics.ok().filter(|it| it.is_dir() || it.uid() != 0);
        let owned = topics.as_ref().unwrap_or(&dir);
        // The directory's owner needs no group to enter it, and may not be in the one it has.
        let entering = if dir.uid() == owned.uid() { owned } else { &dir };
        let groups = [owned.gid(), entering.gid()].map(Gid::from_raw);
        let user = (owned.uid() != 0).then(|| Self { id: Uid::from_raw(owned.uid()), groups });
        Ok(user.filter(|user| !is_new || user.act().is_ok()))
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

    use parking_lot::Mutex;
    use rustix::process::{
        DumpableBehavior, Gid, Signal, Uid, dumpable_behavior, getegid, getgid, getgroups, getuid,
        parent_process_death_signal, set_dumpable_behavior, set_parent_process_death_signal,
    };
    use rustix::thread::{
        CapabilitySet, capabilities, set_thread_groups, set_thread_res_gid, set_thread_res_uid,
    };

    /// Returns whether the thread may override permissions. A container can deny root that, and
    /// root is then a user like any other.
    pub fn overrides_permissions() -> bool {
        capabilities(None).map_or(true, |it| it.effective.contains(CapabilitySet::DAC_OVERRIDE))
    }

    /// The thread goes back to these settings when this value is dropped.
    pub struct Acting {
        group: Gid,
        groups: Vec<Gid>,
        /// The kernel clears this signal at each change of user.
        death_signal: Option<Signal>,
        _core_dumps: CoreDumps,
    }

    /// Takes on the user's rights. Unlike the C library's calls, the raw system calls change no
    /// other thread.
    pub fn act_as(user: &super::User) -> io::Result<Acting> {
        let acting = Acting {
            group: getegid(),
            groups: getgroups()?,
            death_signal: parent_process_death_signal().ok().flatten(),
            _core_dumps: CoreDumps::note(),
        };
        set_thread_groups(&user.groups)?;
        set_thread_res_gid(getgid(), user.groups[0], acting.group)?;
        set_thread_res_uid(getuid(), user.id, Uid::ROOT)?;
        Ok(acting)
    }

    impl Drop for Acting {
        fn drop(&mut self) {
            // A thread may always return to its saved user, and root may set its groups.
            let _ = set_thread_res_uid(getuid(), Uid::ROOT, Uid::ROOT);
            let _ = set_thread_res_gid(getgid(), self.group, self.group);
            let _ = set_thread_groups(&self.groups);
            if self.death_signal.is_some() {
                let _ = set_parent_process_death_signal(self.death_signal);
            }
        }
    }

    /// Any thread's change of user turns off core dumps for the whole process. So the first
    /// thread to act notes whether they were on, and the last to return turns them on again.
    struct CoreDumps;

    /// This counts the threads that are acting, and notes whether core dumps were on before the
    /// first.
    static ACTING: Mutex<(usize, bool)> = Mutex::new((0, false));

    impl CoreDumps {
        fn note() -> Self {
            let (threads, were_on) = &mut *ACTING.lock();
            if *threads == 0 {
                *were_on = dumpable_behavior() == Ok(DumpableBehavior::Dumpable);
            }
            *threads += 1;
            Self
        }
    }

    impl Drop for CoreDumps {
        fn drop(&mut self) {
            let (threads, were_on) = &mut *ACTING.lock();
            *threads -= 1;
            if *threads == 0 && *were_on {
                let _ = set_dumpable_behavior(DumpableBehavior::Dumpable);
            }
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
