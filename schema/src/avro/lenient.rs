//! Reads the Rust types that `serde_avro_fast` writes but cannot read back: a newtype, `[T; N]`, `Vec<u8>`,
//! and a variant that is named after its record without the namespace.

use std::fmt;

use serde::de::value::SeqDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer, Error, IgnoredAny, Visitor};

type Name = &'static str;

/// Wraps a deserializer, and then each visitor, access and seed below it.
pub(super) struct Lenient<T>(T, Wanted);

#[derive(Clone, Copy)]
enum Wanted {
    Other,
    Sequence,
    /// Its visitor stops at its last element, before an array's end.
    Tuple,
    Variant(&'static [Name]),
}

#[inline]
pub(super) fn lenient<T>(inner: T) -> Lenient<T> {
    Lenient(inner, Wanted::Other)
}

macro_rules! hints {
    ($($method:ident($($argument:ident: $type:ty),*) $(=> $wanted:expr)?;)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Self::Error> {
            self.0.$method($($argument,)* Lenient(visitor, hints!(@or self.1 $(, $wanted)?)))
        }
    )*};
    (@or $own:expr) => { $own };
    (@or $own:expr, $wanted:expr) => { $wanted };
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Lenient<D> {
    type Error = D::Error;

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: Name,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        visitor.visit_newtype_struct(self)
    }

    hints! {
        deserialize_any(); deserialize_bool(); deserialize_char(); deserialize_str(); deserialize_string();
        deserialize_i8(); deserialize_i16(); deserialize_i32(); deserialize_i64(); deserialize_i128();
        deserialize_u8(); deserialize_u16(); deserialize_u32(); deserialize_u64(); deserialize_u128();
        deserialize_f32(); deserialize_f64(); deserialize_bytes(); deserialize_byte_buf();
        deserialize_option(); deserialize_unit(); deserialize_unit_struct(name: Name); deserialize_map();
        deserialize_identifier(); deserialize_ignored_any();
        deserialize_struct(name: Name, fields: &'static [Name]);
        deserialize_seq() => Wanted::Sequence;
        deserialize_tuple(len: usize) => Wanted::Tuple;
        deserialize_tuple_struct(name: Name, len: usize) => Wanted::Tuple;
        deserialize_enum(name: Name, variants: &'static [Name]) => Wanted::Variant(variants);
    }
}

macro_rules! visits {
    ($($method:ident($($value:ident: $type:ty)?))*) => {$(
        #[inline]
        fn $method<E: Error>(self $(, $value: $type)?) -> Result<V::Value, E> {
            self.0.$method($($value)?)
        }
    )*};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Lenient<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    visits! {
        visit_bool(v: bool) visit_i32(v: i32) visit_i64(v: i64) visit_u32(v: u32) visit_u64(v: u64)
        visit_f32(v: f32) visit_f64(v: f64) visit_borrowed_str(v: &'de str) visit_none() visit_unit()
    }

    #[inline]
    fn visit_str<E: Error>(self, name: &str) -> Result<V::Value, E> {
        match (self.1, name) {
            (Wanted::Variant(variants), name) if !variants.contains(&name) => {
                self.0.visit_str(name.rsplit('.').next().unwrap_or(name))
            }
            _ => self.0.visit_str(name),
        }
    }

    #[inline]
    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<V::Value, E> {
        match self.1 {
            Wanted::Sequence | Wanted::Tuple => {
                SeqDeserializer::new(bytes.iter().copied()).deserialize_any(self.0)
            }
            _ => self.0.visit_bytes(bytes),
        }
    }

    #[inline]
    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<V::Value, D::Error> {
        self.0.visit_some(lenient(inner))
    }

    #[inline]
    fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        let mut items = Lenient(items, self.1);
        let value = self.0.visit_seq(&mut items)?;
        if matches!(items.1, Wanted::Tuple) && items.0.next_element::<IgnoredAny>()?.is_some() {
            return Err(Error::custom("the array is longer than its type"));
        }
        Ok(value)
    }

    #[inline]
    fn visit_map<A: de::MapAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        self.0.visit_map(lenient(entries))
    }

    #[inline]
    fn visit_enum<A: de::EnumAccess<'de>>(self, choice: A) -> Result<V::Value, A::Error> {
        self.0.visit_enum(Lenient(choice, self.1))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Lenient<S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, inner: D) -> Result<S::Value, D::Error> {
        self.0.deserialize(Lenient(inner, self.1))
    }
}

impl<'de, A: de::SeqAccess<'de>> de::SeqAccess<'de> for Lenient<A> {
    type Error = A::Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        let next = self.0.next_element_seed(lenient(seed))?;
        if next.is_none() {
            // Its end has been read.
            self.1 = Wanted::Other;
        }
        Ok(next)
    }
}

impl<'de, A: de::MapAccess<'de>> de::MapAccess<'de> for Lenient<A> {
    type Error = A::Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.0.next_key_seed(lenient(seed))
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.0.next_value_seed(lenient(seed))
    }
}

impl<'de, A: de::EnumAccess<'de>> de::EnumAccess<'de> for Lenient<A> {
    type Error = A::Error;
    type Variant = Lenient<A::Variant>;

    #[inline]
    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), A::Error> {
        let (value, variant) = self.0.variant_seed(Lenient(seed, self.1))?;
        Ok((value, lenient(variant)))
    }
}

impl<'de, A: de::VariantAccess<'de>> de::VariantAccess<'de> for Lenient<A> {
    type Error = A::Error;

    #[inline]
    fn unit_variant(self) -> Result<(), A::Error> {
        self.0.unit_variant()
    }

    #[inline]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.0.newtype_variant_seed(lenient(seed))
    }

    hints! {
        tuple_variant(len: usize) => Wanted::Tuple;
        struct_variant(fields: &'static [Name]);
    }
}
