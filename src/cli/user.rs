//! `leat user`: creates, lists and deletes users, and changes their passwords.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use serde_json::json;

use super::connect::BrokerArgs;
use super::output::{cell, print_json, print_line, print_table};
use crate::client::{Client, Password, User};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    broker: BrokerArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Create a user, who may do nothing until an ACL allows it
    Create(NewPassword),
    /// Change a user's password, and close the connections that used the old one
    Password(NewPassword),
    /// List the users that have a password
    List {
        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
    },
    /// Delete a user, and close its connections
    Delete { name: String },
}

/// No flag takes the password itself, since anyone on the machine can read a process's arguments.
#[derive(clap::Args)]
struct NewPassword {
    name: String,

    /// A file with the password [default: ask on a terminal, or else read standard input]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    args.broker.run(async |client| match &args.action {
        Action::Create(new) => {
            let name = &new.name;
            ensure!(
                !exists(&client, name).await?,
                "user {name:?} exists already; change its password with `leat user password`"
            );
            client.set_password(name, &new.read()?).await?;
            print_line(&format!("Created user {name}"))
        }
        Action::Password(new) => {
            let name = &new.name;
            ensure!(
                exists(&client, name).await?,
                "user {name:?} does not exist; make it with `leat user create`"
            );
            client.set_password(name, &new.read()?).await?;
            print_line(&format!("Changed the password of {name}"))
        }
        Action::List { json } => list(&client.users().await?, *json),
        Action::Delete { name } => {
            client.delete_user(name).await?;
            print_line(&format!("Deleted user {name}"))
        }
    })
}

async fn exists(client: &Client, name: &str) -> Result<bool> {
    Ok(client.users().await?.iter().any(|user| user.name == name))
}

fn list(users: &[User], json: bool) -> Result<()> {
    if json {
        let describe = |user: &User| {
            let mechanisms: Vec<_> = user.mechanisms.iter().map(|it| it.name()).collect();
            json!({"name": user.name, "mechanisms": mechanisms})
        };
        return print_json(&users.iter().map(describe).collect::<Vec<_>>());
    }
    let row = |user: &User| [user.name.clone(), cell(&user.mechanisms)];
    print_table(["USER", "MECHANISMS"], users.iter().map(row))
}

impl NewPassword {
    fn read(&self) -> Result<Password> {
        if let Some(path) = &self.password_file {
            return Ok(Password::read(path)?);
        }
        if !io::stdin().is_terminal() {
            return Ok(Password::read_stdin()?);
        }
        let ask = |prompt| rpassword::prompt_password(prompt).context("cannot read the password");
        let password = ask("New password: ")?;
        ensure!(password == ask("Once more: ")?, "the two passwords differ");
        Ok(Password::new(password)?)
    }
}
