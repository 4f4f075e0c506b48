//! Record headers, kept in wire form: an ordered list in which keys may repeat.

use crate::varint;

/// The most headers that a record may have. A batch of 2 MiB cannot hold more.
pub const MAX_HEADERS: u32 = 1 << 20;

/// A record's headers in wire form, without their count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EncodedHeaders<'a> {
    /// How many headers `bytes` holds.
    pub count: u32,
    /// The headers, as [`put_header`] writes them.
    pub bytes: &'a [u8],
}

impl<'a> EncodedHeaders<'a> {
    /// Each key and value, in order.
    #[inline]
    pub fn iter(self) -> HeaderIter<'a> {
        HeaderIter { left: self.count, bytes: self.bytes }
    }

    /// Whether `bytes` holds exactly `count` headers, and those are not too many.
    #[inline]
    pub(super) fn is_well_formed(self) -> bool {
        let mut bytes = self.bytes;
        self.count <= MAX_HEADERS
            && (0..self.count).all(|_| take_header(&mut bytes).is_some())
            && bytes.is_empty()
    }
}

/// Iterates over [`EncodedHeaders`]. It ends early if they hold fewer headers than they claim.
#[derive(Clone, Debug)]
pub struct HeaderIter<'a> {
    left: u32,
    bytes: &'a [u8],
}

impl<'a> Iterator for HeaderIter<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        take_header(&mut self.bytes)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left as usize, Some(self.left as usize))
    }
}

impl ExactSizeIterator for HeaderIter<'_> {}

/// The bytes that [`put_header`] writes.
#[inline]
pub fn header_len(key: &[u8], value: Option<&[u8]>) -> usize {
    varint::bytes_len(Some(key)) + varint::bytes_len(value)
}

/// Appends one header in wire form.
#[inline]
pub fn put_header(out: &mut Vec<u8>, key: &[u8], value: Option<&[u8]>) {
    varint::put_bytes(out, Some(key));
    varint::put_bytes(out, value);
}

#[inline]
fn take_header<'a>(bytes: &mut &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    Some((varint::take_bytes(bytes)?, varint::take_nullable_bytes(bytes)?))
}
