//! Both sides of SCRAM (RFC 5802 and 7677), without I/O.
//!
//! As in Kafka, names and passwords are their UTF-8 bytes, without SASLprep, and there is no
//! channel binding.

use std::fmt;
use std::num::NonZeroU32;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use ring::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Mechanism, Password};

/// Kafka's default, and the least that it or RFC 7677 allows.
pub const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
/// So that a server cannot keep a client deriving for minutes.
const CLIENT_ITERATIONS_MAX: u32 = 1_000_000;
/// No channel binding, and no other identity to act as.
const CLIENT_HEADER: &str = "n,,";

/// Part of the disk format: add variants only at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Hash {
    Sha256,
    Sha512,
}

impl Hash {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub fn mechanism(self) -> Mechanism {
        match self {
            Self::Sha256 => Mechanism::ScramSha256,
            Self::Sha512 => Mechanism::ScramSha512,
        }
    }

    /// The mechanism's number in Kafka's calls.
    pub fn code(self) -> i8 {
        self as i8 + 1
    }

    pub fn from_code(code: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|hash| hash.code() == code)
    }

    pub fn output_bytes(self) -> usize {
        self.algorithm().digest_algorithm().output_len()
    }

    /// Slow on purpose: never call it on a shard.
    pub fn salt_password(self, password: &Password, salt: &[u8], rounds: NonZeroU32) -> Salted {
        let algorithm = match self {
            Self::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
            Self::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
        };
        let (password, mut salted) = (password.expose().as_bytes(), vec![0; self.output_bytes()]);
        pbkdf2::derive(algorithm, rounds, salt, password, &mut salted);
        Salted(salted)
    }

    pub fn mac(self, key: &[u8], message: &[u8]) -> Vec<u8> {
        let key = hmac::Key::new(self.algorithm(), key);
        hmac::sign(&key, message).as_ref().into()
    }

    /// Takes the same time wherever a false `tag` differs.
    pub fn verifies(self, key: &[u8], message: &[u8], tag: &[u8]) -> bool {
        hmac::verify(&hmac::Key::new(self.algorithm(), key), message, tag).is_ok()
    }

    fn digest(self, bytes: &[u8]) -> Vec<u8> {
        let digest = digest::digest(self.algorithm().digest_algorithm(), bytes);
        digest.as_ref().into()
    }

    fn algorithm(self) -> hmac::Algorithm {
        match self {
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha512 => hmac::HMAC_SHA512,
        }
    }
}

/// A salted password. It is enough to log in with, so brokers never keep it.
#[derive(Clone)]
pub struct Salted(pub Vec<u8>);

/// What a broker keeps of a password: enough to check a login, and not to make one.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub hash: Hash,
    pub salt: Vec<u8>,
    pub iterations: NonZeroU32,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Credential({:?}, ..)", self.hash)
    }
}

impl Credential {
    pub fn new(hash: Hash, salt: Vec<u8>, iterations: NonZeroU32, salted: &Salted) -> Self {
        Self {
            hash,
            salt,
            iterations,
            stored_key: hash.digest(&hash.mac(&salted.0, b"Client Key")),
            server_key: hash.mac(&salted.0, b"Server Key"),
        }
    }

    /// With a new salt. Slow on purpose.
    pub fn derive(hash: Hash, password: &Password) -> Self {
        let salt = new_salt();
        let salted = hash.salt_password(password, &salt, ITERATIONS);
        Self::new(hash, salt, ITERATIONS, &salted)
    }

    /// Stands in for a user that does not exist. It always has the same salt, and nobody who
    /// lacks `key` can match it.
    pub fn decoy(hash: Hash, key: &[u8], user: &str) -> Self {
        let seed = hash.mac(key, user.as_bytes());
        let salt = spell_salt(&hash.digest(&seed));
        Self::new(hash, salt, ITERATIONS, &Salted(seed))
    }

    /// Slow on purpose.
    pub fn matches(&self, password: &Password) -> bool {
        let hash = self.hash;
        let salted = hash.salt_password(password, &self.salt, self.iterations);
        hash.verifies(&salted.0, b"Server Key", &self.server_key)
    }

    /// A value that only a holder of this credential can work out.
    pub fn sign(&self, message: &[u8]) -> Vec<u8> {
        self.hash.mac(&self.server_key, message)
    }
}

