//! What this process may use: cores, memory, descriptors and io_uring.

use std::io::ErrorKind;
use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::{ServeError, Settings};
use crate::runtime::{TLS_SESSION_BYTES, check_io_uring};
use crate::{http, link};

const SHARD_MEMORY_BYTES_MIN: u64 = 32 << 20;
/// Rings, journals, and files in the middle of being opened or replaced.
const DESCRIPTORS_PER_SHARD: usize = 96;
const CONNECTION_BYTES: usize = link::BUFFER_BYTES + (4 << 10);

pub struct Resources {
    /// One for each shard.
    pub cores: Vec<usize>,
    pub shard_memory_bytes: usize,
    pub shard_open_files: usize,
    pub connections_max: usize,
    pub http_connections_max: usize,
}

impl Resources {
    pub fn survey(settings: &Settings) -> Result<Self, ServeError> {
        require_io_uring()?;
        let cores = choose_cores(settings.cores.as_deref(), settings.shards)?;
        let shard_memory_bytes = share_memory(settings.memory_bytes, cores.len())?;
        let memory_bytes = shard_memory_bytes * cores.len() as u64;
        // Storage's descriptors are set aside, so that no crowd of clients can stop the log.
        let descriptors = raise_descriptor_limit();
        let shard_open_files = (descriptors / 4 / cores.len()).clamp(4, 16384);
        let fixed = cores.len() * (shard_open_files + DESCRIPTORS_PER_SHARD);
        let for_clients = descriptors.checked_sub(fixed).filter(|left| *left > 0).ok_or_else(|| {
            ServeError::new(format!("{descriptors} open files are too few for {} shards: raise the limit (ulimit -n), or give fewer --shards", cores.len()))
        })?;
        let http_connections_max = (for_clients / 8).clamp(1, http::CONNECTIONS_MAX);
        let connection_bytes =
            CONNECTION_BYTES + usize::from(settings.certificates.is_some()) * TLS_SESSION_BYTES;
        Ok(Self {
            cores,
            http_connections_max,
            shard_memory_bytes: shard_memory_bytes as usize,
            shard_open_files,
            connections_max: (for_clients - http_connections_max)
                .min((memory_bytes as usize / 16 + (8 << 20)) / connection_bytes),
        })
    }
}

pub fn require_io_uring() -> Result<(), ServeError> {
    check_io_uring().map_err(|error| {
        ServeError::new(match error.kind() {
            ErrorKind::PermissionDenied | ErrorKind::Unsupported => format!(
                "io_uring is denied ({error}): in a container, use a seccomp profile that allows it; on a host, set kernel.io_uring_disabled=0"
            ),
            ErrorKind::OutOfMemory => format!("cannot set up io_uring ({error}): raise the memlock limit (ulimit -l) to 8 MiB"),
            _ => format!("cannot set up io_uring ({error}): Linux 6.1 or later is needed"),
        })
    })
}

/// One for each shard.
pub fn choose_cores(
    chosen: Option<&[usize]>,
    shards: Option<usize>,
) -> Result<Vec<usize>, ServeError> {
    let allowed = sched_getaffinity(None).map_err(ServeError::new)?;
    let allowed: Vec<_> = (0..CpuSet::MAX_CPU)
        .filter(|core| allowed.is_set(*core))
        .collect();
    let cores = chosen.unwrap_or(&allowed);
    if let Some(core) = cores.iter().find(|core| !allowed.contains(core)) {
        return Err(ServeError::new(format!(
            "this process may not run on core {core}: give --cores from {allowed:?}"
        )));
    }
    Ok(cores
        .iter()
        .copied()
        .cycle()
        .take(shards.unwrap_or(cores.len()))
        .collect())
}

/// The bytes that each of `shard_count` shards gets.
pub fn share_memory(chosen_bytes: Option<u64>, shard_count: usize) -> Result<u64, ServeError> {
    let least_bytes = SHARD_MEMORY_BYTES_MIN * shard_count as u64;
    let bytes = chosen_bytes.unwrap_or_else(|| (usable_memory_bytes() / 4).max(least_bytes));
    if bytes < least_bytes {
        return Err(ServeError::new(format!(
            "each shard needs {} MiB: give --memory {}MiB or more for {shard_count}, or fewer --shards",
            SHARD_MEMORY_BYTES_MIN >> 20,
            least_bytes >> 20
        )));
    }
    Ok(bytes / shard_count as u64)
}

/// The machine's memory, or the tightest limit of the control groups that this process is in.
fn usable_memory_bytes() -> u64 {
    let system = rustix::system::sysinfo();
    let membership = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits =
        membership
            .lines()
            .filter_map(|line| match line.split_once(':')?.1.split_once(":/")? {
                ("", group) => Some((Path::new("/sys/fs/cgroup").join(group), "memory.max")),
                ("memory", group) => Some((
                    Path::new("/sys/fs/cgroup/memory").join(group),
                    "memory.limit_in_bytes",
                )),
                _ => None,
            });
    let limits = limits.flat_map(|(group, file)| {
        group
            .ancestors()
            .map(|dir| dir.join(file))
            .collect::<Vec<_>>()
    });
    let limits = limits.filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok());
    limits.fold(system.totalram * u64::from(system.mem_unit), u64::min)
}

fn raise_descriptor_limit() -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // If it cannot be raised, the limit read back is the one that counts.
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
    getrlimit(Resource::Nofile)
        .current
        .map_or(usize::MAX, |limit| limit as usize)
}
