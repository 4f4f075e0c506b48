#![no_main]

use ottla::hostile::{Frames, Parser};

ottla_fuzz::target!(Frames::seeds, Frames::check);
