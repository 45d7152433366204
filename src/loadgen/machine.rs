//! What Linux says about the machine, and about how busy a thread of the generator was.

use std::fs::read_to_string;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Machine {
    pub cpu: Option<String>,
    pub cpu_count: usize,
    pub memory_bytes: Option<u64>,
    pub kernel: String,
}

impl Machine {
    pub fn this() -> Self {
        let (cpus, memory) = (
            read_to_string("/proc/cpuinfo"),
            read_to_string("/proc/meminfo"),
        );
        let (cpus, memory) = (cpus.unwrap_or_default(), memory.unwrap_or_default());
        let memory_kib = (fields(&memory, "MemTotal").next())
            .and_then(|total| total.strip_suffix(" kB")?.parse::<u64>().ok());
        Self {
            cpu: fields(&cpus, "model name").next().map(str::to_owned),
            cpu_count: fields(&cpus, "processor").count(),
            memory_bytes: memory_kib.map(|kib| kib << 10),
            kernel: format!(
                "Linux {}",
                rustix::system::uname().release().to_string_lossy()
            ),
        }
    }
}

fn fields<'a>(text: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    let pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs
        .filter(move |(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim())
}

/// How long the calling thread has run, and how long it has been ready to with its core taken.
#[derive(Clone, Copy, Default)]
pub struct ThreadTime {
    pub running_ns: u64,
    pub waiting_ns: u64,
}

impl ThreadTime {
    pub fn now() -> Self {
        let running = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
        // Kernels built without scheduler statistics have no such file.
        let statistics = read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
        Self {
            running_ns: running.tv_sec as u64 * 1_000_000_000 + running.tv_nsec as u64,
            waiting_ns: statistics
                .split(' ')
                .nth(1)
                .and_then(|ns| ns.parse().ok())
                .unwrap_or(0),
        }
    }
}
