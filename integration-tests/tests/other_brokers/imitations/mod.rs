//! The client against servers that others wrote: franz-go's `kfake` and librdkafka's mock cluster.
//!
//! They need Go, and Python with pip.

mod admin;
mod groups;
mod records;
mod server;
mod transactions;

/// Makes a module with a test of each case, on a server of its own.
macro_rules! cases {
    ($server:ident: $($module:ident::$case:ident),* $(,)?) => {
        mod $server {$(
            #[tokio::test]
            async fn $case() {
                super::$module::$case(&super::server::Server::$server().await).await;
            }
        )*}
    };
}

cases!(kfake:
    admin::manages_topics_and_their_configs,
    admin::manages_groups_and_their_offsets,
    groups::a_member_goes_on_from_the_commit_of_the_last,
    groups::classic_members_share_the_partitions_and_go_on_from_their_commits,
    groups::members_of_the_consumer_protocol_do_the_same,
    records::every_codec_carries_every_field,
    records::no_record_is_lost_under_any_acks,
    transactions::committed_records_are_read,
    transactions::aborted_records_are_hidden_and_a_successor_fences,
    transactions::a_processor_copies_each_record_once,
);

// The mock has no admin requests, lists no aborted transaction and fences no producer. It refuses
// a SyncGroup that comes after the leader's, and crashes on a ConsumerGroupHeartbeat that names
// topics and no pattern.
cases!(librdkafka:
    groups::a_member_goes_on_from_the_commit_of_the_last,
    records::every_codec_carries_every_field,
    records::no_record_is_lost_under_any_acks,
    transactions::committed_records_are_read,
);
