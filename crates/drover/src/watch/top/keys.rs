//! What the keys do, and the line that says so. None of them changes the cluster.

use drover_model::Escaped;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::job_page::{HISTORY, JobPage, OUTPUT, WHY};
use super::overview::{JOBS, NODES, QUEUE};
use super::pane::ACCENT;
use super::screen::Screen;
use crate::watch::output_file::Stream;

const SEARCH_BYTES: usize = 64;

pub fn quits(screen: &Screen, key: KeyEvent) -> bool {
    match key.modifiers.contains(KeyModifiers::CONTROL) {
        true => key.code == KeyCode::Char('c'),
        false => matches!(key.code, KeyCode::Char('q' | 'Q')) && !screen.is_typing,
    }
}

pub fn press(screen: &mut Screen, key: KeyEvent) {
    let is_line_feed = key.code == KeyCode::Char('j') && key.modifiers == KeyModifiers::CONTROL;
    let code = if is_line_feed { KeyCode::Enter } else { key.code };
    match &mut screen.page {
        Some(_) if matches!(code, KeyCode::Esc | KeyCode::Left | KeyCode::Backspace) => {
            screen.page = None
        }
        Some(page) => on_job_page(page, code),
        None if screen.is_typing => in_search(screen, code),
        None => on_overview(screen, code),
    }
}

/// Rows downwards.
fn motion(code: KeyCode, height: usize) -> isize {
    match code {
        KeyCode::Up | KeyCode::Char('k') => -1,
        KeyCode::Down | KeyCode::Char('j') => 1,
        KeyCode::PageUp => -(height as isize),
        KeyCode::PageDown | KeyCode::Char(' ') => height as isize,
        KeyCode::Home | KeyCode::Char('g') => -isize::MAX,
        KeyCode::End | KeyCode::Char('G') => isize::MAX,
        _ => 0,
    }
}

fn next_focus(code: KeyCode, focus: usize) -> usize {
    match code {
        KeyCode::Tab => (focus + 1) % 3,
        KeyCode::BackTab => (focus + 2) % 3,
        _ => focus,
    }
}

fn section(code: KeyCode) -> Option<usize> {
    match code {
        KeyCode::Char('w') => Some(WHY),
        KeyCode::Char('h') => Some(HISTORY),
        KeyCode::Char('o') => Some(OUTPUT),
        _ => None,
    }
}

fn on_job_page(page: &mut JobPage, code: KeyCode) {
    page.focus = section(code).unwrap_or(next_focus(code, page.focus));
    let down = motion(code, page.heights[page.focus]);
    let scrolled = &mut page.scrolled[page.focus];
    *scrolled = scrolled.saturating_add_signed(if page.focus == WHY { down } else { -down });
    if code == KeyCode::Char('e') {
        page.stream = if page.stream == Stream::Output { Stream::Error } else { Stream::Output };
        (page.focus, page.output, page.scrolled[OUTPUT]) = (OUTPUT, None, 0);
    }
}

fn in_search(screen: &mut Screen, code: KeyCode) {
    let search = &mut screen.overview.search;
    match code {
        KeyCode::Char(letter) if search.len() < SEARCH_BYTES => search.push(letter),
        KeyCode::Backspace => _ = search.pop(),
        KeyCode::Esc => search.clear(),
        _ => {}
    }
    screen.is_typing = !matches!(code, KeyCode::Esc | KeyCode::Enter);
    screen.overview.list(&screen.mirror);
}

fn on_overview(screen: &mut Screen, code: KeyCode) {
    let overview = &mut screen.overview;
    overview.focus = next_focus(code, overview.focus);
    let rows = [overview.nodes.len(), overview.jobs.len(), overview.queue.len()][overview.focus];
    let scroll = &mut overview.scrolls[overview.focus];
    let chosen = scroll.chosen.saturating_add_signed(motion(code, scroll.height));
    scroll.chosen = chosen.min(rows.saturating_sub(1));
    let opens = matches!(code, KeyCode::Enter | KeyCode::Right);
    match code {
        KeyCode::Char('/') => screen.is_typing = true,
        KeyCode::Char('u') => overview.only_own = !overview.only_own,
        KeyCode::Esc => (overview.search, overview.only_own) = (String::new(), false),
        _ if opens && overview.focus == NODES => {
            let node = overview.nodes.get(overview.scrolls[NODES].chosen);
            overview.search = node.map(|name| name.to_string()).unwrap_or_default();
            overview.focus = JOBS;
        }
        _ => {
            let usual = if overview.focus == QUEUE { WHY } else { OUTPUT };
            let wanted = overview.chosen_job().zip(section(code).or(opens.then_some(usual)));
            screen.page = wanted.map(|(job, focus)| JobPage::new(job, focus));
            return;
        }
    }
    overview.list(&screen.mirror);
}

/// As many as fit, the most needed first.
pub fn legend(screen: &Screen, width: usize) -> Line<'static> {
    let overview = &screen.overview;
    let search = format!(" /{}", Escaped(overview.search.as_bytes()));
    let mut line = Line::default();
    let keys: &[(&str, &str)] = match &screen.page {
        Some(_) => &[
            ("q", "quit"),
            ("esc", "back"),
            ("↑↓", "scroll"),
            ("w", "why"),
            ("h", "history"),
            ("o", "output"),
            ("e", "stdout/stderr"),
        ],
        None if screen.is_typing => {
            line.extend([search.yellow(), " ".reversed(), " ".into()]);
            &[("enter", "keep"), ("esc", "clear")]
        }
        None if overview.only_own || !overview.search.is_empty() => {
            line.extend((!overview.search.is_empty()).then(|| (search + " ").yellow()));
            line.extend(overview.only_own.then(|| " mine ".yellow()));
            &[
                ("q", "quit"),
                ("esc", "show all"),
                ("↑↓", "move"),
                ("tab", "pane"),
                ("enter", "open"),
            ]
        }
        None if overview.focus == NODES => &[
            ("q", "quit"),
            ("↑↓", "move"),
            ("tab", "pane"),
            ("enter", "its jobs"),
            ("/", "find"),
            ("u", "mine"),
        ],
        None => &[
            ("q", "quit"),
            ("↑↓", "move"),
            ("tab", "pane"),
            ("enter", "output, history, why"),
            ("/", "find"),
            ("u", "mine"),
        ],
    };
    for (key, meaning) in keys {
        let spans = [format!(" {key}").fg(ACCENT).bold(), format!(" {meaning} ").into()];
        if line.width() + spans.iter().map(Span::width).sum::<usize>() <= width {
            line.extend(spans);
        }
    }
    line
}
