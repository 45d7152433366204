//! Sleeping through the arrival of a large frame.
//!
//! By default every packet wakes the reader, which costs its core a turn and, on the same machine,
//! the writer's core an interrupt. `SO_RCVLOWAT` prevents this.

#[cfg(target_os = "linux")]
use std::os::fd::{AsFd, AsRawFd};

/// Less than this comes in too few packets to repay two system calls.
const MARK_BYTES_MIN: usize = 32 << 10;

/// How many bytes a socket must hold before it counts as readable. Linux wakes the reader
/// regardless at the end of the stream, or if its buffer can take no more.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct WakeMark(Option<usize>);

impl WakeMark {
    /// The mark for when `bytes` more are certain to come. Any higher would never be reached.
    pub fn expecting(bytes: usize) -> Self {
        Self((bytes >= MARK_BYTES_MIN).then_some(bytes))
    }

    /// Takes the place of `old` on `socket`.
    #[cfg(target_os = "linux")]
    pub fn replace(self, old: Self, socket: impl AsFd) {
        if self != old {
            let (fd, bytes) = (
                socket.as_fd().as_raw_fd(),
                self.0.unwrap_or(1) as libc::c_int,
            );
            let (address, size) = ((&raw const bytes).cast(), size_of_val(&bytes) as _);
            // SAFETY: the kernel only reads the integer. One that refuses a mark has none.
            unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_RCVLOWAT, address, size) };
        }
    }

    /// Other systems may not wake a reader whose mark is lowered.
    #[cfg(not(target_os = "linux"))]
    pub fn replace<S>(self, _: Self, _: S) {}
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::time::Duration;

    use tokio::io::AsyncWriteExt;
    use tokio::net::{TcpListener, TcpStream};
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn a_reader_sleeps_until_its_mark_is_reached_or_lowered_or_the_stream_ends() {
        for ending in ["reached", "lowered", "ended"] {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let reader = TcpStream::connect(listener.local_addr().unwrap())
                .await
                .unwrap();
            let (mut writer, _) = listener.accept().await.unwrap();
            let wakes_within = async |wait| timeout(wait, reader.readable()).await.is_ok();
            let mark = WakeMark::expecting(MARK_BYTES_MIN);
            mark.replace(WakeMark::default(), &reader);
            writer.write_all(&[0; 1000]).await.unwrap();
            assert!(!wakes_within(Duration::from_millis(50)).await);
            match ending {
                "reached" => writer.write_all(&[0; MARK_BYTES_MIN - 1000]).await.unwrap(),
                "lowered" => WakeMark::expecting(1000).replace(mark, &reader),
                _ => writer.shutdown().await.unwrap(),
            }
            assert!(wakes_within(Duration::from_secs(30)).await, "{ending}");
        }
    }
}
