#![no_main]

use ottla::hostile::{Parser, TokenReplies};

ottla_fuzz::target!(TokenReplies::seeds, TokenReplies::check);
