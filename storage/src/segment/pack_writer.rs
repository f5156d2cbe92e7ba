//! Writes the file of a pack.

use crate::format::{Checksum, Directory, FIRST_POSITION, Pack};
use crate::fs::{COPY_BYTES, File};
use crate::types::{Error, Result};

pub(crate) struct PackWriter<'a> {
    pack: Pack,
    file: &'a dyn File,
    /// Only a compressed pack has one.
    directory: Option<Directory>,
    /// These are the bytes of records just before `position`, which are yet to be written.
    buffer: Vec<u8>,
    position: usize,
}

impl<'a> PackWriter<'a> {
    pub fn new(pack: Pack, file: &'a dyn File) -> Self {
        let directory = pack.is_compressed.then(|| Directory::empty(pack));
        Self { pack, file, directory, buffer: Vec::new(), position: FIRST_POSITION }
    }

    /// Adds a record that has just been checked, and seals it for its new position.
    pub fn add(&mut self, record: &[u8]) -> Result<()> {
        let start = self.buffer.len();
        self.buffer.extend_from_slice(record);
        Checksum::at(self.pack.name.id, self.position).seal(&mut self.buffer[start..], &[]);
        self.position += record.len();
        if self.buffer.len() >= COPY_BYTES { self.write_buffer() } else { Ok(()) }
    }

    /// Writes all that it can. Of a compressed pack, that leaves a part of a block.
    fn write_buffer(&mut self) -> Result<()> {
        let Some(directory) = &mut self.directory else {
            self.file.write(self.position - self.buffer.len() - FIRST_POSITION, &self.buffer)?;
            self.buffer.clear();
            return Ok(());
        };
        let (start, mut rest, mut blocks) = (directory.end(), &self.buffer[..], Vec::new());
        while let Some((plain, later)) = rest.split_at_checked(directory.next_positions().len())
            && !plain.is_empty()
        {
            blocks.extend(directory.compress(plain));
            rest = later;
        }
        self.buffer = rest.to_vec();
        self.file.write(start, &blocks)
    }

    /// Writes the rest.
    pub fn finish(mut self) -> Result<()> {
        if self.position != self.pack.end_position() {
            return Err(Error::damaged(
                &self.file.path(),
                "its records changed as they were copied",
            ));
        }
        self.write_buffer()?;
        if let Some(directory) = &self.directory {
            let bytes = directory.encode();
            [0, directory.end()].into_iter().try_for_each(|at| self.file.write(at, &bytes))?;
        }
        Ok(())
    }
}
