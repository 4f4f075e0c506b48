//! The library's one error type.

use std::fmt::{self, Write as _};
use std::iter::successors;
use std::sync::Arc;

use ottla_codec::ResponseError;

use crate::base::cure::cure;
use crate::base::error_codes::{code_name, kind_of};
use crate::base::ids::TopicPartition;

/// A result whose error is Ottla's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error, as your own code hands it to the library.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why something failed. It is cheap to clone, and its text names the whole chain of causes.
///
/// Faults that a retry can cure are retried inside the library, so an error means that a deadline
/// has passed or that retrying cannot help.
///
/// As the text holds the causes, [`source`](std::error::Error::source) is `None`, and a reporter
/// such as `anyhow` shows each of them once. [`find_cause`](Self::find_cause) gives them as values.
#[derive(Clone)]
pub struct Error(Arc<Inner>);

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting or an argument is out of range, or two of them conflict.
    Config,
    /// The call does not fit the present state of its producer or consumer.
    InvalidState,
    /// A broker could not be reached, or the connection broke.
    Connection,
    /// The peer is not a Kafka broker, or sent something that no broker should.
    Protocol,
    /// The broker lacks a feature that the call needs.
    Unsupported,
    /// A deadline passed. The error's cause is the last fault that was retried, if any.
    Timeout,
    /// The topic does not exist.
    UnknownTopic,
    /// The topic has no partition with that index.
    UnknownPartition,
    /// The topic's name is illegal.
    InvalidTopic,
    /// The topic exists already.
    TopicExists,
    /// The group does not exist.
    UnknownGroup,
    /// A record is over a limit of the producer, the consumer or the broker.
    RecordTooLarge,
    /// The record could not be accepted without waiting.
    WouldBlock,
    /// A record batch failed its checksum or could not be decoded.
    Corrupt,
    /// A key or a value could not be serialized or deserialized.
    Serialization,
    /// The consumer does not own the partition, or has lost it.
    NotAssigned,
    /// The partition has no committed offset, and `auto.offset.reset` is none.
    NoOffset,
    /// The position is outside the partition's log, and `auto.offset.reset` is none.
    OffsetOutOfRange,
    /// The log has lost records that were already read, and `auto.offset.reset` is none.
    Truncated,
    /// The broker did not accept our credentials or certificate, or we did not accept its own.
    Authentication,
    /// The broker's ACLs do not allow the operation.
    Authorization,
    /// A newer instance with the same identity has taken over.
    Fenced,
    /// The broker refused for another reason. See [`Error::broker_code`].
    Broker,
    /// The producer or consumer was closed, or its runtime shut down.
    Closed,
    /// A task of the library panicked.
    Internal,
    /// Your own code failed, as in [`starting_offsets`](crate::consumer::ConsumerBuilder::starting_offsets).
    /// [`Error::find_cause`] gives its error.
    Application,
    /// The transactional id is not known, or no transaction is open where one was named.
    UnknownTransaction,
}

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    message: String,
    code: Option<i16>,
    /// What the broker was asked to do when it gave `code`.
    asked: String,
    topic: Option<Arc<str>>,
    partition: Option<i32>,
    offset: Option<i64>,
    left_out: Vec<TopicPartition>,
    source: Option<Source>,
    may_be_written: bool,
    requires_abort: bool,
    fatal: bool,
}

