//! Reads the fields of a key or a value, in the flexible encoding or the old one.

use bytes::Buf;

use crate::Error;

pub(super) struct Reader<'a> {
    rest: &'a [u8],
    flexible: bool,
}

macro_rules! integers {
    ($($name:ident $get:ident)*) => {$(
        pub(super) fn $name(&mut self) -> Result<$name, Error> {
            self.rest.$get().map_err(|_| cut_off())
        }
    )*};
}

impl<'a> Reader<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, flexible: false }
    }

    pub(super) fn set_flexible(&mut self, flexible: bool) {
        self.flexible = flexible;
    }

    integers!(i8 try_get_i8 i16 try_get_i16 i32 try_get_i32 i64 try_get_i64);

    pub(super) fn uuid(&mut self) -> Result<[u8; 16], Error> {
        self.rest.try_get_u128().map(u128::to_be_bytes).map_err(|_| cut_off())
    }

    pub(super) fn string(&mut self) -> Result<String, Error> {
        self.nullable_string().map(Option::unwrap_or_default)
    }

    pub(super) fn nullable_string(&mut self) -> Result<Option<String>, Error> {
        let Some(len) = self.len(|reader| reader.i16().map(i32::from))? else { return Ok(None) };
        Ok(Some(String::from_utf8_lossy(self.take(len)?).into_owned()))
    }

    pub(super) fn bytes(&mut self) -> Result<&'a [u8], Error> {
        let len = self.len(Self::i32)?;
        self.take(len.unwrap_or(0))
    }

    /// Memory grows with the elements that are really there, whatever the count says.
    pub(super) fn array<T>(
        &mut self,
        mut element: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        (0..self.len(Self::i32)?.unwrap_or(0)).map(|_| element(self)).collect()
    }

    /// Reads the tag section that ends a flexible struct, and returns the field with the tag 0.
    /// No record that is decoded here has another.
    pub(super) fn tags(&mut self) -> Result<Option<Self>, Error> {
        let mut first = None;
        for _ in 0..if self.flexible { self.varint()? } else { 0 } {
            let (tag, len) = (self.varint()?, self.varint()?);
            let rest = self.take(len)?;
            if tag == 0 {
                first = Some(Self { rest, flexible: true });
            }
        }
        Ok(first)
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
