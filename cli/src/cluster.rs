//! `ottla cluster`.

use anyhow::Result;
use ottla::admin::Admin;

use crate::output::Output;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {}

pub(crate) async fn run(_: Args, _: Admin, _: &mut Output) -> Result<()> {
    Ok(())
}
