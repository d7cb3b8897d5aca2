//! How pure code learns that its work is no longer wanted.
//!
//! Any loop whose length a tenant chooses calls [`spend`], and gives up once that says no. It may
//! then return anything at all, because whoever set the bound throws the result away.

use std::cell::{Cell, RefCell};

/// About a millisecond. A step is about what looking at one byte takes.
const BRIEF_STEPS: usize = 300_000;

#[derive(Default)]
struct Bound {
    /// Asked each time that the steps run out. `None` gives no more.
    may_go_on: Option<Box<dyn Fn() -> bool>>,
    has_stopped: bool,
}

thread_local! {
    static STEPS_LEFT: Cell<usize> = const { Cell::new(usize::MAX) };
    static BOUND: RefCell<Option<Bound>> = const { RefCell::new(None) };
}

/// Call it before taking the steps. False means that the work should end now.
#[must_use]
pub fn spend(steps: usize) -> bool {
    match STEPS_LEFT.get().checked_sub(steps.saturating_add(1)) {
        Some(left) => {
            STEPS_LEFT.set(left);
            true
        }
        None => ask_for_more(),
    }
}

#[cold]
fn ask_for_more() -> bool {
    BOUND.with_borrow_mut(|bound| {
        let Some(bound) = bound else { return true };
        bound.has_stopped = bound.has_stopped || !bound.may_go_on.as_ref().is_some_and(|ask| ask());
        STEPS_LEFT.set(if bound.has_stopped { 0 } else { BRIEF_STEPS });
        !bound.has_stopped
    })
}

/// Puts the outer bound back, after a panic too.
struct Outer(usize, Option<Bound>);

impl Drop for Outer {
    fn drop(&mut self) {
        STEPS_LEFT.set(self.0);
        BOUND.set(self.1.take());
    }
}

fn run<T>(bound: Bound, work: impl FnOnce() -> T) -> Option<T> {
    let _outer = Outer(STEPS_LEFT.replace(BRIEF_STEPS), BOUND.replace(Some(bound)));
    let outcome = work();
    BOUND.take().is_some_and(|bound| !bound.has_stopped).then_some(outcome)
}

/// `None` if the work turned out too costly to do among other calls.
pub fn run_briefly<T>(work: impl FnOnce() -> T) -> Option<T> {
    run(Bound::default(), work)
}

/// `None` if `may_go_on`, which is asked about every millisecond, said no before the work was done.
pub fn run_while<T>(may_go_on: impl Fn() -> bool + 'static, work: impl FnOnce() -> T) -> Option<T> {
    run(Bound { may_go_on: Some(Box::new(may_go_on)), has_stopped: false }, work)
}

#[test]
fn work_that_was_told_to_stop_has_no_result_and_other_work_goes_on() {
    let rounds = |most: usize| (0..most).take_while(|_| spend(1000)).count();
    assert_eq!([10, usize::MAX].map(|most| run_briefly(|| rounds(most))), [Some(10), None]);
    assert_eq!(run_while(|| false, || rounds(usize::MAX)), None);
    assert_eq!(
        run_while(|| true, || (run_briefly(|| rounds(9999)), rounds(9999))),
        Some((None, 9999))
    );
    assert!(spend(usize::MAX));
}
