use std::fmt;

use ottla_codec::messages::ApiKey;

/// A kind of Kafka request, such as [`Api::Produce`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Api(i16);

macro_rules! apis {
    ($($name:ident)*) => {
        // Constants, not variants, so that naming one more key changes no program's meaning.
        #[allow(non_upper_case_globals)]
        impl Api {
            $(
                #[doc = concat!("The ", stringify!($name), " request.")]
                pub const $name: Self = Self(ApiKey::$name as i16);
            )*
        }
    };
}

apis! {
    Produce Fetch ListOffsets Metadata OffsetCommit OffsetFetch FindCoordinator JoinGroup Heartbeat
    LeaveGroup SyncGroup DescribeGroups ListGroups SaslHandshake ApiVersions CreateTopics
    DeleteTopics DeleteRecords InitProducerId OffsetForLeaderEpoch AddPartitionsToTxn
    AddOffsetsToTxn EndTxn TxnOffsetCommit DescribeConfigs SaslAuthenticate CreatePartitions
    DeleteGroups ConsumerGroupHeartbeat ConsumerGroupDescribe AlterConfigs IncrementalAlterConfigs
    ShareGroupHeartbeat ShareGroupDescribe ShareFetch ShareAcknowledge DescribeShareGroupOffsets
    AlterShareGroupOffsets DeleteShareGroupOffsets WriteTxnMarkers ListTransactions ElectLeaders
}

impl Api {
    /// The request with this API key in Kafka's protocol guide.
    pub const fn from_key(key: i16) -> Self {
        Self(key)
    }

    /// This request's API key.
    pub const fn key(self) -> i16 {
        self.0
    }

    pub(crate) fn known(self) -> Option<ApiKey> {
        ApiKey::try_from(self.0).ok()
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.known() {
            Some(key) => write!(f, "{key:?}"),
            None => write!(f, "Api({})", self.0),
        }
    }
}

impl fmt::Debug for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
