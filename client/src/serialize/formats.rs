//! The formats that the Java client has too.

use super::{Deserializer, Incoming, Outgoing, Serialized, Serializer};
use crate::base::error::BoxError;

/// Declares a format with no settings, from how it writes an input and how it reads bytes.
macro_rules! simple_format {
    (
        $(#[$doc:meta])* $name:ident: $item:ty,
        |$input:pat_param, $buffer:pat_param| $write:expr,
        |$bytes:ident| $read:expr
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $name;

        impl Serializer for $name {
            type Input<'a> = $item;

            #[inline]
            fn serialize<'a>(
                &self,
                _: &str,
                $input: Self::Input<'a>,
                $buffer: &mut Vec<u8>,
            ) -> Result<Serialized<'a>, BoxError> {
                Ok($write)
            }
        }

        impl Deserializer for $name {
            type Output<'a> = $item;

            #[inline]
            fn deserialize<'a>(
                &self,
                _: &str,
                $bytes: Option<&'a [u8]>,
            ) -> Result<Self::Output<'a>, BoxError> {
                $read
            }
        }
    };
}

macro_rules! numbers {
    ($($(#[$alias:meta])* $name:ident: $number:ty),*) => {$(
        simple_format! {
            #[doc = concat!("`", stringify!($number), "`, big-endian.")]
            $(#[$alias])*
            $name: $number,
            |number, buffer| put(buffer, &number.to_be_bytes()),
            |bytes| exactly(bytes).map(<$number>::from_be_bytes)
        }
    )*};
}

numbers! {
    I8: i8,
    #[doc(alias = "ShortSerializer")] I16: i16,
    #[doc(alias = "IntegerSerializer")] I32: i32,
    #[doc(alias = "LongSerializer")] I64: i64,
    U8: u8, U16: u16, U32: u32, U64: u64,
    #[doc(alias = "FloatSerializer")] F32: f32
}

/// The one NaN that Java writes for a double, so that equal keys hash alike. A float keeps its bits.
const JAVAS_NAN: u64 = 0x7ff8_0000_0000_0000;

simple_format! {
    /// `f64`, big-endian. Every NaN is written as the same one, as in Java.
    #[doc(alias = "DoubleSerializer")]
    F64: f64,
    |number, buffer| {
        put(buffer, &if number.is_nan() { JAVAS_NAN } else { number.to_bits() }.to_be_bytes())
    },
    |bytes| exactly(bytes).map(f64::from_be_bytes)
}

simple_format! {
    /// `bool`, as one byte that is 0 or 1.
    #[doc(alias = "BooleanSerializer")]
    Bool: bool,
    |flag, buffer| put(buffer, &[flag.into()]),
    |bytes| match exactly(bytes)? {
        [byte @ (0 | 1)] => Ok(byte == 1),
        [byte] => Err(format!("a boolean is 0 or 1, not {byte}").into()),
    }
}

simple_format! {
    /// `&[u8]`, as it is.
    #[doc(alias = "ByteArraySerializer")]
    Raw: &'a [u8],
    |bytes, _| Serialized::Borrowed(bytes),
    |bytes| not_null(bytes)
}

simple_format! {
    /// `&str`. Bytes that are not UTF-8 are an error, where Java would replace them.
    #[doc(alias = "StringSerializer")]
    Utf8: &'a str,
    |text, _| Serialized::Borrowed(text.as_bytes()),
    |bytes| Ok(str::from_utf8(not_null(bytes)?)?)
}

simple_format! {
    /// A UUID as its 36 characters. In Rust it is a `u128`: the `uuid` crate converts with
    /// `as_u128` and `from_u128`.
    #[doc(alias = "UUIDSerializer")]
    Uuid: u128,
    |id, buffer| {
        let mut text = [0; uuid::fmt::Hyphenated::LENGTH];
        put(buffer, uuid::Uuid::from_u128(id).hyphenated().encode_lower(&mut text).as_bytes())
    },
    |bytes| match uuid::Uuid::try_parse_ascii(not_null(bytes)?) {
        Ok(id) => Ok(id.as_u128()),
        Err(_) => Err("it is not the text of a UUID".into()),
    }
}

simple_format! {
    /// `()`, as null: the key of a topic that has no keys. Reading anything else is an error.
    #[doc(alias = "VoidSerializer")]
    Null: (),
    |(), _| Serialized::Null,
    |bytes| match bytes {
        None => Ok(()),
        Some(bytes) => Err(format!("it has {} bytes, and should be null", bytes.len()).into()),
    }
}

/// An `Option` of another format, where `None` is null. A null value is a tombstone.
#[derive(Clone, Copy, Debug, Default)]
pub struct Nullable<F>(pub F);

impl<F: Serializer> Serializer for Nullable<F> {
    type Input<'a> = Option<F::Input<'a>>;

    #[inline]
    fn serialize<'a>(
        &self,
        topic: &str,
        input: Self::Input<'a>,
        buffer: &mut Vec<u8>,
    ) -> Result<Serialized<'a>, BoxError> {
        input.map_or(Ok(Serialized::Null), |input| self.0.serialize(topic, input, buffer))
    }

    #[inline]
    fn serialize_in<'a>(
        &self,
        input: Self::Input<'a>,
        out: &mut Outgoing<'_>,
    ) -> Result<Serialized<'a>, BoxError> {
        input.map_or(Ok(Serialized::Null), |input| self.0.serialize_in(input, out))
    }
}

