//! Tests of the codec through its public API, in one binary so that they link once.

mod compression;
mod consumer_offsets;
mod damage;
mod fetch;
mod hostile;
mod hostile_input;
mod legacy;
mod member;
mod newer;
mod produce;
mod records;
mod responses;
mod support;
mod zstd_frames;
