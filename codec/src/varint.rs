//! Variable-length integers, and the byte strings that records prefix with them.
//!
//! Records use the zigzag form; flexible messages use the unsigned form.

use bytes::BufMut;

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
pub(crate) fn len(value: i64) -> usize {
    match zigzag(value) {
        ..0x80 => 1,
        0x80..0x4000 => 2,
        long => long.ilog2() as usize / 7 + 1,
    }
}

#[inline]
pub(crate) fn bytes_len(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| len(bytes.len() as i64) + bytes.len())
}

#[inline]
pub(crate) fn put_unsigned(out: &mut impl BufMut, mut value: u64) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

#[inline(always)]
pub(crate) fn put(out: &mut Vec<u8>, value: i64) {
    match zigzag(value) {
        short @ ..0x80 => out.push(short as u8),
        short @ ..0x4000 => out.extend_from_slice(&[short as u8 | 0x80, (short >> 7) as u8]),
        long => put_unsigned(out, long),
    }
}

#[inline(always)]
pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    match bytes {
        Some(bytes) => {
            put(out, bytes.len() as i64);
            out.extend_from_slice(bytes);
        }
        None => put(out, -1),
    }
}

/// Takes a zigzag varint off the front; `None` if it is cut off or longer than ten bytes.
#[inline(always)]
pub(crate) fn take(input: &mut &[u8]) -> Option<i64> {
    let (value, rest) = match **input {
        [a, ref rest @ ..] if a < 0x80 => (u64::from(a), rest),
        [a, b, ref rest @ ..] if b < 0x80 => (u64::from(a & 0x7f) | u64::from(b) << 7, rest),
        _ => take_long(input)?,
    };
    *input = rest;
    Some((value >> 1) as i64 ^ -((value & 1) as i64))
}

#[inline]
fn take_long(input: &[u8]) -> Option<(u64, &[u8])> {
    let mut value = 0;
    for (index, &byte) in input.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((value, &input[index + 1..]));
        }
    }
    None
}

/// Takes a byte string that may not be null off the front.
#[inline(always)]
pub(crate) fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    take_nullable_bytes(input)?
}

/// Takes a byte string off the front. The outer `None` is a failure, the inner one a null.
#[inline(always)]
pub(crate) fn take_nullable_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let len = take(input)?;
    if len < 0 {
        return (len == -1).then_some(None);
    }
    let (bytes, rest) = input.split_at_checked(usize::try_from(len).ok()?)?;
    *input = rest;
    Some(Some(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_at_every_width_round_trip_in_the_predicted_length() {
        for shift in 0..64 {
            let edge = 1i64 << shift;
            for value in [edge, edge.wrapping_sub(1), edge.wrapping_neg(), !edge] {
                let mut out = Vec::new();
                put(&mut out, value);
                assert_eq!(out.len(), len(value), "{value}");
                let mut input = &out[..];
                assert_eq!(take(&mut input), Some(value));
                assert!(input.is_empty());
                assert_eq!(take(&mut &out[..out.len() - 1]), None);
            }
        }
    }

    #[test]
    fn an_endless_varint_is_refused() {
        assert_eq!(take(&mut &[[0x80; 10], [0; 10]].concat()[..]), None);
    }
}
