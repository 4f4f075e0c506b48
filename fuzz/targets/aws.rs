#![no_main]

use ottla::hostile::{AwsSources, Parser};

ottla_fuzz::target!(AwsSources::seeds, AwsSources::check);
