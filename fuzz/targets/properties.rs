#![no_main]

use ottla::hostile::{Parser, Properties};

ottla_fuzz::target!(Properties::seeds, Properties::check);