pub fn new_salt() -> Vec<u8> {
    spell_salt(&Hash::Sha256.digest(new_nonce().as_bytes()))
}

/// In the form that Kafka's tools give a salt, so that a decoy's looks like any other.
fn spell_salt(random: &[u8]) -> Vec<u8> {
    let digit = |byte: &u8| b"0123456789abcdefghijklmnopqrstuvwxyz"[usize::from(byte % 36)];
    random.iter().take(25).map(digit).collect()
}

/// A version 4 UUID is 122 bits from the kernel's generator.
pub fn new_nonce() -> String {
    Uuid::new_v4().simple().to_string()
}

fn xor(left: &[u8], right: &[u8]) -> Vec<u8> {
    left.iter().zip(right).map(|(a, b)| a ^ b).collect()
}

/// The values of a message's first attributes, which must be these. Extensions may follow.
fn attributes<'a, const N: usize>(message: &'a str, names: [&str; N]) -> Option<[&'a str; N]> {
    let (mut parts, mut values) = (message.split(','), [""; N]);
    for (value, name) in values.iter_mut().zip(names) {
        *value = parts.next()?.strip_prefix(name)?;
    }
    Some(values)
}

/// A client's first message, as the server reads it.
pub struct Opening {
    pub user: String,
    header: String,
    bare: String,
    nonce: String,
}

impl Opening {
    pub fn parse(message: &[u8]) -> Option<Self> {
        let message = str::from_utf8(message).ok()?;
        let (binding, rest) = message.split_once(',')?;
        let (acting_as, bare) = rest.split_once(',')?;
        let [user, nonce] = attributes(bare, ["n=", "r="])?;
        let acts_as_itself = acting_as.is_empty() || acting_as.strip_prefix("a=") == Some(user);
        (matches!(binding, "n" | "y") && acts_as_itself && !nonce.is_empty()).then(|| Self {
            user: user.replace("=2C", ",").replace("=3D", "="),
            header: format!("{binding},{acting_as},"),
            bare: bare.into(),
            nonce: nonce.into(),
        })
    }

    pub fn challenge(self, credential: &Credential, server_nonce: &str) -> Challenge {
        let nonce = format!("{}{server_nonce}", self.nonce);
        let (salt, iterations) = (BASE64.encode(&credential.salt), credential.iterations);
        Challenge {
            message: format!("r={nonce},s={salt},i={iterations}"),
            nonce,
            opening: self,
        }
    }
}

/// A server that has sent its first `message`.
pub struct Challenge {
    pub message: String,
    nonce: String,
    opening: Opening,
}

impl Challenge {
    /// The server's last message, if the client's last one proves the password.
    pub fn verify(&self, credential: &Credential, answer: &[u8]) -> Option<String> {
        let (unproven, proof) = str::from_utf8(answer).ok()?.rsplit_once(",p=")?;
        let [header, nonce] = attributes(unproven, ["c=", "r="])?;
        // librdkafka before 2.6.1 puts its own nonce in front once more.
        let is_fresh =
            [Some(nonce), nonce.strip_prefix(&self.opening.nonce)].contains(&Some(&self.nonce));
        let (hash, proof) = (credential.hash, BASE64.decode(proof).ok()?);
        let transcript = format!("{},{},{unproven}", self.opening.bare, self.message);
        let signature = hash.mac(&credential.stored_key, transcript.as_bytes());
        let stored_key = hash.digest(&xor(&proof, &signature));
        let is_proven = proof.len() == signature.len()
            && hash.verifies(&stored_key, transcript.as_bytes(), &signature);
        (is_proven && is_fresh && header == BASE64.encode(&self.opening.header)).then(|| {
            format!(
                "v={}",
                BASE64.encode(credential.sign(transcript.as_bytes()))
            )
        })
    }
}

/// A client that is logging in.
pub struct Claim {
    bare: String,
    nonce: String,
}

/// A server's first message, as the client reads it.
pub struct Demand {
    pub salt: Vec<u8>,
    pub iterations: NonZeroU32,
    unproven: String,
    transcript: String,
}

impl Claim {
    pub fn new(user: &str, nonce: String) -> Self {
        let user = user.replace('=', "=3D").replace(',', "=2C");
        let bare = format!("n={user},r={nonce}");
        Self { bare, nonce }
    }

    pub fn message(&self) -> String {
        format!("{CLIENT_HEADER}{}", self.bare)
    }

