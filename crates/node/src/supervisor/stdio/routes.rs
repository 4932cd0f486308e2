//! Where each task's input comes from and its output goes.

use std::collections::HashMap;

use drover_model::file_pattern::{self, Place};
use drover_model::{Bytes, Input, Output};
use drover_wire::agent::Launch;

const NULL_DEVICE: &[u8] = b"/dev/null";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Route {
    Null,
    Client,
    /// The task opens it, and the supervisor sees none of the data.
    File(Bytes),
    /// A file that gets labels, or the lines of several tasks. This is the index of its scribe.
    Scribe(usize),
    /// For standard error only.
    WithOutput,
}

#[derive(Default)]
pub struct Routes {
    /// Standard input, output and error of each task, by local id.
    pub tasks: Vec<[Route; 3]>,
    pub scribed: Vec<Bytes>,
}

impl Routes {
    pub fn new(launch: &Launch, node: &str, ranks: &[u32]) -> Self {
        let stdio = &launch.step.spec.stdio;
        let present = node.into();
        let node = &**launch.job.inner_name(&present);
        let of_rank = |&rank: &u32| {
            let file = |pattern: &Bytes| {
                let place =
                    Place { step: launch.step.key.step, node, node_id: launch.node_id, rank };
                let path = file_pattern::expand(pattern, &launch.job, place);
                if *path == *NULL_DEVICE { Route::Null } else { Route::File(path) }
            };
            let client = |only: &Option<u32>| match only.is_none_or(|only| only == rank) {
                true => Route::Client,
                false => Route::Null,
            };
            let output = |output: &Output| match output {
                Output::Null => Route::Null,
                Output::Client { rank } => client(rank),
                Output::File(pattern) => file(pattern),
            };
            if rank == 0 && stdio.terminal.is_some() {
                return [Route::Client, Route::Client, Route::WithOutput];
            }
            let input = match &stdio.input {
                Input::Null => Route::Null,
                Input::Client { rank } => client(rank),
                Input::File(pattern) => file(pattern),
            };
            let (output, error) = (output(&stdio.output), stdio.error.as_ref().map(output));
            let error = error.filter(|error| *error == Route::Client || *error != output);
            [input, output, error.unwrap_or(Route::WithOutput)]
        };
        let mut routes = Self { tasks: ranks.iter().map(of_rank).collect(), scribed: Vec::new() };
        routes.assign_scribes(stdio.label);
        routes
    }

    fn assign_scribes(&mut self, label: bool) {
        let mut writers: HashMap<Bytes, Vec<&mut Route>> = HashMap::new();
        for route in self.tasks.iter_mut().flat_map(|routes| &mut routes[1..]) {
            if let Route::File(path) = route {
                writers.entry(path.clone()).or_default().push(route);
            }
        }
        for (path, routes) in writers.into_iter().filter(|(_, routes)| label || routes.len() > 1) {
            routes.into_iter().for_each(|route| *route = Route::Scribe(self.scribed.len()));
            self.scribed.push(path);
        }
    }

    pub fn errors_of(&self, local: usize) -> &Route {
        match self.tasks.get(local) {
            Some([_, output, Route::WithOutput]) => output,
            Some([_, _, error]) => error,
            None => &Route::Client,
        }
    }
}
