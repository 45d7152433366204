//! Compares ways of doing socket I/O on a shard, with an echo over loopback.
//!
//! The server has the first core and the clients the second. `docs/architecture.md` has the
//! results, and the choice made from them.
#![allow(unsafe_code)]

use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use glommio::{LocalExecutorBuilder, Placement};
use io_uring::types::Fd;
use io_uring::{IoUring, cqueue, opcode};
use leat::runtime::{ZeroCopy, mailbox, spawn_shard};
use rustix::time::{ClockId, clock_gettime};

const MESSAGE_BYTES: usize = 200;
const RUN: Duration = Duration::from_millis(700);
const REPEATS: usize = 3;

/// Echoes until every peer has hung up, then reports its thread's CPU time.
type Server = fn(Vec<TcpStream>, mpsc::Sender<Duration>);

fn main() {
    let servers: [(&str, Server); 3] = [
        ("glommio's TCP", glommio_tcp),
        ("Leat's ring", leat_ring),
        ("bare multishot ring", multishot),
    ];
    core_affinity::set_for_current(core_affinity::CoreId { id: 1 });
    println!("| Connections | Server | Echoes/s | Server CPU per echo |\n|---|---|---|---|");
    for connections in [1, 64] {
        for (name, server) in servers {
            let mut runs: Vec<_> = (0..REPEATS).map(|_| measure(server, connections)).collect();
            runs.sort();
            let (echoes, cpu) = runs[REPEATS / 2];
            let (rate, micros) = (
                echoes as f64 / RUN.as_secs_f64(),
                cpu.as_secs_f64() * 1e6 / echoes as f64,
            );
            println!("| {connections} | {name} | {rate:.0} | {micros:.1} µs |");
        }
    }
}

fn measure(server: Server, connections: usize) -> (u64, Duration) {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = |_| {
        let ends = (
            TcpStream::connect(listener.local_addr().unwrap()).unwrap(),
            listener.accept().unwrap().0,
        );
        for end in [&ends.0, &ends.1] {
            end.set_nodelay(true).unwrap();
            end.set_nonblocking(true).unwrap();
        }
        ends
    };
    let (clients, streams): (Vec<_>, Vec<_>) = (0..connections).map(connect).unzip();
    let (done, cpu) = mpsc::channel();
    std::thread::spawn(move || server(streams, done));
    let started = Instant::now();
    let client = async |stream| {
        let (mut stream, mut message) = (
            tokio::net::TcpStream::from_std(stream).unwrap(),
            [0; MESSAGE_BYTES],
        );
        let mut echoes = 0;
        while started.elapsed() < RUN {
            stream.write_all(&message).await.unwrap();
            stream.read_exact(&mut message).await.unwrap();
            echoes += 1;
        }
        echoes
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()
        .unwrap();
    let echoes: u64 = runtime
        .block_on(join_all(clients.into_iter().map(client)))
        .iter()
        .sum();
    (echoes, cpu.recv().unwrap())
}

fn report_cpu(done: &mpsc::Sender<Duration>) {
    done.send(clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap())
        .unwrap();
}

fn on_glommio(server: impl Future<Output = ()>) {
    LocalExecutorBuilder::new(Placement::Fixed(0))
        .io_memory(0)
        .make()
        .unwrap()
        .run(server);
}

fn glommio_tcp(streams: Vec<TcpStream>, done: mpsc::Sender<Duration>) {
    use futures::{AsyncReadExt, AsyncWriteExt};
    let echo = async |stream: TcpStream| {
        // SAFETY: the descriptor is open, and this is now its only owner.
        let mut stream = unsafe { glommio::net::TcpStream::from_raw_fd(stream.into_raw_fd()) };
        let mut message = [0; MESSAGE_BYTES];
        while stream.read_exact(&mut message).await.is_ok() {
            stream.write_all(&message).await.unwrap();
        }
    };
    on_glommio(async {
        join_all(
            streams
                .into_iter()
                .map(|stream| glommio::spawn_local(echo(stream))),
        )
        .await;
    });
    report_cpu(&done);
}

fn leat_ring(streams: Vec<TcpStream>, done: mpsc::Sender<Duration>) {
    let main = async move |shard: leat::runtime::Shard| {
        let echo = async |stream: TcpStream| {
            let socket = shard.socket(stream.into(), ZeroCopy::Never);
            while let Ok(message) = socket.receive(Vec::with_capacity(1024), 1024).await {
                socket.send(&[message.into()]).await.unwrap();
            }
        };
        join_all(streams.into_iter().map(echo)).await;
        report_cpu(&done);
    };
    spawn_shard("echo".into(), 0, mailbox().unwrap().1, main).unwrap();
}

/// Multishot receives into provided buffers, with no tasks at all: the most that a ring can do.
fn multishot(streams: Vec<TcpStream>, done: mpsc::Sender<Duration>) {
    const BUFFERS: u16 = 256;
    const OTHER: u64 = u64::MAX;
    let mut buffers = vec![[0u8; MESSAGE_BYTES]; BUFFERS.into()];
    let mut ring: IoUring = IoUring::builder()
        .setup_single_issuer()
        .setup_defer_taskrun()
        .build(1024)
        .unwrap();
    let base = buffers.as_mut_ptr();
    let buffer = |id: u16| base.wrapping_add(id.into()).cast::<u8>();
    let provide = |id, count| {
        opcode::ProvideBuffers::new(buffer(id), MESSAGE_BYTES as i32, count, 0, id)
            .build()
            .user_data(OTHER)
    };
    let receive = |stream: &TcpStream| {
        opcode::RecvMulti::new(Fd(stream.as_raw_fd()), 0)
            .build()
            .user_data(stream.as_raw_fd() as u64)
    };
    let mut entries: Vec<_> = [provide(0, BUFFERS)]
        .into_iter()
        .chain(streams.iter().map(receive))
        .collect();
    core_affinity::set_for_current(core_affinity::CoreId { id: 0 });
    let mut open = streams.len();
    while open > 0 {
        // SAFETY: the buffers and streams outlive the ring.
        unsafe { ring.submission().push_multiple(&entries).unwrap() };
        entries.clear();

        ring.submit_and_wait(1).unwrap();
        for received in ring
            .completion()
            .filter(|completion| completion.user_data() != OTHER)
        {
            let Some(id) = cqueue::buffer_select(received.flags()) else {
                open -= 1;
                continue;
            };
            let send = opcode::Send::new(
                Fd(received.user_data() as i32),
                buffer(id),
                received.result() as u32,
            );
            entries.extend([send.build().user_data(OTHER), provide(id, 1)]);
        }
    }
    report_cpu(&done);
}
