//! Sharing decides who else may use the files and directories that a store creates.

use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;
use std::{fs, io};

use rustix::fs::OFlags;

const PRIVATE: u32 = 0o700;
/// A new directory and a new file get these bits of the model's mode.
const OF_DIRS: u32 = 0o2777;
const OF_FILES: u32 = 0o666;

/// By default a store is shared with nobody.
#[derive(Clone, Copy, Default)]
pub struct Sharing {
    /// These are the model directory's mode and group, if it gives others any rights.
    shared: Option<(u32, u32)>,
}

impl Sharing {
    /// Returns the sharing of the directory `model`, or none if it does not exist.
    pub fn like(model: &Path) -> Self {
        let model = model.metadata().ok().filter(|model| model.mode() & 0o077 != 0);
        Self { shared: model.map(|model| (model.mode() | PRIVATE, model.gid())) }
    }

    pub fn create_dir(self, path: &Path) -> io::Result<()> {
        fs::DirBuilder::new().mode(self.mode() & OF_DIRS).create(path)?;
        if self.shared.is_some() {
            self.apply(&without_links(fs::File::options().read(true)).open(path)?, OF_DIRS);
        }
        Ok(())
    }

    pub fn create_file(self, path: &Path, how: &mut fs::OpenOptions) -> io::Result<fs::File> {
        let file = without_links(how).create(true).mode(self.mode() & OF_FILES).open(path)?;
        self.apply(&file, OF_FILES);
        Ok(file)
    }

    fn mode(self) -> u32 {
        self.shared.map_or(PRIVATE, |(mode, _)| mode)
    }

    /// Undoes the umask for the group. Another user's older file refuses that, and stays as it is.
    fn apply(self, file: &fs::File, bits: u32) {
        let Some((mut mode, group)) = self.shared else { return };
        // Release 0.1 left `topics` open to everybody unasked, so the umask still binds everybody.
        mode &= !0o007 | file.metadata().map_or(0, |created| created.mode());
        if fchown(file, None, Some(group)).is_err() {
            // Another group must get no more than everybody does.
            mode = mode & !0o070 | (mode & 0o007) << 3;
        }
        let _ = file.set_permissions(fs::Permissions::from_mode(mode & bits));
    }
}

/// Refuses links, by which a writer to the store's directory could misdirect its owner's writes.
pub fn without_links(how: &mut fs::OpenOptions) -> &mut fs::OpenOptions {
    how.custom_flags(OFlags::NOFOLLOW.bits().cast_signed())
}
