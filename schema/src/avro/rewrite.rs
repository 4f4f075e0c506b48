//! Following a plan from one schema's bytes to another's.

use std::cell::Cell;

use super::input::{Input, check_end, put_bytes};
use super::plan::{Part, Plan, Step, StepId};
use crate::error::Result;
use crate::framing::{put_long, take_long};

struct Rewrite<'a> {
    steps: &'a [Step],
    input: Input<'a>,
    /// The input from where it is not yet in `out`. What stays as it is gets copied in runs.
    uncopied: &'a [u8],
    out: &'a mut Vec<u8>,
    /// Where the parts start, of each shuffled record that is open.
    starts: Vec<usize>,
}

impl Plan {
    pub(super) fn rewrite(&self, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
        thread_local!(static STARTS: Cell<Vec<usize>> = const { Cell::new(Vec::new()) });
        let (input, starts) =
            (Input::new(bytes, out.len()), STARTS.try_with(Cell::take).unwrap_or_default());
        let mut rewrite = Rewrite { steps: &self.steps, input, uncopied: bytes, out, starts };
        rewrite.value(0, 0)?;
        rewrite.copy();
        let _ = STARTS.try_with(|kept| kept.set(rewrite.starts));
        check_end(rewrite.input.rest)
    }
}

impl<'a> Rewrite<'a> {
    /// Most values are plain, and take no call.
    #[inline(always)]
    fn value(&mut self, step: StepId, depth: usize) -> Result<()> {
        self.input.enter(depth, self.out)?;
        match &self.steps[step] {
            Step::Varint => self.input.long().map(drop),
            Step::Copy(size) => self.input.bytes(*size).map(drop),
            other => self.other(other, depth),
        }
    }

    fn other(&mut self, step: &Step, depth: usize) -> Result<()> {
        match step {
            Step::Array(items) => self.blocks(*items, false, depth),
            Step::Map(values) => self.blocks(*values, true, depth),
            Step::FromUnion(branches) => {
                let mut ahead = self.input.rest;
                let index = take_long(&mut ahead);
                let branch = index.and_then(|it| branches.get(usize::try_from(it).ok()?));
                if let Some(Step::IntoUnion(to, inner)) = branch.map(|&it| &self.steps[it])
                    && index == Some(*to)
                {
                    self.input.rest = ahead;
                    return self.value(*inner, depth + 1);
                }
                let branch = self.replace(|input, _| input.choose(branches).copied())?;
                self.value(branch, depth)
            }
            Step::IntoUnion(index, branch) => {
                self.copy();
                put_long(self.out, *index);
                self.value(*branch, depth + 1)
            }
            Step::Record(parts) => parts.iter().try_for_each(|part| self.part(part, depth)),
            Step::Shuffled(parts, order) => self.shuffle(parts, order, depth),
            scalar => self.replace(|input, out| convert(scalar, input, out)),
        }
    }

    /// Brings the output up to the input.
    fn copy(&mut self) {
        let len = self.uncopied.len() - self.input.rest.len();
        self.out.extend_from_slice(&self.uncopied[..len]);
        self.uncopied = self.input.rest;
    }

    /// What `work` writes stands for what it reads.
    fn replace<T>(
        &mut self,
        work: impl FnOnce(&mut Input<'a>, &mut Vec<u8>) -> Result<T>,
    ) -> Result<T> {
        self.copy();
        let result = work(&mut self.input, self.out);
        self.uncopied = self.input.rest;
        result
    }

    fn blocks(&mut self, item: StepId, has_keys: bool, depth: usize) -> Result<()> {
        loop {
            // A block's length in bytes follows a negative count, and may no longer hold.
            let count = match self.input.rest.first() {
                Some(byte) if byte & 1 == 0 => self.input.block()?,
                _ => self.replace(|input, out| input.block().inspect(|&it| put_long(out, it)))?,
            };
            if count == 0 {
                return Ok(());
            }
            for _ in 0..count {
                if has_keys {
                    self.input.bytes(None)?;
                }
                self.value(item, depth + 1)?;
            }
        }
    }

    #[inline(always)]
    fn part(&mut self, part: &Part, depth: usize) -> Result<()> {
        match part {
            Part::Keep(step) => return self.value(*step, depth + 1),
            Part::Drop(step) => {
                self.copy();
                let start = self.out.len();
                self.value(*step, depth + 1)?;
                self.uncopied = self.input.rest;
                self.out.truncate(start);
            }
            Part::Default(bytes) => {
                self.input.enter(depth, self.out)?;
                self.copy();
                self.out.extend_from_slice(bytes);
            }
        }
        Ok(())
    }

    fn shuffle(&mut self, parts: &[Part], order: &[usize], depth: usize) -> Result<()> {
        self.copy();
        let (base, start) = (self.starts.len(), self.out.len());
        self.starts.push(start);
        for part in parts {
            self.part(part, depth)?;
            self.starts.push(self.out.len() + self.uncopied.len() - self.input.rest.len());
        }
        self.copy();
        let end = self.out.len();
        for at in order {
            self.out.extend_from_within(self.starts[base + at]..self.starts[base + at + 1]);
        }
        self.out.drain(start..end);
        self.starts.truncate(base);
        Ok(())
    }
}

fn convert(step: &Step, input: &mut Input<'_>, out: &mut Vec<u8>) -> Result<()> {
    match step {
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
        Step::Fail(error) => return Err(error.clone()),
        _ => unreachable!("the other steps convert nothing"),
    }
    Ok(())
}
