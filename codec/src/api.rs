//! The requests that Ottla sends, and the versions of each that it speaks.

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

use crate::frame::FrameWriter;
use crate::{Error, Frame, ResponseError, decode_guarded, newer};

/// One kind of request, with the range of versions that Ottla speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Api {
    /// The API key.
    pub key: i16,
    /// Kafka's name for it.
    pub name: &'static str,
    /// The lowest version.
    pub min: i16,
    /// The highest version.
    pub max: i16,
}

impl Api {
    pub(crate) fn check_version(self, version: i16) -> Result<(), Error> {
        let Self { name, min, max, .. } = self;
        if (min..=max).contains(&version) {
            return Ok(());
        }
        Err(Error::unsupported(format_args!("{name} v{version} is outside v{min} to v{max}")))
    }
}

/// A request that can be framed, and whose response can be read.
///
/// The methods are not generic, so `kafka-protocol`'s codecs are compiled once, in this crate.
pub trait Request: Send + Sync + 'static {
    /// The key and the versions.
    const API: Api;

    /// What the broker answers.
    type Response: Send + 'static;

    /// Encodes the size prefix, the header and the body.
    ///
    /// A field that `version` lacks is left out if it holds its default or if Kafka's schema marks
    /// it ignorable (leader epochs, `rack_id`, `reason`, Fetch's session fields, topic ids and
    /// names). Otherwise the call fails as [`Unsupported`](crate::ErrorKind::Unsupported), so the
    /// caller has to know the version before it sets these:
    ///
    /// | Request | Field | Versions |
    /// |---|---|---|
    /// | Fetch | `forgotten_topics_data` | 7+ |
    /// | Fetch | `last_fetched_epoch` | 12+ |
    /// | ListOffsets | `isolation_level` | 2+ |
    /// | OffsetFetch | `group_id`, `topics` | up to 7 |
    /// | OffsetFetch | `groups` | 8+ |
    /// | OffsetFetch | `require_stable` | 7+ |
    /// | FindCoordinator | `key` | up to 3 |
    /// | FindCoordinator | `coordinator_keys` | 4+ |
    /// | LeaveGroup | `member_id` | up to 2 |
    /// | LeaveGroup | `members` | 3+ |
    /// | JoinGroup | `group_instance_id` | 5+ |
    /// | SyncGroup, Heartbeat | `group_instance_id` | 3+ |
    /// | OffsetCommit | `group_instance_id` | 7+ |
    /// | InitProducerId | `producer_id`, `producer_epoch` | 3+ |
    /// | TxnOffsetCommit | `generation_id`, `member_id`, `group_instance_id` | 3+ |
    fn encode_frame(&self, version: i16, client_id: &str) -> Result<Frame, Error>;

    /// Decodes what follows the 4-byte size: the response header, then the body.
    ///
    /// Strings and records are slices of `frame`. The correlation id is the caller's to check.
    fn decode_response(frame: Bytes, version: i16) -> Result<Self::Response, Error>;

    /// How long the broker asks the client to hold back; 0 in versions without the field.
    fn throttle_time_ms(response: &Self::Response) -> i32;
}

macro_rules! requests {
    ($($key:literal $name:literal $min:literal..=$max:literal
        $request:ty => $response:ty $(, by $decode:ident)? $(: $throttle:ident)?;)*) => {$(
        impl Request for $request {
            const API: Api = Api { key: $key, name: $name, min: $min, max: $max };
            type Response = $response;

            fn encode_frame(&self, version: i16, client_id: &str) -> Result<Frame, Error> {
                encode(self, version, client_id)
            }

            fn decode_response(frame: Bytes, version: i16) -> Result<Self::Response, Error> {
                requests!(@decoder $($decode)?)(Self::API, frame, version, flexible::<Self>(version))
            }

            fn throttle_time_ms(response: &Self::Response) -> i32 {
                requests!(@throttle response $($throttle)?)
            }
        }
    )*};
    (@throttle $response:ident) => { $response.throttle_time_ms };
    (@throttle $response:ident wrapped) => { $response.0.throttle_time_ms };
    (@throttle $response:ident extended) => { $response.response.throttle_time_ms };
    (@throttle $response:ident unthrottled) => {{ let _ = $response; 0 }};
    (@decoder) => { decode };
    (@decoder $decode:ident) => { $decode };
}

