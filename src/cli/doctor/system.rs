//! The checks of the kernel, and of this process's limits.

use bytesize::ByteSize;
use rustix::process::{Resource, getrlimit};

use super::Finding;
use crate::server;

const KERNEL_MIN: [u32; 2] = [6, 1];
const OPEN_FILES_MIN: u64 = 65_536;
const LOCKED_BYTES_MIN: u64 = 8 << 20;

pub fn kernel() -> Finding {
    judge_kernel(&rustix::system::uname().release().to_string_lossy())
}

fn judge_kernel(release: &str) -> Finding {
    let mut numbers = release.split(|it: char| !it.is_ascii_digit());
    let version = [(); 2].map(|()| numbers.next().and_then(|it| it.parse().ok()).unwrap_or(0));
    Finding::new("kernel", format!("Linux {release}"))
        .fail_if(version < KERNEL_MIN, "upgrade to Linux 6.1 or later")
}

pub fn io_uring() -> Finding {
    match server::require_io_uring() {
        Ok(()) => Finding::new("io_uring", "a shard's ring can be set up"),
        Err(error) => Finding::refusal("io_uring", &error),
    }
}

/// A broker raises its limit of open files as far as it may, and takes the other as it is.
pub fn limits() -> [Finding; 2] {
    let (files, locked) = (
        getrlimit(Resource::Nofile).maximum,
        getrlimit(Resource::Memlock).current,
    );
    let shown = |limit: Option<String>| limit.unwrap_or("unlimited".into());
    [
        Finding::new("open files", shown(files.map(|it| it.to_string()))).warn_if(
            files.is_some_and(|it| it < OPEN_FILES_MIN),
            format!("raise it to {OPEN_FILES_MIN} (ulimit -Hn, or LimitNOFILE=), since it bounds connections and open segments; the packaged service has its own limit"),
        ),
        Finding::new("locked memory", shown(locked.map(|it| ByteSize(it).to_string()))).warn_if(
            locked.is_some_and(|it| it < LOCKED_BYTES_MIN),
            "raise it to 8 MiB or more (ulimit -l, or LimitMEMLOCK=), since io_uring counts against it; the packaged service has its own limit",
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::super::Verdict::{Fail, Ok};
    use super::*;

    #[test]
    fn kernels_compare_by_number() {
        for (release, verdict) in [
            ("5.15.0-91-generic", Fail),
            ("6.0.19", Fail),
            ("6.1.0-18-amd64", Ok),
            ("6.10-rc1", Ok),
            ("10.0", Ok),
        ] {
            assert_eq!(judge_kernel(release).verdict, verdict, "{release}");
        }
    }
}
