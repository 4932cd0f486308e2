//! The first page: the tables of nodes, of jobs that run or have ended, and of the queue.

use drover_model::{Job, JobId, NodeName, NodeStatus, Timestamp};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::widgets::Widget;

use super::columns::{job_cell, job_columns, node_cell, node_columns, node_state};
use super::mirror::Mirror;
use super::pane::{self, Scroll, Table};
use super::usage::Usage;

pub const NODES: usize = 0;
pub const JOBS: usize = 1;
pub const QUEUE: usize = 2;

pub struct Overview {
    pub focus: usize,
    pub scrolls: [Scroll; 3],
    pub search: String,
    pub only_own: bool,
    /// The rows that pass the filters.
    pub nodes: Vec<NodeName>,
    pub jobs: Vec<JobId>,
    pub queue: Vec<JobId>,
}

impl Default for Overview {
    fn default() -> Self {
        let (scrolls, search, nodes, jobs, queue) = Default::default();
        Self { focus: JOBS, scrolls, search, only_own: false, nodes, jobs, queue }
    }
}

impl Overview {
    pub fn rows(&self, pane: usize) -> &[JobId] {
        [&[][..], &self.jobs, &self.queue][pane]
    }

    pub fn chosen_job(&self) -> Option<JobId> {
        self.rows(self.focus).get(self.scrolls[self.focus].chosen).copied()
    }

    pub fn jobs_in_view(&self, pane: usize) -> &[JobId] {
        &self.rows(pane)[self.scrolls[pane].in_view(self.rows(pane).len())]
    }

    /// A chosen job stays chosen, wherever its row goes in the pane.
    pub fn list(&mut self, mirror: &Mirror) {
        let (search, uid) = (self.search.to_lowercase(), rustix::process::geteuid().as_raw());
        let has = |text: &str| text.to_lowercase().contains(&search);
        let is_found = |job: &Job| {
            let words = [&job.owner.name, &job.id.to_string(), &job.family().to_string()];
            words.into_iter().chain(job.partitions()).any(|word| has(word))
                || has(&String::from_utf8_lossy(&job.spec.name))
                || has(job.code().name())
                || job.nodes().any(|node| node.eq_ignore_ascii_case(&search))
        };
        let passes = |id: &&JobId| {
            let is_shown = |job: &Job| {
                (!self.only_own || job.owner.uid == uid) && (search.is_empty() || is_found(job))
            };
            !self.only_own && search.is_empty() || mirror.jobs.get(id).is_some_and(is_shown)
        };
        let jobs = mirror.started.iter().chain(&mirror.ended).filter(passes).copied().collect();
        let queue = mirror.queue.iter().filter(passes).copied().collect();
        let lists = [(JOBS, &mut self.jobs, jobs), (QUEUE, &mut self.queue, queue)];
        for (pane, rows, now) in lists {
            let chosen = &mut self.scrolls[pane].chosen;
            let id = std::mem::replace(rows, now).get(*chosen).copied();
            *chosen = rows.iter().position(|&own| Some(own) == id).unwrap_or(*chosen);
        }
        let is_named = |status: &&NodeStatus| has(&status.node.name) || has(&node_state(status));
        let named = mirror.nodes.values().filter(is_named).map(|status| status.node.name.clone());
        self.nodes = named.collect();
        // A search that finds no node was for jobs.
        if self.nodes.is_empty() {
            self.nodes = mirror.nodes.keys().cloned().collect();
        }
    }

    pub fn draw(
        &mut self,
        mirror: &Mirror,
        usage: &Usage,
        now: Timestamp,
        area: Rect,
        buffer: &mut Buffer,
    ) {
        let counts = [self.nodes.len(), self.jobs.len(), self.queue.len()];
        let areas = pane::stack(area, counts.map(|rows| rows + 2), self.focus);
        let has_gpus = mirror.nodes.values().any(|status| !status.gpus.is_empty());
        for (pane, area) in areas.into_iter().enumerate() {
            let view =
                self.scrolls[pane].fit(counts[pane], usize::from(area.height).saturating_sub(2));
            let remark = match view.len() == counts[pane] || view.is_empty() {
                true => String::new(),
                false => format!("{}-{} of {}", view.start + 1, view.end, counts[pane]),
            };
            let title = ["Nodes", "Jobs", "Queue"][pane];
            let inner = pane::frame(title, &remark, pane == self.focus, area, buffer);
            let mut rows = inner.rows();
            let Some(head) = rows.next() else { continue };
            if counts[pane] == 0 {
                let is_filtered = pane != NODES && (self.only_own || !self.search.is_empty());
                let notice =
                    ["No node has joined.", "No job is running.", "No job is waiting."][pane];
                let notice = if is_filtered { "No job matches." } else { notice };
                notice.dim().render(head, buffer);
                continue;
            } else if pane == NODES {
                let nodes =
                    || self.nodes[view.clone()].iter().filter_map(|it| mirror.nodes.get(it));
                let widest = nodes().map(|status| status.node.name.len()).max().unwrap_or(0);
                let table = Table::fitted(node_columns(widest, has_gpus), inner);
                table.draw_titles(head, buffer);
                for (status, row) in nodes().zip(rows) {
                    table.draw_row(row, buffer, |column| node_cell(status, usage, column));
                }
            } else {
                let jobs = || self.jobs_in_view(pane).iter().filter_map(|id| mirror.jobs.get(id));
                let need = |field| {
                    let cells = jobs().map(|job| job_cell(job, usage, now, field, 0));
                    cells.map(|cell| cell.width()).max().unwrap_or(0)
                };
                let table = Table::fitted(job_columns(pane, has_gpus, need), inner);
                table.draw_titles(head, buffer);
                for (job, row) in jobs().zip(rows) {
                    table.draw_row(row, buffer, |column| {
                        job_cell(job, usage, now, column.field, column.width)
                    });
                }
            }
            if pane == self.focus && !view.is_empty() {
                let y = head.y + 1 + (self.scrolls[pane].chosen - view.start) as u16;
                buffer.set_style(Rect { y, height: 1, ..area }, Style::new().bold());
                "▌".fg(pane::ACCENT).render(Rect { y, height: 1, ..area }, buffer);
            }
        }
    }
}
