//! Raw requests, to the in-process cluster or to real brokers.

use std::{io, sync::Arc, time::Duration};

use bytes::{BufMut, Bytes, BytesMut};
use ottla::{Connector, Socket};
use ottla_codec::{
    BatchBuilder, Compression, Compressor, EncodedHeaders, RawBatch, RecordFields, ResponseError,
    SealedBatch, Stamp, StrBytes,
    messages::{
        create_topics_request::{CreatableTopic, CreatableTopicConfig},
        fetch_request::{FetchPartition, FetchTopic},
        fetch_response::PartitionData,
        list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
        list_offsets_response::ListOffsetsPartitionResponse,
        metadata_request::MetadataRequestTopic,
        metadata_response::MetadataResponseTopic,
        produce_request::{PartitionProduceData, TopicProduceData},
        produce_response::PartitionProduceResponse,
        *,
    },
    protocol::{Decodable, Encodable, HeaderVersion, Request},
};
use ottla_testkit::MockCluster;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{Instant, sleep, timeout},
};
use uuid::Uuid;

/// How long anything may take before the test fails instead of hanging.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) const OK: Option<ResponseError> = None;

pub(crate) fn error(code: i16) -> Option<ResponseError> {
    ResponseError::try_from_code(code)
}

pub(crate) fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

pub(crate) fn unique(prefix: &str) -> String {
    format!("{prefix}-{:x}", fastrand::u64(..))
}

/// Tries until there is a result, for what a real cluster takes a moment to do.
pub(crate) async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(result) = attempt().await {
            return result;
        }
        assert!(Instant::now() < deadline, "still not so after {PATIENCE:?}");
        sleep(Duration::from_millis(25)).await;
    }
}

pub(crate) struct Connection {
    pub(crate) socket: Box<dyn Socket>,
    sent: i32,
    received: i32,
}

impl Connection {
    pub(crate) async fn send<R: Request>(&mut self, version: i16, request: &R) {
        self.sent += 1;
        let header =
            RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
        let header = header.with_correlation_id(self.sent).with_client_id(Some(text("raw")));
        let mut body = BytesMut::new();
        header.encode(&mut body, R::header_version(version)).unwrap();
        request.encode(&mut body, version).unwrap();
        let mut frame = Vec::new();
        frame.put_u32(body.len() as u32);
        frame.extend(body);
        // A closed connection shows when the reply is read.
        let _ = self.socket.write_all(&frame).await;
    }

    pub(crate) async fn read_frame(&mut self) -> io::Result<Bytes> {
        let read = async {
            let mut frame = vec![0; self.socket.read_u32().await? as usize];
            self.socket.read_exact(&mut frame).await?;
            Ok(frame.into())
        };
        timeout(PATIENCE, read).await?
    }

    pub(crate) async fn receive<R: Request>(&mut self, version: i16) -> R::Response {
        let mut frame = self.read_frame().await.unwrap();
        let header =
            ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
        assert!(header.correlation_id > self.received, "replies are out of order");
        self.received = header.correlation_id;
        let reply = R::Response::decode(&mut frame, version).unwrap();
        assert!(frame.is_empty(), "bytes follow the reply");
        reply
    }

    pub(crate) async fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(version, request).await;
        self.receive::<R>(version).await
    }

    /// Calls again while a coordinator is loading or is writing markers.
    pub(crate) async fn settle<R: Request>(
        &mut self,
        version: i16,
        request: &R,
        code: impl Fn(&R::Response) -> i16,
    ) -> R::Response {
        use ResponseError::{
            ConcurrentTransactions, CoordinatorLoadInProgress, CoordinatorNotAvailable,
            NotCoordinator,
        };
        let busy = |code| {
            matches!(
                error(code),
                Some(
                    ConcurrentTransactions
                        | CoordinatorLoadInProgress
                        | CoordinatorNotAvailable
                        | NotCoordinator
                )
            )
        };
        eventually(async || {
            Some(self.call(version, request).await).filter(|reply| !busy(code(reply)))
        })
        .await
    }

    pub(crate) async fn is_closed(&mut self) -> bool {
        self.read_frame().await.is_err_and(|error| error.kind() != io::ErrorKind::TimedOut)
    }

    pub(crate) async fn is_silent(&mut self) -> bool {
        timeout(Duration::from_millis(300), self.socket.read_u8()).await.is_err()
    }
}

