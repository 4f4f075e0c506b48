#![no_main]

use ottla::hostile::{Parser, Stores};

ottla_fuzz::target!(Stores::seeds, Stores::check);
