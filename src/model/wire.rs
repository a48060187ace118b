//! The few binary encodings that every stored format is made of.

/// Stored bytes that are not what their format says they should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// Appends encoded values to a buffer.
pub trait Put {
    /// LEB128.
    fn put_uint(&mut self, value: u64);
    /// Zigzag, then LEB128.
    fn put_int(&mut self, value: i64);
    /// Eight bytes that sort as the numbers do.
    fn put_sortable(&mut self, value: i64);
    /// The length, then the bytes.
    fn put_bytes(&mut self, bytes: &[u8]);
    /// The length plus one, then the bytes; zero for none.
    fn put_optional(&mut self, bytes: Option<&[u8]>);
}

impl Put for Vec<u8> {
    #[inline]
    fn put_uint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8);
    }

    #[inline]
    fn put_int(&mut self, value: i64) {
        self.put_uint(((value << 1) ^ (value >> 63)) as u64);
    }

    #[inline]
    fn put_sortable(&mut self, value: i64) {
        self.extend_from_slice(&(value ^ i64::MIN).to_be_bytes());
    }

    #[inline]
    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_uint(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }

    #[inline]
    fn put_optional(&mut self, bytes: Option<&[u8]>) {
        self.put_uint(bytes.map_or(0, |bytes| bytes.len() as u64 + 1));
        self.extend_from_slice(bytes.unwrap_or_default());
    }
}

/// Reads back what [`Put`] wrote. It borrows and never allocates, whatever a length field claims.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        let (taken, rest) = self.0.split_at_checked(length).ok_or(Malformed)?;
        self.0 = rest;
        Ok(taken)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (taken, rest) = self.0.split_first_chunk().ok_or(Malformed)?;
        self.0 = rest;
        Ok(*taken)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, Malformed> {
        self.array().map(|[byte]| byte)
    }

    #[inline(always)]
    pub fn uint(&mut self) -> Result<u64, Malformed> {
        match self.0 {
            [byte @ ..0x80, rest @ ..] => {
                self.0 = rest;
                Ok(u64::from(*byte))
            }
            _ => self.long_uint(),
        }
    }

    /// Up to eight bytes are taken at once, since a loop over numbers of mixed length mispredicts its exit.
    #[inline]
    fn long_uint(&mut self) -> Result<u64, Malformed> {
        if let Some(word) = self.0.first_chunk().copied().map(u64::from_le_bytes)
            && let ends @ 1.. = !word & 0x8080_8080_8080_8080
        {
            self.0 = &self.0[ends.trailing_zeros() as usize / 8 + 1..];
            let bits = word & (ends ^ (ends - 1));
            let bits = (bits & 0x007f_007f_007f_007f) | ((bits & 0x7f00_7f00_7f00_7f00) >> 1);
            let bits = (bits & 0x0000_3fff_0000_3fff) | ((bits & 0x3fff_0000_3fff_0000) >> 2);
            return Ok((bits & 0x0fff_ffff) | ((bits >> 32) << 28));
        }
        let mut value = 0;
        let mut shift = 0;
        while shift < 64 {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
            shift += 7;
        }
        Err(Malformed)
    }

    #[inline]
    pub fn int(&mut self) -> Result<i64, Malformed> {
        self.uint().map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
    }

    #[inline]
    pub fn sortable(&mut self) -> Result<i64, Malformed> {
        self.array().map(|bytes| i64::from_be_bytes(bytes) ^ i64::MIN)
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.uint()?;
        self.take(usize::try_from(length).map_err(|_| Malformed)?)
    }

    #[inline]
    pub fn optional(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        match self.uint()? {
            0 => Ok(None),
            length => self.take(usize::try_from(length - 1).map_err(|_| Malformed)?).map(Some),
        }
    }

    #[inline]
    pub fn text(&mut self) -> Result<&'a str, Malformed> {
        std::str::from_utf8(self.bytes()?).map_err(|_| Malformed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_come_back_at_every_edge() {
        for value in [i64::MIN, -129, -1, 0, 1, 63, 64, 1 << 40, i64::MAX] {
            let mut out = Vec::new();
            out.put_int(value);
            out.put_uint(value as u64);
            out.put_sortable(value);
            let mut reader = Reader(&out);
            assert_eq!((reader.int(), reader.uint(), reader.sortable()), (Ok(value), Ok(value as u64), Ok(value)));
            assert!(reader.is_empty());
        }
    }

    #[test]
    fn a_length_past_the_end_is_malformed() {
        let mut out = Vec::new();
        out.put_uint(u64::MAX);
        assert_eq!(Reader(&out).bytes(), Err(Malformed));
        assert_eq!(Reader(&out).optional(), Err(Malformed));
    }
}