    pub fn read_challenge(&self, challenge: &[u8]) -> Option<Demand> {
        let challenge = str::from_utf8(challenge).ok()?;
        let [nonce, salt, iterations] = attributes(challenge, ["r=", "s=", "i="])?;
        let (salt, iterations) = (BASE64.decode(salt).ok()?, iterations.parse().ok()?);
        let is_sound = (ITERATIONS.get()..=CLIENT_ITERATIONS_MAX).contains(&iterations)
            && !nonce.strip_prefix(&self.nonce)?.is_empty();
        let unproven = format!("c={},r={nonce}", BASE64.encode(CLIENT_HEADER));
        is_sound.then_some(Demand {
            salt,
            iterations: NonZeroU32::new(iterations)?,
            transcript: format!("{},{challenge},{unproven}", self.bare),
            unproven,
        })
    }
}

impl Demand {
    pub fn answer(&self, hash: Hash, salted: &Salted) -> String {
        let client_key = hash.mac(&salted.0, b"Client Key");
        let signature = hash.mac(&hash.digest(&client_key), self.transcript.as_bytes());
        let proof = BASE64.encode(xor(&client_key, &signature));
        format!("{},p={proof}", self.unproven)
    }

    /// Whether the server's last message shows that it holds the user's credential.
    pub fn is_confirmed(&self, hash: Hash, salted: &Salted, last: &[u8]) -> bool {
        let signature = || {
            BASE64
                .decode(attributes(str::from_utf8(last).ok()?, ["v="])?[0])
                .ok()
        };
        let server_key = hash.mac(&salted.0, b"Server Key");
        signature().is_some_and(|it| hash.verifies(&server_key, self.transcript.as_bytes(), &it))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn both_sides_reproduce_the_exchange_of_rfc_7677() {
        let (hash, password) = (Hash::Sha256, Password::new("pencil").unwrap());
        let salt = BASE64.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
        let salted = hash.salt_password(&password, &salt, ITERATIONS);
        let credential = Credential::new(hash, salt, ITERATIONS, &salted);
        let claim = Claim::new("user", "rOprNGfwEbeRWgbNEkqO".into());
        let opening = Opening::parse(claim.message().as_bytes()).unwrap();
        let challenge = opening.challenge(&credential, "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0");
        let demand = claim.read_challenge(challenge.message.as_bytes()).unwrap();
        let answer = demand.answer(hash, &salted);
        assert!(answer.ends_with(",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
        let last = challenge.verify(&credential, answer.as_bytes()).unwrap();
        assert_eq!(last, "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        assert!(demand.is_confirmed(hash, &salted, last.as_bytes()));
        assert!(!demand.is_confirmed(hash, &salted, last.replace('6', "7").as_bytes()));
        assert!(credential.matches(&password));
    }

    #[test]
    fn a_client_refuses_a_stale_nonce_and_too_little_or_too_much_work() {
        let claim = Claim::new("user", "abc".into());
        assert!(claim.read_challenge(b"r=abcd,s=c2FsdA==,i=4096").is_some());
        for (nonce, iterations) in [
            ("abc", 4096),
            ("xbcd", 4096),
            ("abcd", 1),
            ("abcd", 1 << 30),
        ] {
            let challenge = format!("r={nonce},s=c2FsdA==,i={iterations}");
            assert!(claim.read_challenge(challenge.as_bytes()).is_none());
        }
    }

    proptest! {
        #[test]
        fn any_name_logs_in_and_no_changed_answer_does(
            user in "[a=,23CDé]{1,8}", place: prop::sample::Index, change in 1..=255u8,
        ) {
            let (hash, salted) = (Hash::Sha512, Salted(vec![7; 64]));
            let credential = Credential::new(hash, new_salt(), ITERATIONS, &salted);
            let claim = Claim::new(&user, new_nonce());
            let opening = Opening::parse(claim.message().as_bytes()).unwrap();
            prop_assert_eq!(&opening.user, &user);
            let challenge = opening.challenge(&credential, &new_nonce());
            let demand = claim.read_challenge(challenge.message.as_bytes()).unwrap();
            let mut answer = demand.answer(hash, &salted).into_bytes();
            prop_assert!(challenge.verify(&credential, &answer).is_some());
            *place.get_mut(&mut answer) ^= change;
            prop_assert!(challenge.verify(&credential, &answer).is_none());
        }
    }
}