/// A cluster, known only by how to reach it.
pub(crate) struct Target {
    bootstrap: String,
    connector: Option<Arc<dyn Connector>>,
}

impl Target {
    pub(crate) fn tcp(bootstrap_servers: String) -> Self {
        Self { bootstrap: bootstrap_servers.split(',').next().unwrap().to_owned(), connector: None }
    }

    pub(crate) fn in_memory(cluster: &MockCluster) -> Self {
        Self {
            connector: Some(Arc::new(cluster.connector())),
            ..Self::tcp(cluster.bootstrap_servers())
        }
    }

    pub(crate) async fn dial(&self, address: &str) -> io::Result<Connection> {
        let (host, port) = address.rsplit_once(':').unwrap();
        let socket = match &self.connector {
            Some(connector) => connector.connect(host, port.parse().unwrap()).await?,
            None => Box::new(TcpStream::connect(address).await?),
        };
        Ok(Connection { socket, sent: 0, received: 0 })
    }

    pub(crate) async fn any(&self) -> Connection {
        self.dial(&self.bootstrap).await.unwrap()
    }

    pub(crate) async fn address(&self, id: i32) -> String {
        let brokers = self.any().await.call(12, &MetadataRequest::default()).await.brokers;
        let broker = brokers.iter().find(|broker| broker.node_id == id).unwrap();
        format!("{}:{}", broker.host, broker.port)
    }

    pub(crate) async fn broker(&self, id: i32) -> Connection {
        self.dial(&self.address(id).await).await.unwrap()
    }

    /// `key_type` is 0 for a group and 1 for a transactional id.
    pub(crate) async fn coordinator(&self, key_type: i8, key: &str) -> i32 {
        let request = FindCoordinatorRequest::default().with_key_type(key_type).with_key(text(key));
        self.any().await.settle(3, &request, |reply| reply.error_code).await.node_id.0
    }

    /// Makes a topic with a replica on every broker, and waits until all of them know it.
    pub(crate) async fn topic(&self, partitions: i32, configs: &[(&str, &str)]) -> Topic {
        let mut admin = self.any().await;
        let brokers = admin.call(12, &MetadataRequest::default()).await.brokers;
        let name: TopicName = text(&unique("topic"));
        let configs = configs.iter().map(|(name, value)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        });
        let topic =
            new_topic(&name, partitions, brokers.len() as i16).with_configs(configs.collect());
        let created = admin
            .call(7, &CreateTopicsRequest::default().with_topics(vec![topic]))
            .await
            .topics
            .remove(0);
        assert_eq!(error(created.error_code), OK);
        let mut leader = -1;
        for broker in brokers {
            let mut broker = self.broker(broker.node_id.0).await;
            leader = eventually(async || {
                Some(describe(&mut broker, &name).await.partitions.first()?.leader_id.0)
            })
            .await;
        }
        let mut topic =
            Topic { name, id: created.topic_id, leader, connection: self.broker(leader).await };
        eventually(async || (topic.list_offset(-1, 0).await.error_code == 0).then_some(())).await;
        topic
    }
}

pub(crate) fn new_topic(name: &str, partitions: i32, replicas: i16) -> CreatableTopic {
    CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(replicas)
}

pub(crate) async fn describe(broker: &mut Connection, topic: &str) -> MetadataResponseTopic {
    let topics = vec![MetadataRequestTopic::default().with_name(Some(text(topic)))];
    let request =
        MetadataRequest::default().with_topics(Some(topics)).with_allow_auto_topic_creation(false);
    broker.call(12, &request).await.topics.remove(0)
}

/// A topic, with a connection to the leader of partition 0. Its methods are about that partition.
pub(crate) struct Topic {
    pub(crate) name: TopicName,
    pub(crate) id: Uuid,
    pub(crate) leader: i32,
    pub(crate) connection: Connection,
}