// Produce has an encoder of its own. Where a key is here twice, the first always takes topic names.
requests! {
    1 "Fetch" 4..=17 FetchRequest => FetchResponse;
    2 "ListOffsets" 1..=9 ListOffsetsRequest => ListOffsetsResponse;
    3 "Metadata" 4..=13 MetadataRequest => MetadataResponse;
    8 "OffsetCommit" 2..=9 OffsetCommitRequest => OffsetCommitResponse;
    8 "OffsetCommit" 2..=10 newer::OffsetCommitRequest => OffsetCommitResponse;
    9 "OffsetFetch" 1..=9 OffsetFetchRequest => OffsetFetchResponse;
    9 "OffsetFetch" 1..=10 newer::OffsetFetchRequest => OffsetFetchResponse;
    10 "FindCoordinator" 1..=4 FindCoordinatorRequest => FindCoordinatorResponse;
    11 "JoinGroup" 2..=9 JoinGroupRequest => JoinGroupResponse;
    12 "Heartbeat" 1..=4 HeartbeatRequest => HeartbeatResponse;
    13 "LeaveGroup" 1..=5 LeaveGroupRequest => LeaveGroupResponse;
    14 "SyncGroup" 1..=5 SyncGroupRequest => SyncGroupResponse;
    15 "DescribeGroups" 1..=6 DescribeGroupsRequest => DescribeGroupsResponse;
    16 "ListGroups" 1..=5 ListGroupsRequest => ListGroupsResponse;
    17 "SaslHandshake" 1..=1 SaslHandshakeRequest => SaslHandshakeResponse: unthrottled;
    18 "ApiVersions" 0..=5 newer::ApiVersionsRequest => newer::ApiVersionsResponse, by decode_api_versions: wrapped;
    19 "CreateTopics" 2..=7 CreateTopicsRequest => CreateTopicsResponse;
    20 "DeleteTopics" 1..=5 DeleteTopicsRequest => DeleteTopicsResponse;
    21 "DeleteRecords" 0..=2 DeleteRecordsRequest => DeleteRecordsResponse;
    22 "InitProducerId" 0..=5 InitProducerIdRequest => InitProducerIdResponse;
    23 "OffsetForLeaderEpoch" 2..=4 OffsetForLeaderEpochRequest => OffsetForLeaderEpochResponse;
    24 "AddPartitionsToTxn" 0..=3 AddPartitionsToTxnRequest => AddPartitionsToTxnResponse;
    25 "AddOffsetsToTxn" 0..=4 AddOffsetsToTxnRequest => AddOffsetsToTxnResponse;
    26 "EndTxn" 0..=5 EndTxnRequest => EndTxnResponse;
    27 "WriteTxnMarkers" 1..=1 WriteTxnMarkersRequest => WriteTxnMarkersResponse: unthrottled;
    28 "TxnOffsetCommit" 0..=6 newer::TxnOffsetCommitRequest => newer::TxnOffsetCommitResponse: wrapped;
    29 "DescribeAcls" 1..=3 DescribeAclsRequest => DescribeAclsResponse;
    30 "CreateAcls" 1..=3 CreateAclsRequest => CreateAclsResponse;
    31 "DeleteAcls" 1..=3 DeleteAclsRequest => DeleteAclsResponse;
    32 "DescribeConfigs" 1..=4 DescribeConfigsRequest => DescribeConfigsResponse;
    33 "AlterConfigs" 0..=2 AlterConfigsRequest => AlterConfigsResponse;
    35 "DescribeLogDirs" 1..=4 DescribeLogDirsRequest => DescribeLogDirsResponse;
    36 "SaslAuthenticate" 0..=2 SaslAuthenticateRequest => SaslAuthenticateResponse: unthrottled;
    37 "CreatePartitions" 0..=3 CreatePartitionsRequest => CreatePartitionsResponse;
    38 "CreateDelegationToken" 1..=3 CreateDelegationTokenRequest => CreateDelegationTokenResponse;
    39 "RenewDelegationToken" 1..=2 RenewDelegationTokenRequest => RenewDelegationTokenResponse;
    40 "ExpireDelegationToken" 1..=2 ExpireDelegationTokenRequest => ExpireDelegationTokenResponse;
    41 "DescribeDelegationToken" 1..=3 DescribeDelegationTokenRequest => DescribeDelegationTokenResponse;
    42 "DeleteGroups" 0..=2 DeleteGroupsRequest => DeleteGroupsResponse;
    43 "ElectLeaders" 0..=2 ElectLeadersRequest => ElectLeadersResponse;
    44 "IncrementalAlterConfigs" 0..=1 IncrementalAlterConfigsRequest => IncrementalAlterConfigsResponse;
    45 "AlterPartitionReassignments" 0..=1 AlterPartitionReassignmentsRequest => AlterPartitionReassignmentsResponse;
    46 "ListPartitionReassignments" 0..=0 ListPartitionReassignmentsRequest => ListPartitionReassignmentsResponse;
    47 "OffsetDelete" 0..=0 OffsetDeleteRequest => OffsetDeleteResponse;
    48 "DescribeClientQuotas" 0..=1 DescribeClientQuotasRequest => DescribeClientQuotasResponse;
    49 "AlterClientQuotas" 0..=1 AlterClientQuotasRequest => AlterClientQuotasResponse;
    50 "DescribeUserScramCredentials" 0..=0 DescribeUserScramCredentialsRequest => DescribeUserScramCredentialsResponse;
    51 "AlterUserScramCredentials" 0..=0 AlterUserScramCredentialsRequest => AlterUserScramCredentialsResponse;
    55 "DescribeQuorum" 0..=2 DescribeQuorumRequest => DescribeQuorumResponse: unthrottled;
    57 "UpdateFeatures" 0..=2 UpdateFeaturesRequest => UpdateFeaturesResponse;
    60 "DescribeCluster" 0..=2 DescribeClusterRequest => DescribeClusterResponse;
    61 "DescribeProducers" 0..=0 DescribeProducersRequest => DescribeProducersResponse;
    65 "DescribeTransactions" 0..=0 DescribeTransactionsRequest => DescribeTransactionsResponse;
    66 "ListTransactions" 0..=2 ListTransactionsRequest => ListTransactionsResponse;
    68 "ConsumerGroupHeartbeat" 0..=1 ConsumerGroupHeartbeatRequest => ConsumerGroupHeartbeatResponse;
    69 "ConsumerGroupDescribe" 0..=1 ConsumerGroupDescribeRequest => ConsumerGroupDescribeResponse;
    71 "GetTelemetrySubscriptions" 0..=0 GetTelemetrySubscriptionsRequest => GetTelemetrySubscriptionsResponse;
    72 "PushTelemetry" 0..=0 PushTelemetryRequest => PushTelemetryResponse;
    76 "ShareGroupHeartbeat" 1..=1 ShareGroupHeartbeatRequest => ShareGroupHeartbeatResponse;
    77 "ShareGroupDescribe" 1..=1 ShareGroupDescribeRequest => ShareGroupDescribeResponse;
    78 "ShareFetch" 1..=2 newer::ShareFetchRequest => newer::ShareFetchResponse: wrapped;
    79 "ShareAcknowledge" 1..=2 newer::ShareAcknowledgeRequest => newer::ShareAcknowledgeResponse: extended;
    89 "StreamsGroupDescribe" 0..=1 newer::StreamsGroupDescribeRequest => newer::StreamsGroupDescribeResponse;
    90 "DescribeShareGroupOffsets" 0..=1 newer::DescribeShareGroupOffsetsRequest => newer::DescribeShareGroupOffsetsResponse;
    91 "AlterShareGroupOffsets" 0..=0 AlterShareGroupOffsetsRequest => AlterShareGroupOffsetsResponse;
    92 "DeleteShareGroupOffsets" 0..=0 DeleteShareGroupOffsetsRequest => DeleteShareGroupOffsetsResponse;
}