impl<F: Deserializer> Deserializer for Nullable<F> {
    type Output<'a> = Option<F::Output<'a>>;

    const MAY_WAIT: bool = F::MAY_WAIT;

    #[inline]
    fn deserialize<'a>(
        &self,
        topic: &str,
        bytes: Option<&'a [u8]>,
    ) -> Result<Self::Output<'a>, BoxError> {
        bytes.map(|bytes| self.0.deserialize(topic, Some(bytes))).transpose()
    }

    #[inline]
    fn deserialize_in<'a>(&self, from: &Incoming<'a>) -> Result<Self::Output<'a>, BoxError> {
        from.bytes.map(|_| self.0.deserialize_in(from)).transpose()
    }
}

#[inline]
fn put(buffer: &mut Vec<u8>, bytes: &[u8]) -> Serialized<'static> {
    buffer.extend_from_slice(bytes);
    Serialized::InBuffer
}

#[inline]
pub(super) fn not_null(bytes: Option<&[u8]>) -> Result<&[u8], BoxError> {
    bytes.ok_or_else(|| "it is null, which only a Nullable format reads".into())
}

#[inline]
fn exactly<const N: usize>(bytes: Option<&[u8]>) -> Result<[u8; N], BoxError> {
    let bytes = not_null(bytes)?;
    bytes.try_into().map_err(|_| format!("it has {} bytes, not {N}", bytes.len()).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(format: impl Deserializer, bytes: Option<&[u8]>) -> String {
        format.deserialize("t", bytes).err().unwrap().to_string()
    }

    #[test]
    fn bytes_of_another_format_are_refused_with_the_reason() {
        assert_eq!(refusal(I32, Some(&[0; 8])), "it has 8 bytes, not 4");
        assert_eq!(refusal(F64, Some(&[])), "it has 0 bytes, not 8");
        assert_eq!(refusal(Bool, Some(&[2])), "a boolean is 0 or 1, not 2");
        assert_eq!(refusal(Uuid, Some(&[0xff; 36])), "it is not the text of a UUID");
        assert_eq!(refusal(Null, Some(&[])), "it has 0 bytes, and should be null");
        assert_eq!(refusal(Raw, None), "it is null, which only a Nullable format reads");
        assert!(refusal(Nullable(Utf8), Some(&[0xff])).contains("invalid utf-8"));
    }

    #[test]
    fn null_stays_apart_from_empty() {
        assert_eq!(Nullable(Utf8).deserialize("t", None).unwrap(), None);
        assert_eq!(Nullable(Utf8).deserialize("t", Some(&[])).unwrap(), Some(""));
    }
}
