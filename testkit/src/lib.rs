//! ottla-testkit
