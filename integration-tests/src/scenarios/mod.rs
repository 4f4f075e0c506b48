//! Faults that both the proxy and the in-process cluster can act out. Each scenario runs on both:
//! in simulated time in `tests/faults`, and on a real broker in `tests/kafka`.

pub mod idempotence;
pub mod transactions;

use crate::{Case, secs};

/// The partitions of a scenario's topic.
pub const PARTITIONS: i32 = 2;

/// Scenarios wait out request timeouts, so they get a short one.
pub async fn impatient(case: Case) -> Case {
    case.with_client(|client| client.request_timeout(secs(4))).await
}

/// Calls a macro with a module and the names of its scenarios.
#[macro_export]
macro_rules! each_scenario {
    (idempotence, $apply:ident) => {
        $apply!(idempotence:
            lost_replies_make_no_duplicates
            a_retry_is_not_overtaken
            a_request_that_arrives_after_its_retry_is_not_written_again
            records_behind_one_of_unknown_fate_are_not_taken_for_duplicates
            records_behind_one_that_never_arrived_are_written
            an_expired_batch_that_arrives_late_holds_its_own_records
            without_idempotence_a_retry_keeps_its_place
            concurrent_sends_each_get_their_own_offset
            a_retry_that_the_broker_has_keeps_its_timestamps
        );
    };
    (transactions, $apply:ident) => {
        $apply!(transactions:
            only_committed_records_are_read
            a_late_commit_does_not_commit_the_next_transaction
            a_late_abort_does_not_tear_the_next_transaction
            a_late_write_does_not_join_the_next_transaction
            lost_replies_leave_each_transaction_whole
            a_failed_record_that_nobody_awaited_rules_the_commit_out
            a_commit_that_timed_out_goes_on_and_cannot_be_aborted
            dropping_an_open_transaction_aborts_it
            dropping_after_a_commit_began_does_not_abort
            several_tasks_send_in_one_transaction
            a_fenced_producer_stays_fenced
            a_split_batch_stays_in_its_transaction
            requests_follow_the_clusters_transaction_version
            no_piece_of_a_split_batch_follows_one_that_failed
            an_abort_of_unsent_records_does_not_fence_the_successor
            an_abort_does_not_wait_for_a_partition_that_cannot_be_added
            an_abort_can_follow_a_commit_at_once
            a_commit_that_is_retried_past_the_transactions_timeout_fails
        );
    };
}
