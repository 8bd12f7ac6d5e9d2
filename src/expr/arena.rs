//! The memory and the work budget of one evaluation.
//!
//! Whatever loops, copies or descends pays here first, which is what bounds an expression's time, memory and stack.

use std::cell::Cell;

use bumpalo::Bump;

use super::value::Value;
use super::{Error, Result};
use crate::raw;

/// The steps that one evaluation may take.
const MAX_STEPS: usize = 2_000_000;

/// Reading or making this many bytes counts as a step.
const STEP_BYTES: usize = 64;

/// More than this is given back between evaluations.
const KEPT_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
pub struct Arena {
    memory: Bump,
    spent_bytes: Cell<usize>,
    depth: Cell<usize>,
}

impl Arena {
    #[inline]
    pub fn reset(&mut self) {
        if self.memory.allocated_bytes() > KEPT_BYTES {
            self.memory = Bump::new();
        }
        self.memory.reset();
        self.spent_bytes.set(0);
    }

    #[inline]
    pub fn spend_bytes(&self, bytes: usize) -> Result<()> {
        let spent = self.spent_bytes.get().saturating_add(bytes);
        self.spent_bytes.set(spent);
        if spent > MAX_STEPS * STEP_BYTES { Err(too_much_work()) } else { Ok(()) }
    }

    #[inline]
    pub fn spend_steps(&self, steps: usize) -> Result<()> {
        self.spend_bytes(steps.saturating_mul(STEP_BYTES))
    }

    /// Runs `inner` on the contents of a container.
    pub fn descend<T>(&self, inner: impl FnOnce() -> Result<T>) -> Result<T> {
        self.spend_steps(1)?;
        let depth = self.depth.get();
        if depth >= raw::MAX_DEPTH {
            return Err(Error::new(format!("a value is nested more than {} levels deep", raw::MAX_DEPTH)));
        }
        self.depth.set(depth + 1);
        let result = inner();
        self.depth.set(depth);
        result
    }

    #[inline]
    pub fn text(&self, text: &str) -> Result<Value<'_>> {
        self.spend_bytes(text.len())?;
        Ok(Value::Str(self.memory.alloc_str(text)))
    }

    #[inline]
    pub fn slice<T: Copy>(&self, items: &[T]) -> Result<&[T]> {
        self.spend_bytes(size_of_val(items))?;
        Ok(self.memory.alloc_slice_copy(items))
    }

    /// Room for a call's arguments or a comprehension's variables.
    #[inline]
    pub fn slots<T: Copy>(&self, count: usize, empty: T) -> Result<&mut [T]> {
        self.spend_bytes(count * size_of::<T>())?;
        Ok(self.memory.alloc_slice_fill_copy(count, empty))
    }
}

#[cold]
fn too_much_work() -> Error {
    Error::new(format!("it takes more than {MAX_STEPS} steps, the limit for one row"))
}
