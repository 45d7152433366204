//! How the client commands reach a broker.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::values::period;
use crate::client::{Client, ClientOptions, Error, Profile, Protocol};

pub const DEFAULT_BROKER: &str = "127.0.0.1:9092";

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Connection")]
pub struct BrokerArgs {
    /// The broker, or several with commas between [default: the profile's, or 127.0.0.1:9092]
    #[arg(
        short,
        long,
        global = true,
        value_name = "HOST:PORT",
        env = "LEAT_BROKER"
    )]
    broker: Option<String>,

    /// A TOML file that says how to connect: broker, user, password and TLS
    #[arg(long, global = true, value_name = "FILE", env = "LEAT_PROFILE")]
    profile: Option<PathBuf>,

    /// How long to keep trying when the broker does not answer
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = period)]
    pub timeout: Duration,
}

/// For commands that move records. Administration always uses Kafka's protocol.
#[derive(clap::Args, Clone, Debug)]
pub struct DataArgs {
    #[command(flatten)]
    pub broker: BrokerArgs,

    /// native, kafka, or auto for native wherever the broker speaks it
    #[arg(long, default_value_t, help_heading = "Connection")]
    pub protocol: Protocol,
}

/// The profile in a file, or without one the default.
pub fn read_profile(path: Option<&PathBuf>) -> Result<Profile> {
    let profile = path.map(|path| Profile::read(path)).transpose()?;
    Ok(profile.unwrap_or_default())
}

impl BrokerArgs {
    /// The profile, with the broker that the flags name.
    pub fn profile(&self) -> Result<Profile> {
        let mut profile = read_profile(self.profile.as_ref())?;
        profile.broker = self.broker.clone().or(profile.broker);
        Ok(profile)
    }

    /// Whether the user has said where to connect.
    pub fn is_given(&self) -> bool {
        self.broker.is_some() || self.profile.is_some()
    }

    /// The addresses to connect to, and how.
    pub fn resolve(&self, protocol: Protocol) -> Result<(String, ClientOptions)> {
        let profile = self.profile()?;
        let options = ClientOptions {
            protocol,
            request_timeout: self.timeout,
            security: profile.security,
            ..ClientOptions::default()
        };
        Ok((profile.broker.unwrap_or(DEFAULT_BROKER.into()), options))
    }

    /// Connects, and runs `command` to its end on this thread.
    pub fn run<T>(&self, command: impl AsyncFnOnce(Client) -> Result<T>) -> Result<T> {
        self.run_over(Protocol::Kafka, command)
    }

    fn run_over<T>(
        &self,
        protocol: Protocol,
        command: impl AsyncFnOnce(Client) -> Result<T>,
    ) -> Result<T> {
        let (address, options) = self.resolve(protocol)?;
        block_on(async {
            match Client::connect(&address, options).await {
                Ok(client) => command(client).await,
                Err(error @ Error::Connection { .. }) => Err(anyhow!(
                    "{error}; start a broker with `leat serve`, or name another with -b HOST:PORT; one that needs TLS or a login needs --profile FILE"
                )),
                Err(error) => Err(error.into()),
            }
        })
    }
}

/// Runs `command` to its end on this thread, and waits for nothing that it leaves behind.
pub fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(command);
    runtime.shutdown_background();
    outcome
}

impl DataArgs {
    /// As [`BrokerArgs::run`], over the chosen protocol.
    pub fn run<T>(&self, command: impl AsyncFnOnce(Client) -> Result<T>) -> Result<T> {
        self.broker.run_over(self.protocol, command)
    }
}
