//! `ottla users`.

use anyhow::Result;
use ottla::admin::Admin;

use crate::output::Output;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {}

pub(crate) async fn run(_: Command, _: Admin, _: &mut Output) -> Result<()> {
    Ok(())
}
