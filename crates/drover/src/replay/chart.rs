//! A replay as an SVG picture: the use of the machine above, and the queue below.

use super::report::{Report, extent};
use super::simulation::History;
use super::swf::Log;

const BINS: usize = 240;
const LEFT: f64 = 64.0;
const WIDTH: f64 = 840.0;
const HEIGHT: f64 = 160.0;

/// The mean of some amount in each of equal slices of time.
struct Series {
    extent: (f64, f64),
    means: [f64; BINS],
}

impl Series {
    fn add(&mut self, from: f64, until: f64, amount: f64) {
        let scale = BINS as f64 / (self.extent.1 - self.extent.0);
        let (from, until) = ((from - self.extent.0) * scale, (until - self.extent.0) * scale);
        let bins =
            self.means.iter_mut().enumerate().take(until.ceil() as usize).skip(from as usize);
        for (bin, mean) in bins {
            *mean += amount * (until.min(bin as f64 + 1.0) - from.max(bin as f64));
        }
    }

    fn panel(&self, top: f64, title: &str, highest: f64, colour: &str) -> String {
        let (bottom, right) = (top + HEIGHT, LEFT + WIDTH);
        let mut svg =
            format!("<text x='{LEFT}' y='{}' font-weight='bold'>{title}</text>\n", top - 10.0);
        for part in [0.0, 0.5, 1.0] {
            let (y, label) = (bottom - part * HEIGHT, part * highest);
            svg += &format!("<path d='M{LEFT} {y}H{right}' stroke='#ddd'/>\n");
            svg += &format!(
                "<text x='{}' y='{}' text-anchor='end'>{label}</text>\n",
                LEFT - 8.0,
                y + 4.0
            );
        }
        let outline = self.means.iter().zip(1..).map(|(mean, bin)| {
            let y = bottom - (mean / highest).clamp(0.0, 1.0) * HEIGHT;
            format!("V{y:.1}H{:.1}", LEFT + WIDTH * f64::from(bin) / BINS as f64)
        });
        let outline: String = outline.collect();
        svg + &format!("<path d='M{LEFT} {bottom}{outline}V{bottom}Z' fill='{colour}'/>\n")
    }
}

/// The least of 2, 4, 10, 20, 40 and so on that is not below the value.
fn round_up(value: f64) -> f64 {
    let power = 10f64.powf(value.max(1.0).log10().floor());
    [2.0, 4.0].into_iter().map(|own| own * power).find(|&own| own >= value).unwrap_or(10.0 * power)
}

pub fn draw(log: &Log, history: &History, report: &Report) -> String {
    let extent = extent(log, history);
    let [mut busy, mut waiting] = [(); 2].map(|()| Series { extent, means: [0.0; BINS] });
    for (job, &end) in log.jobs.iter().zip(&history.ends) {
        waiting.add(job.submitted as f64, end, 1.0);
    }
    for stay in &history.stays {
        let share = f64::from(log.jobs[stay.job].processors) / f64::from(log.processors);
        busy.add(stay.from, stay.until, 100.0 * share);
        waiting.add(stay.from, stay.until, -1.0);
    }
    let Report { policy, jobs, mean_wait_minutes, mean_bounded_slowdown, .. } = report;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 940 500' font-family='sans-serif' font-size='13'>\n\
         <rect width='940' height='500' fill='white'/>\n\
         <text x='{LEFT}' y='28' font-size='17'>Policy {policy}, {jobs} jobs: mean wait {mean_wait_minutes:.1} minutes, \
         mean bounded slowdown {mean_bounded_slowdown:.1}</text>\n"
    );
    svg += &busy.panel(70.0, "Processors in use (%)", 100.0, "#3b75af");
    let longest = round_up(waiting.means.iter().copied().fold(0.0, f64::max));
    svg += &waiting.panel(285.0, "Jobs waiting", longest, "#d9822b");
    let hours = (extent.1 - extent.0) / 3600.0;
    let (length, unit) = if hours > 96.0 { (hours / 24.0, "Days") } else { (hours, "Hours") };
    for part in [0.0, 0.25, 0.5, 0.75, 1.0] {
        let (x, label) = (LEFT + part * WIDTH, part * length);
        svg += &format!("<text x='{x}' y='465' text-anchor='middle'>{label:.1}</text>\n");
    }
    let middle = LEFT + WIDTH / 2.0;
    svg + &format!(
        "<text x='{middle}' y='488' text-anchor='middle'>{unit} since the first job</text>\n</svg>\n"
    )
}
