//! Where a store puts its cold rows.

use std::io;

/// Files that are appended to and then only read. Nothing here is synced: every page carries a checksum, and the
/// changelog can rebuild them all.
pub trait Disk: Send + Sync {
    fn create(&self) -> io::Result<u64>;
    fn append(&self, file: u64, bytes: &[u8]) -> io::Result<()>;
    fn read(&self, file: u64, offset: u64, into: &mut [u8]) -> io::Result<()>;

    /// About how much is read to find one row.
    fn page_bytes(&self) -> usize {
        4 << 10
    }
}

#[cfg(test)]
pub use memory::MemoryDisk;

#[cfg(test)]
mod memory {
    use std::collections::BTreeMap;
    use std::io;
    use std::sync::{Arc, Mutex};

    /// Clones share their files.
    #[derive(Clone, Default)]
    pub struct MemoryDisk(pub Arc<Mutex<BTreeMap<u64, Vec<u8>>>>);

    impl super::Disk for MemoryDisk {
        fn create(&self) -> io::Result<u64> {
            let mut files = self.0.lock().unwrap();
            let file = files.last_key_value().map_or(0, |(last, _)| last + 1);
            files.insert(file, Vec::new());
            Ok(file)
        }

        fn append(&self, file: u64, bytes: &[u8]) -> io::Result<()> {
            self.0.lock().unwrap().get_mut(&file).ok_or(io::ErrorKind::NotFound)?.extend_from_slice(bytes);
            Ok(())
        }

        fn read(&self, file: u64, offset: u64, into: &mut [u8]) -> io::Result<()> {
            let files = self.0.lock().unwrap();
            let bytes = files.get(&file).and_then(|bytes| bytes.get(offset as usize..offset as usize + into.len()));
            into.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
            Ok(())
        }

        fn page_bytes(&self) -> usize {
            512
        }
    }
}
