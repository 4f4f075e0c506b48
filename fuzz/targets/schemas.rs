#![no_main]

use ottla_schema::hostile;

ottla_fuzz::target!(hostile::seeds, hostile::check);
