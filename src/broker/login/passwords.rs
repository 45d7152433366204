//! Checking passwords that arrive whole, on a thread of their own.
//!
//! Each check takes milliseconds by design. Client addresses take turns, so that one host's guesses
//! hold up no other, and a password that was right before is recognised without waiting at all.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};

use futures::channel::oneshot;

use crate::runtime::from_any_shard;
use crate::security::Password;
use crate::security::scram::{Credential, Hash, new_nonce};

/// Enough for every user. Beyond it most are of old passwords, and all are forgotten.
const REMEMBERED_MAX: usize = 16_384;

#[derive(Clone)]
pub struct Passwords {
    checks: mpsc::Sender<Check>,
    remembered: Arc<Remembered>,
}

struct Check {
    credential: Arc<Credential>,
    password: Password,
    address: IpAddr,
    verdict: oneshot::Sender<bool>,
}

/// Keyed digests of each credential with the password that matched it.
struct Remembered {
    key: String,
    digests: Mutex<HashSet<Vec<u8>>>,
}

impl Passwords {
    pub fn start() -> Self {
        let (checks, arrivals) = mpsc::channel();
        let remembered = Arc::new(Remembered {
            key: new_nonce(),
            digests: Mutex::default(),
        });
        let shared = remembered.clone();
        std::thread::spawn(move || work(&arrivals, &shared));
        Self { checks, remembered }
    }

    pub async fn check(
        &self,
        credential: &Arc<Credential>,
        password: Password,
        address: IpAddr,
    ) -> bool {
        let digest = self.remembered.digest(credential, &password);
        if self.remembered.digests().contains(&digest) {
            return true;
        }
        let (verdict, decided) = oneshot::channel();
        let check = Check {
            credential: credential.clone(),
            password,
            address,
            verdict,
        };
        self.checks.send(check).expect("the thread outlives us");
        from_any_shard(decided).await == Ok(true)
    }
}

impl fmt::Debug for Passwords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Passwords(..)")
    }
}

impl Remembered {
    fn digest(&self, credential: &Credential, password: &Password) -> Vec<u8> {
        let both = credential.sign(password.expose().as_bytes());
        Hash::Sha256.mac(self.key.as_bytes(), &both)
    }

    fn digests(&self) -> MutexGuard<'_, HashSet<Vec<u8>>> {
        self.digests.lock().expect("a panic ends the process")
    }

    fn decide(&self, check: &Check) -> bool {
        let digest = self.digest(&check.credential, &check.password);
        let is_known = self.digests().contains(&digest);
        let is_right = is_known || check.credential.matches(&check.password);
        if is_right {
            let mut digests = self.digests();
            if digests.len() == REMEMBERED_MAX {
                digests.clear();
            }
            digests.insert(digest);
        }
        is_right
    }
}

/// Every waiting check stands for an open connection, which bounds their number.
fn work(arrivals: &mpsc::Receiver<Check>, remembered: &Remembered) {
    let mut waiting = BTreeMap::<IpAddr, VecDeque<Check>>::new();
    let mut last_served = IpAddr::from([0; 4]);
    loop {
        let first = waiting.is_empty().then(|| arrivals.recv());
        let Ok(first) = first.transpose() else {
            return;
        };
        for check in first.into_iter().chain(arrivals.try_iter()) {
            waiting.entry(check.address).or_default().push_back(check);
        }
        waiting.retain(|_, checks| {
            checks.retain(|check| !check.verdict.is_canceled());
            !checks.is_empty()
        });
        let turn = waiting
            .iter_mut()
            .min_by_key(|(address, _)| **address <= last_served);
        if let Some(check) = turn.and_then(|(_, checks)| checks.pop_front()) {
            last_served = check.address;
            let is_right = remembered.decide(&check);
            // Its client may have gone.
            let _ = check.verdict.send(is_right);
        }
    }
}
