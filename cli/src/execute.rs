//! The option without which a command only shows its plan.

use anyhow::{Context, Result, bail};

use crate::output::{Failures, Output, note};

#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct Execute {
    /// Carry the plan out. Without this, it is only shown
    #[arg(long)]
    execute: bool,
}

impl Execute {
    pub(crate) fn is_given(self) -> bool {
        self.execute
    }

    /// Ends a command that has shown its plan, or what it did.
    pub(crate) fn finish(self, failures: Failures, out: &mut Output) -> Result<()> {
        out.flush()?;
        failures.finish()?;
        if !self.execute {
            note("Nothing was changed. Add --execute to carry this plan out.");
        }
        Ok(())
    }
}

/// Ends a plan to delete topics or groups. It fails, since Kafka's own tools delete those at once, and
/// a script that expects the same must not take them for gone.
pub(crate) fn end_plan_to_delete(failures: Failures, out: &mut Output) -> Result<()> {
    out.flush()?;
    failures
        .finish()
        .context("nothing was deleted without --execute, which would fail for this")?;
    bail!("nothing was deleted; add --execute to carry this plan out")
}
