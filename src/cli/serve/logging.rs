//! The broker's log: text or JSON on standard error, with a limit on each kind of line.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tracing::callsite::Identifier;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{DefaultFields, FormatFields, Writer};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

/// Each place in the code may write this many lines at once, and then one in each interval.
const BURST_LINES: u32 = 100;
const LINE_INTERVAL: Duration = Duration::from_millis(100);
const SUMMARY_DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn start(level: Level, format: Format) {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        // Reporting that stderr is closed, on stderr, would panic.
        .log_internal_errors(false);
    let lines = match format {
        Format::Text => lines
            .with_ansi(io::stderr().is_terminal())
            .with_target(false)
            .boxed(),
        Format::Json => lines
            .json()
            .flatten_event(true)
            .with_thread_names(true)
            .boxed(),
    };
    // glommio warns if it cannot register its own buffers, which are never used.
    let levels = Targets::new()
        .with_default(level)
        .with_target("glommio", Level::ERROR);
    tracing_subscriber::registry()
        .with(lines)
        .with(RateLimit::default())
        .with(levels)
        .init();
}

#[derive(Clone, Default)]
struct RateLimit(Arc<Mutex<HashMap<Identifier, Site>>>);

/// A place in the code that logs.
struct Site {
    /// When its lines so far would have been written, at one to an interval.
    paid_until: Instant,
    /// Since the last summary: how many lines were left out, and the first of them.
    left_out: Option<(u64, String)>,
}

impl Site {
    fn new(now: Instant) -> Self {
        Self {
            paid_until: now,
            left_out: None,
        }
    }

    fn admits(&mut self, now: Instant) -> bool {
        let paid_until = self.paid_until.max(now) + LINE_INTERVAL;
        let admits = paid_until <= now + LINE_INTERVAL * BURST_LINES;
        if admits {
            self.paid_until = paid_until;
        }
        admits
    }
}

impl RateLimit {
    fn with_site<T>(&self, id: Identifier, action: impl FnOnce(&mut Site) -> T) -> T {
        let mut sites = self.0.lock().expect("a panic ends the process");
        action(sites.entry(id).or_insert_with(|| Site::new(Instant::now())))
    }

    /// From a thread of its own, since the flood may have been the last that the site logs.
    fn summarise_soon(self, id: Identifier) {
        // Without a thread to be had, only the summary is lost.
        let _ = std::thread::Builder::new()
            .name("log".into())
            .spawn(move || {
                std::thread::sleep(SUMMARY_DELAY);
                if let Some((lines, first)) = self.with_site(id, |site| site.left_out.take()) {
                    tracing::warn!(lines, first, "left out lines that came too fast");
                }
            });
    }
}

impl<S: Subscriber> Layer<S> for RateLimit {
    /// Whoever asks for debugging lines wants them all.
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let id = event.metadata().callsite();
        *event.metadata().level() >= Level::DEBUG
            || self.with_site(id.clone(), |site| {
                let admits = site.admits(Instant::now());
                if !admits {
                    let (lines, _) = site.left_out.get_or_insert_with(|| {
                        self.clone().summarise_soon(id);
                        (0, text_of(event))
                    });
                    *lines += 1;
                }
                admits
            })
    }
}

fn text_of(event: &Event<'_>) -> String {
    let mut text = String::new();
    let _ = DefaultFields::new().format_fields(Writer::new(&mut text), event);
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_gets_a_burst_then_a_trickle_and_saves_up_no_more_than_a_burst() {
        let began = Instant::now();
        let mut site = Site::new(began);
        for (seconds, admitted) in [(0, 100), (0, 0), (1, 10), (3600, 100)] {
            let now = began + Duration::from_secs(seconds);
            assert_eq!((0..1000).filter(|_| site.admits(now)).count(), admitted);
        }
    }
}