/// What one broker speaks, from its ApiVersions response.
#[derive(Clone, Debug)]
pub struct ApiVersions {
    ranges: Vec<(i16, (i16, i16))>,
    features: Vec<(String, i16)>,
}

impl ApiVersions {
    /// Keeps the version ranges and the finalized features.
    pub fn from_response(response: &ApiVersionsResponse) -> Self {
        let ranges = response.api_keys.iter();
        let features = response.finalized_features.iter();
        let mut versions = Self {
            ranges: ranges.map(|api| (api.api_key, (api.min_version, api.max_version))).collect(),
            features: features.map(|it| (it.name.to_string(), it.max_version_level)).collect(),
        };
        versions.spare_librdkafkas_mock();
        versions
    }

    /// That mock offers versions of the classic group requests which it cannot read. No release of
    /// Kafka has its pair of JoinGroup v6 and Heartbeat v5.
    fn spare_librdkafkas_mock(&mut self) {
        let newest = |api: Api| self.range(api.key).map(|(_, max)| max);
        if (newest(JoinGroupRequest::API), newest(HeartbeatRequest::API)) != (Some(6), Some(5)) {
            return;
        }
        for (api, readable) in [
            (JoinGroupRequest::API, 5),
            (HeartbeatRequest::API, 3),
            (LeaveGroupRequest::API, 2),
            (SyncGroupRequest::API, 3),
        ] {
            for (_, (_, max)) in self.ranges.iter_mut().filter(|entry| entry.0 == api.key) {
                *max = readable.min(*max);
            }
        }
    }

