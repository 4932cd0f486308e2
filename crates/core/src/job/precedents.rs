//! What recent requests were found to need. Jobs mostly come in runs that ask for the same, and
//! finding it out reads every node of the partition.

use std::cell::RefCell;
use std::collections::VecDeque;

use drover_model::{Needs, Refusal, Resources};

const KEPT: usize = 32;

#[derive(Default)]
pub struct Precedents(RefCell<VecDeque<(String, Resources, Needs)>>);

impl Precedents {
    pub fn needs(
        &self,
        partition: &str,
        request: &Resources,
        work_out: impl FnOnce() -> Result<Needs, Refusal>,
    ) -> Result<Needs, Refusal> {
        let mut recent = self.0.borrow_mut();
        if let Some((.., needs)) = recent.iter().find(|own| own.0 == partition && own.1 == *request)
        {
            return Ok(*needs);
        }
        let needs = work_out()?;
        recent.truncate(KEPT - 1);
        recent.push_front((partition.to_owned(), request.clone(), needs));
        Ok(needs)
    }

    pub fn clear(&mut self) {
        self.0.get_mut().clear();
    }
}
