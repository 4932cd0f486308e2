//! Taking the terminal over, and giving it back as it was.

use std::io;
use std::mem::ManuallyDrop;

use ratatui::backend::CrosstermBackend;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Span;
use ratatui::{DefaultTerminal, TerminalOptions, Viewport};

/// For a terminal that does not know its own size, such as a serial line.
const USUAL_SIZE: Rect = Rect::new(0, 0, 80, 24);

/// Ratatui's own clean-up would panic in reporting that the terminal has hung up.
pub struct Terminal(ManuallyDrop<DefaultTerminal>);

impl Terminal {
    pub fn take() -> io::Result<Self> {
        let mut own = Self(ManuallyDrop::new(ratatui::try_init()?));
        if Rect::from(own.0.size()?).is_empty() {
            let options = TerminalOptions { viewport: Viewport::Fixed(USUAL_SIZE) };
            *own.0 = DefaultTerminal::with_options(CrosstermBackend::new(io::stdout()), options)?;
        }
        Ok(own)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        self.0.draw(|frame| draw(frame.buffer_mut())).map(drop)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.0.show_cursor();
        let _ = ratatui::try_restore();
    }
}

/// Without colours, and without the empty lines at the end.
pub fn plain_text(buffer: &Buffer) -> String {
    let mut text = String::new();
    for row in buffer.content.chunks(buffer.area.width.max(1).into()) {
        let (mut line, mut column) = (String::new(), 0);
        while let Some(cell) = row.get(column) {
            line += cell.symbol();
            column += Span::raw(cell.symbol()).width().max(1);
        }
        text.extend([line.trim_end(), "\n"]);
    }
    format!("{}\n", text.trim_end())
}
