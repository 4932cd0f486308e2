//! Reading what a file has gained, though it may be emptied or replaced at any time.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const CHUNK_BYTES: u64 = 256 << 10;
const MARK_BYTES: usize = 256;

#[derive(Default)]
pub struct Tail {
    offset: u64,
    /// What came just before the offset. A file that was emptied may have grown past it again.
    mark: Vec<u8>,
}

impl Tail {
    /// Goes back to the start if the file no longer holds what was read, and says whether it did.
    pub fn rewind_if_replaced(&mut self, file: &File) -> io::Result<bool> {
        let mut there = vec![0; self.mark.len()];
        let is_replaced = match file.read_exact_at(&mut there, self.offset - self.mark.len() as u64)
        {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => true,
            read => read.map(|()| there != self.mark)?,
        };
        if is_replaced {
            *self = Self::default();
        }
        Ok(is_replaced)
    }

    /// Empty at `length`, which keeps one busy file from holding up the others.
    pub fn next_chunk(&mut self, file: &File, length: u64) -> io::Result<Vec<u8>> {
        let mut chunk = vec![0; length.saturating_sub(self.offset).min(CHUNK_BYTES) as usize];
        let count = file.read_at(&mut chunk, self.offset)?;
        chunk.truncate(count);
        self.offset += count as u64;
        self.mark.extend(&chunk[count.saturating_sub(MARK_BYTES)..]);
        self.mark.drain(..self.mark.len().saturating_sub(MARK_BYTES));
        Ok(chunk)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_was_emptied_is_read_again_even_if_it_has_grown_since() {
        let (file, mut tail) = (tempfile::NamedTempFile::new().unwrap(), Tail::default());
        for (contents, is_replaced, gained) in
            [("ab", false, "ab"), ("abc", false, "c"), ("wxyz", true, "wxyz"), ("w", true, "w")]
        {
            std::fs::write(file.path(), contents).unwrap();
            assert_eq!(tail.rewind_if_replaced(file.as_file()).unwrap(), is_replaced);
            let chunk = tail.next_chunk(file.as_file(), contents.len() as u64).unwrap();
            assert_eq!(chunk, gained.as_bytes());
        }
    }
}
