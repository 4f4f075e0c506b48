//! The enumerations of an ACL, with their codes and names.

use std::fmt;
use std::str::FromStr;

use crate::base::error::{Error, Result};

macro_rules! term {
    ($(#[$attribute:meta])* $name:ident, $noun:literal: $($(#[$doc:meta])* $variant:ident = $code:literal,)*) => {
        $(#[$attribute])*
        ///
        /// It displays as its variant's name. Parsing ignores case, `-` and `_`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$doc])* $variant,)*
            /// One from a newer broker. It cannot be sent back.
            Unknown,
        }

        impl $name {
            pub(in crate::admin) fn from_code(code: i8) -> Self {
                match code {
                    $($code => Self::$variant,)*
                    _ => Self::Unknown,
                }
            }

            pub(super) fn code(self) -> i8 {
                match self {
                    $(Self::$variant => $code,)*
                    Self::Unknown => 0,
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                parse(text, $noun, &[$((stringify!($variant), Self::$variant)),*])
            }
        }
    };
}

fn parse<T: Copy>(text: &str, noun: &str, known: &[(&str, T)]) -> Result<T> {
    let bare = text.trim().replace(['-', '_'], "");
    let found = known.iter().find(|(name, _)| name.eq_ignore_ascii_case(&bare));
    found.map(|&(_, term)| term).ok_or_else(|| {
        let names = Vec::from_iter(known.iter().map(|&(name, _)| name)).join(", ");
        Error::config(format!("{text:?} is not {noun}; choose from {names}"))
    })
}

term! {
    /// What a principal does to a resource.
    AclOperation, "an operation":
    /// Every operation.
    All = 2,
    /// Consuming from a topic, or being a member of a group. Allowing it allows `Describe`.
    Read = 3,
    /// Producing to a topic, or using a transactional id. Allowing it allows `Describe`.
    Write = 4,
    /// Creating a topic.
    Create = 5,
    /// Deleting a topic, its records, or a group. Allowing it allows `Describe`.
    Delete = 6,
    /// Adding partitions, or changing the cluster and its ACLs. Allowing it allows `Describe`.
    Alter = 7,
    /// Seeing the resource.
    Describe = 8,
    /// What brokers ask of each other.
    ClusterAction = 9,
    /// Reading configs and quotas.
    DescribeConfigs = 10,
    /// Changing configs and quotas. Allowing it allows `DescribeConfigs`.
    AlterConfigs = 11,
    /// Getting a producer id. From Kafka 2.8 on, `Write` on any topic does as well.
    IdempotentWrite = 12,
    /// Creating delegation tokens for a user, from Kafka 3.3 on.
    CreateTokens = 13,
    /// Seeing a user's delegation tokens, from Kafka 3.3 on.
    DescribeTokens = 14,
    /// Taking part in a two-phase commit, from Kafka 4.1 on.
    TwoPhaseCommit = 15,
}

term! {
    /// Whether an ACL allows or denies.
    #[doc(alias = "AclPermissionType")]
    AclPermission, "a permission":
    /// It allows, unless another denies.
    Allow = 3,
    /// It denies, whatever others allow. It does not bind the brokers' `super.users`.
    Deny = 2,
}

term! {
    /// The kind of thing that an ACL is about.
    #[doc(alias = "ResourceType")]
    AclResourceType, "a resource type":
    /// Topics.
    Topic = 2,
    /// Groups of any type.
    Group = 3,
    /// The cluster itself.
    Cluster = 4,
    /// Transactional ids.
    TransactionalId = 5,
    /// Delegation tokens, by id.
    DelegationToken = 6,
    /// The owners of delegation tokens, from Kafka 3.3 on.
    User = 7,
}

term! {
    /// How an ACL's resource name is matched.
    #[doc(alias = "PatternType")]
    AclPatternType, "a pattern type":
    /// The whole name. `*` stands for every name.
    Literal = 3,
    /// The start of the name.
    Prefixed = 4,
}

#[test]
fn an_operation_parses_in_each_of_kafkas_spellings() {
    for text in ["DescribeConfigs", "DESCRIBE_CONFIGS", "describe-configs"] {
        assert_eq!(text.parse::<AclOperation>().unwrap(), AclOperation::DescribeConfigs);
    }
    assert!(["any", "unknown", ""].iter().all(|text| text.parse::<AclOperation>().is_err()));
}