#[derive(Clone)]
enum Source {
    Ours(Error),
    Foreign(Arc<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The broker's [error code](https://kafka.apache.org/protocol#protocol_error_codes) behind
    /// this error. For a timeout, it is that of the last cause.
    pub fn broker_code(&self) -> Option<i16> {
        self.0.code.or_else(|| self.cause()?.broker_code())
    }

    /// The topic concerned.
    pub fn topic(&self) -> Option<&str> {
        self.0.topic.as_deref().or_else(|| self.cause()?.topic())
    }

    /// The partition concerned.
    pub fn partition(&self) -> Option<i32> {
        self.0.partition.or_else(|| self.cause()?.partition())
    }

    /// The offset concerned.
    pub fn offset(&self) -> Option<i64> {
        self.0.offset.or_else(|| self.cause()?.offset())
    }

    /// The partitions that a commit has left out, because the consumer no longer owns them.
    pub fn partitions_left_out(&self) -> &[TopicPartition] {
        match self.cause() {
            Some(cause) if self.0.left_out.is_empty() => cause.partitions_left_out(),
            _ => &self.0.left_out,
        }
    }

    /// The nearest cause of type `E`, such as an [`std::io::Error`] or your deserializer's own error.
    /// For a timeout, `find_cause::<Error>()` is the last fault that was retried.
    ///
    /// ```
    /// let error = ottla::Properties::from_file("no/such/file").unwrap_err();
    /// let cause = error.find_cause::<std::io::Error>().unwrap();
    /// assert_eq!(cause.kind(), std::io::ErrorKind::NotFound);
    /// ```
    pub fn find_cause<E: std::error::Error + 'static>(&self) -> Option<&E> {
        let mut causes =
            successors(self.direct_cause(), |&cause| match cause.downcast_ref::<Self>() {
                Some(ours) => ours.direct_cause(),
                None => cause.source(),
            });
        causes.find_map(|cause| cause.downcast_ref())
    }

    /// Whether the record may be in the log although its delivery failed.
    ///
    /// If this is false, the record is certainly not there, and sending it again cannot make a
    /// duplicate.
    pub fn may_be_written(&self) -> bool {
        self.0.may_be_written
    }

    /// Whether the open transaction can no longer commit, and must be aborted.
    pub fn requires_abort(&self) -> bool {
        self.0.requires_abort && !self.0.fatal
    }

    /// Whether the producer or consumer is finished. Its later calls all fail.
    pub fn is_fatal(&self) -> bool {
        self.0.fatal
    }
}

