//! Starts `leat serve` on a free port, with its data on the build directory's disk.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub struct Broker {
    pub address: String,
    /// `None` for a broker that was running already.
    own: Option<(Child, TempDir)>,
    flags: Vec<String>,
}

impl Broker {
    /// For a scenario that any Kafka-compatible broker must pass. It uses the one at the address in
    /// `BROKER_ADDRESS` if that is set, so keep to unique names.
    pub fn any() -> Self {
        match std::env::var("BROKER_ADDRESS") {
            Ok(address) => Self {
                address,
                own: None,
                flags: Vec::new(),
            },
            Err(_) => Self::start(),
        }
    }

    /// Two shards on any machine, so that requests cross between them.
    pub fn start() -> Self {
        Self::start_with(vec!["--shards=2".into()])
    }

    /// A broker for each count of shards, numbered from 1.
    pub fn cluster(shard_counts: &[usize]) -> Vec<Self> {
        // Seeds must be known beforehand. On a loopback address of our own, any port is free.
        let host = format!("127.{}.{}", fastrand::u8(1..255), fastrand::u8(..));
        let start = |(node, shards)| {
            Self::start_with(vec![
                format!("--node-id={node}"),
                format!("--shards={shards}"),
                format!("--peer-listen={host}.{node}:19192"),
                format!("--seeds={host}.1:19192"),
            ])
        };
        (1..).zip(shard_counts).map(start).collect()
    }

    fn start_with(flags: Vec<String>) -> Self {
        let directory = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let (process, address) = serve(&directory, "127.0.0.1:0", &flags);
        let own = Some((process, directory));
        Self {
            address,
            own,
            flags,
        }
    }

    pub fn is_leat(&self) -> bool {
        self.own.is_some()
    }

    /// The most that the process has had resident.
    pub fn peak_memory_bytes(&self) -> usize {
        let (process, _) = self.own.as_ref().expect("a broker of our own");
        let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
        let mut words = status
            .split_whitespace()
            .skip_while(|word| *word != "VmHWM:");
        words.nth(1).unwrap().parse::<usize>().unwrap() << 10
    }

    pub fn signal(&self, signal: Signal) {
        let (process, _) = self.own.as_ref().expect("a broker of our own");
        kill_process(Pid::from_child(process), signal).unwrap();
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some((process, _)) = &mut self.own {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    /// Starts again once it has ended, with the same data and port.
    pub fn restart(&mut self) {
        let (process, directory) = self.own.as_mut().expect("a broker of our own");
        process.wait().unwrap();
        (*process, _) = serve(directory, &self.address, &self.flags);
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Its groups settle fast.
fn serve(directory: &TempDir, listen: &str, flags: &[String]) -> (Child, String) {
    let mut process = Command::new(env!("CARGO_BIN_EXE_leat"))
        .args(["serve", "--memory=256MiB", "--listen", listen, "--data-dir"])
        .arg(directory.path().join("data"))
        .arg("--http-listen=127.0.0.1:0")
        .arg("--group-initial-rebalance-delay=0s")
        .arg("--group-consumer-heartbeat-interval=100ms")
        .args(flags)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let log = BufReader::new(process.stderr.take().unwrap()).lines();
    let mut log = log
        .map_while(Result::ok)
        .inspect(|line| eprintln!("{line}"));
    let address = log.find_map(|line| {
        let (_, rest) = line.split_once("listening on ")?;
        rest.split([' ', ',']).next().map(str::to_owned)
    });
    thread::spawn(|| log.count());
    (
        process,
        address.expect("the broker ended before it was ready"),
    )
}
