//! A TCP proxy in front of a broker, which can cut connections or swallow what the broker says.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

pub struct Proxy {
    pub address: String,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    cut: Notify,
    muted: AtomicBool,
    swallowed_bytes: AtomicUsize,
}

impl Proxy {
    pub async fn start(broker: &str) -> Self {
        let broker: SocketAddr = broker.parse().unwrap();
        let listener = TcpListener::bind((broker.ip(), 0)).await.unwrap();
        let (address, shared) = (listener.local_addr().unwrap(), Arc::<Shared>::default());
        let proxy = Self {
            address: address.to_string(),
            shared: shared.clone(),
        };
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, broker, address, shared.clone()));
            }
        });
        proxy
    }

    /// Requests still reach the broker, but its replies are lost.
    pub fn mute(&self) {
        self.shared.swallowed_bytes.store(0, Relaxed);
        self.shared.muted.store(true, Relaxed);
    }

    pub fn has_swallowed_a_reply(&self) -> bool {
        self.shared.swallowed_bytes.load(Relaxed) > 0
    }

    /// Closes every connection. New ones work normally.
    pub fn cut(&self) {
        self.shared.cut.notify_waiters();
        self.shared.muted.store(false, Relaxed);
    }
}

async fn relay(
    client: TcpStream,
    broker: SocketAddr,
    proxy: SocketAddr,
    shared: Arc<Shared>,
) -> io::Result<()> {
    let cut = shared.cut.notified();
    let upstream = TcpStream::connect(broker).await?;
    client.set_nodelay(true)?;
    upstream.set_nodelay(true)?;
    let (mut from_client, mut to_client) = client.into_split();
    let (mut from_broker, mut to_broker) = upstream.into_split();
    let replies = async {
        let mut buffer = vec![0; 64 << 10];
        loop {
            match from_broker.read(&mut buffer).await? {
                0 => return Ok(()),
                size if shared.muted.load(Relaxed) => {
                    _ = shared.swallowed_bytes.fetch_add(size, Relaxed)
                }
                size => {
                    readdress(&mut buffer[..size], broker, proxy);
                    to_client.write_all(&buffer[..size]).await?;
                }
            }
        }
    };
    tokio::select! {
        biased;
        () = cut => Ok(()),
        result = replies => result,
        result = io::copy(&mut from_client, &mut to_broker) => result.map(drop),
    }
}

/// Makes the broker advertise the proxy. In Kafka's replies, a port follows its host.
fn readdress(reply: &mut [u8], broker: SocketAddr, proxy: SocketAddr) {
    let encode = |at: SocketAddr| {
        [
            at.ip().to_string().as_bytes(),
            &i32::from(at.port()).to_be_bytes(),
        ]
        .concat()
    };
    let (from, to) = (encode(broker), encode(proxy));
    if let Some(start) = reply
        .windows(from.len())
        .take(1024)
        .position(|window| window == from)
    {
        reply[start..start + to.len()].copy_from_slice(&to);
    }
}
