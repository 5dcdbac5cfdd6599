use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use proptest::prelude::*;

use super::*;

const CORE: Need = Need::Core { memory: 0 };

fn cores(cores: usize) -> Capacity {
    Capacity { cores, memory: 0, workers: 0, sources: 0 }
}

#[derive(Default)]
struct Counts {
    started: AtomicUsize,
    executing: AtomicUsize,
}

/// Counts itself for as long as it lives, as a compiler's process would.
struct Process(Arc<Counts>);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.executing.fetch_sub(1, SeqCst);
    }
}

/// Each node adds one to the sum of those that it waits for, on one of two cores.
fn summing(gaps: &[Vec<usize>], failing: Option<usize>, counts: &Arc<Counts>) -> (Vec<Node<u64>>, Vec<u64>) {
    let (mut nodes, mut sums) = (Vec::<Node<u64>>::new(), Vec::<u64>::new());
    for (at, gaps) in gaps.iter().enumerate() {
        let below: Vec<usize> = gaps.iter().filter_map(|gap| at.checked_sub(*gap)).collect();
        sums.push(1 + below.iter().map(|other| sums[*other]).sum::<u64>());
        let below: Vec<Node<u64>> = below.iter().map(|other| nodes[*other].clone()).collect();
        let counts = counts.clone();
        nodes.push(Node::new(Duration::from_secs(1), move |mut task| async move {
            let sum: u64 = task.wait_all(&below).await?.iter().sum();
            let _core = task.acquire(CORE).await?;
            assert!(counts.executing.fetch_add(1, SeqCst) < 2);
            counts.started.fetch_add(1, SeqCst);
            let _process = Process(counts);
            tokio::task::yield_now().await;
            if failing == Some(at) { Err(failed!("node {at}")) } else { Ok(sum + 1) }
        }));
    }
    (nodes, sums)
}

proptest! {
    #![proptest_config(crate::base::seeded())]

    #[test]
    fn each_node_runs_once_and_none_outlives_the_run(
        gaps in prop::collection::vec(prop::collection::vec(1..6usize, 0..4), 1..20),
        failing in prop::option::of(0..20usize),
        cancel_after in prop::option::of(0..20usize),
        keep_going: bool,
    ) {
        let counts = Arc::new(Counts::default());
        let (nodes, sums) = summing(&gaps, failing, &counts);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let outcome = runtime.block_on(async {
            let cancelled = async {
                while cancel_after.is_none_or(|count| counts.started.load(SeqCst) <= count) {
                    tokio::task::yield_now().await;
                }
            };
            let outcome = tokio::select! {
                biased;
                outcome = run(cores(2), keep_going, async |task| task.wait_all(&nodes).await) => Some(outcome),
                () = cancelled => None,
            };
            let started = counts.started.load(SeqCst);
            for _ in 0..8 {
                tokio::task::yield_now().await;
            }
            assert_eq!((counts.executing.load(SeqCst), counts.started.load(SeqCst)), (0, started));
            outcome
        });
        match (outcome, failing.filter(|at| *at < gaps.len())) {
            (None, _) => {}
            (Some(outcome), Some(at)) => prop_assert_eq!(outcome.unwrap_err().to_string(), format!("node {at}")),
            (Some(outcome), None) => prop_assert_eq!((outcome.unwrap(), counts.started.load(SeqCst)), (sums, gaps.len())),
        }
    }
}

#[tokio::test]
async fn a_stale_build_stops_even_if_it_keeps_going() {
    let endless = Node::new(Duration::ZERO, |_| std::future::pending::<Result<()>>());
    let failed = Node::new(Duration::ZERO, |_| async { Err(failed!("failed")) });
    let stale = Node::new(Duration::ZERO, |_| async { Err(Error::new(Kind::Stale, "stale".to_owned())) });
    let outcome = run(cores(1), true, async |task| task.wait_all(&[endless, failed, stale]).await).await;
    assert_eq!(outcome.unwrap_err().kind(), Kind::Stale);
}

#[tokio::test]
async fn a_node_that_plans_for_ever_does_not_keep_the_cores_idle() {
    let (sender, receiver) = oneshot::channel::<()>();
    let planning = Node::new(Duration::ZERO, |_| async { Ok(receiver.await?) });
    let step = Node::new(Duration::ZERO, |mut task| async move {
        let _core = task.acquire(CORE).await?;
        sender.send(()).map_err(|()| failed!("nobody listens"))
    });
    assert_eq!(run(cores(1), false, async |task| task.wait_all(&[planning, step]).await).await.unwrap().len(), 2);
}

#[tokio::test]
async fn the_scheduler_sleeps_while_a_step_runs() {
    let step = Node::new(Duration::ZERO, |mut task| async move {
        let _core = task.acquire(CORE).await?;
        tokio::time::sleep(PATIENCE * 40).await;
        Ok(())
    });
    let (mut build, mut wakes) = (Box::pin(run(cores(1), false, async |task| task.wait(&step).await)), 0);
    let counted = std::future::poll_fn(|context| {
        wakes += 1;
        build.as_mut().poll(context)
    });
    counted.await.unwrap();
    assert!(wakes < 12, "{wakes}");
}

#[tokio::test]
async fn a_panic_fails_the_build_instead_of_hanging_it() {
    let node = Node::<()>::new(Duration::ZERO, |_| async { panic!("on purpose") });
    assert!(run(cores(1), false, async |task| task.wait(&node).await).await.unwrap_err().to_string().contains("bug"));
}