    /// The highest version that both sides speak.
    pub fn pick(&self, api: Api) -> Option<i16> {
        let (min, max) = self.range(api.key)?;
        let version = max.min(api.max);
        (version >= min.max(api.min)).then_some(version)
    }

    /// The broker's lowest and highest version of an API.
    pub fn range(&self, key: i16) -> Option<(i16, i16)> {
        self.ranges.iter().find(|entry| entry.0 == key).map(|entry| entry.1)
    }

    /// The cluster's level of a feature such as `transaction.version`.
    pub fn finalized_feature(&self, name: &str) -> Option<i16> {
        self.features.iter().find(|entry| entry.0 == name).map(|entry| entry.1)
    }
}

pub(crate) fn flexible<R: HeaderVersion>(version: i16) -> bool {
    R::header_version(version) >= 2
}

fn encode<R>(request: &R, version: i16, client_id: &str) -> Result<Frame, Error>
where
    R: Request + Encodable + HeaderVersion,
{
    R::API.check_version(version)?;
    let name = R::API.name;
    let refused =
        |cause| Error::unsupported(cause).context(format_args!("cannot encode {name} v{version}"));
    let size = request.compute_size(version).map_err(refused)?;
    let mut writer = FrameWriter::new(R::API, version, flexible::<R>(version), client_id, size)?;
    request.encode(&mut writer.out, version).map_err(refused)?;
    writer.finish()
}

pub(crate) fn decode<M: Decodable + HeaderVersion>(
    api: Api,
    mut frame: Bytes,
    version: i16,
    flexible: bool,
) -> Result<M, Error> {
    api.check_version(version)?;
    // No header holds a fixed-width count, so checking varints is enough for both versions.
    decode_guarded::<ResponseHeader>(&mut frame, M::header_version(version), true)
        .and_then(|_| decode_guarded(&mut frame, version, flexible))
        .map_err(|error| error.context(format_args!("bad {} v{version} response", api.name)))
}

/// A broker that does not know the version asked for says so in version 0.
fn decode_api_versions(
    api: Api,
    frame: Bytes,
    version: i16,
    flexible: bool,
) -> Result<newer::ApiVersionsResponse, Error> {
    let unsupported = ResponseError::UnsupportedVersion.code();
    if frame.get(4..6) != Some(&unsupported.to_be_bytes()) {
        return decode(api, frame, version, flexible);
    }
    // The list is only a hint, and the code is worth having without it.
    let bare = ApiVersionsResponse::default().with_error_code(unsupported);
    Ok(decode(api, frame, 0, false).unwrap_or(newer::ApiVersionsResponse(bare)))
}
