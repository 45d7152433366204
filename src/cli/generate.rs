//! `leat generate`: the files that a package holds, made from the flags so that none can be stale.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Arg, Args as _, Command, CommandFactory};
use clap_complete::Shell;

use super::{Cli, serve};

const CONFIG_HEAD: &str = "\
# The settings of `leat serve`, which reads them when it starts. Each key is also a flag and a
# LEAT_* variable, and those win over this file.
#
# A key that is commented out shows its default or, in capitals, the form of its value.
# `leat doctor --config FILE` checks this file, and the machine against it.
";
const PACKAGED_DATA_DIR: &str = "/var/lib/leat";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    file: File,
}

#[derive(clap::Subcommand)]
enum File {
    /// Print a configuration file with every setting and its meaning
    Config,
    /// Print a shell's completion script
    Completions { shell: Shell },
    /// Write a man page for each command
    Man { dir: PathBuf },
}

pub fn run(args: Args) -> Result<()> {
    let mut text = Vec::new();
    match args.file {
        File::Config => text = config().into(),
        File::Completions { shell } => {
            clap_complete::generate(shell, &mut Cli::command(), "leat", &mut text)
        }
        File::Man { dir } => std::fs::create_dir_all(&dir)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &dir))
            .with_context(|| format!("cannot write to {}", dir.display()))?,
    }
    Ok(io::stdout().write_all(&text)?)
}

fn config() -> String {
    let command = serve::Args::augment_args(Command::new("serve"));
    let flags = command
        .get_arguments()
        .filter(|flag| flag.get_id() != "config");
    flags.fold(CONFIG_HEAD.into(), |text, flag| text + &entry(flag))
}

fn entry(flag: &Arg) -> String {
    let key = flag.get_long().expect("every setting is a long flag");
    let mut help = flag.get_help().map(ToString::to_string).unwrap_or_default();
    let choices = flag.get_possible_values();
    if !choices.is_empty() && !flag.is_hide_possible_values_set() {
        let choices: Vec<_> = choices.iter().map(|choice| choice.get_name()).collect();
        help += &format!(" [one of: {}]", choices.join(", "));
    }
    let default = flag.get_default_values().first().and_then(|it| it.to_str());
    let form = flag.get_value_names().and_then(|names| names.first());
    let line = match default.or(form.map(|it| it.as_str())).unwrap_or_default() {
        _ if key == "data-dir" => format!("{key} = {PACKAGED_DATA_DIR:?}"),
        bare @ ("true" | "false") => format!("#{key} = {bare}"),
        bare if bare.parse::<u64>().is_ok() => format!("#{key} = {bare}"),
        text => format!("#{key} = {text:?}"),
    };
    format!("\n# {}\n{line}\n", help.replace('\n', "\n# "))
}
