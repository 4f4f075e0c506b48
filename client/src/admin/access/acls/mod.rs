//! Access control lists: what an `acl` is, the `terms` in it, a `filter` for them, and the `calls`.

mod acl;
mod calls;
mod filter;
mod terms;

pub use acl::{Acl, AclResource};
pub use filter::AclFilter;
pub use terms::{AclOperation, AclPatternType, AclPermission, AclResourceType};
