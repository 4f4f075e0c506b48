//! Where a record's fields lie.
//!
//! Every fetched record is read twice, to check it and to hand it out. So the usual form, whose
//! varints are short, has a reader of its own that does about half the work.

use bytes::Buf;

use super::{BATCH_HEADER_LEN, BatchHeader, EncodedHeaders, RecordView};
use crate::prefetch::{LINE, prefetch};
use crate::varint;

const BASE_TIMESTAMP_AT: usize = 27;
const MAX_TIMESTAMP_AT: usize = 35;

/// A record, and the bytes after it.
type Taken<'a> = (RecordView<'a>, &'a [u8]);

/// What a batch's records are relative to.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Base {
    offset: i64,
    timestamp: i64,
    /// All ones, or zero under LogAppendTime, where a record's own delta does not count.
    timestamp_mask: i64,
}

impl Base {
    #[inline(always)]
    pub(super) fn of(header: &BatchHeader) -> Self {
        let (timestamp, timestamp_mask) = if header.log_append_time {
            (header.max_timestamp, 0)
        } else {
            (header.base_timestamp, !0)
        };
        Self { offset: header.base_offset, timestamp, timestamp_mask }
    }

    /// That of a later batch whose timestamps come from the same clock.
    #[inline(always)]
    pub(super) fn of_later(self, header: &[u8; BATCH_HEADER_LEN]) -> Self {
        let number = |at: usize| (&header[at..]).get_i64();
        let timestamp = match self.has_log_append_time() {
            true => number(MAX_TIMESTAMP_AT),
            false => number(BASE_TIMESTAMP_AT),
        };
        Self { offset: number(0), timestamp, ..self }
    }

    #[inline]
    pub(super) fn has_log_append_time(self) -> bool {
        self.timestamp_mask == 0
    }

    /// Takes one record off the front. It does not look inside the headers.
    #[inline(always)]
    pub(super) fn take<'a>(self, input: &mut &'a [u8]) -> Option<RecordView<'a>> {
        let (record, rest) = match self.read_usual(input) {
            Some(taken) => taken,
            None => self.read_any(input)?,
        };
        *input = rest;
        Some(record)
    }

    /// `None` says only that the record is not of the usual form.
    #[inline(always)]
    fn read_usual(self, input: &[u8]) -> Option<Taken<'_>> {
        // It may reach into the next record. If a varint does, the key's place is refused.
        let head = input.first_chunk::<13>()?;
        let (len, attributes_at) = short_varint(head, 0).filter(|(len, _)| len & 1 == 0)?;
        let (record, rest) = input.split_at_checked(attributes_at + len / 2)?;
        prefetch_after(record);
        let (timestamp_delta, at) = short_varint(head, attributes_at + 1)?;
        let (offset_delta, at) = short_varint(head, at)?;
        let (key_len, at) = short_varint(head, at)?;
        let (key, at) = field(record, at, key_len)?;
        let (value_len, width) = short_varint(input.get(at..)?.first_chunk::<3>()?, 0)?;
        let (value, at) = field(record, at + width, value_len)?;
        let (&count, bytes) = record.get(at..)?.split_first().filter(|it| it.0 & 0x81 == 0)?;
        let signed = |zigzag: usize| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64);
        let record = RecordView {
            offset: self.offset.wrapping_add(signed(offset_delta)),
            timestamp: self.timestamp.wrapping_add(signed(timestamp_delta) & self.timestamp_mask),
            key,
            value,
            headers: EncodedHeaders { count: u32::from(count / 2), bytes },
        };
        Some((record, rest))
    }

    #[cold]
    #[inline(never)]
    fn read_any(self, mut input: &[u8]) -> Option<Taken<'_>> {
        let (_attributes, mut body) = take_record(&mut input)?.split_first()?;
        let timestamp = self.timestamp.wrapping_add(varint::take(&mut body)? & self.timestamp_mask);
        let offset = self.offset.wrapping_add(varint::take(&mut body)?);
        let key = varint::take_nullable_bytes(&mut body)?;
        let value = varint::take_nullable_bytes(&mut body)?;
        let count = u32::try_from(varint::take(&mut body)?).ok()?;
        let headers = EncodedHeaders { count, bytes: body };
        Some((RecordView { offset, timestamp, key, value, headers }, input))
    }
}

/// Takes one record's bytes off the front, without their length.
#[inline(always)]
pub(super) fn take_record<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let start = *input;
    let record = varint::take_bytes(input)?;
    prefetch_after(&start[..start.len() - input.len()]);
    Some(record)
}

/// Each length leads to the next, so a walk would wait for every line in turn. This guesses that
/// what follows `item` comes in pieces of the same length.
#[inline(always)]
pub(super) fn prefetch_after(item: &[u8]) {
    const ITEMS_AHEAD: usize = 13;
    let ahead = item.as_ptr().wrapping_add(item.len().wrapping_mul(ITEMS_AHEAD));
    prefetch(ahead.wrapping_sub(LINE / 2));
    prefetch(ahead.wrapping_add(LINE / 2));
}

/// A varint of up to three bytes, still in zigzag form, and the place after it.
#[inline(always)]
fn short_varint<const N: usize>(bytes: &[u8; N], at: usize) -> Option<(usize, usize)> {
    let first = usize::from(*bytes.get(at)?);
    if first < 0x80 {
        return Some((first, at + 1));
    }
    let two = first - 0x80 + (usize::from(*bytes.get(at + 1)?) << 7);
    if two < 0x4000 {
        return Some((two, at + 2));
    }
    let three = two - 0x4000 + (usize::from(*bytes.get(at + 2)?) << 14);
    (three < 0x20_0000).then_some((three, at + 3))
}

/// A key or a value, and the place after it.
#[inline(always)]
fn field(record: &[u8], at: usize, zigzag_len: usize) -> Option<(Option<&[u8]>, usize)> {
    const NULL: usize = 1;
    if zigzag_len & 1 != 0 {
        return (zigzag_len == NULL).then_some((None, at));
    }
    let end = at + zigzag_len / 2;
    Some((Some(record.get(at..end)?), end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_quick_reader_takes_is_what_the_general_one_takes() {
        let (mut random, mut taken) = (fastrand::Rng::with_seed(1), 0);
        let base = Base { offset: 100, timestamp: 5, timestamp_mask: !0 };
        for _ in 0..50_000 {
            let mut number = |bits: u32| random.i64(0..1_i64 << bits) >> random.u32(..bits);
            let mut body = vec![0];
            varint::put(&mut body, number(23) - 3);
            varint::put(&mut body, number(23));
            for len in [number(8), number(15)] {
                varint::put_bytes(
                    &mut body,
                    (len > 0).then(|| vec![0; len as usize - 1]).as_deref(),
                );
            }
            varint::put(&mut body, number(7));
            let mut input = Vec::new();
            varint::put_bytes(&mut input, Some(&body));
            input.extend((0..random.usize(..20)).map(|_| random.u8(..)));
            for _ in 0..random.usize(..3) {
                let at = random.usize(..input.len().min(24));
                input[at] = if random.bool() { random.u8(..) } else { random.u8(..12) };
            }
            if let Some(quick) = base.read_usual(&input) {
                assert_eq!(Some(quick), base.read_any(&input));
                taken += 1;
            }
        }
        assert!(taken > 10_000, "{taken}");
    }
}
