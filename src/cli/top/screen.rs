//! The live view: it takes over the terminal, and gives it back however it ends.

use std::io::{self, Write};
use std::pin::pin;

use anyhow::Result;
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::style::{Attribute, Print, SetAttribute};
use crossterm::terminal::{self, Clear, ClearType};
use crossterm::{cursor, execute, queue};
use tokio::sync::mpsc;

use super::summary::Summary;
use super::view::{self, Order};
use crate::cli::signals::stop_request;

pub struct Screen {
    summary: Option<Summary>,
    order: Order,
}

impl Screen {
    pub fn open() -> Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self {
            summary: None,
            order: Order::Busiest,
        };
        execute!(
            io::stdout(),
            terminal::EnterAlternateScreen,
            terminal::DisableLineWrap,
            cursor::Hide
        )?;
        Ok(screen)
    }

    /// Shows each summary that `next` yields, until the user quits.
    pub async fn show(mut self, mut next: impl AsyncFnMut() -> Summary) -> Result<()> {
        let (sender, mut events) = mpsc::unbounded_channel();
        std::thread::spawn(
            move || {
                while event::read().is_ok_and(|event| sender.send(event).is_ok()) {}
            },
        );
        let mut stop_request = pin!(stop_request()?);
        loop {
            let mut coming = pin!(next());
            self.summary = Some(loop {
                self.draw()?;
                tokio::select! {
                    summary = &mut coming => break summary,
                    event = events.recv() => if !event.is_some_and(|it| self.carries_on_after(&it)) {
                        return Ok(());
                    },
                    () = &mut stop_request => return Ok(()),
                }
            });
        }
    }

    fn carries_on_after(&mut self, event: &Event) -> bool {
        let Event::Key(key) = event else { return true };
        match key.code {
            KeyCode::Char('q') | KeyCode::Esc => return false,
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            KeyCode::Char('n') => self.order = Order::Name,
            KeyCode::Char('b') => self.order = Order::Busiest,
            _ => {}
        }
        true
    }

    /// A frame is one write, so that it does not flicker.
    fn draw(&self) -> Result<()> {
        let (width, height) = terminal::size()?;
        let mut lines = match &self.summary {
            Some(summary) => view::lines(summary, self.order, height.into()),
            None => vec!["Measuring".into()],
        };
        lines[0] += match self.order {
            Order::Busiest => "   n: by name  q: quit",
            Order::Name => "   b: busiest first  q: quit",
        };
        lines.resize(height.into(), String::new());
        let (mut frame, mut is_heading) = (Vec::new(), false);
        for (row, line) in (0..).zip(&lines) {
            let style = if is_heading {
                Attribute::Reverse
            } else {
                Attribute::Reset
            };
            let shown: String = line.chars().take(width.into()).collect();
            queue!(
                frame,
                cursor::MoveTo(0, row),
                Clear(ClearType::UntilNewLine),
                SetAttribute(style),
                Print(shown),
                SetAttribute(Attribute::Reset)
            )?;
            is_heading = line.is_empty();
        }
        io::stdout().write_all(&frame)?;
        Ok(io::stdout().flush()?)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // A terminal that has gone needs no restoring.
        let _ = execute!(
            io::stdout(),
            cursor::Show,
            terminal::EnableLineWrap,
            terminal::LeaveAlternateScreen
        );
        let _ = terminal::disable_raw_mode();
    }
}
