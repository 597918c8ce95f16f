//! The threads that do a query's stateless work beside it, and the queue that keeps that in order.
//!
//! Whoever waits for a job does it, or a later one, rather than stand idle. So a queue works with no
//! crew at all, and no core rests while there is work.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::thread;

use parking_lot::{Condvar, Mutex, MutexGuard};

#[derive(Default)]
pub struct Crew {
    size: AtomicUsize,
    board: Mutex<Board>,
    has_news: Condvar,
}

#[derive(Default)]
struct Board {
    jobs: VecDeque<Weak<dyn Claim>>,
    is_closed: bool,
}

impl Crew {
    /// Gives what one more member's thread must run. That ends when the crew is closed.
    pub fn hire(self: &Arc<Self>) -> impl FnOnce() + Send + use<> {
        self.size.fetch_add(1, Ordering::Relaxed);
        let crew = Arc::clone(self);
        move || {
            let mut board = crew.board.lock();
            while !board.is_closed {
                match board.jobs.pop_front() {
                    Some(job) => MutexGuard::unlocked(&mut board, || {
                        job.upgrade().map(|job| job.run_unless_begun());
                    }),
                    None => crew.has_news.wait(&mut board),
                }
            }
        }
    }

    pub fn close(&self) {
        self.board.lock().is_closed = true;
        self.has_news.notify_all();
    }

    pub fn size(&self) -> usize {
        self.size.load(Ordering::Relaxed)
    }

    fn post(&self, job: Weak<dyn Claim>) {
        let mut board = self.board.lock();
        while board.jobs.pop_front_if(|done| done.strong_count() == 0).is_some() {}
        board.jobs.push_back(job);
        drop(board);
        self.has_news.notify_one();
    }
}

trait Claim: Send + Sync {
    /// Tells whether this call ran it.
    fn run_unless_begun(&self) -> bool;
}

type Work<T> = Box<dyn FnOnce() -> T + Send>;

struct Job<T> {
    work: Mutex<Option<Work<T>>>,
    outcome: Mutex<Option<thread::Result<T>>>,
    is_done: Condvar,
}

impl<T: Send> Claim for Job<T> {
    fn run_unless_begun(&self) -> bool {
        let Some(work) = self.work.lock().take() else { return false };
        let outcome = catch_unwind(AssertUnwindSafe(work));
        *self.outcome.lock() = Some(outcome);
        self.is_done.notify_one();
        true
    }
}

impl<T> Job<T> {
    fn is_done(&self) -> bool {
        self.outcome.lock().is_some()
    }

    /// For one that has begun.
    fn wait(&self) -> thread::Result<T> {
        let mut outcome = self.outcome.lock();
        loop {
            match outcome.take() {
                Some(outcome) => return outcome,
                None => self.is_done.wait(&mut outcome),
            }
        }
    }
}

/// Jobs that run on any core, and whose outcomes come in the order in which they were added.
pub struct Jobs<T> {
    crew: Arc<Crew>,
    jobs: VecDeque<Arc<Job<T>>>,
}

impl<T: Send + 'static> Jobs<T> {
    pub fn new(crew: Arc<Crew>) -> Self {
        Self { crew, jobs: VecDeque::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Whether it holds enough to keep the crew busy while its owner does a job or two.
    pub fn is_full(&self) -> bool {
        self.jobs.len() > self.crew.size() + 5 * usize::from(self.crew.size() > 0)
    }

    pub fn push(&mut self, work: impl FnOnce() -> T + Send + 'static) {
        let work = Mutex::new(Some(Box::new(work) as Work<T>));
        let job = Arc::new(Job { work, outcome: Mutex::new(None), is_done: Condvar::new() });
        if self.crew.size() > 0 {
            self.crew.post(Arc::<Job<T>>::downgrade(&job));
        }
        self.jobs.push_back(job);
    }

    /// The first job's outcome. A panic in it goes on here.
    pub fn pop(&mut self) -> Option<T> {
        let first = self.jobs.front()?;
        while !first.is_done() && self.jobs.iter().any(|job| job.run_unless_begun()) {}
        Some(self.jobs.pop_front()?.wait().unwrap_or_else(|panic| resume_unwind(panic)))
    }

    pub fn pop_if_done(&mut self) -> Option<T> {
        if self.jobs.front()?.is_done() { self.pop() } else { None }
    }
}

impl<T> Drop for Jobs<T> {
    /// Waits for the jobs that have begun, since they may hold files open.
    fn drop(&mut self) {
        self.jobs.retain(|job| job.work.lock().take().is_none());
        self.jobs.drain(..).for_each(|job| drop(job.wait()));
    }
}

#[cfg(test)]
pub mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    pub fn with_crew<T>(size: usize, test: impl FnOnce(Arc<Crew>) -> T) -> T {
        let crew = Arc::<Crew>::default();
        (0..size).for_each(|_| drop(thread::spawn(crew.hire())));
        let outcome = test(Arc::clone(&crew));
        crew.close();
        outcome
    }

    #[test]
    fn outcomes_come_in_order_with_any_crew() {
        for size in [0, 1, 5] {
            let outcomes = with_crew(size, |crew| {
                let (mut queue, mut outcomes) = (Jobs::new(crew), Vec::new());
                for number in 0..2000 {
                    queue.push(move || number);
                    outcomes.extend(if queue.is_full() {
                        queue.pop()
                    } else {
                        queue.pop_if_done()
                    });
                }
                outcomes.extend(std::iter::from_fn(|| queue.pop()));
                outcomes
            });
            assert!(outcomes.into_iter().eq(0..2000));
        }
    }

    #[test]
    fn one_who_waits_does_a_later_job_meanwhile() {
        with_crew(1, |crew| {
            let (mut queue, (began, has_begun), (go, may_go)) =
                (Jobs::new(crew), channel(), channel());
            queue.push(move || began.send(()).is_ok() && may_go.recv().is_ok());
            has_begun.recv().unwrap();
            queue.push(move || go.send(()).is_ok());
            assert_eq!([queue.pop(), queue.pop(), queue.pop()], [Some(true), Some(true), None]);
        });
    }

    #[test]
    fn a_panic_reaches_the_queues_owner_and_spares_the_crew() {
        with_crew(1, |crew| {
            let (mut queue, (ran, has_run)) = (Jobs::new(crew), channel());
            queue.push(|| panic!("in a job"));
            queue.push(move || ran.send(()).is_ok());
            has_run.recv().unwrap();
            assert!(catch_unwind(AssertUnwindSafe(|| queue.pop())).is_err());
            assert_eq!(queue.pop(), Some(true));
        });
    }
}
