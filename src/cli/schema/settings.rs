//! `leat schema config` and `leat schema mode`. Each prints what is in force afterwards.

use anyhow::Result;
use serde_json::json;

use crate::cli::output::{cell, print_json, print_line, print_table};
use crate::client::registry::Registry;
use crate::schema::{Config, Level, Mode};

#[derive(clap::Args)]
pub struct ConfigArgs {
    /// [default: every subject without a setting of its own]
    subject: Option<String>,

    /// none, backward, forward or full; the last three also with -transitive
    #[arg(long, value_name = "LEVEL")]
    compatibility: Option<Level>,

    /// Whether every schema is normalised, asked for or not
    #[arg(long, value_name = "BOOL")]
    normalize: Option<bool>,

    /// Return to the inherited settings
    #[arg(long, conflicts_with_all = ["compatibility", "normalize"])]
    reset: bool,

    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct ModeArgs {
    /// [default: every subject without a mode of its own]
    subject: Option<String>,

    /// readwrite, readonly, readonly-override or import
    #[arg(long, value_name = "MODE")]
    set: Option<Mode>,

    /// Allow import mode although there are schemas already
    #[arg(long, requires = "set")]
    force: bool,

    /// Return to the inherited mode
    #[arg(long, conflicts_with = "set")]
    reset: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl ConfigArgs {
    pub fn run(self, registry: &Registry) -> Result<()> {
        let subject = self.subject.as_deref();
        let wanted = Config {
            level: self.compatibility,
            normalize: self.normalize,
        };
        if self.reset {
            registry.reset_config(subject)?;
        } else if wanted != Config::default() {
            registry.set_config(subject, wanted)?;
        }
        let config = registry.config(subject, true)?;
        let normalize = config.normalize.unwrap_or(false);
        if self.json {
            return print_json(&json!({"compatibility": config.level, "normalize": normalize}));
        }
        let row = [cell(config.level), normalize.to_string()];
        print_table(["COMPATIBILITY", "NORMALIZE"], [row])
    }
}

impl ModeArgs {
    pub fn run(self, registry: &Registry) -> Result<()> {
        let subject = self.subject.as_deref();
        if self.reset {
            registry.reset_mode(subject)?;
        } else if let Some(mode) = self.set {
            registry.set_mode(subject, mode, self.force)?;
        }
        let mode = registry.mode(subject, true)?;
        match self.json {
            true => print_json(&json!({"mode": mode})),
            false => print_line(&mode.to_string()),
        }
    }
}
