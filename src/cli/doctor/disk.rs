//! The checks of the data directory's disk. They write to one file, which has no name by then.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use rustix::fs::{AtFlags, CWD, StatxFlags, statvfs, statx};

use super::Finding;
use crate::runtime::{AlignedBuf, BLOCK_BYTES};
use crate::server;

const PROBE_BLOCKS: usize = 1000;
const PROBE_TIME_MAX: Duration = Duration::from_secs(1);
const SLOW_MEDIAN: Duration = Duration::from_millis(2);
const SLOW_TAIL: Duration = Duration::from_millis(20);
const FREE_BYTES_MIN: u64 = 1 << 30;

pub fn check(dir: &Path) -> Vec<Finding> {
    let mut findings = Vec::from_iter(file_system(dir));
    findings.extend(space(dir));
    let (shown, check) = (dir.display(), "direct I/O");
    match open_probe(dir) {
        Ok(Some(probe)) => {
            findings.push(Finding::new(check, format!("works in {shown}")));
            findings.push(match time_syncs(&probe) {
                Ok(times) => judge_syncs(times),
                Err(error) => Finding::new("sync latency", format!("a write failed: {error}"))
                    .fail("free some space, or check the disk in the kernel's log"),
            });
        }
        Ok(None) => findings.push(
            Finding::new(check, format!("{shown} does not support it"))
                .fail("put --data-dir on ext4 or XFS"),
        ),
        Err(error) => findings.push(
            Finding::new(check, format!("cannot write in {shown}: {error}"))
                .fail("run this as the broker's user, with a --data-dir that it may write"),
        ),
    }
    findings
}

fn file_system(dir: &Path) -> Option<Finding> {
    let id = statx(CWD, dir, AtFlags::empty(), StatxFlags::MNT_ID)
        .ok()?
        .stx_mnt_id;
    let mounts = fs::read("/proc/self/mountinfo").ok()?;
    let mounts = String::from_utf8_lossy(&mounts);
    judge_mount(
        mounts
            .lines()
            .find(|line| line.starts_with(&format!("{id} ")))?,
    )
}

/// `line` is one of those of mountinfo: see proc(5).
fn judge_mount(line: &str) -> Option<Finding> {
    let (mount, file_system) = line.split_once(" - ")?;
    let point = mount.split(' ').nth(4)?;
    let [kind, device, options] = file_system.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let has = |option| options.split(',').any(|it| it == option);
    Some(
        Finding::new(
            "file system",
            format!("{kind} on {device}, mounted at {point}"),
        )
        .fail_if(
            has("nobarrier"),
            "mount it without nobarrier, with which a power cut can lose acknowledged records",
        )
        .warn_if(
            !matches!(kind, "ext4" | "xfs"),
            "use ext4 or XFS, which the broker's durability is designed for",
        ),
    )
}

fn space(dir: &Path) -> Option<Finding> {
    let stats = statvfs(dir).ok()?;
    let [free, total] = [stats.f_bavail, stats.f_blocks].map(|blocks| blocks * stats.f_frsize);
    let found = format!("{} free of {}", ByteSize(free), ByteSize(total));
    Some(Finding::new("disk space", found).warn_if(
        free < FREE_BYTES_MIN.max(total / 10),
        "free some, or use a larger disk: a full one refuses writes",
    ))
}

/// Opened as the journal is. `None` if the file system has no direct I/O.
fn open_probe(dir: &Path) -> io::Result<Option<File>> {
    let path = dir.join(format!(".leat-doctor-{}", uuid::Uuid::new_v4()));
    let mut options = File::options();
    options
        .write(true)
        .create_new(true)
        .custom_flags(libc::O_DIRECT | libc::O_DSYNC);
    let opened = options.open(&path);
    // Even an opening that fails may have created it.
    let removed = fs::remove_file(&path);
    match opened {
        Ok(file) => Ok(removed.and(server::does_direct_io(&file))?.then_some(file)),
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(None),
        Err(error) => Err(error),
    }
}

/// Writes one block after another over blocks that exist, as the journal does.
fn time_syncs(probe: &File) -> io::Result<Vec<Duration>> {
    let mut bytes = AlignedBuf::with_capacity(PROBE_BLOCKS * BLOCK_BYTES);
    bytes.extend_with_zeros(PROBE_BLOCKS * BLOCK_BYTES);
    // Some devices do not store zeros.
    fastrand::fill(&mut bytes);
    probe.write_all_at(&bytes, 0)?;
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.len() < PROBE_BLOCKS && began.elapsed() < PROBE_TIME_MAX {
        let (write_began, position) = (Instant::now(), times.len() * BLOCK_BYTES);
        probe.write_all_at(&bytes[..BLOCK_BYTES], position as u64)?;
        times.push(write_began.elapsed());
    }
    Ok(times)
}

fn judge_syncs(mut times: Vec<Duration>) -> Finding {
    times.sort_unstable();
    let [median, tail] = [50, 99].map(|percent| times[times.len() * percent / 100]);
    let found = format!(
        "p50 {median:.1?}, p99 {tail:.1?}, over {} durable writes of 4 KiB",
        times.len()
    );
    Finding::new("sync latency", found).warn_if(
        median > SLOW_MEDIAN || tail > SLOW_TAIL,
        "every acknowledgement waits for such a write: use an SSD with power-loss protection, and keep other writers off it",
    )
}

#[cfg(test)]
mod tests {
    use super::super::Verdict::{Fail, Ok, Warn};
    use super::*;

    #[test]
    fn a_mount_is_judged_by_its_kind_and_barriers() {
        for (file_system, verdict) in [
            ("xfs /dev/nvme0n1 rw,attr2", Ok),
            ("ext4 /dev/vda rw,nobarrier", Fail),
            ("nfs4 filer:/leat rw,vers=4.2", Warn),
        ] {
            let line = format!("36 25 259:0 / /var/lib/leat rw,noatime shared:1 - {file_system}");
            let finding = judge_mount(&line).unwrap();
            assert_eq!(finding.verdict, verdict, "{finding:?}");
            assert!(finding.found.ends_with("at /var/lib/leat"));
        }
    }

    #[test]
    fn a_disk_is_slow_by_its_median_or_its_tail() {
        for (usual_ms, rare_ms, verdict) in [(1, 10, Ok), (3, 3, Warn), (1, 30, Warn)] {
            let times = [vec![rare_ms; 2], vec![usual_ms; 98]].concat();
            let times = times.into_iter().map(Duration::from_millis).collect();
            assert_eq!(judge_syncs(times).verdict, verdict);
        }
    }
}
