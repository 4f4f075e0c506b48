//! A group's committed offsets: writing them, reading them, and finding out whether it has any.

mod commits;
mod earlier_commits;
mod offset_fetcher;

pub(super) use self::commits::Commits;
pub(crate) use self::commits::RENEW_EVERY;
pub(super) use self::earlier_commits::EarlierCommits;
pub(super) use self::offset_fetcher::OffsetFetcher;
