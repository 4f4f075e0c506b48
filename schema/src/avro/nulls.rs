//! Writes an enum's variant `Null` as a null, since that is what it is read from. `serde_avro_fast` would
//! write its name, wherever a union also has a string. It also puts the field's name in an error.

use serde::ser::{self, Serialize, Serializer};

/// Wraps a value, and then each serializer and value below it.
pub(super) struct Nulls<T> {
    pub(super) inner: T,
    pub(super) is_on: bool,
}

impl<T> Nulls<T> {
    #[inline]
    fn wrap<U>(&self, inner: U) -> Nulls<U> {
        Nulls { inner, is_on: self.is_on }
    }
}

impl<T: Serialize + ?Sized> Serialize for Nulls<&T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.inner.serialize(self.wrap(serializer))
    }
}

macro_rules! scalars {
    ($($method:ident($($argument:ident: $type:ty)?))*) => {$(
        #[inline]
        fn $method(self $(, $argument: $type)?) -> Result<S::Ok, S::Error> {
            self.inner.$method($($argument)?)
        }
    )*};
}

macro_rules! wrappers {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<T: Serialize + ?Sized>(self, $($argument: $type,)* value: &T) -> Result<S::Ok, S::Error> {
            let value = self.wrap(value);
            self.inner.$method($($argument,)* &value)
        }
    )*};
}

macro_rules! openers {
    ($($method:ident($($argument:ident: $type:ty),*) $compound:ident)*) => {$(
        type $compound = Nulls<S::$compound>;

        #[inline]
        fn $method(self, $($argument: $type),*) -> Result<Self::$compound, S::Error> {
            Ok(Nulls { inner: self.inner.$method($($argument),*)?, is_on: self.is_on })
        }
    )*};
}

type Name = &'static str;

impl<S: Serializer> Serializer for Nulls<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    #[inline]
    fn serialize_unit_variant(
        self,
        name: Name,
        index: u32,
        variant: Name,
    ) -> Result<S::Ok, S::Error> {
        match variant {
            "Null" if self.is_on => self.inner.serialize_unit(),
            _ => self.inner.serialize_unit_variant(name, index, variant),
        }
    }

    scalars! {
        serialize_bool(v: bool) serialize_char(v: char) serialize_str(v: &str) serialize_bytes(v: &[u8])
        serialize_i8(v: i8) serialize_i16(v: i16) serialize_i32(v: i32) serialize_i64(v: i64)
        serialize_u8(v: u8) serialize_u16(v: u16) serialize_u32(v: u32) serialize_u64(v: u64)
        serialize_i128(v: i128) serialize_u128(v: u128) serialize_f32(v: f32) serialize_f64(v: f64)
        serialize_none() serialize_unit() serialize_unit_struct(name: Name)
    }

    wrappers! {
        serialize_some()
        serialize_newtype_struct(name: Name)
        serialize_newtype_variant(name: Name, index: u32, variant: Name)
    }

    openers! {
        serialize_seq(len: Option<usize>) SerializeSeq
        serialize_tuple(len: usize) SerializeTuple
        serialize_tuple_struct(name: Name, len: usize) SerializeTupleStruct
        serialize_tuple_variant(name: Name, index: u32, variant: Name, len: usize) SerializeTupleVariant
        serialize_map(len: Option<usize>) SerializeMap
        serialize_struct(name: Name, len: usize) SerializeStruct
        serialize_struct_variant(name: Name, index: u32, variant: Name, len: usize) SerializeStructVariant
    }
}

#[cold]
fn in_field<E: ser::Error>(name: Name, error: E) -> E {
    E::custom(format_args!("{name}: {error}"))
}

macro_rules! compounds {
    ($($compound:ident: $($method:ident($($key:ident)?))*;)*) => {$(
        impl<C: ser::$compound> ser::$compound for Nulls<C> {
            type Ok = C::Ok;
            type Error = C::Error;

            $(#[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($key: Name,)? value: &T) -> Result<(), C::Error> {
                let value = self.wrap(value);
                self.inner.$method($($key,)? &value)$(.map_err(|error| in_field($key, error)))?
            })*

            #[inline]
            fn end(self) -> Result<C::Ok, C::Error> {
                self.inner.end()
            }
        }
    )*};
}

// A key is always a string.
impl<C: ser::SerializeMap> ser::SerializeMap for Nulls<C> {
    type Ok = C::Ok;
    type Error = C::Error;

    fn serialize_key<K: Serialize + ?Sized>(&mut self, key: &K) -> Result<(), C::Error> {
        self.inner.serialize_key(key)
    }

    fn serialize_value<V: Serialize + ?Sized>(&mut self, value: &V) -> Result<(), C::Error> {
        let value = self.wrap(value);
        self.inner.serialize_value(&value)
    }

    fn end(self) -> Result<C::Ok, C::Error> {
        self.inner.end()
    }
}

compounds! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();

    SerializeStruct: serialize_field(key);
    SerializeStructVariant: serialize_field(key);
}
