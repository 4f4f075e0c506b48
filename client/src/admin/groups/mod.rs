//! Consumer groups: the `calls` that list, describe and delete them, their `description`, their
//! committed `offsets`, and their `lag`.

mod calls;
mod description;
mod lag;
mod offsets;

pub use description::{GroupDescription, GroupListing, GroupMember, GroupState, GroupType};
pub use lag::{GroupLag, PartitionLag};
