#!/usr/bin/env bash
# Runs on kfake the cases of testkit's conformance suite in which it answers as Kafka does.
# The arguments are for cargo test, and must turn testkit's feature `long` on.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

cases=(
    classic_groups::
    consumer_groups::a_member_that_does_not_let_go_is_dropped_after_its_rebalance_timeout
    consumer_groups::a_static_members_partitions_wait_for_it
    consumer_groups::wrong_epochs_and_members_are_refused
    fetch::a_fetch_waits_for_enough_bytes_and_holds_up_its_connection
    fetch::every_version_reads_whole_batches
    fetch::offsets_are_listed_by_place_and_by_time
    metadata::a_broker_says_whether_it_is_the_one_that_is_meant
    metadata::the_transaction_version_is_a_finalized_feature
    produce::a_new_epoch_starts_at_zero_and_fences_the_old
    topic_ids::a_transaction_is_told_of_a_stale_member_epoch_only_with_ids
)

# It ends with this script, which holds its standard input.
coproc kfake { go -C kfake run -buildvcs=false .; }
read -r servers <&"${kfake[0]}"
OTTLA_CONFORMANCE_SERVERS=$servers cargo test "$@" --test rigs -- --skip in_process \
    --test-threads 16 "${cases[@]/#/conformance::}"
