//! Sparklines and meters. A value that was not measured is a blank, and a measured zero a low bar.

use drover_model::NodeShare;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Widget};

use super::usage::{METERS, Meter, Usage, User};
use crate::net::chart::EIGHTHS;
use crate::words::amount;

const MEGABYTE: f64 = (1 << 20) as f64;
/// A trickle of traffic must not fill its chart.
const LEAST_NETWORK_SCALE: f64 = 10_240.0;

/// Of CPUs, memory and GPUs.
#[derive(Clone, Copy, Default)]
pub struct Amounts {
    pub cpus: u64,
    pub memory_mb: u64,
    pub gpus: u64,
}

impl Amounts {
    pub fn plus(self, more: Self) -> Self {
        Self {
            cpus: self.cpus + more.cpus,
            memory_mb: self.memory_mb.saturating_add(more.memory_mb),
            gpus: self.gpus + more.gpus,
        }
    }

    pub fn of_shares<'a>(shares: impl IntoIterator<Item = &'a NodeShare>) -> Self {
        let amounts = shares.into_iter().map(|share| Self {
            cpus: share.cpus.len().into(),
            memory_mb: share.memory_mb,
            gpus: share.gpus.len() as u64,
        });
        amounts.fold(Self::default(), Self::plus)
    }

    /// What fills a chart, unless more is used.
    fn scale(self, meter: Meter) -> f64 {
        match meter {
            Meter::Cpu => self.cpus as f64,
            Meter::Memory => self.memory_mb as f64 * MEGABYTE,
            Meter::Gpu => 100.0,
            Meter::Network => LEAST_NETWORK_SCALE,
        }
    }

    pub fn shown(self, meter: Meter) -> Option<String> {
        match meter {
            Meter::Cpu => Some(self.cpus.to_string()),
            Meter::Memory if self.memory_mb == 0 => Some("0".to_owned()),
            Meter::Memory => Some(size(self.scale(meter)).replace(".00", "").replace(".0G", "G")),
            Meter::Gpu => Some(self.gpus.to_string()),
            Meter::Network => None,
        }
    }
}

/// `1.50G`: at most five columns.
fn size(bytes: f64) -> String {
    amount(bytes).replace("iB", "").replace(' ', "")
}

impl Meter {
    fn title(self) -> &'static str {
        ["CPU", "Memory", "GPU", "Network"][self as usize]
    }

    pub fn colour(self) -> Color {
        [Color::Green, Color::Magenta, Color::Yellow, Color::Cyan][self as usize]
    }

    fn shown(self, value: f64) -> String {
        match self {
            Self::Cpu if value >= 99.95 => format!("{value:.0}"),
            Self::Cpu if value >= 9.995 => format!("{value:.1}"),
            Self::Cpu => format!("{value:.2}"),
            Self::Memory => size(value),
            Self::Gpu => format!("{value:.0}%"),
            Self::Network => size(value) + "/s",
        }
    }

    /// The columns that a value takes.
    pub fn width(self) -> usize {
        [4, 5, 4, 7][self as usize]
    }
}

/// From the top row down.
fn bars(series: &[Option<f64>], scale: f64, height: usize) -> impl Iterator<Item = String> {
    let scale = series.iter().flatten().copied().fold(scale, f64::max);
    let eighths = move |value: f64| ((value / scale * (height * 8) as f64).round() as usize).max(1);
    (0..height).rev().map(move |row| {
        let bar = |value: &Option<f64>| value.map_or(0, eighths).saturating_sub(row * 8).min(8);
        series.iter().map(|value| EIGHTHS[bar(value)]).collect()
    })
}

/// The latest value, after as much of a sparkline as fits.
pub fn cell(
    usage: &Usage,
    user: &User,
    meter: Meter,
    held: Amounts,
    width: usize,
) -> Line<'static> {
    let series = usage.series(user, meter, width.saturating_sub(meter.width() + 1));
    let value = usage.latest(user, meter).map(|value| meter.shown(value)).unwrap_or_default();
    let line: String = bars(&series, held.scale(meter), 1).collect();
    let room = width - series.len();
    Line::from(vec![line.fg(meter.colour()), format!("{value:>room$}").into()])
}

/// How much of something is allocated.
pub fn gauge(part: u64, whole: u64, meter: Meter, width: usize) -> [Span<'static>; 2] {
    let filled = (part.min(whole) as f64 / whole.max(1) as f64 * width as f64).ceil() as usize;
    ["━".repeat(filled).fg(meter.colour()), "─".repeat(width - filled).dim()]
}

/// The four charts, side by side.
pub struct Charts<'a> {
    pub usage: &'a Usage,
    pub user: User,
    /// By the jobs that were measured.
    pub held: Amounts,
    pub allocated: Amounts,
    /// The cluster's, if the charts are of more than one job.
    pub whole: Option<Amounts>,
    /// Under the network's chart, which has no allocation.
    pub remark: String,
}

impl Charts<'_> {
    pub fn draw(&self, area: Rect, buffer: &mut Buffer) {
        let areas: [Rect; 4] = Layout::horizontal([Constraint::Fill(1); 4]).areas(area);
        for (meter, area) in METERS.into_iter().zip(areas) {
            let value = self.usage.latest(&self.user, meter);
            let value = value.map(|value| format!("{} ", meter.shown(value))).unwrap_or_default();
            let title =
                vec![format!(" {} ", meter.title()).fg(meter.colour()).bold(), value.into()];
            let plain = Style::new().not_dim();
            let block = Block::bordered()
                .border_type(BorderType::Rounded)
                .border_style(Style::new().dim())
                .title(Line::from(title).patch_style(plain))
                .title_bottom(Line::from(self.caption(meter, area.width)).right_aligned());
            let inner = block.inner(area);
            block.render(area, buffer);
            let series = self.usage.series(&self.user, meter, inner.width.into());
            let lines = bars(&series, self.held.scale(meter), inner.height.into());
            for (line, row) in lines.zip(inner.rows()) {
                line.fg(meter.colour()).render(row, buffer);
            }
        }
    }

    fn caption(&self, meter: Meter, width: u16) -> String {
        let whole = self.whole.and_then(|whole| whole.shown(meter));
        let amounts = match (self.allocated.shown(meter), whole) {
            _ if meter == Meter::Gpu && self.whole.unwrap_or(self.allocated).gpus == 0 => {
                return " none ".to_owned();
            }
            (Some(part), Some(whole)) => format!("{part}/{whole}"),
            (Some(part), None) => part,
            (None, _) => return self.remark.clone(),
        };
        let captions = [" allocated ", " alloc ", " "].map(|word| format!(" {amounts}{word}"));
        captions.into_iter().find(|caption| caption.len() + 2 <= width.into()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_unmeasured_value_is_blank_and_a_zero_is_not() {
        let series = [None, Some(0.0), Some(1.0), Some(1.5), Some(2.0)];
        assert_eq!(super::bars(&series, 2.0, 2).collect::<Vec<_>>(), ["   ▄█", " ▁███"]);
        assert_eq!(super::bars(&[Some(0.0)], 0.0, 1).collect::<Vec<_>>(), ["▁"]);
    }
}
