//! ottla-codec
