//! Giving each stream to the lane between its leader in the source and its leader in the copy.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::sleep;

use super::Mirror;
use super::lane::Lane;
use super::stream::{Seat, Standing, Stream};
use crate::client::{Client, Cluster, Result, Topic};

/// Between few brokers there are several lanes, so that one's fetch waits while another's arrives.
const LANES_MIN: usize = 4;
const PAUSE_MIN: Duration = Duration::from_millis(20);
const PAUSE_MAX: Duration = Duration::from_secs(1);

/// The two brokers' addresses, and which of the lanes between them.
type Route = (String, String, usize);

/// Who leads what in a cluster.
struct Leaders {
    side: &'static str,
    cluster: Cluster,
    /// Sorted by name.
    topics: Vec<Topic>,
}

impl Leaders {
    async fn of(client: &Client, side: &'static str) -> Result<Self> {
        let (topics, cluster) = (client.topics().await?, client.cluster().await?);
        Ok(Self {
            side,
            cluster,
            topics,
        })
    }

    /// The leader's address and epoch, and the topic's place among all.
    fn find(&self, stream: &Stream) -> std::result::Result<(String, i32, usize), String> {
        let (name, side) = (&stream.name, self.side);
        let place = (self.topics).binary_search_by(|it| it.name.as_str().cmp(&name.topic));
        let place = place.map_err(|_| format!("the {side} has no such topic"))?;
        let topic = &self.topics[place];
        let address = self.cluster.leader_of(topic, name.partition);
        let address = address.map_err(|cause| format!("in the {side}, {cause}"))?;
        let epoch = topic.partitions[name.partition as usize].leader_epoch;
        Ok((address, epoch, place))
    }
}

impl Mirror {
    /// Runs the lanes, and starts them as they are needed.
    pub(super) async fn route(&self) -> Infallible {
        let (mut lanes, mut running) = (
            BTreeMap::<Route, Weak<Lane>>::new(),
            FuturesUnordered::new(),
        );
        let mut pause = Duration::ZERO;
        loop {
            let began = Instant::now();
            let mut next = std::pin::pin!(self.next_routes(pause));
            let routes = loop {
                tokio::select! {
                    routes = &mut next => break routes,
                    Some(()) = running.next() => {}
                }
            };
            pause = match began.elapsed() > pause + PAUSE_MAX {
                true => PAUSE_MIN,
                false => (pause * 3 / 2).clamp(PAUSE_MIN, PAUSE_MAX),
            };
            lanes.retain(|_, lane| lane.strong_count() > 0);
            for (stream, route, leader_epoch) in routes {
                let known = lanes.get(&route).and_then(Weak::upgrade);
                let lane = known.unwrap_or_else(|| {
                    let lane = Lane::new(self, route.0.clone(), route.1.clone());
                    running.push(lane.clone().run());
                    lanes.insert(route, Rc::downgrade(&lane));
                    lane
                });
                lane.add(Seat::new(self, stream, leader_epoch));
            }
        }
    }

    /// Waits for streams without a lane, and gives their routes and their source's leader epochs.
    async fn next_routes(&self, pause: Duration) -> Vec<(Rc<Stream>, Route, i32)> {
        sleep(pause).await;
        self.unrouted.notified().await;
        let sides = tokio::try_join!(
            Leaders::of(&self.source, "source"),
            Leaders::of(&self.target, "destination"),
        );
        let route = |stream: &Stream| {
            let (source, target) = sides.as_ref().map_err(ToString::to_string)?;
            let ((from, epoch, place), (to, ..)) = (source.find(stream)?, target.find(stream)?);
            let pairs = source.cluster.brokers.len() * target.cluster.brokers.len();
            let stripe = (place + stream.name.partition as usize) % LANES_MIN.div_ceil(pairs);
            Ok::<_, String>(((from, to, stripe), epoch))
        };
        let mut routes = Vec::new();
        for stream in self.streams() {
            if stream.standing.get() == Standing::Unrouted {
                match route(&stream) {
                    Ok((route, epoch)) => routes.push((stream, route, epoch)),
                    Err(cause) => {
                        stream.note_failure(cause);
                        self.unrouted.notify_one();
                    }
                }
            }
        }
        routes
    }
}
