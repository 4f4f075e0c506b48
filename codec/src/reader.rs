//! Reads the fields of a message, in the flexible encoding or the old one.

use bytes::Buf;

use crate::{Error, guard};

/// How many elements get room on the word of their count.
const RESERVED_ITEMS: usize = 64;

pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    flexible: bool,
}

macro_rules! integers {
    ($($name:ident $get:ident)*) => {$(
        pub(crate) fn $name(&mut self) -> Result<$name, Error> {
            self.rest.$get().map_err(|_| cut_off())
        }
    )*};
}

impl<'a> Reader<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, flexible: false }
    }

    pub(crate) fn set_flexible(&mut self, flexible: bool) {
        self.flexible = flexible;
    }

    integers!(i8 try_get_i8 i16 try_get_i16 i32 try_get_i32 i64 try_get_i64);

    pub(crate) fn uuid(&mut self) -> Result<[u8; 16], Error> {
        self.rest.try_get_u128().map(u128::to_be_bytes).map_err(|_| cut_off())
    }

    pub(crate) fn string(&mut self) -> Result<String, Error> {
        self.nullable_string().map(Option::unwrap_or_default)
    }

    pub(crate) fn nullable_string(&mut self) -> Result<Option<String>, Error> {
        let Some(len) = self.len(|reader| reader.i16().map(i32::from))? else { return Ok(None) };
        Ok(Some(String::from_utf8_lossy(self.take(len)?).into_owned()))
    }

    pub(crate) fn bytes(&mut self) -> Result<&'a [u8], Error> {
        let len = self.len(Self::i32)?;
        self.take(len.unwrap_or(0))
    }

    /// Memory grows with the elements that are really there, whatever the count says.
    pub(crate) fn array<T>(
        &mut self,
        mut element: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        (0..self.len(Self::i32)?.unwrap_or(0)).map(|_| element(self)).collect()
    }

    /// The same for an array that a broker sent, whose count is held to the guard's limit.
    pub(crate) fn structs<T>(
        &mut self,
        mut element: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let count = self.len(Self::i32)?.unwrap_or(0);
        if count > guard::max_count(self.rest.len()) {
            return Err(Error::malformed("a count is impossible or past the limit"));
        }
        let mut elements = Vec::with_capacity(count.min(RESERVED_ITEMS));
        for _ in 0..count {
            elements.push(element(self)?);
        }
        Ok(elements)
    }

    /// Reads the tag section that ends a flexible struct, and returns the field with the tag 0.
    pub(crate) fn tags(&mut self) -> Result<Option<Self>, Error> {
        self.tagged_field(0)
    }

    /// The same for any tag.
    pub(crate) fn tagged_field(&mut self, wanted: usize) -> Result<Option<Self>, Error> {
        let mut found = None;
        for _ in 0..if self.flexible { self.varint()? } else { 0 } {
            let (tag, len) = (self.varint()?, self.varint()?);
            let rest = self.take(len)?;
            if tag == wanted {
                found = Some(Self { rest, flexible: true });
            }
        }
        Ok(found)
    }

    /// `None` stands for null.
    fn len(&mut self, old: fn(&mut Self) -> Result<i32, Error>) -> Result<Option<usize>, Error> {
        Ok(if self.flexible { self.varint()?.checked_sub(1) } else { old(self)?.try_into().ok() })
    }

    fn varint(&mut self) -> Result<usize, Error> {
        let mut value = 0_u64;
        for shift in (0..35).step_by(7) {
            let byte = self.i8()?;
            value |= u64::from(byte as u8 & 0x7f) << shift;
            if byte >= 0 {
                return value.try_into().map_err(|_| cut_off());
            }
        }
        Err(Error::malformed("a varint has more than five bytes"))
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8], Error> {
        self.rest.split_off(..len).ok_or_else(cut_off)
    }
}

fn cut_off() -> Error {
    Error::malformed("it ends inside a field")
}
