//! Following a plan from one schema's bytes to another's.

use std::cell::Cell;

use super::input::{Input, check_end, put_bytes};
use super::plan::{Part, Plan, Step, StepId};
use crate::error::Result;
use crate::framing::put_long;

struct Rewrite<'a> {
    steps: &'a [Step],
    input: Input<'a>,
    out: &'a mut Vec<u8>,
    /// Where the parts start, of each shuffled record that is open.
    starts: Vec<usize>,
}

impl Plan {
    pub(super) fn rewrite(&self, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
        thread_local!(static STARTS: Cell<Vec<usize>> = const { Cell::new(Vec::new()) });
        let (input, starts) =
            (Input::new(bytes, out.len()), STARTS.try_with(Cell::take).unwrap_or_default());
        let mut rewrite = Rewrite { steps: &self.steps, input, out, starts };
        rewrite.value(0, 0)?;
        let _ = STARTS.try_with(|kept| kept.set(rewrite.starts));
        check_end(rewrite.input.rest)
    }
}

impl Rewrite<'_> {
    fn value(&mut self, step: StepId, depth: usize) -> Result<()> {
        let Self { steps, input, out, .. } = self;
        let steps = *steps;
        input.enter(depth, out)?;
        match &steps[step] {
            Step::Varint => put_long(out, input.long()?),
            Step::Copy(size) => put_bytes(out, input.bytes(*size)?, *size),
            Step::VarintToFloat => out.extend((input.long()? as f32).to_le_bytes()),
            Step::VarintToDouble => out.extend((input.long()? as f64).to_le_bytes()),
            Step::FloatToDouble => {
                out.extend(f64::from(f32::from_le_bytes(input.array()?)).to_le_bytes())
            }
            Step::DecimalToText(decimal, size) => {
                let start = out.len();
                decimal.write_text(input.bytes(*size)?, out)?;
                let len = out.len() - start;
                put_long(out, len as i64);
                out[start..].rotate_left(len);
            }
            Step::TextToDecimal(decimal, size) => {
                put_bytes(out, &decimal.to_bytes(input.text()?, *size)?, *size)
            }
            Step::Enum(symbols) => put_long(out, input.choose(symbols)?.clone()?),
            Step::Array(items) => self.blocks(*items, false, depth)?,
            Step::Map(values) => self.blocks(*values, true, depth)?,
            Step::FromUnion(branches) => {
                let branch = *input.choose(branches)?;
                self.value(branch, depth)?;
            }
            Step::IntoUnion(index, branch) => {
                put_long(out, *index);
                self.value(*branch, depth + 1)?;
            }
            Step::Record(parts) => parts.iter().try_for_each(|part| self.part(part, depth))?,
            Step::Shuffled(parts, order) => self.shuffle(parts, order, depth)?,
            Step::Fail(error) => return Err(error.clone()),
        }
        Ok(())
    }

    fn blocks(&mut self, item: StepId, has_keys: bool, depth: usize) -> Result<()> {
        loop {
            let count = self.input.block()?;
            put_long(self.out, count);
            if count == 0 {
                return Ok(());
            }
            for _ in 0..count {
                if has_keys {
                    put_bytes(self.out, self.input.bytes(None)?, None);
                }
                self.value(item, depth + 1)?;
            }
        }
    }

    fn part(&mut self, part: &Part, depth: usize) -> Result<()> {
        let start = self.out.len();
        match part {
            Part::Keep(step) => self.value(*step, depth + 1)?,
            Part::Drop(step) => {
                self.value(*step, depth + 1)?;
                self.out.truncate(start);
            }
            Part::Default(bytes) => {
                self.input.enter(depth, self.out)?;
                self.out.extend_from_slice(bytes);
            }
        }
        Ok(())
    }

    fn shuffle(&mut self, parts: &[Part], order: &[usize], depth: usize) -> Result<()> {
        let (base, start) = (self.starts.len(), self.out.len());
        for part in parts {
            self.starts.push(self.out.len());
            self.part(part, depth)?;
        }
        let end = self.out.len();
        self.starts.push(end);
        for at in order {
            self.out.extend_from_within(self.starts[base + at]..self.starts[base + at + 1]);
        }
        self.out.drain(start..end);
        self.starts.truncate(base);
        Ok(())
    }
}
