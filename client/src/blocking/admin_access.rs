//! Blocking admin calls about access and the cluster itself.
