//! JSON, through serde.

use std::fmt;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::formats::not_null;
use super::{Deserializer, Serialized, Serializer};
use crate::base::error::BoxError;

/// `T` as compact JSON. It needs the feature `serde`.
///
/// For tombstones use [`Nullable`](super::Nullable). `Json<Option<T>>` writes the text `null`.
///
/// ```
/// use ottla::serialize::{Json, TypedTopic, Utf8};
///
/// let scores = TypedTopic::new("scores", Utf8, Json::<Vec<u32>>::new());
/// ```
pub struct Json<T: ?Sized>(PhantomData<fn(&T)>);

impl<T: ?Sized> Json<T> {
    /// The format.
    pub const fn new() -> Self {
        Self(PhantomData)
    }
}

impl<T: Serialize + ?Sized + 'static> Serializer for Json<T> {
    type Input<'a> = &'a T;

    #[inline]
    fn serialize<'a>(
        &self,
        _: &str,
        input: Self::Input<'a>,
        buffer: &mut Vec<u8>,
    ) -> Result<Serialized<'a>, BoxError> {
        serde_json::to_writer(buffer, input)?;
        Ok(Serialized::InBuffer)
    }
}

impl<T: DeserializeOwned> Deserializer for Json<T> {
    type Output<'a> = T;

    #[inline]
    fn deserialize(&self, _: &str, bytes: Option<&[u8]>) -> Result<T, BoxError> {
        Ok(serde_json::from_slice(not_null(bytes)?)?)
    }
}

// Deriving these would ask the same of `T`.
impl<T: ?Sized> Default for Json<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: ?Sized> Clone for Json<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Json<T> {}

impl<T: ?Sized> fmt::Debug for Json<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Json<{}>", std::any::type_name::<T>())
    }
}
