//! The fuzz targets' checks, on seeded damage to their well-formed inputs.

use crate::damage::survives_damage;
use crate::hostile::{batches, compression, members, offsets, replies, zstd};

#[test]
fn damaged_replies_are_refused_or_read_as_without_the_guard() {
    survives_damage(replies::seeds(), replies::check);
}

#[test]
fn damaged_batches_are_refused_or_can_be_read_whole() {
    survives_damage(batches::seeds(), batches::check);
}

#[test]
fn damaged_payloads_stay_within_their_limit() {
    survives_damage(compression::seeds(), compression::check);
}

#[test]
fn damaged_zstd_frames_are_refused_or_read_as_the_c_library_reads_them() {
    survives_damage(zstd::seeds(), zstd::check);
}

#[test]
fn damaged_member_blobs_are_refused_or_round_trip() {
    survives_damage(members::seeds(), members::check);
}

#[test]
fn damaged_offsets_records_are_refused_or_keep_their_key() {
    survives_damage(offsets::seeds(), offsets::check);
}
