//! The connections that have logged in on a shard, so that a changed password can close them.
//!
//! Requests pay nothing for this: the work is done when the users change.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use slab::Slab;

use super::{Broker, Login};
use crate::runtime::Socket;

#[derive(Default)]
pub(in crate::broker) struct Admissions(RefCell<Slab<Admitted>>);

struct Admitted {
    login: Login,
    socket: Rc<Socket>,
    is_spared: bool,
}

/// A connection's entry, removed when dropped.
pub struct Admission {
    broker: Rc<Broker>,
    key: usize,
}

impl Broker {
    /// Shuts `socket` down as soon as `login` no longer stands.
    pub fn watch_login(self: &Rc<Self>, login: Login, socket: Rc<Socket>) -> Admission {
        let admitted = Admitted {
            login,
            socket,
            is_spared: false,
        };
        self.review(&admitted);
        Admission {
            broker: self.clone(),
            key: self.admissions.0.borrow_mut().insert(admitted),
        }
    }

    pub(in crate::broker) fn review_admissions(&self) {
        if let Some(authentication) = &self.options.authentication {
            authentication.generation.fetch_add(1, SeqCst);
        }
        let admissions = self.admissions.0.borrow();
        admissions.iter().for_each(|(_, it)| self.review(it));
    }

    fn review(&self, admitted: &Admitted) {
        if !admitted.is_spared && !self.stands(&admitted.login) {
            admitted.socket.shut_down();
        }
    }
}

impl Admission {
    /// Keeps the connection open during `work`, so that a user who changes its own password
    /// hears the outcome. The work does not begin if the login has ended already.
    pub async fn sparing(&self, work: impl Future<Output = io::Result<()>>) -> io::Result<()> {
        self.update(|admitted| admitted.socket.check_open())?;
        self.update(|admitted| admitted.is_spared = true);
        let outcome = work.await;
        self.update(|admitted| admitted.is_spared = false);
        outcome
    }

    /// Replaces the proof of the same user.
    pub fn renew(&self, login: Login) {
        self.update(|admitted| admitted.login = login);
    }

    pub fn is_for(&self, login: &Login) -> bool {
        self.broker.admissions.0.borrow()[self.key].login.user == login.user
    }

    fn update<T>(&self, change: impl FnOnce(&mut Admitted) -> T) -> T {
        let admitted = &mut self.broker.admissions.0.borrow_mut()[self.key];
        let outcome = change(admitted);
        self.broker.review(admitted);
        outcome
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.broker.admissions.0.borrow_mut().remove(self.key);
    }
}
