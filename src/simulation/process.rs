//! A set of tasks that can be killed together.

use std::cell::RefCell;
use std::rc::Rc;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{AbortHandle, abortable};

use super::World;

#[derive(Clone)]
pub struct Process {
    world: Rc<World>,
    /// `None` once it has been killed.
    tasks: Rc<RefCell<Option<Vec<AbortHandle>>>>,
}

impl Process {
    pub fn new(world: &Rc<World>) -> Self {
        Self {
            world: world.clone(),
            tasks: Rc::new(RefCell::new(Some(Vec::new()))),
        }
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        let (task, handle) = abortable(task);
        if let Some(tasks) = &mut *self.tasks.borrow_mut() {
            tasks.push(handle);
            self.world.spawn(task.map(drop));
        }
    }

    /// Starts `task` in this process. The outcome is `None` if the process dies first.
    pub fn run<F: Future + 'static>(
        &self,
        task: F,
    ) -> impl Future<Output = Option<F::Output>> + use<F> {
        let (reply, outcome) = oneshot::channel();
        self.spawn(async move { drop(reply.send(task.await)) });
        outcome.map(Result::ok)
    }

    /// No task of the process is polled again.
    pub fn kill(&self) {
        let tasks = self.tasks.take();
        tasks.iter().flatten().for_each(AbortHandle::abort);
    }

    pub fn is_alive(&self) -> bool {
        self.tasks.borrow().is_some()
    }
}
