//! The life of a broker process: checking the machine, starting shards, and stopping cleanly.

mod accept;
mod at_rest;
mod data_dir;
mod door;
mod exposure;
mod listener;
mod machine;
mod shards;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use sd_notify::NotifyState;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use self::accept::Entrance;
pub use self::at_rest::{Access, AtRest, at_rest};
pub use self::data_dir::does_direct_io;
use self::door::Door;
use self::listener::Listener;
pub use self::listener::{HttpListen, check_settings};
use self::machine::Resources;
pub use self::machine::{choose_cores, require_io_uring, share_memory};
use self::shards::Shards;
use crate::broker::{Authentication, Options};
use crate::http;
pub use crate::runtime::ZeroCopy;
use crate::security::Certificates;

#[derive(Clone, Debug)]
pub struct Settings {
    pub data_dir: PathBuf,
    pub listen: SocketAddr,
    pub advertise: Option<(String, u16)>,
    pub http_listen: HttpListen,
    pub cores: Option<Vec<usize>>,
    pub shards: Option<usize>,
    pub memory_bytes: Option<u64>,
    pub node_id: i32,
    pub peer_listen: Option<SocketAddr>,
    pub peer_advertise: Option<(String, u16)>,
    pub seeds: Vec<(String, u16)>,
    pub cluster_secret_file: Option<PathBuf>,
    pub rack: Option<String>,
    pub abandon_lost_data: bool,
    pub allow_anonymous: bool,
    pub authentication: Option<Authentication>,
    pub certificates: Option<Certificates>,
    pub auto_create_topics: bool,
    pub transaction_timeout_max: Duration,
    pub default_partitions: i32,
    pub zero_copy: ZeroCopy,
    pub scrub_period: Option<Duration>,
    pub groups: crate::groups::Settings,
}

/// One line: the cause and, where there is one, the cure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ServeError(String);

impl ServeError {
    fn new(message: impl ToString) -> Self {
        Self(message.to_string())
    }
}

/// What the main thread waits for.
enum Event {
    Ready,
    Signal,
    Stopped,
    Failed(ServeError),
}

/// Runs a broker until SIGTERM or SIGINT. The process should then exit, as the shards live on.
pub fn run(settings: Settings) -> Result<(), ServeError> {
    crate::runtime::keep_freed_memory();
    let (events, next_event) = mpsc::channel();
    let mut signals = Signals::new([SIGTERM, SIGINT]).map_err(ServeError::new)?;
    let on_signal = events.clone();
    std::thread::spawn(move || {
        signals
            .forever()
            .try_for_each(|_| on_signal.send(Event::Signal))
    });

    check_settings(&settings)?;
    let resources = Resources::survey(&settings)?;
    let lock = data_dir::claim(&settings.data_dir)?;
    let warnings = exposure::warnings(&settings);
    let listener = Listener::bind(settings.listen, "--listen")?;
    let peers = listener::bind_for_peers(&settings)?;
    let door = settings.certificates.clone().map(Door::start).transpose();
    let entrance = Entrance {
        connections_max: resources.connections_max,
        requires_login: settings.authentication.is_some(),
        door: door.map_err(ServeError::new)?,
    };
    let http_shards = http::Shards::default();
    let mut http_address = None;
    if let Some((address, listener)) = listener::bind_for_http(settings.http_listen)? {
        let terms = http::Terms {
            connections_max: resources.http_connections_max,
            authentication: settings.authentication.clone(),
            certificates: settings.certificates.clone(),
        };
        http::start(listener, http_shards.clone(), terms)
            .map_err(|error| ServeError::new(format!("cannot serve HTTP: {error}")))?;
        http_address = Some(address);
    }
    let (advertised_host, advertised_port) =
        listener::advertised(listener.address(), settings.advertise);
    let peer_address = peers.as_ref().map(|it| {
        let (host, port) = listener::advertised(it.address(), settings.peer_advertise);
        tracing::info!("other brokers may connect to {}", it.address());
        dialable(&host, port)
    });
    let options = Arc::new(Options {
        node_id: settings.node_id,
        advertised_host,
        advertised_port,
        peer_address,
        seeds: settings
            .seeds
            .iter()
            .map(|(host, port)| dialable(host, *port))
            .collect(),
        rack: settings.rack,
        abandon_lost_data: settings.abandon_lost_data,
        data_dir: settings.data_dir,
        auto_create_topics: settings.auto_create_topics,
        transaction_timeout_max: settings.transaction_timeout_max,
        default_partitions: settings.default_partitions,
        zero_copy: settings.zero_copy,
        scrub_period: settings.scrub_period,
        groups: settings.groups,
        authentication: settings.authentication,
        certificates: settings.certificates,
        shard_memory_bytes: resources.shard_memory_bytes,
    });
    let mut announce_http = || {
        http_address
            .take()
            .inspect(|address| tracing::info!("serving HTTP at {address}"));
    };
    // One with peers may wait long for them. One that is alone and cannot start says only why.
    if peers.is_some() {
        announce_http();
    }
    let shards = Shards::start(&resources, options, lock, peers, &events)?;
    match next_event.recv().expect("a sender is held here") {
        Event::Failed(error) => return Err(error),
        Event::Ready => {}
        // It may wait for its seeds for ever, and has acknowledged nothing yet.
        Event::Signal | Event::Stopped => return Ok(()),
    }
    let address = listener.address();
    accept::start(listener.listen()?, shards.mailboxes(), entrance);
    announce_http();
    http_shards.open(shards.mailboxes());
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    let (count, memory_mib) = (resources.cores.len(), resources.shard_memory_bytes >> 20);
    let noun = if count == 1 { "shard" } else { "shards" };
    tracing::info!("listening on {address} with {count} {noun} of {memory_mib} MiB");
    tell_systemd(NotifyState::Ready);

    let mut running = count;
    let mut stopping = false;
    while running > 0 {
        match next_event.recv().expect("a sender is held here") {
            Event::Signal if stopping => {
                return Err(ServeError::new(
                    "stopped early by a second signal; nothing acknowledged is lost",
                ));
            }
            Event::Signal => {
                stopping = true;
                tell_systemd(NotifyState::Stopping);
                shards.stop(&events);
            }
            Event::Ready => {}
            Event::Stopped => running -= 1,
            Event::Failed(error) => return Err(error),
        }
    }
    tracing::info!("stopped");
    Ok(())
}

/// Does nothing unless the process was started with `NOTIFY_SOCKET`.
fn tell_systemd(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

fn dialable(host: &str, port: u16) -> String {
    match host.contains(':') {
        true => format!("[{host}]:{port}"),
        false => format!("{host}:{port}"),
    }
}
