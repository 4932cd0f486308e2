//! Titled panes, stacked: sharing the height, scrolling, and tables that fit any width.

use std::ops::Range;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Widget};

pub const ACCENT: Color = Color::Cyan;
/// A title, the names of the columns, and one row.
const LEAST_HEIGHT: usize = 3;

/// Which rows of a list are in view, and which is chosen.
#[derive(Default, Clone, Copy)]
pub struct Scroll {
    pub chosen: usize,
    first: usize,
    pub height: usize,
}

impl Scroll {
    pub fn fit(&mut self, rows: usize, height: usize) -> Range<usize> {
        (self.chosen, self.height) = (self.chosen.min(rows.saturating_sub(1)), height);
        let lowest = (self.chosen + 1).saturating_sub(height.max(1));
        self.first = self.first.clamp(lowest, self.chosen).min(rows.saturating_sub(height));
        self.in_view(rows)
    }

    pub fn in_view(&self, rows: usize) -> Range<usize> {
        self.first.min(rows)..(self.first + self.height).min(rows)
    }
}

/// Each pane gets what it wants if there is room. Otherwise the one in focus grows twice as fast as
/// the others, and in a very low window it is alone.
pub fn stack(area: Rect, wants: [usize; 3], focus: usize) -> [Rect; 3] {
    let is_alone = usize::from(area.height) < 3 * LEAST_HEIGHT;
    let mut heights = wants.map(|wants| if is_alone { 0 } else { wants.min(LEAST_HEIGHT) as u16 });
    let mut left = area.height - heights.iter().sum::<u16>();
    let turns = if is_alone { &[focus][..] } else { &[focus, 0, 1, 2] };
    for &pane in turns.iter().cycle().take(turns.len() * usize::from(left)) {
        if left > 0 && usize::from(heights[pane]) < wants[pane] {
            (heights[pane], left) = (heights[pane] + 1, left - 1);
        }
    }
    // Spare lines set the panes apart.
    let gap = u16::from(left >= 2 && !is_alone);
    let mut top = area.y;
    heights.map(|height| {
        let pane = Rect { y: top.min(area.bottom()), height, ..area };
        top += height + gap;
        pane
    })
}

/// Draws the rule with the title, and returns the room below it.
pub fn frame(title: &str, remark: &str, has_focus: bool, area: Rect, buffer: &mut Buffer) -> Rect {
    let rule = if has_focus { Style::new().fg(ACCENT) } else { Style::new().dim() };
    let remark = if remark.is_empty() { String::new() } else { format!("{remark} ") };
    let title = vec!["─".into(), format!(" {title} ").bold().not_dim(), remark.reset()];
    let block = Block::new().borders(Borders::TOP).border_style(rule).title(Line::from(title));
    let inner = block.inner(area);
    block.render(area, buffer);
    Rect { x: inner.x + 1, width: inner.width.saturating_sub(2), ..inner }
}

#[derive(Clone, Copy)]
pub struct Column<F> {
    pub field: F,
    pub title: &'static str,
    pub width: usize,
    /// It takes spare room, up to this width.
    pub widest: usize,
    /// In a narrow window, the highest numbers are left out first.
    pub rank: u8,
    pub is_right_aligned: bool,
}

impl<F> Column<F> {
    pub fn left(field: F, title: &'static str, width: usize, rank: u8) -> Self {
        Self { field, title, width, widest: width, rank, is_right_aligned: false }
    }

    pub fn right(field: F, title: &'static str, width: usize, rank: u8) -> Self {
        Self { is_right_aligned: true, ..Self::left(field, title, width, rank) }
    }

    pub fn up_to(self, widest: usize) -> Self {
        Self { widest, ..self }
    }
}

pub struct Table<F> {
    columns: Vec<Column<F>>,
    gap: usize,
}

impl<F: Copy> Table<F> {
    pub fn fitted(mut columns: Vec<Column<F>>, area: Rect) -> Self {
        let gap = if area.width < 100 { 1 } else { 2 };
        let room = usize::from(area.width) + gap;
        let taken = |columns: &[Column<F>]| columns.iter().map(|it| it.width + gap).sum::<usize>();
        while columns.len() > 1 && taken(&columns) > room {
            let least = columns.iter().enumerate().max_by_key(|(_, column)| column.rank);
            columns.remove(least.map_or(0, |(place, _)| place));
        }
        let mut spare = room.saturating_sub(taken(&columns));
        while spare > 0 && columns.iter().any(|column| column.width < column.widest) {
            for column in columns.iter_mut().filter(|it| it.width < it.widest).take(spare) {
                (column.width, spare) = (column.width + 1, spare - 1);
            }
        }
        Self { columns, gap }
    }

    pub fn draw_titles(&self, area: Rect, buffer: &mut Buffer) {
        self.draw_row(area, buffer, |column| column.title.dim().into());
    }

    pub fn draw_row(
        &self,
        area: Rect,
        buffer: &mut Buffer,
        cell: impl Fn(&Column<F>) -> Line<'static>,
    ) {
        let mut x = area.x;
        for column in &self.columns {
            let place = Rect { x, width: column.width as u16, ..area }.intersection(area);
            let line = cell(column);
            let is_cut = line.width() > column.width;
            match column.is_right_aligned && !is_cut {
                true => line.right_aligned().render(place, buffer),
                false => line.render(place, buffer),
            }
            if is_cut && !place.is_empty() {
                // The last cell may be the second half of a wide letter.
                let start = place.right().saturating_sub(2).max(place.x);
                let is_wide = Line::from(buffer[(start, place.y)].symbol()).width() > 1;
                buffer[(if is_wide { start } else { place.right() - 1 }, place.y)].set_symbol("…");
            }
            x = x.saturating_add((column.width + self.gap) as u16);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn panes_share_any_height_and_none_is_crowded_out_while_there_is_room() {
        for height in 0..40 {
            let area = Rect::new(0, 5, 80, height);
            let panes = stack(area, [100, 4, 100], 2);
            assert_eq!(panes.iter().map(|pane| pane.height).sum::<u16>(), height);
            assert!(panes.iter().all(|pane| pane.bottom() <= area.bottom()));
            assert!(panes.iter().all(|pane| pane.height <= panes[2].height));
            assert!(height < 9 || panes.iter().all(|pane| pane.height >= 3));
        }
    }
}
