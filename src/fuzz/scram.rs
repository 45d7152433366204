//! SCRAM: neither side is convinced by an exchange in which any message was changed.

use super::Parser;
use crate::security::scram::{Claim, Credential, Hash, ITERATIONS, Opening, Salted};

pub const PARSERS: &[Parser] = &[Parser {
    check,
    seeds: || vec![Login::new().messages().join("\n").into_bytes()],
}];

const HASH: Hash = Hash::Sha256;
const SERVER_NONCE: &str = "server";

struct Login {
    claim: Claim,
    salted: Salted,
    credential: Credential,
}

impl Login {
    fn new() -> Self {
        let salted = Salted(vec![7; HASH.output_bytes()]);
        Self {
            claim: Claim::new("a=b,c", "client".into()),
            credential: Credential::new(HASH, b"salt".into(), ITERATIONS, &salted),
            salted,
        }
    }

    fn messages(&self) -> [String; 4] {
        let first = self.claim.message();
        let opening = Opening::parse(first.as_bytes()).unwrap();
        let challenge = opening.challenge(&self.credential, SERVER_NONCE);
        let demand = self.claim.read_challenge(challenge.message.as_bytes());
        let answer = demand.unwrap().answer(HASH, &self.salted);
        let last = challenge.verify(&self.credential, answer.as_bytes());
        [first, challenge.message, answer, last.unwrap()]
    }
}

/// The input is the four messages, one a line.
fn check(input: &[u8]) -> bool {
    let lines: Vec<_> = input.splitn(4, |byte| *byte == b'\n').collect();
    let [first, challenge, answer, last] = lines[..] else {
        return false;
    };
    let login = Login::new();
    let genuine = login.messages().map(String::into_bytes);

    let is_admitted = Opening::parse(first).is_some_and(|opening| {
        let respelled = Claim::new(&opening.user, "nonce".into()).message();
        let again = Opening::parse(respelled.as_bytes()).unwrap();
        assert_eq!(again.user, opening.user);
        let challenge = opening.challenge(&login.credential, SERVER_NONCE);
        challenge.verify(&login.credential, answer).is_some()
    });
    assert_eq!(is_admitted, first == genuine[0] && answer == genuine[2]);

    let demand = login.claim.read_challenge(challenge);
    let is_confirmed = demand.is_some_and(|it| it.is_confirmed(HASH, &login.salted, last));
    // Extensions may follow the signature.
    let signature = last.split(|byte| *byte == b',').next().unwrap();
    assert!(!is_confirmed || (challenge == genuine[1] && signature == genuine[3]));
    is_admitted && is_confirmed
}
