//! Statuses, and the reasons for them.

use std::fmt;
use std::time::Duration;

use crate::text::{count, counted, span};

/// From the best to the worst. A group is `Ok`, `Warn`, `Unknown` or `Err`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Status {
    Ok,
    Warn,
    Unknown,
    Err,
    Rewind,
    Stall,
    Stop,
}

impl Status {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Ok => "OK",
            Self::Warn => "WARN",
            Self::Unknown => "UNKNOWN",
            Self::Err => "ERR",
            Self::Rewind => "REWIND",
            Self::Stall => "STALL",
            Self::Stop => "STOP",
        }
    }

    /// Burrow has no word for stale data.
    pub(super) fn burrow_name(self) -> &'static str {
        if self == Self::Unknown { Self::Err } else { self }.name()
    }

    pub(super) fn burrow_number(self) -> u8 {
        match self {
            Self::Ok => 1,
            Self::Warn => 2,
            Self::Unknown | Self::Err => 3,
            Self::Stop => 4,
            Self::Stall => 5,
            Self::Rewind => 6,
        }
    }
}

/// Why a partition has its status.
#[derive(Clone, Debug)]
pub(super) enum Reason {
    CaughtUp,
    NoCommit,
    /// The broker gives no lag for a share group before Kafka 4.2.
    NoCount,
    GivenUp,
    OnlyMarkers,
    OpenTransaction,
    Allowed,
    /// It has a lag, and no rule objects.
    Reading,
    /// Its offset has stood for less than the window.
    Waiting(Duration),
    Rising {
        from: u64,
        to: u64,
    },
    TooOld {
        age: Duration,
        is_measured: bool,
    },
    Overtaken(u64),
    Rewound {
        from: i64,
        to: i64,
    },
    Stalled(Duration),
    Stopped(Duration),
    Unknown(ottla::Error),
}

impl Reason {
    pub(super) fn status(&self) -> Status {
        match self {
            Self::Rising { .. } | Self::TooOld { .. } | Self::Overtaken(_) => Status::Warn,
            Self::Rewound { .. } => Status::Rewind,
            Self::Stalled(_) => Status::Stall,
            Self::Stopped(_) => Status::Stop,
            Self::Unknown(_) => Status::Unknown,
            _ => Status::Ok,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::CaughtUp => f.write_str("caught up"),
            Self::NoCommit => f.write_str("nothing is committed yet"),
            Self::NoCount => f.write_str("the broker gives no lag"),
            Self::GivenUp => f.write_str("the group no longer reads this topic"),
            Self::OnlyMarkers => f.write_str("caught up: no readable record is left"),
            Self::OpenTransaction => f.write_str("waiting for an open transaction to end"),
            Self::Allowed => f.write_str("within the allowed lag"),
            Self::Reading => f.write_str("reading"),
            Self::Waiting(time) => write!(f, "the offset has not moved for {}", span(time)),
            Self::Rising { from, to } => {
                write!(f, "lag rose from {} to {} across the window", count(from), count(to))
            }
            Self::TooOld { age, is_measured } => {
                let bound = if is_measured { "" } else { "at least " };
                write!(f, "the oldest unread record is {bound}{} old", span(age))
            }
            Self::Overtaken(lost) => {
                write!(f, "retention deleted {} unread", counted(lost, "record"))
            }
            Self::Rewound { from, to } => write!(f, "the offset went back from {from} to {to}"),
            Self::Stalled(time) => {
                write!(f, "its owner has left records unread for {}", span(time))
            }
            Self::Stopped(time) => {
                write!(f, "it has no owner, and records have waited for {}", span(time))
            }
            Self::Unknown(ref error) => write!(f, "{error}"),
        }
    }
}