impl Topic {
    pub(crate) fn produce_request(&self, batch: Bytes) -> ProduceRequest {
        let partitions = vec![PartitionProduceData::default().with_records(Some(batch))];
        let topic = TopicProduceData::default()
            .with_name(self.name.clone())
            .with_partition_data(partitions);
        ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![topic])
    }

    pub(crate) async fn send(
        &mut self,
        version: i16,
        request: &ProduceRequest,
    ) -> PartitionProduceResponse {
        self.connection
            .call(version, request)
            .await
            .responses
            .remove(0)
            .partition_responses
            .remove(0)
    }

    /// The batch's offset.
    pub(crate) async fn produce(&mut self, batch: Bytes) -> Result<i64, ResponseError> {
        let reply = self.send(12, &self.produce_request(batch)).await;
        error(reply.error_code).map_or(Ok(reply.base_offset), Err)
    }

    pub(crate) fn fetch_request(
        &self,
        offset: i64,
        change: impl FnOnce(FetchPartition) -> FetchPartition,
    ) -> FetchRequest {
        let partition = change(
            FetchPartition::default().with_fetch_offset(offset).with_partition_max_bytes(1 << 20),
        );
        let topic = FetchTopic::default()
            .with_topic(self.name.clone())
            .with_topic_id(self.id)
            .with_partitions(vec![partition]);
        FetchRequest::default().with_min_bytes(1).with_topics(vec![topic])
    }

    pub(crate) async fn read(&mut self, request: &FetchRequest) -> PartitionData {
        self.connection.call(17, request).await.responses.remove(0).partitions.remove(0)
    }

    pub(crate) async fn fetch(&mut self, offset: i64) -> PartitionData {
        self.fetch_with(offset, |partition| partition).await
    }

    pub(crate) async fn fetch_with(
        &mut self,
        offset: i64,
        change: impl FnOnce(FetchPartition) -> FetchPartition,
    ) -> PartitionData {
        self.read(&self.fetch_request(offset, change)).await
    }

    pub(crate) fn list_request(&self, timestamp: i64) -> ListOffsetsRequest {
        let partitions = vec![ListOffsetsPartition::default().with_timestamp(timestamp)];
        let topic =
            ListOffsetsTopic::default().with_name(self.name.clone()).with_partitions(partitions);
        ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic])
    }

    pub(crate) async fn list_offset(
        &mut self,
        timestamp: i64,
        isolation: i8,
    ) -> ListOffsetsPartitionResponse {
        let request = self.list_request(timestamp).with_isolation_level(isolation);
        self.connection.call(7, &request).await.topics.remove(0).partitions.remove(0)
    }
}

/// The timestamp of a batch's first record. The others follow a second apart. It is recent, or a
/// real broker's retention would remove the batch.
pub(crate) fn first_timestamp() -> i64 {
    static TIME: std::sync::OnceLock<i64> = std::sync::OnceLock::new();
    *TIME.get_or_init(|| std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - 60_000)
}

pub(crate) fn batch(values: &[&str]) -> Bytes {
    encode(values, Stamp::NONE, Compression::None)
}

/// A batch of an idempotent producer.
pub(crate) fn numbered(
    producer_id: i64,
    producer_epoch: i16,
    base_sequence: i32,
    count: usize,
) -> Bytes {
    let stamp = Stamp { producer_id, producer_epoch, base_sequence, transactional: false };
    encode(&vec!["x"; count], stamp, Compression::None)
}

pub(crate) fn encode(values: &[&str], stamp: Stamp, compression: Compression) -> Bytes {
    let mut builder = BatchBuilder::new(Vec::new());
    for (value, timestamp) in values.iter().zip((first_timestamp()..).step_by(1000)) {
        builder.append(&RecordFields {
            timestamp,
            key: None,
            value: Some(value.as_bytes()),
            headers: EncodedHeaders::default(),
        });
    }
    let ((records, info), mut payload) = (builder.finish(), Vec::new());
    Compressor::default().compress(compression, None, &records, &mut payload).unwrap();
    let batch = SealedBatch { info, compression, payload: payload.into() };
    [&batch.header(stamp)[..], &batch.payload].concat().into()
}

/// The whole batches in a reply.
pub(crate) fn batches(data: &PartitionData) -> Vec<RawBatch> {
    let mut records = data.records.clone().unwrap_or_default();
    std::iter::from_fn(|| RawBatch::split_off(&mut records).unwrap()).collect()
}

pub(crate) fn base_offsets(data: &PartitionData) -> Vec<i64> {
    batches(data)
        .iter()
        .inspect(|batch| batch.check_crc().unwrap())
        .map(|batch| batch.header.base_offset)
        .collect()
}
