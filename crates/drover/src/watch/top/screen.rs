//! All that the view knows, and the frame around its two pages: title, charts and keys.

use std::collections::HashSet;
use std::time::SystemTime;

use drover_model::{Job, JobId, Timestamp};
use drover_wire::watch::{Changes, SAMPLED_SHARES};
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;

use super::charts::{Amounts, Charts};
use super::job_page::JobPage;
use super::mirror::Mirror;
use super::overview::{JOBS, NODES, Overview};
use super::pane::ACCENT;
use super::usage::{Usage, User};
use super::{columns, keys};
use crate::output::count;
use crate::words::moment;

#[derive(Default)]
pub struct Screen {
    pub mirror: Mirror,
    pub usage: Usage,
    pub overview: Overview,
    pub page: Option<JobPage>,
    pub is_typing: bool,
    pub is_cut_off: bool,
    /// For one frame that is printed, and takes no keys.
    pub is_plain: bool,
    /// Rises whenever the cluster changes, and with it perhaps the reason why some job waits.
    pub revision: u64,
}

impl Screen {
    pub fn take_changes(&mut self, changes: Changes, listed: Vec<Job>) {
        self.mirror.take(changes, listed, self.page.as_ref().map(|page| page.job));
        self.overview.list(&self.mirror);
        self.page.take_if(|page| !self.mirror.jobs.contains_key(&page.job));
        (self.is_cut_off, self.revision) = (false, self.revision + 1);
    }

    /// Those that are on the screen come first, since the controller samples only so many.
    pub fn jobs_to_sample(&self) -> Vec<JobId> {
        let Overview { nodes, scrolls, .. } = &self.overview;
        let nodes: HashSet<_> = nodes[scrolls[NODES].in_view(nodes.len())].iter().collect();
        let uid = rustix::process::geteuid().as_raw();
        let mut jobs: Vec<&Job> = self.mirror.started_jobs().collect();
        jobs.sort_by_cached_key(|job| {
            std::cmp::Reverse([
                self.page.as_ref().is_some_and(|page| page.job == job.id),
                self.overview.jobs_in_view(JOBS).contains(&job.id),
                job.owner.uid == uid,
                job.nodes().any(|node| nodes.contains(node)),
            ])
        });
        jobs.iter().take(SAMPLED_SHARES).map(|job| job.id).collect()
    }

    pub fn draw(&mut self, buffer: &mut Buffer) {
        let (area, now) = (buffer.area, Timestamp::from(SystemTime::now()));
        let charts = match area.height {
            _ if area.width < 60 => 0,
            _ if self.is_plain => 3,
            ..16 => 0,
            16..22 => 3,
            22..32 => 4,
            32..44 => 6,
            44.. => 8,
        };
        let keys = u16::from(area.height > 2 && !self.is_plain);
        let heights = [
            Constraint::Length(1),
            Constraint::Length(charts),
            Constraint::Fill(1),
            Constraint::Length(keys),
        ];
        let [title, charts, body, keys] = Layout::vertical(heights).areas(area);
        let job = self.page.as_ref().and_then(|page| self.mirror.jobs.get(&page.job));
        self.draw_title(job, now, title, buffer);
        self.charts(job).draw(charts, buffer);
        keys::legend(self, keys.width.into()).render(keys, buffer);
        match self.page.as_mut().zip(job) {
            Some((page, job)) => page.draw(job, now, body, buffer),
            None => self.overview.draw(&self.mirror, &self.usage, now, body, buffer),
        }
    }

    fn draw_title(&self, job: Option<&Job>, now: Timestamp, area: Rect, buffer: &mut Buffer) {
        let mirror = &self.mirror;
        let mut parts: Vec<Span<'_>> = vec![" drover ".fg(ACCENT).reversed().bold()];
        parts.extend(self.is_cut_off.then(|| "the controller does not answer".red().bold()));
        if let Some(job) = job {
            parts.extend([format!("job {}", job.reference()).bold(), columns::job_state(job)]);
            parts.extend(columns::text(&job.owner.name).spans);
            parts.push(job.spec.name.to_string().into());
        } else {
            let is_out =
                |it: &&drover_model::NodeStatus| !it.responding || it.node.outage.is_some();
            let out = mirror.nodes.values().filter(is_out).count();
            parts.extend(columns::text(&mirror.cluster).spans.into_iter().map(Stylize::bold));
            parts.push(count(mirror.nodes.len() as u64, "node").into());
            parts.extend((out > 0).then(|| format!("{out} out").red()));
            parts.push(format!("{} running", mirror.started.len()).green());
            parts.push(format!("{} waiting", mirror.waiting_tasks).yellow());
        }
        let line: Line<'_> = parts.into_iter().flat_map(|part| [part, "  ".into()]).collect();
        let clock = format!("{} ", moment(now).rsplit(' ').next().unwrap_or_default());
        if line.width() + clock.len() <= area.width.into() {
            Line::from(clock.dim()).right_aligned().render(area, buffer);
        }
        line.render(area, buffer);
    }

    fn charts(&self, job: Option<&Job>) -> Charts<'_> {
        let usage = &self.usage;
        if let Some(job) = job {
            let (held, user) = (Amounts::of_shares(job.allocation()), User::Job(job.id));
            return Charts {
                usage,
                user,
                held,
                allocated: held,
                whole: None,
                remark: String::new(),
            };
        }
        let add = |sum: (Amounts, Amounts), more: (Amounts, Amounts)| {
            (sum.0.plus(more.0), sum.1.plus(more.1))
        };
        let amounts = self.mirror.nodes.values().map(columns::node_amounts);
        let (allocated, whole) = amounts.fold(Default::default(), add);
        let is_measured = |job: &&Job| usage.measured.contains(&job.id);
        let measured: Vec<&Job> = self.mirror.started_jobs().filter(is_measured).collect();
        let remark = match (measured.len(), self.mirror.started.len()) {
            (some, all) if some < all => format!(" {some} of {} ", count(all as u64, "job")),
            _ => String::new(),
        };
        let held = Amounts::of_shares(measured.iter().flat_map(|job| job.allocation()));
        Charts { usage, user: User::All, held, allocated, whole: Some(whole), remark }
    }
}
