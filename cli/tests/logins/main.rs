//! Each login against its real counterpart.
