//! Groups: the `calls` that list and delete them, the `inquiry` that gives their `description`,
//! their committed `offsets` or their `share_offsets`, their `lag`, and the removal of `members`.

mod calls;
mod description;
mod inquiry;
mod lag;
mod members;
mod offsets;
mod share_offsets;

pub use description::{GroupDescription, GroupListing, GroupMember, GroupState, GroupType};
pub use lag::{GroupLag, PartitionLag};
pub use share_offsets::ShareGroupOffset;