impl Error {
    /// An error of your own making, as for a unit test.
    ///
    /// ```
    /// use ottla::{Error, ErrorKind};
    ///
    /// let error = Error::new(ErrorKind::Timeout, "no answer").with_doubt(true);
    /// assert!(error.may_be_written() && !error.is_fatal());
    /// ```
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Inner {
            kind,
            message: message.into(),
            code: None,
            asked: String::new(),
            topic: None,
            partition: None,
            offset: None,
            left_out: Vec::new(),
            source: None,
            may_be_written: false,
            requires_abort: false,
            fatal: false,
        }))
    }

    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    /// `what` is "the producer" or the like.
    pub(crate) fn closed(what: &str) -> Self {
        Self::new(ErrorKind::Closed, format!("{what} is closed")).fatal()
    }

    pub(crate) fn timeout(message: impl Into<String>, last_cause: Option<Error>) -> Self {
        Self::new(ErrorKind::Timeout, message).edit(|e| e.source = last_cause.map(Source::Ours))
    }

    /// A broker's error code, with the broker's own explanation if it gave one.
    pub(crate) fn from_code(code: i16, explanation: Option<&str>) -> Self {
        let mut message = format!("the broker answered {}", code_name(code));
        // A controller explains a refusal with a dump of the request, which would bury the cure.
        let is_helpful = |text: &&str| !text.is_empty() && !text.starts_with("Request Request(");
        if let Some(text) = explanation.filter(is_helpful) {
            message.push_str(": ");
            message.extend(text.chars().take(1024));
        }
        Self::new(kind_of(code), message).edit(|e| e.code = Some(code))
    }

    /// A new error of the same kind and consequences, which says what was being done.
    pub(crate) fn context(self, message: impl Into<String>) -> Self {
        Self::new(self.kind(), message).edit(|e| {
            e.may_be_written = self.0.may_be_written;
            e.requires_abort = self.0.requires_abort;
            e.fatal = self.0.fatal;
            e.source = Some(Source::Ours(self));
        })
    }

    /// Says which request a broker's code answered, unless that is known.
    pub(crate) fn asked_to(self, what: &str) -> Self {
        match self.0.code.is_some() && self.0.asked.is_empty() {
            true => self.edit(|e| e.asked = what.to_owned()),
            false => self,
        }
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        self.edit(|e| e.kind = kind)
    }

    /// Gives it a cause, which its text shows and [`find_cause`](Self::find_cause) finds.
    #[must_use]
    pub fn with_source(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.edit(|e| e.source = Some(Source::Foreign(Arc::new(source))))
    }

    pub(crate) fn with_boxed_source(self, source: BoxError) -> Self {
        self.edit(|e| e.source = Some(Source::Foreign(source.into())))
    }

    pub(crate) fn with_topic(self, topic: impl Into<Arc<str>>) -> Self {
        self.edit(|e| e.topic = Some(topic.into()))
    }

    pub(crate) fn with_partition(self, partition: &TopicPartition) -> Self {
        self.with_topic(partition.topic.clone()).edit(|e| e.partition = Some(partition.partition))
    }

    pub(crate) fn with_offset(self, offset: i64) -> Self {
        self.edit(|e| e.offset = Some(offset))
    }

    pub(crate) fn leaving_out(self, partitions: Vec<TopicPartition>) -> Self {
        self.edit(|e| e.left_out = partitions)
    }

    /// Sets what [`may_be_written`](Self::may_be_written) says.
    #[must_use]
    pub fn with_doubt(self, may_be_written: bool) -> Self {
        self.edit(|e| e.may_be_written = may_be_written)
    }

    /// Makes it one that [requires an abort](Self::requires_abort).
    #[must_use]
    pub fn abortable(self) -> Self {
        self.edit(|e| e.requires_abort = true)
    }

    /// Makes it one that [is fatal](Self::is_fatal).
    #[must_use]
    pub fn fatal(self) -> Self {
        self.edit(|e| e.fatal = true)
    }

    /// Whether a record was refused for what it is, so that others may well be written.
    pub(crate) fn blames_record(&self) -> bool {
        use ErrorKind::{Config, InvalidTopic, RecordTooLarge, Serialization, UnknownPartition};
        let code = self.broker_code().and_then(ResponseError::try_from_code);
        let is_own_fault =
            matches!(code, Some(ResponseError::InvalidRecord | ResponseError::InvalidTimestamp))
                || matches!(
                    self.kind(),
                    RecordTooLarge | Serialization | Config | InvalidTopic | UnknownPartition
                );
        is_own_fault && !self.is_fatal()
    }

    /// The broker's code on this very error, not on one of its causes.
    pub(crate) fn code(&self) -> Option<ResponseError> {
        ResponseError::try_from_code(self.0.code?)
    }

    fn edit(mut self, change: impl FnOnce(&mut Inner)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    fn cause(&self) -> Option<&Error> {
        match &self.0.source {
            Some(Source::Ours(cause)) => Some(cause),
            _ => None,
        }
    }

    fn direct_cause(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(match self.0.source.as_ref()? {
            Source::Ours(cause) => cause,
            Source::Foreign(cause) => &**cause,
        })
    }

    fn describe(&self, out: &mut String, topic_shown: Option<&str>) -> fmt::Result {
        let inner = &*self.0;
        if let Some(topic) = inner.topic.as_deref().filter(|&topic| Some(topic) != topic_shown) {
            write!(out, "topic {topic:?}")?;
            if let Some(partition) = inner.partition {
                write!(out, ", partition {partition}")?;
            }
            if let Some(offset) = inner.offset {
                write!(out, ", offset {offset}")?;
            }
            out.push_str(": ");
        }
        out.push_str(&inner.message);
        if !inner.asked.is_empty() {
            write!(out, " (asked to {})", inner.asked)?;
        }
        if let Some(cure) = inner.code.and_then(|code| cure(code, &inner.asked)) {
            write!(out, "; {cure}")?;
        }
        match &inner.source {
            Some(Source::Ours(cause)) => {
                out.push_str(if inner.kind == ErrorKind::Timeout {
                    "; last cause: "
                } else {
                    ": "
                });
                cause.describe(out, inner.topic.as_deref().or(topic_shown))
            }
            Some(Source::Foreign(_)) => {
                let mut outer = String::new();
                for cause in successors(self.direct_cause(), |&cause| cause.source()) {
                    let text = cause.to_string();
                    // Some errors both print their source and return it.
                    if !outer.ends_with(&text) {
                        write!(out, ": {text}")?;
                    }
                    outer = text;
                }
                Ok(())
            }
            None => Ok(()),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.describe(&mut text, None)?;
        // Names and explanations come from users and brokers, and must not steer a terminal.
        text.chars().try_for_each(|c| match c.is_control() {
            true => write!(f, "{}", c.escape_debug()),
            false => f.write_char(c),
        })
    }
}

// `main` and `unwrap` print this form, so it is for people too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

// An error either prints its cause or returns it as its source. With both, reporters repeat it.
impl std::error::Error for Error {}

/// `Ok` for a broker's error code 0.
pub(crate) fn check_code(code: i16, explanation: Option<&str>) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Error::from_code(code, explanation)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_names_its_last_cause_and_the_partition_once() {
        let partition = TopicPartition::new("orders", 3);
        let cause = Error::from_code(6, Some("moved\n")).with_partition(&partition);
        let error = Error::timeout("too slow", Some(cause)).with_partition(&partition);
        assert_eq!(
            error.to_string(),
            "topic \"orders\", partition 3: too slow; last cause: \
             the broker answered NOT_LEADER_OR_FOLLOWER: moved\\n"
        );
        assert_eq!((error.broker_code(), error.partition()), (Some(6), Some(3)));
        assert_eq!(error.code(), None);
    }

    #[derive(Debug)]
    struct Wrapper(&'static str, std::io::Error);

    impl fmt::Display for Wrapper {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str(self.0)
        }
    }

    impl std::error::Error for Wrapper {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(&self.1)
        }
    }

    fn timeout_over(wrapper: &'static str) -> Error {
        let foreign = Wrapper(wrapper, std::io::Error::other("refused"));
        let last = Error::new(ErrorKind::Connection, "cannot connect").with_source(foreign);
        Error::timeout("too slow", Some(last))
    }

    #[test]
    fn each_cause_shows_once_whether_or_not_the_chain_is_walked() {
        for wrapper in ["dialing", "dialing: refused"] {
            let error = timeout_over(wrapper);
            let chain = successors(Some(&error as &dyn std::error::Error), |&it| it.source());
            let walked = Vec::from_iter(chain.map(ToString::to_string)).join(": ");
            assert_eq!(walked, "too slow; last cause: cannot connect: dialing: refused");
            assert_eq!(error.to_string(), walked);
        }
    }

    #[test]
    fn causes_are_found_by_type_at_any_depth() {
        let error = timeout_over("dialing");
        assert_eq!(error.find_cause::<Error>().unwrap().kind(), ErrorKind::Connection);
        assert_eq!(error.find_cause::<Wrapper>().unwrap().0, "dialing");
        assert!(error.find_cause::<fmt::Error>().is_none());
        let handed_back = Error::config("outer").with_boxed_source(error.into());
        assert_eq!(handed_back.find_cause::<std::io::Error>().unwrap().to_string(), "refused");
    }

    #[test]
    fn context_keeps_the_kind_and_the_consequences() {
        let error = Error::from_code(29, None).with_doubt(true).fatal().context("sending");
        assert_eq!(error.kind(), ErrorKind::Authorization);
        assert!(error.may_be_written() && error.is_fatal());
    }

    #[test]
    fn a_refusal_says_what_was_asked_and_what_would_cure_it() {
        let text = |code, what| Error::from_code(code, None).asked_to(what).to_string();
        assert_eq!(
            text(29, "write records"),
            "the broker answered TOPIC_AUTHORIZATION_FAILED (asked to write records); \
             allow this principal Write on the topic"
        );
        assert!(text(31, "get a producer id").contains("IdempotentWrite"));
        assert!(text(29, "describe configs").ends_with("DescribeConfigs on the topic"));
    }

    #[test]
    fn an_unknown_code_shows_as_a_number() {
        assert_eq!(Error::from_code(9999, None).to_string(), "the broker answered error code 9999");
        assert!(Error::from_code(134, None).to_string().ends_with("GROUP_DELETION_FAILED"));
    }
}
