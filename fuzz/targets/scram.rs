#![no_main]

use ottla::hostile::{Parser, Scram};

ottla_fuzz::target!(Scram::seeds, Scram::check);
