//! The outgoing record, and the header that records carry both ways.

use std::fmt;

/// A record to send. It borrows its parts, which the producer copies once, into a batch.
///
/// A key or value that is never set is null, which Kafka keeps apart from empty. A null value is a
/// tombstone.
///
/// ```
/// use ottla::Record;
///
/// let record = Record::to("orders").key("customer-7").value(b"2 lamps").header("trace", "a1");
/// let tombstone = Record::to("orders").key("customer-7");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Record<'a> {
    pub(crate) topic: &'a str,
    pub(crate) partition: Option<i32>,
    pub(crate) timestamp: Option<i64>,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: HeaderList<'a>,
}

impl<'a> Record<'a> {
    /// A record for this topic, with a null key and a null value.
    #[inline]
    pub fn to(topic: &'a str) -> Self {
        let headers = HeaderList::default();
        Self { topic, partition: None, timestamp: None, key: None, value: None, headers }
    }

    /// Sets the key. Records with one key go to one partition, and so keep their order.
    #[inline]
    pub fn key(self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.nullable_key(Some(key.as_ref()))
    }

    /// Sets the key, or makes it null.
    #[inline]
    pub fn nullable_key(mut self, key: Option<&'a [u8]>) -> Self {
        self.key = key;
        self
    }

    /// Sets the value.
    #[inline]
    pub fn value(self, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.nullable_value(Some(value.as_ref()))
    }

    /// Sets the value, or makes it null.
    #[inline]
    pub fn nullable_value(mut self, value: Option<&'a [u8]>) -> Self {
        self.value = value;
        self
    }

    /// Sends the record to this partition, whatever its key.
    #[inline]
    pub fn partition(mut self, partition: i32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// Sets the timestamp, in milliseconds since the Unix epoch. It must not be negative. The
    /// default is the time of the send.
    #[inline]
    pub fn timestamp(mut self, millis: i64) -> Self {
        self.timestamp = Some(millis);
        self
    }

    /// Adds a header. Headers keep their order, and keys may repeat. Up to four need no allocation.
    #[inline]
    pub fn header(mut self, key: &'a str, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.headers.push(Header::new(key, Some(value.as_ref())));
        self
    }

    /// Adds headers, such as those of a record that was consumed.
    #[inline]
    pub fn headers(mut self, headers: impl IntoIterator<Item = Header<'a>>) -> Self {
        headers.into_iter().for_each(|header| self.headers.push(header));
        self
    }
}

// Payloads may be secret or huge, so only their sizes are shown.
impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("topic", &self.topic)
            .field("partition", &self.partition)
            .field("timestamp", &self.timestamp)
            .field("key_len", &self.key.map(<[u8]>::len))
            .field("value_len", &self.value.map(<[u8]>::len))
            .field("headers", &Vec::from_iter(self.headers.iter()))
            .finish()
    }
}

/// The first few headers need no allocation. `SmallVec` would make a record's lifetime invariant.
#[derive(Clone, Default)]
pub(crate) struct HeaderList<'a> {
    first: [Option<Header<'a>>; 4],
    rest: Vec<Header<'a>>,
}

impl<'a> HeaderList<'a> {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.first[0].is_none()
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = Header<'a>> + Clone {
        self.first.iter().flatten().chain(&self.rest).copied()
    }

    #[inline]
    fn push(&mut self, header: Header<'a>) {
        match self.first.iter_mut().find(|place| place.is_none()) {
            Some(place) => *place = Some(header),
            None => self.rest.push(header),
        }
    }
}

/// One header of a record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Header<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) value: Option<&'a [u8]>,
}

impl<'a> Header<'a> {
    /// A header whose value may be null.
    #[inline]
    pub fn new(key: &'a str, value: Option<&'a [u8]>) -> Self {
        Self { key: key.as_bytes(), value }
    }

    /// The key. Kafka asks for UTF-8, but neither brokers nor all clients enforce it.
    #[inline]
    pub fn key(&self) -> &'a [u8] {
        self.key
    }

    /// The value, or `None` if it is null.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.value
    }
}

impl fmt::Debug for Header<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Header")
            .field("key", &String::from_utf8_lossy(self.key))
            .field("value_len", &self.value.map(<[u8]>::len))
            .finish()
    }
}
