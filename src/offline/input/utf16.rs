//! Reads UTF-16 as UTF-8.

use std::io::{self, BufRead, Read};

pub struct Utf16<R> {
    inner: R,
    unit: fn([u8; 2]) -> u16,
    /// Bytes that are not yet a whole character.
    partial: Vec<u8>,
    text: io::Cursor<Vec<u8>>,
}

impl<R: BufRead> Utf16<R> {
    pub fn new(inner: R, unit: fn([u8; 2]) -> u16) -> Self {
        Self { inner, unit, partial: Vec::new(), text: io::Cursor::default() }
    }
}

impl<R: BufRead> Read for Utf16<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let broken = || io::Error::other("it starts as UTF-16 and does not go on so; save it as UTF-8");
        while self.text.fill_buf()?.is_empty() {
            let more = self.inner.fill_buf()?;
            let length = more.len();
            if length == 0 {
                return if self.partial.is_empty() { Ok(0) } else { Err(broken()) };
            }
            self.partial.extend_from_slice(more);
            self.inner.consume(length);
            let mut units: Vec<_> = self.partial.as_chunks().0.iter().copied().map(self.unit).collect();
            units.pop_if(|last| (0xd800..0xdc00).contains(last));
            self.partial.drain(..2 * units.len());
            self.text = io::Cursor::new(String::from_utf16(&units).map_err(|_| broken())?.into_bytes());
        }
        self.text.read(buffer)
    }
}
