//! The cluster itself: its features, its metadata quorum, and what this client may do to it.
